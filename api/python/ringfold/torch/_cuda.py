"""Calls on CUDA tensors, by the rules of ProcessGroupNCCL.

A call is only queued. A blocking one goes on the current stream. An asynchronous one goes on a side
stream that waits for that, and a wait for it is a wait of the current stream. The host may hear of
a failure only after that, so each later wait or call reports what has been heard by then.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

import ringfold

from ._calls import Calls
from ._codes import DTYPES, Unfit
from ._staging import Staging
from ._watcher import poll, watcher
from ._work import DONE, failing_visibly

# A peer and a direction, or this for the collectives.
Way = tuple[int, int]
COLLECTIVES: Way = (-1, 0)

_LISTS = (list, tuple)

_COPIED = (*DTYPES, torch.complex64, torch.complex128, torch.float8_e4m3fn, torch.float8_e5m2)

# By GPU, side streams that no group has. PyTorch's own come from a small pool that hands each out
# again and again, and a send that shared one with a receive could wait for it for ever. None is
# destroyed, since the allocator remembers them.
_spare_streams: defaultdict[int, list[torch.cuda.Stream]] = defaultdict(list)


def gpu_of(operands: Sequence[Any]) -> torch.device | None:
    """The GPU of a call, if it is on one. Its first tensor speaks for all."""
    for operand in operands:
        while type(operand) in _LISTS and operand:
            operand = operand[0]
        if isinstance(operand, Tensor):
            if operand.is_cuda:
                return operand.device
            # An empty one may only hold the place of an output that this rank does not get.
            if operand.numel():
                break
    return None


@functools.cache
def _load_copies(device: torch.device) -> None:
    """Before any call is queued, launches the kernels that copy tensors that are not contiguous.

    A kernel's first launch waits for every stream. Behind a receive, that would keep this rank from
    starting the send that its peer is waiting for.
    """
    for dtype in _COPIED:
        source, target = (torch.empty(4, dtype=dtype, device=device).view(2, 2) for _ in range(2))
        target.t().copy_(source)


class GpuStaging(Staging):
    """Its copies are queued on the current stream, so it keeps their sources too."""

    __slots__ = ("device",)

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def _can_use(self, tensors: Sequence[Tensor]) -> bool:
        for tensor in tensors:
            if tensor.device != self.device:
                raise Unfit(f"one tensor is on {self.device}, but another is on {tensor.device}")
        return super()._can_use(tensors)

    def _allocate(self, tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        flat, pieces = super()._allocate(tensors)
        self._held += [tensor.data for tensor in tensors]
        return flat, pieces


class Flight:
    """A call that has been queued. Only one on a side stream has an event and a stash."""

    __slots__ = ("event", "is_promised", "request", "stash")

    def __init__(self, request: ringfold.Request[None]) -> None:
        self.request = request
        self.event: torch.cuda.Event | None = None
        # What the allocator must not have back until the event.
        self.stash: object = None
        # Whether the program has been told that the call is as good as done.
        self.is_promised = True

    def has_ended(self) -> bool:
        return self.request.test() and (self.event is None or self.event.query())


class Track:
    """The calls that go one way, which run in order. None succeeds after one that failed."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self.stream = stream
        self.last: Flight | None = None
        self._flights: deque[Flight] = deque()
        self._lock = threading.RLock()
        self._is_reported = False

    def add(self, flight: Flight) -> None:
        with self._lock:
            self.last = flight
            self._flights.append(flight)
            if len(self._flights) == 1:
                watcher.watch(self, is_urgent=False)

    def check(self, flight: Flight | None) -> None:
        """Raises if it is known to have failed."""
        if flight is not None and (error := flight.request._failure()) is not None:
            self._is_reported = True
            raise error

    def pending(self) -> list[Flight]:
        with self._lock:
            return list(self._flights)

    def _has_ended(self) -> bool:
        """For the watcher, which so lets go of the tensors of calls that nobody waits for."""
        for flight in self.pending():
            if not flight.has_ended():
                break
            flight.stash = None
            if not self._is_reported and (error := flight.request._failure()) is not None:
                # The program may make no other call, and yet go on with what this one left.
                logging.getLogger("ringfold").error("a call on CUDA tensors failed: %s", error)
                self._is_reported = True
            with self._lock:
                if self._flights and self._flights[0] is flight:
                    self._flights.popleft()
        return not self._flights

    is_completed = _has_ended


