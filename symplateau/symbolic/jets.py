"""An undetermined activation and loss, and truncated Taylor expansions of expressions in them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import sympy as sp
from sympy.polys.ring_series import rs_mul

_HIGHEST = 8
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
    symbols = set().union(*(e.free_symbols for e in expressions)) | {*phi, *ell}
    series = _Series(sorted(symbols, key=str), weights, order)
    return [series.to_expression(series.of(expression)) for expression in expressions]


class _Series:
    """Polynomials in a grading variable t, whose coefficients have reciprocals as further generators."""

    def __init__(self, symbols: list[sp.Symbol], weights: Mapping[sp.Symbol, int], order: int) -> None:
        self.ring, self.t, *generators = sp.ring(
            [sp.Dummy(), *symbols, *sp.symbols("r:8", cls=sp.Dummy)], sp.QQ
        )
        self.order = order
        self.graded = {s: g * self.t ** weights.get(s, 0) for s, g in zip(symbols, generators, strict=False)}
        self.spare = generators[len(symbols) :]
        self.reciprocals: dict[Any, Any] = {}
        self.of = functools.cache(self._of)

    def to_expression(self, series: Any) -> sp.Expr:
        values = list(self.ring.symbols)
        values[0] = sp.S.One
        for denominator, generator in self.reciprocals.items():
            values[self.ring.index(generator)] = 1 / sp.factor(denominator.as_expr(*values))
        return self._times(series, self.ring.one).as_expr(*values)

    def _times(self, left: Any, right: Any) -> Any:
        return rs_mul(left, right, self.t, self.order + 1)

    def _of(self, expression: sp.Expr) -> Any:
        if expression.is_Symbol:
            return self.graded[expression]
        if expression.is_Rational:
            return self.ring(expression)
        if expression.is_Add:
            return sum(map(self.of, expression.args), self.ring.zero)
        if expression.is_Mul:
            return functools.reduce(self._times, map(self.of, expression.args))
        if expression.is_Pow:
            base = self.of(expression.base)
            return functools.reduce(
                self._times, [base if expression.exp > 0 else self._inverse(base)] * abs(expression.exp)
            )
        derivative, distance = expression.args
        values = expression.at_base[derivative:]
        return self._compose(
            [self.graded[s] / sp.factorial(k) for k, s in enumerate(values)], self.of(distance)
        )

    def _inverse(self, series: Any) -> Any:
        constant = series.coeff_wrt(self.t, 0)
        if constant not in self.reciprocals:
            self.reciprocals[constant] = self.spare.pop()
        reciprocal = self.reciprocals[constant]
        return self._compose([reciprocal] * (self.order + 1), reciprocal * (constant - series))

    def _compose(self, coefficients: list[Any], small: Any) -> Any:
        assert not small.coeff_wrt(self.t, 0), "a function is expanded away from its base point"
        total, power = self.ring.zero, self.ring.one
        for coefficient in coefficients[: self.order + 1]:
            total, power = total + coefficient * power, self._times(power, small)
        return total
