"""Collectives and membership as cells, for PyNative and for graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import mindspore as ms
import numpy as np
from mindspore import nn

from .._native import Group
from ..training._graph import run_matched
from ._call import Call, flatten, restore

if TYPE_CHECKING:
    from .._native import _Op


class _Collective(nn.Cell):
    def __init__(self, group: Group, name: str, what: str, action: Callable[[Any], Any]) -> None:
        super().__init__(auto_prefix=False)

        def run(data: Any) -> list[Any]:
            signature = f"{what} of {data.size} {data.dtype}"
            return [run_matched(group, name, signature, lambda: action(data), alone=True)]

        self._call = Call(run, 1, [0])

    def construct(self, tensor: Any) -> Any:
        if 0 in tensor.shape:
            return tensor
        return restore(self._call(flatten(tensor))[0], tensor)


class AllReduce(_Collective):
    """Gives the reduction of all ranks' tensors. They must use the same `name` for it."""

    def __init__(self, group: Group, name: str, *, op: _Op = "sum") -> None:
        def action(data: Any) -> Any:
            return group.allreduce(data, out=np.empty_like(data), op=op)

        super().__init__(group, name, f"allreduce ({op})", action)


class Broadcast(_Collective):
    """Gives the root's tensor. All ranks must use the same `name` for it."""

    def __init__(self, group: Group, name: str, *, root: int = 0) -> None:
        def action(data: Any) -> Any:
            return group.broadcast(data.copy(), root)

        super().__init__(group, name, f"broadcast from {root}", action)


class Resize(nn.Cell):
    """Calls `group.resize` with an int or a tensor, and gives `changed` and `detached`."""

    def __init__(self, group: Group) -> None:
        super().__init__(auto_prefix=False)

        def run(sizes: Any) -> list[Any]:
            size = sizes.item()
            signature = f"resize to {size}"
            change = run_matched(group, "", signature, lambda: group.resize(size), alone=True)
            return [np.array([change.changed, change.detached])]

        self._call = Call(run, 1, [np.zeros(2, bool)])

    def construct(self, size: Any) -> tuple[Any, Any]:
        change = self._call(flatten(ms.Tensor(size) if isinstance(size, int) else size))[0]
        return change[0], change[1]


class _Number(nn.Cell):
    def __init__(self, read: Callable[[], int]) -> None:
        super().__init__(auto_prefix=False)
        self._call = Call(lambda: [np.array([read()], np.int32)], 0, [np.zeros(1, np.int32)])

    def construct(self) -> Any:
        return self._call()[0].reshape(())


class Size(_Number):
    """Gives the group's size as it is now. A graph would keep `group.size` as it first was."""

    def __init__(self, group: Group) -> None:
        super().__init__(lambda: group.size)


class Rank(_Number):
    """Gives this rank as it is now. A graph would keep `group.rank` as it first was."""

    def __init__(self, group: Group) -> None:
        super().__init__(lambda: group.rank)
