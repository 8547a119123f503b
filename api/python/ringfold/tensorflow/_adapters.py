"""Lists the variables of a model and its optimizer: Keras's, or one of `tf.compat.v1.train`."""

from __future__ import annotations

import functools
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf

from .._errors import InvalidArgumentError, MismatchError
from ..training._adapter import Adapter, Array, Slot, Spec

Variable: TypeAlias = Any
# Takes gradients with their variables, and returns the operations that hand them to the trainer.
Collect: TypeAlias = Callable[[Iterable[tuple[Any, Variable]]], list[Any]]


class Variables(Adapter):
    """Both kinds of optimizer make all their slots at once, and keep them."""

    _slots: dict[Slot, Variable]

    def __init__(self, trained: Sequence[Variable], everything: Iterable[Variable]) -> None:
        named = _named([*trained, *everything], lambda it: getattr(it, "path", it.name))
        self._names = {_identity(variable): name for name, variable in named.items()}
        self._parameters = {self._names[_identity(it)]: it for it in trained}
        self._buffers = {name: it for name, it in named.items() if name not in self._parameters}

    @abstractmethod
    def divert(self, collect: Collect) -> None:
        """Makes the optimizer give its gradients to `collect`. Only `apply` then updates."""

    def check_shardable(self) -> None:
        """Refuses an optimizer whose update of one parameter depends on the others."""

    def name_of(self, variable: Variable) -> str:
        name = self._names.get(_identity(variable))
        if name not in self._parameters:
            raise InvalidArgumentError(
                f'"{name or variable.name}" has a gradient, but was not among the model\'s '
                "trainable variables when the trainer was made"
            )
        return str(name)

    def parameters(self) -> Mapping[str, Variable]:
        return self._parameters

    def buffers(self) -> Mapping[str, Variable]:
        return self._buffers

    def slots(self) -> Mapping[Slot, Variable]:
        return self._slots

    def set_slots(self, specs: Mapping[Slot, Spec]) -> None:
        for key, spec in specs.items():
            if key not in self._slots or self.spec(self._slots[key]) != spec:
                raise MismatchError(f'another worker\'s optimizer has "{key[1]}", but not this one')

    def spec(self, tensor: Variable) -> Spec:
        return Spec(tuple(map(int, tensor.shape)), tf.as_dtype(tensor.dtype).base_dtype.name)

    def _list_slots(self, variables: Iterable[Variable], owners: Mapping[int, Variable]) -> None:
        self._slots = {}
        for name, slot in _named(variables, lambda it: it.name).items():
            owner = owners.get(id(slot))
            self._slots["" if owner is None else self._names.get(_identity(owner), ""), name] = slot


class EagerVariables(Variables):
    def __init__(self, model: Any, optimizer: keras.optimizers.Optimizer) -> None:
        if not getattr(model, "built", True):
            raise InvalidArgumentError("build the model first: give it an Input, or call it once")
        # Keras's `variables` include the seeds of dropout, in which workers should differ.
        everything = model.weights if isinstance(model, keras.Layer) else model.variables
        super().__init__(model.trainable_variables, everything)
        if not optimizer.built:
            optimizer.build(list(self._parameters.values()))
        self._optimizer = optimizer
        self._list_slots(optimizer.variables, _owners_of_slots(optimizer))
        self._update_of = functools.cache(self._trace_update)

    def divert(self, collect: Collect) -> None:
        def apply(
            grads: Sequence[Any], trainable_variables: Sequence[Variable] | None = None
        ) -> None:
            variables = trainable_variables or self._optimizer._trainable_variables
            collect(zip(grads, variables, strict=True))

        # Not a subclass, so that a saved model loads without ringfold.
        self._optimizer.apply = apply

    def check_shardable(self) -> None:
        optimizer = self._optimizer
        if isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
            obstacle = "a dynamic loss scale, which depends on all gradients"
        elif optimizer.global_clipnorm:
            obstacle = "global_clipnorm, which depends on all gradients"
        elif shared := [key[1] for key, it in self._slots.items() if not key[0] and len(it.shape)]:
            obstacle = f'the variable "{shared[0]}", whose parameter is not known'
        else:
            return
        raise InvalidArgumentError(f"the optimizer cannot be sharded: it has {obstacle}")

    def read(self, tensor: Variable) -> Array:
        return widen(tensor.numpy())

    def write(self, tensor: Variable, values: Array) -> None:
        tensor.assign(_copy_for(tensor, values))

    def apply(self, gradients: Mapping[str, Array]) -> None:
        copies = (_copy_for(self._parameters[name], it) for name, it in gradients.items())
        self._update_of(tuple(gradients))(*map(tf.convert_to_tensor, copies))

    def _trace_update(self, names: tuple[str, ...]) -> Callable[..., None]:
        optimizer, variables = self._optimizer, [self._parameters[name] for name in names]
        update = tf.function(
            lambda *it: type(optimizer).apply(optimizer, list(it), variables), autograph=False
        )
        return update.get_concrete_function(*(tf.TensorSpec(*self.spec(it)) for it in variables))


