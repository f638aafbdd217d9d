"""The equations of online learning for the overlaps of the weights: see derivations/order_parameters.md."""

from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import AssumptionError, InputError
from symplateau.model import Problem
from symplateau.model.pairs.forms import closed_form
from symplateau.model.pairs.overlaps import Overlaps
from symplateau.model.pairs.projection import Projection
from symplateau.model.pairs.sums import PairSums, teacher_units
from symplateau.validation import Array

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
        self._upper = self.overlaps.upper
        self._find_places()
        self._factors = self._rate_factors(learning_rate, float)

    def _find_places(self) -> None:
        """Where each number lies, so that a rate takes a few gathers in place of many slices."""
        overlaps, small = self.overlaps, self.overlaps.network
        units, bias, T = overlaps.students, int(small.biases[0]), overlaps.teacher_overlaps
        size = units * len(T) + len(self._upper[0]) + int(self._trained.sum())
        # The overlaps and the small problem's θ, in a state that is followed by `_constants`.
        self._constants = np.concatenate([[0, 1], T, self._fixed], axis=None)
        R, Q, others = self._split(np.arange(size), size + 2 + T.size + np.arange(len(self._fixed)))
        self._overlap_places = np.block([[Q, R], [R.T, size + 2 + np.arange(T.size).reshape(T.shape)]])
        first = np.hstack(
            [others[: units * bias].reshape(units, bias), size + np.eye(units, overlaps.size, dtype=int)]
        )
        self._theta_places = np.concatenate([first, others[units * bias :]], axis=None)
        # The four terms of each rate, in a state that is followed by its `Overlaps.expectations`.
        first, second = small.unpack(size + np.arange(small.size))
        with_sums, slopes = first[:, bias:], np.concatenate([first[:, :bias], second], axis=None)
        signals = size + small.size + 1 + np.arange(units * units).reshape(units, units)
        pairs = with_sums[:, :units], with_sums[:, :units].T, signals
        self._term_places = np.array(
            [np.arange(size), *(self._packed(with_sums[:, units:], pair, slopes) for pair in pairs)]
        )

    def _rate_factors(self, learning_rate: Any, number: Any) -> Array:
        """Those of the variable itself, of E[δ_i a_u] or a slope, of E[δ_k a_i] and of E[δ_i δ_k]."""
        problem, moving = self.problem, self._moving
        gain = number(problem.scale) * number(self._variance)
        decay, heat = -moving * self._prices * number(1), learning_rate * problem.network.sizes[0] * gain**2
        R, Q = (np.ones((len(moving), count), int) for count in (len(self.overlaps.teacher), len(moving)))
        others = np.ones(len(self._others), int)
        terms = [
            (decay * R, decay + decay.T, -problem.penalty[self._others]),
            (-gain * moving * R, -gain * moving * Q, -number(problem.scale) * others),
            (0 * R, -gain * moving.T * Q, 0 * others),
            (0 * R, heat * (moving * moving.T), 0 * others),
        ]
        return np.array([self._packed(*term) for term in terms])

    def state(self, theta: Any) -> Array:
        """The state of θ (..., size), such as the records of `simulate`."""
        theta = np.asarray(theta, float)
        weights = theta[..., self._weights]
        spread = self._variance * weights
        return self._packed(spread @ self.overlaps.teacher.T, spread @ weights.mT, theta[..., self._others])

    def _packed(self, R: Array, Q: Array, others: Array) -> Array:
        parts = R.reshape(*R.shape[:-2], -1), Q[..., *self._upper], others[..., self._trained]
        return np.concatenate(parts, axis=-1)

    def _split(self, state: Array, fixed: Array) -> tuple[Array, Array, Array]:
        """The inverse of `_packed`, given the frozen ones among the other parameters."""
        batch, (i, k), units = state.shape[:-1], self._upper, self.overlaps.students
        first = units * len(self.overlaps.teacher)
        Q, others = (np.empty((*batch, *shape), state.dtype) for shape in [(units, units), fixed.shape])
        Q[..., i, k] = Q[..., k, i] = state[..., first : first + len(i)]
        others[...] = fixed
        others[..., self._trained] = state[..., first + len(i) :]
        return state[..., :first].reshape(*batch, units, first // units), Q, others

    def unpack(self, state: Array) -> tuple[Array, Array, Array, Array]:
        """R, Q, the hidden biases (..., units, 0 or 1) and the second layer of states (..., size)."""
        network, batch, (R, Q, others) = (
            self.problem.network,
            state.shape[:-1],
            self._split(state, self._fixed),
        )
        units, bias = network.sizes[1], int(network.biases[0])
        biases, second = others[..., : units * bias], others[..., units * bias :]
        return R, Q, biases.reshape(*batch, units, bias), second.reshape(*batch, *network.shapes[1])

    def _small_problem(self, state: Any) -> tuple[Array, Array]:
        """The overlaps of all units, and the θ of `overlaps.network`."""
        if np.shape(state) != self._term_places.shape[1:]:
            raise InputError(f"A state must have shape {self._term_places.shape[1:]}, not {np.shape(state)}.")
        numbers = np.concatenate([state, self._constants], dtype=float)
        return numbers[self._overlap_places], numbers[self._theta_places]

    def __call__(self, state: Any) -> Array:
        expectations = self.overlaps.expectations(*self._small_problem(state), bool(self.learning_rate))
        return np.add.reduce(np.concatenate([state, expectations])[self._term_places] * self._factors)

    def loss(self, state: Array) -> float:
        """The problem's loss at any θ with this state."""
        return float(self.losses(np.asarray(state, float)[None])[0])

    def losses(self, states: Array) -> Array:
        """The same for each row of `states`."""
        problem, overlaps, (_, Q, others) = self.problem, self.overlaps, self._split(states, self._fixed)
        losses = [
            overlaps.expectations(*self._small_problem(s), False)[overlaps.network.size] for s in states
        ]
        penalties = np.diagonal(Q, 0, 1, 2) @ self._prices[:, 0] / self._variance
        penalties += others**2 @ problem.penalty[self._others]
        noise = problem.network.sizes[-1] * overlaps.noise**2 / 2
        return problem.scale * (np.maximum(losses, 0) + noise) + penalties / 2

    def error(self, state: Array) -> float:
        """The relative error of E[δ_i δ_k], the only term that may lack a closed form or a precise rule."""
        return self.overlaps.signal_products(self.overlaps.state(*self._small_problem(state)))[1]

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
        every = np.concatenate([variables, with_sums, weights[0] * slopes.T, [0], signals], axis=None)
        field = (every[self._term_places] * self._rate_factors(rate, number)).sum(axis=0)
        return list(field), variables
