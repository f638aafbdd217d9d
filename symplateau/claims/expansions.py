"""The expansions about the ends of the attracting part, by the order of their remainders."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from symplateau import kernels
from symplateau.claims import probes
from symplateau.claims.cases import wider
from symplateau.claims.registry import Evidence, claim, relative_error, slope
from symplateau.dynamics.flows import flow
from symplateau.errors import AssumptionError
from symplateau.examples import example1, example2, realizable
from symplateau.plateau import Plateau
from symplateau.validation import Array


class _End:
    """Points near ξ_end along one direction, and the kernels for that end."""

    def __init__(self, plateau: Plateau, end: int) -> None:
        plateau.require_one_output("This formula")
        self.plateau, self.end, self.origin = plateau, end, plateau.to_xi(plateau.theta(end))
        self.w, self.v, _, self.u, self.z = plateau.coordinates.places
        self.ray = probes.xi_units(plateau) * probes.direction(len(self.origin))
        self.ray[np.r_[self.v, self.z]] *= min(1, abs(plateau.v) / probes.xi_units(plateau)[-1])

    def kernel(self, name: str, *arguments: Any) -> Any:
        return getattr(kernels, f"{name}_at_{self.end}")(*arguments)

    @property
    def moments(self) -> tuple[Any, ...]:
        return self.plateau.v, self.plateau.H, self.plateau.P, self.plateau.Q, self.plateau.R

    def slow(self, step: float) -> tuple[Array, float]:
        return step * self.ray[self.u], step * self.ray[-1]

    def rates(self, a: Any, b: Any, u: Array, c: float) -> list[Array]:
        offset = np.zeros_like(self.origin)
        offset[self.w], offset[self.v], offset[self.u], offset[-1] = a, b, u, c
        return probes.true_rates(self.plateau, self.origin + offset)

    def on_manifold(self, step: float) -> list[Array]:
        a, b = self.kernel("h", *self.slow(step), *self.moments)
        return self.rates(a, b, *self.slow(step))

    def expansion_error(self, part: int, step: float) -> Array:
        offsets = step * self.ray[self.w], step * self.ray[self.v[0]], *self.slow(step)
        return self.rates(*offsets)[3 + part] - self.kernel("expansion", *offsets, *self.moments)[part]

    def invariance_error(self, part: int, step: float) -> Array:
        return self.on_manifold(step)[part]

    def leading_error(self, part: int, step: float) -> Array:
        true = (
            self.rates(0, 0, *self.slow(step))
            if len(self.plateau.coordinates.tau)
            else self.on_manifold(step)
        )
        return true[3 + part] - self.kernel("leading", *self.slow(step), *self.moments[:2])[part]

    def reduced_error(self, part: int, step: float) -> Array:
        ours = self.kernel("reduced", *self.slow(step), *self.moments, self.plateau.moment("T"))
        return self.on_manifold(step)[3 + part] - ours[part]

    def integral_rate(self, step: float) -> Array:
        (u, c), (*_rest, u_rate, z_rate) = self.slow(step), self.rates(0, 0, *self.slow(step))
        # C is quadratic, so a central difference of any length is its derivative.
        time = np.linalg.norm(np.r_[u, c]) / np.linalg.norm(np.r_[u_rate, z_rate])
        ahead, behind = (kernels.first_integral(u + t * u_rate, c + t * z_rate) for t in (time, -time))
        return (ahead - behind) / (2 * time)


def _order(
    plateau: Plateau, order: int, remainder: Callable[..., Array], parts: tuple[int, ...] = (0, 1)
) -> Evidence:
    """The order of a remainder, in each of its two parts, at both ends."""
    both = [_End(plateau, end) for end in (1, 0)]
    return probes.remainder_order(
        order, *(functools.partial(remainder, end, part) for end in both for part in parts)
    )


@claim("(3.7): u' to second order, at both ends", example1, example2, wider)
def u_expansion(plateau: Plateau) -> Evidence:
    return _order(plateau, 3, _End.expansion_error, (0,))


@claim("(3.8): z' to second order, at both ends", example1, example2, wider)
def z_expansion(plateau: Plateau) -> Evidence:
    return _order(plateau, 3, _End.expansion_error, (1,))


@claim("h to second order: on it, w' and v' are of third order", example1, example2)
def invariance(plateau: Plateau) -> Evidence:
    probes.require_no_tau(plateau)
    probes.require_nonsingular(plateau)
    return _order(plateau, 3, _End.invariance_error)


@claim("(3.9): the reduced system, at both ends", example1, example2, wider)
def leading(plateau: Plateau) -> Evidence:
    probes.require_nonsingular(plateau)
    return _order(plateau, 3, _End.leading_error)


@claim("(3.9) with its cubic terms", example1, example2)
def cubic(plateau: Plateau) -> Evidence:
    probes.require_no_tau(plateau)
    probes.require_nonsingular(plateau)
    return _order(plateau, 4, _End.reduced_error)


@claim("(3.10): |u|² - c² changes only at fourth order", example1, example2, wider)
def first_integral(plateau: Plateau) -> Evidence:
    probes.require_nonsingular(plateau)
    rates = (_End(plateau, end).integral_rate for end in (1, 0))
    return probes.remainder_order(4, *rates, rounding_order=1)


@claim("Correction 3: (5.2) needs the factor 1/v* of (3.9)")
def missing_factor() -> Evidence:
    end = _End(example2(), 1)
    u, c = end.slow(1e-4)
    true = np.concatenate(end.on_manifold(1e-4)[3:])
    ours, printed = (
        relative_error(np.hstack(kernels.leading_at_1(u, c, v, end.plateau.H)), true)
        for v in (end.plateau.v, 1)
    )
    return Evidence("Example 2, against the true rates at 1e-4 from ξ_1", ours, 1e-3, printed=printed)


def _fifth_order(plateau: Plateau, u: Array, c: float) -> tuple[Array, Array]:
    return kernels.realizable_at_1(u, c, plateau.v, *map(plateau.moment, "PQRSKN"))


@claim("Realizable teacher: the reduced system of fifth order, in closed form", realizable)
def fifth_order(plateau: Plateau) -> Evidence:
    probes.require_no_tau(plateau)
    if not plateau.measurement.exact_fit:
        raise AssumptionError("The narrower network does not fit the teacher exactly.")
    manifold, (u, c) = plateau.center_manifold(order=5), _End(plateau, 1).slow(1)
    errors = []
    for name, ours in zip(manifold.over, np.hstack(_fifth_order(plateau, u, c)), strict=True):
        terms = manifold.coefficients(name).items()
        errors.append(
            relative_error(ours, sum(float(k) * np.prod(np.r_[u, c] ** powers) for powers, k in terms))
        )
    return Evidence("against the series engine", max(errors), 1e-7)


@claim("Correction 2: for a realizable teacher the fifth order leads, not the third")
def vanishing_orders() -> Evidence:
    plateau, steps = realizable(), np.array([0.01, 0.02, 0.04])
    # On the true flow, once the fast variables have settled.
    starts = plateau.to_theta(plateau.to_xi(plateau.theta(1)) + steps[:, None] * [0, 0, 1, 1])
    settled = plateau.to_xi(flow(plateau.problem, starts, 400.0).theta[:, -1])
    true = np.array([np.concatenate(probes.true_rates(plateau, xi)[3:]) for xi in settled])
    order = slope(steps, np.linalg.norm(true, axis=1))
    ours = np.hstack(_fifth_order(plateau, settled[0, 2:3], settled[0, 3] - plateau.v))
    kappa = -_fifth_order(plateau, np.ones(1), 1)[1]
    error = max(
        abs(order - 5), relative_error(ours, true[0]), float(relative_error(kappa, 0.03154633138) > 1e-8)
    )
    text = f"κ = {kappa:.10f}; the true rates fall with slope {order:.2f}; error of slope and rates"
    return Evidence(text, error, 0.1, printed=abs(order - 3))
