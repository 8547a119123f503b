"""CUDA tensors. With no GPU, some tests run on the stand-in in stand_in.py, and the rest skip."""

import functools
import logging
import os
import signal as signals
import threading
import time
import types
import weakref
from datetime import timedelta
from unittest import mock

import pytest
import stand_in
import torch
import torch.distributed as dist
from ranks import PATIENCE, await_signal, join, on_ranks, same, signal, total, values
from stand_in import gpu
from test_training import STEPS, batch, network, shard, train
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from torch.nn.parallel import DistributedDataParallel

import ringfold
from ringfold.torch import allreduce_hook

# This asks NVML, and so does not keep the forked ranks from starting CUDA.
GPUS = torch.cuda.device_count()
assert GPUS or os.environ.get("TEST_REAL_GPU") != "1", "PyTorch sees no GPU"

needs_gpu = pytest.mark.skipif(not GPUS, reason="there is no GPU, and this needs PyTorch's kernels")

# A machine with a GPU brings its own PyTorch, which may have only the older names.
all_gather_single = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
reduce_scatter_single = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor


def on_gpus(size, **options):
    """Each rank has made the group's first call, which is the one that waits for the set-up."""

    def decorate(test):
        @functools.wraps(test)
        def prepared(rank, **arguments):
            if GPUS:
                torch.cuda.set_device(rank % GPUS)
            else:
                stand_in.install(rank)
            dist.all_reduce(values(rank, 1).cuda())
            gpu.page_locked()
            dist.barrier()
            test(rank, **arguments)

        return pytest.mark.usefixtures("runs_on")(on_ranks(size, **options)(prepared))

    return decorate


@pytest.fixture(params=["gpu" if GPUS else "stand-in"])
def runs_on():
    gpu.library()


def held(stream):
    """Nothing in the block may launch a kernel for the first time: loading it waits for the GPU."""
    return gpu.Stream(stream.cuda_stream).held()


def zeroes(*shape, dtype=torch.float32):
    return torch.zeros(shape, dtype=dtype).cuda()


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@on_gpus(3)
def test_every_collective_takes_cuda_tensors(rank):
    def mine(*shape, dtype=torch.float32):
        return values(rank, *shape, dtype=dtype).cuda()

    def joined(tensors):
        return torch.stack([it.cpu() for it in tensors])

    everyone = torch.stack([values(it, 4) for it in range(3)])
    exchanged = torch.stack([values(it, 3, 4)[rank] for it in range(3)])
    for is_async in (False, True):

        def call(function, *given, is_async=is_async, **named):
            if work := function(*given, **named, async_op=is_async):
                work.wait()

        for dtype in (torch.bfloat16, torch.float64, torch.int64, torch.complex64):
            call(dist.all_reduce, tensor := mine(5, dtype=dtype))
            same(tensor.cpu(), total(3, 5, dtype=dtype))
        call(dist.all_reduce, tensor := mine(3, 4).t())
        same(tensor.cpu(), total(3, 3, 4).t())
        call(dist.broadcast, tensor := mine(4), 1)
        same(tensor.cpu(), values(1, 4))
        call(dist.reduce, tensor := mine(4), 2)
        same(tensor.cpu(), total(3, 4) if rank == 2 else values(rank, 4))
        call(dist.all_gather, tensors := [zeroes(4) for _ in range(3)], mine(4))
        same(joined(tensors), everyone)
        call(all_gather_single, tensor := zeroes(3, 4), mine(4))
        same(tensor.cpu(), everyone)
        call(dist.reduce_scatter, tensor := zeroes(4), list(mine(3, 4)))
        same(tensor.cpu(), total(3, 3, 4)[rank])
        call(reduce_scatter_single, tensor := zeroes(4), mine(12), dist.ReduceOp.MAX)
        same(tensor.cpu(), exchanged.amax(0))
        call(dist.all_to_all, tensors := [zeroes(4) for _ in range(3)], list(mine(3, 4)))
        same(joined(tensors), exchanged)
        call(dist.all_to_all_single, tensor := zeroes(3, 4), mine(3, 4))
        same(tensor.cpu(), exchanged)
        call(dist.scatter, tensor := zeroes(4), list(everyone.cuda()) if rank == 1 else None, 1)
        same(tensor.cpu(), values(rank, 4))
        tensors = [zeroes(4) for _ in range(3)] if rank == 1 else None
        call(dist.gather, mine(4), tensors, 1)
        assert tensors is None or joined(tensors).equal(everyone)

        # Rank 0 has no element at all, and must still go the way of the others.
        rows = [0, 2, 2] if rank else [0, 0, 0]
        call(dist.all_to_all_single, tensor := zeroes(sum(rows)), mine(sum(rows)), rows, rows)
        if rank:
            same(tensor.cpu(), torch.cat([values(it, 4).view(2, 2)[rank - 1] for it in (1, 2)]))

    # The same group still serves the CPU.
    dist.all_reduce(tensor := values(rank, 4))
    same(tensor, total(3, 4))
    dist.all_gather_object(objects := [None] * 3, rank)
    assert objects == [0, 1, 2]


