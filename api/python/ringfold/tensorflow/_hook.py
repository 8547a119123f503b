"""Makes a monitored session elastic."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf

from .._errors import InvalidArgumentError
from ..training import Sampler
from ._adapters import SessionVariables
from ._cursor import Cursor
from ._trainer import Trainer


class SessionHook(tf.compat.v1.train.SessionRunHook):
    """Feeds a trainer's batches to a session, through resizes and crashes, and then stops it.

    `data` and the limits are as for `Trainer.batches`. `feed` turns a batch into a `feed_dict`.
    Only a run of the optimizer's operation uses up a batch.
    """

    def __init__(
        self,
        trainer: Trainer,
        data: Sampler | Iterable[Any],
        feed: Callable[[Any], Mapping[Any, Any]],
        *,
        epochs: int | None = None,
        samples: int | None = None,
        steps: int | None = None,
    ) -> None:
        if not isinstance(trainer._variables, SessionVariables):
            raise InvalidArgumentError("the trainer was not made in a session's graph")
        self._trainer, self._variables = trainer, trainer._variables
        self._data, self._feed = data, feed
        self._limits = {"epochs": epochs, "samples": samples, "steps": steps}

    def after_create_session(self, session: tf.compat.v1.Session, coord: Any) -> None:
        self._variables.session = session
        self._cursor = Cursor(self._trainer, self._data, **self._limits)
        if self._cursor.is_over:
            coord.request_stop()

    def before_run(self, run_context: Any) -> tf.compat.v1.train.SessionRunArgs:
        if self._trainer._is_broken:
            # The trainer's guard has caught a loss, and a run that fails has no `after_run`.
            self._cursor.advance()
        if self._cursor.is_over:
            # A monitored session takes this for the end of its input.
            raise tf.errors.OutOfRangeError(None, None, "training is over")
        given = run_context.original_args.feed_dict or {}
        feed = {key: it for key, it in self._feed(self._cursor.batch).items() if key not in given}
        return tf.compat.v1.train.SessionRunArgs([], feed)

    def after_run(self, run_context: Any, run_values: object) -> None:
        if self._trainer._has_gradients:
            self._cursor.advance()
        if self._cursor.is_over:
            run_context.request_stop()

    def end(self, session: tf.compat.v1.Session) -> None:
        self._cursor.finish()
