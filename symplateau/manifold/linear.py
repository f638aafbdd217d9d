"""The linear part in the user's variables: a spectral subspace as a graph, and the homological equation."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import splu

from symplateau.series.domains import Domain
from symplateau.validation import Array

GOOD_PIVOT = 0.05  # an earlier row is preferred while its pivot is this share of the best
SCHUR_BLOCK = 70  # columns of workspace, which is what LAPACK asks for to work in blocks
MIN_SPARSE = 100  # rows from which a sparse factorization is the faster


@dataclass(frozen=True)
class LinearPart:
    """The Jacobian A, with the chosen variables x, the others y, and the chosen subspace y = `slope` x.

    `center` lists x, and ends with the `parameters`. Float64 solves by a Schur form, in `units` that balance
    A. The other domains use the characteristic polynomial of `fast`, highest power first, if it is `known`.
    """

    domain: Domain
    jacobian: Array
    center: list[int]
    others: list[int]
    slope: Array
    units: Array
    parameters: int = 0
    known: Array | None = None

    @property
    def dimension(self) -> int:
        return len(self.center) - self.parameters

    @functools.cached_property
    def coupling(self) -> Array:
        """∂x'/∂y."""
        return self.jacobian[self.center][:, self.others]

    @functools.cached_property
    def slow(self) -> Array:
        """C, the linear part of the reduced system."""
        return self.jacobian[self.center][:, self.center] + self.domain.matmul(self.coupling, self.slope)

    @functools.cached_property
    def fast(self) -> Array:
        """B, the linear dynamics of y - `slope` x."""
        return self.jacobian[self.others][:, self.others] - self.domain.matmul(self.slope, self.coupling)

    @functools.cached_property
    def fibre(self) -> Array:
        """F, such that x - F (y - `slope` x) follows C alone: it is the spectral projection."""
        n, result = self.dimension, np.zeros_like(self.coupling)
        if self.coupling.any():
            # C F - F B = -coupling is the homological equation of a system whose fast part is Bᵀ.
            jacobian = np.zeros_like(self.jacobian)
            jacobian[np.ix_(self.others, self.others)] = self.fast.T
            adjoint = replace(self, jacobian=jacobian, units=1 / self.units)
            result[:n] = adjoint.solve(self.slow[:n, :n], -self.coupling[:n], adjoint.units[self.center[:n]])
        return result

    def embedded(self, vectors: Array, domain: Domain) -> Array:
        """Columns in x, as vectors of the subspace in all the variables."""
        result = np.zeros((len(self.jacobian), vectors.shape[1]), vectors.dtype)
        result[self.center], result[self.others] = vectors, domain.matmul(self.slope, vectors)
        return result

    def refined(self, solve: Callable[[Array, Array, Array], Array]) -> LinearPart:
        """After a Newton step on the slope. In exact arithmetic this finds its columns for the parameters."""
        if not self.others:
            return self
        defect = self.jacobian[self.others][:, self.center] - self.domain.matmul(self.slope, self.slow)
        defect += self.domain.matmul(self.jacobian[self.others][:, self.others], self.slope)
        if not defect.any():
            return self
        step = solve(self.slow.T, defect.T, self.units[self.center])
        return replace(self, slope=self.slope + step.T)

    def solve(self, operator: Array, right: Array, sizes: Any) -> Array:
        """H in M H - H Bᵀ = `right`. M, the `operator`, acts on monomials of these natural `sizes`."""
        domain = self.domain
        if domain.dtype is float:
            weights = sizes[:, None] / self.units[self.others]
            return self._solve_balanced(operator * (sizes[:, None] / sizes), right * weights) / weights
        if not np.count_nonzero(operator):
            return -domain.solve(self.fast, right.T).T
        # With p(B) = 0, p(M) H = p(M) H - H p(Bᵀ), which telescopes to terms in M H - H Bᵀ.
        partial = total = right
        for coefficient in self._polynomial[1:-1]:
            partial = domain.matmul(partial, self.fast.T) + right * coefficient
            total = domain.matmul(operator, total) + partial
        return domain.solve(polynomial_at(self._polynomial, operator, domain), total)

    @functools.cached_property
    def _polynomial(self) -> Array:
        return self.domain.characteristic_polynomial(self.fast) if self.known is None else self.known

    @functools.cached_property
    def _balanced(self) -> Array:
        return self.fast * self.units[self.others] / self.units[self.others, None]

    @functools.cached_property
    def _schur(self) -> tuple[Array, Array]:
        return schur(self._balanced.T.astype(complex))[:2]

    def _solve_balanced(self, operator: Array, right: Array) -> Array:
        if not operator.any():
            return -self.domain.solve(self._balanced, right.T).T
        triangle, unitary = self._schur
        columns, identity = right @ unitary, np.eye(len(right))
        for j, eigenvalue in enumerate(np.diag(triangle)):
            known, shifted = (
                columns[:, j] + columns[:, :j] @ triangle[:j, j],
                operator - eigenvalue * identity,
            )
            if len(right) < MIN_SPARSE:
                *_, columns[:, j], singular = scipy.linalg.lapack.zgesv(shifted, known)
                if singular:
                    raise ZeroDivisionError("The matrix is singular.")
            else:
                columns[:, j] = splu(scipy.sparse.csc_array(shifted)).solve(known)
        result = columns @ unitary.conj().T
        return result if np.iscomplexobj(right) else result.real


