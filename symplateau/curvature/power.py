"""The power method (Møller 1993, section 4.1)."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symplateau.curvature.lanczos import Lanczos
from symplateau.curvature.operators import as_operator, generator, norm, resolvable
from symplateau.errors import ConvergenceError
from symplateau.validation import Array, integer


@dataclass(frozen=True)
class Eigenpair:
    """An eigenvalue with its vector.

    Attributes
    ----------
    value : float
    vector : ndarray
        Of length 1.
    residual : float
        |Ax - λx|.
    products : int
    """

    value: float
    vector: Array = field(repr=False)
    residual: float
    products: int


def power_iteration(multiply: Callable[[Array], Array], start: Array) -> Iterator[tuple[Array, Array]]:
    """Each unit iterate e of e ← Ae/|Ae|, with its image Ae. A null vector stays."""
    vector = start / norm(start)
    while True:
        image = multiply(vector)
        yield vector, image
        vector = image / length if (length := norm(image)) else vector


def power_method(
    operator: Any, *, tolerance: float | None = None, max_products: int = 10_000, seed: int = 0
) -> Eigenpair:
    """The eigenpair of largest magnitude, by repeating e ← Ae/|Ae|.

    With a dominant pair ±λ the iterates never settle, but two in a row span both eigenvectors, so the
    answer is read from that plane. A small residual may belong to a lesser eigenvalue, so a short Lanczos
    run then confirms that none is larger.

    Parameters
    ----------
    operator : symmetric matrix, sparse matrix or LinearOperator
    tolerance : float, optional
        On the residual, relative to the eigenvalue: 1e-8, or about 1e-5 for products in float32.
    max_products : int
    seed : int

    Returns
    -------
    Eigenpair

    References
    ----------
    M. Møller, Efficient Training of Feed-Forward Neural Networks (1993), section 4.1.

    Examples
    --------
    >>> round(power_method(np.diag([1, -3, 2])).value, 6)
    -3.0
    """
    max_products, rng = integer(max_products, "max_products", least=3), generator(seed)
    operator = as_operator(operator)
    tolerance = resolvable(tolerance, 1e-8, operator)

    def may_step() -> bool:
        return operator.products < max_products

    for earlier, later in itertools.pairwise(
        power_iteration(operator.dot, rng.standard_normal(operator.size))
    ):
        value, vector, residual = _dominant_in_plane(earlier, later, operator.rounding / tolerance)
        if residual <= tolerance * abs(value):
            others = Lanczos(operator, rng.standard_normal(operator.size), (vector[None],), orthogonal=0)
            bound = (1 + tolerance) * abs(value)
            if all(others.step_until_excluded(sign, sign * bound, may_step) for sign in (-1, 1)):
                return Eigenpair(value, vector, residual, operator.products)
            break
        if not may_step():
            break
    raise ConvergenceError(
        f"After {operator.products:,} products the power method has a residual of {residual:.1e} at "
        f"the value {value:.6g}, but the largest eigenvalues are too close in magnitude to single one out. "
        "Raise `max_products` or `tolerance`, or use extreme_eigenpairs."
    )


def _dominant_in_plane(
    earlier: tuple[Array, Array], later: tuple[Array, Array], least_angle: float
) -> tuple[float, Array, float]:
    """The Ritz value of largest magnitude in the span of two iterates, with its vector and residual."""
    cosine = earlier[0] @ later[0]
    across = [old - cosine * new for old, new in zip(earlier, later, strict=True)]
    sine, basis = norm(across[0]), [later]
    if sine > least_angle:  # dividing by a smaller one would magnify rounding past the tolerance
        basis.append((across[0] / sine, across[1] / sine))
    vectors, images = np.swapaxes(basis, 0, 1)
    values, rotation = np.linalg.eigh(vectors @ images.T)
    index = np.argmax(np.abs(values))
    value, vector = float(values[index]), rotation[:, index] @ vectors
    return value, vector, norm(rotation[:, index] @ images - value * vector)
