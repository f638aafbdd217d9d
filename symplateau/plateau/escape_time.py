"""The time that the flow takes to leave the singular set: by its normal form, or else by the flow itself."""

import contextlib
import functools
import itertools
import math
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.curvature.operators import norm
from symplateau.dynamics.flows import flow
from symplateau.dynamics.integrator import StalledError, Trajectory, integrate
from symplateau.errors import AssumptionError
from symplateau.estimate import random_signs
from symplateau.optimize.metered import largest
from symplateau.plateau.higher_orders import RESOLUTION, judge_by_higher_orders
from symplateau.plateau.normal_form import NormalForm, normal_form, normal_form_order
from symplateau.plateau.rule import Verdict
from symplateau.plateau.shares import exact_shares
from symplateau.plateau.split import SplitUnit
from symplateau.validation import EPS, Array

_REACH = 0.75  # natural units: about half the radius of convergence of tanh's series
_CHANNEL = 10  # growth of the outgoing weights that shows a path to slide along the set
_MAX_EVALUATIONS = 100_000
_HORIZON = 1e6  # times the slowest time scale
_NUDGE = 100 * EPS  # natural units: the time must not depend on a change this small of the start
_AGREEMENT = 0.05  # between two calculations: a time is meant to be good to a few percent
_QUICK, _CAREFUL = 1e-4, 1e-7  # errors of a step; the first can lose a narrow valley or cross a separatrix
_MEAN_DEFECT, _WORST_DEFECT = 0.03, 0.3  # of the expanded loss along the path


def escape_time(split: SplitUnit, theta: Any, separation: float) -> float:
    """See `Plateau.escape_time`."""
    theta = validation.vector(theta, split.problem.size, "theta")
    escape = _Escape(split, theta, validation.positive(separation, "separation"))
    start, order, frozen = theta - escape.base, normal_form_order(split), split.problem.frozen
    if (np.abs(start) > _NUDGE * (np.abs(theta) + escape.units))[frozen].any():
        raise AssumptionError(
            "θ differs from the plateau in frozen parameters, so its flow never comes near."
        )
    if order and escape.reach(start) > _REACH:
        raise _too_far("its offsets move the pre-activations too much for a Taylor expansion")
    if escape.parted(0, start) >= 0:
        return 0.0
    weights = theta[np.c_[split.incoming, split.outgoing]]
    on_set = np.all(np.abs(start) <= 4 * EPS * (np.abs(theta) + escape.units))
    never_parts = (on_set and not split.measurement.penalized) or (weights == weights[0]).all()
    if never_parts or escape.trapped(0, start) < 0:
        return math.inf

    nudge = _NUDGE * escape.units * random_signs(len(start)) * ~frozen
    if not order:
        return _agreed(escape.follow_flow(start, 1), escape.follow_flow(start + nudge, 10))
    model = normal_form(split, order)

    def by_normal_form(rtol: float) -> float:
        time, path = escape.follow_normal_form(model, start, rtol)
        _agreed(time, escape.follow_normal_form(model.truncated(), start + nudge, 10 * rtol)[0])
        escape.check_loss(model, path)
        return time

    with contextlib.suppress(AssumptionError, StalledError):
        return by_normal_form(_QUICK)
    return by_normal_form(_CAREFUL)


def _agreed(time: float, rough: float) -> float:
    if time != rough and not abs(time - rough) <= _AGREEMENT * min(time, rough):
        raise _too_far(
            f"two calculations give the times {time:.3g} and {rough:.3g}. Or θ is so near to a path that "
            "never leaves that rounding decides"
        )
    return time


def _too_far(reason: str) -> AssumptionError:
    return AssumptionError(
        f"θ, or the `separation`, is too far from the singular line for the reduced theory: {reason}. "
        "Use `flow` with an event instead."
    )


def _terminal(*events: Any) -> list[Any]:
    stops = [functools.partial(event) for event in events]
    for stop in stops:
        vars(stop)["terminal"] = True
    return stops


