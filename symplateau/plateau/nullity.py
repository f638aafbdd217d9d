"""The Hessian's zero eigenvalues on the singular set, counted at many digits."""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
from flint import acb_mat, arb

from symplateau import validation
from symplateau.errors import AssumptionError, ConvergenceError, InputError, NonFiniteError
from symplateau.model import Problem
from symplateau.model.ball_sums import BallSums
from symplateau.model.data import GaussianData
from symplateau.plateau.instability import require_critical
from symplateau.plateau.measurement import SAFETY
from symplateau.plateau.shares import Shares, split_unit
from symplateau.plateau.split import SplitUnit, with_one_spare_input
from symplateau.series.balls import Balls, from_matrix, midpoints, to_matrix, upper_bound
from symplateau.series.domains import Multiprecision
from symplateau.validation import EPS, Array

MAX_DIGITS = 1_000
MAX_PARAMETERS = 100
MAX_WORK = 3e7  # samples times parameters squared: a minute or so
_GUARD = 15  # digits, for the rounding of long sums and the condition of the minimizer
_NEAR = 0.125  # in natural units: the first step of the refinement must be shorter
_CONTRACTION = 0.8  # a step of the refinement that shrinks less than this has stalled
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
    # A large share s makes the largest eigenvalue grow as s², and with M ≠ 0 another one fall as 1/s².
    small = sorted(math.log10(s.denominator) - math.log10(abs(s.numerator)) for s in shares if 0 < abs(s) < 1)
    spread = math.ceil(sum(small[-2:]) + 2 * math.log10(units.max() / units.min()))
    spread += 2 * _cancelled_digits(shares)
    depth = digits + spread
    validation.within_limit(depth, MAX_DIGITS, "digits", "Lower `digits`, or give less extreme shares.")

    # The balls serve only as fast numbers of many digits: their radii are dropped.
    with Balls(depth + _GUARD + _cancelled_digits(shares)) as balls:
        # On any one set of nodes the theorem's zeros are exact, and the signs of H may vouch for the rest.
        values, error = _spectrum(split, shares, omitted, balls, on_balls=not wide.exact)
        sizes = [abs(value / values[-1]) for value in values]
        if not wide.exact and (expected or not any(s * 10**depth >= 1 and s <= error for s in sizes)):
            error = 0
        elif not wide.exact:  # an eigenvalue may be nothing but the error of the rule of integration
            values, error = _spectrum(split, shares, omitted, balls, rule_digits=depth + _GUARD // 2)
        if error:
            depth = min(depth, math.floor(-math.log10(error)))
        threshold = (abs(values[-1]) * arb(10) ** -depth).mid()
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


def _cancelled_digits(shares: Shares) -> int:
    """Large shares cancel in the network's output, and again in the narrower gradient."""
    return math.ceil(2 * math.log10(math.ceil(max(map(abs, shares)))))


# From θ and an order to the gradient, the Hessian, and the relative error of the rule of integration.
Evaluator = Callable[[Array, int], tuple[Array, Array, float]]


def _spectrum(
    split: SplitUnit,
    shares: Shares,
    omitted: int,
    balls: Balls,
    rule_digits: Any = None,
    on_balls: bool = False,
) -> tuple[list[Any], float]:
    """The eigenvalues by size, and their error from the rule of integration, relative to the last."""
    wide, found = split.problem, None
    if on_balls:
        with contextlib.suppress(AssumptionError, InputError):  # a function, or a branch, that balls lack
            found = _refined_hessian(split, shares, balls, _on_balls(split, balls), one_rule=True)
    if found is None:
        evaluate = functools.partial(
            _in_mpmath, wide, Multiprecision(balls.digits - _GUARD, _GUARD), rule_digits
        )
        found = _refined_hessian(split, shares, balls, evaluate, one_rule=False)
    hessian, error = found

    def eigenvalues(indices: Array) -> list[Any]:
        learn = indices[~wide.frozen[indices]]
        return _eigenvalues(hessian[learn[:, None], learn], balls.digits - _GUARD // 2) if len(learn) else []

    values = eigenvalues(np.arange(wide.size))
    if omitted:  # each omitted input repeats the block of the spare one
        values += omitted * eigenvalues(wide.layers[0].incoming[:, -1])
    return sorted(values, key=abs), SAFETY * float(error)


def _refined_hessian(
    split: SplitUnit, shares: Shares, balls: Balls, evaluate: Evaluator, one_rule: bool
) -> tuple[Array, float]:
    """The wider Hessian where the minimizer is right to all but half the guard digits, and its error.

    Each step with the Hessian in floats gains about as many digits as a float has. With `one_rule` for both
    orders, the pass that should be the last gives the Hessian too.
    """
    minimum, network = split.minimum, split.narrow.network
    tolerance = arb(10) ** (_GUARD // 2 + _cancelled_digits(shares) - balls.digits)
    # The wider θ is factors · θ[sources], so the chain rule gives the narrower gradient from the wider one.
    exact = [balls.fraction(*share.as_integer_ratio()) for share in shares]
    factors = split_unit(network, np.full(network.size, arb(1)), split.layer, split.unit, exact)
    sources = split_unit(network, np.arange(network.size), split.layer, split.unit, [1] * len(shares))
    theta, order, last = balls.from_floats(minimum.theta), 1, arb(_NEAR)
    while True:
        point = midpoints(factors * theta[sources])
        wide_gradient, hessian, error = evaluate(point, order)
        if split.narrow.exact and error >= EPS:  # a rule that runs only in floats cannot improve on theirs
            return evaluate(point, 2)[1], error + (minimum.error / minimum.units).max()
        gradient = np.zeros(network.size, object)
        np.add.at(gradient, sources, factors * wide_gradient)
        size, slopes = upper_bound(gradient[minimum.free]), np.zeros(network.size)
        if size > 0:  # it may be far below the range of floats
            slopes[minimum.free] = gradient[minimum.free] / size
        step = minimum.newton_step(slopes)
        if (length := size * np.abs(step / minimum.units).max()) <= tolerance:
            return (hessian, error) if order == 2 else evaluate(point, 2)[1:]
        if not length < _CONTRACTION * last:
            raise ConvergenceError("The minimizer is too ill-conditioned to refine. Standardize the inputs.")
        order = 2 if one_rule and length * length < tolerance * last else 1
        theta, last = midpoints(theta + balls.from_floats(step) * size), length


def _on_balls(split: SplitUnit, balls: Balls) -> Evaluator:
    wide, data, error = split.problem, split.problem.data, 0.0
    if isinstance(data, GaussianData):  # both networks compute one function, so one rule serves
        error = split.narrow.evaluate(split.minimum.theta, 0).error
        inputs, targets, weights = split.narrow.samples(split.minimum.theta).table(balls)
    else:
        inputs, targets = map(balls.from_floats, (data.inputs, data.targets))
        weights = BallSums.weights_of(data, balls)
    sums = BallSums(wide.network, wide.loss_function, inputs.T, targets.T, weights * arb(wide.scale), balls)
    penalty = balls.from_floats(wide.penalty)

    def evaluate(theta: Array, order: int) -> tuple[Array, Array, float]:
        _, gradient, hessian, *_ = sums(theta, order)
        if not arb(gradient.sum() + hessian.sum()).is_finite():
            raise NonFiniteError("A ball has left the domain of a function.")
        hessian[np.diag_indices(len(hessian))] += penalty[: len(hessian)]
        return midpoints(gradient + penalty * theta), hessian, error

    return evaluate


def _in_mpmath(
    problem: Problem, domain: Multiprecision, rule_digits: int | None, theta: Array, order: int
) -> tuple[Array, Array, float]:
    point = np.array([domain.context.mpf(_shared(ball)) for ball in theta])
    found = problem.evaluate(point, order, domain, rule_digits)
    return midpoints(found.gradient), midpoints(found.hessian) if order == 2 else theta[:0], found.error


def _eigenvalues(hessian: Array, digits: int) -> list[Any]:
    """By FLINT's QR iteration. That does not say whether it converged, so the residuals are checked."""
    matrix = acb_mat(to_matrix(hessian).mid())
    values, vectors = matrix.eig(right=True, algorithm="approx")
    columns = from_matrix(vectors)
    residuals = from_matrix(matrix * vectors) - columns * np.array(values, object)
    allowed = arb(10) ** -digits * upper_bound(hessian.flat)
    for residual, column in zip(np.abs(residuals).T, np.abs(columns).T, strict=True):
        if not upper_bound(residual) <= allowed * upper_bound(column):
            raise ConvergenceError("The eigenvalues did not converge. Try other `digits`.")
    return [value.real.mid() for value in values]


def _shared(ball: Any) -> Any:
    """The midpoint as an ordinary number of mpmath, with all its digits. Unlike a ball, it pickles."""
    return mpmath.mp.make_mpf(mpmath.libmp.from_man_exp(*map(int, ball.mid().man_exp())))
