from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta
from types import GenericAlias
from typing import Any, Generic, Literal, Self, TypeAlias, TypeVar, final, overload

from ._errors import Error

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)

# Anything with the buffer protocol or DLPack. Before Python 3.12, no type can say so.
_Array: TypeAlias = object
_Op: TypeAlias = Literal["sum", "avg", "prod", "min", "max", "and", "or", "xor"]
# A name such as "float32", or a framework's own type.
_DType: TypeAlias = object
_Shape: TypeAlias = int | Sequence[int]
_Parts: TypeAlias = Sequence[int] | None
# A CUDA stream's handle, or an object with `cuda_stream` or `__cuda_stream__`.
_Stream: TypeAlias = object
# "cpu", "cuda", "cuda:N", or what prints as one of them.
_Device: TypeAlias = object
_Time: TypeAlias = float | timedelta | None

__version__: str

def init(
    *,
    rank: int | None = None,
    size: int | None = None,
    coordinator: str | None = None,
    secret: str | None = None,
    timeout: _Time | str = None,
    liveness: _Time | str = None,
    **settings: object,
) -> Group: ...

@final
class Group:
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def local_rank(self) -> int: ...
    @property
    def local_size(self) -> int: ...
    @property
    def epoch(self) -> int: ...
    @property
    def is_detached(self) -> bool: ...
    @overload
    def allreduce(
        self,
        data: _T,
        *,
        out: None = None,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> _T: ...
    @overload
    def allreduce(
        self,
        data: _T,
        *,
        out: None = None,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[_T]: ...
    @overload
    def allreduce(
        self,
        data: _Array,
        *,
        out: _T,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> _T: ...
    @overload
    def allreduce(
        self,
        data: _Array,
        *,
        out: _T,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[_T]: ...
    @overload
    def broadcast(
        self,
        data: _T,
        root: int = 0,
        *,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> _T: ...
    @overload
    def broadcast(
        self,
        data: _T,
        root: int = 0,
        *,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[_T]: ...
    @overload
    def barrier(self, *, timeout: _Time = None, wait: Literal[True] = True) -> None: ...
    @overload
    def barrier(self, *, timeout: _Time = None, wait: Literal[False]) -> Request[None]: ...
    @overload
    def allreduce_list(
        self,
        arrays: Iterable[_T],
        *,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> list[_T]: ...
    @overload
    def allreduce_list(
        self,
        arrays: Iterable[_T],
        *,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[list[_T]]: ...
    @overload
    def reduce(
        self,
        data: _Array,
        root: int = 0,
        *,
        out: _Array | None = None,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> Any: ...
    @overload
    def reduce(
        self,
        data: _Array,
        root: int = 0,
        *,
        out: _Array | None = None,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[Any]: ...
    @overload
    def reduce_scatter(
        self,
        data: _Array,
        *,
        out: _T,
        input_parts: _Parts = None,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> _T: ...
    @overload
    def reduce_scatter(
        self,
        data: _Array,
        *,
        out: _T,
        input_parts: _Parts = None,
        op: _Op = "sum",
        scale: float = 1.0,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[_T]: ...
    @overload
    def all_gather(
        self,
        data: _Array,
        *,
        out: _T,
        output_parts: _Parts = None,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> _T: ...
    @overload
    def all_gather(
        self,
        data: _Array,
        *,
        out: _T,
        output_parts: _Parts = None,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[_T]: ...
    @overload
    def all_to_all(
        self,
        data: _Array,
        *,
        out: _T,
        input_parts: _Parts = None,
        output_parts: _Parts = None,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> _T: ...
    @overload
    def all_to_all(
        self,
        data: _Array,
        *,
        out: _T,
        input_parts: _Parts = None,
        output_parts: _Parts = None,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[_T]: ...
    @overload
    def gather(
        self,
        data: _Array,
        root: int = 0,
        *,
        out: _T | None = None,
        output_parts: _Parts = None,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> _T | None: ...
    @overload
    def gather(
        self,
        data: _Array,
        root: int = 0,
        *,
        out: _T | None = None,
        output_parts: _Parts = None,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[_T | None]: ...
    @overload
    def scatter(
        self,
        data: _Array | None,
        root: int = 0,
        *,
        out: _T,
        input_parts: _Parts = None,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> _T: ...
    @overload
    def scatter(
        self,
        data: _Array | None,
        root: int = 0,
        *,
        out: _T,
        input_parts: _Parts = None,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[_T]: ...
    @overload
    def send(
        self,
        data: _Array,
        peer: int,
        *,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> None: ...
    @overload
    def send(
        self,
        data: _Array,
        peer: int,
        *,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[None]: ...
    @overload
    def receive(
        self,
        data: _T,
        peer: int,
        *,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[True] = True,
    ) -> _T: ...
    @overload
    def receive(
        self,
        data: _T,
        peer: int,
        *,
        stream: _Stream = None,
        timeout: _Time = None,
        wait: Literal[False],
    ) -> Request[_T]: ...
    def broadcast_object(self, value: _T | None, root: int = 0, *, timeout: _Time = None) -> _T: ...
    def all_gather_object(self, value: _T, *, timeout: _Time = None) -> list[_T]: ...
    def propose(self, size: int) -> None: ...
    def update(self) -> Change: ...
    def _is_change_due(self) -> bool: ...
    def _size_range(self) -> tuple[int, int] | None: ...
    def resize(self, size: int) -> Change: ...
    def recover(self) -> Change: ...
    def sync_state(
        self, progress: int, arrays: Iterable[_Array], *, stream: _Stream = None
    ) -> tuple[int, Change]: ...
    def split(self, color: int | None, key: int = 0) -> Group | None: ...
    def subgroup(self, ranks: Iterable[int]) -> Group | None: ...
    def publish(self, name: str, data: _Array, *, stream: _Stream = None) -> int: ...
    def unpublish(self, name: str) -> bool: ...
    def fetch(self, peer: int, name: str, *, out: _Array, stream: _Stream = None) -> int | None: ...
    def gradient_set(
        self,
        tensors: Iterable[tuple[str, _Shape, _DType]],
        *,
        average: bool = False,
        prescale: float = 1.0,
        postscale: float = 1.0,
        passes: int = 1,
        compression: Literal["bfloat16", "float16"] | None = None,
        uneven: bool = False,
        chunk_bytes: int | None = None,
        device: _Device = None,
        timeout: _Time = None,
    ) -> GradientSet: ...
    def alloc(
        self, shape: _Shape, dtype: _DType = "float32", *, device: _Device = None
    ) -> Buffer: ...
    def set_tree(self, parents: Iterable[int]) -> None: ...
    def path(self, peer: int) -> Path | None: ...
    def counters(self) -> Counters: ...
    def abort(self) -> None: ...
    def close(self) -> None: ...
    def __enter__(self) -> Self: ...
    def __exit__(self, *exception: object) -> None: ...

    # For adapters, which vouch for the addresses. `dtype` and `op` are the numbers of ringfold.h,
    # `kind` is its operation's less 100, and the rest means what it does in a `ringfold_call`.
    # `root` is also the peer of a send or a receive, and `arrays` has an address and a count for
    # each array of a list.
    def _call(
        self,
        kind: int,
        dtype: int,
        op: int,
        root: int,
        input_address: int,
        input_count: int,
        output_address: int,
        output_count: int,
        input_parts: _Parts = None,
        output_parts: _Parts = None,
        arrays: Sequence[tuple[int, int]] | None = None,
        scale: float = 1.0,
        timeout: _Time = None,
        stream: _Stream = None,
    ) -> None: ...
    # `keep` lives until the call has ended, even if the request does not. `wait` returns it.
    def _start(
        self,
        kind: int,
        dtype: int,
        op: int,
        root: int,
        input_address: int,
        input_count: int,
        output_address: int,
        output_count: int,
        keep: _T,
        input_parts: _Parts = None,
        output_parts: _Parts = None,
        arrays: Sequence[tuple[int, int]] | None = None,
        scale: float = 1.0,
        timeout: _Time = None,
        stream: _Stream = None,
    ) -> Request[_T]: ...
    # Makes this the rank's GPU, unless it has one, which must then be the same.
    def _use_gpu(self, ordinal: int) -> None: ...
    # The handle of a stream on it that nothing else uses, and that lasts for good.
    def _new_stream(self, ordinal: int) -> int: ...
    # Fails the next call on every rank, and returns the exception for this one to raise.
    def _refuse(self, reason: str) -> Error: ...

@final
class Request(Generic[_T_co]):
    def test(self) -> bool: ...
    def wait(self) -> _T_co: ...
    # Known before `test` says so, which waits for a GPU to get past the call.
    def _failure(self) -> Error | None: ...
    def __class_getitem__(cls, key: Any) -> GenericAlias: ...

@final
class Buffer:
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def nbytes(self) -> int: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

@final
class Change:
    @property
    def epoch(self) -> int: ...
    @property
    def changed(self) -> bool: ...
    @property
    def detached(self) -> bool: ...

@final
class Counters:
    @property
    def bytes_sent(self) -> dict[Literal["shm", "rdma", "tcp"], int]: ...
    @property
    def waited(self) -> list[float]: ...
    @property
    def recoveries(self) -> int: ...

@final
class Path:
    @property
    def transport(self) -> Literal["shm", "rdma", "tcp"] | None: ...
    @property
    def reason(self) -> str: ...

@final
class GradientSet:
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Gradient]: ...
    def __getitem__(self, key: int | str, /) -> Gradient: ...
    def wait(self) -> None: ...
    def idle(self, *, stream: _Stream = None) -> bool: ...
    def close(self) -> None: ...

@final
class Gradient:
    @property
    def name(self) -> str: ...
    @property
    def data(self) -> Any: ...
    def ready(self, *, stream: _Stream = None) -> None: ...
    def add(self, values: _Array, *, stream: _Stream = None) -> None: ...
    def skip(self, *, stream: _Stream = None) -> None: ...
    def test(self) -> bool: ...
    def wait(self) -> Any: ...
    def attach(self, array: _Array) -> None: ...
    def detach(self) -> Any: ...
