"""Ball arithmetic, on object arrays. The code calls a domain of `series.balls` by the global name `balls`.

A ball may lie on both sides of a branch, and cannot overflow. So the stable functions are printed whole,
and no constant is ever a rounded float.
"""

from collections.abc import Iterator, Sequence

import sympy as sp

from symplateau.codegen.targets.numpy import NumPyArrays
from symplateau.errors import AssumptionError


class Ball(NumPyArrays):
    header = "from typing import Any\n\nimport numpy as np"
    like = ", dtype=object"

    def prepare(self, expression: sp.Expr) -> sp.Expr:
        return expression

    def convert(self, arguments: Sequence[sp.Symbol]) -> Iterator[str]:
        return (f"{a} = balls.elements({a})" for a in arguments)

    def _print(self, expression: sp.Expr, **options: object) -> str:
        name = type(expression).__name__
        if isinstance(expression, sp.Function | sp.Max | sp.Min) and name not in _STRUCTURE:
            if not name.isidentifier() or isinstance(expression, sp.Piecewise):
                raise AssumptionError("A function that is given in pieces has no enclosure.")
            return self.call("balls.apply", repr(name.lower()), *expression.args)
        return super()._print(expression, **options)

    def _print_Rational(self, number: sp.Expr) -> str:
        return str(number) if number.q == 1 else f"balls.fraction({number.p}, {number.q})"

    def _print_Float(self, number: sp.Expr) -> str:
        return self._print_Rational(sp.Rational(number))

    def _print_Pi(self, constant: sp.Expr) -> str:
        return "balls.pi()"

    def _print_NumberSymbol(self, constant: sp.Expr) -> str:
        raise AssumptionError(f"There is no enclosure of the constant {constant}.")

    _print_Catalan = _print_EulerGamma = _print_GoldenRatio = _print_TribonacciConstant = _print_NumberSymbol

    def _print_Exp1(self, constant: sp.Expr) -> str:
        return "balls.apply('exp', 1)"

    def _print_Pow(self, expression: sp.Expr) -> str:
        base, exponent = expression.args
        if exponent.is_Integer:
            return self.call("balls.whole_power", base, exponent)
        if (2 * exponent).is_Integer:
            return self.call("balls.whole_power", self.call("balls.apply", "'sqrt'", base), 2 * exponent)
        return self.call("balls.apply", "'power'", base, exponent)

    def _print_Largest(self, expression: sp.Expr) -> str:
        # Its one use is to shift logits, which changes no result and only averts an overflow.
        return f"np.zeros(np.shape({self.code(expression.args[0])})[:-1], dtype=object)"


# These arrange or add up entries, and are printed as for any array.
_STRUCTURE = ("Contract", "Moment", "Outer", "Product", "Transposed", "Total", "Largest")

BACKEND = Ball
