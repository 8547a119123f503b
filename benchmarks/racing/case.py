"""What one race is about."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

ELEMENT_BYTES = 4
# Their buffers have a part for each rank.
PARTED = ["reduce-scatter", "all-gather", "all-to-all"]
OPERATIONS = ["allreduce", "broadcast", "barrier", *PARTED]
HALF_TYPES = ["bf16", "f16"]


@dataclass(frozen=True)
class Case:
    operation: str
    transport: str = "shm"
    ranks: int = 2
    # The bytes of a whole buffer, with all of its parts.
    sizes: list[int] = field(default_factory=list)
    model: str | None = None
    # The bytes of each tensor of the model. The one size is then their total.
    tensors: list[int] = field(default_factory=list)
    # If there are any, they race against ringfold's f32, and no peer takes part.
    types: list[str] = field(default_factory=list)
    # The most that the ranks may use.
    cores: int | None = None
    # Leaves out the contenders that differ only in having allocated buffers.
    private_only: bool = False

    def at(self, sizes: list[int]) -> Case:
        """Sizes round down to whole elements and equal parts, but not to none."""
        if self.operation == "barrier":
            return replace(self, sizes=[0])
        grain = ELEMENT_BYTES * (self.ranks if self.operation in PARTED else 1)
        return replace(self, sizes=sorted({max(grain, size - size % grain) for size in sizes}))

    @property
    def has_curves(self) -> bool:
        return len(self.sizes) > 1 and not self.model

    def bus_factor(self) -> float:
        """Turns bytes over time into bus bandwidth, as in nccl-tests."""
        share = (self.ranks - 1) / self.ranks
        return {"allreduce": 2 * share, "broadcast": 1}.get(self.operation, share)
