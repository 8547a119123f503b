"""The trainer, which wraps an optimizer."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import tensorflow as tf

from .. import training
from .._errors import InvalidArgumentError
from .._native import Group
from . import _host
from ._adapters import EagerVariables, SessionVariables, Variable, Variables, widen


class Trainer(training.Trainer):
    """Wraps an optimizer, in place, so that it trains by `method` on a group that may change.

    `model` is a Keras model or a `tf.Module`, and `optimizer` one of Keras's: the model's own
    unless given. In a session's graph they are the list of variables to train, and an optimizer
    of `tf.compat.v1.train`.

    The optimizer's `apply`, `apply_gradients` and `minimize` then only hand over the gradients. The
    update is made outside the graph, by `update` or by asking for the next batch.
    """

    def __init__(
        self,
        group: Group,
        model: Any,
        optimizer: Any = None,
        *,
        method: training.Method | None = None,
        policies: Iterable[training.Policy] = (),
        passes: int = 1,
    ) -> None:
        self._optimizer = getattr(model, "optimizer", None) if optimizer is None else optimizer
        self._variables = _list_variables(model, self._optimizer)
        if isinstance(method, training.ShardedSGD | training.ParameterServer):
            self._variables.check_shardable()
        super().__init__(group, self._variables, method=method, policies=policies, passes=passes)
        self._has_gradients = False
        self._variables.divert(self._collect)

    def update(self, gradients: Sequence[Any] | Mapping[str, Any] = ()) -> None:
        """Ends a batch, with the gradients that the optimizer was given.

        Or with these, in the order of the trainable variables, as from a function compiled by XLA.
        """
        if gradients and not isinstance(gradients, Mapping):
            names = self._variables.parameters()
            if len(gradients) != len(names):
                raise InvalidArgumentError(
                    f"{len(gradients)} gradients came for {len(names)} variables"
                )
            gradients = dict(zip(names, gradients, strict=True))
        self._has_gradients = False
        given = ((name, it) for name, it in dict(gradients).items() if it is not None)
        super().update({name: widen(tf.convert_to_tensor(it)) for name, it in given})

    @contextmanager
    def guard(self) -> Iterator[None]:
        """For your own collectives in the loop, even in a graph: a loss only ends the block."""
        with super().guard(), _host.unwrap_errors():
            yield

    def _collect(self, pairs: Iterable[tuple[Any, Variable]]) -> list[tf.Tensor]:
        done = []
        # A function keeps this order, so it is the one in which a backward pass has them ready.
        for gradient, variable in reversed(list(pairs)):
            if gradient is not None:
                take = functools.partial(self._take, self._variables.name_of(variable))
                dense = tf.convert_to_tensor(gradient)
                done += _host.call(take, [dense], [tf.TensorSpec([], tf.bool)], waits=False)
        return done

    def _take(self, name: str, gradient: Any) -> list[bool]:
        self._has_gradients = True
        self.gradient_ready(name, widen(gradient))
        return [True]


def _list_variables(model: Any, optimizer: Any) -> Variables:
    if tf.executing_eagerly():
        if not isinstance(optimizer, keras.optimizers.Optimizer):
            raise InvalidArgumentError(
                f"the optimizer is {optimizer!r}: give one of Keras's, or compile the model first"
            )
        return EagerVariables(model, optimizer)
    if not isinstance(optimizer, tf.compat.v1.train.Optimizer):
        raise InvalidArgumentError(
            f"the optimizer is {optimizer!r}, but a session needs one of tf.compat.v1.train"
        )
    return SessionVariables(list(model), optimizer)
