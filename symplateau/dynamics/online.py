"""Online learning in many inputs, as differential equations: see derivations/order_parameters.md."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.flows import flow
from symplateau.errors import AssumptionError
from symplateau.model import Problem
from symplateau.model.pairs.forms import closed_form
from symplateau.model.pairs.overlaps import Overlaps
from symplateau.model.pairs.projection import Projection
from symplateau.model.pairs.state import State
from symplateau.model.pairs.sums import PairSums, teacher_units
from symplateau.validation import Array

_SAMPLED_RTOL = 1e-5  # where a term comes from Sobol points, whose error is larger still
_MAX_SYMBOLIC_UNITS = 8  # the field has about units⁴ terms


class OrderEquations:
    """The equations as a function from a state to its rate.

    A state holds R, the upper triangle of Q, and then the biases and outgoing weights that are not frozen.
    """

    def __init__(self, problem: Problem, start: Array, learning_rate: float) -> None:
        network, data = problem.network, problem.data
        units = teacher_units(network, data, problem.loss_function)
        if units is None or isinstance(units.activations[0], Projection):
            raise AssumptionError(
                "Order parameters need one hidden layer in the student and in the teacher, Gaussian inputs "
                "and the squared loss. See `Data.teacher`."
            )
        sums = problem.sums if problem.exact else PairSums(problem.sums)
        self.problem, self.learning_rate, self.overlaps = problem, learning_rate, Overlaps(sums)
        self._weights = network.unpack(np.arange(network.size))[0][:, network.biases[0] :]
        prices, held = problem.penalty[self._weights], problem.frozen[self._weights]
        if sums.covariance.given.ndim or np.ptp(prices, axis=1).any() or (held != held[:, :1]).any():
            raise AssumptionError(
                "The overlaps have closed equations only if every direction of the inputs is alike: `cov` "
                "must be one number, and `penalty` and `frozen` the same for all of a unit's incoming "
                "weights."
            )
        self._variance, self._prices, self._moving = (
            float(sums.covariance.given),
            prices[:, :1],
            1 - held[:, :1],
        )
        self._others = np.setdiff1d(np.arange(network.size), self._weights)
        self._fixed, self._trained = start[self._others], ~problem.frozen[self._others]
        self._upper = np.triu_indices(network.sizes[1])

    def state(self, theta: Any) -> Array:
        """The state of θ (..., size), such as the records of `simulate`."""
        theta = np.asarray(theta, float)
        weights = theta[..., self._weights]
        spread = self._variance * weights
        return self._packed(spread @ self.overlaps.teacher.T, spread @ weights.mT, theta[..., self._others])

    def _packed(self, R: Array, Q: Array, others: Array) -> Array:
        parts = R.reshape(*R.shape[:-2], -1), Q[..., *self._upper], others[..., self._trained]
        return np.concatenate(parts, axis=-1)

    def unpack(self, state: Array) -> tuple[Array, Array, Array, Array]:
        """R, Q, the hidden biases (..., units, 0 or 1) and the second layer of states (..., size)."""
        network, batch, (i, k) = self.problem.network, state.shape[:-1], self._upper
        units = network.sizes[1]
        first, biases = units * len(self.overlaps.teacher), units * network.biases[0]
        Q, others = (
            np.empty((*batch, units, units), state.dtype),
            np.empty((*batch, len(self._fixed)), state.dtype),
        )
        Q[..., i, k] = Q[..., k, i] = state[..., first : first + len(i)]
        others[...] = self._fixed
        others[..., self._trained] = state[..., first + len(i) :]
        return (
            state[..., :first].reshape(*batch, units, first // units),
            Q,
            others[..., :biases].reshape(*batch, units, biases // units),
            others[..., biases:].reshape(*batch, *network.shapes[1]),
        )

    def _integrals(self, state: Array) -> tuple[State, Array, Array, Array]:
        R, Q, biases, second = self.unpack(state)
        overlaps = np.block([[Q, R], [R.T, self.overlaps.teacher_overlaps]])
        return self.overlaps.state(overlaps, biases, second), R, Q, np.r_[biases.ravel(), second.ravel()]

    def __call__(self, state: Any) -> Array:
        integrals, R, Q, others = self._integrals(np.asarray(state, float))
        first, second = self.overlaps.network.unpack(integrals.gradient())
        bias = int(self.problem.network.biases[0])
        slopes = np.r_[first[:, :bias].ravel(), second.ravel()]
        signals = self.overlaps.signal_products(integrals)[0] if self.learning_rate else 0 * Q
        return self._rates(R, Q, others, first[:, bias:], slopes, signals, self.learning_rate, float)

    def _rates(
        self,
        R: Array,
        Q: Array,
        others: Array,
        with_sums: Array,
        slopes: Array,
        signals: Array,
        rate: Any,
        number: Any,
    ) -> Array:
        """From E[δ_i a_u], the other parameters' slopes and E[δ_i δ_k]; in floats or symbols."""
        problem, units = self.problem, len(Q)
        gain, prices = number(problem.scale) * number(self._variance), self._prices * number(1)
        drift = -self._moving * (gain * with_sums + prices * np.hstack([Q, R]))
        heating = self._moving * self._moving.T * signals * (rate * problem.network.sizes[0] * gain**2)
        descent = -number(problem.scale) * slopes - problem.penalty[self._others] * others
        return self._packed(drift[:, units:], drift[:, :units] + drift[:, :units].T + heating, descent)

    def loss(self, state: Array) -> float:
        """The problem's loss at any θ with this state."""
        integrals, _, Q, others = self._integrals(state)
        data, problem = self.problem.network.sizes[-1] * self.overlaps.noise**2 / 2, self.problem
        penalty = self._prices[:, 0] @ np.diag(Q) / self._variance + problem.penalty[self._others] @ others**2
        return float(problem.scale * (max(integrals.loss(), 0) + data) + penalty / 2)

    def error(self, state: Array) -> float:
        """The relative error of E[δ_i δ_k], the only term that may lack a closed form or a precise rule."""
        return self.overlaps.signal_products(self._integrals(state)[0])[1]

    def symbolic(self, learning_rate: Any = None) -> tuple[list[Any], list[Any]]:
        """The equations in SymPy, for `center_manifold` and `bifurcation`.

        They are available for erf units of any gain, without biases.

        Parameters
        ----------
        learning_rate : number or sympy.Expr, optional
            In place of the run's own; a symbol makes it a parameter.

        Returns
        -------
        field, variables : list
            In the order of a state. The variables are R_i_n, Q_i_k and v_i (v_o_i for several outputs).
        """
        import sympy as sp

        from symplateau.symbolic.online import expectations

        def number(value: Any) -> Any:
            return sp.Rational(value) if float(64 * value).is_integer() else sp.Float(value)

        network, overlaps, units = self.problem.network, self.overlaps, self.overlaps.students
        forms = [closed_form(a) for a in (*network.activations * units, *overlaps.units.activations)]
        terms = [
            f.terms[0] for f in forms if f and f.base == "erf" and len(f.terms) == 1 and not f.polynomial
        ]
        if (
            len(terms) != len(forms)
            or any(term[2] for term in terms)
            or any(network.biases)
            or overlaps.units.biases.any()
            or not overlaps.varying.all()
        ):
            raise AssumptionError(
                "The equations have a symbolic form only for erf units without biases. They are still a "
                "function of the state, which `flow` takes."
            )
        validation.within_limit(
            overlaps.size, _MAX_SYMBOLIC_UNITS, "units", "Use the equations as a function."
        )
        outputs, exact = network.sizes[-1], np.frompyfunc(number, 1, 1)
        names = [
            *(f"R_{i}_{n}" for i in range(units) for n in range(overlaps.size - units)),
            *(f"Q_{i}_{k}" for i, k in zip(*self._upper, strict=True)),
            *np.array(
                [f"v_{o}_{i}" if outputs > 1 else f"v_{i}" for o in range(outputs) for i in range(units)]
            )[self._trained],
        ]
        variables = [sp.Symbol(str(name), real=True) for name in names]
        R, Q, _, v = self.unpack(np.array(variables))
        v = np.where(self._trained.reshape(v.shape), v, exact(self._fixed).reshape(v.shape))
        C = sp.Matrix(np.block([[Q, R], [R.T, exact(overlaps.teacher_overlaps)]]))
        weights, gains = ([sp.S(term[place]) for term in terms] for place in (0, 1))
        outgoing = sp.diag(*weights) * sp.Matrix(np.vstack([v.T, -exact(overlaps.units.outgoing.T)]))
        with_sums, slopes, signals = map(
            np.array, expectations(C, outgoing, units, gains, number(overlaps.noise))
        )
        rate = number(self.learning_rate) if learning_rate is None else sp.sympify(learning_rate, strict=True)
        field = self._rates(R, Q, v.ravel(), with_sums, weights[0] * slopes.T.ravel(), signals, rate, number)
        return list(field), variables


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
    loss[alive] = list(map(equations.loss, states[alive]))
    error = (
        max(map(equations.error, states[alive][:: 1 + len(states) // 10]), default=0.0) if sampled else 0.0
    )
    return OrderParameters(run.time, R, Q, v[:, 0] if v.shape[1] == 1 else v, loss, states, equations, error)
