"""The rule from established signs to the verdict on a split unit: see derivations/copies.md.

It is pure and exact. The signs may come from floats with error bars, or from balls.
"""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from symplateau.plateau.shares import Shares


class Verdict(enum.StrEnum):
    """What a critical point is. "undetermined" says that the evidence does not outweigh its errors."""

    MINIMUM = "minimum"
    SADDLE = "saddle"
    UNDETERMINED = "undetermined"


class Judgement(NamedTuple):
    """A `verdict`, and its `reason` as a sentence."""

    verdict: Verdict
    reason: str


class Directions(NamedTuple):
    """How many negative (`unstable`) and zero (`flat`) eigenvalues the split adds to the narrower Hessian."""

    unstable: int
    flat: int


@dataclass(frozen=True)
class Signs:
    """What is established about a unit at a critical point. A sign of 0 means "not established".

    The defaults describe a nondegenerate minimizer with one output, no penalty and nothing frozen.

    Attributes
    ----------
    H : tuple of int, or None
        The signs of H's eigenvalues, on the incoming weights that learn, less `symmetries`. None if the
        loss has a kink.
    M_is_zero : bool or None
        For the rows of matrix (2.2) whose outgoing weights learn: True by a theorem, False by
        measurement, and otherwise None.
    outputs : int
        How many of the unit's outgoing weights learn.
    shares_learn : bool
        False if any outgoing weight is frozen, so that descent cannot change the shares.
    symmetries : int
        Null vectors of H that belong to an exact symmetry of the loss: 1 for ReLU's scaling.
    nondegenerate : bool
        Whether the narrower network is at a minimizer whose Hessian is positive definite.
    exact_fit : bool
        `Objective.fits_exactly`, with no penalty anywhere.
    at_equal_shares : tuple of int, or None
        With a penalty on the unit, the signs of the Hessian on the moves that part its copies, less
        `symmetries`.
    at_these_shares : int
        With such a penalty and unequal shares: -1 if some parting move curves down, 1 if all curve up and
        the copies stay close.
    """

    H: tuple[int, ...] | None
    M_is_zero: bool | None = True
    outputs: int = 1
    shares_learn: bool = True
    symmetries: int = 0
    nondegenerate: bool = True
    exact_fit: bool = False
    at_equal_shares: tuple[int, ...] | None = None
    at_these_shares: int = 1

    @property
    def kind(self) -> str:
        """Whether H is "positive definite", "negative definite", "indefinite" or "singular"."""
        found = set(self.H or ())
        if found >= {-1, 1}:
            return "indefinite"
        return "positive definite" if found == {1} else "negative definite" if found == {-1} else "singular"


def judge(signs: Signs, shares: Shares) -> Judgement:
    """Whether the point at which a unit's copies have these shares is a local minimum.

    A penalty on the unit tilts the set of such points, so that only equal shares are critical. Other
    shares slide towards those, and get their verdict unless the set repels on the way.

    Parameters
    ----------
    signs : Signs
    shares : tuple of Fraction
        From `exact_shares`.

    Returns
    -------
    Judgement

    References
    ----------
    D. Tsutsui, Neural Computation 32 (2020), Proposition 1 and Theorem 1, for two copies.
    """
    if signs.exact_fit:
        return Judgement(Verdict.MINIMUM, "The narrower network fits the data, so a copy is merely spare.")
    found = _on_flat_set(signs, shares) if signs.at_equal_shares is None else _on_tilted_set(signs)
    if found.verdict == Verdict.MINIMUM and not signs.nondegenerate:
        return Judgement(
            Verdict.UNDETERMINED,
            "Parting the units raises the loss, but the narrower network is not known to be at a "
            "nondegenerate minimum.",
        )
    return found


def count_directions(signs: Signs, shares: Shares) -> Directions | None:
    """The negative and the zero eigenvalues that the split adds, among the parameters that learn.

    Parameters
    ----------
    signs, shares
        As for `judge`.

    Returns
    -------
    Directions or None
        None if the signs do not settle the counts, or if the point is not critical.
    """
    spare = len(shares) - 1
    if signs.H is None or not signs.nondegenerate:
        return None
    if (level := signs.at_equal_shares) is not None:
        settled = level and all(level) and len(set(shares)) == 1
        return Directions(spare * level.count(-1), spare * signs.symmetries) if settled else None
    flat = spare * (signs.outputs + signs.symmetries)
    if signs.exact_fit:
        return Directions(0, flat + spare * len(signs.H))
    if not signs.M_is_zero or (not all(signs.H) and any(_share_signs(shares))):
        return None
    products = [a * b for a in _share_signs(shares) for b in signs.H]
    return Directions(products.count(-1), flat + products.count(0))


def _share_signs(shares: Shares) -> list[int]:
    """The signs of the form Σ λ_i u_i² on Σ λ_i u_i = 0: those of the shares, less one positive."""
    return sorted((share > 0) - (share < 0) for share in shares)[:-1]


def _on_flat_set(signs: Signs, shares: Shares) -> Judgement:
    if signs.M_is_zero is False:
        return Judgement(Verdict.SADDLE, "Matrix (2.2) is not zero, so the whole line repels (Theorem 1).")
    if signs.H is None:
        return Judgement(Verdict.UNDETERMINED, "A kink leaves no H, and matrix (2.2) alone does not decide.")
    H, factors = f"H is {signs.kind}", _share_signs(shares)
    if not signs.outputs:  # nothing reads a copy without a share, and nothing ever will
        factors = [factor for factor in factors if factor]
    products = [a * b for a in factors for b in signs.H]
    if -1 in products:
        return Judgement(Verdict.SADDLE, f"{H}, and this part of the line repels: descent leaves it slowly.")
    if 0 in factors and any(signs.H) and signs.shares_learn:
        return Judgement(Verdict.SADDLE, f"{H}, and a share is 0: there are saddles arbitrarily near.")
    if 0 in products:
        return Judgement(Verdict.UNDETERMINED, f"{H} within its error, so higher orders decide.")
    if signs.M_is_zero is None:
        return Judgement(
            Verdict.UNDETERMINED,
            "Matrix (2.2) is within its error of zero, and any other value would make the line repel.",
        )
    return Judgement(Verdict.MINIMUM, f"{H}, and this part of the line attracts: waiting will not help.")


def _on_tilted_set(signs: Signs) -> Judgement:
    level = signs.at_equal_shares or ()
    if signs.H is None:
        return Judgement(Verdict.UNDETERMINED, "A kink leaves no H to weigh against the penalty.")
    if signs.at_these_shares < 0:
        return Judgement(Verdict.SADDLE, "The objective, with its penalty, curves down where the units part.")
    if -1 in level:
        return Judgement(
            Verdict.SADDLE,
            "The penalty levels the shares, and the objective then curves down as the units part.",
        )
    if all(level) and signs.at_these_shares > 0:
        return Judgement(
            Verdict.MINIMUM,
            "The penalty levels the shares, and the objective curves up wherever the units part.",
        )
    return Judgement(
        Verdict.UNDETERMINED,
        "The objective, with its penalty, is not known to curve up where the units part.",
    )
