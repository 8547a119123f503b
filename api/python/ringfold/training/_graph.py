"""Matches the operations of a graph by name, since each rank may reach them in its own order.

Each waiting operation has a thread, and one of those leads: in a round, the ranks compare what they
have waiting, and run what all of them have, in the order of the names. A round in which all have
the same costs one small allreduce.
"""

from __future__ import annotations

import hashlib
import json
import threading
import time
import weakref
from array import array
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .._errors import Error, MismatchError
from .._native import Group
from ._messages import all_gather_json

_T = TypeVar("_T")

PATIENCE_S = 60.0
_PAUSE_S = 0.002
_NAMES_SHOWN = 4


def run_matched(
    group: Group,
    name: str,
    signature: str,
    action: Callable[[], _T],
    *,
    alone: bool,
    patience_s: float = PATIENCE_S,
) -> _T:
    """Runs `action`, which makes calls on `group`, once every rank has asked for `name`.

    `signature` says what the action does, and must be the same on all ranks. `alone` says that this
    rank can ask for nothing else until this returns, as in a graph that runs in program order. If
    all ranks wait and have no name in common, they get a `MismatchError`: at once if all are alone,
    and otherwise after `patience_s`. That breaks the group.
    """
    with _lock:
        matcher = _matchers.get(group) or _matchers.setdefault(group, _Matcher())
    operation = _Operation(signature, action, alone, patience_s)
    matcher.see_through(group, name, operation)
    result: _T = operation.outcome.result()
    return result


@dataclass
class _Operation:
    signature: str
    action: Callable[[], Any]
    alone: bool
    patience_s: float
    outcome: Future[Any] = field(default_factory=Future)


class _Matcher:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: dict[str, _Operation] = {}
        self._is_led = False
        self._stalled_since: float | None = None

    def see_through(self, group: Group, name: str, operation: _Operation) -> None:
        with self._changed:
            if name in self._waiting:
                raise group._refuse(f"two operations named {name!r} are running at once")
            self._waiting[name] = operation
            self._changed.notify_all()
        while True:
            with self._changed:
                self._changed.wait_for(lambda: operation.outcome.done() or not self._is_led)
                if operation.outcome.done():
                    return
                self._is_led = True
                offer = dict(sorted(self._waiting.items()))
            try:
                self._lead(group, offer)
            except BaseException as error:
                self._stalled_since = None
                with self._changed:
                    while self._waiting:
                        self._waiting.popitem()[1].outcome.set_exception(error)
            finally:
                with self._changed:
                    self._is_led = False
                    self._changed.notify_all()

    def _lead(self, group: Group, offer: dict[str, _Operation]) -> None:
        names, epoch = self._agree(group, offer), group.epoch
        if not names:
            self._stalled_since = self._stalled_since or time.monotonic()
            with self._changed:
                self._changed.wait_for(lambda: len(self._waiting) > len(offer), _PAUSE_S)
            return
        self._stalled_since = None
        for name in names:
            try:
                self._end(name, offer[name].outcome.set_result, offer[name].action())
            except Error as error:
                self._end(name, offer[name].outcome.set_exception, error)
            if group.epoch != epoch:
                # Newcomers have not agreed to the rest.
                return

    def _end(self, name: str, settle: Callable[[Any], None], value: object) -> None:
        with self._changed:
            del self._waiting[name]
            settle(value)
            self._changed.notify_all()

    def _agree(self, group: Group, offer: dict[str, _Operation]) -> list[str]:
        """The names that all ranks have waiting."""
        signatures = {name: operation.signature for name, operation in offer.items()}
        if _is_same_everywhere(group, signatures):
            return list(offer)
        stalled_s = time.monotonic() - self._stalled_since if self._stalled_since else 0.0
        is_alone = all(operation.alone for operation in offer.values())
        is_overdue = any(stalled_s > operation.patience_s for operation in offer.values())
        offers, alone, overdue = zip(
            *all_gather_json(group, [signatures, is_alone, is_overdue]), strict=True
        )
        common = [name for name in offer if all(name in theirs for theirs in offers)]
        for name in common:
            for rank, theirs in enumerate(offers):
                if theirs[name] != offers[0][name]:
                    first, other = _show(name, offers[0][name]), _show(name, theirs[name])
                    raise _mismatch(group, rank, f"rank {rank} runs {other}, but rank 0 {first}")
        if not common and (all(alone) or any(overdue)):
            rank = next(rank for rank, theirs in enumerate(offers) if theirs != offers[0])
            raise _mismatch(
                group,
                rank,
                f"rank {rank} waits in {_show_all(offers[rank])}, but rank 0 in "
                f"{_show_all(offers[0])}: all ranks must run operations of the same names",
            )
        return common


def _is_same_everywhere(group: Group, value: object) -> bool:
    digest = int.from_bytes(hashlib.sha256(json.dumps(value).encode()).digest()[:7])
    most, least = group.allreduce(array("q", [digest, -digest]), op="max")
    return most == -least


def _mismatch(group: Group, rank: int, reason: str) -> MismatchError:
    # Otherwise what is left of this run of the graph could meet another rank's next run.
    group._refuse(reason)
    error = MismatchError(reason)
    error.rank = rank
    return error


def _show(name: str, signature: str) -> str:
    return f"{name!r} ({signature})" if name else signature


def _show_all(signatures: dict[str, str]) -> str:
    shown = [_show(*item) for item in list(signatures.items())[:_NAMES_SHOWN]]
    more = len(signatures) - len(shown)
    return ", ".join(shown) + (f" and {more} more" if more else "")


_lock = threading.Lock()
_matchers: weakref.WeakKeyDictionary[Group, _Matcher] = weakref.WeakKeyDictionary()
