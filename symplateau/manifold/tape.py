"""SymPy expressions as a straight-line program that runs on truncated series."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from symplateau.errors import AssumptionError, InputError
from symplateau.manifold.equations import forcing
from symplateau.manifold.program import Call, Product, Program, Reciprocal, Step, Sum
from symplateau.manifold.smooth import ARGUMENT, BRANCHED, is_zero_at, local_branch, not_smooth
from symplateau.series.conditions import NO_CONDITIONS, Conditions
from symplateau.series.domains import FLOATS
from symplateau.series.series import Series


class Tape:
    """The expressions near `point`, as steps on numbered slots: the symbols, then 1, then each step's result.

    A subexpression is visited once, however often it occurs, and nothing is expanded.
    """

    def __init__(
        self,
        expressions: Sequence[sp.Expr],
        symbols: Sequence[sp.Symbol],
        point: Sequence[Any],
        conditions: Conditions = NO_CONDITIONS,
    ):
        self._one, self._conditions, self._symbols = len(symbols), conditions, set(symbols)
        self.steps: dict[Step, int] = {}
        self._programs: dict[tuple[bytes, int], Program] = {}
        self._values = dict(zip(symbols, point, strict=True))
        self._terms = {symbol: (sp.S.One, slot) for slot, symbol in enumerate(symbols)}
        self.outputs = [self._slot(expression) for expression in expressions]

    def literals(self) -> Iterator[sp.Expr]:
        """The constants as written; those inside a function come with it, as a function of `ARGUMENT`."""
        for step in self.steps:
            if isinstance(step, Sum):
                yield from step.weights
            elif isinstance(step, Call):
                yield step.function

    def constants(self, order: int) -> Iterator[sp.Expr]:
        """Every constant that a run to this order uses."""
        for step in self.steps:
            if isinstance(step, Sum):
                yield from step.weights
            elif isinstance(step, Call):
                yield from step.taylor(step.point, order)

    def on_floats(self, state: Series) -> Series:
        """The expressions of a vector of series. Those with the same constant terms share one program."""
        key = state.constant.tobytes(), state.basis.order
        if key not in self._programs:
            self._programs[key] = Program(self.steps, self.outputs, FLOATS, state.constant, state.basis.order)
        return self._programs[key](state)

    def _at(self, expression: sp.Expr) -> sp.Expr:
        if expression not in self._values:
            arguments = [] if expression.is_number else [self._at(argument) for argument in expression.args]
            self._values[expression] = expression.func(*arguments) if arguments else expression
        return self._values[expression]

    def _emit(self, step: Step) -> int:
        return self.steps.setdefault(step, self._one + 1 + len(self.steps))

    def _slot(self, expression: sp.Expr) -> int:
        weight, slot = self._term(expression)
        return slot if weight is sp.S.One else self._emit(Sum((slot,), (weight,)))

    def _term(self, expression: sp.Expr) -> tuple[sp.Expr, int]:
        """The expression as a constant times a slot."""
        if expression.is_Atom and expression not in self._terms:
            return expression, self._one
        if expression not in self._terms:
            self._terms[expression] = self._translate(expression)
        return self._terms[expression]

    def _translate(self, expression: sp.Expr) -> tuple[sp.Expr, int]:
        if not (expression.is_Add or expression.is_Mul or expression.is_Pow):
            is_input = isinstance(expression, AppliedUndef) and not expression.free_symbols & self._symbols
            if is_input or str(type(expression).__module__).startswith(
                "sympy.stats"
            ):  # which is slow to import
                raise forcing(expression, "If it is a constant, write a symbol for it")
            if isinstance(expression, AppliedUndef):
                raise InputError(
                    f"{expression} is an undefined function. Write its Taylor polynomial, with symbols for "
                    "the coefficients."
                )
            if not expression.free_symbols & self._symbols:
                with contextlib.suppress(AssumptionError):  # a constant may keep its kink
                    if isinstance(expression, BRANCHED):
                        return self._term(local_branch(expression, self._at, self._conditions))
                return expression, self._one
            if isinstance(expression, BRANCHED):
                return self._term(local_branch(expression, self._at, self._conditions))
            if not expression.is_Function:
                return self._term(_carried_out(expression))
        weights, slots = zip(*map(self._term, expression.args), strict=True)
        varying = [slot for slot in slots if slot != self._one]
        if not varying:
            return expression.func(*weights), self._one
        if expression.is_Add:
            return sp.S.One, self._emit(Sum(slots, weights))
        if expression.is_Mul:
            product = varying[0]
            for slot in varying[1:]:
                product = self._multiply(product, slot)
            factors = [weight for weight in weights if weight is not sp.S.One]
            return factors[0] if len(factors) == 1 else sp.Mul(*factors), product
        if expression.is_Pow:
            return self._power(expression, slots[1] != self._one)
        if len(varying) > 1:
            raise InputError(f"Cannot expand {expression}: only one of its arguments may vary. Rewrite it.")
        position = slots.index(varying[0])
        function = expression.func(*weights[:position], ARGUMENT, *weights[position + 1 :])
        return self._call(function, expression.args[position], expression)

    def _multiply(self, left: int, right: int) -> int:
        return self._emit(Product((min(left, right), max(left, right))))

    def _call(self, function: sp.Expr, argument: sp.Expr, source: sp.Expr) -> tuple[sp.Expr, int]:
        return sp.S.One, self._emit(Call((self._slot(argument),), function, self._at(argument), source))

    def _power(self, power: sp.Expr, exponent_varies: bool) -> tuple[sp.Expr, int]:
        base, exponent = power.args
        whole = exponent.is_Number and (exponent % 1).is_zero
        if not (whole and exponent >= 0) and is_zero_at(base, self._at):
            raise not_smooth(power, "divides by zero" if whole else "has a kink or a branch point")
        if exponent_varies:
            return self._call(sp.exp(ARGUMENT), sp.log(base) * exponent, power)
        if not whole:
            return self._call(ARGUMENT**exponent, base, power)
        slot = self._slot(base) if exponent >= 0 else self._emit(Reciprocal((self._slot(base),)))
        result = self._one
        for bit in f"{abs(int(exponent)):b}":
            if result != self._one:
                result = self._multiply(result, result)
            if bit == "1":
                result = slot if result == self._one else self._multiply(result, slot)
        return sp.S.One, result


def _carried_out(expression: sp.Expr) -> sp.Expr:
    """A derivative, sum or integral, evaluated."""
    done = expression.doit()
    if done == expression or isinstance(done, expression.func):
        raise InputError(f"Cannot expand {expression} in a Taylor series. Write it in closed form.")
    return done
