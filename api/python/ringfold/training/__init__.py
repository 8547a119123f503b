"""Data-parallel training that goes on through resizes and crashes, for any framework.

    trainer = ringfold.torch.Trainer(ringfold.init(), model, optimizer)
    for batch in trainer.batches(Sampler(len(inputs), 32), epochs=10):
        loss(model(inputs[batch]), labels[batch]).backward()
        optimizer.step()

Each framework's `Trainer` is the one here, with an `Adapter` that lists the framework's tensors.
This package needs NumPy.
"""

from ._adapter import Adapter, Spec
from ._averaging import PairAveraging, SynchronousAveraging
from ._method import Method
from ._monitors import GradientNoiseScale, GradientVariance
from ._policy import Policy
from ._sampler import Sampler
from ._schedule import Schedule
from ._server import ParameterServer
from ._sgd import SynchronousSGD
from ._sharded import ShardedSGD
from ._trainer import Trainer

__all__ = [
    "Adapter",
    "GradientNoiseScale",
    "GradientVariance",
    "Method",
    "PairAveraging",
    "ParameterServer",
    "Policy",
    "Sampler",
    "Schedule",
    "ShardedSGD",
    "Spec",
    "SynchronousAveraging",
    "SynchronousSGD",
    "Trainer",
]
