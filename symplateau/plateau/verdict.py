"""Split a hidden unit in two, and judge the points of the line that this makes."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import kernels, validation
from symplateau.model import Problem
from symplateau.model.backprop import Pass
from symplateau.plateau.rule import Verdict as Verdict
from symplateau.plateau.shares import exact_shares
from symplateau.plateau.shares import split_unit as split_unit
from symplateau.validation import Array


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
        share, signs = exact_shares(lam)[0], self.signs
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
