"""One worker's attempt at one step."""

from __future__ import annotations

from collections.abc import Mapping

from .._errors import InvalidArgumentError
from ._adapter import Array
from ._feed import Share
from ._method import Method
from ._monitors import Monitor, measure


class Step:
    """Adds up the gradients of its passes, each weighted by its samples, for the method."""

    def __init__(self, method: Method, share: Share, monitors: list[Monitor]) -> None:
        self._method, self._counts = method, [count for _, count in share.batches]
        self.own_samples = sum(self._counts)
        self.samples = sum(share.counts) if method._is_in_step else self.own_samples
        self._divisor = self.samples if method._sums_gradients else self.own_samples
        is_even = len(share.counts) > 1 and len(set(share.counts)) == 1
        self._shares = share.counts
        self._monitors = monitors if is_even else []
        self._findings: list[tuple[Monitor, dict[str, float]]] = []
        self._used: set[str] = set()
        self._seen: set[str] = set()
        self._sent: set[str] = set()
        self._pass = -1
        self.is_pass_open = False
        self.is_exchanged = False

    @property
    def is_last_pass(self) -> bool:
        return self._pass == len(self._counts) - 1

    @property
    def is_in_flight(self) -> bool:
        return bool(self._sent) and not self.is_exchanged

    def begin_pass(self) -> None:
        self._pass += 1
        self._seen.clear()
        self.is_pass_open = True

    def add(self, name: str, gradient: Array) -> None:
        place = self._method._places.get(name)
        if place is None:
            raise InvalidArgumentError(f'"{name}" has a gradient, but is not a parameter')
        if name in self._seen:
            raise InvalidArgumentError(f'"{name}" has been given two gradients for one batch')
        if tuple(gradient.shape) != tuple(place.shape):
            shapes = f"{list(place.shape)}, but its gradient has {list(gradient.shape)}"
            raise InvalidArgumentError(f'"{name}" has the shape {shapes}')
        weight = self._counts[self._pass] / self._divisor
        if name in self._used:
            place += gradient * weight
        else:
            place[...] = gradient
            if weight != 1:
                place *= weight
        self._seen.add(name)
        self._used.add(name)
        # Monitors read the places before the exchange changes them.
        if self.is_last_pass and not self._monitors:
            self._sent.add(name)
            self._method._ready(name)

    def end_pass(self, gradients: Mapping[str, Array | None]) -> None:
        self.is_pass_open = False
        for name, gradient in gradients.items():
            if gradient is not None and name not in self._seen:
                self.add(name, gradient)

    def exchange(self) -> dict[str, Array]:
        method = self._method
        for name, place in method._places.items():
            if name not in self._used:
                place[...] = 0
        if self._monitors:
            self._findings = measure(self._monitors, method, self._shares, self._divisor)
        for name in method._places:
            if name not in self._sent:
                method._ready(name)
        gradients = method._before_update(self._used)
        self.is_exchanged = True
        return gradients

    def finish(self) -> None:
        self._method._after_update()
        for monitor, state in self._findings:
            monitor.state.update(state)
