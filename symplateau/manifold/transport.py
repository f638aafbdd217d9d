"""The left side of the invariance equation, DW R for a flow and W(R) for a map, one degree at a time.

Each class reads the coefficients of W and R as the solver fills them in. At degree k, `carried` gives the
terms that come from lower degrees, for the variables `moved`, and then `operator` the matrix M on W_k.
"""

import numpy as np

from symplateau.series.domains import Domain
from symplateau.series.monomials import Monomials
from symplateau.series.products import Products
from symplateau.validation import Array


class FlowTransport:
    def __init__(self, basis: Monomials, state: Array, reduced: Array, moved: Array, domain: Domain) -> None:
        self.basis, self.state, self.moved, count = basis, state, moved, len(moved)
        slow = reduced[basis.of_degree(1)].T
        self.entries = [(j, k, slow[j, k]) for j, k in zip(*np.nonzero(slow), strict=True)]
        self.powers = (basis.exponents + 1).astype(state.dtype)  # of a variable, once it is raised
        self.gradients = np.zeros((len(basis), basis.variables * count), state.dtype)
        self.columns = np.arange(basis.variables * count), np.arange(basis.variables).repeat(count)
        self.products = Products(self.gradients, reduced, basis, domain, lowest=2)

    def carried(self, degree: int) -> Array:
        basis, lower = self.basis, self.basis.of_degree(degree - 2)
        terms = self.state[basis.raised[lower, :, None], self.moved]
        if np.count_nonzero(terms):
            self.gradients[lower] = (terms * self.powers[lower, :, None]).reshape(len(terms), -1)
        products = self.products(*self.columns, degree)
        return np.add.reduce(products.reshape(len(products), basis.variables, -1), axis=1)

    def operator(self, degree: int) -> Array:
        part, below = self.basis.of_degree(degree), self.basis.of_degree(degree - 1)
        operator = np.zeros((part.stop - part.start,) * 2, self.state.dtype)
        raised = self.basis.raised[below] - part.start
        for j, k, entry in self.entries:
            operator[raised[:, k], raised[:, j]] += self.powers[below, j] * entry
        return operator


class MapTransport:
    def __init__(self, basis: Monomials, state: Array, reduced: Array, moved: Array, domain: Domain) -> None:
        self.basis, self.state, self.reduced, self.moved, self.domain = basis, state, reduced, moved, domain
        self.powers = np.zeros((len(basis), len(basis)), state.dtype)  # column i is monomial i of R
        self.products = Products(self.powers, reduced, basis, domain)

    def carried(self, degree: int) -> Array:
        basis = self.basis
        first, below, part = (basis.of_degree(k) for k in (1, degree - 1, degree))
        self.powers[below, first] = self.reduced[below]
        nonlinear, lower = slice(first.stop, part.stop), slice(first.stop, part.start)
        self.powers[part, nonlinear] = self.products(basis.parents[nonlinear], basis.last[nonlinear], degree)
        return self.domain.matmul(self.powers[part, lower], self.state[lower, self.moved])

    def operator(self, degree: int) -> Array:
        part = self.basis.of_degree(degree)
        return self.powers[part, part]
