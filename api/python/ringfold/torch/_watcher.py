"""The one thread that finishes work which nobody waits for. It runs the futures' callbacks."""

from __future__ import annotations

import contextlib
import math
import os
import queue
import threading
import time
import traceback
from collections.abc import Callable
from typing import Protocol

# The shortest sleep that the kernel's timer slack allows, and 200 looks a second.
PAUSE_MIN, PAUSE_MAX = 50e-6, 5e-3
# At exit, a callback that is still running gets so many seconds.
EXIT_PATIENCE = 5.0


def pause(since: float) -> float:
    """How long to sleep between two looks, so that a wait grows by a sixteenth at most."""
    return min(max((time.monotonic() - since) / 16, PAUSE_MIN), PAUSE_MAX)


def poll(is_done: Callable[[], bool], deadline: float = math.inf) -> bool:
    """Waits for a condition, and says whether it came in time."""
    start = time.monotonic()
    while not is_done():
        if time.monotonic() >= deadline:
            return False
        time.sleep(pause(start))
    return True


class Watched(Protocol):
    def _has_ended(self) -> bool:
        """Neither waits nor runs a callback."""

    def is_completed(self) -> bool:
        """Runs what is due at the end."""


class Watcher:
    """It polls, since a wait for one request would hold up those of every other group."""

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._inbox: queue.SimpleQueue[Watched | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._works: list[Watched] = []
        self._since = -math.inf
        self._is_stopped = False

    def watch(self, work: Watched, *, is_urgent: bool = True) -> None:
        if is_urgent:
            self._since = time.monotonic()
        with self._lock:
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="ringfold", daemon=True)
                self._thread.start()
        self._inbox.put(work)

    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    def stop(self) -> None:
        """The interpreter must not end the thread while that is in native code."""
        self._is_stopped = True
        self._inbox.put(None)
        if self._thread is not None:
            self._thread.join(EXIT_PATIENCE)

    def _run(self) -> None:
        while not self._is_stopped:
            self._collect(pause(self._since) if self._works else None)
            self._sweep()

    def _collect(self, timeout: float | None) -> None:
        with contextlib.suppress(queue.Empty):
            while True:
                if (work := self._inbox.get(timeout=timeout)) is not None:
                    self._works.append(work)
                timeout = 0

    def _sweep(self) -> None:
        # Newest first, so that no call is seen to end without those before it: callbacks may make
        # calls, and must then run in the same order on every rank.
        ended = [work for work in reversed(self._works) if _is_over(work._has_ended)]
        done = {id(work) for work in reversed(ended) if _is_over(work.is_completed)}
        self._works = [work for work in self._works if id(work) not in done]


def _is_over(ask: Callable[[], bool]) -> bool:
    """A work that raises is reported and given up, since all the others need this thread."""
    try:
        return ask()
    except Exception:
        traceback.print_exc()
        return True


watcher = Watcher()
