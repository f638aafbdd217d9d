"""The density of an operator's eigenvalues, from products alone."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy import linalg, special

from symplateau.curvature.estimators import sample_mean
from symplateau.curvature.lanczos import ORTHOGONAL_STEPS, Lanczos
from symplateau.curvature.operators import SymmetricOperator, as_operator, generator, norm
from symplateau.errors import ConvergenceError
from symplateau.estimate import Estimate
from symplateau.progress import progress_bar
from symplateau.validation import Array, choice, integer, positive, real, within_limit

_GRID_POINTS = 1001
_MAX_GRID_POINTS = 100_000
_MOMENT_SLACK = 1e-4  # moments of a few sharp peaks fit no smooth density exactly


@dataclass(frozen=True)
class SpectralDensity:
    """A density of eigenvalues on `grid`, with integral 1 and the standard `error` of each value.

    Attributes
    ----------
    grid, density, error : ndarray
        The error is that of the random probes, for the density as it is smoothed.
    replicates : ndarray
        The density that each probe gives, as a row.
    method : str
    width : float or None
        The standard deviation of the smoothing Gaussian, for the method "lanczos".
    products : int
    """

    grid: Array = field(repr=False)
    density: Array = field(repr=False)
    error: Array = field(repr=False)
    replicates: Array = field(repr=False)
    method: str
    width: float | None
    products: int

    def share(self, low: float, high: float) -> Estimate:
        """The share of the smoothed density in an interval.

        Parameters
        ----------
        low, high : float
            They may be infinite.

        Returns
        -------
        Estimate
        """
        low, high = (x if x in (-np.inf, np.inf) else real(x, "low, high") for x in (low, high))
        spacing = self.grid[1] - self.grid[0]
        covered = np.minimum(self.grid + spacing / 2, high) - np.maximum(self.grid - spacing / 2, low)
        covered = np.maximum(covered, 0)
        return Estimate(self.density @ covered, sample_mean(self.replicates @ covered).error)


def spectral_density(
    operator: Any,
    method: str = "lanczos",
    *,
    probes: int = 10,
    steps: int = 80,
    moments: int = 8,
    width: float | None = None,
    seed: int = 0,
    progress: bool = True,
) -> SpectralDensity:
    """Estimate the density of the eigenvalues of a symmetric matrix or operator.

    Parameters
    ----------
    operator : symmetric matrix, sparse matrix or LinearOperator
    method : {"lanczos", "moments"}
        Stochastic Lanczos quadrature, smoothed by a Gaussian; or Skilling's method, which gives the density
        of greatest entropy with the first few Chebyshev moments.
    probes : int
        The number of random vectors.
    steps : int
        Lanczos steps for each probe; for "moments", those of the one run that finds the spectrum's range.
    moments : int
    width : float, optional
        The Gaussian's standard deviation; by default the spectrum's range over `steps`.
    seed : int
    progress : bool

    Returns
    -------
    SpectralDensity

    References
    ----------
    L. Lin, Y. Saad and C. Yang, SIAM Review 58 (2016), 34-65.
    L. Knizhnerman, Computational Mathematics and Mathematical Physics 36 (1996), 1481-1492.
    M. Møller, Efficient Training of Feed-Forward Neural Networks (1993), section 4.1.

    Examples
    --------
    >>> round(float(spectral_density(np.diag([0] * 90 + [1] * 10)).share(-0.5, 0.5)), 1)
    0.9
    """
    method = choice(method, ("lanczos", "moments"), "method")
    probes, steps = integer(probes, "probes", 2, 10_000), integer(steps, "steps", 2, 2_000)
    moments = integer(moments, "moments", 1, 40)
    width = None if width is None else positive(width, "width")
    rng, operator = generator(seed), as_operator(operator)
    with progress_bar(probes, "Probes", progress) as bar:
        if method == "lanczos":
            return _by_quadrature(operator, probes, steps, width, rng, bar)
        return _by_moments(operator, probes, steps, moments, rng, bar)


def _run(
    operator: SymmetricOperator, steps: int, rng: np.random.Generator, orthogonal: int = ORTHOGONAL_STEPS
) -> Lanczos:
    run = Lanczos(operator, rng.standard_normal(operator.size), orthogonal=orthogonal)
    while run.steps < min(steps, operator.size) and not run.exhausted:
        run.step()
    return run


def _extent(low: float, high: float) -> float:
    """The length of a spectrum, or a stand-in if it is a single point."""
    magnitude = max(abs(low), abs(high))
    return high - low if high - low > 1e-10 * magnitude else magnitude or 1.0


def _by_quadrature(
    operator: SymmetricOperator, probes: int, steps: int, width: float | None, rng: Any, bar: Any
) -> SpectralDensity:
    # Without orthogonal vectors a rule still integrates polynomials of degree 2 steps - 1 (Knizhnerman), and
    # those resolve the default width. A narrower one, or a spectrum of under `steps` points, gains from them.
    rules, orthogonal = [], ORTHOGONAL_STEPS if width or operator.size <= steps else 0
    for _ in range(probes):
        rules.append(_run(operator, steps, rng, orthogonal).quadrature())
        bar.update()
    low, high = min(nodes[0] for nodes, _ in rules), max(nodes[-1] for nodes, _ in rules)
    width = width or float(_extent(low, high) / steps)
    points = max(_GRID_POINTS, 3 * (high - low) / width)
    within_limit(points, _MAX_GRID_POINTS, "grid points", "Raise `width`.")
    grid = np.linspace(low - 5 * width, high + 5 * width, int(points))
    replicates = np.array(
        [np.exp(-(((grid[:, None] - nodes) / width) ** 2) / 2) @ weights for nodes, weights in rules]
    ) / math.sqrt(2 * math.pi)
    mean = sample_mean(replicates)
    return SpectralDensity(
        grid, mean.value / width, mean.error / width, replicates / width, "lanczos", width, operator.products
    )


def _by_moments(
    operator: SymmetricOperator, probes: int, steps: int, count: int, rng: Any, bar: Any
) -> SpectralDensity:
    run = _run(operator, steps, rng)
    low, high = run.end(-1), run.end(1)
    center = (low.values[0] + high.values[0]) / 2
    radius = 0.51 * _extent(low.values[0], high.values[0]) + max(*low.residuals, *high.residuals)
    samples = np.empty((probes, count))
    for sample in samples:
        sample[:] = chebyshev_moments(operator, rng.standard_normal(operator.size), center, radius, count)
        bar.update()
    grid = np.linspace(-1, 1, _GRID_POINTS)
    basis = chebyshev.chebvander(grid, count)[:, 1:]
    mean = samples.mean(axis=0)
    masses, curvature = _greatest_entropy(basis, mean)
    # Each probe's first-order effect on the fit carries the moments' errors over to the density.
    effects = linalg.solve(curvature, (samples - mean).T, assume_a="pos").T @ (basis - masses @ basis).T
    replicates = masses * (1 + effects)
    cell = (grid[1] - grid[0]) * radius
    error = sample_mean(replicates).error / cell
    return SpectralDensity(
        center + radius * grid, masses / cell, error, replicates / cell, "moments", None, operator.products
    )


def chebyshev_moments(operator: Any, probe: Array, center: float, radius: float, count: int) -> Array:
    """v·C_k(B)v for k = 1..count, with v the unit `probe` and B = (operator - center)/radius.

    As 2 C_i C_j = C_(i+j) + C_(i-j), each product gives two moments.
    """
    previous, current = np.zeros_like(probe), probe / norm(probe)
    moments = [1.0]
    for order in range((count + 1) // 2):
        image = (operator @ current - center * current) / radius
        previous, current = current, 2 * image - previous if order else image
        moments.append(2 * previous @ current - moments[1] if order else previous @ current)
        moments.append(2 * current @ current - 1)
    return np.array(moments[1 : count + 1])


def _greatest_entropy(basis: Array, moments: Array) -> tuple[Array, Array]:
    """Masses ∝ exp(basis θ) with the given moments, by damped Newton steps, and the Hessian there."""

    def dual(theta: Array) -> float:
        return special.logsumexp(basis @ theta) - theta @ moments + _MOMENT_SLACK**2 * (theta @ theta) / 2

    theta = np.zeros(len(moments))
    for _ in range(2_000):
        masses = special.softmax(basis @ theta)
        centered = basis - masses @ basis
        slope = masses @ basis - moments + _MOMENT_SLACK**2 * theta
        curvature = (centered.T * masses) @ centered + _MOMENT_SLACK**2 * np.eye(len(theta))
        step = -linalg.solve(curvature, slope, assume_a="pos")
        if -slope @ step < 1e-9:
            return masses, curvature
        current = dual(theta)
        while dual(theta + step) > current + slope @ step / 4:
            step /= 2
        theta = theta + step
    raise ConvergenceError(
        'No smooth density was found for these moments. Lower `moments`, or use method="lanczos".'
    )
