"""Runs the contenders in turn, round after round."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from .case import Case
from .contenders import Contender, Course
from .libraries import Library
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


def race(entries: list[Entry], rounds: int, time: Callable[[Contender], list[float]]) -> None:
    """A machine's speed drifts, so rounds interleave and each starts with another contender."""
    for number in range(rounds):
        running = [entry for entry in entries if entry.failure is None]
        if not running:
            return
        say(f"round {number + 1} of {rounds}")
        first = number % len(running)
        for entry in running[first:] + running[:first]:
            try:
                entry.rounds.append(time(entry.contender))
            except RaceError as error:
                entry.fail(error)


def lap(
    contender: Contender, library: Library, case: Case, course: Course, timeout_s: int
) -> list[float]:
    launcher, ranks = library.launcher, str(case.ranks)
    arguments, env = contender.launch(course, launcher.parents[1] if launcher else Path())
    job = case.operation if contender.type == "f32" else f"{case.operation}:{contender.type}"
    sizes = map(str, case.tensors or case.sizes)
    command = [str(library.driver), job, contender.buffers, ranks, *sizes]
    if launcher:
        command = [str(launcher), *arguments, "-n", ranks, *command]
    return results(run(command, env, timeout_s=timeout_s), case.sizes)


def results(output: str, sizes: list[int]) -> list[float]:
    """The microseconds that the driver printed for each size."""
    found = re.findall(r"^result (\d+) ([\d.]+)\s*$", output, re.MULTILINE)
    if [int(size) for size, _ in found] != sizes:
        raise RaceError(f"the driver did not report every size:\n{output}")
    return [float(time) for _, time in found]
