"""What a network learns from: weighted samples, or Gaussian inputs with a teacher."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.estimate import Estimate
from symplateau.model import gaussian, quadrature
from symplateau.model.covariance import Covariance
from symplateau.model.gaussian import REPLICATES, Gaussian, GridRule, SobolRule, Table
from symplateau.model.network import Network
from symplateau.model.quadrature import Demand
from symplateau.model.teachers import network_teacher
from symplateau.series.domains import Domain
from symplateau.validation import Array

_TOLERANCE = 1e-9  # the default, for which `resolution` measures its densities


class Data:
    """Weighted samples.

    Parameters
    ----------
    inputs : array_like, (S, n)
        An array, a list, a DataFrame, a sparse matrix or a tensor.
    targets : array_like, (S,) or (S, m)
    weights : array_like, (S,), optional
        Not negative. They are scaled to sum to 1, so one number is the same as none.

    Attributes
    ----------
    inputs, targets, weights : ndarray
        Read-only float64 copies, (S, n), (S, m) and (S,).
    """

    def __init__(self, inputs: Any, targets: Any, weights: Any = None) -> None:
        validation.aligned(inputs=inputs, targets=targets, weights=weights)
        inputs, targets = validation.table(inputs, "inputs"), validation.table(targets, "targets")
        if len(inputs) != len(targets):
            raise InputError(f"`inputs` has {len(inputs)} rows, but `targets` has {len(targets)}.")
        self.given_weights, self.weights = _weights(weights, len(inputs))  # scaling rounds the given ones
        # Column-major, because the network reads one input of all samples at a time.
        self.inputs: Array = np.array(inputs, order="F")
        self.targets: Array = np.array(targets, order="F")
        for array in (self.inputs, self.targets, self.weights):
            array.flags.writeable = False
        self.shape: tuple[int, int] = inputs.shape[1], targets.shape[1]

    @staticmethod
    def teacher(network: Network, theta: Any, cov: Any = 1.0, noise: float = 0.0) -> "GaussianData":
        """Gaussian inputs, labelled by a network.

        With one hidden layer in the teacher and in the student, and the squared loss, a `Problem` on these
        data is exact in any number of inputs. Any other is integrated as for `Data.gaussian`.

        Parameters
        ----------
        network : Network
        theta : array_like, (network.size,)
        cov : float or array_like, (n,) or (n, n)
            The inputs are N(0, cov). A vector is the diagonal.
        noise : float
            The standard deviation of normal noise on each target.

        Returns
        -------
        Data

        References
        ----------
        D. Saad and S. A. Solla, On-line learning in soft committee machines, Phys. Rev. E 52 (1995).
        """
        theta = validation.vector(theta, validation.instance(network, Network, "network").size, "theta")
        if (noise := validation.real(noise, "noise")) < 0:
            raise InputError(f"`noise` is a standard deviation, and cannot be negative; not {noise:g}.")
        covariance = Covariance(cov, network.sizes[0])
        return GaussianData(Gaussian(network_teacher(network, theta), covariance, network.sizes[-1], noise))

    @staticmethod
    def gaussian(
        teacher: Any,
        variables: Any,
        cov: Any = 1.0,
        *,
        tolerance: float = _TOLERANCE,
        samples: int | None = None,
        seed: int = 0,
    ) -> "GaussianData":
        """Gaussian inputs, labelled by a formula.

        A sum of functions of one linear form each is treated as `Data.teacher` treats a network. So is,
        to `tolerance`, a smooth formula of up to three directions. Otherwise up to three inputs get a
        quadrature, which a `Problem` refines where its network is steeper than the teacher, and more
        inputs get quasi-Monte Carlo.

        Parameters
        ----------
        teacher : sympy.Expr, or a list with one for each output
        variables : list of sympy.Symbol
        cov : float or array_like, (n,) or (n, n)
            The inputs are N(0, cov). A vector is the diagonal.
        tolerance : float
            The relative error of a quadrature, from 1e-13 to 1e-2.
        samples : int, optional
            Use at least this many Sobol points, whatever the teacher.
        seed : int
            For the Sobol points.

        Returns
        -------
        Data
        """
        from symplateau.model.expressions import ExpressionTeacher  # SymPy is slow to import

        formula = ExpressionTeacher.of(teacher, variables)
        distribution = Gaussian(formula, Covariance(cov, len(formula.variables)), len(formula.expressions))
        if not 1e-13 <= validation.real(tolerance, "tolerance") <= 1e-2:
            raise InputError(f"`tolerance` must lie between 1e-13 and 1e-2, not {tolerance}.")
        samples = None if samples is None else validation.integer(samples, "samples", REPLICATES)
        data = GaussianData(distribution, tolerance, samples, validation.integer(seed, "seed", least=0))
        distribution.samples(3 * quadrature.probes(distribution.dimension))  # it raises for a log or a root
        if samples is not None or (data.refines and formula.units is None):
            len(data)  # these data will be summed, so say now if they cannot be
        return data

    def __len__(self) -> int:
        return len(self.inputs)

    def __repr__(self) -> str:
        return f"Data(samples={len(self)}, inputs={self.shape[0]}, outputs={self.shape[1]})"

    @property
    def error(self) -> float:
        """The relative error of sums over the samples. It is 0 if they are their own distribution."""
        return 0.0

    @property
    def refines(self) -> bool:
        """Whether the samples that a `Problem` sums may depend on θ."""
        return False

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Inputs and targets drawn independently from the distribution that these data stand for."""
        rows = rng.choice(len(self), size=count, p=self.weights)
        return self.inputs[rows], self.targets[rows]

    def sample(self, count: int, seed: int = 0) -> "Data":
        """Random draws, as data of their own.

        Parameters
        ----------
        count, seed : int

        Returns
        -------
        Data
        """
        rng = np.random.default_rng(validation.integer(seed, "seed", least=0))
        return Data(*self.draw(validation.integer(count, "count"), rng))

    def expectation(self, function: Callable[[Array, Array], Any]) -> Estimate:
        """The mean of a function of the samples.

        Parameters
        ----------
        function : callable
            Takes inputs (S, n) and targets (S, m), and returns one row for each sample.

        Returns
        -------
        Estimate
        """
        return self.estimate(
            lambda data: np.tensordot(data.weights, _rows(function, data.inputs, data.targets), 1)[()]
        )

    def estimate(self, statistic: Callable[["Data"], Any]) -> Estimate:
        """A statistic of these samples, and how far it may be from that of the distribution."""
        value = statistic(self)
        return Estimate(value, np.zeros_like(value)[()])

    def resolving(self, steepness: Callable[[Array], Demand]) -> "Data":
        """Samples that are dense enough for a network. Only a quadrature has any choice.

        `steepness(factor)` says what is needed for the inputs x = factor ξ, with ξ standard normal.
        """
        return self

    def table(self, domain: Domain) -> Table:
        """The inputs, targets and weights as numbers of `domain`."""
        inputs, targets, weights = map(domain.from_floats, (self.inputs, self.targets, self.given_weights))
        return inputs, targets, self.weights if domain.dtype is float else weights / weights.sum()

    def exact_targets(self, inputs: Array, domain: Domain) -> Array:
        """The targets in `domain`, without noise, given these data's `inputs` in it."""
        return domain.from_floats(self.targets)


