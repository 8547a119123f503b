"""CUDA arrays. On a machine with no driver, these tests meet only its double: see gpu.py."""

import ctypes
import functools
import gc
import os
import signal
import threading
import types

import gpu
import numpy as np
import pytest
from gpu import Array, Stream
from job import die, eventually, raises, run, same, total, values

import ringfold


def on_gpus(size, **options):
    """Each rank has made the group's first call, which is the one that waits for the set-up."""

    def decorate(body):
        def main(group):
            gpu.select(group.rank)
            gpu.page_locked()
            group.allreduce(Array(values(0, 1)))
            body(group)

        def test():
            gpu.library()
            run(size, main, **options)

        return test

    return decorate


def zeroes(shape, dtype=np.float32, **options):
    return Array(np.zeros(shape, dtype), **options)


def every_call(group):
    rank, size = group.rank, group.size
    everyone = np.concatenate([values(it, 6) for it in range(size)])

    def mine(shape=6, dtype=np.float32):
        return Array(values(rank, shape, dtype))

    for dtype in (np.float16, np.float64, np.int8, np.uint32):
        same(group.allreduce(mine((3, 5), dtype)).get(), total(size, (3, 5), dtype))
    same(group.allreduce(mine(), out=zeroes(6), scale=0.5).get(), total(size, 6) / 2)
    same(group.allreduce(mine(()), wait=False).wait().get(), total(size, ()))
    for array, count in zip(group.allreduce_list(map(mine, [7, 0, 300])), [7, 0, 300], strict=True):
        same(array.get(), total(size, count))
    same(group.broadcast(mine(), 1).get(), values(1, 6))
    same(group.all_gather(mine(), out=zeroes(6 * size)).get(), everyone)
    same(group.reduce_scatter(mine((size, 4)), out=zeroes(4)).get(), total(size, (size, 4))[rank])
    exchanged = group.all_to_all(mine((size, 4)), out=zeroes((size, 4))).get()
    same(exchanged, np.stack([values(it, (size, 4))[rank] for it in range(size)]))
    same(group.scatter(Array(everyone), 1, out=zeroes(6)).get(), values(rank, 6))
    reduced, gathered = group.reduce(mine(), 1), group.gather(mine(), 1, out=zeroes(6 * size))
    if rank == 1:
        same(reduced.get(), total(size, 6))
        same(gathered.get(), everyone)
    sent = group.send(mine(), (rank + 1) % size, stream=Stream(), wait=False)
    same(group.receive(zeroes(6), (rank - 1) % size).get(), values((rank - 1) % size, 6))
    sent.wait()

    # Rank 0 has no element at all, and must still go the way of the others.
    gathered = group.gather(
        mine(6 if rank else 0), 1, out=zeroes(6 * size - 6), output_parts=[0] + [6] * (size - 1)
    )
    assert gathered is None or list(gathered.get()) == list(everyone[6:])
    assert group.allreduce(rank + 1) == size * (size + 1) // 2
    assert group.all_gather_object(rank) == list(range(size))


test_every_call_takes_cuda_arrays_in_a_host = on_gpus(3)(every_call)
test_every_call_takes_cuda_arrays_between_hosts = on_gpus(3, hosts=2)(every_call)


@on_gpus(2)
def test_a_call_follows_the_exporters_stream_and_its_own_sees_the_result(group):
    theirs, ours = Stream(), Stream()
    source, data, copy = Array(values(group.rank, 99)), zeroes(99, stream=theirs), zeroes(99)
    with theirs.held():
        theirs.copy(data.address, source.address, data.nbytes)
        request = group.allreduce(data, stream=ours, wait=False)
        ours.copy(copy.address, data.address, data.nbytes)
        assert not request.test() and not ours.is_idle()
    same(copy.get(ours), total(2, 99))
    assert request.wait() is data


@on_gpus(1)
def test_each_way_to_name_a_stream_reaches_the_exporter_as_dlpack_spells_it(group):
    handle, namespace = Stream().cuda_stream, types.SimpleNamespace
    for given, spelled in [
        (None, 1),
        (0, 1),
        (2, 2),
        (handle, handle),
        (namespace(cuda_stream=0), 1),
        (namespace(__cuda_stream__=lambda: (0, handle)), handle),
        (namespace(__cuda_stream__=(0, handle)), handle),
    ]:
        assert group.allreduce(zeroes(3), stream=given).asked == [spelled]

    class Old(Array):
        def __dlpack__(self, stream=None):
            return super().__dlpack__(stream=stream)

    assert group.allreduce(Old(values(0, 3)), stream=handle).asked == [handle]


