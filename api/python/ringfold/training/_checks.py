"""Checks of arguments."""

from __future__ import annotations

import os
from numbers import Integral

from .._errors import InvalidArgumentError


def whole(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InvalidArgumentError(f"{name} is {value!r}, but must be a whole number from {least}")
    return int(value)


def job_size(name: str, value: object) -> int:
    """A size within the bounds that the launcher has set."""
    size = whole(name, value, least=1)
    least = int(os.environ.get("RINGFOLD_MIN_SIZE") or 1)
    most = int(os.environ.get("RINGFOLD_MAX_SIZE") or 4096)
    if not least <= size <= most:
        raise InvalidArgumentError(f"{name} is {size}, but this job may have {least} to {most}")
    return size
