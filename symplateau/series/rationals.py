"""Exact rational coefficients."""

from typing import Any

import flint
import numpy as np
import sympy as sp

from symplateau.series.domains import Domain
from symplateau.validation import Array


class Rationals(Domain):
    cost = 0.25

    def convert(self, constant: sp.Expr) -> Any:
        return flint.fmpq(constant.p, constant.q)

    def to_sympy(self, element: Any) -> sp.Expr:
        return sp.Rational(int(element.numerator), int(element.denominator))

    def weight(self, elements: Array) -> float:
        bits = max((flint.fmpq(x).height_bits() for x in elements.flat), default=0)
        return 1 + (bits / 300) ** 1.4

    def matmul(self, left: Array, right: Array) -> Array:
        return _from_flint(_to_flint(left) * _to_flint(right))

    def solve(self, matrix: Array, right: Array) -> Array:
        return _from_flint(_to_flint(matrix).solve(_to_flint(right)))


def _to_flint(matrix: Array) -> Any:
    return flint.fmpq_mat(*matrix.shape, matrix.ravel().tolist())


def _from_flint(matrix: Any) -> Array:
    return np.fromiter(matrix.entries(), object).reshape(matrix.nrows(), matrix.ncols())
