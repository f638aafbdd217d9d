"""What the pair integrals need to know of an activation: its closed form, or where its kinks are."""

import functools
import itertools
from typing import Any, NamedTuple

from symplateau.model.nonlinearities import Activation


class ClosedForm(NamedTuple):
    """φ(a) = Σ weight · base(gain · a + shift) + Σ polynomial[n] · aⁿ, in whole or SymPy numbers."""

    base: str | None  # "erf" or "relu"
    terms: tuple[tuple[Any, Any, Any], ...]  # weight, gain and shift; a ReLU's gain is 1
    polynomial: tuple[Any, ...] = ()


_BUILT_IN = {
    "erf": ClosedForm("erf", ((1, 1, 0),)),
    "relu": ClosedForm("relu", ((1, 1, 0),)),
    "identity": ClosedForm(None, (), (0, 1)),
}


@functools.lru_cache(maxsize=256)
def closed_form(activation: Activation) -> ClosedForm | None:
    """None unless it is a polynomial plus erfs, or plus a function that is piecewise linear."""
    if isinstance(activation.source, str):
        return _BUILT_IN.get(activation.source)
    import sympy as sp

    from symplateau.symbolic.catalog import a

    terms = []
    if activation.smooth:
        rest = activation.source.replace(sp.erfc, lambda x: 1 - sp.erf(x))
        for function in sorted(rest.atoms(sp.erf), key=sp.default_sort_key):
            weight = rest.subs(function, stand_in := sp.Dummy()).diff(stand_in)
            rest, (argument,) = rest.subs(function, 0), function.args
            terms.append((weight, argument.diff(a), argument.subs(a, 0)))
    elif (found := _pieces(activation)) is not None:
        points, pieces = found
        rest = pieces[0]
        for point, (left, right) in zip(points, itertools.pairwise(pieces), strict=True):
            terms.append((sp.expand((right - left).diff(a)), 1, -point))
    else:
        return None
    if sp.Tuple(*terms).free_symbols or not rest.is_polynomial(a):
        return None
    base = ("erf" if activation.smooth else "relu") if terms else None
    return ClosedForm(base, tuple(terms), tuple(sp.Poly(rest, a).all_coeffs()[::-1]) if rest != 0 else ())


def has_closed_form(first: Activation, second: Activation) -> bool:
    """Whether the integrals of this pair have one."""
    one, other = closed_form(first), closed_form(second)
    return one is not None and other is not None and len({one.base, other.base} - {None}) < 2


@functools.lru_cache(maxsize=256)
def kinks(activation: Activation) -> tuple[float, ...] | None:
    """Where its slope jumps. None if that is not known, or if the function itself jumps."""
    if activation.smooth:
        return ()
    if activation.source == "relu":
        return (0.0,)
    found = _pieces(activation)
    return None if found is None else tuple(map(float, found[0]))


@functools.lru_cache(maxsize=256)
def _pieces(activation: Activation) -> tuple[list[Any], list[Any]] | None:
    """The points at which a continuous function is pieced together, and its smooth pieces from the left."""
    import sympy as sp
    from sympy.core.relational import Relational

    from symplateau.symbolic.catalog import a

    cases = activation.expression.rewrite([sp.Abs, sp.Max, sp.Min, sp.Heaviside, sp.sign], sp.Piecewise)
    cases = sp.piecewise_fold(cases)
    conditions = cases.atoms(Relational)
    sides = [sp.expand(condition.lhs - condition.rhs) for condition in conditions]
    if not sides or not all(side.is_polynomial(a) and sp.degree(side, a) == 1 for side in sides):
        return None
    points = sorted({-side.subs(a, 0) / side.diff(a) for side in sides})
    insides = [
        (left + right) / 2 for left, right in itertools.pairwise([points[0] - 1, *points, points[-1] + 1])
    ]
    pieces = [cases.xreplace({c: c.subs(a, inside) for c in conditions}) for inside in insides]
    jumps = [
        (right - left).subs(a, x) for x, (left, right) in zip(points, itertools.pairwise(pieces), strict=True)
    ]
    if any(jump != 0 for jump in jumps) or not all(Activation(piece).smooth for piece in pieces):
        return None
    return points, pieces