def schur(matrix: Array, first: Callable[[float, float], Any] | None = None) -> tuple[Array, Array, int]:
    """As `scipy.linalg.schur`, whose preparations outlast the work on a small matrix.

    For a real matrix, `first` picks the leading eigenvalues by their two parts, and their count comes third.
    """
    gees = scipy.linalg.lapack.zgees if matrix.dtype == complex else scipy.linalg.lapack.dgees
    triangle, count, *_, vectors, _, failed = gees(
        first or (lambda *_: False), matrix, sort_t=first is not None, lwork=SCHUR_BLOCK * len(matrix)
    )
    if failed:
        raise np.linalg.LinAlgError("No Schur form was found.")
    return triangle, vectors, count


def polynomial_at(coefficients: Array, matrix: Array, domain: Domain) -> Array:
    """A monic polynomial, highest power first, of a matrix."""
    result = matrix.copy() if len(coefficients) > 1 else np.eye(len(matrix), dtype=matrix.dtype)
    for degree, coefficient in enumerate(coefficients[1:]):
        if degree:
            result = domain.matmul(matrix, result)
        result.flat[:: len(matrix) + 1] += coefficient
    return result


def column_echelon(
    matrix: Array, choices: Iterable[Sequence[int]], domain: Domain, floor: Any = 0, share: float = GOOD_PIVOT
) -> tuple[list[int], list[int], Array]:
    """The pivots' rows and columns, and the matrix after column operations that make it the identity there.

    Step k takes the first row of `choices[k]` whose pivot is a `share` of the best. It stops when none is
    above `floor`.
    """
    matrix, rows, columns = matrix.copy(), [], []
    for candidates in choices:
        free = [j for j in range(matrix.shape[1]) if j not in columns]
        candidates = [i for i in candidates if i not in rows]
        if not free or not candidates:
            break
        if domain.exact:
            row = next((i for i in candidates if any(domain.size(matrix[i, j]) for j in free)), None)
        else:
            best = abs(matrix[np.ix_(candidates, free)]).max(axis=1)
            row = (
                candidates[np.argmax(best >= max(share * best.max(), floor))] if best.max() > floor else None
            )
        if row is None:
            break
        column = max(free, key=lambda j: domain.size(matrix[row, j]))
        pivot = matrix[:, column] * domain.inverse(matrix[row, column])
        matrix -= np.outer(pivot, matrix[row])
        matrix[:, column] = pivot
        rows.append(row)
        columns.append(column)
    return rows, columns, matrix


def kernel(matrix: Array, domain: Domain, floor: Any = 0, rank: int | None = None) -> tuple[Array, list[int]]:
    """A basis of the null space, and the rows on which it is the identity: the first that serve."""
    size = matrix.shape[1]
    choices = [range(size - 1, -1, -1)] * (size if rank is None else rank)
    bound, columns, reduced = column_echelon(matrix.T, choices, domain, floor)
    free = [i for i in range(size) if i not in bound]
    basis = np.eye(size, dtype=matrix.dtype)[:, free]
    basis[bound] = -reduced[np.ix_(free, columns)].T
    return basis, free
