"""Every call gives what NumPy computes by itself."""

import datetime
import functools

import numpy as np
import pytest
from job import ranks, run, same, total, values

INTEGERS = [f"{sign}int{bits}" for sign in ["", "u"] for bits in [8, 16, 32, 64]]
ORACLES = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
BITWISE = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


@ranks(3)
def test_every_type_and_operation_matches_numpy(group):
    cases = [(dtype, ORACLES | BITWISE) for dtype in INTEGERS] + [("bool", BITWISE)]
    for dtype, oracles in cases + [(f"float{bits}", ORACLES) for bits in [16, 32, 64]]:
        inputs = [(values(rank, 101) % 7).astype(dtype) for rank in range(3)]
        for op, oracle in oracles.items():
            data = inputs[group.rank].copy()
            assert group.allreduce(data, op=op) is data
            same(data, functools.reduce(oracle, inputs))


@ranks(2)
def test_out_gets_a_scaled_average_and_the_input_stays(group):
    data, out = values(group.rank, 300_001), np.empty(300_001, np.float32)
    data.flags.writeable = False
    timeout = datetime.timedelta(minutes=1)
    assert group.allreduce(data, out=out, op="avg", scale=3, timeout=timeout) is out
    same(out, total(2, 300_001) * np.float32(1.5))
    same(data, values(group.rank, 300_001))


@pytest.mark.parametrize("hosts", [1, 2])
@pytest.mark.parametrize("wait", [True, False])
def test_each_further_call_puts_the_parts_in_their_places(hosts, wait):
    def body(group):
        def call(method, *arguments, **options):
            result = method(*arguments, **options, wait=wait)
            return result if wait else result.wait()

        rank, everyone = group.rank, np.stack([values(rank, (3, 5)) for rank in range(3)])
        own, empty = everyone[rank], functools.partial(np.empty, dtype=np.float32)
        assert call(group.barrier) is None
        same(call(group.broadcast, own.copy(), 2), everyone[2])
        same(call(group.reduce_scatter, own, out=empty(5), op="max"), everyone.max(0)[rank])
        same(call(group.all_gather, own, out=empty((3, 3, 5))), everyone)
        same(call(group.all_to_all, own, out=empty((3, 5))), everyone[:, rank])
        same(call(group.scatter, own if rank == 1 else None, 1, out=empty(5)), everyone[1, rank])
        gathered = call(group.gather, own, 1, out=empty((3, 3, 5)) if rank == 1 else None)
        same(gathered, everyone if rank == 1 else None)
        data = own.copy()
        assert call(group.reduce, data, root=2) is (data if rank == 2 else None)
        same(data, everyone.sum(0) if rank == 2 else own)
        arrays = [own.copy(), empty(0), own.copy().T]
        assert len(call(group.allreduce_list, iter(arrays))) == 3
        same(arrays[0], everyone.sum(0))
        same(arrays[2], everyone.sum(0).T)
        assert call(group.allreduce_list, [], op="avg") == []
        if rank == 0:
            assert call(group.send, own, 2) is None
        elif rank == 2:
            same(call(group.receive, empty((3, 5)), 0), everyone[0])

    run(3, body, hosts=hosts)


@ranks(3)
def test_uneven_parts_are_counted_in_elements(group):
    rank, parts = group.rank, [4, 0, 7]
    pieces = [values(rank, count) for rank, count in enumerate(parts)]
    whole, part = np.empty(11, np.float32), np.empty(parts[rank], np.float32)
    same(group.all_gather(pieces[rank], out=whole, output_parts=parts), np.concatenate(pieces))
    same(group.scatter(whole, out=part, input_parts=parts), pieces[rank])
    same(group.reduce_scatter(whole, out=part, input_parts=np.array(parts)), 3 * pieces[rank])
    out = np.empty((3, parts[rank]), np.float32)
    group.all_to_all(whole + rank, out=out, input_parts=parts, output_parts=[parts[rank]] * 3)
    same(out, [pieces[rank] + sender for sender in range(3)])


@ranks(3)
def test_a_number_comes_back_as_a_number(group):
    rank = group.rank
    for result, expected in [
        (group.allreduce(2**60 + rank, op="max"), 2**60 + 2),
        (group.allreduce(-rank), -3),
        (group.allreduce(rank + 0.25), 3.75),
        (group.allreduce(rank**2 * 3, op="avg"), 5.0),
        (group.allreduce(rank == 1, op="or"), True),
        (group.allreduce(rank == 1, op="and"), False),
        (group.allreduce(np.float32(rank), wait=False).wait(), 3.0),
        (group.broadcast(np.int16(rank + 5), 1), 6),
        (group.broadcast(rank / 2, root=1), 0.5),
        (group.reduce(np.uint8(rank), 1), 3 if rank == 1 else None),
    ]:
        assert (result, type(result)) == (expected, type(expected))


@ranks(3, hosts=2)
def test_objects_of_any_size_are_shared(group):
    objects = [{"text": "x" * 100_000}, None, ("two", 2.5)]
    assert group.all_gather_object(objects[group.rank]) == objects
    for root in range(3):
        assert group.broadcast_object(objects[group.rank], root) == objects[root]


@ranks(4, hosts=2)
def test_subgroups_have_ranks_of_their_own(group):
    rank = group.rank
    assert (group.size, group.local_rank, group.local_size, group.epoch) == (4, rank, 4, 1)
    assert [group.path(rank ^ bit).transport for bit in [2, 1]] == ["shm", "tcp"]
    assert [group.path(peer) for peer in [rank, -1, 4]] == [None] * 3
    pair = group.split(rank // 2, key=-rank)
    assert pair.all_gather_object(rank) == [rank | 1, rank & 2]
    assert (group.split(None if rank else 7) is None) == (rank != 0)
    trio = group.subgroup([3, 0, 1])
    assert trio is None if rank == 2 else trio.all_gather_object(rank) == [3, 0, 1]
    group.set_tree([1, 1, 1, 2])
    same(group.allreduce(values(rank, 1000)), total(4, 1000))


@ranks(2)
def test_a_published_array_is_fetched_in_its_latest_version(group):
    peer, out = 1 - group.rank, np.zeros((4, 3), np.float32).T
    assert group.fetch(peer, "weights", out=out) is None
    group.barrier()
    assert group.publish("weights", np.ones(12, np.float32)) == 1
    assert group.publish("weights", np.asfortranarray(values(group.rank, (3, 4)))) == 2
    group.barrier()
    assert group.fetch(peer, "weights", out=out) == 2
    same(out, values(peer, (3, 4)))
    group.barrier()
    assert [group.unpublish("weights"), group.unpublish("weights")] == [True, False]


@ranks(2)
def test_an_adapter_can_call_with_bare_addresses(group):
    allreduce, allreduce_list, float32, maximum = 1, 2, 3, 5
    data, other = values(group.rank, 9), values(group.rank, 4)
    group._call(allreduce, float32, 0, 0, data.ctypes.data, 9, data.ctypes.data, 9, scale=2)
    same(data, 2 * total(2, 9))
    arrays = [(other.ctypes.data, 4)]
    request = group._start(allreduce_list, float32, maximum, 0, 0, 0, 0, 0, other, arrays=arrays)
    same(request.wait(), np.maximum(values(0, 4), values(1, 4)))
