"""An undetermined activation and loss, and truncated Taylor expansions of expressions in them."""

import functools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symplateau.codegen.algebra import gathered, nodes
from symplateau.series.monomials import monomials
from symplateau.series.series import Series

_HIGHEST = 12
phi = sp.symbols(f"phi:{_HIGHEST}", real=True)  # φ, φ', ... at w*·x
ell = sp.symbols(f"l:{_HIGHEST}", real=True)  # ℓ, ℓ', ... at the output of θ*


class Undetermined(sp.Function):
    """F(k, s): the k-th derivative of an unknown function, at distance s from a base point."""

    at_base: Sequence[sp.Symbol]

    def fdiff(self, argindex: int = 2) -> sp.Expr:
        return self.func(self.args[0] + 1, self.args[1])


class Phi(Undetermined):
    at_base = phi


class Ell(Undetermined):
    at_base = ell


def taylor(expressions: Sequence[sp.Expr], weights: Mapping[sp.Symbol, int], order: int) -> list[sp.Expr]:
    """The terms up to `order`, where each small symbol counts its weight and all others count 0."""
    return [sp.Add(*parts) for parts in homogeneous_parts(expressions, weights, order)]


def homogeneous_parts(
    expressions: Sequence[sp.Expr], weights: Mapping[sp.Symbol, int], order: int
) -> list[list[sp.Expr]]:
    """For each expression, its terms of order 0, of order 1, and so on up to `order`."""
    parts = nodes(sp.Tuple(*expressions))
    symbols = sorted({part for part in parts if part.is_Symbol} | {*phi, *ell}, key=str)
    # The series is in the order of smallness. Its coefficients are polynomials, in the symbols and in the
    # reciprocal of each denominator's constant term.
    denominators = list(sp.ordered({part.base for part in parts if part.is_Pow and part.exp < 0}))
    ring, *generators = sp.ring([*symbols, *(sp.Dummy() for _ in denominators)], sp.QQ)
    generator = dict(zip([*symbols, *(("1/", d) for d in denominators)], generators, strict=True))
    values = list(ring.symbols)

    def monomial(coefficient: Any, degree: int) -> Series:
        coefficients = np.array([coefficient if k == degree else ring.zero for k in range(order + 1)], object)
        return Series(coefficients, monomials(1, order))

    @functools.cache
    def reciprocal(denominator: sp.Expr) -> Series:
        inverse, series = generator["1/", denominator], expand(denominator)
        values[ring.index(inverse)] = 1 / gathered(ring(series.constant).as_expr(*values))
        return series.compose([(-inverse) ** k * inverse for k in range(order + 1)])[0]

    @functools.cache
    def expand(expression: sp.Expr) -> Series:
        if expression.is_Symbol:
            return monomial(generator[expression], weights.get(expression, 0))
        if expression.is_Rational:
            return monomial(ring(expression), 0)
        if expression.is_Add or expression.is_Mul:
            return functools.reduce(
                operator.add if expression.is_Add else operator.mul, map(expand, expression.args)
            )
        if expression.is_Pow:
            return (expand if expression.exp > 0 else reciprocal)(expression.base) ** int(abs(expression.exp))
        derivative, distance = int(expression.args[0]), expand(expression.args[1])
        assert not distance.constant, "a function is expanded away from its base point"
        at_base = expression.at_base[derivative : derivative + order + 1]
        terms = (expand(s) * distance**k * ring(sp.QQ(1, math.factorial(k))) for k, s in enumerate(at_base))
        return functools.reduce(operator.add, terms)

    expanded = [expand(expression) for expression in expressions]
    return [[ring(part).as_expr(*values) for part in series.coefficients] for series in expanded]
