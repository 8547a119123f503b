"""The `Backend` that PyTorch expects a group to have.

`batch_isend_irecv` and `monitored_barrier` look for one, and `torch.ops.c10d` calls it.
The usual calls go straight to the group, which takes a fraction of the time. Only where another
backend serves some of the devices do all calls come this way.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d

from ._collectives import Collectives

_FORWARDED = [name for name in vars(Collectives) if not name.startswith("_")]
_FORWARDED += ["send", "recv", "recv_anysource", "monitored_barrier", "set_timeout"]
_FORWARDED += ["abort", "shutdown"]


class Backend(c10d.Backend):
    def __init__(self, group: dist.ProcessGroup) -> None:
        super().__init__(group.rank(), group.size())
        # The collector cannot see a cycle that passes through C++.
        self.group = weakref.proxy(group)

    def getBackendName(self) -> str:
        return "ringfold"


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *given, **named: getattr(self.group, name)(*given, **named)


for _name in _FORWARDED:
    setattr(Backend, _name, _forward(_name))


def attach(group: dist.ProcessGroup) -> None:
    try:
        backend = Backend(group)
    except TypeError:
        return  # An older PyTorch cannot make one in Python, and does without.
    kind = dist.ProcessGroup.BackendType.CUSTOM
    group._set_default_backend(kind)
    for device in ("cpu", "cuda"):
        group._register_backend(torch.device(device), kind, backend)


def front(group: Any) -> Any:
    """What stands for the group inside one of PyTorch's own, beside other backends."""
    try:
        backend = group._front = Backend(group)
    except TypeError:
        return group
    backend.group = group
    return backend
