"""Tables of coefficients as SymPy numbers, polynomials and text."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import sympy as sp
from sympy.core.basic import ordering_of_classes

from symplateau.manifold.solution import Reduction, Solution, serialized
from symplateau.series.complexes import assembled

MAX_SHOWN = 400  # numbers in a printed summary

Powers = tuple[int, ...]
Column = dict[Powers, sp.Expr]
Ranked = tuple[tuple[Any, ...], sp.Expr]
_CLASSES = {name: place for place, name in enumerate(ordering_of_classes)}


class Terms:
    """The columns of a solution, each converted when it is first read. It pickles as SymPy numbers.

    A column whose coefficients are too long to write out quickly is left to `rebuild`, which must pickle.
    `convert` takes the domain's place in converting a coefficient, given its powers and its column.
    """

    def __init__(
        self,
        reduction: Reduction,
        solution: Solution,
        rebuild: Callable[[], "Terms"],
        convert: Callable[[Any, Powers, int], sp.Expr] | None = None,
    ) -> None:
        self._reduction, self._solution, self._convert = reduction, solution, convert
        self._rebuild, self._columns = rebuild, dict[int, Column]()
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
        return list(zip(map(tuple, exponents.tolist()), table[rows, column].tolist(), strict=True))

    def elements(self, column: int) -> dict[Powers, Any]:
        """The nonzero terms, as elements of the domain."""
        return dict(self._powers(self._solution.values, column))

    @serialized
    def __getitem__(self, column: int) -> Column:
        if column not in self._columns:
            if "_solution" not in vars(self):
                vars(self).update(vars(self._rebuild()), _columns=self._columns)
            terms, to_sympy = {}, self._solution.domain.to_sympy
            for powers, element in self.elements(column).items():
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
        plain = "count", "first_unresolved", "_lengths", "_rows", "_rebuild"
        brief = [j for j, length in enumerate(self._lengths) if length <= MAX_SHOWN * self._rows.size]
        return {
            "_columns": {j: self[j] for j in brief},
            "_errors": {j: self.errors(j) for j in range(self.count)},
            **{name: getattr(self, name) for name in plain},
        }


def shown(value: sp.Expr, reduction: Reduction) -> sp.Expr:
    """An exact constant as the user should see it."""
    value = reduction.system.shown(value) if reduction.system.positions else value
    return value.evalf() if reduction.as_floats else value


class Polynomials:
    """Writes columns of terms in the given coordinates.

    Numbers times powers of symbols, shifted or not, have nothing to simplify. They are put in SymPy's order
    directly, since its constructors would take longer than solving for them did.
    """

    def __init__(self, coordinates: Sequence[sp.Expr]) -> None:
        self.coordinates = coordinates
        self._plain = all(map(_is_plain, coordinates))
        self._powers: list[dict[int, Ranked]] = [{} for _ in coordinates]

    def _power(self, j: int, k: int) -> Ranked:
        x = self.coordinates[j]
        power = x if k == 1 else assembled(sp.Pow, x, sp.Integer(k))
        return self._powers[j].setdefault(k, (_rank(power), power))

    def _ranked_term(self, powers: Powers, number: sp.Expr) -> Ranked:
        factors = [self._powers[j].get(k) or self._power(j, k) for j, k in enumerate(powers) if k]
        if number is not sp.S.One:
            factors += [(_rank(part), part) for part in (number.args if number.is_Mul else (number,))]
        if len(factors) == 1:
            return factors[0]
        ranks, arguments = zip(*sorted(factors), strict=True)
        return (_CLASSES["Mul"], len(ranks), *ranks), assembled(sp.Mul, *arguments)

    def term(self, powers: Powers, coefficient: sp.Expr) -> sp.Expr:
        return sp.Mul(coefficient, *map(sp.Pow, self.coordinates, powers))

    def expression(self, column: Column, constant: sp.Expr = sp.S.Zero) -> sp.Expr:
        numeric = self._plain and constant.is_Number and all(map(_is_numeral, column.values()))
        if not numeric or len(column) < 2 or not all(map(any, column)):
            return sp.Add(constant, *itertools.starmap(self.term, column.items()))
        terms = []
        for powers, number in column.items():
            if sum(powers) == 1 and number.is_Number and self.coordinates[powers.index(1)].is_Add:
                shift, term = self.term(powers, number).args  # SymPy multiplies out c (x - 1)
                constant += shift
                terms.append((_rank(term), term))
            else:
                terms.append(self._ranked_term(powers, number))
        terms.sort(key=operator.itemgetter(0))
        return assembled(sp.Add, *([constant] if constant else []), *(term for _, term in terms))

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


def _is_plain(x: sp.Expr) -> bool:
    """Whether it is a symbol, perhaps conjugated or shifted, whose powers SymPy leaves as they are."""
    if x.is_Add:
        return type(x.as_coeff_Add()[1]) is sp.Symbol and (x**2).args == (x, 2)
    return type(x.args[0] if x.func is sp.conjugate else x) is sp.Symbol


def _is_numeral(value: sp.Expr) -> bool:
    """Whether it is a real or complex number whose parts are rationals or floats."""
    if value.is_Add or value.is_Mul:
        return all(map(_is_numeral, value.args))
    return bool(value.is_Number or value is sp.I)


def _rank(part: sp.Expr) -> tuple[Any, ...]:
    """A key that sorts as `Basic.compare` does, which is too slow to call for each pair."""
    content, place = part._hashable_content(), _CLASSES.get(type(part).__name__, len(_CLASSES))
    return place, len(content), *(map(_rank, content) if part.args else content)
