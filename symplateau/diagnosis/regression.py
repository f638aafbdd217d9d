"""Linear regressions within a layer: which unit the others can stand in for, and which new one would help."""

from typing import NamedTuple

import numpy as np

from symplateau.model.protocols import UnitLayer, UnitSamples
from symplateau.validation import EPS, Array

CANDIDATES = 32  # random units to choose from
MAX_REGRESSORS = 256  # a regression on this many units costs about as much as a pass
_RIDGE = 1e-3  # keeps the weights of a regression below some 30 times those that they replace


class Replacement(NamedTuple):
    """A new unit. The loss has the gradient `pull` in the outgoing weights of what is new in it."""

    incoming: Array
    pull: Array
    regressors: Array  # the indices in θ of the weights that read the constant and the other units
    fit: Array  # the new unit's output, regressed on those


def input_moments(layer: UnitLayer, theta: Array) -> Array:
    """E[x xᵀ] of the layer's inputs."""
    return sum((b.inputs * b.weights @ b.inputs.T for b in layer.samples(theta, 1)), np.zeros(()))


def whitening(moments: Array) -> Array:
    """Columns u that change a unit's sum u·x by 1 in the mean square, and are uncorrelated."""
    sizes = np.sqrt(np.diag(moments))
    sizes = np.where(sizes > 0, sizes, 1.0)
    values, vectors = np.linalg.eigh(moments / np.outer(sizes, sizes))
    kept = values > np.sqrt(EPS) * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept]) / sizes[:, None]


def best_replacement(
    layer: UnitLayer, theta: Array, frozen: Array, unit: int, rng: np.random.Generator
) -> Replacement:
    """Of some random units, the one that best fits what the layer's other units leave of the residual."""
    candidates = _candidates(layer, theta, rng)
    rows, regressors = _regressors(layer, frozen, without=unit)
    moments, pulls, count = np.zeros(()), np.zeros(()), len(rows)
    for block in layer.samples(theta, 1):
        (outputs,) = layer.activation.jet(candidates @ block.inputs, 0)
        features = np.vstack([_features(block, rows), np.nan_to_num(outputs)])
        moments = moments + features * block.weights @ features.T
        pulls = pulls + block.signals @ features.T
    # A faint output needs huge outgoing weights, which make the loss too sharp to train on. So the ridge
    # here is that of a typical unit, and what is new in a candidate counts only beyond a tenth of one.
    typical = np.diag(moments)[count:].mean()
    moments = _ridged(moments) + _RIDGE * typical * np.eye(len(moments))
    fits = np.linalg.solve(moments[:count, :count], moments[:count, count:])
    spreads = np.sqrt(np.diag(moments[count:, count:] - moments[count:, :count] @ fits) + typical / 100)
    pulls = pulls[:, count:] - pulls[:, :count] @ fits
    best = np.argmax(np.linalg.norm(pulls, axis=0) / spreads)
    return Replacement(candidates[best], pulls[:, best], regressors, fits[:, best])


class Removal(NamedTuple):
    """Adding `change` to θ[indices] leaves a unit's work to the others, but for the share `missed`."""

    missed: float
    unit: int
    indices: Array
    change: Array


def removals(layer: UnitLayer, theta: Array, frozen: Array) -> list[Removal]:
    """One for each unit that may move."""
    rows, regressors = _regressors(layer, frozen)
    features = ((_features(block, rows), block.weights) for block in layer.samples(theta, 1))
    moments = sum((f * weights @ f.T for f, weights in features), np.zeros(()))
    inverse, following = np.linalg.inv(_ridged(moments)), theta[regressors]
    # 1 / inverse[j, j] is the mean square of what a regression on the other rows leaves of row j.
    missed = np.sum(following**2, axis=1) / np.diag(inverse) / (np.vdot(following, moments @ following) or 1)
    return [
        Removal(missed[j], int(unit), regressors, -np.outer(inverse[j] / inverse[j, j], following[j]))
        for j, unit in enumerate(rows)
        if unit >= 0
    ]


def _regressors(layer: UnitLayer, frozen: Array, without: int | None = None) -> tuple[Array, Array]:
    """The units whose outgoing weights may move, with -1 for the constant; and those weights' indices."""
    units = [unit for unit in range(len(layer.outgoing)) if unit != without][:MAX_REGRESSORS]
    rows, indices = np.array(units, int), layer.outgoing[units]
    if layer.following_bias is not None:
        rows, indices = np.r_[-1, rows], np.vstack([layer.following_bias, indices])
    movable = ~frozen[indices].any(axis=1)
    return rows[movable], indices[movable]


def _features(block: UnitSamples, rows: Array) -> Array:
    return np.where(rows[:, None] < 0, 1.0, block.jet[0][rows])


def _ridged(moments: Array) -> Array:
    return moments + np.diag(_RIDGE * np.diag(moments) + np.finfo(float).tiny ** 0.5)


def _candidates(layer: UnitLayer, theta: Array, rng: np.random.Generator) -> Array:
    """Random incoming weights, whose sums have a spread of about 1.5 and cross zero among the data."""
    first, second = np.zeros((2, layer.incoming.shape[1]))
    for block in layer.samples(theta, 1):
        first += block.inputs @ block.weights
        second += block.inputs**2 @ block.weights
    variances = second - layer.has_bias * first**2
    varying = variances > np.sqrt(EPS) * second
    weights = 1.5 * rng.standard_normal((CANDIDATES, len(first))) * varying
    weights /= np.sqrt(np.where(varying, variances, 1.0) * max(1, varying.sum()))
    if layer.has_bias:
        weights[:, 0] = rng.standard_normal(CANDIDATES) - weights @ first
    return weights
