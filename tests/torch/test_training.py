"""Each way to train gives the weights of one process that trains on the joined batches."""

from pathlib import Path
from typing import Any

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks, same, values
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook as powersgd
from torch.distributed.algorithms.join import Join
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, TensorDataset

import ringfold
from ringfold.torch import allreduce_hook

STEPS = 5
SETTINGS: dict[str, Any] = {"lr": 0.1, "momentum": 0.9}


def network(seed: int = 0) -> nn.Sequential:
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(7, 300), nn.Tanh(), nn.Linear(300, 301), nn.Linear(301, 2))


def batch(step: int, rank: int) -> torch.Tensor:
    return torch.randn(4, 9, generator=torch.Generator().manual_seed(10 * step + rank))


def train(model: nn.Module, batches: Any, optimizer: Any = None) -> None:
    optimizer = optimizer or torch.optim.SGD(model.parameters(), **SETTINGS)
    for rows in batches:
        optimizer.zero_grad()
        (nn.functional.mse_loss(model(rows[:, :7]), rows[:, 7:]) / 10).backward()
        optimizer.step()


def shard(rank: int, steps: int = STEPS) -> list[torch.Tensor]:
    return [batch(step, rank) for step in range(steps)]


def check(model: nn.Module, steps_by_rank: list[int]) -> None:
    alone = network()
    joined = [
        torch.cat([batch(step, rank) for rank, steps in enumerate(steps_by_rank) if step < steps])
        for step in range(max(steps_by_rank))
    ]
    train(alone, joined)
    weights = [it.full_tensor() if isinstance(it, DTensor) else it for it in model.parameters()]
    torch.testing.assert_close(weights, list(alone.parameters()), rtol=1e-5, atol=1e-6)
    assert not torch.allclose(weights[0], network()[0].weight, atol=1e-4)


@on_ranks(3)
def test_ddp_matches_one_process_with_any_hook(rank: int) -> None:
    for hook in (None, allreduce_hook, default_hooks.allreduce_hook):
        for are_views in (False, True):
            model = DistributedDataParallel(
                network(seed=rank),
                bucket_cap_mb=0.005,
                gradient_as_bucket_view=are_views,
                find_unused_parameters=not are_views,
            )
            if hook is not None:
                model.register_comm_hook(None, hook)
            train(model, shard(rank))
            check(model, [STEPS] * 3)


@on_ranks(2)
def test_the_hook_moves_gradients_to_shared_memory_and_needs_this_backend(rank: int) -> None:
    def backward(group: dist.ProcessGroup) -> bool:
        model = DistributedDataParallel(
            network(), process_group=group, gradient_as_bucket_view=True
        )
        model.register_comm_hook(group, allreduce_hook)
        train(model, shard(rank))
        check(model, [STEPS] * 2)
        address = model.module[2].weight.grad.data_ptr()
        for extent, access, *_ in map(str.split, Path("/proc/self/maps").read_text().splitlines()):
            start, end = (int(it, 16) for it in extent.split("-"))
            if start <= address < end:
                return access.endswith("s")
        return False

    assert backward(dist.new_group())
    with pytest.raises(ringfold.InvalidArgumentError, match="backend is ringfold"):
        backward(dist.new_group(backend="gloo"))


class Checkpointed(nn.Sequential):
    def forward(self, rows: torch.Tensor) -> Any:
        return self[3](checkpoint(self[2], self[1](self[0](rows)), use_reentrant=True))


@on_ranks(2)
def test_ddp_takes_static_graphs_and_nested_backward_passes(rank: int) -> None:
    for is_static in (False, True):
        for hook in (None, allreduce_hook):
            model = DistributedDataParallel(
                Checkpointed(*network()), bucket_cap_mb=0.005, static_graph=is_static
            )
            if hook is not None:
                model.register_comm_hook(None, hook)
            train(model, shard(rank))
            check(model, [STEPS] * 2)


@on_ranks(2)
def test_powersgd_whose_callbacks_wait_for_calls_keeps_the_ranks_in_step(rank: int) -> None:
    model = DistributedDataParallel(network())
    state = powersgd.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powersgd.powerSGD_hook)
    train(model, shard(rank))
    weights = [torch.empty(301, 300) for _ in range(2)]
    dist.all_gather(weights, model.module[2].weight)
    assert weights[0].equal(weights[1]) and state.compression_stats()[0] > 10


@on_ranks(3)
def test_join_lets_ranks_run_out_of_batches(rank: int) -> None:
    steps, model = [2, STEPS, 3], DistributedDataParallel(network())
    with Join([model], divide_by_initial_world_size=False):
        train(model, shard(rank, steps[rank]))
    check(model, steps)


@on_ranks(3)
def test_a_sharded_optimizer_matches_one_process(rank: int) -> None:
    model = DistributedDataParallel(network())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, **SETTINGS)
    train(model, shard(rank), optimizer)
    check(model, [STEPS] * 3)
    optimizer.consolidate_state_dict(to=1)
    assert rank != 1 or len(optimizer.state_dict()["state"]) == 6


@pytest.mark.parametrize("shape", [(4,), (2, 2)], ids=["sharded", "hybrid"])
@on_ranks(4)
def test_fsdp2_matches_one_process(rank: int, shape: tuple[int, ...]) -> None:
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=("replica", "shard")[-len(shape) :])
    model = network()
    for module in (model[0], model[2], model):
        fully_shard(module, mesh=mesh)
    train(model, shard(rank))
    check(model, [STEPS] * 4)


@on_ranks(2)
def test_dtensors_redistribute_and_train_in_parallel(rank: int) -> None:
    mesh = init_device_mesh("cpu", (2,))
    rows = distribute_tensor(values(rank, 5, 7), mesh, [Shard(0)])
    columns = rows.redistribute(mesh, [Shard(1)])
    same(columns.to_local(), values(0, 5, 7).chunk(2, dim=1)[rank])
    product = columns @ distribute_tensor(values(3, 7, 4), mesh, [Shard(0)])
    assert product.placements == (Partial(),)
    for placement in (Shard(0), Replicate()):
        whole = product.redistribute(mesh, [placement]).full_tensor()
        same(whole, values(0, 5, 7) @ values(3, 7, 4))

    model = parallelize_module(network(), mesh, {"0": ColwiseParallel(), "2": RowwiseParallel()})
    train(model, shard(0))
    check(model, [STEPS])
    with pytest.raises(ringfold.InvalidArgumentError, match="to_local"):
        dist.all_reduce(rows, group=dist.new_group())


def _call_from_worker(_worker: int) -> None:
    with pytest.raises(ringfold.InvalidArgumentError, match="forked"):
        dist.all_reduce(torch.ones(1))
    dist.destroy_process_group()


@on_ranks(2)
def test_loader_workers_that_fork_with_work_pending_disturb_nothing(rank: int) -> None:
    model, side, room = DistributedDataParallel(network()), dist.new_group(), torch.empty(3)
    pending = dist.irecv(room, 1 - rank, side)
    loader = DataLoader(
        TensorDataset(torch.cat(shard(rank))),
        batch_size=4,
        num_workers=2,
        worker_init_fn=_call_from_worker,
        multiprocessing_context="fork",
    )
    train(model, (rows for (rows,) in loader))
    check(model, [STEPS] * 2)
    dist.send(values(rank, 3), 1 - rank, side)
    assert pending is not None and pending.wait()
    same(room, values(1 - rank, 3))
