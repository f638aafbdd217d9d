"""Expectations over Gaussian inputs with a symbolic teacher, by quadrature or quasi-Monte Carlo."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symplateau import validation
from symplateau.codegen.kernel import Kernel, module_source, rename
from symplateau.codegen.stable import stabilize
from symplateau.errors import InputError, NonFiniteError
from symplateau.estimate import Estimate
from symplateau.model import quadrature
from symplateau.model.data import Data
from symplateau.model.quadrature import MAX_NODES, Demand, Grid
from symplateau.series.domains import FLOATS, Domain
from symplateau.validation import Array

_FIRST_GRID = {1: Grid((12,), 9.0), 2: Grid((4, 4), 8.0), 3: Grid((1, 1, 1), 7.5)}
_REPLICATES = 16
_DEFAULT_SAMPLES = 2**16


@dataclass(frozen=True)
class Teacher:
    """Targets as expressions in the inputs; it holds no compiled code, so that it pickles."""

    variables: tuple[sp.Symbol, ...]
    expressions: tuple[sp.Expr, ...]

    def __call__(self, inputs: Array, domain: Domain = FLOATS) -> Array:
        """Targets (S, m) for inputs (S, n)."""
        with np.errstate(all="ignore"):
            targets = np.column_stack(_compiled(self, domain)(*inputs.T))
        if domain is FLOATS and (np.iscomplexobj(targets) or not np.isfinite(targets).all()):
            raise NonFiniteError("The teacher must be real and finite for all inputs, as a Gaussian has all.")
        return targets


@functools.lru_cache(maxsize=64)
def _compiled(teacher: Teacher, domain: Domain) -> Callable[..., tuple[Array, ...]]:
    kernel = Kernel("targets", "The teacher.", teacher.variables, list(map(stabilize, teacher.expressions)))
    return domain.load(module_source("Generated in memory.", [kernel], domain.target)).targets


class GaussianData(Data):
    """Samples that stand for x = factor ξ, with ξ standard normal, and targets teacher(x)."""

    def __init__(self, teacher: Teacher, factor: Array, points: Array, weights: Array | None) -> None:
        self.teacher, self.factor = teacher, factor
        inputs = points @ factor.T
        super().__init__(inputs, teacher(inputs), weights)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        inputs = rng.standard_normal((count, len(self.factor))) @ self.factor.T
        return inputs, self.teacher(inputs)

    def exact_targets(self, inputs: Array, domain: Domain) -> Array:
        return self.teacher(inputs, domain)


class QuadratureData(GaussianData):
    def __init__(self, teacher: Teacher, factor: Array, grid: Grid, tolerance: float, error: float) -> None:
        super().__init__(teacher, factor, *grid.nodes())
        self.grid, self.tolerance, self.error = grid, tolerance, error
        self._refined: QuadratureData | None = None  # the last one asked for

    def _on(self, grid: Grid) -> "QuadratureData":
        if grid == self.grid:
            return self
        refined = self._refined
        if refined is None or grid != refined.grid:
            refined = QuadratureData(self.teacher, self.factor, grid, self.tolerance, self.error)
            self._refined = refined
        return refined

    def resolving(self, steepness: Callable[[Array], Demand]) -> Data:
        densities, growing = steepness(self.factor)
        grid = self.grid.at_least(densities * np.log(self.tolerance) / np.log(1e-9))
        if growing:
            grid = grid.covering(growing, self.tolerance)
        return self._on(quadrature.affordable(grid, "The network at this θ"))

    def estimate(self, statistic: Callable[[Data], Any]) -> Estimate:
        value = statistic(self)
        return Estimate(value, abs(value - statistic(self._on(self.grid.finer()))))

    def expectation(self, function: Callable[[Array, Array], Any]) -> Estimate:
        def integrand(points: Array) -> Array:
            values = GaussianData(self.teacher, self.factor, points, None).evaluate(function)
            return values.reshape(len(points), -1)

        grid, _ = quadrature.fit(integrand, self.grid, self.tolerance)
        grid, _ = quadrature.confirm(integrand, grid, self.tolerance, "The function")
        return Data.expectation(self._on(grid), function)


class SobolData(GaussianData):
    """Independently scrambled Sobol sequences, whose spread is the error bar."""

    def __init__(self, teacher: Teacher, factor: Array, samples: int, seed: int) -> None:
        from scipy.stats import qmc

        power = int(np.ceil(np.log2(samples / _REPLICATES)))
        validation.within_limit(
            _REPLICATES * 2**power * len(factor), 10 * MAX_NODES, "numbers", "Lower `samples`."
        )
        normals = (
            qmc.MultivariateNormalQMC(np.zeros(len(factor)), rng=rng)
            for rng in np.random.default_rng(seed).spawn(_REPLICATES)
        )
        super().__init__(teacher, factor, np.concatenate([n.random(2**power) for n in normals]), None)
        squares = self.expectation(lambda _, targets: targets**2)
        self.error = float((squares.error / (squares.value + np.finfo(float).tiny)).max())

    def estimate(self, statistic: Callable[[Data], Any]) -> Estimate:
        parts = zip(np.split(self.inputs, _REPLICATES), np.split(self.targets, _REPLICATES), strict=True)
        spread = np.std([statistic(Data(*part)) for part in parts], axis=0, ddof=1)
        return Estimate(statistic(self), spread / np.sqrt(_REPLICATES))


def gaussian_data(
    teacher: Any, variables: Any, cov: Any, tolerance: float, samples: int | None, seed: int
) -> GaussianData:
    """See `Data.gaussian`."""
    targets = _teacher(teacher, variables)
    factor = _factor(cov, len(targets.variables))
    if not 1e-13 <= validation.real(tolerance, "tolerance") <= 1e-2:
        raise InputError(f"`tolerance` must lie between 1e-13 and 1e-2, not {tolerance}.")
    seed = validation.integer(seed, "seed", least=0)
    if samples is not None or len(factor) > 3:
        count = _DEFAULT_SAMPLES if samples is None else validation.integer(samples, "samples", _REPLICATES)
        return SobolData(targets, factor, count, seed)

    def moments(frame: Array, points: Array) -> Array:
        values = targets(points @ frame.T)
        growth = 1 + np.einsum("si,si->s", points, points)[:, None]
        return np.hstack([values, values**2, values * growth])

    def fitted(frame: Array) -> tuple[Grid, float, Array]:
        return *quadrature.fit(functools.partial(moments, frame), _FIRST_GRID[len(frame)], tolerance), frame

    grid, error, frame = fitted(factor)
    if len(factor) > 1:
        turned = fitted(factor @ _steep_axes(targets, factor))
        # A steep student follows the teacher's ridge; in three inputs that is worth twice the nodes.
        if turned[0].count < (len(factor) - 1) * grid.count:
            grid, error, frame = turned
    grid, gap = quadrature.confirm(functools.partial(moments, frame), grid, tolerance, "The teacher")
    return QuadratureData(targets, frame, grid, tolerance, max(error, gap) + validation.EPS)


def _steep_axes(teacher: Teacher, factor: Array) -> Array:
    """The principal axes of the teacher's gradient. Along them a ridge needs one fine axis, not all."""
    points = quadrature.probes(len(factor)) @ factor.T
    slopes = np.array(
        [(teacher(points + 1e-5 * axis) - teacher(points - 1e-5 * axis)).ravel() for axis in factor.T]
    )
    return np.linalg.svd(slopes)[0]


