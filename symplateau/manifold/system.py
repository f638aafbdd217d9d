"""A system at a point, in the one form that the solver reads."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import sympy as sp

from symplateau.errors import InputError, NonFiniteError
from symplateau.series.conditions import NO_CONDITIONS, Conditions


@dataclass(frozen=True)
class System:
    """Parameters are variables that do not move: `symbols`, `field` and `point` end with them."""

    names: tuple[sp.Expr, ...]  # as the user wrote them, such as x(t)
    symbols: tuple[sp.Symbol, ...]
    size: int  # the number of variables
    field: tuple[sp.Expr, ...]
    point: tuple[sp.Expr, ...]
    discrete: bool = False
    over: tuple[sp.Expr, ...] | None = None  # names
    # The coordinates on offer, where they are not plain displacements: for each name, the function of
    # `symbols` that it stands for, and its value on the branch of equilibria.
    chart: tuple[tuple[sp.Expr, sp.Expr, sp.Expr], ...] = ()
    # Along a curve of equilibria: the index of each variable that gives the position. `point` has a constant
    # there.
    positions: tuple[int, ...] = ()
    divisor: tuple[int, ...] = ()  # the powers of the parameters that the field was multiplied by
    conditions: Conditions = NO_CONDITIONS
    declared: frozenset[sp.Symbol] = frozenset()  # the constants that `assume` mentions

    @property
    def outputs(self) -> list[sp.Expr]:
        """What the tape computes."""
        return [*self.field, *(function - origin for _, function, origin in self.chart)]

    def replaced(self, values: Mapping[Any, sp.Expr]) -> System:
        """With values for some of its constants."""
        field, point = (tuple(e.xreplace(values) for e in part) for part in (self.field, self.point))
        chart = tuple((name, f.xreplace(values), origin.xreplace(values)) for name, f, origin in self.chart)
        conditions = conditions_of([relation.xreplace(values) for relation in self.conditions.relations])
        return replace(self, field=field, point=point, chart=chart, conditions=conditions)

    def with_exact_numbers(self) -> tuple[System, bool]:
        """With each float as the number that it stands for, and whether all of those are certain."""
        meant = {x: exact_value(x) for e in (*self.outputs, *self.point) for x in e.atoms(sp.Float)}
        exact = self.replaced({x: value for x, (value, _) in meant.items()}) if meant else self
        return exact, all(sure for _, sure in meant.values())

    def nudged(self) -> System:
        """As `with_exact_numbers`, but with each uncertain float moved by some hundred roundings."""
        floats, generator = sorted(sp.Tuple(*self.outputs, *self.point).atoms(sp.Float)), random.Random(0)
        values = {}
        for x in floats:
            value, sure = exact_value(x)
            values[x] = value if sure else value * (1 + sp.Rational(generator.randint(200, 900), 2**x._prec))
        return self.replaced(values)

    def shown(self, constant: Any) -> Any:
        """A constant in the user's names."""
        return constant.xreplace({self.point[i]: self.names[i] for i in self.positions})


def require_real(constants: Iterable[sp.Expr], name: str) -> None:
    for constant in constants:
        if constant.is_Rational or constant.is_Float:
            continue
        if constant.has(sp.nan, sp.zoo, sp.oo, -sp.oo):
            raise NonFiniteError(f"`{name}` must be finite, but holds NaN or inf.")
        if constant.has(sp.I) or constant.is_extended_real is False:
            raise InputError(
                f"`{name}` must be real, but holds {constant}. Write real and imaginary parts apart."
            )


def exact_value(number: sp.Float) -> tuple[sp.Expr, bool]:
    """The fraction or multiple of π that a float stands for, and whether it is short, so surely meant."""
    exact = Fraction(*sp.Rational(number).as_numer_denom())
    decimal = Fraction(str(sp.Float(number, 12)))
    turns = sp.pi * sp.Rational(number / sp.pi.evalf()).limit_denominator(12) if abs(exact) < 100 else 0
    for guess in (sp.Rational(decimal), turns, sp.Rational(exact.limit_denominator(10**6))):
        if abs(guess - sp.Rational(exact)) <= sp.Rational(abs(exact) / 2 ** (number._prec - 2)):
            return guess, True
    return sp.Rational(number), False


def conditions_of(relations: list[Any]) -> Conditions:
    if sp.false in relations:
        raise InputError("The values contradict `assume`.")
    return (
        Conditions(relation for relation in relations if relation.is_Relational)
        if relations
        else NO_CONDITIONS
    )
