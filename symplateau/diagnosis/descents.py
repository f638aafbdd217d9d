"""The descents of a diagnosis: a short one to the critical point nearby, and a longer one that is watched."""

import contextlib
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symplateau.diagnosis.case import Case, Holdout, data_loss
from symplateau.diagnosis.levels import LARGE, SMALL
from symplateau.diagnosis.status import Descent
from symplateau.errors import AssumptionError, ConvergenceError, LimitError, NonFiniteError
from symplateau.optimize import Metered, Minimum, Run, descend, local_minimum
from symplateau.validation import Array

MAX_DENSE = 1_000  # parameters, for the check of a minimum
_WINDOW = 30  # steps: L-BFGS needs about as many to learn the curvature of a plateau


@dataclass(frozen=True)
class Polished:
    """The end of a short descent."""

    theta: Array
    loss: float
    descent: Descent
    losses: tuple[float, ...]
    error: Array  # displacements, (k, size), that together are as large as the error of theta
    minimum: Minimum | None = None  # if it is a nondegenerate one


def polish(case: Case, view: Metered, start: Array, patient: bool) -> Polished:
    """Descend until the loss settles, or has fallen so far that `start` was not near a critical point.

    If `patient`, a large fall does not end it while the way is short.
    """
    levels, marks = case.levels, [start, start]
    enough = levels.loss - LARGE * levels.excess - levels.noise

    def has_left(run: Run) -> bool:
        if run.steps.bit_count() == 1:  # the older mark lies a quarter to a half of the steps along
            marks[:] = marks[1], run.theta
        return run.loss < enough and (not patient or run.distance > LARGE)

    run = descend(view, start, stop=has_left, budget=case.budget)
    left = run.loss < enough and (not patient or run.distance > LARGE)
    late_gain = run.losses[run.steps // 2] - run.loss if run.reason == "budget" else 0.0
    settles = not left and late_gain <= SMALL / 2 * levels.excess  # at that pace, a whole budget gains little
    theta, loss, minimum = run.theta, run.loss, None
    error = (theta - marks[0])[None] * (run.reason != "converged")
    if settles and view.smooth and view.size <= MAX_DENSE and case.affords(view.hessian_cost):
        with contextlib.suppress(AssumptionError, ConvergenceError, NonFiniteError, LimitError):
            minimum = local_minimum(view, theta, start)
            theta, loss, late_gain = minimum.theta, view.loss(minimum.theta), 0.0
            error = minimum.displacements
    descent = Descent(max(levels.loss - loss, 0.0), late_gain, run.distance > LARGE, settles, bool(minimum))
    return Polished(theta, loss, descent, tuple(run.losses), error, minimum)


class Reached(NamedTuple):
    """The best point of a longer descent, and what it gained on the samples that judged it."""

    theta: Array
    gain: float
    at_rest: bool


def descend_further(
    case: Case,
    view: Metered,
    holdout: Holdout | None,
    start: Array,
    enough: float = math.inf,
    steps: float = math.inf,
) -> Reached:
    """Descend until the loss levels off, has fallen a hundredfold, or has gained `enough`.

    With a `holdout` the descent sees only some samples, and the result is the best point for the others.
    """
    window, levels = max(_WINDOW, case.budget // 10), case.levels
    seen, unseen = holdout or (view, None)
    excess = view.trial_loss(start) - levels.floor
    scores: list[float] = []
    best = start

    def is_done(run: Run) -> bool:
        nonlocal best
        scores.append(run.loss if unseen is None else data_loss(unseen, run.theta))
        step = int(np.argmin(scores))
        best = run.theta if step == run.steps else best
        left, gain = excess - (run.losses[0] - run.loss), scores[0] - scores[step]
        memorizes = run.steps > step + window // 3 and run.losses[step] - run.loss > left
        return (
            is_level(run)
            or memorizes
            or left <= SMALL * levels.excess
            or gain >= enough
            or run.steps >= steps
        )

    def is_level(run: Run) -> bool:
        left = excess - (run.losses[0] - run.loss)
        return run.steps > window and run.losses[-window] - run.loss < 2 * SMALL * left

    try:
        run = descend(seen, start, stop=is_done, budget=case.budget)
    except (NonFiniteError, LimitError):
        return Reached(start, 0.0, False)
    return Reached(best, scores[0] - min(scores), is_level(run) or run.reason in ("converged", "stalled"))
