"""A failed call raises wherever the program looks for its result."""

import os
import signal as signals
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from ranks import await_signal, on_ranks, signal, values
from torch.nn.parallel import DistributedDataParallel

import ringfold
from ringfold.torch import allreduce_hook

KILLED = {1: -signals.SIGKILL}


def die() -> None:
    os.kill(os.getpid(), signals.SIGKILL)


@on_ranks(2, exits=KILLED)
def test_a_death_raises_from_waits_futures_receives_and_later_calls(rank: int) -> None:
    if rank == 1:
        await_signal("started")
        die()
    future = dist.all_reduce(values(0, 4), async_op=True).get_future()
    works = [dist.all_reduce(values(0, 4, 2).t(), async_op=True), dist.irecv(torch.empty(1))]
    signal("started")
    with pytest.raises(RuntimeError, match="rank 1"):
        future.wait()
    for work in works:
        assert work is not None
        with pytest.raises(ringfold.PeerLostError, match="rank 1") as caught:
            work.wait()
        assert caught.value.rank == 1 and work.exception() is caught.value
        assert work.is_completed() and not work.is_success()
    with pytest.raises(ringfold.PeerLostError):
        dist.all_reduce(values(0, 4))


@pytest.mark.parametrize("has_hook", [False, True])
@on_ranks(2, exits=KILLED)
def test_a_death_raises_from_ddps_backward(rank: int, has_hook: bool) -> None:
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    if has_hook:
        model.register_comm_hook(None, allreduce_hook)
    loss = model(values(rank, 2, 4)).sum()
    if rank == 1:
        await_signal("forward")
        die()
    signal("forward")
    with pytest.raises(RuntimeError, match=r"rank 1 \("):
        loss.backward()


@on_ranks(2)
def test_calls_that_differ_raise_on_every_rank(rank: int) -> None:
    with pytest.raises(ringfold.MismatchError, match=r"4 f32.*5 f32|5 f32.*4 f32"):
        dist.all_reduce(torch.ones(4 + rank))
    signal(f"raised {rank}")
    await_signal(f"raised {1 - rank}")


@on_ranks(3)
def test_a_timeout_names_the_absent_rank_and_breaks_only_its_group(rank: int) -> None:
    brief = timedelta(milliseconds=200)
    groups = [dist.new_group([0, 1], timeout=brief), dist.new_group([0, 1]), dist.new_group([0, 1])]
    calls = [
        lambda: dist.all_reduce(torch.ones(2), group=groups[0]),
        lambda: dist.barrier(groups[1], timeout=brief),
        lambda: dist.monitored_barrier(groups[2], brief),
    ]
    for call in calls if rank == 0 else []:
        with pytest.raises(ringfold.TimeoutError, match="rank 1") as caught:
            call()
        assert caught.value.rank == 1
    dist.barrier()


@on_ranks(2)
def test_an_abort_ends_the_calls_of_every_rank(rank: int) -> None:
    group = dist.new_group()
    dist.barrier(group)
    if rank == 0:
        work = dist.barrier(group, async_op=True)
        signal("started")
        with pytest.raises(ringfold.Error, match="rank 1"):
            work.wait()
    else:
        await_signal("started")
        dist.distributed_c10d._abort_process_group(group)
    dist.barrier()


@on_ranks(2)
def test_ctrl_c_interrupts_a_wait(rank: int) -> None:
    group = dist.new_group()
    if rank == 0:
        signals.signal(signals.SIGALRM, signals.default_int_handler)
        for call in (lambda: dist.recv(torch.empty(1), 1), lambda: dist.barrier(group)):
            with pytest.raises(KeyboardInterrupt):
                signals.setitimer(signals.ITIMER_REAL, 0.2)
                call()
        signal("interrupted")
    await_signal("interrupted")
