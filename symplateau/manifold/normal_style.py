"""The normal form style: Jordan coordinates, in which R keeps only the terms that W cannot absorb."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.errors import AssumptionError
from symplateau.manifold.engine import Engine, Graph
from symplateau.manifold.jordan import Eigenvalue, Eigenvalues, balanced, chains
from symplateau.manifold.linear import column_echelon
from symplateau.manifold.resonance import combine
from symplateau.series.complexes import conjugate, real_part
from symplateau.series.domains import FLOATS
from symplateau.series.signs import at_generic_point
from symplateau.validation import Array

SCREEN = 1e-9  # exact divisors that are larger than this in float64, relative to their terms, are not zero


@dataclass(frozen=True)
class Coordinate:
    eigenvalue: Eigenvalue
    group: int  # the index of its eigenvalue
    turn: int  # 0 if it is real, 1 if it is complex, and -1 for the conjugate, which comes next
    place: int  # in its Jordan chain
    norm: Any  # the squared length of its eigenvector, where that could not be made 1


class NormalStyle(Graph):
    """Eigenvectors have length 1, or the entry 1 for the variable `scale`. The parameters may be left out."""

    def __init__(
        self, engine: Engine, eigenvalues: Eigenvalues, scale: int | None = None, parameters: bool = True
    ) -> None:
        linear, domain, n = engine.linear, eigenvalues.domain, engine.linear.dimension
        self.linear, self.domain, self.discrete, self.tolerance = (
            linear,
            domain,
            engine.discrete,
            engine.field.tolerance,
        )
        self.coordinates: list[Coordinate] = []
        self.oscillates = any(x.is_pair for x in eigenvalues.found)
        dtype = complex if self.oscillates and domain.dtype is float else domain.dtype
        total = n + linear.parameters * parameters
        self.tangent, self.slow = (
            np.eye(len(linear.center), total, dtype=dtype),
            np.zeros((total, total), dtype),
        )
        for group, eigenvalue in enumerate(eigenvalues.of(engine)):
            for chain in chains(balanced(linear), eigenvalue, domain, eigenvalues.errors, self.tolerance):
                self._add(
                    chain if domain.exact else chain * linear.units[linear.center[:n], None],
                    eigenvalue,
                    group,
                    scale,
                )
        self.values = np.array(
            [c.eigenvalue.number.conjugate() if c.turn < 0 else c.eigenvalue.number for c in self.coordinates]
            + [self.discrete] * (total - n),
            complex,
        )
        self.slow[range(n, total), range(n, total)] = int(self.discrete)
        self.has_chains = any(c.place for c in self.coordinates)
        self.groups = np.zeros(
            (total, len(eigenvalues.found)), int
        )  # how each coordinate turns with each pair
        self.groups[range(n), [c.group for c in self.coordinates]] = [c.turn for c in self.coordinates]

        # The spectral projection onto the coordinates.
        inverse = domain.solve(self.tangent[:n, :n], np.eye(n, dtype=dtype))
        across = np.zeros((len(linear.others), len(linear.jacobian)), linear.slope.dtype)
        across[:, linear.center], across[:, linear.others] = (
            -linear.slope,
            np.eye(len(across), dtype=across.dtype),
        )
        own = np.eye(len(linear.jacobian), dtype=across.dtype)[linear.center[:n]]
        self.projection = domain.matmul(inverse, own - linear.domain.matmul(linear.fibre[:n], across))
        if total > n:  # the terms in the parameters alone, at degree 1
            pushes = domain.matmul(inverse, linear.slow[:n, n:]).T
            shifts, rates = self._reduce(self.slow[n:, n:], pushes, np.eye(total, dtype=int)[n:])
            self.tangent[:n, n:], self.slow[:n, n:] = domain.matmul(self.tangent[:n, :n], shifts.T), rates.T

    def _add(self, chain: Array, eigenvalue: Eigenvalue, group: int, scale: int | None) -> None:
        linear, domain, n = self.linear, self.domain, self.linear.dimension
        vector = np.zeros((len(linear.center), 1), chain.dtype)
        vector[:n] = chain[:, :1]
        vector = linear.embedded(vector, domain)[:, 0]
        floor = 0 if domain.exact else self.tolerance**0.5 * abs(vector / linear.units).max() * linear.units
        moving = np.array([domain.size(x) for x in vector], object) > floor
        if scale is not None and not moving[scale]:
            raise AssumptionError(
                "An eigenvector has no entry for the variable `scale`. Name another, or leave it out."
            )
        pivot = domain.inverse(
            vector[next(i for i in linear.center if moving[i]) if scale is None else scale]
        )
        norm = real_part(sum(x * conjugate(x) for x in vector * pivot)) if scale is None else 1
        if not domain.exact:
            pivot, norm = pivot / norm**0.5, 1
        turns = (1, -1) if eigenvalue.is_pair else (0,)
        for place, column in enumerate((chain * pivot).T):
            for turn in turns:
                j, flip = len(self.coordinates), conjugate if turn < 0 else lambda x: x
                self.tangent[:n, j], self.slow[j, j] = [flip(x) for x in column], flip(eigenvalue.element)
                if place:
                    self.slow[j - len(turns), j] = 1
                self.coordinates.append(Coordinate(eigenvalue, group, turn, place, norm))

    def along(self, operator: Array, known: Array, height: Array, exponents: Array) -> tuple[Any, Array]:
        matmul, n = self.domain.matmul, self.linear.dimension
        right = matmul(self.projection, known[:, : self.projection.shape[1]].T).T
        terms, kept = self._reduce(operator, right, exponents)
        rates = np.zeros((len(terms), len(self.slow)), terms.dtype)
        rates[:, :n] = kept
        return matmul(self.tangent[:, :n], terms.T).T + matmul(self.linear.fibre, height.T).T, rates

    def _reduce(self, operator: Array, right: Array, exponents: Array) -> tuple[Array, Array]:
        """X and R in M X - X Jᵀ + R = `right`, with as few terms in R as will do."""
        domain, n = self.domain, self.linear.dimension
        jordan = self.slow[:n, :n]
        divisors = operator.diagonal()[:, None] - jordan.diagonal()
        resonant, kept = self._resonant(exponents, divisors)
        inverses = np.zeros_like(divisors)
        needed = ~kept & (right.astype(bool) | bool(self.has_chains or len(self.slow) > n))
        inverses[needed] = (
            list(map(domain.inverse, divisors[needed])) if domain.exact else 1 / divisors[needed]
        )
        operator, jordan = (matrix - np.diag(matrix.diagonal()) for matrix in (operator, jordan))
        terms = step = right * inverses
        rest = right
        while (operator.any() or jordan.any()) and step.any():  # what is off the diagonals is nilpotent
            change = domain.matmul(jordan, step.T).T - domain.matmul(operator, step)
            rest, step = rest + change, change * inverses
            terms = terms + step
        rates = np.where(kept, rest, 0)
        if self.has_chains and resonant.any():
            self._reduce_by_chains(operator, jordan, exponents, np.nonzero(resonant), terms, rates)
            if self.oscillates:
                terms, rates = self._made_real(terms, exponents), self._made_real(rates, exponents)
        return terms, rates

    def _made_real(self, terms: Array, exponents: Array) -> Array:
        """Conjugate coordinates must have conjugate terms, which elimination alone does not ensure."""
        turns = np.array([c.turn for c in self.coordinates])
        partners = np.arange(exponents.shape[1])
        partners[: len(turns)] += turns
        rows = {tuple(powers): i for i, powers in enumerate(exponents.tolist())}
        images = [rows[tuple(powers)] for powers in exponents[:, partners].tolist()]
        mirrored = np.vectorize(conjugate, otypes=[terms.dtype])(terms[images][:, partners[: len(turns)]])
        return np.where(
            turns > 0, terms, np.where(turns < 0, mirrored, (terms + mirrored) * self.domain.inverse(2))
        )

    def _resonant(self, exponents: Array, divisors: Array) -> tuple[Array, Array]:
        """The resonant terms, and those that are kept. Terms such as s|s|² stay also where s decays."""
        n, values = self.linear.dimension, self.values
        sums = combine(exponents, values, self.discrete)[:, None]
        sizes = abs(values[:n]) + (abs(sums) if self.discrete else (exponents @ abs(values))[:, None])
        resonant: Any = (
            abs(sums - values[:n]) <= (SCREEN if self.domain.exact else self.tolerance ** (2 / 3)) * sizes
        )
        neutral = self.groups.any(axis=1) | (values == self.discrete)
        in_phase = np.all((exponents @ self.groups)[:, None] == self.groups[:n], axis=2)
        in_phase = in_phase & self.groups[:n].any(axis=1) & (exponents[:, ~neutral].sum(axis=1) == 0)[:, None]
        if self.domain.exact:
            unsure = resonant & (~in_phase | self.has_chains)
            resonant[unsure] = [not self.domain.size(x) for x in divisors[unsure]]
        return resonant, resonant | in_phase

    def _reduce_by_chains(
        self, operator: Array, jordan: Array, exponents: Array, entries: Any, terms: Array, rates: Array
    ) -> None:
        """Remove resonant terms too, in place: first from a chain's early equations and late coordinates."""
        places = np.array([c.place for c in self.coordinates])
        n, (rows, columns) = len(places), entries
        order = np.lexsort((-exponents[rows, :n] @ places, places[columns]))
        rows, columns = rows[order], columns[order]
        matrix = np.where(columns[:, None] == columns, operator[np.ix_(rows, rows)], 0)
        matrix = matrix - np.where(rows[:, None] == rows, jordan[np.ix_(columns, columns)], 0)
        # A term in the parameters alone may vanish, so no pivot comes from it.
        degrees = exponents[rows, n:].sum(axis=1)
        pattern = np.where(degrees[:, None] == degrees, matrix, 0)
        numbers = np.zeros(pattern.shape, complex)
        nonzero = pattern.astype(bool)
        numbers[nonzero] = [complex(at_generic_point(self.domain.to_sympy(x))) for x in pattern[nonzero]]
        removed, used, _ = column_echelon(numbers, [range(len(rows))] * len(rows), FLOATS, SCREEN, share=0)
        if removed:
            step = self.domain.solve(
                matrix[np.ix_(removed, used)], rates[rows[removed], columns[removed], None]
            )
            terms[rows[used], columns[used]] = step[:, 0]
            rates[rows, columns] -= self.domain.matmul(matrix[:, used], step)[:, 0]
            rates[rows[removed], columns[removed]] = 0
