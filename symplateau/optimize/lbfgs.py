"""Limited-memory BFGS, with the two loops of its recursion written as matrix products."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symplateau.curvature.operators import norm
from symplateau.curvature.preconditioners import Preconditioner
from symplateau.optimize.metered import Metered, Point
from symplateau.optimize.scaling import Natural
from symplateau.validation import Array

_SUFFICIENT_FALL, _FLATTER = 1e-4, 0.9  # Wolfe's two conditions, at their usual values
_TRIALS = 60  # in one line search: halving as often takes a step below rounding
_FEWEST_PAIRS, _MOST_PAIRS = 10, 100
_MAX_ENTRIES = 2**27  # 1 GB for each half of the memory


@dataclass(frozen=True)
class LBFGS:
    """Quasi-Newton steps from the last `memory` changes of θ and of the gradient.

    By default it remembers as many as it can apply in a small part of the time of one gradient.
    With a `radius`, no step is longer than that or twice the longest so far, in natural units.

    References
    ----------
    R. Byrd, J. Nocedal and R. Schnabel, Mathematical Programming 63 (1994), 129-156.
    """

    memory: int | None = None
    radius: float = math.inf
    monotone = True

    def points(self, view: Metered, start: Point, A: Preconditioner) -> Iterator[Point]:
        memory, point, updates = _Memory(self.memory or _affordable_pairs(view), view.size), start, A.interval
        radius, units = (
            self.radius,
            A.first_units if self.radius < math.inf and isinstance(A, Natural) else None,
        )
        while True:
            if updates >= A.interval:
                if A.adapt(view.curvature(point), updates) and memory.count:
                    memory.fit_rate(A)
                updates = 0
            step = memory.step(point.gradient, A)
            longest = radius if units is None else np.divide(radius, norm(step / units))
            if (trial := _line_search(view, point, step, longest)) is not None:
                memory.add(move := trial.theta - point.theta, trial.gradient - point.gradient, A)
                radius = radius if units is None else max(radius, 2 * norm(move / units))
                point, updates = trial, updates + 1
                yield point
            elif memory.count:
                memory.clear()
            else:
                return


def _affordable_pairs(view: Metered) -> int:
    # A pair costs five multiplications for each parameter, at the pace of memory; 20,000 entries cost
    # no more than the calls to NumPy do.
    pairs = int(max(view.work / 50, 20_000) / view.size)
    pairs = min(max(pairs, _FEWEST_PAIRS), _MOST_PAIRS, 2 * view.size + 2)
    return min(pairs, max(3, _MAX_ENTRIES // view.size))


class _Memory:
    """Moves s and changes y of the gradient, in a ring, with the inverse of the triangle of their s_i·y_j.

    On short vectors the method `dot` takes half the time of `@`.
    """

    def __init__(self, pairs: int, size: int) -> None:
        self.pairs, self._ring, self.rate = pairs, np.zeros((2, pairs, size)), 0.0
        self.clear()

    def clear(self) -> None:
        self.moves, self.changes = self._ring[:, :0]
        self.inverse, self.curvatures, self.count = np.zeros((0, 0)), np.zeros(0), 0

    def _grow(self) -> None:
        """Use a few more rows of the ring, so that a short run does not pay for all of them."""
        used = len(self.moves)
        rows = min(self.pairs, used + _FEWEST_PAIRS)
        self.moves, self.changes = self._ring[:, :rows]
        inverse, self.inverse = self.inverse, np.zeros((rows, rows))
        self.inverse[:used, :used] = inverse
        self.curvatures = np.concatenate([self.curvatures, np.zeros(rows - used)])

    def add(self, move: Array, change: Array, A: Preconditioner) -> None:
        length = norm(A.apply_transpose(change))
        if not length:
            return
        # A pair means the same at any length; at this one no product of two can overflow.
        move, change = move / length, change / length
        if not (curvature := float(move.dot(change))) > 0:
            return
        if self.count == len(self.moves) < self.pairs:
            self._grow()
        slot, inverse = self.count % self.pairs, self.inverse
        self.moves[slot], self.changes[slot] = move, change
        inverse[slot] = 0  # forgets the oldest pair, whose column holds nothing else
        inverse[:, slot] = inverse.dot(self.moves.dot(change)) / -curvature
        inverse[slot, slot] = 1 / curvature
        self.curvatures[slot] = self.rate = curvature
        self.count += 1

    def fit_rate(self, A: Preconditioner) -> None:
        """Scale a changed A to the last pair."""
        slot = (self.count - 1) % self.pairs
        self.rate = self.curvatures[slot] / np.square(norm(A.apply_transpose(self.changes[slot])))

    def step(self, gradient: Array, A: Preconditioner) -> Array:
        """The quasi-Newton step; with nothing remembered, one of unit length downhill."""
        if not self.count:
            scaled = A.apply_transpose(gradient)
            return A.apply(scaled / -(norm(scaled) or 1.0))
        weights = self.inverse.dot(self.moves.dot(gradient))
        step = A.apply(self.rate * A.apply_transpose(weights.dot(self.changes) - gradient))
        return step - (self.curvatures * weights + self.changes.dot(step)).dot(self.inverse).dot(self.moves)


def _line_search(view: Metered, point: Point, step: Array, longest: float) -> Point | None:
    """A point within `longest` steps that meets the weak Wolfe conditions, or at least lowers the loss."""
    slope = float(point.gradient.dot(step))
    if not slope < 0:
        return None
    best, short, long, length = None, 0.0, math.inf, min(1.0, longest)
    for _ in range(_TRIALS):
        trial = view.trial(point.theta + (step if length == 1 else length * step))
        gain, needed = (
            -math.inf if trial is None else point.loss - trial.loss,
            -_SUFFICIENT_FALL * length * slope,
        )
        if trial is None or not (gain > needed or (gain := view.gain(point, trial)) > needed):
            if trial is not None and np.array_equal(trial.theta, point.theta):
                break
            long = length
            # The minimum of the parabola through both losses, but no less than a tenth of the way.
            length = (short + long) / 2 if short else length * max(0.1, 0.5 / (1 + gain / (slope * length)))
        elif (later := float(trial.gradient.dot(step))) < _FLATTER * slope and length < longest:
            best, short = trial, length
            ahead = slope / (slope - later) if later > slope else 4.0  # where the slope would reach 0
            length = (short + long) / 2 if long < math.inf else min(length * min(ahead, 10.0), longest)
        else:
            return trial
    return best
