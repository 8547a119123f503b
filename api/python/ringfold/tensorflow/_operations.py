"""A group's calls as operations, for eager mode, `tf.function` and sessions."""

from __future__ import annotations

import functools
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import tensorflow as tf

from .._errors import InvalidArgumentError
from .._native import Group
from ..training._graph import PATIENCE_S, run_matched
from . import _host

if TYPE_CHECKING:
    from .._native import _Op

_FLAG = tf.TensorSpec([], tf.bool)
_NUMBER = tf.TensorSpec([], tf.int32)

_names: weakref.WeakKeyDictionary[tf.Graph, Counter[str]] = weakref.WeakKeyDictionary()


class Change(NamedTuple):
    """A `ringfold.Change`, as tensors."""

    epoch: tf.Tensor
    changed: tf.Tensor
    detached: tf.Tensor


def rank(group: Group) -> tf.Tensor:
    """This rank when the operation runs. `group.rank` would be frozen into a graph."""
    return _host.call(lambda: [group.rank], [], [_NUMBER], waits=False)[0]


def size(group: Group) -> tf.Tensor:
    """The number of ranks when the operation runs. `group.size` would be frozen into a graph."""
    return _host.call(lambda: [group.size], [], [_NUMBER], waits=False)[0]


def allreduce(
    group: Group,
    tensors: Any,
    *,
    op: _Op = "sum",
    name: str | None = None,
    patience: float = PATIENCE_S,
) -> Any:
    """The reduction of all ranks' tensors: one, or a nest of them, which travel together."""

    def reduce(*arrays: Any) -> list[Any]:
        results = [array.copy() for array in arrays]
        by_type = defaultdict(list)
        for result in results:
            by_type[result.dtype].append(result)
        for alike in by_type.values():
            group.allreduce_list(alike, op=op)
        return results

    return _map(group, "allreduce", f"by {op}", reduce, tensors, name, patience)


def broadcast(
    group: Group,
    tensors: Any,
    root: int = 0,
    *,
    name: str | None = None,
    patience: float = PATIENCE_S,
) -> Any:
    """The root's tensors: one, or a nest of them."""

    def copy(*arrays: Any) -> list[Any]:
        return [group.broadcast(array.copy(), root) for array in arrays]

    return _map(group, "broadcast", f"from rank {root}", copy, tensors, name, patience)


def barrier(group: Group, *, name: str | None = None, patience: float = PATIENCE_S) -> tf.Tensor:
    """A tensor that is true once every rank has reached it."""

    def wait() -> list[bool]:
        group.barrier()
        return [True]

    name = _name("barrier", name)
    return _matched(group, name, lambda: "barrier", wait, [], [_FLAG], patience)[0]


def resize(
    group: Group, size: Any, *, name: str | None = None, patience: float = PATIENCE_S
) -> Change:
    """Runs `group.resize`. The size may be a tensor."""

    def apply(size: Any) -> list[Any]:
        change = group.resize(size.tolist())
        return [change.epoch, change.changed, change.detached]

    inputs, results = [tf.convert_to_tensor(size)], [tf.TensorSpec([], tf.int64), _FLAG, _FLAG]
    name = _name("resize", name)
    return Change(*_matched(group, name, lambda _: "resize", apply, inputs, results, patience))


def set_tree(
    group: Group, parents: Any, *, name: str | None = None, patience: float = PATIENCE_S
) -> tf.Tensor:
    """Runs `group.set_tree`, and is then true. The parents may be a tensor."""

    def apply(parents: Any) -> list[bool]:
        group.set_tree(parents.tolist())
        return [True]

    inputs, name = [tf.convert_to_tensor(parents)], _name("set_tree", name)
    return _matched(group, name, lambda _: "set_tree", apply, inputs, [_FLAG], patience)[0]


def _map(
    group: Group,
    verb: str,
    manner: str,
    function: _host.Function,
    nest: Any,
    name: str | None,
    patience: float,
) -> Any:
    """Replaces the tensors of a nest with what a collective makes of them. None stays None."""
    leaves = tf.nest.flatten(nest)
    paths = ("/".join(map(str, path)) for path in tf.__internal__.nest.yield_flat_paths(nest))
    given = {path: leaf for path, leaf in zip(paths, leaves, strict=True) if leaf is not None}
    tensors = [tf.convert_to_tensor(leaf) for leaf in given.values()]
    if not tensors:
        return nest
    # NumPy's buffers cannot hold bfloat16. The engine too would add in float32, and round once.
    inputs = [tf.cast(it, tf.float32) if it.dtype == tf.bfloat16 else it for it in tensors]
    labels = [
        f"{path}{': ' * bool(path)}{it.dtype.name}" for path, it in zip(given, tensors, strict=True)
    ]

    def describe(*arrays: Any) -> str:
        parts = (f"{label}{list(it.shape)}" for label, it in zip(labels, arrays, strict=True))
        return f"{verb} {manner} of {', '.join(parts)}"

    name = _name(verb, name, next(iter(given.values())))
    specs = [tf.TensorSpec(it.shape, it.dtype) for it in inputs]
    outputs = _matched(group, name, describe, function, inputs, specs, patience)
    results = (tf.cast(new, old.dtype) for new, old in zip(outputs, tensors, strict=True))
    return tf.nest.pack_sequence_as(
        nest, [leaf if leaf is None else next(results) for leaf in leaves]
    )


def _matched(
    group: Group,
    name: str,
    describe: Callable[..., str],
    function: _host.Function,
    inputs: Sequence[tf.Tensor],
    results: Sequence[tf.TensorSpec],
    patience: float,
) -> list[tf.Tensor]:
    alone = _host.runs_in_order()

    def run(*arrays: Any) -> Sequence[Any]:
        action = functools.partial(function, *arrays)
        return run_matched(group, name, describe(*arrays), action, alone=alone, patience_s=patience)

    return _host.call(run, inputs, results, waits=True)


def _name(verb: str, name: str | None, source: object = None) -> str:
    """What an operation is matched by. In a session, that must tell it from all others."""
    if _host.runs_in_order():
        return name or ""
    graph = tf.compat.v1.get_default_graph()
    while type(graph).__name__ == "CondBranchFuncGraph":
        graph = graph.outer_graph
    context = graph._get_control_flow_context()
    if graph.building_function or (context and context.GetWhileContext()):
        raise InvalidArgumentError(
            f"in a session's graph, {verb} cannot be inside a loop or a function: "
            "its runs would share one name, and could meet in any order"
        )
    uses = _names.setdefault(graph, Counter())
    if name is None:
        stem = f"{verb}/{source.name}" if hasattr(source, "name") else verb
        name = f"{stem}#{uses[stem]}"
        uses[stem] += 1
    elif uses[name]:
        raise InvalidArgumentError(f"this graph already has an operation named {name!r}")
    uses[name] += 1
    return name
