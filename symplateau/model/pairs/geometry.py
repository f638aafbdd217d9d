"""The joint distribution of the sums a and b of pairs of units, and the table of their integrals."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from symplateau.validation import Array

# Entry (j, k) is F_jk = E[φ^(j)(a) ψ^(k)(b)] for every pair, or the number 0 if it vanishes by symmetry.
Plain = Callable[[int, int], Any]

# By Stein's lemma, a factor x in F_jk becomes a derivative along p = Σ w_a and one along
# q = Σ (w_b - slope · w_a). Entry (j, k, m, n) has m of the first kind and n of the second.
Table = Callable[[int, int, int, int], Any]


class Geometry(NamedTuple):
    """Rows are the units of a, and columns those of b.

    With a kink, b is split into slope · a and an independent rest, so that nothing cancels when two units
    merge. Without one the slope is taken as 0, and every formula is analytic.
    """

    mean_a: Array  # (rows, 1)
    mean_b: Array  # (1, columns)
    var_a: Array
    var_b: Array
    cross: Array  # (rows, columns), as are the next two
    slope: Any = None
    rest: Any = None  # its deviation

    def block(self, rows: slice, columns: slice) -> "Geometry":
        pairs: Any = (None if part is None else part[rows, columns] for part in self[4:])
        return Geometry(
            self.mean_a[rows], self.mean_b[:, columns], self.var_a[rows], self.var_b[:, columns], *pairs
        )


def resolved(plain: Plain, slope: Any) -> Table:
    """The table along p and q, from the derivatives in the two means."""
    if slope is None:
        return lambda j, k, m, n: plain(j + m, k + n)

    def entry(j: int, k: int, m: int, n: int) -> Any:
        total, power = 0, 1
        for i in range(m + 1):
            total, power = total + math.comb(m, i) * power * plain(j + m - i, k + n + i), power * slope
        return total

    return entry


def nonzero(values: Any, instead: Any = 1) -> Any:
    """`values`, with `instead` for each exact 0. A ball equals 0 only if it is exactly that."""
    return values + (values == 0).astype(int) * instead
