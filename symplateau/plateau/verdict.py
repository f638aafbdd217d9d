"""Split a hidden unit in two, and judge the points of the line that this makes."""

import enum
import functools
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from typing import Any

import numpy as np

from symplateau import kernels, validation
from symplateau.errors import InputError
from symplateau.model import Network, Problem
from symplateau.model.backprop import Pass
from symplateau.validation import Array

_IRRATIONAL_DIGITS = 1_000


class Verdict(enum.StrEnum):
    MINIMUM = "minimum"
    SADDLE = "saddle"
    UNDETERMINED = "undetermined"


def split_unit(network: Network, theta: Array, layer: int, unit: int, lam: Any) -> Array:
    """θ_λ: the unit keeps the share λ of its outgoing weights, and a twin after it gets the rest."""
    matrices = network.unpack(theta)
    column = network.biases[layer + 1] + unit
    incoming, outgoing = matrices[layer], matrices[layer + 1]
    matrices[layer] = np.insert(incoming, unit, incoming[unit], axis=0)
    matrices[layer + 1] = np.insert(outgoing, column, outgoing[:, column] * lam, axis=1)
    matrices[layer + 1][:, column + 1] *= 1 - lam
    return network.pack(matrices)


def splitting_matrices(problem: Problem, theta: Array, layer: int, unit: int) -> tuple[Array, Array]:
    """H of (2.1) and M of (2.2) for a unit of any hidden layer; the next layer's units are its outputs."""
    H, M = np.zeros(()), np.zeros(())
    for state in problem.passes(theta, 2):
        x, bend = state.inputs[layer].T, state.jets[layer][2][unit]
        # The backpropagated signals hold the samples' weights, and `backs` holds v* too.
        H = H + kernels.moment_H(np.ones(len(x)), x, 1.0, state.backs[layer][unit], bend)
        M = M + twist(state, layer, unit)
    return (H + H.T) / 2, M


def twist(state: Pass, layer: int, unit: int) -> Array:
    """One pass's term of M, which needs no φ''."""
    x = state.inputs[layer].T
    return kernels.moment_M(np.ones(len(x)), x, state.deltas[layer + 1], state.jets[layer][1][unit])


@dataclass(frozen=True)
class Splitting:
    """H and M at a nondegenerate minimizer, with bounds on the error of each entry.

    `exact_fit` says that every sample's loss is at its own minimum: the teacher is realizable.
    """

    H: Array
    H_error: Array
    M: Array
    M_error: Array
    exact_fit: bool = False

    @functools.cached_property
    def signs(self) -> Array:
        """The signs of H's eigenvalues, ascending; 0 for one that its error could account for."""
        if self.exact_fit:
            return np.zeros(len(self.H))
        # A congruence keeps the signs, and removes the inputs' units.
        sizes = np.sqrt(np.diag(self.H_error) + validation.EPS * np.abs(np.diag(self.H)))
        sizes = np.where(sizes > 0, sizes, 1.0)
        values = np.linalg.eigvalsh(self.H / np.outer(sizes, sizes))
        return np.sign(values) * (np.abs(values) > np.linalg.norm(self.H_error / np.outer(sizes, sizes), 2))

    @property
    def twists(self) -> bool:
        """Whether M is clearly not zero, so that Theorem 1 applies. With one output it never does."""
        return not self.exact_fit and len(self.M) > 1 and bool((np.abs(self.M) > self.M_error).any())

    def classify(self, lam: Any) -> Verdict:
        share, signs = exact_number(lam), self.signs
        if self.exact_fit:
            return Verdict.MINIMUM
        if self.twists:
            return Verdict.SADDLE
        if share in (0, 1):  # every neighbourhood of an end holds both parts of the line
            return Verdict.SADDLE if signs.any() else Verdict.UNDETERMINED
        signs = signs if 0 < share < 1 else -signs
        if signs.min() < 0:
            return Verdict.SADDLE
        return Verdict.MINIMUM if signs.min() > 0 else Verdict.UNDETERMINED


def exact_number(lam: Any) -> Fraction:
    """λ with all its digits, from a float, Fraction, Decimal, digit string, or SymPy or mpmath number."""
    if isinstance(lam, str | Decimal | Fraction) or getattr(lam, "is_Rational", False):
        try:
            return Fraction(str(lam))
        except (ValueError, ZeroDivisionError):
            raise InputError(f"`lam` must be a finite number, not {lam!r}.") from None
    nearest = validation.real(lam, "lam")
    if hasattr(lam, "evalf") and not lam.is_Float:  # irrational: keep its distance from the nearer end
        return (nearest > 0.5) + exact_number((lam - int(nearest > 0.5)).evalf(_IRRATIONAL_DIGITS))
    if not hasattr(lam, "_mpf_"):
        return Fraction(nearest)
    negative, mantissa, exponent, _ = lam._mpf_
    return (-1) ** negative * int(mantissa) * Fraction(2) ** int(exponent)
