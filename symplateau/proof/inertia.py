"""The signs of the eigenvalues of every symmetric matrix in a matrix of balls."""

import numpy as np
from flint import arb

from symplateau.series.balls import from_matrix, midpoints, to_matrix
from symplateau.validation import Array


def eigenvalue_signs(matrix: Array) -> Array:
    """Ascending signs. There are at least that many of -1 and of 1; a 0 is one that could not be decided.

    By Sylvester's law of inertia, neither a congruence nor the elimination of a nonzero pivot changes the
    counts. Floats only choose the congruences, which make the matrix nearly diagonal.
    """
    signs: list[int] = []
    rest, progress = matrix, True
    while len(rest) and progress:
        rest, before = _nearly_diagonal(rest), len(signs)
        while len(rest):
            pivot = max(range(len(rest)), key=lambda i: arb(rest[i, i]).abs_lower())
            value = rest[pivot, pivot]
            if not (value > 0 or value < 0):  # a comparison of balls is true only if it is certain
                break
            signs.append(1 if value > 0 else -1)
            others = np.delete(np.arange(len(rest)), pivot)
            rest = rest[np.ix_(others, others)] - np.outer(rest[others, pivot] / value, rest[pivot, others])
        progress = len(signs) > before
    return np.sort([*signs, *[0] * len(rest)]).astype(int)


def _nearly_diagonal(matrix: Array) -> Array:
    """Vᵀ A V, where V holds rough eigenvectors of A with its rows and columns brought to one size."""
    if not all(arb(entry).is_finite() for entry in matrix.flat):
        return np.frompyfunc(arb, 1, 1)(matrix)
    sizes = [max(arb(entry).abs_upper() for entry in row) for row in matrix]
    scales = np.array([size.rsqrt().mid() if size > 0 else arb(1) for size in sizes])
    rough = midpoints(matrix * np.outer(scales, scales)).astype(float)
    basis = to_matrix(midpoints(scales[:, None] * np.linalg.eigh(rough)[1].astype(object)))
    return from_matrix(basis.transpose() * to_matrix(matrix) * basis)
