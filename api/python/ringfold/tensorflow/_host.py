"""Calls Python from a graph, and brings ringfold's exceptions out again."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .._errors import Error

Function = Callable[..., Sequence[Any]]

# TensorFlow keeps only the text of an exception, so the text says which of these it was.
_raised: deque[tuple[int, Error]] = deque(maxlen=1024)
_numbers = itertools.count()


@contextlib.contextmanager
def unwrap_errors() -> Iterator[None]:
    """Raises a `ringfold.Error` from inside a graph as itself, not as a `tf.errors.OpError`."""
    try:
        yield
    except tf.errors.OpError as wrapped:
        numbers = {int(it) for it in re.findall(r"\[ringfold error (\d+)\]", wrapped.message)}
        error = next((error for number, error in list(_raised) if number in numbers), None)
        if error is None:
            raise
        raise error from None


def call(
    function: Function, inputs: Sequence[Any], results: Sequence[tf.TensorSpec], *, waits: bool
) -> list[Any]:
    """The tensors that `function` makes of the inputs. It takes and returns NumPy's arrays.

    `waits` says whether it may wait for other ranks.
    """
    if tf.executing_eagerly():
        values = function(*(np.asarray(tensor) for tensor in inputs))
        return [
            tf.convert_to_tensor(v, spec.dtype) for v, spec in zip(values, results, strict=True)
        ]

    def marked(*arrays: Any) -> list[Any]:
        try:
            values = function(*map(np.asarray, arrays))
        except Error as error:
            number = next(_numbers)
            # Without its frames, which hold the arrays.
            _raised.append((number, error.with_traceback(None)))
            raise RuntimeError(
                f"{type(error).__name__}: {error} [ringfold error {number}]"
            ) from None
        return [
            np.asarray(value, spec.dtype.as_numpy_dtype)
            for value, spec in zip(values, results, strict=True)
        ]

    run = _on_own_thread if waits and not runs_in_order() else tf.numpy_function
    outputs = run(marked, list(inputs), [spec.dtype for spec in results])
    for output, spec in zip(outputs, results, strict=True):
        output.set_shape(spec.shape)
    return list(outputs)


def runs_in_order() -> bool:
    """Whether what is built here runs in the order of the program, as in a `tf.function`."""
    return tf.executing_eagerly() or (
        tf.compat.v1.executing_eagerly_outside_functions()
        and tf.compat.v1.get_default_graph()._add_control_dependencies
    )


def _on_own_thread(function: Function, inputs: list[Any], dtypes: list[tf.DType]) -> Any:
    """Like `tf.numpy_function`, but holds none of a session's threads while it waits.

    Those are few, and each rank could fill them with operations that the others have not reached.
    Taking a dataset's only element is asynchronous, and has a thread to itself.
    """
    specs = [tf.TensorSpec(None, tensor.dtype) for tensor in inputs]
    body = tf.function(lambda _, *args: tf.numpy_function(function, args, dtypes), autograph=False)
    traced = body.get_concrete_function(tf.TensorSpec([], tf.int64), *specs)
    graph = tf.compat.v1.get_default_graph()
    traced.add_to_graph(graph)
    # A graph does not keep the Python functions of its library alive. Nor is this key exported.
    graph.add_to_collection(_on_own_thread, traced)
    element = {"output_types": dtypes, "output_shapes": [tf.TensorShape(None)] * len(dtypes)}
    dataset = tf.raw_ops.MapDataset(
        input_dataset=tf.raw_ops.TensorDataset(
            components=[tf.constant(0, tf.int64)], output_shapes=[[]]
        ),
        other_arguments=inputs,
        f=traced,
        use_inter_op_parallelism=False,
        preserve_cardinality=True,
        **element,
    )
    return tf.raw_ops.DatasetToSingleElement(dataset=dataset, **element)
