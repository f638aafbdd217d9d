"""A number, or an array, with its error bar."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Estimate:
    """A `value` ± its `error`.

    Attributes
    ----------
    value : float or ndarray
    error : float or ndarray
        One standard error for a random estimate, and 0 if the value is exact. For a quadrature or for
        rounding it is meant as a bound.
    """

    value: Any
    error: Any

    def __float__(self) -> float:
        return float(self.value)
