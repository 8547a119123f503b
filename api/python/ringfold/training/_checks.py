"""Checks of arguments."""

from __future__ import annotations

from numbers import Integral

from .._errors import InvalidArgumentError


def whole(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InvalidArgumentError(f"{name} is {value!r}, but must be a whole number from {least}")
    return int(value)
