"""Measure a unit's H and M with all their errors, and establish the signs that a verdict rests on."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from symplateau import kernels
from symplateau.estimate import Estimate
from symplateau.model.protocols import ROUNDINGS, Moments, Objective, UnitLayer
from symplateau.optimize.newton import eigh
from symplateau.plateau.rule import Directions, Judgement, Signs, count_directions, judge
from symplateau.plateau.shares import Shares, exact_shares
from symplateau.validation import EPS, Array

# The errors of a minimizer and of a rule of integration are estimates, such as a standard error, and not
# bounds. A normal error exceeds four of those once in 16,000 times.
SAFETY = 4
_NEAR = 0.1  # natural units: how far a quadratic model is trusted


@dataclass(frozen=True, eq=False)
class UnitMeasurement:
    """All that decides what happens when one unit is split. `measure_unit` makes it.

    Attributes
    ----------
    H, M : Estimate
        (2.1) and (2.2), with a bound on the error of each entry. H is None if the loss has a kink.
    incoming_learn, outgoing_learn : ndarray of bool
        Which of the unit's weights are not frozen.
    incoming_penalty, outgoing_penalty : ndarray
        Of the merged unit. Each of k copies bears 1/k of the first, and k times the second.
    weights, units : ndarray
        The incoming weights, and under a penalty their natural units.
    M_vanishes : bool
        Whether criticality itself makes M zero, as with one output.
    scaling : int or None
        If the copies can trade their sizes at no cost, as ReLUs can, an incoming weight that is not zero.
    nondegenerate, exact_fit : bool
        As in `Signs`.
    """

    H: Estimate | None
    M: Estimate
    incoming_learn: Array
    outgoing_learn: Array
    incoming_penalty: Array
    outgoing_penalty: Array
    weights: Array
    units: Array | None
    M_vanishes: bool
    scaling: int | None
    nondegenerate: bool
    exact_fit: bool

    def judge(self, shares: Any) -> Judgement:
        """The verdict and its reason, for copies with these shares; one number λ means (λ, 1 - λ)."""
        shares = exact_shares(shares)
        return judge(self.signs_at(shares), shares)

    def count_directions(self, shares: Any) -> Directions | None:
        """The unstable and the flat directions that the split adds, if the signs settle them."""
        shares = exact_shares(shares)
        return count_directions(self.signs_at(shares), shares)

    @functools.cached_property
    def penalized(self) -> bool:
        """Whether a penalty acts on a weight of the unit that learns."""
        incoming, outgoing = self.incoming_penalty, self.outgoing_penalty
        return bool(incoming.dot(self.incoming_learn) + outgoing.dot(self.outgoing_learn))

    @functools.cached_property
    def signs(self) -> Signs:
        """The signs that do not depend on the shares."""
        kept, rows = self.incoming_learn.copy(), self.outgoing_learn
        if self.scaling is not None:  # H w = 0, so H acts on the other weights as it does on the quotient
            kept[self.scaling] = False
        H = None
        if self.H is not None:
            H = eigenvalue_signs(Estimate(self.H.value[kept][:, kept], self.H.error[kept][:, kept]))
        nonzero = (np.abs(self.M.value) > self.M.error)[rows][:, self.incoming_learn]
        return Signs(
            H=tuple(sign * (not self.exact_fit) for sign in H) if H is not None else None,
            M_is_zero=True if self.M_vanishes or not nonzero.size else False if nonzero.any() else None,
            outputs=len(nonzero),
            shares_learn=len(nonzero) == len(rows),
            symmetries=int(self.scaling is not None),
            nondegenerate=self.nondegenerate,
            exact_fit=self.exact_fit,
        )

    def signs_at(self, shares: Shares) -> Signs:
        """`signs`, and under a penalty those of the moves that part the copies."""
        if not self.penalized:
            return self.signs
        level: tuple[int, ...] = ()
        here, copies = 1, len(shares)
        if self.H is not None:
            level = self._curvature_signs(kernels.parting_curvatures, Fraction(1, copies), copies)
        if self.scaling is not None and 0 in level:  # one zero is that of the trade
            level = level[: level.index(0)] + level[level.index(0) + 1 :]
        if self.H is not None and len(set(shares)) > 1:
            ends = min(shares), max(shares)
            here = min(min(self._curvature_signs(kernels.parting_curvatures, lam, copies)) for lam in ends)
            if here > 0 and copies > 2:  # not every move parts one copy from the rest
                here = int(
                    all(min(self._curvature_signs(kernels.copy_curvatures, lam, copies)) > 0 for lam in ends)
                )
            if here > 0 and not all(self._stay_together(float(lam), copies) for lam in ends):
                here = 0
            if not self.signs.shares_learn:  # no critical point lies ahead
                level, here = (), min(here, 0)
        return replace(self.signs, at_equal_shares=level, at_these_shares=here)

    def _stay_together(self, lam: float, copies: int) -> bool:
        """Whether the penalty parts a copy by so little that the curvature here still holds."""
        if self.H is None or self.units is None:
            return True
        of_H, _, of_incoming, _ = kernels.parting_curvatures(lam, copies)
        learn, pull = (
            self.incoming_learn,
            kernels.parting_slope(lam, copies) * self.incoming_penalty * self.weights,
        )
        curvature = (of_H * self.H.value + np.diag(of_incoming * self.incoming_penalty))[np.ix_(learn, learn)]
        return bool(np.abs(np.linalg.solve(curvature, pull[learn]) / self.units[learn]).max() <= _NEAR)

    def _curvature_signs(self, kernel: Callable[..., Any], lam: Fraction, copies: int) -> tuple[int, ...]:
        """The signs of a Hessian in (u, z), made of the kernel's multiples of H, M and the penalties."""
        assert self.H is not None
        of_H, of_M, of_incoming, of_outgoing = kernel(float(lam), copies)
        penalty = np.diag(np.r_[of_incoming * self.incoming_penalty, of_outgoing * self.outgoing_penalty])
        learn = np.r_[self.incoming_learn, self.outgoing_learn]

        def assembled(H: Array, M: Array, diagonal: Array) -> Array:
            return (np.block([[H, M.T], [M, np.zeros((len(M), len(M)))]]) + diagonal)[np.ix_(learn, learn)]

        value = assembled(of_H * self.H.value, of_M * self.M.value, penalty)
        error = assembled(abs(of_H) * self.H.error, abs(of_M) * self.M.error, ROUNDINGS * EPS * penalty)
        return eigenvalue_signs(Estimate(value, error))


