"""Each of PyTorch's collectives, as calls of the engine."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from . import _codes as codes
from ._codes import Unfit
from ._staging import Staging

Tensors = Sequence[Tensor]


class Call(NamedTuple):
    """The arguments of `Group._call`."""

    kind: int
    dtype: int
    op: int = codes.SUM
    root: int = 0
    input: tuple[int, int] = (0, 0)
    output: tuple[int, int] = (0, 0)
    input_parts: list[int] | None = None
    output_parts: list[int] | None = None
    arrays: list[tuple[int, int]] | None = None


class Calls:
    """Those that make up one piece of work. A list of tensors has one for each rank."""

    __slots__ = ("list", "rank", "size", "staging")

    def __init__(self, rank: int, size: int, staging: Staging) -> None:
        self.rank, self.size = rank, size
        self.list: list[Call] = []
        self.staging = staging

    def barrier(self) -> None:
        self.list.append(Call(codes.BARRIER, codes.DTYPES[torch.uint8]))

    def allreduce(self, tensors: Tensors, reduce_op: ReduceOp) -> None:
        for dtype, run in groupby(tensors, lambda tensor: tensor.dtype):
            carrier, op = codes.carrier(dtype)[0], codes.reduction(dtype, reduce_op)
            factor = codes.factor(dtype, reduce_op)
            spans = [span(self.staging.update(tensor, factor)) for tensor in run]
            if len(spans) == 1:
                self.list.append(Call(codes.ALLREDUCE, carrier, op, 0, spans[0], spans[0]))
            else:
                self.list.append(Call(codes.ALLREDUCE_LIST, carrier, op, arrays=spans))

    def broadcast(self, tensor: Tensor, root: int) -> None:
        if root == self.rank:
            self.staging.outputs.append(tensor)
        flat = span((self.staging.read if root == self.rank else self.staging.write)([tensor]))
        carrier = codes.carrier(tensor.dtype)[0]
        self.list.append(Call(codes.BROADCAST, carrier, codes.SUM, root, flat, flat))

    def reduce(self, tensor: Tensor, root: int, reduce_op: ReduceOp) -> None:
        self._add(codes.REDUCE, [tensor], [tensor] if root == self.rank else [], root, reduce_op)

    def reduce_scatter(self, output: Tensor, inputs: Tensors | Tensor, reduce_op: ReduceOp) -> None:
        inputs, parts = self._divide(inputs, "input")
        self._add(codes.REDUCE_SCATTER, inputs, [output], 0, reduce_op, input_parts=parts)

    def all_gather(self, outputs: Tensors | Tensor, tensor: Tensor) -> None:
        outputs, parts = self._divide(outputs, "output")
        self._add(codes.ALL_GATHER, [tensor], outputs, output_parts=parts)

    def gather(self, outputs: Tensors | Tensor, tensor: Tensor, root: int) -> None:
        outputs, parts = self._divide(outputs, "output") if root == self.rank else ([], None)
        self._add(codes.GATHER, [tensor], outputs, root, output_parts=parts)

    def scatter(self, output: Tensor, inputs: Tensors, root: int) -> None:
        inputs, parts = self._divide(inputs, "input") if root == self.rank else ([], None)
        self._add(codes.SCATTER, inputs, [output], root, input_parts=parts)

    def all_to_all(self, outputs: Tensors, inputs: Tensors) -> None:
        _, sent = self._divide(inputs, "input")
        _, received = self._divide(outputs, "output")
        self._add(codes.ALL_TO_ALL, inputs, outputs, input_parts=sent, output_parts=received)

    def all_to_all_rows(
        self, output: Tensor, tensor: Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
    ) -> None:
        sent, received = self._rows(tensor, input_rows), self._rows(output, output_rows)
        self._add(codes.ALL_TO_ALL, [tensor], [output], input_parts=sent, output_parts=received)

    def send(self, tensor: Tensor, peer: int) -> None:
        self._add(codes.SEND, [tensor], [], peer)

    def receive(self, tensor: Tensor, peer: int) -> None:
        self._add(codes.RECEIVE, [], [tensor], peer)

    def _divide(self, tensors: Tensors | Tensor, name: str) -> tuple[Tensors, list[int] | None]:
        if isinstance(tensors, Tensor):
            return [tensors], None
        if len(tensors) != self.size:
            raise Unfit(f"the {name} has {len(tensors)} tensors, but there are {self.size} ranks")
        return tensors, [tensor.numel() for tensor in tensors]

    def _rows(self, tensor: Tensor, rows: Sequence[int]) -> list[int] | None:
        total = tensor.shape[0] if tensor.dim() else 1
        if not rows:
            if total % self.size:
                raise Unfit(f"{total} rows do not divide evenly among {self.size} ranks")
            return None
        if min(rows) < 0 or sum(rows) != total:
            raise Unfit(f"the split sizes {list(rows)} do not divide a tensor of {total} rows")
        return [count * math.prod(tensor.shape[1:]) for count in rows]

    def _add(
        self,
        kind: int,
        inputs: Tensors,
        outputs: Tensors,
        root: int = 0,
        reduce_op: ReduceOp | None = None,
        *,
        input_parts: list[int] | None = None,
        output_parts: list[int] | None = None,
    ) -> None:
        dtype, *others = {tensor.dtype for tensor in (*inputs, *outputs)}
        if others:
            raise Unfit(f"the tensors must have one type, but have {dtype} and {others[0]}")
        (carrier, width), op, factor = codes.carrier(dtype), codes.SUM, None
        if reduce_op is not None:
            op, factor = codes.reduction(dtype, reduce_op), codes.factor(dtype, reduce_op)
        source = span(self.staging.read(inputs, factor)) if inputs else (0, 0)
        target = span(self.staging.write(outputs)) if outputs else (0, 0)
        sent = input_parts and [count * width for count in input_parts]
        received = output_parts and [count * width for count in output_parts]
        self.list.append(Call(kind, carrier, op, root, source, target, sent, received))


def span(flat: Tensor) -> tuple[int, int]:
    """Its address, and its length in its carrier's elements."""
    return flat.data_ptr(), flat.numel() * codes.carrier(flat.dtype)[1]
