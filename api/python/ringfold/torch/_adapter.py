"""Lists the tensors of a module and its optimizer, for `ringfold.training`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import nn

from .._errors import InvalidArgumentError
from .._native import Buffer
from ..training import Adapter, Spec
from ._plain import decode, dtype_name, dtype_of, encode

# Some optimizers keep Python's own numbers among their slots.
_NUMBERS = {"Python bool": torch.bool, "Python int": torch.int64, "Python float": torch.float64}


class _Number(NamedTuple):
    state: dict[str, Any]
    key: str


class TorchAdapter(Adapter):
    """Its arrays are tensors. Complex ones travel as pairs of real numbers."""

    def __init__(self, model: nn.Module, optimizer: torch.optim.Optimizer, scheduler: Any) -> None:
        self._model, self._optimizer, self._scheduler = model, optimizer, scheduler
        self._names = {tensor: name for name, tensor in model.named_parameters()}
        for name, tensor in chain(model.named_parameters(), model.named_buffers()):
            if nn.parameter.is_lazy(tensor):
                raise InvalidArgumentError(f'"{name}" has no shape yet: run the model once first')
        optimized = set()
        for tensor, _ in self._optimized():
            if tensor not in self._names:
                shape = list(tensor.shape)
                raise InvalidArgumentError(f"the model lacks the optimizer's tensor of {shape}")
            optimized.add(tensor)
        self._parameters = {
            name: it for it, name in self._names.items() if it in optimized and it.requires_grad
        }
        self._device = next((it.device for it in self._parameters.values()), torch.device("cpu"))
        self.device = None if self._device.type == "cpu" else self._device
        self.is_applying = False

    def parameters(self) -> dict[str, torch.Tensor]:
        return self._parameters

    def buffers(self) -> dict[str, torch.Tensor]:
        tensors = chain(self._model.named_parameters(), self._model.named_buffers())
        return {name: tensor for name, tensor in tensors if name not in self._parameters}

    def slots(self) -> dict[tuple[str, str], Any]:
        slots = {}
        for name, parameter in self._parameters.items():
            state = self._optimizer.state.get(parameter, {})
            for key, value in state.items():
                if isinstance(value, torch.Tensor):
                    slots[name, key] = value
                elif f"Python {type(value).__name__}" in _NUMBERS:
                    slots[name, key] = _Number(state, key)
                elif value is not None:
                    kind = f"a {type(value).__name__}, not a tensor or a number"
                    raise InvalidArgumentError(f'the optimizer\'s {key!r} of "{name}" is {kind}')
        return slots

    def set_slots(self, specs: Mapping[tuple[str, str], Spec]) -> None:
        states = self._optimizer.state
        for (name, key), slot in self.slots().items():
            if specs.get((name, key)) != self.spec(slot):
                del states[self._parameters[name]][key]
        groups = dict(self._optimized())
        for (name, key), spec in specs.items():
            parameter = self._parameters[name]
            if states[parameter].get(key) is None:
                states[parameter][key] = _new_slot(key, spec, parameter, groups[parameter])
        for parameter in self._parameters.values():
            # An optimizer takes an empty state as its cue to start afresh.
            if all(value is None for value in states[parameter].values()):
                del states[parameter]

    def settings(self) -> Any:
        groups = [
            {key: value for key, value in group.items() if key != "params"}
            for group in self._optimizer.param_groups
        ]
        scheduler = self._scheduler and self._scheduler.state_dict()
        return [encode(groups, "param_groups"), encode(scheduler, "the scheduler's state")]

    def set_settings(self, settings: Any) -> None:
        groups, scheduler = map(decode, settings)
        for ours, theirs in zip(self._optimizer.param_groups, groups, strict=True):
            for key, value in theirs.items():
                if isinstance(ours.get(key), torch.Tensor) and isinstance(value, torch.Tensor):
                    value = ours[key].copy_(value)
                ours[key] = value
        if self._scheduler:
            self._scheduler.load_state_dict(scheduler)

    def spec(self, tensor: Any) -> Spec:
        if isinstance(tensor, _Number):
            return Spec((), f"Python {type(tensor.state[tensor.key]).__name__}")
        return Spec(tuple(self.read(tensor).shape), dtype_name(tensor.dtype))

    def read(self, tensor: Any) -> torch.Tensor:
        if isinstance(tensor, _Number):
            return torch.tensor(tensor.state[tensor.key], dtype=_NUMBERS[self.spec(tensor).dtype])
        tensor = tensor.detach().to_dense() if tensor.is_sparse else tensor.detach()
        return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor

    def write(self, tensor: Any, values: torch.Tensor) -> None:
        if isinstance(tensor, _Number):
            tensor.state[tensor.key] = values.item()
        else:
            values = torch.view_as_complex(values) if tensor.is_complex() else values
            tensor.detach().copy_(values.to_sparse() if tensor.is_sparse else values)

    def apply(self, gradients: Mapping[str, torch.Tensor]) -> None:
        self.set_gradients(gradients)
        self.is_applying = True
        try:
            self._optimizer.step()
        finally:
            self.is_applying = False
        self.set_gradients({})

    def zeros(self, count: int, dtype: str) -> torch.Tensor:
        kind = _NUMBERS.get(dtype) or dtype_of(dtype).to_real()
        return torch.zeros(count, dtype=kind, device=self._device)

    def view(self, buffer: Buffer) -> torch.Tensor:
        return torch.from_dlpack(buffer)

    def set_gradients(self, gradients: Mapping[str, torch.Tensor]) -> None:
        """An optimizer passes over the parameters that are left with none."""
        for name, parameter in self._parameters.items():
            gradient = gradients.get(name)
            if gradient is not None and parameter.is_complex():
                gradient = torch.view_as_complex(gradient)
            if gradient is not None and not parameter.is_contiguous():
                # Fused optimizers take it for granted that both have one memory order.
                gradient = torch.empty_like(parameter).copy_(gradient)
            parameter.grad = gradient

    def refuse_strays(self) -> None:
        """The optimizer would apply such a gradient here alone, and the workers would drift."""
        for tensor, _ in self._optimized():
            name = self._names.get(tensor, "a new parameter")
            if tensor.grad is not None and name not in self._parameters:
                raise InvalidArgumentError(
                    f'"{name}" has a gradient, but was not being trained when the Trainer was made'
                )

    def _optimized(self) -> Iterator[tuple[torch.Tensor, dict[str, Any]]]:
        return ((it, group) for group in self._optimizer.param_groups for it in group["params"])


def _new_slot(key: str, spec: Spec, parameter: torch.Tensor, group: dict[str, Any]) -> Any:
    """It lies where `Optimizer.load_state_dict` would put it."""
    if spec.dtype in _NUMBERS:
        return torch.zeros((), dtype=_NUMBERS[spec.dtype]).item()
    dtype = dtype_of(spec.dtype)
    shape = spec.shape[:-1] if dtype.is_complex else spec.shape
    if key == "step" and not (group.get("fused") or group.get("capturable")):
        return torch.zeros(shape, dtype=dtype, device="cpu")
    if shape == parameter.shape:
        return torch.zeros_like(parameter, dtype=dtype)
    return torch.zeros(shape, dtype=dtype, device=parameter.device)
