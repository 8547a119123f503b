"""Arrays of every layout and from every source."""

import array
import ctypes
import gc
import mmap
import weakref

import numpy as np
import pytest
from job import OldDLPack, OnlyDLPack, raises, ranks, run, same, total, values

import ringfold

VIEWS = [
    lambda base: base[1:-1],
    lambda base: base[::2],
    lambda base: base[:, 1:4, ::3],
    lambda base: base[::-1, :, ::-2],
    lambda base: base.T,
    lambda base: base.transpose(1, 0, 2)[1:],
    lambda base: base[2, :, 3],
    lambda base: base[:, None, 2:3, 1:2],
    lambda base: base[:, 2:2],
    lambda base: base[1, 2, 3, ...],
]


@pytest.mark.parametrize("wrap", [np.asarray, OnlyDLPack, OldDLPack, np.ndarray.__dlpack__])
def test_a_view_gets_the_result_and_its_neighbours_stay(wrap):
    def body(group):
        for dtype in ["uint8", "float16", "float32", "int64"]:
            for index, view in enumerate(VIEWS):
                # The ranks differ in their memory order.
                base = values(group.rank, (4, 5, 6), dtype).copy("CF"[group.rank])
                expected = base.copy()
                view(expected)[...] = view(total(2, (4, 5, 6), dtype))
                if index % 2:
                    group.allreduce(wrap(view(base)))
                else:
                    group.allreduce(wrap(view(base)), wait=False).wait()
                same(base, expected)

    run(2, body)


@ranks(2)
def test_input_and_output_may_lie_differently(group):
    repeated = np.broadcast_to(values(group.rank, 5), (3, 5))
    base = np.full((5, 6), -1, np.float32)
    group.allreduce(repeated, out=base[:, ::2].T)
    same(base[:, ::2].T, np.tile(total(2, 5), (3, 1)))
    assert (base[:, 1::2] == -1).all()
    data = values(group.rank, (3, 4)).T
    same(group.broadcast(data, 1), values(1, (3, 4)).T)


@ranks(2)
def test_a_misaligned_array_is_reduced(group):
    memory = bytearray(b"\xee" * 82)
    data = np.frombuffer(memory, np.float64, 10, offset=1)
    data[:] = values(group.rank, 10)
    same(group.allreduce(data), total(2, 10, np.float64))
    assert memory[0] == memory[-1] == 0xEE


@ranks(2)
def test_the_standard_librarys_buffers_work(group):
    own = [group.rank + 1, 7]
    assert group.allreduce(array.array("h", own)).tolist() == [3, 14]
    assert group.allreduce(bytearray(own), op="xor") == b"\3\0"
    assert list(group.allreduce((ctypes.c_double * 2)(*own))) == [3, 14]
    assert group.allreduce(ctypes.c_long(own[0])).value == 3
    assert group.all_gather(bytes(own), out=bytearray(4)) == b"\1\7\2\7"


@pytest.mark.parametrize("hosts", [1, 3])
def test_a_root_broadcasts_from_memory_that_cannot_be_written(hosts, tmp_path):
    def body(group):
        with (tmp_path / "data").open() as file:
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        for count in [3, 3_000_000]:
            data = np.frombuffer(mapped, np.uint8, count)
            same(group.broadcast(data if group.rank == 1 else np.zeros_like(data), 1), data)

    values(0, 3_000_000, np.uint8).tofile(tmp_path / "data")
    run(3, body, hosts=hosts)


@ranks(2, allreduce_algorithm="direct")
def test_allocated_memory_is_shared_by_all_that_wrap_it(group):
    buffer = group.alloc((300, 500), np.float64)
    assert (buffer.shape, buffer.dtype, buffer.nbytes) == ((300, 500), "float64", 1_200_000)
    views = [np.asarray(buffer), np.from_dlpack(buffer), np.from_dlpack(OldDLPack(buffer))]
    assert not views[0].any()
    views[1][:] = values(group.rank, (300, 500))
    group.allreduce(buffer)
    group.allreduce(views[0][:100])
    expected = total(2, (300, 500), np.float64)
    expected[:100] *= 2
    del buffer
    group.close()
    while views:
        same(views.pop(0), expected)


@ranks(2)
def test_bfloat16_travels_by_dlpack(group):
    def bits(floats):
        return (floats.view(np.uint32) >> 16).astype(np.uint16)

    buffer = group.alloc(50, "bfloat16")
    raw = np.frombuffer(buffer, np.uint16)
    raw[:] = bits(values(group.rank, 50))
    group.allreduce(OnlyDLPack(buffer))
    same(raw, bits(total(2, 50)))
    with raises(BufferError, "no bfloat16"):
        memoryview(buffer)


@ranks(1)
def test_every_type_and_shape_can_be_allocated(group):
    for dtype in "?bhilBHILefd":
        for shape in [(), 0, (2, 0, 3), (2, 3)]:
            buffer = group.alloc(shape, np.dtype(dtype))
            same(buffer, np.zeros(shape, dtype))
            same(np.from_dlpack(buffer), np.zeros(shape, dtype))
    with raises(ringfold.ResourceError, "cannot allocate"):
        group.alloc((2**40, 2**40))
    with raises(ringfold.InvalidArgumentError, "shape is -1"):
        group.alloc(-1)
    with raises(ringfold.InvalidArgumentError, "must be one of float16, bfloat16"):
        group.alloc(1, np.complex64)


@ranks(1)
def test_a_call_lets_go_of_its_arrays(group):
    for wrap in [np.asarray, OnlyDLPack, OldDLPack]:
        data = np.ones(6)
        reference = weakref.ref(data)
        group.allreduce(wrap(data))
        group.allreduce(wrap(data[::2]), wait=False).wait()
        group.sync_state(0, [wrap(data)])
        del data
        gc.collect()
        assert reference() is None
