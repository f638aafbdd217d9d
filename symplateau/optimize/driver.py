"""The one loop of every minimizer: take a method's points until a rule ends the run."""

import math
from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from symplateau.curvature.preconditioners import Preconditioner
from symplateau.model.protocols import Objective
from symplateau.optimize.lbfgs import LBFGS
from symplateau.optimize.metered import Metered, Point, largest
from symplateau.optimize.scaling import Natural
from symplateau.validation import EPS, Array

TOLERANCE = 1e-9
_LOOSEST = 1e-3  # the tolerance that rounding may excuse; above it, too few digits are left to judge θ
_SCALE_INTERVAL = 500  # steps between looks at the gradient's scale, each of which costs a few passes
_DEFERRED_STEPS = 50  # before a deferred first look, whose few passes are then a small part of the run
_IDLE_STEPS = 10  # without a new least loss, after which the gradient is compared with its rounding


class Method(Protocol):
    """A way to take steps. If it is `monotone`, no step raises the loss by more than rounding."""

    @property
    def monotone(self) -> bool: ...

    def points(self, view: Metered, start: Point, A: Preconditioner) -> Iterator[Point]:
        """The point after each step. It ends when θ can no longer move, or has diverged."""


class Run:
    """A descent so far.

    Attributes
    ----------
    theta, loss, gradient
        At the last point.
    steps : int
    cost : float
        In gradient evaluations.
    losses : list of float
        At the start, and after each step.
    reason : str
        Why it ended: "converged", "stalled", "stopped", "budget" or "diverged".
    at_rounding : bool
        Whether it converged only as far as rounding allows, and short of the default tolerance.
    """

    def __init__(self, view: Metered, start: Array, whiten: bool) -> None:
        self._view, self._start, self._first_cost = view, start, view.meter.cost
        self.steps, self.reason, self.at_rounding = 0, "", False
        self.losses: list[float] = []
        units = view.natural_units(start)
        self._move_to(view.at(start))
        self.natural = Natural(view, start, units, self.loss, whiten)

    def _move_to(self, point: Point) -> None:
        self.point, self.theta, self.loss, self.gradient = point, point.theta, point.loss, point.gradient
        self.cost = self._view.meter.cost - self._first_cost
        self.losses[self.steps :] = [point.loss]

    @property
    def distance(self) -> float:
        """The largest move of a parameter, in the natural units of the start."""
        return largest((self.theta - self._start) / self.natural.first_units)


class _GradientTest:
    """Whether each entry of the gradient is below `tolerance` times the size of the samples' terms in it.

    The last `patience` steps must also have gained next to nothing. If the test is `deferred`, that size is
    not measured at the start, and the first loss stands in for it until the test is due.
    """

    def __init__(
        self, view: Metered, run: Run, tolerance: float | None, patience: int, deferred: bool
    ) -> None:
        self.view, self.run, self.patience = view, run, patience
        self.tolerance, self.accepts_rounding = tolerance or TOLERANCE, tolerance is None
        scale = abs(run.loss) / run.natural.first_units if deferred else view.gradient_scale(run.theta)
        self.allowed = self.tolerance * scale
        self.measured_at = _DEFERRED_STEPS - _SCALE_INTERVAL if deferred else 0

    def passes(self, at_rest: bool = False, is_last: bool = False) -> bool:
        run = self.run
        is_due = (
            at_rest or (is_last and self.measured_at < 0) or run.steps >= self.measured_at + _SCALE_INTERVAL
        )
        if not (is_due or (self._is_within(self.allowed) and self._is_level())):
            return False
        if run.steps > self.measured_at:  # a scale from further uphill would be too lenient
            # Where a penalty drives the weights to 0, the scale vanishes with the gradient.
            least = EPS * abs(run.loss) / run.natural.first_units
            self.allowed = self.tolerance * np.maximum(self.view.gradient_scale(run.theta), least)
            self.measured_at = run.steps
        return self._is_within(self.allowed) and (at_rest or self._is_level())

    def is_rounding(self) -> bool:
        if self.measured_at < 0 and self.passes(at_rest=True):
            return True
        return self._is_within(np.maximum(self.allowed, self.view.rounding(self.run.theta).gradient))

    def _is_within(self, allowed: Array) -> bool:
        gradient = self.run.gradient
        if np.count_nonzero(np.abs(gradient) <= allowed) < len(gradient):
            return False
        terms = self.allowed / self.tolerance
        return bool(np.isfinite(allowed).all()) and self.run.natural.is_small(gradient, allowed, terms)

    def _is_level(self) -> bool:
        losses = self.run.losses
        if len(losses) <= self.patience:
            return False
        size = max(abs(losses[-1]), self.tolerance * abs(losses[0]))
        return losses[-1 - self.patience] - losses[-1] <= self.tolerance * size

    def _loss_has_digits(self) -> bool:
        """If huge weights cancel, the gradient and its scale are noise, and their ratio shows nothing."""
        run = self.run
        unit_step = largest(self.allowed * self.view.natural_units(run.theta)) / self.tolerance
        return self.view.rounding(run.theta).loss <= _LOOSEST * max(abs(run.loss), unit_step)

    def reason_at_rest(self) -> str:
        if self.passes(at_rest=True):
            return "converged"
        is_small = self.accepts_rounding and self._is_within(self.allowed * (_LOOSEST / self.tolerance))
        self.run.at_rounding = is_small and self.is_rounding() and self._loss_has_digits()
        return "converged" if self.run.at_rounding else "stalled"


