"""Collectives and elastic data-parallel training for MindSpore, in PyNative and in graphs::

    trainer = ringfold.mindspore.Trainer(ringfold.init(), network, optimizer)
    step = nn.TrainOneStepCell(nn.WithLossCell(network, loss), trainer.optimizer)
    for batch in trainer.batches(Sampler(len(inputs), 32), epochs=10):
        step(Tensor(inputs[batch]), Tensor(labels[batch]))

The methods, the sampler and the policies are in `ringfold.training`.
"""

from ._callback import Callback
from ._failures import recoverable
from ._operations import AllReduce, Broadcast, Rank, Resize, Size
from ._trainer import Trainer

__all__ = [
    "AllReduce",
    "Broadcast",
    "Callback",
    "Rank",
    "Resize",
    "Size",
    "Trainer",
    "recoverable",
]
