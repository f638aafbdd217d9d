"""A problem as a minimizer sees it: points, their curvature, and a count of what these cost."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from symplateau import model
from symplateau.curvature.preconditioners import Curvature
from symplateau.errors import LimitError, NonFiniteError
from symplateau.model.protocols import Expansion
from symplateau.validation import Array

_CLEAR_CHANGE = 1e-6  # of the loss; for a smaller one its rounding is worked out
_DIGITS_NEEDED = 50  # roundings that a change of the loss must exceed, to be good to a few percent


@dataclass
class Point:
    theta: Array
    loss: float
    gradient: Array
    problem: model.Objective  # the whole one, or a minibatch
    share: float  # of the samples
    expansion: Expansion | None  # once the curvature is known

    def gain_to(self, other: "Point") -> float:
        """The fall of the loss. Where rounding hides it, the trapezoid rule on the gradients gives it."""
        gain = self.loss - other.loss
        if abs(gain) > _CLEAR_CHANGE * abs(self.loss) or abs(gain) > self.noise:
            return gain
        return float((self.gradient + other.gradient) @ (self.theta - other.theta)) / 2

    @property
    def noise(self) -> float:
        return _DIGITS_NEEDED * self.problem.rounding(self.theta).loss


class Objective:
    """`cost` is in gradient evaluations: a product counts two, a diagonal two, a minibatch its share.

    With a kinked activation, the Gauss-Newton matrix stands in for the Hessian.
    """

    def __init__(self, problem: model.Objective) -> None:
        self.problem = problem
        self.gradients = self.products = 0
        self.cost = 0.0

    def at(self, theta: Array, curved: bool = False) -> Point:
        """The point θ. If its curvature will be needed, `curved` saves a second pass."""
        return self._point(self.problem, theta, 1.0, curved)

    def trial(self, theta: Array, curved: bool = False) -> Point | None:
        """The point θ, or None if a step there is too long to evaluate."""
        try:
            return self.at(theta, curved)
        except (NonFiniteError, LimitError):
            return None

    def batch(self, theta: Array, size: int, rng: np.random.Generator) -> Point:
        problem, share = self.problem.minibatch(size, rng)
        return self._point(problem, theta, share, False)

    def _point(self, problem: model.Objective, theta: Array, share: float, curved: bool) -> Point:
        self.gradients += 1
        self.cost += share
        if not np.isfinite(theta).all():
            raise NonFiniteError("θ is not finite.")
        expansion = problem.expansion(theta) if curved else None
        loss, gradient = expansion[:2] if expansion else problem.loss_and_gradient(theta)
        return Point(theta, loss, gradient, problem, share, expansion)

    def curvature(self, point: Point) -> Curvature:
        def charged(compute: Callable[[Expansion], Array]) -> Array:
            self.cost += 2 * point.share
            point.expansion = point.expansion or point.problem.expansion(point.theta)
            if not np.isfinite(result := compute(point.expansion)).all():
                raise NonFiniteError(
                    "The Hessian is not finite on the way. Rescale the data, or start elsewhere."
                )
            return result

        def product(direction: Array) -> Array:
            self.products += 1
            return charged(lambda expansion: expansion.product(direction))

        return Curvature(product, lambda: charged(lambda expansion: expansion.diagonal()), point.loss)

    def gradient_scale(self, point: Point) -> Array:
        return self.problem.gradient_scale(point.theta)
