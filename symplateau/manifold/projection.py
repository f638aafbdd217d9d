"""Project a state onto the manifold along its fast fibre.

The true solution is followed until it is as near the graph as the graph is accurate, and the reduced system
is run back from there for the same time. A series for the fibres would have all the variables, not just the
center ones. States are measured from the equilibrium.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import solve_sylvester

from symplateau.errors import AssumptionError, ConvergenceError
from symplateau.manifold.modes import offset
from symplateau.manifold.numerics import Numerics, evaluate, length
from symplateau.validation import EPS, Array

ACCURACY = 1e-12
STIFF = 50  # the ratio of rates past which an implicit method is faster
MAX_STAGES = 60  # each shrinks the distance from the manifold by a factor of about e
GROUP = 128  # states that are integrated as one system
MAX_EVALUATIONS = 300_000  # of the field, in one run

Rates = Callable[[Array], Array]


def project(manifold: Numerics, states: Array) -> Array:
    """For each row, the coordinates on the manifold whose solution its own solution approaches."""
    if not manifold.others:
        return states[:, manifold.center]
    with np.errstate(all="ignore"):
        projector = _Projector(manifold)
        size = 1 if projector.stiff else GROUP  # an implicit method would factor the whole group's matrix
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
        self.stage = np.ceil(1 / gap) if self.discrete else 1 / gap
        self.stiff = bool(-eigenvalues.real.min() > STIFF * gap)
        # Rounding in the fastest rates moves the slowest direction by this share of the state.
        self.rounding = 100 * EPS * max(abs(eigenvalues).max(), self.discrete) / gap
        if self.rounding > 1e-4:
            raise ConvergenceError(
                "The hyperbolic rates are too far apart to follow the flow in float64. Rescale the system."
            )
        # To first order, the fibre through (x, h(x) + d) has its base at x - fibre @ d.
        self.fibre = solve_sylvester(-manifold.slow, manifold.fast, manifold.coupling)

    def __call__(self, states: Array) -> Array:
        manifold, center, others = self.manifold, self.manifold.center, self.manifold.others
        results, pending = np.empty((len(states), len(center))), np.arange(len(states))
        reach = abs(states)  # each variable is judged by its own size, so that units do not matter
        for stage in range(MAX_STAGES):
            x = states[:, center]
            base, error = manifold.lift(x), manifold.errors(x)[0][:, others]
            reach = np.max([reach, abs(states), abs(base)], axis=0)
            least = np.min(reach, axis=1, keepdims=True, where=reach > 0, initial=np.inf)
            sizes = np.where(reach > 0, reach, np.where(least < np.inf, least, 1))
            floor = ACCURACY * sizes + self.rounding * (sizes + abs(manifold.point))
            height, theirs = (states - base)[:, others], sizes[:, others]
            # Before the first stage, an error larger than the height does not make the height negligible.
            slack = 10 * floor[:, others] + 3 * bool(stage) * theirs * length(error / theirs)[:, None]
            done = np.all(abs(height) <= slack, axis=1)
            if not np.all(length(error[done]) <= 0.1 * length(reach[done])):
                break
            if done.any():
                feet = (x - height @ self.fibre.T)[done]
                results[pending[done]] = self._run_back(feet, stage * self.stage, floor[done][:, center])
            if done.all():
                return results
            steps = np.sqrt(EPS) * (sizes[0] + abs(manifold.point)) if self.stiff else None
            states = self._run(manifold.field, states[~done], self.stage, floor[~done], steps)
            pending, reach = pending[~done], reach[~done]
        raise _too_far()

    def _run(
        self, field: Rates, states: Array, time: float, floor: Array, steps: Array | None = None
    ) -> Array:
        """Follow a field. `steps` are for differences, if it is stiff; the solver's own drown in rounding."""
        calls = itertools.count()

        def checked(_: Any, state: Array) -> Array:
            image = field(state.reshape(states.shape)).ravel()
            if next(calls) > MAX_EVALUATIONS or not abs(image).max() < 1e100:
                raise _too_far()
            return image

        def jacobian(_: Any, state: Array, steps: Any = steps) -> Array:
            return (field(state + np.diag(steps)) - field(state[None])).T / steps

        state = states.ravel()
        if self.discrete:
            for _ in range(int(time)):
                state = checked(None, state)
            return state.reshape(states.shape)
        options = {"method": "DOP853"} if steps is None else {"method": "BDF", "jac": jacobian}
        solution = solve_ivp(
            checked, (0, time), state, t_eval=[time], rtol=ACCURACY, atol=floor.ravel(), **options
        )
        if not solution.success:
            raise _too_far()
        return solution.y[:, -1].reshape(states.shape)

    def _run_back(self, x: Array, time: float, floor: Array) -> Array:
        reduced = self.manifold.reduced
        if not time:
            return x
        if not self.discrete:
            return self._run(lambda rows: -evaluate(reduced, rows), x, time, floor)
        inverse = np.linalg.inv(self.manifold.slow).T

        def preimage(target: Array) -> Array:
            rows = target @ inverse
            for _ in range(200):
                step = (target - evaluate(reduced, rows)) @ inverse
                rows = rows + step
                if np.all(abs(step) <= floor + ACCURACY * abs(rows)):
                    return rows
            raise _too_far()

        return self._run(preimage, x, time, floor)


def _too_far() -> ConvergenceError:
    return ConvergenceError(
        "A point's solution does not reach the manifold where the series is accurate: the point is too far "
        "from the equilibrium, or the approach is too slow to follow. Compare its distance with `radius`."
    )
