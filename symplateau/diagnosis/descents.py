"""The descents of a diagnosis: a short one to the critical point nearby, and a longer one that is watched."""

import contextlib
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symplateau.diagnosis.case import Case, Holdout, data_loss
from symplateau.diagnosis.collapse import Collapse
from symplateau.diagnosis.levels import LARGE, SMALL
from symplateau.diagnosis.status import Descent
from symplateau.errors import AssumptionError, ConvergenceError, LimitError, NonFiniteError
from symplateau.optimize import Metered, Minimum, Run, descend, local_minimum
from symplateau.validation import Array

MAX_DENSE = 1_000  # parameters, for the check of a minimum
REACH = 10  # natural units: weights that grow further make the loss too sharp for the rates in common use
_WINDOW = 30  # steps: L-BFGS needs about as many to learn the curvature of a plateau


@dataclass(frozen=True)
class Polished:
    """The end of a short descent."""

    theta: Array
    modest: Array  # an early point of it that is nearly as low
    loss: float
    descent: Descent
    losses: tuple[float, ...]
    error: Array  # displacements, (k, size), that together are as large as the error of theta
    minimum: Minimum | None = None  # if it is a nondegenerate one


class _Cautious(Metered):
    """The same objective, with natural units no longer than those at a fresh start.

    A descent would otherwise give faint units huge outgoing weights, on which the user's optimizer overflows.
    """

    def __init__(self, case: Case, view: Metered) -> None:
        super().__init__(view.objective, view.meter, view.share)
        self._longest = case.fresh_units

    def natural_units(self, theta: Array) -> Array:
        return np.minimum(super().natural_units(theta), self._longest)


def polish(case: Case, view: Metered, start: Array, patient: bool) -> Polished:
    """Descend until the loss settles, or has fallen so far that `start` was not near a critical point.

    If `patient`, a large fall does not end it while the way is short.
    """
    levels, marks = case.levels, []
    enough = levels.loss - LARGE * levels.excess - levels.noise

    def has_left(run: Run) -> bool:
        if run.steps.bit_count() <= 1:  # at steps 0, 1, 2, 4, 8 and so on
            marks.append((run.theta, run.loss))
        return run.loss < enough and (not patient or run.distance > LARGE)

    run = descend(_Cautious(case, view), start, stop=has_left, budget=case.budget)
    left = run.loss < enough and (not patient or run.distance > LARGE)
    late_gain = run.losses[run.steps // 2] - run.loss if run.reason == "budget" else 0.0
    settles = not left and late_gain <= SMALL / 2 * levels.excess  # at that pace, a whole budget gains little
    theta, loss, minimum = run.theta, run.loss, None
    error = (theta - marks[-2:][0][0])[None] * (run.reason != "converged")
    if settles and view.smooth and view.size <= MAX_DENSE and case.affords(view.hessian_cost):
        with contextlib.suppress(AssumptionError, ConvergenceError, NonFiniteError, LimitError):
            minimum = local_minimum(view, theta, start)
            theta, loss, late_gain = minimum.theta, view.loss(minimum.theta), 0.0
            error = minimum.displacements
    # Without a minimum, the last crumbs of the gain may come from weights that grow without end.
    nearly = loss + min(SMALL * levels.excess, max(levels.loss - loss, 0) / 2) + levels.noise
    grew = minimum is None and run.distance > 1
    modest = next((point for point, value in marks if grew and value <= nearly), theta)
    descent = Descent(max(levels.loss - loss, 0.0), late_gain, run.distance > LARGE, settles, bool(minimum))
    return Polished(theta, modest, loss, descent, tuple(run.losses), error, minimum)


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
    ties: Collapse | None = None,
) -> Reached:
    """Descend until the loss levels off, has fallen a hundredfold, or has gained `enough`.

    With no such goal it also ends where a weight runs off, as the result is then meant for training on.
    With a `holdout` it sees only some samples, and the result is the best point for the others; or
    `start`, if that point is not clearly better.
    """
    window, levels = max(_WINDOW, case.budget // 10), case.levels
    seen = holdout.seen if holdout else view
    # A floor of 0 is that of the seen samples too. Any other is known only for all of them.
    excess = (view if levels.floor else seen).trial_loss(start) - levels.floor
    seen, expand = (ties.restrict(seen), ties.expand) if ties else (seen, np.asarray)
    scores: list[float] = []
    best, gain, next_check = start, 0.0, enough

    def clear_gain() -> float:
        return holdout.gain(start, best) if holdout else scores[0] - min(scores)

    def is_level(run: Run) -> bool:
        left = excess - (run.losses[0] - run.loss)
        has_run_off = enough == math.inf and run.distance > REACH
        return has_run_off or (run.steps > window and run.losses[-window] - run.loss < 2 * SMALL * left)

    def is_done(run: Run) -> bool:
        nonlocal best, gain, next_check
        scores.append(data_loss(holdout.unseen, expand(run.theta)) if holdout else run.loss)
        step, left = int(np.argmin(scores)), excess - (run.losses[0] - run.loss)
        best = expand(run.theta) if step == run.steps else best
        if (fall := scores[0] - scores[step]) >= next_check:
            # Ten times the goal needs no error bar: only the status, and no move, rests on a goal.
            gain, next_check = fall if LARGE * fall >= enough else clear_gain(), min(2 * fall, enough / LARGE)
        memorizes = run.steps > step + window // 3 and run.losses[step] - run.loss > left
        return (
            gain >= enough
            or memorizes
            or left <= SMALL * levels.excess
            or is_level(run)
            or run.steps >= steps
        )

    try:
        run = descend(_Cautious(case, seen), start, stop=is_done, budget=case.budget)
    except (NonFiniteError, LimitError):
        return Reached(start, 0.0, False)
    gain = gain if gain >= enough else clear_gain()
    at_rest = is_level(run) or run.reason in ("converged", "stalled")
    return Reached(best, gain, at_rest) if gain > 0 else Reached(start, 0.0, at_rest)
