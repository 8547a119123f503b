"""The command line."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
ELEMENT_BYTES = 4
# MPI counts elements in an int.
BYTES_MAX = 4 << 30
# Past this, the sums that the driver checks are no longer exact in f32.
RANKS_MAX = 1024


@dataclass(frozen=True)
class Options:
    operation: str
    transport: str
    ranks: int
    rounds: int
    sizes: list[int]
    model: str | None
    only: list[str] | None
    timeout_s: int
    build_dir: Path | None
    json: bool
    # The bytes of each tensor of the model. The one size is then their total.
    tensors: list[int] = field(default_factory=list)


def parse(contenders: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(
        description="Race ringfold against Open MPI, MPICH and Intel MPI on this host.",
    )
    add = parser.add_argument
    subject = parser.add_mutually_exclusive_group().add_argument
    subject("--op", choices=["allreduce", "broadcast", "barrier"], help="default: allreduce")
    subject("--model", choices=["resnet50", "vgg16", "bert"], help="race a step, not sizes")
    add("--transport", choices=["shm", "tcp"], default="shm")
    add("-n", "--ranks", type=whole(1, RANKS_MAX), default=2, help="default: 2")
    add("--rounds", type=whole(1, 1000), default=7, help="default: 7")
    add("--min-bytes", type=size, default=8, metavar="SIZE", help="default: 8")
    add("--max-bytes", type=size, default=64 << 20, metavar="SIZE", help="default: 64M")
    add("--factor", type=whole(2, 1 << 20), default=4, help="between sizes; default: 4")
    add("--only", type=names(contenders), metavar="A,B", help=f"from {', '.join(contenders)}")
    add("--timeout", type=whole(1, 86400), default=120, help="seconds a run; default: 120")
    add("--build-dir", type=Path, metavar="DIR", help="holds ringfold and libringfold.so")
    add("--json", action="store_true", help="print every round's times as JSON")
    given = parser.parse_args()
    if given.min_bytes > given.max_bytes:
        parser.error("--min-bytes is above --max-bytes")
    sizes = [0] if given.op == "barrier" else sweep(given.min_bytes, given.max_bytes, given.factor)
    return Options(
        operation="step" if given.model else given.op or "allreduce",
        transport=given.transport,
        ranks=given.ranks,
        rounds=given.rounds,
        sizes=sizes,
        model=given.model,
        only=given.only,
        timeout_s=given.timeout,
        build_dir=given.build_dir,
        json=given.json,
    )


def sweep(low: int, high: int, factor: int) -> list[int]:
    """Both ends, and the powers of `factor` between them, in whole elements."""
    powers = (factor**exponent for exponent in range(high.bit_length()))
    sizes = {low, high, *(power for power in powers if low < power < high)}
    return sorted({size - size % ELEMENT_BYTES for size in sizes})


def size(text: str) -> int:
    match = re.fullmatch(r"(\d+) ?(?:([kmg])i?)?b?", text.lower())
    value = int(match[1]) * UNITS[match[2] or ""] if match else 0
    if not ELEMENT_BYTES <= value <= BYTES_MAX:
        raise argparse.ArgumentTypeError("expected a size from 4 to 4G, such as 512, 4K or 64M")
    return value


def whole(low: int, high: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not (text.isdecimal() and low <= int(text) <= high):
            raise argparse.ArgumentTypeError(f"expected a whole number from {low} to {high}")
        return int(text)

    return number


def names(known: Sequence[str]) -> Callable[[str], list[str]]:
    def listed(text: str) -> list[str]:
        given = text.split(",")
        if not set(given) <= set(known):
            raise argparse.ArgumentTypeError(f"expected some of {','.join(known)}")
        return given

    return listed
