"""The loss of a network on data, with its derivatives."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError, NonFiniteError
from symplateau.estimate import Estimate
from symplateau.model.backprop import Pass, backpropagate, blocks
from symplateau.model.data import Data
from symplateau.model.functions import Loss
from symplateau.model.hessian import dense_hessian, hessian_times
from symplateau.model.network import Network
from symplateau.model.resolution import steepness
from symplateau.validation import Array


class Problem:
    """L(θ) = scale · E ℓ(f(x; θ), target) + Σ penalty_i θ_i² / 2.

    `loss` is "squared" (|output - target|²/2), "binary_cross_entropy" or "softmax_cross_entropy" (on
    logits), "poisson" (on log rates), or a sympy.Lambda((output, target), ...) summed over outputs.
    `penalty` is one number, or one for each parameter.
    """

    def __init__(
        self, network: Network, data: Data, loss: Any = "squared", *, scale: float = 1.0, penalty: Any = 0.0
    ) -> None:
        self.network = validation.instance(network, Network, "network")
        self.loss_function = Loss.of(loss)
        self.data = _matched(network, validation.instance(data, Data, "data"), self.loss_function)
        self.scale = validation.positive(scale, "scale")
        self.size = network.size
        penalty = validation.real_array(penalty, "penalty")
        if penalty.shape not in ((), (self.size,)) or penalty.min() < 0:
            raise InputError(f"`penalty` must be one non-negative number, or {self.size} of them.")
        self.penalty: Array = np.broadcast_to(penalty.copy(), self.size)

    def __repr__(self) -> str:
        return f"Problem({self.network!r}, {self.data!r}, loss={self.loss_function.name!r})"

    @property
    def smooth(self) -> bool:
        """Whether the loss has a Hessian: neither ℓ nor any activation has a kink."""
        return all(function.smooth for function in (*self.network.activations, self.loss_function))

    def with_data(self, data: Data) -> "Problem":
        """The same objective on other data."""
        return Problem(self.network, data, self.loss_function, scale=self.scale, penalty=self.penalty)

    def samples(self, theta: Array) -> Data:
        """The samples that are summed at θ: `data`, or a finer quadrature if the network is steep."""
        return self.data.resolving(functools.partial(steepness, self.network, self.loss_function, theta))

    def passes(self, theta: Array, order: int) -> Iterator[Pass]:
        """Backpropagation over each block of samples. The penalty is not part of it."""
        for block in blocks(self.network, self.samples(theta), self.scale):
            yield backpropagate(self.network, self.loss_function, theta, block, order)

    @np.errstate(all="ignore")
    def loss(self, theta: Any) -> float:
        theta = self._parameters(theta)
        value = sum(state.value() for state in self.passes(theta, 0)) + self.penalty * theta @ theta / 2
        return float(_finite(value, "loss"))

    def estimate_loss(self, theta: Any) -> Estimate:
        """The loss with the error of its quadrature or quasi-Monte Carlo sum."""
        samples = self.samples(self._parameters(theta))
        return samples.estimate(lambda data: self.with_data(data).loss(theta))

    def gradient(self, theta: Any) -> Array:
        return self.loss_and_gradient(theta)[1]

    @np.errstate(all="ignore")
    def loss_and_gradient(self, theta: Any) -> tuple[float, Array]:
        theta = self._parameters(theta)
        gradient = self.penalty * theta
        value = gradient @ theta / 2
        for state in self.passes(theta, 1):
            value += state.value()
            gradient += self.network.pack(state.gradient())
        return float(_finite(value, "loss")), _finite(gradient, "gradient")

    @np.errstate(all="ignore")
    def hessian(self, theta: Any) -> Array:
        """The dense Hessian."""
        validation.within_limit(
            self.size, validation.MAX_DENSE, "rows in a dense matrix", "Use hessian_operator."
        )
        hessian = dense_hessian(self.network, self.passes(self._parameters(theta), 2))
        return _finite(hessian + np.diag(self.penalty), "Hessian")

    def hessian_operator(self, theta: Any) -> Any:
        """The Hessian as a scipy.sparse.linalg.LinearOperator."""
        from scipy.sparse.linalg import LinearOperator

        states = list(self.passes(self._parameters(theta).copy(), 2))

        def times(columns: Array) -> Array:
            return (
                sum(hessian_times(self.network, s, columns.T) for s in states) + self.penalty * columns.T
            ).T

        return LinearOperator((self.size, self.size), times, times, times, float, times)

    def _parameters(self, theta: Any) -> Array:
        return validation.vector(theta, self.size, "theta")


def _finite(value: Any, what: str) -> Any:
    if not np.isfinite(value).all():
        raise NonFiniteError(
            f"The {what} is not finite at this θ: something overflowed, or left the domain of the "
            "activation or the loss. Try smaller weights, or rescale the data."
        )
    return value


def _matched(network: Network, data: Data, loss: Loss) -> Data:
    """The data, checked against the network, with class numbers turned into rows of a softmax."""
    inputs, outputs, targets = network.sizes[0], network.sizes[-1], data.targets
    if not loss.separable and outputs == 1:
        raise InputError("Softmax needs two or more outputs. For one, use binary_cross_entropy.")
    if not loss.separable and targets.shape[1] == 1:
        if not np.isin(targets, np.arange(outputs)).all():
            raise InputError(f"Class numbers must be integers from 0 to {outputs - 1}.")
        data = Data(data.inputs, targets == np.arange(outputs), data.weights)
    if (data.inputs.shape[1], data.targets.shape[1]) != (inputs, outputs):
        raise InputError(
            f"The network maps {inputs} inputs to {outputs} outputs, but the data have "
            f"{data.inputs.shape[1]} input and {data.targets.shape[1]} target columns."
        )
    loss.check_targets(data.targets)
    return data
