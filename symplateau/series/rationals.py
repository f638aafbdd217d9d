"""Exact rational coefficients."""

from typing import Any

import flint
import mpmath
import numpy as np
import sympy as sp

from symplateau.series.balls import from_matrix
from symplateau.series.domains import Domain
from symplateau.validation import Array


class Rationals(Domain):
    """Fractions, in FLINT."""

    cost, packs = 0.25, True
    pack = flint.fmpq_poly

    def unpack(self, polynomial: Any, length: int) -> list[Any]:
        values = polynomial.coeffs()
        return values + [0] * (length - len(values))

    def convert(self, constant: sp.Expr) -> Any:
        return flint.fmpq(constant.p, constant.q)

    def to_sympy(self, element: Any) -> sp.Expr:
        return sp.Rational.from_coprime_ints(int(element.numerator), int(element.denominator))

    def inverse(self, element: Any) -> Any:
        return 1 / flint.fmpq(element)

    def evident_sign(self, element: Any) -> int:
        return int(element > 0) - int(element < 0)

    def weight(self, elements: Array) -> float:
        bits = max((flint.fmpq(x).height_bits() for x in elements.flat), default=0)
        return 1 + (bits / 300) ** 1.4

    def matmul(self, left: Array, right: Array) -> Array:
        if left.shape[1] == 1:
            return left * right
        return from_matrix(_to_flint(left) * _to_flint(right))

    def solve(self, matrix: Array, right: Array) -> Array:
        return from_matrix(_to_flint(matrix).solve(_to_flint(right)))

    def characteristic_factors(self, matrix: Array) -> list[Array]:
        """The monic irreducible factors of the characteristic polynomial, each as often as it occurs."""
        factors = _to_flint(matrix).charpoly().factor()[1]
        return [np.array((f / f[f.degree()]).coeffs()[::-1], object) for f, k in factors for _ in range(k)]


def exact_matrix(matrix: Array) -> Any:
    """A real matrix of floats or mpmath numbers as FLINT rationals, without rounding."""
    ratios = (
        mpmath.libmp.to_rational(x._mpf_) if hasattr(x, "_mpf_") else x.as_integer_ratio()
        for x in matrix.ravel().tolist()
    )
    return flint.fmpq_mat(*matrix.shape, [flint.fmpq(int(p), int(q)) for p, q in ratios])


def _to_flint(matrix: Array) -> Any:
    return flint.fmpq_mat(*matrix.shape, matrix.ravel().tolist())
