"""Where batches come from: a sampler, or each worker's own data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from ._checks import whole
from ._sampler import Sampler


class Share(NamedTuple):
    """This worker's part in a step."""

    batches: list[tuple[Any, int]]
    """Each with its number of samples."""
    counts: list[int]
    """The samples of each trainer, if they are in step."""


def deal(
    sampler: Sampler, position: int, most: int, rank: int, trainers: int, passes: int
) -> Share:
    size = whole("batch_size", sampler.batch_size, least=1)
    samples = sampler.take(position, min(most, size * passes * trainers))
    # A short step has fewer batches, not tiny ones: batch normalisation fails on a single sample.
    batches = np.array_split(samples, -(-len(samples) // size))
    fewest, spare = divmod(len(batches), trainers)
    starts = [trainer * fewest + min(trainer, spare) for trainer in range(trainers + 1)]
    hands = [batches[start:end] for start, end in pairwise(starts)]
    ours = hands[rank] if rank < trainers else []
    return Share([(it, len(it)) for it in ours], [sum(map(len, hand)) for hand in hands])


class OwnData:
    """It looks one step ahead, and keeps those batches until the job has made that step."""

    def __init__(self, data: Iterable[Any], size: Callable[[Any], int] | None, passes: int) -> None:
        self._data, self._size, self._passes = data, size or (lambda _: 1), passes
        self._epoch = -1
        self._rest: Iterator[Any] = iter(())
        self._batches: list[tuple[Any, int]] = []
        self.step_tried: int | None = None
        self.is_single_use = isinstance(data, Iterator)

    def peek(self, epoch: int, step: int) -> list[tuple[Any, int]]:
        if epoch != self._epoch:
            self._epoch, self._rest, self._batches = epoch, iter(self._data), []
        if not self._batches or self.step_tried not in (None, step):
            self.step_tried = None
            self._batches = [
                (batch, whole("the size of a batch", self._size(batch), least=1))
                for batch in islice(self._rest, self._passes)
            ]
        return self._batches
