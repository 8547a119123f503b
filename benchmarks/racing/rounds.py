"""Runs the contenders in turn, round after round."""

from __future__ import annotations

import re
import statistics
from dataclasses import dataclass, field

from .contenders import Contender, Course
from .libraries import Library
from .options import Options
from .process import RaceError, run, say


@dataclass
class Entry:
    """How one contender fared."""

    contender: Contender
    # Microseconds, by round and then by size.
    rounds: list[list[float]] = field(default_factory=list)
    failure: str | None = None

    def medians(self) -> list[float]:
        return [statistics.median(times) for times in zip(*self.rounds)]

    def fail(self, error: RaceError) -> None:
        self.failure = str(error)
        say(f"{self.contender.name} failed: {error}")


def race(
    entries: list[Entry], libraries: dict[str, Library], options: Options, course: Course
) -> None:
    """A machine's speed drifts, so rounds interleave and each starts with another contender."""
    for number in range(options.rounds):
        running = [entry for entry in entries if entry.failure is None]
        if not running:
            return
        say(f"round {number + 1} of {options.rounds}")
        first = number % len(running)
        for entry in running[first:] + running[:first]:
            library = libraries[entry.contender.library]
            try:
                entry.rounds.append(lap(entry.contender, library, options, course))
            except RaceError as error:
                entry.fail(error)


def lap(contender: Contender, library: Library, options: Options, course: Course) -> list[float]:
    arguments, env = contender.launch(course, library.launcher.parents[1])
    ranks, sizes = str(options.ranks), [str(size) for size in options.tensors or options.sizes]
    driver = [str(library.driver), options.operation, contender.buffers, ranks, *sizes]
    command = [str(library.launcher), *arguments, "-n", ranks, *driver]
    return results(run(command, env, timeout_s=options.timeout_s), options.sizes)


def results(output: str, sizes: list[int]) -> list[float]:
    """The microseconds that the driver printed for each size."""
    found = re.findall(r"^result (\d+) ([\d.]+)\s*$", output, re.MULTILINE)
    if [int(size) for size, _ in found] != sizes:
        raise RaceError(f"the driver did not report every size:\n{output}")
    return [float(time) for _, time in found]
