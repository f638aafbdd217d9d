"""The random samples of minibatch and online learning.

Each few starts share a random stream that depends only on the seed and on their position, so the
draws are the same for any number of threads, any length of chunk, and either backend.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from symplateau.model import Data
from symplateau.validation import Array

SMALL_BATCH = 24  # below this the compiled loop runs across starts, and from it on across samples
_SHARING = 32  # starts to a stream, for small batches


class Batches(NamedTuple):
    """The samples of some steps, as rows of a table."""

    inputs: Array  # (rows, n)
    targets: Array  # (rows, m)
    rows: Array  # (steps, starts, batch), with one start if all see the same samples


@dataclass(frozen=True)
class Sampler:
    """Independent draws from the distribution that `data` stands for."""

    data: Data
    batch_size: int
    seed: int
    common: bool

    @property
    def sharing(self) -> int:
        """Groups of starts begin at multiples of this."""
        return _SHARING if self.batch_size < SMALL_BATCH else 1

    def streams(
        self, starts: range, kind: Any = np.random.Generator
    ) -> list[tuple[np.random.Generator, int]]:
        """The generators of these starts, each with the number of starts that it serves."""
        firsts = [0] if self.common else starts[:: self.sharing]
        return [
            (
                kind(np.random.PCG64(np.random.SeedSequence(self.seed, spawn_key=(first,)))),
                1 if self.common else min(self.sharing, starts.stop - first),
            )
            for first in firsts
        ]

    def draw(self, streams: list[tuple[np.random.Generator, int]], steps: int) -> Batches:
        shapes = [(rng, (steps, count, self.batch_size)) for rng, count in streams]
        if type(self.data).draw is Data.draw:  # a table: row numbers are far cheaper than copies
            return Batches(*self._table, _join([self._rows(rng, shape) for rng, shape in shapes], axis=1))
        drawn, rows, offset = [], [], 0
        for rng, shape in shapes:
            count = shape[0] * shape[1] * shape[2]
            drawn.append(self.data.draw(count, rng))
            rows.append(np.arange(offset, offset := offset + count).reshape(shape))
        inputs, targets = (
            np.ascontiguousarray(_join(part, axis=0), float) for part in zip(*drawn, strict=True)
        )
        return Batches(inputs, targets, _join(rows, axis=1))

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        return np.array(self.data.inputs, order="C"), np.array(self.data.targets, order="C")

    @cached_property
    def _cumulative(self) -> Array | None:
        """The distribution function of the rows; None if it is uniform."""
        weights = self.data.weights
        total = np.cumsum(weights)
        return None if weights.min() == weights.max() else total / total[-1]

    def _rows(self, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        if self._cumulative is None:
            return rng.integers(len(self.data), size=shape)
        return self._cumulative.searchsorted(rng.random(shape), side="right")


def _join(arrays: list[Array] | tuple[Array, ...], axis: int) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=axis)
