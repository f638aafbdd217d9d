"""The Hessian's zero eigenvalues on the singular line, counted in mpmath."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import mpmath
import numpy as np

from symplateau import validation
from symplateau.errors import ConvergenceError
from symplateau.model.backprop import Block, backpropagate
from symplateau.model.hessian import dense_hessian
from symplateau.plateau.shares import split_unit
from symplateau.series.domains import Multiprecision
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.plateau.line import Plateau

MAX_DIGITS = 1_000
MAX_PARAMETERS = 100
MAX_WORK = 3e7  # samples times parameters squared: a few minutes
_GUARD = 15


@dataclass(frozen=True, repr=False)
class Nullity:
    """`count` of the `eigenvalues` (mpmath numbers, by size) lie below `threshold`; `int()` gives it."""

    count: int
    eigenvalues: tuple[Any, ...]
    threshold: Any
    digits: int

    def __int__(self) -> int:
        return self.count

    @property
    def largest_zero(self) -> Any:
        return abs(self.eigenvalues[self.count - 1])

    @property
    def smallest_nonzero(self) -> Any:
        return abs(self.eigenvalues[self.count])

    @property
    def gap(self) -> Any:
        """The ratio of the smallest other eigenvalue to the largest zero one."""
        return self.smallest_nonzero / self.largest_zero if self.largest_zero else mpmath.inf

    def __repr__(self) -> str:
        return (
            f"Nullity({self.count} at {self.digits} digits: zero eigenvalues below "
            f"{mpmath.nstr(self.threshold, 1)}, the others from {mpmath.nstr(self.smallest_nonzero, 3)})"
        )


def nullity(plateau: "Plateau", lam: Fraction, digits: int) -> Nullity:
    """See `Plateau.nullity`."""
    digits = validation.integer(digits, "digits", least=15)
    narrow, wide, minimum = plateau.narrow, plateau.problem, plateau.minimum
    samples = narrow.samples(minimum.theta)
    advice = "Use fewer samples or units, or `extreme_eigenpairs` in float64."
    validation.within_limit(wide.size, MAX_PARAMETERS, "parameters in mpmath", advice)
    validation.within_limit(len(samples) * wide.size**2, MAX_WORK, "products in mpmath", advice)

    # A true eigenvalue shrinks with λ(1-λ) and with the parameters' units; neither may pass for zero.
    product = abs(lam * (1 - lam)) or Fraction(1)
    spread = abs(math.log10(product.numerator) - math.log10(product.denominator))
    depth = digits + math.ceil(spread + 2 * math.log10(minimum.units.max() / minimum.units.min()))
    validation.within_limit(depth, MAX_DIGITS, "digits", "Lower `digits`, or move λ away from the end.")

    domain = Multiprecision(depth, _GUARD)
    mp, _exact = domain.context, domain.from_floats
    inputs = _exact(samples.inputs)
    block = inputs.T, samples.exact_targets(inputs, domain).T, _exact(samples.weights * narrow.scale)
    theta = _refine(plateau, block, domain, depth + _GUARD // 2)
    theta = split_unit(narrow.network, theta, plateau.layer, plateau.unit, mp.fdiv(*lam.as_integer_ratio()))
    hessian = dense_hessian(
        wide.network, [backpropagate(wide.network, wide.loss_function, theta, block, 2, domain=domain)]
    )
    values = sorted(mp.eigsy(mp.matrix(hessian.tolist()), eigvals_only=True), key=abs)
    threshold = abs(values[-1]) * mp.mpf(10) ** -depth
    count = sum(abs(value) < threshold for value in values)
    if count == 0:
        raise ConvergenceError("Not even the line's own direction came out flat. Raise `digits`.")
    return Nullity(count, tuple(values), threshold, digits)


def _refine(plateau: "Plateau", block: Block, domain: Multiprecision, digits: int) -> Array:
    """The minimizer to `digits`. Each step with the float64 Hessian gains about as many as a float has."""
    narrow, minimum = plateau.narrow, plateau.minimum
    _exact = domain.from_floats
    theta, last = _exact(minimum.theta), mpmath.inf
    while last > domain.context.mpf(10) ** -digits:
        gradient = narrow.network.pack(
            backpropagate(narrow.network, narrow.loss_function, theta, block, 1, domain=domain).gradient()
        )
        size = np.abs(gradient).max() or 1  # far below float64's range, at many digits
        step = _exact(minimum.newton_step((gradient / size).astype(float))) * size
        theta, length = theta + step, np.abs(step / minimum.units).max()
        if length > last / 2:
            raise ConvergenceError("The minimizer is too ill-conditioned to refine. Standardize the inputs.")
        last = length
    return theta
