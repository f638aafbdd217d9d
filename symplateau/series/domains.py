"""The kinds of number that the package computes in. A computation names its domain; none is guessed.

Networks import this module, so it loads SymPy and mpmath only when a method needs them.
"""

from __future__ import annotations

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from symplateau.errors import InputError
from symplateau.validation import Array

if TYPE_CHECKING:
    import sympy as sp

# FLINT has one precision for the whole process, and SymPy's `evalf` sets mpmath's, so threads take turns.
PRECISION_LOCK = threading.RLock()


class Domain(ABC):
    """A field of coefficients. Arrays of its elements may also hold plain integers."""

    dtype: type = object
    exact = True
    cost = 1.0  # of one multiplication, in microseconds, roughly
    packs = False  # whether it has `pack` and `unpack`, for lists as polynomials that multiply quickly
    target = "mpmath"  # what `codegen` prints for, where kernels are to run in this domain

    @abstractmethod
    def convert(self, constant: sp.Expr) -> Any:
        """A real SymPy constant as an element."""

    @abstractmethod
    def to_sympy(self, element: Any) -> sp.Expr:
        """An element as a SymPy expression."""

    def size(self, element: Any) -> Any:
        """How good a pivot the element is; 0 if it is zero."""
        return int(bool(element))

    def weight(self, elements: Array) -> float:
        """By what factor arithmetic on elements like these is slower than `cost`."""
        return 1.0

    def length(self, element: Any) -> int:
        """Roughly how many numbers it takes to write the element out."""
        return 1

    def array(self, constants: Iterable[sp.Expr]) -> Array:
        return np.array([self.convert(constant) for constant in constants], self.dtype)

    def from_floats(self, values: Any) -> Array:
        """An array of floats as elements, without rounding."""
        import sympy as sp

        return self.array(map(sp.Rational, np.ravel(values).tolist())).reshape(np.shape(values))

    def load(self, source: str) -> ModuleType:
        """Source that was generated for `target`, as a module that computes in this domain."""
        from symplateau.codegen.kernel import load

        return load(source)

    def to_floats(self, elements: Array) -> Array:
        values = [self.to_sympy(x) for x in elements.flat]
        if free := [value for value in values if not value.is_number]:
            raise InputError(
                f"Numerical results need numbers, but a coefficient is {free[0]}. Give its symbols values in "
                "the field, and compute the manifold again."
            )
        return np.array([float(value) for value in values]).reshape(elements.shape)

    def log_magnitude(self, element: Any) -> float:
        """log |element|, at a generic value of its symbols; -inf if it has none."""
        import sympy as sp

        from symplateau.series.signs import at_generic_point

        value = at_generic_point(self.to_sympy(element)).evalf(15)
        return float(sp.log(abs(value))) if value.is_number and value else -math.inf

    def inverse(self, element: Any) -> Any:
        import sympy as sp

        return self.convert(sp.S.One) / element

    def matmul(self, left: Array, right: Array) -> Array:
        result: Array = np.zeros((len(left), right.shape[1]), self.dtype)
        for i, j in zip(*np.nonzero(left), strict=True):
            result[i] += right[j] * left[i, j]
        return result

    def solve(self, matrix: Array, right: Array) -> Array:
        """matrix⁻¹ right, by elimination that passes over zeros. Raises ZeroDivisionError if singular."""
        n, rows = len(matrix), np.hstack([matrix, right])
        for j in range(n):
            below = (np.flatnonzero(rows[j:, j]) + j).tolist()
            size, pivot = max(((self.size(rows[i, j]), i) for i in below), default=(0, j))
            if not size:
                raise ZeroDivisionError("The matrix is singular.")
            if pivot != j:
                rows[[j, pivot]] = rows[[pivot, j]]
            used = np.flatnonzero(rows[j, j:]) + j
            rows[j, used] *= self.inverse(rows[j, j])
            for i in np.flatnonzero(rows[j + 1 :, j]) + j + 1:
                rows[i, used] -= rows[j, used] * rows[i, j]
        for j in reversed(range(n)):
            for i in np.flatnonzero(rows[:j, j]):
                rows[i, n:] -= rows[j, n:] * rows[i, j]
        return rows[:, n:]

    def characteristic_polynomial(self, matrix: Array) -> Array:
        """Its coefficients, highest power first, by the Faddeev-LeVerrier recursion."""
        coefficients, power = [1], matrix.copy()
        for k in range(1, len(matrix) + 1):
            coefficients.append(-power.trace() * self.inverse(k))
            power[np.diag_indices(len(matrix))] += coefficients[-1]
            if k < len(matrix):
                power = self.matmul(matrix, power)
        return np.array(coefficients, object)


