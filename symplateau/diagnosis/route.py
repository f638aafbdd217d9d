"""Put every spare unit to work, one move after another."""

import contextlib
import itertools
from collections.abc import Iterable

import numpy as np

from symplateau.diagnosis import moves
from symplateau.diagnosis.collapse import Collapse
from symplateau.diagnosis.levels import Levels
from symplateau.diagnosis.polish import descend_further, has_cleared
from symplateau.diagnosis.verdicts import MAX_FAN_IN
from symplateau.errors import NonFiniteError
from symplateau.validation import Array

_WORTHWHILE = 1e-9  # of the loss above its floor
_ELSEWHERE = 0.05  # likewise: a replacement that gains less may only have found the same plateau again
_TRIES = 4
_OVERFLOW = NonFiniteError, np.linalg.LinAlgError  # moments overflow before the loss does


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

    def replace_a_unit(self, rng: np.random.Generator) -> None:
        """Give a unit that is in use new weights. That raises the loss, so a descent has to follow."""
        problem, levels = self.problem, self.levels
        if has_cleared(self.loss, levels):
            return
        limit = problem.meter.cost + problem.budget
        enough = self.loss - _ELSEWHERE * (self.loss - levels.floor) - self.noise
        with contextlib.suppress(*_OVERFLOW):
            choices = itertools.cycle(moves.removals(problem, self.theta))
            for layer, unit, without in itertools.islice(choices, _TRIES):
                paths = moves.revivals(problem, without, layer, unit, None, rng)
                step = moves.best_step(problem, without, problem.trial_loss(without), paths, self.noise)
                end = step and descend_further(problem, step.theta, levels)
                if end and end.loss < enough:
                    name = f"replace unit {unit} of layer {layer} by one that fits the residual, and descend"
                    self._add(moves.Step(name, end.theta, end.loss, None))
                if self.loss < enough or problem.meter.cost > limit:
                    return

    def _add(self, step: moves.Step) -> None:
        self.theta, self.loss = step.theta, step.loss
        self.steps.append(step)

    def _take(self, paths: Iterable[moves.Path]) -> bool:
        try:
            step = moves.best_step(self.problem, self.theta, self.loss, paths, self.noise)
        except _OVERFLOW:
            return False
        if step is not None:
            self._add(step)
        return step is not None

    def escape(self) -> moves.Escape:
        predictions = [step.predicted for step in self.steps if step.predicted is not None]
        return moves.Escape(
            self.theta,
            self.loss,
            tuple(step.name for step in self.steps),
            float(sum(predictions)) if len(predictions) == len(self.steps) else None,
            self.gain,
            self.levels.loss - self.base,
            self.problem.meter.cost,
        )
