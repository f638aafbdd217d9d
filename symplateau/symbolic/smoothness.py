"""Whether an expression has no kink, by an argument from its structure and never from samples.

A composition of analytic functions is analytic, except where an argument meets a singular point of its
function. That is harmless in two cases. The argument may cross a branch point, beyond which the expression
is not real, as in log(y). Or it may meet a pole inside sums and products alone, where the expression is
either infinite or analytic after all, as in sin(a)/a. Otherwise the argument must be shown to stay away.
"""

import functools
import itertools

import sympy as sp

from symplateau.codegen.stable import stabilize, textbook

_ANALYTIC = (  # on the whole real line
    *(sp.exp, sp.sin, sp.cos, sp.sinc, sp.atan, sp.sinh, sp.cosh, sp.tanh, sp.sech, sp.asinh),
    *(sp.erf, sp.erfc, sp.erfi, sp.Si, sp.Shi, sp.fresnels, sp.fresnelc),
    *(sp.airyai, sp.airybi, sp.airyaiprime, sp.airybiprime),
)
_BRANCH_POINTS = {
    **dict.fromkeys((sp.log, sp.loggamma, sp.Ei, sp.Ci, sp.bessely, sp.besselk), (0,)),
    **dict.fromkeys((sp.asin, sp.acos, sp.atanh, sp.erfinv), (-1, 1)),
    sp.acosh: (1,),
    sp.LambertW: (-1 / sp.E,),
}
_QUOTIENTS = {
    sp.tan: lambda x: sp.sin(x) / sp.cos(x),
    sp.cot: lambda x: sp.cos(x) / sp.sin(x),
    sp.sec: lambda x: 1 / sp.cos(x),
    sp.csc: lambda x: 1 / sp.sin(x),
    sp.coth: lambda x: 1 / sp.tanh(x),
    sp.csch: lambda x: 1 / sp.sinh(x),
}
_MOST_WAVES = 4  # sines and cosines in one argument; each doubles the cases of its bound


@functools.lru_cache(maxsize=256)
def is_smooth(expression: sp.Expr, variable: sp.Symbol) -> bool:
    """True if the expression is shown to be analytic in `variable` wherever it is real and finite."""

    def is_shown(form: sp.Expr) -> bool:
        return all(
            _has_no_kink(_less_its_logarithm(term, variable), variable) for term in sp.Add.make_args(form)
        )

    return is_shown(as_quotients(expression)) or is_shown(as_quotients(textbook(stabilize(expression))))


