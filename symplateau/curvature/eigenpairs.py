"""The ends of the spectrum of a symmetric operator."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import linalg

from symplateau.curvature.ends import End, EndSearch
from symplateau.curvature.operators import (
    as_operator,
    generator,
    is_matrix,
    norm,
    resolvable,
    symmetric_matrix,
)
from symplateau.errors import ConvergenceError
from symplateau.progress import progress_bar
from symplateau.validation import EPS, MAX_DENSE, Array, choice, integer, within_limit

_SIGNS = {"both": (-1, 1), "lowest": (-1,), "highest": (1,)}
_LAPACK_MATRIX = 1_000  # rows of a given matrix whose whole spectrum is cheap
_MAX_VECTOR_ENTRIES = 2**28  # 2 GB


@dataclass(frozen=True)
class ExtremeEigenpairs:
    """The ends of a spectrum, outermost first. An end that was not asked for is empty.

    Attributes
    ----------
    lowest, highest : ndarray, (k,)
        `lowest` ascends and `highest` descends.
    lowest_vectors, highest_vectors : ndarray, (size, k)
        Unit columns.
    lowest_residuals, highest_residuals : ndarray, (k,)
        |Ax - λx|.
    lowest_margin, highest_margin : float
        Each true eigenvalue, counted from its end, is within this of the one given.
    norm : float
        The largest magnitude of an eigenvalue that was seen, at either end.
    products : int
    """

    lowest: Array
    highest: Array
    lowest_vectors: Array = field(repr=False)
    highest_vectors: Array = field(repr=False)
    lowest_residuals: Array
    highest_residuals: Array
    lowest_margin: float
    highest_margin: float
    norm: float
    products: int

    @property
    def error(self) -> float:
        """The largest margin or residual."""
        low = [self.lowest_margin, *self.lowest_residuals] if len(self.lowest) else []
        high = [self.highest_margin, *self.highest_residuals] if len(self.highest) else []
        return float(max(low + high))


class UnresolvedSpectrumError(ConvergenceError):
    """The tolerance was not met. `partial` holds the pairs reached, with their margins and residuals."""

    partial: ExtremeEigenpairs


def extreme_eigenpairs(
    operator: Any,
    k: int = 1,
    *,
    which: str = "both",
    tolerance: float | None = None,
    max_products: int = 50_000,
    confirm: bool = True,
    seed: int = 0,
    progress: bool = True,
) -> ExtremeEigenpairs:
    """The `k` algebraically lowest or highest eigenpairs. Repeated eigenvalues are repeated.

    Small problems go to LAPACK. Large ones go to the Lanczos method, which stops only when no eigenvalue
    can have been missed, except with a probability of about 1e-6 over its random starts.

    Parameters
    ----------
    operator : symmetric matrix, sparse matrix or LinearOperator
    k : int
    which : {"both", "highest", "lowest"}
        The highest eigenvalues of a Hessian are far apart and cheap; the lowest often crowd near zero.
    tolerance : float, optional
        On margins and residuals, relative to the operator's norm so that it has a meaning at zero.
        It is 1e-10, or about 1e-5 for products in float32.
    max_products : int
        Every product counts toward it.
    confirm : bool
        False saves the products that show that nothing was missed. Like SciPy's `eigsh`, the call then
        trusts small residuals, and may skip an eigenvalue or a copy of one; its margins are infinite.
    seed : int
    progress : bool

    Returns
    -------
    ExtremeEigenpairs

    Raises
    ------
    UnresolvedSpectrumError
        If `max_products` do not reach the tolerance.

    References
    ----------
    B. Parlett, The Symmetric Eigenvalue Problem (1998), chapters 10 and 13.

    Examples
    --------
    >>> extreme_eigenpairs(np.diag([-1e-9, 0, 0, 2])).lowest
    array([-1.e-09])
    """
    signs, rng = _SIGNS[choice(which, _SIGNS, "which")], generator(seed)
    max_products = integer(max_products, "max_products", least=4)  # a test, a step and two residuals
    confirm = choice(confirm, (False, True), "confirm")
    given, operator = operator, as_operator(operator)
    tolerance, size = resolvable(tolerance, 1e-10, operator), operator.size
    k = integer(k, "k", most=size if size <= MAX_DENSE else size // 2)
    if is_matrix(given) and size <= _LAPACK_MATRIX:
        return _result(*_from_matrix(symmetric_matrix(given), k, signs, EPS), products=0)
    within_limit(len(signs) * k * size, _MAX_VECTOR_ENTRIES, "entries of eigenvectors", "Lower `k`.")
    left = max_products - operator.products
    can_form = size <= min(MAX_DENSE, left)
    # Lanczos may spend what forming the matrix would cost; half of that if a crowded end is likely.
    limit = min(size // len(signs), left - size) if can_form else max_products
    worthwhile = 4 * k + 16 if len(signs) == 1 else max(100, 20 * k)  # the steps that it seldom beats
    if not can_form or limit > worthwhile:
        with progress_bar(limit, "Lanczos steps", progress) as bar:
            search = EndSearch(operator, k, signs, tolerance, limit, confirm, rng, bar)
            found = _result(search.find(), search.norm, operator.products)
        pairs = min(len(search.ends[sign].values) for sign in signs)
        error = found.error if confirm else max(*found.lowest_residuals, *found.highest_residuals, 0.0)
        if pairs == k and error <= tolerance * found.norm:
            return found
        if not can_form:
            raise _unresolved(found, pairs, k, error, tolerance)
    return _result(*_from_matrix(operator @ np.eye(size), k, signs, operator.rounding), operator.products)


def _from_matrix(
    matrix: Array, k: int, signs: tuple[int, ...], rounding: float
) -> tuple[dict[int, End], float]:
    values, vectors = linalg.eigh(matrix / 2 + matrix.T / 2, driver="evd", check_finite=False)
    largest = float(np.abs(values).max())
    # The errors of inexact products are about as large in the symmetric part as in the other.
    margin = (len(matrix) * EPS + 2 * rounding) * largest + norm((matrix - matrix.T).ravel())
    ends = {}
    for sign in signs:
        outer, rows = values[::-sign][:k], vectors.T[::-sign][:k].copy()
        residuals = np.array([norm(row) for row in rows @ matrix.T - outer[:, None] * rows])
        ends[sign] = End(outer, rows, residuals, margin)
    return ends, largest


def _result(ends: dict[int, End], largest: float, products: int) -> ExtremeEigenpairs:
    size = next(iter(ends.values())).vectors.shape[1]
    low, high = (ends.get(sign, End.empty(size, math.inf)) for sign in (-1, 1))
    return ExtremeEigenpairs(
        *(low.values, high.values, low.vectors.T, high.vectors.T, low.residuals, high.residuals),
        *(low.margin, high.margin, largest, products),
    )


def _unresolved(
    found: ExtremeEigenpairs, pairs: int, k: int, reached: float, tolerance: float
) -> UnresolvedSpectrumError:
    advice = ""
    if len(found.lowest):
        least = found.lowest[0]
        advice = f" The least eigenvalue is between {least - found.lowest_margin:.6g} and {least:.6g}."
    if len(found.lowest) and len(found.highest):
        advice += ' If one end will do, pass which="highest" or "lowest".'
    error = UnresolvedSpectrumError(
        f"After {found.products:,} products, {pairs} of {k} pairs are known to "
        f"{reached / (found.norm or 1):.1e} of the operator's norm, and `tolerance` is {tolerance:.1e}. "
        f"Eigenvalues crowd at an end, or the products are inexact.{advice} Raise `tolerance` or "
        "`max_products`, or use this error's `partial` result."
    )
    error.partial = found
    return error
