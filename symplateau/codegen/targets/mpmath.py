"""mpmath, on object arrays. The code reaches it through the global name `mpmath` alone.

So a caller may put a context of its own under that name, and leave the global precision alone.
"""

import functools
from typing import ClassVar

import sympy as sp
from sympy.printing.pycode import MpmathPrinter

from symplateau.codegen.targets.numpy import NumPyArrays

_CONSTANTS = ("mpf", "pi", "e", "euler", "phi", "catalan", "inf", "ninf", "nan")
_SPECIAL = (
    *("sqrt", "Log1p", "Expm1", "Erfc", "airyai", "airybi", "Si", "Ci", "Ei", "LambertW", "polygamma"),
    *("besselj", "bessely", "besseli", "besselk"),
)


def _elementwise(function: str) -> str:
    return f"np.vectorize({function}, otypes=[object])"


class Mpmath(NumPyArrays, MpmathPrinter):
    _default_settings: ClassVar = {**MpmathPrinter._default_settings, "strict": True}
    header = "from typing import Any\n\nimport mpmath\nimport numpy as np"
    functions: ClassVar = {
        **NumPyArrays.functions,
        **{name: _elementwise(f"mpmath.{name.lower()}") for name in _SPECIAL},
        **{f"{name}prime": _elementwise(f"mpmath.{name}") + "({0}, 1)" for name in ("airyai", "airybi")},
        "Sign": _elementwise("mpmath.sign"),
        "sign": _elementwise("mpmath.sign"),
    }

    def _module_format(self, name: str, register: bool = True) -> str:
        return name if name.rpartition(".")[2] in _CONSTANTS else _elementwise(name)

    def _print_Float(self, number: sp.Expr) -> str:
        return self._print_Rational(sp.Rational(number))

    def _print_Rational(self, number: sp.Expr) -> str:
        return str(number) if number.q == 1 else f"mpmath.fdiv({number.p}, {number.q})"

    def _print_Max(self, expression: sp.Expr) -> str:
        function = "np.maximum" if isinstance(expression, sp.Max) else "np.minimum"
        return functools.reduce(functools.partial(self.call, function), expression.args)

    _print_Min = _print_Max


BACKEND = Mpmath
