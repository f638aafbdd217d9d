"""Read the equilibrium's stability off the reduced system, where the computed terms prove it."""

import enum
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symplateau.manifold.engine import Engine, Expansion, carry, linear_operator
from symplateau.series.monomials import monomials
from symplateau.series.series import Series
from symplateau.series.signs import (
    NEGATIVE,
    POSITIVE,
    UNKNOWN,
    ZERO,
    Signs,
    at_generic_point,
    possible_signs,
)

CERTAIN = 100  # a float has a sign if it is this many times its uncertainty


class Stability(enum.StrEnum):
    STABLE = "stable"  # asymptotically
    UNSTABLE = "unstable"
    UNDETERMINED = "undetermined"


@dataclass(frozen=True)
class Reading:
    verdict: Stability
    reason: str
    lyapunov_coefficient: sp.Expr | None = None


def read_stability(engine: Engine, expansions: list[Expansion], dimension: int) -> Reading:
    """At the parameters' critical values. A second expansion, with noise, gives the uncertainty of floats."""
    reader = _Reader(engine, [_without_parameters(e.reduced, dimension) for e in expansions])
    if dimension == 1:
        reading = reader.line()
    elif dimension == 2:
        reading = reader.plane()
    else:
        reading = Reading(Stability.UNDETERMINED, f"the center manifold has dimension {dimension}")
    if engine.linear.attracts is False:
        return Reading(Stability.UNSTABLE, "a hyperbolic direction is unstable", reading.lyapunov_coefficient)
    if engine.linear.attracts is None and reading.verdict == Stability.STABLE:
        reason = "it is stable within the manifold, but the signs of the other eigenvalues are unknown"
        return Reading(Stability.UNDETERMINED, reason, reading.lyapunov_coefficient)
    return reading


def _without_parameters(reduced: Series, dimension: int) -> Series:
    rows = ~reduced.basis.exponents[:, dimension:].any(axis=1)
    return Series(reduced.coefficients[rows, :dimension], monomials(dimension, reduced.basis.order))


def _by_sign(signs: Signs, what: str) -> tuple[Stability, str]:
    if signs == NEGATIVE:
        return Stability.STABLE, f"{what} is negative"
    if signs == POSITIVE:
        return Stability.UNSTABLE, f"{what} is positive"
    return Stability.UNDETERMINED, f"the sign of {what} is unknown"


