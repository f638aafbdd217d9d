"""The table of activations that are steep or have kinks, by Gauss-Legendre panels in two dimensions.

A pair is a = mean_a + size_a y and b = mean_b + along y + rest z, with y and z independent and standard
normal. The panels end at the kinks, and are halved where a function turns quickly.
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
from symplateau.model.resolution import features
from symplateau.validation import Array

_INNER_EDGES = np.array(
    [-6, -2.75, 0, 2.75, 6]
)  # with panels of 4 beyond, the density needs 14 nodes in each
_REACHES = range(10, 39, 4)  # deviations, tried in turn; the density is still a float at the last
_NODES = (14, 20, 30, 45, 68)  # in a panel, tried in turn
_MAX_NODES = 5 * 10**6  # of one pair
_MAX_PANELS = 20_000  # of one activation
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


@np.errstate(all="ignore")
def _converged(first: Activation, second: Activation, keys: list[Any], pair: Any) -> tuple[Array, float]:
    if not np.isfinite(pair).all():
        return np.full(len(keys), np.nan), 0.0  # the caller reports it
    for reach in _REACHES:
        values, sizes, outside = _integrals(first, second, keys, pair, _NODES[0], reach)
        if not (outside > _TOLERANCE / 100 * sizes).any():
            break
    for count in _NODES[1:]:
        last = values
        values, sizes, outside = _integrals(first, second, keys, pair, count, reach)
        error = float((np.maximum(abs(values - last), outside) / (sizes + np.finfo(float).tiny)).max())
        if error <= _TOLERANCE:
            return values, error
    raise _too_rough(first, second)


def _too_rough(first: Activation, second: Activation) -> LimitError:
    return LimitError(
        f"At this θ, {first.name} with {second.name} oscillates or grows too fast to integrate. Use "
        "smaller weights, or samples: `data.sample(count)`."
    )


def _nodes(first: Activation, second: Activation, pair: Any, count: int, reach: int) -> tuple[Array, ...]:
    """y and its weights, and z and its weights for each y."""
    mean_a, size_a, mean_b, along, rest = pair
    far = np.arange(10, reach + 1, 4)
    own = np.concatenate([-far, _INNER_EDGES, far])
    turns_a = _turns(first, math.frexp(abs(mean_a) + reach * size_a)[1])
    turns_b = _turns(second, math.frexp(abs(mean_b) + reach * (abs(along) + rest))[1])
    edges = [own, (turns_a - mean_a) / (size_a or 1)]
    if rest < abs(along):  # else z smooths b's turns as much as y's own density is smooth
        layers = np.add.outer(kinks(second) or (), _LAYER * rest).ravel()
        edges.append((np.append(turns_b, layers) - mean_b) / along)
    y, y_weights = _rule(np.unique(np.concatenate(edges).clip(-reach, reach)), count)

    centers = mean_b + along * y[:, None]
    lowest, highest = (np.searchsorted(turns_b, centers + side * reach * rest) for side in (-1, 1))
    within = np.arange((highest - lowest).max())
    if len(y) * (len(within) + len(own)) * count > _MAX_NODES:
        raise _too_rough(first, second)
    crossings = (turns_b.take(lowest + within, mode="clip") - centers) / (rest or 1)
    inner = np.sort(np.hstack([crossings.clip(-reach, reach), np.tile(own, (len(y), 1))]))
    return y, y_weights, *_rule(inner, count)


def _integrals(
    first: Activation, second: Activation, keys: list[Any], pair: Any, count: int, reach: int
) -> Array:
    """E[φ^(j) ψ^(k) He_m(y) He_n(z)] for each key, the sizes of those sums, and their outermost terms."""
    mean_a, size_a, mean_b, along, rest = pair
    y, y_weights, z, z_weights = _nodes(first, second, pair, count, reach)
    top = max(key[0] for key in keys)
    left = first.jet(mean_a + size_a * y, top if first.smooth else min(top, 1))
    right = second.jet(
        mean_b + along * y[:, None] + rest * z, top if first.smooth and second.smooth else min(top, 1)
    )
    by_y, by_z = (1, y, y * y - 1, y * (y * y - 3)), (z_weights, z_weights * z, z_weights * (z * z - 1))
    inner = functools.cache(lambda k, n: np.einsum("ij,ij->i", right[k], by_z[n]))
    inner_size = functools.cache(lambda k: np.einsum("ij,ij->i", np.abs(right[k]), z_weights))
    inner_edge = functools.cache(
        lambda k: (np.abs(right[k][:, [0, -1]]).sum(axis=1)) * math.exp(-(reach**2) / 2)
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
        outside = terms @ edge + (np.abs(factor) * size)[[0, -1]].sum() * math.exp(-(reach**2) / 2)
        # A unit that is off for nearly all inputs is judged by the size that it has where it is on.
        least = 1e-6 * np.abs(factor[np.abs(y) < 8]).max() * (y_weights @ size)
        return factor * y_weights @ rest_of_it, terms @ size + least, outside

    return np.array([integrals(*key) for key in keys]).T


@functools.lru_cache(maxsize=256)
def _turns(function: Activation, octaves: int) -> Array:
    """The ends of panels on which the function alone is integrated well, out to ±2^octaves."""
    steps = 2.0 ** np.arange(1, max(octaves, 3) + 1)
    edges = np.unique(np.concatenate([kinks(function) or [0], steps, -steps]))
    while len(edges) < _MAX_PANELS:
        halves, sums = np.diff(edges)[:, None] / 2, []
        for points, weights in map(_legendre, _NODES[:2]):
            nodes = edges[:-1, None] + halves * (points + 1)
            jet = np.array(function.jet(nodes, 1))
            values = np.concatenate([jet, features(function, nodes.ravel()).T.reshape(-1, *nodes.shape)])
            sums.append((values * halves) @ weights)
        sizes = np.abs(values * halves) @ weights
        allowed = 1e-3 * sizes  # a feature has only to be seen
        allowed[:2] = (
            _TOLERANCE / 10 * (sizes[:2] + sizes[:2, np.abs(edges[1:]) <= 4].sum(axis=1, keepdims=True) / 8)
        )
        middles = (edges[:-1] + halves[:, 0])[(np.abs(sums[0] - sums[1]) > allowed).any(axis=0)]
        if not (middles := np.setdiff1d(middles, edges)).size:
            return edges
        edges = np.union1d(edges, middles)
    raise _too_rough(function, function)


def _rule(edges: Array, count: int) -> tuple[Array, Array]:
    """Nodes between the edges along the last axis, and their weights under the standard normal density."""
    points, weights = _legendre(count)
    halves = np.diff(edges)[..., None] / 2
    nodes = edges[..., :-1, None] + halves * (points + 1)
    weights = halves * weights * np.exp(-(nodes**2) / 2) / math.sqrt(2 * math.pi)
    return nodes.reshape(*edges.shape[:-1], -1), weights.reshape(*edges.shape[:-1], -1)


_legendre = functools.cache(np.polynomial.legendre.leggauss)
