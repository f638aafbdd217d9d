"""The scales of a network and its rounding, so that no tolerance depends on the units of the data."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from symplateau.errors import NonFiniteError
from symplateau.model.backprop import Pass
from symplateau.model.diagonal import squares_backward
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Loss
from symplateau.model.protocols import ROUNDINGS, Rounding
from symplateau.model.sums import SampleSums
from symplateau.validation import EPS, Array

_SILENT, _SATURATED = 1e-2, 10.0  # sizes of a pre-activation


def natural_units(sums: SampleSums, theta: Array) -> Array:
    """For each parameter, the change that moves its unit's pre-activation by about 1.

    An output moves by about the size of the targets instead (their spread, beside a bias), unless
    the loss reads it as a logarithm.
    """
    squares = [np.zeros(columns) for _, columns in sums.network.shapes]
    for state in sums.passes(theta, 0):
        for total, x in zip(squares, state.inputs, strict=True):
            total += x**2 @ state.weights / sums.scale
    if not all(np.isfinite(total).all() for total in [*squares, _output_sizes(sums)]):
        raise NonFiniteError(
            "The targets or a layer's inputs have no finite size at this θ: something overflowed, or left "
            "the domain of the activation. Try smaller weights, or rescale the data."
        )
    rows = [*(np.ones(count) for count in sums.network.sizes[1:-1]), _output_sizes(sums)]
    units = [np.outer(r, 1 / _or_one(np.sqrt(s))) for r, s in zip(rows, squares, strict=True)]
    if sums.network.biases[-1] and _reads_targets(sums.loss_function):
        data = sums.data
        units[-1][:, 1:] *= spread_share(
            data.weights @ (data.targets - data.weights @ data.targets) ** 2, rows[-1]
        )
    return sums.network.pack(units)


def spread_share(variances: Array, sizes: Array) -> Array:
    """As a column, how much of the targets' size is left for the weights once a bias takes their mean."""
    shares = np.sqrt(np.abs(variances)) / sizes
    return np.where(shares > np.sqrt(ROUNDINGS * EPS), shares, 1.0)[:, None]  # constant targets have none


def _reads_targets(loss: Loss) -> bool:
    return loss.source == "squared" or not isinstance(loss.source, str)


def brought_to_scale(sums: Any, theta: Array) -> Array | None:
    """θ with saturated and silent units rescaled, and a zero output layer. None if θ is in scale."""
    network, data, theta = sums.network, sums.data, theta.copy()
    matrices, changed = network.unpack(theta), False

    def preactivations(layer: int) -> Array:
        return network.forward(matrices[: layer + 1], data.inputs.T)[1][-1]

    def sizes(values: Array) -> Array:
        return np.sqrt(values**2 @ data.weights)

    for layer, matrix in enumerate(matrices[:-1]):
        values, bias = preactivations(layer), network.biases[layer]
        means = bias * values @ data.weights
        spreads = sizes(values - means[:, None])
        off = (spreads > 0) & ((spreads < _SILENT) | (sizes(values) > _SATURATED))
        matrix[off, 0] -= means[off]
        matrix[off] /= spreads[off, None]
        changed |= bool(off.any())
    changed |= any(sizes(preactivations(len(matrices) - 1)) > _SATURATED * _output_sizes(sums))
    matrices[-1][:] = 0
    return theta if changed and np.isfinite(theta).all() else None


def signal_rounding(network: Network, state: Pass) -> list[Array]:
    """The rounding of each layer's δ, by backpropagating the sizes of its terms."""
    assert state.loss.slope is not None
    sizes = np.abs(state.loss.slope)
    if state.loss.curvature is not None:
        sizes = sizes + np.abs(state.loss.curvature) * _output_terms(state)
    signals = [ROUNDINGS * EPS * sizes * state.weights]
    for layer in range(len(state.jets), 0, -1):
        outgoing = np.abs(state.matrices[layer][:, network.biases[layer] :])
        signals.insert(0, np.abs(state.jets[layer - 1][1]) * (outgoing.T @ signals[0]))
    return signals


