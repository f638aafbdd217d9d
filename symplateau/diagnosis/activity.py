"""What each hidden unit computes on the data, and which units that makes suspect."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symplateau.diagnosis.findings import Kind
from symplateau.diagnosis.symmetry import symmetry_of
from symplateau.model import Network, Problem
from symplateau.validation import Array

_SKETCH = 128  # random projections of the samples; they keep distances to about 6%
_BLOCK_ENTRIES = 2**22
_CONSTANT = 1e-9  # the spread of an output that is constant, relative to its size
_SATURATED, _FAINTLY_SATURATED = 0.02, 0.12  # of the activation's typical slope
_CHANNEL_DISTANCE, _FAINT_CHANNEL_DISTANCE = 0.3, 0.6
_CHANNEL_CANCELLATION = 3  # each unit's contribution over that of the pair
_CHANNEL_SIZE, _CHANNEL_DIFFERENCE = 2, 0.02  # in spreads of the next layer's sums


class Tolerance(NamedTuple):
    merged: float  # the distance between two outputs, relative to their spread
    silent: float  # a unit's contribution, relative to the largest in its layer


@dataclass(frozen=True)
class Suspect:
    """Units that may explain a stall. `idle` ones add only a constant; `faint` ones prove little alone."""

    kind: Kind
    layer: int
    units: tuple[int, ...]
    idle: bool = False
    faint: bool = False


class Activity:
    """A hidden layer's sums and outputs, as short vectors whose lengths are root mean squares on the data."""

    def __init__(
        self, network: Network, theta: Array, layer: int, sketches: list[Array], ones: Array
    ) -> None:
        self.layer, self.smooth = layer, network.activations[layer].smooth
        self.symmetry = symmetry_of(network.activations[layer])
        inputs, outputs, self.means, self.slopes = sketches
        incoming, following = network.unpack(theta)[layer : layer + 2]
        self.next_bias = network.biases[layer + 1]
        self.outgoing = following[:, self.next_bias :].T
        self.sums = incoming @ inputs
        self.spreads = _norms(outputs - np.outer(self.means, ones))
        self.constant = self.spreads <= _CONSTANT * _norms(outputs)
        # What the next layer's bias cannot supply.
        self.signals = outputs - np.outer(self.means, ones) if self.next_bias else outputs
        self.contributions = _norms(self.signals) * _norms(self.outgoing)
        # Reflecting a logistic unit adds a constant, which needs a bias to take it back.
        self.reflects = self.symmetry.parity < 0 and (self.next_bias or not self.symmetry.center)
        self.scales = np.ones(len(outputs))
        if self.symmetry.degree:
            self.scales = np.where(self.constant, 1.0, _norms(outputs))
        self.shapes = (outputs - self.symmetry.center * ones) / self.scales[:, None]

    def sign(self, unit: int, other: int) -> int:
        """-1 if `other` computes the reflection of `unit`."""
        return -1 if self.reflects and self.shapes[unit] @ self.shapes[other] < 0 else 1

    def distances(self, rows: Array, columns: Array) -> Array:
        """Between units' outputs, up to the symmetries, relative to the smaller spread."""
        first, second = self.shapes[rows], self.shapes[columns]
        products = np.abs(first @ second.T) if self.reflects else first @ second.T
        squares = _norms(first)[:, None] ** 2 + _norms(second) ** 2 - 2 * products
        spreads = self.spreads / self.scales
        return np.sqrt(np.maximum(squares, 0)) / np.minimum.outer(spreads[rows], spreads[columns])

    @functools.cached_property
    def nearest(self) -> tuple[Array, Array]:
        """Each unit's nearest neighbour, and the distance to it; inf for a constant unit."""
        varying = np.flatnonzero(~self.constant)
        neighbours, gaps = np.zeros(len(self.shapes), int), np.full(len(self.shapes), np.inf)
        length = max(1, _BLOCK_ENTRIES // len(self.shapes))
        for start in range(0, len(varying), length):
            rows = varying[start : start + length]
            block = self.distances(rows, varying)
            np.fill_diagonal(block[:, start:], np.inf)
            neighbours[rows], gaps[rows] = varying[block.argmin(axis=1)], block.min(axis=1)
        return neighbours, gaps

    @functools.cached_property
    def channels(self) -> list[tuple[int, int]]:
        """Close pairs whose large contributions cancel, and leave the derivative of a unit."""
        (neighbours, gaps), total = self.nearest, np.linalg.norm(self.outgoing.T @ self.signals)
        pairs = []
        for i in np.flatnonzero(
            (gaps < _FAINT_CHANNEL_DISTANCE) & (self.contributions > _CHANNEL_SIZE * total)
        ):
            j = neighbours[i]
            smaller = self.contributions[[i, j]].min()
            if i > j or neighbours[j] != i or smaller <= _CHANNEL_SIZE * total:
                continue
            together = np.linalg.norm(self.outgoing[[i, j]].T @ self.signals[[i, j]])
            if smaller > _CHANNEL_CANCELLATION * together and smaller * gaps[i] > _CHANNEL_DIFFERENCE * total:
                pairs.append((int(i), int(j)))
        return pairs

    def suspects(self, tolerance: Tolerance) -> list[Suspect]:
        silent = self.contributions <= tolerance.silent * self.contributions.max()
        silent |= self.constant & self.next_bias
        flat, nearly_flat = self._flatter_than(_SATURATED), self._flatter_than(_FAINTLY_SATURATED)
        free = ~(flat & silent)
        free[np.array(self.channels, int).ravel()] = False
        groups = self._groups(free & (self.nearest[1] <= tolerance.merged), ~silent, tolerance.merged)
        found = [Suspect(Kind.MERGED, self.layer, group) for group in groups]
        for pair in self.channels:
            faint = bool(self.nearest[1][pair[0]] > _CHANNEL_DISTANCE)
            found.append(Suspect(Kind.CHANNEL, self.layer, pair, faint=faint))
        named = {unit for suspect in found for unit in suspect.units}
        for unit in np.flatnonzero(nearly_flat | silent).tolist():
            if unit not in named:
                kind = Kind.SATURATED if self.slopes[unit] or self.smooth else Kind.DEAD
                kind = Kind.SILENT if silent[unit] and not flat[unit] else kind
                found.append(
                    Suspect(kind, self.layer, (unit,), bool(silent[unit]), not (flat | silent)[unit])
                )
        return found

    def _flatter_than(self, share: float) -> Array:
        if self.symmetry.degree:  # like ReLU, it has no scale at which to saturate
            return self.slopes == 0
        return (self.slopes < share * self.symmetry.typical_slope) & (_norms(self.sums) > 1)

    def _groups(self, free: Array, may_lead: Array, tolerance: float) -> list[tuple[int, ...]]:
        """The strongest unit takes all within the tolerance, and so on; the units' order plays no part."""
        groups = []
        for leader in np.argsort(-self.contributions):
            if free[leader] and may_lead[leader]:
                others = np.flatnonzero(free)
                members = others[self.distances(np.array([leader]), others)[0] <= tolerance]
                free[members] = False
                if len(members) > 1:
                    groups.append(tuple(members.tolist()))
        return sorted(groups)


def measure_activity(problem: Problem, theta: Array, rng: np.random.Generator) -> list[Activity]:
    """One pass over the data, in memory that does not grow with the samples."""
    network, count, done = problem.network, len(problem.samples(theta)), 0
    totals: list[list] = [[0.0] * 4 for _ in network.activations]
    ones = np.zeros(min(count, _SKETCH))
    for state in problem.passes(theta, 1):
        weights = state.weights / problem.scale
        if count <= _SKETCH:
            projection = np.eye(len(weights), count, done)
        else:
            projection = rng.standard_normal((len(weights), _SKETCH)) / np.sqrt(_SKETCH)
        projection *= np.sqrt(weights)[:, None]
        ones, done = ones + projection.sum(axis=0), done + len(weights)
        for total, x, (outputs, slopes) in zip(totals, state.inputs, state.jets, strict=False):
            parts = x @ projection, outputs @ projection, outputs @ weights, np.abs(slopes) @ weights
            total[:] = map(np.add, total, parts)
    return [Activity(network, theta, layer, total, ones) for layer, total in enumerate(totals)]


def _norms(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=-1)