@pytest.mark.parametrize("is_async", [False, True])
@on_gpus(2)
def test_calls_and_waits_order_the_streams_and_never_block_the_host(rank, is_async):
    source, first, second = values(rank, 50).cuda(), zeroes(50), [zeroes(50), zeroes(50)]
    ours, theirs, copy = torch.cuda.Stream(), torch.cuda.Stream(), zeroes(50)
    torch.cuda.current_stream().synchronize()
    with held(ours), torch.cuda.stream(ours):
        dist.all_reduce(first.copy_(source), async_op=is_async)
        work = dist.all_gather(second, first, async_op=True)
        with torch.cuda.stream(theirs):
            work.wait()
            copy.copy_(second[1 - rank])
        with pytest.raises(ringfold.TimeoutError, match="goes on"):
            work.wait(timedelta(milliseconds=20))
        assert not work.is_completed() and not theirs.query()
    with torch.cuda.stream(theirs):
        same(copy.cpu(), total(2, 50))
    assert work.wait(timedelta(seconds=PATIENCE)) and work.is_completed() and work.is_success()


@on_gpus(2)
def test_the_current_stream_runs_on_while_an_asynchronous_call_waits_for_a_peer(rank):
    tensor, other = values(rank, 50).cuda(), values(7, 50).cuda()
    if rank == 1:
        await_signal("overtaken")
    work = dist.all_reduce(tensor, async_op=True)
    same(other.cpu(), values(7, 50))
    signal("overtaken")
    work.wait()
    same(tensor.cpu(), total(2, 50))


@on_gpus(2)
def test_futures_and_the_hook_are_complete_at_once_and_order_their_users_stream(rank):
    tensors, stream = [values(rank, 50).cuda() for _ in range(3)], torch.cuda.Stream()
    torch.cuda.current_stream().synchronize()
    with held(stream), torch.cuda.stream(stream):
        works = [dist.all_reduce(it, async_op=True) for it in tensors[:2]]
        futures = [it.get_future() for it in works]
        futures.append(allreduce_hook(None, types.SimpleNamespace(buffer=lambda: tensors[2])))
        users = [torch.cuda.Stream() for _ in futures]
        for future, user in zip(futures, users, strict=True):
            with torch.cuda.stream(user):
                future.wait()
            assert not user.query()
    same([it.wait()[0].cpu() for it in futures[:2]], [total(2, 50)] * 2)
    same(futures[2].wait().cpu(), total(2, 50) / 2)


@on_gpus(2)
def test_the_tensors_of_a_call_that_nobody_waits_for_are_kept_until_it_ends(rank):
    stream, rows = torch.cuda.Stream(), [values(rank, 4).cuda() for _ in range(3)]
    storages = [weakref.ref(it.untyped_storage()) for it in rows]
    torch.cuda.current_stream().synchronize()
    with held(stream), torch.cuda.stream(stream):
        dist.reduce_scatter(rows.pop(), [rows.pop(), rows.pop()], async_op=True)
        assert all(it() is not None for it in storages)
    eventually(lambda: all(it() is None for it in storages))


@on_gpus(3)
def test_messages_go_both_ways_at_once_and_beside_those_of_the_cpu(rank):
    peers = [it for it in range(3) if it != rank]
    rooms, on_host = [zeroes(3, 2).t() for _ in peers], torch.zeros(2)
    host_works = [dist.irecv(on_host, (rank - 1) % 3)]
    receives = [dist.P2POp(dist.irecv, *it) for it in zip(rooms, peers, strict=True)]
    sends = [dist.P2POp(dist.isend, values(3 * rank + it, 2, 3).cuda(), it) for it in peers]
    works = dist.batch_isend_irecv(receives + sends)
    host_works.append(dist.isend(values(rank, 2), (rank + 1) % 3))
    for work in works + host_works:
        work.wait()
    same([it.cpu() for it in rooms], [values(3 * it + rank, 2, 3) for it in peers])
    same(on_host, values((rank - 1) % 3, 2))
    with pytest.raises(ringfold.InvalidArgumentError, match="name its sender"):
        dist.recv(rooms[0])
    with pytest.raises(ringfold.InvalidArgumentError, match="cannot send to itself"):
        dist.isend(rooms[0], rank)


@on_gpus(2)
def test_tensors_on_two_devices_are_refused_on_every_rank(rank):
    output = zeroes(8) if rank else torch.zeros(8)
    with pytest.raises(ringfold.Error, match="is on cpu, but another is on cuda:0") as caught:
        all_gather_single(output, zeroes(4))
        dist.barrier()
    assert caught.value.rank == 0


