"""What can be proved about the sign of a SymPy constant. Free symbols count as real."""

import sympy as sp

Signs = frozenset[int]
NEGATIVE, ZERO, POSITIVE = frozenset({-1}), frozenset({0}), frozenset({1})
UNKNOWN = NEGATIVE | ZERO | POSITIVE


def vanishes(expression: sp.Expr) -> bool:
    """Whether an expression is zero, if only by an identity: to 300 digits, at two generic points."""
    if expression.is_Number or expression.is_Symbol:
        return bool(expression.is_zero)
    for trial in range(1 if expression.is_number else 2):
        try:
            if not at_generic_point(expression, trial).evalf(15, maxn=300, strict=True).is_zero:
                return False
        except sp.PrecisionExhausted:
            continue
    return True


def at_generic_point(expression: sp.Expr, trial: int = 0) -> sp.Expr:
    symbols = sorted(expression.free_symbols, key=sp.default_sort_key)
    return expression.xreplace({symbol: _generic(symbol, 2 * i + trial) for i, symbol in enumerate(symbols)})


def _generic(symbol: sp.Symbol, index: int) -> sp.Rational:
    size = sp.Rational(sp.prime(200 + index), 1 if symbol.is_integer else 1009 if index % 2 else 2003)
    return -size if symbol.is_nonpositive else size


def possible_signs(expression: sp.Expr) -> Signs:
    """The signs that the expression may have, under the assumptions on its symbols."""
    if vanishes(expression):
        return ZERO
    if expression.is_number and not expression.is_Rational:
        expression = expression.evalf(15, maxn=300)
    real = {
        s: sp.Dummy(**{**s.assumptions0, "real": True}) for s in expression.free_symbols if s.is_real is None
    }
    expression = expression.xreplace(real)
    for power in expression.atoms(sp.exp):  # SymPy does not know on which side of 1 these are
        exponent, above_one = power.args[0], 1 + sp.Dummy(positive=True)
        if exponent.is_positive or exponent.is_negative:
            expression = expression.xreplace({power: above_one if exponent.is_positive else 1 / above_one})
    signs = _assumed(expression)
    for rewrite in (sp.factor, sp.simplify):
        if len(signs) > 1:
            signs &= _assumed(rewrite(expression))
    return signs


def _assumed(expression: sp.Expr) -> Signs:
    if not expression.is_extended_real and not expression.is_rational_function():
        return UNKNOWN  # it may be complex, and "not positive" then says nothing
    tests = {-1: expression.is_extended_negative, 0: expression.is_zero, 1: expression.is_extended_positive}
    return frozenset(sign for sign, answer in tests.items() if answer is not False) or UNKNOWN