@on_gpus(2)
def test_managed_memory_counts_as_the_gpus_and_page_locked_as_the_hosts(group):
    # Only the label is managed memory's, since the double has none.
    managed = group.allreduce(Array(values(group.rank, 5), kind=gpu.MANAGED))
    same(managed.get(), total(2, 5))
    locked = zeroes(0, kind=gpu.PINNED)
    locked.layout = gpu.pinned(values(group.rank, (3, 4))).T
    same(group.allreduce(locked).layout, total(2, (3, 4)).T)
    assert (managed.asked, locked.asked) == ([1], [None])


@on_gpus(2)
def test_a_buffer_on_the_gpu_makes_its_consumers_wait_for_the_call_that_writes_it(group):
    class Device:
        def __str__(self):
            return f"cuda:{gpu.selected()}"

    buffer = group.alloc((4, 5), "int32", device=Device())
    assert buffer.__dlpack_device__() == (gpu.CUDA, gpu.selected())
    assert repr(buffer) == f"<ringfold.Buffer of [4, 5] int32 on {Device()}>"
    same(gpu.contents(buffer), np.zeros((4, 5), np.int32))
    with raises(BufferError, "on a GPU: use DLPack"):
        memoryview(buffer)
    with raises(BufferError, "only itself, on its GPU"):
        buffer.__dlpack__(dl_device=(1, 0))

    source, ours, theirs = Array(values(group.rank, (4, 5), np.int32)), Stream(), Stream()
    with ours.held():
        request = group.allreduce(source, out=buffer, stream=ours, wait=False)
        address = gpu.address_of(buffer, theirs.cuda_stream)
        assert not theirs.is_idle()
    same(gpu.read(address, (4, 5), np.int32, theirs), total(2, (4, 5), np.int32))
    request.wait()

    capsule = buffer.__dlpack__()
    del buffer, request
    group.allreduce(capsule)
    same(gpu.read(address, (4, 5), np.int32), 2 * total(2, (4, 5), np.int32))


@on_gpus(1)
def test_a_buffer_is_freed_with_its_last_user_and_one_too_large_is_refused(group):
    with raises(ringfold.ResourceError, "cannot allocate .* on GPU"):
        group.alloc(1 << 50, "uint8", device="cuda")
    with raises(ringfold.InvalidArgumentError, "uses GPU 0, and so cannot use GPU 1"):
        group.alloc(1, device="cuda:1")
    with raises(ringfold.InvalidArgumentError, "device is 'gpu', but must be cpu, cuda or cuda:N"):
        group.alloc(1, device="gpu")
    assert group.alloc(1, device="cpu").__dlpack_device__() == (1, 0)

    # The driver keeps the pages of smaller ones for the next.
    buffer, start = group.alloc(1 << 20, device="cuda"), ctypes.pointer(gpu.c_uint64())
    address, capsule = gpu.c_uint64(gpu.address_of(buffer)), buffer.__dlpack__()
    ask = functools.partial(gpu.driver().cuMemGetAddressRange_v2, start, None, address)
    del buffer
    assert ask() == 0
    del capsule
    assert ask() != 0


@on_gpus(2)
def test_a_dropped_request_keeps_its_array_until_a_later_call_of_this_thread(group):
    stream, data = Stream(), Array(values(group.rank, 50))
    address, freed_by, other = data.address, data.freed_by, zeroes(1)
    with stream.held():
        group.allreduce(data, stream=stream, wait=False)
        del data
        later = group.allreduce(other, stream=stream, wait=False)
        assert not freed_by
    later.wait()
    same(gpu.read(address, 50, np.float32), total(2, 50))
    group.allreduce(other)
    assert freed_by == [threading.get_native_id()]


@on_gpus(2)
def test_an_interrupted_call_keeps_its_array_until_the_stream_is_past_it(group):
    stream, data, other = Stream(), Array(values(group.rank, 50)), zeroes(1)
    freed_by = data.freed_by
    group.barrier()
    with stream.held():
        if group.rank == 0:
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            with pytest.raises(KeyboardInterrupt):
                group.allreduce(data, stream=stream)
        else:
            with raises(ringfold.AbortedError, rank=0):
                group.receive(np.zeros(1), 0)
        del data
        gc.collect()
        assert bool(freed_by) == (group.rank == 1)
    stream.synchronize()
    group.recover()
    group.allreduce(other)
    assert freed_by == [threading.get_native_id()]


@on_gpus(2, killed=[1])
def test_a_death_releases_the_stream_and_names_the_rank(group):
    group.barrier()
    if group.rank == 1:
        group.receive(np.zeros(1), 0)
        die()
    stream = Stream()
    request = group.allreduce(Array(values(0, 50)), stream=stream, wait=False)
    group.send(np.zeros(1), 1, wait=False)
    stream.synchronize()
    with raises(ringfold.PeerLostError, rank=1):
        request.wait()
    group.recover()
    same(group.allreduce(Array(values(0, 50))).get(), values(0, 50))


