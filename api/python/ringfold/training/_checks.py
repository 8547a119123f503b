"""Checks of arguments."""

from __future__ import annotations

import os
from numbers import Integral
from typing import NamedTuple

from .._errors import InvalidArgumentError
from .._native import Group


def whole(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InvalidArgumentError(f"{name} is {value!r}, but must be a whole number from {least}")
    return int(value)


class Sizes(NamedTuple):
    """Those that a job may have."""

    least: int
    most: int
    is_alone: bool = False

    @classmethod
    def of_launcher(cls) -> Sizes:
        least, most = (os.environ.get(f"RINGFOLD_{it}_SIZE") for it in ("MIN", "MAX"))
        return cls(int(least or 1), int(most or 4096))

    @classmethod
    def of_group(cls, group: Group) -> Sizes:
        """Only a group knows the settings that `init` was given, and whether it has a store."""
        sizes = group._size_range()
        return cls(*sizes) if sizes else cls(1, 1, is_alone=True)

    def check(self, name: str, value: object) -> int:
        size = whole(name, value, least=1)
        if self.least <= size <= self.most:
            return size
        reason = f"this job may have {self.least} to {self.most}"
        if self.is_alone:
            reason = "this process is alone, and cannot grow: start it with `ringfold run`"
        raise InvalidArgumentError(f"{name} is {size}, but {reason}")
