"""The command line."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .case import ELEMENT_BYTES, HALF_TYPES, OPERATIONS, Case
from .targets import RACES

UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
# MPI counts elements in an int.
BYTES_MAX = 4 << 30
# Past this, the sums that the driver checks are no longer exact in f32.
RANKS_MAX = 1024


@dataclass(frozen=True)
class Options:
    # By name. A single race has the name "".
    cases: dict[str, Case]
    # The races that --table names, which is none for all; or None without that option.
    table: list[str] | None
    rounds: int
    only: list[str] | None
    timeout_s: int
    build_dir: Path | None
    json: bool
    save: Path | None
    load: Path | None
    plot: Path | None


def parse(contenders: Sequence[str]) -> Options:
    parser = argparse.ArgumentParser(
        description="Race ringfold against Open MPI, MPICH and Intel MPI on this host.",
    )
    add = parser.add_argument
    subject = parser.add_mutually_exclusive_group().add_argument
    subject("--operation", choices=OPERATIONS, help="default: allreduce")
    subject("--model", choices=["resnet50", "vgg16", "bert"], help="race a step, not sizes")
    subject("--types", type=names(HALF_TYPES), metavar="A,B", help="race our bf16 or f16 with f32")
    subject(
        "--table",
        type=names(list(RACES)),
        nargs="?",
        const=[],
        metavar="A,B",
        help=f"hold every race that has a target, or some of {', '.join(RACES)}",
    )
    add("--transport", choices=["shm", "tcp"], help="default: shm")
    add("-n", "--ranks", type=whole(1, RANKS_MAX), help="default: 2")
    add("--rounds", type=whole(1, 1000), default=7, help="default: 7")
    add("--min-bytes", type=size, default=8, metavar="SIZE", help="default: 8")
    add("--max-bytes", type=size, default=64 << 20, metavar="SIZE", help="default: 64M")
    add("--factor", type=whole(2, 1 << 20), default=4, help="between sizes; default: 4")
    add("--only", type=names(contenders), metavar="A,B", help=f"from {', '.join(contenders)}")
    add("--timeout", type=whole(1, 86400), default=120, help="seconds a run; default: 120")
    add("--build-dir", type=Path, metavar="DIR", help="holds ringfold and libringfold.so")
    add("--json", action="store_true", help="print every round's times as JSON")
    add("--save", type=output, metavar="FILE", help="write that JSON as each race ends")
    add("--load", type=Path, metavar="FILE", help="report saved results, and race nothing")
    add("--plot", type=output, metavar="FILE", help="draw latency and bandwidth as SVG")
    given = parser.parse_args()
    if given.min_bytes > given.max_bytes:
        parser.error("--min-bytes is above --max-bytes")
    if given.table is not None and (given.transport or given.ranks):
        parser.error("--table chooses the transport and the ranks of each race")
    if given.load and any(
        [given.operation, given.model, given.types, given.transport, given.ranks]
    ):
        parser.error("--load races nothing; choose among the saved races with --table")
    if given.load and (given.only or given.save):
        parser.error("--load goes with neither --only nor --save")

    if given.table is not None:
        cases = {name: RACES[name] for name in given.table or RACES}
    else:
        operation = "step" if given.model else given.operation or "allreduce"
        transport, ranks = given.transport or "shm", given.ranks or 2
        cases = {"": Case(operation, transport, ranks, model=given.model, types=given.types or [])}
    sizes = sweep(given.min_bytes, given.max_bytes, given.factor)
    cases = {name: case.at(sizes) for name, case in cases.items()}
    if given.plot and not given.load and not any(it.has_curves for it in cases.values()):
        parser.error("--plot needs a race of several sizes")
    return Options(
        cases=cases,
        table=given.table,
        rounds=given.rounds,
        only=given.only,
        timeout_s=given.timeout,
        build_dir=given.build_dir,
        json=given.json,
        save=given.save,
        load=given.load,
        plot=given.plot,
    )


def sweep(low: int, high: int, factor: int) -> list[int]:
    """Both ends, and the powers of `factor` between them."""
    powers = (factor**exponent for exponent in range(high.bit_length()))
    return sorted({low, high, *(power for power in powers if low < power < high)})


def output(text: str) -> Path:
    """Refuses now what would otherwise fail after minutes of racing."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError("expected a file in a folder that exists")
    return path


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
