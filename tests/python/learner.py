"""A small framework in NumPy, and what one process would compute with it."""

import numpy as np

from ringfold import training

RANDOM = np.random.default_rng(0)
INPUTS, TARGETS = RANDOM.normal(size=(53, 4)), RANDOM.normal(size=(53, 3))
RATE, MOMENTUM = 0.05, 0.8


def initial(seed):
    random = np.random.default_rng(seed)
    shapes = {"weight": (4, 3), "bias": (3,), "gain": ()}
    return {name: np.array(random.normal(size=shape)) for name, shape in shapes.items()}


def gradient(weights, batch):
    """Of half the mean squared error of x @ weight + bias + gain."""
    inputs = INPUTS[batch]
    errors = inputs @ weights["weight"] + weights["bias"] + weights["gain"] - TARGETS[batch]
    errors /= len(batch)
    return {"weight": inputs.T @ errors, "bias": errors.sum(0), "gain": np.array(errors.sum())}


class Learner(training.Adapter):
    """SGD with momentum, whose slots are made on first use. It hands out only read-only copies."""

    def __init__(self, seed=0):
        self.weights, self.rate, self.velocities = initial(seed), RATE + seed, {}
        self.others = {"count": np.array(seed), "mask": np.arange(5) > seed}

    def parameters(self):
        return self.weights

    def buffers(self):
        return self.others

    def slots(self):
        return {(name, "velocity"): slot for name, slot in self.velocities.items()}

    def set_slots(self, specs):
        old = self.velocities
        self.velocities = {name: old.get(name, np.empty(*it)) for (name, _), it in specs.items()}

    def settings(self):
        return self.rate

    def set_settings(self, settings):
        self.rate = settings

    def spec(self, tensor):
        return training.Spec(tensor.shape, tensor.dtype.name)

    def read(self, tensor):
        copy = tensor.copy()
        copy.flags.writeable = False
        return copy

    def write(self, tensor, values):
        tensor[...] = values

    def apply(self, gradients):
        for name, gradient in gradients.items():
            velocity = self.velocities.setdefault(name, np.zeros_like(gradient))
            velocity[...] = MOMENTUM * velocity + gradient
            self.weights[name] -= self.rate * velocity


class Oracle:
    """The same optimizer, written apart."""

    def __init__(self):
        self.weights = initial(0)
        self.velocities = dict.fromkeys(self.weights, 0.0)

    def descend(self, gradients):
        self.velocities = {
            name: MOMENTUM * it + gradients[name] for name, it in self.velocities.items()
        }
        self.weights = {
            name: it - RATE * self.velocities[name] for name, it in self.weights.items()
        }

    def learn(self, batch):
        self.descend(gradient(self.weights, batch))

    def average_with(self, other, batch):
        """A step of pair averaging."""
        own = self.weights
        self.weights = {name: (own[name] + other.weights[name]) / 2 for name in own}
        self.descend(gradient(own, batch))


def global_batches(length, sizes):
    """What all workers together take from a `Sampler` of this length, in steps of these sizes."""
    position, sampler = 0, training.Sampler(length, 1)
    for size in sizes:
        batch = sampler.take(position, size)
        position += len(batch)
        yield batch


def average_in_step(pair, batch):
    """A step of synchronous averaging, in which each of two oracles takes half of the batch."""
    weights = [oracle.weights for oracle in pair]
    for oracle, own, half in zip(pair, weights, np.split(batch, 2), strict=True):
        oracle.weights = {
            name: 0.9 * it + 0.05 * (weights[0][name] + weights[1][name])
            for name, it in own.items()
        }
        oracle.descend(gradient(own, half))


def close(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(
            actual[name], expected[name], rtol=1e-9, atol=1e-12, err_msg=name
        )
