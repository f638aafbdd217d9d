"""A number, or an array, with its error bar."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.validation import Array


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


@functools.lru_cache(maxsize=8)
def random_signs(*shape: int) -> Array:
    """A read-only array of ±1. It is always the same, so that an error measured with it is reproducible."""
    return np.broadcast_to(2 * np.random.default_rng(0).integers(2, size=shape, dtype=np.int8) - 1, shape)
