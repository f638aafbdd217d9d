"""Go from where training stopped to the critical point nearby, if there is one."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize

from symplateau.diagnosis.levels import Levels
from symplateau.diagnosis.metering import Metered
from symplateau.errors import AssumptionError, ConvergenceError, LimitError, NonFiniteError
from symplateau.plateau.minimum import Minimum, certify
from symplateau.validation import Array

_SMALL_GAIN, _SMALL_LATE_GAIN = 0.1, 0.005  # of the loss above its floor
_SHORT_WAY = 0.1  # in natural units
_MEMORY = 30
_CLEARED = 0.01  # of the loss above its floor: a descent that leaves less is off the plateau
_WINDOWS, _PROGRESS = 10, 0.02  # a descent has levelled off when a tenth of its budget gains under 2%


@dataclass(frozen=True)
class Polished:
    theta: Array
    loss: float
    near: bool  # whether the start is near a critical point
    far: bool  # whether some weight moved a long way
    late_gain: float  # over the second half of a descent that did not settle; otherwise 0
    doubt: Array  # a displacement as large as the error of theta
    minimum: Minimum | None = None  # if it is a proven, nondegenerate one


def polish(problem: Metered, start: Array, levels: Levels, patient: bool) -> Polished:
    """Descend until the loss settles, or has fallen so far that `start` was not near a critical point.

    If `patient`, a large fall over a short way counts as near too.
    """
    enough = levels.loss - _SMALL_GAIN * levels.excess - levels.noise

    def is_gone(descent: _Descent) -> bool:
        return descent.least < enough and (descent.is_far or not patient)

    polished = _Descent(problem, start, levels, is_gone).run()
    if polished.near and problem.smooth and problem.affords_hessian:
        with contextlib.suppress(AssumptionError, ConvergenceError, NonFiniteError, LimitError):
            minimum = certify(problem, polished.theta, start)
            loss = problem.loss(minimum.theta)
            return Polished(minimum.theta, loss, True, polished.far, 0.0, minimum.doubt, minimum)
    return polished


def has_cleared(loss: float, levels: Levels) -> bool:
    """Whether `loss` is so far below the user's that training can take over."""
    return loss - levels.floor <= _CLEARED * levels.excess


def descend_further(problem: Metered, start: Array, levels: Levels) -> Polished:
    """Descend until the loss levels off or has cleared the plateau, or the budget is spent."""
    window = max(_MEMORY, problem.budget // _WINDOWS)

    def is_done(descent: _Descent) -> bool:
        left, record = descent.least - levels.floor, descent.record
        is_level = len(record) > window and record[-window] - descent.least < _PROGRESS * left
        return is_level or has_cleared(descent.least, levels)

    return _Descent(problem, start, levels, is_done).run()


class _Descent:
    """L-BFGS in natural units: its steps cost a third of those of `minimize`. It ends early if `stops`."""

    def __init__(
        self, problem: Metered, start: Array, levels: Levels, stops: Callable[["_Descent"], bool]
    ) -> None:
        self.problem, self.start, self.levels, self.stops = problem, start, levels, stops
        self.units = problem.natural_units(start)
        self.best, self.least = np.zeros(problem.size), np.inf
        self.record: list[float] = []  # the least loss before each evaluation
        self.halfway = self.best, self.least

    def run(self) -> Polished:
        options = {"maxfun": self.problem.budget, "maxcor": _MEMORY, "ftol": 1e-13, "gtol": 1e-10}
        scipy.optimize.minimize(
            self._objective, self.best, jac=True, method="L-BFGS-B", callback=self._watch, options=options
        )
        settled = len(self.record) < self.problem.budget
        earlier, higher = (self.best, self.least) if settled else self.halfway
        late_gain = higher - self.least
        near = not self.stops(self) and late_gain <= _SMALL_LATE_GAIN * self.levels.excess
        theta, doubt = self.start + self.units * self.best, self.units * (self.best - earlier)
        return Polished(theta, self.least, bool(near), self.is_far, late_gain, doubt)

    @property
    def is_far(self) -> bool:
        return bool(np.abs(self.best).max() > _SHORT_WAY)

    def _objective(self, y: Array) -> tuple[float, Array]:
        self.record.append(self.least)
        try:
            loss, gradient = self.problem.loss_and_gradient(self.start + self.units * y)
        except (NonFiniteError, LimitError):
            return 1e10, np.zeros_like(y)
        if loss < self.least:
            self.best, self.least = y.copy(), loss
        if 2 * len(self.record) <= self.problem.budget:
            self.halfway = self.best, self.least
        size = self.levels.excess + self.levels.noise or 1.0
        return (loss - self.levels.floor) / size, gradient * self.units / size

    def _watch(self, intermediate_result: Any) -> None:
        if self.stops(self):
            raise StopIteration
