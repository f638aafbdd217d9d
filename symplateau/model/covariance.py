"""The covariance of Gaussian inputs, kept as the user gave it: a number, a diagonal or a matrix."""

import functools
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.series.domains import FLOATS, Domain
from symplateau.validation import EPS, Array

_SINGLE_ROUNDING = 1e-6  # a matrix that was computed in float32 passes


class Covariance:
    """Σ of `size` inputs. `given` has no, one or two axes, the fewest that hold it."""

    def __init__(self, cov: Any, size: int) -> None:
        given = validation.real_array(cov, "cov").copy()
        if given.shape not in ((), (size,), (size, size)):
            raise InputError(f"`cov` must be a number or have shape {(size, size)}, not {given.shape}.")
        self.size = size
        self.variances: Array = np.diag(given) if given.ndim == 2 else np.broadcast_to(given, size)
        if self.variances.min() <= 0:
            raise InputError("`cov` is not a covariance: every variance must be positive.")
        if given.ndim < 2 or np.count_nonzero(given) == size:
            self.given = self.variances if np.ptp(self.variances) else np.array(self.variances[0])
            self._root = np.sqrt(self.given)
        else:
            self.given, self._root = (given + given.T) / 2, _factor(given)
        self._is_identity = self.given.ndim == 0 and self.given == 1

    @classmethod
    def trusted(cls, matrix: Array) -> "Covariance":
        """A matrix that we computed, unchecked and without a factor: only `times` may be used."""
        covariance = cls.__new__(cls)
        covariance.size, covariance.given, covariance._is_identity = len(matrix), matrix, False
        return covariance

    @property
    def matrix(self) -> Array:
        return self.times(np.eye(self.size))

    @property
    def invertible(self) -> bool:
        deviations = np.sqrt(self.variances)
        return bool(np.linalg.matrix_rank(self.matrix / np.outer(deviations, deviations)) == self.size)

    @functools.cached_property
    def spectrum(self) -> tuple[Array, Array]:
        return np.linalg.eigh(self.matrix)

    def times(self, rows: Any, domain: Domain = FLOATS) -> Any:
        """Σ times each of `rows` (..., size)."""
        if self._is_identity:
            return rows
        given = domain.from_floats(self.given)
        return rows @ given if self.given.ndim == 2 else rows * given

    def inputs(self, points: Array) -> Array:
        """Inputs with this covariance, from standard normal `points` (..., size)."""
        return points @ self._root.T if self._root.ndim == 2 else points * self._root


def _factor(matrix: Array) -> Array:
    """F with F Fᵀ = matrix. It is checked as a correlation matrix, so the inputs' scales do not matter."""
    deviations = np.sqrt(np.diag(matrix))
    correlation = matrix / np.outer(deviations, deviations)
    values, vectors = np.linalg.eigh((correlation + correlation.T) / 2)
    if abs(correlation - correlation.T).max() > _SINGLE_ROUNDING or values[0] < -_SINGLE_ROUNDING:
        raise InputError("`cov` is not a covariance: it must be symmetric and positive semidefinite.")
    values = np.where(values > len(matrix) * EPS, values, 0)
    return deviations[:, None] * (vectors * np.sqrt(values)) @ vectors.T
