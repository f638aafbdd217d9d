"""Trapezoid rules for expectations over a standard normal vector of up to three components.

For analytic integrands the trapezoid rule converges geometrically, and far faster than Gauss-Hermite
when a pole is near the real axis, as that of a steep tanh is.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from symplateau.errors import LimitError
from symplateau.validation import Array

Integrand = Callable[[Array], Array]  # points (S, n) to values (S, k)

MAX_NODES = 20_000_000
_MAX_LINE = {1: 1_000_000, 2: 20_000, 3: 20_000}  # nodes along one axis, by dimension
_MAX_CONFIRMED = 1_000_000
_MAX_RADIUS = 30.0
_COARSEST = 0.35  # the step that the Gaussian itself needs
_LEVELS_PER_OCTAVE = 4
_FEATURE_WIDTH = 4.0  # tanh, exp and their like are monotone or flat over a shorter stretch of their argument
_GOLDEN = (1 + math.sqrt(5)) / 2
_STRETCH = 4.0  # x = 4 sinh(t/4): steps widen as fast as the falling weight allows


class Demand(NamedTuple):
    """What an integrand asks of a rule."""

    densities: Array  # nodes for each unit of length, along each axis
    growing: Integrand | None  # the integrand's size, if that may move weight into the tails
    kinked: bool  # if so, no density converges geometrically


@dataclass(frozen=True)
class Grid:
    """A product rule inside a ball. Each level of an axis shortens its step by a factor 2^(1/4)."""

    levels: tuple[int, ...]
    radius: float
    shift: float = 0.0  # of the nodes, in steps

    @property
    def count(self) -> float:
        """The number of nodes, roughly."""
        filled = (1.0, 0.9, 0.68)[len(self.levels) - 1]
        return filled * math.prod(2 * _extent(self.radius) / step(level) for level in self.levels)

    def finer(self) -> "Grid":
        """A rule whose error is a small fraction of this one's."""
        return Grid(tuple(level + 1 for level in self.levels), self.radius + 0.5)

    def scaled(self, levels: int) -> "Grid":
        """This rule with more levels, and the radius that multiplies its digits by the same factor."""
        radius = self.radius * 2 ** (levels / _LEVELS_PER_OCTAVE / 2)
        return Grid(tuple(level + levels for level in self.levels), radius)

    def at_least(self, densities: Array) -> "Grid":
        """This rule, refined to `densities` nodes for each unit of length along each axis."""
        needed = (levels_for(min(max(1, d * _COARSEST), 1e12)) for d in densities.tolist())
        levels = tuple(map(max, self.levels, needed))
        return self if levels == self.levels else replace(self, levels=levels)

    @np.errstate(all="ignore")
    def covering(self, integrand: Integrand, tolerance: float) -> "Grid":
        """This rule, widened until the integrand's tails are negligible."""
        size = np.abs(integrand(probes(len(self.levels)))).mean(axis=0) + np.finfo(float).tiny
        if not np.isfinite(size).all():
            return self  # the caller meets the same values, and reports them
        return replace(self, radius=_radius(integrand, size, len(self.levels), self.radius, tolerance)[0])

    def nodes(self) -> tuple[Array, Array]:
        """The points (S, n) and their weights."""
        columns, squares, weights = np.zeros((0, 1)), np.zeros(1), np.ones(1)
        for axis, level in enumerate(self.levels):
            # Each axis has its own shift, or a kink along a diagonal would keep its place among the nodes.
            line, line_weights = _line(level, self.radius, self.shift * _GOLDEN**axis % 1)
            inside = line**2 <= self.radius**2 - squares[:, None]
            counts, new = np.count_nonzero(inside, axis=1), np.broadcast_to(line, inside.shape)[inside]
            columns, weights = (
                np.vstack([columns.repeat(counts, axis=1), new]),
                np.outer(weights, line_weights)[inside],
            )
            squares = squares.repeat(counts) + new**2 if axis + 1 < len(self.levels) else squares
        return columns.T, weights

    def precise_nodes(self, context: Any) -> tuple[Array, Array]:
        """The points as numbers of an mpmath context, and the volumes of their cells up to a factor."""
        steps = np.array([step(level) / _STRETCH for level in self.levels])
        counts = np.rint(np.arcsinh(self.nodes()[0] / _STRETCH) / steps)
        t = np.frompyfunc(context.fmul, 2, 1)(counts, steps)
        return _STRETCH * np.frompyfunc(context.sinh, 1, 1)(t), np.frompyfunc(context.cosh, 1, 1)(t).prod(
            axis=1
        )


def levels_for(factor: float) -> int:
    """How many levels divide the step by at least `factor`."""
    return math.ceil(_LEVELS_PER_OCTAVE * math.log2(factor))


def step(level: int) -> float:
    return _COARSEST * 2 ** (-level / _LEVELS_PER_OCTAVE)


@functools.cache
def probes(dimension: int) -> Array:
    """A few fixed points that are spread like the distribution, the origin among them."""
    points = np.random.default_rng(0).normal(size=(32, dimension))
    points[0] = 0
    return points


