"""Tie merged units together and remove idle ones, so that the model acts as a smaller one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from symplateau.diagnosis.activity import Activity, Suspect, norms
from symplateau.diagnosis.findings import Kind
from symplateau.model.protocols import Objective
from symplateau.model.tied import Tied
from symplateau.optimize import Metered
from symplateau.validation import EPS, Array

_SAME_SUMS = 0.5  # units further apart agree only in their outputs, and their weights cannot be averaged


@dataclass(frozen=True)
class Group:
    """What is known of merged units from the user's own θ."""

    shares: Array | None  # of the summed outgoing weights; None if these cancel
    remainder: float  # the part of the outgoing weights that no shares describe; 0 with one output
    distance: float  # between the units' outputs
    same_sums: bool  # whether the sums agree too, and not only the outputs
    same_flow: bool  # whether aligning the units keeps the gradient flow: no bias shifts, no scale changes


class Collapse:
    """The ties under which `suspects` act as fewer units. `start` is θ brought to obey them.

    Merged units share their incoming weights, and their outgoing ones in equal parts unless those are
    frozen. An idle unit leaves its mean to the next layer's bias. Frozen weights never change.
    """

    def __init__(
        self, whole: Objective, theta: Array, activities: list[Activity], suspects: Sequence[Suspect]
    ) -> None:
        self.groups: dict[Suspect, Group] = {}
        self.removed: list[Suspect] = []
        self.start = self.aligned = theta  # `aligned` has the symmetries undone, and nothing else
        if not any(suspect.idle or suspect.kind == Kind.MERGED for suspect in suspects):
            return
        self._whole, self.start, self.aligned = whole, theta.copy(), theta.copy()
        self._source, self._held = np.arange(whole.size), np.zeros(whole.size, bool)
        for activity in activities:
            own = [suspect for suspect in suspects if suspect.layer == activity.index]
            # One unit stays while it has a slope, so that the curvature can tell a saddle at zero.
            for suspect in [s for s in own if s.idle][: len(activity.means) - activity.slopes.any()]:
                self._remove(activity, suspect)
            for suspect in own:
                if suspect.kind == Kind.MERGED:
                    self._tie(activity, suspect)

    @property
    def shrunk(self) -> bool:
        return bool(self.groups or self.removed)

    def restrict(self, view: Metered) -> Metered:
        """The objective, on any samples, under these ties."""
        if not self.shrunk:
            return view
        return Metered(Tied(view.objective, self._source, self._held), view.meter, view.share)

    def expand(self, theta: Array) -> Array:
        """A θ of the restricted objective, or a move of it, as one of the whole."""
        return theta[self._source] if self.shrunk else theta

    def _remove(self, activity: Activity, suspect: Suspect) -> None:
        (unit,), theta = suspect.units, self.start
        incoming, outgoing = activity.layer.incoming[unit], activity.layer.outgoing[unit]
        if self._whole.frozen[incoming].any() or self._whole.frozen[outgoing].any():
            return
        if activity.following_bias is not None:
            np.add.at(theta, activity.following_bias, activity.means[unit] * theta[outgoing])
        theta[outgoing] = 0
        theta[incoming] *= self._whole.penalty[incoming] == 0  # they stay, unless they have a price
        self._held[incoming] = self._held[outgoing] = True
        self.removed.append(suspect)

    def _tie(self, activity: Activity, suspect: Suspect) -> None:
        """Give the units the same weights, so that the model computes the same to first order."""
        units, theta, layer, source = list(suspect.units), self.start, activity.layer, self._source
        incoming, outgoing = layer.incoming[units], layer.outgoing[units]
        pinned, reflected = self._whole.frozen[outgoing].any(), (activity.signs(units) < 0).any()
        changes_outgoing = reflected or np.ptp(activity.scales[units]) > 0
        cannot_move = self._whole.frozen[incoming].any() or (pinned and changes_outgoing)
        if cannot_move or not getattr(layer, "interchangeable", True):
            return
        _align(self.aligned, activity, units)
        sums = _align(theta, activity, units)
        total, size = theta[outgoing].sum(axis=0), np.linalg.norm(theta[outgoing])
        shares, remainder = None, 1.0
        if np.linalg.norm(total) > np.sqrt(EPS) * size:
            shares = theta[outgoing] @ total / (total @ total)
            remainder = float(np.linalg.norm(theta[outgoing] - np.outer(shares, total)) / size)
        strongest = activity.contributions[units].argmax()
        gap = norms(sums - sums[strongest]).max() / norms(sums[strongest])
        averaged = shares is not None and gap * np.abs(shares).max() < _SAME_SUMS
        theta[incoming] = shares @ theta[incoming] if averaged else theta[incoming[strongest]]
        source[incoming] = source[incoming[0]]
        if not pinned:
            theta[outgoing], source[outgoing] = total / len(units), source[outgoing[0]]
        distance = float(activity.distances(np.array([units[strongest]]), np.array(units)).max())
        same_flow = not (activity.symmetry.degree or (reflected and activity.symmetry.center))
        self.groups[suspect] = Group(shares, remainder, distance, bool(gap < _SAME_SUMS), same_flow)


def _align(theta: Array, activity: Activity, units: list[int]) -> Array:
    """Apply the symmetries that make `units` like the first, in place. Returns their sums after that."""
    incoming, outgoing = activity.layer.incoming[units], activity.layer.outgoing[units]
    symmetry, scales = activity.symmetry, activity.scales[units]
    ratios = scales / np.sqrt(np.mean(scales**2))
    flips = signs = activity.signs(units)
    if symmetry.parity > 0:
        flips = np.where(activity.sums[units] @ activity.sums[units[0]] < 0, -1, 1)
    factors = (flips / ratios ** (1 / (symmetry.degree or 1)))[:, None]
    if activity.following_bias is not None:
        np.add.at(theta, activity.following_bias, (symmetry.center * (1 - signs)) @ theta[outgoing])
    theta[outgoing] *= (signs * ratios)[:, None]
    theta[incoming] *= factors
    return activity.sums[units] * factors
