"""Hyper-parameters as JSON can carry them, with the types that it would lose."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np
import torch

from .._errors import InvalidArgumentError

_SEQUENCES = {"list": list, "tuple": tuple}
_MAPS = {"Counter": Counter, "dict": dict}


def encode(value: Any, name: str) -> Any:
    if value is None or isinstance(value, bool | int | float | str | np.generic):
        return value
    if isinstance(value, torch.Tensor):
        return ["tensor", [value.tolist(), dtype_name(value.dtype)]]
    for tag, kind in _SEQUENCES.items():
        if isinstance(value, kind):
            return [tag, [encode(item, name) for item in value]]
    for tag, kind in _MAPS.items():
        if isinstance(value, kind):
            # Functions are part of the program, which every worker has.
            items = ((key, item) for key, item in value.items() if not callable(item))
            return [tag, [[encode(key, name), encode(it, f"{name}[{key!r}]")] for key, it in items]]
    raise InvalidArgumentError(f"{name} is a {type(value).__name__}, which cannot go to a peer")


def decode(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    tag, content = value
    if tag == "tensor":
        return torch.tensor(content[0], dtype=dtype_of(content[1]))
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](map(decode, content))
    return _MAPS[tag]({decode(key): decode(item) for key, item in content})


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


_DTYPES = {dtype_name(it): it for it in vars(torch).values() if isinstance(it, torch.dtype)}


def dtype_of(name: str) -> torch.dtype:
    return _DTYPES[name]
