"""Scaled conjugate gradients (Møller 1993), preconditioned as in (4.7)."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from symplateau.curvature.operators import norm
from symplateau.curvature.preconditioners import Preconditioner
from symplateau.optimize.metered import Metered, Point
from symplateau.validation import EPS, Array

_FIRST_DAMPING = 1e-6  # relative to the first curvature, so that the scale of the loss does not matter
_ROUNDS = 5  # T, the steps of an adaptation
_WORST_AGREEMENT = -100.0  # one overflow must not shorten the step to nothing


@dataclass(frozen=True)
class SCG:
    """Conjugate directions with exact Hessian products, and a damping in place of a line search.

    It forgets its direction every `restart` steps.

    References
    ----------
    M. Møller, Efficient Training of Feed-Forward Neural Networks (1993), section 4.1.
    """

    restart: int | None = None
    monotone = True

    def points(self, view: Metered, start: Point, A: Preconditioner) -> Iterator[Point]:
        # With rounding, an ill-conditioned quadratic needs more than `size` steps, and a restart wastes
        # them. But A changes only at restarts, and must not grow stale in a large network.
        default = min(3 * view.size, 10 * A.interval) if A.adapts else 3 * view.size
        return _conjugate_steps(view, start, A, self.restart or default)


def _conjugate_steps(view: Metered, point: Point, A: Preconditioner, restart: int) -> Iterator[Point]:
    """The point after each trial step, the same again if it failed."""
    damping, updates = 0.0, A.interval
    while True:
        if updates >= A.interval:
            A.adapt(view.curvature(point), updates, _ROUNDS)
            updates = 0
        origin, inherited = point, damping
        direction = residual = -A.apply_transpose(point.gradient)
        for _ in range(restart):
            if direction @ residual <= 0:
                direction = residual
            if not (length := norm(direction)):
                break
            # Along the unit direction: ρ keeps its meaning, and no square can overflow.
            unit = direction / length
            step, slope = A.apply(unit), float(unit @ residual)
            curvature = float(step @ view.curvature(point).product(step))
            damping = max(damping or _FIRST_DAMPING * abs(curvature), EPS * abs(curvature)) or slope
            trial, damping = yield from _search(view, point, step, slope, curvature, damping)
            if trial is None:
                break
            point, updates = trial, updates + 1
            following = -A.apply_transpose(point.gradient)
            direction = following + (following / slope) @ (following - residual) * unit
            residual = following
        if point is origin:
            if not inherited:
                return
            damping = 0.0  # ρ may date from another A, or from saturated units, and be far too large


def _search(
    view: Metered, point: Point, step: Array, slope: float, curvature: float, damping: float
) -> Generator[Point, None, tuple[Point | None, float]]:
    """Raise the damping ρ until the quadratic model's minimum lowers the loss. Returns that point and ρ."""
    first = damping
    while True:
        if curvature + damping <= 0:
            damping = -2 * curvature
        stiffness = curvature + damping
        theta = point.theta + slope / stiffness * step
        if np.array_equal(theta, point.theta):
            return None, first
        trial = view.trial(theta, curved=True)
        agreement = np.divide(2 * view.gain(point, trial), slope * (slope / stiffness))  # Q
        if agreement >= 0.75:
            damping /= 4
        elif not agreement >= 0.25:
            damping += stiffness * (1 - np.fmax(agreement, _WORST_AGREEMENT))
        if trial is not None and agreement >= 0:
            yield trial
            return trial, damping
        yield point
