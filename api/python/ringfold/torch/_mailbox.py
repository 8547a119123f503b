"""Tags, and receiving from any rank, on top of the engine's ordered messages.

An envelope goes ahead of each tensor. While a receive could match what a peer sends next, that
peer's next envelope is asked for. The tensor then goes straight to the oldest receive that matches,
or is set aside for a later one.
"""

from __future__ import annotations

import threading
import time
from array import array
from typing import NamedTuple

import torch
from torch import Tensor

import ringfold

from . import _codes as codes
from ._calls import span
from ._staging import Staging
from ._watcher import poll, watcher
from ._work import Call, Work

# In seconds. A peer owes nothing to a receive that anyone can match.
FOREVER = 1e8

_CARRIERS = {code: dtype for dtype, code in codes.DTYPES.items()}


class Envelope(NamedTuple):
    tag: int
    dtype: int
    length: int

    def __str__(self) -> str:
        return f"{self.length} of {_CARRIERS[self.dtype]}"


class Letter(NamedTuple):
    """A message that has been set aside."""

    sender: int
    envelope: Envelope
    contents: Tensor
    arrival: Call | None


class Expected(NamedTuple):
    """An envelope that has been asked for."""

    request: ringfold.Request[array[int]]
    can_time_out: bool


class Receive:
    """Once it is matched, it has a sender. Once it has failed, it has an error."""

    def __init__(
        self, mailbox: Mailbox, tensor: Tensor, source: int | None, tag: int, timeout: float
    ) -> None:
        self.mailbox, self.source, self.timeout = mailbox, source, timeout
        self.deadline = time.monotonic() + timeout
        self.staging = Staging()
        self.flat = self.staging.write([tensor])
        self.envelope = Envelope(tag, codes.carrier(tensor.dtype)[0], span(self.flat)[1])
        self.sender: int | None = None
        self.arrival: Call | None = None
        self.error: ringfold.Error | None = None

    def matches(self, sender: int, envelope: Envelope) -> bool:
        return self.source in (None, sender) and envelope.tag == self.envelope.tag

    def take(self, letter: Letter) -> None:
        if letter.envelope == self.envelope:
            if letter.envelope.length:
                contents = letter.contents.view(self.flat.dtype).view(self.flat.shape)
                self.staging.copies.insert(0, (self.flat, contents))
            self.arrival, self.sender = letter.arrival, letter.sender
        else:
            self.error = ringfold.MismatchError(
                f"rank {letter.sender} sent {letter.envelope} with tag {letter.envelope.tag}, "
                f"but rank {self.mailbox.rank} expected {self.envelope}"
            )
            self.error.rank = letter.sender

    def test(self) -> bool:
        return self._is_decided() and (self.arrival is None or self.arrival.test())

    def wait(self) -> None:
        while not self._is_decided():
            expected = self.mailbox.expected(self)
            if expected is None or not expected.can_time_out:
                poll(self._is_decided)
                break
            try:
                expected.request.wait()
            except ringfold.Error:
                continue  # The mailbox hands it to every receive that it concerns.
        if self.error is not None:
            raise self.error
        if self.arrival is not None:
            self.arrival.wait()

    def _is_decided(self) -> bool:
        if self.sender is None and self.error is None:
            self.mailbox.sort(self)
        return self.sender is not None or self.error is not None


class ReceiveWork(Work):
    def __init__(self, receive: Receive) -> None:
        super().__init__(receive, receive.staging)
        self._receive = receive

    def source_rank(self) -> int:
        self.wait()
        assert self._receive.sender is not None
        return self._receive.sender

    _source_rank = source_rank


