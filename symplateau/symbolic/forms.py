"""Forms of a derivative that are equal in the reals, but not in floating point."""

import functools
import math

import sympy as sp

from symplateau.codegen.algebra import slope_of
from symplateau.codegen.stable import Expm1, Log1p, stabilize
from symplateau.symbolic.smoothness import as_quotients

_LARGEST_TO_FACTOR = 1500  # in a rough measure of the work; more takes seconds
_LARGEST_COEFFICIENT = 2**32  # a product of a few larger ones overflows in float32


def derivatives(expression: sp.Expr, variable: sp.Symbol, order: int) -> list[sp.Expr]:
    """The expression and its derivatives up to `order`, all in stable form."""
    return [_derivative(expression, variable, k)[0] for k in range(order + 1)]


@functools.lru_cache(maxsize=1024)
def _derivative(expression: sp.Expr, variable: sp.Symbol, order: int) -> tuple[sp.Expr, sp.Expr]:
    """A derivative in its form for computing, and in that from which the next is taken."""
    if not order:
        return (stabilize(expression),) * 2
    # Multiplied out, like terms merge; nested, the size doubles with each order.
    slope = sp.expand_mul(slope_of(_derivative(expression, variable, order - 1)[1], variable))
    if slope.has(sp.exp):
        # Merging exponentials keeps exp(a) exp(-exp(a)) from becoming inf times 0.
        return _common_exponential(sp.powsimp(slope, combine="exp")), slope
    return (sp.factor_terms(slope), slope) if slope.atoms(sp.Function) else (factored(slope),) * 2


def _common_exponential(total: sp.Expr) -> sp.Expr:
    """An exponential that is a factor of every term, taken out of the sum."""
    factors = set.intersection(*(set(sp.Mul.make_args(term)) for term in sp.Add.make_args(total)))
    common = sp.Mul(*(factor for factor in factors if isinstance(factor, sp.exp) or factor.is_number))
    return common * sp.Add(*(term / common for term in sp.Add.make_args(total)))


def elementary(expression: sp.Expr) -> sp.Expr:
    """The expression in functions that every target has."""
    expression = as_quotients(expression).replace(sp.sech, lambda z: 1 / sp.cosh(z))
    return expression.replace(sp.sinc, lambda z: sp.sin(z) / z)


def factored(expression: sp.Expr) -> sp.Expr:
    """The expression over one denominator and in factors, or as it is where that would take long."""
    # Each function is masked, or SymPy would take exp(1000 a) for a polynomial of that degree in exp(a).
    masks = {function: sp.Dummy() for function in sp.ordered(expression.atoms(sp.Function))}
    masked = expression.xreplace(masks)
    degree = max(
        (abs(power.exp.as_coeff_Mul()[0].as_numer_denom()[0]) for power in masked.atoms(sp.Pow)), default=0
    )
    size = sp.count_ops(masked) * 2 ** len(masked.free_symbols) + degree**2
    if size > _LARGEST_TO_FACTOR or expression.has(sp.Piecewise):
        return expression
    return sp.factor(masked).xreplace({mask: function for function, mask in masks.items()})


def decaying(expression: sp.Expr, x: sp.Symbol, side: int) -> sp.Expr:
    """The expression in powers of exp(-|x|), which cannot overflow, for x of the sign `side`."""
    decay = sp.Dummy(positive=True)
    exponentials = expression.rewrite([sp.sinh, sp.cosh, sp.tanh], sp.exp)
    powers = exponentials.xreplace({x: -side * sp.log(decay)}).xreplace({sp.log(decay): -side * x})
    return factored(powers).xreplace({decay: sp.exp(-side * x)})


def polished(expression: sp.Expr) -> sp.Expr:
    """The expression with the changes that help any form."""
    return _small_arguments(expression).replace(lambda e: e.is_Mul, _moderate_coefficients)


def _small_arguments(expression: sp.Expr) -> sp.Expr:
    """log(1 + x), exp(x) - 1, 1 - cos x and √(1 + x) - 1 in forms that keep their digits for small x."""

    def rewritten(node: sp.Expr) -> sp.Expr:
        if isinstance(node, sp.log) and node.args[0].is_Add and node.args[0].as_coeff_Add()[0] == 1:
            return Log1p(node.args[0] - 1)
        if node.is_Add and len(node.args) == 2:
            level, rest = node.as_coeff_Add()
            if level and isinstance(function := -rest / level, sp.exp | sp.cos):
                x = function.args[0]
                return level * (-Expm1(x) if isinstance(function, sp.exp) else 2 * sp.sin(x / 2) ** 2)
            if (
                level
                and function.is_Pow
                and function.exp == sp.S.Half
                and function.base.as_coeff_Add()[0] == 1
            ):
                return level * (1 - function.base) / (1 + function)
        return node

    return expression.replace(lambda e: isinstance(e, sp.log | sp.Add) and not e.is_number, rewritten)


def _moderate_coefficients(product: sp.Expr) -> sp.Expr:
    """Factoring turns decimals into huge integers over a huge divisor; a power of 2 undoes that exactly."""
    factors = []
    for base, exponent in (factor.as_base_exp() for factor in product.args):
        sizes = [abs(term.as_coeff_Mul()[0]) for term in base.args] if base.is_Add else [sp.S.Zero]
        if min(sizes) and max(sizes) > _LARGEST_COEFFICIENT and all(size.is_Integer for size in sizes):
            scale = sp.S(2) ** round(sum(math.log2(size.p) for size in sizes) / len(sizes))
            factors += [scale**exponent, (base / scale) ** exponent]
        else:
            factors.append(base**exponent)
    return sp.Mul(*factors) if len(factors) > len(product.args) else product
