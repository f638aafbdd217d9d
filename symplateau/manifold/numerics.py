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

BLOCK = 1 << 20  # values of monomials held at once
SAFETY = 2  # the error estimates are of leading order only


def evaluate(series: Series, points: Array) -> Array:
    rows = max(BLOCK // len(series.basis), 1)
    if len(points) <= rows:
        return series.basis.values(points).T @ series.coefficients
    blocks = (series.basis.values(points[i : i + rows]) for i in range(0, len(points), rows))
    return np.vstack([block.T @ series.coefficients for block in blocks])


def length(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=-1)


class Numerics:
    def __init__(self, reduction: Reduction, solution: Solution) -> None:
        self._reduction, self._solution, linear = reduction, solution, reduction.engine.linear
        self._floats, self.discrete = linear.domain.to_floats, reduction.system.discrete
        self.center, self.others = linear.center, linear.others
        arrays = reduction.engine.field.point, linear.slow, linear.fast, linear.coupling, linear.slope
        self.point, self.slow, self.fast, self.coupling, self.slope = map(self._floats, arrays)
        self.embedding, self.reduced = (
            s.like(self._floats(s.coefficients)) for s in (solution.embedding, solution.reduced)
        )

    def lift(self, x: Array) -> Array:
        return evaluate(self.embedding, x)

    def reduced_field(self, x: Array) -> Array:
        return evaluate(self.reduced, x)

    def field(self, states: Array) -> Array:
        with np.errstate(all="ignore"):
            image = self._reduction.rates(self.point + states)
        return image - self.point if self.discrete else image

    @functools.cached_property
    def _omitted(self) -> list[Series]:
        """The first terms left out of W and R; none if past the limits."""
        try:
            longer = self._reduction.engine.expand(self._solution.order + SPARE_ORDERS, self._solution.style)
        except (LimitError, AssumptionError):  # the latter at a resonance
            return [self.embedding * 0.0, self.reduced * 0.0]
        parts = [s.like(self._floats(s.coefficients).copy()) for s in (longer.embedding, longer.reduced)]
        for part in parts:
            part.coefficients[: len(self.embedding.basis)] = 0
        return parts

    @functools.cached_property
    def _corrections(self) -> tuple[Array, Array, Array]:
        """The derivatives of W, and what turns a defect into errors: across the subspace, and of R."""
        modes, power = np.linalg.eigvals(self.slow), self._solution.order + 1
        rate = abs(modes).max() ** power if self.discrete else modes.real[abs(modes.real).argmin()] * power
        pull = self.fast - np.eye(len(self.others)) * (
            self.discrete if self._reduction.split.is_center else rate
        )
        slopes = np.hstack([self.embedding.derivative(j).coefficients for j in range(len(self.center))])
        return (
            slopes,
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
            carried = np.einsum(
                "pji,pj->pi", evaluate(self.embedding.like(slopes), x).reshape(*x.shape, -1), rates
            )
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
            np.maximum(error, abs(evaluate(terms, x)))
            for error, terms in zip(seen, self._omitted, strict=True)
        )
        return graph, reduced

    def radius(self, tolerance: float, seed: int) -> float:
        axes = np.eye(len(self.center))
        random = np.random.default_rng(seed).standard_normal((16 * (len(axes) - 1), len(axes)))
        directions = np.vstack([axes, random / length(random)[:, None]])
        directions = np.vstack([directions, -directions])

        def accurate(radius: float) -> bool:
            with np.errstate(all="ignore"):
                return bool(SAFETY * np.max([*map(length, self.errors(radius * directions))]) <= tolerance)

        inside, outside = 0.0, tolerance / 1e6
        while accurate(outside):
            inside, outside = outside, 3 * outside
            if outside > 1e15 * max(tolerance, 1):
                return np.inf
        for _ in range(10):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if accurate(middle) else (inside, middle)
        return inside
