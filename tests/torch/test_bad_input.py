"""Tensors that the engine cannot use as they are."""

from collections.abc import Callable
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks, same, total, values

import ringfold

VIEWS: list[Callable[[torch.Tensor], torch.Tensor]] = [
    lambda base: base[1:5, ::2],
    lambda base: base.t(),
    lambda base: base[2:4],
    lambda base: base[:, 3],
    lambda base: base[3, 4],
    lambda base: base[2:2],
    lambda base: base[:, 2:2],
    lambda base: torch._neg_view(base[1]),
]


@on_ranks(2)
def test_odd_views_get_their_result_and_leave_their_neighbours_alone(rank: int) -> None:
    for view in VIEWS:
        for async_op in (False, True):
            summed, copied, gathered = (values(rank, 6, 8) for _ in range(3))
            pieces = [view(gathered) if peer == 0 else view(summed).clone() for peer in range(2)]
            works = [
                dist.all_reduce(view(summed), async_op=async_op),
                dist.broadcast(view(copied), 1, async_op=async_op),
                dist.all_gather(pieces, view(values(rank + 7, 6, 8)), async_op=async_op),
            ]
            assert not async_op or all(work.wait() for work in works)
            results = [total(2, 6, 8), values(1, 6, 8), values(7, 6, 8)]
            for base, result in zip([summed, copied, gathered], results, strict=True):
                expected = values(rank, 6, 8)
                view(expected).copy_(view(result))
                same(base, expected)


@on_ranks(2)
def test_ranks_may_lay_out_the_same_tensor_differently(rank: int) -> None:
    layout = [torch.contiguous_format, torch.channels_last][rank]
    tensor = values(rank, 2, 3, 4, 5).contiguous(memory_format=layout)
    dist.all_reduce(tensor)
    same(tensor, total(2, 2, 3, 4, 5))
    whole = torch.empty(8)
    dist.all_gather_single(whole, torch.tensor(rank + 1.0).expand(4))
    assert whole.tolist() == [1] * 4 + [2] * 4


@on_ranks(2)
def test_strided_outputs_are_written_in_any_autograd_mode(rank: int) -> None:
    weight = torch.nn.Parameter(values(rank, 3, 4).t())
    with torch.inference_mode():
        inferred = values(rank, 3, 4).t()
    for tensor in (weight, inferred):
        dist.all_reduce(tensor)
        same(tensor.detach(), total(2, 3, 4).t())
    assert weight.grad_fn is None and weight._version == 0


UNFIT: dict[str, Callable[[dist.ProcessGroup], object]] = {
    "sparse_coo, but it must be dense": lambda it: dist.all_reduce(
        torch.eye(2).to_sparse(), group=it
    ),
    "sparse_csr": lambda it: dist.broadcast(torch.eye(2).to_sparse_csr(), 1, it),
    "on meta, but only CPU": lambda it: dist.all_reduce(torch.empty(2, device="meta"), group=it),
    "float8_e5m2 is not supported": lambda it: dist.all_reduce(
        torch.zeros(2, dtype=torch.float8_e5m2), group=it
    ),
    "nested tensors": lambda it: dist.broadcast(
        torch.nested.nested_tensor([torch.ones(2), torch.ones(3)]), 1, it
    ),
    "expanded tensor": lambda it: dist.all_reduce(torch.ones(1).expand(4), group=it),
    "avg": lambda it: dist.all_reduce(torch.arange(4), dist.ReduceOp.AVG, it),
    "must have one type": lambda it: dist.all_gather_single(torch.ones(4), torch.arange(2), it),
    "1 tensors, but there are 2": lambda it: dist.all_gather([torch.ones(2)], torch.ones(2), it),
    "5 elements": lambda it: dist.all_gather_single(torch.ones(5), torch.ones(2), it),
    "3 rows": lambda it: dist.all_to_all_single(torch.ones(3, 2), torch.ones(3, 2), group=it),
    "split sizes": lambda it: dist.all_to_all_single(
        torch.ones(4), torch.ones(4), None, [5, -1], it
    ),
}


@on_ranks(2)
def test_an_unfit_tensor_gets_an_error_that_says_why_on_every_rank(rank: int) -> None:
    for reason, call in UNFIT.items():
        group = dist.new_group()
        with pytest.raises(ringfold.Error, match=reason) as caught:
            call(group) if rank == 0 else dist.barrier(group)
        assert caught.value.rank == 0
        assert rank == 1 or isinstance(caught.value, ValueError)
        dist.barrier()


@on_ranks(2)
def test_any_exception_before_a_call_is_told_to_the_other_ranks(rank: int) -> None:
    with (
        mock.patch("torch.empty", side_effect=MemoryError("no room")),
        pytest.raises(ringfold.Error if rank else MemoryError, match="no room"),
    ):
        dist.all_reduce(torch.ones(4, 3) if rank else torch.ones(3, 4).t())
