"""Hessian products and the dense Hessian, from passes of order 2."""

from collections.abc import Iterable

import numpy as np

from symplateau.model.backprop import Pass
from symplateau.model.network import Network
from symplateau.validation import Array


def hessian_times(network: Network, state: Pass, directions: Array) -> Array:
    """Hd over one block, for directions (..., parameters)."""
    changes = network.unpack(directions)
    weights = [matrix[:, has_bias:] for matrix, has_bias in zip(state.matrices, network.biases, strict=True)]
    r_sums, r_units = [changes[0] @ state.inputs[0]], []
    for layer, jet in enumerate(state.jets, start=1):
        r_units.append(jet[1] * r_sums[-1])
        r_sums.append(weights[layer] @ r_units[-1] + changes[layer] @ state.inputs[layer])
    r_delta = state.loss.hessian_times(r_sums[-1]) * state.weights
    products = []
    for layer in range(len(state.jets), 0, -1):
        bias, jet = network.biases[layer], state.jets[layer - 1]
        products.append(r_delta @ state.inputs[layer].T)
        products[-1][..., bias:] += state.deltas[layer] @ r_units[layer - 1].mT
        r_back = weights[layer].T @ r_delta + changes[layer][..., bias:].mT @ state.deltas[layer]
        r_delta = jet[1] * r_back + jet[2] * state.backs[layer - 1] * r_sums[layer - 1]
    return network.pack([r_delta @ state.inputs[0].T, *products[::-1]])


def dense_hessian(network: Network, states: Iterable[Pass]) -> Array:
    """The Hessian of the sum of the passes' losses."""
    total: Array = np.zeros(())
    for state in states:
        identity = np.eye(network.size, dtype=state.outputs.dtype)
        chunks = np.array_split(identity, -(-network.size // 16))
        total = total + np.concatenate([hessian_times(network, state, chunk) for chunk in chunks])
    return (total + total.T) / 2
