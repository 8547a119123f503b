"""Hooks into the training loop."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._trainer import Trainer


class Policy:
    """Override any of the hooks. Those before run in the order of the list, those after in reverse.

    If the workers are in step, all run the epoch and step hooks together, so these may make
    collective calls. The loss of a worker in one is handled like any other.
    """

    @cached_property
    def state(self) -> dict[str, Any]:
        """What is synchronised along with the model. It travels as JSON, so keys are text."""
        return {}

    def before_train(self, trainer: Trainer) -> None:
        """Runs once in each process, when it has the job's state. A newcomer runs it alone."""

    def before_epoch(self, trainer: Trainer) -> None:
        """Runs before an epoch's first step."""

    def before_step(self, trainer: Trainer) -> None:
        """Runs before each attempt at a step."""

    def after_step(self, trainer: Trainer) -> None:
        """Runs when this worker has finished a step, which the counters include."""

    def after_epoch(self, trainer: Trainer) -> None:
        """Runs after an epoch's last step, with `trainer.epoch` still its number."""

    def after_train(self, trainer: Trainer) -> None:
        """Runs once in each process, when training is over or this worker has been detached."""
