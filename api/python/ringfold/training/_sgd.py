"""Synchronous SGD."""

from __future__ import annotations

from collections.abc import Set
from typing import Any, Literal

from .._native import Group
from ._adapter import Adapter, Array
from ._method import Method

_USES = "ringfold.training.uses"


class SynchronousSGD(Method):
    """Every worker applies the mean gradient of all workers' samples, with any optimizer.

    Gradients go through a gradient set, which `compression` and `chunk_bytes` are for. Those that
    the framework reports during the backward pass are exchanged while it goes on.
    """

    def __init__(
        self,
        *,
        compression: Literal["bfloat16", "float16"] | None = None,
        chunk_bytes: int | None = None,
    ) -> None:
        self._options: dict[str, Any] = {"compression": compression, "chunk_bytes": chunk_bytes}

    def _describe(self) -> str:
        given = ", ".join(f"{key}={it!r}" for key, it in self._options.items() if it is not None)
        return f"SynchronousSGD({given})" if given else "SynchronousSGD"

    def _attach(self, group: Group, adapter: Adapter) -> None:
        super()._attach(group, adapter)
        # It is marked last, and the first steps expect the reverse of this order.
        tensors: list[Any] = [(_USES, (len(self._specs),), "int32")]
        for name, (shape, dtype) in self._specs.items():
            tensors.append((name, shape, adapter.zeros(0, dtype).dtype))
        place: dict[str, Any] = {} if adapter.device is None else {"device": adapter.device}
        self._set = group.gradient_set(tensors, **self._options, **place)
        self._places = {name: adapter.view(self._set[name].data) for name in self._specs}
        self._uses = adapter.view(self._set[_USES].data)

    def _ready(self, name: str) -> None:
        self._set[name].ready()

    def _before_update(self, used: Set[str]) -> dict[str, Array]:
        # As in one process, a parameter that no sample has reached is left alone.
        self._uses[...] = 1
        for index, name in enumerate(self._places):
            if name not in used:
                self._uses[index] = 0
        self._set[_USES].ready()
        self._set.wait()
        uses = zip(self._places.items(), self._uses.tolist(), strict=True)
        return {name: place for (name, place), count in uses if count}
