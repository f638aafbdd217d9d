"""The time that the flow takes to leave the singular line."""

import functools
import itertools
import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.integrate import solve_ivp

from symplateau import validation
from symplateau.errors import AssumptionError, ConvergenceError
from symplateau.plateau.normal_form import NormalForm, normal_form
from symplateau.validation import EPS, Array

if TYPE_CHECKING:
    from symplateau.plateau.line import Plateau

_REACH = 0.75  # of a start, in natural units, where 1 moves a pre-activation by 1
_CHANNEL = 10  # growth of the outgoing weights
_MAX_EVALUATIONS = 100_000
_AGREEMENT = 0.05  # between two orders of the expansion
_MEAN_DEFECT, _WORST_DEFECT = 0.03, 0.3  # of the expanded loss along the path


def escape_time(plateau: "Plateau", theta: Any, separation: float) -> float:
    """See `Plateau.escape_time`."""
    plateau.require_one_output("The time to escape")
    theta = validation.vector(theta, plateau.problem.size, "theta")
    _, _, (v1,), (v2,) = plateau.coordinates.pair
    base = plateau.theta((1 + (theta[v1] - theta[v2]) / plateau.v) / 2)
    units = plateau.problem.natural_units(base)
    escape = _Escape(plateau, base, units, validation.positive(separation, "separation"))

    start = theta - base
    if escape.reach(start) > _REACH:
        raise _too_far("its offsets move the pre-activations too much for a Taylor expansion")
    if escape.escaped(0, start) >= 0:
        return 0.0
    if np.all(np.abs(start) <= 4 * EPS * (np.abs(base) + units)):
        return math.inf  # a critical point
    if not (plateau.measurement.exact_fit or all(plateau.measurement.signs.H or [0])):
        raise AssumptionError(
            "The time to escape needs a nonsingular H; higher orders decide here. Use `flow`."
        )
    if escape.trapped(0, start) < 0:
        return math.inf

    model = normal_form(plateau)
    (time, path), (rough, _) = (escape.follow(form, start) for form in (model, model.truncated()))
    if time != rough and not abs(time - rough) <= _AGREEMENT * min(time, rough):
        raise _too_far(f"two orders of the expansion give the times {time:.3g} and {rough:.3g}")
    escape.check_loss(model, path)
    return time


def _too_far(reason: str) -> AssumptionError:
    return AssumptionError(
        f"θ, or the `separation`, is too far from the singular line for the reduced theory: {reason}. "
        "Use `flow` with an event instead."
    )


def _weakest(matrix: Array, units: Array) -> float:
    """A lower bound on the size of the eigenvalues, which holds however badly the matrix is scaled."""
    return float(np.abs(np.linalg.eigvalsh(matrix * np.outer(units, units))).min() / units.max() ** 2)


@dataclass(frozen=True)
class _Escape:
    """The way out from near `base`, a point of the line. Every state is an offset from it."""

    plateau: "Plateau"
    base: Array
    units: Array
    separation: float

    def across(self, state: Array) -> Array:
        """The offset from the line: sliding along it does not count."""
        _, _, v1, v2 = self.plateau.coordinates.pair
        offset = state.copy()
        offset[v1], offset[v2] = state[v1] + state[v2], 0
        return offset

    def reach(self, state: Array) -> float:
        return float(np.abs(self.across(state) / self.units).max())

    def escaped(self, _: float, state: Array) -> float:
        w1, w2 = self.plateau.coordinates.pair[:2]
        return float(np.linalg.norm(state[w1] - state[w2])) - self.separation

    def strayed(self, _: float, state: Array) -> float:
        return self.reach(state) - 2 * _REACH

    def trapped(self, _: float, state: Array) -> float:
        """Negative once the offsets are too small to carry λ off the attracting part, by (3.10)."""
        first, second = (self.base + state)[np.concatenate(self.plateau.coordinates.pair[2:])]
        if self.plateau.classify(0.5 if first * second > 0 else 2) != "minimum":
            return 1.0
        room = min(abs(first), abs(second), self.separation)
        return float(max(np.linalg.norm(self.across(state)) - 1e-3 * room, self.reach(state) - 1e-3))

    def follow(self, model: NormalForm, start: Array) -> tuple[float, Any]:
        """The time to escape under the model, and the solver's path."""
        plateau, shares, size = self.plateau, self.base[model.outgoing], self.reach(start)
        slowest = _weakest(plateau.minimum.hessian, plateau.minimum.units)
        if not plateau.measurement.exact_fit:
            # At an end the rate is about |H| |u| / v*, and elsewhere it is larger.
            weakest = _weakest(plateau.H, self.units[plateau.coordinates.pair[0]])
            slowest = min(slowest, weakest * min(1, size * self.units.min() / abs(plateau.v)))

        # SciPy locates events to an absolute tolerance, so time is counted in the fastest time scale.
        tick, calls = 1 / np.diag(plateau.minimum.hessian).max(), itertools.count()

        def rates(_: float, state: Array) -> Array:
            if next(calls) > _MAX_EVALUATIONS:
                raise ConvergenceError("The reduced flow is too stiff to integrate. Rescale the data.")
            return tick * model.rates(state, shares)

        def jacobian(_: float, state: Array) -> Array:
            # The model is a polynomial, so a complex step differentiates it without cancellation.
            return tick * model.rates(state + 1e-100j * np.eye(len(state)), shares).imag.T / 1e-100

        events = [functools.partial(event) for event in (self.escaped, self.strayed, self.trapped)]
        for event in events:
            event.terminal = True  # type: ignore[attr-defined]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "lsoda")  # a failure raises below
            path = solve_ivp(
                rates,
                (0, 1e6 / slowest / tick),
                start,
                method="LSODA",
                events=events,
                jac=jacobian,
                rtol=1e-6,
                atol=1e-10 * size * self.units,
            )
        if not path.success:
            if np.abs(path.y[model.outgoing, -1]).max() > _CHANNEL * np.abs(shares).max():
                raise _too_far("the path slides along the line without end, as v1 and v2 grow and cancel")
            raise ConvergenceError(f"The reduced flow could not be integrated: {path.message}")
        if len(path.t_events[1]):
            raise _too_far("the path leaves the neighbourhood in which the expansion holds")
        return float(tick * path.t[-1]) if len(path.t_events[0]) else math.inf, path

    def check_loss(self, model: NormalForm, path: Any) -> None:
        """Compare with the true loss at a few points; this sees what every order leaves out."""
        problem = self.plateau.problem
        picked = np.unique(np.linspace(0, len(path.t) - 1, 32).astype(int))
        times, states = path.t[picked], path.y.T[picked]
        level = problem.loss(self.base)
        linear, quadratic = model.loss_terms(states, self.base[model.outgoing])
        actual = np.array([problem.loss(self.base + state) for state in states]) - level
        noise = 1e-8 * (
            abs(level) + np.abs(np.diag(self.plateau.minimum.hessian) * self.plateau.minimum.units**2).max()
        )
        defects = np.abs(actual - linear - quadratic) / (np.abs(linear) + np.abs(quadratic) + noise)
        if defects.max() > _WORST_DEFECT or np.trapezoid(defects, times) > _MEAN_DEFECT * times[-1]:
            raise _too_far(f"along the path, the expanded loss is off by up to {defects.max():.0%}")
