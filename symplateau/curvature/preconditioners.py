"""Preconditioners A, for minimizing in the variables y of Δw = Ay (Møller 1993, 4.7)."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from symplateau.curvature.operators import as_operator, is_matrix
from symplateau.errors import InputError, NonFiniteError
from symplateau.validation import Array, integer, positive, real, real_array

Product = Callable[[Array], Array]


@dataclass(frozen=True)
class Curvature:
    """The Hessian at one point, as functions, so that only what is used is paid for."""

    product: Product
    diagonal: Callable[[], Array]
    loss: float
    theta: Array | None = None


class Preconditioner:
    """A = diag(`scales`), which is the identity until a subclass adapts it."""

    adapts = False
    interval = 20  # K, the weight updates between adaptations
    scales: Any = 1.0

    def started(self, size: int, rng: np.random.Generator) -> "Preconditioner":
        """A copy in its initial state, so that one object can configure many runs."""
        return copy.copy(self)

    def apply(self, y: Array) -> Array:
        return self.scales * y

    def apply_transpose(self, gradient: Array) -> Array:
        return self.scales * gradient

    def observe(self, batch: Curvature) -> None:
        """See the Hessian of one minibatch, in online learning."""

    def adapt(self, curvature: Curvature, updates: int, rounds: int = 1) -> bool:
        """Adapt after `updates` further weight updates, and say whether A changed."""
        return False


class Fixed(Preconditioner):
    """A user's A: the vector of its diagonal, a matrix or an operator. Ideally A Aᵀ is H⁻¹."""

    def __init__(self, value: Any, frozen: Array) -> None:
        size, self._movable = len(frozen), ~frozen
        if is_matrix(value):
            value = real_array(value, "preconditioner")
            value = sparse.diags_array(value) if value.ndim == 1 else value
        if tuple(value.shape) != (size, size):
            raise InputError(
                f"`preconditioner` must have shape ({size},) or ({size}, {size}), not {tuple(value.shape)}."
            )
        self._operator = aslinearoperator(value)
        try:
            self._operator.rmatvec(np.ones(size))
        except NotImplementedError:
            self._operator = as_operator(value, "preconditioner")  # its own transpose, if symmetric

    def apply(self, y: Array) -> Array:
        return self._movable * self._operator.matvec(y)

    def apply_transpose(self, gradient: Array) -> Array:
        image = self._operator.rmatvec(gradient)
        if not np.isfinite(image).all():
            raise NonFiniteError("`preconditioner` turned a finite vector into NaN or inf.")
        return image


class Averaging(Preconditioner):
    """An adapting preconditioner that, in online learning, averages the diagonal over minibatches."""

    adapts = True

    def __init__(self, interval: int, memory: float) -> None:
        self.interval = integer(interval, "interval")
        self.memory = real(memory, "memory")
        if not 0 < self.memory <= 1:
            raise InputError(f"`memory` must be above 0 and at most 1, not {self.memory:g}.")
        self._mean_diagonal: Array | None = None

    def observe(self, batch: Curvature) -> None:
        self._mean_diagonal = self._averaged(self._mean_diagonal, batch.diagonal())

    def _averaged(self, mean: Array | None, sample: Array) -> Array:
        return sample if mean is None else (1 - self.memory) * mean + self.memory * sample

    def _diagonal(self, curvature: Curvature) -> Array:
        return curvature.diagonal() if self._mean_diagonal is None else self._mean_diagonal


class Jacobi(Averaging):
    """A = diag(s), with s_i = (|H_ii| + `damping` max|H_jj|)^(-1/2).

    Parameters
    ----------
    damping : float
    interval : int
        The weight updates between looks at the diagonal.
    memory : float
        The weight of each minibatch in the averaged diagonal of online learning.
    """

    def __init__(self, damping: float = 1e-6, interval: int = 20, memory: float = 0.05) -> None:
        super().__init__(interval, memory)
        self.damping = positive(damping, "damping")

    def adapt(self, curvature: Curvature, updates: int, rounds: int = 1) -> bool:
        sizes = np.abs(self._diagonal(curvature))
        if sizes.max() > 0:
            self.scales = (sizes + self.damping * sizes.max()) ** -0.5
        return bool(sizes.max() > 0)
