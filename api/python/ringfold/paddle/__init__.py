"""Elastic data-parallel training for PaddlePaddle, in its dynamic mode::

    trainer = ringfold.paddle.Trainer(ringfold.init(), model, optimizer)
    for batch in trainer.batches(Sampler(len(inputs), 32), epochs=10):
        loss(model(inputs[batch]), labels[batch]).backward()
        optimizer.step()

The methods, the sampler and the policies are in `ringfold.training`.
"""

from ._trainer import Trainer

__all__ = ["Trainer"]
