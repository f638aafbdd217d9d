"""Symmetric linear operators that check what goes in and what comes out."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from symplateau.errors import InputError, NonFiniteError
from symplateau.validation import EPS, Array, integer, positive, real_array

_ASYMMETRY = 1e-5  # relative; above the noise of float32 entries and of finite-difference products
_BLOCK_ENTRIES = 2**20


class SymmetricOperator(LinearOperator):
    """A SciPy `LinearOperator` from `multiply`, which maps a (size,) or (size, k) array to its image.

    `products` counts the vectors multiplied so far, and `rounding` is their relative precision.
    """

    def __init__(self, size: int, multiply: Callable[[Array], Array], rounding: float = EPS) -> None:
        super().__init__(np.dtype(float), (size, size))
        self.size, self.rounding = size, rounding
        self.products = 0
        self._multiply = multiply

    def dot(self, x: Any) -> Any:
        if type(x) is not np.ndarray and (isinstance(x, LinearOperator) or np.isscalar(x)):
            return super().dot(x)
        return self.matvec(x)

    def __matmul__(self, x: Any) -> Any:
        return self.matvec(x) if type(x) is np.ndarray else super().__matmul__(x)

    def matvec(self, x: Any) -> Array:
        x = real_array(x.toarray() if type(x) is not np.ndarray and sparse.issparse(x) else x, "vector")
        if x.ndim not in (1, 2) or len(x) != self.size:
            raise InputError(f"`vector` must have shape ({self.size},) or ({self.size}, k), not {x.shape}.")
        self.products += x.size // self.size
        image = self._multiply(x)
        if not np.isfinite(image).all():
            raise NonFiniteError("The operator turned a finite vector into NaN or inf; check its scale.")
        return image

    matmat = rmatvec = rmatmat = _matvec = _matmat = matvec

    def _adjoint(self) -> "SymmetricOperator":
        return self

    _transpose = _adjoint

    def toarray(self) -> Array:
        """The dense matrix, from one product for each column."""
        matrix = self @ np.eye(self.size)
        return (matrix + matrix.T) / 2


def is_matrix(value: Any) -> bool:
    """Whether `value` lists its entries, unlike a sparse matrix or an operator."""
    return not (hasattr(value, "matvec") or sparse.issparse(value))


def symmetric_matrix(value: Any, name: str = "operator") -> Array:
    """A finite, square and symmetric array; asymmetry at the level of rounding is averaged away."""
    if callable(value):
        raise InputError(f"`{name}` is a function; wrap it in a scipy.sparse.linalg.LinearOperator.")
    matrix = real_array(value, name)
    _check_square(matrix.shape, name)
    _check_symmetric(np.abs(matrix - matrix.T).max(), np.abs(matrix).max(), name)
    return matrix / 2 + matrix.T / 2


def as_operator(value: Any, name: str = "operator") -> SymmetricOperator:
    """A dense matrix, sparse matrix or `LinearOperator` as a `SymmetricOperator` with its own count."""
    if isinstance(value, SymmetricOperator):
        return SymmetricOperator(value.size, value._multiply, value.rounding)
    if is_matrix(value):
        matrix = symmetric_matrix(value, name)
        return SymmetricOperator(len(matrix), matrix.__matmul__)
    _check_square(value.shape, name)
    foreign = value.tocsr() if sparse.issparse(value) else aslinearoperator(value)
    x, y = np.random.default_rng(0).standard_normal((2, value.shape[0]))
    operator = SymmetricOperator(len(x), lambda x: _foreign_product(foreign, x), _rounding(foreign, x, name))
    image_x, image_y = operator @ x, operator @ y
    _check_symmetric(abs(y @ image_x - x @ image_y), norm(image_x) + norm(image_y), name)
    operator.products = 0
    return operator


def norm(x: Array) -> float:
    """The length of a vector, without overflow or underflow of its squares."""
    return float(linalg.norm(x, check_finite=False))


def power_iteration(multiply: Callable[[Array], Array], start: Array) -> Iterator[tuple[Array, Array]]:
    """Each unit iterate e of the power method, e ← Ae/|Ae|, with its image Ae. A null vector stays."""
    vector = start / norm(start)
    while True:
        image = multiply(vector)
        yield vector, image
        vector = image / length if (length := norm(image)) else vector


def generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(integer(seed, "seed", least=0))


def block_widths(size: int, count: int) -> Iterator[int]:
    """Split `count` vectors of length `size` into blocks of bounded memory."""
    width = max(1, _BLOCK_ENTRIES // size)
    return (min(width, count - done) for done in range(0, count, width))


def resolvable(tolerance: float | None, default: float, operator: SymmetricOperator) -> float:
    """The given tolerance, or else the default if the operator's products are precise enough for it."""
    return max(default, 100 * operator.rounding) if tolerance is None else positive(tolerance, "tolerance")


def _rounding(operator: Any, x: Array, name: str) -> float:
    """Judged by a product, as a float32 matrix that is given float64 vectors computes in float64."""
    try:
        image = operator @ x
    except ValueError as error:
        raise InputError(f"`{name}` cannot multiply a vector of shape {x.shape}: {error}") from error
    if image.dtype.kind == "c":
        raise InputError(f"`{name}` must be real, but its products have the dtype {image.dtype}.")
    return float(np.finfo(image.dtype).eps) if image.dtype.kind == "f" else EPS


def _foreign_product(operator: Any, x: Array) -> Array:
    if x.ndim == 2 and isinstance(operator, LinearOperator):
        # SciPy would pass (size, 1) columns, which a user's `matvec` often broadcasts wrongly.
        return np.column_stack([_foreign_product(operator, column) for column in x.T])
    return np.array(operator @ x, dtype=float)


def _check_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise InputError(f"`{name}` must be square and not empty, but has shape {tuple(shape)}.")


def _check_symmetric(asymmetry: float, scale: float, name: str) -> None:
    if asymmetry > _ASYMMETRY * scale:
        raise InputError(
            f"`{name}` must be symmetric, but differs from its transpose by {asymmetry / scale:.1e} "
            "of its size. Pass (A + A.T) / 2 if its symmetric part is what you mean."
        )
