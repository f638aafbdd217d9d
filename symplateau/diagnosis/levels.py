"""How low a loss could be, so that a gain can be called large or small whatever the units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from symplateau.model import Loss, Problem
from symplateau.validation import EPS, Array

_SEARCH_STEPS = 120
_CONSTANT_TARGETS = 1e-14


@dataclass(frozen=True)
class Levels:
    loss: float
    penalty: float  # its part of `loss`
    floor: float  # with the best output for each sample by itself
    span: float  # from the floor to the loss of the best constant output; of zero, if that one fits

    @staticmethod
    @np.errstate(all="ignore")
    def at(problem: Problem, theta: Array) -> "Levels":
        data, function = problem.samples(theta), problem.loss_function
        weights, targets = problem.scale * data.weights, data.targets.T
        loss = problem.loss(theta)
        outputs = np.hstack([state.outputs for state in problem.passes(theta, 0)])
        floor = float(_least(function, outputs, targets) @ weights)
        span = problem.scale * _least_constant(function, targets, data.weights) - floor
        at_zero = float(function.evaluate(np.zeros_like(outputs), targets, 0).value @ weights) - floor
        if not span > _CONSTANT_TARGETS * at_zero:
            span = at_zero if np.isfinite(at_zero) else 0.0
        return Levels(loss, float(problem.penalty * theta @ theta / 2), floor, max(span, 0.0))

    @property
    def excess(self) -> float:
        return max(self.loss - self.floor, 0.0)

    @property
    def noise(self) -> float:
        """A change of the loss that rounding could explain."""
        return (
            64 * EPS * (abs(self.loss) + abs(self.floor) + np.sqrt(self.excess * self.span) + EPS * self.span)
        )


def _least(loss: Loss, outputs: Array, targets: Array) -> Array:
    """Each sample's least loss."""
    if not loss.separable:
        return entr(targets).sum(axis=0)
    if loss.source == "squared":
        return np.zeros(targets.shape[1])
    return _search(lambda trial: loss.jet(trial, targets, 0)[0], outputs).sum(axis=0)


def _least_constant(loss: Loss, targets: Array, weights: Array) -> float:
    """The least mean loss of an output that ignores the input."""
    means = (targets @ weights)[:, None]
    if not loss.separable:
        return float(entr(means).sum())

    def mean_loss(trial: Array) -> Array:
        return (loss.jet(np.broadcast_to(trial, targets.shape), targets, 0)[0] @ weights)[:, None]

    if loss.source == "squared":
        return float(mean_loss(means).sum())
    # The built-in losses read an output as a logarithm, for which the targets' mean is a poor start.
    return float(_search(mean_loss, np.zeros_like(means) if isinstance(loss.source, str) else means).sum())


def _search(function: Callable[[Array], Array], points: Array) -> Array:
    """The least value of each entry. Doubling a good step and turning a bad one serves any loss."""
    best, step = function(points), np.full(points.shape, np.abs(points).max() or 1.0)
    for _ in range(_SEARCH_STEPS):
        values = function(points + step)
        better = values < best
        points, best = np.where(better, points + step, points), np.where(better, values, best)
        step *= np.where(better, 2, -0.5)
    return best
