"""Runs a trainer's loop from inside `Model.train`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, closing

from mindspore import train

from .._errors import InvalidArgumentError
from ._failures import failures
from ._trainer import Trainer


class Callback(train.Callback):
    """Makes `Model.train` elastic, for a model whose optimizer is `trainer.optimizer`.

    List it first, since it makes each step's update. Each worker reads a dataset of its own.
    Training ends with the epochs, or when the job has made `steps` or has taken `samples`.
    """

    def __init__(
        self, trainer: Trainer, *, steps: int | None = None, samples: int | None = None
    ) -> None:
        super().__init__()
        self._trainer, self._steps, self._samples = trainer, steps, samples
        self._cleanup = ExitStack()

    def on_train_begin(self, run_context: train.RunContext) -> None:
        run = run_context.original_args()
        if not any(
            cell is self._trainer.optimizer for _, cell in run.train_network.cells_and_names()
        ):
            raise InvalidArgumentError("the model's optimizer must be trainer.optimizer")
        if run.dataset_sink_mode:
            raise InvalidArgumentError("an elastic model needs dataset_sink_mode=False")
        self._places = _Places(run.batch_num)
        self._batches = self._trainer.batches(
            self._places,
            epochs=self._trainer.epoch + run.epoch_num,
            samples=self._samples,
            steps=self._steps,
            size=lambda _: len(run.train_dataset_element[0]),
        )
        self._cleanup.enter_context(closing(self._batches))

    def on_train_step_begin(self, run_context: train.RunContext) -> None:
        self._is_over = next(self._batches, None) is None
        if self._is_over:
            # The model makes this step whatever it is told, so the step must do nothing.
            self._cleanup.enter_context(failures.mute())
            run_context.request_stop()

    def on_train_step_end(self, run_context: train.RunContext) -> None:
        self._trainer._end_batch()
        if self._is_over:
            self._cleanup.close()

    def on_train_end(self, run_context: train.RunContext) -> None:
        if run_context.get_stop_requested():
            self._trainer.stop()
        self._places.is_spent = True
        for _ in self._batches:
            pass
        self._cleanup.close()

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()


class _Places:
    """Stands for the batches of an epoch, which only the model sees."""

    def __init__(self, count: int) -> None:
        self._count = count
        self.is_spent = False

    def __iter__(self) -> Iterator[int]:
        for place in range(self._count):
            if self.is_spent:
                return
            yield place
