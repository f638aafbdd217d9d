"""An objective some of whose parameters copy others, as those of merged units do."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from symplateau import validation
from symplateau.estimate import Estimate
from symplateau.model.protocols import Objective, Rounding
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.curvature import SymmetricOperator


class Tied(Objective):
    """`whole` on the subspace where θ[i] = θ[source[i]].

    θ keeps its length. A parameter that copies another counts as frozen and its entry is ignored, so
    take `expand(θ)` back to `whole`.

    Parameters
    ----------
    whole : Objective
    source : ndarray of int, (size,)
        For each parameter, the one that it copies; that one copies itself.
    held : ndarray of bool, (size,)
        More parameters to freeze.
    """

    def __init__(self, whole: Objective, source: Array, held: Array) -> None:
        self.whole, self.size = whole, whole.size
        self._copies = np.flatnonzero(source != np.arange(self.size))
        self._originals = source[self._copies]
        self.frozen = whole.frozen | held
        self.frozen[self._copies] = True
        self.penalty = self.gather(np.array(whole.penalty)) if whole.penalty.any() else whole.penalty

    def expand(self, theta: Any) -> Array:
        """θ, or each column of an array (size, k), with the copies filled in."""
        expanded = np.array(theta, float)
        expanded[self._copies] = expanded[self._originals]
        return expanded

    def gather(self, values: Array) -> Array:
        """The transpose of `expand`, in place, with 0 for what is frozen."""
        np.add.at(values, self._originals, values[self._copies])
        values[self.frozen] = 0
        return values

    @property
    def smooth(self) -> bool:
        return self.whole.smooth

    @property
    def work(self) -> float:
        return self.whole.work

    @property
    def free(self) -> Array:
        free = self.whole.free
        return free[~self.frozen[free]]

    def loss(self, theta: Any) -> float:
        return self.whole.loss(self.expand(theta))

    def loss_and_gradient(self, theta: Any) -> tuple[float, Array]:
        loss, gradient = self.whole.loss_and_gradient(self.expand(theta))
        return loss, self.gather(gradient)

    def hessian_operator(self, theta: Any) -> "SymmetricOperator":
        from symplateau.curvature import SymmetricOperator  # SciPy's solvers are slow to import

        operator = self.whole.hessian_operator(self.expand(theta))

        def multiply(columns: Array) -> Array:
            return self.gather(operator @ self.expand((columns.T * ~self.frozen).T))

        return SymmetricOperator(self.size, multiply, operator.rounding)

    def hessian(self, theta: Any) -> Array:
        hessian = self.whole.hessian(self.expand(validation.vector(theta, self.size, "theta")))
        return self.gather(self.gather(hessian).T)

    def natural_units(self, theta: Array) -> Array:
        return self.whole.natural_units(self.expand(theta))

    def rounding(self, theta: Array) -> Rounding:
        loss, gradient = self.whole.rounding(self.expand(theta))
        return Rounding(loss, self.gather(np.array(gradient)))

    def gradient_scale(self, theta: Array) -> Array:
        scale = np.array(self.whole.gradient_scale(self.expand(theta)))
        np.add.at(scale, self._originals, scale[self._copies])
        return scale

    def estimate(self, theta: Array, statistic: Callable[[Any], Any]) -> Estimate:
        source = self.expand(np.arange(self.size)).astype(int)
        return self.whole.estimate(
            self.expand(theta), lambda whole: statistic(Tied(whole, source, self.frozen))
        )

    def fits_exactly(self, theta: Array) -> bool:
        return self.whole.fits_exactly(self.expand(theta))
