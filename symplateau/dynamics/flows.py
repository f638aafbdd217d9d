"""The gradient flow (1.5) in any metric, and the flow of a reduced system or of a plain field."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.events import Event
from symplateau.dynamics.integrator import Trajectory, integrate
from symplateau.dynamics.runs import Flow, empty_records, ensemble
from symplateau.errors import InputError
from symplateau.model import Problem
from symplateau.progress import progress_bar
from symplateau.validation import Array

_SMOOTH_RTOL, _KINKED_RTOL = 1e-10, 1e-5  # a solver needs many short steps to cross each kink
_NATURAL_RTOL = 1e-6  # the solve leaves an error of about 1e-16 / damping in the rate
_FLOOR = 1e-3  # of the start's size: smaller components are held to an absolute tolerance


@dataclass(frozen=True)
class _Field:
    rate: Callable[[Array], Array]
    jacobian: Callable[[Array], Array] | None = None
    smooth: bool = True
    rtol: float = _SMOOTH_RTOL
    layers: tuple[slice, ...] = ()  # parts of the state with scales of their own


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
    problem : Problem, CenterManifold or function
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
        By default 1e-10; 1e-6 for the natural gradient, and 1e-5 if the loss has a kink.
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
    owner = problem if isinstance(problem, Problem) else None
    if owner is None and metric is not None:
        raise InputError("`metric` needs a Problem. For any other field, multiply its rate yourself.")
    field = _gradient_field(owner, metric, damping) if owner else _plain_field(problem)
    starts = ensemble(starts, owner.size if owner else None)
    times = _times(time, records, starts)
    events = [] if events is None else list(events) if isinstance(events, list | tuple) else [events]
    if not all(map(callable, events)):
        raise InputError("`events` must be a function of (time, state), or a list of them.")
    rtol = field.rtol if rtol is None else validation.real(rtol, "rtol")
    if not 1e-13 <= rtol <= 1e-2:
        raise InputError(f"`rtol` must lie between 1e-13 and 1e-2, not {rtol:g}.")
    budget = validation.integer(max_evaluations, "max_evaluations")
    theta = empty_records(starts, len(times), "Record fewer times.")
    outcomes = []
    with progress_bar(len(starts), "flow", progress) as bar:
        for start, out in zip(starts, theta, strict=True):
            path = _follow(field, start, times, events, rtol, budget)
            out[: len(path.times)] = path.states
            out[len(path.times) :] = np.nan if path.diverged else path.end_state
            outcomes.append((path.end_time, path.event_times, path.event_states))
            bar.update()
    ends, event_times, event_states = map(list, zip(*outcomes, strict=True))
    return Flow(theta, times, owner, np.array(ends), event_times, event_states)


def _plain_field(given: Any) -> _Field:
    if hasattr(given, "reduced_field"):
        if getattr(given, "discrete", False):
            raise InputError("This is the manifold of a map, which has no flow; iterate its `reduced_field`.")
        return _Field(given.reduced_field)
    if callable(given):
        return _Field(given)
    raise InputError(
        f"`problem` must be a Problem, a CenterManifold or a function from a state to its rate, not a "
        f"{type(given).__name__}."
    )


def _gradient_field(problem: Problem, metric: Any, damping: float) -> _Field:
    smooth, layers = problem.smooth, problem.network.slices
    if isinstance(metric, str):
        validation.choice(metric, ["natural"], "metric")
        natural = _natural_rate(problem, validation.positive(damping, "damping"))
        return _Field(natural, None, smooth, _NATURAL_RTOL if smooth else _KINKED_RTOL, layers)
    rates = validation.real_array(1 if metric is None else metric, "metric")
    if rates.shape not in ((), (problem.size,)) or rates.min() < 0:
        raise InputError(f'`metric` must be "natural", one non-negative rate, or {problem.size} of them.')
    factors = -rates * np.ones(problem.size)

    def rate(theta: Array) -> Array:
        return factors * problem.gradient(theta)

    def jacobian(theta: Array) -> Array:
        return factors[:, None] * problem.hessian(theta)

    dense = smooth and problem.size <= validation.MAX_DENSE
    return _Field(rate, jacobian if dense else None, smooth, _SMOOTH_RTOL if smooth else _KINKED_RTOL, layers)


def _natural_rate(problem: Problem, damping: float) -> Callable[[Array], Array]:
    validation.within_limit(
        problem.size, validation.MAX_DENSE, "rows in a dense matrix", "Give a rate for each parameter."
    )

    def rate(theta: Array) -> Array:
        matrix, result = problem.gauss_newton_operator(theta, compiled=False).toarray(), np.zeros(len(theta))
        sizes = np.sqrt(np.abs(matrix.diagonal()))
        felt = sizes > 0  # any other parameter is frozen or without effect, and has no gradient
        scaled = matrix[np.ix_(felt, felt)] / np.outer(sizes[felt], sizes[felt])
        scaled[np.diag_indices(len(scaled))] += damping
        result[felt] = -np.linalg.solve(scaled, problem.gradient(theta)[felt] / sizes[felt]) / sizes[felt]
        return result

    return rate


def _times(time: Any, records: int, starts: Array) -> Array:
    times = validation.real_array(time, "time")
    if times.ndim == 0:
        count = validation.integer(records, "records", least=2)
        empty_records(starts, count, "Lower `records`.")
        return np.linspace(0, validation.positive(times, "time"), count)
    if times.ndim > 1 or times[0] < 0 or times[-1] <= 0 or (np.diff(times) <= 0).any():
        raise InputError("`time` must be a positive number, or a list of increasing times from 0 on.")
    return times.copy()


@np.errstate(all="ignore")
def _follow(
    field: _Field, start: Array, times: Array, events: list[Event], rtol: float, budget: int
) -> Trajectory:
    rate = validation.vector(field.rate(start), len(start), "the rate at the start")
    size = np.abs(start).max()
    if not size:  # a start at zero has no scale, so take the length of a stable step
        stiffness = np.abs(field.jacobian(start)).max() if field.jacobian else 0
        size = min(1, np.abs(rate).max() / max(stiffness, 1 / times[-1])) or 1
    sizes = np.full(len(start), float(size))
    for layer in field.layers:
        sizes[layer] = max(np.abs(start[layer]).max(), 1e-6 * size)
    return integrate(
        field.rate, start, times[-1], rtol=rtol, atol=rtol * _FLOOR * sizes, times=times, events=events,
        jacobian=field.jacobian, smooth=field.smooth, max_evaluations=budget,
    )  # fmt: skip
