"""Random estimates of the diagonal, the trace and the spread of an operator's eigenvalues."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.curvature.operators import SymmetricOperator, as_operator, block_widths, generator
from symplateau.estimate import Estimate
from symplateau.validation import Array, integer, within_limit

MAX_PROBES = 10**7


@dataclass(frozen=True)
class EigenvalueMoments:
    """The mean and the population variance of the eigenvalues, and their sum.

    Attributes
    ----------
    mean, variance, trace : Estimate
        Each with its standard error.
    """

    mean: Estimate
    variance: Estimate
    trace: Estimate


def probe_count(probes: int, least: int = 2) -> int:
    probes = integer(probes, "probes", least=least)
    within_limit(probes, MAX_PROBES, "probes", "Lower `probes`.")
    return probes


def sample_mean(samples: Array) -> Estimate:
    """The mean over the first axis, with its standard error."""
    return Estimate(samples.mean(axis=0), samples.std(axis=0, ddof=1) / math.sqrt(len(samples)))


def girard(operator: Any, probes: int = 200, *, seed: int = 0) -> EigenvalueMoments:
    """Unbiased estimates of the mean and variance of the eigenvalues.

    For a standard normal x of length N, τ = x·Ax / x·x has the eigenvalues' mean, and their variance
    times 2/(N + 2).

    Parameters
    ----------
    operator : symmetric matrix, sparse matrix or LinearOperator
    probes : int
        The number of random vectors, each of which costs a product.
    seed : int

    Returns
    -------
    EigenvalueMoments

    References
    ----------
    M. Møller, Efficient Training of Feed-Forward Neural Networks (1993), Lemma 8.

    Examples
    --------
    >>> girard(3 * np.eye(5)).mean.value.round(6)
    np.float64(3.0)
    """
    probes, rng, operator = probe_count(probes, least=4), generator(seed), as_operator(operator)
    size = operator.size
    blocks = (rng.standard_normal((width, size)).T for width in block_widths(size, probes))
    quotients = np.concatenate([(x * (operator @ x)).sum(axis=0) / (x * x).sum(axis=0) for x in blocks])
    mean = sample_mean(quotients)
    variance = sample_mean((quotients - mean.value) ** 2 * probes / (probes - 1) * (size + 2) / 2)
    return EigenvalueMoments(mean, variance, Estimate(size * mean.value, size * mean.error))


def estimate_diagonal(operator: Any, probes: int = 100, *, seed: int = 0) -> Estimate:
    """The diagonal, as the mean of z * Az over random vectors z of ±1.

    Parameters
    ----------
    operator : symmetric matrix, sparse matrix or LinearOperator
    probes : int
        The number of random vectors, each of which costs a product.
    seed : int

    Returns
    -------
    Estimate
        With the standard error of each entry.
    """
    probes = probe_count(probes)
    first: Any = None
    total = squares = 0.0
    for samples in _sign_samples(as_operator(operator), probes, seed):
        # Sums about the first sample do not cancel when the spread is small.
        first = samples[0] if first is None else first
        total += (samples - first).sum(axis=0)
        squares += ((samples - first) ** 2).sum(axis=0)
    variance = np.maximum(squares - total**2 / probes, 0) / (probes - 1)
    return Estimate(first + total / probes, np.sqrt(variance / probes))


def estimate_trace(operator: Any, probes: int = 100, *, seed: int = 0) -> Estimate:
    """The trace, as the mean of z·Az over random vectors z of ±1.

    Parameters
    ----------
    operator : symmetric matrix, sparse matrix or LinearOperator
    probes : int
        The number of random vectors, each of which costs a product.
    seed : int

    Returns
    -------
    Estimate
        With its standard error.
    """
    blocks = _sign_samples(as_operator(operator), probe_count(probes), seed)
    return sample_mean(np.concatenate([samples.sum(axis=1) for samples in blocks]))


def _sign_samples(operator: SymmetricOperator, probes: int, seed: int) -> Iterator[Array]:
    """Blocks whose rows are z * Az."""
    rng = generator(seed)
    for width in block_widths(operator.size, probes):
        signs = rng.choice([-1.0, 1.0], (width, operator.size))
        yield signs * (operator @ signs.T).T
