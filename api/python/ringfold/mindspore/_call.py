"""Calls Python from a MindSpore graph, in program order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any

import mindspore as ms
import numpy as np
from mindspore import nn, ops

from ._failures import failures, wait_for_graphs


class Call(nn.Cell):
    """Runs `function` on arrays, which it must not change. Its results, all flat, become tensors.

    Each of `outputs` is the index of an input that it resembles, or an array that it does.
    """

    def __init__(
        self, function: Callable[..., Sequence[Any]], inputs: int, outputs: Sequence[Any]
    ) -> None:
        super().__init__(auto_prefix=False)

        def each(inputs: Sequence[Any], of_array: Callable[[Any], Any]) -> list[Any]:
            return [inputs[it] if isinstance(it, int) else of_array(it) for it in outputs]

        def run(*arrays: Any) -> Sequence[Any]:
            results = failures.run(function, arrays)
            return results or [np.zeros_like(it) for it in each(arrays, np.asarray)]

        def in_graph(*arrays: Any) -> Any:
            return _one_or_all(run(*arrays))

        def shapes(*shapes: Any) -> Any:
            return _one_or_all(each(shapes, np.shape))

        def dtypes(*dtypes: Any) -> Any:
            return _one_or_all(each(dtypes, lambda it: ms.Tensor(it).dtype))

        # MindSpore counts the parameters.
        parameters = [Parameter(f"x{i}", Parameter.POSITIONAL_ONLY) for i in range(inputs)]
        in_graph.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        self._operation = ops.Custom(in_graph, shapes, dtypes, "pyfunc")
        # Otherwise the compiler reorders calls, merges equal ones and drops those that seem unused.
        self._operation.add_prim_attr("side_effect_io", True)
        self._run = run

    def construct(self, *tensors: Any) -> Any:
        results = self._operation(*tensors)
        return results if isinstance(results, tuple) else (results,)

    def __call__(self, *tensors: Any) -> Any:
        """A graph runs `construct` in place of this."""
        wait_for_graphs()
        return tuple(ms.Tensor(it) for it in self._run(*(it.asnumpy() for it in tensors)))


def _one_or_all(items: Sequence[Any]) -> Any:
    return items[0] if len(items) == 1 else tuple(items)


def flatten(tensor: Any) -> Any:
    """MindSpore takes neither scalars nor bfloat16 back from Python."""
    wide = tensor.astype(ms.float32) if tensor.dtype == ms.bfloat16 else tensor
    return ops.stop_gradient(wide).reshape(-1)


def restore(flat: Any, like: Any) -> Any:
    return flat.reshape(like.shape).astype(like.dtype)
