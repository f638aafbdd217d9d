"""What follows about the sign of a SymPy constant. Free symbols count as real.

A sample can show that an expression is not zero. Only an identity can show that it is.
"""

import functools
import math
from collections.abc import Callable

import sympy as sp

Signs = frozenset[int]
NEGATIVE, ZERO, POSITIVE = frozenset({-1}), frozenset({0}), frozenset({1})
UNKNOWN = NEGATIVE | ZERO | POSITIVE
MAX_SIMPLIFIED = 300  # nodes; on longer expressions `simplify` and `factor` can take minutes
MAX_DEGREE = 40  # likewise
# The samples: one scale for all the symbols, and the signs of alternate ones.
SAMPLES = [
    (1, 1, 1),
    (1, -1, -1),
    (1, 1, -1),
    (1, -1, 1),
    (97, 1, 1),
    (sp.Rational(1, 97), 1, 1),
    (97, -1, -1),
]


@functools.lru_cache(maxsize=4096)
def is_zero(expression: sp.Expr) -> bool | None:
    """Whether the expression is zero for all values of its symbols, or None if neither can be shown."""
    if expression.is_Number or expression.is_Symbol:
        return bool(expression.is_zero)
    if _is_nonzero_at(expression, 0):
        return False
    if _is_identity(_with_real_symbols(expression)):
        return True
    others = range(1, 1 if expression.is_number else len(SAMPLES))
    return False if any(_is_nonzero_at(expression, sample) for sample in others) else None


def _is_nonzero_at(expression: sp.Expr, sample: int) -> bool:
    try:
        value = at_generic_point(expression, sample).evalf(15, maxn=300, strict=True)
    except sp.PrecisionExhausted:
        return False
    return value is not sp.nan and not value.is_zero


def _is_identity(expression: sp.Expr) -> bool:
    for form in (expression, expression.rewrite(sp.exp)):
        if sp.expand(sp.together(form).as_numer_denom()[0]) == 0:
            return True
    if expression.is_number and expression.is_algebraic:
        return bool(sp.minimal_polynomial(expression).is_Symbol)
    return not is_long(expression) and bool(guarded(sp.simplify, expression) == 0)


def guarded(rewrite: Callable[[sp.Expr], sp.Expr], expression: sp.Expr) -> sp.Expr:
    """`factor`, `cancel` or `simplify`, with high powers hidden.

    They take exp(p/q) for a polynomial of degree p, and write p log(x) as log(x^p).
    """
    masks = {}
    for power in expression.atoms(sp.Pow, sp.exp):
        multiples = (term.as_coeff_Mul(rational=True)[0] for term in sp.Add.make_args(power.exp.expand()))
        if any(abs(multiple.p) > MAX_DEGREE for multiple in multiples):
            masks[power] = sp.Dummy()
    if any(abs(number.p) > MAX_DEGREE for number in expression.atoms(sp.Rational)):
        masks |= {logarithm: sp.Dummy() for logarithm in expression.atoms(sp.log)}
    return rewrite(expression.xreplace(masks)).xreplace({mask: power for power, mask in masks.items()})


def at_generic_point(expression: sp.Expr, sample: int = 0) -> sp.Expr:
    """With the symbols replaced by unrelated fractions that respect their signs."""
    scale, *signs = SAMPLES[sample]
    values = {}
    for i, symbol in enumerate(sorted(expression.free_symbols, key=sp.default_sort_key)):
        size = sp.Rational(sp.sieve[200 + 7 * i + sample], 1009 if i % 2 else 2003) * scale
        sign = -1 if symbol.is_nonpositive else 1 if symbol.is_nonnegative else signs[i % 2]
        values[symbol] = sign * (sp.ceiling(size) + sample + i if symbol.is_integer else size)
    return expression.xreplace(values)


def is_long(expression: sp.Basic) -> bool:
    """Whether the expression is too long to simplify or to quote."""
    return any(count > MAX_SIMPLIFIED for count, _ in enumerate(sp.preorder_traversal(expression)))


def possible_signs(expression: sp.Expr) -> Signs:
    """The signs that the expression may have, under the assumptions on its symbols."""
    if expression.is_Rational:
        return frozenset({(expression.p > 0) - (expression.p < 0)})
    if (zero := is_zero(expression)) is not False:
        return ZERO if zero else UNKNOWN
    if expression.is_number:
        return _assumed(expression.evalf(15, maxn=300))
    expression = _with_real_symbols(expression)
    for power in expression.atoms(sp.exp):  # SymPy does not know on which side of 1 these are
        exponent, above_one = power.args[0], 1 + sp.Dummy(positive=True)
        if exponent.is_positive or exponent.is_negative:
            expression = expression.xreplace({power: above_one if exponent.is_positive else 1 / above_one})
    signs = _assumed(expression)
    if len(signs) > 1 and not is_long(expression):
        signs &= _assumed(guarded(sp.factor, expression))
        if len(signs) > 1 and not expression.is_rational_function():
            signs &= _assumed(guarded(sp.simplify, expression))
    return signs


def product_signs(*factors: Signs) -> Signs:
    """The signs that a product may have."""
    return functools.reduce(
        lambda a, b: frozenset(math.prod((x, y)) for x in a for y in b), factors, POSITIVE
    )


def _with_real_symbols(expression: sp.Expr) -> sp.Expr:
    unknown = [symbol for symbol in expression.free_symbols if symbol.is_real is None]
    return expression.xreplace({s: sp.Dummy(**{**s.assumptions0, "real": True}) for s in unknown})


def _assumed(expression: sp.Expr) -> Signs:
    if not expression.is_extended_real and not (
        expression.free_symbols and expression.is_rational_function()
    ):
        return UNKNOWN  # it may be complex, and "not positive" then says nothing
    tests = {-1: expression.is_extended_negative, 0: expression.is_zero, 1: expression.is_extended_positive}
    return frozenset(sign for sign, answer in tests.items() if answer is not False) or UNKNOWN
