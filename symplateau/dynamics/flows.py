"""The gradient flow (1.5) in any metric, and the flow of a reduced system or of a plain field."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.events import Event
from symplateau.dynamics.fields import Field, checked_metric, gradient_field
from symplateau.dynamics.integrator import Trajectory, integrate
from symplateau.dynamics.runs import Flow, empty_records, ensemble
from symplateau.dynamics.saddles import SaddleWatch
from symplateau.errors import InputError
from symplateau.model.protocols import Objective
from symplateau.progress import progress_bar
from symplateau.validation import Array

_SMOOTH_RTOL, _KINKED_RTOL = 1e-10, 1e-5  # a solver needs many short steps to cross each kink
_NATURAL_RTOL = 1e-6  # the solve leaves an error of about 1e-16 / damping in the rate
_LEAST_RTOL = 1e-13  # a step's error cannot be told from rounding below this
_FLOOR = 1e-3  # of the start's size: smaller components are held to an absolute tolerance


def flow(
    problem: Any,
    starts: Any,
    time: Any,
    records: int = 201,
    events: Any = None,
    *,
    metric: Any = None,
    damping: float = 1e-9,
    rtol: float | None = None,
    max_evaluations: int = 1_000_000,
    progress: bool = True,
) -> Flow:
    """Integrate θ' = -∇L from each row of `starts`, from time 0. Frozen parameters stay where they start.

    Parameters
    ----------
    problem : Problem, imported model, CenterManifold or function
        Of a manifold, the reduced system is integrated. A function maps a state to its rate.
    starts : array (starts, parameters) or (parameters,)
    time : float or array
        The end, or the increasing times to record.
    records : int
        How many even records lead to an end that is one number.
    events : function of (time, state), or a list of them
        Their zeros are found. As in `scipy.integrate.solve_ivp`, each may have the attributes
        `terminal` and `direction`, and a zero at the start counts.
    metric : None, array or "natural"
        An array is a learning rate for each parameter: θ' = -metric · ∇L. "natural" gives
        θ' = -G⁻¹∇L, with G the Gauss-Newton matrix, which is Fisher's for the built-in losses.
    damping : float
        G is singular where units merge, so this multiple of its diagonal is added to it.
    rtol : float, optional
        By default 1e-10, or 1e-13 for a start that passes very near a saddle; 1e-6 for the natural
        gradient, and 1e-5 if the loss has a kink.
    max_evaluations : int
        Of the rate, for each start. Past it `ConvergenceError` is raised.
    progress : bool
        Whether a long run shows a bar.

    Returns
    -------
    Flow

    References
    ----------
    S. Amari, Natural gradient works efficiently in learning, Neural Computation 10 (1998).
    """
    owner = problem if isinstance(problem, Objective) else None
    rate: Any = None if owner else _plain_rate(problem, metric)
    metric = checked_metric(owner, metric) if owner else None
    smooth, damping = owner.smooth if owner else True, validation.positive(damping, "damping")
    starts = ensemble(starts, owner.size if owner else None).copy()
    times = _times(time, records, starts)
    events = [] if events is None else list(events) if isinstance(events, list | tuple) else [events]
    if not all(map(callable, events)):
        raise InputError("`events` must be a function of (time, state), or a list of them.")
    usual = _KINKED_RTOL if not smooth else _NATURAL_RTOL if isinstance(metric, str) else _SMOOTH_RTOL
    follow = _follow_past_saddles if rtol is None else _follow
    rtol = usual if rtol is None else validation.real(rtol, "rtol")
    if not _LEAST_RTOL <= rtol <= 1e-2:
        raise InputError(f"`rtol` must lie between 1e-13 and 1e-2, not {rtol:g}.")
    budget = validation.integer(max_evaluations, "max_evaluations")
    theta = empty_records(starts, len(times), "Record fewer times.")
    outcomes = []
    with progress_bar(len(starts), "flow", progress) as bar:
        for start, out in zip(starts, theta, strict=True):
            field = gradient_field(owner, start, metric, damping) if owner else Field(start, rate)
            path = follow(field, times, events, rtol=rtol, smooth=smooth, max_evaluations=budget)
            out[: len(path.times)] = path.states
            out[len(path.times) :] = np.nan if path.diverged else path.end_state
            out[times == 0] = start  # this and the next undo the rounding of a lift or of a linear solve
            if owner and owner.frozen.any():
                np.copyto(out, start, where=owner.frozen & ~np.isnan(out))
            outcomes.append((path.end_time, path.event_times, path.event_states))
            bar.update()
    ends, event_times, event_states = map(list, zip(*outcomes, strict=True))
    return Flow(theta, times, owner, np.array(ends), event_times, event_states)


def _plain_rate(given: Any, metric: Any) -> Any:
    if metric is not None:
        raise InputError("`metric` needs a Problem. For any other field, multiply its rate yourself.")
    if hasattr(given, "reduced_field"):
        if getattr(given, "discrete", False):
            raise InputError("This is the manifold of a map, which has no flow; iterate its `reduced_field`.")
        return given.reduced_field
    if callable(given):
        return given
    raise InputError(
        f"`problem` must be a Problem, a CenterManifold or a function from a state to its rate, not a "
        f"{type(given).__name__}."
    )


def _times(time: Any, records: int, starts: Array) -> Array:
    times = validation.real_array(time, "time")
    if times.ndim == 0:
        count = validation.integer(records, "records", least=2)
        empty_records(starts, count, "Lower `records`.")
        return np.linspace(0, validation.positive(times, "time"), count)
    if times.ndim > 1 or times[0] < 0 or times[-1] <= 0 or (np.diff(times) <= 0).any():
        raise InputError("`time` must be a positive number, or a list of increasing times from 0 on.")
    return times.copy()


def _follow_past_saddles(
    field: Field, times: Array, events: list[Event], rtol: float, **options: Any
) -> Trajectory:
    if field.jacobian is None:
        return _follow(field, times, events, rtol, **options)
    for tolerance in (rtol, _LEAST_RTOL):
        watch = SaddleWatch(field, tolerance)
        path = _follow(replace(field, rate=watch), times, events, tolerance, **options)
        if not watch.unresolved:
            break
    if watch.closest < _LEAST_RTOL:
        logging.getLogger("symplateau").warning(
            "A trajectory came within rounding of a saddle, so whether and when it leaves is undetermined."
        )
    return path


@np.errstate(all="ignore")
def _follow(field: Field, times: Array, events: list[Event], rtol: float, **options: Any) -> Trajectory:
    start, lift = field.start, field.lift
    rate = validation.vector(field.rate(start), len(start), "the rate at the start")
    size = np.abs(start).max()
    if not size:  # a start at zero has no scale, so take the length of a stable step
        stiffness = np.abs(field.jacobian(start)).max() if field.jacobian else 0
        size = min(1, np.abs(rate).max() / max(stiffness, 1 / times[-1])) or 1
    sizes = np.full(len(start), float(size))
    for layer in field.layers:
        sizes[layer] = max(np.abs(start[layer]).max(), 1e-6 * size)
    path = integrate(
        field.rate, start, times[-1], rtol=rtol, atol=rtol * _FLOOR * sizes, times=times,
        events=[_lifted(event, lift) for event in events] if lift else events,
        jacobian=field.jacobian, **options,
    )  # fmt: skip
    if lift is None:
        return path
    end = lift(path.end_state)
    states, *found = (
        lift(s) if len(s) else np.empty((0, len(end))) for s in (path.states, *path.event_states)
    )
    return replace(path, states=states, end_state=end, event_states=found)


def _lifted(event: Event, lift: Any) -> Event:
    def lifted(time: float, state: Array) -> float:
        return event(time, lift(state))

    vars(lifted).update({name: getattr(event, name, 0) for name in ("terminal", "direction")})
    return lifted
