"""Differential and difference equations as people write them, as a first-order system."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.solvers.solveset import NonlinearError

from symplateau.errors import InputError

MAX_DERIVATIVE = 100


def first_order(
    entries: list[Any], variables: Sequence[sp.Expr], discrete: bool
) -> tuple[list[sp.Expr], list[sp.Expr], bool, dict[sp.Expr, sp.Expr]]:
    """The state, its rates or next values, whether it is a map, and the variable of each shifted state."""
    written = any(isinstance(entry, sp.Eq) for entry in entries)
    if not written and all(isinstance(variable, sp.Symbol) for variable in variables):
        return list(variables), _counted(entries, variables), discrete, {}
    unknowns = list(dict.fromkeys(v.expr if isinstance(v, sp.Derivative) else v for v in variables))
    whole = sp.Tuple(*entries)
    derivatives = {d for d in whole.atoms(sp.Derivative) if d.expr in unknowns}
    time = _time(unknowns, derivatives)
    shifts = _shifts(whole, unknowns, time)
    if shifts and (
        derivatives or not (written or discrete) or not all(k.is_Integer for _, k in shifts.values())
    ):
        raise InputError(
            f"{min(shifts, key=str)} is a delay. Delay equations are not supported: their state is a "
            "function. Approximate the delay by a chain of first-order equations."
        )
    if derivatives and discrete:
        raise InputError("`discrete` is True, but the equations hold derivatives.")
    if not written and not derivatives - set(variables) and not shifts:
        states, rates = list(variables), _counted(entries, variables)
    else:
        discrete = bool(shifts)
        chains = [_chain(unknown, time, derivatives, shifts) for unknown in unknowns]
        following = {a: b for chain in chains for a, b in itertools.pairwise(chain)}
        highest = _solved(_counted(entries, unknowns), [chain[-1] for chain in chains])
        states = list(dict.fromkeys([*(v for v in variables if v in following), *following]))
        rates = [highest.get(following[state], following[state]) for state in states]
    hidden = {state: sp.Dummy() for state in states}
    for rate in rates if time is not None else ():
        if time in rate.xreplace(hidden).free_symbols:
            inputs = [f for f in rate.xreplace(hidden).atoms(AppliedUndef) if f.has(time)]
            raise forcing(min(inputs, key=str) if inputs else time, "Replace it by a constant symbol")
    return states, rates, discrete, {term: unknown for term, (unknown, _) in shifts.items()}


def forcing(term: sp.Expr, remedy: str) -> InputError:
    return InputError(
        f"The field depends on time through {term}. Forcing, noise and delays are not supported: an "
        f"equilibrium needs an autonomous system. {remedy}. Or add variables that generate it, such as an "
        "oscillator."
    )


def _counted(entries: list[Any], variables: Sequence[sp.Expr]) -> list[Any]:
    if len(entries) != len(variables):
        raise InputError(f"`field` has {len(entries)} entries for {len(variables)} variables.")
    return entries


def _time(unknowns: list[sp.Expr], derivatives: set[sp.Derivative]) -> sp.Symbol | None:
    """The independent variable, if the notation shows one."""
    times = {t for derivative in derivatives for t in derivative.variables}
    for unknown in unknowns:
        arguments = unknown.indices if unknown.is_Indexed else unknown.args
        times |= sp.Tuple(*arguments).free_symbols
    if len(times) > 1:
        names = ", ".join(sorted(map(str, times)))
        raise InputError(
            f"The variables depend on {names}. Partial differential equations are not supported."
        )
    return times.pop() if times else None


def _shifts(whole: sp.Tuple, unknowns: list[sp.Expr], time: Any) -> dict[sp.Expr, tuple[sp.Expr, sp.Expr]]:
    """Each term such as x(t + 1), with its variable and its shift."""
    shifts = {}
    for term in whole.atoms(AppliedUndef, sp.Indexed) - set(unknowns) if time is not None else ():
        for unknown in unknowns:
            if term.func == unknown.func and len(term.args) == len(unknown.args):
                changed = [(a, b) for a, b in zip(term.args, unknown.args, strict=True) if a != b]
                if len(changed) == 1 and time in changed[0][1].free_symbols:
                    shifts[term] = unknown, changed[0][0] - changed[0][1]
    return shifts


def _chain(
    unknown: sp.Expr, time: Any, derivatives: set[sp.Derivative], shifts: dict[Any, Any]
) -> list[sp.Expr]:
    """The variable's derivatives or shifts, from the lowest to the highest that occurs."""
    if shifts:
        steps = [0, *(int(k) for variable, k in shifts.values() if variable == unknown)]
    else:
        steps = [0, *(int(d.derivative_count) for d in derivatives if d.expr == unknown)]
    if not 0 < max(steps) - min(steps) <= MAX_DERIVATIVE:
        raise InputError(
            f"The equations must hold a derivative or a next value of {unknown}, of order at most "
            f"{MAX_DERIVATIVE}. Solve an algebraic constraint and substitute it."
        )
    if shifts:
        return [unknown.xreplace({time: time + k}) for k in range(min(steps), max(steps) + 1)]
    return [unknown, *(sp.Derivative(unknown, (time, k)) for k in range(1, max(steps) + 1))]


def _solved(equations: list[Any], highest: list[sp.Expr]) -> dict[sp.Expr, sp.Expr]:
    """The highest derivatives. An entry that is no `Eq` equals zero."""
    sides = [
        equation.args if isinstance(equation, sp.Eq) else (equation, sp.S.Zero) for equation in equations
    ]
    if {left for left, _ in sides} == set(highest) and not any(right.has(*highest) for _, right in sides):
        return dict(sides)
    unknowns = {term: sp.Dummy() for term in highest}
    try:
        differences = [(left - right).xreplace(unknowns) for left, right in sides]
        mass, rest = sp.linear_eq_to_matrix(differences, list(unknowns.values()))
        solution = (
            mass.adjugate() * rest / mass.det()
        )  # elimination could pivot on what vanishes at the point
    except NonlinearError:
        solution = sp.Matrix([sp.nan])
    if solution.has(sp.nan, sp.zoo):
        raise InputError(
            f"The equations must be linear in {', '.join(map(str, highest))}, and determine them."
        )
    return dict(zip(highest, solution, strict=True))
