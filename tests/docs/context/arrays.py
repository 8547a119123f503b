"""Run by two ranks. The samples define most of the names."""
# ruff: noqa: F821

import learner

from ringfold import training

# sample docs/python.md: import numpy
np.testing.assert_array_equal(gradients, weights / 2)

# sample docs/python.md: gradients = np.asarray(group.alloc(
assert gradients.shape == (1024, 1024)

# sample docs/python.md: gradients = group.gradient_set(
np.testing.assert_array_equal(weight, 2)

before = weights.copy()
# sample docs/python.md: step, stale
np.testing.assert_allclose(weights, before - 10, rtol=1e-4)

adapter, sampler = learner.Learner(), training.Sampler(len(learner.INPUTS), 8)


def gradients_of(batch):
    return learner.gradient(adapter.weights, batch)


# sample docs/training.md: trainer = training.Trainer(
assert trainer.samples == 10 * len(learner.INPUTS)