class _Escape:
    """The way out from θ. Every state is an offset from `base`, the point of the set that is beside θ."""

    def __init__(self, split: SplitUnit, theta: Array, separation: float) -> None:
        self.split, self.separation = split, separation
        self.base = split.theta(self._shares(theta[split.outgoing]))
        self.units = split.problem.natural_units(self.base)
        self.verdict = functools.cache(lambda shares: judge_by_higher_orders(split, shares).verdict)

    def _shares(self, v: Array) -> Array:
        """The shares of v* that are nearest to these outgoing weights of the copies."""
        split, v_star = self.split, np.atleast_1d(self.split.v)
        if (frozen := v_star * ~split.measurement.outgoing_learn).any():  # these fix the shares for good
            v_star = frozen
        elif not split.problem.loss_function.separable and split.layer + 1 == len(split.problem.layers):
            v_star = v_star - v_star.mean()
        shares = v @ v_star / (v_star @ v_star)
        return shares + (1 - shares.sum()) / len(shares)

    def reach(self, state: Array) -> float:
        """The largest offset from the set, in natural units. Sliding along the set does not count."""
        offset, outgoing = state.copy(), self.split.outgoing
        offset[outgoing[0]], offset[outgoing[1:]] = state[outgoing].sum(axis=0), 0
        return largest(offset / self.units)

    def distance(self, state: Array) -> float:
        """The largest between two copies' incoming weights."""
        pairs = itertools.combinations(state[self.split.incoming].tolist(), 2)
        return max(itertools.starmap(math.dist, pairs))

    def parted(self, _: float, state: Array) -> float:
        return self.distance(state) - self.separation

    def strayed(self, _: float, state: Array) -> float:
        if self.split.copies * largest(state / self.units) < _REACH:  # a quicker test, for most steps
            return -_REACH
        return self.reach(state) - 2 * _REACH

    def trapped(self, _: float, state: Array) -> float:
        """-1 once the offsets are too small to carry the shares off an attracting part, by (3.10)."""
        split = self.split
        is_far = norm(state[split.incoming.ravel()]) > RESOLUTION * self.separation
        if is_far and split.measurement.scaling is None:
            return 1.0
        theta = self.base + state
        weights, outgoing = theta[split.incoming], theta[split.outgoing]
        if split.measurement.scaling is not None:  # judge ReLUs at the point of the set that is as good
            lengths = np.linalg.norm(weights, axis=1, keepdims=True) / np.linalg.norm(split.w)
            weights, outgoing = weights / lengths, outgoing * lengths
            if split.measurement.penalized:  # any positive shares then cost what equal ones do
                outgoing = np.broadcast_to(outgoing.mean(axis=0), outgoing.shape)
        offsets = weights - split.w
        if np.abs(offsets / self.units[split.incoming]).max() > RESOLUTION:
            return 1.0
        shares, signs = self._shares(outgoing), split.measurement.signs
        can_slide = signs.outputs or signs.symmetries
        smallest = np.abs(shares).min() * np.linalg.norm(split.v) if can_slide else np.inf
        room = RESOLUTION * min(smallest, self.separation)
        if np.linalg.norm(offsets) > room:
            return 1.0
        verdict = split.measurement.judge(shares).verdict
        if verdict == Verdict.UNDETERMINED:  # higher orders are costly, and change slowly with the shares
            rounded = np.round(shares[1:], 2)
            verdict = self.verdict(exact_shares([1 - rounded.sum(), *rounded]))
        if verdict != Verdict.MINIMUM:
            return 1.0
        # The loss, unlike the offset, is blind to the flat directions of the other units.
        rise = split.problem.loss(theta) - split.problem.loss(split.theta(shares))
        allowed = split.loss_unit * min(RESOLUTION, room / self.units[split.outgoing].max()) ** 2
        return -1.0 if abs(rise) <= allowed + split.problem.rounding(theta).loss else 1.0

    def outcome(self, event_times: list[Array]) -> float:
        """The time to escape, from the times at which a path was parted and was trapped."""
        parted, trapped, *_ = event_times
        measurement = self.split.measurement
        if not (len(parted) or len(trapped) or all(measurement.signs.H or ()) or measurement.exact_fit):
            raise AssumptionError(
                "H is singular, and the path neither leaves nor is known to stay. Use `flow`."
            )
        return float(np.min(parted, initial=math.inf))

    def horizon(self, start: Array) -> float:
        """A time that is long beside every time scale near the set."""
        split, size = self.split, max(self.reach(start), _NUDGE)
        free, learn = split.minimum.free, split.measurement.incoming_learn
        slowest = _weakest(split.minimum.hessian[np.ix_(free, free)], split.minimum.units[free])
        if not all(split.measurement.signs.H or ()):  # then the fourth order sets a rate
            return _HORIZON / (slowest * min(size, RESOLUTION) ** 2)
        if split.measurement.scaling is None and learn.any():
            # At an end the rate is about |H| |u| / v*, and elsewhere it is larger.
            weakest = _weakest(split.H[np.ix_(learn, learn)], self.units[split.incoming[0, learn]])
            slowest = min(slowest, weakest)
        slowest *= min(1, size * self.units.min() / np.linalg.norm(split.v))
        return _HORIZON / min([slowest, *split.problem.penalty[split.problem.penalty > 0]])

    def follow_normal_form(self, model: NormalForm, start: Array, rtol: float) -> tuple[float, Trajectory]:
        """The time to escape under the model, and the path."""
        problem, outputs = self.split.problem, self.base[model.outgoing]
        downhill = np.where(problem.frozen, 0.0, -1.0)

        def rate(state: Array) -> Array:
            gradient = model.gradient(state, outputs)
            if problem.penalized:
                gradient += problem.penalty * (self.base + state)
            return gradient * downhill

        def jacobian(state: Array) -> Array:
            # The model is a polynomial, so a complex step differentiates it without cancellation.
            return rate(state + 1e-100j * np.eye(len(state))).imag.T / 1e-100

        atol = 1e-10 * max(self.reach(start), _NUDGE) * self.units
        events = _terminal(self.parted, self.trapped, self.strayed)
        try:
            path = integrate(
                rate, start, self.horizon(start), rtol=rtol, atol=atol, events=events, jacobian=jacobian,
                max_evaluations=_MAX_EVALUATIONS,
            )  # fmt: skip
        except StalledError as error:
            if np.abs(error.trajectory.end_state[model.outgoing]).max() > _CHANNEL * np.abs(outputs).max():
                raise _too_far(
                    "the path slides along the line without end, as v1 and v2 grow and cancel"
                ) from None
            raise
        if path.diverged or len(path.event_times[2]):
            raise _too_far("the path leaves the neighbourhood in which the expansion holds")
        return self.outcome(path.event_times), path

    def follow_flow(self, start: Array, slack: float) -> float:
        """The time to escape under the network's own flow, at `slack` times the usual tolerance."""
        events = [lambda t, theta, e=event: e(t, theta - self.base) for event in (self.parted, self.trapped)]
        # The solver's error is relative to θ, and must stay far below the distance between the copies.
        apart = self.distance(start) / np.abs(self.base[self.split.incoming]).max()
        run = flow(
            self.split.problem, self.base + start, self.horizon(start), 2, _terminal(*events),
            rtol=slack * np.clip(1e-5 * apart, 1e-13, 1e-8), max_evaluations=_MAX_EVALUATIONS, progress=False,
        )  # fmt: skip
        if not np.isfinite(run.theta).all():
            raise _too_far("the flow diverges")
        return self.outcome(run.event_times[0])

    def check_loss(self, model: NormalForm, path: Trajectory) -> None:
        """Compare with the true loss at a few points; this sees what every order leaves out."""
        problem = self.split.problem
        picked = np.unique(np.linspace(0, len(path.times) - 1, 32).astype(int))
        times, states = path.times[picked], path.states[picked]
        level = problem.loss(self.base)
        linear, quadratic = model.loss_terms(states, self.base[model.outgoing])
        actual = np.array([problem.loss(self.base + state) for state in states]) - level
        actual -= (states * (self.base + states / 2)) @ problem.penalty
        noise = 1e-8 * (abs(level) + self.split.loss_unit)
        defects = np.abs(actual - linear - quadratic) / (np.abs(linear) + np.abs(quadratic) + noise)
        if defects.max() > _WORST_DEFECT or np.trapezoid(defects, times) > _MEAN_DEFECT * times[-1]:
            raise _too_far(f"along the path, the expanded loss is off by up to {defects.max():.0%}")


def _weakest(matrix: Array, units: Array) -> float:
    """A lower bound on the size of the eigenvalues, which holds however badly the matrix is scaled."""
    return float(np.abs(np.linalg.eigvalsh(matrix * np.outer(units, units))).min() / units.max() ** 2)
