"""Signs of constants under inequalities.

An inequality that is linear in a symbol is built into that symbol: under c > d, c becomes d + p with p
positive. Any other is kept as a fact, and settles the factors that are multiples of it.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import sympy as sp

from symplateau.errors import InputError
from symplateau.series.signs import (
    NEGATIVE,
    POSITIVE,
    UNKNOWN,
    ZERO,
    Signs,
    guarded,
    is_long,
    possible_signs,
    product_signs,
)

RELATIONS = {
    POSITIVE: sp.Gt,
    NEGATIVE: sp.Lt,
    ZERO: sp.Eq,
    POSITIVE | ZERO: sp.Ge,
    NEGATIVE | ZERO: sp.Le,
    POSITIVE | NEGATIVE: sp.Ne,
}
_SIGNS = {relation: signs for signs, relation in RELATIONS.items()}


class Conditions:
    """Inequalities among real constants."""

    def __init__(self, relations: Iterable[Any] = ()) -> None:
        self.relations = tuple(relations)
        self._values: dict[sp.Symbol, sp.Expr] = {}
        self._facts: list[tuple[sp.Expr, Signs]] = []
        for relation in sorted(self.relations, key=lambda r: len(r.free_symbols)):  # bounds first
            difference, signs = relation.lhs - relation.rhs, _SIGNS[type(relation)]
            if not self.signs(difference) & signs:
                raise InputError(f"`assume` contradicts itself or the symbols' own signs, at {relation}.")
            self._facts.append((difference, signs))
            if len(signs - ZERO) == 1:
                self._build_in(difference * min(signs - ZERO), strict=0 not in signs)

    def _build_in(self, expression: sp.Expr, strict: bool) -> None:
        """Substitute for one symbol, so that the expression is positive. The range covered never shrinks."""
        top, bottom = sp.together(expression.xreplace(self._values)).as_numer_denom()
        if possible_signs(bottom) != POSITIVE or possible_signs(top) == POSITIVE:
            return
        gap = sp.Dummy(positive=True) if strict else sp.Dummy(nonnegative=True)
        options = []
        for symbol in sorted(top.free_symbols, key=sp.default_sort_key):
            slope = top.diff(symbol)
            side = UNKNOWN if slope.has(symbol) else possible_signs(slope)
            if side not in (POSITIVE, NEGATIVE):
                continue
            bound, direction = -top.xreplace({symbol: 0}) / slope, min(side)
            if (direction * symbol).is_negative:  # between the bound and zero
                options.append((1, symbol, bound / (1 + gap)))
            else:
                keeps_sign = not (symbol.is_nonnegative or symbol.is_nonpositive) or (
                    -1 not in possible_signs(bound * direction) and (direction * symbol).is_nonnegative
                )
                options.append((0 if keeps_sign else 2, symbol, bound + direction * gap))
        if options:
            _, symbol, value = min(options, key=lambda option: option[0])
            self._values = {old: new.xreplace({symbol: value}) for old, new in self._values.items()}
            self._values.setdefault(symbol, value)

    def signs(self, expression: sp.Expr) -> Signs:
        """The signs that the expression may have, where its denominators do not vanish."""
        signs = possible_signs(expression)
        if len(signs) > 1:
            signs &= product_signs(*(known for _, known in self._factors(expression)))
        return signs

    def _factors(self, expression: sp.Expr) -> list[tuple[sp.Expr, Signs]]:
        """Factors whose product has the expression's sign, each with its possible signs."""
        factors = []
        for factor in sp.Mul.make_args(expression if is_long(expression) else guarded(sp.factor, expression)):
            base, power = factor.args if factor.is_Pow and factor.exp.is_Integer else (factor, 1)
            signs = possible_signs(base)
            if len(signs) > 1 and self._values and not is_long(base):
                signs &= possible_signs(base.xreplace(self._values))
            for fact, known in self._facts if len(signs) > 1 and not is_long(base) else ():
                signs &= product_signs(
                    possible_signs(guarded(sp.cancel, base / fact)), known | self._pole(base, fact)
                )
            signs = signs - ZERO if power < 0 else signs
            factors.append((base, signs) if power % 2 else (base**2, product_signs(signs, signs) - NEGATIVE))
        return factors

    @staticmethod
    def _pole(base: sp.Expr, fact: sp.Expr) -> Signs:
        """Where base/fact has a pole the fact vanishes, and then says nothing of the base."""
        return (
            frozenset()
            if 0 not in possible_signs(guarded(sp.cancel, base / fact).as_numer_denom()[1])
            else UNKNOWN
        )

    def sqrt(self, square: sp.Expr) -> sp.Expr:
        """The root of a positive expression, with its square factors taken out."""
        if square.is_Rational or is_long(square):
            return sp.sqrt(square)
        square = sp.trigsimp(square) if square.has(sp.cos, sp.sin) else square
        if square.is_number:
            return sp.sqrtdenest(sp.sqrt(sp.radsimp(square).expand()))
        outside, inside = sp.S.One, sp.S.One
        for factor in sp.Mul.make_args(guarded(sp.factor, square)):
            base, power = factor.args if factor.is_Pow and factor.exp.is_Integer else (factor, 1)
            signs, half = self.signs(base) - ZERO, int(power / 2)
            outside *= (
                (base * min(signs) if len(signs) == 1 else abs(base) if half % 2 else base) ** half
                if half
                else 1
            )
            inside *= base ** (power - 2 * half)
        return outside * sp.sqrt(inside)

    def reduce(self, condition: Any) -> Any:
        """A Boolean combination of relations, with each as short as can be found."""
        relations = condition.atoms(sp.core.relational.Relational)
        return condition.xreplace({r: self.where(r.lhs - r.rhs, _SIGNS[type(r)]) for r in relations})

    def where(self, expression: sp.Expr, wanted: Signs) -> Any:
        """The condition, as short as can be found, under which the expression has one of these signs."""
        possible = self.signs(expression)
        if possible <= wanted or not possible & wanted:
            return sp.true if possible <= wanted else sp.false
        wanted = POSITIVE | NEGATIVE if possible - wanted == ZERO else wanted & possible
        factors = self._factors(expression)
        wanted = product_signs(wanted, *(signs for _, signs in factors if len(signs) == 1))
        unknown = [(factor, signs) for factor, signs in factors if len(signs) > 1]
        if wanted in (ZERO, POSITIVE | NEGATIVE):
            roots = [f.base if f.is_Pow and f.exp == 2 else f for f, signs in unknown if 0 in signs]
            return (sp.Or if wanted == ZERO else sp.And)(*(_solved(root, wanted) for root in roots))
        return _solved(sp.Mul(*(factor for factor, _ in unknown)), wanted)


def _solved(expression: sp.Expr, signs: Signs) -> Any:
    """The relation, with a symbol alone on its left if it is a linear term."""
    for symbol in [] if is_long(expression) else sorted(expression.free_symbols, key=sp.default_sort_key):
        slope = expression.diff(symbol)
        if slope.is_number and slope.is_nonzero:
            relation = RELATIONS[product_signs(signs, possible_signs(slope))]
            return relation(symbol, -expression.xreplace({symbol: 0}) / slope, evaluate=False)
    return RELATIONS[signs](expression, 0, evaluate=False)


NO_CONDITIONS = Conditions()
