"""A teacher that is no sum of units, but reads only two or three directions z of many inputs.

The pair integrals need E[φ^(j)(a) ∇ⁿT(z)]. That is a symmetric tensor, and so a combination of the n-th
powers of a few fixed directions. Each such direction then acts as one unit of the teacher, and its share
of the combination as that unit's entry (j, n) of the table.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermevander

from symplateau.errors import LimitError
from symplateau.model.covariance import Covariance
from symplateau.model.gaussian import Gaussian, grid_rule
from symplateau.model.nonlinearities import Activation
from symplateau.model.pairs.geometry import Geometry, Plain
from symplateau.model.quadrature import Grid
from symplateau.model.resolution import density
from symplateau.model.teachers import Teacher, Units
from symplateau.series.domains import FLOATS, Domain
from symplateau.series.monomials import monomials
from symplateau.validation import EPS, Array

_DEGREE = 7  # of the tensors that the directions span: enough for a gradient's Taylor series of degree 6
_MARGIN = 1e-3  # of the tolerance: the rule is fitted to the teacher alone, and is then turned
_MAX_NODES = 3_000_000  # for each student unit and call


@dataclass(frozen=True, eq=False)
class _Standardized:
    """A teacher of linear forms, as a function of standard normal z."""

    teacher: Teacher
    forms: Array  # (forms, directions)
    offsets: Array
    units = None

    def __call__(self, inputs: Array, domain: Domain = FLOATS) -> Array:
        return self.teacher(inputs @ self.forms.T + self.offsets, domain)

    def arguments(self, inputs: Array) -> tuple[Array, Array]:
        return self.teacher.arguments(inputs @ self.forms.T + self.offsets)


class Projection(Activation):
    """One output of such a teacher, in the place of the activation of its directions' units."""

    smooth = True
    __eq__, __hash__ = object.__eq__, object.__hash__
    teacher: Teacher
    output: int
    grid: Grid  # along one axis, fine enough for any direction
    rank: int
    error: float

    def __init__(self, teacher: Teacher, output: int, grid: Grid, rank: int, error: float) -> None:
        vars(self).update(source="formula", teacher=teacher, output=output, grid=grid, rank=rank, error=error)

    def jet(self, a: Array, order: int, domain: Domain = FLOATS) -> tuple[Array, ...]:
        """The first unit carries the whole value; `a` holds the sums of all, which begin with z."""
        values = 0 * a
        values[0] = self.teacher(a[: self.rank].T, domain)[:, self.output]
        return (values,)

    def _values(self, along: Array, turn: Array) -> Array:
        """T where z has the coordinates `along`, and then those of `grid`, on the columns of `turn`."""
        axes = [along, *[self.grid.nodes()[0][:, 0]] * (self.rank - 1)]
        if math.prod(map(len, axes)) > _MAX_NODES:
            raise LimitError(
                "The student is too steep for quadrature. Give Data.gaussian a number of `samples`."
            )
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1)
        return self.teacher(points.reshape(-1, self.rank) @ turn.T)[:, self.output].reshape(points.shape[:-1])

    def table(self, first: Activation, pair: Geometry, order: int) -> Plain:
        """The entries of the units of `first` with this teacher's."""
        if isinstance(first, Projection):
            (nodes, weights), products = self.grid.nodes(), np.zeros(pair.cross.shape)
            values = math.prod(side._values(nodes[:, 0], np.eye(self.rank)) for side in (first, self))
            products[0, 0] = functools.reduce(np.matmul, [weights] * self.rank, values)
            return lambda j, n: products
        units = zip(pair.mean_a[:, 0], pair.var_a[:, 0], pair.cross[:, : self.rank], strict=True)
        rows = [self._row(first, *unit, order) for unit in units]
        return functools.cache(lambda j, n: np.array([row(j, n) for row in rows]))

    def _row(self, function: Activation, mean: float, variance: float, cross: Array, order: int) -> Plain:
        """For a = mean + slope y + rest · noise, where y is the first coordinate of z on turned axes."""
        turn = np.linalg.qr(np.column_stack([cross, np.eye(self.rank)]))[0]
        slope = cross @ turn[:, 0]
        rest = math.sqrt(max(variance - slope**2, 0))
        steepness = density(function) * math.log(self.error * _MARGIN, 1e-9)
        (y, y_weights), (noise, noise_weights) = (
            grid.at_least(np.array([steepness * abs(size)])).nodes()
            for grid, size in ((self.grid, slope), (Grid((4,), self.grid.radius), rest))
        )
        jet = np.array(function.jet(mean + slope * y + rest * noise.T, order))
        terms = np.abs(jet[0]) * np.outer(y_weights, noise_weights)
        if terms[[0, -1]].sum() + terms[:, [0, -1]].sum() > self.error * _MARGIN * terms.sum():
            raise LimitError(
                f"{function.name} grows too fast here. Give Data.gaussian a number of `samples`."
            )

        # A derivative of T is a Hermite factor, by parts. Along y it also falls on φ.
        degree, (nodes, weights) = min(order, _DEGREE), self.grid.nodes()
        moments = self._values(y[:, 0], turn)
        for _ in range(self.rank - 1):
            moments = np.tensordot(moments, hermevander(nodes[:, 0], degree) * weights[:, None], (1, 0))
        along = (jet @ noise_weights)[:, None] * (hermevander(y[:, 0], degree).T * y_weights)
        moments = np.tensordot(along, moments, 1)  # (j, and an order for each axis)
        turned = directions(self.rank) @ turn

        def entry(j: int, n: int) -> Array:
            if n > _DEGREE:
                raise LimitError(
                    f"For this teacher, moments and series have at most the degree {_DEGREE - 1}."
                )
            basis, values = monomials(self.rank, n), np.zeros(len(turned))
            for alpha in basis.exponents[basis.of_degree(n)]:
                first, *others = alpha
                parts = (
                    math.comb(first, i) * (-slope) ** i * moments[j + i, first - i, *others]
                    for i in range(first + 1)
                )
                values += (
                    sum(parts)
                    * np.prod(turned**alpha, axis=1)
                    * math.factorial(n)
                    / math.prod(map(math.factorial, alpha))
                )
            return _shares(self.rank, n) @ values

        return entry


