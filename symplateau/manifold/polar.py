"""Real and imaginary parts, and the polar form of a map."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import sympy as sp

from symplateau.series.monomials import monomials
from symplateau.series.series import Series


def parts(value: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The real and the imaginary part of a coefficient. Unlike `sp.re`, it takes every symbol to be real."""
    real, imaginary = value.as_independent(sp.I, as_Add=True)
    return real, sp.Add(*(term / sp.I for term in sp.Add.make_args(imaginary)))


def polar_map(
    eigenvalue: sp.Expr, order: int, j: int, terms: list[Any], bases: list[sp.Expr]
) -> tuple[sp.Expr, sp.Expr]:
    """For s → λ s g: the series of |λ| ρ exp(Re log g), and of arg λ + Im log g."""
    basis, (a, b) = monomials(len(bases), order - 1), parts(eigenvalue)
    square = sp.simplify(a**2 + b**2)
    rows = {tuple(powers): i for i, powers in enumerate(basis.exponents.tolist())}
    gain = np.full(len(basis), sp.S.Zero)
    for powers, real, imaginary in terms[1:]:
        gain[rows[tuple(k - (i == j) for i, k in enumerate(powers))]] = (
            (real + sp.I * imaginary) * (a - sp.I * b) / square
        )
    logarithm = Series(gain, basis).compose([0, *(sp.Rational((-1) ** (k + 1), k) for k in range(1, order))])[
        0
    ]
    growth, turn = (
        np.array(part) for part in zip(*(parts(sp.expand(c)) for c in logarithm.coefficients), strict=True)
    )
    factor = Series(growth, basis).compose([sp.Rational(1, math.factorial(k)) for k in range(order)])[0]

    def polynomial(coefficients: Iterable[Any], scale: sp.Expr) -> sp.Expr:
        sizes = (scale * sp.Mul(*map(sp.Pow, bases, powers)) for powers in rows)
        return sp.Add(*(sp.expand(c) * size for c, size in zip(coefficients, sizes, strict=True)))

    return polynomial(factor.coefficients, sp.sqrt(square) * bases[j]), sp.atan2(b, a) + polynomial(
        turn, sp.S.One
    )
