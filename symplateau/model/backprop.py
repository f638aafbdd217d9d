"""One forward and backward pass. It takes batches of θ, numbers of any domain, and truncated series."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from symplateau.model.data import Data
from symplateau.model.network import Network, product
from symplateau.model.nonlinearities import Loss, LossJet
from symplateau.series.domains import FLOATS, Domain
from symplateau.validation import Array

Block = tuple[Array, Array, Array]  # inputs (..., n, S), targets (..., m, S) and weights (S,)

_BLOCK_ELEMENTS = 32_768  # in the widest layer, so that a layer's arrays stay in the cache
_BLOCK_UNIT = 256  # samples; fewer would leave BLAS too little to do


@dataclass
class Pass:
    """Every array is (..., units, samples), and every list runs from the first layer to the last."""

    matrices: list[Array]  # W, (..., out, bias + in)
    inputs: list[Array]  # x, led by a row of ones where the layer has a bias
    jets: list[tuple[Array, ...]]  # φ, φ', ... of each hidden layer
    outputs: Array
    loss: LossJet  # not weighted
    weights: Array
    backs: list[Array]  # b = ∂E/∂u of each hidden layer, weighted; empty for order 0
    deltas: list[Array]  # δ = ∂E/∂v of each layer, weighted; empty for order 0
    targets: Array
    domain: Domain

    @functools.cached_property
    def second_terms(self) -> list[Array]:
        """φ'' b of each hidden layer, for order 2."""
        return [jet[2] * back for jet, back in zip(self.jets, self.backs, strict=True)]

    def value(self) -> Array:
        return self.loss.value @ self.weights

    def gradient(self) -> list[Array]:
        """Each layer's block."""
        return [delta @ x.mT for delta, x in zip(self.deltas, self.inputs, strict=True)]


def backpropagate(
    network: Network,
    loss: Loss,
    theta: Array,
    block: Block,
    order: int,
    loss_order: int | None = None,
    domain: Domain = FLOATS,
) -> Pass:
    """The pass for E = Σ weight · ℓ over one block, with derivatives of φ and ℓ up to `order`.

    The Gauss-Newton matrix needs ℓ'' without φ'', which `loss_order` allows.
    """
    columns, targets, weights = block
    matrices = network.unpack(theta)
    inputs, sums, jets = network.forward(matrices, columns, order, domain)
    losses = loss.evaluate(sums[-1], targets, loss_order or order, domain)
    backs: list[Array] = []
    deltas: list[Array] = []
    if order:
        deltas.append(losses.slope * weights)
        for layer in range(len(jets), 0, -1):
            backs.insert(0, product(matrices[layer][..., network.biases[layer] :].mT, deltas[0]))
            deltas.insert(0, jets[layer - 1][1] * backs[0])
    return Pass(matrices, inputs, jets, sums[-1], losses, weights, backs, deltas, targets, domain)


def blocks(network: Network, data: Data, scale: float = 1.0) -> Iterator[Block]:
    """The data in runs of samples, with weights that sum to `scale` over all runs."""
    length = _BLOCK_UNIT * max(1, _BLOCK_ELEMENTS // max(network.sizes) // _BLOCK_UNIT)
    for start in range(0, len(data), length):
        rows = slice(start, start + length)
        yield data.inputs[rows].T, data.targets[rows].T, scale * data.weights[rows]
