"""A loss and its derivatives as long sums of real balls.

FLINT adds a product to a sum eight times as fast as Python can. So for one hidden layer every sum over
samples is a product of FLINT's matrices, and all that does not depend on the sample is applied afterwards.
"""

from typing import Any, NamedTuple

import numpy as np
from flint import arb

from symplateau.model.backprop import backpropagate
from symplateau.model.hessian import dense_hessian
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Loss
from symplateau.model.shallow import row_products
from symplateau.series.balls import Balls, from_matrix, to_matrix
from symplateau.validation import Array

_BLOCK = 512  # samples at a time, so that their balls stay in the cache
_EMPTY = np.zeros((0, 0), object)


class Terms(NamedTuple):
    """Arrays of balls. H and M are those of the unit that is split; what was not asked for is empty."""

    loss: Any
    gradient: Array
    hessian: Array = _EMPTY
    H: Array = _EMPTY
    M: Array = _EMPTY


def backpropagated(
    network: Network, loss: Loss, theta: Array, order: int, unit: Any, block: Any, domain: Balls
) -> Terms:
    """The terms over one block, for any network and any kind of enclosure. `unit` is a layer and a unit."""
    state = backpropagate(network, loss, theta, block, order, domain=domain)
    parts = [state.value(), network.pack(state.gradient())]
    if order == 2:
        parts.append(dense_hessian(network, [state]))
    if order == 2 and unit:
        layer, index = unit
        x, jet = state.inputs[layer], state.jets[layer]
        parts.append(x * (state.backs[layer][index] * jet[2][index]) @ x.T)
        parts.append(state.deltas[layer + 1] * jet[1][index] @ x.T)
    return Terms(*parts)


class _Block:
    """Some samples, with x (their inputs, led by ones for a bias) as a matrix of FLINT too."""

    def __init__(self, inputs: Array, targets: Array, weights: Array | None, has_bias: bool) -> None:
        self.inputs, self.targets, self.weights, self.has_bias = inputs, targets, weights, has_bias
        self.ones = np.full((1, inputs.shape[1]), arb(1))
        self.x = to_matrix(np.concatenate([self.ones, inputs]) if has_bias else inputs)
        self.x_columns, self.target_matrix = self.x.transpose(), to_matrix(targets)

    def weighted(self, rows: Any) -> Array:
        return rows if self.weights is None else rows * self.weights

    def times_x(self, rows: Array) -> Array:
        """Each of `rows` times each row of x."""
        products = rows[:, None] * self.inputs
        products = np.concatenate([rows[:, None], products], axis=1) if self.has_bias else products
        return products.reshape(-1, rows.shape[-1])


class BallSums:
    """Σ weight · ℓ over fixed samples (inputs and targets by columns). One weight may stand for all.

    Use it inside `with domain:`.
    """

    def __init__(
        self, network: Network, loss: Loss, inputs: Array, targets: Array, weights: Any, domain: Balls
    ) -> None:
        self.network, self.loss, self.domain, equal = network, loss, domain, np.ndim(weights) == 0
        self.factor = weights if equal else arb(1)
        self.blocks = [
            _Block(inputs[:, run], targets[:, run], None if equal else weights[run], network.biases[0])
            for run in (slice(start, start + _BLOCK) for start in range(0, inputs.shape[1], _BLOCK))
        ]

    @staticmethod
    def weights_of(data: Any, domain: Balls) -> Any:
        """The weights that the user gave, divided by their exact sum."""
        if not np.ptp(data.given_weights):
            return arb(1) / len(data)
        weights = domain.from_floats(data.given_weights)
        return weights / weights.sum()

    def __call__(self, theta: Array, order: int, unit: Any = None) -> Terms:
        """The terms up to `order`, which is 1 or 2. Only at order 2 is `loss` an enclosure."""
        network = self.network
        if len(network.activations) == 1:
            parts = _OneLayer(network, self.loss, theta, self.domain).terms(self.blocks, order, unit)
        else:
            blocks = ((b.inputs, b.targets, b.weighted(b.ones[0])) for b in self.blocks)
            parts = _total(
                backpropagated(network, self.loss, theta, order, unit, b, self.domain) for b in blocks
            )
        return Terms(*(part * self.factor for part in parts))


def _total(parts: Any) -> list[Any]:
    total = list(next(parts))
    for part in parts:
        total = [a + b for a, b in zip(total, part, strict=True)]
    return total


