"""A problem as a minimizer sees it: points, their curvature, and a count of what these cost."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.curvature.preconditioners import Curvature
from symplateau.errors import LimitError, NonFiniteError
from symplateau.model import Data, Problem
from symplateau.model.backprop import Pass
from symplateau.model.diagonal import recursive_diagonal, squares_backward
from symplateau.model.hessian import multiplier
from symplateau.validation import Array

_LOSS_NOISE = 1e-13  # relative to the terms of the loss; a smaller change has too few correct digits


@dataclass
class Point:
    theta: Array
    loss: float
    gradient: Array
    noise: float  # of the loss
    problem: Problem  # the whole one, or a minibatch
    share: float  # of the samples
    states: list[Pass] | None  # the passes with second derivatives, once they are known

    def gain_to(self, other: "Point") -> float:
        """The fall of the loss. Where rounding hides it, the trapezoid rule on the gradients gives it."""
        gain = self.loss - other.loss
        if abs(gain) > self.noise:
            return gain
        return float((self.gradient + other.gradient) @ (self.theta - other.theta)) / 2


def _measured(states: Iterable[Pass], sizes: list[float]) -> Iterator[Pass]:
    """The passes. Each adds to `sizes` how far a relative change of its outputs' terms moves the loss."""
    for state in states:
        sizes.append(np.vdot(np.abs(state.deltas[-1]), np.abs(state.matrices[-1]) @ np.abs(state.inputs[-1])))
        yield state


class Objective:
    """`cost` is in gradient evaluations: a product counts two, a diagonal two, a minibatch its share.

    With a kinked activation, the Gauss-Newton matrix stands in for the Hessian.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.order = 2 if problem.smooth else 1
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
        data = self.problem.data
        return self._point(
            self.problem.with_data(Data(*data.draw(size, rng))), theta, size / len(data), False
        )

    def _point(self, problem: Problem, theta: Array, share: float, curved: bool) -> Point:
        self.gradients += 1
        self.cost += share
        if not np.isfinite(theta).all():
            raise NonFiniteError("θ is not finite.")
        states = self._passes(problem, theta) if curved else None
        sizes: list[float] = []
        loss, gradient = problem.summed(theta, _measured(states or problem.passes(theta, 1), sizes))
        return Point(theta, loss, gradient, _LOSS_NOISE * (abs(loss) + sum(sizes)), problem, share, states)

    def _passes(self, problem: Problem, theta: Array) -> list[Pass]:
        return list(problem.passes(theta, self.order, loss_order=2))

    def curvature(self, point: Point) -> Curvature:
        network, penalty = self.problem.network, self.problem.penalty

        def charged(compute: Callable[[list[Pass]], Array]) -> Array:
            self.cost += 2 * point.share
            point.states = point.states or self._passes(point.problem, point.theta)
            if not np.isfinite(result := compute(point.states)).all():
                raise NonFiniteError(
                    "The Hessian is not finite on the way. Rescale the data, or start elsewhere."
                )
            return result

        def product(direction: Array) -> Array:
            self.products += 1
            return charged(lambda states: multiplier(network, states, penalty, self.order, False)(direction))

        def diagonal() -> Array:
            return charged(
                lambda states: sum((recursive_diagonal(network, s, self.order) for s in states), penalty)
            )

        return Curvature(product, diagonal, point.loss)

    def gradient_scale(self, point: Point) -> Array:
        """How large each entry of the gradient would be if the samples' terms did not cancel.

        It has the units of that entry, so a test against it survives any rescaling of the data. The
        units of a layer share one scale, as that of a dying unit would vanish with its gradient.
        """
        problem, network = self.problem, self.problem.network
        backs, inputs = [0.0] * len(network.shapes), [np.zeros(columns) for _, columns in network.shapes]
        for state in point.states or problem.passes(point.theta, 1):
            top = self._squared_slopes(state) * state.weights
            for layer, squares in enumerate(squares_backward(network, state, top)):
                backs[layer] += squares.sum() / len(squares)
                inputs[layer] += state.inputs[layer] ** 2 @ state.weights
        for has_bias, squares in zip(network.biases[1:], inputs[1:], strict=True):
            squares[has_bias:] = squares[has_bias:].mean()
        return network.pack(
            [
                np.sqrt(back) * np.sqrt(squares) + penalty * np.abs(matrix).max()
                for back, squares, penalty, matrix in zip(
                    backs, inputs, network.unpack(problem.penalty), network.unpack(point.theta), strict=True
                )
            ]
        )

    def _squared_slopes(self, state: Pass) -> Array:
        """ℓ'² here and for constant outputs; the latter does not vanish when the fit is exact."""

        def squared(outputs: Array) -> Array:
            slope: Any = self.problem.loss_function.evaluate(outputs, state.targets, 1).slope
            return np.nan_to_num(slope**2, posinf=0)

        mean = np.broadcast_to(state.outputs.mean(axis=1, keepdims=True), state.outputs.shape)
        # Constant targets leave only the last term, which then sets a tolerance near their rounding.
        return squared(state.outputs) + squared(mean) + 1e-12 * squared(np.zeros_like(mean))
