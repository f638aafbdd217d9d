"""One thing that a diagnosis found."""

import enum
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symplateau.diagnosis.deferred import Deferred
from symplateau.plateau.rule import Verdict
from symplateau.validation import Array


class Kind(enum.StrEnum):
    """The ways in which units are wasted."""

    MERGED = "merged"
    CHANNEL = "channel"
    SILENT = "silent"
    SATURATED = "saturated"
    DEAD = "dead"


NOTES = {
    Kind.MERGED: "The units compute the same.",
    Kind.SILENT: "Such a unit adds next to nothing to the next layer.",
    Kind.SATURATED: "The activation is flat on nearly all the data, so the incoming weights barely learn.",
    Kind.DEAD: "The activation is flat on all the data, so the incoming weights cannot learn.",
    Kind.CHANNEL: "The units nearly agree, and their large outgoing weights cancel. That is the shape of a "
    "channel to infinity, along which these grow while the loss barely falls. A weight penalty closes it.",
}


@dataclass(frozen=True, eq=False)
class Finding:
    """Units that are merged or wasted. What does not apply, or is not known, is None.

    Attributes
    ----------
    kind : {"merged", "channel", "silent", "saturated", "dead"}
    layer : int
        An index of the report's `layers`; 0 is the first hidden one.
    units : tuple of int
    note : str
        What the verdict rests on.
    verdict : {"minimum", "saddle", "undetermined"}
        Only merged units get one of the first two.
    shares : tuple of float
        How the summed outgoing weights are divided among merged units.
    distance : float
        Between their outputs, relative to the spread of those.
    H, M : ndarray
        Matrices (2.1) and (2.2) of the unit that they make up, after a short descent.
    separation : float
        The distance of the incoming weights at which `escape_time` ends.
    """

    kind: Kind
    layer: int
    units: tuple[int, ...]
    note: str
    verdict: Verdict = Verdict.UNDETERMINED
    shares: tuple[float, ...] | None = None
    distance: float | None = None
    H: Array | None = field(default=None, repr=False)
    M: Array | None = field(default=None, repr=False)
    separation: float | None = field(default=None, repr=False)
    _time: Deferred[float | None] | None = field(default=None, repr=False)

    @property
    def lam(self) -> float | None:
        """The first unit's share."""
        return None if self.shares is None else self.shares[0]

    @property
    def escape_time(self) -> float | None:
        """The flow time until |w1 - w2| = `separation`: inf if trapped, None if the theory gives none."""
        return None if self._time is None else self._time()

    def to_dict(self) -> dict[str, Any]:
        """Plain numbers, strings and lists."""
        names = "kind", "layer", "units", "verdict", "lam", "shares", "distance", "H", "M", "note"
        return {
            name: np.asarray(getattr(self, name)).tolist() for name in (*names, "escape_time", "separation")
        }

    def explanation(self) -> str:
        """The note, and the time to escape in words."""
        if self.escape_time is None:
            return self.note
        if self.escape_time == math.inf:
            return f"{self.note} Gradient flow never leaves."
        return (
            f"{self.note} Gradient flow parts the units by {self.separation:.2g} after a time of "
            f"{self.escape_time:.3g} (learning rate × steps)."
        )
