"""A usual cause of a stall, with its evidence and its remedy."""

import enum
from dataclasses import dataclass, field

import numpy as np

from symplateau.validation import Array

POOR = 0.5  # a fit is poor if it is nearer to a constant's loss than to the floor


class CauseKind(enum.StrEnum):
    """The usual causes. docs/diagnose.md says how each is confirmed."""

    SHAPE = "shape"
    SOFTMAX = "softmax"
    RANGE = "range"
    LINEAR = "linear"
    SCALE = "scale"
    RATE = "rate"
    DEAD = "dead"
    FLOOR = "floor"


@dataclass(frozen=True)
class Cause:
    """Why the loss does not fall, as a measurement confirmed it.

    Attributes
    ----------
    kind : {"shape", "softmax", "range", "linear", "scale", "rate", "dead", "floor"}
    evidence, remedy : str
    numbers : dict of str to float
        The measurements in `evidence`.
    blocks : bool
        Whether the set-up has to change, so that no escape is sought.
    """

    kind: CauseKind
    evidence: str
    remedy: str
    numbers: dict[str, float] = field(default_factory=dict)
    blocks: bool = True


def confirmed(kind: CauseKind, evidence: str, remedy: str, blocks: bool = True, **numbers: float) -> Cause:
    """The cause whose `evidence` has a field in braces for each of `numbers`."""
    numbers = {name: float(number) for name, number in numbers.items()}
    for name, number in numbers.items():  # not str.format, as the text may hold the names of a user's layers
        evidence = evidence.replace(f"{{{name}}}", f"{number:.3g}").replace(f"{{{name}%}}", f"{number:.0%}")
    return Cause(kind, evidence, remedy, numbers, blocks)


def standardized(table: Array) -> Array:
    """Each column with a mean of 0 and, unless it is constant, a deviation of 1."""
    spreads = table.std(axis=0)
    return (table - table.mean(axis=0)) / np.where(spreads > 0, spreads, 1)
