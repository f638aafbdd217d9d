"""Prove that a ball holds exactly one critical point, by Krawczyk's test: see derivations/proofs.md."""

from typing import Any, NamedTuple

import numpy as np
from flint import arb

from symplateau.errors import UnprovedError
from symplateau.proof.enclosure import Derivatives, Enclosure
from symplateau.series.balls import from_matrix, midpoints, to_matrix, upper_bound
from symplateau.validation import Array

NEARBY = 0.1  # in natural units, in which 1 moves a unit's sum by about 1
_MAX_STEPS = 60  # Newton's method needs a few at a nondegenerate point, and halves the error elsewhere
_GOOD_CONTRACTION = 1e-6  # an old Hessian is kept while a step with it gains this much


class CriticalPoint(NamedTuple):
    """The only critical point in the ball `theta`, and the `derivatives` on all of that ball."""

    theta: Array
    derivatives: Derivatives
    radius: Any  # in natural units
    contraction: Any  # of x - Y g(x) on the ball; below 1


def isolate(enclose: Enclosure, start: Array, units: Array) -> CriticalPoint:
    """The critical point near `start`, in the parameters that are free. The others keep their values."""
    free = enclose.problem.free
    scales = enclose.domain.from_floats(units[free])
    center, inverse, step = _refined(enclose, start, scales)

    # From here on only enclosures count: `center` and `inverse` are exact, however they were found.
    radius = (
        4 * upper_bound(step) + arb(10) ** -enclose.domain.digits * (1 + upper_bound(center[free] / scales))
    ).upper()
    ball = center.copy()
    ball[free] += np.array([arb(0, (radius * scale).upper()) for scale in scales])
    derivatives = enclose(ball, 2)
    product = from_matrix(to_matrix(inverse) * to_matrix(_scaled(derivatives.hessian, free, scales)))
    defect = np.eye(len(free), dtype=int) - product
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


def _refined(enclose: Enclosure, start: Array, scales: Array) -> tuple[Array, Array, Array]:
    """Newton's method: its last point, a rough inverse Y of the scaled Hessian, and Y times the gradient."""
    free, center = enclose.problem.free, enclose.domain.from_floats(start)
    goal, last, needs_hessian = arb(10) ** -enclose.digits, arb(1), True
    for _ in range(_MAX_STEPS):
        found = enclose(center, 2 if needs_hessian else 1)
        if not all(arb(x).is_finite() for part in found[:3] for x in np.ravel(part)):
            raise UnprovedError(
                "The loss has no finite enclosure here: a function meets a pole, a kink or the edge of its "
                "domain, or a quotient of the form 0/0."
            )
        if needs_hessian:
            inverse = _rough_inverse(_scaled(found.hessian, free, scales))
        step = inverse @ (found.gradient[free] * scales)
        length = upper_bound(midpoints(step))
        if length < goal or not 2 * length > upper_bound(step):  # or the step is lost in its own radius
            return center, inverse, step
        center[free] = midpoints(center[free] - scales * step)
        if not (distance := upper_bound((center - start.astype(object))[free] / scales)) < NEARBY:
            raise UnprovedError(
                f"The inequality |Newton's point - θ| < {NEARBY} failed: it is {_short(distance)}, in units "
                "that move a unit's sum by 1. No isolated critical point seems near; `minimize` finds one."
            )
        needs_hessian, last = not length < _GOOD_CONTRACTION * last, length
    return center, inverse, inverse @ (enclose(center, 1).gradient[free] * scales)


def _scaled(hessian: Array, free: Array, scales: Array) -> Array:
    return hessian[np.ix_(free, free)] * np.outer(scales, scales)


def _rough_inverse(matrix: Array) -> Array:
    try:
        return midpoints(from_matrix(to_matrix(midpoints(matrix)).inv()))
    except ZeroDivisionError:
        raise UnprovedError(
            "The inequality det Hessian ≠ 0 failed: the Hessian is singular to the working digits, as on a "
            "flat line or with a spare unit. For a singular line, give `prove` the plateau."
        ) from None


def _short(bound: Any) -> str:
    return bound.str(2, radius=False)
