"""The loss of a network on data, with its derivatives."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.estimate import Estimate
from symplateau.model.backprop import Pass
from symplateau.model.data import Data
from symplateau.model.layers import DenseLayer
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Loss
from symplateau.model.pairs.layer import PairLayer
from symplateau.model.pairs.reduction import Lift, reduce_inputs
from symplateau.model.pairs.sums import PairSums, has_pairs
from symplateau.model.protocols import Expansion, InputLayer, Objective, Rounding, finite, require_dense
from symplateau.model.sampled import Derivatives, SampledLoss
from symplateau.series.domains import FLOATS, Domain
from symplateau.series.series import Series
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.curvature import SymmetricOperator

_MAX_BATCH_ENTRIES = 10**8


class Reduction(NamedTuple):
    """The result of `Problem.reduced`: a problem of fewer inputs, θ in it, and the map back."""

    problem: "Problem"
    theta: Array
    lift: Lift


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

    Attributes
    ----------
    exact : bool
        Whether the expectation comes from integrals over pairs of units, not from samples.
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
        self.penalty = np.full(self.size, penalty)
        self.penalty.flags.writeable = False
        self.frozen = validation.mask(frozen, self.size, "frozen")
        self._frozen_indices = self.frozen.nonzero()[0]
        self.penalized = bool(penalty.any())
        self.exact = has_pairs(network, self.data, self.loss_function)
        sampled = SampledLoss(network, self.data, self.loss_function, self.scale)
        self.sums: Any = PairSums(sampled) if self.exact else sampled

    def __repr__(self) -> str:
        return f"Problem({self.network!r}, {self.data!r}, loss={self.loss_function.name!r})"

    @property
    def smooth(self) -> bool:
        return self.sums.smooth

    @property
    def work(self) -> float:
        return self.sums.work

    @property
    def closed_form(self) -> bool:
        """Whether the problem is exact without any rule of integration."""
        return self.sums.closed_form

    @property
    def input_layer(self) -> InputLayer | None:
        if self.exact:
            return None
        return InputLayer(self.network.unpack(np.arange(self.size))[0], self.data.inputs, self.data.weights)

    @functools.cached_property
    def layers(self) -> Sequence[DenseLayer]:
        if isinstance(self.sums, PairSums):
            return [PairLayer(self.sums)]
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
        batch = self.with_data(Data(*self.data.draw(size, rng)))
        return batch, batch.work / self.work

    def samples(self, theta: Array) -> Data:
        """The samples that are summed at θ: `data`, or a finer quadrature if the network is steep."""
        return self.sums.samples(theta)

    def passes(self, theta: Array, order: int, loss_order: int | None = None) -> Iterator[Pass]:
        """Backpropagation over each block of samples. The penalty is not part of it."""
        return self.sums.passes(theta, order, loss_order)

    def loss(self, theta: Any) -> float:
        theta = self._parameters(theta)
        loss = self.sums.loss(theta) + (self._penalty_terms(theta)[0] if self.penalized else 0.0)
        return loss if math.isfinite(loss) else finite(loss, "loss")

    @np.errstate(all="ignore")
    def _penalty_terms(self, theta: Array) -> tuple[float, Array]:
        pull = self.penalty * theta
        return float((pull * theta).sum()) / 2, pull  # a dot product would wake BLAS's threads

    def estimate(self, theta: Array, statistic: Callable[[Any], Any]) -> Estimate:
        return self.sums.estimate(
            theta, lambda data: statistic(self if data is self.data else self.with_data(data))
        )

    def estimate_loss(self, theta: Any) -> Estimate:
        """The loss, with the error of its integration.

        Parameters
        ----------
        theta : array_like, (size,)

        Returns
        -------
        Estimate
            Its error is 0 on samples, one standard error on Sobol points, and otherwise a bound.

        Raises
        ------
        LimitError
            If the points are too few to resolve the teacher.
        """
        theta = self._parameters(theta)
        if self.exact:
            return Estimate(self.loss(theta), self.rounding(theta).loss)
        return self.estimate(theta, lambda problem: problem.loss(theta))

    def evaluate(
        self, theta: Any, order: int, domain: Domain = FLOATS, digits: int | None = None
    ) -> Derivatives:
        """The loss and its derivatives, in any kind of number.

        Parameters
        ----------
        theta : ndarray or Series, (size,)
            Of numbers of `domain`.
        order : int
            0 for the loss, 1 for the gradient too, and 2 for the Hessian too; at most 1 for a series.
        domain : Domain
        digits : int, optional
            How many to ask of a rule of integration in mpmath; it gives as many as take a few seconds. By
            default a grid keeps its nodes, and the rule for pairs aims at the domain's digits.

        Returns
        -------
        Derivatives
        """
        order = validation.integer(order, "order", 0, 1 if isinstance(theta, Series) else 2)
        if theta.shape != (self.size,):
            raise InputError(f"`theta` must have shape ({self.size},), not {theta.shape}.")
        loss, gradient, hessian, error = self.sums.evaluate(theta, order, domain, digits)
        penalty, moving = domain.from_floats(self.penalty), 1 - self.frozen.astype(int)
        if self.penalized:
            loss = loss + (theta * theta * penalty).sum() * 0.5
        if order >= 1:
            gradient = (gradient + theta * penalty) * moving
        if order == 2:
            hessian = (hessian + np.diag(penalty)) * np.outer(moving, moving)
        return Derivatives(loss, gradient, hessian, error)

    def reduced(self, theta: Any, spare: int = 0) -> Reduction | None:
        """An exact problem on only the span of the student's and the teacher's weights.

        The gradient flow from θ never leaves that span, so it is the lift of the smaller problem's flow.

        Parameters
        ----------
        theta : array_like, (..., size)
        spare : int
            How many directions outside the span to keep, for each eigenvalue of the covariance. One stands
            for all the others in the Hessian.

        Returns
        -------
        Reduction or None
            None if the problem is not exact, if the span holds every input, or if `penalty` or `frozen`
            varies within a unit's incoming weights.
        """
        theta, spare = validation.vectors(theta, self.size, "theta"), validation.integer(spare, "spare", 0)
        if not isinstance(self.sums, PairSums) or not (found := reduce_inputs(self.sums, theta, spare)):
            return None
        lift, data = found
        penalty, frozen = lift.restrict(self.penalty), lift.restrict(self.frozen)
        if penalty is None or frozen is None:
            return None
        smaller = Problem(lift.small, data, scale=self.scale, penalty=penalty, frozen=frozen)
        return Reduction(smaller, lift.project(theta), lift)

    def loss_and_gradient(self, theta: Any) -> tuple[float, Array]:
        theta = self._parameters(theta)
        return self._completed(theta, *self.sums.loss_and_gradient(theta))

    def _completed(self, theta: Array, loss: float, gradient: Array) -> tuple[float, Array]:
        """The data's loss and gradient, with the penalty, and with 0 for the frozen parameters."""
        if self.penalized:
            price, pull = self._penalty_terms(theta)
            loss, gradient = loss + price, gradient + pull
        if len(self._frozen_indices):
            gradient[self._frozen_indices] = 0
        return loss if math.isfinite(loss) else finite(loss, "loss"), finite(gradient, "gradient")

    def _completed_product(self, multiply: Callable[[Array], Array]) -> Callable[[Array], Array]:
        """The same for the product with the data's Hessian."""
        if not (self.penalized or len(self._frozen_indices)):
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
        if self.penalized:
            hessian[np.diag_indices(self.size)] += self.penalty
        if len(self._frozen_indices):
            hessian[self._frozen_indices] = hessian[:, self._frozen_indices] = 0
        return finite(hessian, "Hessian")

    def hessian_operator(self, theta: Any, *, compiled: bool = True) -> "SymmetricOperator":
        """The Hessian as an operator with exact products. It keeps the forward and backward pass.

        Parameters
        ----------
        theta : array_like, (size,)
        compiled : bool
            True lets products move to compiled code once that pays, with the extra `fast`; False keeps
            to NumPy.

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
        return self.sums.natural_units(theta)

    @np.errstate(all="ignore")
    def rounding(self, theta: Array) -> Rounding:
        return self.sums.rounding(theta, self.penalty)

    def gradient_scale(self, theta: Array) -> Array:
        return self.sums.gradient_scale(theta, self.penalty)

    def fits_exactly(self, theta: Array) -> bool:
        return self.sums.fits_exactly(theta)

    def _parameters(self, theta: Any) -> Array:
        return validation.vector(theta, self.size, "theta")


def _matched(network: Network, data: Data, loss: Loss) -> Data:
    """The data, checked against the network, with class numbers turned into rows of a softmax."""
    inputs, outputs = network.sizes[0], network.sizes[-1]
    if not loss.separable and outputs == 1:
        raise InputError("Softmax needs two or more outputs. For one, use binary_cross_entropy.")
    if not loss.separable and data.shape[1] == 1:
        if not np.isin(data.targets, np.arange(outputs)).all():
            raise InputError(f"Class numbers must be integers from 0 to {outputs - 1}.")
        data = Data(data.inputs, data.targets == np.arange(outputs), data.given_weights)
    if data.shape != (inputs, outputs):
        raise InputError(
            f"The network maps {inputs} inputs to {outputs} outputs, but the data have "
            f"{data.shape[0]} input and {data.shape[1]} target columns."
        )
    if loss.source != "squared":  # it takes any targets, and an exact problem has built none
        loss.check_targets(data.targets)
    return data
