"""Online learning in many inputs, as differential equations: see derivations/order_parameters.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.flows import flow
from symplateau.dynamics.order_equations import OrderEquations
from symplateau.model import Problem
from symplateau.validation import Array

_SAMPLED_RTOL = 1e-5  # where a term comes from Sobol points, whose error is larger still


@dataclass(frozen=True, repr=False)
class OrderParameters:
    """The result of `order_parameters`. Records come first in every array, and are NaN after a divergence.

    Attributes
    ----------
    time : ndarray, (records,)
    R : ndarray, (records, students, teachers)
        The covariances of the student's sums with the teacher's: w_i·B_n if `cov` is 1.
    Q : ndarray, (records, students, students)
    v : ndarray, (records, students), or (records, outputs, students) for several outputs
    loss : ndarray, (records,)
    states : ndarray, (records, variables)
        The records as states of `equations`; they hold any biases too.
    equations : OrderEquations
        A function of the state, with the methods `state`, `unpack` and `symbolic`.
    error : float
        A bound on the relative error of the term in the learning rate. It is 0 for erf units.
    """

    time: Array
    R: Array
    Q: Array
    v: Array
    loss: Array
    states: Array
    equations: OrderEquations
    error: float

    def __repr__(self) -> str:
        records, students, teachers = self.R.shape
        shape = f"records={records}, students={students}, teachers={teachers}"
        return f"OrderParameters({shape}, time={self.time[-1]:g}, loss={self.loss[-1]:.3g})"


def order_parameters(
    problem: Problem, start: Any, time: Any, learning_rate: float = 0.0, records: int = 201
) -> OrderParameters:
    """What `simulate(batch_size=1)` does to the overlaps of the weights, in the limit of many inputs.

    Parameters
    ----------
    problem : Problem
        One hidden layer on the data of `Data.teacher`, with a `cov` that is one number. Its second layer is
        trained unless it is `frozen`.
    start : array_like, (size,)
    time : float or array_like
        The end, or the times to record. Time is the learning rate times the step.
    learning_rate : float
        As in `simulate`; the η of the literature is this times the number of inputs. 0 gives the flow.
    records : int
        How many even records lead to an end that is one number.

    Returns
    -------
    OrderParameters

    References
    ----------
    D. Saad and S. A. Solla, On-line learning in soft committee machines, Phys. Rev. E 52 (1995).
    S. Goldt, M. Advani, A. Saxe, F. Krzakala and L. Zdeborová, Dynamics of stochastic gradient descent for
    two-layer neural networks in the teacher-student setup, NeurIPS (2019).
    """
    start = validation.vector(start, validation.instance(problem, Problem, "problem").size, "start")
    rate = validation.real(learning_rate, "learning_rate") and validation.positive(
        learning_rate, "learning_rate"
    )
    equations = OrderEquations(problem, start, rate)
    sampled = rate and not equations.overlaps.closed_form
    run = flow(equations, equations.state(start), time, records, rtol=_SAMPLED_RTOL if sampled else None)
    states = run.theta[0]
    R, Q, _, second = equations.unpack(states)
    alive, v = np.isfinite(states).all(axis=1), second[..., problem.network.biases[1] :]
    loss = np.full(len(states), np.inf)
    loss[alive] = equations.losses(states[alive])
    error = (
        max(map(equations.error, states[alive][:: 1 + len(states) // 10]), default=0.0) if sampled else 0.0
    )
    return OrderParameters(run.time, R, Q, v[:, 0] if v.shape[1] == 1 else v, loss, states, equations, error)
