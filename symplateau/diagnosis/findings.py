"""One thing that a diagnosis found."""

import enum
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symplateau.plateau.verdict import Verdict
from symplateau.validation import Array


class Kind(enum.StrEnum):
    MERGED = "merged"
    CHANNEL = "channel"
    SILENT = "silent"
    SATURATED = "saturated"
    DEAD = "dead"


@dataclass(frozen=True, eq=False)
class Finding:
    """`units` of hidden layer `layer` (0 is the first). What does not apply, or is not known, is None.

    For merged units, `shares` divides the summed outgoing weights among them and `lam` is the first
    share. `H` (2.1) and `M` (2.2) are those of the polished smaller network. `distance` is between the
    units' outputs, relative to their spread. `note` says what the verdict rests on.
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
    _timer: Callable[[], float | None] | None = field(default=None, repr=False)

    @property
    def lam(self) -> float | None:
        return None if self.shares is None else self.shares[0]

    @functools.cached_property
    def escape_time(self) -> float | None:
        """The flow time until |w1 - w2| = `separation`: inf if trapped, None if the theory gives none."""
        return None if self._timer is None else self._timer()

    def to_dict(self) -> dict[str, Any]:
        """Plain numbers, strings and lists."""
        names = "kind", "layer", "units", "verdict", "lam", "shares", "distance", "H", "M", "note"
        return {
            name: np.asarray(getattr(self, name)).tolist() for name in (*names, "escape_time", "separation")
        }

    def explanation(self) -> str:
        if self.escape_time is None:
            return self.note
        if self.escape_time == math.inf:
            return f"{self.note} Gradient flow never leaves."
        return (
            f"{self.note} Gradient flow parts the units by {self.separation:.2g} after a time of "
            f"{self.escape_time:.3g} (learning rate × steps)."
        )
