"""Forms of an expression's derivatives that are at least as accurate in float64 as what the user wrote.

A rewriting that is exact in the reals may cancel or overflow in floats. So each candidate is compared with
mpmath, and one that passes is kept. The expression as it was written is always among them.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symplateau.codegen.stable import Held, stabilize
from symplateau.series.domains import Domain, Multiprecision
from symplateau.symbolic.forms import decaying, derivatives, elementary, factored, polished
from symplateau.symbolic.patches import joined
from symplateau.symbolic.probes import Probes, inner_expressions
from symplateau.symbolic.smoothness import is_smooth, may_divide_by_zero
from symplateau.validation import EPS

_s = sp.Symbol("s", real=True)  # the argument of a part in one variable
_SETTINGS = (0.25, -3.7, 1e8)  # of the other symbols: a probability, a negative number and a large offset
_MOST_INNER = 4  # expressions that are tried as a part's one variable


class _Part(sp.Function):
    """_Part(f, k, z): the k-th derivative of the Lambda f, at z."""

    def _eval_derivative(self, x: sp.Symbol) -> sp.Expr:
        function, order, inner = self.args
        return _Part(function, order + 1, inner) * inner.diff(x)


@functools.lru_cache(maxsize=1024)
def checked_derivative(expression: sp.Expr, x: sp.Symbol, order: int, alone: bool = True) -> sp.Expr:
    """The derivative in x of that order, in a form for floats. Unless `alone`, higher ones are to follow."""
    if not expression.has(x):
        return expression.diff(x, order)
    for inner in sp.ordered(e for e in inner_expressions(expression) if e.is_Add and e.has(x)):
        # In a function of y - t, no candidate may take the difference apart.
        if (slope := inner.diff(x)).is_Rational and slope != 0:
            offset = inner.xreplace({x: 0}) / slope
            shifted = expression.xreplace({x: x - offset})
            if shifted.free_symbols < expression.free_symbols:
                return checked_derivative(shifted, x, order, alone).xreplace({x: Held(x + offset)})
    if len(expression.free_symbols) > 1 and (whole := _as_part(expression, x)):
        (part,) = whole.atoms(_Part)
        if not (whole / part).has(x) and not part.args[2].diff(x).has(x):  # a function of β a, say
            return _filled_in(whole.diff(x, order))

    all_probes, forms = _probes(expression, x, 0 if alone and not order else order | 3), {}
    for form in _candidates(expression, x, order):
        forms[form] = np.concatenate([probes.errors(form, order) for probes in all_probes])
        if not (forms[form] > 1).any():
            return form
    if len(expression.free_symbols) == 1:
        return joined(forms, all_probes[0], order)
    as_written = forms[_as_written(expression, x, order)]
    no_worse = [form for form, errors in forms.items() if not (errors > np.maximum(1, 4 * as_written)).any()]
    # One overflow stands for a whole tail, so it is worse than any loss of digits.
    return min(
        no_worse, key=lambda f: (np.isinf(forms[f]).sum(), np.nansum(np.log(forms[f].clip(1, 1 / EPS))))
    )


def accurate(expression: sp.Expr) -> sp.Expr:
    """A form for floats of an expression in any number of symbols, whose derivatives are not needed."""
    return _filled_in(_in_parts(expression))


def with_limits(
    kernel: Callable[..., Any], expressions: Sequence[sp.Expr], order: int, domain: Domain
) -> Callable[..., Any]:
    """An mpmath kernel of closed forms, made to return their limits at 0/0, and all digits close to it."""
    if not isinstance(domain, Multiprecision) or not any(map(may_divide_by_zero, expressions)):
        return kernel
    context = domain.context

    def evaluate(*arguments: Any) -> Any:
        # Step aside by less than rounding. Each derivative, and each order of the zero, then costs one
        # working precision.
        step = context.ldexp(1, -context.prec)
        with context.workprec((order + 6) * context.prec):
            return kernel(*(np.asarray(x, object) + step / (k + 2) for k, x in enumerate(arguments)))

    return evaluate


@functools.lru_cache(maxsize=32)
def _probes(expression: sp.Expr, x: sp.Symbol, order: int) -> list[Probes]:
    others = sorted(expression.free_symbols - {x}, key=str)

    def value(symbol: sp.Symbol, index: int) -> float:
        number = _SETTINGS[index % len(_SETTINGS)]
        return abs(number) if symbol.is_positive else -abs(number) if symbol.is_negative else number

    settings = [
        {s: value(s, i + k) for k, s in enumerate(others)} for i in range(len(_SETTINGS) if others else 1)
    ]
    return [Probes(expression, x, values, order, is_smooth(expression, x)) for values in settings]


def _candidates(expression: sp.Expr, x: sp.Symbol, order: int) -> Iterator[sp.Expr]:
    """Equal forms of a derivative, the fastest first."""
    plain = elementary(expression)
    gathered = derivatives(plain, x, order)[order]
    yield polished(gathered)
    yield polished(stabilize(plain).diff(x, order))
    if order:  # the slope of log cosh is tanh, though its own stable form does not show that
        yield polished(derivatives(plain.diff(x), x, order - 1)[-1])
    for form in (gathered, _as_written(expression, x, order)):
        yield polished(factored(form))
    if len(expression.free_symbols) > 1:
        yield _filled_in(_in_parts(expression).diff(x, order))
    elif plain.has(sp.exp, sp.sinh, sp.cosh):
        for side in (1, -1):
            yield polished(decaying(_as_written(expression, x, order), x, side))
    yield _as_written(expression, x, order)


def _as_written(expression: sp.Expr, x: sp.Symbol, order: int) -> sp.Expr:
    return elementary(expression).diff(x, order)


def _in_parts(node: sp.Expr) -> sp.Expr:
    """The expression, with each largest part that is a function of one inner expression as a `_Part`."""
    if not isinstance(node, sp.Expr) or node.is_polynomial() or isinstance(node, sp.Piecewise):
        return node
    if part := _as_part(node):
        return part.replace(_Part, lambda f, k, inner: _Part(f, k, _in_parts(inner)))
    operands = list(node.args)
    if node.is_Add or node.is_Mul:  # sin(x)/x may be two of the factors
        groups = sp.sift(operands, lambda operand: frozenset(operand.free_symbols))
        operands = [node.func(*group) for group in groups.values()] if len(groups) > 1 else operands
    return node.func(*map(_in_parts, operands))


def _as_part(node: sp.Expr, x: sp.Symbol | None = None) -> sp.Expr | None:
    """The node as a factor times a function of one inner expression, if it is one."""
    inners = [e for e in sp.ordered(inner_expressions(node)) if len(e.free_symbols) > 1][:_MOST_INNER]
    for inner in inners or (list(node.free_symbols) if len(node.free_symbols) == 1 else []):
        renamed = sp.Dummy(real=True)
        variable = x or min(inner.free_symbols, key=str)
        attempts, slope = [node.xreplace({inner: renamed})], inner.diff(variable)
        if slope != 0 and not slope.has(variable):  # this finds the a of sin(β a)/a too
            attempts.insert(0, node.xreplace({variable: (renamed - inner.xreplace({variable: 0})) / slope}))
        for attempt in attempts:
            factor, core = attempt.as_independent(renamed, as_Add=False)
            if core.free_symbols == {renamed} and _divisors(factor) <= _divisors(node):
                return factor * _Part(sp.Lambda(_s, core.xreplace({renamed: _s})), 0, inner)
    return None


def _divisors(expression: sp.Expr) -> set[sp.Expr]:
    return {power.base for power in expression.atoms(sp.Pow) if power.exp.is_negative and power.free_symbols}


def _filled_in(expression: sp.Expr) -> sp.Expr:
    def form(function: sp.Lambda, order: sp.Integer, inner: sp.Expr) -> sp.Expr:
        return checked_derivative(function.expr, _s, int(order)).xreplace(
            {_s: Held(inner) if inner.is_Add else inner}
        )

    return expression.replace(_Part, form)