class GpuWork(dist.Work):
    def __init__(
        self, track: Track, flight: Flight, outputs: list[Tensor], origin: torch.cuda.Stream
    ) -> None:
        super().__init__()
        self._track, self._flight, self._outputs, self._origin = track, flight, outputs, origin
        self._future: Future[list[Tensor]] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        """The host waits too only if there is a timeout."""
        seconds = timeout.total_seconds() if timeout else 0
        if seconds > 0 and not poll(self._flight.has_ended, time.monotonic() + seconds):
            raise ringfold.TimeoutError(f"the call has not ended after {seconds:g} s, and goes on")
        self.synchronize()
        self._track.check(self._flight)
        return True

    def synchronize(self) -> None:
        current = torch.cuda.current_stream(self._origin.device)
        current.wait_event(self._flight.event)
        self._flight.is_promised = True
        if current == self._origin:
            # Whatever the allocator gives this memory to comes later on that stream.
            self._flight.stash = None

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        return self._flight.has_ended()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return self._flight.request._failure()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._outputs

    def get_future(self) -> Future[list[Tensor]]:
        """It is complete at once. Whoever uses it has a stream wait for the one that set it."""
        if self._future is None:
            device, flight = self._origin.device, self._flight
            promise: Future[list[Tensor]] = Future(devices=[device])
            self._future, flight.is_promised = failing_visibly(promise), True
            if (error := self.exception()) is not None:
                promise.set_exception(error)  # type: ignore[arg-type]
                return self._future
            # The side stream stands for this call only until the next.
            stream = self._track.stream if self._track.last is flight else torch.cuda.Stream(device)
            stream.wait_event(flight.event)
            with torch.cuda.stream(stream):
                promise.set_result(self._outputs)
        return self._future


class Gpu:
    """A group's calls on CUDA tensors."""

    def __init__(self, engine: ringfold.Group) -> None:
        self._engine = engine
        self._tracks: dict[Way, Track] = {}

    def run(
        self,
        way: Way,
        device: torch.device,
        describe: Callable[[Calls], None],
        timeout: float,
        *,
        is_async: bool,
    ) -> dist.Work:
        engine, track = self._engine, self._track(way, device)
        track.check(track.last)
        origin = stream = torch.cuda.current_stream(device)
        if is_async:
            stream = track.stream
            stream.wait_stream(origin)
        staging = GpuStaging(device)
        calls = Calls(engine.rank, engine.size, staging)
        with torch.cuda.stream(stream) if is_async else contextlib.nullcontext():
            try:
                describe(calls)
                for kind, dtype, op, root, source, target, sent, received, arrays in calls.list:
                    head = (kind, dtype, op, root, *source, *target)
                    tail = (sent, received, arrays, 1.0, timeout, stream.cuda_stream)
                    request = engine._start(*head, None, *tail)
                staging.finish()
            except BaseException:
                # Nobody will keep the tensors, but some work on them may have been queued.
                origin.wait_stream(stream)
                raise
        flight = Flight(request)
        if is_async:
            # The description has the factor of a PREMUL_SUM, which may be a tensor too.
            flight.event, flight.stash = stream.record_event(), (staging, describe)
            flight.is_promised = False
        track.add(flight)
        return GpuWork(track, flight, staging.outputs, origin) if is_async else DONE

    def keep_promises(self) -> None:
        """Waits for the calls that the program takes for done, however far behind the GPU is."""
        for track in list(self._tracks.values()):
            for flight in track.pending():
                if flight.is_promised:
                    with contextlib.suppress(ringfold.Error):
                        flight.request.wait()
            track._has_ended()

    def last_calls(self) -> list[ringfold.Request[None]]:
        return [track.last.request for track in list(self._tracks.values()) if track.last]

    def close(self) -> None:
        while self._tracks:
            stream = self._tracks.popitem()[1].stream
            _spare_streams[stream.device.index].append(stream)

    def _track(self, way: Way, device: torch.device) -> Track:
        track = self._tracks.get(way)
        if track is not None and track.stream.device == device:
            return track
        try:
            self._engine._use_gpu(device.index)
            _load_copies(device)
            try:
                stream = _spare_streams[device.index].pop()
            except IndexError:
                stream = torch.cuda.ExternalStream(self._engine._new_stream(device.index), device)
        except ringfold.Error as error:
            raise Unfit(str(error)) from error
        return self._tracks.setdefault(way, Track(stream))
