"""What the units of a layer compute on the data, and which of them look merged or wasted."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from symplateau.diagnosis.findings import Kind
from symplateau.diagnosis.symmetry import symmetry_of
from symplateau.model.protocols import UnitLayer
from symplateau.validation import Array

_SKETCH = 128  # random projections of the samples, which keep distances to about 6%
_BLOCK_ENTRIES = 2**22  # of the table of distances, held at once
_CONSTANT = 1e-6  # a spread below this share of an output's size is the rounding of float32
SATURATED = 1 / 8  # of the activation's usual slope: the unit learns about ten times slower
_CANCELLATION = 3  # a unit of a channel adds this many times what the pair, or the whole layer, does


class Tolerance(NamedTuple):
    """How nearly units must agree to count as merged, and how little a silent one adds."""

    merged: float  # the distance between two outputs, relative to their spread
    silent: float  # a unit's contribution, relative to the largest in its layer


# Training slows down long before units have merged. Those within LOOSE count if they explain a stall.
LOOSE = Tolerance(0.15, 0.02)
TIGHT = Tolerance(0.01, 5e-4)
NONE = Tolerance(-1, -1)


@dataclass(frozen=True)
class Suspect:
    """Units that may explain a stall. An `idle` one adds only a constant; a `faint` one still learns."""

    kind: Kind
    layer: int
    units: tuple[int, ...]
    idle: bool = False
    faint: bool = False


class Activity:
    """A layer's sums and outputs, as short vectors whose lengths are root mean squares on the data.

    It takes one pass, in memory that does not grow with the samples.
    """

    def __init__(
        self, index: int, layer: UnitLayer, theta: Array, frozen: Array, rng: np.random.Generator
    ) -> None:
        self.index, self.layer, self.symmetry = index, layer, symmetry_of(layer.activation)
        bias = layer.following_bias
        self.following_bias = None if bias is None or frozen[bias].any() else bias
        inputs, outputs, ones, self.means, self.slopes = _sketches(layer, theta, rng)
        self.outgoing, self.sums = theta[layer.outgoing], theta[layer.incoming] @ inputs
        centred = outputs - np.outer(self.means, ones)
        self.spreads = norms(centred)
        self.constant = self.spreads <= _CONSTANT * norms(outputs)
        # What the next layer's bias cannot supply.
        self.supplied = outputs if self.following_bias is None else centred
        self.contributions = norms(self.supplied) * norms(self.outgoing)
        # Reflecting a logistic unit adds a constant, which needs a bias to take it back.
        self.reflects = self.symmetry.parity < 0 and (self.supplied is centred or not self.symmetry.center)
        self.scales = np.where(self.constant | (not self.symmetry.degree), 1.0, norms(outputs))
        self.shapes = (outputs - self.symmetry.center * ones) / self.scales[:, None]

    def signs(self, units: list[int]) -> Array:
        """-1 for each of `units` that computes the reflection of the first."""
        return np.where(self.reflects & (self.shapes[units] @ self.shapes[units[0]] < 0), -1, 1)

    def distances(self, rows: Array, columns: Array) -> Array:
        """Between units' outputs, up to the symmetries, relative to the smaller spread."""
        first, second = self.shapes[rows], self.shapes[columns]
        products = np.abs(first @ second.T) if self.reflects else first @ second.T
        squares = norms(first)[:, None] ** 2 + norms(second) ** 2 - 2 * products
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
        """Pairs whose large contributions cancel, and whose small difference matters to the layer."""
        (neighbours, gaps), total = self.nearest, np.linalg.norm(self.outgoing.T @ self.supplied)
        pairs = []
        for i in np.flatnonzero(self.contributions > _CANCELLATION * total).tolist():
            pair = [i, int(neighbours[i])]
            smaller = self.contributions[pair].min()
            together = np.linalg.norm(self.outgoing[pair].T @ self.supplied[pair])
            mutual = i < pair[1] and neighbours[pair[1]] == i
            cancel = smaller > _CANCELLATION * max(together, total)
            if mutual and cancel and smaller * gaps[i] > LOOSE.silent * total:
                pairs.append((i, pair[1]))
        return pairs

    def suspects(self, tolerance: Tolerance) -> list[Suspect]:
        """The groups and single units that stand out; no unit is named twice."""
        silent = self.contributions <= tolerance.silent * self.contributions.max()
        silent |= self.constant & (self.following_bias is not None)
        flat = self.slopes == 0
        if not self.symmetry.degree:  # unlike ReLU, it has a scale at which it saturates
            flat = (self.slopes < SATURATED * self.symmetry.typical_slope) & (norms(self.sums) > 1)
        single = ~(flat & silent)
        single[np.array(self.channels, int).ravel()] = False
        groups = self._groups(single & (self.nearest[1] <= tolerance.merged), ~silent, tolerance.merged)
        found = [Suspect(Kind.MERGED, self.index, group) for group in groups]
        found += [Suspect(Kind.CHANNEL, self.index, pair) for pair in self.channels]
        named = {unit for suspect in found for unit in suspect.units}
        for unit in sorted(set(np.flatnonzero(flat | silent).tolist()) - named):
            kind = Kind.SATURATED if self.slopes[unit] or self.layer.activation.smooth else Kind.DEAD
            faint = not silent[unit] and self.slopes[unit] > SATURATED**2 * self.symmetry.typical_slope
            kind = kind if flat[unit] else Kind.SILENT
            found.append(Suspect(kind, self.index, (unit,), bool(silent[unit]), bool(faint)))
        return found

    def _groups(self, single: Array, may_lead: Array, tolerance: float) -> list[tuple[int, ...]]:
        """The strongest unit takes all within the tolerance, and so on; the units' order plays no part."""
        groups = []
        for leader in np.argsort(-self.contributions):
            if single[leader] and may_lead[leader]:
                others = np.flatnonzero(single)
                members = others[self.distances(np.array([leader]), others)[0] <= tolerance]
                single[members] = False
                if len(members) > 1:
                    groups.append(tuple(members.tolist()))
        return sorted(groups)


def _sketches(layer: UnitLayer, theta: Array, rng: np.random.Generator) -> list[Array]:
    """The projections of the inputs, the outputs and the constant 1; and the means of φ and of |φ'|."""
    totals, done = [np.zeros(())] * 5, 0
    for block in layer.samples(theta, 1):
        count, (outputs, slopes) = len(block.weights), block.jet[:2]
        # The first samples each keep a coordinate of their own, so that few samples are not distorted.
        bits = np.unpackbits(rng.integers(256, size=(count, _SKETCH // 8), dtype=np.uint8), axis=1)
        projection, kept = (bits - 0.5) * (2 / np.sqrt(_SKETCH)), min(count, max(0, _SKETCH - done))
        projection[:kept] = np.eye(kept, _SKETCH, done)
        projection *= np.sqrt(block.weights)[:, None]
        sketches = block.inputs @ projection, outputs @ projection, projection.sum(axis=0)
        parts = *sketches, outputs @ block.weights, np.abs(slopes) @ block.weights
        totals, done = list(map(np.add, totals, parts)), done + count
    return [total[..., :done] for total in totals[:3]] + totals[3:]


def norms(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=-1)
