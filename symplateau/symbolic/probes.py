"""Compare a float64 form of a derivative with mpmath: near zero, in the tails and at large offsets.

The reference comes from finite differences of the expression as it was written, so it shares neither a
rewriting nor a rule of differentiation with the forms that it judges.
"""

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import mpmath
import numpy as np
import sympy as sp

from symplateau.codegen.arrays import ArrayBackend
from symplateau.codegen.kernel import Kernel, compile_kernel
from symplateau.codegen.targets.numpy import NumPy
from symplateau.symbolic.smoothness import as_quotients
from symplateau.validation import EPS, Array

_ODD = 1.0137  # keeps probes off a kink at a round number
# Distances from a landmark, in its scale.
_DISTANCES = _ODD * np.array(
    [1e-12, 1e-8, 1e-5, 1e-3, *np.geomspace(1 / 64, 64, 25), 90, 200, 400, 720, 1e3, 1e4, 1e6, 1e8]
)
_MOST_LANDMARKS = 4  # that get all the probes
_SAME_PLACE = 1e-4  # relative; rounding splits a fourfold root by about this much
_STEP_BITS = 100  # a difference errs by about its step, which must be far below float64's rounding
_NEGLIGIBLE = 1e-100  # smaller errors do not count, and 400 bits resolve them
_LARGEST_ARGUMENT_BITS = 1500  # exp(1000) passes; mpmath would never finish exp(exp(1e8))
_FLOAT32_REACH = 1100  # past the probe at 1000
_ROUNDINGS = 32  # allowed in the value; each derivative may have twice as many as the one before


class _Floats(NumPy):
    """Computes in the type of its arguments, which are few."""

    def convert(self, arguments: Sequence[sp.Symbol]) -> Iterator[str]:
        return (f"{a} = np.asarray({a})" for a in arguments)

    shortcut, spread = ArrayBackend.shortcut, ArrayBackend.spread  # which need no helper


class Landmark(NamedTuple):
    """A point where an argument or a denominator vanishes, and the distance over which that changes by 1."""

    center: float
    scale: float
    is_exact: bool  # whether a form can find the distance from it without rounding


def landmarks(expression: sp.Expr, x: sp.Symbol, values: Mapping[sp.Symbol, float]) -> list[Landmark]:
    """The origin, and the points where cancellation is likely, for these values of the other symbols."""
    expression = as_quotients(expression)
    denominators = list(sp.ordered({p.base for p in expression.atoms(sp.Pow) if p.exp.is_negative}))
    found = [Landmark(0.0, 1.0, True)]
    kinks = {relation.lhs - relation.rhs for relation in expression.atoms(sp.Rel)}
    for inner in [*denominators, *sp.ordered(inner_expressions(expression) | kinks)]:
        fixed = inner.xreplace({symbol: sp.Rational(value) for symbol, value in values.items()})
        polynomial = fixed.as_poly(x)
        if polynomial is not None:
            marks = _roots(polynomial) if polynomial.degree() > 0 else []
        else:
            marks = _sign_changes(fixed, x) if inner in denominators and not fixed.is_nonzero else []
        for mark in marks:
            # One landmark serves another at the same place, and of about its scale.
            near = [m for m in found if abs(mark.center - m.center) <= _SAME_PLACE * m.scale]
            if not any(1 / 8 <= mark.scale / m.scale <= 8 for m in near):
                found.append(mark)
    return found


def _roots(polynomial: sp.Poly) -> list[Landmark]:
    coefficients, degree = [float(c) for c in polynomial.all_coeffs()], polynomial.degree()
    scale = 2.0 ** -round(math.log2(abs(coefficients[0])) / degree)
    roots = [float(z.real) for z in np.roots(coefficients) if abs(z.imag) <= _SAME_PLACE * abs(z.real)]
    is_shift = degree == 1 and abs(coefficients[0]) == 1
    return [Landmark(root, scale, is_shift and polynomial(sp.Rational(root)) == 0) for root in roots]


def _sign_changes(expression: sp.Expr, x: sp.Symbol) -> list[Landmark]:
    """The zeros closest to the origin, by bisection."""
    function, grid = _compiled(expression, (x,)), np.r_[-_DISTANCES[::-1], _DISTANCES]
    with np.errstate(all="ignore"):
        signs = np.sign(function(grid))
        changes = np.flatnonzero(signs[:-1] * signs[1:] < 0)
        low, high = grid[changes], grid[changes + 1]
        for _ in range(64):
            is_below = np.sign(function(middle := (low + high) / 2)) == signs[changes]
            low, high = np.where(is_below, middle, low), np.where(is_below, high, middle)
    return [Landmark(float(root), 1.0, False) for root in sorted(high, key=abs)]


def inner_expressions(expression: sp.Expr) -> set[sp.Expr]:
    """What the expression's functions and powers are applied to."""
    outer = expression.atoms(sp.Function, sp.Pow)
    return {a for node in outer for a in node.args if isinstance(a, sp.Expr) and a.free_symbols}


