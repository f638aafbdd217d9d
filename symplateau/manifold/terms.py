"""Tables of coefficients as SymPy numbers, polynomials and text."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy as sp

from symplateau.manifold.solution import Reduction, Solution

MAX_SHOWN = 400  # numbers in a printed summary

Powers = tuple[int, ...]
Column = dict[Powers, sp.Expr]
_first = operator.itemgetter(0)
_canonical = functools.cmp_to_key(sp.Basic.compare)


class Terms:
    """The columns of a solution, each converted when it is first read. It pickles as SymPy numbers.

    `convert` takes the domain's place in converting a coefficient, given its powers and its column.
    """

    def __init__(
        self,
        reduction: Reduction,
        solution: Solution,
        convert: Callable[[Any, Powers, int], sp.Expr] | None = None,
    ) -> None:
        self._reduction, self._solution, self._convert = reduction, solution, convert
        self._columns: dict[int, Column] = {}
        self._errors: dict[int, dict[Powers, float]] = {}
        self.count, linear = solution.values.shape[1], reduction.engine.linear
        # Along a curve the position is in the coefficients, so its own powers are left out.
        positions = [linear.center.index(i) for i in reduction.system.positions]
        self._rows = ~solution.basis.exponents[:, positions].any(axis=1)
        degrees = solution.basis.exponents[solution.unresolved.any(axis=1)].sum(axis=1)
        self.first_unresolved = int(degrees.min()) if len(degrees) else None

    def _powers(self, table: Any, column: int) -> list[tuple[Powers, Any]]:
        (rows,) = (table[:, column].astype(bool) & self._rows).nonzero()
        exponents, divisor = self._solution.basis.exponents[rows], self._reduction.system.divisor
        if divisor and column >= self._solution.size:  # back to the user's time
            exponents[:, -len(divisor) :] -= divisor
        return list(zip(map(tuple, exponents.tolist()), table[rows, column], strict=True))

    def __getitem__(self, column: int) -> Column:
        if column not in self._columns:
            terms, to_sympy = {}, self._solution.domain.to_sympy
            for powers, element in self._powers(self._solution.values, column):
                value = self._convert(element, powers, column) if self._convert else to_sympy(element)
                if value is not sp.S.Zero:
                    terms[powers] = shown(value, self._reduction)
            self._columns[column] = terms
        return self._columns[column]

    def errors(self, column: int) -> dict[Powers, float]:
        if column not in self._errors:
            self._errors[column] = {
                powers: float(e) for powers, e in self._powers(self._solution.errors, column)
            }
        return self._errors[column]

    @functools.cached_property
    def _lengths(self) -> list[int]:
        length = self._solution.domain.length
        return [
            sum(map(length, column[column.astype(bool)])) for column in self._solution.values[self._rows].T
        ]

    def fits(self, columns: Iterable[int]) -> bool:
        """Whether these columns can be printed.

        It is judged before they are converted, which is what takes long.
        """
        return sum(self._lengths[j] for j in columns) <= MAX_SHOWN

    def warnings(self) -> list[str]:
        if self.first_unresolved is None:
            return []
        return [
            f"From degree {self.first_unresolved} on, some terms are lost in rounding: see `errors`, or "
            "give exact numbers."
        ]

    def __getstate__(self) -> dict[str, Any]:
        return {
            "_columns": {j: self[j] for j in range(self.count)},
            "_errors": {j: self.errors(j) for j in range(self.count)},
            **{name: getattr(self, name) for name in ("count", "_lengths", "first_unresolved")},
        }


def shown(value: sp.Expr, reduction: Reduction) -> sp.Expr:
    """An exact constant as the user should see it."""
    value = reduction.system.shown(value) if reduction.system.positions else value
    return value.evalf() if reduction.as_floats else value


class Polynomials:
    """Writes columns of terms in the given coordinates.

    Numbers times powers of symbols have nothing to simplify. They are put in SymPy's order directly, since
    its constructors would take longer than solving for them did.
    """

    def __init__(self, coordinates: Sequence[sp.Expr]) -> None:
        self.coordinates = coordinates
        self._plain = all(type(x) is sp.Symbol for x in coordinates)
        self._powers: list[dict[int, sp.Expr]] = [{1: x} for x in coordinates]
        self._order = sorted(range(len(coordinates)), key=lambda j: _canonical(coordinates[j]))

    def _power(self, j: int, k: int) -> sp.Expr:
        x = self.coordinates[j]
        self._powers[j][k] = power = _assembled(sp.Pow, x, sp.Integer(k)) if self._plain else x**k
        return power

    def term(self, powers: Powers, coefficient: sp.Expr) -> sp.Expr:
        symbols, raised = list[sp.Expr](), list[sp.Expr]()
        for j in self._order:
            if k := powers[j]:
                power = self._powers[j].get(k)
                (symbols if k == 1 else raised).append(self._power(j, k) if power is None else power)
        if not (self._plain and coefficient.is_Number):
            return sp.Mul(coefficient, *symbols, *raised)
        factors = [*symbols, *raised] if coefficient is sp.S.One else [coefficient, *symbols, *raised]
        return _assembled(sp.Mul, *factors) if len(factors) > 1 else factors[0] if factors else coefficient

    def expression(self, column: Column, constant: sp.Expr = sp.S.Zero) -> sp.Expr:
        terms = [self.term(powers, value) for powers, value in column.items()]
        numeric = self._plain and constant.is_Number and all(value.is_Number for value in column.values())
        if not numeric or len(terms) < 2 or not all(map(any, column)):
            return sp.Add(constant, *terms)
        # SymPy's comparison is slow, so it only settles the ties that the leading numbers leave.
        groups = itertools.groupby(sorted(zip(map(_rank, terms), terms, strict=True), key=_first), _first)
        terms = [term for _, group in groups for term in sorted((term for _, term in group), key=_canonical)]
        return _assembled(sp.Add, *([constant] if constant else []), *terms)

    def text(self, column: Column, constant: sp.Expr, printer: Callable[[sp.Expr], str]) -> str:
        """Lowest terms first."""
        terms = [constant] * (constant != 0)
        for powers, value in column.items():
            term = self.term(powers, value)
            if term.is_Add and any(powers):  # SymPy has multiplied out c (x - 1)
                term = sp.Mul(value, self.term(powers, sp.S.One), evaluate=False) if value != 1 else term
            terms.append(term)
        first, *rest = map(printer, terms or [sp.S.Zero])
        return first + "".join(f" - {term[1:].lstrip()}" if term[0] == "-" else f" + {term}" for term in rest)


def _assembled(kind: type, *arguments: sp.Expr) -> sp.Expr:
    expression = sp.Expr.__new__(kind, *arguments)
    expression.is_commutative = True
    return expression


def _rank(term: sp.Expr) -> tuple[int, ...]:
    """The start of SymPy's order: by class, by the number of factors, and then by the leading number."""
    if not term.is_Mul:
        return (0,)
    first = term.args[0]
    if first is sp.S.Half or first is sp.S.NegativeOne:
        return len(term.args), 0
    if first.is_Rational:
        return len(term.args), 2 - first.is_Integer, first.p, first.q
    return (len(term.args), 3, *first._mpf_) if first.is_Float else (len(term.args), 4)
