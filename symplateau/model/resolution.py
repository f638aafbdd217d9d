"""How densely, and how far out, a quadrature must sample the inputs in order to integrate a given network."""

import functools

import numpy as np

from symplateau.model import quadrature
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Activation, Loss
from symplateau.model.quadrature import Demand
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


def steepness(network: Network, loss: Loss, theta: Array, factor: Array) -> Demand:
    """What the network at θ asks of a rule for the inputs x = factor ξ."""
    matrices = network.unpack(theta)

    def losses(points: Array) -> Array:
        outputs = network.forward(matrices, factor @ points.T)[1][-1]
        return np.abs(loss.evaluate(outputs, np.zeros_like(outputs), 0).value)[:, None]

    nudged = quadrature.probes(len(factor)) + _NUDGE * np.eye(len(factor) + 1)[:, None, 1:]
    sums = network.forward(matrices, factor @ nudged.mT)[1]
    # Any loss but the squared one bends the output about as sharply as the logistic does.
    link = 0.0 if loss.source == "squared" else _density(Activation("logistic"))
    densities = [*map(_density, network.activations), link]
    slopes = [d * np.abs(s[1:] - s[0]).max(axis=(1, 2)) for d, s in zip(densities, sums, strict=True)]
    # Built-in functions but the Poisson loss grow too slowly to move weight into the tails.
    tame = all(isinstance(f.source, str) and f.source != "poisson" for f in (*network.activations, loss))
    return Demand(np.nan_to_num(np.max(slopes, axis=0) / _NUDGE), None if tame else losses)