class _Reader:
    def __init__(self, engine: Engine, systems: list[Series]) -> None:
        self.linear, self.domain, self.discrete = engine.linear, engine.linear.domain, engine.discrete
        self.systems, self.order = systems, systems[0].basis.order

    def signs(self, values: Any) -> Signs:
        """Of one quantity, computed from each of `systems`."""
        if self.domain.exact:
            return possible_signs(self.domain.to_sympy(values[0]))
        value, uncertainty = values[0], abs(values[0] - values[1])
        if abs(value) <= uncertainty:
            return ZERO
        return UNKNOWN if abs(value) < CERTAIN * uncertainty else POSITIVE if value > 0 else NEGATIVE

    def _shown(self, value: sp.Expr) -> sp.Expr:
        return value if self.domain.exact else value.evalf(4)

    def _inconclusive(self, what: str, first: sp.Expr | None = None) -> Reading:
        reason = f"{what} to order {self.order}; a higher order may decide"
        return Reading(Stability.UNDETERMINED, reason, first)

    def line(self) -> Reading:
        systems, name = self.systems, "the reduced system"
        if self.discrete and at_generic_point(self.domain.to_sympy(systems[0].coefficients[1, 0])) < 0:
            systems = [f.like(carry(f, f, True, self.domain)) for f in systems]
            name = "the reduced map's second iterate"
        for degree in range(2, self.order + 1):
            values = [f.coefficients[degree, 0] for f in systems]
            signs = self.signs(values)
            if signs == ZERO:
                continue
            value = self._shown(self.domain.to_sympy(values[0]))
            what = f"the leading coefficient of {name}, {value} at degree {degree},"
            if degree % 2:
                return Reading(*_by_sign(signs, what))
            if 0 in signs:
                return Reading(Stability.UNDETERMINED, f"{what} may be zero")
            return Reading(Stability.UNSTABLE, f"{what} is even in degree, so one side escapes")
        return self._inconclusive(f"{name} has no nonlinear terms")

    def plane(self) -> Reading:
        """A Hopf or Neimark-Sacker point, by Poincaré's Lyapunov function."""
        slows = [f.coefficients[1:3].T for f in self.systems]
        # Minus the discriminant: 4ω² for a flow, 4 sin²θ for a map.
        turning = [-((a - d) * (a - d) + b * c * 4) for (a, b), (c, d) in slows]
        if self.signs(turning) != POSITIVE:
            return Reading(
                Stability.UNDETERMINED, "the two center eigenvalues are not known to be a complex pair"
            )
        first, sequences = None, [self._focal_values(f) for f in self.systems]
        for degree in range(3, self.order + 2):
            if self.discrete and 0 in self.signs([_resonance(slow, degree) for slow in slows]):
                reason = f"the rotation may be a resonance of order {degree}"
                return Reading(Stability.UNDETERMINED, reason, first)
            values = [next(sequence) for sequence in sequences]
            if degree % 2:
                continue
            signs, what = self.signs(values), f"Lyapunov coefficient number {degree // 2 - 1}"
            if degree == 4:
                frequency = 1 if self.discrete else sp.sqrt(self.domain.to_sympy(turning[0]) / 4)
                first = sp.S.Zero if signs == ZERO else self.domain.to_sympy(values[0]) / (2 * frequency)
                what = f"the first Lyapunov coefficient, {self._shown(first)},"
            if signs != ZERO:
                return Reading(*_by_sign(signs, what), first)
        return self._inconclusive("no Lyapunov coefficient is nonzero", first)

    def _amplitude(self, slow: Any) -> list[Any]:
        """The coefficients of |s|², where the state is s q + conj(s q) and the eigenvector q has length 1."""
        (a, b), (c, d) = slow
        xx, xy, yy = -c, a - d, b  # the quadratic form S that the linear part conserves
        slope = self.linear.slope[:, :2]
        gram = self.domain.matmul(slope.T, slope) + np.eye(2, dtype=slope.dtype)
        # Around a level curve the mean of |state|² is tr(gram S⁻¹)/2, and it must be 2|s|².
        trace = gram[0, 0] * yy - gram[0, 1] * xy + gram[1, 1] * xx
        factor = self.domain.inverse(xx * yy * 4 - xy * xy) * trace
        return [xx * factor, xy * factor, yy * factor]

    def _focal_values(self, system: Series) -> Iterator[Any]:
        """Build V = |s|² + ... so that it changes at the rate Σ η_k |s|^k, and yield η_3 = 0, η_4, ..."""
        basis, slow = monomials(2, self.order + 1), system.coefficients[1:3].T
        field = np.zeros((len(basis), 2), slow.dtype)
        field[: len(system.basis)] = system.coefficients
        function = np.zeros((len(basis), 1), slow.dtype)
        function[3:6, 0] = self._amplitude(slow)
        square = Series(function[:, 0].copy(), basis)
        for degree in range(3, basis.order + 1):
            lower, part = monomials(2, degree), basis.of_degree(degree)
            lyapunov, reduced = (
                Series(coefficients[: len(lower)], lower) for coefficients in (function, field)
            )
            change = carry(lyapunov, reduced, self.discrete, self.domain, degree)
            matrix = linear_operator(slow, degree, self.discrete)
            matrix -= np.eye(degree + 1, dtype=slow.dtype) * int(self.discrete)
            if degree % 2 == 0:  # |s|^degree is in the kernel, so η takes the place of one unknown
                matrix[:, 0] = -(square ** (degree // 2)).coefficients[part]
            solution = self.domain.solve(matrix, -change)
            focal = 0
            if degree % 2 == 0:
                focal, solution[0] = solution[0, 0], 0
            function[part] = solution
            yield focal


def _resonance(slow: Any, degree: int) -> Any:
    """2 - 2 cos(degree θ), by Chebyshev: zero if the eigenvalues e^(±iθ) are such roots of unity."""
    trace = slow[0, 0] + slow[1, 1]
    before, current = 2, trace
    for _ in range(degree - 1):
        before, current = current, trace * current - before
    return 2 - current
