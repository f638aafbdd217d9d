"""The left side of the invariance equation, DW R for a flow and W(R) for a map, one degree at a time.

Each class reads the coefficients of W and R as the solver fills them in. Called with degree k, it returns the
matrix M that acts on W_k, and the terms of degree k that come from lower degrees, for the variables `moved`.
"""

import numpy as np

from symplateau.series.domains import Domain
from symplateau.series.monomials import Monomials
from symplateau.series.series import products_of_degree
from symplateau.validation import Array


class FlowTransport:
    def __init__(
        self, basis: Monomials, state: Array, reduced: Array, moved: list[int], domain: Domain
    ) -> None:
        self.basis, self.state, self.reduced, self.moved = basis, state, reduced, moved
        slow = reduced[basis.of_degree(1)].T
        self.entries = [(j, k, slow[j, k]) for j, k in zip(*np.nonzero(slow), strict=True)]
        self.powers = (basis.exponents + 1).astype(state.dtype)  # of a variable, once it is raised
        self.gradients = np.zeros((len(basis), basis.variables * len(moved)), state.dtype)
        self.columns = np.arange(self.gradients.shape[1]), np.repeat(np.arange(basis.variables), len(moved))

    def __call__(self, degree: int) -> tuple[Array, Array]:
        basis = self.basis
        part, below, lower = (basis.of_degree(degree - step) for step in range(3))
        count = part.stop - part.start
        operator, raised = np.zeros((count, count), self.state.dtype), basis.raised[below] - part.start
        for j, k, entry in self.entries:
            operator[raised[:, k], raised[:, j]] += self.powers[below, j] * entry
        terms = self.state[basis.raised[lower, :, None], self.moved] * self.powers[lower, :, None]
        self.gradients[lower] = terms.reshape(len(terms), -1)
        products = products_of_degree(self.gradients, self.reduced, self.columns, basis, degree)
        return operator, products.reshape(count, basis.variables, -1).sum(axis=1)


class MapTransport:
    def __init__(
        self, basis: Monomials, state: Array, reduced: Array, moved: list[int], domain: Domain
    ) -> None:
        self.basis, self.state, self.reduced, self.moved, self.domain = basis, state, reduced, moved, domain
        self.powers = np.zeros((len(basis), len(basis)), state.dtype)  # column i is monomial i of R

    def __call__(self, degree: int) -> tuple[Array, Array]:
        basis = self.basis
        first, below, part = (basis.of_degree(k) for k in (1, degree - 1, degree))
        self.powers[below, first] = self.reduced[below]
        nonlinear, lower = slice(first.stop, part.stop), slice(first.stop, part.start)
        columns = basis.parents[nonlinear], basis.last[nonlinear]
        self.powers[part, nonlinear] = products_of_degree(self.powers, self.reduced, columns, basis, degree)
        return self.powers[part, part], self.domain.matmul(
            self.powers[part, lower], self.state[lower, self.moved]
        )
