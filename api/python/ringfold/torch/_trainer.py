"""Hooks `ringfold.training` into the backward pass and the optimizer's step."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any

import torch
from torch import nn

from .. import training
from .._errors import InvalidArgumentError
from .._native import Group
from ._adapter import TorchAdapter


class Trainer(training.Trainer):
    """Trains a module on a group whose members come and go.

        trainer = Trainer(ringfold.init(), model, optimizer)
        for batch in trainer.batches(sampler, epochs=10):
            loss(model(inputs[batch]), labels[batch]).backward()
            optimizer.step()

    Each batch starts with no gradients, and ends with one `optimizer.step()`. A `scheduler` is
    stepped after each of the job's steps, and its state goes with the model's.

    With `overlap`, each gradient is taken as soon as the backward pass has it. Turn that off to
    make several backward passes for a batch, or to change its gradients before they are exchanged.
    """

    def __init__(
        self,
        group: Group,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        method: training.Method | None = None,
        policies: Iterable[training.Policy] = (),
        passes: int = 1,
        scheduler: torch.optim.lr_scheduler.LRScheduler | None = None,
        overlap: bool = True,
    ) -> None:
        self._torch = TorchAdapter(model, optimizer, scheduler)
        # The last policy is the first after a step, so no loss in another can come between.
        policies = [*policies, _Scheduling(scheduler)] if scheduler else policies
        super().__init__(group, self._torch, method=method, policies=policies, passes=passes)
        self._is_in_batch = False
        # The gradients that have been taken, each with the count of writes to it by then.
        self._taken: dict[str, tuple[torch.Tensor, int]] = {}
        # The hooks run twice if an optimizer's step calls that of its base class.
        self._depth = 0
        optimizer.register_step_pre_hook(self._before_step)
        optimizer.register_step_post_hook(self._after_step)
        for name, parameter in self._torch.parameters().items() if overlap else ():
            parameter.register_post_accumulate_grad_hook(partial(self._take, name))

    def _make_step(self, share: Any) -> Generator[Any, None, None]:
        with closing(super()._make_step(share)) as batches:
            for batch in batches:
                self._torch.set_gradients({})
                self._is_in_batch, self._depth = True, 0
                try:
                    yield batch
                    self._refuse_unstepped(self._has_gradients)
                finally:
                    self._is_in_batch = False
                    self._taken.clear()

    def _has_gradients(self) -> bool:
        parameters = self._torch.parameters().values()
        return bool(self._taken) or any(it.grad is not None for it in parameters)

    def _take(self, name: str, parameter: torch.Tensor) -> None:
        if self._is_in_batch:
            if name in self._taken:
                raise InvalidArgumentError(
                    f'"{name}" has had two backward passes for one batch: pass overlap=False'
                )
            self._taken[name] = parameter.grad, parameter.grad._version
            self.gradient_ready(name, self._torch.read(parameter.grad))

    def _before_step(self, _: object, arguments: tuple[Any, ...], options: dict[str, Any]) -> None:
        if not self._is_in_batch or self._torch.is_applying:
            return
        self._depth += 1
        if self._depth > 1:
            return
        if any(map(callable, [*arguments[1:], *options.values()])):
            raise InvalidArgumentError("the step takes no closure: run the backward pass before it")
        self._open_pass()
        self._torch.refuse_strays()
        gradients = {}
        for name, parameter in self._torch.parameters().items():
            gradient = parameter.grad
            if name not in self._taken:
                gradients[name] = None if gradient is None else self._torch.read(gradient)
            elif gradient is not self._taken[name][0] or gradient._version != self._taken[name][1]:
                raise InvalidArgumentError(
                    f'the gradient of "{name}" was changed after the backward pass had handed it '
                    "over: pass overlap=False, or change the mean in a hook of the optimizer"
                )
        self._torch.set_gradients(self.before_update(gradients))

    def _after_step(self, *_: object) -> None:
        if self._is_in_batch and not self._torch.is_applying:
            self._depth -= 1
            if not self._depth:
                self.after_update()


class _Scheduling(training.Policy):
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def after_step(self, trainer: training.Trainer) -> None:
        self._scheduler.step()