class GaussianData(Data):
    """A distribution. The samples that stand for it are built on first use: an exact problem needs none.

    `tolerance` is None for the data of `Data.teacher`, which never prefer a grid to the pair integrals.
    """

    def __init__(
        self,
        distribution: Gaussian,
        tolerance: float | None = None,
        samples: int | None = None,
        seed: int = 0,
    ) -> None:
        self.distribution, self.noise = distribution, distribution.noise
        self.shape = distribution.covariance.size, distribution.outputs
        self.asked_tolerance, self.tolerance = tolerance, tolerance or _TOLERANCE
        self.asked_samples, self.seed = samples, seed
        self._last: GaussianData | None = None  # on the last other rule that was asked for

    @functools.cached_property
    def rule(self) -> GridRule | SobolRule:
        if self.refines:
            return gaussian.grid_rule(self.distribution, self.tolerance)
        return gaussian.sobol_rule(self.distribution.dimension, self.asked_samples, self.seed)

    @functools.cached_property
    def _samples(self) -> Data:
        points, weights = self.rule.nodes()
        return Data(*self.distribution.samples(points), weights)

    inputs: Any = property(lambda self: self._samples.inputs)
    targets: Any = property(lambda self: self._samples.targets)
    given_weights: Any = property(lambda self: self._samples.given_weights)
    weights: Any = property(lambda self: self._samples.weights)

    @property
    def cov(self) -> Array:
        return self.distribution.covariance.matrix

    @property
    def grid(self) -> quadrature.Grid | None:
        return self.rule.grid if isinstance(self.rule, GridRule) else None

    @property
    def refines(self) -> bool:
        return self.asked_samples is None and self.distribution.dimension <= 3

    @functools.cached_property
    def error(self) -> float:
        rule = self.rule
        return rule.error if isinstance(rule, GridRule) else gaussian.sobol_error(self.distribution, rule)

    def __repr__(self) -> str:
        noise = f", noise={self.noise:g}" if self.noise else ""
        return f"Data(Gaussian, inputs={self.shape[0]}, outputs={self.shape[1]}{noise})"

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self.distribution.samples(rng.standard_normal((count, self.distribution.dimension)))

    def exact_targets(self, inputs: Array, domain: Domain) -> Array:
        return self.distribution.teacher(inputs, domain)

    def table(self, domain: Domain) -> Table:
        inputs, _, weights = super().table(domain)
        targets = self.exact_targets(inputs, domain)
        if self.noise:
            targets = targets + domain.from_floats(self.targets - self.distribution.teacher(self.inputs))
        return inputs, targets, weights

    def _on(self, rule: GridRule) -> "GaussianData":
        """The same distribution on another grid."""
        for data in (self, self._last):
            known = None if data is None else data.rule
            if (
                data is not None
                and isinstance(known, GridRule)
                and (known.grid, known.kinked) == (rule.grid, rule.kinked)
            ):
                return data
        data = GaussianData(self.distribution, self.asked_tolerance)
        data.rule, self._last = rule, data
        return data

    @functools.cached_property
    def _factor(self) -> Array:
        """The inputs of a unit step along each axis of the grid, as columns."""
        assert isinstance(self.rule, GridRule)
        return self.distribution.inputs(self.rule.axes.T).T

    def resolving(self, steepness: Callable[[Array], Demand]) -> Data:
        if not isinstance(rule := self.rule, GridRule):
            return self
        densities, growing, kinked = steepness(self._factor)
        grid = rule.grid.at_least(densities * math.log(self.tolerance, _TOLERANCE))
        if growing:
            grid = grid.covering(growing, self.tolerance)
        if grid is rule.grid and kinked <= rule.kinked:
            return self
        grid = quadrature.affordable(grid, "The network at this θ")
        return self._on(replace(rule, grid=grid, kinked=kinked or rule.kinked))

    def estimate(self, statistic: Callable[[Data], Any]) -> Estimate:
        value = statistic(self)
        if isinstance(self.rule, GridRule):
            gaps = [abs(value - statistic(self._on(rival)._samples)) for rival in self.rule.rivals()]
            return Estimate(value, 2 * np.max(gaps, axis=0) + gaussian.ROUNDING * abs(value))
        parts = zip(np.split(self.inputs, REPLICATES), np.split(self.targets, REPLICATES), strict=True)
        return Estimate(value, gaussian.standard_error([statistic(Data(*part)) for part in parts]))

    def expectation(self, function: Callable[[Array, Array], Any]) -> Estimate:
        if not isinstance(rule := self.rule, GridRule):
            return super().expectation(function)

        def integrand(points: Array) -> Array:
            return _rows(function, *self.distribution.samples(points @ rule.axes.T)).reshape(len(points), -1)

        grid, _ = quadrature.fit(integrand, rule.grid, self.tolerance)
        grid, _ = quadrature.confirm(integrand, grid, self.tolerance, "The function")
        return Data.expectation(self._on(replace(rule, grid=grid, kinked=True)), function)  # it may be


def _rows(function: Callable[[Array, Array], Any], inputs: Array, targets: Array) -> Array:
    values = validation.real_array(function(inputs, targets), "function(inputs, targets)")
    if values.shape[:1] != (len(inputs),):
        raise InputError(f"The function must return one row for each sample, not shape {values.shape}.")
    return values


def _weights(given: Any, count: int) -> tuple[Array, Array]:
    """A weight for each sample, as given and scaled to sum to 1."""
    if given is None:
        return np.ones(count), np.full(count, 1 / count)
    given = validation.real_array(given, "weights")
    given = validation.vector(given, count, "weights").copy() if given.ndim else np.full(count, given)
    if given.min() < 0 or given.max() == 0:
        raise InputError("`weights` cannot be negative, and at least one must be positive.")
    weights = given / given.max()
    return given, weights / weights.sum()
