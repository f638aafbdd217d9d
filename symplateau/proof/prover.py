"""`prove`: isolate a critical point, read the signs off its balls, and raise the precision if need be."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, overload

import numpy as np
from flint import arb

from symplateau import validation
from symplateau.errors import AssumptionError, InputError, LimitError, UnprovedError
from symplateau.model import Problem
from symplateau.optimize import Minimum
from symplateau.plateau import Plateau
from symplateau.plateau.rule import Signs
from symplateau.proof.enclosure import MAX_WORK, enclosure_for
from symplateau.proof.inertia import eigenvalue_signs
from symplateau.proof.krawczyk import CriticalPoint, isolate
from symplateau.proof.results import PlateauProof, Proof
from symplateau.series.balls import Balls, to_matrix
from symplateau.validation import Array

MAX_DIGITS = 1_000
_SPARE_DIGITS = 3  # for the conditioning of the Hessian; where that takes more, the precision is doubled
_GUARD_DIGITS = 12  # for the rounding of long sums
_DOUBLINGS = 3
_RETRY_WORK = MAX_WORK / 10  # nobody waits minutes for what is most likely an exact zero

P = TypeVar("P", bound=Proof)


@overload
def prove(subject: Plateau, *, digits: int = 30) -> PlateauProof: ...
@overload
def prove(subject: Problem, theta: Any, *, digits: int = 30) -> Proof: ...
def prove(subject: Plateau | Problem, theta: Any = None, *, digits: int = 30) -> Proof:
    """Prove, in ball arithmetic, what a plateau is, or that a critical point lies near θ.

    Parameters
    ----------
    subject : Plateau or Problem
        Its data may be samples, which count as exact; a Gaussian expectation in one or two inputs; or a
        student and a teacher with closed forms, in any dimension.
    theta : array_like, optional
        With a problem, the point near which to look.
    digits : int
        The accuracy of the enclosures, in units in which 1 moves a unit's sum by about 1. The precision is
        doubled, up to three times, while that is quick and an inequality or a sign is still open.

    Returns
    -------
    PlateauProof or Proof
        Printing it gives the theorem, its hypotheses and its enclosures.

    Raises
    ------
    UnprovedError
        If no isolated critical point could be established. The message names the inequality that failed.
    AssumptionError
        If a function has no enclosure, as at a kink.
    LimitError
        Past 300 parameters, or 1e8 for samples × parameters², or as much work on closed forms.

    References
    ----------
    The argument is in derivations/proofs.md. For the theorems on a split unit, see D. Tsutsui, Neural
    Computation 32 (2020).
    """
    digits = validation.integer(digits, "digits", 1, MAX_DIGITS)
    if isinstance(subject, Plateau):
        if theta is not None:
            raise InputError("A plateau has its own θ; give `digits` by name.")
        _require_flat_line(subject)
        unit, conclude = (subject.layer, subject.unit), functools.partial(_about_plateau, subject)
        minimum = subject.minimum
        return _with_enough_digits(subject.narrow, minimum.theta, digits, conclude, unit, minimum)
    if not isinstance(subject, Problem) or theta is None:
        raise InputError("`prove` takes a Plateau, or a Problem and a θ.")
    if not len(subject.free):
        raise InputError("Every parameter is frozen, so there is nothing to prove.")
    theta = validation.vector(theta, subject.size, "theta")
    return _with_enough_digits(subject, theta, digits, functools.partial(_about_point, subject))


@np.errstate(all="ignore")  # floats only guide the proof, and what is not finite there is refused
def _with_enough_digits(
    problem: Problem,
    theta: Array,
    digits: int,
    conclude: Callable[[CriticalPoint, int], P],
    unit: tuple[int, int] | None = None,
    minimum: Minimum | None = None,  # at θ, if floats have found it already
) -> P:
    kind = enclosure_for(problem)
    units, hessian = (minimum.units, minimum.hessian) if minimum else (problem.natural_units(theta), None)
    working, proof = digits + _SPARE_DIGITS, None
    for doublings_left in range(_DOUBLINGS, -1, -1):
        with Balls(working + _GUARD_DIGITS) as domain:
            enclose = kind(problem, unit, domain, working)
            try:
                point = isolate(enclose, theta, units, hessian)
                proof = conclude(point, digits)
                if proof.is_complete and point.radius < arb(10) ** -digits:
                    break
            except UnprovedError as error:
                failure = error
            except LimitError:
                if doublings_left == _DOUBLINGS:
                    raise
                break  # the last attempt stands
        working *= 2
        if not doublings_left or enclose.work_at(working) > _RETRY_WORK:
            break
    if proof is None:
        raise failure
    return proof


def _about_point(problem: Problem, point: CriticalPoint, digits: int) -> Proof:
    free, found = problem.free, point.derivatives
    signs = eigenvalue_signs(found.hessian[free[:, None], free])
    if not signs.all():
        raise UnprovedError("The inequality eigenvalue ≠ 0 failed: the Hessian is too nearly singular.")
    index = int(np.sum(signs < 0))
    return Proof(problem, to_matrix(point.theta), found.loss, index, point.contraction, digits)


def _require_flat_line(plateau: Plateau) -> None:
    narrow = plateau.narrow
    weights = np.concatenate(narrow.network.unit_indices(plateau.layer, plateau.unit))
    if narrow.penalty[weights][~narrow.frozen[weights]].any():
        raise AssumptionError(
            "A penalty tilts the singular line, and leaves one critical point, at equal shares. Prove what "
            "that is with prove(plateau.problem, plateau.theta(0.5))."
        )


def _about_plateau(plateau: Plateau, point: CriticalPoint, digits: int) -> PlateauProof:
    narrow, (_, _, hessian, H, M) = plateau.narrow, point.derivatives
    minimizer = _about_point(narrow, point, digits)
    if minimizer.index:
        raise UnprovedError("The inequality Hessian > 0 failed: the narrower loss has a saddle there.")
    incoming, outgoing = narrow.network.unit_indices(plateau.layer, plateau.unit)
    if narrow.penalized:
        hessian = hessian - np.diag(narrow.penalty)  # the moments are those of the data
    moments = {
        "H": H,
        "M": M,
        "P": hessian[outgoing[:, None], incoming] - M,
        "Q": hessian[incoming[:, None], incoming] - H,
        "R": hessian[outgoing[:, None], outgoing],
    }
    learns = ~narrow.frozen[incoming]
    signs, on_kernel = _signs(narrow, outgoing, point.theta[outgoing], H[learns][:, learns], M[:, learns])
    return PlateauProof(
        **vars(minimizer),
        **{name: to_matrix(value) for name, value in moments.items()},
        layer=plateau.layer,
        unit=plateau.unit,
        signs=signs,
        signs_on_kernel=on_kernel,
    )


def _signs(problem: Problem, outgoing: Array, v: Array, H: Array, M: Array) -> tuple[Signs, Signs | None]:
    """The signs that the rule needs; and the same on the null space of M, which settle the nullity."""
    learns, rows = ~problem.frozen[outgoing], (outgoing[:, None] == problem.free).any(axis=1)
    if learns.all():
        # At a critical point vᵀM = 0, and under a softmax the rows of M sum to 0. So some rows are
        # combinations of the others, provided that v has an entry that is not 0, or not that of the gauge.
        v = v - v[~rows].sum()
        pivot = max(np.flatnonzero(rows), key=lambda row: arb(v[row]).abs_lower())
        if not arb(v[pivot]).abs_lower() > 0:
            raise UnprovedError("The inequality v* ≠ 0 failed.")
        rows[pivot] = False
    independent = M[rows]
    is_nonzero = any(entry > 0 or entry < 0 for entry in M[learns].flat)
    signs = Signs(
        H=tuple(eigenvalue_signs(H).tolist()),
        M_is_zero=True if not independent.size else False if is_nonzero else None,
        outputs=int(learns.sum()),
        shares_learn=bool(learns.all()),
    )
    if not independent.size:
        return signs, signs
    rank = min(independent.shape)
    if rank == len(H):
        has_full_rank = eigenvalue_signs(independent.T @ independent).all()
        on_kernel: tuple[int, ...] = ()
    else:
        # Each row of M pairs one direction of H with one of its own, into a positive and a negative one.
        bordered = eigenvalue_signs(
            np.block([[H, independent.T], [independent, np.zeros((rank, rank), int)]])
        )
        has_full_rank, on_kernel = bordered.all(), tuple(bordered[rank:-rank].tolist())
    reduced = replace(signs, H=on_kernel, M_is_zero=True, outputs=signs.outputs - rank)
    return signs, reduced if has_full_rank else None
