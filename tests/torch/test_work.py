"""Asynchronous calls and their futures."""

import threading
import weakref
from datetime import timedelta
from typing import Any
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import await_signal, on_ranks, same, signal, total, values

import ringfold
from ringfold.torch._staging import Staging
from ringfold.torch._watcher import watcher


@on_ranks(2)
def test_a_future_completes_unwaited_while_another_group_is_stalled(rank: int) -> None:
    stalled, tensors = dist.new_group(), [values(rank, 5), values(rank, 3, 4).t()]
    if rank == 1:
        await_signal("waiting")
        dist.all_reduce(tensors[1])
        await_signal("overtaken")
        dist.all_reduce(tensors[0], group=stalled)
        return
    first = dist.all_reduce(tensors[0], group=stalled, async_op=True).get_future()
    second = dist.all_reduce(tensors[1], async_op=True).get_future()
    signal("waiting")
    same(second.then(lambda done: done.value()[0] + 1).wait(), total(2, 3, 4).t() + 1)
    assert not first.done()
    signal("overtaken")
    same(first.wait(), [total(2, 5)])


@on_ranks(2)
def test_callbacks_run_in_order_and_may_wait_for_calls_of_their_own(rank: int) -> None:
    inner = dist.new_group()

    def again(done: Any) -> Any:
        return dist.all_reduce(done.value()[0], group=inner, async_op=True).get_future().wait()[0]

    # Each rank's callbacks are all attached before the other lets the first call end.
    for waiter in range(2):
        if rank != waiter:
            await_signal(f"attached {waiter}")
        tensors = [values(rank, count) for count in range(1, 30)]
        works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
        if rank == waiter:
            futures = [work.get_future().then(again) for work in works]
            signal(f"attached {waiter}")
            torch.futures.wait_all(futures)
        else:
            for work in works:
                dist.all_reduce(work.result()[0], group=inner)
        same(tensors, [2 * total(2, count) for count in range(1, 30)])


@on_ranks(2)
def test_a_future_that_a_program_takes_in_a_backward_pass_outlives_it(rank: int) -> None:
    if rank == 1:
        await_signal("returned")
    weight, tensor, futures = torch.ones(1, requires_grad=True), values(rank, 3), []
    weight.register_hook(
        lambda _: futures.append(dist.all_reduce(tensor, async_op=True).get_future())
    )
    weight.sum().backward()
    signal("returned")
    same(futures[0].wait(), [total(2, 3)])


@on_ranks(2)
def test_a_wait_that_runs_out_leaves_the_call_going(rank: int) -> None:
    if rank == 1:
        await_signal("ran out")
    work = dist.all_reduce(tensor := values(rank, 7), async_op=True)
    if rank == 0:
        with pytest.raises(ringfold.TimeoutError, match="goes on"):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed()
        signal("ran out")
    assert work.wait(timedelta(minutes=1)) and work.is_completed() and work.is_success()
    same([tensor, *work.result(), *work.get_future().value()], [total(2, 7)] * 3)


@on_ranks(2)
def test_a_call_keeps_its_memory_until_it_ends_and_no_longer(rank: int) -> None:
    count = 1 << 20
    if rank == 1:
        await_signal("dropped")
        dist.all_reduce(tensor := values(1, count))
        same(tensor, total(2, count))
    else:
        dist.all_reduce(values(0, count), async_op=True)
        bystander = torch.full([count], -1.0)
        signal("dropped")
    tensor = values(rank, 9)
    storage = weakref.ref(tensor.untyped_storage())
    dist.all_reduce(tensor, async_op=True).wait()
    del tensor
    assert storage() is None
    assert rank == 1 or bystander.eq(-1).all()


@on_ranks(2)
def test_threads_can_each_call_a_group_of_their_own(rank: int) -> None:
    tensors = [values(rank, count).double() for count in (3, 1000, 70_000)]

    def work(tensor: torch.Tensor, group: dist.ProcessGroup) -> None:
        for _ in range(10):
            dist.all_reduce(tensor, group=group)
            dist.all_reduce(tensor, group=group, async_op=True).get_future().wait()

    threads = [threading.Thread(target=work, args=(it, dist.new_group())) for it in tensors]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    same(tensors, [total(2, len(it)).double() * 2**19 for it in tensors])


@on_ranks(2)
def test_destroying_a_group_lets_its_last_calls_finish(rank: int) -> None:
    tensor, letter = values(rank, 1 << 20), values(rank, 1 << 20)
    if rank == 0:
        dist.broadcast(tensor, 0, async_op=True)
        dist.isend(letter, 1)
        signal("leaving")
    else:
        await_signal("leaving")
        dist.broadcast(tensor, 0)
        dist.recv(letter, 0)
        same([tensor, letter], [values(0, 1 << 20)] * 2)


@on_ranks(2)
def test_a_callback_may_wait_for_the_future_of_a_later_call(rank: int) -> None:
    if rank == 1:
        await_signal("attached")
    first, second = (dist.all_reduce(values(rank, n), async_op=True).get_future() for n in (3, 5))
    chained = first.then(lambda _: second.wait()) if rank == 0 else second
    signal("attached")
    same(chained.wait(), [total(2, 5)])


@on_ranks(2)
def test_a_call_sees_the_copied_results_of_those_before_it(rank: int) -> None:
    watcher.stop()  # Or it might make the copies in time.
    for block in (dist.barrier, lambda: dist.all_reduce(torch.ones(1))):
        pieces = [torch.zeros(4), torch.zeros(4)]
        dist.all_gather(pieces, values(rank, 4), async_op=True)
        block()
        same(pieces, [values(0, 4), values(1, 4)])
    tensor = values(rank, 3, 4)
    dist.all_reduce(tensor.t(), async_op=True)
    dist.all_reduce(tensor.t(), async_op=True)
    dist.all_reduce(tensor, async_op=True)
    dist.all_reduce(tensor.t())
    same(tensor, 8 * total(2, 3, 4))


@on_ranks(2)
def test_calls_on_separate_parts_of_a_tensor_start_without_waiting(rank: int) -> None:
    if rank == 1:
        await_signal("started")
    tensor = values(rank, 4, 3)
    works = [dist.all_reduce(half.t(), async_op=True) for half in tensor.chunk(2)]
    signal("started")
    assert all(work.wait() for work in works)
    same(tensor, total(2, 4, 3))


@on_ranks(1)
def test_a_tensor_that_dies_with_one_gradient_set_frees_another(rank: int) -> None:
    with ringfold.init() as group:
        inner, outer = (group.gradient_set([("bias", 4, "float32")]) for _ in range(2))
        outer[0].attach(torch.from_dlpack(inner[0].data))
        tensor, sets = torch.from_dlpack(outer[0].data), [weakref.ref(inner), weakref.ref(outer)]
        del inner, tensor, outer
        assert [it() for it in sets] == [None, None]


@on_ranks(1)
def test_a_work_that_raises_does_not_stop_the_futures_of_others(rank: int) -> None:
    fail = mock.Mock(side_effect=KeyError)
    watcher.watch(mock.Mock(_has_ended=fail, is_completed=fail))
    with mock.patch.object(Staging, "finish", side_effect=MemoryError("no room")):
        future = dist.all_reduce(values(0, 3, 4).t(), async_op=True).get_future()
        with pytest.raises(Exception, match="no room"):
            future.wait()
    same(dist.all_reduce(values(0, 4), async_op=True).get_future().wait(), [values(0, 4)])
