"""Print an expression as NumPy code, on float64 arrays or on object arrays of mpmath numbers."""

from typing import Any

import sympy as sp
from sympy.printing.numpy import SciPyPrinter
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.pycode import MpmathPrinter

from symplateau.codegen.tensors import rank

_AXES = "ijkl"
_LONGEST_SUM = 100  # Python's compiler recurses once for each + in a row


class ArrayPrinting:
    """What both targets share: tensors, batches, and the cases that SymPy prints badly."""

    _print: Any
    parenthesize: Any

    def __init__(self) -> None:
        super().__init__({"strict": True})  # type: ignore[call-arg]
        self.ranks: dict[sp.Symbol, int] = {}

    def _lifted(self, expression: sp.Expr, axes: int, level: str) -> str:
        """The expression with `axes` trailing axes, so that its batch axes line up."""
        missing = axes - rank(expression, self.ranks)
        if not missing or expression.is_number:
            return self.parenthesize(expression, PRECEDENCE[level], strict=True)
        return f"{self.parenthesize(expression, PRECEDENCE['Atom'], strict=True)}[...{', None' * missing}]"

    def _split(self, expression: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
        """The operands of lower rank and the others, if any of the former is an array."""
        axes = rank(expression, self.ranks)
        lower = [e for e in expression.args if rank(e, self.ranks) < axes] if axes else []
        if all(e.is_number for e in lower):
            return None
        return expression.func(*lower), expression.func(*(e for e in expression.args if e not in lower))

    def _print_Mul(self, expression: sp.Expr) -> str:
        parts = self._split(expression)
        if parts is None:
            return super()._print_Mul(expression)  # type: ignore[misc]
        return "*".join(self._lifted(part, rank(expression, self.ranks), "Mul") for part in parts)

    def _print_Add(self, expression: sp.Expr) -> str:
        if parts := self._split(expression):
            return " + ".join(self._lifted(part, rank(expression, self.ranks), "Add") for part in parts[::-1])
        terms = expression.args
        if len(terms) <= _LONGEST_SUM:
            return super()._print_Add(expression)  # type: ignore[misc]
        chunks = (sp.Add(*terms[i : i + _LONGEST_SUM]) for i in range(0, len(terms), _LONGEST_SUM))
        return f"sum([{', '.join(map(self._print, chunks))}])"

    def _print_Pow(self, expression: sp.Expr) -> str:
        if expression.exp.is_Integer and expression.exp < 0:
            return f"1/{self.parenthesize(1 / expression, PRECEDENCE['Mul'])}"
        return super()._print_Pow(expression)  # type: ignore[misc]

    def _print_Piecewise(self, expression: sp.Expr) -> str:
        code = "np.nan"
        for value, condition in reversed(expression.args):
            printed = self._print(value) + (".0" if value.is_Integer and abs(value) < 10_000 else "")
            code = (
                printed if condition == sp.true else f"np.where({self._print(condition)}, {printed}, {code})"
            )
        return code

    def _print_Relational(self, expression: sp.Expr) -> str:
        return f"{self._print(expression.lhs)} {expression.rel_op} {self._print(expression.rhs)}"

    def _print_And(self, expression: sp.Expr) -> str:
        return " & ".join(f"({self._print(argument)})" for argument in expression.args)

    def _print_Or(self, expression: sp.Expr) -> str:
        return " | ".join(f"({self._print(argument)})" for argument in expression.args)

    def _print_Abs(self, expression: sp.Expr) -> str:
        return f"np.abs({self._print(expression.args[0])})"

    def _call(self, function: str, *arguments: Any) -> str:
        return f"{function}({', '.join(a if isinstance(a, str) else self._print(a) for a in arguments)})"

    def _print_Contract(self, expression: sp.Expr) -> str:
        axes, free = _AXES[: rank(expression.args[0], self.ranks)], rank(expression, self.ranks)
        operands = ",".join(f"...{letters}" for letters in (axes, *axes[free:]))
        return self._call("np.einsum", f'"{operands}->...{axes[:free]}"', *expression.args)

    def _print_Moment(self, expression: sp.Expr) -> str:
        scalars, x, count = expression.args
        axes = _AXES[:count]
        operands = ",".join(["...s", *(f"...s{axis}" for axis in axes)])
        return self._call("np.einsum", f'"{operands}->...{axes}"', scalars, *[x] * count, "optimize=True")

    def _print_Outer(self, expression: sp.Expr) -> str:
        return self._call("np.einsum", '"...i,...j->...ij"', *expression.args)

    def _print_Solve(self, expression: sp.Expr) -> str:
        matrix, vector = expression.args
        return self._call("np.linalg.solve", matrix, self._lifted(vector, 2, "Atom")) + "[..., 0]"

    def _print_Larger(self, expression: sp.Expr) -> str:
        return self._call("np.maximum", *expression.args)

    def _print_Sign(self, expression: sp.Expr) -> str:
        return self._call("np.sign", *expression.args)

    def _print_Total(self, expression: sp.Expr) -> str:
        return self._call("np.sum", *expression.args, "axis=-1")

    def _print_Largest(self, expression: sp.Expr) -> str:
        return self._call("np.max", *expression.args, "axis=-1")


class NumPyPrinter(ArrayPrinting, SciPyPrinter):
    imports = ("import numpy as np",)
    dtype = "float"

    def _module_format(self, name: str, register: bool = True) -> str:
        full = super()._module_format(name, register)
        return full.replace("numpy.", "np.").replace("scipy.constants.pi", "np.pi")

    def _print_Float(self, number: sp.Expr) -> str:
        return repr(float(number))

    def _print_Rational(self, number: sp.Expr) -> str:
        short = max(abs(number.p), number.q) < 10_000
        return str(number) if short else self._print_Float(number)

    _print_Integer = _print_Half = _print_Rational

    def _print_Log1p(self, expression: sp.Expr) -> str:
        return self._call("np.log1p", *expression.args)

    def _print_Erfc(self, expression: sp.Expr) -> str:
        return self._call(self._module_format("scipy.special.erfc"), *expression.args)

    def _print_LambertW(self, expression: sp.Expr) -> str:
        # SciPy's result is complex even where it is real.
        code = self._call(self._module_format("scipy.special.lambertw"), *expression.args)
        return f"np.where({code}.imag == 0, {code}.real, np.nan)"


class MpmathArrayPrinter(ArrayPrinting, MpmathPrinter):
    imports = ("import mpmath", "import numpy as np")
    dtype = "object"

    def _module_format(self, name: str, register: bool = True) -> str:
        if name.rpartition(".")[2] in ("mpf", "pi", "e", "euler", "phi", "catalan", "inf", "ninf", "nan"):
            return name
        return f"np.vectorize({name}, otypes=[object])"

    def _print_Float(self, number: sp.Expr) -> str:
        exact = sp.Rational(number)
        return f"mpmath.fdiv({exact.p}, {exact.q})"

    def _print_Log1p(self, expression: sp.Expr) -> str:
        return self._call(self._module_format("mpmath.log1p"), *expression.args)

    def _print_Erfc(self, expression: sp.Expr) -> str:
        return self._call(self._module_format("mpmath.erfc"), *expression.args)

    def _print_special(self, expression: sp.Expr) -> str:
        """Functions that SymPy prints for SciPy, but not for mpmath."""
        name = type(expression).__name__.lower()
        derivative = ["1"] if name.endswith("prime") else []
        function = self._module_format(f"mpmath.{name.removesuffix('prime')}")
        return self._call(function, *expression.args, *derivative)

    _print_airyai = _print_airybi = _print_airyaiprime = _print_airybiprime = _print_special
    _print_Si = _print_Ci = _print_Ei = _print_LambertW = _print_polygamma = _print_special
    _print_besselj = _print_bessely = _print_besseli = _print_besselk = _print_special


PRINTERS: dict[str, Any] = {"numpy": NumPyPrinter, "mpmath": MpmathArrayPrinter}
