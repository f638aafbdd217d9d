"""The smaller network that computes what a network with merged and idle units does."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symplateau.diagnosis.activity import Activity, Suspect
from symplateau.diagnosis.findings import Kind
from symplateau.diagnosis.metering import Metered
from symplateau.model import Network
from symplateau.validation import Array

_SAME_SUMS = 0.5  # units further apart agree only in their outputs, and their weights cannot be averaged
_CANCELLED = 1e-6  # of the sum of a group's outgoing weights, relative to its terms


@dataclass(frozen=True)
class Group:
    """Merged units, and the unit of the smaller network that stands for them."""

    layer: int
    units: tuple[int, ...]
    unit: int
    shares: Array | None  # of the summed outgoing weights; None if these cancel
    askew: float  # the part of the outgoing weights that no shares describe; 0 with one output
    distance: float
    isometric: bool  # whether aligning the units keeps the gradient flow: no bias shifts, no scale changes
    alike: bool  # whether the sums agree too, and not only the outputs


class Collapse:
    """`narrow` is the smaller problem and `start` its θ. `widen` leads back, with equal shares in a group.

    The narrow penalty is the wide one at those shares, so that both objectives agree.
    """

    def __init__(
        self, wide: Metered, theta: Array, activities: list[Activity], suspects: Sequence[Suspect]
    ) -> None:
        self.wide, network = wide, wide.network
        self.aligned = theta.copy()  # with the symmetries undone, so that merged units have like weights
        self.groups: dict[Suspect, Group] = {}
        self.removed: list[Suspect] = []
        merged = theta.copy()
        sources = [np.arange(size) for size in network.sizes]
        shares = [np.ones(size) for size in network.sizes]
        for activity in activities:
            own = [suspect for suspect in suspects if suspect.layer == activity.layer]
            sources[activity.layer + 1], shares[activity.layer + 1] = self._shrink(activity, own, merged)

        narrow = Network([int(s.max()) + 1 for s in sources], network.activations, network.biases)
        self._index, self._factor, absent = _embedding(narrow, sources, shares)
        # A removed unit keeps its incoming weights, unless they have a price.
        self._kept = np.where(absent & (wide.penalty == 0), theta, 0.0)
        penalty = np.bincount(self._index, wide.penalty * self._factor**2, narrow.size)
        self.narrow = Metered(wide, wide.meter, narrow, penalty)
        self.start = np.bincount(self._index, merged * self._factor, narrow.size) / np.bincount(
            self._index, self._factor**2, narrow.size
        )

    def widen(self, theta: Array) -> Array:
        return self._factor * theta[self._index] + self._kept

    def _shrink(self, activity: Activity, suspects: list[Suspect], merged: Array) -> tuple[Array, Array]:
        """Merge a layer's units in `merged`. Returns each unit's narrow unit, and its share of it."""
        network, layer = self.wide.network, activity.layer
        leaders, shares = np.arange(network.sizes[layer + 1]), np.ones(network.sizes[layer + 1])
        following = network.unpack(merged)[layer + 1]
        for suspect in [suspect for suspect in suspects if suspect.idle][: len(leaders) - 1]:
            (unit,), shares[list(suspect.units)] = suspect.units, 0
            if activity.next_bias:
                following[:, 0] += activity.means[unit] * following[:, 1 + unit]
            self.removed.append(suspect)
        groups = [suspect for suspect in suspects if suspect.kind == Kind.MERGED]
        for suspect in groups:
            leaders[list(suspect.units)], shares[list(suspect.units)] = (
                suspect.units[0],
                1 / len(suspect.units),
            )
        sources = np.searchsorted(np.unique(leaders[shares > 0]), leaders) * (shares > 0)
        for suspect in groups:
            units = list(suspect.units)
            _align(network, self.aligned, activity, units)
            self.groups[suspect] = _merge(network, merged, activity, units, int(sources[units[0]]))
        return sources, shares


def _align(network: Network, theta: Array, activity: Activity, units: list[int]) -> Array:
    """Apply the symmetries that make `units` like the first, in place. Returns their sums after that."""
    incoming, following = network.unpack(theta)[activity.layer : activity.layer + 2]
    symmetry, scales = activity.symmetry, activity.scales[units]
    ratios = scales / np.sqrt(np.mean(scales**2))
    signs = np.array([activity.sign(units[0], unit) for unit in units])
    flips = signs
    if symmetry.parity > 0:
        flips = np.where(activity.sums[units] @ activity.sums[units[0]] < 0, -1, 1)
    factors = (flips / ratios ** (1 / (symmetry.degree or 1)))[:, None]
    columns = activity.next_bias + np.array(units)
    if activity.next_bias:
        following[:, 0] += following[:, columns] @ (symmetry.center * (1 - signs))
    following[:, columns] *= signs * ratios
    incoming[units] *= factors
    return activity.sums[units] * factors


def _merge(network: Network, theta: Array, activity: Activity, units: list[int], narrow_unit: int) -> Group:
    """Give `units` the same weights, in place, so that the network computes the same to first order."""
    sums = _align(network, theta, activity, units)
    incoming, following = network.unpack(theta)[activity.layer : activity.layer + 2]
    columns = activity.next_bias + np.array(units)
    outgoing = following[:, columns]
    total, size = outgoing.sum(axis=1), np.linalg.norm(outgoing)
    shares, askew = None, 1.0
    if np.linalg.norm(total) > _CANCELLED * size:
        shares = total @ outgoing / (total @ total)
        askew = float(np.linalg.norm(outgoing - np.outer(total, shares)) / size)
    strongest = activity.contributions[units].argmax()
    gap = np.linalg.norm(sums - sums[strongest], axis=1).max() / np.linalg.norm(sums[strongest])
    averaged = shares is not None and gap * np.abs(shares).max() < _SAME_SUMS
    incoming[units] = shares @ incoming[units] if averaged else incoming[units[strongest]]
    following[:, columns] = total[:, None] / len(units)
    distance = float(activity.distances(np.array([units[strongest]]), np.array(units)).max())
    reflected = any(activity.sign(units[0], unit) < 0 for unit in units)
    isometric = not (activity.symmetry.degree or (reflected and activity.symmetry.center))
    alike = bool(gap < _SAME_SUMS)
    return Group(activity.layer, tuple(units), narrow_unit, shares, askew, distance, isometric, alike)


def _embedding(narrow: Network, sources: list[Array], shares: list[Array]) -> tuple[Array, Array, Array]:
    """For each wide parameter: the narrow one, its factor, and whether it leads into a removed unit."""
    index, factor, absent = [], [], []
    for layer, positions in enumerate(narrow.unpack(np.arange(narrow.size))):
        bias, present = int(narrow.biases[layer]), shares[layer + 1] > 0
        index.append(positions[np.ix_(sources[layer + 1], np.r_[np.arange(bias), bias + sources[layer]])])
        factor.append(np.outer(present, np.r_[np.ones(bias), shares[layer]]))
        absent.append(np.broadcast_to(~present[:, None], factor[-1].shape))
    return narrow.pack(index), narrow.pack(factor), narrow.pack(absent)
