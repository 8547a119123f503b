"""Runs a test on real ranks. They are forked, since importing PyTorch takes seconds."""

from __future__ import annotations

import functools
import inspect
import multiprocessing
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Mapping
from datetime import timedelta
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
import torch._dynamo  # DDP and the optimizers would import it on every rank.
import torch.distributed as dist

# In seconds. Only a test that hangs gets near it.
PATIENCE = 120

Test = Callable[..., None]


def on_ranks(
    size: int, *, backend: str | None = "ringfold", exits: Mapping[int, int] = {}
) -> Callable[[Test], Test]:
    """The test's first argument is its rank. With no backend, the second is a store's path."""

    def decorate(test: Test) -> Test:
        @functools.wraps(test)
        def run(**arguments: Any) -> None:
            with tempfile.TemporaryDirectory() as folder:
                body = functools.partial(_live, test, size, backend, f"{folder}/store", arguments)
                _supervise(body, size, exits)

        parameters = list(inspect.signature(test).parameters.values())[1 if backend else 2 :]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        return run

    return decorate


def _live(
    test: Test,
    size: int,
    backend: str | None,
    store: str,
    arguments: dict[str, Any],
    rank: int,
    report: Connection,
) -> None:
    try:
        torch.set_num_threads(1)
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        if backend is None:
            return test(rank, store, **arguments)
        join(backend, store, rank, size)
        test(rank, **arguments)
        if dist.is_initialized():
            dist.destroy_process_group()
    except BaseException:
        report.send(f"on rank {rank}: {traceback.format_exc()}")


def _supervise(
    body: Callable[[int, Connection], None], size: int, exits: Mapping[int, int]
) -> None:
    context = multiprocessing.get_context("fork")
    reports, report = context.Pipe(duplex=False)
    ranks = [context.Process(target=body, args=(rank, report)) for rank in range(size)]
    deadline = time.monotonic() + PATIENCE
    for process in ranks:
        process.start()
    try:
        while not reports.poll() and (alive := [it.sentinel for it in ranks if it.is_alive()]):
            assert wait([reports, *alive], deadline - time.monotonic()), "the ranks hang"
        if reports.poll():
            raise AssertionError(reports.recv())
        assert [it.exitcode for it in ranks] == [exits.get(rank, 0) for rank in range(size)]
    finally:
        for process in ranks:
            process.kill()
            process.join()


def join(backend: str, store: str, rank: int, size: int, seconds: float = PATIENCE) -> None:
    timeout = timedelta(seconds=seconds)
    dist.init_process_group(backend, f"file://{store}", timeout, world_size=size, rank=rank)


def signal(name: str) -> None:
    """Tells other ranks something, with no call of the backend's."""
    dist.distributed_c10d._get_default_store().set(name, "")


def await_signal(name: str) -> None:
    dist.distributed_c10d._get_default_store().wait([name])


def values(rank: int, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Seeded by the rank. They are whole and small, so every type reduces them exactly."""
    generator = torch.Generator().manual_seed(rank)
    bound = 2 if dtype is torch.bool else 7 if dtype.itemsize < 4 else 200
    whole = torch.randint(0, bound, shape, generator=generator)
    if dtype.is_complex:
        return (whole + 1j * torch.randint(0, bound, shape, generator=generator)).to(dtype)
    return whole.to(dtype)


def total(size: int, *shape: int, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    return torch.stack([values(rank, *shape, dtype=dtype) for rank in range(size)]).sum(0)


def same(actual: object, expected: object) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
