"""Splits into any number of copies, with or without a penalty."""

import numpy as np

from symplateau import kernels
from symplateau.claims.registry import Evidence, claim
from symplateau.model import Data, Network, Problem
from symplateau.plateau.shares import split_unit


@claim("The curvature and the gain of the moves that part k copies, under a penalty")
def parting_moves() -> Evidence:
    """Against the Hessian of a wider network with two outputs. Nothing here needs a critical point."""
    rng, network, shares = np.random.default_rng(0), Network([2, 1, 2]), np.array([0.2, 1.1, -0.3])
    data, theta, k, lam = Data(*rng.normal(size=(2, 20, 2))), network.initialize(0), len(shares), shares[0]
    H, M = Problem(network, data).layers[0].moments(theta, 0)
    assert H is not None
    wide, penalty = Problem(network.resized(0, k), data), 0.3
    hessian, layer = wide.hessian(split_unit(network, theta, 0, 0, shares)), wide.layers[0]
    u, z, gaps = rng.normal(size=3), rng.normal(size=2), []

    def predicted(factors: tuple) -> float:
        terms = u @ H.value @ u, 2 * z @ M.value @ u, penalty * k * u @ u, penalty / k * z @ z
        return float(np.dot(factors, terms))

    move = np.zeros(wide.size)
    move[layer.incoming], move[layer.outgoing] = np.outer(np.eye(k)[0] - lam, u), np.outer([1, -0.5, -0.5], z)
    gaps.append(kernels.parting_gain(lam, u, z @ M.value, H.value) + move @ hessian @ move / 2)
    gaps.append(predicted(kernels.parting_curvatures(lam, k)) - move @ hessian @ move - penalty * move @ move)
    move[layer.incoming], move[layer.outgoing] = (
        np.outer([1, -lam / shares[1], 0], u),
        np.outer([1, -1, 0], z),
    )
    whole, first = move @ hessian @ move + penalty * move @ move, predicted(kernels.copy_curvatures(lam, k))
    u, z = -lam / shares[1] * u, -z
    gaps.append(first + predicted(kernels.copy_curvatures(shares[1], k)) - whole)
    return Evidence("largest difference from the Hessian", float(np.abs(gaps).max()), tolerance=1e-12)