class Floats(Domain):
    """Float64. Arrays may also be complex."""

    dtype, exact, cost, target = float, False, 0.02, "numpy"
    digits = working_digits = 15

    def convert(self, constant: sp.Expr) -> float:
        return float(constant)

    def to_sympy(self, element: Any) -> sp.Expr:
        import sympy as sp

        real = sp.Float(float(element.real))
        return _complex(real, sp.Float(float(element.imag))) if element.imag else real

    def from_floats(self, values: Any) -> Array:
        return np.asarray(values, float)

    def size(self, element: Any) -> Any:
        return abs(element)

    def to_floats(self, elements: Array) -> Array:
        return elements

    def log_magnitude(self, element: Any) -> float:
        return math.log(abs(element))

    def inverse(self, element: Any) -> Any:
        return 1 / np.asarray(element)[()]

    def matmul(self, left: Array, right: Array) -> Array:
        return left @ right

    def solve(self, matrix: Array, right: Array) -> Array:
        try:
            return np.linalg.solve(matrix, right)
        except np.linalg.LinAlgError:
            raise ZeroDivisionError("The matrix is singular.") from None


FLOATS = Floats()


class Multiprecision(Domain):
    """mpmath floats with guard digits, in a context of their own, so that no global setting changes.

    mpmath's functions change their context's precision as they work, so threads cannot share one.
    """

    exact, cost = False, 3.0

    def __init__(self, digits: int, guard: int = 20) -> None:
        import mpmath

        self.digits, self.working_digits = digits, digits + guard
        self.context = mpmath.MPContext()
        self.context.dps = self.working_digits
        self._modules: dict[str, ModuleType] = {}

    def convert(self, constant: sp.Expr) -> Any:
        return self.context.mpf(constant.evalf(self.working_digits))

    def to_sympy(self, element: Any) -> sp.Expr:
        import sympy as sp

        return _complex(*(sp.Float(part, self.digits) for part in self.context.mpc(element)._mpc_))

    def from_floats(self, values: Any) -> Array:
        return np.vectorize(self.context.mpf, otypes=[object])(values)

    def load(self, source: str) -> ModuleType:
        if source not in self._modules:
            module = super().load(source)
            vars(module)["mpmath"] = self.context  # generated code reaches mpmath through this name alone
            self._modules[source] = module
        return self._modules[source]

    def size(self, element: Any) -> Any:
        return abs(element)

    def weight(self, elements: Array) -> float:
        return 1 + (self.working_digits / 400) ** 1.6

    def characteristic_polynomial(self, matrix: Array) -> Array:
        from symplateau.series.rationals import exact_matrix

        coefficients = exact_matrix(matrix).charpoly().coeffs()[::-1]
        return np.array([self.context.mpf(int(c.p)) / int(c.q) for c in coefficients])


def _complex(real: sp.Expr, imaginary: sp.Expr) -> sp.Expr:
    import sympy as sp

    if not imaginary:
        return real
    term = sp.Mul(imaginary, sp.I, evaluate=False)  # there is nothing to simplify, and trying is slow
    return sp.Add(real, term, evaluate=False) if real else term
