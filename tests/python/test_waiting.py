"""Threads, requests, signals, forks and exits."""

import contextlib
import gc
import os
import signal
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from job import (
    FORK,
    PATIENCE,
    eventually,
    fork,
    meeting,
    raises,
    ranks,
    run,
    same,
    script,
    total,
    values,
)

import ringfold


def signal_during_wait(number):
    """Sends this process a signal, but not before this thread has let go of the GIL to wait."""
    is_due = threading.Event()

    def send():
        is_due.wait()
        time.sleep(0.1)
        os.kill(os.getpid(), number)

    sys.setswitchinterval(PATIENCE)
    threading.Thread(target=send).start()
    is_due.set()


@contextlib.contextmanager
def interrupted():
    """The block must wait until Ctrl-C ends it."""
    with raises(KeyboardInterrupt):
        signal_during_wait(signal.SIGINT)
        yield


def in_step(body, size=2):
    """For ranks that also meet outside the group: `body(group, meet)`."""
    barrier = FORK.Barrier(size)
    run(size, lambda group: body(group, lambda: barrier.wait(PATIENCE)))


def test_other_threads_run_during_a_wait():
    def body(group, meet):
        if group.rank == 0:
            threading.Timer(0.05, meet).start()
        else:
            meet()
        assert group.allreduce(1) == 2

    in_step(body)


@ranks(2)
def test_threads_take_turns_at_a_group_and_share_requests(group):
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: group.allreduce(group.rank + 1), range(200))) == {3}
        requests = [group.allreduce(values(group.rank, (n, 9)).T, wait=False) for n in range(20)]
        results = list(pool.map(ringfold.Request.wait, 2 * requests[::-1]))
    for n, result in enumerate(results[:19:-1]):
        same(result, total(2, (n, 9)).T)


def test_a_dropped_request_keeps_its_array_until_the_call_ends():
    def body(group, meet):
        data = values(group.rank, 1_000_000)
        if group.rank == 0:
            reference, request = weakref.ref(data), group.allreduce(data, wait=False)
            assert not request.test()
            del data, request
            assert reference() is not None
            meet()
            eventually(lambda: group.size and reference() is None)
        else:
            meet()
            same(group.allreduce(data), total(2, 1_000_000))

    in_step(body)


def wait_for_gradients(group):
    gradients = group.gradient_set([("bias", 4, "float32")])
    gradients[0].ready()
    gradients.wait()


WAITS = {
    "allreduce": lambda group: group.allreduce(np.ones(9)),
    "receive": lambda group: group.receive(np.ones(9), 1),
    "request": lambda group: group.barrier(wait=False).wait(),
    "objects": lambda group: group.all_gather_object("text"),
    "split": lambda group: group.split(0),
    "gradients": wait_for_gradients,
    "update": lambda group: group.update(),
    "resize": lambda group: group.resize(3),
    "recover": lambda group: group.recover(),
    "sync_state": lambda group: group.sync_state(0, [np.ones(9)]),
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait(wait):
    def body(group, meet):
        if group.rank == 0:
            with interrupted():
                WAITS[wait](group)
        meet()

    in_step(body)


def test_ctrl_c_ends_init():
    def main(_):
        with interrupted():
            ringfold.init(rank=0, size=2, **meeting())
        assert ringfold.init().size == 1

    assert fork(1, main) == [0]


def test_the_peers_hear_of_ctrl_c_and_all_can_recover():
    def body(group, meet):
        if group.rank == 0:
            with interrupted():
                group.barrier()
        meet()
        with raises(ringfold.AbortedError, rank=0):
            group.barrier()
            group.barrier()
        group.recover()
        assert group.allreduce(1) == 2

    in_step(body)


def test_a_handler_that_returns_lets_the_call_go_on():
    def body(group, meet):
        def handler(*_):
            with raises(ringfold.InvalidArgumentError, "handler"):
                group.barrier()
            doomed.clear()
            gc.collect()
            meet()

        doomed = [group.subgroup([0, 1]), group.gradient_set([("bias", 4, "float32")])]
        if group.rank == 0:
            signal.signal(signal.SIGALRM, handler)
            signal_during_wait(signal.SIGALRM)
        else:
            meet()
        assert group.allreduce(1) == 2

    in_step(body)


@pytest.mark.parametrize("end", [ringfold.Group.abort, ringfold.Group.close])
@pytest.mark.parametrize("wait", ["allreduce", "receive", "request", "gradients"])
def test_another_thread_can_end_a_call(end, wait):
    def body(group, meet):
        if group.rank == 0:
            threading.Timer(0.1, end, [group]).start()
            with raises(ringfold.Error, "abort|clos"):
                WAITS[wait](group)
        meet()

    in_step(body)


def test_a_timeout_names_the_late_rank():
    def body(group, meet):
        if group.rank == 0:
            request = group.barrier(timeout=0.1, wait=False)
            for kind in [ringfold.TimeoutError, TimeoutError]:
                with raises(kind, rank=1):
                    request.wait()
        meet()

    in_step(body)


def test_closing_fails_what_is_pending_and_what_follows():
    def body(group, meet):
        if group.rank == 0:
            with group:
                request = group.allreduce(np.ones(9), wait=False)
            with raises(ringfold.Error):
                request.wait()
            with raises(ringfold.InvalidArgumentError, "closed"):
                group.barrier()
        else:
            with raises(ringfold.PeerLostError, rank=0):
                group.receive(np.ones(9), 0)
        meet()

    in_step(body)


def test_a_forked_child_gets_errors_and_disturbs_nothing():
    def body(group, meet):
        def child(_):
            for call in [group.barrier, group.recover, held[0].wait, held[1].wait]:
                with raises(ringfold.InvalidArgumentError, "forked"):
                    call()
            group.abort()
            group.close()
            held.clear()
            assert ringfold.init().allreduce(5) == 5

        gradients, data = group.gradient_set([("bias", 4, "float32")]), values(group.rank, 9)
        if group.rank == 0:
            held = [group.allreduce(data, wait=False), gradients, group.alloc(9)]
            del gradients
            with ThreadPoolExecutor() as pool:
                blocked = pool.submit(group.allreduce, 1)
                assert fork(1, child) == [0]
                meet()
            assert blocked.result() == 2
        else:
            meet()
            group.allreduce(data)
            group.allreduce(1)
        same(data, total(2, 9))

    in_step(body)


@pytest.mark.parametrize(
    "pending",
    [
        "request = group.allreduce(data, wait=False)",
        "group.allreduce(data, wait=False)",
        "threading.Thread(target=group.allreduce, args=[data], daemon=True).start()",
        "threading.Thread(target=group.barrier(wait=False).wait, daemon=True).start()",
        "tensor = group.gradient_set([('a', 10**6, 'uint8')])[0]; tensor.attach(data); tensor.ready()",  # noqa: E501
    ],
)
def test_the_interpreter_exits_quietly_with_work_pending(pending):
    source = f"""
        import ringfold, threading
        group, data = ringfold.init(), bytearray(10**6)
        if group.rank == 0:
            {pending}
        else:
            try:
                group.receive(data, 0)
            except ringfold.PeerLostError as error:
                print("lost", error.rank)
    """
    job = script(source, "-n", "2")
    assert "lost 0" in job.stdout
    assert job.stderr == ""
