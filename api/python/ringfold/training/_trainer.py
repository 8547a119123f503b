"""The elastic training loop."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

from .._errors import InvalidArgumentError, PeerLostError
from .._native import Group
from ._adapter import Adapter, Array
from ._checks import Sizes, whole
from ._course import UNLIMITED, Course, Limits
from ._feed import OwnData, Share
from ._messages import check_json
from ._method import Method
from ._monitors import Monitor
from ._policy import Policy
from ._sampler import Sampler
from ._sgd import SynchronousSGD
from ._state import Synchroniser
from ._step import Step


class Trainer:
    """Trains one model on a group whose members come and go.

        for batch in trainer.batches(sampler, epochs=10):
            trainer.update(gradients_of(batch))

    A gradient is that of the mean loss of its batch. `method` is `SynchronousSGD()` unless given,
    and each worker merges `passes` batches into one step.
    """

    group: Group
    step: int
    """The steps that the job has made. To resume, set this and `samples` before the loop."""
    samples: int
    """The samples that those steps took, on all workers together."""
    epoch: int
    """The number of the epoch, from 0."""

    def __init__(
        self,
        group: Group,
        adapter: Adapter,
        *,
        method: Method | None = None,
        policies: Iterable[Policy] = (),
        passes: int = 1,
    ) -> None:
        self.group, self.step, self.samples, self.epoch = group, 0, 0, 0
        self._adapter = adapter
        self._method = SynchronousSGD() if method is None else method
        self._policies = list(policies)
        self._passes = whole("passes", passes, least=1)
        self._monitors = [policy for policy in self._policies if isinstance(policy, Monitor)]
        self._check()
        self._sizes = Sizes.of_group(group)
        self._method._attach(group, adapter)
        self._synchroniser = Synchroniser(group, adapter, self._method)
        self._sampler: Sampler | None = None
        self._loop: Callable[[], Generator[Any, None, None] | None] = lambda: None
        self._attempt: Step | None = None
        self._size_wanted, self._waits_for_size = 0, False
        self._hooks_run: set[str] = set()
        self._is_broken = self._is_epoch_open = self._is_stopping = False

    def batches(
        self,
        data: Sampler | Iterable[Any],
        *,
        epochs: int | None = None,
        samples: int | None = None,
        steps: int | None = None,
        size: Callable[[Any], int] | None = None,
    ) -> Generator[Any, None, None]:
        """Yields this worker's batches. Between them it handles resizes and crashes.

        From a `Sampler`, a batch is an array of sample numbers. Any other `data` is this worker's
        own, and is iterated once an epoch. `size` then gives the samples in a batch; without it,
        each counts as one. Workers may have different amounts.

        It ends when the job's counters reach any of `epochs`, `samples` and `steps`, or with the
        present epoch if none is given; or when this worker is detached. Use `stop`, not `break`.

        A step in which this worker has no batch is made in here, with the adapter's `apply`.
        """
        totals = {"epochs": epochs, "samples": samples, "steps": steps}
        limits = (UNLIMITED if n is None else whole(key, n, least=0) for key, n in totals.items())
        self._sampler = data if isinstance(data, Sampler) else None
        source = self._sampler or OwnData(cast(Iterable[Any], data), size, self._passes)
        # An exception may have left the last loop suspended, and its end must not cut into ours.
        if last := self._loop():
            last.close()
        loop = self._run(Course(self, source, Limits(*limits)))
        self._loop = weakref.ref(loop)
        return loop

    def update(self, gradients: Mapping[str, Array | None]) -> None:
        """Ends a batch: `before_update`, the adapter's `apply`, and `after_update`."""
        if chosen := self.before_update(gradients):
            self._adapter.apply(chosen)
        self.after_update()

    def gradient_ready(self, name: str, gradient: Array) -> None:
        """Takes a gradient during the backward pass, so that its exchange can start."""
        attempt = self._open_pass()
        if not self._is_broken:
            with self.guard():
                attempt.add(name, gradient)

    def before_update(self, gradients: Mapping[str, Array | None]) -> dict[str, Array]:
        """Takes a batch's gradients, by parameter, and returns those for the framework to apply.

        Any that `gradient_ready` has had are ignored, and those that are None or missing count as
        zeroes. The result is valid until the next batch. It leaves out the parameters that are not
        updated here, and is empty if there is to be no update: before a step's last pass, on a
        worker that owns no parameter, and when a worker has been lost. This may change the weights.
        """
        attempt = self._open_pass()
        with self.guard():
            attempt.end_pass({} if self._is_broken else gradients)
            if attempt.is_last_pass and not self._is_broken:
                return attempt.exchange()
        return {}

    def after_update(self) -> None:
        """Says that the framework has made its update, if it had one. This may change the weights.

        Asking for the next batch does the same.
        """
        attempt = self._attempt
        if attempt and attempt.is_exchanged:
            self._attempt = None
            with self.guard():
                attempt.finish()
                self._course.count(attempt.own_samples, attempt.samples)

    def resize(self, size: int, *, wait: bool = False) -> None:
        """Asks for a size, from the end of this step. Any worker may.

        Training goes on until the newcomers are ready, unless it is to `wait` for them.
        """
        self._size_wanted, self._waits_for_size = self._sizes.check("size", size), wait

    def stop(self) -> None:
        """Ends training on all workers after this step. Any worker may."""
        self._is_stopping = True

    @contextmanager
    def guard(self) -> Iterator[None]:
        """For calls of your own on the group, inside the loop: a loss only ends the block."""
        try:
            yield
        except PeerLostError:
            self._is_broken = True

    def _run(self, course: Course) -> Generator[Any, None, None]:
        self._course, self._is_stopping = course, False
        try:
            while share := self._next_share():
                yield from self._make_step(share)
        finally:
            # Only a recovery ends an exchange that has been left half done.
            self._is_broken |= bool(self._attempt and self._attempt.is_in_flight)
            self._attempt = None
        if course.has_begun:
            self._run_hooks("after_train")

    def _next_share(self) -> Share | None:
        while True:
            with self.guard():
                return self._course.next_share()

    def _make_step(self, share: Share) -> Generator[Any, None, None]:
        step = self.step
        monitors = [monitor for monitor in self._monitors if step % monitor._every == 0]
        attempt = self._attempt = Step(self._method, share, monitors)
        for batch, _ in share.batches:
            attempt.begin_pass()
            yield batch
            if attempt.is_pass_open:
                self.update({})
            if self._is_broken:
                break
        if not share.batches:
            with self.guard():
                if gradients := attempt.exchange():
                    self._adapter.apply(gradients)
        self.after_update()
        self._attempt = None
        if self.step > step:
            with self.guard():
                self._run_hooks("after_step")

    def _open_pass(self) -> Step:
        if not self._attempt or not self._attempt.is_pass_open:
            raise InvalidArgumentError("there is one update for each batch that `batches` yields")
        return self._attempt

    def _refuse_unstepped(self, has_gradients: Callable[[], bool]) -> None:
        """For a framework whose step ends the batch. The gradients would be half used, or lost."""
        is_open = self._attempt and self._attempt.is_pass_open
        if is_open and not self._is_broken and has_gradients():
            raise InvalidArgumentError(
                "a batch has had a backward pass, but no optimizer.step(): to merge k batches "
                "into a step, use passes=k, and call it for each"
            )

    def _run_hooks(self, name: str) -> None:
        # State that cannot travel would otherwise first show at a change, and end the whole job.
        checks_state = name == "after_epoch" or name not in self._hooks_run | {"after_train"}
        self._hooks_run.add(name)
        for policy in self._policies[:: 1 if name.startswith("before") else -1]:
            getattr(policy, name)(self)
            if checks_state:
                check_json(f"the state of {type(policy).__name__}", policy.state)

    def _save_progress(self) -> dict[str, Any]:
        return {
            "counters": [self.step, self.samples, self.epoch, self._is_epoch_open],
            "wishes": [self._size_wanted, self._waits_for_size, self._is_stopping],
            "batch_size": self._sampler and self._sampler.batch_size,
            "policies": [policy.state for policy in self._policies],
        }

    def _load_progress(self, progress: dict[str, Any]) -> None:
        self.step, self.samples, self.epoch, self._is_epoch_open = progress["counters"]
        size, waits, is_stopping = progress["wishes"]
        if size:
            self.resize(size, wait=waits)
        self._is_stopping |= is_stopping
        if self._sampler:
            self._sampler.batch_size = progress["batch_size"]
        for policy, state in zip(self._policies, progress["policies"], strict=True):
            policy.state.clear()
            policy.state.update(state)

    def _check(self) -> None:
        if not isinstance(self._method, Method):
            raise InvalidArgumentError(f"method is {self._method!r}, not one like SynchronousSGD()")
        for policy in self._policies:
            if not isinstance(policy, Policy):
                raise InvalidArgumentError(f"{policy!r} is among the policies, but is no Policy")
        if self._monitors and not self._method._is_in_step:
            name = type(self._monitors[0]).__name__
            raise InvalidArgumentError(f"{name} needs a method whose workers are in step")
        if not self._adapter.parameters():
            raise InvalidArgumentError("the model has no parameter to train")
