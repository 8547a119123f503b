"""The collectives, under the names and with the arguments that PyTorch calls them by."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import (
    AllgatherOptions,
    AllreduceCoalescedOptions,
    AllreduceOptions,
    AllToAllOptions,
    BarrierOptions,
    BroadcastOptions,
    GatherOptions,
    ReduceOptions,
    ReduceScatterOptions,
    ScatterOptions,
)

from ._calls import Calls, Tensors
from ._codes import Unfit

_T = TypeVar("_T")


def _collective(options: type, *, has_shorthands: bool = False) -> Callable[[Any], Any]:
    """Makes a method of one that only adds its calls to a list."""

    def decorate(describe: Callable[..., None]) -> Callable[..., dist.Work]:
        operands = describe.__code__.co_argcount - len(["self", "calls", "opts"])

        def method(self: Collectives, *given: Any, **named: Any) -> dist.Work:
            if len(given) == operands and (named.keys() == {"opts"} or not has_shorthands):
                given = (*given, named.pop("opts", None) or options())
            if named or len(given) != operands + 1 or not isinstance(given[-1], options):
                # PyTorch spells out the likes of `broadcast(tensor, root)`, and calls us again.
                work: dist.Work = getattr(dist.ProcessGroup, describe.__name__)(
                    self, *given, **named
                )
                return work
            return self._run(lambda calls: describe(self, calls, *given), given)

        return method

    return decorate


def _only(items: Sequence[_T]) -> _T:
    if len(items) != 1:
        raise Unfit(f"a call takes one tensor from each rank, but this rank passed {len(items)}")
    return items[0]


def _pairs(outputs: Sequence[_T], inputs: Tensors) -> list[tuple[_T, Tensor]]:
    if len(outputs) != len(inputs):
        raise Unfit(f"there are {len(inputs)} inputs, but {len(outputs)} outputs")
    return list(zip(outputs, inputs, strict=True))


class Collectives(dist.ProcessGroup):
    def _run(self, describe: Callable[[Calls], None], given: Sequence[Any]) -> dist.Work:
        """What was given ends with the options."""
        raise NotImplementedError

    @_collective(BarrierOptions, has_shorthands=True)
    def barrier(self, calls: Calls, opts: Any) -> None:
        calls.barrier()

    @_collective(BroadcastOptions, has_shorthands=True)
    def broadcast(self, calls: Calls, tensors: Tensors, opts: Any) -> None:
        calls.broadcast(_only(tensors), opts.rootRank)

    @_collective(AllreduceOptions, has_shorthands=True)
    def allreduce(self, calls: Calls, tensors: Tensors, opts: Any) -> None:
        calls.allreduce([_only(tensors)], opts.reduceOp)

    @_collective(AllreduceCoalescedOptions)
    def allreduce_coalesced(self, calls: Calls, tensors: Tensors, opts: Any) -> None:
        calls.allreduce(tensors, opts.reduceOp)

    @_collective(ReduceOptions, has_shorthands=True)
    def reduce(self, calls: Calls, tensors: Tensors, opts: Any) -> None:
        calls.reduce(_only(tensors), opts.rootRank, opts.reduceOp)

    @_collective(ReduceScatterOptions, has_shorthands=True)
    def reduce_scatter(
        self, calls: Calls, outputs: Tensors, inputs: list[Tensors], opts: Any
    ) -> None:
        calls.reduce_scatter(_only(outputs), _only(inputs), opts.reduceOp)

    @_collective(ReduceScatterOptions)
    def reduce_scatter_single(self, calls: Calls, output: Tensor, whole: Tensor, opts: Any) -> None:
        calls.reduce_scatter(output, whole, opts.reduceOp)

    @_collective(ReduceScatterOptions)
    def reduce_scatter_single_coalesced(
        self, calls: Calls, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> None:
        for output, whole in _pairs(outputs, inputs):
            calls.reduce_scatter(output, whole, opts.reduceOp)

    @_collective(AllgatherOptions, has_shorthands=True)
    def allgather(self, calls: Calls, outputs: list[Tensors], inputs: Tensors, opts: Any) -> None:
        calls.all_gather(_only(outputs), _only(inputs))

    @_collective(AllgatherOptions)
    def allgather_coalesced(
        self, calls: Calls, by_rank: list[Tensors], inputs: Tensors, opts: Any
    ) -> None:
        pairs = [_pairs(outputs, inputs) for outputs in by_rank]
        for index, tensor in enumerate(inputs):
            calls.all_gather([of_rank[index][0] for of_rank in pairs], tensor)

    @_collective(AllgatherOptions)
    def all_gather_single(self, calls: Calls, whole: Tensor, tensor: Tensor, opts: Any) -> None:
        calls.all_gather(whole, tensor)

    @_collective(AllgatherOptions)
    def all_gather_single_coalesced(
        self, calls: Calls, outputs: Tensors, inputs: Tensors, opts: Any
    ) -> None:
        for whole, tensor in _pairs(outputs, inputs):
            calls.all_gather(whole, tensor)

    @_collective(GatherOptions, has_shorthands=True)
    def gather(self, calls: Calls, outputs: list[Tensors], inputs: Tensors, opts: Any) -> None:
        calls.gather(_only(outputs or [[]]), _only(inputs), opts.rootRank)

    @_collective(GatherOptions)
    def gather_single(self, calls: Calls, whole: Tensor, tensor: Tensor, opts: Any) -> None:
        calls.gather(whole, tensor, opts.rootRank)

    @_collective(ScatterOptions, has_shorthands=True)
    def scatter(self, calls: Calls, outputs: Tensors, inputs: list[Tensors], opts: Any) -> None:
        calls.scatter(_only(outputs), _only(inputs or [[]]), opts.rootRank)

    @_collective(AllToAllOptions, has_shorthands=True)
    def alltoall(self, calls: Calls, outputs: Tensors, inputs: Tensors, opts: Any) -> None:
        calls.all_to_all(outputs, inputs)

    @_collective(AllToAllOptions)
    def all_to_all_single(
        self,
        calls: Calls,
        output: Tensor,
        tensor: Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any,
    ) -> None:
        calls.all_to_all_rows(output, tensor, output_rows, input_rows)

    # Their older names.
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    gather_into_tensor = gather_single
    alltoall_base = all_to_all_single
