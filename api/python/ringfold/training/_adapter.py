"""All that training needs to know of a framework."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._native import Buffer

Tensor: TypeAlias = Any
Array: TypeAlias = Any
Slot: TypeAlias = tuple[str, str]


class Spec(NamedTuple):
    """What a tensor must have in common on all workers. `dtype` is a name such as "bfloat16"."""

    shape: tuple[int, ...]
    dtype: str


class Adapter(ABC):
    """Lists the tensors of a model and its optimizer.

    A *tensor* is whatever the framework keeps state in. Only the adapter looks inside one. An
    *array* is what is computed with and sent: a NumPy array, unless `zeros` and `view` are
    overridden. NumPy has no bfloat16, so the array of such a tensor is float32.

    Names, and their order, must be the same in every process.
    """

    device: object = None
    """Where arrays live, if not in the host's memory."""

    @abstractmethod
    def parameters(self) -> Mapping[str, Tensor]:
        """The tensors that are trained. One that is tied to another is listed once."""

    def buffers(self) -> Mapping[str, Tensor]:
        """The rest of the model: frozen parameters, running statistics, counters and masks."""
        return {}

    def slots(self) -> Mapping[Slot, Tensor]:
        """The optimizer's tensors that exist by now, by the names of their parameter and their own.

        For those that belong to no parameter, such as a count of steps, the first name is "".
        """
        return {}

    def set_slots(self, specs: Mapping[Slot, Spec]) -> None:  # noqa: B027
        """Makes these the slots: creates those that are missing, and leaves those that exist.

        Any others are dropped, or failing that reset, or failing that left. An optimizer whose
        slots were all made beforehand needs nothing here.
        """

    def settings(self) -> Any:
        """The state that is not in tensors, such as a learning rate, as `json` can write it."""
        return None

    def set_settings(self, settings: Any) -> None:  # noqa: B027
        """Takes on another worker's `settings`."""

    @abstractmethod
    def spec(self, tensor: Tensor) -> Spec:
        """A tensor's shape and type."""

    @abstractmethod
    def read(self, tensor: Tensor) -> Array:
        """A tensor's values, in its shape. It may be a view, and is neither written nor kept."""

    @abstractmethod
    def write(self, tensor: Tensor, values: Array) -> None:
        """Copies values into a tensor. They have its shape, but may have a wider type."""

    @abstractmethod
    def apply(self, gradients: Mapping[str, Array]) -> None:
        """Runs the framework's update, on these parameters only. The arrays must not be kept.

        This is how a worker with no batch of its own follows a step, and how a server makes one.
        """

    def zeros(self, count: int, dtype: str) -> Array:
        """A new array of one dimension, for the values of tensors of this type."""
        return np.zeros(count, "float32" if dtype == "bfloat16" else dtype)

    def view(self, buffer: Buffer) -> Array:
        """An array in the memory of a buffer."""
        return np.asarray(buffer)
