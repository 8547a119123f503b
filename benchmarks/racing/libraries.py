"""Installs or builds each library, and compiles the driver against it."""

from __future__ import annotations

import fcntl
import functools
import json
import os
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .process import RaceError, run, say

ROOT = Path(__file__).resolve().parents[2]
DRIVER = ROOT / "benchmarks/driver"
DRIVER_SOURCES = [DRIVER / "driver.c", DRIVER / "step.c"]


@dataclass(frozen=True)
class Library:
    version: str
    # None if the driver starts its own ranks.
    launcher: Path | None
    driver: Path


def prepare(name: str, build_dir: Path | None, scratch: Path) -> Library:
    driver = scratch / name
    if name == "ringfold":
        built = ringfold_folder(build_dir)
        compile_driver(driver, "ringfold", ROOT / "api/include", built)
        return Library(run([built / "ringfold", "--version"]).strip(), built / "ringfold", driver)

    if name == "bare":
        # Only the loops are tuned: the driver around them is built as it is for the others.
        loops = scratch / "bare.o"
        compile_c(loops, ["-O3", "-march=native", "-c", DRIVER / "with_bare.c"])
        compile_c(driver, [*DRIVER_SOURCES, loops])
        return Library("bare loops at -O3 -march=native", None, driver)

    if name == "intel-mpi":
        prefix = cached(name, install_intel_mpi)
        version = "Intel MPI " + found_version(prefix, "lib/*/*/impi_rt-*.dist-info")
    else:
        prefix = cached(name, lambda prefix: install_from_conda(name, prefix))
        title = {"openmpi": "Open MPI", "mpich": "MPICH"}[name]
        own, ucx = (found_version(prefix, f"conda-meta/{it}-[0-9]*.json") for it in (name, "ucx"))
        version = f"{title} {own} with UCX {ucx}"
    compile_driver(driver, "mpi", prefix / "include", prefix / "lib")
    return Library(version, prefix / "bin/mpiexec", driver)


def ringfold_folder(build_dir: Path | None) -> Path:
    built = build_dir.resolve() if build_dir else build_ringfold()
    if not all((built / file).is_file() for file in ("ringfold", "libringfold.so")):
        raise RaceError(f"{built} does not hold both ringfold and libringfold.so")
    return built


def tensor_bytes(model: str, build_dir: Path | None) -> list[int]:
    listing = run([ringfold_folder(build_dir) / "ringfold", "bench", "model", model, "--list"])
    return [int(line.split()[-1]) for line in listing.splitlines()]


@functools.cache
def build_ringfold() -> Path:
    say("building ringfold")
    run(["cargo", "build", "--release"], cwd=ROOT)
    metadata = run(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=ROOT)
    return Path(json.loads(metadata)["target_directory"]) / "release"


def compile_driver(output: Path, library: str, include: Path, lib: Path) -> None:
    sources = [*DRIVER_SOURCES, DRIVER / f"with_{library}.c"]
    # An old-style rpath wins over LD_LIBRARY_PATH, where a cluster keeps another MPI.
    link = [f"-L{lib}", f"-Wl,--disable-new-dtags,-rpath,{lib}", f"-l{library}"]
    compile_c(output, [f"-I{include}", *sources, *link])


def compile_c(output: Path, arguments: Sequence[str | Path]) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    run([*compiler, "-std=c11", "-O2", *arguments, "-o", output])


def cached(name: str, install: Callable[[Path], None]) -> Path:
    """Prefixes cannot be moved into place, so a marker tells a whole one from a broken one."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "ringfold"
    prefix = cache / name
    marker = prefix / ".installed"
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / f"{name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not marker.exists():
                say(f"installing {name} in {prefix}")
                shutil.rmtree(prefix, ignore_errors=True)
                install(prefix)
                marker.touch()
    except OSError as error:
        raise RaceError(f"cannot install {name}: {error}") from error
    return prefix


def install_from_conda(package: str, prefix: Path) -> None:
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if conda is None:
        raise RaceError(
            f"installing {package} needs micromamba, mamba or conda on PATH; micromamba is a "
            "single file, from the mamba-org/micromamba-releases project or your package manager"
        )
    channel = ["--override-channels", "-c", "conda-forge"]
    run([conda, "create", "-y", "-p", prefix, *channel, package, "ucx"])


def install_intel_mpi(prefix: Path) -> None:
    run([sys.executable, "-m", "venv", prefix])
    run([prefix / "bin/python", "-m", "pip", "install", "impi-rt", "impi-devel"])


def found_version(prefix: Path, pattern: str) -> str:
    """Both package managers name their records NAME-VERSION, and then something else."""
    return next((record.stem.split("-")[1] for record in prefix.glob(pattern)), "unknown")
