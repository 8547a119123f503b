"""The machine that the race runs on."""

from __future__ import annotations

import contextlib
import os
import platform
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Host:
    processor: str
    cores: int
    threads: int
    system: str

    @staticmethod
    def here() -> Host:
        """Counts only the CPUs that this process may use."""
        cpus = os.sched_getaffinity(0)
        model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return Host(
            processor=model[1] if model else platform.machine(),
            cores=len(one_cpu_a_core()),
            threads=len(cpus),
            system=f"{platform.system()} {platform.release()} {platform.machine()}",
        )

    def __str__(self) -> str:
        return f"{self.processor}, {self.cores} cores, {self.threads} threads; {self.system}"

    def binding(self, ranks: int) -> str:
        """What each rank is tied to, in the word that Open MPI and MPICH both use."""
        if ranks <= self.cores:
            return "core"
        return "hwthread" if ranks <= self.threads else "none"


@contextlib.contextmanager
def confined(cores: int | None) -> Iterator[None]:
    """Keeps this process, and those that it starts meanwhile, on at most so many cores."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, one_cpu_a_core()[:cores] if cores else before)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def one_cpu_a_core() -> list[int]:
    descending = sorted(os.sched_getaffinity(0), reverse=True)
    return sorted({siblings(cpu): cpu for cpu in descending}.values())


def siblings(cpu: int) -> str:
    try:
        return Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(cpu)
