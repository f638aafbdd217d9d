"""The least value of a homogeneous polynomial of even degree on the unit sphere."""

import numpy as np

from symplateau.series.monomials import Monomials
from symplateau.series.series import Series
from symplateau.validation import Array

_PROBES, _STARTS = 2_000, 8
_PROJECTIONS = 2_000  # enough for a form whose least value is 1e-4 of its largest


def least_found(form: Series) -> float:
    """The least value that a search finds on the sphere. The true least value is no larger."""
    from scipy.optimize import minimize

    degree, size = form.basis.order, np.abs(form.coefficients).max() or 1.0

    def values(points: Array) -> Array:
        return (
            form.coefficients / size @ form.basis.values(points) / np.sum(points**2, axis=1) ** (degree / 2)
        )

    points = np.random.default_rng(0).normal(size=(_PROBES, form.basis.variables))
    starts = points[np.argsort(values(points))[:_STARTS]]
    return size * min(minimize(lambda x: values(x[None])[0], start).fun for start in starts)


def exceeds(form: Series, level: float, least: float) -> bool:
    """Whether the form, less `level` on the sphere, is found to be a sum of squares. False shows nothing.

    The form is mᵀGm for the monomials m of half its degree, and G is sought by projecting in turn on
    the matrices that give the form and on the positive definite ones. `least` is from `least_found`.

    References
    ----------
    Parrilo, Semidefinite programming relaxations for semialgebraic problems.
    """
    basis = form.basis
    half = basis.of_degree(basis.order // 2)
    products = np.array([row[half] for row in basis.products[half]])
    wanted = form.coefficients - level * _sphere(basis)
    counts = np.maximum(np.bincount(products.ravel(), minlength=len(basis)), 1)
    gram = np.zeros(products.shape)
    for _ in range(_PROJECTIONS if least > level else 0):
        gram += ((wanted - np.bincount(products.ravel(), gram.ravel(), len(basis))) / counts)[products]
        values, vectors = np.linalg.eigh(gram)
        if values[0] > 0:
            return True
        gram = vectors * np.maximum(values, (least - level) / 2) @ vectors.T
    return False


def _sphere(basis: Monomials) -> Array:
    """The coefficients of |x|^order."""
    square = np.zeros(len(basis))
    square[basis.of_degree(2)] = basis.exponents[basis.of_degree(2)].max(axis=1) == 2
    return (Series(square, basis) ** (basis.order // 2)).coefficients
