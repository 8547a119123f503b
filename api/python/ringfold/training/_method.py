"""What the training loop asks of a method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Set

from .._errors import InvalidArgumentError
from .._native import Group
from ._adapter import Adapter, Array
from ._pack import specs_of


class Method(ABC):
    """How workers combine what they learn. Each object serves one `Trainer`.

    The methods of this package are its only subclasses.
    """

    # Whether all workers make every step together.
    _is_in_step = True
    # Whether a gradient is weighted by its share of all workers' samples, or of this worker's.
    _sums_gradients = True
    # By parameter, where the trainer adds up this worker's weighted gradients.
    _places: Mapping[str, Array]

    def _attach(self, group: Group, adapter: Adapter) -> None:
        if hasattr(self, "_group"):
            raise InvalidArgumentError(f"this {type(self).__name__} already serves a trainer")
        self._group, self._adapter = group, adapter
        self._parameters = dict(adapter.parameters())
        self._specs = specs_of(adapter, self._parameters)

    def _describe(self) -> str:
        """The options that all workers must share."""
        return type(self).__name__

    def _count_trainers(self) -> int:
        """So many of the first ranks take batches."""
        return self._group.size

    def _is_trainer(self) -> bool:
        return self._group.rank < self._count_trainers()

    def _own_gradients(self, used: Set[str]) -> dict[str, Array]:
        return {name: place for name, place in self._places.items() if name in used}

    def _has_recent_weights(self) -> bool:
        """If not, this worker is the source of the state only when no other is left."""
        return True

    def _begin_view(self) -> None:  # noqa: B027
        """All workers have just been given the same state."""

    def _ready(self, name: str) -> None:  # noqa: B027
        """A parameter's place is final for this step."""

    @abstractmethod
    def _before_update(self, used: Set[str]) -> dict[str, Array]:
        """Returns the gradients to apply here. Places that are not `used` hold zeroes."""

    def _after_update(self) -> None:  # noqa: B027
        """The step counts on this worker once this has returned."""

    def _serve(self) -> bool:
        """Works briefly on a rank that is neither in step nor a trainer. True ends a step."""
        raise NotImplementedError

    def _pause(self) -> None:  # noqa: B027
        """Workers that are not in step are about to meet."""

    def _settle(self) -> None:  # noqa: B027
        """Makes the state of any one worker stand for all, since the others may leave."""

    def _resume(self) -> None:  # noqa: B027
        """Undoes `_settle`, since nobody has come or gone after all."""

    def _mend(self, step: int, own_step: int) -> None:  # noqa: B027
        """Does as `_settle`, in a new view. The most advanced survivor has made `step` steps."""
