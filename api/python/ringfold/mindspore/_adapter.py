"""The tensors of a MindSpore cell and its optimizer."""

from __future__ import annotations

from collections.abc import Mapping

import mindspore as ms
import numpy as np
from mindspore import nn

from .._errors import InvalidArgumentError
from ..training._adapter import Adapter, Array, Slot, Spec, Tensor


class MindSporeAdapter(Adapter):
    """No graph may call this: reading a tensor waits for the graphs that are running."""

    def __init__(self, network: nn.Cell, optimizer: nn.Optimizer) -> None:
        self._network, self._optimizer = network, optimizer
        names = {id(parameter): name for name, parameter in network.parameters_and_names()}
        for stray in (it for it in optimizer.parameters if id(it) not in names):
            raise InvalidArgumentError(
                f'the optimizer has "{stray.name}", but the network does not'
            )
        # In the order in which the optimizer takes their gradients.
        self._parameters = {names[id(it)]: it for it in optimizer.parameters}

        # An optimizer keeps each kind of slot in a tuple that runs parallel to the parameters.
        keys = {
            id(slot): (name, kind)
            for kind, slots in vars(optimizer).items()
            if isinstance(slots, ms.ParameterTuple) and len(slots) == len(self._parameters)
            for name, slot in zip(self._parameters, slots, strict=True)
        }
        self._slots = {
            keys.get(id(slot), ("", name)): slot
            for name, slot in optimizer.parameters_and_names()
            if id(slot) not in names
        }

    def parameters(self) -> Mapping[str, Tensor]:
        return self._parameters

    def buffers(self) -> Mapping[str, Tensor]:
        tensors = [*self._network.parameters_and_names(), *self._network.named_buffers()]
        return {name: tensor for name, tensor in tensors if name not in self._parameters}

    def slots(self) -> Mapping[Slot, Tensor]:
        return self._slots

    def spec(self, tensor: Tensor) -> Spec:
        return Spec(tuple(tensor.shape), str(tensor.dtype).lower())

    def read(self, tensor: Tensor) -> Array:
        return (tensor.float() if tensor.dtype == ms.bfloat16 else tensor).asnumpy()

    def write(self, tensor: Tensor, values: Array) -> None:
        tensor.copy_(ms.Tensor(values, tensor.dtype))

    def apply(self, gradients: Mapping[str, Array]) -> None:
        # The optimizer updates all parameters or none, so the others are put back.
        others = self._parameters.keys() - gradients.keys()
        tensors = [self._parameters[name] for name in others]
        tensors += (slot for (name, _), slot in self._slots.items() if name in others)
        before = [self.read(tensor).copy() for tensor in tensors]
        self._optimizer(
            tuple(
                ms.Tensor(np.zeros(it.shape) if name in others else gradients[name], it.dtype)
                for name, it in self._parameters.items()
            )
        )
        for tensor, values in zip(tensors, before, strict=True):
            self.write(tensor, values)
