"""Find the zeros of functions along a trajectory, one step of a solver at a time."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import brentq

from symplateau.errors import InputError
from symplateau.validation import EPS, Array

Event = Callable[[float, Array], float]


class Events:
    """The zeros met so far. An event may have `terminal` and `direction`, as in SciPy's `solve_ivp`."""

    def __init__(self, events: Sequence[Event], start: Array) -> None:
        self.events = events
        self.times: list[list[float]] = [[] for _ in events]
        self.states: list[list[Array]] = [[] for _ in events]
        self._time, self._values = 0.0, [_value(event, 0.0, start) for event in events]

    def advance(self, time: float, state: Array, interpolant: Callable[[], Callable]) -> float | None:
        """Note the zeros of the step that ended at `time`. Gives the time of a terminal one, if any."""
        values = [_value(event, time, state) for event in self.events]
        crossed = [index for index, value in enumerate(values) if self._crosses(index, value)]
        if crossed:
            curve = interpolant()
            for zero, index in sorted((self._zero(i, curve, time, values[i]), i) for i in crossed):
                self.times[index].append(zero)
                self.states[index].append(curve(zero))
                if len(self.times[index]) == getattr(self.events[index], "terminal", 0):
                    return zero
        self._time, self._values = time, values
        return None

    def _crosses(self, index: int, after: float) -> bool:
        before, direction = self._values[index], getattr(self.events[index], "direction", 0)
        if before == 0 and self._time > 0:  # the last step has counted this zero
            return False
        return (before <= 0 <= after and direction >= 0) or (before >= 0 >= after and direction <= 0)

    def _zero(self, index: int, curve: Callable, time: float, after: float) -> float:
        # At the step's ends the interpolant can differ from the solver by enough to change a sign.
        known = {self._time: self._values[index], time: after}

        def along(at: float) -> float:
            return known[at] if at in known else _value(self.events[index], at, curve(at))

        return brentq(along, self._time, time, xtol=EPS * time, maxiter=500) if time > self._time else time


def _value(event: Event, time: float, state: Array) -> float:
    value = np.asarray(event(time, state), dtype=float)
    if value.size != 1 or math.isnan(number := value.item()):
        raise InputError(f"An event must return one number, but at time {time:g} it gave {value}.")
    return number
