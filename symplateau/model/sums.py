"""The data's part of a loss, and its derivatives, as sums over weighted samples."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from symplateau.model.backprop import Pass, backpropagate, blocks
from symplateau.model.data import Data
from symplateau.model.diagonal import backward_passes, exact_diagonal, recursive_diagonal
from symplateau.model.hessian import dense_hessian, multiplier
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Loss
from symplateau.model.protocols import Expansion, finite
from symplateau.model.resolution import steepness
from symplateau.validation import Array

_MAX_EXACT_PASSES = 500  # backward passes for an exact diagonal; past it an estimate is cheaper
_WORTH_COMPILING = 5e9  # parameters² × samples of a deep network's dense Hessian: a second or so


@dataclass(frozen=True, eq=False)
class SampleSums:
    """scale · E ℓ. `Problem` checks the arguments, and adds the penalty and the frozen parameters."""

    network: Network
    data: Data
    loss_function: Loss
    scale: float

    def samples(self, theta: Array) -> Data:
        """The samples that are summed at θ: `data`, or a finer quadrature if the network is steep."""
        return self.data.resolving(functools.partial(steepness, self.network, self.loss_function, theta))

    def passes(self, theta: Array, order: int, loss_order: int | None = None) -> Iterator[Pass]:
        """Backpropagation over each block of samples."""
        for block in blocks(self.network, self.samples(theta), self.scale):
            yield backpropagate(self.network, self.loss_function, theta, block, order, loss_order)

    def loss(self, theta: Array) -> float:
        return float(sum(state.value() for state in self.passes(theta, 0)))

    def loss_and_gradient(self, theta: Array) -> tuple[float, Array]:
        return self._summed(self.passes(theta, 1))

    def _summed(self, states: Iterable[Pass]) -> tuple[float, Array]:
        value, gradient = np.zeros(()), np.zeros(self.network.size)
        for state in states:
            value += state.value()
            gradient += self.network.pack(state.gradient())
        return float(value), gradient

    def hessian(self, theta: Array) -> Array:
        size = self.network.size
        if len(self.network.activations) > 1 and size**2 * len(self.data) > _WORTH_COMPILING:
            products = self.multiplier(theta, 2, compiled=True)(np.eye(size))
            return (products + products.T) / 2
        return dense_hessian(self.network, self.passes(theta, 2))

    def multiplier(self, theta: Array, order: int, compiled: bool) -> Callable[[Array], Array]:
        """Multiplies (size,) or (size, k) by the Hessian, or by the Gauss-Newton matrix for order 1."""
        states = map(_finite_pass, self.passes(theta.copy(), order, loss_order=2))
        return multiplier(self.network, states, np.zeros(self.network.size), order, compiled)

    def exact_diagonal(self, theta: Array) -> Array | None:
        if backward_passes(self.network) > _MAX_EXACT_PASSES:
            return None
        return np.sum([exact_diagonal(self.network, state) for state in self.passes(theta, 2)], axis=0)

    def expansion(self, theta: Array, order: int) -> Expansion:
        network, states = self.network, list(self.passes(theta, order, loss_order=2))
        return Expansion(
            *self._summed(states),
            multiplier(network, states, np.zeros(network.size), order, compiled=False),
            lambda: np.sum([recursive_diagonal(network, state, order) for state in states], axis=0),
        )


def _finite_pass(state: Pass) -> Pass:
    finite(state.deltas[0], "gradient")
    return state
