"""Targets for which a given θ is a minimizer with a prescribed H."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from symplateau import validation
from symplateau.errors import AssumptionError, InputError
from symplateau.model import Data, Loss, Network, Problem
from symplateau.model.backprop import backpropagate
from symplateau.plateau.line import Plateau, find_plateau
from symplateau.plateau.per_sample import sample_gradients
from symplateau.validation import Array


class Prescription(NamedTuple):
    """The result of `prescribe_H`.

    Attributes
    ----------
    targets : ndarray, (samples,)
    plateau : Plateau
    scale : float
        `plateau.H` is this multiple of the H that was asked for: 1, unless that H leaves θ no minimizer.
    """

    targets: Array
    plateau: Plateau
    scale: float


def prescribe_H(network: Network, theta: Any, inputs: Any, H: Any, unit: int = 0) -> Prescription:
    """Targets whose squared loss has a minimizer at θ, where `unit` of the last hidden layer has this H.

    Criticality and H are linear in the residual, so the residual of least norm is a linear solve. If it
    is so large that θ is no longer a minimizer, it is scaled down to half of what θ can bear.

    Parameters
    ----------
    network : Network
        With a hidden layer and one output.
    theta : array_like, (network.size,)
    inputs : array_like, (samples, inputs)
    H : array_like, (p, p)
    unit : int

    Returns
    -------
    Prescription
    """
    network = validation.instance(network, Network, "network")
    if network.sizes[-1] != 1 or not network.activations:
        raise InputError("The network must have a hidden layer and one output.")
    theta, inputs = validation.vector(theta, network.size, "theta"), validation.table(inputs, "inputs")
    unit = validation.integer(unit, "unit", 0, network.sizes[-2] - 1)
    p = network.shapes[-2][1]
    H = np.atleast_2d(validation.real_array(H, "H"))
    sizes = np.sqrt(np.abs(H).max(axis=-1))
    if H.shape != (p, p) or (np.abs(H - H.T) > 1e-6 * np.outer(sizes, sizes)).any():
        raise InputError(f"`H` must be a symmetric matrix of shape {(p, p)}.")

    outputs = network.predict(theta, inputs)[:, 0]
    residual = _least_residual(network, theta, inputs, outputs, H, unit)
    exact, loaded = (Problem(network, Data(inputs, t)).hessian(theta) for t in (outputs, outputs - residual))
    # The Hessian is exact + s (loaded - exact), which turns singular at s = 1/load.
    load = scipy.linalg.eigh(exact - loaded, exact, eigvals_only=True)[-1]
    scale = 1.0 if load < 0.95 else float(0.5 / load)
    targets = outputs - scale * residual
    return Prescription(targets, find_plateau(Problem(network, Data(inputs, targets)), theta, unit), scale)


def _least_residual(
    network: Network, theta: Array, inputs: Array, outputs: Array, H: Array, unit: int
) -> Array:
    upper = np.triu_indices(len(H))
    count = network.size + len(upper[0])
    validation.within_limit(count * len(inputs), 1e8, "entries in a matrix", "Use fewer samples.")
    # With a residual of 1, the derivatives of the squared loss are those of the output.
    block = inputs.T, outputs[None] - 1, np.full(len(inputs), 1 / len(inputs))
    state = backpropagate(network, Loss("squared"), theta, block, 2)
    x = state.inputs[-2]
    features = np.vstack(
        [sample_gradients(network, state).T, state.second_terms[-1][unit] * x[upper[0]] * x[upper[1]]]
    )
    norms = np.linalg.norm(features, axis=1) + np.finfo(float).tiny
    wanted = np.r_[np.zeros(network.size), H[upper]]
    residual, _, rank, _ = np.linalg.lstsq(features / norms[:, None], wanted / norms, rcond=1e-7)
    if rank < count:
        raise AssumptionError(
            "φ, φ'x and φ''xxᵀ must be linearly independent on the inputs, and are not. Try more samples, "
            "larger weights, or v ≠ 0."
        )
    return residual
