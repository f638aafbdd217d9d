"""The scales of a network and its rounding, so that no tolerance depends on the units of the data."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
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


def natural_units(sums: Any, theta: Array) -> Array:
    """For each parameter, the change that moves its unit's pre-activation by about 1.

    An output moves by about the size of the targets instead (their spread, beside a bias), unless
    the loss reads it as a logarithm.
    """
    network = sums.network
    squares: list[Any] = [0.0] * len(network.shapes)
    for state in sums.passes(theta, 0):
        squares = [total + (x * x).dot(state.weights) for total, x in zip(squares, state.inputs, strict=True)]
    sizes = np.sqrt(np.concatenate(squares) / sums.scale)
    if not math.isfinite(sizes.sum() + sums.output_units.sum()):
        raise NonFiniteError(
            "The targets or a layer's inputs have no finite size at this θ: something overflowed, or left "
            "the domain of the activation. Try smaller weights, or rescale the data."
        )
    return sums.output_units / _or_one(sizes)[_columns(network.shapes)]


@functools.lru_cache(maxsize=16)
def _columns(shapes: tuple[tuple[int, int], ...]) -> Array:
    """For each parameter, the place of its input among those of all the layers."""
    starts = itertools.accumulate((columns for _, columns in shapes), initial=0)
    return np.concatenate(
        [np.tile(np.arange(s, s + c), r) for s, (r, c) in zip(starts, shapes, strict=False)]
    )


def output_units(sums: SampleSums) -> Array:
    """For each parameter, how far one natural unit moves its unit's sum: 1, except in the last layer."""
    units, sizes = np.ones(sums.network.size), _output_sizes(sums)
    last, data = sums.network.unpack(units)[-1], sums.data
    last *= sizes[:, None]
    if sums.network.biases[-1] and _reads_targets(sums.loss_function):
        last[:, 1:] *= spread_share(data.weights @ (data.targets - data.weights @ data.targets) ** 2, sizes)
    return units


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


def _kept_with_the_pass(function: Callable[..., Any]) -> Callable[..., Any]:
    """Work out a function of a pass, its last argument, only once."""

    @functools.wraps(function)
    def once(*arguments: Any) -> Any:
        if function.__name__ not in (kept := vars(arguments[-1])):
            kept[function.__name__] = function(*arguments)
        return kept[function.__name__]

    return once


@_kept_with_the_pass
def signal_rounding(network: Network, state: Pass) -> list[Array]:
    """The rounding of each layer's δ, by backpropagating the sizes of its terms."""
    assert state.loss.slope is not None
    sizes = np.abs(state.loss.slope)
    if state.loss.curvature is not None:
        sizes = sizes + np.abs(state.loss.curvature) * _output_terms(state)
    signals = [ROUNDINGS * EPS * sizes * state.weights]
    for layer in range(len(state.jets), 0, -1):
        outgoing = np.abs(state.matrices[layer][:, network.biases[layer] :])
        signals.insert(0, np.abs(state.jets[layer - 1][1]) * outgoing.T.dot(signals[0]))
    return signals


@_kept_with_the_pass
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
        if state.loss.curvature is None or not ((state.loss.curvature > 0) | (state.weights == 0)).all():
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
        squares = np.asarray(loss.evaluate(outputs, state.targets, 1).slope) ** 2
        return np.where(squares < np.inf, squares, 0.0)

    zeros = np.zeros(state.outputs.shape)
    mean = zeros + state.outputs.sum(axis=1, keepdims=True) / len(state.weights)
    # Constant targets leave only the last term, which then sets a tolerance near their rounding.
    return squared(state.outputs) + squared(mean) + 1e-12 * squared(zeros)


def _output_sizes(sums: SampleSums) -> Array:
    if _reads_targets(sums.loss_function):
        return _or_one(np.sqrt(sums.data.weights @ sums.data.targets**2))
    return np.ones(sums.network.sizes[-1])


def _or_one(sizes: Array) -> Array:
    return np.where(sizes > 1e-100, sizes, 1.0)
