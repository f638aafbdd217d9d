"""The shares of a unit's outgoing weights that its copies get, and the point of the wider network."""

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
    given = np.asarray(shares, dtype=object)
    values = [_exact_number(share) for share in given.flat]
    if given.ndim == 0:
        values.append(1 - values[0])
    if given.ndim > 1 or len(values) < 2 or len(values) != (copies or len(values)):
        raise InputError(f"`shares` must list one number for each of the {copies or 'two or more'} copies.")
    total = sum(values, Fraction())
    if abs(total - 1) > _SUM_TOLERANCE * sum(map(abs, values)) or total <= 0:
        raise InputError(f"`shares` must sum to 1, not to {float(total):g}.")
    return tuple(value / total for value in values)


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
    shares = [shares, 1 - shares] if np.ndim(shares) == 0 else shares
    matrices, column = network.unpack(theta), network.biases[layer + 1] + unit
    matrices[layer] = np.insert(matrices[layer], [unit] * (len(shares) - 1), matrices[layer][unit], axis=0)
    before, v, after = np.split(matrices[layer + 1], [column, column + 1], axis=1)
    matrices[layer + 1] = np.hstack([before, v * np.asarray(shares), after])
    return network.pack(matrices)
