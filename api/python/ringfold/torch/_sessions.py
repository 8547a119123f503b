"""Makes process groups, as subgroups of one that exists wherever it can, and ends them at exit."""

from __future__ import annotations

import atexit
import os
import sys
import time
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

import ringfold

from . import _backend, _rendezvous
from ._group import LINGER, ProcessGroup, leave
from ._watcher import watcher

if TYPE_CHECKING:
    from torch._C._distributed_c10d import _DistributedBackendOptions


@dataclass(eq=False)
class Session:
    """One `ringfold.init`. Under another default backend there may be several."""

    engine: ringfold.Group
    # The engine's rank for each of PyTorch's global ranks.
    ranks: dict[int, int]
    groups: list[ProcessGroup] = field(default_factory=list)

    def release(self, group: ProcessGroup, engine: ringfold.Group) -> None:
        self.groups.remove(group)
        if engine is self.engine:
            # Ranks with no other group in this session now leave it, so it can form no more.
            self.ranks.clear()
        else:
            leave(engine)
        if not self.groups:
            _sessions.remove(self)
            leave(self.engine)


_sessions: list[Session] = []


def create(options: _DistributedBackendOptions) -> ProcessGroup | _backend.Backend:
    rank, size, timeout = options.group_rank, options.group_size, options.timeout
    # PyTorch lists no ranks for the default group.
    listed = options.global_ranks_in_group
    session = next((it for it in _sessions if listed and it.ranks.keys() >= set(listed)), None)
    if session is None:
        root = _rendezvous.join(options.store, rank, size, timeout, is_default=not listed)
        session = Session(root, {it: place for place, it in enumerate(listed or range(size))})
        _sessions.append(session)
        group = ProcessGroup(root, options.store, timeout, session.release)
    else:
        engine = session.engine.subgroup(session.ranks[it] for it in listed)
        assert engine is not None
        group = ProcessGroup(engine, options.store, timeout, session.release)
    session.groups.append(group)
    # Given a group, PyTorch would use it for every device, and drop the other backends.
    return _backend.front(group) if _has_company() else group


def _has_company() -> bool:
    """Whether some device of the group being made has another backend. No argument tells us."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_name != "_new_process_group_helper":
        frame = frame.f_back
    config = None if frame is None else frame.f_locals.get("backend_config")
    return config is not None and len(set(config.get_device_backend_map().values())) > 1


def _groups() -> list[ProcessGroup]:
    return [group for session in _sessions for group in reversed(session.groups)]


def _end_all() -> None:
    deadline = time.monotonic() + LINGER
    for group in _groups():
        group._close(deadline)
    watcher.stop()


def _disown_all() -> None:
    for group in _groups():
        group._disown()
    _sessions.clear()


atexit.register(_end_all)
os.register_at_fork(after_in_child=_disown_all)
