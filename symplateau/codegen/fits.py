"""Polynomials for the elementary functions of compiled code."""

import functools
from collections.abc import Callable
from typing import Any

import mpmath

mp = mpmath.MPContext()
mp.dps = 50

ERFC_CENTER, ERFC_END = 4, 28  # erfc is 0 in float64 from the end on


@functools.cache
def fit(function: Callable[[Any], Any], low: float, high: float, terms: int) -> list[float]:
    """The interpolant at Chebyshev's nodes, highest power first. `chebyfit` is changing its own order."""
    nodes = [low + (high - low) * (1 + mp.cospi(mp.mpf(k + 0.5) / terms)) / 2 for k in range(terms)]
    powers = mp.matrix([[x**k for k in reversed(range(terms))] for x in nodes])
    return [float(c) for c in mp.lu_solve(powers, [function(x) for x in nodes])]


def _scaled_erfc(t: Any) -> Any:
    x = ERFC_CENTER * (1 + t) / (1 - t)
    return (x + ERFC_CENTER) * mp.exp(x * x) * mp.erfc(x)


# The arguments of `fit` for (x + 4) exp(x²) erfc(x), which is smooth in t = (x - 4)/(x + 4).
SCALED_ERFC = _scaled_erfc, -1, (ERFC_END - ERFC_CENTER) / (ERFC_END + ERFC_CENTER), 22
