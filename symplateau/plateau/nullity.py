"""The Hessian's zero eigenvalues on the singular set, counted at many digits."""

import math
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np

from symplateau import validation
from symplateau.errors import AssumptionError, ConvergenceError, InputError, NonFiniteError
from symplateau.model import Problem
from symplateau.plateau.instability import require_critical
from symplateau.plateau.measurement import SAFETY
from symplateau.plateau.shares import Shares, split_unit
from symplateau.plateau.split import SplitUnit, merged_penalty, with_one_spare_input
from symplateau.series.balls import Balls
from symplateau.series.domains import Multiprecision
from symplateau.validation import EPS, Array

MAX_DIGITS = 1_000
MAX_PARAMETERS = 100
MAX_WORK = 3e7  # samples times parameters squared: a minute or so
_GUARD = 15  # digits, for the rounding of long sums and the condition of the minimizer
_LEAST_DIGITS = 10  # a count that rests on fewer stands only if the signs of H give it too


@dataclass(frozen=True, repr=False)
class Nullity:
    """The spectrum of a Hessian; `int` of it is `count`.

    Attributes
    ----------
    count : int
        How many eigenvalues lie below `threshold`.
    eigenvalues : tuple of mpmath.mpf
        By size.
    threshold : mpmath.mpf
    digits : int
        To how many digits those are zero. Fewer than were asked for, if the data are known to fewer.
    """

    count: int
    eigenvalues: tuple[Any, ...]
    threshold: Any
    digits: int

    def __int__(self) -> int:
        return self.count

    @property
    def largest_zero(self) -> Any:
        """The size of the largest eigenvalue that counts as zero; 0 if there is none."""
        return abs(self.eigenvalues[self.count - 1]) if self.count else mpmath.mpf(0)

    @property
    def smallest_nonzero(self) -> Any:
        """The size of the smallest other eigenvalue."""
        return abs(self.eigenvalues[self.count])

    @property
    def gap(self) -> Any:
        """The ratio of `smallest_nonzero` to `largest_zero`."""
        return self.smallest_nonzero / self.largest_zero if self.largest_zero else mpmath.inf

    def __repr__(self) -> str:
        return (
            f"Nullity({self.count} at {self.digits} digits: zero eigenvalues below "
            f"{mpmath.nstr(self.threshold, 1)}, the others from {mpmath.nstr(self.smallest_nonzero, 3)})"
        )