def measure_unit(
    objective: Objective,
    layer: int,
    unit: int | Sequence[int],
    theta: Array,
    theta_error: Array,
    newton_step: Callable[[Array], Array] | None = None,
) -> UnitMeasurement:
    """H and M of a unit, with the errors of rounding, of the critical point and of a rule of integration.

    Parameters
    ----------
    objective : Objective
    layer : int
        An index of `objective.layers`.
    unit : int or sequence of int
        A unit of that layer; or several with equal incoming weights and penalties, to be measured as one.
    theta : ndarray
        A critical point.
    theta_error : ndarray
        A displacement as large as the error of `theta`, or rows such as `Minimum.displacements`.
    newton_step : function, optional
        `Minimum.newton_step`, if `theta` is a nondegenerate minimizer. It says how another rule of
        integration would move the minimizer. Without it, only an exact fit is judged a minimum.

    Returns
    -------
    UnitMeasurement
    """
    units = objective.layers[layer]
    group = np.ravel(unit).tolist()
    incoming, outgoing = units.incoming[group[0]], units.outgoing[group[0]]
    H, M = _merged_moments(units, theta, group)
    H = H if objective.smooth else None

    def stacked(problem: Objective, points: Array) -> Array:
        total, *others = (problem.layers[layer].stacked_moments(points, member) for member in group)
        for other in others:
            total[:, len(outgoing) :] += other[:, len(outgoing) :]
        return total[:, : len(here)]

    def by_rule(problem: Objective) -> Array:
        if problem is objective:
            return here
        point = theta + newton_step(problem.gradient(theta)) if newton_step else theta
        return stacked(problem, point[None])[0]

    here = np.concatenate([M.value, H.value]) if H else M.value
    error, moves = objective.estimate(theta, by_rule).error, theta_error.reshape(-1, len(theta))
    if len(moves := moves[moves.any(axis=1)]):
        error = error + np.abs(stacked(objective, theta + moves) - here).sum(axis=0)
    M_error, H_error = M.error + SAFETY * error[: len(outgoing)], SAFETY * error[len(outgoing) :]

    v, learn, penalty = theta[units.outgoing[group]].sum(axis=0), ~objective.frozen, objective.penalty
    penalized = np.count_nonzero(penalty[incoming] * learn[incoming])
    # Without a penalty vᵀM is the gradient in w. Where w learns, what is left of it is only an error.
    if not penalized:
        leftover = v[:, None] * v.dot(M.value) * learn[incoming]
        M_error = M_error + SAFETY / (v.dot(v) or 1.0) * np.abs(leftover)
    # A flat direction among the outgoing weights, as a softmax has, is one more left null vector of M.
    is_free = np.zeros(len(theta), bool)
    is_free[objective.free] = True
    one_output = np.count_nonzero(is_free[outgoing]) == 1 and learn[outgoing].all() and v.any()
    return UnitMeasurement(
        H and Estimate(H.value, H.error + H_error),
        Estimate(M.value, M_error),
        learn[incoming],
        learn[outgoing],
        penalty[incoming] * len(group),
        penalty[outgoing] / len(group),
        theta[incoming],
        objective.natural_units(theta)[incoming] if penalized else None,
        M_vanishes=bool(one_output and not penalized),
        scaling=scaling_weight(objective, layer, group[0], theta) if H else None,
        nondegenerate=newton_step is not None,
        exact_fit=not penalty[learn].any() and objective.fits_exactly(theta),
    )