@on_gpus(2)
def test_bad_arrays_and_streams_are_refused_on_every_rank(group):
    strided, impostor = zeroes((3, 4)), zeroes(0)
    strided.layout, impostor.layout = strided.layout.T, np.zeros(12, np.float32)
    for reason, data, options in [
        ("data is on a GPU, and so must be aligned, and contiguous", strided, {}),
        ("data is said to be on a GPU, but is not CUDA's memory", impostor, {}),
        ("input is in host memory", np.zeros(12, np.float32), {"out": zeroes(12)}),
        ("has a CUDA stream, but the input is in host memory", 1.0, {"stream": 0}),
        ("stream is 'fast', but must be a CUDA stream", zeroes(12), {"stream": "fast"}),
        ("stream is -1, but must be a CUDA stream", zeroes(12), {"stream": -1}),
    ]:
        with raises(ringfold.Error, reason, rank=0):
            group.allreduce(data, **options) if group.rank == 0 else group.allreduce(zeroes(12))
        group.recover()
    same(group.allreduce(Array(values(group.rank, 12))).get(), total(2, 12))


@on_gpus(2)
def test_state_and_published_arrays_are_read_after_their_stream(group):
    stream, source = Stream(), Array(values(group.rank, 40))

    def late():
        """An array that gets its values only after the call has begun."""
        array, hold = zeroes(40), stream.held()
        hold.__enter__()
        stream.copy(array.address, source.address, array.nbytes)
        threading.Timer(0.05, hold.__exit__, [None] * 3).start()
        return array

    on_host, on_gpu = values(group.rank, 3), late()
    assert group.sync_state(group.rank, [on_host, on_gpu], stream=stream)[0] == 1
    same(on_host, values(1, 3))
    same(on_gpu.get(), values(1, 40))

    group.publish("weights", late(), stream=stream)
    group.barrier()
    out = late()
    assert group.fetch(1 - group.rank, "weights", out=out, stream=stream) == 1
    same(out.get(stream), values(1 - group.rank, 40))
    with raises(ringfold.InvalidArgumentError, "no array is on a GPU"):
        group.publish("weights", on_host, stream=stream)
    group.barrier()


TENSORS = [("home", (5, 7), "float32"), ("attached", 9, "float32"), ("added", 300, "float32")]


@on_gpus(2)
def test_a_gradient_set_follows_each_marks_stream_and_keeps_what_it_was_given(group):
    gradients = group.gradient_set(TENSORS, passes=2, device="cuda")
    home, attached, added = gradients
    attached.attach(place := Array(values(group.rank, 9)))
    source, addend = Array(values(group.rank, (5, 7))), Array(values(group.rank, 300))
    stream, consumer, freed_by = Stream(), Stream(), addend.freed_by
    with stream.held():
        stream.copy(gpu.address_of(home.data), source.address, source.nbytes)
        for _ in range(2):
            added.add(addend, stream=stream)
        del addend
        home.ready(stream=stream)
        gpu.address_of(home.data, consumer.cuda_stream)
        assert not consumer.is_idle()
        home.ready(stream=stream)
        attached.ready()
        attached.skip()
        assert not freed_by
    gradients.wait()
    assert freed_by == [threading.get_native_id()]
    same(gpu.contents(home.data), total(2, (5, 7)))
    same(place.get(), total(2, 9))
    same(gpu.contents(added.data), 2 * total(2, 300))


@on_gpus(1)
def test_a_detached_array_outlasts_the_pass_that_was_queued_on_it(group):
    gradients = group.gradient_set(TENSORS[1:2], passes=2, device="cuda")
    stream, place, addend = Stream(), zeroes(9), Array(values(0, 9))
    freed_by = place.freed_by
    gradients[0].attach(place)
    with stream.held():
        gradients[0].add(addend, stream=stream)
        del place
        gradients[0].detach()
        assert not freed_by
    del gradients
    eventually(lambda: freed_by)


@on_gpus(2)
def test_an_idle_rank_gets_the_others_gradients_on_its_gpu(group):
    gradients = group.gradient_set(TENSORS[2:], uneven=True, device="cuda")
    if group.rank == 0:
        gradients[0].add(Array(values(0, 300)))
        gradients.wait()
    else:
        assert gradients.idle(stream=Stream())
    same(gpu.contents(gradients[0].data), values(0, 300))
    assert not gradients.idle()


@on_gpus(1)
def test_a_gradient_refuses_the_other_kind_of_memory(group):
    on_gpu, on_host = (group.gradient_set(TENSORS, device=it)[1] for it in ("cuda", None))
    with raises(ringfold.InvalidArgumentError, "is on a GPU, but `values` is in host memory"):
        on_gpu.add(values(0, 9))
    with raises(ringfold.InvalidArgumentError, "is in host memory, but `array` is on a GPU"):
        on_host.attach(zeroes(9))
    with raises(ringfold.InvalidArgumentError, "a set in host memory takes no CUDA stream"):
        on_host.ready(stream=0)
