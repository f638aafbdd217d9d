"""What the rest of the package may ask of a model: an objective, and its layers of units.

A class that names one of these protocols as its base gets the methods that are written out here.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from symplateau import kernels, validation
from symplateau.errors import InputError, NonFiniteError
from symplateau.estimate import Estimate
from symplateau.model.nonlinearities import Activation
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.curvature import SymmetricOperator

# A sum errs by at most this many roundings of the sum of its terms' sizes: a few in each term, and a few
# more in adding them, as the errors of a long sum mostly cancel.
ROUNDINGS = 8
_PROBES = 100  # random vectors, for a standard error of a tenth of their spread


class Rounding(NamedTuple):
    """How far rounding may have moved the loss, and each entry of the gradient."""

    loss: float
    gradient: Array


class Expansion(NamedTuple):
    """An objective about one θ, for a minimizer. The parts may share a pass over the data."""

    loss: float
    gradient: Array
    product: Callable[[Array], Array]  # with the Hessian, or a stand-in where there is none
    diagonal: Callable[[], Array]  # of the same matrix, roughly: enough for a preconditioner


@dataclass(frozen=True)
class UnitSamples:
    """A layer of units on some of the samples, which run along the last axis of every array."""

    inputs: Array  # x, (p, samples), led by a row of ones if the units have a bias
    jet: tuple[Array, ...]  # φ, φ', ... of each unit's sum, (units, samples)
    weights: Array  # each sample's share of all the data
    signals: Array  # (m, samples): the data's gradient in a unit's outgoing weights is signals @ φ
    signal_rounding: Array  # (m, samples)


class Moments(NamedTuple):
    """H (2.1) and M (2.2) of one unit, with their rounding. H is None for an activation with a kink."""

    H: Estimate | None
    M: Estimate


class InputLayer(NamedTuple):
    """The weights that multiply the data's own inputs, so that a minimizer can undo their offsets."""

    indices: Array  # in θ, (units, p), led by each unit's bias if there is one
    inputs: Array  # (samples, p), or (samples, p - 1) if there is a bias
    weights: Array  # each sample's share of all the data


@runtime_checkable
class UnitLayer(Protocol):
    """Units φ(w·x) whose outputs enter the rest of the model only through a linear map."""

    name: str
    activation: Activation
    has_bias: bool  # if so, it is the first of a unit's incoming weights
    incoming: Array  # the indices in θ of each unit's w, (units, p)
    outgoing: Array  # those of the weights that read each unit, (units, m)
    following_bias: Array | None  # those of the biases that can stand in for a constant unit, (m,)

    @abstractmethod
    def samples(self, theta: Array, order: int) -> Iterator[UnitSamples]:
        """The layer on all the data, a block at a time, with derivatives of φ up to `order` ≥ 1."""

    def moments(self, theta: Array, unit: int) -> Moments:
        """The matrices that decide what happens when `unit` is split."""
        smooth, v = self.activation.smooth, theta[self.outgoing[unit]]
        H, H_error, M, M_error = np.zeros((4, 1, 1))
        for block in self.samples(theta, 2 if smooth else 1):
            # The signals hold the samples' weights already.
            x, ones, slope = block.inputs.T, np.ones(len(block.weights)), block.jet[1][unit]
            M = M + kernels.moment_M(ones, x, block.signals, slope)
            M_error = M_error + kernels.moment_M(ones, abs(x), block.signal_rounding, abs(slope))
            if smooth:
                second = block.jet[2][unit]
                H = H + kernels.moment_H(ones, x, 1.0, v @ block.signals, second)
                rounding = abs(v) @ block.signal_rounding
                H_error = H_error + kernels.moment_H(ones, abs(x), 1.0, rounding, abs(second))
        return Moments(Estimate((H + H.T) / 2, H_error) if smooth else None, Estimate(M, M_error))

    def stacked_moments(self, points: Array, unit: int) -> Array:
        """The rows of M, then those of H if there is one, at each of some points that are close together."""
        found = [self.moments(point, unit) for point in points]
        return np.array([np.concatenate([M.value, H.value]) if H else M.value for H, M in found])


