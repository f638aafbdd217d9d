"""The one integrator of ordinary differential equations. It is safe in threads, and inside its own rate."""

import contextlib
import itertools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import scipy
from scipy.integrate import BDF, DOP853, LSODA, RK23, ODEintWarning, odeint

from symplateau.dynamics.blas import serial_factorizations
from symplateau.dynamics.events import Event
from symplateau.dynamics.trajectory import Log, StalledError, Trajectory
from symplateau.errors import NonFiniteError
from symplateau.validation import MAX_DENSE, Array

__all__ = ["StalledError", "Trajectory", "bounds", "integrate"]

RUNAWAY = 1e30  # a trajectory has diverged once it is this many times the size of its start, or of 1
_RETREAT = 16  # a step that leaves the rate's domain is tried again this many times shorter
_STALE = 1.0  # a Jacobian's likely error, times the time since the last call, at which Newton's method slows
_RESOLUTION = 1e-14  # of the time; a shorter step is lost in its rounding

_LSODA_IS_GLOBAL = np.lib.NumpyVersion(scipy.__version__) < "1.17.0"  # its state is in Fortran's globals
_LONGEST_WAIT = 30  # seconds for that state, whose holder may itself be waiting for us
_lsoda_lock, _this_thread = threading.Lock(), threading.local()


class _Interrupted(Exception):
    """A solver is stopped at the time that is the argument, as a rule because the rate is not finite."""


def bounds(starts: Array) -> Array:
    """The size past which each start counts as diverged."""
    return RUNAWAY * np.clip(np.maximum(starts.max(axis=-1), -starts.min(axis=-1)), 1, 1e270)


@np.errstate(all="ignore")
def integrate(
    rate: Callable[[Array], Any],
    start: Array,
    end: float,
    *,
    rtol: float,
    atol: Any,
    times: Array | None = None,
    events: Sequence[Event] = (),
    jacobian: Callable[[Array], Array] | None = None,
    smooth: bool = True,
    max_evaluations: int = 1_000_000,
) -> Trajectory:
    """Follow x' = rate(x) from time 0 to `end`, or to a terminal event.

    Parameters
    ----------
    rate, jacobian : functions of the state
        Without a Jacobian, stiff stretches take finite differences.
    start : array (variables,)
    end : float
    rtol, atol : float, and float or array (variables,)
        The tolerance of each step.
    times : increasing array, optional
        The times to record; by default every step.
    events : functions of (time, state)
        Their zeros are found, on any time scale. A zero at the start counts, at time 0.
    smooth : bool
        False if the rate jumps, which only a method of low order can follow.
    max_evaluations : int
        Past this many calls of `rate`, or if the solver fails, it raises `StalledError`.

    Returns
    -------
    Trajectory

    References
    ----------
    L. Petzold, Automatic selection of methods for solving stiff and nonstiff systems of ordinary
    differential equations, SIAM J. Sci. Stat. Comput. 4 (1983).
    """
    evaluations, limit = 0, bounds(start)

    def counted(time: float, state: Array) -> Array:
        nonlocal evaluations
        evaluations += 1
        return _finite(rate, time, state)

    log, first_step = Log(start, times, events), None
    with _method(len(start), smooth) as method, serial_factorizations(len(start)), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "lsoda: ")  # a failure raises below
        warnings.filterwarnings("ignore", category=ODEintWarning)
        options: dict[str, Any] = {"rtol": rtol, "atol": atol}
        if jacobian and method in (LSODA, BDF):
            options["jac"] = _Reused(jacobian)
        if method is LSODA and jacobian and times is not None and not events:
            if path := _in_one_call(counted, start, end, times, max_evaluations, **options):
                return path
            evaluations = 0
        while True:
            try:
                solver = method(counted, log.time, log.state.copy(), end, first_step=first_step, **options)
                while solver.status == "running":
                    failure = solver.step()
                    stuck = failure or solver.t - log.time < _RESOLUTION * log.time
                    if np.count_nonzero(np.abs(solver.y) < limit) < len(start) or (
                        stuck and _blows_up(log, rate)
                    ):
                        return log.trajectory(diverged=True)
                    if failure:
                        raise log.stalled(f"The flow failed at time {log.time:g}: {failure} Raise `rtol`.")
                    if log.note(solver):
                        break
                    if evaluations > max_evaluations and solver.status == "running":
                        raise log.stalled(
                            f"The flow reached only time {log.time:g} of {end:g} in {max_evaluations:,} "
                            "evaluations. Raise `rtol` or `max_evaluations`, or use `simulate` if the "
                            "loss has a kink."
                        )
                return log.trajectory()
            except _Interrupted as outside:  # perhaps only a trial step was
                first_step = (min(outside.args[0], end) - log.time) / _RETREAT
                if first_step <= _RESOLUTION * log.time or evaluations > max_evaluations:
                    return log.trajectory(diverged=True)