@functools.cache
def directions(rank: int) -> Array:
    """Unit vectors, the axes first, whose powers span the symmetric tensors up to `_DEGREE`."""
    count = 2 * math.comb(_DEGREE + rank - 1, _DEGREE)  # twice as many as needed keep the shares small
    others = np.random.default_rng(0).standard_normal((count, rank))
    return np.vstack([np.eye(rank), others / np.linalg.norm(others, axis=1, keepdims=True)])


@functools.cache
def _shares(rank: int, degree: int) -> Array:
    """The map from a tensor's values along the directions to its shares of their powers."""
    if degree == 0:
        return np.diag(np.eye(len(directions(rank)))[0])
    return np.linalg.pinv((directions(rank) @ directions(rank).T) ** degree, 1e-10, hermitian=True)


@functools.lru_cache(maxsize=16)
def projected_units(distribution: Gaussian, tolerance: float) -> Units | None:
    """A smooth formula of up to three directions as units; None for any other teacher."""
    found: Any = getattr(distribution.teacher, "on_linear_forms", None)
    if found is None:
        return None
    formula, weights, offsets = found
    overlaps = distribution.covariance.times(weights) @ weights.T
    sizes = np.sqrt(np.abs(np.diag(overlaps))) + np.finfo(float).tiny
    values, vectors = np.linalg.eigh(overlaps / np.outer(sizes, sizes))
    kept = values > len(values) * EPS * values[-1]
    if not 0 < (rank := int(kept.sum())) <= 3:
        return None
    teacher = _Standardized(formula, sizes[:, None] * vectors[:, kept] * np.sqrt(values[kept]), offsets)
    try:
        rule = grid_rule(
            Gaussian(teacher, Covariance(1, rank), distribution.outputs), max(tolerance * _MARGIN, 1e-13)
        )
    except LimitError:
        return None
    # A diagonal can be √rank times as steep as the axes, and a Hermite factor widens the integrand.
    grid = Grid((max(rule.grid.levels) + 2 + (rank > 2),), rule.grid.radius + 2)
    if rule.kinked or grid.count**rank > _MAX_NODES / 2:
        return None
    reading = directions(rank) @ (vectors[:, kept] / np.sqrt(values[kept])).T @ (weights / sizes[:, None])
    count, outputs = len(reading), distribution.outputs
    each = [Projection(teacher, output, grid, rank, max(tolerance, 1e-12)) for output in range(outputs)]
    return Units(
        tuple(projection for projection in each for _ in range(count)),
        np.tile(reading, (outputs, 1)),
        np.zeros(count * outputs),
        np.repeat(np.eye(outputs), count, axis=1),
    )
