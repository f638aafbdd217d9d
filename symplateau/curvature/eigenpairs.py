"""The ends of the spectrum of a symmetric operator."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import linalg

from symplateau.curvature.lanczos import Lanczos, RitzPair
from symplateau.curvature.operators import (
    SymmetricOperator,
    as_operator,
    generator,
    is_matrix,
    norm,
    resolvable,
    symmetric_matrix,
)
from symplateau.errors import ConvergenceError
from symplateau.progress import progress_bar
from symplateau.validation import EPS, MAX_DENSE, Array, integer, within_limit

_ALWAYS_DENSE = 200  # rows; Lanczos would save few products
_LAPACK_MATRIX = 1_000  # rows of a given matrix whose whole spectrum is cheap
_MAX_VECTOR_ENTRIES = 10**8


@dataclass(frozen=True)
class ExtremeEigenpairs:
    """Both ends of a spectrum, outermost first: `lowest` ascends and `highest` descends.

    Vectors are unit columns and residuals are |Ax - λx|. The least eigenvalue lies between
    `lowest[0] - lowest_margin` and `lowest[0]`, and likewise at the other end.
    """

    lowest: Array
    highest: Array
    lowest_vectors: Array = field(repr=False)
    highest_vectors: Array = field(repr=False)
    lowest_residuals: Array
    highest_residuals: Array
    lowest_margin: float
    highest_margin: float
    products: int

    @property
    def norm(self) -> float:
        """The largest magnitude of an eigenvalue."""
        return float(max(abs(self.lowest[0]), abs(self.highest[0])))

    @property
    def error(self) -> float:
        """The largest margin or residual."""
        residuals = (*self.lowest_residuals, *self.highest_residuals)
        return float(max(self.lowest_margin, self.highest_margin, *residuals))


class UnresolvedSpectrumError(ConvergenceError):
    """The tolerance was not met. `partial` holds the pairs reached, with their margins and residuals."""

    partial: ExtremeEigenpairs


@dataclass(frozen=True)
class Eigenpair:
    """An eigenvalue, its unit vector and the residual |Ax - λx|."""

    value: float
    vector: Array = field(repr=False)
    residual: float
    products: int


def extreme_eigenpairs(
    operator: Any,
    k: int = 1,
    *,
    tolerance: float | None = None,
    max_products: int = 50_000,
    seed: int = 0,
    progress: bool = True,
) -> ExtremeEigenpairs:
    """The `k` algebraically lowest and highest eigenpairs of a symmetric matrix or operator.

    Repeated eigenvalues are repeated. `tolerance` is relative to the operator's norm, so that it
    has a meaning at zero; it is 1e-10, or about 1e-5 for products in float32.

    Small problems go to LAPACK. Large ones go to the Lanczos method, which
    stops only when no eigenvalue can lie further out than the tolerance, except with a probability
    of 1e-6 over its random start. If `max_products` steps do not show that, the call raises
    `UnresolvedSpectrumError`. Steps past 270 MB of basis vectors are taken twice, to save memory.

    >>> extreme_eigenpairs(np.diag([-1e-9, 0, 0, 2])).lowest
    array([-1.e-09])
    """
    max_products = integer(max_products, "max_products")
    rng = generator(seed)
    given, operator = operator, as_operator(operator)
    tolerance, size = resolvable(tolerance, 1e-10, operator), operator.size
    k = integer(k, "k", most=size if size <= MAX_DENSE else size // 2)
    if is_matrix(given) and size <= _LAPACK_MATRIX:
        return _from_matrix(symmetric_matrix(given), k, products=0)
    within_limit(2 * k * size, _MAX_VECTOR_ENTRIES, "entries of eigenvectors", "Lower `k`.")
    can_form = size <= MAX_DENSE and size <= max_products
    budget = min(size // 2, max_products - size) if can_form else max_products
    if not can_form or (size > _ALWAYS_DENSE and budget > 20 * k):
        with progress_bar(budget, "Lanczos steps", progress) as bar:
            ends = _by_deflation(operator, k, tolerance, budget, rng, bar)
        if len(ends.lowest) == k and ends.error <= tolerance * ends.norm:
            return ends
        if not can_form:
            raise _unresolved(ends, k, tolerance)
    return _from_matrix(operator.toarray(), k, operator.products)


def _from_matrix(matrix: Array, k: int, products: int) -> ExtremeEigenpairs:
    values, vectors = linalg.eigh(matrix, driver="evd", check_finite=False)
    low, high = vectors[:, :k].copy(), vectors[:, ::-1][:, :k].copy()
    lowest, highest = values[:k], values[::-1][:k]
    margin = float(len(matrix) * EPS * np.abs(values).max())
    residuals = _residuals(matrix @ low, low, lowest), _residuals(matrix @ high, high, highest)
    return ExtremeEigenpairs(lowest, highest, low, high, *residuals, margin, margin, products)


def _residuals(images: Array, vectors: Array, values: Array) -> Array:
    return np.array([norm(column) for column in (images - vectors * values).T])


def _by_deflation(
    operator: SymmetricOperator, k: int, tolerance: float, budget: int, rng: np.random.Generator, bar: Any
) -> ExtremeEigenpairs:
    """One run for each pair of ends, as a single start vector sees a repeated eigenvalue only once."""
    found = np.empty((0, operator.size))  # the lowest and the highest vector of each run, in turn
    pairs: list[RitzPair] = []
    while len(pairs) < 2 * k and budget > 0:
        locked = linalg.orth(found.T, rcond=1e-6).T if pairs else None
        run = Lanczos(operator, rng.standard_normal(operator.size), locked)
        known_norm = max((abs(pair.value) for pair in pairs), default=0.0)
        # The residuals of locked vectors add to those of later ones.
        ends = _resolve_ends(run, tolerance / (2 * k), known_norm, budget, bar)
        budget -= run.steps
        pairs += ends
        found = np.vstack([found, run.vectors(ends)])
    images = operator @ found.T
    values = np.einsum("ij,ji->i", found, images)
    residuals = _residuals(images, found.T, values)
    low = 2 * np.argsort(values[::2])
    high = 2 * np.argsort(-values[1::2]) + 1
    margins = (max(pair.margin for pair in pairs[side::2]) for side in (0, 1))
    return ExtremeEigenpairs(
        values[low],
        values[high],
        found[low].T,
        found[high].T,
        residuals[low],
        residuals[high],
        next(margins),
        next(margins),
        operator.products,
    )


def _resolve_ends(run: Lanczos, tolerance: float, known_norm: float, budget: int, bar: Any) -> list[RitzPair]:
    """Step until both ends meet the tolerance or the budget is spent."""
    ends: dict[int, RitzPair] = {}
    unresolved = [-1, 1]
    while unresolved and run.steps < budget and not run.exhausted:
        for _ in range(min(1 + run.steps // 32, budget - run.steps)):
            run.step()
            bar.update()
            if run.exhausted:
                break
        # An end is kept once resolved: rounding later adds copies of it, which blur its vector.
        ends |= {sign: run.end(sign) for sign in unresolved}
        allowed = tolerance * max(known_norm, abs(ends[-1].value), abs(ends[1].value))
        unresolved = [sign for sign in unresolved if max(ends[sign].margin, ends[sign].residual) > allowed]
    return [ends[-1], ends[1]]


def _unresolved(ends: ExtremeEigenpairs, k: int, tolerance: float) -> UnresolvedSpectrumError:
    error = UnresolvedSpectrumError(
        f"After {ends.products:,} products, {len(ends.lowest)} of {k} pairs at each end are known to "
        f"{ends.error / (ends.norm or 1):.1e} of the operator's norm, and `tolerance` is {tolerance:.1e}. "
        f"The least eigenvalue is between {ends.lowest[0] - ends.lowest_margin:.6g} and "
        f"{ends.lowest[0]:.6g}. Eigenvalues crowd at an end, or the products are inexact. Raise "
        "`tolerance` or `max_products`, or use this error's `partial` result."
    )
    error.partial = ends
    return error


def power_method(
    operator: Any, *, tolerance: float | None = None, max_products: int = 10_000, seed: int = 0
) -> Eigenpair:
    """The eigenpair of largest magnitude, by repeating e ← Ae/|Ae| (Møller 1993, section 4.1).

    With a dominant pair ±λ the iterates never settle, but two in a row span both eigenvectors, so
    the answer is read from that plane. `tolerance` bounds the residual, relative to the eigenvalue;
    it is 1e-8, or about 1e-5 for products in float32.

    >>> round(power_method(np.diag([1, -3, 2])).value, 6)
    -3.0
    """
    max_products = integer(max_products, "max_products", least=3)
    operator = as_operator(operator)
    tolerance = resolvable(tolerance, 1e-8, operator)
    iterate = generator(seed).standard_normal(operator.size)
    while operator.products + 3 <= max_products:
        iterate = iterate / norm(iterate)
        plane, triangle = linalg.qr(np.column_stack([iterate, operator @ iterate]), mode="economic")
        images = operator @ plane
        values, rotation = linalg.eigh(plane.T @ images)
        index = np.argmax(np.abs(values))
        value, vector = float(values[index]), plane @ rotation[:, index]
        residual = norm(images @ rotation[:, index] - value * vector)
        if residual <= tolerance * abs(value):
            return Eigenpair(value, vector, residual, operator.products)
        iterate = images @ (triangle[:, 1] / norm(triangle[:, 1]))
    raise ConvergenceError(
        f"After {operator.products:,} products the power method has a residual of {residual:.1e} at "
        f"the value {value:.6g}: the largest eigenvalues are too close in magnitude. Raise "
        "`max_products` or `tolerance`, or use extreme_eigenpairs."
    )
