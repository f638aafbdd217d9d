"""Expectations over a standard normal vector, with every error of the rule inside the balls.

A box is cut into cells, each with a product of Gauss-Legendre rules. If the integrand is at most M on the
Bernstein ellipse ρ about [-1, 1], the rule of n ≥ 2 points errs by at most (64/15) M ρ^(-2n)/(1 - ρ^(-2));
see derivations/proofs.md. Complex balls give M, and envelopes bound what lies outside the box.
"""

import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import flint
import numpy as np
from flint import acb, arb

from symplateau import validation
from symplateau.errors import AssumptionError
from symplateau.proof.analytic import Affine, ComplexBalls, as_ball
from symplateau.proof.envelopes import Envelope, Envelopes
from symplateau.series.balls import Balls, upper_bound
from symplateau.validation import Array

Integrand = Callable[[Array, Balls], Array]  # one point (n,) and its domain, to a vector of values
Cell = tuple[tuple[float, float], ...]  # the center and the half-width on each axis; binary, and so exact

MAX_NODES = 1_000_000
_LEAST_NODES = 3  # for each digit on each axis: a constant integrand takes that many
_MAX_CELLS = 5_000
_MAX_RADIUS = 1_024
_ELLIPSES = (11.0, 7.0, 5.0, 3.5, 2.5, 2.0)  # each needs about a quarter more points than the one before
_TYPICAL_CELLS = 100  # among which the tolerance is shared; the errors themselves are added up
_ADVICE = "Lower `digits`, or use fewer units or samples in place of the expectation."


@dataclass(frozen=True)
class Rule:
    """Σ weight · f(point) is within `error` of the expectation, for each entry f of the integrand."""

    points: Array  # (n, nodes)
    weights: Array
    error: Array  # balls about 0


def gaussian_rule(integrand: Integrand, dimension: int, digits: int, most_nodes: float = MAX_NODES) -> Rule:
    """A rule whose error is about 10^-digits of each entry's size. Call it inside `with Balls(...)`."""
    # Planning evaluates the integrand, so first refuse what the density alone would need.
    validation.within_limit((_LEAST_NODES * digits) ** dimension, most_nodes, "nodes or more", _ADVICE)
    plan = _Plan(integrand, dimension, digits)
    with Balls(15):  # bounds need few digits
        radius, error = plan.box()
        cells, degrees = [], []
        pending: list[Cell] = list(
            itertools.product([(-radius / 2, radius / 2), (radius / 2,) * 2], repeat=dimension)
        )
        for _ in range(_MAX_CELLS):
            if not pending:
                break
            cell = pending.pop()
            if isinstance(found := plan.rule_on(cell), int):
                pending += _halves(cell, found)
                continue
            cells.append(cell)
            degrees.append(found[0])
            error += found[1]
            validation.within_limit(sum(map(math.prod, degrees)), most_nodes, "nodes or more", _ADVICE)
        if pending:
            raise AssumptionError(
                "The integrand is too steep, or not analytic near the real inputs, so the error of a "
                "quadrature cannot be bounded. Use samples."
            )
        errors = np.array([arb(0, (error * size).upper()) for size in plan.sizes])
    points, weights = zip(*map(_nodes, cells, degrees), strict=True)
    return Rule(np.hstack(points), np.concatenate(weights), errors)


