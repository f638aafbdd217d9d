"""Splits into any number of copies, with or without a penalty."""

import functools

import numpy as np

from symplateau import kernels
from symplateau.claims import probes
from symplateau.claims.cases import few_samples, wider
from symplateau.claims.predictions import full_escape_time
from symplateau.claims.registry import Evidence, claim, relative_error
from symplateau.errors import AssumptionError
from symplateau.examples import example1
from symplateau.model import Data, Network, Problem
from symplateau.plateau import Plateau, find_plateau
from symplateau.plateau.narrower import varied
from symplateau.plateau.shares import split_unit

_SHARES = ([0.2, 0.5, 0.3], [0.7, 0.6, -0.3], [1.9, -0.4, -0.5], [0.4, 0.0, 0.6], [2.2, -0.3, -0.5, -0.4])
_FLAT = 1e-12  # a scaled eigenvalue below this is rounding


@claim("k copies: the shares' signs and H give the verdict and the nullity", example1, few_samples, wider)
def any_copies(plateau: Plateau) -> Evidence:
    probes.require_nonsingular(plateau)
    wrong = 0
    for shares in _SHARES:
        split = Plateau(plateau.narrow, plateau.minimum, plateau.unit, copies=len(shares))
        values = np.linalg.eigvalsh(probes.scaled_hessian(split, shares))
        if np.sort(np.abs(values))[len(shares) - 1 + shares.count(0) * len(split.w)] < _FLAT:
            raise AssumptionError("H is too faint for the wider Hessian to show in float64. See `nullity`.")
        unstable, flat = np.sum(values < -_FLAT), np.sum(np.abs(values) < _FLAT)
        wrong += split.measurement.count_directions(shares) != (unstable, flat)
        wrong += split.classify(shares) != ("saddle" if unstable or 0 in shares else "minimum")
    return Evidence("verdicts and counts, for 3 and 4 copies, that the wider Hessian contradicts", wrong, 0)


@functools.cache
def _penalized(penalty: float) -> Plateau:
    plain = few_samples()
    return find_plateau(varied(plain.narrow, penalty=penalty), plain.minimum.theta, copies=3)


@claim("k copies under a penalty: equal shares are critical, with the verdict and the time to escape")
def under_penalty() -> Evidence:
    """Example 2 has a negative definite H, so equal shares repel until the penalty outweighs it."""
    equal, errors = [1 / 3] * 3, []
    for plateau, verdict in ((_penalized(1e-3), "saddle"), (_penalized(0.06), "minimum")):
        theta = plateau.theta(equal)
        lowest = np.linalg.eigvalsh(plateau.problem.hessian(theta))[0]
        errors += [
            np.abs(plateau.problem.gradient(theta)).max() > 1e-12,
            (lowest > 0) != (verdict == "minimum"),
        ]
        errors.append(plateau.classify(equal) != verdict)
    plateau = _penalized(1e-3)
    theta = plateau.theta(_SHARES[0]) + 1e-3 * probes.direction(plateau.problem.size)
    errors.append(relative_error(plateau.escape_time(theta), full_escape_time(plateau, theta, 0.1, 1e4)))
    return Evidence(
        "against the wider Hessian and the full flow; relative error of the time", max(errors), 0.01
    )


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
    gaps.append(kernels.parting_slope(lam, k) * k * u - move[layer.incoming].sum(axis=0))
    move[layer.incoming], move[layer.outgoing] = (
        np.outer([1, -lam / shares[1], 0], u),
        np.outer([1, -1, 0], z),
    )
    whole, first = move @ hessian @ move + penalty * move @ move, predicted(kernels.copy_curvatures(lam, k))
    u, z = -lam / shares[1] * u, -z
    gaps.append(first + predicted(kernels.copy_curvatures(shares[1], k)) - whole)
    return Evidence(
        "largest difference from the Hessian", float(np.abs(np.hstack(gaps)).max()), tolerance=1e-12
    )
