"""Gives the engine flat memory for any tensor: its own if it can, and else a copy."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, strided
from torch.nn import Parameter

from ._codes import Unfit


def is_flat(tensor: Tensor) -> bool:
    """Whether its elements lie in order at its address. A subclass may keep them elsewhere."""
    return (
        (type(tensor) is Tensor or type(tensor) is Parameter)
        and tensor.layout is strided
        and tensor.is_contiguous()
        and not (tensor.is_neg() or tensor.is_nested)
    )


class Staging:
    """The memory of one call. It must live until the call has ended."""

    __slots__ = ("_held", "before_use", "copies", "outputs")

    device = torch.device("cpu")

    def __init__(self) -> None:
        self._held: list[Tensor] = []
        # Tensors, and the stand-ins from which they get their results.
        self.copies: list[tuple[Tensor, Tensor]] = []
        self.outputs: list[Tensor] = []
        # Lets earlier calls finish with the tensors.
        self.before_use: Callable[[Sequence[Tensor]], None] | None = None

    def read(self, tensors: Sequence[Tensor], factor: float | Tensor | None = None) -> Tensor:
        """The tensors' elements, one tensor after another."""
        if self.before_use:
            self.before_use(tensors)
        if factor is None and self._can_use(tensors):
            return tensors[0]
        flat, pieces = self._allocate(tensors)
        with torch.inference_mode():
            for piece, tensor in zip(pieces, tensors, strict=True):
                piece.copy_(tensor)
            return flat if factor is None else flat.mul_(factor)

    def write(self, tensors: Sequence[Tensor]) -> Tensor:
        """Room for what the tensors are to hold."""
        if self.before_use:
            self.before_use(tensors)
        self.outputs += tensors
        if self._can_use(tensors):
            return tensors[0]
        flat, pieces = self._allocate(tensors)
        for tensor, piece in zip(tensors, pieces, strict=True):
            if tensor.numel() and any(
                n > 1 and not by for n, by in zip(tensor.shape, tensor.stride(), strict=True)
            ):
                raise Unfit(
                    "the output is an expanded tensor, whose elements share memory; clone it"
                )
            self.copies.append((tensor, piece))
        return flat

    def update(self, tensor: Tensor, factor: float | Tensor | None = None) -> Tensor:
        """Both, for a call in place."""
        flat = self.write([tensor])
        if flat is not tensor or factor is not None:
            with torch.inference_mode():
                if flat is not tensor:
                    flat.view(tensor.shape).copy_(tensor)
                if factor is not None:
                    flat.data.mul_(factor)
        return flat

    def finish(self) -> None:
        if self.copies:
            # Like the engine's own writes, these are hidden from autograd, in any mode.
            with torch.inference_mode():
                for tensor, piece in self.copies:
                    (tensor.data if type(tensor) in (Tensor, Parameter) else tensor).copy_(piece)

    def release(self) -> None:
        self._held, self.copies, self.outputs = [], [], []

    def _can_use(self, tensors: Sequence[Tensor]) -> bool:
        tensor = tensors[0]
        if len(tensors) > 1 or not is_flat(tensor) or tensor.is_conj() or tensor.is_quantized:
            return False
        if not tensor.is_cpu and tensor.device != self.device:
            return False
        # An alias keeps the memory even if the tensor is given other data meanwhile.
        self._held.append(tensor.data)
        return True

    def _allocate(self, tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        for tensor in tensors:
            _check(tensor, self.device)
        counts = [tensor.numel() for tensor in tensors]
        flat = torch.empty(sum(counts), dtype=tensors[0].dtype, device=self.device)
        self._held.append(flat)
        pieces = zip(flat.split(counts), tensors, strict=True)
        return flat, [piece.view(tensor.shape) for piece, tensor in pieces]


def _check(tensor: Tensor, device: torch.device) -> None:
    if tensor.is_nested or tensor.is_quantized:
        raise Unfit(f"{'nested' if tensor.is_nested else 'quantized'} tensors are not supported")
    if tensor.layout is not strided:
        raise Unfit(f"the tensor's layout is {tensor.layout}, but it must be dense; use to_dense()")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise Unfit(f"the tensor is on {tensor.device}, but only CPU and CUDA ones are supported")
    if not tensor.is_cpu and tensor.device != device:
        raise Unfit(f"one tensor is on {device}, but another is on {tensor.device}")
    if hasattr(tensor, "placements"):
        raise Unfit("a DTensor is not supported here; pass its to_local()")
