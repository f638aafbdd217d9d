"""The loss of a network on data, with its derivatives."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError, NonFiniteError
from symplateau.estimate import Estimate
from symplateau.model.backprop import Pass, backpropagate, blocks
from symplateau.model.data import Data
from symplateau.model.diagonal import backward_passes, exact_diagonal
from symplateau.model.hessian import dense_hessian, multiplier
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Loss
from symplateau.model.resolution import steepness
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.curvature import SymmetricOperator

_MAX_EXACT_PASSES = 500  # backward passes for an exact diagonal; past it an estimate is cheaper
_PROBES = 100
_WORTH_COMPILING = 5e9  # parameters² × samples of a deep network's dense Hessian: a second or so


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

    def passes(self, theta: Array, order: int, loss_order: int | None = None) -> Iterator[Pass]:
        """Backpropagation over each block of samples. The penalty is not part of it."""
        for block in blocks(self.network, self.samples(theta), self.scale):
            yield backpropagate(self.network, self.loss_function, theta, block, order, loss_order)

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

    def loss_and_gradient(self, theta: Any) -> tuple[float, Array]:
        theta = self._parameters(theta)
        return self.summed(theta, self.passes(theta, 1))

    @np.errstate(all="ignore")
    def summed(self, theta: Array, states: Iterable[Pass]) -> tuple[float, Array]:
        """The loss and the gradient, from the passes at θ and the penalty."""
        gradient = self.penalty * theta
        value = gradient @ theta / 2
        for state in states:
            value += state.value()
            gradient += self.network.pack(state.gradient())
        return float(_finite(value, "loss")), _finite(gradient, "gradient")

    @np.errstate(all="ignore")
    def hessian(self, theta: Any) -> Array:
        """The dense Hessian."""
        validation.within_limit(
            self.size, validation.MAX_DENSE, "rows in a dense matrix", "Use hessian_operator."
        )
        if len(self.network.activations) > 1 and self.size**2 * len(self.data) > _WORTH_COMPILING:
            products = self.hessian_operator(theta) @ np.eye(self.size)
            return _finite((products + products.T) / 2, "Hessian")
        hessian = dense_hessian(self.network, self.passes(self._parameters(theta), 2))
        hessian[np.diag_indices(self.size)] += self.penalty
        return _finite(hessian, "Hessian")

    def hessian_operator(self, theta: Any, *, compiled: bool = True) -> "SymmetricOperator":
        """The Hessian as a SciPy LinearOperator, with exact products (Møller 1993, Lemma 7).

        It keeps the forward and backward pass, and multiplies vectors (size,) or blocks (size, k).
        Products are compiled if Numba is installed; for a few only, `compiled=False` saves loading it.
        """
        return self._operator(theta, 2, compiled)

    def gauss_newton_operator(self, theta: Any, *, compiled: bool = True) -> "SymmetricOperator":
        """E[Jᵀ ℓ'' J] and the penalty, with J the outputs' Jacobian. It needs no φ'', so ReLU will do."""
        return self._operator(theta, 1, compiled)

    @np.errstate(all="ignore")
    def _operator(self, theta: Any, order: int, compiled: bool) -> "SymmetricOperator":
        from symplateau.curvature import SymmetricOperator  # SciPy's solvers are slow to import

        states = map(_finite_pass, self.passes(self._parameters(theta).copy(), order, loss_order=2))
        return SymmetricOperator(self.size, multiplier(self.network, states, self.penalty, order, compiled))

    @np.errstate(all="ignore")
    def hessian_diagonal(self, theta: Any, *, probes: int | None = None, seed: int = 0) -> Estimate:
        """The Hessian's diagonal: exact, with error 0, or from random `probes`, with standard errors.

        By default it is exact, unless the layers after the second have over 500 units in all.
        """
        if self._is_exact(probes):
            blocks = (exact_diagonal(self.network, s) for s in self.passes(self._parameters(theta), 2))
            return Estimate(_finite(sum(blocks, self.penalty), "Hessian"), np.zeros(self.size))
        from symplateau.curvature import estimate_diagonal

        return estimate_diagonal(self.hessian_operator(theta), _probes(probes), seed=seed)

    def hessian_trace(self, theta: Any, *, probes: int | None = None, seed: int = 0) -> Estimate:
        """The Hessian's trace, exact or estimated as in `hessian_diagonal`."""
        if self._is_exact(probes):
            return Estimate(float(self.hessian_diagonal(theta).value.sum()), 0.0)
        from symplateau.curvature import estimate_trace

        return estimate_trace(self.hessian_operator(theta), _probes(probes), seed=seed)

    def _is_exact(self, probes: int | None) -> bool:
        return probes is None and backward_passes(self.network) <= _MAX_EXACT_PASSES

    def finite_difference_product(self, theta: Any, direction: Any, step: float | None = None) -> Array:
        """(g(θ + hd) - g(θ))/h ≈ Hd (Møller 1993, 4.2), by default with h = 1e-8 (1 + |θ|)/|d|."""
        theta, direction = self._parameters(theta), validation.vector(direction, self.size, "direction")
        if step is None:
            step = 1e-8 * (1 + math.hypot(*theta)) / (math.hypot(*direction) or 1.0)
        step = validation.positive(step, "step")
        return (self.gradient(theta + step * direction) - self.gradient(theta)) / step

    def _parameters(self, theta: Any) -> Array:
        return validation.vector(theta, self.size, "theta")


def _finite(value: Any, what: str) -> Any:
    if not np.isfinite(value).all():
        raise NonFiniteError(
            f"The {what} is not finite at this θ: something overflowed, or left the domain of the "
            "activation or the loss. Try smaller weights, or rescale the data."
        )
    return value


def _finite_pass(state: Pass) -> Pass:
    _finite(state.deltas[0], "gradient")
    return state


def _probes(given: int | None) -> int:
    return _PROBES if given is None else given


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
