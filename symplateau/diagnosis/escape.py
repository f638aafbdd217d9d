"""Put every spare unit to work, one move after another."""

from collections.abc import Iterable

import numpy as np

from symplateau.diagnosis import moves
from symplateau.diagnosis.collapse import Collapse
from symplateau.diagnosis.levels import Levels
from symplateau.diagnosis.verdicts import MAX_FAN_IN
from symplateau.errors import NonFiniteError
from symplateau.validation import Array

_WORTHWHILE = 1e-9  # of the loss above its floor


class Route:
    """The steps from the polished point, each of which lowers the measured loss."""

    def __init__(self, collapse: Collapse, narrow_theta: Array, levels: Levels) -> None:
        self.collapse, self.problem, self.levels = collapse, collapse.wide, levels
        self.theta = collapse.widen(narrow_theta)
        self.loss = self.base = self.problem.trial_loss(self.theta)
        self.noise = levels.noise + _WORTHWHILE * levels.excess
        self.steps: list[moves.Step] = []

    @property
    def gain(self) -> float:
        return self.base - self.loss

    @property
    def descends(self) -> bool:
        """Whether it ends below the user's own point."""
        return self.loss < self.levels.loss - self.noise

    def use_spare_units(self, rng: np.random.Generator) -> None:
        problem = self.problem
        limit = problem.meter.cost + problem.budget / 2
        pairs = [
            (group.layer, pair)
            for group in self.collapse.groups.values()
            for pair in zip(group.units[::2], group.units[1::2], strict=False)
        ]
        for layer, pair in pairs:
            small = problem.network.shapes[layer][1] <= MAX_FAN_IN
            if problem.meter.cost < limit and not (
                small and self._take(moves.splits(problem, self.theta, layer, pair))
            ):
                self._take(moves.revivals(problem, self.theta, layer, pair[1], pair[0], rng))
        for suspect in self.collapse.removed:
            if problem.meter.cost < limit:
                self._take(moves.revivals(problem, self.theta, suspect.layer, suspect.units[0], None, rng))

    def follow_curvature(self) -> None:
        if self.problem.smooth:
            self._take(moves.downward_curves(self.problem, self.theta))

    def _take(self, paths: Iterable[moves.Path]) -> bool:
        try:
            step = moves.best_step(self.problem, self.theta, self.loss, paths, self.noise)
        except (NonFiniteError, np.linalg.LinAlgError):  # moments overflow before the loss does
            return False
        if step is not None:
            self.theta, self.loss = step.theta, step.loss
            self.steps.append(step)
        return step is not None

    def escape(self) -> moves.Escape:
        return moves.Escape(
            self.theta,
            self.loss,
            tuple(step.name for step in self.steps),
            float(sum(step.predicted for step in self.steps)),
            self.gain,
            self.levels.loss - self.base,
            self.problem.meter.cost,
        )
