"""Go from where training stopped to the critical point nearby, if there is one."""

import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize

from symplateau.diagnosis.levels import Levels
from symplateau.diagnosis.metering import Metered
from symplateau.errors import AssumptionError, ConvergenceError, LimitError, NonFiniteError
from symplateau.plateau.minimum import Minimum, certify
from symplateau.plateau.scales import natural_units
from symplateau.validation import Array

SMALL_GAIN = 0.1  # of the loss above its floor
_SHORT_WAY = 0.1  # in natural units
_MEMORY = 30


@dataclass(frozen=True)
class Polished:
    theta: Array
    loss: float
    units: Array
    near: bool  # whether the start is near a critical point
    doubt: Array  # a displacement as large as the error of theta
    minimum: Minimum | None  # if it is a proven, nondegenerate one


def polish(problem: Metered, start: Array, levels: Levels, patient: bool) -> Polished:
    """Descend until the loss settles, or has fallen so far that `start` was not near a critical point.

    If `patient`, a large fall over a short way counts as near too.
    """
    units, enough = natural_units(problem, start), levels.loss - SMALL_GAIN * levels.excess - levels.noise
    reach = _SHORT_WAY if patient else 0.0
    theta, loss, doubt, settled = _descend(problem, start, units, levels, enough, reach)
    near = loss >= enough or (settled and np.abs((theta - start) / units).max() <= reach)
    minimum = None
    if near and problem.smooth and problem.affords_hessian:
        with contextlib.suppress(AssumptionError, ConvergenceError, NonFiniteError, LimitError):
            minimum = certify(problem, theta, start)
            theta, loss, doubt = minimum.theta, problem.loss(minimum.theta), minimum.doubt
    return Polished(theta, loss, units, bool(near), doubt, minimum)


def _descend(
    problem: Metered, start: Array, units: Array, levels: Levels, enough: float, reach: float
) -> tuple[Array, float, Array, bool]:
    """L-BFGS in natural units, for a third of the cost of a step of `minimize`.

    Returns the best point, its loss, the later part of the way to it, and whether it settled in time.
    """
    size = levels.excess + levels.noise or 1.0
    best, least = np.zeros(problem.size), np.inf
    milestones, steps = [best, best], 0

    def objective(y: Array) -> tuple[float, Array]:
        nonlocal best, least
        try:
            loss, gradient = problem.loss_and_gradient(start + units * y)
        except (NonFiniteError, LimitError):
            return 1e10, np.zeros_like(y)
        if loss < least:
            best, least = y.copy(), loss
        return (loss - levels.floor) / size, gradient * units / size

    def watch(intermediate_result: Any) -> None:
        nonlocal steps
        steps += 1
        if steps.bit_count() == 1:
            milestones[:] = milestones[1], best
        if least < enough and np.abs(best).max() > reach:
            raise StopIteration

    options = {"maxfun": problem.budget, "maxcor": _MEMORY, "ftol": 1e-13, "gtol": 1e-10}
    result = scipy.optimize.minimize(
        objective, best, jac=True, method="L-BFGS-B", callback=watch, options=options
    )
    settled = result.nfev < problem.budget
    doubt = np.zeros_like(best) if settled else units * (best - milestones[0])
    return start + units * best, least, doubt, settled
