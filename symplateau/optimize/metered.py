"""An objective as a minimizer sees it: points, their curvature, and a count of what these cost."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.curvature import SymmetricOperator
from symplateau.curvature.preconditioners import Curvature
from symplateau.errors import LimitError, NonFiniteError
from symplateau.estimate import Estimate
from symplateau.model.protocols import Expansion, InputLayer, Objective, Rounding, UnitLayer, finite
from symplateau.validation import Array

_CLEAR_CHANGE = 1e-3  # of the loss: far above its rounding even in float32, so that need not be worked out
_ROUNDINGS_NEEDED = 50  # that a change of the loss must exceed, to be good to a few percent


def largest(vector: Array) -> float:
    """The largest absolute entry, or NaN if there is one. On short vectors this is quicker than `max`."""
    sizes = np.abs(vector)
    return float(sizes[sizes.argmax()])


@dataclass
class Meter:
    """Work done so far. `cost` is in gradient evaluations: a Hessian product or diagonal counts two."""

    cost: float = 0.0
    gradients: int = 0
    products: int = 0


@dataclass(slots=True)
class Point:
    """A θ with its loss and gradient, on all the samples or on a minibatch."""

    theta: Array
    loss: float
    gradient: Array
    expansion: Expansion | None = None  # once the curvature is known
    batch: "Metered | None" = None
    remaining: float = math.inf  # natural units to the minimizer, if the method has an estimate


class Metered(Objective):
    """An objective that adds each evaluation to `meter`, which several may share.

    Parameters
    ----------
    objective : Objective
    meter : Meter, optional
    share : float
        The cost of one gradient, if that is not 1: a minibatch's share of the samples.
    """

    def __init__(self, objective: Objective, meter: Meter | None = None, share: float = 1.0) -> None:
        self.objective, self.meter, self.share = objective, meter or Meter(), share
        self.size, self.penalty, self.frozen = objective.size, objective.penalty, objective.frozen
        self._noise, self._noise_measured_at = 0.0, math.nan

    @property
    def smooth(self) -> bool:
        return self.objective.smooth

    @property
    def work(self) -> float:
        return self.objective.work

    @property
    def layers(self) -> Sequence[UnitLayer]:
        return self.objective.layers

    @property
    def input_layer(self) -> InputLayer | None:
        return self.objective.input_layer

    @property
    def free(self) -> Array:
        return self.objective.free

    def natural_units(self, theta: Array) -> Array:
        return self.objective.natural_units(theta)

    def rounding(self, theta: Array) -> Rounding:
        return self.objective.rounding(theta)

    def gradient_scale(self, theta: Array) -> Array:
        return self.objective.gradient_scale(theta)

    def fits_exactly(self, theta: Array) -> bool:
        return self.objective.fits_exactly(theta)

    def estimate(self, theta: Array, statistic: Callable[[Any], Any]) -> Estimate:
        return self.objective.estimate(theta, statistic)

    def loss(self, theta: Any) -> float:
        self.meter.cost += self.share
        return self.objective.loss(theta)

    def loss_and_gradient(self, theta: Any) -> tuple[float, Array]:
        self.meter.cost += self.share
        self.meter.gradients += 1
        return self.objective.loss_and_gradient(theta)

    def expansion(self, theta: Array) -> Expansion:
        self.meter.cost += self.share
        self.meter.gradients += 1
        return self.objective.expansion(theta)

    def hessian_operator(self, theta: Any) -> SymmetricOperator:
        operator = self.objective.hessian_operator(theta)
        return SymmetricOperator(self.size, lambda x: self._product(operator.dot, x), operator.rounding)

    def _product(self, multiply: Callable[[Array], Array], columns: Array) -> Array:
        count = columns.size // self.size
        self.meter.cost += 2 * count * self.share
        self.meter.products += count
        return multiply(columns)

    @property
    def hessian_cost(self) -> float:
        """With one hidden layer the dense Hessian takes size² products a sample, and a gradient 2 size."""
        return self.size * self.share * (0.5 if len(self.layers) <= 1 else 2)

    def hessian(self, theta: Any) -> Array:
        self.meter.cost += self.hessian_cost
        return self.objective.hessian(theta)

    def minibatch(self, size: int, rng: np.random.Generator) -> tuple["Metered", float]:
        batch, share = self.objective.minibatch(size, rng)
        return Metered(batch, self.meter, share), share

    def trial_loss(self, theta: Array) -> float:
        """The loss, or inf where a step went too far to evaluate it."""
        try:
            return self.loss(theta)
        except (NonFiniteError, LimitError):
            return math.inf

    def at(self, theta: Array, curved: bool = False) -> Point:
        """The point θ. If its curvature will be needed, `curved` saves a second pass."""
        if not curved:
            return Point(theta, *self.loss_and_gradient(theta))
        expansion = self.expansion(finite(theta, "step"))
        return Point(theta, expansion.loss, expansion.gradient, expansion)

    def trial(self, theta: Array, curved: bool = False) -> Point | None:
        """The point θ, or None where a step went too far to evaluate it."""
        try:
            return self.at(theta, curved)
        except (NonFiniteError, LimitError):
            return None

    def curvature(self, point: Point) -> Curvature:
        """The Hessian at a point, or with a kink its stand-in. Only what is used is paid for."""

        def expansion() -> Expansion:
            point.expansion = point.expansion or self.objective.expansion(point.theta)
            return point.expansion

        def diagonal() -> Array:
            self.meter.cost += 2 * self.share
            return finite(expansion().diagonal(), "Hessian")

        def product(direction: Array) -> Array:
            return finite(self._product(expansion().product, direction), "Hessian")

        return Curvature(product, diagonal, point.loss, point.theta)

    def gain(self, point: Point, trial: Point | None) -> float:
        """The fall of the loss. Where rounding hides it, the trapezoid rule on the gradients gives it."""
        if trial is None:
            return -math.inf
        gain, size = point.loss - trial.loss, abs(point.loss)
        if abs(gain) > _CLEAR_CHANGE * size:
            return gain
        if not size / 2 <= self._noise_measured_at <= 2 * size:
            self._noise, self._noise_measured_at = self.rounding(point.theta).loss, size
        if abs(gain) > _ROUNDINGS_NEEDED * self._noise:
            return gain
        return float((point.gradient + trial.gradient) @ (point.theta - trial.theta)) / 2
