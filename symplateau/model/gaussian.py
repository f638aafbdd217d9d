"""Gaussian inputs with a teacher, and the two rules that turn them into weighted samples."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import NonFiniteError
from symplateau.model import quadrature
from symplateau.model.covariance import Covariance
from symplateau.model.quadrature import MAX_NODES, Grid
from symplateau.model.teachers import Teacher
from symplateau.series.domains import Multiprecision
from symplateau.validation import EPS, Array

Table = tuple[Array, Array, Array]  # inputs (S, n), targets (S, m) and weights (S,)

ROUNDING = 16 * EPS  # of a weighted sum over a grid, with its rounded nodes and weights
REPLICATES = 16
# 16 replicates exceed 4 of their standard errors once in 1,000 times, by Student's distribution.
STANDARD_ERRORS = 4
_FIRST_GRID = {1: Grid((12,), 9.0), 2: Grid((4, 4), 8.0), 3: Grid((1, 1, 1), 7.5)}
_DEFAULT_SAMPLES, _DEFAULT_NUMBERS = 2**16, 2**23  # the latter is 64 MB
_INSIDE = 1 - 1e-10  # a Sobol point can be 0, whose quantile is infinite
_MAX_PRECISE_NODES = 10_000  # a few seconds in mpmath


@dataclass(frozen=True, eq=False)
class Gaussian:
    """x ~ N(0, covariance), with the targets teacher(x) + noise · N(0, I)."""

    teacher: Teacher
    covariance: Covariance
    outputs: int
    noise: float = 0.0

    @property
    def dimension(self) -> int:
        """How many standard normal numbers make one sample."""
        return self.covariance.size + (self.outputs if self.noise else 0)

    def inputs(self, points: Array) -> Array:
        return self.covariance.inputs(points[:, : self.covariance.size])

    @np.errstate(all="ignore")
    def samples(self, points: Array) -> tuple[Array, Array]:
        """The inputs and targets of standard normal `points` (S, dimension)."""
        inputs = self.inputs(points)
        targets = self.teacher(inputs)
        if np.iscomplexobj(targets) or not np.isfinite(targets).all():
            raise NonFiniteError("The teacher must be real and finite for all inputs, as a Gaussian has all.")
        return inputs, targets + self.noise * points[:, self.covariance.size :] if self.noise else targets

    def moments(self, points: Array) -> Array:
        """Integrands like those of a loss and its derivatives, on which a rule is fitted and judged."""
        inputs, targets = self.samples(points)
        rows, growth = np.ascontiguousarray(targets.T), 1 + np.einsum("si,si->s", points, points)
        return np.vstack([rows, rows**2, rows * growth, np.abs(self.teacher.arguments(inputs)[1].T)]).T

    def features(self, points: Array) -> Array:
        return quadrature.bumps(self.teacher.arguments(self.inputs(points))[0])


@dataclass(frozen=True, eq=False)
class GridRule:
    """A trapezoid rule along the orthonormal columns of `axes`. `kinked` says that it converges slowly."""

    grid: Grid
    axes: Array
    error: float
    kinked: bool = False

    def nodes(self) -> tuple[Array, Array]:
        points, weights = self.grid.nodes()
        return (self.axes @ points.T).T, weights

    def rivals(self) -> Iterator["GridRule"]:
        """Rules that differ from this one by at least half its error."""
        yield replace(self, grid=self.grid.finer())
        # At a kink the error depends on where it falls between nodes, and may hardly change with the step.
        for shift in (1 / 4, 1 / 2, 3 / 4) if self.kinked else ():
            yield replace(self, grid=replace(self.grid, shift=shift))

    def sharpened(self, digits: int, tolerance: float) -> Grid:
        """The grid for about that many digits, or the finest that mpmath can afford."""
        grid, wanted = self.grid, 1.1 * digits / -math.log10(tolerance)
        for levels in range(1, max(1, quadrature.levels_for(wanted) + 1)):
            finer = self.grid.scaled(levels)
            if finer.count > _MAX_PRECISE_NODES:
                break
            grid = finer
        return grid

    def precise_table(self, distribution: Gaussian, domain: Multiprecision) -> Table:
        """The samples, with nodes and weights that have all the digits of `domain`."""
        points, volumes = self.grid.precise_nodes(domain.context)
        size, exact = distribution.covariance.size, domain.from_floats
        inputs, noise = points @ exact(distribution.inputs(self.axes.T)), points @ exact(self.axes[size:].T)
        # The map to the inputs is rounded, so the weights are taken from the inputs' own density.
        whitened = domain.solve(exact(distribution.covariance.matrix), inputs.T).T
        squares = (whitened * inputs).sum(axis=1) + (noise * noise).sum(axis=1)
        weights = volumes * np.array([domain.context.exp(-square / 2) for square in squares])
        targets = distribution.teacher(inputs, domain)
        return (
            inputs,
            targets + noise * distribution.noise if noise.size else targets,
            weights / weights.sum(),
        )


@dataclass(frozen=True, eq=False)
class SobolRule:
    """Independently scrambled Sobol sequences, one after another. Their spread is the error bar."""

    dimension: int
    count: int  # in each sequence: a power of 2
    seed: int

    def nodes(self) -> tuple[Array, None]:
        from scipy.special import ndtri
        from scipy.stats import qmc

        points = np.empty((REPLICATES, self.count, self.dimension))
        for part, rng in zip(points, np.random.default_rng(self.seed).spawn(REPLICATES), strict=True):
            uniform = qmc.Sobol(self.dimension, rng=rng).random(self.count)
            ndtri(0.5 + _INSIDE * (uniform - 0.5), out=part)
        return points.reshape(-1, self.dimension), None


def sobol_rule(dimension: int, samples: int | None, seed: int) -> SobolRule:
    if samples is None:
        samples = max(REPLICATES, min(_DEFAULT_SAMPLES, _DEFAULT_NUMBERS // dimension))
    count = 2 ** math.ceil(math.log2(samples / REPLICATES))
    validation.within_limit(REPLICATES * count * dimension, 10 * MAX_NODES, "numbers", "Lower `samples`.")
    return SobolRule(dimension, count, seed)


def standard_error(replicates: Any) -> Any:
    """That of the mean over the first axis."""
    return np.std(replicates, axis=0, ddof=1) / math.sqrt(REPLICATES)


def sobol_error(distribution: Gaussian, rule: SobolRule) -> float:
    """A bound on the relative error of the teacher's moments, alone and with a student in any direction.

    Sobol points are far better along their first few axes than across them, so those alone would flatter.
    """
    points = rule.nodes()[0]
    directions = quadrature.probes(rule.dimension)[1:9] / math.sqrt(rule.dimension)
    students, targets = np.tanh(points @ directions.T), distribution.samples(points)[1]
    products = (students[:, :, None] * targets[:, None]).reshape(len(points), -1)
    values = np.hstack([distribution.moments(points), distribution.features(points), students**2, products])
    errors = standard_error(values.reshape(REPLICATES, rule.count, -1).mean(axis=1))
    return STANDARD_ERRORS * float((errors / (np.abs(values).mean(axis=0) + np.finfo(float).tiny)).max())


def grid_rule(distribution: Gaussian, tolerance: float) -> GridRule:
    """The coarsest grid that integrates the teacher to `tolerance`."""
    dimension = distribution.dimension

    def along(axes: Array, integrand: quadrature.Integrand) -> quadrature.Integrand:
        return lambda points: integrand((axes @ points.T).T)

    def fitted(axes: Array) -> GridRule:
        grid, error = quadrature.fit(along(axes, distribution.moments), _FIRST_GRID[dimension], tolerance)
        return GridRule(grid, axes, error)

    rule = fitted(np.eye(dimension))
    if dimension > 1:
        turned = fitted(_steep_axes(distribution))
        # A steep student follows the teacher's ridge; in three inputs that is worth twice the nodes.
        if turned.grid.count < (dimension - 1) * rule.grid.count:
            rule = turned
    features, rough = along(rule.axes, distribution.features), 0.1  # a feature has only to be seen
    seeing = quadrature.fit(features, _FIRST_GRID[dimension], rough)[0]
    seeing = quadrature.confirm(features, seeing, rough, "The teacher")[0]
    grid, error = replace(rule.grid, levels=tuple(map(max, rule.grid.levels, seeing.levels))), rule.error
    moments = along(rule.axes, distribution.moments)
    if grid != rule.grid:
        grid, error = quadrature.fit(moments, grid, tolerance)
    grid, gap = quadrature.confirm(moments, grid, tolerance, "The teacher")
    kinked = distribution.teacher.arguments(distribution.inputs(quadrature.probes(dimension)))[1].size > 0
    return GridRule(grid, rule.axes, max(error, 2 * gap) + ROUNDING, kinked)


def _steep_axes(distribution: Gaussian) -> Array:
    """The principal axes of the teacher's gradient. Along them a ridge needs one fine axis, not all."""
    points = quadrature.probes(distribution.dimension)
    slopes = [
        (distribution.samples(points + nudge)[1] - distribution.samples(points - nudge)[1]).ravel()
        for nudge in 1e-5 * np.eye(distribution.dimension)
    ]
    return np.linalg.svd(np.array(slopes))[0]
