"""The generated pair integrals against plain quadrature of their definitions."""

import functools
import itertools
import math

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermeval
from numpy.testing import assert_allclose
from scipy.special import erf, eval_hermite, ndtr

from symplateau import kernels

Z, WEIGHTS = hermegauss(80)
WEIGHTS = WEIGHTS / WEIGHTS.sum()
A, B, C, RHO, S = 0.7, 0.4, 0.3, 0.6, 0.8


def erf_derivative(j, a):
    return erf(a) if j == 0 else (-1) ** (j - 1) * eval_hermite(j - 1, a) * np.exp(-(a**2)) * 2 / np.pi**0.5


def above(start):
    """Nodes from `start` on, along a new last axis, and their weights under the normal density."""
    points, weights = np.polynomial.legendre.leggauss(60)
    half = (12 - np.clip(start, -12, 12))[..., None] / 2
    nodes = 12 + half * (points - 1)
    return nodes, half * weights * density(nodes)


def density(x):
    return np.exp(-(x**2) / 2) / math.sqrt(2 * math.pi)


def He(n, x):
    return hermeval(x, [0] * n + [1])


def relu_moment(h, k, i, j, m, n):
    y, outer = above(np.array(-h)) if i < 2 else (np.array([-h]), density(np.array([h])))
    z, inner = above(-(k + RHO * y) / S)
    second = (inner * He(n, z) * (k + RHO * y[:, None] + S * z) ** (1 - j)).sum(axis=1)
    return outer * He(m, y) * (h + y) ** (i == 0) @ second


@functools.cache
def reference(name):
    """The arguments of a kernel, and its results."""
    if name == "pair_conditional":
        factor = np.random.default_rng(0).normal(size=(4, 4))
        cov = factor @ factor.T
        weighted = np.linalg.inv(np.linalg.inv(cov) + np.diag([1, 1, 0, 0]) / 0.3)
        return (cov[0, 0], cov[1, 1], cov[0, 1], 0.3, *cov[2, :2], *cov[3, :2], cov[2, 3]), weighted[2, 3]
    order, centered = int(name[-1]), "centered" in name
    h, k = (0, 0) if centered else (0.3, -0.5)
    if name.startswith("pair_mean_relu"):  # each derivative in the mean is a Hermite factor
        y, weights = above(np.array(-h / A**0.5))
        return (h, A), [weights * (h + A**0.5 * y) @ He(j, y) / A ** (j / 2) for j in range(order + 1)]
    if name.startswith("pair_mean"):
        function = erf_derivative if "erf" in name else lambda j, a: a**j
        return (h, A), [WEIGHTS @ function(j, h + A**0.5 * Z) for j in range(order + 1)]
    if name.startswith("pair_relu"):
        keys = itertools.product(range(3), repeat=4)
        values = [relu_moment(h, k, i, j, m, n) for i, j, m, n in keys if j <= i and m + n <= i + j <= order]
        return (
            RHO,
            S,
            *([] if centered else [h, k, (k - RHO * h) / S, relu_moment(h, k, 1, 1, 0, 0)]),
        ), values
    a = h + A**0.5 * Z
    b = k + C / A**0.5 * Z[:, None] + (B - C**2 / A) ** 0.5 * Z
    keys = [(i, j) for i in range(order + 1) for j in range(order + 1 - i) if not (centered and (i + j) % 2)]
    values = [WEIGHTS * erf_derivative(i, a) @ erf_derivative(j, b) @ WEIGHTS for i, j in keys]
    chance = WEIGHTS * ndtr(2**0.5 * a) @ ndtr(2**0.5 * b) @ WEIGHTS
    return (A, B, C, *([] if centered else [h, k, chance])), values


def check_pair(name):
    arguments, values = reference(name)
    assert_allclose(getattr(kernels, name)(*arguments), values, atol=1e-11, rtol=0)
