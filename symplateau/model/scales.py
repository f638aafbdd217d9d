"""The natural size of each parameter, so that no tolerance depends on the units of the data."""

import numpy as np

from symplateau.errors import NonFiniteError
from symplateau.model import Problem
from symplateau.validation import Array

_SILENT, _SATURATED = 1e-2, 10.0  # sizes of a pre-activation


def natural_units(problem: Problem, theta: Array) -> Array:
    """For each parameter, the change that moves its unit's pre-activation by about 1.

    An output moves by about the size of the targets instead, unless the loss reads it as a logarithm.
    """
    squares = [np.zeros(columns) for _, columns in problem.network.shapes]
    for state in problem.passes(theta, 0):
        for total, x in zip(squares, state.inputs, strict=True):
            total += x**2 @ state.weights / problem.scale
    if not all(np.isfinite(total).all() for total in [*squares, _output_sizes(problem)]):
        raise NonFiniteError(
            "The targets or a layer's inputs have no finite size at this θ: something overflowed, or left "
            "the domain of the activation. Try smaller weights, or rescale the data."
        )
    rows = [*(np.ones(count) for count in problem.network.sizes[1:-1]), _output_sizes(problem)]
    return problem.network.pack(
        [np.outer(r, 1 / _or_one(np.sqrt(s))) for r, s in zip(rows, squares, strict=True)]
    )


def brought_to_scale(problem: Problem, theta: Array) -> Array | None:
    """θ with saturated and silent units rescaled, and a zero output layer. None if θ is in scale."""
    network, data, theta = problem.network, problem.data, theta.copy()
    matrices, changed = network.unpack(theta), False

    def sums(layer: int) -> Array:
        return network.forward(matrices[: layer + 1], data.inputs.T)[1][-1]

    def sizes(values: Array) -> Array:
        return np.sqrt(values**2 @ data.weights)

    for layer, matrix in enumerate(matrices[:-1]):
        values, bias = sums(layer), network.biases[layer]
        means = bias * values @ data.weights
        spreads = sizes(values - means[:, None])
        off = (spreads > 0) & ((spreads < _SILENT) | (sizes(values) > _SATURATED))
        matrix[off, 0] -= means[off]
        matrix[off] /= spreads[off, None]
        changed |= bool(off.any())
    changed |= any(sizes(sums(len(matrices) - 1)) > _SATURATED * _output_sizes(problem))
    matrices[-1][:] = 0
    return theta if changed and np.isfinite(theta).all() else None


def free_parameters(problem: Problem) -> Array:
    """The indices of θ, less one for each flat direction of a softmax.

    It ignores a common shift of any column of the output layer, unless a penalty sees that column.
    """
    indices = np.arange(problem.size)
    if problem.loss_function.separable:
        return indices
    outputs = problem.network.unpack(indices)[-1]
    return np.delete(indices, outputs[-1, ~problem.penalty[outputs].any(axis=0)])


def _output_sizes(problem: Problem) -> Array:
    if problem.loss_function.source == "squared" or not isinstance(problem.loss_function.source, str):
        return _or_one(np.sqrt(problem.data.weights @ problem.data.targets**2))
    return np.ones(problem.network.sizes[-1])


def _or_one(sizes: Array) -> Array:
    return np.where(sizes > 1e-100, sizes, 1.0)
