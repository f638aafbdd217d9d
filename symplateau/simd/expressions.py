"""Evaluate the stable expressions of the NumPy kernels on `Lanes`."""

import functools
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sympy as sp

from symplateau.codegen.stable import Sigmoid, Softplus, Stable, textbook
from symplateau.simd import elementary
from symplateau.simd.jit import UncompilableError
from symplateau.simd.lanes import Lanes, greatest, where

_VECTORIZED = "exp expm1 log log1p tanh sech2 sinh cosh erf erfc sin cos atan"
_IN_C = "tan asin acos asinh acosh atanh"
_FUNCTIONS: dict[str, Callable[..., Lanes]] = {
    **{name: getattr(elementary, name) for name in _VECTORIZED.split()},
    **{name: functools.partial(elementary.library, name) for name in _IN_C.split()},
    "abs": abs,
    "not": operator.invert,
    "larger": lambda x, y: where(y != y, y, greatest(x, y)),
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, x)),
    "add": lambda *terms: functools.reduce(operator.add, terms),
    "and": lambda *terms: functools.reduce(operator.and_, terms),
    "or": lambda *terms: functools.reduce(operator.or_, terms),
}
_RELATIONS = dict(zip(["<", "<=", ">", ">=", "==", "!="], ["lt", "le", "gt", "ge", "eq", "ne"], strict=True))


def evaluate(expressions: Sequence[sp.Expr], values: Mapping[sp.Symbol, Lanes]) -> list[Lanes]:
    """The expressions, with vectors of equal width for their symbols."""
    model = next(iter(values.values()))

    @functools.cache
    def value(expression: sp.Expr) -> Lanes:
        if expression.is_Symbol:
            return values[expression]
        if expression.is_number:
            return model.like(float(textbook(expression).evalf(40)))
        if isinstance(expression, sp.Piecewise):
            result = model.like(math.nan)
            for piece, condition in reversed(expression.args):
                result = (
                    value(piece) if condition == sp.true else where(value(condition), value(piece), result)
                )
            return result
        return _operation(expression, value)

    return [value(sp.S(expression)) for expression in expressions]


def _operation(expression: sp.Expr, value: Callable[[sp.Expr], Lanes]) -> Lanes:
    name, arguments = type(expression).__name__.lower(), expression.args
    if isinstance(expression, sp.ITE):
        return value(expression.to_nnf())
    if expression.is_Relational:
        return getattr(operator, _RELATIONS[expression.rel_op])(*map(value, arguments))
    if expression.is_Mul:
        constant, rest = expression.as_independent(*expression.free_symbols)
        product = functools.reduce(operator.mul, map(value, sp.Mul.make_args(rest)))
        return product if constant == 1 else -product if constant == -1 else product * value(constant)
    if expression.is_Pow:
        base, exponent = arguments
        if not (2 * exponent).is_Integer:
            return elementary.library("pow", value(base), value(exponent))
        root = value(base) if exponent.is_Integer else elementary.sqrt(value(base))
        return (1 / root if exponent < 0 else root) ** abs(exponent.p)  # all powers share one division
    if name == "exp" and arguments[0].is_nonpositive:
        return elementary.exp_negative(value(arguments[0]))
    if isinstance(expression, Sigmoid | Softplus):  # their derivatives hold sech²(x/2), and share its work
        return getattr(elementary, f"{name}_of_twice")(value(arguments[0] / 2))
    if name in _FUNCTIONS:
        return _FUNCTIONS[name](*map(value, arguments))
    safe: Any = expression.safe() if isinstance(expression, Stable) else expression
    if safe == expression:
        raise UncompilableError(f'Compiled code has no {type(expression).__name__}. Use backend="numpy".')
    return value(safe)
