"""The manifold in float64: its kernels, its error, and the projection onto it.

Points are rows, and are measured from the equilibrium.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import solve_sylvester

from symplateau.errors import AssumptionError, ConvergenceError, LimitError
from symplateau.manifold.engine import SPARE_ORDERS, Engine, Expansion
from symplateau.manifold.float_spectrum import offset
from symplateau.manifold.series import Series
from symplateau.validation import EPS, Array

BLOCK = 1 << 20  # values of monomials held at once
SAFETY = 2  # the error estimates are of leading order only
MAX_STAGES = 60  # of a projection; each shrinks the distance from the manifold by about e


def evaluate(series: Series, points: Array) -> Array:
    rows = max(BLOCK // len(series.basis), 1)
    blocks = (series.basis.values(points[i : i + rows]) for i in range(0, len(points), rows))
    return np.vstack([block.T @ series.coefficients for block in blocks])


def _length(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=-1)


class Numerics:
    def __init__(self, engine: Engine, expansion: Expansion, true_field: Callable[[Array], Array]) -> None:
        self._engine, self._expansion, self._true_field = engine, expansion, true_field
        linear, self._floats = engine.linear, engine.linear.domain.to_floats
        self.center, self.others, self.discrete = linear.center, linear.others, engine.discrete
        self.point, self.slow, self.fast = map(self._floats, (engine.point, linear.slow, linear.fast))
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
        """Estimates for the graph and for the reduced field, from the next terms and from the true field."""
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
        seen = [miss, rates + miss @ self._floats(self._engine.linear.coupling).T - evaluate(self.reduced, x)]
        rounding = 100 * EPS * _length(abs(self.point) + abs(states))
        graph, reduced = (
            np.maximum(_length(error) - rounding, _length(evaluate(terms, x)))
            for error, terms in zip(seen, self._omitted, strict=True)
        )
        return graph, reduced

    def radius(self, tolerance: float, seed: int) -> float:
        axes = np.eye(len(self.center))
        random = np.random.default_rng(seed).standard_normal((16 * (len(axes) - 1), len(axes)))
        directions = np.vstack([axes, random / _length(random)[:, None]])
        directions = np.vstack([directions, -directions])

        def accurate(radius: float) -> bool:
            with np.errstate(all="ignore"):
                return bool(SAFETY * np.max(self.errors(radius * directions)) <= tolerance)

        inside, outside = 0.0, tolerance / 1e6
        while accurate(outside):
            inside, outside = outside, 3 * outside
            if outside > 1e15 * max(tolerance, 1):
                return np.inf
        for _ in range(10):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if accurate(middle) else (inside, middle)
        return inside

    @functools.cached_property
    def _fibre(self) -> Array:
        """K such that, to first order, the fibre through (x, h(x) + d) has its base at x - K d."""
        linear = self._engine.linear
        return solve_sylvester(-self.slow, self.fast, self._floats(linear.coupling))

    def project(self, states: Array) -> Array:
        """The coordinates on the manifold whose solution each state's own solution approaches.

        The true solution is followed until it is as near as the graph is accurate, and the reduced
        system is run back from there for the same time.
        """
        if not self.others:
            return states[:, self.center]
        if not self._engine.linear.attracts:
            raise AssumptionError(
                "The manifold does not attract: a hyperbolic direction is unstable, so a solution that "
                "starts off it approaches no solution on it."
            )
        gap = -offset(np.linalg.eigvals(self.fast), self.discrete).max()
        duration = np.ceil(1 / gap) if self.discrete else 1 / gap
        with np.errstate(all="ignore"):
            return np.array([self._project_one(state, duration) for state in states])

    def _project_one(self, state: Array, duration: float) -> Array:
        size = max(_length(state), EPS * _length(self.point))
        floor = 1e-12 * size + 1000 * EPS * _length(self.point)
        for stage in range(MAX_STAGES):
            x = state[None, self.center]
            height, error = state[self.others] - evaluate(self.graph, x)[0], self.errors(x)[0][0]
            # The first-order fibre is off by about height × the nonlinearity, so one stage more is taken.
            if _length(height) <= floor or (stage and _length(height) <= 3 * error):
                if not error <= 0.1 * size:
                    break
                return self._run_back(x[0] - self._fibre @ height, stage * duration, floor)
            state = self._run(lambda s: self.field(s[None])[0], state, duration, floor)
        raise _too_far()

    def _run(self, field: Callable[[Array], Array], state: Array, time: float, accuracy: float) -> Array:
        def checked(_: Any, state: Array) -> Array:
            image = field(state)
            if not abs(image).max() < 1e100:
                raise _too_far()
            return image

        if self.discrete:
            for _ in range(int(time)):
                state = checked(None, state)
            return state
        solution = solve_ivp(
            checked, (0, time), state, "BDF" if self._stiff else "DOP853", rtol=1e-12, atol=accuracy / 100
        )
        if not solution.success:
            raise _too_far()
        return solution.y[:, -1]

    @functools.cached_property
    def _stiff(self) -> bool:
        rates = np.linalg.eigvals(self.fast).real
        return bool(rates.min() < 300 * rates.max())

    def _run_back(self, x: Array, time: float, accuracy: float) -> Array:
        if not time:
            return x
        if not self.discrete:
            return self._run(lambda x: -evaluate(self.reduced, x[None])[0], x, time, accuracy)
        inverse = np.linalg.inv(self.slow)

        def preimage(target: Array) -> Array:
            x = inverse @ target
            for _ in range(200):
                step = inverse @ (target - evaluate(self.reduced, x[None])[0])
                x = x + step
                if _length(step) <= accuracy / 100:
                    return x
            raise _too_far()

        return self._run(preimage, x, time, accuracy)


def _too_far() -> ConvergenceError:
    return ConvergenceError(
        "A point is too far from the equilibrium to be projected: its solution does not reach the manifold "
        "where the series is accurate. Compare its distance with `radius`."
    )
