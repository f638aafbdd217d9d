"""The dense Hessian of a network with one hidden layer, block by block.

Output o is Σ_j V_oj u_j with u_j = φ(w_j·x). Its derivative in W_ji is V_oj Z_ji, where Z_ji = φ'_j x_i,
so every block is a weighted sum over samples of products of Z and u: one matrix product.
"""

import functools
from collections.abc import Iterable

import numpy as np

from symplateau.model.backprop import Pass
from symplateau.model.network import Network
from symplateau.validation import Array

_FEW_ROWS = 16  # for fewer, the square roots of a symmetric product cost more than it saves


def shallow_hessian(network: Network, states: Iterable[Pass]) -> Array:
    """The Hessian of the sum of the passes' losses."""
    total = None
    for state in states:
        if total is None:
            total = np.zeros((network.size, network.size), dtype=state.outputs.dtype)
        (_add_outer_products if network.sizes[-1] > 1 else _add_one_output)(network, state, total)
        _add_second_derivatives(network, state, total)
    assert total is not None
    first, second = network.slices
    total[first, second] = total[second, first].T
    return total


def _add_one_output(network: Network, state: Pass, total: Array) -> None:
    """The Gauss-Newton part, from the Jacobian of the only output."""
    (x, u), v, slope = state.inputs, state.matrices[1][:, network.biases[1] :], state.jets[0][1]
    assert state.loss.curvature is not None
    jacobian = np.concatenate([row_products(slope * v.T, x), u])
    total += gram(jacobian, state.loss.curvature[0] * state.weights)


def _add_outer_products(network: Network, state: Pass, total: Array) -> None:
    """The Gauss-Newton part, less its block above the diagonal."""
    (first, second), (x, u), slope = network.slices, state.inputs, state.jets[0][1]
    V = state.matrices[1][:, network.biases[1] :]
    outputs, length = len(V), len(x)
    assert state.loss.curvature is not None
    curvature = state.loss.curvature * state.weights
    Z = row_products(slope, x)
    if (curvature == curvature[0]).all():
        total[first, first] += gram(Z, curvature[0]) * np.repeat(np.repeat(V.T @ V, length, 0), length, 1)
        weighted = u * curvature[0]
    else:
        total[first, first] += _by_pairs(V, curvature, slope, x)
        weighted = row_products(curvature, u)
    mixed = (weighted @ Z.T).reshape(-1, len(u), len(Z)) * np.repeat(V, length, axis=1)[:, None]
    total[second, first] += mixed.reshape(-1, len(Z))
    _add_to_diagonal_blocks(total[second, second], (weighted @ u.T).reshape(-1, len(u), len(u)), outputs)
    if (coupling := state.loss.coupling) is not None:
        along = np.concatenate([row_products((V.T @ coupling) * slope, x), row_products(coupling, u)])
        total -= gram(along, state.weights)


def _by_pairs(V: Array, curvature: Array, slope: Array, x: Array) -> Array:
    """Σ_o V_oj V_ok c_o Z_ji Z_kl, which is symmetric in (j, k) and in (i, l): a quarter is computed."""
    units, length = len(slope), len(x)
    block = np.empty((units, units, length, length), dtype=slope.dtype)
    rows, columns = np.triu_indices(length)
    pairs = (x[rows] * x[columns]).T
    index = np.empty((length, length), dtype=int)
    index[rows, columns] = index[columns, rows] = np.arange(len(rows))
    for j in range(units):
        factors = (V[:, j:].T * V[:, j]) @ (curvature * slope[j])
        factors *= slope[j:]
        block[j, j:] = block[j:, j] = (factors @ pairs)[:, index]
    return block.transpose(0, 2, 1, 3).reshape(units * length, -1)


def _add_second_derivatives(network: Network, state: Pass, total: Array) -> None:
    """The terms in ℓ', each of which stays within one hidden unit."""
    x, slope = state.inputs[0], state.jets[0][1]
    rows = row_products(state.second_terms[0], x), row_products(state.deltas[1], slope)
    total.ravel()[_second_places(network.shapes)] += np.concatenate([part.dot(x.T) for part in rows])


@functools.lru_cache(maxsize=16)
def _second_places(shapes: tuple[tuple[int, int], ...]) -> Array:
    """The flat indices in the Hessian of each incoming, then each outgoing weight, with its unit's w."""
    (units, length), (outputs, columns) = shapes
    incoming, size = np.arange(units * length).reshape(units, length), units * length + outputs * columns
    outgoing = np.arange(incoming.size, size).reshape(outputs, columns)[:, -units:]
    places = [size * rows[..., None] + incoming[:, None] for rows in (incoming, outgoing[..., None])]
    return np.concatenate([part.reshape(-1, length) for part in places])


def row_products(left: Array, right: Array) -> Array:
    """Every row of `left` times every row of `right`."""
    return (left[:, None] * right).reshape(-1, left.shape[-1])


def gram(rows: Array, weights: Array) -> Array:
    """rows diag(weights) rowsᵀ. BLAS halves the work for a matrix times its own transpose."""
    if rows.dtype == object or len(rows) < _FEW_ROWS or weights.min() < 0:
        return (rows * weights).dot(rows.T)
    scaled = rows * np.sqrt(weights)
    return scaled @ scaled.T


def _add_to_diagonal_blocks(matrix: Array, blocks: Array, count: int) -> None:
    index = np.arange(len(matrix)).reshape(count, -1)
    matrix[index[:, :, None], index[:, None, :]] += blocks
