"""The user's arguments, checked and put in the form of a `System`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import AppliedUndef, UndefinedFunction

from symplateau.errors import InputError
from symplateau.manifold.equations import first_order
from symplateau.manifold.system import System, conditions_of, exact_value, require_real
from symplateau.series.conditions import RELATIONS
from symplateau.validation import within_limit

MAX_VARIABLES = 1_000
_PREDICATES = {sp.Q.positive: sp.Gt, sp.Q.negative: sp.Lt, sp.Q.nonzero: sp.Ne, sp.Q.real: None}


def read_system(
    field: Any, variables: Any, at: Any, parameters: Any, over: Any, discrete: Any, assume: Any = ()
) -> System:
    if not isinstance(discrete, bool | np.bool_):
        raise InputError(f"`discrete` must be True or False, not {discrete!r}.")
    critical = dict(parameters) if isinstance(parameters, Mapping) else {}
    if isinstance(field, Mapping) and any(
        isinstance(key, sp.Derivative) and key.expr not in field for key in field
    ):
        field = [sp.Eq(key, expression(value, "field"), evaluate=False) for key, value in field.items()]
    listed, parameters = _names(variables, "variables", field), _names(parameters, "parameters")
    if not listed:
        raise InputError("`variables` is empty.")
    if shared := set(listed) & set(parameters):
        raise InputError(f"{min(shared, key=str)} is in both `variables` and `parameters`.")
    within_limit(len(listed + parameters), MAX_VARIABLES, "variables", "Reduce a smaller system.")
    if isinstance(field, Mapping):
        if set(field) != set(listed):
            raise InputError("The keys of `field` must be exactly the `variables`.")
        field = [field[variable] for variable in listed]
    entries = [e if isinstance(e, sp.Eq) else expression(e, "field") for e in _entries(field, "field")]
    states, rates, discrete, echoes = first_order(entries, listed, bool(discrete))

    names = (*states, *parameters)
    symbols = tuple(name if name.is_Symbol and not name.is_Indexed else sp.Dummy(str(name)) for name in names)
    inner = {name: symbol for name, symbol in zip(names, symbols, strict=True) if name is not symbol}
    size, rates = len(states), [rate.xreplace(inner) if inner else rate for rate in rates]
    values = _values(at, listed, parameters, critical)
    branch = [
        expression(values.get(name, values.get(echoes.get(name), 0)), "at").xreplace(inner) for name in names
    ]
    point, positions = _point(branch, symbols, size, [name in values for name in names])
    relations = [relation.xreplace(inner) for relation in _relations(assume)]
    declared = frozenset().union(*(relation.free_symbols for relation in relations))
    constant = {symbols[i]: point[i] for i in positions}
    moving = set(symbols) - set(constant)
    # A side on which a variable or parameter stays says nothing of the constants.
    relations = [r.xreplace(constant) for r in relations if not r.free_symbols & moving and r.is_Relational]
    divisor: tuple[int, ...] = ()
    if parameters and not discrete:
        rates, divisor = _without_divisors(rates, symbols[size:], point[size:])
    rates += [symbol if discrete else sp.S.Zero for symbol in symbols[size:]]
    over, functions = _over(over, names, size, inner)
    chart: tuple[Any, ...] = ()
    if functions or any(value.free_symbols & set(symbols[size:]) for value in branch):
        there = {x: value.xreplace(constant) for x, value in zip(symbols[:size], branch, strict=False)}
        functions = functions or dict(zip(states, symbols, strict=False))
        chart = tuple((name, f, f.xreplace(there)) for name, f in functions.items())
    if positions and (chart or (over is not None and not {names[i] for i in positions} <= set(over))):
        raise InputError(
            "Along a curve of equilibria, `over` must be variables, among them those that `at` depends on, "
            "and `at` must be given at the parameters' critical values."
        )
    conditions = conditions_of(relations)
    return System(
        names,
        symbols,
        size,
        tuple(rates),
        point,
        discrete,
        over,
        chart,
        positions,
        divisor,
        conditions,
        declared,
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


def _entries(value: Any, name: str) -> list[Any]:
    if isinstance(value, str | set | frozenset):
        hint = "Strings are never evaluated." if isinstance(value, str) else "A set has no order."
        raise InputError(f"`{name}` must be a list, not {value!r}. {hint}")
    if isinstance(value, sp.MatrixBase) or not np.iterable(value):
        return list(value) if isinstance(value, sp.MatrixBase) else [value]
    return list(np.asarray(value).ravel() if hasattr(value, "__array__") else value)


def _names(value: Any, name: str, field: Any = ()) -> tuple[sp.Expr, ...]:
    names = tuple(_entries(value, name)) if value is not None else ()
    if any(isinstance(entry, UndefinedFunction) for entry in names):  # x stands for the x(t) of the equations
        terms = {
            f for e in _entries(field, "field") if isinstance(e, sp.Basic) for f in e.atoms(AppliedUndef)
        }
        applied = {f.func: f for f in terms if all(argument.is_Symbol for argument in f.args)}
        names = tuple(applied.get(entry, entry) for entry in names)
    for entry in names:
        if not isinstance(entry, sp.Symbol | sp.Indexed | AppliedUndef | sp.Derivative):
            raise InputError(
                f"`{name}` must hold SymPy symbols, or terms such as x(t) or x[0], not {entry!r}."
            )
    if len(set(names)) < len(names):
        raise InputError(f"`{name}` lists a symbol twice.")
    return names


def _values(
    at: Any, variables: tuple[Any, ...], parameters: tuple[Any, ...], critical: dict[Any, Any]
) -> Any:
    """What `at`, and `parameters` if it is a dict, give for each name."""
    if at is None or isinstance(at, Mapping):
        values = dict(at or {})
        for key in values.keys() - {*variables, *parameters}:
            if not (isinstance(key, sp.Derivative) and key.expr in variables):
                raise InputError(f"`at` names {key!r}, which is not a variable or a parameter.")
    else:
        entries, names = _entries(at, "at"), variables + parameters
        if len(entries) not in (len(variables), len(names)):
            extra = f", or {len(names)} with the parameters" if parameters else ""
            raise InputError(f"`at` must have {len(variables)} entries{extra}, not {len(entries)}.")
        values = dict(zip(names, entries, strict=False))
    for name, value in critical.items():
        if not (expression(values.setdefault(name, value), "at") - expression(value, "parameters")).is_zero:
            raise InputError(f"`parameters` puts {name} at {value}, but `at` puts it at {values[name]}.")
    return values


def _point(
    branch: list[sp.Expr], symbols: tuple[sp.Symbol, ...], size: int, given: list[bool]
) -> tuple[tuple[sp.Expr, ...], tuple[int, ...]]:
    """The equilibrium at the critical parameters, and the variables that are a free position in it."""
    used = set().union(*(value.free_symbols for value in branch))
    positions = tuple(i for i in range(size) if symbols[i] in used)
    if any(value.free_symbols & set(symbols) for value in branch[size:]):
        raise InputError(
            "A parameter's critical value in `at` must not depend on the variables or parameters."
        )
    values = dict(zip(symbols[size:], branch[size:], strict=True))
    for i in positions:
        if given[i] and branch[i] != symbols[i]:
            raise InputError(
                f"`at` depends on {symbols[i]} and also fixes it. Leave it out to follow the curve."
            )
        branch[i], values[symbols[i]] = symbols[i], sp.Dummy(symbols[i].name, **symbols[i].assumptions0)
    point = tuple(_without_imaginary_unit(value.xreplace(values) if used else value) for value in branch)
    require_real(point, "at")
    return point, positions


def _without_imaginary_unit(value: sp.Expr) -> sp.Expr:
    """A real root that `solve` writes with I, as it must for a cubic with three of them, as a `CRootOf`."""
    if not (value.has(sp.I) and value.is_number and value.is_algebraic):
        return value
    roots, number = sp.minimal_polynomial(value, polys=True).all_roots(radicals=False), value.evalf(30)
    nearest = min(roots, key=lambda root: abs(root.evalf(30) - number))
    return nearest if nearest.is_real else value


def _without_divisors(
    rates: list[sp.Expr], parameters: tuple[sp.Symbol, ...], values: tuple[sp.Expr, ...]
) -> tuple[list[sp.Expr], tuple[int, ...]]:
    """The field in the fast time, in which a parameter whose critical value is 0 no longer divides it."""
    small = {parameter for parameter, value in zip(parameters, values, strict=True) if value.is_zero}
    if not any(p.exp.is_negative and p.base.free_symbols & small for r in rates for p in r.atoms(sp.Pow)):
        return rates, ()
    joined = [sp.together(rate) for rate in rates]
    powers = [rate.as_powers_dict() for rate in joined]
    divisor = tuple(max(0, *(int(-p.get(x, 0)) for p in powers)) if x in small else 0 for x in parameters)
    scale = sp.Mul(*map(sp.Pow, parameters, divisor))
    return ([rate * scale for rate in joined], divisor) if any(divisor) else (rates, ())


def _over(
    over: Any, names: tuple[Any, ...], size: int, inner: dict[Any, Any]
) -> tuple[Any, dict[Any, sp.Expr]]:
    """The coordinates' names and, unless all are variables, the functions that they stand for."""
    if over is None:
        return None, {}
    entries = [expression(entry, "over") for entry in _entries(over, "over")]
    if len(set(entries)) < len(entries):
        raise InputError("`over` lists a symbol twice.")
    functions = {name: over[name] if isinstance(over, Mapping) else name for name in entries}
    functions = {name: expression(f, "over") for name, f in functions.items() if f not in names[size:]}
    for name, function in functions.items():
        if not function.has(*names[:size]):
            raise InputError(f"`over` names {function}, which is not among the `variables` or made of them.")
        if name != function and name in names:
            raise InputError(f"`over` gives the name {name} to {function}, but that name is taken.")
    plain = all(name in names for name in functions)
    return tuple(functions), {} if plain else {name: f.xreplace(inner) for name, f in functions.items()}


def _relations(assume: Any) -> list[Any]:
    relations = []
    for entry in _entries(() if assume is None else assume, "assume"):
        for relation in entry.args if isinstance(entry, sp.And) else [entry]:
            if relation is True or relation is sp.true:
                continue
            if relation is False or relation is sp.false:
                raise InputError("An entry of `assume` is False: it contradicts its symbols' own signs.")
            if isinstance(relation, sp.AppliedPredicate) and relation.function in _PREDICATES:
                if relation.function != sp.Q.real:
                    relation = _PREDICATES[relation.function](*relation.arguments, 0, evaluate=False)
            elif type(relation) not in RELATIONS.values() or isinstance(relation, sp.Eq):
                raise InputError(
                    f"`assume` takes inequalities such as c > d, not {relation!r}. Substitute an equation "
                    "into the field, and write a ≠ 0 as Ne(a, 0)."
                )
            relations.append(relation.xreplace({x: exact_value(x)[0] for x in relation.atoms(sp.Float)}))
    return relations
