"""DistributedDataParallel's gradients, in memory that the ranks of a host share."""

# DDP compares a hook's annotations with the types themselves, so they must not be postponed.

import weakref

import torch
import torch.distributed as dist
from torch.futures import Future

import ringfold

from ._backend import Backend
from ._cuda import GpuWork
from ._group import ProcessGroup
from ._work import Work

_shared: "weakref.WeakSet[torch.UntypedStorage]" = weakref.WeakSet()


def allreduce_hook(
    process_group: dist.ProcessGroup | None, bucket: dist.GradBucket
) -> Future[torch.Tensor]:
    """Averages a bucket of gradients as DDP itself would, but with fewer passes over memory::

        model.register_comm_hook(None, ringfold.torch.allreduce_hook)

    The first argument is the model's process group, or `None` for the default one. A bucket on
    the CPU moves to shared memory when the hook first sees it, so that the ranks of a host reduce
    it in place.
    """
    group = dist.group.WORLD if process_group is None else process_group
    gradients = bucket.buffer()
    if type(group) is dist.ProcessGroup:
        backend = group._get_backend(gradients.device)
        group = backend.group if isinstance(backend, Backend) else group
    if not isinstance(group, ProcessGroup):
        raise ringfold.InvalidArgumentError("this hook needs a group whose backend is ringfold")
    if gradients.is_cpu and gradients.layout is torch.strided:
        _share(gradients.untyped_storage(), group._engine)
    options = dist.AllreduceOptions()
    options.reduceOp = dist.ReduceOp.AVG
    work = group.allreduce([gradients], options)
    assert isinstance(work, (Work, GpuWork))
    future = work._get_future(is_for_ddp=True) if isinstance(work, Work) else work.get_future()
    return future.then(lambda done: done.value()[0])


def _share(storage: torch.UntypedStorage, engine: ringfold.Group) -> None:
    if storage in _shared or not storage.nbytes():
        return
    room = engine.alloc(storage.nbytes(), "uint8")
    twin = torch.frombuffer(room, dtype=torch.uint8).untyped_storage()
    twin.copy_(storage)
    # Every view of the bucket follows, and so do gradients that are such views.
    storage._swap_data_ptr_(twin)
    _shared.add(storage)
