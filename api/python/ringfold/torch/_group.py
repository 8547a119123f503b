"""The process group: how its calls run, and how it ends."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed import AllreduceOptions

import ringfold

from . import _backend
from ._backlog import Backlog, StagedWork
from ._calls import Calls
from ._codes import ALLREDUCE, DTYPES, OPS, RECEIVE, SEND, Unfit
from ._collectives import Collectives
from ._cuda import COLLECTIVES, Gpu, GpuWork, gpu_of
from ._mailbox import Mailbox
from ._staging import Staging, is_flat
from ._watcher import poll, watcher
from ._work import DONE, Call, Work

# A group that is being destroyed gives its unfinished calls and sends so many seconds.
LINGER = 2.0

_NO_TIME = timedelta(0)
_NUMBERS = {dtype: code for dtype, code in DTYPES.items() if dtype is not torch.bool}


def _is_head_count(tensor: Tensor) -> bool:
    """Whether it could be the one by which `Join` counts the ranks that still have batches."""
    return (
        type(tensor) is Tensor
        and not tensor.requires_grad
        and tensor.untyped_storage().nbytes() <= 8
    )


def leave(engine: ringfold.Group) -> None:
    try:
        engine.close()
    except ringfold.InvalidArgumentError:
        # This is a signal's handler, and closing has to wait for the call that it interrupted.
        threading.Thread(target=engine.close, name="ringfold-close").start()


class ProcessGroup(Collectives):
    def __init__(
        self,
        engine: ringfold.Group,
        store: dist.Store,
        timeout: timedelta,
        release: Callable[[ProcessGroup, ringfold.Group], None],
    ) -> None:
        super().__init__(engine.rank, engine.size)
        self._engine, self._store = engine, store
        self._timeout = timeout.total_seconds()
        self._release: Callable[[ProcessGroup, ringfold.Group], None] | None = release
        self._name = self._description = ""
        self._last_call: Call | None = None
        self._backlog = Backlog()
        # DDP keeps such work for its backward pass, but only the C++ half, whose `wait` would hang.
        self._head_counts: deque[Work | GpuWork] = deque(maxlen=1024)
        # Made later, it would have to wait for any thread that is in a collective.
        self._mailbox: Mailbox | None = Mailbox(engine)
        self._gpu = Gpu(engine)
        self._front: object = None
        _backend.attach(self)

    def allreduce(self, *given: Any, **named: Any) -> dist.Work:
        # A small blocking call spends most of its time in Python, so the usual one has a short cut.
        if len(given) == 2 and type(opts := given[1]) is AllreduceOptions and not opts.asyncOp:
            tensors = given[0]
            if len(tensors) == 1 and is_flat(tensor := tensors[0]) and opts.timeout <= _NO_TIME:
                dtype, op = _NUMBERS.get(tensor.dtype), OPS.get(hash(opts.reduceOp))
                if dtype and op and tensor.is_cpu and not self._backlog:
                    at, n, timeout = tensor.data_ptr(), tensor.numel(), self._timeout
                    self._engine._call(
                        ALLREDUCE, dtype, op, 0, at, n, at, n, None, None, None, 1.0, timeout
                    )
                    return DONE
        work: dist.Work = super().allreduce(*given, **named)
        if isinstance(work, (Work, GpuWork)) and _is_head_count(work._outputs[0]):
            self._head_counts.append(work)
        return work

    def _run(self, describe: Callable[[Calls], None], given: Sequence[Any]) -> dist.Work:
        engine, opts = self._engine, given[-1]
        timeout = opts.timeout.total_seconds() if opts.timeout > _NO_TIME else self._timeout
        if (device := gpu_of(given)) is not None:
            try:
                return self._gpu.run(COLLECTIVES, device, describe, timeout, is_async=opts.asyncOp)
            except ringfold.Error:
                raise
            except Exception as error:
                raise self._refuse(error) from error.__cause__
        calls = Calls(engine.rank, engine.size, Staging())
        if not opts.asyncOp:
            self._catch_up()
        elif self._backlog:
            calls.staging.before_use = self._backlog.deliver_to
        try:
            describe(calls)
        except Exception as error:
            raise self._refuse(error) from error.__cause__
        staging, request = calls.staging, None
        for kind, dtype, op, root, source, target, sent, received, arrays in calls.list:
            head = (kind, dtype, op, root, *source, *target)
            tail = (sent, received, arrays, 1.0, timeout)
            if opts.asyncOp:
                request = self._last_call = engine._start(*head, staging, *tail)
            else:
                engine._call(*head, *tail)
        if request is None:
            staging.finish()
            return DONE
        # Calls run in order, and none succeeds after one that failed. So the last speaks for all.
        if not staging.copies:
            return Work(request, staging)
        work = StagedWork(request, staging, self._backlog)
        watcher.watch(work)
        return work

    def _refuse(self, error: Exception) -> Exception:
        """Tells the other ranks, and returns what this one is to raise."""
        if isinstance(error, Unfit):
            return self._engine._refuse(str(error))
        self._engine._refuse(repr(error))
        return error

    def _catch_up(self) -> None:
        """Before a blocking call, which would wait for the earlier ones anyway."""
        if self._backlog:
            self._backlog.deliver_all()
        if (call := self._last_call) is not None and not call.test():
            with contextlib.suppress(ringfold.Error):  # The next call fails in the same way.
                call.wait()

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Every barrier is monitored: a timeout names a rank that stayed away."""
        self._engine.barrier(timeout=timeout or self._timeout)
        self._backlog.deliver_all()

    def send(self, tensors: list[Tensor], dstRank: int, tag: int) -> dist.Work:
        return self._post(SEND, tensors, dstRank, tag)

    def recv(self, tensors: list[Tensor], srcRank: int, tag: int) -> dist.Work:
        return self._post(RECEIVE, tensors, srcRank, tag)

    def recv_anysource(self, tensors: list[Tensor], tag: int) -> dist.Work:
        return self._post(RECEIVE, tensors, None, tag)

    recvAnysource = recv_anysource

    def _post(self, kind: int, tensors: list[Tensor], peer: int | None, tag: int) -> dist.Work:
        try:
            if len(tensors) != 1:
                raise Unfit(f"a message is one tensor, but there are {len(tensors)}")
            if self._mailbox is None:
                raise Unfit("this group belongs to the process that this one was forked from")
            if tensors[0].is_cuda:
                return self._post_on_gpu(self._mailbox, kind, tensors[0], peer)
            action: Callable[..., Work] = Mailbox.send if kind == SEND else Mailbox.receive
            return action(self._mailbox, tensors[0], peer, tag, self._timeout)
        except Unfit as reason:
            error = ringfold.InvalidArgumentError(str(reason))
            error.rank = self._engine.rank
            raise error from None

    def _post_on_gpu(
        self, mailbox: Mailbox, kind: int, tensor: Tensor, peer: int | None
    ) -> dist.Work:
        """With no envelope: a stream can wait only for a receive that has already been matched."""
        if peer is None:
            raise Unfit("a CUDA tensor cannot be received from any rank; name its sender")
        mailbox.check_peer(peer)
        add = Calls.send if kind == SEND else Calls.receive
        describe = functools.partial(add, tensor=tensor, peer=peer)
        return self._gpu.run((peer, kind), tensor.device, describe, self._timeout, is_async=True)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds()

    def abort(self) -> None:
        self._engine.abort()
        self._close(deadline=0)

    def shutdown(self) -> None:
        self._close(time.monotonic() + LINGER)

    def _close(self, deadline: float) -> None:
        release, self._release = self._release, None
        if release is None:
            return
        calls = [self._last_call, *(self._mailbox.last_sends.values() if self._mailbox else ())]
        calls += self._gpu.last_calls()
        try:
            if deadline:
                self._gpu.keep_promises()
            poll(lambda: all(call is None or call.test() for call in calls), deadline)
        finally:
            if self._mailbox is not None:
                leave(self._mailbox.engine)
            release(self, self._engine)
            self._gpu.close()

    def _disown(self) -> None:
        """In a forked child, where the thread that held a lock is gone."""
        self._release = self._mailbox = self._last_call = None
        self._backlog, self._gpu = Backlog(), Gpu(self._engine)

    def get_group_store(self) -> dist.Store:
        return self._store

    def getBackendName(self) -> str:
        return "ringfold"

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description
