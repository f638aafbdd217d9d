"""Derivatives of single samples, which the sums of `Problem` hide."""

import numpy as np

from symplateau.model import Loss, Network
from symplateau.model.backprop import Pass, backpropagate
from symplateau.model.shallow import row_products
from symplateau.validation import Array


def sample_gradients(state: Pass) -> Array:
    """Each sample's term of the gradient: (samples, parameters)."""
    return np.concatenate(list(map(row_products, state.deltas, state.inputs))).T


def output_pass(network: Network, theta: Array, state: Pass) -> Pass:
    """The pass over the same samples for the one output itself, in place of the loss, with weights 1."""
    # With a residual of 1, the squared loss has the gradient of the output.
    block = state.inputs[0][network.biases[0] :], state.outputs - 1, np.ones_like(state.weights)
    return backpropagate(network, Loss("squared"), theta, block, 1)
