"""Prove that a ball holds exactly one critical point, by Krawczyk's test: see derivations/proofs.md."""

from typing import Any, NamedTuple

import numpy as np
from flint import arb

from symplateau.errors import SymplateauError, UnprovedError
from symplateau.model import Problem
from symplateau.model.ball_sums import Terms
from symplateau.proof.enclosure import Enclosure
from symplateau.series.balls import from_matrix, midpoints, to_matrix, upper_bound
from symplateau.validation import Array

NEARBY = 0.1  # in natural units, in which 1 moves a unit's sum by about 1
_MAX_STEPS = 60  # Newton's method needs a few at a nondegenerate point, and halves the error elsewhere
_STEPS_AHEAD = 5  # an old Hessian is kept while so many more steps with it would reach the goal
_FLOAT_CONDITION = 1e9  # up to it, a step with the Hessian in floats gains several digits


class CriticalPoint(NamedTuple):
    """The only critical point in the ball `theta`, and the `derivatives` on all of that ball."""

    theta: Array
    derivatives: Terms
    radius: Any  # in natural units
    contraction: Any  # of x - Y g(x) on the ball; below 1


def isolate(enclose: Enclosure, start: Array, units: Array, hessian: Array | None) -> CriticalPoint:
    """The critical point near `start`, in the parameters that are free. The others keep their values.

    `hessian` is that at `start` in floats, if it is known. It only speeds the search.
    """
    free, guess = enclose.problem.free, _float_inverse(enclose.problem, start, units, hessian)
    scales = enclose.domain.from_floats(units[free])
    center, gradient, length = _refined(enclose, start, free, scales, guess)

    # From here on only enclosures count: `center`, `radius` and `inverse` are exact, however they were found.
    radius = (
        4 * length + arb(10) ** -enclose.domain.digits * (1 + upper_bound(center[free] / scales))
    ).upper()
    ball = center.copy()
    ball[free] += np.array([arb(0, (radius * scale).upper()) for scale in scales], object)
    derivatives = enclose(ball, 2)
    scaled = _scaled(_finite(derivatives).hessian, free, scales)
    inverse = _rough_inverse(scaled)
    defect = np.eye(len(free), dtype=int) - from_matrix(inverse * scaled)
    step = from_matrix(inverse * gradient)[:, 0]
    contraction = upper_bound(np.abs(defect).sum(axis=1))
    if not contraction < 1:
        raise UnprovedError(
            f"The inequality ‖I - Y·Hessian‖ < 1 failed: on a ball of radius {_short(radius)} the norm may "
            f"be {_short(contraction)}. The Hessian is singular there, or nearly so, as on a flat line or "
            "with a spare unit. For a singular line, give `prove` the plateau."
        )
    image = center[free] + scales * (defect @ ((ball - center)[free] / scales) - step)
    if not all(map(arb.contains_interior, ball[free], image)):
        raise UnprovedError(
            f"The inclusion K(X) ⊂ X of Krawczyk's test failed on a ball of radius {_short(radius)}, though "
            f"‖I - Y·Hessian‖ ≤ {_short(contraction)}. The Hessian is nearly singular there."
        )
    return CriticalPoint(ball, derivatives, radius, contraction)


def _refined(enclose: Enclosure, start: Array, free: Array, scales: Array, inverse: Any) -> tuple[Any, ...]:
    """Newton's method: its last point, the scaled gradient there, and a bound on the next step's length.

    It need not have converged, for Krawczyk's test judges whatever point it gives.
    """
    origin, from_floats = enclose.domain.from_floats(start), inverse
    center, goal, last = origin.copy(), arb(10) ** -enclose.digits, arb(1)
    for steps_left in range(_MAX_STEPS, -1, -1):
        found = _finite(enclose(center, 2 if inverse is None else 1))
        if inverse is None:
            inverse = _rough_inverse(_scaled(found.hessian, free, scales))
        gradient = to_matrix(found.gradient[free] * scales)
        step = inverse * gradient
        length, bound = upper_bound(step.mid().entries()), upper_bound(step.entries())
        if length < goal or not 2 * length > bound or not steps_left:  # the second: it is lost in its radius
            break
        is_fast = length * (length / last) ** _STEPS_AHEAD < goal
        if inverse is from_floats and not is_fast and last == 1:  # floats may have had a coarser rule
            inverse = None
            continue
        center[free] = midpoints(center[free] - scales * from_matrix(step)[:, 0])
        if not (distance := upper_bound((center - origin)[free] / scales)) < NEARBY:
            raise UnprovedError(
                f"The inequality |Newton's point - θ| < {NEARBY} failed: it is {_short(distance)}, in units "
                "that move a unit's sum by 1. No isolated critical point seems near; `minimize` finds one."
            )
        inverse, last = inverse if is_fast else None, length
    return center, gradient, bound


def _finite(found: Terms) -> Terms:
    if not all(arb(np.sum(part)).is_finite() for part in found[:3]):
        raise UnprovedError(
            "The loss has no finite enclosure here: a function meets a pole, a kink or the edge of its "
            "domain, or a quotient of the form 0/0."
        )
    return found


def _scaled(hessian: Array, free: Array, scales: Array) -> Any:
    return to_matrix(hessian[free[:, None], free] * scales * scales[:, None])


def _float_inverse(problem: Problem, theta: Array, units: Array, hessian: Array | None) -> Any:
    """The inverse of the scaled Hessian, or None if floats cannot give one."""
    try:
        hessian = problem.hessian(theta) if hessian is None else hessian
    except SymplateauError:  # balls may do what floats cannot, or say why not
        return None
    free = problem.free
    values, vectors = np.linalg.eigh((hessian * units * units[:, None])[free[:, None], free])
    if not np.abs(values).min() > (size := np.abs(values).max()) / _FLOAT_CONDITION:
        return None
    return to_matrix(vectors / (values / size) @ vectors.T) / arb(size)  # a float's reciprocal may overflow


def _rough_inverse(matrix: Any) -> Any:
    try:
        return matrix.mid().inv().mid()
    except ZeroDivisionError:
        raise UnprovedError(
            "The inequality det Hessian ≠ 0 failed: the Hessian is singular to the working digits, as on a "
            "flat line or with a spare unit. For a singular line, give `prove` the plateau."
        ) from None


def _short(bound: Any) -> str:
    return bound.str(2, radius=False)
