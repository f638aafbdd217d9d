"""The loss of a network on data, with its derivatives."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.estimate import Estimate
from symplateau.model import scales
from symplateau.model.backprop import Pass
from symplateau.model.data import Data
from symplateau.model.layers import DenseLayer
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Loss
from symplateau.model.protocols import Expansion, Objective, Rounding, UnitLayer, finite, require_dense
from symplateau.model.sums import SampleSums
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.curvature import SymmetricOperator

_MAX_BATCH_ENTRIES = 10**8
_UNIT_WORK = 100  # an activation takes about as long as this many weights


class Problem(Objective):
    """L(θ) = scale · E ℓ(f(x; θ), target) + Σ penalty_i θ_i² / 2.

    Parameters
    ----------
    network : Network
    data : Data
    loss : str or sympy.Lambda
        "squared" (|output - target|²/2), "binary_cross_entropy" or "softmax_cross_entropy" (on logits),
        "poisson" (on log rates), or a sympy.Lambda((output, target), ...) that is summed over outputs.
    scale : float
    penalty : float or array_like
        One number, or one for each parameter.
    frozen : array_like of bool, optional
        True for each parameter that does not learn. θ keeps its length; the gradient is 0 there, and so
        are the Hessian's rows and columns.
    """

    def __init__(
        self,
        network: Network,
        data: Data,
        loss: Any = "squared",
        *,
        scale: float = 1.0,
        penalty: Any = 0.0,
        frozen: Any = None,
    ) -> None:
        self.network = validation.instance(network, Network, "network")
        self.loss_function = Loss.of(loss)
        self.data = _matched(network, validation.instance(data, Data, "data"), self.loss_function)
        self.scale = validation.positive(scale, "scale")
        self.size = network.size
        penalty = validation.real_array(penalty, "penalty")
        if penalty.shape not in ((), (self.size,)) or penalty.min() < 0:
            raise InputError(f"`penalty` must be one non-negative number, or {self.size} of them.")
        self.penalty = np.broadcast_to(penalty.copy(), self.size)
        self.frozen = validation.mask(frozen, self.size, "frozen")
        self._frozen_indices = np.flatnonzero(self.frozen)
        self.sums = SampleSums(network, self.data, self.loss_function, self.scale)

    def __repr__(self) -> str:
        return f"Problem({self.network!r}, {self.data!r}, loss={self.loss_function.name!r})"

    @property
    def smooth(self) -> bool:
        return all(function.smooth for function in (*self.network.activations, self.loss_function))

    @property
    def work(self) -> float:
        return len(self.data) * (self.size + _UNIT_WORK * sum(self.network.sizes[1:]))

    @functools.cached_property
    def layers(self) -> Sequence[UnitLayer]:
        return [DenseLayer(self.sums, index) for index in range(len(self.network.activations))]

    @property
    def free(self) -> Array:
        movable = ~self.frozen
        if not self.loss_function.separable:
            # A softmax ignores a common shift of any column of the output layer, unless that is held.
            outputs = self.network.unpack(np.arange(self.size))[-1]
            held = (self.frozen | (self.penalty > 0))[outputs].any(axis=0)
            movable[outputs[-1, ~held]] = False
        return np.flatnonzero(movable)

    def with_data(self, data: Data) -> "Problem":
        """The same objective on other data."""
        return Problem(
            self.network, data, self.loss_function, scale=self.scale, penalty=self.penalty, frozen=self.frozen
        )

    def minibatch(self, size: int, rng: np.random.Generator) -> tuple["Problem", float]:
        entries = size * sum(self.network.sizes)
        validation.within_limit(entries, _MAX_BATCH_ENTRIES, "numbers in a minibatch", "Lower `batch_size`.")
        return self.with_data(Data(*self.data.draw(size, rng))), size / len(self.data)

    def samples(self, theta: Array) -> Data:
        """The samples that are summed at θ: `data`, or a finer quadrature if the network is steep."""
        return self.sums.samples(theta)

    def passes(self, theta: Array, order: int, loss_order: int | None = None) -> Iterator[Pass]:
        """Backpropagation over each block of samples. The penalty is not part of it."""
        return self.sums.passes(theta, order, loss_order)

    @np.errstate(all="ignore")
    def loss(self, theta: Any) -> float:
        theta = self._parameters(theta)
        return float(finite(self.sums.loss(theta) + self.penalty * theta @ theta / 2, "loss"))

    def estimate(self, theta: Array, statistic: Callable[[Any], Any]) -> Estimate:
        return self.samples(theta).estimate(lambda data: statistic(self.with_data(data)))

    def estimate_loss(self, theta: Any) -> Estimate:
        """The loss with the error of its quadrature or quasi-Monte Carlo sum."""
        return self.estimate(self._parameters(theta), lambda problem: problem.loss(theta))

    @np.errstate(all="ignore")
    def loss_and_gradient(self, theta: Any) -> tuple[float, Array]:
        theta = self._parameters(theta)
        return self._completed(theta, *self.sums.loss_and_gradient(theta))

    def _completed(self, theta: Array, loss: float, gradient: Array) -> tuple[float, Array]:
        """The data's loss and gradient, with the penalty, and with 0 for the frozen parameters."""
        pull = self.penalty * theta
        gradient += pull
        gradient[self._frozen_indices] = 0
        return float(finite(loss + pull @ theta / 2, "loss")), finite(gradient, "gradient")

    def _completed_product(self, multiply: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The same for the product with the data's Hessian."""
        if not (self.penalty.any() or self.frozen.any()):
            return multiply

        def completed(columns: Array) -> Array:
            columns = (columns.T * ~self.frozen).T
            return ((multiply(columns).T + self.penalty * columns.T) * ~self.frozen).T

        return completed

    @np.errstate(all="ignore")
    def expansion(self, theta: Array) -> Expansion:
        """The loss, the gradient and the curvature; with a kink, that of the Gauss-Newton matrix."""
        loss, gradient, product, diagonal = self.sums.expansion(theta, 2 if self.smooth else 1)
        return Expansion(
            *self._completed(theta, loss, gradient),
            self._completed_product(product),
            lambda: (diagonal() + self.penalty) * ~self.frozen,
        )

    @np.errstate(all="ignore")
    def hessian(self, theta: Any) -> Array:
        require_dense(self.size)
        hessian = self.sums.hessian(self._parameters(theta))
        hessian[np.diag_indices(self.size)] += self.penalty
        hessian[self._frozen_indices] = hessian[:, self._frozen_indices] = 0
        return finite(hessian, "Hessian")

    def hessian_operator(self, theta: Any, *, compiled: bool = True) -> "SymmetricOperator":
        """The Hessian as an operator with exact products. It keeps the forward and backward pass.

        Parameters
        ----------
        theta : array_like, (size,)
        compiled : bool
            False keeps to NumPy, even if Numba is installed.

        Returns
        -------
        scipy.sparse.linalg.LinearOperator
            It multiplies vectors (size,) or blocks (size, k).

        References
        ----------
        M. Møller, Efficient Training of Feed-Forward Neural Networks (1993), Lemma 7.
        """
        return self._operator(theta, 2, compiled)

    def gauss_newton_operator(self, theta: Any, *, compiled: bool = True) -> "SymmetricOperator":
        """E[Jᵀ ℓ'' J] and the penalty, with J the outputs' Jacobian. It needs no φ'', so ReLU will do.

        Parameters
        ----------
        theta, compiled
            As for `hessian_operator`.

        Returns
        -------
        scipy.sparse.linalg.LinearOperator
        """
        return self._operator(theta, 1, compiled)

    @np.errstate(all="ignore")
    def _operator(self, theta: Any, order: int, compiled: bool) -> "SymmetricOperator":
        from symplateau.curvature import SymmetricOperator  # SciPy's solvers are slow to import

        multiply = self.sums.multiplier(self._parameters(theta), order, compiled)
        return SymmetricOperator(self.size, self._completed_product(multiply))

    @np.errstate(all="ignore")
    def exact_diagonal(self, theta: Any) -> Array | None:
        diagonal = self.sums.exact_diagonal(self._parameters(theta))
        return None if diagonal is None else finite((diagonal + self.penalty) * ~self.frozen, "Hessian")

    def natural_units(self, theta: Array) -> Array:
        return scales.natural_units(self.sums, theta)

    def rounding(self, theta: Array) -> Rounding:
        return scales.rounding(self.sums, theta, self.penalty)

    def gradient_scale(self, theta: Array) -> Array:
        return scales.gradient_scale(self.sums, theta, self.penalty)

    def fits_exactly(self, theta: Array) -> bool:
        return scales.fits_exactly(self.sums, theta)

    def _parameters(self, theta: Any) -> Array:
        return validation.vector(theta, self.size, "theta")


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
