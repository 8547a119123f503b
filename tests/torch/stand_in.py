"""A stand-in for the few parts of `torch.cuda` that the backend uses, on the driver's double.

It is not PyTorch's CUDA, which cannot run on the double, and it has no allocator and no kernels. A
"CUDA tensor" is a CPU tensor at a device address, so any real operation on one faults. It shows
only that the backend queues the right work on the right streams.
"""

import contextlib
import ctypes
import itertools
import sys
import threading
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor

sys.path.append(str(Path(__file__).parents[1] / "python"))
import gpu

from ringfold.torch import _cuda

_real = torch._C.TensorBase
_real_empty = torch.empty
_allocations: set[int] = set()
_thread = threading.local()


class Event:
    def __init__(self, handle):
        self.handle = handle

    def query(self):
        return gpu.driver().cuEventQuery(self.handle) == 0


class Stream(gpu.Stream):
    def __init__(self, device=None, handle=None):
        super().__init__(handle)
        self.device = torch.device("cuda", gpu.selected())

    def __eq__(self, other):
        return self.cuda_stream == other.cuda_stream

    def record_event(self):
        return Event(self.record())

    def wait_event(self, event):
        self.follow(event.handle)

    def wait_stream(self, other):
        self.follow(other.record())

    query = gpu.Stream.is_idle


def current_stream(device=None):
    return getattr(_thread, "stream", None) or Stream(handle=0)


@contextlib.contextmanager
def on_stream(stream):
    outer, _thread.stream = current_stream(), stream
    try:
        yield
    finally:
        _thread.stream = outer


class Future:
    """As in ivalue_inl.h: it records the stream that sets it, for which its users' streams wait."""

    def __init__(self, devices):
        self.error = None

    def set_result(self, result):
        self.result, self.event = result, current_stream().record_event()

    def set_exception(self, error):
        self.error = error

    def value(self):
        if self.error is not None:
            raise self.error
        return self.result

    def wait(self):
        result = self.value()
        current_stream().wait_event(self.event)
        return result

    def then(self, callback):
        with on_stream(Stream()):
            self.wait()
            (child := Future([])).set_result(callback(self))
        return child


def is_cuda(tensor):
    return tensor.untyped_storage().data_ptr() in _allocations


def device_of(tensor):
    return torch.device("cuda", gpu.selected()) if is_cuda(tensor) else _real.device.__get__(tensor)


def empty(*shape, device=None, **options):
    like = _real_empty(*shape, **options)
    if device is None or torch.device(device).type != "cuda":
        return like
    room = like.nbytes + 16
    _allocations.add(address := gpu.Memory(room).address)
    whole = torch.frombuffer((ctypes.c_char * room).from_address(address), dtype=torch.uint8)
    return whole[: like.nbytes].view(like.dtype).view(like.shape)


def addresses(tensor):
    for index in itertools.product(*map(range, tensor.shape)):
        offset = sum(at * by for at, by in zip(index, tensor.stride(), strict=True))
        yield tensor.data_ptr() + offset * tensor.element_size()


def copy(tensor, source):
    if not is_cuda(tensor):
        return _real.copy_(tensor, source)
    if tensor.numel() and tensor.is_contiguous() and source.is_contiguous():
        current_stream().copy(tensor.data_ptr(), source.data_ptr(), tensor.nbytes)
    else:
        for to, at in zip(addresses(tensor), addresses(source), strict=True):
            current_stream().copy(to, at, tensor.element_size())
    return tensor


def to_gpu(tensor):
    twin = empty(tensor.shape, dtype=tensor.dtype, device="cuda")
    gpu.write(twin.data_ptr(), tensor.contiguous().view(-1).view(torch.uint8).numpy())
    return twin


def to_host(tensor):
    if not is_cuda(tensor):
        return tensor
    flat = copy(empty(tensor.shape, dtype=tensor.dtype, device="cuda"), tensor)
    raw = gpu.read(flat.data_ptr(), tensor.nbytes, "uint8", current_stream())
    return torch.from_numpy(raw).view(tensor.dtype).view(tensor.shape)


def install(rank):
    """For the rest of this process."""
    gpu.select(rank)
    for owner, name, replacement in [
        (Tensor, "is_cuda", property(is_cuda)),
        (Tensor, "is_cpu", property(lambda tensor: not is_cuda(tensor))),
        (Tensor, "device", property(device_of)),
        (Tensor, "copy_", copy),
        (Tensor, "cuda", to_gpu),
        (Tensor, "cpu", to_host),
        (torch, "empty", empty),
        (torch.cuda, "Stream", Stream),
        (torch.cuda, "ExternalStream", lambda handle, device: Stream(handle=handle)),
        (torch.cuda, "current_stream", current_stream),
        (torch.cuda, "stream", on_stream),
        (torch.cuda, "get_device_capability", lambda device: (9, 0)),
        (_cuda, "Future", Future),
    ]:
        mock.patch.object(owner, name, replacement).start()
