"""Møller's adaptive preconditioner (1993, 4.9 to 4.15)."""

import copy
import itertools
from collections.abc import Callable

import numpy as np

from symplateau import kernels
from symplateau.curvature.operators import norm
from symplateau.curvature.power import power_iteration
from symplateau.curvature.preconditioners import Averaging, Curvature, Product
from symplateau.errors import InputError
from symplateau.validation import Array, choice, integer, positive

_BOUND = 6.0  # on each a_i
_LONGEST_STEP = 0.5
_GROWTH, _SHRINKAGE = 1.1, 0.1  # (4.13)
_SLOWEST, _FASTEST = 1e-2, 1e4  # relative to the first rate; at a bound it would grow for ever
_FLAT = 0.01  # relative change of the loss per update


class Adaptive(Averaging):
    """A = diag(1/(1 + exp(-a))), with a descending an objective J of the spectrum of G = AHA.

    Parameters
    ----------
    objective : {"trace", "condition", "variance"}
        J = |λ/tr G| with λ the dominant eigenvalue (4.10); |λ/λ0| with λ0 the eigenvalue nearest zero
        (4.14); or Girard's variance (4.15), divided by the squared mean.
    interval : int
        K, the weight updates between adaptations.
    power_steps : int
        M, the steps of the power method before each step of a.
    rounds : int, optional
        T, the steps of a in an adaptation; by default 5 under SCG and otherwise 1.
    rate : float
        The first learning rate of a.
    probes : int
        The random vectors for "variance".
    flat_only : bool
        Adapt only while the loss changes by under 1% an update.
    memory : float
        γ, the weight of each minibatch in the averaged products of online learning.

    References
    ----------
    M. Møller, Efficient Training of Feed-Forward Neural Networks (1993), equations (4.9) to (4.15).
    """

    def __init__(
        self,
        objective: str = "trace",
        *,
        interval: int = 20,
        power_steps: int = 2,
        rounds: int | None = None,
        rate: float = 10.0,
        probes: int = 8,
        flat_only: bool = False,
        memory: float = 0.05,
    ) -> None:
        super().__init__(interval, memory)
        self.objective = choice(objective, ("trace", "condition", "variance"), "objective")
        self.power_steps = integer(power_steps, "power_steps")
        self.rounds = None if rounds is None else integer(rounds, "rounds")
        self.rate = positive(rate, "rate")
        self.probes = integer(probes, "probes", least=2)
        self.flat_only = choice(flat_only, (False, True), "flat_only")

    def started(self, size: int, rng: np.random.Generator) -> "Adaptive":
        state = copy.copy(self)
        state._reset(size, rng)
        return state

    def _reset(self, size: int, rng: np.random.Generator) -> None:
        self._rng = rng
        self.a = np.zeros(size)
        self.scales = kernels.preconditioner_scales(self.a)
        self._rates = np.full(size, self.rate)
        self._last_step = np.zeros(size)
        self._last_loss: float | None = None
        self._dominant, self._faintest = (_unit(x, x) for x in rng.standard_normal((2, size)))
        self._mean_image: Array | None = None  # ψ

    def observe(self, batch: Curvature) -> None:
        if self.objective != "trace":
            raise InputError('Only objective="trace" has an on-line form. Use it, or drop `batch_size`.')
        super().observe(batch)
        self._mean_image = self._averaged(self._mean_image, batch.product(self.scales * self._dominant))
        self._dominant = _unit(self.scales * self._mean_image, self._dominant)

    def adapt(self, curvature: Curvature, updates: int, rounds: int = 1) -> bool:
        previous, self._last_loss = self._last_loss, curvature.loss
        flat = previous is not None and abs(previous - curvature.loss) < _FLAT * updates * abs(curvature.loss)
        if self.flat_only and not flat:
            return False
        diagonal = self._diagonal(curvature) if self.objective == "trace" else None
        before = self.a
        for _ in range(self.rounds or rounds):
            if (slope := self.objective_gradient(curvature.product, diagonal)) is not None:
                self._descend(slope)
        return bool((self.a != before).any())

    def objective_gradient(self, product: Product, diagonal: Array | None) -> Array | None:
        """∂J/∂a, or None where lowering J would not improve the conditioning."""
        if self.objective == "variance":
            return self._variance_gradient(product)
        value, slope = self._dominant_eigenvalue(product)
        if diagonal is None:
            other, other_slope = self._faintest_eigenvalue(product, value)
            return _ratio_gradient(value, slope, other, other_slope)
        trace = self.scales**2 @ diagonal
        if value <= 0 or trace <= 0:
            return None
        return _ratio_gradient(value, slope, trace, kernels.trace_gradient(self.a, diagonal))

    def _quotient(self, vector: Array, image: Array) -> tuple[float, Array]:
        """The Rayleigh quotient of G and its gradient, where `image` is HA `vector`."""
        value = (self.scales * vector) @ image / (vector @ vector)
        return value, kernels.rayleigh_gradient(self.a, vector, image)

    def _dominant_eigenvalue(self, product: Product) -> tuple[float, Array]:
        if self._mean_image is not None:
            return self._quotient(self._dominant, self._mean_image)
        vector, image, self._dominant = self._power_steps(product, self._dominant, lambda x, Gx: Gx)
        return self._quotient(vector, image)

    def _faintest_eigenvalue(self, product: Product, dominant: float) -> tuple[float, Array]:
        def flipped(x: Array, Gx: Array) -> Array:  # λ²I - G², whose dominant vector is G's faintest
            return dominant**2 * x - self.scales * product(self.scales * Gx)

        vector, image, self._faintest = self._power_steps(product, self._faintest, flipped)
        return self._quotient(vector, image)

    def _power_steps(
        self, product: Product, start: Array, following: Callable[[Array, Array], Array]
    ) -> tuple[Array, Array, Array]:
        """The power method on x → following(x, Gx). Returns the last x, its HAx, and the next x."""
        image = start

        def multiply(x: Array) -> Array:
            nonlocal image
            image = product(self.scales * x)
            return following(x, self.scales * image)

        *_, (vector, ahead) = itertools.islice(power_iteration(multiply, start), self.power_steps)
        return vector, image, _unit(ahead, vector)

    def _variance_gradient(self, product: Product) -> Array | None:
        probes = self._rng.standard_normal((self.probes, len(self.a)))
        pairs = [self._quotient(x, product(self.scales * x)) for x in probes]
        values, slopes = (np.array(column) for column in zip(*pairs, strict=True))
        mean = values.mean()
        variance_slope = 2 * (values - mean) @ slopes / self.probes
        return _ratio_gradient(values.var(), variance_slope, mean**2, 2 * mean * slopes.mean(axis=0))

    def _descend(self, slope: Array) -> None:
        step = np.clip(-self._rates * slope, -_LONGEST_STEP, _LONGEST_STEP)
        self.a = np.clip(self.a + step, -_BOUND, _BOUND)
        self.scales = kernels.preconditioner_scales(self.a)
        if self._last_step.any():
            factors = np.where(step * self._last_step > 0, _GROWTH, _SHRINKAGE)
            self._rates = np.clip(self._rates * factors, self.rate * _SLOWEST, self.rate * _FASTEST)
        self._last_step = step


def _ratio_gradient(top: float, top_slope: Array, bottom: float, bottom_slope: Array) -> Array | None:
    if bottom == 0:
        return None
    # The ratio has no scale, but the square of `bottom` could overflow.
    return kernels.ratio_gradient(top / bottom, top_slope / bottom, 1.0, bottom_slope / bottom)


def _unit(x: Array, otherwise: Array) -> Array:
    length = norm(x)
    return x / length if length else otherwise
