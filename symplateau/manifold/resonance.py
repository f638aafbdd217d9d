"""Resonances between the chosen modes and the others, which make the homological equation singular."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symplateau.errors import AssumptionError
from symplateau.manifold.linear import LinearPart, column_echelon
from symplateau.series.signs import at_generic_point
from symplateau.validation import Array

MAX_UNKNOWNS = 400  # of a singular equation, which is solved as one dense system


def combine(exponents: Array, eigenvalues: Array, discrete: bool) -> Array:
    """The eigenvalue that each monomial has: a sum for a flow, and a product for a map."""
    return (eigenvalues**exponents).prod(axis=1) if discrete else exponents @ eigenvalues


def describe(powers: Any, eigenvalues: Sequence[Any], target: Any, discrete: bool) -> str:
    """A resonance as an equation, such as 2·(-1) = -2."""
    pattern, joint = ("({1})^{0}", "·") if discrete else ("{0}·({1})", " + ")
    terms = [pattern.format(k, written(x)) for k, x in zip(powers, eigenvalues, strict=True) if k]
    return f"{joint.join(terms)} = {written(target)}"


def written(eigenvalue: Any) -> str:
    """An eigenvalue, for a message."""
    if isinstance(eigenvalue, sp.Expr) and not eigenvalue.is_number:
        return str(eigenvalue)
    z = complex(eigenvalue)
    real, imaginary = (part * (abs(part) > 1e-9 * abs(z)) + 0.0 for part in (z.real, z.imag))
    return f"{real:.6g}" if not imaginary else f"{real:.6g}{imaginary:+.6g}i" if real else f"{imaginary:.6g}i"


class Resonances:
    """Solves the homological equation across the subspace, also at a resonance if its term happens to vanish.

    `found` lists those. The series then goes on, with 0 for the coefficient that is left free.
    """

    def __init__(self, linear: LinearPart, discrete: bool, tolerance: Any, possible: bool) -> None:
        self.linear, self.discrete, self.possible = linear, discrete, possible
        self.margin = tolerance ** (2 / 3)  # the relative distance at which a float is clearly off
        self.found: list[str] = []

    def solve(
        self, operator: Array, right: Array, sizes: Array, exponents: Array, scale: Any = None
    ) -> Array:
        """As `LinearPart.solve`. `scale` holds the terms that `right` was formed from."""
        if not self.possible:
            return self.linear.solve(operator, right, sizes)
        exact = self.linear.domain.exact
        if exact or self._nearest(exponents)[0] > self.margin:
            try:
                return self.linear.solve(operator, right, sizes)
            except ZeroDivisionError:
                pass
        resonance = self._nearest(exponents)[1]
        solution = self._solve_singular(operator, right, right if scale is None else scale)
        if solution is None:
            degree = int(exponents[0].sum())
            advice = f", or keep `order` below {degree}" if degree > 1 else ""
            raise AssumptionError(
                f"A resonance of order {degree} stands in the way: {resonance}, so no manifold tangent to "
                "these modes has a Taylor series to that order. Add the last eigenvalue to the "
                f"modes{advice}."
            )
        self.found.append(resonance)
        return solution

    @functools.cached_property
    def _eigenvalues(self) -> tuple[list[Any], Array]:
        """Of C and then B: for messages, and as numbers."""
        linear, values = self.linear, []
        for matrix in (linear.slow, linear.fast):
            entries = sp.Matrix(*matrix.shape, [linear.domain.to_sympy(x) for x in matrix.flat])
            if entries.free_symbols:
                values += entries.eigenvals(multiple=True)
            else:
                values += np.linalg.eigvals(np.array(entries, float)).tolist()
        return values, np.array(at_generic_point(sp.Tuple(*values)), complex)

    def _nearest(self, exponents: Array) -> tuple[float, str]:
        """The relative distance to the nearest resonance of these monomials' degree, and its equation."""
        (names, values), count = self._eigenvalues, len(self.linear.center)
        degree = int(exponents[0].sum())
        if exponents.shape[1] < count:  # the coordinates leave out the parameters
            exponents = np.pad(exponents, ((0, 0), (0, count - exponents.shape[1])))
        sums, others = combine(exponents, values[:count], self.discrete)[:, None], values[count:]
        size = abs(sums) + abs(others) + (0 if self.discrete else degree * abs(values[:count]).max())
        distances = abs(sums - others) / np.maximum(size, np.finfo(float).tiny)
        row, column = np.unravel_index(distances.argmin(), distances.shape)
        return distances.min(), describe(exponents[row], names[:count], names[count + column], self.discrete)

    def _solve_singular(self, operator: Array, right: Array, scale: Array) -> Array | None:
        domain, size = self.linear.domain, right.size
        if size > MAX_UNKNOWNS:
            return None
        rows, columns = (np.eye(n, dtype=right.dtype) for n in right.shape)
        matrix = np.kron(operator, columns) - np.kron(rows, self.linear.fast)
        floor = 0 if domain.exact else self.margin * max(abs(operator).max(), abs(self.linear.fast).max())
        unknowns, equations, reduced = column_echelon(
            np.vstack([matrix.T, right.ravel()]), [range(size)] * size, domain, floor
        )
        floor = 0 if domain.exact else self.margin * abs(scale).max()
        if any(domain.size(reduced[-1, j]) > floor for j in range(size) if j not in equations):
            return None
        solution = np.zeros(size, right.dtype)
        solution[unknowns] = reduced[-1, equations]
        return solution.reshape(right.shape)