def _less_its_logarithm(term: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """f, for a constant times log f. At a zero of f a sum of such terms is infinite, or else analytic."""
    factor = term.as_independent(x, as_Add=False)[1]
    return factor.args[0] if isinstance(factor, sp.log) else term


def as_quotients(expression: sp.Expr) -> sp.Expr:
    """The expression with tan, coth and their like as quotients, which show their poles."""
    return expression.replace(lambda e: e.func in _QUOTIENTS, lambda e: _QUOTIENTS[e.func](*e.args))


def may_divide_by_zero(expression: sp.Expr) -> bool:
    """False if neither the expression nor a derivative has a denominator that may vanish."""
    powers = as_quotients(expression).atoms(sp.Pow)
    return expression.has(sp.sinc) or any(p.exp.is_negative and not _never_zero(p.base) for p in powers)


def _has_no_kink(node: sp.Expr, x: sp.Symbol, poles_allowed: bool = True) -> bool:
    if node.is_Atom or not node.has(x):
        return True
    if node.is_Add or node.is_Mul:
        return all(_has_no_kink(argument, x, poles_allowed) for argument in node.args)
    if node.is_Pow and node.exp.is_integer and not node.exp.has(x):
        is_finite = node.exp.is_nonnegative or _never_zero(node.base)
        is_harmless = poles_allowed or is_finite or _is_removable(node, x)
        return is_harmless and _has_no_kink(node.base, x, poles_allowed)
    if node.is_Pow:
        return _clears(node.base, (0,), x) and _has_no_kink(node.exp, x, False)

    *parameters, argument = node.args
    if any(parameter.has(x) for parameter in parameters):
        return False
    if isinstance(node, _ANALYTIC):
        return _has_no_kink(argument, x, False) or _is_removable(argument, x)
    if isinstance(node, sp.besselj | sp.besseli):
        return _clears(argument, () if parameters[0].is_integer else (0,), x)
    if isinstance(node, sp.gamma | sp.polygamma):
        return (poles_allowed or bool(argument.is_positive)) and _has_no_kink(argument, x, False)
    return node.func in _BRANCH_POINTS and _clears(argument, _BRANCH_POINTS[node.func], x)


def _clears(argument: sp.Expr, points: tuple[sp.Expr, ...], x: sp.Symbol) -> bool:
    """Whether a smooth argument avoids or crosses each branch point, and changes sign at its poles."""
    if not _has_no_kink(argument, x):
        return False
    if all(_never_zero(argument - point) for point in points) and _has_no_kink(argument, x, False):
        return True
    parts = [part for point in points or (0,) for part in sp.fraction(sp.together(argument - point))]
    return all(_has_simple_zeros(part, x) for part in (parts if points else parts[1:]))


def _has_simple_zeros(expression: sp.Expr, x: sp.Symbol) -> bool:
    factors = [f for f in sp.Mul.make_args(expression) if f.has(x) and not _never_zero(f)]
    if not factors:
        return True
    rest = sp.Mul(*factors)
    if _never_zero(rest.diff(x)):
        return True
    polynomial = rest.as_poly(x)
    return polynomial is not None and (polynomial.degree() == 1 or _never_zero(polynomial.discriminant()))


def _is_removable(quotient: sp.Expr, x: sp.Symbol) -> bool:
    """Whether a quotient of analytic functions stays finite at every zero of its polynomial denominator."""
    top, bottom = sp.fraction(sp.together(quotient))
    polynomial = bottom.as_poly(x)
    if polynomial is None or not _has_no_kink(top, x, False) or not bottom.has(x):
        return False
    roots = sp.roots(polynomial)
    vanishing = (top.diff(x, k).subs(x, root) == 0 for root, count in roots.items() for k in range(count))
    return sum(roots.values()) == polynomial.degree() and all(vanishing)


def _never_zero(expression: sp.Expr) -> bool:
    """True if that is shown for all real values of the symbols."""
    if expression.is_nonzero:
        return True
    if expression.is_Mul or (expression.is_Pow and expression.exp.is_Rational):
        return all(map(_never_zero, expression.args if expression.is_Mul else [expression.base]))
    polynomial = expression.as_poly(*expression.free_symbols) if len(expression.free_symbols) == 1 else None
    if polynomial is not None and polynomial.domain in (sp.ZZ, sp.QQ):
        return polynomial.count_roots() == 0
    cases = _over_ranges(expression)
    return any(all((sign * case).is_positive for case in cases) for sign in (1, -1))


def _over_ranges(expression: sp.Expr) -> list[sp.Expr]:
    """Expressions in positive symbols that together take every value of this one, and perhaps more."""

    def between(p: sp.Expr) -> sp.Expr:  # (-1, 1) for p > 0, and [-1, 1) for p ≥ 0
        return (p - 1) / (p + 1)

    ranges = {}
    for function in expression.atoms(sp.tanh, sp.erf, sp.atan, sp.cosh, sp.sech, sp.exp):
        positive, size = sp.Dummy(positive=True), sp.Dummy(nonnegative=True)
        table = {sp.atan: sp.pi / 2 * between(positive), sp.cosh: 1 + size, sp.sech: 1 / (1 + size)}
        ranges[function] = (table | {sp.exp: positive}).get(function.func, between(positive))
    waves = {wave: between(sp.Dummy(nonnegative=True)) for wave in expression.atoms(sp.sin, sp.cos)}
    if len(waves) > _MOST_WAVES:
        return [expression]
    cases = []
    for signs in itertools.product((1, -1), repeat=len(waves)):
        signed = {wave: sign * value for (wave, value), sign in zip(waves.items(), signs, strict=True)}
        top, bottom = sp.fraction(sp.together(expression.xreplace(ranges | signed)))
        cases.append((top if top.is_positive else sp.expand(top)) / bottom)
    return cases
