"""What `simulate` and `flow` return."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError, NonFiniteError
from symplateau.model import Problem
from symplateau.validation import Array

MAX_RECORDED = 250_000_000  # numbers: 2 GB
RUNAWAY = 1e30  # a run has diverged once it is this many times the size of its start, or of 1


@dataclass(frozen=True, repr=False)
class Run:
    """An ensemble of trajectories. One that diverged is NaN from then on."""

    theta: Array  # (starts, records, parameters)
    time: Array  # (records,); for `simulate`, the learning rate times the step
    problem: Problem | None  # None for the flow of a plain vector field

    @property
    def diverged(self) -> Array:
        """Whether each start diverged."""
        return np.isnan(self.theta[:, -1, 0])

    def loss(self) -> Array:
        """The loss on all the data, (starts, records); inf where a run has diverged."""
        if self.problem is None:
            raise InputError("This is the flow of a vector field, which has no loss.")
        losses = np.full(self.theta.shape[:2], np.inf)
        for index in np.ndindex(losses.shape):
            try:
                losses[index] = self.problem.loss(self.theta[index])
            except NonFiniteError:
                continue
        return losses

    def to_chart(self, plateau: Any, chart: str = "center") -> Array:
        """The records in one of a plateau's charts, (starts, records, coordinates)."""
        alive = ~np.isnan(self.theta[..., 0])
        xi = np.full(self.theta.shape, np.nan)
        xi[alive] = plateau.to_xi(self.theta[alive], chart=chart)
        return xi

    def __repr__(self) -> str:
        starts, records, size = self.theta.shape
        shape = f"starts={starts}, records={records}, parameters={size}"
        return f"{type(self).__name__}({shape}, time={self.time[-1]:g}, diverged={self.diverged.sum()})"


@dataclass(frozen=True, repr=False)
class Descent(Run):
    """The result of `simulate`."""

    steps: Array  # (records,), the step of each record
    backend: str  # "numba" or "numpy"


@dataclass(frozen=True, repr=False)
class Flow(Run):
    """The result of `flow`. After a terminal event a trajectory stays where the event found it."""

    end_time: Array  # (starts,): of the terminal event, of divergence, or else time[-1]
    event_times: list[list[Array]]  # [start][event]: the times of its zeros
    event_states: list[list[Array]]  # [start][event]: the states there, (zeros, parameters)

    @property
    def event_time(self) -> Array:
        """When each start first met any event; inf if it never did."""
        return np.array([min(np.concatenate([[np.inf], *times])) for times in self.event_times])


def ensemble(starts: Any, size: int | None) -> Array:
    """The starts as a new array (starts, size). A single vector is one start."""
    array = np.array(validation.real_array(starts, "starts"), ndmin=2, order="C")
    if array.ndim != 2 or size not in (None, array.shape[1]):
        raise InputError(f"`starts` must have shape (starts, {size or 'variables'}), not {np.shape(starts)}.")
    return array


def empty_records(starts: Array, count: int, advice: str) -> Array:
    """Room for `count` records of each start."""
    validation.within_limit(starts.size * count, MAX_RECORDED, "recorded numbers", advice)
    return np.empty((len(starts), count, starts.shape[1]))


def bounds(starts: Array) -> Array:
    """The size past which each start counts as diverged."""
    return RUNAWAY * np.clip(np.abs(starts).max(axis=-1), 1, 1e270)
