"""Gives every worker the state of the most advanced.

`Group.sync_state` would have all ranks agree on the arrays beforehand, but here the source decides
which slots exist. As there, a worker's state is replaced only when all of the new one has arrived.
"""

from __future__ import annotations

import hashlib
import json
from typing import Any

from .._errors import MismatchError, StateLostError
from .._native import Group
from ._adapter import Adapter, Tensor
from ._messages import all_gather_json, broadcast_tensors, describe
from ._method import Method


class Synchroniser:
    def __init__(self, group: Group, adapter: Adapter, method: Method) -> None:
        self._group, self._adapter, self._method = group, adapter, method
        self._holds_state = False
        # 1 once this worker knows that some worker has held it.
        self._has_begun = 0

    def run(self, step: int, epoch: int, terms: dict[str, str], progress: Any) -> Any:
        """Returns the source's `progress`, or None if this worker has been detached."""
        group, adapter = self._group, self._adapter
        # This tells founders from newcomers. It may admit more of those, so it must come first.
        self._has_begun, change = group.sync_state(self._has_begun, [])
        if change.detached:
            return None
        terms = terms | self._describe_model()
        digest = hashlib.sha256(json.dumps(terms).encode()).hexdigest()
        merit = [self._holds_state, self._method._has_recent_weights(), step, epoch]
        merits, digests = zip(*all_gather_json(group, [merit, digest]), strict=True)
        source = merits.index(max(merits))
        is_held, _, most, _ = merits[source]
        if self._has_begun and not is_held:
            raise StateLostError("every worker that held the model is gone")
        if len(set(digests)) > 1:
            self._refuse(terms, source, is_held)
        self._method._mend(most, step)

        tensors = self._tensors()
        is_source = group.rank == source
        ours = [describe(adapter, tensors), adapter.settings(), progress] if is_source else None
        described, settings, progress = all_gather_json(group, ours)[source]
        pack = broadcast_tensors(group, adapter, source, described, tensors)
        if not is_source:
            adapter.set_slots({key: spec for key, spec in pack.specs.items() if len(key) == 2})
            adapter.set_settings(settings)
            pack.store(self._tensors())
        self._holds_state, self._has_begun = True, 1
        return progress

    def _tensors(self) -> dict[tuple[str, ...], Tensor]:
        model = {**self._method._parameters, **self._adapter.buffers()}
        tensors: dict[tuple[str, ...], Tensor] = {(name,): it for name, it in model.items()}
        tensors.update(self._adapter.slots().items())
        return tensors

    def _describe_model(self) -> dict[str, str]:
        kinds = {"parameter": self._method._parameters, "buffer": self._adapter.buffers()}
        return {
            f'the tensor "{name}"': f"a {kind} of {list(spec.shape)} {spec.dtype}"
            for kind, tensors in kinds.items()
            for name, tensor in tensors.items()
            for spec in [self._adapter.spec(tensor)]
        }

    def _refuse(self, terms: dict[str, str], source: int, is_running: bool) -> None:
        """A newcomer that does not fit leaves a running job, which goes on without it."""
        group = self._group
        everyone = all_gather_json(group, terms)
        model = list(everyone[source].items())
        misfits = [rank for rank, theirs in enumerate(everyone) if list(theirs.items()) != model]
        if is_running and group.rank not in misfits:
            group.barrier()
        rank = group.rank if group.rank in misfits else misfits[0]
        if is_running:
            group.close()
        error = MismatchError(_difference(everyone, source, rank))
        error.rank = rank
        raise error


def _difference(everyone: list[dict[str, str]], one: int, other: int) -> str:
    for key in everyone[one] | everyone[other]:
        ours, theirs = (everyone[rank].get(key, "missing") for rank in (one, other))
        if ours != theirs:
            return f"{key} is {ours} on rank {one}, but {theirs} on rank {other}"
    pairs = zip(everyone[one], everyone[other], strict=True)
    ours, theirs = next(pair for pair in pairs if pair[0] != pair[1])
    return f"rank {one} lists {ours} where rank {other} lists {theirs}"
