"""Newton's method in a trust region, on the dense Hessian."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symplateau.curvature.operators import norm
from symplateau.curvature.preconditioners import Preconditioner
from symplateau.optimize.lbfgs import LBFGS
from symplateau.optimize.metered import Metered, Point
from symplateau.validation import EPS, Array

_SETTLED = 1e-12  # of the loss, in one step: two of Newton's then reach rounding
_QUASI_HESSIANS, _QUASI_STEPS = 10, 100  # L-BFGS gives way once it has cost what Newton's method would


@dataclass(frozen=True)
class Newton:
    """Each step minimizes the loss's quadratic model within a radius, in natural units.

    A small first `radius` keeps the search in the basin of its start. It takes no preconditioner.

    References
    ----------
    J. Nocedal and S. Wright, Numerical Optimization (2006), algorithms 4.1 and 4.3.
    """

    radius: float = 0.1
    monotone = True

    def points(self, view: Metered, start: Point, A: Preconditioner) -> Iterator[Point]:
        point, radius, free, moved = start, self.radius, view.free, np.inf
        while len(free):
            if moved > 1:
                units, moved = view.natural_units(point.theta)[free], 0.0
            values, vectors = scaled_spectrum(view.hessian(point.theta), units, free)
            slopes = (point.gradient[free] * units) @ vectors
            agreement, trial = -np.inf, None
            while trial is None or not agreement > 0.1:
                step, theta = _within(radius, values, slopes), point.theta.copy()
                theta[free] += units * (vectors @ step)
                if not (radius > 0 and np.isfinite(step).all()) or np.array_equal(theta, point.theta):
                    return
                trial, length = view.trial(theta), norm(step)
                agreement = view.gain(point, trial) / -(step @ (slopes + values * step / 2))
                if agreement > 0.75:
                    radius = max(radius, 2 * length)
                elif not agreement >= 0.25:
                    radius = length / 4
            point, moved = trial, moved + length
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
    """The eigenvalues and vectors of the Hessian on the parameters `free`, measured in their `units`."""
    block = hessian if len(free) == len(hessian) else hessian[free][:, free]
    return np.linalg.eigh(block * units * units[:, None])


def _within(radius: float, values: Array, slopes: Array) -> Array:
    """The minimum of Σ slopes·y + values·y²/2 for |y| ≤ radius, to a few percent of the radius."""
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
        shifted = shifted + (length / radius - 1) / (direction @ (direction / shifted))
        step = -slopes / shifted
    return step
