"""Copies of many tensors that travel as a few arrays.

A failed call leaves its output undefined. So calls only ever write to a pack, and a model takes
values from one only when all have arrived.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from ._adapter import Adapter, Array, Spec, Tensor

Key: TypeAlias = Any


class Pack:
    """`arrays` has an array for each type, and `views` the place of each tensor in those."""

    def __init__(self, adapter: Adapter, specs: Mapping[Key, Spec]) -> None:
        self._adapter = adapter
        self.specs = dict(specs)
        ends: dict[str, int] = {}
        places = {}
        for key, (shape, dtype) in specs.items():
            start = ends.get(dtype, 0)
            ends[dtype] = start + math.prod(shape)
            places[key] = slice(start, ends[dtype])
        arrays = {dtype: adapter.zeros(count, dtype) for dtype, count in ends.items()}
        self.arrays: list[Array] = list(arrays.values())
        self.views: dict[Key, Array] = {
            key: arrays[dtype][places[key]].reshape(shape) for key, (shape, dtype) in specs.items()
        }

    def blank(self) -> Pack:
        return Pack(self._adapter, self.specs)

    def load(self, tensors: Mapping[Key, Tensor]) -> None:
        for key, view in self.views.items():
            view[...] = self._adapter.read(tensors[key])

    def store(self, tensors: Mapping[Key, Tensor]) -> None:
        for key, view in self.views.items():
            self._adapter.write(tensors[key], view)


def specs_of(adapter: Adapter, tensors: Mapping[Key, Tensor]) -> dict[Key, Spec]:
    return {key: adapter.spec(tensor) for key, tensor in tensors.items()}


def widened(specs: Mapping[Key, Spec]) -> dict[Key, Spec]:
    """For arithmetic that should round only once."""
    wide = {"bfloat16": "float32", "float16": "float32"}
    return {key: Spec(shape, wide.get(dtype, dtype)) for key, (shape, dtype) in specs.items()}
