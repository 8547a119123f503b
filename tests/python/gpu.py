"""Arrays and streams straight from the CUDA driver, with no framework.

The driver is the `libcuda.so.1` that the linker finds. If there is none, it is the double in
tests/cuda/driver, which `TEST_REAL_GPU=1` forbids. Only ranks start it: it does not survive a fork.
"""

import contextlib
import ctypes
import functools
import os
import subprocess
import sys
import threading
import weakref
from ctypes import byref, c_char_p, c_int32, c_size_t, c_uint32, c_uint64, c_void_p, py_object
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
CUDA, PINNED, MANAGED = 2, 3, 13
NON_BLOCKING = 1
PROBE = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"


@functools.cache
def library():
    """Where the driver is. This is for the parent of the ranks, which must not keep it loaded."""
    probe = subprocess.run([sys.executable, "-Sc", PROBE], capture_output=True, text=True)
    if probe.stdout == "0\n":
        return "libcuda.so.1"
    assert os.environ.get("TEST_REAL_GPU") != "1", f"there is no GPU: {probe.stdout}{probe.stderr}"
    if probe.stdout:
        pytest.skip("this machine's CUDA driver has no GPU, and would hide the double")
    # The Rust tests build it there too.
    folder = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/cuda-double"
    subprocess.run([ROOT / "tests/cuda/driver/build", folder], check=True)
    return folder / "libcuda.so.1"


@functools.cache
def driver():
    return ctypes.CDLL(library())


def call(name, *arguments):
    result = getattr(driver(), name)(*arguments)
    assert result == 0, f"{name} gave {result}"


def answer(name, *arguments, kind=c_void_p):
    call(name, byref(value := kind()), *arguments)
    return value.value


@functools.cache
def count():
    call("cuInit", 0)
    return answer("cuDeviceGetCount", kind=c_int32)


def select(rank):
    """Gives this thread the rank's GPU, which it shares if there are too few."""
    call("cuCtxSetCurrent", c_void_p(answer("cuDevicePrimaryCtxRetain", rank % count())))


def selected():
    return answer("cuCtxGetDevice", kind=c_int32)


@functools.cache
def page_locked():
    """Words at which streams wait. Allocating them later could wait for those streams."""
    return iter(range(start := answer("cuMemAllocHost_v2", c_size_t(4096)), start + 4096, 4))


def pinned(values):
    address = answer("cuMemAllocHost_v2", c_size_t(max(1, values.nbytes)))
    array = view(address, values.shape, values.dtype)
    array[...] = values
    return array


class Stream:
    """Nothing but events orders it with any other."""

    def __init__(self, handle=None):
        self.cuda_stream = answer("cuStreamCreate", NON_BLOCKING) if handle is None else handle
        self.handle = c_void_p(self.cuda_stream)

    def record(self):
        event = c_void_p(answer("cuEventCreate", 2))
        call("cuEventRecord", event, self.handle)
        return event

    def follow(self, event):
        call("cuStreamWaitEvent", self.handle, event, 0)

    def is_idle(self):
        return driver().cuStreamQuery(self.handle) == 0

    def synchronize(self):
        call("cuStreamSynchronize", self.handle)

    def copy(self, to, source, nbytes):
        call("cuMemcpyDtoDAsync_v2", c_uint64(to), c_uint64(source), c_size_t(nbytes), self.handle)

    @contextlib.contextmanager
    def held(self):
        """Work that the block queues here cannot run before it ends."""
        word = c_uint32.from_address(address := next(page_locked()))
        word.value = 0
        on_gpu = answer("cuMemHostGetDevicePointer_v2", c_void_p(address), 0, kind=c_uint64)
        call("cuStreamWaitValue32_v2", self.handle, c_uint64(on_gpu), 1, 0)
        try:
            yield
        finally:
            word.value = 1


class Memory:
    """Like a framework's, it is not given back to the driver. Its end is only noted."""

    def __init__(self, nbytes):
        self.address = answer("cuMemAlloc_v2", c_size_t(nbytes), kind=c_uint64) if nbytes else 0


class Interface:
    def __init__(self, description, owner):
        self.__array_interface__, self.owner = description, owner


def view(address, shape, dtype, owner=None):
    """NumPy describes the memory for us, and never touches it."""
    description = {"data": (address or 8, False), "shape": shape, "typestr": np.dtype(dtype).str}
    return np.asarray(Interface(description | {"version": 3}, owner))


_content = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def tensor_of(capsule):
    """The address of the DLTensor, which starts with that of the data and with the device."""
    if "versioned" in repr(capsule):
        return _content(capsule, b"dltensor_versioned") + 32
    return _content(capsule, b"dltensor")


class Array:
    """It keeps DLPack's rules: an export makes the consumer's stream wait for `stream`."""

    def __init__(self, values, *, stream=None, kind=CUDA):
        values, memory = np.asarray(values, order="C"), Memory(np.asarray(values).nbytes)
        self.layout = view(memory.address, values.shape, values.dtype, memory)
        self.address, self.nbytes = memory.address, values.nbytes
        self.device, self.stream = (kind, selected()), stream
        # The streams that consumers have named, and the thread that let go of the memory.
        self.asked, self.freed_by = [], []
        weakref.finalize(memory, lambda by: by.append(threading.get_native_id()), self.freed_by)
        write(self.address, values)

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, *, stream=None, max_version=None):
        self.asked.append(stream)
        if self.stream is not None:
            Stream(stream or 1).follow(self.stream.record())
        capsule = self.layout.__dlpack__(max_version=max_version)
        (c_int32 * 2).from_address(tensor_of(capsule) + 8)[:] = self.device
        return capsule

    def get(self, stream=None):
        return read(self.address, self.layout.shape, self.layout.dtype, stream)


@functools.cache
def _own_stream(_ordinal):
    return Stream()


def write(address, values):
    if values.nbytes:
        stream, source = _own_stream(selected()), c_void_p(values.ctypes.data)
        size = c_size_t(values.nbytes)
        call("cuMemcpyHtoDAsync_v2", c_uint64(address), source, size, stream.handle)
        stream.synchronize()


def read(address, shape, dtype, stream=None):
    """After the work on that stream, or else after none at all."""
    values, stream = np.empty(shape, dtype), stream or _own_stream(selected())
    if values.nbytes:
        to, size = c_void_p(values.ctypes.data), c_size_t(values.nbytes)
        call("cuMemcpyDtoHAsync_v2", to, c_uint64(address), size, stream.handle)
    stream.synchronize()
    return values


def address_of(exporter, stream=-1):
    """As a consumer that works on this stream."""
    capsule = exporter.__dlpack__(stream=stream, max_version=(1, 0))
    assert tuple((c_int32 * 2).from_address(tensor_of(capsule) + 8)) == (CUDA, selected())
    return c_uint64.from_address(tensor_of(capsule)).value


def contents(buffer):
    return read(address_of(buffer), buffer.shape, buffer.dtype)
