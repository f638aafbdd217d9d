"""Find a minimizer to full precision, and check that its Hessian is positive definite."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
import scipy.optimize

from symplateau.errors import AssumptionError, ConvergenceError, NonFiniteError
from symplateau.model import Problem
from symplateau.validation import Array

_MAX_ROUNDS, _MAX_ITERATIONS = 4, 300
_MAX_CONDITION = 1e13
_FAR = 1e4  # in natural units


@dataclass(frozen=True)
class Minimum:
    """A local minimizer `theta` with a positive definite Hessian on the parameters `free`."""

    theta: Array
    hessian: Array
    units: Array
    free: Array
    doubt: Array  # a displacement as large as the error of theta

    def newton_step(self, gradient: Array) -> Array:
        return _newton_step(self.hessian, gradient, self.units, self.free)


def descend(problem: Problem, start: Array) -> Array:
    """The point at which trust-region Newton steps from `start` stop. It need not be a minimizer."""
    theta = start
    # The scales are those of the start, so a search that went far is continued with fresh ones.
    for _ in range(_MAX_ROUNDS):
        theta, distance = _search(problem, theta)
        if not 1 < distance < _FAR or _reach(problem, theta, theta) > _FAR:
            break
    return theta


def _search(problem: Problem, start: Array) -> tuple[Array, float]:
    free, units = problem.free, problem.natural_units(start)
    scales = units[free]
    size = np.abs(np.diag(problem.hessian(start)) * units**2).max() or 1.0

    def point(y: Array) -> Array:
        theta = start.copy()
        theta[free] += scales * y
        return theta

    def objective(y: Array) -> tuple[float, Array]:
        try:
            loss, gradient = problem.loss_and_gradient(point(y))
        except NonFiniteError:
            return np.inf, np.zeros_like(y)
        return loss / size, gradient[free] * scales / size

    def hessian(y: Array) -> Array:
        try:
            return problem.hessian(point(y))[np.ix_(free, free)] * np.outer(scales, scales) / size
        except NonFiniteError:
            return np.eye(len(y))  # the step is refused anyway, for its loss

    def watch(intermediate_result: Any) -> None:
        if np.abs(intermediate_result.x).max() > _FAR:
            raise StopIteration

    # A small first radius keeps the search in the basin of `start`.
    options = {"gtol": 1e-13, "maxiter": _MAX_ITERATIONS, "initial_trust_radius": 0.1}
    with np.errstate(all="ignore"):
        result = scipy.optimize.minimize(
            objective,
            np.zeros(len(free)),
            jac=True,
            hess=hessian,
            method="trust-exact",
            callback=watch,
            options=options,
        )
    return point(result.x), float(np.abs(result.x).max())


def _reach(problem: Problem, theta: Array, reference: Array) -> float:
    """The largest parameter of θ, in the natural units at `reference`."""
    return float(np.abs(theta / problem.natural_units(reference)).max())


def certify(problem: Problem, theta: Array, start: Array) -> Minimum:
    """Finish with Newton's method, and raise unless the result is a nondegenerate minimizer."""
    free, units = problem.free, problem.natural_units(theta)
    ran_off = any(
        _reach(problem, theta, at) > max(10, 2 * _reach(problem, start, at)) for at in (theta, start)
    )

    last = np.inf
    for _ in range(30):
        hessian, gradient = problem.hessian(theta), problem.gradient(theta)
        values, vectors = np.linalg.eigh((hessian * np.outer(units, units))[np.ix_(free, free)])
        if values[0] <= values[-1] / _MAX_CONDITION:
            critical = np.abs(gradient * units).max() <= 1e-8 * np.abs(values).max()
            raise _failure(values, critical, ran_off)
        step = _newton_step(hessian, gradient, units, free)
        length = np.abs(step / units).max()
        if length > 0.1 or length >= last or length == 0:
            break
        theta, last = theta + step, length

    # Within the error of θ the weakest curvature must stay put; at a quartic minimum it does not.
    doubt = step.copy()
    rounding = np.linalg.norm((problem.rounding(theta).gradient * units)[free])
    doubt[free] += (
        units[free] * vectors[:, 0] * np.copysign(rounding / values[0], (step / units)[free] @ vectors[:, 0])
    )
    weakest = np.zeros_like(theta)
    weakest[free] = units[free] * vectors[:, 0]
    if (
        np.abs(doubt / units).max() > 1e-3
        or abs(weakest @ problem.hessian(theta + doubt) @ weakest / values[0] - 1) > 1e-2
    ):
        raise _failure(values, np.abs(gradient * units).max() <= 1e-8 * values[-1], ran_off)
    return Minimum(theta, hessian, units, free, doubt)


def _newton_step(hessian: Array, gradient: Array, units: Array, free: Array) -> Array:
    scaled = (hessian * np.outer(units, units))[np.ix_(free, free)]
    step = np.zeros(len(units))
    step[free] = -units[free] * scipy.linalg.cho_solve(
        scipy.linalg.cho_factor(scaled), (gradient * units)[free]
    )
    return step


def _failure(values: Array, critical: bool, ran_off: bool) -> Exception:
    if ran_off:
        return AssumptionError(
            "The theory needs a minimizer of the narrower loss, but from this `start` the weights run off "
            "to infinity while the loss keeps falling. Try another start or activation, or noisier data."
        )
    if not critical:
        return ConvergenceError(
            "The search for a minimizer of the narrower loss did not converge; the Hessian there is nearly "
            "degenerate. Try a `start` nearer to a minimizer, fewer hidden units, or standardized inputs."
        )
    if values[0] < -1e-8 * np.abs(values).max():
        return AssumptionError(
            "The theory needs a minimizer of the narrower loss, but the search stopped at a saddle: the "
            "Hessian has a negative eigenvalue. Try another `start`, away from zero and from symmetry."
        )
    return AssumptionError(
        "The theory needs a positive definite Hessian at the minimizer of the narrower loss, but this one is "
        "degenerate. Look for duplicate or constant input columns, saturated or redundant units, too few "
        "samples, or data whose mean dwarfs their spread; or try another `start`."
    )
