"""The parameter server."""

from __future__ import annotations

import time
from collections.abc import Sequence, Set
from typing import Literal

import numpy as np

from .._native import Request
from ._adapter import Array
from ._checks import whole
from ._messages import all_gather_json, broadcast_tensors, describe
from ._sharded import Shard, Sharded, wait_all

# An idle server looks for pushes at intervals that grow from the first of these to the second.
_NAP_SECONDS = (50e-6, 2e-3)


class ParameterServer(Sharded):
    """The last ranks are `servers`, which own the parameters and take no batches.

    The others push gradients and pull weights. In step, the result is that of `SynchronousSGD`. If
    `asynchronous`, a server applies each push as it comes, and no trainer waits for another. A job
    always keeps one trainer, and a job of one worker is its own server.

    The crash of a server costs the optimizer state of its parameters; if `asynchronous`, also their
    updates since the most advanced trainer's last pull.
    """

    def __init__(self, *, servers: int = 1, asynchronous: bool = False) -> None:
        self._servers = whole("servers", servers, least=1)
        self._is_in_step = self._sums_gradients = not asynchronous
        # In the last view that began here. A change of ranks does not alter what a worker holds.
        self._role: Literal["trainer", "server"] | None = None

    def _describe(self) -> str:
        return f"ParameterServer(servers={self._servers}, asynchronous={not self._is_in_step})"

    def _count_trainers(self) -> int:
        return max(1, self._group.size - self._servers)

    def _owners(self) -> Sequence[int]:
        return range(self._count_trainers(), self._group.size) or [0]

    def _has_recent_weights(self) -> bool:
        # An asynchronous server never sees the updates of the other servers.
        return self._is_in_step or self._role != "server"

    def _begin_view(self) -> None:
        super()._begin_view()
        self._role = "trainer" if self._is_trainer() else "server"
        self._pushes = 0
        self._nap_seconds = _NAP_SECONDS[0]
        self._calls: dict[int, Request[Array]] = {}
        self._paused: set[int] = set()
        if self._own and not self._is_trainer() and self._is_in_step:
            self._inbox = Shard(self._adapter, self._own.owner, self._own.gradients.specs)

    def _before_update(self, used: Set[str]) -> dict[str, Array]:
        if self._group.size == 1:
            return self._own_gradients(used)
        if self._is_in_step:
            return super()._before_update(used)
        self._count_uses(used)
        self._call_servers(pushes=True)
        self._push()
        return {}

    def _after_update(self) -> None:
        if self._group.size == 1:
            return
        if self._is_in_step:
            super()._after_update()
            return
        for shard in self._shards:
            self._group.receive(np.empty(1, bool), shard.owner)
            for index, array in enumerate(shard.weights.arrays):
                self._group.fetch(shard.owner, _name(index), out=array)
        for shard in self._shards:
            shard.weights.store(self._parameters)

    def _push(self) -> None:
        group = self._group
        if self._is_trainer():
            shards = self._shards
            wait_all(group.send(it, to.owner, wait=False) for to in shards for it in to.message())
        elif self._own:
            for trainer in range(self._count_trainers()):
                for total, part in zip(self._own.message(), self._inbox.message(), strict=True):
                    total += group.receive(part, trainer)

    def _pull(self) -> None:
        # Servers get each other's weights too, so that any survivor has a whole model.
        group, requests = self._group, list[Request[object]]()
        for shard in self._shards:
            for array in shard.weights.arrays:
                if shard is self._own:
                    peers = (peer for peer in range(group.size) if peer != group.rank)
                    requests += (group.send(array, peer, wait=False) for peer in peers)
                else:
                    requests.append(group.receive(array, shard.owner, wait=False))
        wait_all(requests)

    # The rest is the asynchronous mode. A trainer calls a server to say that a push follows, or
    # that none will until they have met.

    def _call_servers(self, *, pushes: bool) -> None:
        wait_all(self._group.send(np.array([pushes]), it.owner, wait=False) for it in self._shards)

    def _serve(self) -> bool:
        self._await_calls()
        self._answer_calls()
        # So a server's steps, which its policies see, keep pace with the trainers'.
        if self._pushes < self._count_trainers():
            return False
        self._pushes -= self._count_trainers()
        return True

    def _pause(self) -> None:
        if self._group.size == 1:
            return
        if self._is_trainer():
            self._call_servers(pushes=False)
            return
        while self._own and len(self._paused) < self._count_trainers():
            self._await_calls()
            self._answer_calls()
        self._paused.clear()

    def _await_calls(self) -> None:
        for trainer in range(self._count_trainers() if self._own else 0):
            if trainer not in self._calls and trainer not in self._paused:
                self._calls[trainer] = self._group.receive(np.empty(1, bool), trainer, wait=False)

    def _answer_calls(self) -> None:
        callers = [trainer for trainer, call in self._calls.items() if call.test()]
        for trainer in callers:
            if self._calls.pop(trainer).wait()[0]:
                self._apply_push(trainer)
            else:
                self._paused.add(trainer)
        if callers:
            self._nap_seconds = _NAP_SECONDS[0]
        else:
            time.sleep(self._nap_seconds)
            self._nap_seconds = min(1.25 * self._nap_seconds, _NAP_SECONDS[1])

    def _apply_push(self, trainer: int) -> None:
        group, shard = self._group, self._own
        assert shard
        for array in shard.message():
            group.receive(array, trainer)
        if gradients := shard.used_gradients():
            self._adapter.apply(gradients)
        self._pushes += 1
        shard.weights.load(self._parameters)
        for index, array in enumerate(shard.weights.arrays):
            group.publish(_name(index), array)
        group.send(np.ones(1, bool), trainer)

    def _settle(self) -> None:
        if not self._is_in_step:
            self._gather_weights()
        self._gather_buffers()
        super()._settle()

    def _gather_buffers(self) -> None:
        """A server has seen no batch, so it takes the running statistics of a trainer."""
        group, adapter = self._group, self._adapter
        buffers = {(name,): tensor for name, tensor in adapter.buffers().items()}
        claims = all_gather_json(group, self._role == "trainer" and describe(adapter, buffers))
        root = next((rank for rank, claim in enumerate(claims) if claim), None)
        if root is None:
            return
        pack = broadcast_tensors(group, adapter, root, claims[root], buffers)
        for key, tensor in buffers.items() if self._role == "server" else ():
            # A cache may have grown on the trainer.
            if pack.specs.get(key) == adapter.spec(tensor):
                adapter.write(tensor, pack.views[key])

    def _gather_weights(self) -> None:
        """Only a parameter's holder is sure to have its latest value."""
        group, adapter = self._group, self._adapter
        parameters = {(name,): tensor for name, tensor in self._parameters.items()}
        ours = {key: tensor for key, tensor in parameters.items() if key[0] in self._held}
        found: set[str] = set()
        for rank, claim in enumerate(all_gather_json(group, describe(adapter, ours))):
            wanted = [tensor for tensor in claim if tensor[0][0] not in found]
            found.update(tensor[0][0] for tensor in wanted)
            broadcast_tensors(group, adapter, rank, wanted, ours).store(parameters)


def _name(index: int) -> str:
    return f"ringfold.training.shard.{index}"
