"""Keeps a group's calls in order, although some results reach their tensors only by a copy."""

from __future__ import annotations

import math
from collections.abc import Sequence

from torch import Tensor, strided
from torch.nn import Parameter

from ._staging import Staging
from ._work import Call, Work

Extent = tuple[int, float]


class Backlog(dict[Work, list[Extent]]):
    """The works whose copies are yet to be made, oldest first, with the addresses they go to."""

    def deliver_all(self) -> None:
        for work in self.copy():
            work._deliver()

    def deliver_to(self, tensors: Sequence[Tensor]) -> None:
        """Waits for the works that could write to these tensors."""
        ours = [_extent(tensor) for tensor in tensors]
        for work, theirs in self.copy().items():
            if any(start < to and since < end for start, end in ours for since, to in theirs):
                work._deliver()


class StagedWork(Work):
    """It is in the backlog until its outputs are written."""

    def __init__(self, call: Call, staging: Staging, backlog: Backlog) -> None:
        super().__init__(call, staging)
        self._backlog = backlog
        backlog[self] = [_extent(tensor) for tensor, _ in staging.copies]

    def _deliver(self) -> None:
        super()._deliver()
        self._backlog.pop(self, None)


def _extent(tensor: Tensor) -> Extent:
    if tensor.layout is not strided or tensor.is_nested or not tensor.is_cpu or not tensor.numel():
        return 0, 0
    if type(tensor) not in (Tensor, Parameter):
        return 0, math.inf  # A subclass may keep its elements anywhere.
    last = sum((n - 1) * by for n, by in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()
