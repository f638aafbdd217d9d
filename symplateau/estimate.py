"""A number, or an array, with its error bar."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Estimate:
    """`value` ± `error`. The error is one standard error for a random estimate, and 0 if exact."""

    value: Any
    error: Any

    def __float__(self) -> float:
        return float(self.value)
