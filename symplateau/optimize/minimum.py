"""Find a minimizer to full precision, check that it is nondegenerate, and bound its error."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.curvature.operators import norm
from symplateau.errors import AssumptionError, ConvergenceError, LimitError, NonFiniteError
from symplateau.estimate import random_signs
from symplateau.model.protocols import Objective
from symplateau.optimize.driver import Run, descend
from symplateau.optimize.metered import largest
from symplateau.optimize.newton import Newton, QuasiThenNewton, scaled_spectrum
from symplateau.validation import EPS, Array

_MAX_STEPS = 1_000
_FEW_PARAMETERS = 25  # their Hessian costs only a few gradients, so L-BFGS would save nothing
_FAR = 1e4  # natural units: weights this large are on their way to infinity
_NEAR = 0.1  # natural units: how far a quadratic model is trusted
_NEARLY = 1e-6  # natural units: from here, two steps with one Hessian reach rounding
_UNMOVED = 100 * EPS  # natural units: so short a step changes the Hessian only by its own rounding
_MAX_CONDITION = 1e13  # beyond it, the least eigenvalue is within some hundred roundings of the largest
# Within the error of θ, the curvature may change by this share of itself. Kantorovich's theorem allows
# a half, and one Newton step toward a degenerate critical point changes it by at least that much.
_STEADY = 0.25
_SEPARATE_ERRORS = 6  # directions of θ's error that are followed one by one; each costs its user a pass


@dataclass(frozen=True)
class Minimum:
    """A local minimizer whose Hessian is positive definite on the free parameters.

    Attributes
    ----------
    theta, hessian, units, free : ndarray
        The point, and the objective's Hessian, natural units and free indices there.
    error : ndarray, (size,)
        A bound on each entry's error: from the remaining gradient, its rounding and its quadrature.
    displacements : ndarray, (k, size)
        The same error as a few directions, with their lengths: the longest, then sums of the others.
    """

    theta: Array
    hessian: Array
    units: Array
    free: Array
    error: Array
    displacements: Array
    _root: Array  # R, with R Rᵀ the inverse Hessian

    def newton_step(self, gradient: Array) -> Array:
        """The move that would cancel `gradient`."""
        return -self._root @ (gradient @ self._root)

    def propagated(self, statistic: Callable[[Array], Any]) -> Any:
        """The error that `statistic(theta)` has from the error of θ."""
        value = statistic(self.theta)
        return sum(np.abs(statistic(self.theta + move) - value) for move in self.displacements)


def newton_search(objective: Objective, start: Array, stop: Callable[[Run], bool] = lambda _: False) -> Array:
    """The point at which a careful descent from `start` ends. It need not be a minimizer."""

    def ends(run: Run) -> bool:
        return stop(run) or run.steps >= _MAX_STEPS or run.distance > _FAR

    _require_smooth(objective)
    method = Newton() if objective.size <= _FEW_PARAMETERS else QuasiThenNewton()
    return descend(objective, start, method, stop=ends, tolerance=1e-12, defer_test=True).theta


def search_minimum(objective: Objective, start: Array, finish: Callable[[Array], Minimum]) -> Minimum:
    """What `finish`, such as `local_minimum`, makes of the end of `newton_search`.

    It is tried once before the end, when Newton's method has nearly converged.
    """
    attempt: list[Minimum | None] = []

    def is_finished(run: Run) -> bool:
        if run.point.remaining < _NEARLY and not attempt:
            attempt.append(None)
            with contextlib.suppress(AssumptionError, ConvergenceError, LimitError, NonFiniteError):
                attempt[0] = finish(run.theta)
        return any(attempt)

    end = newton_search(objective, start, is_finished)
    return next(filter(None, attempt), None) or finish(end)


@np.errstate(all="ignore")
def local_minimum(
    objective: Objective, theta: Array, start: Array | None = None, subject: str = "the loss"
) -> Minimum:
    """Finish a descent by Newton's method, and check that it ends at a nondegenerate minimizer.

    Parameters
    ----------
    objective : Objective
    theta : ndarray, (size,)
        A point near the minimizer.
    start : ndarray, optional
        Where the descent began, so that an error can say if the weights ran off.
    subject : str
        What error messages call the objective.

    Returns
    -------
    Minimum

    Raises
    ------
    AssumptionError, ConvergenceError
        If the point is a saddle, is degenerate within its errors, or is not critical.
    """
    _require_smooth(objective)
    free, units = objective.free, objective.natural_units(theta)
    hessian = gradient = values = root = np.empty(0)
    expanded_at, last_step = theta + np.inf, np.inf

    def failure() -> Exception:
        ran_off = start is not None and _ran_off(objective, theta, start)
        allowed = np.maximum(1e-8 * np.abs(values).max(), objective.rounding(theta).gradient * units)
        is_critical = (np.abs(gradient * units) <= allowed).all()
        return _failure(subject, ran_off, is_critical, is_saddle=values[0] < -allowed.max())

    def step(theta: Array) -> Array:
        nonlocal hessian, gradient, values, root, expanded_at
        gradient = objective.gradient(theta)
        if (moved := largest((theta - expanded_at) / units)) < np.inf:
            # A Hessian from nearby serves for a step. The last one must be that of the minimizer itself.
            move = -root.dot(gradient.dot(root))
            if moved <= _UNMOVED or _UNMOVED < largest(move / units) < _NEARLY**0.5 * last_step:
                return move
        hessian, expanded_at = objective.hessian(theta), theta
        values, axes = scaled_spectrum(hessian, units, free)
        if values[0] <= values[-1] / _MAX_CONDITION:
            raise failure()
        root = axes / np.sqrt(values)
        return -root.dot(gradient.dot(root))

    if not len(free):
        raise AssumptionError(f"Every parameter of {subject} is frozen, so there is nothing to minimize.")
    longest = _NEAR
    while EPS < (length := largest((move := step(theta)) / units)) <= longest:  # while the steps shrink
        theta, longest, last_step = theta + move, 0.8 * length, length

    # In the coordinates of `root` the Hessian is the identity, and an error of the gradient is one of θ.
    def measured(by_rule: Objective) -> Array:
        if by_rule is objective:
            return np.concatenate([slopes, [1.0]])
        expansion = by_rule.expansion(theta)
        return np.append(expansion.gradient @ root, root[:, 0] @ expansion.product(root[:, 0].copy()))

    slopes = gradient.dot(root)
    quadrature = objective.estimate(theta, measured).error
    lengths = np.abs(slopes) + objective.rounding(theta).gradient @ np.abs(root) + quadrature[:-1]
    moves = (root * np.copysign(lengths, -slopes)).T
    error = np.abs(moves).sum(axis=0) + EPS * np.abs(theta) * root.any(axis=1)
    if not largest(error / units) <= _NEAR:
        raise failure()
    change = root.T @ (objective.hessian(theta + moves.sum(axis=0)) - hessian) @ root
    if not norm(change.ravel()) + quadrature[-1] < _STEADY:
        raise failure()
    return Minimum(theta, hessian, units, free, error, _condensed(moves, units), root)


def _condensed(moves: Array, units: Array) -> Array:
    """The longest moves, and two sums of the rest with random signs, lengthened for what cancels in them."""
    if len(moves) <= _SEPARATE_ERRORS + 2:
        return moves
    moves, rest = moves[np.argsort(-np.abs(moves / units).max(axis=1))], len(moves) - _SEPARATE_ERRORS
    sums = np.sqrt(rest) * random_signs(2, rest) @ moves[_SEPARATE_ERRORS:]
    return np.concatenate([moves[:_SEPARATE_ERRORS], sums])


def _require_smooth(objective: Objective) -> None:
    if not objective.smooth:
        raise AssumptionError(
            "An activation or the loss has a kink, so the Hessian cannot show a point to be a minimizer. "
            "Use smooth ones, such as softplus for relu."
        )


def _ran_off(objective: Objective, theta: Array, start: Array) -> bool:
    """Whether the weights have doubled and are large, in the natural units of either point."""
    both = objective.natural_units(theta), objective.natural_units(start)
    return any(np.abs(theta / units).max() > max(10, 2 * np.abs(start / units).max()) for units in both)


def _failure(subject: str, ran_off: bool, is_critical: bool, is_saddle: bool) -> Exception:
    if ran_off:
        return AssumptionError(
            f"The theory needs a minimizer of {subject}, but from this `start` the weights run off "
            "to infinity while the loss keeps falling. Try another start or activation, or noisier data."
        )
    if not is_critical:
        return ConvergenceError(
            f"The search for a minimizer of {subject} did not converge; the Hessian there is nearly "
            "degenerate. Try a `start` nearer to a minimizer, fewer hidden units, or standardized inputs."
        )
    if is_saddle:
        return AssumptionError(
            f"The theory needs a minimizer of {subject}, but the search stopped at a saddle: the "
            "Hessian has a negative eigenvalue. Try another `start`, away from zero and from symmetry."
        )
    return AssumptionError(
        f"The theory needs a positive definite Hessian at the minimizer of {subject}, but this one is "
        "degenerate. Look for duplicate or constant input columns, saturated or redundant units, too few "
        "samples, or data whose mean dwarfs their spread; or try another `start`."
    )
