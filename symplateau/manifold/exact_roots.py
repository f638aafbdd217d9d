"""Roots of exact polynomials: on which side of the axis they lie, and what they are where that is simple.

A polynomial is a list of SymPy coefficients, highest power first. A map is treated as a flow, through the
Cayley transform λ = (1+s)/(1-s), which takes the inside of the unit circle to the left half plane.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symplateau.errors import AssumptionError
from symplateau.manifold.modes import undecided
from symplateau.series.conditions import Conditions
from symplateau.series.quotients import exact_domain
from symplateau.series.signs import NEGATIVE, POSITIVE, ZERO, at_generic_point, is_long, is_zero

LAMBDA = sp.Symbol("λ")
Polynomial = list[sp.Expr]


@dataclass(frozen=True)
class Root:
    """A real root, or the pair `real` ± i √`square`."""

    real: sp.Expr
    square: sp.Expr = sp.S.Zero

    @property
    def value(self) -> sp.Expr:
        return self.real + sp.I * sp.sqrt(self.square)

    @property
    def polynomial(self) -> Polynomial:
        if self.square == 0:
            return [sp.S.One, -self.real]
        return [sp.S.One, -2 * self.real, sp.expand(self.real**2 + self.square)]

    def number(self) -> complex:
        return complex(at_generic_point(self.value))


def as_expression(polynomial: Sequence[sp.Expr]) -> sp.Expr:
    return sp.Add(*(c * LAMBDA**k for k, c in enumerate(polynomial[::-1])))


def divide(dividend: Any, monic: Any) -> tuple[Any, Any]:
    """The quotient and the remainder, of arrays over any domain."""
    rest, count = np.array(dividend, object), len(dividend) - len(monic) + 1
    for i in range(count):
        rest[i + 1 : i + len(monic)] -= np.array(monic[1:], object) * rest[i]
    return rest[:count], rest[count:]


def as_flow(polynomial: Polynomial, discrete: bool) -> Polynomial:
    if not discrete:
        return polynomial
    degree, one = len(polynomial) - 1, np.ones(1, object)
    images = [
        functools.reduce(np.convolve, [[1, 1]] * (degree - k) + [[-1, 1]] * k, one) for k in range(degree + 1)
    ]
    return list(np.array(polynomial, object) @ np.array(images))


def is_even(flow: Polynomial) -> bool:
    return len(flow) % 2 == 1 and all(map(is_zero, flow[1::2]))


def pair(square: sp.Expr, discrete: bool) -> Polynomial:
    """The polynomial whose roots, as those of a flow, have this square."""
    return (
        [sp.S.One, -2 * (1 + square) / (1 - square), sp.S.One] if discrete else [sp.S.One, sp.S.Zero, -square]
    )


def real_roots(polynomial: Polynomial, conditions: Conditions) -> list[sp.Expr] | None:
    """In ascending order, or None if they cannot be written down."""
    if len(polynomial) == 2:
        return [-polynomial[1] / polynomial[0]]
    if len(polynomial) > 3:
        rational = all(c.is_Rational for c in polynomial)
        return sp.Poly(polynomial, LAMBDA).real_roots() if rational else None
    a, b, c = polynomial
    discriminant = sp.expand(b**2 - 4 * a * c)
    signs = conditions.signs(discriminant)
    if signs <= NEGATIVE | ZERO and signs != ZERO:
        return []
    if (
        -1 in signs
        and conditions.signs(a * c) != NEGATIVE
        and not _is_sum_of_squares(discriminant, conditions)
    ):
        return None
    root = conditions.sqrt(discriminant / a**2) if signs != ZERO else 0
    return [-b / (2 * a) + sign * root / 2 for sign in (-1, 1)]


def _is_sum_of_squares(expression: sp.Expr, conditions: Conditions) -> bool:
    """Whether completing the square in one symbol shows that the expression is not negative."""
    for symbol in expression.free_symbols:
        polynomial = expression.as_poly(symbol)
        if polynomial is not None and polynomial.degree() == 2:
            a, b, c = polynomial.all_coeffs()
            if conditions.signs(a) == POSITIVE and -1 not in conditions.signs(sp.expand(4 * a * c - b**2)):
                return True
    return False


def roots(polynomial: Polynomial, conditions: Conditions, discrete: bool) -> list[Root]:
    """All the roots of a monic polynomial that has at most one complex pair, or is even."""
    flow = as_flow(polynomial, discrete)
    if len(polynomial) > 3 and is_even(flow):
        squares = real_roots(flow[::2], conditions) or []
        if len(squares) == len(flow) // 2:
            return [root for y in squares for root in roots(pair(y, discrete), conditions, discrete)]
    found = real_roots(polynomial, conditions)
    if found is None and len(polynomial) == 3:
        raise undecided(f"the roots of {as_expression(polynomial)}", "are real")
    if found is None or len(polynomial) - len(found) > 3:
        raise AssumptionError(
            f"This needs the roots of {as_expression(polynomial)} one by one, and they have no short exact "
            "form. Give any symbols values, and pass `digits`, such as digits=30, to compute in floats."
        )
    if len(found) == len(polynomial) - 1:
        return [Root(x) for x in found]
    _, b, c = functools.reduce(lambda rest, x: divide(rest, [1, -x])[0], found, polynomial)
    return [*map(Root, found), Root(sp.expand(-b / 2), sp.expand(c - b**2 / 4))]


def routh_column(flow: Polynomial) -> list[sp.Expr]:
    """Numbers that are all positive just if all roots lie to the left. It stops at a zero.

    One whose sign is evident is replaced by that sign, since it may have thousands of terms.
    """
    domain = exact_domain(flow)
    monic = domain.array(flow) * domain.inverse(domain.convert(flow[0]))
    upper, lower, column = list(monic[::2]), list(monic[1::2]), []
    while lower:
        column.append(sp.Integer(domain.evident_sign(lower[0])) or domain.to_sympy(lower[0]))
        if not domain.size(lower[0]):
            break
        ratio = upper[0] * domain.inverse(lower[0])
        upper, lower = lower, [a - b * ratio for a, b in zip(upper[1:], [*lower[1:], 0], strict=False)]
    return column


def is_unwieldy(flow: Polynomial) -> bool:
    """Whether Routh's column would have too many terms to be of use: they grow as a power of the degree."""
    return len(flow) > 5 and not all(c.is_number for c in flow) and is_long(sp.Tuple(*flow))


def is_stable(flow: Polynomial, conditions: Conditions) -> Any:
    """The condition under which all roots lie to the left."""
    if is_unwieldy(flow):
        return sp.Symbol(f"a long factor of degree {len(flow) - 1} is stable")
    if any(1 not in conditions.signs(c / flow[0]) for c in flow[1:]):
        return sp.false
    return sp.And(*(conditions.where(entry, POSITIVE) for entry in routh_column(flow)))
