"""Many products of series, one degree at a time, so that a series can be built from products of itself."""

from typing import Any

import numpy as np

from symplateau.series.monomials import Monomials
from symplateau.validation import Array

BLOCK = 1 << 20  # products of coefficients that are held at once
MAX_PACKED = 3  # variables; with more, a packed polynomial is mostly zeros


class Products:
    """Of columns of `left` and `right`, which hold coefficients and are filled in from the lowest degree up.

    Constant terms are passed over, so the terms of a degree need only lower ones. So are the terms of `right`
    below the degree `lowest`, or else they must meet only zeros.
    """

    def __init__(self, left: Array, right: Array, basis: Monomials, domain: Any, lowest: int = 1) -> None:
        self.left, self.right, self.basis, self.domain, self.lowest = left, right, basis, domain, lowest
        self.is_packed = domain.packs and basis.variables <= MAX_PACKED
        self._packed: list[list[Any]] = [[None], [None]]

    def __call__(self, first: Array, second: Array, degree: int) -> Array:
        """The terms of this degree of column `first[i]` of `left` times column `second[i]` of `right`."""
        if self.is_packed:
            return self._by_polynomials(first.tolist(), second.tolist(), degree)
        left, right, target = self.basis.pairs_by_degree[degree]
        result = np.zeros((target[-1] + 1, len(first)), self.left.dtype)
        width, known = max(BLOCK // len(left), 1), self.basis.up_to(degree - 1)
        for start in range(0, len(first), width):
            block = slice(start, start + width)
            a, b = self.left[:known, first[block]], self.right[:known, second[block]]
            if a.dtype == object:  # each multiplication is dear, so those by zero are left out
                pair, column = (a.astype(bool)[left] & b.astype(bool)[right]).nonzero()
                np.add.at(
                    result[:, block], (target[pair], column), a[left[pair], column] * b[right[pair], column]
                )
            else:
                terms = a.take(left, axis=0) * b.take(right, axis=0)
                result[:, block] = np.add.reduceat(terms, target.searchsorted(np.arange(len(result))))
        return result

    def _by_polynomials(self, first: list[int], second: list[int], degree: int) -> Array:
        """By Kronecker's substitution: the terms of one degree are one polynomial in one variable."""
        lefts, rights = self._packed
        while len(lefts) <= degree - self.lowest:
            lefts.append(self._pack(self.left, len(lefts)))
        while len(rights) < degree:
            rights.append(
                lefts[len(rights)] if self.right is self.left else self._pack(self.right, len(rights))
            )
        places = self.basis.places[degree]
        result = np.zeros((len(places), len(first)), object)
        pairs = [(lefts[degree - k], rights[k]) for k in range(self.lowest, degree)]
        for column, (i, j) in enumerate(zip(first, second, strict=True)):
            if terms := [a[i] * b[j] for a, b in pairs if i in a and j in b]:
                values = self.domain.unpack(sum(terms[1:], terms[0]), max(places) + 1)
                result[:, column] = values if self.basis.variables < 3 else [values[k] for k in places]
        return result

    def _pack(self, table: Array, degree: int) -> dict[int, Any]:
        rows, places = table[self.basis.of_degree(degree)], self.basis.places[degree]
        if self.basis.variables > 2:
            rows, dense = np.zeros((max(places) + 1, table.shape[1]), object), rows
            rows[places] = dense
        return {j: self.domain.pack(values) for j, values in enumerate(rows.T.tolist()) if any(values)}
