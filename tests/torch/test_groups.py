"""Forming groups and subgroups."""

import itertools
import os
import secrets
import signal
import threading
from datetime import timedelta
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import join, on_ranks, same, total, values

import ringfold
from ringfold.torch._sessions import _groups


def _status(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


@on_ranks(3)
def test_hundreds_of_subgroups_cost_no_threads_and_no_rings(rank: int) -> None:
    dist.all_reduce(torch.ones(1 << 18), async_op=True).get_future().wait()
    shared_kib, threads = _status("RssShmem"), _status("Threads")
    memberships = list(itertools.islice(itertools.cycle([[0, 1], [1, 2], [0, 1, 2], [2]]), 400))
    groups = [dist.new_group(ranks) for ranks in memberships]
    ours = [seed for seed, ranks in enumerate(memberships) if rank in ranks]

    def sum_at_once(seeds: list[int]) -> None:
        works = {
            seed: dist.all_reduce(values(rank + seed, 20_000), group=groups[seed], async_op=True)
            for seed in seeds
        }
        for seed, future in [(seed, work.get_future()) for seed, work in works.items()]:
            same(future.wait(), [sum(values(peer + seed, 20_000) for peer in memberships[seed])])

    for seed in ours:
        sum_at_once([seed])
    # A ring of its own would be 1 MiB a group.
    assert _status("RssShmem") - shared_kib < 128 * len(ours)
    sum_at_once(ours)
    assert threading.active_count() <= 2 and _status("Threads") <= threads + 1


@on_ranks(3)
def test_destroying_one_subgroup_leaves_the_rest_working(rank: int) -> None:
    for _ in range(3):
        group = dist.new_group([0, 2], use_local_synchronization=True)
        if rank != 1:
            dist.broadcast(tensor := values(rank, 4), 2, group)
            dist.send(tensor, 0, group) if rank == 2 else dist.recv(tensor, 2, group)
            same(tensor, values(2, 4))
            dist.destroy_process_group(group)
    dist.all_reduce(tensor := values(rank, 4))
    same(tensor, total(3, 4))


@on_ranks(3, backend="gloo")
def test_groups_form_beside_another_default_backend(rank: int) -> None:
    memberships = [[1, 2], [0, 1, 2], [0, 2], [1]]
    groups = [dist.new_group(ranks, backend="ringfold") for ranks in memberships]
    for ranks, group in zip(memberships, groups, strict=True):
        if rank in ranks:
            dist.all_reduce(tensor := values(rank, 4), group=group)
            same(tensor, sum(values(peer, 4) for peer in ranks))
            dist.destroy_process_group(group)


@on_ranks(3, backend="gloo")
def test_a_group_forms_again_while_a_smaller_one_outlives_it(rank: int) -> None:
    whole, pair = (dist.new_group(ranks, backend="ringfold") for ranks in ([0, 1, 2], [0, 1]))
    dist.barrier(whole)
    dist.destroy_process_group(whole)
    dist.all_reduce(tensor := values(rank, 4), group=dist.new_group(backend="ringfold"))
    same(tensor, total(3, 4))
    if rank < 2:
        dist.all_reduce(tensor := values(rank, 4), group=pair)
        same(tensor, total(2, 4))


@on_ranks(2, backend=None)
def test_what_earlier_attempts_left_in_the_store_is_ignored(rank: int, path: str) -> None:
    store = dist.FileStore(path, -1)
    for lone in range(2):
        if rank == lone:
            with pytest.raises(ringfold.TimeoutError, match=f"rank {1 - rank} did not join"):
                timeout = timedelta(milliseconds=50)
                dist.init_process_group("ringfold", None, timeout, 2, rank, store)
            # As a restart would.
            dist.distributed_c10d._world.group_count = 0
            store.set(f"failed {lone}", "")
        store.wait([f"failed {lone}"])
        dist.init_process_group("ringfold", store=store, rank=rank, world_size=2)
        dist.all_reduce(tensor := values(rank, 4))
        same(tensor, total(2, 4))
        dist.destroy_process_group()


@on_ranks(2, backend=None)
def test_a_job_on_one_host_needs_no_home_and_listens_on_no_network(rank: int, path: str) -> None:
    os.environ["HOME"] = f"{path}-home"
    join("ringfold", path, rank, 2)
    dist.barrier()
    ours = {str(it.readlink()) for it in Path("/proc/self/fd").iterdir() if it.is_symlink()}
    tables = [it for it in (Path("/proc/net/tcp"), Path("/proc/net/tcp6")) if it.exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
    listeners = [row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in ours]
    assert [it for it in listeners if not it.startswith(("0100007F:", f"{1 << 24:032X}:"))] == []
    assert not Path.home().exists()


@pytest.mark.parametrize("secret", [secrets.token_hex()], ids=["random"])
@on_ranks(2, backend=None)
def test_the_users_own_secret_is_used_and_never_stored(rank: int, path: str, secret: str) -> None:
    os.environ["RINGFOLD_SECRET"] = secret
    join("ringfold", path, rank, 2)
    assert secret.encode() not in Path(path).read_bytes()
    dist.barrier()
    dist.destroy_process_group()

    os.environ["RINGFOLD_SECRET"] = f"{secret}{rank}"
    with pytest.raises(ringfold.Error, match="different secret" if rank == 1 else "1"):
        join("ringfold", f"{path}-2", rank, 2, seconds=3)


@on_ranks(1)
def test_a_job_of_one_rank_works(rank: int) -> None:
    dist.all_reduce(tensor := values(0, 4), dist.ReduceOp.AVG, async_op=True).get_future().wait()
    dist.all_gather_single(whole := torch.empty(4), tensor, dist.new_group())
    same(whole, values(0, 4))


@on_ranks(2)
def test_a_signals_handler_can_abort_a_group_during_its_call(rank: int) -> None:
    group = dist.new_group()
    if rank == 0:
        signal.signal(signal.SIGALRM, lambda *_: group.abort())
        signal.setitimer(signal.ITIMER_REAL, 0.2)
        with pytest.raises(ringfold.AbortedError):
            dist.barrier(group)
        assert group not in _groups()
    dist.barrier()
