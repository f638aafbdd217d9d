"""What every target shares: arithmetic, a table of functions, and the layout of a module."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import sympy as sp
from sympy.printing.codeprinter import CodePrinter
from sympy.printing.precedence import PRECEDENCE

from symplateau.codegen.stable import safe, textbook
from symplateau.codegen.tensors import rank

# Most libraries have these under SymPy's names.
ELEMENTARY = (
    *("sqrt", "exp", "log", "sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
_LONGEST_SUM = 100  # Python's compiler recurses once for each + in a row
_LONGEST_WHOLE = 10_000  # a fraction with a larger part is printed as a decimal


@dataclass(frozen=True)
class Routine:
    """A kernel that is ready to print: its shared subexpressions are among its `steps`."""

    name: str
    doc: str
    arguments: Sequence[sp.Symbol]
    steps: Sequence[tuple[sp.Symbol, sp.Expr]]
    outputs: Sequence[Any]  # expressions, or `Blocks`
    returns_tuple: bool
    ranks: Mapping[sp.Symbol, int]  # of the steps
    operations: int


def _value(constant: sp.Expr) -> sp.Expr:
    """With digits enough for terms that cancel down to the smallest float, as those of 1 - erf 26 do."""
    return textbook(constant).evalf(30, maxn=400)


class Backend(CodePrinter):
    """Prints routines for one target. A subclass fills in `functions`, and writes `function`."""

    printmethod = "_kernel_code"
    _default_settings: ClassVar = {**CodePrinter._default_settings, "strict": True}

    header = ""  # imports and helpers
    # By the name of SymPy's class, or "sqrt": the function to call, or a template such as "f({0})[1]".
    functions: ClassVar[Mapping[str, str]] = {}
    known_functions: Mapping[str, str] = {}  # SymPy's own table, which its printers fill
    folds_constants = True  # whether a constant such as √2/2 is printed as one float
    nan = 'float("nan")'

    def __init__(self) -> None:
        super().__init__()
        self.ranks: Mapping[sp.Symbol, int] = {}
        self.called: set[str] = set()  # so that the top of the file need define no more

    def prepare(self, expression: sp.Expr) -> sp.Expr:
        """The form to print. To print the stable functions whole, return the expression as it is."""
        return safe(expression)

    def function(self, routine: Routine) -> Iterator[str]:
        """The lines that define one routine."""
        raise NotImplementedError

    def where(self, condition: str, then: str, otherwise: str) -> str:
        raise NotImplementedError

    def module(self, doc: str, routines: Sequence[Routine]) -> str:
        """The source of a file that defines the routines."""
        definitions = []
        for routine in routines:
            self.ranks = routine.ranks
            definitions.append("\n".join(self.function(routine)))
        return "\n\n\n".join([self.opening(doc), *definitions]) + "\n"

    def opening(self, doc: str) -> str:
        """The top of the file. It is asked for last, so that it may depend on what was printed."""
        return f'"""{doc}"""\n\n{self.header}'

    def code(self, expression: Any) -> str:
        """The code of an expression; a string is code already."""
        return expression if isinstance(expression, str) else self._print(expression)

    def call(self, function: str, *arguments: Any) -> str:
        self.called.add(function)
        codes = [self.code(argument) for argument in arguments]
        return function.format(*codes) if "{" in function else f"{function}({', '.join(codes)})"

    def rank(self, expression: sp.Expr) -> int:
        return rank(expression, self.ranks)

    def _print(self, expression: Any, **options: Any) -> str:
        if self.folds_constants and getattr(expression, "is_number", False) and not expression.is_Rational:
            return self._print_Float(_value(expression))
        if function := self.functions.get(type(expression).__name__):
            return self.call(function, *expression.args)
        return super()._print(expression, **options)

    def _print_Float(self, number: sp.Expr) -> str:
        return repr(float(number)).replace("inf", "1e999")  # which every target reads

    def _print_Rational(self, number: sp.Expr) -> str:
        return str(number) if max(abs(number.p), number.q) < _LONGEST_WHOLE else self._print_Float(number)

    def _print_Integer(self, number: sp.Expr) -> str:
        return self._print_Rational(number)

    _print_Half = _print_Zero = _print_Integer

    def _print_Mul(self, expression: sp.Expr) -> str:
        constants, others = sp.sift(expression.args, lambda factor: factor.is_number, binary=True)
        if self.folds_constants and not all(constant.is_Number for constant in constants):
            expression = sp.Mul(_value(sp.Mul(*constants)), *others, evaluate=False)
        return super()._print_Mul(expression)

    def _print_Add(self, expression: sp.Expr) -> str:
        terms = expression.args
        if len(terms) <= _LONGEST_SUM:
            return super()._print_Add(expression)
        chunks = (sp.Add(*terms[i : i + _LONGEST_SUM]) for i in range(0, len(terms), _LONGEST_SUM))
        return " + ".join(f"({self.code(chunk)})" for chunk in chunks)

    def _print_Pow(self, expression: sp.Expr) -> str:
        base, exponent = expression.args
        if exponent.is_Rational and exponent < 0 and exponent.q <= 2:
            return f"{self.code(sp.S.One)}/{self.parenthesize(1 / expression, PRECEDENCE['Mul'])}"
        if exponent == sp.S.Half:
            return self.call(self.functions["sqrt"], base)
        return self.power(base, exponent)

    def power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        return "**".join(self.parenthesize(part, PRECEDENCE["Pow"]) for part in (base, exponent))

    def _print_Piecewise(self, expression: sp.Expr) -> str:
        code = self.nan
        for value, condition in reversed(expression.args):
            printed = self.code(value)
            printed += ".0" if printed.lstrip("-").isdigit() else ""
            code = printed if condition == sp.true else self.where(self.code(condition), printed, code)
        return code

    def _print_Held(self, expression: sp.Expr) -> str:
        return f"({self.code(expression.args[0])})"

    def _print_Relational(self, expression: sp.Expr) -> str:
        return f"{self.code(expression.lhs)} {expression.rel_op} {self.code(expression.rhs)}"

    def _print_And(self, expression: sp.Expr) -> str:
        return " & ".join(f"({self.code(argument)})" for argument in expression.args)

    def _print_Or(self, expression: sp.Expr) -> str:
        return " | ".join(f"({self.code(argument)})" for argument in expression.args)

    def _print_ITE(self, expression: sp.Expr) -> str:
        return self.code(expression.to_nnf())
