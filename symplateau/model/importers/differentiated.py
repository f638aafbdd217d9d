"""What the objectives of PyTorch and JAX share: scales and rounding, measured where nothing is known."""

import contextlib
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from symplateau import validation
from symplateau.errors import NonFiniteError
from symplateau.estimate import random_signs
from symplateau.model.protocols import ROUNDINGS, Objective, Rounding, finite
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.curvature import SymmetricOperator

_NEARBY = 0.05  # of a tensor's size, or of a natural step: far above rounding, but still local


class Differentiated(Objective):
    """An objective that a library differentiates, with the relative precision `eps`."""

    eps: float

    @abstractmethod
    def _evaluate(self, theta: Array, differentiate: bool) -> tuple[float, Any]:
        """The loss without its penalty, and its gradient if asked for."""

    @abstractmethod
    def _multiplier(self, theta: Array) -> Callable[[Array], Array]:
        """The product of that loss's Hessian with one vector."""

    @abstractmethod
    def parts(self, vector: Array) -> Iterator[Array]:
        """Views of a vector of the length of θ, one for each of the model's tensors."""

    def _checked(self, theta: Any) -> Array:
        return validation.vector(theta, self.size, "theta")

    @np.errstate(all="ignore")
    def loss(self, theta: Any) -> float:
        theta = self._checked(theta)
        penalty = self.penalty * theta @ theta / 2 if self.penalty.any() else 0.0
        return float(finite(self._evaluate(theta, False)[0] + penalty, "loss"))

    @np.errstate(all="ignore")
    def loss_and_gradient(self, theta: Any) -> tuple[float, Array]:
        theta = self._checked(theta)
        loss, gradient = self._evaluate(theta, True)
        if self.penalty.any():
            pull = self.penalty * theta
            loss, gradient = loss + pull @ theta / 2, gradient + pull
        return float(finite(loss, "loss")), finite(gradient, "gradient")

    def hessian_operator(self, theta: Any, *, compiled: bool = True) -> "SymmetricOperator":
        """The Hessian, with products by automatic differentiation. At a kink it is that of one side.

        Parameters
        ----------
        theta : array_like, (size,)
        compiled : bool
            As for a `Problem`; it makes no difference here.

        Returns
        -------
        scipy.sparse.linalg.LinearOperator
            It multiplies vectors (size,) or blocks (size, k).
        """
        return self._operator(self._multiplier(self._checked(theta)))

    def _operator(self, product: Callable[[Array], Array]) -> "SymmetricOperator":
        from symplateau.curvature import SymmetricOperator  # SciPy's solvers are slow to import

        penalized = self.penalty.any()

        def multiply(x: Array) -> Array:
            if x.ndim == 2:
                return np.column_stack([multiply(column) for column in x.T])
            # A power of two keeps any vector within the range of the model's precision, and is exact.
            scale = math.ldexp(1.0, math.frexp(np.abs(x).max())[1] - 1)
            image = product(x / scale) * scale
            return image + self.penalty * x if penalized else image

        return SymmetricOperator(self.size, multiply, self.eps)

    def finite_difference_product(self, theta: Any, direction: Any, step: float | None = None) -> Array:
        """As for any `Objective`, with a default step that suits the model's precision."""
        if step is None:
            length = np.linalg.norm(validation.vector(direction, self.size, "direction")) or 1.0
            step = float(np.sqrt(self.eps) * (1 + np.linalg.norm(self._checked(theta))) / length)
        return super().finite_difference_product(theta, direction, step)

    def nearby(self, theta: Array) -> Array:
        """A point near θ with nothing special about it, such as weights of 0 or an exact fit."""
        noise = np.random.default_rng(0).standard_normal(self.size)
        for part, values in zip(self.parts(noise), self.parts(theta), strict=True):
            part *= _NEARBY * (np.sqrt(np.mean(values**2)) or 1.0)
        return theta + noise

    def natural_units(self, theta: Array) -> Array:
        """Where the inputs of a tensor are not known, its own size serves, and no less than 1."""
        units = np.ones(self.size)
        for part, values in zip(self.parts(units), self.parts(theta), strict=True):
            part[...] = max(1.0, np.sqrt(np.mean(values**2)))
        return units

    def gradient_scale(self, theta: Array) -> Array:
        """The size of the gradient here, and of its change over a random natural step."""
        return self._scale(theta, self.gradient(theta), self.natural_units(theta))

    def _scale(self, theta: Array, gradient: Array, units: Array) -> Array:
        step = units * (random_signs(self.size) * ~self.frozen)
        for part in self.parts(step):
            part *= _NEARBY / np.sqrt(part[0].size if part.ndim else 1)  # the terms of a row add up
        with contextlib.suppress(NonFiniteError):  # the step may leave the loss's domain
            change = self.gradient(np.add(theta, step, out=step))
            change -= gradient
            return self._evened(units, (gradient, 1.0), (change, 1 / _NEARBY))
        return self._evened(units, (gradient, 1.0))

    def _rounded_afresh(self, theta: Array) -> list[Array]:
        """θ with its last digits changed at random, so that every operation rounds in another way."""
        noise = self.eps * theta * random_signs(self.size)
        return [theta + noise, theta - noise]

    def loss_rounding(self, theta: Array) -> float:
        """`rounding(theta).loss`, at a third of the cost."""
        others = map(self.loss, self._rounded_afresh(theta))
        return self._loss_error(theta, *self.loss_and_gradient(theta), others)

    def _loss_error(self, theta: Array, loss: float, gradient: Array, others: Iterable[float]) -> float:
        least = self.eps * (abs(loss) + np.linalg.norm(theta * gradient))
        return float(ROUNDINGS * (least + sum(abs(other - loss) for other in others)))

    def rounding(self, theta: Array) -> Rounding:
        """Measured, by the change of the loss and the gradient when they are rounded afresh."""
        loss, gradient = self.loss_and_gradient(theta)
        losses, gradients = zip(*map(self.loss_and_gradient, self._rounded_afresh(theta)), strict=True)
        change = np.abs(gradients[0] - gradient) + np.abs(gradients[1] - gradient)
        units = self.natural_units(theta)
        change += self._evened(units, (change, 1.0), (self._scale(theta, gradient, units), self.eps))
        return Rounding(self._loss_error(theta, loss, gradient, losses), ROUNDINGS * change * ~self.frozen)

    def _evened(self, units: Array, *terms: tuple[Array, float]) -> Array:
        """Σ factor · a gradient's root mean square over each tensor, as one random entry may be 0."""
        sizes, factors = np.empty(self.size), [factor for _, factor in terms]
        for size, unit, *parts in zip(*map(self.parts, (sizes, units, *(g for g, _ in terms))), strict=True):
            norms = [np.linalg.norm(part * unit) for part in parts]
            np.divide(np.dot(factors, norms) / np.sqrt(unit.size), unit, out=size)
        return sizes
