"""How densely, and how far out, a quadrature must sample the inputs in order to integrate a given network."""

import functools

import numpy as np

from symplateau.model import quadrature
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Activation, Loss
from symplateau.model.quadrature import Demand
from symplateau.model.teachers import Teacher
from symplateau.validation import Array

_NUDGE = 1e-4
_SPREAD = 4.0  # of the pre-activations on which an activation is measured


def features(activation: Activation, sums: Array) -> Array:
    """`quadrature.bumps` for the functions inside a user's activation, at these sums."""
    if isinstance(activation.source, str):
        return np.ones((len(sums), 1))
    return quadrature.bumps(_formula(activation).arguments(sums[:, None])[0])


@functools.lru_cache(maxsize=256)
def _formula(activation: Activation) -> Teacher:
    from symplateau.model.expressions import ExpressionTeacher  # SymPy is slow to import
    from symplateau.symbolic.catalog import a

    return ExpressionTeacher((a,), (activation.source,))


@functools.lru_cache(maxsize=256)
def density(activation: Activation) -> float:
    """Nodes for each unit of pre-activation that integrate products of φ, φ' and φ''."""
    if not activation.smooth:
        return 0.0  # no density converges geometrically; `Problem.estimate_loss` reports the error

    def squares(points: Array) -> Array:
        return np.hstack(activation.jet(_SPREAD * points, 2)) ** 2

    grid, _ = quadrature.fit(
        lambda x: features(activation, _SPREAD * x[:, 0]), quadrature.Grid((0,), 8.0), 0.1
    )
    grid, _ = quadrature.fit(squares, grid, 1e-8)
    return 1 / (_SPREAD * quadrature.step(grid.levels[0]))


@np.errstate(all="ignore")
def steepness(network: Network, loss: Loss, theta: Array, factor: Array) -> Demand:
    """What the network at θ asks of a rule for the inputs x = factor ξ."""
    matrices = network.unpack(theta)

    def losses(points: Array) -> Array:
        outputs = network.forward(matrices, factor @ points.T)[1][-1]
        return np.abs(loss.evaluate(outputs, np.zeros_like(outputs), 0).value)[:, None]

    # Any loss but the squared one bends the output about as sharply as the logistic does.
    link = 0.0 if loss.source == "squared" else density(Activation("logistic"))
    densities = [*map(density, network.activations), link]
    if any(densities[1:]):
        dimension = factor.shape[1]
        nudged = quadrature.probes(dimension) + _NUDGE * np.eye(dimension + 1)[:, None, 1:]
        sums = network.forward(matrices, factor @ nudged.mT)[1]
        slopes = [d * np.abs(s[1:] - s[0]).max(axis=(1, 2)) for d, s in zip(densities, sums, strict=True)]
        needed = np.nan_to_num(np.max(slopes, axis=0) / _NUDGE)
    else:  # only the first layer's sums count, and those are linear
        needed = densities[0] * np.abs(matrices[0][:, network.biases[0] :] @ factor).max(axis=0)
    tame, kinked = _character((*network.activations, loss))
    return Demand(needed, None if tame else losses, kinked)


@functools.lru_cache(maxsize=256)
def _character(functions: tuple[Activation | Loss, ...]) -> tuple[bool, bool]:
    """Whether they all grow too slowly to move weight into the tails, and whether any has a kink."""
    tame = all(isinstance(f.source, str) and f.source != "poisson" for f in functions)
    return tame, not all(f.smooth for f in functions)
