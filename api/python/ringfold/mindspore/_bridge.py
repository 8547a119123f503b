"""Calls Python from a MindSpore graph, in program order, and brings its exceptions out."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops
from mindspore.graph.api import _pynative_executor


class Call(nn.Cell):
    """Runs `function` on flat arrays, which it must not change. Gives a tuple of flat tensors.

    Each of `outputs` is the index of an input that it resembles, or an array of such zeroes.
    """

    def __init__(
        self, function: Callable[..., Sequence[Any]], inputs: int, outputs: Sequence[Any]
    ) -> None:
        super().__init__(auto_prefix=False)
        self._function = function

        def each(inputs: Sequence[Any], of_zeroes: Callable[[Any], Any]) -> list[Any]:
            return [inputs[it] if isinstance(it, int) else of_zeroes(it) for it in outputs]

        def in_graph(*arrays: Any) -> Any:
            results = _failures.run(function, arrays)
            return _one_or_all(results or [np.zeros_like(it) for it in each(arrays, np.asarray)])

        def shapes(*shapes: Any) -> Any:
            return _one_or_all(each(shapes, np.shape))

        def dtypes(*dtypes: Any) -> Any:
            return _one_or_all(each(dtypes, lambda it: ms.Tensor(it).dtype))

        # MindSpore counts the parameters.
        in_graph.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(f"x{i}", inspect.Parameter.POSITIONAL_ONLY) for i in range(inputs)]
        )
        self._operation = ops.Custom(in_graph, shapes, dtypes, "pyfunc")
        # Otherwise the compiler reorders calls, merges equal ones and drops those with unused results.
        self._operation.add_prim_attr("side_effect_io", True)

    def construct(self, *tensors: Any) -> Any:
        results = self._operation(*tensors)
        return results if isinstance(results, tuple) else (results,)

    def __call__(self, *tensors: Any) -> Any:
        """What PyNative runs in place of `construct`. Here exceptions need no help."""
        _failures.settle()
        return tuple(ms.Tensor(it) for it in self._function(*(it.asnumpy() for it in tensors)))


def _one_or_all(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def flatten(tensor: Any) -> Any:
    """MindSpore takes neither scalars nor bfloat16 back from Python."""
    flat = ops.stop_gradient(tensor).reshape(-1)
    return flat.astype(ms.float32) if tensor.dtype == ms.bfloat16 else flat


def restore(flat: Any, like: Any) -> Any:
    return flat.reshape(like.shape).astype(like.dtype)


class _Failures:
    """A graph that has raised never runs again, so while one is needed, its exception waits here."""

    def __init__(self) -> None:
        self._holders = 0
        self._held: Exception | None = None

    def run(self, function: Callable[..., Sequence[Any]], arrays: Sequence[Any]) -> Sequence[Any]:
        """No results mean that this call or an earlier one has failed."""
        if self._held is None:
            try:
                return function(*arrays)
            except Exception as error:
                if not self._holders:
                    raise
                self._held = error
        return ()

    def settle(self) -> None:
        """Waits for the graphs that are still running, and raises what they hold."""
        _pynative_executor.sync()
        error, self._held = self._held, None
        if error is not None:
            raise error

    @contextlib.contextmanager
    def hold(self) -> Iterator[None]:
        self.settle()
        self._holders += 1
        try:
            yield
        finally:
            try:
                self.settle()
            finally:
                self._holders -= 1


_failures = _Failures()


def recoverable() -> contextlib.AbstractContextManager[None]:
    """A block whose graphs can run again after one of ringfold's operations has failed in them.

    That operation and the later ones give zeroes, and the end of the block raises the exception.
    """
    return _failures.hold()