def _in_one_call(
    rate: Callable, start: Array, end: float, times: Array, budget: int, jac: Callable, **tolerances: Any
) -> Trajectory | None:
    """LSODA without a return to Python after each step; None if anything needs a closer look."""
    calls = itertools.count()

    def limited(time: float, state: Array) -> Array:
        if next(calls) > budget:
            raise _Interrupted(time)
        return rate(time, state)

    try:
        states, report = odeint(
            limited, start, np.r_[0, times, end], Dfun=jac, tfirst=True, tcrit=[end], mxstep=2**31 - 1,
            full_output=True, **tolerances,
        )  # fmt: skip
    except _Interrupted:
        return None
    if "successful" not in report["message"] or not np.abs(states).max() < bounds(start):
        return None
    return Trajectory(times, states[1:-1], float(end), states[-1], False, [], [])


def _blows_up(log: Log, rate: Callable[[Array], Any]) -> bool:
    """Whether the state grows by its own size in next to no time."""
    square, growth = log.state @ log.state, log.state @ np.asarray(rate(log.state), dtype=float)
    return bool(square < _RESOLUTION**0.5 * log.time * growth)


def _finite(function: Callable[[Array], Any], time: float, state: Array) -> Array:
    try:
        value = np.asarray(function(state), dtype=float)
    except NonFiniteError:
        raise _Interrupted(time) from None
    if np.count_nonzero(np.isfinite(value)) < value.size:  # several times as quick as `all`
        raise _Interrupted(time)
    return value


@contextlib.contextmanager
def _method(size: int, smooth: bool) -> Iterator[Any]:
    """LSODA where it fits. It is not re-entrant, so BDF stands in while this thread is inside it."""
    if not smooth or size > MAX_DENSE:
        yield DOP853 if smooth else RK23
    elif vars(_this_thread) or (_LSODA_IS_GLOBAL and not _lsoda_lock.acquire(timeout=_LONGEST_WAIT)):
        yield BDF
    else:
        try:
            _this_thread.inside = True
            yield LSODA
        finally:
            vars(_this_thread).clear()
            if _LSODA_IS_GLOBAL:
                _lsoda_lock.release()


class _Reused:
    """A Jacobian that is kept while the state has hardly moved. LSODA asks for one at each change of step."""

    def __init__(self, jacobian: Callable[[Array], Array]) -> None:
        self.jacobian, self.time = jacobian, np.inf
        self.state = self.matrix = np.zeros(1)

    def __call__(self, time: float, state: Array) -> Array:
        elapsed, self.time = time - self.time, time  # not positive after a step that failed
        error = np.abs(self.matrix).max() * np.abs(state - self.state).max()
        if not (elapsed > 0 and error * elapsed < _STALE * np.abs(state).max()):
            self.state, self.matrix = state.copy(), _finite(self.jacobian, time, state)
        return self.matrix
