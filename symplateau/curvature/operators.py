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
_scaled_norm = linalg.blas.dnrm2


class SymmetricOperator(LinearOperator):
    """A SciPy `LinearOperator` from `multiply`, which maps a (size,) or (size, k) array to its image.

    Parameters
    ----------
    size : int
    multiply : callable
    rounding : float
        The relative precision of a product.

    Attributes
    ----------
    products : int
        The vectors multiplied so far.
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

    def restricted(self, indices: Any, scales: Any = 1.0) -> "SymmetricOperator":
        """The block of some rows and columns, such as those of the parameters that are not frozen.

        Parameters
        ----------
        indices : array_like of int or bool
        scales : array_like, optional
            One for each of those rows. With S their diagonal matrix, the result is S A S.

        Returns
        -------
        SymmetricOperator
        """
        try:
            rows = np.arange(self.size)[np.asarray(indices)]
            scales = np.broadcast_to(real_array(scales, "scales"), len(rows))
        except (IndexError, TypeError, ValueError) as error:
            raise InputError(f"`indices` must select rows, and `scales` match them: {error}") from None
        _check_square((len(np.unique(rows)), len(rows)), "the block")

        def multiply(x: Array) -> Array:
            whole = np.zeros((self.size, *x.shape[1:]))
            whole[rows] = (scales * x.T).T
            return (scales * (self @ whole)[rows].T).T

        return SymmetricOperator(len(rows), multiply, self.rounding)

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
    products = _ForeignProducts(foreign, name)
    operator = SymmetricOperator(value.shape[0], products, products.rounding)
    operator.products = 1
    return operator


class _ForeignProducts:
    """Another library's operator. One product shows its precision, and with the next, its symmetry."""

    def __init__(self, operator: Any, name: str) -> None:
        self.operator, self.name, self.is_checked = operator, name, False
        self.probe = np.random.default_rng([0, 1]).standard_normal(operator.shape[0])
        try:
            image = operator @ self.probe
        except ValueError as error:
            raise InputError(
                f"`{name}` cannot multiply a vector of shape {self.probe.shape}: {error}"
            ) from error
        if image.dtype.kind == "c":
            raise InputError(f"`{name}` must be real, but its products have the dtype {image.dtype}.")
        # Not `operator.dtype`: a float32 matrix that is given float64 vectors computes in float64.
        self.rounding = float(np.finfo(image.dtype).eps) if image.dtype.kind == "f" else EPS
        self.image = np.array(image, dtype=float)

    def __call__(self, x: Array) -> Array:
        if x.ndim == 2 and isinstance(self.operator, LinearOperator):
            # SciPy would pass (size, 1) columns, which a user's `matvec` often broadcasts wrongly.
            image = np.column_stack([np.array(self.operator @ column, dtype=float) for column in x.T])
        else:
            image = np.array(self.operator @ x, dtype=float)
        if not self.is_checked and x.any():
            mixture = np.random.default_rng(0).standard_normal(x.size // len(x))
            y, image_y = (columns.reshape(len(x), -1) @ mixture for columns in (x, image))
            stretch = norm(self.probe) / norm(y)
            asymmetry = stretch * abs(y @ self.image - self.probe @ image_y)
            _check_symmetric(asymmetry, norm(self.image) + stretch * norm(image_y), self.name)
            self.is_checked = True
        return image


def norm(x: Array) -> float:
    """The length of a vector, without overflow or underflow of its squares."""
    return float(_scaled_norm(x))


def generator(seed: int) -> np.random.Generator:
    return np.random.default_rng(integer(seed, "seed", least=0))


def block_widths(size: int, count: int) -> Iterator[int]:
    """Split `count` vectors of length `size` into blocks of bounded memory."""
    width = max(1, _BLOCK_ENTRIES // size)
    return (min(width, count - done) for done in range(0, count, width))


def resolvable(tolerance: float | None, default: float, operator: SymmetricOperator) -> float:
    """The given tolerance, or else the default if the operator's products are precise enough for it."""
    return max(default, 100 * operator.rounding) if tolerance is None else positive(tolerance, "tolerance")


def _check_square(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or shape[0] == 0:
        raise InputError(f"`{name}` must be square and not empty, but has shape {tuple(shape)}.")


def _check_symmetric(asymmetry: float, scale: float, name: str) -> None:
    if asymmetry > _ASYMMETRY * scale:
        raise InputError(
            f"`{name}` must be symmetric, but differs from its transpose by {asymmetry / scale:.1e} "
            "of its size. Pass (A + A.T) / 2 if its symmetric part is what you mean."
        )
