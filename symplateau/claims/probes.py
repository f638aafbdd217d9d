"""Finite differences and other measurements that the claims share. All work in natural units."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.claims.registry import Evidence, slope
from symplateau.errors import AssumptionError
from symplateau.plateau import Plateau
from symplateau.plateau.reduction import chart_rates
from symplateau.validation import Array

SHARES = (-0.7, 0.3, 0.8, 1.6)  # values of λ on both parts of the line
_STEPS = 2e-3 * np.array([1, 2, 4])
_TINY = 1e-9  # a step at which a remainder is all rounding
_MAX_PARAMETERS = 500  # for a check that visits every axis, or forms many Hessians: some seconds


def differences(
    function: Callable[[Array], Any],
    point: Array,
    units: Array,
    step: float = 1e-3,
    chart: Callable[[Array], Array] = np.asarray,
) -> Array:
    """The derivatives of function ∘ chart along each axis, by central differences of fourth order.

    The axis comes last. `chart` gets all the points at once, as rows, and `function` one at a time.
    """
    require_few(len(point))
    points = point + np.multiply.outer([1, -1, 2, -2], np.diag(step * units))
    values = np.array([function(row) for row in chart(points.reshape(-1, len(point)))])
    ahead, behind, far_ahead, far_behind = values.reshape(4, len(point), *values.shape[1:])
    return np.moveaxis(8 * (ahead - behind) - (far_ahead - far_behind), 0, -1) / (12 * step * units)


def require_few(parameters: int) -> None:
    validation.within_limit(parameters, _MAX_PARAMETERS, "parameters", "Check a smaller network.")


def by_differences(text: str, error_at: Callable[[float], float], step: float, tolerance: float) -> Evidence:
    """A comparison with finite differences. A sharp activation needs a shorter step than most."""
    error = np.inf
    for shorter in (1, 4, 16):
        error = np.minimum(error, error_at(step / shorter))
        if error <= tolerance:
            break
    return Evidence(f"against {text}", error, tolerance)


def theta_units(plateau: Plateau) -> Array:
    return plateau.problem.natural_units(plateau.theta([1 / plateau.copies] * plateau.copies))


def xi_units(plateau: Plateau) -> Array:
    """Natural units of ξ in any chart but Wei's, whose z is a pure number."""
    fast = plateau.minimum.units[plateau.fast_order]
    return np.r_[fast, fast[: len(plateau.w) + len(plateau.M)]]


def scaled_hessian(plateau: Plateau, lam: Any) -> Array:
    require_few(plateau.problem.size)
    units = theta_units(plateau)
    return plateau.problem.hessian(plateau.theta(lam)) * np.outer(units, units) / plateau.loss_unit


def direction(size: int) -> Array:
    """A fixed direction with no small component and no symmetry."""
    rng = np.random.default_rng(0)
    return rng.uniform(0.5, 1, size) * rng.choice([-1, 1], size) / np.sqrt(size)


def true_rates(plateau: Plateau, xi: Array) -> list[Array]:
    """The rates of w, v, τ, u and z under the full flow, in chart (3.5)."""
    (rates,) = chart_rates(plateau, xi[None])
    return [rates[place] for place in plateau.coordinates.places]


def require_nonsingular(plateau: Plateau) -> None:
    plateau.require_one_output("This statement")
    if not all(plateau.measurement.signs.H or [0]):
        raise AssumptionError("This statement needs a nonsingular H.")


def require_no_tau(plateau: Plateau) -> None:
    plateau.require_one_output("This formula")
    if len(plateau.coordinates.tau):
        raise AssumptionError("This closed form is for a network with no other parameters τ than the unit's.")


def remainder_order(order: int, *remainders: Callable[[float], Any], rounding_order: int = 0) -> Evidence:
    """Each remainder, a function of the step, falls at least as fast as this power of it.

    Its rounding falls with the power `rounding_order`.
    """
    slopes = []
    for remainder in remainders:
        # The larger of the two sides, because on one of them the next order may cancel this one.
        rounding, *sizes = (np.abs([remainder(step), remainder(-step)]).max() for step in (_TINY, *_STEPS))
        if sizes[0] < 100 * rounding * (_STEPS[0] / _TINY) ** rounding_order:
            raise AssumptionError("The remainder is too near rounding for float64 to measure its order.")
        slopes.append(slope(_STEPS, sizes))
    shown = ", ".join(f"{value:.2f}" for value in slopes)
    return Evidence(f"log-log slopes {shown}; shortfall from {order}", max(0.0, order - min(slopes)), 0.15)
