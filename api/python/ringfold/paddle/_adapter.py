"""The tensors of a Paddle layer and its optimizer."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import paddle
from paddle.optimizer.lr import LRScheduler

from .._errors import InvalidArgumentError
from ..training._adapter import Adapter, Array, Slot, Spec, Tensor


class PaddleAdapter(Adapter):
    def __init__(self, model: paddle.nn.Layer, optimizer: paddle.optimizer.Optimizer) -> None:
        self._model, self._optimizer = model, optimizer
        groups = [
            it if isinstance(it, dict) else {"params": [it]} for it in optimizer._param_groups
        ]
        optimized = {id(it): it for group in groups for it in group["params"]}
        self._parameters = {
            name: parameter
            for name, parameter in model.named_parameters()
            if optimized.pop(id(parameter), None) is not None and not parameter.stop_gradient
        }
        for stray in optimized.values():
            raise InvalidArgumentError(f'the optimizer has "{stray.name}", but the model does not')
        for name, parameter in self._parameters.items():
            if not parameter.place.is_cpu_place():
                raise InvalidArgumentError(f'"{name}" is on {parameter.place}, not on the CPU')
        # The fused update fixes its list of parameters and slots in the first step.
        optimizer._use_multi_tensor = False

    def parameters(self) -> Mapping[str, Tensor]:
        return self._parameters

    def buffers(self) -> Mapping[str, Tensor]:
        tensors = [*self._model.named_parameters(), *self._model.named_buffers()]
        return {name: tensor for name, tensor in tensors if name not in self._parameters}

    def slots(self) -> Mapping[Slot, Tensor]:
        self._finish_loading()
        return {
            (name, kind): slots[parameter.name]
            for name, parameter in self._parameters.items()
            for kind, slots in sorted(self._optimizer._accumulators.items())
            if parameter.name in slots
        }

    def set_slots(self, specs: Mapping[Slot, Spec]) -> None:
        for name, kind in self.slots().keys() - specs.keys():
            del self._optimizer._accumulators[kind][self._parameters[name].name]
            self._optimizer._already_create_accumulator.discard(self._parameters[name].name)
        self._create_slots({name for name, _ in specs})

    def settings(self) -> Any:
        rate = self._optimizer._learning_rate
        return rate.state_dict() if isinstance(rate, LRScheduler) else rate

    def set_settings(self, settings: Any) -> None:
        rate = self._optimizer._learning_rate
        if isinstance(rate, LRScheduler):
            rate.set_state_dict(settings)
        else:
            self._optimizer.set_lr(settings)

    def spec(self, tensor: Tensor) -> Spec:
        return Spec(tuple(tensor.shape), tensor.dtype.name.lower())

    def read(self, tensor: Tensor) -> Array:
        tensor = tensor.detach()
        if tensor.dtype == paddle.bfloat16:
            tensor = tensor.astype("float32")
        return np.from_dlpack(tensor)

    def write(self, tensor: Tensor, values: Array) -> None:
        with paddle.no_grad():
            paddle.assign(_tensor_like(tensor, values), tensor)

    def gradient(self, name: str) -> Array | None:
        parameter = self._parameters[name]
        gradient = parameter.grad
        if gradient is None:
            return None
        if not gradient.is_selected_rows():
            return self.read(gradient)
        rows = gradient.numpy()
        dense = np.zeros(parameter.shape, rows.dtype)
        np.add.at(dense, gradient.rows(), rows)
        return dense

    def clear_gradients(self) -> None:
        """To None, so that a parameter that the next batch does not reach can be told."""
        for parameter in self._parameters.values():
            # Paddle ignores this argument if it is given by name.
            parameter.clear_gradient(False)

    def apply(self, gradients: Mapping[str, Array]) -> None:
        self._create_slots(gradients)
        self.clear_gradients()
        for name, gradient in gradients.items():
            parameter = self._parameters[name]
            # Unlike `grad`, this also replaces a sparse gradient.
            parameter.grad_ = _tensor_like(parameter, gradient)
        # The object's own `step` is the trainer's.
        type(self._optimizer).step(self._optimizer)

    def _create_slots(self, names: Collection[str]) -> None:
        optimizer = self._optimizer
        missing = {self._parameters[name].name for name in names}
        missing -= optimizer._already_create_accumulator
        if not missing:
            return
        block = paddle.static.default_main_program().global_block()
        # A slot that is made a second time gets its first name again, as checkpoints need.
        with paddle.utils.unique_name.guard(), paddle.no_grad():
            for group in optimizer._param_groups:
                if isinstance(group, dict):
                    chosen = [it for it in group["params"] if it.name in missing]
                    optimizer._create_accumulators(block, group | {"params": chosen})
                elif group.name in missing:
                    optimizer._create_accumulators(block, [group])

    def _finish_loading(self) -> None:
        """`set_state_dict` puts a checkpoint aside for the slots that do not exist yet."""
        loaded = self._optimizer._accumulators_holder
        if loaded:
            self._create_slots(
                [
                    name
                    for name, parameter in self._parameters.items()
                    if any(key.startswith(f"{parameter.name}_") for key in loaded)
                ]
            )
            self._optimizer._accumulators_holder = {}


def _tensor_like(tensor: Tensor, values: Array) -> Tensor:
    return paddle.to_tensor(values, place=tensor.place).astype(tensor.dtype)