class Mailbox:
    """It has an engine group to itself, so that a thread in a collective does not hold it up."""

    def __init__(self, parent: ringfold.Group) -> None:
        engine = parent.subgroup(range(parent.size))
        assert engine is not None
        self.engine, self.rank, self._size = engine, parent.rank, parent.size
        self._lock = threading.RLock()
        self._receives: list[Receive] = []
        self._letters: list[Letter] = []
        self._expected: dict[int, Expected] = {}
        self._lost: dict[int, ringfold.Error] = {}
        # By peer.
        self.last_sends: dict[int, Call] = {}

    def send(self, tensor: Tensor, peer: int, tag: int, timeout: float) -> Work:
        self.check_peer(peer)
        staging = Staging()
        address, count = span(staging.read([tensor]))
        dtype = codes.carrier(tensor.dtype)[0]
        envelope = array("q", Envelope(tag, dtype, count))
        with self._lock:
            self.engine.send(envelope, peer, timeout=timeout, wait=False)
            request = self.last_sends[peer] = self.engine._start(
                codes.SEND, dtype, codes.SUM, peer, address, count, 0, 0, staging, timeout=timeout
            )
        return Work(request, staging)

    def receive(self, tensor: Tensor, source: int | None, tag: int, timeout: float) -> Work:
        if source is not None:
            self.check_peer(source)
        receive = Receive(self, tensor, source, tag, timeout)
        with self._lock:
            for index, letter in enumerate(self._letters):
                if receive.matches(letter.sender, letter.envelope):
                    receive.take(self._letters.pop(index))
                    break
            else:
                self._receives.append(receive)
                self._ask(receive)
        work = ReceiveWork(receive)
        # The sender may wait for the match while this rank waits for something else.
        watcher.watch(work)
        return work

    def expected(self, receive: Receive) -> Expected | None:
        """What it waits for. Once another thread has matched it, the next envelope is not that."""
        with self._lock:
            if receive.source is None or receive not in self._receives:
                return None
            return self._expected.get(receive.source)

    def sort(self, receive: Receive) -> None:
        """Opens the envelopes that have come, until this receive is decided. It never waits."""
        with self._lock:
            while receive in self._receives:
                peers = self._ask(receive)
                ready = [peer for peer in peers if self._expected[peer].request.test()]
                for peer in ready:
                    self._open(peer)
                if not ready:
                    self._give_up_if_hopeless(receive, peers)
                    return

    def check_peer(self, peer: int) -> None:
        if not 0 <= peer < self._size:
            raise codes.Unfit(f"the peer is {peer}, but the ranks are 0 to {self._size - 1}")
        if peer == self.rank:
            raise codes.Unfit(f"rank {peer} cannot send to itself, or receive from itself")

    def _ask(self, receive: Receive) -> list[int]:
        """Returns the peers that can still match it. Each has an envelope expected of it."""
        is_named = receive.source is not None
        peers = range(self._size) if receive.source is None else [receive.source]
        for peer in peers:
            if peer != self.rank and peer not in self._expected and peer not in self._lost:
                room, timeout = array("q", [0] * 3), receive.timeout if is_named else FOREVER
                try:
                    request = self.engine.receive(room, peer, timeout=timeout, wait=False)
                    self._expected[peer] = Expected(request, is_named)
                except ringfold.Error as error:
                    self._lost[peer] = error
        return [peer for peer in peers if peer in self._expected]

    def _open(self, peer: int) -> None:
        try:
            envelope = Envelope(*self._expected.pop(peer).request.wait())
            receive = next((it for it in self._receives if it.matches(peer, envelope)), None)
            if receive is not None and receive.envelope == envelope:
                receive.arrival = self._fetch(peer, envelope, receive.flat, receive.staging)
                receive.sender = peer
            else:
                size = envelope.length * _CARRIERS[envelope.dtype].itemsize
                contents = torch.empty(size, dtype=torch.uint8, device="cpu")
                arrival = self._fetch(peer, envelope, contents, contents)
                deliver = self._letters.append if receive is None else receive.take
                deliver(Letter(peer, envelope, contents, arrival))
            if receive is not None:
                self._receives.remove(receive)
        except ringfold.Error as error:
            self._lost[peer] = error
        except Exception as cause:
            lost = ringfold.ResourceError(f"cannot take a message from rank {peer}: {cause!r}")
            lost.rank, lost.__cause__ = self.rank, cause
            self._lost[peer] = lost

    def _fetch(self, peer: int, envelope: Envelope, flat: Tensor, keep: object) -> Call:
        _, dtype, count = envelope
        return self.engine._start(
            codes.RECEIVE, dtype, codes.SUM, peer, 0, 0, flat.data_ptr(), count, keep
        )

    def _give_up_if_hopeless(self, receive: Receive, peers: list[int]) -> None:
        if not peers:
            alone = ringfold.InvalidArgumentError("there is no other rank to receive from")
            first = next(iter(self._lost.values()), alone)
            receive.error = first if receive.source is None else self._lost[receive.source]
        elif time.monotonic() < receive.deadline:
            return
        elif receive.source is None or not self._expected[receive.source].can_time_out:
            who = "no rank sent anything"
            if receive.source is not None:
                who = f"rank {receive.source} sent nothing"
            receive.error = ringfold.TimeoutError(
                f"{who} with tag {receive.envelope.tag} to rank {self.rank} "
                f"within {receive.timeout:g} s"
            )
            receive.error.rank = receive.source
        else:
            return  # The engine is about to say so, and knows the peer's host and pid.
        self._receives.remove(receive)
