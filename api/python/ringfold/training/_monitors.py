"""Statistics of the workers' gradients, for policies to act on."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from .._errors import InvalidArgumentError
from .._native import Group
from ._adapter import Array
from ._checks import whole
from ._method import Method
from ._pack import Pack, widened
from ._policy import Policy


class Gradients(NamedTuple):
    group: Group
    local: Pack
    """On a server, zeroes."""
    mean: Pack
    trainers: int
    batch_size: int


class Monitor(Policy, ABC):
    """It sees the steps in which two or more workers have equally many samples."""

    def __init__(self, *, every: int = 1) -> None:
        self._every = whole("every", every, least=1)

    @property
    def value(self) -> float | None:
        """The latest result, which all workers share, or None if there has been none."""
        return self.state.get("value")

    @abstractmethod
    def _measure(self, gradients: Gradients) -> dict[str, float]:
        """The state after this step."""


class GradientNoiseScale(Monitor):
    """Estimates the batch size beyond which more samples a step gain little.

    It is the ratio of two moving averages, which keep `decay` of their old value. A measurement is
    made once in `every` steps, and costs one more allreduce of the gradients.
    """

    def __init__(self, *, decay: float = 0.9, every: int = 1) -> None:
        super().__init__(every=every)
        if not 0 <= decay < 1:
            raise InvalidArgumentError(f"decay is {decay!r}, but must be from 0 and below 1")
        self._decay = decay

    def _measure(self, gradients: Gradients) -> dict[str, float]:
        group, local, mean, trainers, small = gradients
        big = small * trainers
        # Each worker's own norm would do, but their mean is steadier, and the same for all.
        small_norm = group.allreduce(sum(map(_squared_norm, local.arrays))) / trainers
        big_norm = sum(map(_squared_norm, mean.arrays))
        state = {
            "signal": (big * big_norm - small * small_norm) / (big - small),
            "noise": (small_norm - big_norm) / (1 / small - 1 / big),
        }
        for key, new in state.items():
            state[key] = self._decay * self.state.get(key, new) + (1 - self._decay) * new
        return state | {"value": state["noise"] / state["signal"] if state["signal"] else math.inf}


class GradientVariance(Monitor):
    """The variance of the gradients over the workers: the sum of its L2 norms, one a tensor.

    A measurement is made once in `every` steps, and costs two more allreduces of the gradients.
    """

    def _measure(self, gradients: Gradients) -> dict[str, float]:
        # This is mean(g²) - mean(g)², without the cancellation.
        group, local, mean, trainers, _ = gradients
        variance = local.blank()
        for square, ours, centre in zip(variance.arrays, local.arrays, mean.arrays, strict=True):
            if group.rank < trainers:
                square[...] = (ours - centre) ** 2
            group.allreduce(square, scale=1 / trainers)
        return {"value": sum(math.sqrt(_squared_norm(it)) for it in variance.views.values())}


def measure(
    monitors: list[Monitor], method: Method, counts: list[int], divisor: int
) -> list[tuple[Monitor, dict[str, float]]]:
    """Each monitor's next state. The method's places hold a sum over samples, over `divisor`."""
    group, specs = method._group, widened(method._specs)
    local, mean = Pack(method._adapter, specs), Pack(method._adapter, specs)
    gradients = Gradients(group, local, mean, len(counts), counts[0])
    for name, view in local.views.items():
        view[...] = method._places[name]
    for ours, centre in zip(local.arrays, mean.arrays, strict=True):
        ours *= divisor / gradients.batch_size
        group.allreduce(ours, out=centre, scale=1 / gradients.trainers)
    return [(monitor, monitor._measure(gradients)) for monitor in monitors]


def _squared_norm(array: Array) -> float:
    return float((array * array).sum())