def nullity(split: SplitUnit, shares: Shares, digits: int) -> Nullity:
    """See `Plateau.nullity`."""
    digits = validation.integer(digits, "digits", least=15)
    require_critical(split, shares, "The nullity")
    expected = split.measurement.count_directions(shares)
    large = split.problem.size > MAX_PARAMETERS
    reduction = with_one_spare_input(split.narrow, split.minimum.theta) if large else None
    split, omitted = split.restricted(reduction), reduction.lift.omitted if reduction else 0
    wide, units = split.problem, split.minimum.units
    advice = "Use fewer samples or units, or `extreme_eigenpairs` in float64."
    validation.within_limit(wide.size, MAX_PARAMETERS, "parameters at many digits", advice)
    if not wide.exact:
        work = len(split.narrow.samples(split.minimum.theta)) * wide.size**2
        validation.within_limit(work, MAX_WORK, "products at many digits", advice)

    # A true eigenvalue shrinks with the shares and with the parameters' units; neither may pass for zero.
    sizes = [abs(math.log10(abs(s.numerator)) - math.log10(s.denominator)) for s in shares if s]
    spread = math.ceil(sum(sorted(sizes)[-2:]) + 2 * math.log10(units.max() / units.min()))
    depth = digits + spread
    validation.within_limit(depth, MAX_DIGITS, "digits", "Lower `digits`, or move the shares away from 0.")

    # On any one set of nodes the theorem's zeros are exact, and the signs of H may vouch for the rest.
    values, error = _spectrum(split, shares, omitted, _Arithmetic(depth, on_balls=not wide.exact))
    sizes = [abs(value / values[-1]) for value in values]
    if not wide.exact and (expected or not any(size * 10**depth >= 1 and size <= error for size in sizes)):
        error = 0
    elif not wide.exact:  # an eigenvalue may be nothing but the error of the rule of integration
        values, error = _spectrum(split, shares, omitted, _Arithmetic(depth, depth + _GUARD // 2))
    if error:
        depth = min(depth, math.floor(-math.log10(error)))
    threshold = abs(values[-1]) / 10**depth
    count = sum(abs(value) < threshold for value in values)
    symmetries = np.count_nonzero(~split.narrow.frozen) - len(split.minimum.free)
    if depth - spread < _LEAST_DIGITS and not (expected and count == expected.flat + symmetries):
        raise ConvergenceError(
            f"The expectations are known to {error:.0e} of their size, which cannot tell a zero eigenvalue "
            "from a faint one. `classify` and `measurement` give what is known of H."
        )
    if expected and count < expected.flat and not split.measurement.exact_fit:
        raise ConvergenceError("Not even the directions along the line came out flat. Raise `digits`.")
    return Nullity(count, tuple(map(_shared, values)), _shared(threshold), depth - spread)


def _spectrum(
    split: SplitUnit, shares: Shares, omitted: int, arithmetic: "_Arithmetic"
) -> tuple[list[Any], float]:
    """The eigenvalues by size, and their error from the rule of integration, relative to the last."""
    narrow, wide, domain, mp = split.narrow, split.problem, arithmetic.domain, arithmetic.domain.context
    theta, tolerance = domain.from_floats(split.minimum.theta), mp.mpf(10) ** -(domain.digits + _GUARD // 2)
    # A rule for pairs that runs only in floats cannot improve on the minimizer that they found.
    in_floats = narrow.exact and arithmetic.derivative(narrow, theta, 1)[1] >= EPS
    if not in_floats:
        # The narrower problem's penalty is that of all the copies only to rounding.
        each = domain.from_floats(split.penalty_of_each)
        lost = merged_penalty(narrow.network, each, split.layer, split.unit, split.copies) - narrow.penalty
        theta = split.minimum.refined(
            lambda x: arithmetic.derivative(narrow, x, 1)[0] + lost * x, theta, tolerance
        )
    exact = [mp.fdiv(*share.as_integer_ratio()) for share in shares]
    hessian, error = arithmetic.derivative(
        wide, split_unit(narrow.network, theta, split.layer, split.unit, exact), 2
    )

    def eigenvalues(indices: Array) -> list[Any]:
        learn = indices[~wide.frozen[indices]]
        return list(mp.eigsy(mp.matrix(hessian[np.ix_(learn, learn)].tolist()), eigvals_only=True))

    values = eigenvalues(np.arange(wide.size))
    if omitted:  # each omitted input repeats the block of the spare one
        values += omitted * eigenvalues(wide.layers[0].incoming[:, -1])
    error += in_floats * (split.minimum.error / split.minimum.units).max()
    return sorted(values, key=abs), SAFETY * error


def _shared(number: Any) -> Any:
    """A number of a private context as an ordinary one with the same digits, which pickles."""
    return mpmath.mp.make_mpf(number._mpf_)


class _Arithmetic:
    """Derivatives in mpmath's numbers. Long sums can be the midpoints of balls, which are far faster."""

    def __init__(self, digits: int, rule_digits: int | None = None, on_balls: bool = False) -> None:
        self.domain, self.rule_digits = Multiprecision(digits, _GUARD), rule_digits
        self.balls = Balls(digits + _GUARD) if on_balls else None

    def derivative(self, problem: Problem, theta: Array, order: int) -> tuple[Array, float]:
        """The gradient (order 1) or the Hessian (2), and the relative error of the rule of integration."""
        if self.balls:
            try:
                with self.balls as balls:
                    point = np.frompyfunc(balls.element, 1, 1)(theta)
                    found = problem.evaluate(point, order, balls)
                    return np.frompyfunc(self._midpoint, 1, 1)(found[order]), found.error
            except (AssumptionError, InputError):  # a function, or a branch, that balls do not have
                self.balls = None
        found = problem.evaluate(theta, order, self.domain, self.rule_digits)
        return np.asarray(found[order]), found.error

    def _midpoint(self, number: Any) -> Any:
        assert self.balls is not None
        ball = self.balls.element(number)
        if not ball.is_finite():
            raise NonFiniteError("A ball has left the domain of a function.")
        return self.domain.context.mpf(tuple(map(int, ball.mid().man_exp())))