class Probes:
    """Points along `x`, for fixed values of the other symbols, with the true derivatives up to `order`."""

    def __init__(
        self, expression: sp.Expr, x: sp.Symbol, values: Mapping[sp.Symbol, float], order: int, smooth: bool
    ) -> None:
        self.symbols, self.others = (x, *values), list(values.values())
        everywhere = landmarks(expression, x, values)
        self.landmarks, self.centers = everywhere[:_MOST_LANDMARKS], [mark.center for mark in everywhere]
        self._context = mpmath.MPContext()
        self._function = self._in_mpmath(expression)

        offsets = [*-_DISTANCES, *_DISTANCES, *([0.0] if smooth else [])]
        # The others get two, so that no patch can pass over one unseen.
        places = [(m, offsets if m in self.landmarks else (-_ODD, _ODD)) for m in everywhere]
        points = sorted({m.center + m.scale * offset for m, around in places for offset in around})
        # Inner arguments come first, so that each is known to be tractable before its function is called.
        for argument in sp.ordered(a for a in inner_expressions(expression) if not a.is_rational_function()):
            sizes = map(self._context.mag, self._in_mpmath(argument)(points))
            points = [p for p, size in zip(points, sizes, strict=True) if not size > _LARGEST_ARGUMENT_BITS]
        self.points = np.array(points)
        self.exact = self.derivatives(points, order + 1)
        with np.errstate(all="ignore"):  # a true value may be no float
            self.true = self.exact.astype(float).T
        for index in np.flatnonzero(np.isin(points, [mark.center for mark in self.landmarks])):
            # At a true pole or branch point, the highest difference falls when the step grows.
            coarse = self.derivatives([points[index]], order + 1, stride=16)[0, -1]
            if abs(self.exact[index][-1]) > 1 + 2 * abs(coarse):
                self.true[:, index] = np.nan

    def _in_mpmath(self, expression: sp.Expr) -> Callable[[Sequence[Any]], Array]:
        kernel = compile_kernel(Kernel("evaluate", "", self.symbols, expression), "mpmath")
        context = kernel.__globals__["mpmath"] = self._context
        poles = (ArithmeticError, ValueError, TypeError, context.NoConvergence)  # or what is not real

        def evaluate(points: Array) -> Array:
            values = map(context.convert, kernel(points, *map(context.mpf, self.others)))
            return np.array([value.real if value.imag == 0 else context.nan for value in values], object)

        @np.errstate(all="ignore")
        def at(points: Sequence[Any]) -> Array:
            return _where_possible(
                evaluate, np.array([*map(context.mpf, points)], object), poles, context.nan
            )

        return at

    def derivatives(self, points: Sequence[float], order: int, stride: int = 1) -> Array:
        """Derivatives 0 to `order` in a row for each point, from values just beside it, as it may be 0/0."""
        context = self._context
        with context.workprec(400 + _STEP_BITS * order):
            step = context.ldexp(stride, -_STEP_BITS)
            offsets = [(k + 0.5) * step for k in range(order + 1)]
            values = self._function([point + offset for point in points for offset in offsets])
            table = values.reshape(len(points), order + 1)
            for k in range(1, order + 1):
                table[:, k:] = np.diff(table[:, k - 1 :]) * (1 / step)
        return table

    def errors(self, form: sp.Expr, order: int) -> Array:
        """The error of a form at each point, where 1 is what rounding excuses.

        It is inf where the form overflows on its way, and NaN where the true value is no real float.
        """
        values, (true, slope) = self._in_floats(form, np.float64), self.true[order : order + 2]
        distances = [abs(self.points - m.center) + m.scale * 2.0**-40 for m in self.landmarks if m.is_exact]
        with np.errstate(all="ignore"):
            # Rounding the distance from a landmark moves the value too.
            allowed = (
                _ROUNDINGS * 2**order * EPS * (abs(true) + np.min(distances, 0) * abs(slope)) + _NEGLIGIBLE
            )
            errors = np.minimum(abs(values - true) / allowed, 1 / EPS)
        if not self.others:  # an overflow in float32 alone counts as a narrow failure
            in_range = (abs(self.points) < _FLOAT32_REACH) & (abs(true) < 1e30)
            errors[in_range] += 2 * np.isnan(self._in_floats(form, np.float32, in_range))
        return np.where(np.isfinite(allowed), np.where(np.isfinite(values), errors, np.inf), np.nan)

    def _in_floats(self, form: sp.Expr, dtype: Any, chosen: Any = ...) -> Array:
        kernel = _compiled(form, self.symbols)
        # A hidden overflow would spoil a gradient, and warn the user.
        with np.errstate(all="raise", under="ignore"):
            points = self.points[chosen].astype(dtype)
            return _where_possible(lambda x: kernel(x, *self.others), points, FloatingPointError, np.nan)


def _where_possible(function: Callable[[Array], Array], points: Array, failures: Any, nan: Any) -> Array:
    """The function's values, and `nan` at the points where it raises one of the `failures`."""
    try:
        return function(points)
    except failures:
        if len(points) <= 1:
            return np.full(len(points), nan)
        return np.concatenate(
            [_where_possible(function, x, failures, nan) for x in np.array_split(points, 2)]
        )


@functools.lru_cache(maxsize=64)
def _compiled(form: sp.Expr, symbols: Sequence[sp.Symbol]) -> Callable[..., Array]:
    return compile_kernel(Kernel("evaluate", "", symbols, form), _Floats())
