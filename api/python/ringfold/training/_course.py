"""All that happens between two steps: losses, changes of size, epochs and the end."""

from __future__ import annotations

import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

from .._errors import (
    AbortedError,
    CoordinatorLostError,
    MismatchError,
    ResizeFailedError,
    TimeoutError,
)
from .._native import Group
from ._checks import whole
from ._feed import OwnData, Share, deal
from ._poll import Ballot, Poll
from ._sampler import Sampler

if TYPE_CHECKING:
    from ._trainer import Trainer

UNLIMITED = sys.maxsize
# How long a worker that has finished training waits for the others in a recovery.
_FAREWELL_SECONDS = 10.0


class Limits(NamedTuple):
    epochs: int
    samples: int
    steps: int


class Course:
    """One run of `Trainer.batches`. After a loss, any of its calls can be made again."""

    def __init__(self, trainer: Trainer, data: Sampler | OwnData, limits: Limits) -> None:
        self._trainer, self._data, self._limits = trainer, data, limits
        self._group, self._method = trainer.group, trainer._method
        self._is_stale = True
        self.has_begun = self._is_ending = False
        self._samples_at_epoch = -1

    def next_share(self) -> Share | None:
        """Returns when this worker has a step to make, or with None if it will have no more."""
        trainer, method = self._trainer, self._method
        while True:
            if trainer._is_broken:
                self._recover()
            if trainer._is_broken or self._group.is_detached:
                return None
            if self._is_stale:
                self._synchronise()
                continue
            ballots = self._vote()
            if ballots and self._is_epoch_spent(ballots):
                self._end_epoch()
                continue
            if ballots and any(ballot.is_over for ballot in ballots):
                self._is_ending = trainer._is_stopping = True
                method._settle()
                self._group.barrier()
                return None
            if ballots and self._change(ballots):
                continue
            if not method._is_in_step and self._is_idle():
                continue
            if not trainer._is_epoch_open:
                trainer._run_hooks("before_epoch")
                trainer._is_epoch_open = True
            if not method._is_in_step and not method._is_trainer():
                self._serve()
                continue
            trainer._run_hooks("before_step")
            return self._deal(ballots or [])

    def count(self, own_samples: int, samples: int) -> None:
        self._samples_done += own_samples
        self._position += self._stride
        self._trainer.step += 1
        self._trainer.samples += samples

    def _recover(self) -> None:
        """At the end it may give up: others may have left the loop, or too few may be left."""
        try:
            with _within(_FAREWELL_SECONDS, self._group) if self._is_ending else nullcontext():
                self._group.recover()
        except (AbortedError, CoordinatorLostError, TimeoutError):
            if not self._is_ending:
                raise
            warnings.warn(
                "a worker was lost as training ended, and the group could not be mended: this "
                "worker ends with the model and the optimizer state that it has",
                stacklevel=1,
            )
        else:
            self._trainer._is_broken, self._is_stale = False, True

    def _synchronise(self) -> None:
        trainer = self._trainer
        terms = {"the method": self._method._describe(), "the data": "the worker's own"}
        if isinstance(self._data, Sampler):
            terms["the data"] = self._data._describe()
        terms["the list of policies"] = str([type(it).__name__ for it in trainer._policies])
        terms["the number of passes"] = str(trainer._passes)
        ours = trainer._save_progress()
        progress = trainer._synchroniser.run(trainer.step, trainer.epoch, terms, ours)
        if progress is None:
            return
        trainer._load_progress(progress)
        self._poll = Poll(self._group)
        self._position = self._samples_before = trainer.samples
        self._samples_done = 0
        self._method._begin_view()
        # From here on, a worker may count on what the others have published.
        self._group.barrier()
        self._is_stale = False
        if not self.has_begun:
            self.has_begun = True
            if isinstance(self._data, Sampler) and not trainer._is_epoch_open:
                trainer.epoch = trainer.samples // len(self._data)
            if min(self._limits) == UNLIMITED:
                self._limits = self._limits._replace(epochs=trainer.epoch + 1)
            trainer._run_hooks("before_train")

    def _vote(self) -> list[Ballot] | None:
        """All workers' ballots if they have met, and so will all act on these."""
        if self._method._is_in_step:
            return _check_batch_sizes(self._poll.wait(self._ballot()))
        ask = self._poll.wait if self._is_idle() else self._poll.test
        ballots = ask(self._ballot())
        if ballots:
            self._add_up(ballots)
        if not ballots or not self._calls_meeting(ballots):
            if isinstance(self._data, Sampler) and self._is_epoch_spent([]):
                self._end_epoch()
            return None
        self._method._pause()
        ballots = self._poll.wait(self._ballot())
        self._add_up(ballots)
        self._trainer.step = max(ballot.step for ballot in ballots)
        while isinstance(self._data, Sampler) and self._is_epoch_spent([]):
            self._end_epoch()
        return ballots

    def _ballot(self) -> Ballot:
        trainer, sampler, is_over = self._trainer, self._trainer._sampler, self._is_over()
        # After a loss, a job of the least size would wait for a newcomer only to end with it.
        self._is_ending = is_over and self._group.size <= trainer._sizes.least
        return Ballot(
            step=trainer.step,
            samples_done=self._samples_done,
            samples_ahead=0 if is_over else sum(count for _, count in self._peek()),
            batch_size=whole("batch_size", sampler.batch_size, least=1) if sampler else 0,
            is_over=is_over,
            is_change_due=self._group._is_change_due(),
            size_wanted=trainer._size_wanted,
            waits_for_size=trainer._waits_for_size,
        )

    def _calls_meeting(self, ballots: list[Ballot]) -> bool:
        if isinstance(self._data, OwnData) and not any(it.samples_ahead for it in ballots):
            return True
        return any(it.is_over or it.is_change_due or it.size_wanted for it in ballots)

    def _add_up(self, ballots: list[Ballot]) -> None:
        since = self._samples_done - ballots[self._group.rank].samples_done
        done = sum(ballot.samples_done for ballot in ballots) + since
        self._trainer.samples = self._samples_before + done

    def _is_over(self) -> bool:
        trainer, limits = self._trainer, self._limits
        return (
            trainer._is_stopping
            or trainer.epoch >= limits.epochs
            or trainer.samples >= limits.samples
            or trainer.step >= limits.steps
        )

    def _is_epoch_spent(self, ballots: list[Ballot]) -> bool:
        trainer = self._trainer
        if isinstance(self._data, Sampler):
            due = min(trainer.samples // len(self._data), self._limits.epochs)
            return trainer.epoch < due
        return not any(ballot.samples_ahead or ballot.is_over for ballot in ballots)

    def _end_epoch(self) -> None:
        trainer = self._trainer
        if isinstance(self._data, OwnData) and trainer.samples == self._samples_at_epoch:
            # No worker has had a batch, as with iterators that are spent, and none ever will.
            if self._limits.epochs != UNLIMITED and self._data.is_single_use:
                place = f"epoch {trainer.epoch} of {self._limits.epochs}"
                reason = "no worker's data has a batch, as an iterator can be read only once"
                warnings.warn(f"training ends in {place}: {reason}", stacklevel=1)
            trainer.stop()
            return
        if trainer._is_epoch_open:
            trainer._run_hooks("after_epoch")
        self._samples_at_epoch = trainer.samples
        trainer.epoch += 1
        trainer._is_epoch_open = False

    def _change(self, ballots: list[Ballot]) -> bool:
        """Says whether the membership has changed."""
        trainer, group, method = self._trainer, self._group, self._method
        wish = max(ballots, key=lambda ballot: (ballot.size_wanted > 0, ballot.step))
        waits = wish.waits_for_size and wish.size_wanted != group.size
        if wish.size_wanted and not waits and group.rank == 0:
            with _carrying_on():
                group.propose(wish.size_wanted)
        if waits or any(ballot.is_change_due for ballot in ballots):
            # A change takes effect at once, and nobody knows beforehand who will have to go.
            method._settle()
            with _carrying_on():
                change = group.resize(wish.size_wanted) if waits else group.update()
                self._is_stale = change.changed
            if not self._is_stale:
                method._resume()
        trainer._size_wanted, trainer._waits_for_size = 0, False
        return self._is_stale

    def _is_idle(self) -> bool:
        """Whether a worker that is not in step can only wait for the others."""
        if not self._method._is_trainer():
            return False
        is_dry = isinstance(self._data, OwnData) and not self._peek()
        return is_dry or self._is_over() or self._trainer._waits_for_size

    def _serve(self) -> None:
        if self._method._serve():
            self._trainer._run_hooks("before_step")
            self._trainer.step += 1
            self._trainer._run_hooks("after_step")

    def _peek(self) -> list[tuple[object, int]]:
        if isinstance(self._data, OwnData) and self._method._is_trainer():
            return self._data.peek(self._trainer.epoch, self._trainer.step)
        return []

    def _deal(self, ballots: list[Ballot]) -> Share:
        trainer, trainers = self._trainer, self._method._count_trainers()
        if isinstance(self._data, OwnData):
            share = Share(self._peek(), [ballot.samples_ahead for ballot in ballots[:trainers]])
            self._data.step_tried = trainer.step
        else:
            most = self._limits.samples - trainer.samples if self._method._is_in_step else UNLIMITED
            rank, passes = self._group.rank, trainer._passes
            share = deal(self._data, self._position, most, rank, trainers, passes)
            if not share.batches and not self._method._is_in_step:
                # The epoch's last few samples do not go round, and there is nobody to wait for.
                share = deal(self._data, self._position, most, 0, trainers, passes)
        self._stride = sum(share.counts)
        return share


def _check_batch_sizes(ballots: list[Ballot]) -> list[Ballot]:
    """Otherwise the workers would take overlapping samples, and count them differently."""
    for rank, ballot in enumerate(ballots):
        if ballot.batch_size != ballots[0].batch_size:
            error = MismatchError(
                f"the sampler's batch_size is {ballots[0].batch_size} on rank 0, but "
                f"{ballot.batch_size} on rank {rank}: change it on all workers alike"
            )
            error.rank = rank
            raise error
    return ballots


@contextmanager
def _within(seconds: float, group: Group) -> Iterator[None]:
    timer = threading.Timer(seconds, group.abort)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()


@contextmanager
def _carrying_on() -> Iterator[None]:
    try:
        yield
    except (ResizeFailedError, CoordinatorLostError) as error:
        warnings.warn(f"training goes on at its present size: {error}", stacklevel=1)
