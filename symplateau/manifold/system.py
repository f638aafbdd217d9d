"""The user's equations, checked and put in one form."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
import sympy as sp

from symplateau.errors import InputError, NonFiniteError
from symplateau.validation import within_limit

MAX_VARIABLES = 1_000


@dataclass(frozen=True)
class System:
    """Parameters are variables that do not move: `field` and `point` have entries for them, at the end."""

    variables: tuple[sp.Symbol, ...]
    parameters: tuple[sp.Symbol, ...]
    field: tuple[sp.Expr, ...]
    point: tuple[sp.Expr, ...]
    over: tuple[int, ...] | None
    discrete: bool

    @property
    def symbols(self) -> tuple[sp.Symbol, ...]:
        return self.variables + self.parameters

    @property
    def parameter_indices(self) -> list[int]:
        return list(range(len(self.variables), len(self.symbols)))

    def replaced(self, values: Mapping[Any, sp.Expr]) -> System:
        field, point = (tuple(e.xreplace(values) for e in part) for part in (self.field, self.point))
        return replace(self, field=field, point=point)


def read_system(field: Any, variables: Any, at: Any, parameters: Any, over: Any, discrete: Any) -> System:
    variables, parameters = _symbols(variables, "variables"), _symbols(parameters, "parameters")
    if not variables:
        raise InputError("`variables` is empty.")
    if shared := set(variables) & set(parameters):
        raise InputError(f"{min(shared, key=str)} is in both `variables` and `parameters`.")
    within_limit(len(variables + parameters), MAX_VARIABLES, "variables", "Reduce a smaller system.")
    if not isinstance(discrete, bool | np.bool_):
        raise InputError(f"`discrete` must be True or False, not {discrete!r}.")
    if isinstance(field, Mapping):
        if set(field) != set(variables):
            raise InputError("The keys of `field` must be exactly the `variables`.")
        field = [field[variable] for variable in variables]
    equations = [expression(entry, "field") for entry in _entries(field, "field")]
    if len(equations) != len(variables):
        raise InputError(f"`field` has {len(equations)} entries for {len(variables)} variables.")
    equations += [parameter if discrete else sp.S.Zero for parameter in parameters]
    point = _point(at, variables, parameters)
    return System(
        variables, parameters, tuple(equations), point, _over(over, variables, parameters), bool(discrete)
    )


def expression(value: Any, name: str) -> sp.Expr:
    if isinstance(value, sp.Poly):
        value = value.as_expr()
    try:
        converted = sp.sympify(value, strict=True)
    except sp.SympifyError:
        converted = None
    if not isinstance(converted, sp.Expr) or converted.is_Matrix:
        hint = " Strings are never evaluated." if isinstance(value, str) else ""
        raise InputError(f"`{name}` must hold SymPy expressions or numbers, not {value!r}.{hint}")
    return converted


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


def _entries(value: Any, name: str) -> list[Any]:
    if isinstance(value, str | set | frozenset):
        hint = "Strings are never evaluated." if isinstance(value, str) else "A set has no order."
        raise InputError(f"`{name}` must be a list, not {value!r}. {hint}")
    if isinstance(value, sp.MatrixBase) or not np.iterable(value):
        return list(value) if isinstance(value, sp.MatrixBase) else [value]
    return list(np.asarray(value).ravel() if hasattr(value, "__array__") else value)


def _symbols(value: Any, name: str) -> tuple[sp.Symbol, ...]:
    symbols = tuple(_entries(value, name)) if value is not None else ()
    for symbol in symbols:
        if not isinstance(symbol, sp.Symbol):
            raise InputError(f"`{name}` must hold SymPy symbols, not {symbol!r}.")
    if len(set(symbols)) < len(symbols):
        raise InputError(f"`{name}` lists a symbol twice.")
    return symbols


def _point(
    at: Any, variables: tuple[sp.Symbol, ...], parameters: tuple[sp.Symbol, ...]
) -> tuple[sp.Expr, ...]:
    symbols = variables + parameters
    if at is None or isinstance(at, Mapping):
        if unknown := set(at or ()) - set(symbols):
            raise InputError(f"`at` names {min(unknown, key=str)!r}, which is not a variable or a parameter.")
        values = [(at or {}).get(symbol, 0) for symbol in symbols]
    else:
        values = _entries(at, "at")
        if len(values) not in (len(variables), len(symbols)):
            extra = f", or {len(symbols)} with the parameters" if parameters else ""
            raise InputError(f"`at` must have {len(variables)} entries{extra}, not {len(values)}.")
        values += [0] * (len(symbols) - len(values))
    point = tuple(expression(value, "at") for value in values)
    require_real(point, "at")
    if any(value.free_symbols & set(symbols) for value in point):
        raise InputError(
            "`at` must not depend on the variables or parameters. Give its value at the bifurcation."
        )
    return point


def _over(
    over: Any, variables: tuple[sp.Symbol, ...], parameters: tuple[sp.Symbol, ...]
) -> tuple[int, ...] | None:
    if over is None:
        return None
    symbols = [symbol for symbol in _symbols(over, "over") if symbol not in parameters]
    if unknown := set(symbols) - set(variables):
        raise InputError(f"`over` names {min(unknown, key=str)}, which is not among the `variables`.")
    return tuple(variables.index(symbol) for symbol in symbols)
