"""The monomials of a truncated series, and the index tables that multiply them."""

import functools
import itertools
import math

import numpy as np

from symplateau.validation import Array

FEW_VALUES = 1_000  # for each variable; so few cost less than the calls that would save their multiplications


def count_monomials(variables: int, order: int) -> int:
    """How many monomials have total degree at most `order`."""
    return math.comb(order + variables, variables)


class Monomials:
    """All monomials up to a total degree, lowest first, so that truncation is slicing."""

    def __init__(self, variables: int, order: int) -> None:
        self.variables, self.order = variables, order
        # A monomial is the sorted tuple of its factors: x0 x2² is (0, 2, 2).
        self.factors = [
            factors
            for degree in range(order + 1)
            for factors in itertools.combinations_with_replacement(range(variables), degree)
        ]
        self._index = {factors: i for i, factors in enumerate(self.factors)}
        self._parts = [slice(self.up_to(k - 1), self.up_to(k)) for k in range(order + 2)]
        # Each monomial is its parent times its last factor.
        self.parents = np.array([self._index[factors[:-1]] for factors in self.factors])
        self.last = np.array([0] + [factors[-1] for factors in self.factors[1:]])

    def __len__(self) -> int:
        return len(self.factors)

    def up_to(self, degree: int) -> int:
        """How many monomials have at most this degree."""
        return count_monomials(self.variables, degree) if degree >= 0 else 0

    def of_degree(self, degree: int) -> slice:
        return self._parts[degree]

    @functools.cached_property
    def exponents(self) -> Array:
        rows = [[factors.count(j) for j in range(self.variables)] for factors in self.factors]
        return np.array(rows, dtype=int)

    @functools.cached_property
    def raised(self) -> Array:
        """`raised[i, j]` is the index of monomial i times variable j, for i below the top degree."""
        lower = self.factors[: self.up_to(self.order - 1)]
        rows = [[self._index[tuple(sorted((*f, j)))] for j in range(self.variables)] for f in lower]
        return np.array(rows, dtype=int).reshape(-1, self.variables)

    @functools.cached_property
    def products(self) -> list[Array]:
        """`products[i][j]` is the index of monomial i times monomial j, where it is within the order."""
        rows = [np.arange(len(self))]
        for factors, parent in zip(self.factors[1:], self.parents[1:], strict=True):
            rows.append(self.raised[rows[parent][: self.up_to(self.order - len(factors))], factors[-1]])
        return rows

    @functools.cached_property
    def pairs(self) -> tuple[Array, Array, Array]:
        """`products` as three flat arrays: left factor, right factor, product."""
        lengths = [len(row) for row in self.products]
        right = np.concatenate([np.arange(length) for length in lengths])
        return np.repeat(np.arange(len(self)), lengths), right, np.concatenate(self.products)

    @functools.cached_property
    def pairs_by_degree(self) -> list[tuple[Array, Array, Array]]:
        """For each degree, the `pairs` with no constant factor, sorted by their product's place in it."""
        left, right, target = self.pairs
        kept = np.flatnonzero((left > 0) & (right > 0))
        kept = kept[np.argsort(target[kept], kind="stable")]
        starts = [self.up_to(degree - 1) for degree in range(self.order + 1)]
        parts = np.split(kept, np.searchsorted(target[kept], starts[1:]))
        return [(left[p], right[p], target[p] - start) for p, start in zip(parts, starts, strict=True)]

    @functools.cached_property
    def places(self) -> list[list[int]]:
        """For each degree, the power of t that each monomial becomes at (1, t, t^(order + 1), ...)."""
        powers = self.exponents[:, 1:] @ (self.order + 1) ** np.arange(self.variables - 1)[::-1]
        return [powers[self.of_degree(degree)].tolist() for degree in range(self.order + 1)]

    @functools.cached_property
    def _runs(self) -> list[tuple[int, slice, slice]]:
        """A variable, a run of monomials, and their products, which are a run too; lowest degrees first."""
        runs = []
        for degree, j in itertools.product(range(2, self.order + 1), range(self.variables)):
            source = slice(self._index[(j,) * (degree - 1)], self.up_to(degree - 1))
            first = self._index[(j,) * degree]
            runs.append((j, source, slice(first, first + source.stop - source.start)))
        return runs

    @functools.cached_property
    def _padded(self) -> Array:
        """Column i holds the factors of monomial i as indices of monomials, filled up with the constant."""
        return np.array([f + (-1,) * (self.order - len(f)) for f in self.factors], int).T + 1

    def values(self, points: Array, out: Array | None = None) -> Array:
        """Every monomial at points of shape (count, variables), as (monomials, count)."""
        values = np.empty((len(self), len(points))) if out is None else out
        values[0], values[1 : 1 + self.variables] = 1, points.T if self.order else 0
        if values.size < FEW_VALUES * self.variables:
            return np.multiply.reduce(values.take(self._padded, axis=0))
        for j, source, target in self._runs:
            np.multiply(values[source], values[1 + j], out=values[target])
        return values


monomials = functools.lru_cache(maxsize=64)(Monomials)
