"""What workers tell each other, apart from tensors. It is JSON, so no peer can run code here."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError
from .._native import Group
from ._adapter import Adapter, Spec, Tensor
from ._pack import Key, Pack, specs_of


def all_gather_json(group: Group, value: object) -> list[Any]:
    text = np.frombuffer(_to_json("training state", value).encode(), np.uint8)
    lengths = group.all_gather(np.array([len(text)]), out=np.empty(group.size, np.int64))
    texts = np.empty(lengths.sum(), np.uint8)
    group.all_gather(text, out=texts, output_parts=lengths.tolist())
    return [json.loads(part.tobytes()) for part in np.split(texts, lengths.cumsum()[:-1])]


def check_json(name: str, value: object) -> None:
    """Refuses what cannot be sent, and keys that would arrive as others."""
    _to_json(name, value)
    for key in _keys(value):
        if not isinstance(key, str):
            complaint = f"the key {key!r} would come back as text"
            raise InvalidArgumentError(f"{name} must be fit for JSON: {complaint}")


def _to_json(name: str, value: object) -> str:
    try:
        return json.dumps(value, default=_number)
    except TypeError as error:
        raise InvalidArgumentError(f"{name} must be fit for JSON: {error}") from error


def _keys(value: object) -> Iterator[object]:
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    for item in value if isinstance(value, list | tuple) else ():
        yield from _keys(item)


def _number(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"{value!r} is a {type(value).__name__}")


def describe(adapter: Adapter, tensors: Mapping[Key, Tensor]) -> list[Any]:
    """A list of tensors with tuples for keys, in a form that JSON keeps."""
    return [[list(key), list(it.shape), it.dtype] for key, it in specs_of(adapter, tensors).items()]


def broadcast_tensors(
    group: Group, adapter: Adapter, root: int, described: list[Any], tensors: Mapping[Key, Tensor]
) -> Pack:
    """A copy of those of the root's `tensors` that it has described."""
    pack = Pack(adapter, {tuple(key): Spec(tuple(shape), dtype) for key, shape, dtype in described})
    if group.rank == root:
        pack.load(tensors)
    for array in pack.arrays:
        group.broadcast(array, root)
    return pack
