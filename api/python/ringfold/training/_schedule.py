"""Changes of size at given steps."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from .._errors import InvalidArgumentError
from ._checks import Sizes, whole
from ._policy import Policy

if TYPE_CHECKING:
    from ._trainer import Trainer


class Schedule(Policy):
    """Resizes the job at given steps.

    `sizes` maps a number of finished steps to the size from then on, as in `{100: 2, 200: 3}`. Or
    it is text with `size:steps` laid end to end, as in "1:100,2:100,3:50". The last size stays.

    Training goes on while newcomers start, unless `wait` asks for each size at exactly its step.
    """

    def __init__(self, sizes: Mapping[int, int] | str, *, wait: bool = False) -> None:
        allowed = Sizes.of_launcher()
        self._sizes = _parse(sizes, allowed) if isinstance(sizes, str) else _check(sizes, allowed)
        self._wait = wait

    def before_train(self, trainer: Trainer) -> None:
        present = self._start_of(trainer.step)
        ahead = {step: size for step, size in self._sizes.items() if step >= present}
        _check(ahead, trainer._sizes)
        self.after_step(trainer)

    def after_step(self, trainer: Trainer) -> None:
        # Each entry is asked for once, so that a request from outside holds until the next.
        start = self._start_of(trainer.step)
        if start > self.state.get("start", -1):
            self.state["start"] = start
            trainer.resize(self._sizes[start], wait=self._wait)

    def _start_of(self, step: int) -> int:
        return max((start for start in self._sizes if start <= step), default=-1)


def _check(sizes: object, allowed: Sizes) -> dict[int, int]:
    if not isinstance(sizes, Mapping):
        raise InvalidArgumentError(f"a schedule is a map from step to size, or text, not {sizes!r}")
    return {
        whole("a step of the schedule", step, least=0): allowed.check(
            f"the schedule's size at step {step}", size
        )
        for step, size in sizes.items()
    }


def _parse(text: str, allowed: Sizes) -> dict[int, int]:
    sizes, start = {}, 0
    for number, part in enumerate(text.split(","), 1):
        match = re.fullmatch(r"\s*0*([1-9][0-9]*)\s*:\s*0*([1-9][0-9]*)\s*", part)
        if not match:
            raise InvalidArgumentError(
                f"part {number} of the schedule is {part!r}, but must be size:steps, both from 1"
            )
        sizes[start] = allowed.check(f"the size in part {number} of the schedule", int(match[1]))
        start += int(match[2])
    return sizes