class SessionVariables(Variables):
    """A session's graph may be frozen, so all operations are built beforehand."""

    session: tf.compat.v1.Session | None = None

    def __init__(
        self, trained: Sequence[Variable], optimizer: tf.compat.v1.train.Optimizer
    ) -> None:
        self._optimizer, self._global_step = optimizer, tf.compat.v1.train.get_global_step()
        counters = [] if self._global_step is None else [self._global_step]
        not_model = {id(it) for it in [*counters, *optimizer.variables()]}
        super().__init__(
            trained, (it for it in tf.compat.v1.global_variables() if id(it) not in not_model)
        )
        self._gradients = {name: _placeholder(it) for name, it in self._parameters.items()}
        pairs = zip(self._gradients.values(), self._parameters.values(), strict=True)
        self._update = type(optimizer).apply_gradients(optimizer, pairs, self._global_step)
        kinds = optimizer.get_slot_names()
        owners = {id(optimizer.get_slot(it, kind)): it for it in trained for kind in kinds}
        self._list_slots([*counters, *optimizer.variables()], owners)
        self._writers = {}
        for variable in [*trained, *self._buffers.values(), *self._slots.values()]:
            value = _placeholder(variable)
            self._writers[id(variable)] = value, variable.assign(value, read_value=False)

    def divert(self, collect: Collect) -> None:
        def apply_gradients(
            grads_and_vars: Iterable[tuple[Any, Variable]],
            global_step: Variable = None,
            name: str | None = None,
        ) -> tf.Operation:
            if global_step is not None and global_step is not self._global_step:
                raise InvalidArgumentError(
                    "call tf.compat.v1.train.get_or_create_global_step before making the trainer"
                )
            return tf.group(collect(grads_and_vars), name=name)

        self._optimizer.apply_gradients = apply_gradients

    def read(self, tensor: Variable) -> Array:
        return widen(self._run(tensor))

    def write(self, tensor: Variable, values: Array) -> None:
        value, assign = self._writers[id(tensor)]
        self._run(assign, {value: _copy_for(tensor, values)})

    def apply(self, gradients: Mapping[str, Array]) -> None:
        # There is one update, of all parameters. So those that have no part in it are put back.
        others = {name: it for name, it in self._parameters.items() if name not in gradients}
        kept = {name: self.read(variable).copy() for name, variable in others.items()}
        given = {name: np.zeros_like(values) for name, values in kept.items()} | dict(gradients)
        feed = {it: _copy_for(it, given[name]) for name, it in self._gradients.items()}
        self._run(self._update, feed)
        for name, variable in others.items():
            self.write(variable, kept[name])

    def _run(self, fetch: Any, feed: Mapping[tf.Tensor, Array] | None = None) -> Any:
        session = self.session or tf.compat.v1.get_default_session()
        if session is None:
            raise InvalidArgumentError("the trainer needs a default session, or a SessionHook")
        return session.run(fetch, feed)


def widen(values: Any) -> Array:
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


def _copy_for(variable: Variable, values: Array) -> Array:
    """A tensor may share its array's memory, and a variable that of a tensor it was given."""
    return np.array(values, tf.as_dtype(variable.dtype).as_numpy_dtype)


def _placeholder(variable: Variable) -> tf.Tensor:
    return tf.compat.v1.placeholder(variable.dtype.base_dtype, variable.shape)


def _identity(variable: Variable) -> int:
    """The same for a variable of Keras and for TensorFlow's inside it."""
    return id(variable._value if isinstance(variable, keras.Variable) else variable)


def _named(
    variables: Iterable[Variable], name_of: Callable[[Variable], str]
) -> dict[str, Variable]:
    """Lists each variable once. TensorFlow's names need not be distinct."""
    named, uses = {}, Counter[str]()
    for variable in {_identity(it): it for it in variables}.values():
        name = name_of(variable)
        uses[name] += 1
        named[name if uses[name] == 1 else f"{name}#{uses[name]}"] = variable
    return named


def _owners_of_slots(optimizer: keras.optimizers.Optimizer) -> dict[int, Variable]:
    """Keras keeps each kind of slot in a list that follows the order of the parameters."""
    trained = optimizer._trainable_variables
    return {
        id(slot): owner
        for attribute, slots in vars(optimizer).items()
        if isinstance(slots, list) and len(slots) == len(trained) and attribute != "_variables"
        for slot, owner in zip(slots, trained, strict=True)
    }
