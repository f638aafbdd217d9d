"""One forward and backward pass. It takes batches of θ, and object arrays of mpmath numbers."""

from collections.abc import Iterator
from dataclasses import dataclass

from symplateau.model.data import Data
from symplateau.model.functions import Loss, LossJet
from symplateau.model.network import Network
from symplateau.validation import Array

Block = tuple[Array, Array, Array]  # inputs (..., n, S), targets (..., m, S) and weights (S,)

_BLOCK_ELEMENTS = 32_768  # in the widest layer, so that a layer's arrays stay in the cache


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

    def value(self) -> Array:
        return self.loss.value @ self.weights

    def gradient(self) -> list[Array]:
        """Each layer's block."""
        return [delta @ x.mT for delta, x in zip(self.deltas, self.inputs, strict=True)]


def backpropagate(network: Network, loss: Loss, theta: Array, block: Block, order: int) -> Pass:
    """The pass for E = Σ weight · ℓ over one block, with derivatives of φ and ℓ up to `order`."""
    columns, targets, weights = block
    matrices = network.unpack(theta)
    inputs, sums, jets = network.forward(matrices, columns, order)
    losses = loss.evaluate(sums[-1], targets, order)
    backs: list[Array] = []
    deltas: list[Array] = []
    if order:
        deltas.append(losses.slope * weights)
        for layer in range(len(jets), 0, -1):
            backs.insert(0, matrices[layer][..., network.biases[layer] :].mT @ deltas[0])
            deltas.insert(0, jets[layer - 1][1] * backs[0])
    return Pass(matrices, inputs, jets, sums[-1], losses, weights, backs, deltas)


def blocks(network: Network, data: Data, scale: float = 1.0) -> Iterator[Block]:
    """The data in runs of samples, with weights that sum to `scale` over all runs."""
    length = max(256, _BLOCK_ELEMENTS // max(network.sizes))
    for start in range(0, len(data), length):
        rows = slice(start, start + length)
        yield data.inputs[rows].T, data.targets[rows].T, scale * data.weights[rows]
