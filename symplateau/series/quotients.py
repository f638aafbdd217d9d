"""Exact coefficients with symbols and irrational constants: quotients of FLINT polynomials.

Algebraic numbers are polynomials in one primitive element θ, reduced by its minimal polynomial. Every
other constant (a symbol, π, sin 1) is an indeterminate. Identities among those, such as sin² + cos² = 1,
are not used in arithmetic, which is right without them, but only to recognize zeros and shorten results.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import flint
import numpy as np
import sympy as sp
from sympy.utilities.iterables import strongly_connected_components

from symplateau.errors import AssumptionError
from symplateau.series.domains import PRECISION_LOCK, Domain
from symplateau.series.rationals import Rationals
from symplateau.series.signs import at_generic_point, is_zero
from symplateau.validation import Array

MAX_MULTIPLE = 40  # exp(p/q) with a larger p is an indeterminate of its own, and not a power of exp(1/q)
SAMPLE_DIGITS = 60  # the terms of a long polynomial can cancel to dozens of digits
MAX_DEGREE = 16  # of the primitive element; past it, that is slow, and algebraic numbers are indeterminates


def exact_domain(constants: Iterable[sp.Expr]) -> Rationals | Quotients:
    """The simplest exact domain that holds all the constants."""
    atoms = {atom for constant in constants for atom in _atoms(constant)}
    return Quotients(sorted(atoms, key=sp.default_sort_key)) if atoms else Rationals()


def holds(domain: Domain, constants: Iterable[sp.Expr]) -> bool:
    """Whether an exact domain has all these constants."""
    known = domain.atoms if isinstance(domain, Quotients) else ()
    return all(atom in known for constant in constants for atom in _atoms(constant))


def _as_power(constant: sp.Expr) -> tuple[sp.Expr, int]:
    """A base and an integer exponent: a^(3/2) is (√a, 3), and exp(-2a) is (exp(a), -2)."""
    base, exponent = constant.as_base_exp()
    multiple = exponent.as_coeff_Mul(rational=True)[0].p
    whole = multiple == 1 or (abs(multiple) > MAX_MULTIPLE and not exponent.is_Integer)
    return (constant, 1) if whole else (base ** (exponent / multiple), multiple)


def _atoms(constant: sp.Expr) -> Iterator[sp.Expr]:
    if constant.is_Add or constant.is_Mul:
        for argument in constant.args:
            yield from _atoms(argument)
    elif not constant.is_Rational:
        base, exponent = _as_power(constant)
        yield from [base] if exponent == 1 else _atoms(base)


class Quotient:
    """top / bottom in lowest terms. The bottom is monic and free of θ."""

    __slots__ = ("bottom", "field", "top")

    def __init__(self, top: Any, bottom: Any, field: Quotients) -> None:
        self.top, self.bottom, self.field = top, bottom, field

    def __bool__(self) -> bool:
        return not self.top.is_zero()

    def __neg__(self) -> Quotient:
        return Quotient(-self.top, self.bottom, self.field)

    def __add__(self, other: Any) -> Any:
        if not other or not self:
            return self or other
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        other = self.field.element(other)
        common = self.bottom.gcd(other.bottom)
        mine, theirs = self.bottom / common, other.bottom / common
        top = self.top * theirs + other.top * mine
        shared = top.gcd(common)
        return Quotient(top / shared, mine * (other.bottom / shared), self.field)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __mul__(self, other: Any) -> Any:
        if not other or not self:
            return 0
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        if not isinstance(other, Quotient):
            return Quotient(self.top * other, self.bottom, self.field)
        top, bottom = self.top * other.top, self.bottom * other.bottom
        if self.field.relation is not None:
            return self.field.lowest_terms(top % self.field.relation, bottom)
        shared = self.top.gcd(other.bottom) * other.top.gcd(self.bottom)
        return Quotient(top / shared, bottom / shared, self.field)

    __rmul__ = __mul__

    def __rtruediv__(self, other: Any) -> Any:
        return self.field.inverse(self) * other


_OPERANDS = (Quotient, int, flint.fmpq)


class Quotients(Domain):
    """The field that the `atoms` generate over the rationals."""

    cost = 2.0

    def __init__(self, atoms: list[sp.Expr]) -> None:
        self.atoms = atoms
        radicals = [atom for atom in atoms if atom.is_number and atom.is_algebraic]
        degrees = (sp.minimal_polynomial(atom, polys=True).degree() for atom in radicals)
        radicals = radicals if math.prod(degrees) <= MAX_DEGREE else []
        others = [atom for atom in atoms if atom not in radicals]
        # The last generator is the variable of a polynomial that is to be factored.
        self.ring = flint.fmpq_mpoly_ctx.get(("t", 2 + len(others)), "lex")
        self.one = self.ring.constant(1)
        self.theta, *indeterminates, self._variable = self.ring.gens()
        self._atoms = dict(zip(others, indeterminates, strict=True))
        self._values = [sp.S.One, *others]
        self._may_hide_zeros = not all(atom.is_Symbol for atom in others)
        self.relation: Any = None
        if radicals:
            minimal, weights, forms = sp.primitive_element(radicals, sp.Dummy(), ex=True, polys=True)
            self.relation = self._in_theta(minimal.all_coeffs())
            self._values[0] = sp.Add(*map(operator.mul, weights, radicals))
            self._atoms.update(zip(radicals, map(self._in_theta, forms), strict=True))

    def _in_theta(self, coefficients: list[Any]) -> Any:
        rationals = [flint.fmpq(int(c.numerator), int(c.denominator)) for c in coefficients]
        return functools.reduce(lambda total, c: total * self.theta + c, rationals, self.one * 0)

    def element(self, value: Any) -> Quotient:
        return value if isinstance(value, Quotient) else Quotient(self.one * value, self.one, self)

    def lowest_terms(self, top: Any, bottom: Any) -> Quotient:
        shared = top.gcd(bottom) * bottom.leading_coefficient()
        return Quotient(top / shared, bottom / shared, self)

    def inverse(self, element: Any) -> Any:
        element = self.element(element)
        if element.top.degrees()[0] <= 0:
            return self.lowest_terms(element.bottom, element.top)
        # Solve top · Σ x_j θ^j = 1, a linear system whose entries are free of θ.
        degree = int(self.relation.degrees()[0])
        matrix = np.zeros((degree, degree), object)
        for j in range(degree):
            for (i, *rest), value in (element.top * self.theta**j % self.relation).terms():
                matrix[int(i), j] += self.element(self.ring.term(value, (0, *rest)))
        solution = self.solve(matrix, np.eye(degree, 1, dtype=object))[:, 0]
        return sum(x * self.element(element.bottom * self.theta**j) for j, x in enumerate(solution))

    def convert(self, constant: sp.Expr) -> Quotient:
        if constant.is_Rational:
            return self.element(flint.fmpq(constant.p, constant.q))
        if constant.is_Add or constant.is_Mul:
            return self.element((sum if constant.is_Add else math.prod)(map(self.convert, constant.args)))
        base, exponent = _as_power(constant)
        if exponent == 1:
            return self.element(self._atoms[base])
        factor = self.convert(base) if exponent > 0 else self.inverse(self.convert(base))
        return self.element(math.prod([factor] * abs(exponent)))

    def to_sympy(self, element: Any) -> sp.Expr:
        if not self.size(element):
            return sp.S.Zero
        element = self._shortened(self.element(element))
        (above, tops), (below, bottoms) = element.top.factor(), element.bottom.factor()
        factors = [self._expression(f) ** int(k) for f, k in tops]
        factors += [self._expression(f) ** -int(k) for f, k in bottoms]
        return sp.Mul(_rational(above / below), *factors)

    @functools.cached_property
    def _squares(self) -> list[tuple[Any, Quotient]]:
        """The squares of sines and of square roots, each with its value in the other constants."""
        squares = []
        for atom in self._values[1:]:
            value = 1 - sp.cos(*atom.args) ** 2 if atom.func == sp.sin else atom**2
            if set(_atoms(value)) <= self._atoms.keys() - {atom}:
                squares.append((self._atoms[atom] ** 2, self.convert(value)))
        return squares

    def _shortened(self, element: Quotient) -> Quotient:
        """With all `_squares` replaced, if that saves terms."""
        other = element
        for square, value in self._squares:
            top, bottom = (self._replaced(part, square, value) for part in (other.top, other.bottom))
            other = self.element(top * self.inverse(bottom))
        return min(element, other, key=self.length)

    def _replaced(self, polynomial: Any, square: Any, value: Quotient) -> Any:
        quotient, remainder = divmod(polynomial, square)
        rest = 0 if quotient.is_zero() else value * self._replaced(quotient, square, value)
        return self.element(remainder) + rest

    def _expression(self, polynomial: Any) -> sp.Expr:
        terms = [
            sp.Mul(_rational(value), *(x ** int(k) for x, k in zip(self._values, powers, strict=False) if k))
            for powers, value in polynomial.terms()
        ]
        total = sp.Add(*terms)
        return total.expand() if polynomial.degrees()[0] > 0 else total

    @functools.cached_property
    def _sample(self) -> list[Any]:
        """Balls around the `_values` at a generic point; NaN if one has no accurate value there."""
        try:
            values = [
                x.evalf(SAMPLE_DIGITS, maxn=300, strict=True)
                for x in at_generic_point(sp.Tuple(*self._values))
            ]
            centers = [flint.acb(*map(str, x.as_real_imag())) for x in values]
        except (sp.PrecisionExhausted, ValueError):
            return [flint.acb(math.nan)] * len(self._values)
        return [x + abs(x) * flint.acb(*[flint.arb(0, 100 * 0.1**SAMPLE_DIGITS)] * 2) for x in centers]

    def _is_clearly_nonzero(self, polynomial: Any) -> bool:
        """Whether it is so at the `_sample`. This spares writing a long polynomial in SymPy."""
        with PRECISION_LOCK, flint.ctx.workdps(SAMPLE_DIGITS):
            terms = (math.prod(map(pow, self._sample, powers)) * c for powers, c in polynomial.terms())
            return bool(abs(sum(terms)) > 0)

    def size(self, element: Any) -> Any:
        """Short elements make the best pivots."""
        if not element:
            return 0
        element = self.element(element)
        if self._may_hide_zeros and not self._is_clearly_nonzero(element.top):
            numerator = self._expression(element.top)
            if (zero := is_zero(numerator)) is None:
                raise AssumptionError(
                    f"Cannot decide whether {numerator} is zero: it vanishes wherever it was tried, but "
                    "SymPy finds no identity. Simplify it in the field, or give its symbols values."
                )
            if zero:
                return 0
        return 1 + 1 / self.length(element)

    def length(self, element: Any) -> int:
        return len(element.top) + len(element.bottom) if isinstance(element, Quotient) else 1

    def evident_sign(self, element: Any) -> int:
        """1 or -1 if its terms are all of one sign and hold only positive constants, and otherwise 0."""
        element, sign = self.element(element), 1
        for part in (element.top, element.bottom):
            signs = {value > 0 for value in part.coeffs()}
            if len(signs) != 1 or not all(
                x.is_positive for x, k in zip(self._values, part.degrees(), strict=False) if k
            ):
                return 0
            sign *= 1 if True in signs else -1
        return sign

    def characteristic_factors(self, matrix: Array) -> list[Array]:
        """Monic factors of the characteristic polynomial. An identity among atoms may split them further."""
        graph = range(len(matrix)), list(zip(*(axis.tolist() for axis in np.nonzero(matrix)), strict=True))
        factors = []
        for block in strongly_connected_components(graph):
            coefficients = self.characteristic_polynomial(matrix[np.ix_(block, block)])
            variable = self.element(self._variable)
            polynomial = functools.reduce(lambda total, c: total * variable + c, coefficients)
            for factor, multiplicity in polynomial.top.factor()[1]:
                parts: list[Quotient] = []
                while not factor.is_zero():
                    factor, remainder = divmod(factor, self._variable)
                    parts.insert(0, self.element(remainder))
                if len(parts) > 1:
                    factors += [np.array(parts) * self.inverse(parts[0])] * multiplicity
        return factors

    def weight(self, elements: Array) -> float:
        return 1 + (sum(map(self.length, elements.flat)) / max(elements.size, 1) / 12) ** 1.3


_rational = Rationals().to_sympy
