"""Who races, and how each is launched to do its best on one transport."""

from __future__ import annotations

import os
import platform
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from .case import HALF_TYPES, Case
from .host import one_cpu_a_core


@dataclass(frozen=True)
class Course:
    transport: str
    # "core", "hwthread", or "none" when ranks outnumber CPUs.
    binding: str

    @property
    def crowded(self) -> bool:
        return self.binding == "none"


# A launcher's arguments before `-n`, and its environment.
Launch = tuple[list[str], dict[str, str]]


@dataclass(frozen=True)
class Contender:
    name: str
    library: str
    launch: Callable[[Course, Path], Launch]
    buffers: str = "private"
    shm_only: bool = False
    type: str = "f32"

    @property
    def is_ours(self) -> bool:
        return self.library == "ringfold"

    @property
    def is_bare(self) -> bool:
        return self.library == "bare"

    @property
    def is_peer(self) -> bool:
        return not (self.is_ours or self.is_bare)

    def is_invited(self, case: Case, course: Course) -> bool:
        """Whether it is raced, or reported as absent, when nobody has asked for it by name."""
        if case.types:
            return self.name == "ringfold" or self.type in case.types
        return self.type == "f32" and not (self.is_bare and self.excuse(case, course))

    def excuse(self, case: Case, course: Course) -> str | None:
        """Why it cannot take part, if so."""
        if self.shm_only and case.transport != "shm":
            return "races in shared memory only"
        if self.is_bare and (case.operation != "allreduce" or case.ranks != 2 or course.crowded):
            return "makes only an allreduce of 2 ranks on 2 CPUs"
        if self.type != "f32" and self.type not in case.types:
            return f"races only with --types {self.type}"
        if case.types and not self.is_invited(case, course):
            return "has no part in a race of ringfold's types"
        if self.buffers != "private" and case.operation == "barrier":
            return "differs only in its buffers, and a barrier has none"
        if self.library == "intel-mpi" and platform.machine() != "x86_64":
            return "exists for x86-64 only"
        return None


def ringfold(course: Course, _prefix: Path) -> Launch:
    return ["run", "--no-label"], {"RINGFOLD_TRANSPORT": course.transport}


def bare(_course: Course, _prefix: Path) -> Launch:
    cpus = one_cpu_a_core()
    if len(cpus) < 2:
        cpus = sorted(os.sched_getaffinity(0))
    return [], {"BARE_CPUS": f"{cpus[0]},{cpus[1]}"}


def ucx_environment(course: Course) -> dict[str, str]:
    if course.transport == "shm":
        return {"UCX_TLS": "sm,self"}
    return {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo"}


def open_mpi(course: Course, **parameters: str) -> list[str]:
    arguments = ["--allow-run-as-root", "--bind-to", course.binding]
    if course.binding == "hwthread":
        arguments.append("--use-hwthread-cpus")
    if course.crowded:
        arguments.append("--oversubscribe")
        parameters["mpi_yield_when_idle"] = "1"
    parameters["btl"] = "sm,self" if course.transport == "shm" else "tcp,self"
    parameters["btl_tcp_if_include"] = "lo"
    return arguments + [word for pair in parameters.items() for word in ("--mca", *pair)]


def open_mpi_ob1(course: Course, _prefix: Path) -> Launch:
    return open_mpi(course, pml="ob1"), {}


def open_mpi_ucx(course: Course, _prefix: Path) -> Launch:
    # Without "any", Open MPI declines UCX on a host that has no RDMA device.
    arguments = open_mpi(course, pml="ucx", pml_ucx_tls="any", pml_ucx_devices="any")
    return arguments, ucx_environment(course)


def mpich(course: Course, _prefix: Path) -> Launch:
    env = ucx_environment(course)
    if course.transport == "tcp":
        env["MPIR_CVAR_NOLOCAL"] = "1"
    if course.crowded:
        # With its default count of idle polls, it still spins away whole time slices.
        env["MPIR_CVAR_CH4_PROGRESS_THROTTLE"] = "1"
        env["MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT"] = "1"
    return ["-localhost", "127.0.0.1", "-bind-to", course.binding], env


def intel_mpi(course: Course, prefix: Path) -> Launch:
    env = {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "I_MPI_ROOT": str(prefix),
        "I_MPI_FABRICS": "shm",
        "I_MPI_PIN": "0" if course.crowded else "1",
    }
    if course.crowded:
        env |= {"I_MPI_THREAD_YIELD": "2", "I_MPI_SPIN_COUNT": "1"}
    return ["-localhost", "127.0.0.1"], env


CONTENDERS = [
    Contender("ringfold", "ringfold", ringfold),
    Contender("ringfold-alloc", "ringfold", ringfold, buffers="allocated", shm_only=True),
    Contender("openmpi-ob1", "openmpi", open_mpi_ob1),
    Contender("openmpi-ucx", "openmpi", open_mpi_ucx),
    Contender("mpich", "mpich", mpich),
    # Whatever fabric it is given, it reduces through shared memory within a host.
    Contender("intel-mpi", "intel-mpi", intel_mpi, shm_only=True),
    Contender("bare", "bare", bare, shm_only=True),
    Contender("bare-alloc", "bare", bare, buffers="allocated", shm_only=True),
    *(Contender(f"ringfold-{it}", "ringfold", ringfold, type=it) for it in HALF_TYPES),
]
BY_NAME = {contender.name: contender for contender in CONTENDERS}