@np.errstate(all="ignore")
def descend(
    objective: Objective,
    start: Array,
    method: Method | None = None,
    *,
    stop: Callable[[Run], bool] | None = None,
    budget: float = math.inf,
    tolerance: float | None = None,
    preconditioner: Preconditioner | None = None,
    whiten: bool = False,
    defer_test: bool = False,
) -> Run:
    """Take the steps of `method` from `start`. The result says why they ended; failure is no error.

    Parameters
    ----------
    objective : Objective
        If it is `Metered`, its meter counts the work.
    start : ndarray, (size,)
    method : LBFGS, SCG, GradientDescent or Newton
        By default L-BFGS.
    stop : callable, optional
        Given the run at its start and after each step; True ends it, with the reason "stopped"
        unless it has also converged.
    budget : float
        In gradient evaluations.
    tolerance : float, optional
        On each entry of the gradient, relative to the size of the samples' terms in it. By default it is
        1e-9, or the gradient's rounding if the loss has stopped falling.
    preconditioner : Preconditioner, optional
        By default, natural units.
    whiten : bool
        Whether to undo the inputs' offsets and correlations too, and follow the Hessian's diagonal. That
        reaches a minimum sooner, by longer moves along the directions that the data barely fix.
    defer_test : bool
        True if `stop` should end most runs. The gradient's scale is then not measured at the start, so
        convergence may be noticed up to 50 steps late.

    Returns
    -------
    Run
    """
    view = objective if isinstance(objective, Metered) else Metered(objective)
    method, run = method or LBFGS(), Run(view, start, whiten)
    # Where offsets cannot be undone, a small gradient may hide a long valley, and only more steps show it.
    is_blind = whiten and method.monotone and not run.natural.whitens
    test = _GradientTest(view, run, tolerance, _IDLE_STEPS if is_blind else 0, defer_test)
    points = method.points(view, run.point, preconditioner or run.natural)
    least, idle = math.inf, 0
    while not run.reason:
        idle = idle + 1 if method.monotone and run.loss >= least else 0
        least = min(least, run.loss)
        stops, is_spent = stop is not None and stop(run), run.cost >= budget
        if run.point.batch is None and not (stops and defer_test) and test.passes(is_last=is_spent):
            run.reason = "converged"
        elif stops:
            run.reason = "stopped"
        elif is_spent:
            run.reason = "budget"
        elif idle and idle % _IDLE_STEPS == 0 and (test.is_rounding() or idle > 100 + run.steps / 2):
            run.reason = test.reason_at_rest()
        elif (point := next(points, None)) is None:
            run.reason = test.reason_at_rest() if method.monotone else "diverged"
        else:
            run.steps += 1
            run._move_to(point)
    run._move_to((run.point.batch and view.trial(run.theta)) or run.point)
    return run
