"""The manifold in float64: its kernels, and an estimate of its error.

Points are rows, and are measured from the equilibrium.
"""

import functools

import numpy as np

from symplateau.errors import AssumptionError, LimitError
from symplateau.manifold.engine import SPARE_ORDERS
from symplateau.manifold.solution import Reduction, Solution
from symplateau.series.series import Series
from symplateau.validation import EPS, Array

BLOCK = 1 << 18  # values of monomials held at once, so that they stay in the cache
FEW_ENTRIES = 3  # BLAS is quicker on so few rows one by one than on their matrix
SAFETY = 2  # the error estimates are of leading order only


class OnPoints:
    """A vector of series as a function on rows of points. An entry that is just a coordinate is copied."""

    def __init__(self, series: Series) -> None:
        self._basis, weights = series.basis, series.coefficients.T
        linear = weights[:, self._basis.of_degree(1)]
        copied = (np.count_nonzero(weights, axis=1) == 1) & (linear == 1).any(axis=1)
        self._copies = [(i, 1 + linear[i].argmax()) for i in np.flatnonzero(copied)]
        computed = np.flatnonzero(~copied)
        self._computed = slice(computed[0], computed[-1] + 1) if len(computed) else slice(0)
        self._size, self._weights = len(weights), np.ascontiguousarray(weights[self._computed])
        if len(self._weights) <= FEW_ENTRIES:
            self._weights = self._weights[:, None]

    def __call__(self, points: Array) -> Array:
        result, count = np.empty((self._size, len(points))), max(BLOCK // len(self._basis), 1)
        table = np.empty((len(self._basis), min(count, len(points))))
        for start in range(0, len(points), count):
            block = result[:, start : start + count]
            values = self._basis.values(points[start : start + count], table[:, : block.shape[1]])
            computed = block[self._computed].reshape(*self._weights.shape[:-1], block.shape[1])
            np.matmul(self._weights, values, out=computed)
            for entry, monomial in self._copies:
                block[entry] = values[monomial]
        return result.T


def length(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=-1)


class Numerics:
    def __init__(self, reduction: Reduction, solution: Solution) -> None:
        self._reduction, self._solution, linear = reduction, solution, reduction.engine.linear
        self._floats, self.discrete = linear.domain.to_floats, reduction.system.discrete
        self.center, self.others = linear.center, linear.others
        arrays = reduction.engine.field.point, linear.slow, linear.fast, linear.coupling, linear.slope
        self.point, self.slow, self.fast, self.coupling, self.slope = map(self._floats, arrays)
        self.jacobian = self._floats(linear.jacobian)
        self.embedding, self.reduced = (
            s.like(self._floats(s.coefficients)) for s in (solution.embedding, solution.reduced)
        )
        self.lift, self.reduced_field = OnPoints(self.embedding), OnPoints(self.reduced)

    def field(self, states: Array) -> Array:
        with np.errstate(all="ignore"):
            image = self._reduction.rates(self.point + states)
        return image - self.point if self.discrete else image

    @functools.cached_property
    def _omitted(self) -> list[OnPoints]:
        """The first terms left out of W and R; none if past the limits."""
        try:
            longer = self._reduction.engine.expand(self._solution.order + SPARE_ORDERS, self._solution.style)
        except (LimitError, AssumptionError):  # the latter at a resonance
            return [OnPoints(self.embedding * 0.0), OnPoints(self.reduced * 0.0)]
        parts = [s.like(self._floats(s.coefficients).copy()) for s in (longer.embedding, longer.reduced)]
        for part in parts:
            part.coefficients[: len(self.embedding.basis)] = 0
        return list(map(OnPoints, parts))

    @functools.cached_property
    def _corrections(self) -> tuple[OnPoints, Array, Array]:
        """The derivatives of W, and what turns a defect into errors: across the subspace, and of R."""
        modes, power = np.linalg.eigvals(self.slow), self._solution.order + 1
        rate = abs(modes).max() ** power if self.discrete else modes.real[abs(modes.real).argmin()] * power
        pull = self.fast - np.eye(len(self.others)) * (
            self.discrete if self._reduction.split.is_center else rate
        )
        slopes = np.hstack([self.embedding.derivative(j).coefficients for j in range(len(self.center))])
        return (
            OnPoints(self.embedding.like(slopes)),
            np.linalg.pinv(pull, rcond=0),
            np.linalg.inv(self._floats(self._solution.style.tangent)),
        )

    def errors(self, x: Array) -> tuple[Array, Array]:
        """For each entry of W and of R, from the next terms and from the true field."""
        slopes, inverse_pull, to_coordinates = self._corrections
        states, rates = self.lift(x), self.reduced_field(x)
        if self.discrete:
            carried = self.lift(rates)
        else:
            carried = np.einsum("pji,pj->pi", slopes(x).reshape(*x.shape, -1), rates)
        defect, miss = carried - self.field(states), np.zeros_like(states)
        miss[:, self.others] = (
            defect[:, self.others] - defect[:, self.center] @ self.slope.T
        ) @ inverse_pull.T
        slip = miss[:, self.others] @ self.coupling.T - defect[:, self.center]
        rounding = 100 * EPS * (abs(self.point) + abs(states))
        seen = (
            abs(miss) - rounding,
            abs(slip @ to_coordinates.T) - rounding[:, self.center] @ abs(to_coordinates.T),
        )
        graph, reduced = (
            np.maximum(error, abs(terms(x))) for error, terms in zip(seen, self._omitted, strict=True)
        )
        return graph, reduced

    def radius(self, tolerance: float, seed: int) -> float:
        axes = np.eye(len(self.center))
        random = np.random.default_rng(seed).standard_normal((16 * (len(axes) - 1), len(axes)))
        directions = np.vstack([axes, random / length(random)[:, None]])
        directions = np.vstack([directions, -directions])

        def accurate(radius: float) -> bool:
            with np.errstate(all="ignore"):
                errors = np.maximum(*map(length, self.errors(radius * directions)))
            return bool(SAFETY * errors.max() <= tolerance)

        inside, outside = 0.0, tolerance / 1e6
        while accurate(outside):
            inside, outside = outside, 3 * outside
            if outside > 1e15 * max(tolerance, 1):
                return np.inf
        for _ in range(10):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if accurate(middle) else (inside, middle)
        return inside
