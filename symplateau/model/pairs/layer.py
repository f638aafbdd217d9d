"""The student's hidden layer, with its moments in closed form or by the rules for pairs."""

import functools
import math
from typing import Any

import numpy as np

from symplateau.estimate import Estimate
from symplateau.model.layers import DenseLayer, Factor
from symplateau.model.pairs.state import State
from symplateau.model.pairs.sums import PairSums
from symplateau.model.protocols import Moments, UnitLayer
from symplateau.series.monomials import monomials
from symplateau.series.series import Series
from symplateau.validation import Array


class PairLayer(DenseLayer):
    """Only `samples` is approximate."""

    def __init__(self, pairs: PairSums) -> None:
        super().__init__(pairs.sampled, 0)
        self.pairs = pairs

    stacked_moments = UnitLayer.stacked_moments  # from `moments`, and not from samples

    def moments(self, theta: Array, unit: int) -> Moments:
        state, v = self.pairs.state(theta, 2), theta[self.outgoing[unit]]
        state.require_hessian([unit])
        M, H = (self._tensor(state, rank, (unit, rank), None) for rank in (1, 2))
        sizes, inputs = self.pairs.sizes(state), self.pairs.input_sizes
        error = (
            self.pairs.scale * self.pairs.relative_error(state, sizes) * (sizes[0] @ np.abs(state.outgoing))
        )
        H = np.tensordot(v, H, 1)
        H_error = np.abs(v) @ error * sizes[2, unit] * np.outer(inputs, inputs)
        return Moments(
            Estimate((H + H.T) / 2, H_error), Estimate(M, np.outer(error * sizes[1, unit], inputs))
        )

    def tensor_moment(self, theta: Array, rank: int, first: Factor, second: Factor | None) -> Array:
        return self._tensor(self._state(theta, rank, first, second), rank, first, second)

    def _state(self, theta: Array, degree: int, first: Factor, second: Factor | None) -> State:
        return self.pairs.state(theta, 2, degree + first[1] + (second[1] if second else 0))

    def _terms(self, state: State, first: Factor, second: Factor | None) -> tuple[Any, ...]:
        """The moment as a sum over pairs: their weights (outputs, pairs), entries, and vectors p and q."""
        if second and (first[0] is None or (second[0] is not None and second[1] > first[1])):
            first, second = second, first
        row = state.layout.units if first[0] is None else first[0]
        if second is None:
            columns, weights, order = slice(None), state.outgoing.T, 0
        else:
            column = state.layout.units if second[0] is None else second[0]
            columns, weights, order = slice(column, column + 1), np.ones((1, 1)), second[1]
        spreads = np.pad(state.spreads, ((0, 0), (int(self.has_bias), 0)))
        slopes = 0 if state.pair.slope is None else state.pair.slope[row, columns, None]

        def entries(m: int, n: int) -> Array:
            return np.broadcast_to(state.table(first[1], order, m, n), state.products.shape)[row, columns]

        return self.pairs.scale * weights, entries, spreads[row], spreads[columns] - slopes * spreads[row]

    @functools.cached_property
    def _input_moments(self) -> tuple[Array, Array]:
        """The mean and the covariance of x, with its leading 1."""
        lead = int(self.has_bias)
        covariance = np.pad(self.pairs.data.cov, (lead, 0))
        return lead * np.eye(len(covariance))[0], covariance

    def _tensor(self, state: State, rank: int, first: Factor, second: Factor | None) -> Any:
        """By Stein's lemma, one factor x at a time."""
        weights, entries, p, q = self._terms(state, first, second)
        mean, covariance = self._input_moments

        def moment(pair: int) -> Array:
            @functools.cache
            def of(rank: int, m: int, n: int) -> Array:
                if rank == 0:
                    return entries(m, n)[pair]
                lower = [of(rank - 1, m, n), of(rank - 1, m + 1, n), of(rank - 1, m, n + 1)]
                total = np.tensordot(np.array([mean, p, q[pair]]).T, np.array(lower), 1)
                for axis in range(1, rank):
                    total += np.moveaxis(np.multiply.outer(covariance, of(rank - 2, m, n)), 1, axis)
                return total

            return of(rank, 0, 0)

        return sum(np.multiply.outer(column, moment(pair)) for pair, column in enumerate(weights.T))

    def taylor_moments(self, theta: Array, degree: int, first: Factor, second: Factor | None = None) -> Array:
        """From E[F exp(t·x)], in which exp(t·x) moves the means of both units."""
        weights, entries, p, q = self._terms(self._state(theta, degree, first, second), first, second)
        mean, covariance = self._input_moments
        basis = monomials(len(p), degree)
        t = Series(np.eye(len(basis), len(p), -1), basis)
        along_p, along_q = t @ p[:, None], t @ q.T
        total: Any = t.fixed(np.zeros(len(q)))
        for m in range(degree, -1, -1):
            inner: Any = t.fixed(np.zeros(len(q)))
            for n in range(degree - m, -1, -1):
                inner = inner * along_q * (1 / (n + 1)) + entries(m, n)
            total = total * along_p * (1 / (m + 1)) + inner
        exponent = ((t @ covariance * 0.5 + mean) * t).sum().reshape(1)
        (growth,) = exponent.compose([1 / math.factorial(n) for n in range(degree + 1)])
        factorials = [math.prod(map(math.factorial, alpha)) for alpha in basis.exponents]
        return (total @ weights.T * growth).coefficients.T * np.array(factorials, float)