@on_gpus(2, exits={1: -signals.SIGKILL})
def test_a_death_releases_the_stream_and_is_named_by_the_log_and_by_later_waits_and_calls(rank):
    if rank == 1:
        await_signal("queued")
        os.kill(os.getpid(), signals.SIGKILL)
    with mock.patch.object(logging.getLogger("ringfold"), "error") as log:
        work = dist.all_reduce(tensor := zeroes(50), async_op=True)
        work.wait()
        signal("queued")
        torch.cuda.current_stream().synchronize()
        eventually(lambda: log.called)
    assert log.call_args.args[1].rank == work.exception().rank == 1
    for late in (work.wait, lambda: dist.all_reduce(tensor)):
        with pytest.raises(ringfold.PeerLostError, match="rank 1"):
            late()
    with pytest.raises(RuntimeError, match="rank 1"):
        work.get_future().wait()


@on_gpus(2, exits={1: -signals.SIGKILL})
def test_a_call_reports_a_death_while_the_gpu_is_still_behind(rank):
    if rank == 1:
        await_signal("queued")
        os.kill(os.getpid(), signals.SIGKILL)
    tensor, stream = zeroes(50), torch.cuda.Stream()
    with held(stream), torch.cuda.stream(stream):
        work = dist.all_reduce(tensor, async_op=True)
        signal("queued")
        eventually(work.exception)
        assert not work.is_completed()
        with pytest.raises(ringfold.PeerLostError, match="rank 1"):
            dist.all_reduce(tensor)


@on_gpus(2)
def test_the_end_of_a_group_waits_for_the_calls_that_were_taken_for_done(rank):
    tensor, stream = values(rank, 50).cuda(), torch.cuda.Stream()
    torch.cuda.current_stream().synchronize()
    (hold := held(stream)).__enter__()
    with torch.cuda.stream(stream), mock.patch("ringfold.torch._group.LINGER", 0):
        dist.all_reduce(tensor)
        threading.Timer(0.2, hold.__exit__, [None] * 3).start()
        dist.destroy_process_group()
        same(tensor.cpu(), total(2, 50))


@pytest.mark.skipif(torch.__version__ < "2.16", reason="two backends in one group need 2.16")
@pytest.mark.parametrize("backend", ["cpu:gloo,cuda:ringfold", "cpu:ringfold,cuda:gloo"])
@on_ranks(2, backend=None)
def test_each_device_gets_the_backend_that_is_named_for_it(rank, store, backend):
    join(backend, store, rank, 2)
    for group in (dist.group.WORLD, dist.new_group()):
        names = [group._get_backend(torch.device(it)).name() for it in ("cpu", "cuda")]
        assert "cpu:{},cuda:{}".format(*names) == backend
        dist.all_reduce(tensor := values(rank, 5), group=group)
        dist.all_reduce(tensor, group=group, async_op=True).wait()
        same(tensor, 2 * total(2, 5))
        dist.barrier(group)
    if backend.startswith("cpu:ringfold"):
        model = DistributedDataParallel(network())
        model.register_comm_hook(None, allreduce_hook)
        train(model, shard(rank))
        check(model, 2)
    elif GPUS:
        torch.cuda.set_device(rank % GPUS)
        dist.all_reduce(tensor := values(rank, 5).cuda())
        same(tensor.cpu(), total(2, 5))
    dist.destroy_process_group()


def check(model, size):
    """Against one process that trains on the joined batches, on the CPU."""
    alone = network()
    train(alone, [torch.cat([batch(step, it) for it in range(size)]) for step in range(STEPS)])
    weights = [it.full_tensor() if isinstance(it, DTensor) else it for it in model.parameters()]
    expected = list(alone.parameters())
    torch.testing.assert_close([it.cpu() for it in weights], expected, rtol=1e-4, atol=1e-5)


@needs_gpu
@on_gpus(2)
def test_ddp_matches_one_process_with_any_hook(rank):
    for hook in (None, allreduce_hook, default_hooks.allreduce_hook):
        for are_views in (False, True):
            model = DistributedDataParallel(
                network(seed=rank).cuda(),
                bucket_cap_mb=0.005,
                gradient_as_bucket_view=are_views,
                find_unused_parameters=not are_views,
            )
            if hook is not None:
                model.register_comm_hook(None, hook)
            train(model, [it.cuda() for it in shard(rank)])
            check(model, 2)


@needs_gpu
@on_gpus(2)
def test_fsdp2_matches_one_process(rank):
    model, mesh = network().cuda(), init_device_mesh("cuda", (2,))
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    train(model, [it.cuda() for it in shard(rank)])
    check(model, 2)
