"""Methods in which each parameter has one owner, which alone holds its optimizer state."""

from __future__ import annotations

import heapq
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from .._native import Group, Request
from ._adapter import Adapter, Array, Slot, Spec, Tensor
from ._messages import all_gather_json, broadcast_tensors, describe
from ._method import Method
from ._pack import Key, Pack, specs_of


class Shard:
    """The parameters of one owner. Every worker has these copies, of every shard."""

    def __init__(self, adapter: Adapter, owner: int, specs: Mapping[str, Spec]) -> None:
        self.owner = owner
        self.weights = Pack(adapter, specs)
        self.gradients = Pack(adapter, specs)
        self.uses = np.zeros(len(specs), np.int32)

    def message(self) -> list[Array]:
        return [self.uses, *self.gradients.arrays]

    def used_gradients(self) -> dict[str, Array]:
        uses = zip(self.gradients.views.items(), self.uses, strict=True)
        return {name: gradient for (name, gradient), count in uses if count}


class _Undo(NamedTuple):
    """An owner's state from before an update that the others may never hear of."""

    held: Set[str]
    weights: Pack
    slots: Pack


class Sharded(Method):
    def _attach(self, group: Group, adapter: Adapter) -> None:
        super()._attach(group, adapter)
        # The parameters whose optimizer state is up to date here.
        self._held: Set[str] = set()
        self._undo: _Undo | None = None
        self._spares: dict[str, Pack] = {}

    @abstractmethod
    def _owners(self) -> Sequence[int]: ...

    @abstractmethod
    def _push(self) -> None:
        """Leaves the sum of each shard's gradients and uses at its owner."""

    @abstractmethod
    def _pull(self) -> None:
        """Gives every worker each shard's weights from its owner."""

    def _begin_view(self) -> None:
        adapter, shares = self._adapter, _deal(self._specs, self._owners())
        self._shards = [Shard(adapter, owner, specs) for owner, specs in shares.items() if specs]
        self._own = next((it for it in self._shards if it.owner == self._group.rank), None)
        self._places = {
            name: view for shard in self._shards for name, view in shard.gradients.views.items()
        }
        self._undo = None
        self._resume()

    def _resume(self) -> None:
        self._held = set(self._own.weights.specs if self._own else ())
        self._adapter.set_slots(specs_of(self._adapter, self._slots_of({"", *self._held})))

    def _before_update(self, used: Set[str]) -> dict[str, Array]:
        # Some frameworks cannot help touching parameters that they were not asked to update.
        weights = self._copy("weights", self._parameters)
        slots = self._copy("slots", self._slots_of({"", *self._held}))
        self._undo = _Undo(self._held, weights, slots)
        self._count_uses(used)
        self._push()
        return self._own.used_gradients() if self._own else {}

    def _after_update(self) -> None:
        if self._own:
            self._own.weights.load(self._parameters)
        self._pull()
        for shard in self._shards:
            if shard is not self._own:
                shard.weights.store(self._parameters)
        self._undo = None

    def _mend(self, step: int, own_step: int) -> None:
        # If any survivor has finished the step, then every owner has made its update, which stands.
        # That survivor may yet be lost, so the undo is kept until the view begins.
        if (undo := self._undo) and own_step == step:
            self._held = undo.held
            undo.weights.store(self._parameters)
            self._adapter.set_slots(undo.slots.specs)
            undo.slots.store(self._adapter.slots())
        self._settle()

    def _settle(self) -> None:
        group, adapter = self._group, self._adapter
        ours = self._slots_of({"", *self._held} if self._held else set())
        claims = all_gather_json(group, [sorted(self._held), describe(adapter, ours)])
        packs: list[Pack] = []
        found: set[str] = set()
        for rank, (held, slots) in enumerate(claims):
            news = {"", *held} - found if held else set()
            found |= news
            wanted = [slot for slot in slots if slot[0][0] in news]
            packs.append(broadcast_tensors(group, adapter, rank, wanted, ours))
        if found:
            adapter.set_slots({key: spec for pack in packs for key, spec in pack.specs.items()})
            tensors = adapter.slots()
            for pack in packs:
                pack.store(tensors)
            self._held = found - {""}

    def _copy(self, purpose: str, tensors: Mapping[Key, Tensor]) -> Pack:
        specs, pack = specs_of(self._adapter, tensors), self._spares.get(purpose)
        if not pack or pack.specs != specs:
            pack = self._spares[purpose] = Pack(self._adapter, specs)
        pack.load(tensors)
        return pack

    def _count_uses(self, used: Set[str]) -> None:
        for shard in self._shards:
            shard.uses[:] = [name in used for name in shard.gradients.views]

    def _slots_of(self, parameters: Set[str]) -> dict[Slot, Tensor]:
        return {key: slot for key, slot in self._adapter.slots().items() if key[0] in parameters}


class ShardedSGD(Sharded):
    """The reduce strategy: the steps of `SynchronousSGD`, with 1/n of the optimizer state a worker.

    Gradients are reduced to each parameter's owner, which updates it and broadcasts it. A crash
    costs the optimizer state of the dead worker's parameters, and no weights.
    """

    def _owners(self) -> Sequence[int]:
        return range(self._group.size)

    def _push(self) -> None:
        reduce = self._group.reduce
        wait_all(
            reduce(array, it.owner, wait=False) for it in self._shards for array in it.message()
        )

    def _pull(self) -> None:
        wait_all(
            self._group.broadcast(array, shard.owner, wait=False)
            for shard in self._shards
            for array in shard.weights.arrays
        )


def wait_all(requests: Iterable[Request[object]]) -> None:
    for request in list(requests):
        request.wait()


def _deal(specs: Mapping[str, Spec], owners: Sequence[int]) -> dict[int, dict[str, Spec]]:
    """Gives each parameter, from the largest down, to the owner that has least."""
    shares: dict[int, dict[str, Spec]] = {owner: {} for owner in owners}
    loads = [(0, owner) for owner in owners]
    for name in sorted(specs, key=lambda name: -math.prod(specs[name].shape)):
        load, owner = loads[0]
        shares[owner][name] = specs[name]
        heapq.heapreplace(loads, (load + math.prod(specs[name].shape), owner))
    return shares