def _output_terms(state: Pass) -> Array:
    """The sizes of the terms of the outputs, with those of every hidden sum as far as they reach them."""
    terms = np.abs(state.matrices[0]) @ np.abs(state.inputs[0])
    for matrix, x, jet in zip(state.matrices[1:], state.inputs[1:], state.jets, strict=True):
        sizes = np.abs(x)
        sizes[-len(terms) :] += (
            np.abs(jet[1]) * terms / ROUNDINGS
        )  # such errors are small, and of either sign
        terms = np.abs(matrix) @ sizes
    return terms


def _curved_passes(sums: SampleSums, theta: Array) -> Iterator[Pass]:
    return sums.passes(theta, 1, 2 if sums.loss_function.smooth else 1)


def rounding(sums: SampleSums, theta: Array, penalty: Array) -> Rounding:
    """See `Objective.rounding`."""
    network, pull = sums.network, np.abs(penalty * theta)
    loss, gradient = ROUNDINGS * EPS * (pull @ np.abs(theta)), ROUNDINGS * EPS * pull
    for state in _curved_passes(sums, theta):
        signals = signal_rounding(network, state)
        gradient += network.pack([s @ np.abs(x.T) for s, x in zip(signals, state.inputs, strict=True)])
        moved = np.vdot(np.abs(state.deltas[-1]) + signals[-1], _output_terms(state))
        loss += ROUNDINGS * EPS * (np.abs(state.loss.value) @ state.weights + moved)
    return Rounding(float(loss), gradient)


def fits_exactly(sums: SampleSums, theta: Array) -> bool:
    """Whether ℓ' is 0 to rounding, and ℓ'' positive, for every sample."""
    misfit = allowed = 0.0
    for state in _curved_passes(sums, theta):
        curvature, used = state.loss.curvature, state.weights > 0
        if curvature is None or not (curvature[:, used] > 0).all():
            return False
        misfit += np.abs(state.deltas[-1]).sum()
        allowed += signal_rounding(sums.network, state)[-1].sum()
    return bool(misfit <= allowed)


def gradient_scale(sums: SampleSums, theta: Array, penalty: Array) -> Array:
    """See `Objective.gradient_scale`.

    It has the units of each entry, so a test against it survives any rescaling of the data. The units
    of a layer share one scale, as that of a dying unit would vanish with its gradient.
    """
    network = sums.network
    backs, inputs = [0.0] * len(network.shapes), [np.zeros(columns) for _, columns in network.shapes]
    for state in sums.passes(theta, 1):
        top = _squared_slopes(sums.loss_function, state) * state.weights
        for layer, squares in enumerate(squares_backward(network, state, top)):
            backs[layer] += squares.sum() / len(squares)
            inputs[layer] += state.inputs[layer] ** 2 @ state.weights
    for has_bias, squares in zip(network.biases[1:], inputs[1:], strict=True):
        squares[has_bias:] = squares[has_bias:].mean()
    layers = zip(backs, inputs, network.unpack(penalty), network.unpack(theta), strict=True)
    return network.pack(
        [np.sqrt(back) * np.sqrt(x) + price * np.abs(matrix).max() for back, x, price, matrix in layers]
    )


def _squared_slopes(loss: Loss, state: Pass) -> Array:
    """ℓ'² here and for constant outputs; the latter does not vanish when the fit is exact."""

    def squared(outputs: Array) -> Array:
        return np.nan_to_num(np.asarray(loss.evaluate(outputs, state.targets, 1).slope) ** 2, posinf=0)

    mean = np.broadcast_to(state.outputs.mean(axis=1, keepdims=True), state.outputs.shape)
    # Constant targets leave only the last term, which then sets a tolerance near their rounding.
    return squared(state.outputs) + squared(mean) + 1e-12 * squared(np.zeros_like(mean))


def _output_sizes(sums: SampleSums) -> Array:
    if _reads_targets(sums.loss_function):
        return _or_one(np.sqrt(sums.data.weights @ sums.data.targets**2))
    return np.ones(sums.network.sizes[-1])


def _or_one(sizes: Array) -> Array:
    return np.where(sizes > 1e-100, sizes, 1.0)
