"""How close an allreduce between two hosts comes to plain TCP on their link."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path

from . import link
from .host import Host
from .libraries import DRIVER, compile_c, prepare
from .options import size, whole
from .process import say
from .report import counted, human_size, table

OURS = "ringfold allreduce"
# Which is fastest depends on the kernel, so all are run and the best is the one to match.
PLAIN = {
    "TCP, one connection": (1, "two-way"),
    "TCP, one connection each way": (1, "one-way"),
    "TCP, four connections each way": (4, "one-way"),
}


def main() -> int:
    options = parse()

    def work() -> int:
        if options.programs is None:
            return start_hosts(options)
        print(report(race(options), options), flush=True)
        return 0

    return link.run_command(work)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description="Race an allreduce on 2 hosts of 4 ranks against plain TCP, at 1 Gbit/s.",
    )
    add = parser.add_argument
    add("--bytes", type=size, default=64 << 20, metavar="SIZE", help="default: 64M")
    add("--rounds", type=whole(1, 1000), default=7, help="default: 7")
    add("--build-dir", type=Path, metavar="DIR", help="holds ringfold and libringfold.so")
    add("--json", action="store_true", help="print every round's times as JSON")
    # Given to the copy of this command that runs beside the hosts.
    add("--programs", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.bytes -= options.bytes % 4
    return options


def start_hosts(options: argparse.Namespace) -> int:
    link.require()
    with tempfile.TemporaryDirectory(prefix="ringfold-saturate-") as scratch:
        prepare("ringfold", options.build_dir, Path(scratch))
        compile_c(Path(scratch, "plain_tcp"), [DRIVER / "plain_tcp.c", "-pthread"])
        return link.beside_hosts([sys.executable, *sys.argv, "--programs", scratch])


def race(options: argparse.Namespace) -> dict[str, list[float]]:
    """Microseconds, by contender and round. Each round starts with another contender."""
    link.limit()
    laps: dict[str, Callable[[], float]] = {
        name: partial(link.plain, options.programs / "plain_tcp", options.bytes, *how)
        for name, how in PLAIN.items()
    }
    laps[OURS] = partial(link.allreduce, options.programs / "ringfold", options.bytes)
    names = list(laps)
    times: dict[str, list[float]] = {name: [] for name in names}
    for number in range(options.rounds):
        say(f"round {number + 1} of {options.rounds}")
        first = number % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(laps[name]())
    return times


def report(times: dict[str, list[float]], options: argparse.Namespace) -> str:
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    best = min(PLAIN, key=medians.__getitem__)
    ratio, floor, host = medians[OURS] / medians[best], link.floor_us(options.bytes), Host.here()
    if options.json:
        document = {
            "bytes": options.bytes,
            "shaper": " ".join(link.SHAPER),
            "host": asdict(host),
            "contenders": {it: {"median_us": medians[it], "rounds_us": times[it]} for it in times},
            "fastest_plain": best,
            "floor_us": floor,
            "ratio": ratio,
        }
        return json.dumps(document, indent=2)

    columns = [["Transfer", *times]]
    statistics_shown: dict[str, Callable[[list[float]], float]]
    statistics_shown = {"Median": statistics.median, "Fastest": min, "Slowest": max}
    for heading, pick in statistics_shown.items():
        columns.append([heading, *(f"{pick(rounds) / 1000:,.1f}" for rounds in times.values())])
    lines = [
        f"{human_size(options.bytes)} each way between 2 hosts of {link.RANKS_PER_HOST} ranks: "
        f"ms, over {counted(options.rounds, 'round')}.",
        "",
        *table(columns),
        "",
        f"- The allreduce takes {ratio:.3f}× the time of the fastest plain transfer ({best})",
        f"- The link ({' '.join(link.SHAPER)}) needs {floor / 1000:,.1f} ms for data and headers",
        f"- {host}",
    ]
    return "\n".join(lines)
