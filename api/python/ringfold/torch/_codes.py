"""PyTorch's types and reductions, as the numbers of ringfold.h."""

from __future__ import annotations

import torch
from torch.distributed import ReduceOp

ALLREDUCE, ALLREDUCE_LIST, BROADCAST, BARRIER, REDUCE, REDUCE_SCATTER = range(1, 7)
ALL_GATHER, ALL_TO_ALL, GATHER, SCATTER, SEND, RECEIVE = range(7, 13)

SUM, AVG, PROD, MIN, MAX, AND, OR, XOR = range(1, 9)

DTYPES = {
    torch.float16: 1,
    torch.bfloat16: 2,
    torch.float32: 3,
    torch.float64: 4,
    torch.int8: 5,
    torch.int16: 6,
    torch.int32: 7,
    torch.int64: 8,
    torch.uint8: 9,
    torch.uint16: 10,
    torch.uint32: 11,
    torch.uint64: 12,
    torch.bool: 13,
}

# By the hash of a ReduceOp, which is its kind, and takes a third as long to get as `op` does.
OPS = {
    hash(ReduceOp(kind)): op
    for kind, op in [
        (ReduceOp.SUM, SUM),
        (ReduceOp.AVG, AVG),
        (ReduceOp.PRODUCT, PROD),
        (ReduceOp.MIN, MIN),
        (ReduceOp.MAX, MAX),
        (ReduceOp.BAND, AND),
        (ReduceOp.BOR, OR),
        (ReduceOp.BXOR, XOR),
    ]
}


class Unfit(Exception):
    """Why this rank cannot make a call."""


def carrier(dtype: torch.dtype) -> tuple[int, int]:
    """The type as which these elements travel, and how many of that make one."""
    if dtype in DTYPES:
        return DTYPES[dtype], 1
    if dtype.is_complex and dtype.to_real() in DTYPES:
        return DTYPES[dtype.to_real()], 2
    return DTYPES[torch.uint8], dtype.itemsize


def reduction(dtype: torch.dtype, reduce_op: ReduceOp) -> int:
    """The inputs of a PREMUL_SUM must have been multiplied."""
    op = OPS.get(hash(reduce_op), SUM)
    if dtype.is_complex and dtype.to_real() in DTYPES:
        if op not in (SUM, AVG):
            raise Unfit(f"{reduce_op.op.name} is not defined for {dtype}")
    elif dtype not in DTYPES:
        raise Unfit(f"{dtype} is not supported in a reduction; convert it to a wider type")
    # Booleans saturate in PyTorch's own arithmetic too.
    return {SUM: OR, PROD: AND}.get(op, op) if dtype is torch.bool else op


def factor(dtype: torch.dtype, reduce_op: ReduceOp) -> float | torch.Tensor | None:
    """What this rank's input is to be multiplied by."""
    if hash(reduce_op) in OPS:
        return None
    if reduce_op.op != ReduceOp.PREMUL_SUM or not dtype.is_floating_point:
        raise Unfit(f"{reduce_op.op.name} is not defined for {dtype}")
    return reduce_op.factor
