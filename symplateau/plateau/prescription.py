"""Targets for which a given θ is a minimizer with a prescribed H."""

import functools
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg

from symplateau import validation
from symplateau.curvature.operators import norm
from symplateau.errors import AssumptionError, InputError
from symplateau.model import Data, Loss, Network, Problem
from symplateau.model.backprop import backpropagate
from symplateau.model.protocols import ROUNDINGS
from symplateau.optimize.newton import eigh
from symplateau.plateau.line import Plateau
from symplateau.plateau.narrower import minimum_near, recalling
from symplateau.plateau.per_sample import sample_gradients
from symplateau.validation import EPS, Array

_INDEPENDENT = 1e-14  # the least eigenvalue of the rows' products, beside the largest: 50 roundings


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

    outputs, features = _features(network, theta, inputs, unit)
    products = features @ features.T
    wanted = len(inputs) * np.concatenate([np.zeros(network.size), H[_upper(p)]])
    residual = _least_solution(features, products, wanted)
    problem = recalling(plain := Problem(network, Data(inputs, outputs - residual)))
    # With s times this residual the Hessian is exact + s (loaded - exact), which turns singular at 1/load.
    exact, loaded = products[: network.size, : network.size] / len(inputs), problem.hessian(theta)
    load = 1 - scipy.linalg.eigh(loaded, exact, eigvals_only=True, check_finite=False)[0]
    scale = 1.0 if load < 0.95 else float(0.5 / load)
    targets = outputs - scale * residual
    if scale != 1:
        problem = recalling(plain := Problem(network, Data(inputs, targets)))
    layer = len(network.activations) - 1
    with np.errstate(all="ignore"):
        minimum = minimum_near(problem, theta, layer, unit, theta)
    return Prescription(targets, Plateau(plain, minimum, unit), scale)


_upper = functools.lru_cache(maxsize=16)(np.triu_indices)


def _features(network: Network, theta: Array, inputs: Array, unit: int) -> tuple[Array, Array]:
    """The outputs, and rows whose means with a residual are the gradient and the upper triangle of H."""
    rows, columns = _upper(network.shapes[-2][1])
    entries = (network.size + len(rows)) * len(inputs)
    validation.within_limit(entries, 1e8, "entries in a matrix", "Use fewer samples.")
    # With a residual of 1, the derivatives of the squared loss are those of the output.
    outputs = network.predict(theta, inputs)[:, 0]
    block = np.ascontiguousarray(inputs.T), outputs[None] - 1, np.ones(len(inputs))
    state = backpropagate(network, Loss("squared"), theta, block, 2)
    x = state.inputs[-2]
    curvatures = (state.second_terms[-1][unit] * x)[rows] * x[columns]
    return outputs, np.concatenate([sample_gradients(state).T, curvatures])


def _least_solution(matrix: Array, products: Array, wanted: Array) -> Array:
    """The shortest x with matrix x = wanted, by the `products` of its rows and iterative refinement."""
    norms = np.sqrt(products.diagonal()) + np.finfo(float).tiny
    values, vectors = eigh(products / norms / norms[:, None])
    if not values[0] > _INDEPENDENT * values[-1]:
        raise AssumptionError(
            "φ, φ'x and φ''xxᵀ must be linearly independent on the inputs, and are not. Try more samples, "
            "larger weights, or v ≠ 0."
        )
    root = vectors / norms[:, None] / np.sqrt(values)
    solution, left = np.zeros(()), wanted.dot(root)
    enough = ROUNDINGS * EPS * norm(left)
    # The products square the condition number; each round regains what that loses.
    while True:
        solution = solution + root.dot(left).dot(matrix)
        last, left = norm(left), (wanted - matrix.dot(solution)).dot(root)
        if not enough < norm(left) < last / 2:
            return solution
