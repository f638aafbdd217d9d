"""The objective that an epoch descends, if each batch divides by the sum of its own sample weights."""

import math

import numpy as np

from symplateau.errors import InputError
from symplateau.validation import Array

_LEVELS = 1_000  # more distinct weights than this are grouped, with an error of second order in their spacing
_DIGITS = 30.0  # the integrals are right to about exp(-30)
_STEP = math.pi**2 / _DIGITS  # of the trapezoidal rule in log t, whose error is exp(-π²/step)


def epoch_weights(weights: Array, sizes: list[int], shuffled: bool) -> tuple[Array, float]:
    """The mean over an epoch's batches of w_i/W for the samples in it, and of 1/W, with W the batch's weight.

    Parameters
    ----------
    weights : ndarray, (samples,)
    sizes : list of int
        The number of samples in each batch.
    shuffled : bool
        Whether the batches are random, so that the mean is also over their draws.

    Returns
    -------
    ndarray, (samples,)
        Each sample's share of the loss. The shares sum to 1.
    float
        The factor of the penalty.
    """
    if shuffled:
        distinct, counts = np.unique(sizes, return_counts=True)
        means = [
            _inverse_totals(weights, int(size)) * n / len(sizes)
            for size, n in zip(distinct, counts, strict=True)
        ]
        return weights * np.sum(means, axis=0), float(np.sum(means, axis=1) @ (1 / distinct))
    totals = np.add.reduceat(weights, np.cumsum([0, *sizes[:-1]]))
    if not totals.all():
        raise _weightless()
    return weights / np.repeat(totals, sizes) / len(sizes), float(np.mean(1 / totals))


def _weightless() -> InputError:
    return InputError(
        "A batch can hold only samples of weight 0, and then has no loss. Leave those samples out."
    )


def _inverse_totals(weights: Array, size: int) -> Array:
    """E[1(i in the batch)/W] for `size` samples drawn without replacement.

    1/W is the integral of exp(-tW) over t. If each sample joined the batch by itself with probability p,
    E[u^count exp(-tW)] would be the product of 1 - p + p u exp(-t w). Its coefficient of u^size, from a
    discrete Fourier transform, conditions on the batch's size.
    """
    count, positive = len(weights), weights[weights > 0]
    if size == count or np.ptp(weights) == 0:
        return np.full(count, 1 / weights.sum())
    levels, groups = np.unique(weights, return_inverse=True)
    if len(levels) > _LEVELS:
        edges = np.geomspace(positive.min(), positive.max(), _LEVELS)
        groups = np.unique(np.searchsorted(edges, weights, side="right"), return_inverse=True)[1]
    members = np.bincount(groups)
    levels, p = np.bincount(groups, weights) / members, size / count
    # An odd number of nodes, so that no factor vanishes; beyond them the count's probability is negligible.
    nodes = 2 * math.ceil(math.sqrt(_DIGITS * size / 2) + _DIGITS / 3) + 1
    u = np.exp(2j * np.pi * np.arange(nodes) / nodes)
    certain = np.mean((1 - p + p * u) ** count * u**-size).real
    totals, remaining = np.zeros(len(levels)), 1.0
    for t in np.exp(
        np.arange(-_DIGITS - math.log(size * levels[-1]), math.log(_DIGITS / positive.min()), _STEP)
    ):
        joins = p * np.exp(-t * levels)[:, None] * u
        product = np.exp(members @ np.log(1 - p + joins)) * u**-size / certain
        totals += _STEP * t * (joins / (1 - p + joins) @ product).real / nodes
        if (remaining := product.mean().real) < math.exp(-_DIGITS):
            break
    if remaining > math.exp(-_DIGITS / 2):
        raise _weightless()
    return np.interp(weights, levels, totals)
