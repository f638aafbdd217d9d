"""A coefficient that carries its error through arithmetic, and what can be said of its sign."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import sympy as sp

from symplateau.manifold.solution import CERTAIN
from symplateau.series.conditions import Conditions
from symplateau.series.signs import NEGATIVE, POSITIVE, UNKNOWN, ZERO, Signs, guarded, is_long

# The share of an error bar that rounding alone can fill. A larger number may be real, so it is never 0.
ROUNDING = 1 / 20
# Operations. On a longer product of polynomials and roots, `simplify` takes seconds and gains little.
MAX_REWRITTEN = 30


@dataclass(frozen=True)
class Measured:
    """A complex number whose parts are floats or SymPy expressions. The error of an exact one is 0."""

    real: Any = 0
    imag: Any = 0
    error: float = 0.0

    @property
    def is_number(self) -> bool:
        """Whether the real part is free of symbols."""
        return bool(getattr(self.real, "is_number", True))

    def __complex__(self) -> complex:
        return complex(float(self.real), float(self.imag))

    def __add__(self, other: Measured) -> Measured:
        return Measured(self.real + other.real, self.imag + other.imag, self.error + other.error)

    def __sub__(self, other: Measured) -> Measured:
        return self + other * -1

    def __mul__(self, other: Any) -> Measured:
        if not isinstance(other, Measured):
            other = Measured(other)
        error = self.error * other.error
        error += sum(a.error * abs(complex(b)) for a, b in ((self, other), (other, self)) if a.error)
        real = self.real * other.real - self.imag * other.imag
        return Measured(real, self.real * other.imag + self.imag * other.real, error)

    def __truediv__(self, other: Measured) -> Measured:
        """By a real number."""
        inverse = 1 / other.real
        return self * Measured(inverse, error=other.error and other.error * float(inverse) * float(inverse))

    @property
    def re(self) -> Measured:
        return Measured(self.real, error=self.error)

    @property
    def im(self) -> Measured:
        return Measured(self.imag, error=self.error)

    def conjugate(self) -> Measured:
        return Measured(self.real, -self.imag, self.error)

    def sqrt(self) -> Measured:
        """Of a positive number."""
        root = sp.sqrt(_shortened(self.real))
        return Measured(root, error=self.error and self.error / float(root))

    def expression(self) -> sp.Expr:
        """In a short form, with a part that is only rounding as 0."""
        real, imag = (
            sp.S.Zero if self.error and abs(part) <= ROUNDING * self.error else _shortened(part)
            for part in (self.real, self.imag)
        )
        return real + sp.I * imag if imag is not sp.S.Zero else real


def _shortened(value: Any) -> sp.Expr:
    value = sp.sympify(value or 0, strict=True) if isinstance(value, int | float) else value
    if value.is_Number or is_long(value):
        return value
    if value.has(sp.Float):
        return value.evalf()
    factored = guarded(sp.factor, value)
    if factored.free_symbols and not factored.has(sp.Function) and sp.count_ops(factored) > MAX_REWRITTEN:
        return factored
    return min(factored, guarded(sp.simplify, value), key=sp.count_ops)


class SignTests:
    """Signs of real coefficients. One that depends on symbols is `assumed` to be nonzero."""

    def __init__(self, conditions: Conditions) -> None:
        self.conditions, self.assumed = conditions, list[Any]()
        self.read: list[sp.Expr] = []  # the exact coefficients whose signs were asked for

    def possible(self, number: Measured) -> Signs:
        if not number.error:
            self.read.append(number.re.expression())
            return self.conditions.signs(self.read[-1])
        size = abs(float(number.real))
        if size < CERTAIN * number.error:
            return ZERO if size <= ROUNDING * number.error else UNKNOWN
        return POSITIVE if number.real > 0 else NEGATIVE

    def nonzero(self, number: Measured) -> bool | None:
        """None for a float that is more than rounding, but not clear of its error."""
        signs = self.possible(number)
        if signs == ZERO or 0 not in signs:
            return signs != ZERO
        if number.is_number:
            return None
        self.assumed += sp.And.make_args(self.where(number, POSITIVE | NEGATIVE))
        return True

    def sign(self, *factors: Measured) -> int:
        """Of a product of numbers that were found `nonzero`; 0 if it is unknown."""
        product = Measured(1)
        for factor in factors:  # in units of their errors, floats neither underflow nor overflow
            product *= factor * (1 / factor.error) if factor.error else factor
        signs = self.possible(product) - ZERO
        return min(signs) if len(signs) == 1 else 0

    def where(self, number: Measured, wanted: Signs) -> Any:
        return self.conditions.where(number.re.expression(), wanted)


def all_of(*answers: bool | None) -> bool | None:
    """`all`, where None stands for an unknown answer."""
    return False if False in answers else None if None in answers else True
