"""The linear part in the user's variables: the center subspace as a graph, and the homological equation."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import splu

from symplateau.series.domains import Domain
from symplateau.validation import Array

GOOD_PIVOT = 0.05  # an earlier variable is preferred while its pivot is this share of the best


@dataclass(frozen=True)
class LinearPart:
    """The Jacobian A, with center variables x, the others y, and the center subspace y = `slope` x."""

    domain: Domain
    jacobian: Array
    center: list[int]
    others: list[int]
    slope: Array
    attracts: bool | None  # whether every hyperbolic direction is stable; None if that is unknown
    # Float64 solves by a Schur form, in units that balance the Jacobian. The other domains use the
    # characteristic polynomial of `fast`, highest power first.
    units: Array
    polynomial: Array | None = None

    @functools.cached_property
    def coupling(self) -> Array:
        """∂x'/∂y."""
        return self.jacobian[np.ix_(self.center, self.others)]

    @functools.cached_property
    def slow(self) -> Array:
        """C, the linear part of the reduced system."""
        return self.jacobian[np.ix_(self.center, self.center)] + self.domain.matmul(self.coupling, self.slope)

    @functools.cached_property
    def fast(self) -> Array:
        """B, the linear dynamics of y - `slope` x."""
        return self.jacobian[np.ix_(self.others, self.others)] - self.domain.matmul(self.slope, self.coupling)

    def solve(self, operator: Array, right: Array, exponents: Array) -> Array:
        """H in M H - H Bᵀ = `right`. M, the `operator`, acts on the monomials with these exponents."""
        if self.polynomial is None:
            logs = np.log2(self.units[self.center])
            sizes = np.exp2(exponents @ (logs - logs.mean()).round())[:, None]
            weights = sizes / self.units[self.others]
            return self._solve_balanced(operator * (sizes / sizes.T), right * weights) / weights
        if not operator.any():
            return -self.domain.solve(self.fast, right.T).T
        # With p(B) = 0, p(M) H = p(M) H - H p(Bᵀ), which telescopes to terms in M H - H Bᵀ.
        matmul, partial, total = self.domain.matmul, right, right
        for coefficient in self.polynomial[1:-1]:
            partial = matmul(partial, self.fast.T) + right * coefficient
            total = matmul(operator, total) + partial
        return self.domain.solve(polynomial_at(self.polynomial, operator, self.domain), total)

    @functools.cached_property
    def _balanced(self) -> Array:
        return self.fast * self.units[self.others] / self.units[self.others, None]

    @functools.cached_property
    def _schur(self) -> tuple[Array, Array]:
        return scipy.linalg.schur(self._balanced.T, output="complex")

    def _solve_balanced(self, operator: Array, right: Array) -> Array:
        if not operator.any():
            return -np.linalg.solve(self._balanced, right.T).T
        triangle, unitary = self._schur
        sparse, identity = scipy.sparse.csc_array(operator), scipy.sparse.eye_array(len(right), format="csc")
        columns = right @ unitary
        for j, eigenvalue in enumerate(np.diag(triangle)):
            known = columns[:, j] + columns[:, :j] @ triangle[:j, j]
            columns[:, j] = splu(sparse - eigenvalue * identity).solve(known)
        return (columns @ unitary.conj().T).real


def polynomial_at(coefficients: Array, matrix: Array, domain: Domain) -> Array:
    result, diagonal = np.zeros_like(matrix), np.diag_indices(len(matrix))
    for degree, coefficient in enumerate(coefficients):
        if degree:
            result = domain.matmul(matrix, result) if degree > 1 else matrix * coefficients[0]
        result[diagonal] += coefficient
    return result


def as_graph(
    span: Array, choices: Sequence[Sequence[int]], domain: Domain, negligible: float = 0
) -> tuple[list[int], Array] | None:
    """Rows over which the column space of `span` is a graph, and a basis that is the identity on them.

    Step k picks the first good row of `choices[k]`. The answer is None if there is none.
    """
    span, rows, columns = span.copy(), [], []
    floor = negligible * abs(span).max() if negligible else 0
    for candidates in choices:
        free = [j for j in range(span.shape[1]) if j not in columns]
        sizes = {i: [domain.size(span[i, j]) for j in free] for i in candidates if i not in rows}
        best = max(map(max, sizes.values()))
        if best <= floor:
            return None
        row = next(i for i in sizes if max(sizes[i]) >= GOOD_PIVOT * best)
        column = free[sizes[row].index(max(sizes[row]))]
        pivot = span[:, column] * domain.inverse(span[row, column])
        span -= np.outer(pivot, span[row])
        span[:, column] = pivot
        rows.append(row)
        columns.append(column)
    return rows, span[:, columns]
