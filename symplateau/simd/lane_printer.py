"""Print the stable expressions of the NumPy kernels as Python that computes with `Lanes`."""

from collections.abc import Sequence

import sympy as sp

from symplateau.codegen.stable import Sigmoid, Softplus, textbook
from symplateau.errors import InputError

IMPORTS = """from math import nan

from symplateau.simd import elementary
from symplateau.simd.lanes import where"""

_VECTORIZED = ("exp", "log", "log1p", "tanh", "sech2", "sinh", "cosh", "erf", "erfc", "sin", "cos", "atan")
_IN_C = ("tan", "asin", "acos", "asinh", "acosh", "atanh")


class UnprintableError(InputError):
    """An expression holds a function that the compiled loop lacks."""


def lane_function(name: str, arguments: Sequence[sp.Symbol], outputs: Sequence[sp.Expr]) -> str:
    """A function that returns a tuple. Repeated subexpressions are left for the compiler to merge."""
    first = arguments[0]
    values = "".join(f"        {first}.like({_print(output)}),\n" for output in outputs)
    return f"def {name}({', '.join(map(str, arguments))}):\n    return (\n{values}    )"


def _print(expression: sp.Expr) -> str:
    if expression.is_Symbol:
        return str(expression)
    if expression.is_number:
        return f"({float(textbook(expression).evalf(40))!r})"
    if isinstance(expression, sp.ITE):
        return _print(expression.to_nnf())
    if expression.is_Add or expression.is_Mul:
        return _chain(expression)
    if expression.is_Pow:
        return _power(*expression.args)
    if isinstance(expression, sp.Piecewise):
        code = "nan"
        for value, condition in reversed(expression.args):
            code = (
                _print(value)
                if condition == sp.true
                else f"where({_print(condition)}, {_print(value)}, {code})"
            )
        return code
    arguments = [_print(argument) for argument in expression.args]
    if expression.is_Relational:
        return f"({f' {expression.rel_op} '.join(arguments)})"
    if isinstance(expression, sp.And | sp.Or):
        return f"({(' & ' if isinstance(expression, sp.And) else ' | ').join(arguments)})"
    return _call(expression, ", ".join(arguments))


def _chain(expression: sp.Expr) -> str:
    constant, rest = expression.as_independent(*expression.free_symbols)
    terms = [_print(term) for term in expression.func.make_args(rest)]
    if expression.is_Mul and constant == -1:
        return f"(-{'*'.join(terms)})"
    if constant != expression.func.identity:
        terms.append(_print(constant))
    return f"({(' + ' if expression.is_Add else '*').join(terms)})"


def _power(base: sp.Expr, exponent: sp.Expr) -> str:
    if not (2 * exponent).is_Integer:
        return f'elementary.library("pow", {_print(base)}, {_print(exponent)})'
    root = _print(base) if exponent.is_Integer else f"elementary.sqrt({_print(base)})"
    root = f"(1/{root})" if exponent < 0 else root  # one division serves all negative powers of a base
    return root if abs(exponent.p) == 1 else f"{root}**{abs(exponent.p)}"


def _call(expression: sp.Expr, arguments: str) -> str:
    name = type(expression).__name__.lower()
    if name == "abs":
        return f"abs({arguments})"
    if name == "exp" and expression.args[0].is_nonpositive:
        return f"elementary.exp_negative({arguments})"
    if isinstance(expression, Sigmoid | Softplus):  # their derivatives hold sech²(x/2), and share its work
        return f"elementary.{name}_of_twice({_print(expression.args[0] / 2)})"
    if name in _VECTORIZED:
        return f"elementary.{name}({arguments})"
    if name in _IN_C:
        return f'elementary.library("{name}", {arguments})'
    raise UnprintableError(f'The compiled loop has no {type(expression).__name__}. Use backend="numpy".')
