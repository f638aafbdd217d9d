"""Where no one form of a derivative is accurate along the whole line, join several.

Besides closed forms there are Taylor polynomials, which bridge 0/0 and cancellation near a point, and
straight lines, which stand in for a saturated tail whose formula would overflow.
"""

import functools
import math
from collections.abc import Iterator

import numpy as np
import sympy as sp

from symplateau.codegen.stable import Held
from symplateau.symbolic.probes import Landmark, Probes
from symplateau.validation import EPS, Array

_TERMS = 32  # these reach rounding at a third of the radius of convergence
_SLACK = 8  # where no form passes, any within this factor of the best does


def joined(forms: dict[sp.Expr, Array], probes: Probes, order: int) -> sp.Expr:
    """A piecewise form that is about as accurate at every probe as the best one there."""
    x, points = probes.symbols[0], probes.points
    # Where there is no real value, only a closed form can say so.
    errors = {form: np.nan_to_num(error, nan=0, posinf=np.inf) for form, error in forms.items()}
    failing = points[np.min(list(errors.values()), axis=0) > 1]
    for form, error in _approximations(probes, order, failing):
        errors[form] = np.minimum(error, errors.get(form, np.inf))  # 0 may serve both tails
    best = np.min(list(errors.values()), axis=0)
    allowed = np.where(best <= 1, 1, _SLACK * best)

    passes = {f: (error <= allowed) & (np.isfinite(error) | (f in forms)) for f, error in errors.items()}

    def reach(form: sp.Expr, start: int) -> int:
        """The first probe from `start` on at which the form fails."""
        return start + int(np.argmin([*passes[form][start:], False]))

    pieces, edges, start = [max(errors, key=lambda form: reach(form, 0))], [-sp.oo], 0
    while (end := reach(pieces[-1], start)) < len(points):
        # Change at a probe that both forms pass, so that no gap between two probes is taken on trust.
        following = max(errors, key=lambda form: (reach(form, end - 1) > end, reach(form, end)))
        worse = np.maximum(errors[pieces[-1]], errors[following]) / np.minimum(allowed, 1 / EPS)
        first = max([start, *np.flatnonzero(~passes[following][:end]) + 1])
        # Among equals, a closed form yields early: in float32 it cancels and overflows sooner.
        candidates = range(first, end)[:: 1 if pieces[-1] in forms else -1]
        shared = min(candidates, key=lambda index: max(worse[index], 1 / _SLACK), default=None)
        edges.append(sp.Float(points[shared] if shared is not None else points[end - 1 : end + 1].mean()))
        pieces.append(following)
        start = end
    return _piecewise(pieces, [*edges, sp.oo], x, default=next((f for f in forms if f in pieces), pieces[0]))


def _piecewise(pieces: list[sp.Expr], edges: list[sp.Expr], x: sp.Symbol, default: sp.Expr) -> sp.Expr:
    """Outside its range a piece is given a harmless argument, as a NaN there would reach a gradient."""
    if len(pieces) == 1:
        return default
    ranges: dict[sp.Expr, sp.Basic] = {}
    harmless = {}
    for form, low, high in zip(pieces, edges, edges[1:], strict=False):
        ranges[form] = ranges.get(form, sp.false) | ((low <= x) & (x < high))
        harmless[form] = low if low.is_finite else high
    del ranges[default]
    branches = [
        (form.xreplace({x: Held(sp.Piecewise((x, inside), (harmless[form], True)))}), inside)
        for form, inside in ranges.items()
    ]
    elsewhere = sp.Piecewise((harmless[default], sp.Or(*ranges.values())), (x, True))  # NaN passes through
    return sp.Piecewise(*branches, (default.xreplace({x: Held(elsewhere)}), True))


def _approximations(probes: Probes, order: int, failing: Array) -> Iterator[tuple[sp.Expr, Array]]:
    """Forms with their errors. Each counts only on the run of probes around its own point that it passes."""
    x, count = probes.symbols[0], len(probes.points)
    anchored = [
        (_taylor(probes, mark, order), min(int(np.searchsorted(probes.points, mark.center)), count - 1))
        for mark in probes.landmarks
        if (abs(failing - mark.center) < mark.scale).any()
    ]
    for end, side in ((0, -1), (count - 1, 1)):
        if not len(failing) or any(side * (center - probes.points[end]) > 0 for center in probes.centers):
            continue
        value, slope = probes.exact[end][order : order + 2]
        intercept = value.context.fsub(
            value, value.context.fmul(slope, probes.points[end], exact=True), prec=64
        )
        anchored.append((_number(intercept) + _number(slope) * x, end))

    for form, anchor in anchored:
        errors = probes.errors(form, order) if not form.has(sp.nan, sp.oo, -sp.oo) else np.full(count, np.inf)
        failures = np.cumsum(~(errors <= 1))
        run = (errors <= 1) & (failures == failures[anchor])
        if run[anchor] and run.sum() > 2:  # any form matches the point that it was taken from
            yield form, np.where(run, errors, np.inf)


def _taylor(probes: Probes, mark: Landmark, order: int) -> sp.Expr:
    """The Taylor polynomial of a derivative, nested."""
    values = probes.derivatives([mark.center], order + _TERMS)[0, order:]
    terms = [value * mark.scale**k / math.factorial(k) for k, value in enumerate(values)]
    # A term that vanishes comes out as the next one times the step of the differences.
    kept = [
        (k, _number(terms[k])) for k in range(_TERMS) if not abs(terms[k]) < EPS * abs(terms[k + 1]) / 2**20
    ]
    kept = [(k, coefficient) for k, coefficient in kept if coefficient != 0] or [(0, sp.S.Zero)]
    distance = (probes.symbols[0] - _number(mark.center)) / sp.Rational(mark.scale)

    def nest(inner: tuple[int, sp.Expr], outer: tuple[int, sp.Expr]) -> tuple[int, sp.Expr]:
        return outer[0], outer[1] + distance ** (inner[0] - outer[0]) * inner[1]

    lowest, polynomial = functools.reduce(nest, reversed(kept))
    return distance**lowest * polynomial


def _number(value: float) -> sp.Expr:
    """A float as SymPy's number; 0 if it is what a difference leaves of 0."""
    return sp.S.Zero if abs(value) < 1e-80 else sp.Float(float(value))