def _merged_moments(layer: UnitLayer, theta: Array, group: list[int]) -> Moments:
    """H is linear in the outgoing weights, and M is the same for every member of the group."""
    parts = [layer.moments(theta, unit) for unit in group]
    if len(parts) == 1:
        return parts[0]
    Hs = [part.H for part in parts if part.H]
    return Moments(Estimate(sum(H.value for H in Hs), sum(H.error for H in Hs)) if Hs else None, parts[0].M)


def scaling_weight(objective: Objective, layer: int, unit: int, theta: Array) -> int | None:
    """The position of a unit's largest incoming weight, if its copies can trade their sizes at no cost."""
    if (units := objective.layers[layer]).activation.source != "relu":
        return None
    incoming, weights = units.incoming[unit], np.r_[units.incoming[unit], units.outgoing[unit]]
    # Under a penalty, the copies keep their total price only if each scales w and v together.
    moved = weights if objective.penalty[weights].any() else incoming
    if theta[moved][objective.frozen[moved]].any():
        return None
    return int(np.abs(theta[incoming]).argmax())


def eigenvalue_signs(matrix: Estimate) -> tuple[int, ...]:
    """The signs of a symmetric matrix's eigenvalues, ascending; 0 for one that is within the error."""
    if not matrix.value.size:
        return ()
    # A congruence keeps the signs, and removes the units of the rows. Weyl's inequality does the rest.
    sizes = np.sqrt(matrix.error.diagonal() + EPS * np.abs(matrix.value.diagonal()))
    sizes = np.where(sizes > 0, sizes, 1.0)
    scale = sizes * sizes[:, None]
    values, errors = (eigh(part / scale, vectors=False)[0].tolist() for part in (matrix.value, matrix.error))
    bound = errors[-1] + ROUNDINGS * EPS * max(-values[0], values[-1])
    return tuple((value > bound) - (value < -bound) for value in values)
