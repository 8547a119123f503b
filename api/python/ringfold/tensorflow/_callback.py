"""Makes Keras's `fit` elastic."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable
from typing import Any

import keras
import tensorflow as tf

from .._errors import InvalidArgumentError
from ..training import Sampler
from ._cursor import Cursor
from ._trainer import Trainer

# As `stop_training`, this ends an epoch and is then taken back, unless a callback has replaced it.
# Running out of data would not do: Keras would take that epoch's steps as the limit for all.
_EPOCH_IS_OVER = object()


class Callback(keras.callbacks.Callback):
    """Runs `fit` on a trainer's batches, through resizes and crashes.

        callback = Callback(trainer, Sampler(len(x), 32), lambda batch: (x[batch], y[batch]))
        model.fit(callback.dataset, epochs=10, callbacks=[callback])

    `data`, `samples` and `steps` are as for `Trainer.batches`. `load` turns a batch into what the
    model's `train_step` takes, if it is not that already.
    """

    dataset: tf.data.Dataset
    """What to give `fit`. It only stands in, since a dataset would read ahead of a resize."""

    def __init__(
        self,
        trainer: Trainer,
        data: Sampler | Iterable[Any],
        load: Callable[[Any], Any] | None = None,
        *,
        samples: int | None = None,
        steps: int | None = None,
    ) -> None:
        super().__init__()
        if load is None and isinstance(data, Sampler):
            raise InvalidArgumentError("a Sampler gives only the numbers of samples: pass `load`")
        self._trainer, self._data, self._load = trainer, data, load or (lambda batch: batch)
        self._limits = {"samples": samples, "steps": steps}
        self.dataset = tf.data.Dataset.from_tensors({"ringfold": 0}).repeat()

    def on_train_begin(self, logs: object = None) -> None:
        model, trainer = self.model, self._trainer
        if model.optimizer is not trainer._optimizer:
            raise InvalidArgumentError(
                "the model's optimizer is not the trainer's: make the trainer after `compile`"
            )
        if self.params["steps"] is not None:
            raise _foreign_data()
        if model.jit_compile:
            warnings.warn("jit_compile is turned off, since XLA cannot call ringfold", stacklevel=2)
            model.jit_compile = False
        # An older trace would update the weights by itself.
        model.make_train_function(force=True)
        self._train_on, model.train_function = model.train_function, self._train
        self._cursor = Cursor(trainer, self._data, epochs=self.params["epochs"], **self._limits)
        model._initial_epoch = self.params["epochs"] if self._cursor.is_over else trainer.epoch

    def on_epoch_begin(self, epoch: int, logs: object = None) -> None:
        if epoch > self._trainer.epoch:
            raise InvalidArgumentError(
                f"fit begins epoch {epoch}, but the trainer is in epoch {self._trainer.epoch}: "
                "to resume, set the trainer's counters"
            )
        self._epoch = epoch

    def on_epoch_end(self, epoch: int, logs: object = None) -> None:
        if self.model.stop_training is _EPOCH_IS_OVER:
            self.model.stop_training = False

    def on_train_end(self, logs: object = None) -> None:
        self.model.train_function = self.model._initial_epoch = None
        self._cursor.finish()

    def _train(self, iterator: tf.data.Iterator) -> dict[str, Any]:
        if iterator.element_spec != self.dataset.element_spec:
            raise _foreign_data()
        cursor, trainer, logs = self._cursor, self._trainer, {}
        if trainer.epoch == self._epoch:
            batch = tf.nest.map_structure(_to_tensor, self._load(cursor.batch))
            with trainer.guard():
                logs = self._train_on(iter([batch]))
            cursor.advance()
        if cursor.is_over:
            self.model.stop_training = True
        elif trainer.epoch > self._epoch:
            self.model.stop_training = self.model.stop_training or _EPOCH_IS_OVER
        return logs


def _to_tensor(value: Any) -> Any:
    return value if value is None or tf.is_tensor(value) else tf.convert_to_tensor(value)


def _foreign_data() -> InvalidArgumentError:
    return InvalidArgumentError("give `fit` the callback's `dataset`, and no steps_per_epoch")
