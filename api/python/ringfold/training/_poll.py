"""What workers tell each other between steps."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._native import Group, Request


class Ballot(NamedTuple):
    step: int
    samples_done: int
    """By this worker, in this view."""
    samples_ahead: int
    """Of its own data, in its next step."""
    batch_size: int
    """Of its sampler."""
    is_over: int
    is_change_due: int
    size_wanted: int
    waits_for_size: int


class Poll:
    """All workers see the same series of results, whether or not they wait for them."""

    def __init__(self, group: Group) -> None:
        self._group = group
        self._pending: Request[Any] | None = None

    def wait(self, ballot: Ballot) -> list[Ballot]:
        """The result of the round that is open, or else of a new one with this ballot."""
        pending, self._pending = self._pending, None
        if pending:
            table = pending.wait()
        else:
            table = self._group.all_gather(np.array(ballot, np.int64), out=self._table())
        return [Ballot(*row) for row in table.tolist()]

    def test(self, ballot: Ballot) -> list[Ballot] | None:
        """The same, but None if a worker has yet to vote."""
        if not self._pending:
            ours = np.array(ballot, np.int64)
            self._pending = self._group.all_gather(ours, out=self._table(), wait=False)
        return self.wait(ballot) if self._pending.test() else None

    def _table(self) -> Any:
        return np.empty((self._group.size, len(Ballot._fields)), np.int64)
