"""The symmetries of an activation, measured on a grid, so that a user's own has them too."""

import functools
from dataclasses import dataclass

import numpy as np

from symplateau.model import Activation
from symplateau.validation import Array

_GRID = np.geomspace(0.013, 11, 40)
_GRID = np.r_[-_GRID[::-1], _GRID]


@dataclass(frozen=True)
class Symmetry:
    """φ(-a) - center = parity · (φ(a) - center), and φ(ka) = k^degree φ(a) for k > 0; 0 where not so."""

    parity: int
    center: float
    degree: float
    typical_slope: float  # the mean of |φ'| on (-1, 1)


@functools.lru_cache(maxsize=64)
@np.errstate(all="ignore")
def symmetry_of(activation: Activation) -> Symmetry:
    values, slopes = activation.jet(_GRID, 1)
    mirrored, size = values[::-1], np.abs(values) + np.abs(values[::-1])
    middle = float(np.median(values + mirrored)) / 2
    parity, center = 0, 0.0
    if _agree(values, mirrored, size):
        parity = 1
    elif _agree(values - middle, middle - mirrored, size):
        parity, center = -1, middle if abs(middle) > 1e-12 * size.max() else 0.0
    # Euler's relation: φ is homogeneous of degree d if a φ'(a) = d φ(a).
    degree = float((_GRID * slopes) @ values / (values @ values))
    homogeneous = degree > 0 and _agree(_GRID * slopes, degree * values, size)
    typical = np.nanmean(np.abs(activation.jet(np.linspace(-1, 1, 20), 1)[1]))
    return Symmetry(parity, center, round(degree, 9) if homogeneous else 0.0, float(typical))


def _agree(first: Array, second: Array, size: Array) -> bool:
    return bool(np.all(np.abs(first - second) <= 1e-10 * size))
