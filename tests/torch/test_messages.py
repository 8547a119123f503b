"""Point to point."""

import threading
from datetime import timedelta
from typing import Any
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from ranks import await_signal, on_ranks, same, signal, total, values

import ringfold
from ringfold.torch._watcher import poll

# More than any link holds, so that a send waits for its receive.
LARGE = 1 << 21


@on_ranks(2)
def test_messages_match_by_tag_and_keep_their_order_within_one(rank: int) -> None:
    shapes = [(LARGE,), (3, 4), (), (0,), (3, 4)]
    letters, tags = [values(seed, *it) for seed, it in enumerate(shapes)], [5, 6, 7, 8, 6]
    if rank == 0:
        for letter, tag in zip(letters, tags, strict=True):
            dist.send(letter, 1, tag=tag)
        return
    for index in (3, 1, 4, 2, 0):
        room = torch.empty(4, 3).t() if index == 4 else torch.empty(shapes[index])
        assert dist.recv(room, 0, tag=tags[index]) == 0
        same(room, letters[index])


@on_ranks(3)
def test_a_receive_from_anyone_names_the_sender_and_outlasts_a_rank_that_left(rank: int) -> None:
    if rank == 0:
        for sender in (1, 2):
            room = torch.empty(5)
            assert dist.recv(room) == sender
            same(room, values(sender, 5))
        return
    if rank == 2:
        await_signal("left")
    dist.send(values(rank, 5), 0)
    store = dist.distributed_c10d._get_default_store()
    dist.destroy_process_group()
    store.set("left", "")


@on_ranks(2)
def test_a_receive_goes_on_while_its_rank_is_in_a_collective(rank: int) -> None:
    letter = values(rank, LARGE)
    if rank == 0:
        work = dist.irecv(letter, 1)
        signal("posted")
    else:
        await_signal("posted")
        dist.send(letter, 0)
    dist.all_reduce(tensor := values(rank, 4))
    if rank == 0:
        assert work is not None and work.wait()
    same([letter, tensor], [values(1, LARGE), total(2, 4)])


@on_ranks(3)
def test_a_batch_passes_large_tensors_round_a_ring(rank: int) -> None:
    room, before = torch.empty(LARGE), (rank - 1) % 3
    batch = [
        dist.P2POp(dist.isend, values(rank, LARGE), (rank + 1) % 3),
        dist.P2POp(dist.irecv, room, before),
    ]
    assert all(work.wait() for work in dist.batch_isend_irecv(batch))
    same(room, values(before, LARGE))


@on_ranks(2)
def test_a_message_of_the_wrong_size_or_type_fails_only_its_receive(rank: int) -> None:
    with pytest.raises(ringfold.InvalidArgumentError, match="itself"):
        dist.isend(torch.ones(1), rank)
    with pytest.raises(ringfold.InvalidArgumentError, match="dense"):
        dist.isend(torch.eye(2).to_sparse(), 1 - rank)
    if rank == 0:
        for _ in range(3):
            dist.send(values(0, 4), 1)
        return
    for room in (torch.zeros(3), torch.zeros(4, dtype=torch.int32)):
        with pytest.raises(ringfold.MismatchError, match=r"rank 0 sent 4 of torch\.float32"):
            dist.recv(room, 0)
        assert not room.any()
    dist.recv(room := torch.zeros(4), 0)
    same(room, values(0, 4))


@on_ranks(2)
def test_a_receive_that_nothing_matches_times_out(rank: int) -> None:
    groups = [dist.new_group(timeout=timedelta(milliseconds=100)) for _ in range(2)]
    if rank == 0:
        with pytest.raises(ringfold.TimeoutError, match="no rank sent anything with tag 3"):
            dist.recv(torch.empty(1), group=groups[0], tag=3)
        for group in groups:
            with pytest.raises(ringfold.TimeoutError, match="rank 1") as caught:
                dist.recv(torch.empty(1), 1, group)
            assert caught.value.rank == 1
    dist.barrier()


@on_ranks(2)
def test_a_receive_that_another_thread_matched_waits_for_no_later_message(rank: int) -> None:
    if rank == 1:
        for tag in range(2):
            await_signal(f"send {tag}")
            dist.send(values(tag, 4), 0, tag=tag)
        return
    rooms = [torch.empty(4), torch.empty(4)]
    works: list[Any] = [dist.irecv(room, 1, tag=tag) for tag, room in enumerate(rooms)]
    mailbox = works[0]._receive.mailbox
    expected = mailbox.expected

    def late(receive: Any) -> Any:
        signal("send 0")
        poll(lambda: receive.sender is not None and not works[1].is_completed())
        return expected(receive)

    with mock.patch.object(mailbox, "expected", late):
        works[0].wait()
    signal("send 1")
    works[1].wait()
    same(rooms, [values(0, 4), values(1, 4)])


@on_ranks(2)
def test_a_subgroups_first_message_passes_a_thread_in_a_collective(rank: int) -> None:
    group = dist.new_group()
    if rank == 1:
        dist.recv(room := torch.empty(4), 0, group)
        same(room, values(0, 4))
        dist.barrier(group)
        return
    thread = threading.Thread(target=dist.barrier, args=(group,))
    thread.start()
    thread.join(0.1)
    dist.send(values(0, 4), 1, group)
    thread.join()
