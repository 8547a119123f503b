"""The trainer, and the optimizer that stands in for MindSpore's in a training step.

A graph only hands over its gradients. The exchange and the update follow it, so that a lost worker
can leave nothing half done, and no method needs a graph of its own.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn

from .. import training
from .._errors import InvalidArgumentError
from .._native import Group
from ._adapter import MindSporeAdapter
from ._call import Call, flatten
from ._failures import failures


class Trainer(training.Trainer):
    """Trains `network` on a group whose members come and go.

    For each of `batches`, pass the gradients to `trainer.optimizer` in place of `optimizer`.
    """

    optimizer: nn.Optimizer
    """Called from Python, it makes the update. From a graph, the end of the loop's body does."""

    def __init__(
        self,
        group: Group,
        network: nn.Cell,
        optimizer: nn.Optimizer,
        *,
        method: training.Method | None = None,
        policies: Iterable[training.Policy] = (),
        passes: int = 1,
    ) -> None:
        if not isinstance(optimizer, nn.Optimizer) or isinstance(optimizer, _Optimizer):
            raise InvalidArgumentError(f"{type(optimizer).__name__} is not one of nn's optimizers")
        adapter = MindSporeAdapter(network, optimizer)
        super().__init__(group, adapter, method=method, policies=policies, passes=passes)
        self._shapes = {name: it.shape for name, it in adapter.parameters().items()}
        self.optimizer = _Optimizer(self, optimizer)

    def _make_step(self, share: Any) -> Generator[Any, None, None]:
        with closing(super()._make_step(share)) as batches:
            for batch in batches:
                with self.guard(), failures.hold():
                    yield batch

    def _take(self, *gradients: Any) -> list[Any]:
        for (name, shape), gradient in zip(self._shapes.items(), gradients, strict=True):
            self.gradient_ready(name, np.reshape(gradient, shape))
        return [np.ones(1, bool)]

    def _end_batch(self) -> None:
        """Makes the update for the gradients that have been handed over, if it is still due."""
        with self.guard():
            failures.settle()
        if self._attempt and self._attempt.is_pass_open:
            self.update({})


class _Optimizer(nn.Optimizer):
    def __init__(self, trainer: Trainer, optimizer: nn.Optimizer) -> None:
        # `Model` insists on the class, but the state is all in the real optimizer.
        nn.Cell.__init__(self, auto_prefix=False)
        self.optimizer = optimizer
        self._take = Call(trainer._take, len(optimizer.parameters), [np.zeros(1, bool)])
        self._end_batch = trainer._end_batch
        self._has_bfloat16 = any(it.dtype == ms.bfloat16 for it in optimizer.parameters)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("optimizer"), name)

    def construct(self, gradients: Sequence[Any]) -> Any:
        # This is slow to compile, and the other types arrive well enough without it.
        if self._has_bfloat16:
            gradients = [flatten(gradient) for gradient in gradients]
        return self._take(*gradients)[0]

    def __call__(self, gradients: Sequence[Any]) -> Any:
        """A graph runs `construct` in place of this."""
        is_taken = self.construct(gradients)
        self._end_batch()
        return is_taken
