"""Decide a semidefinite case by the third and fourth orders of the loss on the center manifold.

The loss is made stationary in every direction in which it curves (the Lyapunov-Schmidt reduction). What
is left is a function on the kernel of H, whose leading form is that of the loss on the center manifold.
"""

from fractions import Fraction
from typing import Any

import numpy as np
import scipy.linalg

from symplateau.estimate import Estimate
from symplateau.model import Problem
from symplateau.plateau.measurement import SAFETY
from symplateau.plateau.rule import Judgement, Verdict
from symplateau.plateau.shares import Shares, exact_shares, split_unit
from symplateau.plateau.split import SplitUnit
from symplateau.series import forms
from symplateau.series.monomials import monomials
from symplateau.series.series import Series
from symplateau.validation import MAX_DENSE, Array

# No number shows that an eigenvalue is exactly 0. So a term decides only if, at this distance in natural
# units, it outweighs all that the lower orders could be within their errors.
RESOLUTION = 1e-3
MAX_KERNEL = 10  # dimensions, for 1,001 monomials


def judge_by_higher_orders(split: SplitUnit, shares: Shares) -> Judgement:
    """The rule's judgement, or where that is left to higher orders, theirs."""
    measurement = split.measurement
    found, signs = measurement.judge(shares), measurement.signs
    if found.verdict != Verdict.UNDETERMINED or measurement.penalized or all(signs.H or ()):
        return found
    if not all(phi.smooth for phi in split.narrow.network.activations):
        return found
    # The copies can part into no more of the omitted inputs than there are spare copies.
    small = split.restricted(split.narrow.reduced(split.minimum.theta, spare=split.copies - 1))
    kernel = (split.copies - 1) * (small.measurement.signs.H or ()).count(0)
    if not 0 < kernel <= MAX_KERNEL or small.problem.size > MAX_DENSE:
        return Judgement(found.verdict, f"{found.reason} They are expanded in up to {MAX_KERNEL} directions.")

    # The cubic form is Σ λ_i T[u_i, u_i, u_i]. If T ≠ 0, it vanishes only for special shares, and
    # those have saddles arbitrarily near.
    uneven = exact_shares([Fraction(2**i, 2**split.copies - 1) for i in range(split.copies)])
    cubic = Judgement(Verdict.SADDLE, "H is singular, and the third order of the loss gives a way down.")
    if signs.shares_learn and _ReducedLoss(small, uneven).has_cubic:
        return cubic
    if all(shares):
        loss = _ReducedLoss(small, shares)
        if loss.has_cubic:
            return cubic
        least, unknown = forms.least_found(loss.quartic), loss.quartic_error
        if least < -unknown:
            return Judgement(
                Verdict.SADDLE, "H is singular, and the fourth order of the loss gives a way down."
            )
        if signs.M_is_zero and forms.exceeds(loss.quartic, unknown, least):
            return Judgement(Verdict.MINIMUM, "H is singular, and the loss rises at the fourth order.")
    return Judgement(found.verdict, "H is singular, and neither the third nor the fourth order decides.")


class _ReducedLoss:
    """The loss as a function of coordinates on the kernel, which are orthonormal in natural units."""

    def __init__(self, split: SplitUnit, shares: Shares) -> None:
        self.split, self.shares = split, np.array(shares, float)
        self.units = split.problem.natural_units(split.theta(shares))
        self.kernel, quadratic_error = self._kernel()
        self.basis = basis = monomials(self.kernel.shape[1], 4)

        # The directions along the set, and those in which the narrower loss is flat too, stay out as well.
        problem, free = split.problem, split.problem.free
        scaled = problem.hessian(split.theta(shares)) * np.outer(self.units, self.units)
        values, vectors = np.linalg.eigh(scaled[np.ix_(free, free)])
        curved = np.argsort(-np.abs(values))[: len(split.minimum.free) + (split.copies - 1) * self.rank]
        self.inverse = np.zeros((problem.size, problem.size))
        self.inverse[np.ix_(free, free)] = vectors[:, curved] / values[curved] @ vectors[:, curved].T
        self.inverse *= np.outer(self.units, self.units)

        series = self._measured()
        error = series.error + quadratic_error  # whose rounding is that of like sums
        third, fourth = (basis.of_degree(degree) for degree in (3, 4))
        cubic_error = np.linalg.norm(error[third]) + quadratic_error / RESOLUTION
        self.has_cubic = bool(np.abs(series.value[third]).max() > cubic_error)
        self.quartic = Series(series.value * (basis.exponents.sum(axis=1) == 4), basis)
        cubic_bound = np.linalg.norm(series.value[third]) + cubic_error
        self.quartic_error = float(np.linalg.norm(error[fourth]) + cubic_bound / RESOLUTION)

    def _kernel(self) -> tuple[Array, float]:
        """The moves u_i in the kernel of H with Σ λ_i u_i = 0, and how far the loss may curve along them."""
        split, measurement = self.split, self.split.measurement
        assert measurement.H is not None and measurement.signs.H is not None
        learn = measurement.incoming_learn
        units = self.units[split.incoming[0]][learn]
        H, error = (x[np.ix_(learn, learn)] * np.outer(units, units) for x in vars(measurement.H).values())
        values, vectors = np.linalg.eigh(H)
        null = np.argsort(np.abs(values))[: measurement.signs.H.count(0)]
        self.rank = len(values) - len(null)
        moves = np.kron(scipy.linalg.null_space(self.shares[None]), units[:, None] * vectors[:, null])
        kernel = np.zeros((split.problem.size, moves.shape[1]))
        kernel[split.incoming[:, learn].ravel()] = moves
        return kernel, np.abs(self.shares).max() * (np.abs(values[null]).max() + np.linalg.norm(error, 2))

    def _measured(self) -> Estimate:
        split, minimum = self.split, self.split.minimum

        def coefficients(problem: Problem, narrow: Array) -> Array:
            theta = split_unit(split.narrow.network, narrow, split.layer, split.unit, self.shares)
            low = monomials(self.basis.variables, 2)
            path = np.zeros((len(self.basis), len(theta)))
            path[0], path[low.of_degree(1)] = theta, self.kernel.T
            gradient: Any = problem.evaluate(Series(path[: len(low)], low), 1).gradient
            # The loss is stationary in these directions, so second order in them gives fourth order in it.
            path[low.of_degree(2)] = -gradient.coefficients[low.of_degree(2)] @ self.inverse
            loss: Any = problem.evaluate(Series(path, self.basis), 0).loss
            return loss.coefficients

        theta = split.theta(self.shares)
        by_rule = split.problem.estimate(theta, lambda problem: coefficients(problem, minimum.theta))
        moved = coefficients(split.problem, minimum.theta + minimum.displacements.sum(axis=0))
        return Estimate(by_rule.value, SAFETY * (by_rule.error + np.abs(moved - by_rule.value)))
