"""`ringfold bench model --overlap` between two hosts, on their limited link."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from . import link
from .host import one_cpu_a_core
from .libraries import ringfold_folder
from .process import RaceError


def main() -> int:
    parser = argparse.ArgumentParser(
        description="Measure how much of a model's transfer its backward pass hides, at 1 Gbit/s.",
        usage="%(prog)s [--build-dir DIR] MODEL [OPTION...]",
        epilog="The model and other options are those of `ringfold bench model`.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("--build-dir", type=Path, metavar="DIR", help="holds ringfold and libringfold.so")
    # Given to the copy of this command that runs beside the hosts.
    add("--program", help=argparse.SUPPRESS)
    options, rest = parser.parse_known_args()
    if not rest:
        parser.error("name a model, such as resnet50")

    def work() -> int:
        if options.program is None:
            link.require()
            program = ringfold_folder(options.build_dir) / "ringfold"
            return link.beside_hosts([sys.executable, sys.argv[0], f"--program={program}", *rest])
        print(measure([options.program, "bench", "model", "--overlap", *rest]), end="", flush=True)
        return 0

    return link.run_command(work)


def measure(command: list[str]) -> str:
    """A rank has one CPU for all its threads, so the transfer's work slows the backward pass."""
    cpus = one_cpu_a_core()
    if len(cpus) < len(link.HOSTS):
        raise RaceError(f"each of the {len(link.HOSTS)} ranks needs a core of its own")
    link.limit()
    return link.together(
        [
            (host, env, ["taskset", "--cpu-list", str(cpu), *command])
            for (host, env), cpu in zip(link.job(ranks_per_host=1), cpus)
        ],
        "ringfold",
    )