@runtime_checkable
class Objective(Protocol):
    """A loss of a flat vector θ, with its derivatives. `Problem` is one, and so is an imported model.

    Attributes
    ----------
    size : int
        The length of θ.
    penalty : ndarray
        The loss includes Σ penalty θ²/2.
    frozen : ndarray of bool
        The parameters that do not learn. The gradient, and the Hessian's rows and columns, are 0 there.
    """

    size: int
    penalty: Array
    frozen: Array

    @property
    @abstractmethod
    def smooth(self) -> bool:
        """Whether the loss has a Hessian everywhere: nothing in it has a kink."""

    @property
    @abstractmethod
    def work(self) -> float:
        """The multiplications in one pass over the data, roughly."""

    @property
    def layers(self) -> Sequence[UnitLayer]:
        """The layers of units that can be examined, from the input on."""
        return ()

    @property
    def input_layer(self) -> InputLayer | None:
        """The first layer with its inputs, or None if these are not known."""
        return None

    @property
    def free(self) -> Array:
        """The indices of θ to solve for: not frozen, and less one for each known flat direction."""
        return np.flatnonzero(~self.frozen)

    @abstractmethod
    def loss(self, theta: Any) -> float:
        """The loss at θ, with its penalty.

        Parameters
        ----------
        theta : array_like, (size,)

        Returns
        -------
        float
        """

    @abstractmethod
    def loss_and_gradient(self, theta: Any) -> tuple[float, Array]:
        """The loss and its gradient, from one pass.

        Parameters
        ----------
        theta : array_like, (size,)

        Returns
        -------
        loss : float
        gradient : ndarray, (size,)
        """

    @abstractmethod
    def hessian_operator(self, theta: Any) -> "SymmetricOperator":
        """The Hessian as a SciPy LinearOperator, which multiplies (size,) or (size, k)."""

    @abstractmethod
    def natural_units(self, theta: Array) -> Array:
        """For each parameter, the change that moves its unit's sum by about 1. Tolerances use these."""

    @abstractmethod
    def rounding(self, theta: Array) -> Rounding:
        """The rounding of the loss and of the gradient at θ."""

    def loss_rounding(self, theta: Array) -> float:
        """That of the loss alone, which may cost less."""
        return self.rounding(theta).loss

    @abstractmethod
    def gradient_scale(self, theta: Array) -> Array:
        """How large each entry of the gradient would be if the samples' terms did not cancel."""

    def gradient(self, theta: Any) -> Array:
        """The gradient of the loss.

        Parameters
        ----------
        theta : array_like, (size,)

        Returns
        -------
        ndarray, (size,)
        """
        return self.loss_and_gradient(theta)[1]

    def estimate(self, theta: Array, statistic: Callable[[Any], Any]) -> Estimate:
        """`statistic(self)`, with the error that it has near θ from a rule of integration; 0 on samples."""
        value = statistic(self)
        return Estimate(value, np.zeros_like(value)[()])

    def fits_exactly(self, theta: Array) -> bool:
        """Whether the loss of every sample is known to be at a minimum of its own, to rounding."""
        return False

    def minibatch(self, size: int, rng: np.random.Generator) -> tuple["Objective", float]:
        """The objective on `size` random samples, and the share of a whole pass that it costs."""
        raise InputError("This objective has no samples to draw; leave `batch_size` out.")

    def expansion(self, theta: Array) -> Expansion:
        """The loss, the gradient and the curvature at θ."""
        operator = self.hessian_operator(theta)
        return Expansion(
            *self.loss_and_gradient(theta), operator.dot, lambda: self.hessian_diagonal(theta).value
        )

    def hessian(self, theta: Any) -> Array:
        """The dense Hessian, of up to 5,000 rows.

        Parameters
        ----------
        theta : array_like, (size,)

        Returns
        -------
        ndarray, (size, size)
        """
        require_dense(self.size)
        products = self.hessian_operator(theta) @ np.eye(self.size)
        return finite((products + products.T) / 2, "Hessian")

    def hessian_diagonal(self, theta: Any, *, probes: int | None = None, seed: int = 0) -> Estimate:
        """The Hessian's diagonal.

        Parameters
        ----------
        theta : array_like, (size,)
        probes : int, optional
            The number of random ±1 vectors to average over. By default the result is exact where that
            is cheap, and otherwise from 100.
        seed : int

        Returns
        -------
        Estimate
            With standard errors, or 0 if exact.
        """
        if probes is None and (exact := self.exact_diagonal(theta)) is not None:
            return Estimate(exact, np.zeros(self.size))
        from symplateau.curvature import estimate_diagonal  # SciPy's solvers are slow to import

        return estimate_diagonal(
            self.hessian_operator(theta), _PROBES if probes is None else probes, seed=seed
        )

    def hessian_trace(self, theta: Any, *, probes: int | None = None, seed: int = 0) -> Estimate:
        """The Hessian's trace.

        Parameters
        ----------
        theta, probes, seed
            As for `hessian_diagonal`.

        Returns
        -------
        Estimate
        """
        if probes is None and (exact := self.exact_diagonal(theta)) is not None:
            return Estimate(float(exact.sum()), 0.0)
        from symplateau.curvature import estimate_trace

        return estimate_trace(self.hessian_operator(theta), _PROBES if probes is None else probes, seed=seed)

    def exact_diagonal(self, theta: Any) -> Array | None:
        """The Hessian's diagonal, or None if estimating it is cheaper."""
        return np.diag(self.hessian(theta)).copy() if self.size <= _PROBES else None

    def finite_difference_product(self, theta: Any, direction: Any, step: float | None = None) -> Array:
        """(g(θ + hd) - g(θ))/h, which approximates the Hessian's product with d.

        Parameters
        ----------
        theta, direction : array_like, (size,)
        step : float, optional
            h; by default 1e-8 (1 + |θ|)/|d|, which suits float64.

        Returns
        -------
        ndarray, (size,)

        References
        ----------
        M. Møller, Efficient Training of Feed-Forward Neural Networks (1993), equation (4.2).
        """
        theta = validation.vector(theta, self.size, "theta")
        direction = validation.vector(direction, self.size, "direction") * ~self.frozen
        if step is None:
            size, length = (np.hypot.reduce(vector, initial=0) for vector in (theta, direction))
            step = 1e-8 * (1 + size) / (length or 1)
        step = validation.positive(step, "step")
        return (self.gradient(theta + step * direction) - self.gradient(theta)) / step


def require_dense(size: int) -> None:
    validation.within_limit(size, validation.MAX_DENSE, "rows in a dense matrix", "Use hessian_operator.")


def finite(value: Any, what: str) -> Any:
    """`value`, or the error that every objective raises for a θ that it cannot evaluate."""
    # `all()` alone would cost as much as a small network's whole gradient.
    if not (
        math.isfinite(value)
        if isinstance(value, float)
        else np.count_nonzero(np.isfinite(value)) == np.size(value)
    ):
        raise NonFiniteError(
            f"The {what} is not finite at this θ: something overflowed, or left the domain of the "
            "activation or the loss. Try smaller weights, or rescale the data."
        )
    return value
