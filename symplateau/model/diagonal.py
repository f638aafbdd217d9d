"""The diagonal of the Hessian: exact, or by the recursion of Møller's Lemma 6."""

from collections.abc import Sequence
from typing import Any

from symplateau import kernels
from symplateau.model.backprop import Pass
from symplateau.model.network import Network
from symplateau.validation import Array


def backward_passes(network: Network) -> int:
    """The cost of `exact_diagonal`: one pass for each unit after the second layer."""
    return sum(network.sizes[3:])


def exact_diagonal(network: Network, state: Pass) -> Array:
    """The diagonal over one block of order 2.

    The Hessian in a layer's sums is a sum of weighted squares f fᵀ, one for each unit at or above it,
    and each f travels down as a gradient does.
    """
    weights = _weights(network, state)
    sources = [*state.second_terms, state.loss.curvature * state.weights]
    curvatures = [source.copy() for source in sources]

    def descend(layer: int, factor: Array, weight: Array) -> None:
        for below in reversed(range(layer)):
            factor = state.jets[below][1] * (weights[below + 1].T @ factor)
            curvatures[below] += weight * factor**2

    for layer in range(1, len(sources)):
        slope = state.jets[layer - 1][1]
        passed = weights[layer].T ** 2 @ sources[layer]
        curvatures[layer - 1] = kernels.sum_curvatures(slope, passed, curvatures[layer - 1])
        if layer > 1:
            for row, source in zip(weights[layer], sources[layer], strict=True):
                descend(layer - 1, slope * row[:, None], source)
    if state.loss.coupling is not None:
        curvatures[-1] -= state.weights * state.loss.coupling**2
        descend(len(sources) - 1, state.loss.coupling, -state.weights)
    return _blocks(network, state, curvatures)


def recursive_diagonal(network: Network, state: Pass, order: int = 2) -> Array:
    """Lemma 6, for the price of a gradient; order 1 is for the Gauss-Newton matrix.

    It is exact only for one hidden layer and a separable loss. Preconditioners need no more.
    """
    coupling: Any = 0 if state.loss.coupling is None else state.loss.coupling
    top = (state.loss.curvature - coupling**2) * state.weights
    return _blocks(
        network, state, squares_backward(network, state, top, state.second_terms if order == 2 else ())
    )


def squares_backward(
    network: Network, state: Pass, top: Array, second_terms: Sequence[Array] = ()
) -> list[Array]:
    """Each layer's q in the recursion of Lemma 6, given that of the output layer."""
    weights, curvatures = _weights(network, state), [top]
    for layer in range(len(state.jets), 0, -1):
        second_term: Any = second_terms[layer - 1] if second_terms else 0
        passed = weights[layer].T ** 2 @ curvatures[0]
        curvatures.insert(0, kernels.sum_curvatures(state.jets[layer - 1][1], passed, second_term))
    return curvatures


def _weights(network: Network, state: Pass) -> list[Array]:
    return [matrix[:, has_bias:] for matrix, has_bias in zip(state.matrices, network.biases, strict=True)]


def _blocks(network: Network, state: Pass, curvatures: list[Array]) -> Array:
    return network.pack([q @ (x * x).T for q, x in zip(curvatures, state.inputs, strict=True)])
