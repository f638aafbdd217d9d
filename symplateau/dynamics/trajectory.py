"""One solution of a differential equation, and the log that gathers it from a solver's steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.dynamics.events import Event, Events
from symplateau.errors import ConvergenceError
from symplateau.validation import Array


@dataclass(frozen=True)
class Trajectory:
    """One solution, up to where it ended.

    Attributes
    ----------
    times, states : arrays (records,) and (records, variables)
        The times asked for that were reached, or else the start, every step and the end.
    end_time, end_state : float and array (variables,)
        The end asked for, a terminal event, or the last point before a divergence.
    diverged : bool
        Whether it left all bounds, or the domain of the rate.
    event_times, event_states : lists of arrays (zeros,) and (zeros, variables)
        The zeros of each event.
    """

    times: Array
    states: Array
    end_time: float
    end_state: Array
    diverged: bool
    event_times: list[Array]
    event_states: list[Array]


class StalledError(ConvergenceError):
    """The integrator could not go on. `trajectory` is how far it came."""

    trajectory: Trajectory


class Log:
    """The records and the events of a trajectory, and its last point."""

    def __init__(self, start: Array, times: Array | None, events: Sequence[Event]) -> None:
        self.time, self.state, self.events = 0.0, np.array(start, dtype=float), Events(events, start)
        self.wanted = times
        self.times = [0.0] if times is None or times[0] == 0 else []
        self.states = [self.state[None][: len(self.times)]]

    def note(self, solver: Any) -> bool:
        """Take in the solver's last step, and say whether an event ends the trajectory."""
        time, state = solver.t, solver.y
        stop = self.events.advance(time, state, solver.dense_output) if self.events.events else None
        if stop is not None:
            time, state = stop, solver.dense_output()(stop) if stop > self.time else self.state
        if self.wanted is None:
            self.times.append(time)
            self.states.append(state[None])
        elif len(self.times) < len(self.wanted) and self.wanted[len(self.times)] <= time:
            due = self.wanted[len(self.times) : self.wanted.searchsorted(time, "right")]
            self.times.extend(due)
            self.states.append(solver.dense_output()(due).T)
        self.time, self.state = time, state
        return stop is not None

    def trajectory(self, diverged: bool = False) -> Trajectory:
        times = [np.array(zeros) for zeros in self.events.times]
        states = [np.reshape(found, (-1, len(self.state))) for found in self.events.states]
        records = np.array(self.times), np.concatenate(self.states)
        return Trajectory(*records, float(self.time), self.state, diverged, times, states)

    def stalled(self, message: str) -> StalledError:
        error = StalledError(message)
        error.trajectory = self.trajectory()
        return error
