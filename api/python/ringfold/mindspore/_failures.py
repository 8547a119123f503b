"""Brings exceptions out of graphs. A graph that has raised one can never run again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from mindspore.graph.api import _pynative_executor


def wait_for_graphs() -> None:
    """A graph's call returns once it has its outputs, which may be before its last operation."""
    _pynative_executor.sync()


class _Failures:
    def __init__(self) -> None:
        self._holders = 0
        self._held: Exception | None = None
        self._is_muted = False

    def run(self, function: Callable[..., Sequence[Any]], arrays: Sequence[Any]) -> Sequence[Any]:
        """There are no results if this call or an earlier one has failed."""
        if self._held is None and not self._is_muted:
            try:
                return function(*arrays)
            except Exception as error:
                if not self._holders:
                    raise
                self._held = error
        return ()

    def settle(self) -> None:
        """Raises the exception that is held, if any."""
        wait_for_graphs()
        error, self._held = self._held, None
        if error is not None:
            raise error

    @contextmanager
    def hold(self) -> Iterator[None]:
        wait_for_graphs()
        self._holders += 1
        try:
            yield
        finally:
            try:
                self.settle()
            finally:
                self._holders -= 1

    @contextmanager
    def mute(self) -> Iterator[None]:
        self._is_muted = True
        try:
            yield
        finally:
            try:
                wait_for_graphs()
            finally:
                self._is_muted = False


failures = _Failures()


def recoverable() -> AbstractContextManager[None]:
    """A block whose graphs can run again after one of ringfold's cells has failed in them.

    That cell and the later ones give zeroes, and the end of the block raises the exception.
    """
    return failures.hold()
