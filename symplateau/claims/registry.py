"""What a claim is. The other modules of this package each register theirs with a decorator."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np


@dataclass(frozen=True)
class Evidence:
    """A claim stands if `error` ≤ `tolerance`. `text` says, in a few words, what the error measures.

    A correction also gives `printed`, the same error for the formula as printed; it must not stand.
    `proved` says that the evidence is a proof in ball arithmetic.
    """

    text: str
    error: float
    tolerance: float
    printed: float | None = None
    proved: bool = False

    @property
    def status(self) -> str:
        if not self.error <= self.tolerance:  # NaN fails
            return "fails"
        if self.printed is None:
            return "holds"
        return "corrected" if self.printed > self.tolerance else "fails"


@dataclass(frozen=True)
class Claim:
    name: str
    topic: str
    check: Callable[..., Evidence]
    cases: tuple[Callable[[], Any], ...]  # empty if the check takes no plateau


CLAIMS: list[Claim] = []
Check = TypeVar("Check", bound=Callable[..., Evidence])


def claim(name: str, *cases: Callable[[], Any]) -> Callable[[Check], Check]:
    """Register a check.

    Without `cases` it takes no argument. With them it takes a plateau: `symplateau verify` runs it on
    the plateau that each case returns, and `verify(plateau)` on the user's. It raises AssumptionError,
    or LimitError, with the reason, for a plateau to which it does not apply.
    """

    def register(check: Check) -> Check:
        CLAIMS.append(Claim(name, check.__module__.rpartition(".")[2], check, cases))
        return check

    return register


def relative_error(value: Any, reference: Any, size: float = 0.0) -> float:
    """The largest difference, over the largest entry of the reference or over `size` if that is larger."""
    scale = max(float(np.abs(reference).max()), size, np.finfo(float).tiny)
    return float(np.abs(np.subtract(value, reference)).max()) / scale


def slope(steps: Any, errors: Any) -> float:
    """The slope of errors against steps on a log-log scale."""
    return float(np.polyfit(np.log(steps), np.log(np.maximum(errors, np.finfo(float).tiny)), 1)[0])
