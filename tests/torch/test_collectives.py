"""Each collective against plain tensor arithmetic."""

import functools
import os
from collections.abc import Callable
from typing import Any

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import join, on_ranks, same, total, values
from torch.distributed import ReduceOp

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.bool]
ARITHMETIC = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.MAX: torch.maximum,
}
BITWISE = {
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


@on_ranks(3)
def test_every_reduction_of_every_type_matches_pytorchs_arithmetic(rank: int) -> None:
    cases = [(dtype, ARITHMETIC) for dtype in FLOATS + INTEGERS]
    for dtype, ops in cases + [(dtype, BITWISE) for dtype in INTEGERS]:
        inputs = [values(peer, 6, 5, dtype=dtype) for peer in range(3)]
        for op, combine in ops.items():
            expected = functools.reduce(combine, inputs)
            everywhere, at_root = inputs[rank].clone(), inputs[rank].clone()
            part = torch.empty(2, 5, dtype=dtype)
            dist.all_reduce(everywhere, op)
            dist.reduce(at_root, 1, op)
            dist.reduce_scatter_single(part, inputs[rank], op)
            same(everywhere, expected)
            same(at_root, expected if rank == 1 else inputs[rank])
            same(part, expected.chunk(3)[rank])


@on_ranks(2)
def test_averages_and_premultiplied_sums_scale_as_asked(rank: int) -> None:
    for dtype in [*FLOATS, torch.complex64]:
        tensor = values(rank, 9, dtype=dtype)
        dist.all_reduce(tensor, ReduceOp.AVG)
        same(tensor, total(2, 9, dtype=dtype) / 2)
    op = ReduceOp.PREMUL_SUM(rank + 0.5)
    expected = values(0, 8) * 0.5 + values(1, 8) * 1.5
    tensor, part = values(rank, 8), torch.empty(4)
    dist.reduce_scatter_single(part, tensor, op)
    dist.all_reduce(tensor, op)
    same([tensor, part], [expected, expected.chunk(2)[rank]])


@pytest.mark.parametrize("hosts", [1, 2])
@on_ranks(3, backend=None)
def test_every_collective_moves_its_data_blocking_or_not(rank: int, store: str, hosts: int) -> None:
    os.environ["RINGFOLD_SHM_DOMAIN"] = f"host{rank % hosts}"
    join("ringfold", store, rank, 3)
    for async_op in (False, True):

        def call(collective: Callable[..., Any], *arguments: Any, mode: bool = async_op) -> None:
            work = collective(*arguments, async_op=mode)
            assert work.wait() if mode else work is None

        for width in (0, 1, 50_001):
            _move_everything(call, rank, width, torch.float32)
        for dtype in (torch.complex64, torch.bool, torch.int64):
            _move_everything(call, rank, 3, dtype)


def _move_everything(call: Callable[..., None], rank: int, width: int, dtype: torch.dtype) -> None:
    def room(rows: int) -> torch.Tensor:
        return torch.zeros(rows, width, dtype=dtype)

    everyones = [values(peer, 6, width, dtype=dtype) for peer in range(3)]
    ours, summed, rows = everyones[rank], functools.reduce(torch.add, everyones), [1, 3, 2]

    call(dist.broadcast, tensor := ours.clone(), 2)
    same(tensor, everyones[2])
    call(dist.all_reduce, tensor := ours.clone())
    same(tensor, summed)
    call(dist.all_gather_single, whole := room(18), ours)
    same(whole, torch.cat(everyones))
    call(dist.all_gather, pieces := [room(count) for count in rows], ours[: rows[rank]])
    same(pieces, [theirs[:count] for theirs, count in zip(everyones, rows, strict=True)])
    pieces = [room(6) for _ in range(3)]
    call(dist.gather, ours, pieces if rank == 1 else None, 1)
    same(pieces, everyones if rank == 1 else [room(6)] * 3)
    call(dist.scatter, part := room(2), list(ours.chunk(3)) if rank == 2 else None, 2)
    same(part, everyones[2].chunk(3)[rank])
    call(dist.reduce_scatter, part := room(rows[rank]), list(ours.split(rows)))
    same(part, summed.split(rows)[rank])

    for_us = [theirs.split(rows)[rank] for theirs in everyones]
    call(dist.all_to_all, pieces := [room(rows[rank]) for _ in range(3)], list(ours.split(rows)))
    same(pieces, for_us)
    call(dist.all_to_all_single, whole := room(3 * rows[rank]), ours, [rows[rank]] * 3, rows)
    same(whole, torch.cat(for_us))
    call(dist.all_to_all_single, whole := room(6), ours)
    same(whole, torch.cat([theirs.chunk(3)[rank] for theirs in everyones]))
    call(dist.barrier)
    same(ours, values(rank, 6, width, dtype=dtype))


@on_ranks(3)
def test_a_ranks_own_part_can_lie_in_the_whole(rank: int) -> None:
    whole = values(rank, 12)
    dist.reduce_scatter_single(whole.chunk(3)[rank], whole)
    dist.all_gather_single(whole, whole.chunk(3)[rank])
    same(whole, total(3, 12))


@on_ranks(2)
def test_types_that_cannot_be_reduced_still_travel(rank: int) -> None:
    whole = torch.empty(10, dtype=torch.float8_e4m3fn)
    dist.all_gather_single(whole, values(rank, 5, dtype=whole.dtype))
    same(whole.float(), torch.cat([values(it, 5, dtype=whole.dtype).float() for it in range(2)]))
    objects: list[object] = [None, None]
    dist.all_gather_object(objects, {"rank": rank})
    assert objects == [{"rank": 0}, {"rank": 1}]


@on_ranks(2)
def test_functional_collectives_reach_the_backend_through_cpp(rank: int) -> None:
    world, ours = dist.group.WORLD, [values(rank, 4), values(rank, 2, 3, dtype=torch.int64)]
    totals = [total(2, 4), total(2, 2, 3, dtype=torch.int64)]
    wholes = [
        torch.cat([values(peer, *it.shape, dtype=it.dtype) for peer in range(2)]) for it in ours
    ]
    assert world is not None

    def waited(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        return [tensor.clone() for tensor in tensors]

    same(waited(functional.all_reduce_coalesced(ours, "sum", world)), totals)
    same(waited(functional.all_gather_into_tensor_coalesced(ours, world)), wholes)
    parts = functional.reduce_scatter_tensor_coalesced(ours, "sum", [0, 0], world)
    same(waited(parts), [it.chunk(2)[rank] for it in totals])

    # A result that has yet to be waited for is a subclass with no memory of its own.
    pending = functional.all_reduce(ours[0], "sum", world)
    dist.all_reduce(pending)
    same(pending.clone(), 2 * totals[0])


@on_ranks(2)
def test_a_groups_own_methods_take_their_short_forms(rank: int) -> None:
    world: Any = dist.group.WORLD
    world.allreduce(tensor := values(rank, 1)).wait()
    same(tensor, total(2, 1))
    world.allreduce([tensor := values(rank, 3)], ReduceOp.MAX).wait()
    same(tensor, torch.maximum(values(0, 3), values(1, 3)))
    world.broadcast(tensor := values(rank, 3), root=1).wait()
    same(tensor, values(1, 3))
    world.allreduce_coalesced(tensors := [values(rank, 3), values(rank, 2, 2).t()]).wait()
    same(tensors, [total(2, 3), total(2, 2, 2).t()])
    assert world.barrier().wait()
    assert world.name() == dist.get_backend() == "ringfold"
