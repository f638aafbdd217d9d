"""How low a loss could be, so that a gain can be called large or small whatever the units."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr

from symplateau.model import Loss, Problem
from symplateau.validation import EPS, Array

_SEARCH_STEPS = 120


@dataclass(frozen=True)
class Levels:
    loss: float
    penalty: float  # its part of `loss`
    floor: float  # with the best output for each sample by itself
    span: float  # from the floor to the loss of a constant output

    @staticmethod
    @np.errstate(all="ignore")
    def at(problem: Problem, theta: Array) -> "Levels":
        data, function = problem.samples(theta), problem.loss_function
        weights, targets = problem.scale * data.weights, data.targets.T
        loss = problem.loss(theta)
        outputs = np.hstack([state.outputs for state in problem.passes(theta, 0)])
        mean = np.broadcast_to((outputs @ data.weights)[:, None], outputs.shape)
        floor = float(_least(function, outputs, targets) @ weights)
        constant = float(function.evaluate(mean, targets, 0).value @ weights)
        return Levels(loss, float(problem.penalty * theta @ theta / 2), floor, max(constant - floor, 0.0))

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
    """Each sample's least loss. A search that doubles a good step and turns a bad one serves any loss."""
    if not loss.separable:
        return entr(targets).sum(axis=0)
    if loss.source == "squared":
        return np.zeros(targets.shape[1])
    (best,), step = loss.jet(outputs, targets, 0), np.full(outputs.shape, np.abs(outputs).max() or 1.0)
    for _ in range(_SEARCH_STEPS):
        (values,) = loss.jet(outputs + step, targets, 0)
        better = values < best
        outputs, best = np.where(better, outputs + step, outputs), np.where(better, values, best)
        step *= np.where(better, 2, -0.5)
    return best.sum(axis=0)
