"""The manifold in float64: its kernels, and an estimate of its error.

Points are rows, and are measured from the equilibrium.
"""

import functools
from collections.abc import Callable

import numpy as np

from symplateau.errors import LimitError
from symplateau.manifold.engine import SPARE_ORDERS, Engine, Expansion
from symplateau.series.series import Series
from symplateau.validation import EPS, Array

BLOCK = 1 << 20  # values of monomials held at once
SAFETY = 2  # the error estimates are of leading order only


def evaluate(series: Series, points: Array) -> Array:
    rows = max(BLOCK // len(series.basis), 1)
    blocks = (series.basis.values(points[i : i + rows]) for i in range(0, len(points), rows))
    return np.vstack([block.T @ series.coefficients for block in blocks])


def length(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=-1)


class Numerics:
    def __init__(self, engine: Engine, expansion: Expansion, true_field: Callable[[Array], Array]) -> None:
        self._engine, self._expansion, self._true_field = engine, expansion, true_field
        linear, self._floats = engine.linear, engine.linear.domain.to_floats
        self.center, self.others, self.discrete = linear.center, linear.others, engine.discrete
        arrays = engine.point, linear.slow, linear.fast, linear.coupling
        self.point, self.slow, self.fast, self.coupling = map(self._floats, arrays)
        self.graph, self.reduced = (
            s.like(self._floats(s.coefficients)) for s in (expansion.graph, expansion.reduced)
        )

    def lift(self, x: Array) -> Array:
        states = np.empty((len(x), len(self.point)))
        states[:, self.center], states[:, self.others] = x, evaluate(self.graph, x)
        return states

    def reduced_field(self, x: Array) -> Array:
        return evaluate(self.reduced, x)

    def field(self, states: Array) -> Array:
        with np.errstate(all="ignore"):
            return self._true_field(self.point + states) - self.point * self.discrete

    @functools.cached_property
    def _omitted(self) -> list[Series]:
        """The first terms left out of the graph and the reduced field; none if past the limits."""
        count, order = len(self.graph.basis), self.graph.basis.order
        try:
            longer = self._engine.expand(order + SPARE_ORDERS, known=self._expansion)
        except LimitError:
            return [self.graph * 0.0, self.reduced * 0.0]
        parts = [s.like(self._floats(s.coefficients).copy()) for s in (longer.graph, longer.reduced)]
        for part in parts:
            part.coefficients[:count] = 0
        return parts

    def errors(self, x: Array) -> tuple[Array, Array]:
        """For each entry of the graph and of the reduced field, from the next terms and the true field."""
        states = self.lift(x)
        image = self.field(states)
        rates = image[:, self.center]
        if self.discrete:
            carried = evaluate(self.graph, rates)
        else:
            slopes = [evaluate(self.graph.derivative(j), x) for j in range(x.shape[1])]
            carried = np.einsum("jpi,pj->pi", slopes, rates)
        pull = self.fast - np.eye(len(self.others)) * self.discrete
        miss = np.linalg.solve(pull, (carried - image[:, self.others]).T).T
        seen = [miss, rates + miss @ self.coupling.T - evaluate(self.reduced, x)]
        rounding = 100 * EPS * (abs(self.point) + abs(states))
        graph, reduced = (
            np.maximum(abs(error) - rounding[:, columns], abs(evaluate(terms, x)))
            for error, columns, terms in zip(seen, (self.others, self.center), self._omitted, strict=True)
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
