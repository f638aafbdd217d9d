"""Exact complex coefficients a + b·iω, where ω² is in the real domain and ω itself need not be."""

from __future__ import annotations

from typing import Any

import numpy as np
import sympy as sp

from symplateau.series.domains import Domain
from symplateau.validation import Array


class Complex:
    """a + b·iω, with `square` = ω². It mixes with elements of the real domain."""

    __slots__ = ("a", "b", "square")

    def __init__(self, a: Any, b: Any, square: Any) -> None:
        self.a, self.b, self.square = a, b, square

    def __bool__(self) -> bool:
        return bool(self.a or self.b)

    def __neg__(self) -> Complex:
        return Complex(-self.a, -self.b, self.square)

    def __add__(self, other: Any) -> Complex:
        if type(other) is Complex:
            return Complex(self.a + other.a, self.b + other.b, self.square)
        return Complex(self.a + other, self.b, self.square) if other else self

    __radd__ = __add__

    def __sub__(self, other: Any) -> Complex:
        return self + -other

    def __rsub__(self, other: Any) -> Complex:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        a, b = self.a, self.b
        if type(other) is Complex:
            return Complex(a * other.a - b * other.b * self.square, a * other.b + b * other.a, self.square)
        return Complex(a * other, b * other, self.square) if other else 0

    __rmul__ = __mul__


def conjugate(element: Any) -> Any:
    """Of an element of any domain."""
    if isinstance(element, Complex):
        return Complex(element.a, -element.b, element.square)
    return element.conjugate() if hasattr(element, "imag") else element


def real_part(element: Any) -> Any:
    """Of an element of any domain."""
    return element.a if isinstance(element, Complex) else getattr(element, "real", element)


class Complexes(Domain):
    """An exact real domain with iω adjoined, for a positive `square` = ω² whose root is `frequency`."""

    def __init__(self, reals: Any, square: Any, frequency: sp.Expr) -> None:
        self.frequency = frequency
        self.reals, self.unit, self.cost = reals, Complex(0, 1, square), 4 * reals.cost
        self.packs = reals.packs

    def pack(self, values: list[Any]) -> Complex:
        a = [x.a if type(x) is Complex else x for x in values]
        b = [x.b if type(x) is Complex else 0 for x in values]
        return Complex(self.reals.pack(a), self.reals.pack(b), self.unit.square)

    def unpack(self, polynomial: Complex, length: int) -> list[Any]:
        a, b = (self.reals.unpack(part, length) for part in (polynomial.a, polynomial.b))
        return [Complex(x, y, polynomial.square) if y else x for x, y in zip(a, b, strict=True)]

    def convert(self, constant: sp.Expr) -> Any:
        return self.reals.convert(constant)

    def to_sympy(self, element: Any) -> sp.Expr:
        if not isinstance(element, Complex):
            return self.reals.to_sympy(element)
        real, imaginary = map(self.reals.to_sympy, (element.a, element.b))
        imaginary = imaginary if self.frequency is sp.S.One else imaginary * self.frequency
        if real.is_Rational and imaginary.is_Rational and imaginary.p:
            imaginary = sp.I if imaginary is sp.S.One else assembled(sp.Mul, imaginary, sp.I)
            return assembled(sp.Add, real, imaginary) if real.p else imaginary
        return real + (imaginary.expand() if imaginary.is_number and imaginary.is_Mul else imaginary) * sp.I

    def size(self, element: Any) -> Any:
        return max(map(self.reals.size, _parts(element)))

    def length(self, element: Any) -> int:
        return sum(map(self.reals.length, _parts(element)))

    def weight(self, elements: Array) -> float:
        return self.reals.weight(np.array([real_part(element) for element in elements.flat], object))

    def inverse(self, element: Any) -> Any:
        if not isinstance(element, Complex):
            return self.reals.inverse(element)
        a, b = element.a, element.b
        return conjugate(element) * self.reals.inverse(a * a + b * b * element.square)


def assembled(kind: type, *arguments: sp.Expr) -> sp.Expr:
    """A sum, product or power with nothing to simplify, from arguments that are in SymPy's order."""
    expression = sp.Expr.__new__(kind, *arguments)
    expression.is_commutative = True
    return expression


def _parts(element: Any) -> tuple[Any, ...]:
    return (element.a, element.b) if isinstance(element, Complex) else (element,)
