"""What PyTorch gets for a call."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from datetime import timedelta
from typing import Protocol

import torch
import torch.distributed as dist
from torch.futures import Future

import ringfold

from ._staging import Staging
from ._watcher import poll, watcher

# Without this, `set_exception` only stores the exception as a result, and DDP takes it for tensors.
_FUTURES_CAN_FAIL = hasattr(torch._C.Future, "_set_exception")


def failing_visibly(promise: Future[list[torch.Tensor]]) -> Future[list[torch.Tensor]]:
    return promise if _FUTURES_CAN_FAIL else promise.then(lambda it: it.wait())


class Call(Protocol):
    """A `ringfold.Request`, or something like one."""

    def test(self) -> bool: ...
    def wait(self) -> object: ...


class Work(dist.Work):
    """The first thread to see that its call has ended writes the outputs and sets the future."""

    def __init__(self, call: Call, staging: Staging) -> None:
        super().__init__()
        self._call = call
        self._staging = staging
        self._outputs = staging.outputs
        self._lock = threading.RLock()
        # Unlike the other, it is never held during a callback.
        self._delivery_lock = threading.RLock()
        self._is_delivered = self._is_settled = False
        self._error: Exception | None = None
        self._promise: Future[list[torch.Tensor]] | None = None
        self._future: Future[list[torch.Tensor]] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = timeout.total_seconds() if timeout else 0
        if seconds > 0 and not poll(self._has_ended, time.monotonic() + seconds):
            raise ringfold.TimeoutError(f"the call has not ended after {seconds:g} s, and goes on")
        self._settle()
        if self._error is not None:
            raise self._error
        return True

    def is_completed(self) -> bool:
        # The thread that holds the lock may be in a callback that waits for this one.
        if not self._is_settled and self._has_ended() and self._lock.acquire(blocking=False):
            try:
                self._settle()
            finally:
                self._lock.release()
        return self._is_settled

    def is_success(self) -> bool:
        self.is_completed()
        return self._error is None

    def exception(self) -> Exception | None:
        self.is_completed()
        return self._error

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Future[list[torch.Tensor]]:
        # With no Python between autograd's engine and us, the caller is DDP's reducer.
        caller = sys._getframe().f_back
        module = None if caller is None else caller.f_globals.get("__name__")
        return self._get_future(is_for_ddp=module == "torch.autograd.graph")

    def _get_future(self, *, is_for_ddp: bool) -> Future[list[torch.Tensor]]:
        if watcher.is_current():
            # A callback may wait for this future, as PowerSGD's do, and then nobody could set it.
            self._settle()
        with self._lock:
            if self._future is None:
                self._promise = promise = Promise(self)
                self._future = failing_visibly(promise)
                if self._is_settled:
                    self._keep_promise()
                elif is_for_ddp and torch._C._current_graph_task_id() >= 0:
                    # DDP would sleep on the future as the pass ends. Its thread can drive the call.
                    torch.autograd.Variable._execution_engine.queue_callback(self._settle)
                    watcher.watch(self, is_urgent=False)
                else:
                    watcher.watch(self)
            return self._future

    def _has_ended(self) -> bool:
        return self._is_settled or self._call.test()

    def _settle(self) -> None:
        """Waits for the call, writes the outputs and runs the callbacks."""
        self._deliver()
        with self._lock:
            if not self._is_settled:
                self._is_settled = True
                self._keep_promise()

    def _deliver(self) -> None:
        """The same, without the callbacks."""
        error = None
        try:
            if not self._is_delivered:
                self._call.wait()
        except ringfold.Error as failure:
            error = failure
        with self._delivery_lock:
            if self._is_delivered:
                return
            try:
                if error is None:
                    self._staging.finish()
                self._error = error
            except Exception as failure:
                self._error = failure
            self._staging.release()
            self._is_delivered = True

    def _keep_promise(self) -> None:
        if self._promise is None:
            return
        if self._error is None:
            self._promise.set_result(self._outputs)
        else:
            self._promise.set_exception(self._error)  # type: ignore[arg-type]


class Promise(Future[list[torch.Tensor]]):
    """A work's future, for which a callback can wait on the very thread that would set it."""

    def __init__(self, work: Work) -> None:
        super().__init__()
        # The watcher keeps the work until it is settled.
        self._work = weakref.ref(work)

    def wait(self) -> list[torch.Tensor]:
        # On any other thread, this would run callbacks ahead of those that the watcher has to.
        if watcher.is_current() and not self.done() and (work := self._work()) is not None:
            work._settle()
        return super().wait()


class Done(dist.Work):
    """For a call with `async_op=False`, whose work nobody sees. One serves them all."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def result(self) -> list[torch.Tensor]:
        return []

    def get_future(self) -> Future[list[torch.Tensor]]:
        future: Future[list[torch.Tensor]] = Future()
        future.set_result([])
        return future


DONE = Done()
