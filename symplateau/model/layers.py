"""A hidden layer of a `Network`, as a layer of units."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from symplateau import kernels, validation
from symplateau.errors import AssumptionError
from symplateau.model.backprop import backpropagate, blocks
from symplateau.model.protocols import UnitLayer, UnitSamples
from symplateau.model.scales import signal_rounding
from symplateau.model.sums import SampleSums
from symplateau.series.monomials import monomials
from symplateau.validation import Array

Factor = tuple[int | None, int]  # a unit and the order of its derivative; (None, 0) is the constant 1

# For each moment of derivations/moments.md: the power of v*, the orders of its factors φ, and its rank.
_NAMED = {
    "H": (1, (2,), 2),
    "T": (1, (3,), 3),
    "P": (1, (1, 0), 1),
    "Q": (2, (1, 1), 2),
    "R": (0, (0, 0), 0),
    "S": (1, (2, 0), 2),
    "K": (2, (2, 1), 3),
    "N": (2, (2, 2), 4),
}
_BATCH_ELEMENTS = 8_192  # in the widest layer, over the points of one pass, so as to stay in the cache
_MAX_ENTRIES = 10**8  # of one tensor: 800 MB


class DenseLayer(UnitLayer):
    """Hidden layer `index` (0 is the first), on the samples of `sums`."""

    def __init__(self, sums: SampleSums, index: int) -> None:
        network = sums.network
        self.sums, self.index, self.name = sums, index, f"layer {index}"
        self.activation, self.has_bias = network.activations[index], network.biases[index]
        self.incoming, following = network.unpack(np.arange(network.size))[index : index + 2]
        self.outgoing = following[:, network.biases[index + 1] :].T
        self.following_bias = following[:, 0] if network.biases[index + 1] else None

    def samples(self, theta: Array, order: int) -> Iterator[UnitSamples]:
        sums, index = self.sums, self.index
        for state in sums.passes(theta, 1, 2 if sums.loss_function.smooth else 1):
            inputs, jet = state.inputs[index], state.jets[index][: order + 1]
            if len(jet) <= order:
                jet = self.activation.jet(state.matrices[index] @ inputs, order)
            rounding = signal_rounding(sums.network, state)[index + 1]
            yield UnitSamples(inputs, jet, state.weights / sums.scale, state.deltas[index + 1], rounding)

    def stacked_moments(self, points: Array, unit: int) -> Array:
        network, loss, index = self.sums.network, self.sums.loss_function, self.index
        if not all(activation.smooth for activation in network.activations):
            return super().stacked_moments(points, unit)
        m, p = self.outgoing.shape[1], self.incoming.shape[1]
        total = np.zeros((len(points), m + p, p))
        for block in blocks(network, self.sums.samples(points[0]), self.sums.scale):
            count = max(1, _BATCH_ELEMENTS // (len(block[2]) * max(network.sizes[1:])))
            for batch in (slice(start, start + count) for start in range(0, len(points), count)):
                state = backpropagate(network, loss, points[batch], block, 2, loss_order=1)
                x, (_, slope, second) = state.inputs[index].mT, state.jets[index]
                ones, signals = np.ones(len(block[2])), state.deltas[index + 1]  # the latter are weighted
                M = kernels.moment_M(ones, x[..., None, :, :], signals, slope[:, unit, None])
                H = kernels.moment_H(ones, x, 1.0, state.backs[index][:, unit], second[:, unit])
                total[batch] += np.concatenate([M, H], axis=1)
        return total

    def moment(self, theta: Array, unit: int, name: str) -> Any:
        """The tensor H, P, Q, R, S, K, T or N of a unit of the last hidden layer, for one output."""
        power, orders, rank = _NAMED[validation.choice(name, "HPQRSKTN", "name")]
        validation.within_limit(
            self.incoming.shape[1] ** rank, _MAX_ENTRIES, "numbers", "Use `problem.reduced`."
        )
        second = (unit, orders[1]) if orders[1:] else None
        return (
            theta[self.outgoing[unit, 0]] ** power
            * self.tensor_moment(theta, rank, (unit, orders[0]), second)[0]
        )

    def tensor_moment(self, theta: Array, rank: int, first: Factor, second: Factor | None) -> Array:
        """`taylor_moments` of one degree, as a tensor (outputs, p, ..., p)."""
        total: Any = 0
        for x, scalars in self._integrands(theta, first, second):
            powers = [part for axis in range(rank) for part in (x, [axis + 2, 1])]
            total = total + np.einsum(scalars, [0, 1], *powers, [0, *range(2, rank + 2)], optimize=True)
        return total

    def taylor_moments(self, theta: Array, degree: int, first: Factor, second: Factor | None = None) -> Any:
        """E[ℓ' φ^(j) x^α] for the factor `first`, or E[ℓ'' φ^(j) φ^(k) x^α] with a `second`.

        The result is (outputs, monomials), where α runs over `monomials(p, degree)`.
        """
        basis = monomials(self.incoming.shape[1], degree)
        return sum(scalars @ basis.values(x.T).T for x, scalars in self._integrands(theta, first, second))

    def _integrands(
        self, theta: Array, first: Factor, second: Factor | None
    ) -> Iterator[tuple[Array, Array]]:
        if self.index != len(self.sums.network.activations) - 1:
            raise AssumptionError("These moments are those of the last hidden layer.")
        for state in self.sums.passes(theta, 1, 2):
            x, scalars = state.inputs[self.index], state.loss.curvature if second else state.loss.slope
            for unit, order in filter(None, (first, second)):
                if unit is not None:
                    scalars = scalars * self.activation.jet(theta[self.incoming[unit]] @ x, order)[order]
            yield x, scalars * state.weights
