"""The table of activations that are steep or have kinks, by Gauss-Legendre panels in two dimensions.

A pair is a = mean_a + size_a y and b = mean_b + along y + rest z, with y and z independent and standard
normal. The panels end at the kinks, and shrink toward the places where a function turns.
"""

import functools
import itertools
import math
from typing import Any

import numpy as np

from symplateau.errors import AssumptionError, LimitError
from symplateau.model.nonlinearities import Activation
from symplateau.model.pairs.forms import kinks
from symplateau.model.pairs.geometry import Geometry, Table, nonzero, resolved
from symplateau.validation import Array

_EDGES = np.array([-10, -6, -2.75, 0, 2.75, 6, 10])  # on which the density alone needs 14 nodes
_NODES = (14, 20, 30, 45, 68, 100)  # in a panel, tried in turn
_TOLERANCE = 1e-12  # between two rules; the finer is then far better
_LAYER = np.array([-8, -4, -2, 2, 4, 8])  # of a kink that z has smoothed, in units of its width


def panel_table(first: Activation, second: Activation, pair: Geometry, order: int) -> tuple[Table, float]:
    """The entries with j + k + m + n ≤ order, and their relative error."""
    smooth = first.smooth and second.smooth
    keys = [
        (j, k, m, n)
        for j, k, m, n in itertools.product(range(order + 1), repeat=4)
        if (j + k <= order and m == n == 0 if smooth else k <= j and m + n <= j + k <= min(order // 2, 2))
    ]
    size_a = np.sqrt(pair.var_a)
    along = pair.cross / nonzero(size_a)
    rest = np.sqrt(np.maximum(pair.var_b - along**2, 0)) if pair.rest is None else pair.rest
    pairs = np.broadcast(pair.mean_a, size_a, pair.mean_b, along, rest)
    values, errors = zip(*(_converged(first, second, keys, numbers) for numbers in pairs), strict=True)
    found = dict(zip(keys, np.array(values).T.reshape(len(keys), *pairs.shape), strict=True))
    if smooth:
        return resolved(lambda j, k: found[j, k, 0, 0], pair.slope), max(errors)

    def entry(j: int, k: int, m: int, n: int) -> Array:
        if (j, k, m, n) not in found:
            raise AssumptionError("With a kink, the loss has only two derivatives, and this needs more.")
        return found[j, k, m, n] / (nonzero(size_a) ** m * nonzero(rest) ** n)

    return entry, max(errors)


def _converged(first: Activation, second: Activation, keys: list[Any], pair: Any) -> tuple[Array, float]:
    last = None
    for count in _NODES:
        values, sizes, outside = _integrals(first, second, keys, pair, count)
        if not np.isfinite(values).all():
            return values, 0.0  # the caller reports it
        if last is not None:
            error = float((np.maximum(abs(values - last), outside) / (sizes + np.finfo(float).tiny)).max())
            if error <= _TOLERANCE:
                return values, error
        last = values
    raise LimitError(
        f"At this θ, {first.name} with {second.name} oscillates or grows too fast to integrate. Use "
        "smaller weights, or `data.sample(count)`."
    )


def _integrals(
    first: Activation, second: Activation, keys: list[Any], pair: Any, count: int
) -> tuple[Array, Array, Array]:
    """E[φ^(j) ψ^(k) He_m(y) He_n(z)] for each key, the sizes of those sums, and their outermost terms."""
    mean_a, size_a, mean_b, along, rest = pair
    edges = [_EDGES, (_turns(first, size_a) - mean_a) / (size_a or 1)]
    if along:
        layers = np.add.outer(kinks(second) or (), _LAYER * rest).ravel() if rest < abs(along) else []
        edges.append((np.append(_turns(second, abs(along)), layers) - mean_b) / along)
    y, y_weights = _rule(np.unique(np.concatenate(edges).clip(_EDGES[0], _EDGES[-1])), count)
    centers = mean_b + along * y[:, None]
    crossings = ((_turns(second, rest) - centers) / (rest or 1)).clip(_EDGES[0], _EDGES[-1])
    z, z_weights = _rule(np.sort(np.hstack([crossings, np.tile(_EDGES, (len(y), 1))])), count)

    top = max(key[0] for key in keys)
    left = first.jet(mean_a + size_a * y, top if first.smooth else min(top, 1))
    right = second.jet(centers + rest * z, top if first.smooth and second.smooth else min(top, 1))
    by_y, by_z = (1, y, y * y - 1, y * (y * y - 3)), (z_weights, z_weights * z, z_weights * (z * z - 1))
    inner = functools.cache(lambda k, n: np.einsum("ij,ij->i", right[k], by_z[n]))
    inner_size = functools.cache(lambda k: np.einsum("ij,ij->i", np.abs(right[k]), z_weights))
    inner_edge = functools.cache(
        lambda k: (np.abs(right[k][:, [0, -1]]).sum(axis=1)) * math.exp(-(_EDGES[0] ** 2) / 2)
    )

    def integrals(j: int, k: int, m: int, n: int) -> tuple[float, float, float]:
        if j < len(left):
            factor, rest_of_it, size, edge = left[j], by_y[m] * inner(k, n), inner_size(k), inner_edge(k)
        else:  # φ'' holds a delta, so integrate by parts in y
            factor, size, edge = (
                left[1] / (size_a or math.inf),
                inner_size(0) + abs(along) * inner_size(1),
                inner_edge(0),
            )
            rest_of_it = by_y[m + 1] * inner(0, n) - along * by_y[m] * inner(1, n)
        terms = np.abs(factor) * y_weights
        outside = terms @ edge + terms[0] * size[0] + terms[-1] * size[-1]
        # A unit that is off for nearly all inputs is judged by the size that it has where it is on.
        least = 1e-6 * np.abs(factor[np.abs(y) < 8]).max() * (y_weights @ size)
        return factor * y_weights @ rest_of_it, terms @ size + least, outside

    values, sizes, outside = np.array([integrals(*key) for key in keys]).T
    return values, sizes, outside


def _turns(function: Activation, deviation: float) -> Array:
    """The panels' ends for one function: its kinks, and distances from 0 that triple up to the density's."""
    steps = 1.5 * 3.0 ** np.arange(math.ceil(math.log(max(deviation, 0.5) * 2, 3)))
    return np.concatenate([kinks(function) or [0], steps, -steps])


def _rule(edges: Array, count: int) -> tuple[Array, Array]:
    """Nodes between the edges along the last axis, and their weights under the standard normal density."""
    points, weights = _legendre(count)
    halves = np.diff(edges)[..., None] / 2
    nodes = edges[..., :-1, None] + halves * (points + 1)
    weights = halves * weights * np.exp(-(nodes**2) / 2) / math.sqrt(2 * math.pi)
    return nodes.reshape(*edges.shape[:-1], -1), weights.reshape(*edges.shape[:-1], -1)


_legendre = functools.cache(np.polynomial.legendre.leggauss)
