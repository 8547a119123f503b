"""The trainer's loop, for frameworks that have a loop of their own."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import tensorflow as tf

from ..training import Sampler
from ._trainer import Trainer

_END = object()


class Cursor:
    """It holds the next batch, since only asking for that shows whether an epoch or all is over."""

    def __init__(
        self, trainer: Trainer, data: Sampler | Iterable[Any], **limits: int | None
    ) -> None:
        self._trainer = trainer
        self._batches = trainer.batches(data, size=_count_rows, **limits)
        self.advance()

    @property
    def is_over(self) -> bool:
        return self.batch is _END

    def advance(self) -> None:
        """Makes the update, and deals with losses and resizes."""
        self.batch: Any = next(self._batches, _END)

    def finish(self) -> None:
        """Stops all workers. They may have begun a step, to which this one then adds nothing."""
        if not self.is_over:
            self._trainer.stop()
        while not self.is_over:
            self.advance()


def _count_rows(batch: Any) -> int:
    return int(next(it for it in tf.nest.flatten(batch) if it is not None).shape[0])