class _OneLayer:
    """The derivative of output o in parameter p is coefficients[o, p] times a feature of the sample.

    The features are φ'_j x_i for the incoming weights, and 1 and φ_j for the outgoing ones. Units whose
    incoming weights are exactly equal share theirs.
    """

    def __init__(self, network: Network, loss: Loss, theta: Array, domain: Balls) -> None:
        self.network, self.loss, self.domain, self.bias = network, loss, domain, int(network.biases[1])
        first, second = network.unpack(theta)
        rows = first.tolist()
        originals = [rows.index(row) if all(map(arb.is_exact, row)) else j for j, row in enumerate(rows)]
        distinct = sorted(set(originals))
        self.which, self.V = np.array(list(map(distinct.index, originals))), second[:, self.bias :]
        self.columns = np.concatenate([np.arange(self.bias), self.bias + self.which])
        merged = np.zeros((len(second), self.bias + len(distinct)), object)
        np.add.at(merged.T, self.columns, second.T)
        self.first, self.second = to_matrix(first[distinct]), to_matrix(merged)

    def terms(self, blocks: list[_Block], order: int, unit: Any) -> list[Any]:
        V, which, length = self.V, self.which, self.network.shapes[0][1]
        by_slope, by_value, *rest = _total(self._sums(block, order) for block in blocks)
        M = from_matrix(by_slope).reshape(len(V), -1, length)[:, which]
        parts = (V[..., None] * M).sum(axis=0), from_matrix(by_value)[:, self.columns]
        gradient = np.concatenate(parts, axis=None)
        if order == 1:
            return [arb(0), gradient]
        value, by_curvature, hessian = rest
        H = from_matrix(by_curvature).reshape(len(V), -1, length, length)[:, which]
        H = (V[..., None, None] * H).sum(axis=0)
        incoming, outgoing = self.network.unpack(np.arange(self.network.size))
        hessian[incoming[:, :, None], incoming[:, None]] += H
        hessian[outgoing[:, self.bias :, None], incoming] += M
        hessian[incoming, outgoing[:, self.bias :, None]] += M
        return [value, gradient, hessian, *((H[unit[1]], M[:, unit[1]]) if unit else ())]

    def _sums(self, block: _Block, order: int) -> list[Any]:
        """Σ δ_o φ'_j x and Σ δ_o φ_j; for order 2 also Σ ℓ, Σ δ_o φ''_j x xᵀ and the Gauss-Newton matrix."""
        jet = self.network.activations[0].jet(from_matrix(self.first * block.x), order, self.domain)
        values = np.concatenate([block.ones, jet[0]]) if self.bias else jet[0]
        matrix, loss = to_matrix(values), None
        outputs = self.second * matrix
        if self.loss.source == "squared" and block.weights is None:  # its slope needs no Python at all
            delta_matrix = outputs - block.target_matrix
            deltas = from_matrix(delta_matrix)
        else:
            loss = self.loss.evaluate(from_matrix(outputs), block.targets, order, self.domain)
            delta_matrix = to_matrix(deltas := block.weighted(loss.slope))
        slopes = row_products(deltas, jet[1])
        sums = [to_matrix(slopes) * block.x_columns, delta_matrix * matrix.transpose()]
        if order == 2:
            value = (
                block.weighted(loss.value).sum()
                if loss
                else (delta_matrix * delta_matrix.transpose()).trace() / 2
            )
            curvatures = block.times_x(row_products(deltas, jet[2]))
            features = np.concatenate([block.times_x(jet[1]), values])
            sums += [
                value,
                to_matrix(curvatures) * block.x_columns,
                self._gauss_newton(block, features, loss),
            ]
        return sums

    def _gauss_newton(self, block: _Block, features: Array, loss: Any) -> Array:
        V, length = self.V, self.network.shapes[0][1]
        own = self.first.nrows() * length + self.columns
        index = np.concatenate([self.which[:, None] * length + np.arange(length), *[own] * len(V)], axis=None)
        coefficients = np.hstack([V.repeat(length, 1), np.eye(len(V), dtype=int).repeat(len(own), 1)])
        matrix = to_matrix(features)

        def gram(rows: Any) -> Array:
            return from_matrix(rows * matrix.transpose())[index[:, None], index]

        total: Any
        if self.loss.source == "squared":  # its curvature is 1 in every output
            total = gram(matrix if block.weights is None else to_matrix(features * block.weights))
            total *= from_matrix(to_matrix(coefficients.T) * to_matrix(coefficients))
        else:
            pairs = zip(coefficients, block.weighted(loss.curvature), strict=True)
            total = sum(np.outer(row, row) * gram(to_matrix(features * weights)) for row, weights in pairs)
        if not self.loss.separable:
            along = from_matrix(to_matrix(coefficients.T) * to_matrix(loss.coupling)) * features[index]
            total -= from_matrix(to_matrix(block.weighted(along)) * to_matrix(along.T))
        return total