class _Plan:
    """Bounds on the integrand. Its entries are divided by their `sizes`, so that one number serves all."""

    def __init__(self, integrand: Integrand, dimension: int, digits: int) -> None:
        self.integrand, self.dimension, self.tolerance = integrand, dimension, arb(10) ** -digits
        self.complex_balls, real_balls = ComplexBalls(15), Balls(15)
        probes = real_balls.from_floats(np.random.default_rng(0).normal(size=(4, dimension)))
        sizes = sum(np.abs(integrand(point, real_balls)) for point in probes) / len(probes)
        self.sizes = [arb(size).upper() if arb(size).upper() > 0 else arb(1) for size in np.asarray(sizes)]
        self.most_points = 10 + 2 * digits  # on one axis of a cell: enough for the smallest ellipse

    def box(self) -> tuple[float, Any]:
        """The half-width of a box, and a bound on the expectation outside it."""
        point = np.array([Envelope.coordinate() for _ in range(self.dimension)])
        envelopes = list(map(Envelope.of, self.integrand(point, Envelopes(15))))
        radius = 4.0
        while radius <= _MAX_RADIUS:
            tails = (e.tail(radius, self.dimension) / s for e, s in zip(envelopes, self.sizes, strict=True))
            if (tail := upper_bound(tails)) < self.tolerance:
                return radius, tail
            radius += math.ceil(radius / 16)
        raise AssumptionError("The integrand grows so fast that the Gaussian's tails cannot be bounded.")

    def rule_on(self, cell: Cell) -> tuple[tuple[int, ...], Any] | int:
        """The points on each axis, and the error; or else the axis along which to halve the cell."""
        volume = math.prod(2 * arb(half) for _, half in cell)
        allowed = self.tolerance / _TYPICAL_CELLS
        degrees, error = [], arb(0)
        for axis in sorted(range(self.dimension), key=lambda axis: -cell[axis][1]):
            best: tuple[float, Any] = (self.most_points + 1, None)
            for rho in _ELLIPSES:
                region = _region(cell, axis, rho)
                factor = _density_bound(region) * volume * 32 / 15 / (1 - 1 / arb(rho * rho))
                if _points_needed(factor / allowed, rho) < best[0]:  # or not even a size of 1 would do
                    factor *= self._size_on(region)
                    if (count := _points_needed(factor / allowed, rho)) < best[0]:
                        best = count, factor / arb(rho) ** int(2 * count)
            if best[1] is None:
                return axis if cell[axis][1] * 8 > max(half for _, half in cell) else self._widest(cell, axis)
            degrees.append((axis, int(best[0])))
            error += best[1]
        return tuple(count for _, count in sorted(degrees)), error

    def _widest(self, cell: Cell, axis: int) -> int:
        """A cell that is thin along `axis` may fail through its other sides, as on a slanted ridge."""
        widest = max(range(self.dimension), key=lambda other: cell[other][1])
        slim = tuple((center, half if i == axis else 0.0) for i, (center, half) in enumerate(cell))
        return widest if self._size_on(_region(slim, axis, _ELLIPSES[-1])).is_finite() else axis

    def _size_on(self, region: Array) -> Any:
        values = self.integrand(Affine.coordinates(region), self.complex_balls)
        return upper_bound(
            as_ball(value).abs_upper() / size for value, size in zip(values, self.sizes, strict=True)
        )


def _points_needed(ratio: Any, rho: float) -> float:
    if not ratio.is_finite():
        return math.inf
    return max(2, math.ceil(float((ratio.upper() + 1).log()) / (2 * math.log(rho))))


def _region(cell: Cell, axis: int, rho: float) -> Array:
    """The cell, with its side along `axis` widened to a rectangle around the Bernstein ellipse."""
    region = np.array([acb(arb(center, half)) for center, half in cell])
    (center, half), ratio = cell[axis], arb(rho)
    across, up = (half * (ratio + sign / ratio) / 2 for sign in (1, -1))
    region[axis] = acb(arb(center, across.upper()), arb(0, up.upper()))
    return region


def _density_bound(region: Array) -> Any:
    bound = arb(1)
    for z in region:
        x, y = z.real.abs_lower(), z.imag.abs_upper()
        bound *= ((y * y - x * x) / 2).exp() / (2 * arb.pi()).sqrt()
    return bound


def _halves(cell: Cell, axis: int) -> list[Cell]:
    center, half = cell[axis]
    if half < abs(center) * 2.0**-40:  # the next centers would be rounded
        raise AssumptionError("The integrand has a singularity at a real input, or next to one.")
    return [(*cell[:axis], (center + sign * half / 2, half / 2), *cell[axis + 1 :]) for sign in (-1, 1)]


def _nodes(cell: Cell, degrees: tuple[int, ...]) -> tuple[Array, Array]:
    lines = [_line(*side, count, flint.ctx.prec) for side, count in zip(cell, degrees, strict=True)]
    grids = np.meshgrid(*(points for points, _ in lines), indexing="ij")
    weights = functools.reduce(np.multiply.outer, (weights for _, weights in lines))
    return np.array([grid.ravel() for grid in grids]), weights.ravel()


def _line(center: float, half: float, count: int, bits: int) -> tuple[Array, Array]:
    """The nodes on one side of a cell, and their weights, which hold the normal density."""
    roots, weights = _legendre(count, bits)
    points = roots * arb(half) + arb(center)
    densities = np.array([(-x * x / 2).exp() for x in points]) / (2 * arb.pi()).sqrt()
    return points, weights * densities * arb(half)


@functools.lru_cache(maxsize=512)
def _legendre(count: int, bits: int) -> tuple[Array, Array]:
    roots, weights = zip(*(arb.legendre_p_root(count, k, weight=True) for k in range(count)), strict=True)
    return np.array(roots), np.array(weights)
