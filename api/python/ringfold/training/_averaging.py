"""Methods in which each worker applies its own gradient, and the weights are drawn together."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from .._errors import InvalidArgumentError
from .._native import Group
from ._adapter import Adapter, Array
from ._method import Method
from ._pack import Pack, widened


class _Averaging(Method):
    _sums_gradients = False

    def _attach(self, group: Group, adapter: Adapter) -> None:
        super()._attach(group, adapter)
        self._places = Pack(adapter, self._specs).views
        self._ours = Pack(adapter, widened(self._specs))
        self._theirs = Pack(adapter, widened(self._specs))

    def _settle(self) -> None:
        self._gather_mean()
        self._theirs.store(self._parameters)

    def _resume(self) -> None:
        self._ours.store(self._parameters)

    def _gather_mean(self) -> None:
        self._ours.load(self._parameters)
        for ours, mean in zip(self._ours.arrays, self._theirs.arrays, strict=True):
            self._group.allreduce(ours, out=mean, op="avg")

    def _approach_theirs(self, share: float) -> None:
        for ours, theirs in zip(self._ours.arrays, self._theirs.arrays, strict=True):
            ours *= 1 - share
            theirs *= share
            ours += theirs
        self._ours.store(self._parameters)


class SynchronousAveraging(_Averaging):
    """Each worker moves `alpha` of the way to the mean weights, and applies its own gradient."""

    def __init__(self, *, alpha: float = 0.1) -> None:
        if not 0 < alpha <= 1:
            raise InvalidArgumentError(f"alpha is {alpha!r}, but must be above 0 and at most 1")
        self._alpha = float(alpha)

    def _describe(self) -> str:
        return f"SynchronousAveraging(alpha={self._alpha})"

    def _before_update(self, used: Set[str]) -> dict[str, Array]:
        if self._group.size > 1:
            self._gather_mean()
            self._approach_theirs(self._alpha)
        return self._own_gradients(used)


class PairAveraging(_Averaging):
    """Each worker averages its weights with those of one other, and applies its own gradient.

    The other is drawn at random, from `seed`, and takes no part. So each goes at its own pace.
    """

    _is_in_step = False

    def __init__(self, *, seed: int = 0) -> None:
        self._seed = seed

    def _begin_view(self) -> None:
        self._random = np.random.default_rng([self._seed, self._group.epoch, self._group.rank])
        self._publish()

    def _before_update(self, used: Set[str]) -> dict[str, Array]:
        group = self._group
        if group.size > 1:
            peer = (group.rank + int(self._random.integers(1, group.size))) % group.size
            for index, theirs in enumerate(self._theirs.arrays):
                group.fetch(peer, _name(index), out=theirs)
            self._ours.load(self._parameters)
            self._approach_theirs(0.5)
        return self._own_gradients(used)

    def _after_update(self) -> None:
        self._publish()

    def _publish(self) -> None:
        if self._group.size > 1:
            self._ours.load(self._parameters)
            for index, ours in enumerate(self._ours.arrays):
                self._group.publish(_name(index), ours)


def _name(index: int) -> str:
    return f"ringfold.training.weights.{index}"
