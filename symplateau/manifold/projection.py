"""Project a state onto the manifold along its fast fibre.

The true solution is followed until it is as near the graph as the graph is accurate, and the reduced system
is run back from there for the same time. A series for the fibres would have all the variables, not just the
center ones. States are measured from the equilibrium.
"""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import solve_sylvester
from scipy.sparse import bsr_matrix

from symplateau.errors import AssumptionError, ConvergenceError
from symplateau.manifold.collocation import Collocation
from symplateau.manifold.modes import offset
from symplateau.manifold.numerics import Numerics, length
from symplateau.validation import EPS, Array

ACCURACY = 1e-12
STIFF = 50  # the ratio of rates past which Newton's method needs the Jacobian at the state itself
STAGE = 2  # e-foldings of the distance from the manifold, between looks at it
MAX_STAGES = 30
PROBES = 10  # of the rounding in the field, which is often 0 by chance
GROUP = 4_096  # numbers that are integrated as one system; with more, their nodes leave the cache
MAX_EVALUATIONS = 300_000  # of the field, in one run

Rates = Callable[[Array], Array]


def project(manifold: Numerics, states: Array) -> Array:
    """For each row, the coordinates on the manifold whose solution its own solution approaches."""
    if not manifold.others:
        return states[:, manifold.center]
    with np.errstate(all="ignore"):
        projector = _Projector(manifold)
        size = max(GROUP // states.shape[1], 1)
        return np.concatenate([projector(states[i : i + size]) for i in range(0, len(states), size)])


class _Projector:
    def __init__(self, manifold: Numerics) -> None:
        self.manifold, self.discrete = manifold, manifold.discrete
        eigenvalues = np.linalg.eigvals(manifold.fast)
        gap = -offset(eigenvalues, self.discrete).max()
        if gap <= 0:
            raise AssumptionError(
                "The manifold does not attract: a hyperbolic direction is unstable, so a solution that "
                "starts off it approaches no solution on it."
            )
        self.stage = np.ceil(STAGE / gap) if self.discrete else STAGE / gap
        self.stiff = bool(-eigenvalues.real.min() > STIFF * gap)
        # Rounding in the fastest rates moves the slowest direction by this share of the state.
        self.rounding = 100 * EPS * max(abs(eigenvalues).max(), self.discrete) / gap
        if self.rounding > 1e-4:
            raise ConvergenceError(
                "The hyperbolic rates are too far apart to follow the flow in float64. Rescale the system."
            )
        self.direction = np.random.default_rng(0).standard_normal(len(manifold.point))
        jacobians = manifold.jacobian, -manifold.slow
        self.forward, self.backward = (Collocation(matrix, self.stage, ACCURACY) for matrix in jacobians)
        # To first order, the fibre through (x, h(x) + d) has its base at x - fibre @ d.
        self.fibre = solve_sylvester(-manifold.slow, manifold.fast, manifold.coupling)

    def __call__(self, states: Array) -> Array:
        manifold, center, others = self.manifold, self.manifold.center, self.manifold.others
        pending, arrivals = np.arange(len(states)), []
        reach = abs(states)  # each variable is judged by its own size, so that units do not matter
        for stage in range(MAX_STAGES):
            x = states[:, center]
            base, error = manifold.lift(x), manifold.errors(x)[0][:, others]
            reach = np.max([reach, abs(states), abs(base)], axis=0)
            least = np.min(reach, axis=1, keepdims=True, where=reach > 0, initial=np.inf)
            # One that is 0 borrows a size, and keeps it: all that it gains later may be rounding.
            sizes = reach = np.where(reach > 0, reach, np.where(least < np.inf, least, 1))
            floor = ACCURACY * sizes + self.rounding * (sizes + abs(manifold.point))
            floor += self._noise(states)
            height, theirs = (states - base)[:, others], sizes[:, others]
            # Before the first stage, an error larger than the height does not make the height negligible.
            share = length(np.maximum(error - floor[:, others], 0) / theirs)
            slack = 10 * floor[:, others] + 3 * bool(stage) * theirs * share[:, None]
            done = np.all(abs(height) <= slack, axis=1)
            if not np.all(length(error[done]) <= 0.1 * length(reach[done])):
                break
            arrivals.append((pending[done], (x - height @ self.fibre.T)[done], floor[done][:, center]))
            if done.all():
                return self._run_back(arrivals)
            steps = np.sqrt(EPS) * (sizes + abs(manifold.point))[~done] if self.stiff else None
            states = self._run(manifold.field, self.forward, states[~done], floor[~done], steps)
            pending, reach = pending[~done], reach[~done]
        raise _too_far()

    def _noise(self, states: Array) -> Array:
        """What rounding in the field does to each variable in a stage.

        It can exceed a small variable itself.
        """
        # Over steps this short, a second difference holds nothing but rounding.
        step = EPS ** (2 / 3) * abs(states + self.manifold.point) * self.direction
        probes = states + np.arange(PROBES)[:, None, None] * step
        rates = self.manifold.field(probes.reshape(-1, states.shape[1])).reshape(probes.shape)
        return 10 * self.stage * abs(np.diff(rates, 2, axis=0)).max(axis=0)

    def _run(
        self, field: Rates, collocation: Collocation, states: Array, floor: Array, steps: Array | None = None
    ) -> Array:
        """Follow a field for one stage. `steps` are for differences, if it is stiff."""
        calls = itertools.count()

        def checked(rows: Array) -> Array:
            image = field(rows)
            if next(calls) > MAX_EVALUATIONS:
                raise _too_far()
            return image

        if self.discrete:
            for _ in range(int(self.stage)):
                states = _bounded(checked(states))
            return states
        if steps is None:
            return _bounded(collocation(checked, states, floor))
        return _bounded(_run_stiff(checked, states, self.stage, floor, steps))

    def _run_back(self, arrivals: list[tuple[Array, Array, Array]]) -> Array:
        """Go back stage by stage, all together. Each state joins at the stage at which it arrived."""
        indices, x, floor = arrivals.pop()
        while arrivals:
            x = self._run(functools.partial(self._backward, floor), self.backward, x, floor)
            indices, x, floor = map(np.concatenate, zip((indices, x, floor), arrivals.pop(), strict=True))
        return x[np.argsort(indices)]

    def _backward(self, floor: Array, target: Array) -> Array:
        """The reduced flow's rate with time reversed, or the reduced map's preimage."""
        reduced = self.manifold.reduced_field
        if not self.discrete:
            return -reduced(target)
        inverse = np.linalg.inv(self.manifold.slow).T
        rows = target @ inverse
        for _ in range(200):
            step = (target - reduced(rows)) @ inverse
            rows = rows + step
            if np.all(abs(step) <= floor + ACCURACY * abs(rows)):
                return rows
        raise _too_far()


def _run_stiff(field: Rates, states: Array, duration: float, floor: Array, steps: Array) -> Array | None:
    """The solver's own differences would drown in rounding, and not know that the states are independent."""
    from scipy.integrate import BDF  # which is slow to import

    size = states.shape[1]

    def rates(_: Any, state: Array) -> Array:
        return _bounded(field(state.reshape(states.shape))).ravel()

    def jacobian(_: Any, state: Array) -> Any:
        rows = state.reshape(states.shape)
        moved = field((rows[:, None] + steps[:, None] * np.eye(size)).reshape(-1, size))
        blocks = (moved.reshape(-1, size, size) - field(rows)[:, None]).swapaxes(1, 2) / steps[:, None]
        if len(rows) == 1:
            return blocks[0]
        return bsr_matrix((blocks, range(len(rows)), range(len(rows) + 1))).tocsc()

    solver = BDF(rates, 0, states.ravel(), duration, rtol=ACCURACY, atol=floor.ravel(), jac=jacobian)
    while solver.status == "running":
        solver.step()
    return None if solver.status == "failed" else solver.y.reshape(states.shape)


def _bounded(values: Array | None) -> Array:
    if values is None or not abs(values).max() < 1e100:
        raise _too_far()
    return values


def _too_far() -> ConvergenceError:
    return ConvergenceError(
        "A point's solution does not reach the manifold where the series is accurate: the point is too far "
        "from the equilibrium, or the approach is too slow to follow. Compare its distance with `radius`."
    )
