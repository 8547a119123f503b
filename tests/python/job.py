"""Runs a test's body in real processes, one a rank."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import sysconfig
import textwrap
import time
import traceback
import uuid
from pathlib import Path

import numpy as np
import pytest

import ringfold

PATIENCE = 60
COMMAND = Path(sysconfig.get_path("scripts"), "ringfold")
FORK = multiprocessing.get_context("fork")


def meeting():
    """Settings for a group that no other test shares."""
    return {"coordinator": f"unix:test-{uuid.uuid4()}", "secret": "test", "timeout": PATIENCE}


def run(size, body, *, killed=(), hosts=1, **settings):
    """Every rank must return from `body(group)`, except that those in `killed` must be killed."""
    settings = meeting() | settings

    def main(rank):
        group = ringfold.init(rank=rank, size=size, shm_domain=f"host{rank % hosts}", **settings)
        # A crash, a recovery or a failed send would fail the `init` of a rank that is behind.
        formed.wait(PATIENCE)
        body(group)
        # A rank that left early would fail the calls of those that are behind it.
        finished.wait(PATIENCE)

    formed, finished = FORK.Barrier(size), FORK.Barrier(size - len(killed))
    codes = fork(size, main, on_failure=lambda: (formed.abort(), finished.abort()))
    assert codes == [-signal.SIGKILL if rank in killed else 0 for rank in range(size)]


def fork(count, main, on_failure=lambda: None):
    """The exit codes of so many processes, each of which runs `main(index)`."""

    def guarded(index):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            main(index)
        except BaseException:
            traceback.print_exc()
            on_failure()
            sys.exit(1)

    processes = [FORK.Process(target=guarded, args=[index]) for index in range(count)]
    for process in processes:
        process.start()
    deadline = time.monotonic() + PATIENCE
    for process in processes:
        process.join(max(0, deadline - time.monotonic()))
    codes = [process.exitcode for process in processes]
    for process in processes:
        process.kill()
        process.join()
    return codes


def ranks(size, **options):
    """Makes a test of a function that takes a group."""

    def decorate(body):
        return lambda: run(size, body, **options)

    return decorate


def script(source, *launcher_options):
    """The output of a new interpreter, or of a job of them, which must exit cleanly."""
    launcher = [COMMAND, "run", *launcher_options, "--"] if launcher_options else []
    command = [*launcher, sys.executable, "-c", textwrap.dedent(source)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, check=True)


def values(rank, shape, dtype=np.float32):
    """Whole numbers whose sums are exact in any type, and differ by rank and by element."""
    return np.random.default_rng(rank).integers(0, 40, shape).astype(dtype)


def total(size, shape, dtype=np.float32):
    return sum(values(rank, shape, np.int64) for rank in range(size)).astype(dtype)


def same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


@contextlib.contextmanager
def raises(kind, text=None, rank=...):
    with pytest.raises(kind, match=text) as caught:
        yield caught
    assert rank is ... or caught.value.rank == rank


class OnlyDLPack:
    """An array of a framework that has no buffer protocol."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


class OldDLPack(OnlyDLPack):
    """One from before DLPack had versions."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()
