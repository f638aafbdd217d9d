"""The gradient flow (1.5) and reduced systems, by a stiff solver."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

from symplateau import validation
from symplateau.dynamics.runs import Flow, bounds, empty_records, ensemble
from symplateau.errors import ConvergenceError, InputError, NonFiniteError
from symplateau.model import Problem
from symplateau.progress import progress_bar
from symplateau.validation import Array

Event = Callable[[float, Array], float]

_SMOOTH_RTOL, _KINKED_RTOL = 1e-10, 1e-5
_FLOOR = 1e-3  # of the start's size: smaller components are held to an absolute tolerance


@dataclass(frozen=True)
class _System:
    rate: Callable[[Array], Array]
    size: int | None = None
    jacobian: Callable[[Array], Array] | None = None
    method: str = "LSODA"
    rtol: float = _SMOOTH_RTOL
    layers: tuple[slice, ...] = ()  # parts of the state with scales of their own


class _BlowUp(Exception):
    """The solution left all bounds, at the time that is the argument."""


def flow(
    problem: Any,
    starts: Any,
    time: Any,
    records: int = 201,
    events: Any = None,
    *,
    rtol: float | None = None,
    max_evaluations: int = 1_000_000,
    progress: bool = True,
) -> Flow:
    """Integrate θ' = -∇L from each row of `starts`, from time 0.

    In place of a Problem it takes a CenterManifold, whose reduced system it integrates, or a function
    from a state to its rate. `time` is the end, reached in `records` even records, or the increasing
    times to record. `events` is a function of (time, state), or a list of them, whose zeros are found;
    as in scipy.integrate.solve_ivp, each may have the attributes `terminal` and `direction`.
    `rtol` is 1e-10, or 1e-5 if the loss has a kink.
    """
    system = _system(problem)
    starts = ensemble(starts, system.size)
    times = _times(time, records, starts)
    events = [] if events is None else list(events) if isinstance(events, list | tuple) else [events]
    if not all(map(callable, events)):
        raise InputError("`events` must be a function of (time, state), or a list of them.")
    rtol = system.rtol if rtol is None else validation.real(rtol, "rtol")
    if not 1e-13 <= rtol <= 1e-2:
        raise InputError(f"`rtol` must lie between 1e-13 and 1e-2, not {rtol:g}.")
    solver = _Solver(system, times, events, rtol, validation.integer(max_evaluations, "max_evaluations"))
    theta = empty_records(starts, len(times), "Record fewer times.")
    outcomes = []
    with progress_bar(len(starts), "flow", progress) as bar:
        for start, out in zip(starts, theta, strict=True):
            outcomes.append(solver.solve(start, out))
            bar.update()
    ends, event_times, event_states = map(list, zip(*outcomes, strict=True))
    owner = problem if isinstance(problem, Problem) else None
    return Flow(theta, times, owner, np.array(ends), event_times, event_states)


def _system(given: Any) -> _System:
    if isinstance(given, Problem):

        def rate(theta: Array) -> Array:
            return -given.gradient(theta)

        system = _System(rate, given.size, layers=given.network.slices)
        if not given.smooth:  # the gradient jumps, which a high order cannot follow
            return replace(system, method="RK23", rtol=_KINKED_RTOL)
        if given.size > validation.MAX_DENSE:
            return replace(system, method="DOP853")
        return replace(system, jacobian=lambda theta: -given.hessian(theta))
    if hasattr(given, "reduced_field"):
        if getattr(given, "discrete", False):
            raise InputError("This is the manifold of a map, which has no flow; iterate its `reduced_field`.")
        return _System(given.reduced_field)
    if callable(given):
        return _System(given)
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


@dataclass(frozen=True)
class _Solver:
    system: _System
    times: Array
    events: list[Event]
    rtol: float
    budget: int

    @np.errstate(all="ignore")
    def solve(self, start: Array, out: Array) -> tuple[float, list[Array], list[Array]]:
        """Fill in one start's records. Gives its end time, and the times and states of its events."""
        validation.vector(self.system.rate(start), len(start), "the rate at the start")
        out[:] = np.nan
        end = float(self.times[-1])
        blown = False
        while True:
            try:
                solution = self._integrate(start, end)
                break
            except _BlowUp as blow_up:  # solve_ivp keeps nothing when interrupted, so go again
                blown, end = True, min(blow_up.args[0], end) * (1 - 1e-6)
        count = len(solution.t)
        out[:count] = np.reshape(solution.y, (len(start), count)).T
        out[self.times == 0] = start
        times = solution.t_events
        states = [found.reshape(-1, len(start)) for found in solution.y_events or []]
        if solution.status == 1:
            end, last = max((found[-1], index) for index, found in enumerate(times) if len(found))
            out[count:] = states[last][-1]
        elif solution.status < 0 and not blown:
            raise ConvergenceError(f"The flow from {start} failed: {solution.message} Try a larger `rtol`.")
        return end, times, states

    def _sizes(self, start: Array) -> Array:
        """A scale for each component: its layer's, or for a start at zero the length of a stable step."""
        system, size = self.system, np.abs(start).max()
        if not size:
            stiffness = np.abs(system.jacobian(start)).max() if system.jacobian else 0
            size = min(1, np.abs(system.rate(start)).max() / max(stiffness, 1 / self.times[-1])) or 1
        sizes = np.full(len(start), float(size))
        for layer in system.layers:
            sizes[layer] = max(np.abs(start[layer]).max(), 1e-6 * size)
        return sizes

    def _integrate(self, start: Array, end: float) -> Any:
        system, limit, calls = self.system, bounds(start), 0

        def guarded(function: Callable[[Array], Array], time: float, state: Array) -> Array:
            try:
                value = np.asarray(function(state), dtype=float) if np.abs(state).max() < limit else np.nan
            except NonFiniteError:
                value = np.nan
            if not np.isfinite(value).all():
                raise _BlowUp(time)
            return np.asarray(value)

        def rate(time: float, state: Array) -> Array:
            nonlocal calls
            if (calls := calls + 1) > self.budget:
                raise ConvergenceError(
                    f"The flow reached only time {time:g} of {end:g} in {self.budget:,} evaluations. Raise "
                    "`rtol` or `max_evaluations`, or use `simulate` if the loss has a kink."
                )
            return guarded(system.rate, time, state)

        # SciPy locates events to an absolute tolerance, so a short run counts time in a unit of its own.
        tick = 2.0 ** min(0, math.frexp(end)[1])

        def in_ticks(function: Callable[..., Any], factor: float) -> Any:
            def scaled(time: float, state: Array) -> Any:
                return factor * function(tick * time, state)

            vars(scaled).update({name: getattr(function, name, 0) for name in ("terminal", "direction")})
            return scaled

        jacobian = system.jacobian
        options = {"jac": in_ticks(functools.partial(guarded, jacobian), tick)} if jacobian else {}
        solution = solve_ivp(
            in_ticks(rate, tick), (0, end / tick), start, system.method, self.times[self.times <= end] / tick,
            events=[in_ticks(event, 1) for event in self.events] or None,
            rtol=self.rtol, atol=self.rtol * _FLOOR * self._sizes(start), **options,
        )  # fmt: skip
        solution.t_events = [tick * found for found in solution.t_events or []]
        return solution
