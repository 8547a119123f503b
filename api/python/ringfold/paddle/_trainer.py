"""Hooks a Paddle optimizer's step, and the backward pass."""

from __future__ import annotations

from collections.abc import Generator, Iterable
from contextlib import closing
from functools import partial
from typing import Any

import paddle

from .. import training
from .._errors import InvalidArgumentError
from .._native import Group
from ._adapter import PaddleAdapter


class Trainer(training.Trainer):
    """Makes `optimizer.step()` a step of the whole group, once for each of `batches`.

    A batch starts with no gradients. With `overlap`, each is taken as soon as the backward pass has
    made it. Turn that off to change gradients before the step, or to make several backward passes.
    """

    _adapter: PaddleAdapter

    def __init__(
        self,
        group: Group,
        model: paddle.nn.Layer,
        optimizer: paddle.optimizer.Optimizer,
        *,
        method: training.Method | None = None,
        policies: Iterable[training.Policy] = (),
        passes: int = 1,
        overlap: bool = True,
    ) -> None:
        _check(optimizer, method)
        adapter = PaddleAdapter(model, optimizer)
        super().__init__(group, adapter, method=method, policies=policies, passes=passes)
        # What marks each gradient that was taken early, and has changed if the gradient has.
        self._taken: dict[str, tuple[int, int] | None] = {}
        self._hook_error: Exception | None = None
        if overlap:
            for name, parameter in adapter.parameters().items():
                parameter._register_backward_hook(partial(self._take, name))
        optimizer.step, optimizer.minimize = self._step, self._minimize

    def _make_step(self, share: Any) -> Generator[Any, None, None]:
        with closing(super()._make_step(share)) as batches:
            for batch in batches:
                self._adapter.clear_gradients()
                self._taken.clear()
                yield batch
                self._refuse_unstepped(self._has_gradients)

    def _has_gradients(self) -> bool:
        parameters = self._adapter.parameters().values()
        return bool(self._taken) or any(it.grad is not None for it in parameters)

    def _take(self, name: str) -> None:
        if not self._attempt or not self._attempt.is_pass_open:
            return
        if name in self._taken:
            self._taken[name] = None
            return
        try:
            if (gradient := self._adapter.gradient(name)) is not None:
                self._taken[name] = self._mark(name)
                self.gradient_ready(name, gradient)
        except Exception as error:
            # Paddle would turn it into a SystemError.
            self._hook_error = error

    def _mark(self, name: str) -> tuple[int, int] | None:
        gradient = self._adapter.parameters()[name].grad
        if gradient is None:
            return None
        if gradient.is_selected_rows():
            return 0, len(gradient.rows())
        return gradient.data_ptr(), gradient.inplace_version

    def _step(self) -> None:
        error, self._hook_error = self._hook_error, None
        if error:
            raise error
        taken, self._taken = self._taken, {}
        for name, mark in taken.items():
            if mark is None or mark != self._mark(name):
                raise InvalidArgumentError(
                    f'the gradient of "{name}" has changed since the backward pass first made it, '
                    "which needs Trainer(..., overlap=False)"
                )
        rest = (name for name in self._adapter.parameters() if name not in taken)
        self.update({name: self._adapter.gradient(name) for name in rest})

    def _minimize(self, loss: paddle.Tensor) -> None:
        """In dynamic mode this too only applies the gradients, but not through `step`."""
        self._step()


def _check(optimizer: Any, method: training.Method | None) -> None:
    if not paddle.in_dynamic_mode():
        raise InvalidArgumentError(
            "a Trainer needs Paddle's dynamic mode; use paddle.jit.to_static"
        )
    kind = type(optimizer)
    is_plain = isinstance(optimizer, paddle.optimizer.Optimizer) and kind.__name__ not in _UNFIT
    if not is_plain:
        raise InvalidArgumentError(f"{kind.__name__} is not an optimizer that a Trainer can step")
    if isinstance(method, training.ShardedSGD | training.ParameterServer):
        groups = [it for it in optimizer._param_groups if isinstance(it, dict)]
        clips = [optimizer._grad_clip, *(group.get("grad_clip") for group in groups)]
        if any(isinstance(clip, paddle.nn.ClipGradByGlobalNorm) for clip in clips):
            raise InvalidArgumentError(
                f"ClipGradByGlobalNorm needs all gradients, but {type(method).__name__} shares "
                "them out"
            )


# The first evaluates the model by itself, and the others keep state that a trainer cannot list.
_UNFIT = ("LBFGS", "LookAhead", "ModelAverage")
