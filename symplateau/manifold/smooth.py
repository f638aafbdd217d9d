"""The smooth function that an expression is near a point, and its Taylor coefficients."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import flint
import sympy as sp

from symplateau.errors import AssumptionError
from symplateau.series.conditions import Conditions
from symplateau.series.domains import PRECISION_LOCK
from symplateau.series.signs import NEGATIVE, POSITIVE, is_zero

ARGUMENT = sp.Dummy("t", real=True)
BRANCHED = (
    *(sp.Abs, sp.sign, sp.Heaviside, sp.DiracDelta, sp.Max, sp.Min, sp.Piecewise),
    *(sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.atan2, sp.re, sp.im, sp.conjugate),
)
DIVIDED = (sp.sinc, sp.LambertW, sp.Si, sp.Shi)  # smooth at 0, where SymPy's derivatives are 0/0
ROUNDING = 1e-13  # a float sum this small, relative to its terms, may be zero
GUARD_DIGITS = 40  # derivatives such as 1 - tanh² cancel
# FLINT's balls have methods of the same names.
IN_FLINT = (sp.exp, sp.log, sp.sin, sp.cos, sp.tan, sp.atan, sp.sinh, sp.cosh, sp.tanh, sp.erf)

Evaluator = Callable[[sp.Expr], sp.Expr]


def not_smooth(expression: sp.Expr, why: str) -> AssumptionError:
    return AssumptionError(
        f"The field is not smooth at the equilibrium: {expression} {why} there, so it has no Taylor series. "
        "Replace it by a smooth function, or reduce each smooth piece on its own."
    )


def is_zero_at(expression: sp.Expr, at: Evaluator) -> bool:
    """Whether the expression may be zero at the point: exactly, or to rounding if it holds floats."""
    value = at(expression)
    if value.is_number and value.has(sp.Float):
        return bool(abs(value) <= ROUNDING * sum(abs(at(term)) for term in sp.Add.make_args(expression)))
    return is_zero(value) is not False


def local_branch(expression: sp.Expr, at: Evaluator, conditions: Conditions) -> sp.Expr:
    """What one of the `BRANCHED` functions equals near the point. `at` evaluates there."""

    def side(switch: sp.Expr) -> int:
        if is_zero_at(switch, at):
            raise not_smooth(expression, "has a kink or a jump")
        signs = conditions.signs(at(switch))
        if signs not in (POSITIVE, NEGATIVE):
            raise AssumptionError(
                f"Cannot decide which branch of {expression} holds at the equilibrium, because the sign of "
                f"{at(switch)} is unknown. State it in `assume`, or give its symbols values."
            )
        return min(signs)

    def floor(x: sp.Expr) -> sp.Expr:
        whole = sp.floor(at(x))
        return whole * side(x - whole) * side(whole + 1 - x)

    def extreme(sign: int) -> sp.Expr:
        # The winner goes first, so that a tie between two losers is not taken for a kink.
        rivals = sorted(expression.args, key=lambda x: at(x) != at(expression))
        return functools.reduce(lambda a, b: a if side(a - b) == sign else b, rivals)

    def holds(condition: sp.Basic) -> bool:
        relations = condition.atoms(sp.core.relational.Relational)
        return bool(condition.xreplace({r: r.func(side(r.lhs - r.rhs), 0) for r in relations}))

    def piece() -> sp.Expr:
        return next((value for value, condition in expression.args if holds(condition)), sp.nan)

    def angle(y: sp.Expr, x: sp.Expr) -> sp.Expr:
        if is_zero_at(y, at) and side(x) < 0:
            raise not_smooth(expression, "has a jump")
        return at(expression) + sp.atan((at(x) * y - at(y) * x) / (at(x) * x + at(y) * y))

    rules: dict[type, Callable[..., sp.Expr]] = {
        sp.Abs: lambda x: side(x) * x,
        sp.sign: side,
        sp.Heaviside: lambda x, *_: (1 + side(x)) // 2,
        sp.DiracDelta: lambda x, *_: 0 * side(x),
        sp.Max: lambda *_: extreme(1),
        sp.Min: lambda *_: extreme(-1),
        sp.Piecewise: lambda *_: piece(),
        sp.floor: floor,
        sp.ceiling: lambda x: floor(x) + 1,
        sp.frac: lambda x: x - floor(x),
        sp.Mod: lambda x, y: x - y * floor(x / y),
        sp.atan2: angle,
        sp.re: lambda x: x,
        sp.im: lambda x: 0,
        sp.conjugate: lambda x: x,
    }
    return sp.sympify(rules[expression.func](*expression.args), strict=True)


@functools.lru_cache(maxsize=4096)
def _scaled_derivative(function: sp.Expr, degree: int) -> sp.Expr:
    """The derivative over degree!. Products are multiplied out, or the terms would double each time."""
    if degree == 0:
        return function
    slope = _scaled_derivative(function, degree - 1).diff(ARGUMENT)
    sums = (map(sp.Add.make_args, sp.Mul.make_args(term)) for term in sp.Add.make_args(slope))
    return sp.Add(*(sp.Mul(*factors) / degree for term in sums for factors in itertools.product(*term)))


@functools.lru_cache(maxsize=16384)
def taylor_coefficient(function: sp.Expr, point: sp.Expr, degree: int) -> sp.Expr:
    """Of a function of `ARGUMENT`. Ask for the degrees in turn: each builds on the one before."""
    if function.func in DIVIDED and function.args == (ARGUMENT,) and point.is_zero:
        return function.series(ARGUMENT, 0, degree + 2).removeO().coeff(ARGUMENT, degree)
    return _scaled_derivative(function, degree).subs(ARGUMENT, point)


def float_taylor(function: sp.Expr, point: float, order: int) -> list[float] | None:
    """The `taylor_coefficient`s up to `order` without substituting, or None if FLINT finds no finite ones."""
    with PRECISION_LOCK, flint.ctx.workdps(15 + GUARD_DIGITS):
        terms = [float(term(flint.arb(point))) for term in _taylor_on_balls(function, order)]
    return terms if all(map(math.isfinite, terms)) else None


@functools.lru_cache(maxsize=1024)
def _taylor_on_balls(function: sp.Expr, order: int) -> list[Callable[[Any], Any]]:
    return [_on_balls(_scaled_derivative(function, degree)) for degree in range(order + 1)]


def _on_balls(expression: sp.Expr) -> Callable[[Any], Any]:
    """As a function of `ARGUMENT`, which is NaN if it needs more than `IN_FLINT`."""
    if expression == ARGUMENT:
        return lambda x: x
    if expression.is_number and (number := expression.evalf(15 + GUARD_DIGITS)).is_Float:
        value = flint.arb(str(number)).mid()
        return lambda _: value
    combine: Any = {sp.Add: sum, sp.Mul: math.prod, sp.Pow: lambda pair: pow(*pair)}.get(expression.func)
    if not combine and expression.func not in IN_FLINT:
        return lambda _: flint.arb.nan()
    first, *_ = operands = [_on_balls(argument) for argument in expression.args]
    if combine:
        return lambda x: combine([operand(x) for operand in operands])
    name = expression.func.__name__
    return lambda x: getattr(first(x), name)()
