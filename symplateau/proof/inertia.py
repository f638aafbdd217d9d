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
    signs, rest = _eliminated(matrix)
    if len(rest):  # the congruence also keeps the radii from growing, so begin again
        signs, rest = [], matrix
    while len(rest):
        found, rest = _eliminated(_nearly_diagonal(rest))
        if not found:
            break
        signs += found
    return np.array(sorted([*signs, *[0] * len(rest)]), int)


def _eliminated(matrix: Array) -> tuple[list[int], Array]:
    """The signs of the pivots that exclude 0, the largest first, and what they leave of the matrix."""
    signs, rows = [], [list(map(arb, row)) for row in matrix.tolist()]
    while rows:
        sizes = [row[i].abs_lower() for i, row in enumerate(rows)]
        pivot = sizes.index(max(sizes)) if all(map(arb.is_finite, sizes)) else 0
        value = rows[pivot][pivot]
        if not (value > 0 or value < 0):  # a comparison of balls is true only if it is certain
            break
        signs.append(1 if value > 0 else -1)
        top = rows.pop(pivot)
        del top[pivot]
        for row in rows:
            factor = row.pop(pivot) / value
            row[:] = [entry - factor * above for entry, above in zip(row, top, strict=True)]
    return signs, np.array(rows, object)


def _nearly_diagonal(matrix: Array) -> Array:
    """Vᵀ A V, where V holds rough eigenvectors of A with its rows and columns brought to one size."""
    if not all(arb(entry).is_finite() for entry in matrix.flat):
        return np.frompyfunc(arb, 1, 1)(matrix)
    sizes = [max(arb(entry).abs_upper() for entry in row) for row in matrix]
    scales = np.array([size.rsqrt().mid() if size > 0 else arb(1) for size in sizes])
    rough = midpoints(matrix * np.outer(scales, scales)).astype(float)
    basis = to_matrix(midpoints(scales[:, None] * np.linalg.eigh(rough)[1].astype(object)))
    return from_matrix(basis.transpose() * to_matrix(matrix) * basis)
