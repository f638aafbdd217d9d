"""What `simulate` and `flow` return."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.integrator import bounds
from symplateau.dynamics.stepper import GROUP_ELEMENTS, is_summed
from symplateau.errors import InputError, NonFiniteError
from symplateau.model import Problem
from symplateau.model.backprop import backpropagate, blocks
from symplateau.model.protocols import Objective
from symplateau.validation import Array

MAX_RECORDED = 250_000_000  # numbers: 2 GB
_WORTH_A_CALL = 500  # samples × parameters; with fewer, NumPy on many records at once is quicker


@dataclass(frozen=True, repr=False)
class Run:
    """An ensemble of trajectories. One that diverged is NaN from then on.

    Attributes
    ----------
    theta : ndarray, (starts, records, parameters)
    time : ndarray, (records,)
        For `simulate`, the learning rate times the step.
    problem : Problem or None
        None for the flow of a plain vector field.
    """

    theta: Array
    time: Array
    problem: Objective | None

    @property
    def diverged(self) -> Array:
        """Whether each start diverged."""
        return np.isnan(self.theta[:, -1, 0])

    def loss(self) -> Array:
        """The loss on all the data.

        Returns
        -------
        ndarray, (starts, records)
            inf where a run has diverged.
        """
        if self.problem is None:
            raise InputError("This is the flow of a vector field, which has no loss.")
        problem: Any = self.problem
        if is_summed(problem):
            return np.array([_losses(problem, path) for path in self.theta])
        return np.array([[_loss(problem, theta) for theta in path] for path in self.theta])

    def to_chart(self, plateau: Any, chart: str = "center") -> Array:
        """The records in one of a plateau's charts.

        Parameters
        ----------
        plateau : Plateau
        chart : {"center", "wei", "proposition1", "theorem1"}

        Returns
        -------
        ndarray, (starts, records, coordinates)
        """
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
    """The result of `simulate`: a `Run`, and the following.

    Attributes
    ----------
    steps : ndarray, (records,)
        The step of each record.
    backend : str
        "numba" if the steps ran in the compiled loop, and else "numpy".
    """

    steps: Array
    backend: str


@dataclass(frozen=True, repr=False)
class Flow(Run):
    """The result of `flow`: a `Run`, which after a terminal event stays where that found it.

    Attributes
    ----------
    end_time : ndarray, (starts,)
        Of the terminal event or of divergence; else the last time.
    event_times, event_states : lists [start][event]
        The times of an event's zeros, and the states there, (zeros, parameters).
    """

    end_time: Array
    event_times: list[list[Array]]
    event_states: list[list[Array]]

    @property
    def event_time(self) -> Array:
        """When each start first met any event; inf if it never did."""
        return np.array([min(np.concatenate([[np.inf], *times])) for times in self.event_times])


def _loss(objective: Objective, theta: Array) -> float:
    try:
        return objective.loss(theta)
    except NonFiniteError:
        return np.inf


@np.errstate(all="ignore")
def _losses(problem: Problem, path: Array) -> Array:
    network, data = problem.network, problem.data
    if data.refines and not np.isnan(path[-1, 0]):  # one for the whole path, if that has an end
        for record in np.unique(np.abs(path).argmax(axis=0)):
            data = problem.with_data(data).samples(path[record])
    losses = path**2 @ problem.penalty / 2
    if len(data) * problem.size > _WORTH_A_CALL and (total := problem.sums.compiled_sum(data, 0, len(path))):
        return np.nan_to_num(losses + [total(theta)[0] for theta in path], nan=np.inf, posinf=np.inf)
    for block in blocks(network, data, problem.scale):
        count = max(1, GROUP_ELEMENTS // (len(block[2]) * max(network.sizes)))
        for first in range(0, len(path), count):
            part = slice(first, first + count)
            losses[part] += backpropagate(network, problem.loss_function, path[part], block, 0).value()
    return np.where(np.isnan(losses), np.inf, losses)


def mark_diverged(records: Array) -> None:
    """Set each run to NaN from its first record that is out of bounds."""
    limits = bounds(records[:, 0])
    sizes = np.maximum(records.max(axis=(1, 2)), -records.min(axis=(1, 2)))
    for index in np.flatnonzero(~(sizes < limits)):
        within = (np.abs(records[index]) < limits[index]).all(axis=1)
        records[index, within.argmin() :] = np.nan


def ensemble(starts: Any, size: int | None) -> Array:
    """The starts as (starts, size), which may share their memory. A single vector is one start."""
    array = np.atleast_2d(validation.real_array(starts, "starts"))
    if array.ndim != 2 or size not in (None, array.shape[1]):
        raise InputError(f"`starts` must have shape (starts, {size or 'variables'}), not {np.shape(starts)}.")
    return array


def empty_records(starts: Array, count: int, advice: str) -> Array:
    """Room for `count` records of each start."""
    validation.within_limit(starts.size * count, MAX_RECORDED, "recorded numbers", advice)
    return np.empty((len(starts), count, starts.shape[1]))
