"""Paddle models, their data, and comparisons of their weights."""

import numpy as np
import paddle
from learner import INPUTS, MOMENTUM, RATE, TARGETS, initial
from paddle import nn

DATA = INPUTS, TARGETS
paddle.set_default_dtype("float64")


class Line(nn.Layer):
    """The model of `learner`."""

    def __init__(self, seed):
        super().__init__()
        for name, values in initial(seed).items():
            self.add_parameter(name, self.create_parameter(list(values.shape)))
            getattr(self, name).set_value(values)

    def forward(self, inputs):
        return inputs @ self.weight + self.bias + self.gain


def line(seed):
    model = Line(seed)
    return model, paddle.optimizer.Momentum(RATE + seed, MOMENTUM, model.parameters())


def loss(model, batch):
    inputs, targets = (paddle.to_tensor(it[batch], paddle.get_default_dtype()) for it in DATA)
    errors = model(inputs) - targets
    return errors.square().sum() / (2 * len(batch))


def learn(model, optimizer, batch):
    loss(model, batch).backward()
    optimizer.step()
    optimizer.clear_grad(set_to_zero=False)


def arrays(tensors):
    return {name: np.array(it.astype("float64")) for name, it in tensors.items()}


def close(model, expected):
    actual = arrays(model.state_dict())
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        # Paddle's kernels take their coefficients as float32.
        np.testing.assert_allclose(actual[name], values, rtol=1e-5, atol=1e-7, err_msg=name)
