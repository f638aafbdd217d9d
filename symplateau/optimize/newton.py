"""Newton's method in a trust region, on the dense Hessian."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from symplateau.curvature.operators import norm
from symplateau.curvature.preconditioners import Preconditioner
from symplateau.errors import ConvergenceError
from symplateau.optimize.lbfgs import LBFGS
from symplateau.optimize.metered import Metered, Point
from symplateau.optimize.scaling import Natural
from symplateau.validation import EPS, Array

_SMALL = 25  # rows; more would wake the threads of SciPy's BLAS, which compete with NumPy's
_CRAWLING = 50  # steps; most searches need 10 to 20, and longer steps sooner may leave the start's basin
_SETTLED = 1e-12  # of the loss, in one step: two of Newton's then reach rounding
_QUASI_HESSIANS, _QUASI_STEPS = 10, 100  # L-BFGS gives way once it has cost what Newton's method would


@dataclass(frozen=True)
class Newton:
    """Each step minimizes the loss's quadratic model within a radius, in natural units.

    A small first `radius` keeps the search in the basin of its start. It takes no preconditioner.
    In a long run, a step that gains less than promised is corrected once, with the gradient at its end.

    References
    ----------
    J. Nocedal and S. Wright, Numerical Optimization (2006), algorithms 4.1 and 4.3.
    """

    radius: float = 0.1
    monotone = True

    def points(self, view: Metered, start: Point, A: Preconditioner) -> Iterator[Point]:
        point, radius, free, moved, last_full_step = start, self.radius, view.free, 0.0, 0.0
        units = A.units_at(start.theta) if isinstance(A, Natural) else view.natural_units(start.theta)
        for steps in itertools.count() if len(free) else ():
            if moved > 1:
                units, moved = view.natural_units(point.theta), 0.0
            values, axes = scaled_spectrum(view.hessian(point.theta), units, free)
            slopes, agreement, trial = point.gradient.dot(axes), -np.inf, None
            while trial is None or not agreement > 0.1:
                step = _within(radius, values, slopes)
                theta, length = point.theta + axes.dot(step), norm(step)
                if not (radius > 0 and length < np.inf and np.count_nonzero(theta != point.theta)):
                    return
                trial, expected = view.trial(theta), -step.dot(slopes + values * step / 2)
                agreement = -np.inf if trial is None else (point.loss - trial.loss) / expected
                if not 0.75 < agreement < 1.25:  # perhaps only by rounding
                    agreement = view.gain(point, trial) / expected
                is_full = values[0] > 0 and length < radius and agreement > 0.75
                if steps >= _CRAWLING and trial is not None and agreement <= 0.75:
                    # In a curved valley a straight step climbs the side. The same Hessian leads back
                    # down, damped so as to go at most half as far.
                    surprise = trial.gradient.dot(axes) - slopes - values * step
                    back = surprise / (np.maximum(values, 0) + 2 * norm(surprise) / length)
                    corrected = view.trial(theta - axes.dot(back))
                    if (better := view.gain(point, corrected) / expected) > agreement:
                        trial, agreement = corrected, better
                if agreement > 0.75:
                    radius = max(radius, 2 * length)
                elif not agreement >= 0.25:
                    radius = length / 4
            if is_full:  # each error is proportional to the square of the one before
                trial.remaining = length * (length / last_full_step) ** 2 if last_full_step else length**2
            point, moved, last_full_step = trial, moved + length, length * is_full
            yield point


@dataclass(frozen=True)
class QuasiThenNewton:
    """Short L-BFGS steps, which cost little, and then Newton's, which finish and can leave a saddle."""

    monotone = True

    def points(self, view: Metered, start: Point, A: Preconditioner) -> Iterator[Point]:
        point, limit = start, view.meter.cost + max(_QUASI_HESSIANS * view.hessian_cost, _QUASI_STEPS)
        for trial in LBFGS(radius=Newton.radius).points(view, start, A):
            fall, point = point.loss - trial.loss, trial
            yield point
            if fall <= _SETTLED * abs(point.loss) or view.meter.cost > limit:
                break
        yield from Newton().points(view, point, A)


def scaled_spectrum(hessian: Array, units: Array, free: Array) -> tuple[Array, Array]:
    """The eigenvalues of the Hessian on the parameters `free`, in natural units, and its eigenvectors.

    Those are columns (size, free): moves of θ, each one natural unit long.
    """
    if len(free) == len(hessian):
        values, vectors = eigh(hessian * units * units[:, None])
        return values, vectors * units[:, None]
    values, vectors = scaled_spectrum(hessian[free][:, free], units[free], free)
    axes = np.zeros((len(hessian), len(free)))
    axes[free] = vectors
    return values, axes


def eigh(matrix: Array, vectors: bool = True) -> tuple[Array, Array]:
    """As `numpy.linalg.eigh`, whose checks cost more than a small matrix does."""
    if len(matrix) > _SMALL:
        return np.linalg.eigh(matrix) if vectors else (np.linalg.eigvalsh(matrix), np.empty(0))
    values, columns, failed = lapack.dsyevd(matrix, vectors, True)
    if failed:
        raise ConvergenceError("The eigenvalues of a Hessian did not converge. Rescale the data.")
    return values, columns


def _within(radius: float, values: Array, slopes: Array) -> Array:
    """The minimum of Σ slopes·y + values·y²/2 for |y| ≤ radius, to a few percent of the radius."""
    if values[0] > 10 * EPS * values[-1] and norm(step := -slopes / values) <= radius:
        return step
    scale = max(-values[0], values[-1], norm(slopes) / radius) or 1.0
    # An eigenvalue that rounding cannot tell from 0 counts as slightly positive.
    values, slopes, rounding = values / scale, slopes / scale, 10 * EPS
    shifted = np.maximum(values, rounding) if values[0] > -rounding else values - values[0] + rounding
    step = -slopes / shifted
    if values[0] <= -rounding and norm(step) < radius:  # the gradient has no part along the way down
        step[0] = np.copysign(np.sqrt(radius**2 - step[1:] @ step[1:]), step[0])
    while (length := norm(step)) > 1.05 * radius:
        # Newton's method on 1/|y|, which is concave in the shift, and so cannot overshoot.
        direction = step / length
        shifted = shifted + (length / radius - 1) / direction.dot(direction / shifted)
        step = -slopes / shifted
    return step
