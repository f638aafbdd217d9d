"""Run a group of starts to the end, in chunks that are short enough to interrupt."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from symplateau.dynamics.batches import Sampler
from symplateau.dynamics.fields import MOVED
from symplateau.dynamics.integrator import bounds
from symplateau.dynamics.stepper import Chunk, Stepper
from symplateau.errors import LimitError
from symplateau.model import Data
from symplateau.validation import Array

_DRAWN_NUMBERS = 65_536  # at a time, so that they stay in the cache
_STEP_OVERHEAD = 2e-3  # of a chunk: what one step of NumPy costs however small it is
_FIRST_LEG, _LONGEST_LEG = 16, 2048  # steps between two checks of a quadrature
_GROWTH = 4  # of the weights in one leg, or of the nodes in all, that may be the start of a divergence


@dataclass(frozen=True)
class Schedule:
    """What all groups share. `report(n)` counts n steps of single starts, and raises to stop the group."""

    stepper: Stepper
    sampler: Sampler | None
    every: int
    report: Callable[[int], None]

    def run(self, starts: range, records: Array) -> None:
        """Fill in the records (starts, records, parameters), whose first holds the starts."""
        records[:, -1] = records[:, 0]
        theta = np.ascontiguousarray(records[:, -1])  # a single start, which may be large, moves in place
        if self.sampler is not None:
            streams = self.sampler.streams(starts, self.stepper.generator)
            numbers = (
                len(starts) * self.sampler.batch_size * (1 + self.stepper.problem.network.sizes[0] // 16)
            )
            for chunk in self._chunks(0, self.stepper.steps, len(starts), most=_DRAWN_NUMBERS // numbers):
                self.stepper.drawn(theta, self.sampler.draw(streams, chunk.steps), chunk, records)
        elif not self.stepper.problem.data.refines:
            for chunk in self._chunks(0, self.stepper.steps, len(starts)):
                self.stepper.full(theta, self._prepared, chunk, records)
        else:
            self._on_quadrature(theta, records)
        records[:, -1] = theta

    @cached_property
    def _prepared(self) -> Any:
        return self.stepper.prepare(self.stepper.problem.data)

    def _chunks(
        self, first: int, last: int, starts: int, samples: int = 0, most: float = np.inf
    ) -> Iterator[Chunk]:
        work = starts * (samples or self.stepper.samples) * self.stepper.problem.size
        share = work / self.stepper.work_per_chunk + (0 if self.stepper.threaded else _STEP_OVERHEAD)
        length = max(1, int(min(most, 1 / share)))
        for step in range(first, last, length):
            count = min(length, last - step)
            yield Chunk(step, count, self.every)
            self.report(count * starts)

    def _on_quadrature(self, theta: Array, records: Array) -> None:
        """Each start keeps nodes of its own, and repeats a leg at whose end it needed finer ones."""
        nodes = [self.stepper.problem.samples(start) for start in theta]
        checked, first = theta.copy(), 0
        while first < self.stepper.steps:
            last = min(self.stepper.steps, first + min(max(first, _FIRST_LEG), _LONGEST_LEG))
            before, pending = theta.copy(), list(range(len(theta)))
            while pending:
                theta[pending] = before[pending]
                self._leg(theta, records, {i: nodes[i] for i in pending}, first, last)
                moved = (np.abs(theta - checked) > MOVED * np.abs(checked)).any(axis=1)
                moved &= np.abs(theta).max(axis=1) < bounds(records[:, 0])
                checked[moved] = theta[moved]
                pending = [i for i in pending if moved[i] and self._refine(nodes, i, theta, before)]
                self.report(-len(pending) * (last - first))
            first = last

    def _refine(self, nodes: list[Data], index: int, theta: Array, before: Array) -> bool:
        """Give a start the nodes that it needs now, and say whether it must repeat its leg."""
        problem, used = self.stepper.problem, nodes[index]
        grown = np.abs(theta[index]).max() > _GROWTH * np.abs(before[index]).max()
        lost = (grown or len(used) > _GROWTH * len(problem.data)) and self._runs_away(theta[index])
        try:
            nodes[index] = used if lost else problem.with_data(used).samples(theta[index])
        except LimitError as error:
            logging.getLogger("symplateau").warning("A run is given up, and marked as diverged. %s", error)
            lost = True
        if lost:
            before[index], nodes[index] = np.nan, problem.data
        return lost or nodes[index] is not used

    def _runs_away(self, theta: Array) -> bool:
        """Look ahead on the coarse nodes, since a diverging run would ask for ever finer ones."""
        ahead, limit, unused = theta[None].copy(), bounds(theta), np.empty((1, 1, len(theta)))
        for _ in range(_LONGEST_LEG // _FIRST_LEG):
            self.stepper.full(ahead, self._prepared, Chunk(0, _FIRST_LEG, _FIRST_LEG + 1), unused)
            self.report(0)
            if not np.abs(ahead).max() < limit:
                return True
        return False

    def _leg(self, theta: Array, records: Array, nodes: dict[int, Any], first: int, last: int) -> None:
        """Advance the starts that `nodes` lists, together where they have the same rule."""
        alike: dict[Any, list[int]] = {}
        for index, data in nodes.items():
            alike.setdefault(data.grid, []).append(index)
        taken = slice(first // self.every + 1, last // self.every + 1)
        for indices in alike.values():
            data = nodes[indices[0]]
            prepared = self._prepared if data is self.stepper.problem.data else self.stepper.prepare(data)
            part, notes = (
                theta[indices],
                np.empty((len(indices), taken.stop - taken.start + 1, theta.shape[1])),
            )
            shift = (taken.start - 1) * self.every
            for chunk in self._chunks(first - shift, last - shift, len(indices), len(data)):
                self.stepper.full(part, prepared, chunk, notes)
            theta[indices], records[indices, taken] = part, notes[:, 1:]
