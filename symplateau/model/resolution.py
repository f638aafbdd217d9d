"""How densely a quadrature must sample the inputs in order to integrate a given network."""

import functools

import numpy as np

from symplateau.model import quadrature
from symplateau.model.functions import Activation, Loss
from symplateau.model.network import Network
from symplateau.validation import Array

_NUDGE = 1e-4
_SPREAD = 4.0  # of the pre-activations on which an activation is measured


@functools.lru_cache(maxsize=256)
def _density(activation: Activation) -> float:
    """Nodes for each unit of pre-activation that integrate products of φ, φ' and φ''."""
    if not activation.smooth:
        return 0.0  # no density converges geometrically; `Problem.estimate_loss` reports the error

    def squares(points: Array) -> Array:
        return np.hstack(activation.jet(_SPREAD * points, 2)) ** 2

    grid, _ = quadrature.fit(squares, quadrature.Grid((0,), 8.0), 1e-8)
    return 1 / (_SPREAD * quadrature.step(grid.levels[0]))


def steepness(network: Network, loss: Loss, theta: Array, points: Array, directions: Array) -> Array:
    """The nodes for each unit of length that the steepest unit needs along each direction."""
    nudged = points + _NUDGE * np.vstack([np.zeros_like(directions[0]), directions])[:, None]
    sums = network.forward(network.unpack(theta), nudged.mT)[1]
    # Any loss but the squared one bends the output about as sharply as the logistic does.
    link = 0.0 if loss.source == "squared" else _density(Activation("logistic"))
    densities = [*map(_density, network.activations), link]
    slopes = [d * np.abs(s[1:] - s[0]).max(axis=(1, 2)) for d, s in zip(densities, sums, strict=True)]
    return np.nan_to_num(np.max(slopes, axis=0) / _NUDGE)
