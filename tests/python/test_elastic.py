"""Losses and changes of size."""

import contextlib
import os
import signal
import stat
from pathlib import Path

import numpy as np
from job import PATIENCE, die, raises, ranks, same, script, values

import ringfold


@ranks(3, killed=[1])
def test_survivors_name_the_dead_and_go_on_from_the_most_advanced(group):
    first_rank = group.rank
    with raises(ringfold.PeerLostError, rank=1):
        group.barrier()
        if first_rank == 1:
            die()
        group.allreduce(np.ones(9))
    change = group.recover()
    assert (change.epoch, change.changed, change.detached) == (2, True, False)
    assert (group.rank, group.size, group.epoch) == (first_rank // 2, 2, 2)
    state = [values(first_rank, (3, 4)).copy("CF"[group.rank]), values(first_rank, 5, bool)]
    progress, change = group.sync_state(10 * first_rank, state)
    assert (progress, change.changed) == (20, False)
    same(state[0], values(2, (3, 4)))
    same(state[1], values(2, 5, bool))


@ranks(4, killed=[2], liveness="1h")
def test_survivors_go_on_before_the_sockets_of_the_dead_have_closed(group):
    holder = 0
    if group.rank == 2:
        # It stands for a kernel that is slow to free memory. No fork handler runs for it.
        for fd in [int(it.name) for it in Path("/proc/self/fd").iterdir()]:
            with contextlib.suppress(OSError):
                if stat.S_ISSOCK(os.fstat(fd).st_mode):
                    os.set_inheritable(fd, True)
        holder = os.posix_spawnp("sleep", ["sleep", str(PATIENCE)], os.environ)
    holder = group.allreduce(holder)
    with raises(ringfold.PeerLostError, "crashed or was killed", rank=2):
        group.barrier()
        if group.rank == 2:
            die()
        group.barrier()
    group.recover()
    # The holder may still be starting, with files that come and go.
    sockets = [fd for fd in Path(f"/proc/{holder}/fd").iterdir() if fd.is_socket()]
    assert group.allreduce(1) == 3
    if group.rank == 0:
        os.kill(holder, signal.SIGKILL)
    assert len(sockets) >= 4


def test_a_job_grows_and_shrinks_with_its_state():
    source = """
        import array, ringfold
        group = ringfold.init()
        step, sizes, stale = 0, array.array("q", [0] * 3), True
        while step < 3 and not group.is_detached:
            if stale:
                step, _ = group.sync_state(step, [sizes])
            sizes[step] = group.allreduce(1)
            step += 1
            if step == 1:
                stale = group.resize(3).changed
            elif step == 2:
                group.propose(2)
                while not (stale := group.update().changed):
                    pass
        try:
            print(group.allreduce(1), list(sizes))
        except ringfold.DetachedError:
            print("detached", list(sizes))
    """
    output = script(source, "-n", "1", "--min", "1", "--max", "3").stdout
    assert (output.count("2 [1, 3, 2]"), output.count("detached [1, 3, 0]")) == (2, 1)
