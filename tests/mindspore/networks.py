"""MindSpore networks, their data, and comparisons of their weights."""

import mindspore as ms
import numpy as np
import pytest
from learner import INPUTS, MOMENTUM, RATE, TARGETS, initial
from mindspore import nn

from ringfold.mindspore import Trainer

in_both_modes = pytest.mark.parametrize(
    "mode", [ms.PYNATIVE_MODE, ms.GRAPH_MODE], ids=["pynative", "graph"]
)


class Line(nn.Cell):
    """The model of `learner`, with its loss."""

    def __init__(self, seed):
        super().__init__()
        for name, values in initial(seed).items():
            setattr(self, name, ms.Parameter(ms.Tensor(values, ms.float32), name))

    def construct(self, inputs, targets):
        errors = inputs @ self.weight + self.bias + self.gain - targets
        return errors.square().sum() / (2 * inputs.shape[0])


def line_trainer(group, seed, **options):
    network = Line(seed)
    momentum = nn.Momentum(network.trainable_params(), RATE + seed, MOMENTUM)
    return network, Trainer(group, network, momentum, **options)


def data(batch):
    return ms.Tensor(INPUTS[batch], ms.float32), ms.Tensor(TARGETS[batch], ms.float32)


def arrays(cell):
    return {name: it.asnumpy().copy() for name, it in cell.parameters_and_names()}


def close(cell, expected):
    actual = arrays(cell)
    assert actual.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-4, atol=1e-5, err_msg=name)
