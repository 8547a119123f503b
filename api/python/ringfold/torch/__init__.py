"""The `torch.distributed` backend. PyTorch finds it by itself::

    torch.distributed.init_process_group("ringfold")

Only `allreduce_hook` needs this module to be imported, and `Trainer`, which is for elastic training
and does without `torch.distributed`.
"""

# Every `import torch` runs this file, so the rest is loaded when it is first used.

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._ddp import allreduce_hook
    from ._trainer import Trainer

__all__ = ["Trainer", "allreduce_hook"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "Trainer":
        from ._trainer import Trainer

        return Trainer
    from . import _ddp

    return getattr(_ddp, name)


def _create(options: Any, _backend_options: object) -> Any:
    from ._sessions import create

    return create(options)


def _register() -> None:
    import torch.distributed as dist

    if dist.is_available():
        devices = ["cpu", "cuda"]
        dist.Backend.register_backend("ringfold", _create, extended_api=True, devices=devices)


_register()