def _teacher(teacher: Any, variables: Any) -> Teacher:
    if isinstance(variables, np.ndarray):
        variables = variables.tolist()
    given = list(variables) if isinstance(variables, Sequence | sp.MatrixBase | sp.Tuple) else [variables]
    if not given or not all(isinstance(v, sp.Symbol) for v in given) or len(set(given)) < len(given):
        raise InputError(f"`variables` must be a list of distinct SymPy symbols, not {variables!r}.")
    ours = sp.symbols(f"x:{len(given)}", real=True)
    outputs = list(teacher) if isinstance(teacher, list | tuple | sp.MatrixBase) else [teacher]
    if not outputs:
        raise InputError("`teacher` is empty.")
    return Teacher(ours, tuple(rename(e, dict(zip(given, ours, strict=True))) for e in outputs))


def _factor(cov: Any, dimension: int) -> Array:
    """F with F Fᵀ = cov. It is checked as a correlation matrix, so the inputs' scales do not matter."""
    matrix = validation.real_array(cov, "cov")
    if matrix.shape in ((), (dimension,)):
        matrix = np.eye(dimension) * matrix
    if matrix.shape != (dimension, dimension):
        raise InputError(
            f"`cov` must be a number or have shape {(dimension, dimension)}, not {matrix.shape}."
        )
    if np.diag(matrix).min() <= 0:
        raise InputError("`cov` is not a covariance: every variance must be positive.")
    deviations = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(deviations, deviations)
    values, vectors = np.linalg.eigh((correlation + correlation.T) / 2)
    if abs(correlation - correlation.T).max() > 1e-6 or values[0] < -1e-6:  # float32 rounding passes
        raise InputError("`cov` is not a covariance: it must be symmetric and positive semidefinite.")
    values = np.where(values > dimension * validation.EPS, values, 0)
    return deviations[:, None] * (vectors * np.sqrt(values)) @ vectors.T
