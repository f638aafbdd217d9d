"""The shares of a unit's outgoing weights that its copies get, and the point of the wider network."""

import functools
import itertools
import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.model import Network
from symplateau.validation import Array

Shares = tuple[Fraction, ...]

_IRRATIONAL_DIGITS = 1_000  # as many as `nullity` can use
_SUM_TOLERANCE = Fraction(1, 10**6)  # shares that were rounded to float32 pass


class _Checked(tuple[Fraction, ...]):
    """A result of `exact_shares`, which need not be checked again."""


def exact_shares(shares: Any, copies: int | None = None) -> Shares:
    """Shares as fractions that sum to exactly 1. Zeros, signs and equalities among them are kept.

    Parameters
    ----------
    shares : number or sequence
        One number λ means (λ, 1 - λ). Each may be a float, Fraction, Decimal, string of digits, or SymPy
        or mpmath number.
    copies : int, optional
        How many there must be.

    Returns
    -------
    tuple of Fraction
    """
    if type(shares) is _Checked and len(shares) == (copies or len(shares)):
        return shares
    given = np.asarray(shares, dtype=object)
    values = [_exact_number(share) for share in given.flat]
    if given.ndim == 0:
        values.append(1 - values[0])
    if given.ndim > 1 or len(values) < 2 or len(values) != (copies or len(values)):
        raise InputError(f"`shares` must list one number for each of the {copies or 'two or more'} copies.")
    if given.ndim == 0 or (total := sum(values[1:], values[0])) == 1:
        return _Checked(values)
    if abs(total - 1) > _SUM_TOLERANCE * sum(map(abs, values)) or total <= 0:
        raise InputError(f"`shares` must sum to 1, not to {float(total):g}.")
    return _Checked(value / total for value in values)


def _exact_number(lam: Any) -> Fraction:
    if isinstance(lam, str | Decimal | Fraction) or getattr(lam, "is_Rational", False):
        try:
            return Fraction(str(lam))
        except (ValueError, ZeroDivisionError):
            raise InputError(f"Each share must be a finite number, not {lam!r}.") from None
    nearest = validation.real(lam, "shares")
    if hasattr(lam, "evalf") and not lam.is_Float:  # irrational: keep its distance from the nearer end
        return (nearest > 0.5) + _exact_number((lam - int(nearest > 0.5)).evalf(_IRRATIONAL_DIGITS))
    if not hasattr(lam, "_mpf_"):
        return Fraction(nearest)
    negative, mantissa, exponent, _ = lam._mpf_
    return (-1) ** negative * int(mantissa) * Fraction(2) ** int(exponent)


def split_unit(network: Network, theta: Array, layer: int, unit: int, shares: Any) -> Array:
    """θ with a unit replaced, in its place, by copies that share its outgoing weights.

    `shares` are numbers of θ's own domain; one number λ means (λ, 1 - λ).
    """
    shares = np.asarray([shares, 1 - shares] if np.ndim(shares) == 0 else shares)
    origins, _, outgoing = split_indices(network.shapes, network.biases, layer, unit, len(shares))
    wider = theta[origins].astype(np.result_type(theta, shares), copy=False)
    wider[outgoing] = wider[outgoing] * shares[:, None]
    return wider


@functools.lru_cache(maxsize=16)
def split_indices(
    shapes: tuple[tuple[int, int], ...], biases: tuple[bool, ...], layer: int, unit: int, copies: int
) -> tuple[Array, Array, Array]:
    """Read-only indices for a network of these shapes and biases, once a unit is split.

    They say where the narrower θ holds each entry of the wider one, and where the wider θ holds the
    copies' incoming (copies, p) and outgoing (copies, m) weights.
    """

    def numbered(shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        starts = itertools.accumulate(map(math.prod, shapes), initial=0)
        return [start + np.arange(math.prod(s)).reshape(s) for start, s in zip(starts, shapes, strict=False)]

    narrow, column = numbered(shapes), biases[layer + 1] + unit
    for axis, index in enumerate((unit, column)):
        matrix = narrow[layer + axis]
        narrow[layer + axis] = matrix.repeat(
            np.where(np.arange(matrix.shape[axis]) == index, copies, 1), axis
        )
    wide = numbered([matrix.shape for matrix in narrow])
    indices = (
        np.concatenate(narrow, axis=None),
        wide[layer][unit : unit + copies],
        wide[layer + 1].T[column : column + copies],
    )
    for array in indices:
        array.flags.writeable = False
    return indices
