"""What `simulate` and `flow` return."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.stepper import GROUP_ELEMENTS
from symplateau.errors import InputError
from symplateau.model import Problem
from symplateau.model.backprop import backpropagate, blocks
from symplateau.validation import Array

MAX_RECORDED = 250_000_000  # numbers: 2 GB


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
        return np.array([_losses(self.problem, path) for path in self.theta])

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


@np.errstate(all="ignore")
def _losses(problem: Problem, path: Array) -> Array:
    network, data = problem.network, problem.data
    if not np.isnan(path[-1, 0]):  # one quadrature for the whole path, unless it would have no end
        for record in np.unique(np.abs(path).argmax(axis=0)):
            data = problem.with_data(data).samples(path[record])
    losses = path**2 @ problem.penalty / 2
    for block in blocks(network, data, problem.scale):
        count = max(1, GROUP_ELEMENTS // (len(block[2]) * max(network.sizes)))
        for first in range(0, len(path), count):
            part = slice(first, first + count)
            losses[part] += backpropagate(network, problem.loss_function, path[part], block, 0).value()
    return np.where(np.isnan(losses), np.inf, losses)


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
