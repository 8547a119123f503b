"""Which samples each worker takes."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.random import default_rng

from ._checks import whole


class Sampler:
    """Deals out the numbers of `length` samples, each once an epoch, to any number of workers.

    The order depends only on `seed` and the epoch, so the place in it is just a count of samples.
    `batch_size` is for one worker and one pass. A policy may change it, on all workers alike.
    """

    def __init__(
        self, length: int, batch_size: int, *, shuffle: bool = True, seed: int = 0
    ) -> None:
        self._length = whole("length", length, least=1)
        self.batch_size = whole("batch_size", batch_size, least=1)
        self._seed = whole("seed", seed, least=0) if shuffle else None
        self._epoch = -1

    def __len__(self) -> int:
        return self._length

    def take(self, position: int, count: int) -> np.ndarray[Any, np.dtype[np.int64]]:
        """The `count` samples that follow the first `position`, or fewer if the epoch ends."""
        epoch, start = divmod(position, self._length)
        if self._seed is None:
            return np.arange(start, min(start + count, self._length))
        if epoch != self._epoch:
            self._order = default_rng([self._seed, epoch]).permutation(self._length)
            self._epoch = epoch
        return self._order[start : start + count].copy()

    def _describe(self) -> str:
        order = "shuffle=False" if self._seed is None else f"seed={self._seed}"
        return f"Sampler({self._length}, {order})"