@np.errstate(over="ignore")
def bumps(arguments: Array) -> Array:
    """A column of ones, and a bump with long tails wherever one of a formula's `arguments` (S, k) is small.

    A narrow peak of the formula can fall between all the nodes of a rule, but these tails cannot.
    """
    squares = np.fmax((arguments.T / _FEATURE_WIDTH) ** 2, 0)  # NaN counts as 0
    return np.vstack([np.ones(len(arguments)), np.divide(1, 1 + squares, order="C")]).T


def fit(integrand: Integrand, start: Grid, tolerance: float) -> tuple[Grid, float]:
    """The coarsest rule from `start` on that meets a relative `tolerance`, and its estimated error.

    By Fubini, the error is at most the sum over axes of the mean error along lines in that direction,
    so the search never builds a full grid.
    """
    dimension, goal = len(start.levels), tolerance / 10
    sizes = [_line_sums(integrand, dimension, axis, _line(8, start.radius))[1] for axis in range(dimension)]
    radius, error = _radius(integrand, np.mean(sizes, axis=0), dimension, start.radius, goal)
    if not error <= goal:
        raise LimitError(
            "The integrand grows about as fast as the Gaussian falls; it may have no expectation."
        )
    levels = list(start.levels)
    for axis in range(dimension):
        while (line_error := _line_error(integrand, dimension, axis, levels[axis], radius)) > goal:
            levels[axis] += 1 if line_error < 1e5 * goal else 2
            if Grid((levels[axis],), radius).count > _MAX_LINE[dimension]:
                raise _too_steep("The integrand", f"more than {_MAX_LINE[dimension]:,} nodes along one axis")
        error += line_error
    return Grid(tuple(levels), radius), error


def confirm(integrand: Integrand, grid: Grid, tolerance: float, what: str) -> tuple[Grid, float]:
    """`grid`, refined until a finer one agrees with it, and their relative difference.

    The lines of `fit` can all miss a narrow peak, which a whole grid meets. A large rule is so dense
    already that it is left as it is.
    """
    if len(grid.levels) == 1 or affordable(grid, what).count > _MAX_CONFIRMED:
        return grid, 0.0

    def sums(rule: Grid) -> tuple[Array, Array]:
        points, weights = rule.nodes()
        values = integrand(points)
        return weights @ values, weights @ np.abs(values) + np.finfo(float).tiny

    value = sums(grid)[0]
    while True:
        finer = replace(grid.finer(), radius=grid.radius)
        better, size = sums(finer)
        gap = float((np.abs(better - value) / size).max())
        if gap <= tolerance / 2:
            return grid, gap
        grid, value = affordable(finer, what), better


def affordable(grid: Grid, what: str) -> Grid:
    if grid.count > MAX_NODES:
        raise _too_steep(what, f"{grid.count:.1e} nodes, and the limit is {MAX_NODES:,}")
    return grid


def _too_steep(what: str, need: str) -> LimitError:
    return LimitError(
        f"{what} is too steep for quadrature, or has a kink: it needs {need}. Give Data.gaussian a "
        "larger `tolerance`, or a number of `samples` for quasi-Monte Carlo."
    )


def _extent(radius: float) -> float:
    return _STRETCH * math.asinh(radius / _STRETCH)


def _line(level: int, radius: float, shift: float = 0.0) -> tuple[Array, Array]:
    half = math.ceil(_extent(radius) / step(level))
    t = (np.arange(-half, half + 1) + shift) * step(level) / _STRETCH
    x = _STRETCH * np.sinh(t)
    return x, step(level) * np.cosh(t) * np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def _line_sums(
    integrand: Integrand, dimension: int, axis: int, line: tuple[Array, Array]
) -> tuple[Array, Array]:
    """The integrals along each probe line, and the mean of those of the absolute value."""
    origins = probes(dimension)[: None if dimension > 1 else 1]
    points = np.repeat(origins[:, None], len(line[0]), axis=1)
    points[..., axis] = line[0]
    values = integrand(points.reshape(-1, dimension)).reshape(*points.shape[:2], -1)
    return line[1] @ values, (line[1] @ np.abs(values)).mean(axis=0) + np.finfo(float).tiny


def _line_error(integrand: Integrand, dimension: int, axis: int, level: int, radius: float) -> float:
    # Shifting the nodes turns the phase of the aliased term; two pairs see it at any phase.
    lines = (_line(level, radius + 2, shift) for shift in (0, 0.5, 0.25, 0.75))
    (a, size), (b, _), (c, _), (d, _) = (_line_sums(integrand, dimension, axis, line) for line in lines)
    return float((np.hypot(a - b, c - d).mean(axis=0) / (2 * size)).max())


def _radius(
    integrand: Integrand, size: Array, dimension: int, radius: float, goal: float
) -> tuple[float, float]:
    """The radius outside which an integral of this `size` is negligible, and a bound on that part."""
    directions = probes(dimension)[1:] / np.linalg.norm(probes(dimension)[1:], axis=1, keepdims=True)
    directions = np.concatenate([directions, -directions])
    while True:
        mass = radius ** (dimension - 2) * math.exp(-(radius**2) / 2)
        tail = mass * float((np.abs(integrand(radius * directions)).max(axis=0) / size).max())
        if not tail > goal or radius >= _MAX_RADIUS:
            return radius, tail
        radius += 0.25
