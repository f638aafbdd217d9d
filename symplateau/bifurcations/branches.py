"""The equilibria, cycles and tori that a normal form predicts, in the user's variables."""

import itertools
from dataclasses import dataclass

import numpy as np
import sympy as sp
from numpy.polynomial import polynomial

from symplateau.bifurcations.local import FLIP, PAIR, REST
from symplateau.errors import InputError
from symplateau.manifold.normal_form import NormalForm
from symplateau.manifold.terms import Column
from symplateau.manifold.verdict import Stability
from symplateau.validation import EPS, Array

PHASES = {1: 256, 2: 48}  # states along each angle of a cycle and of a torus; 256 find an extreme to 1e-4


@dataclass(frozen=True, eq=False)
class Orbit:
    """An invariant set that `Bifurcation.branch` predicts.

    Attributes
    ----------
    kind : {"equilibrium", "cycle", "torus"}
        For a map, a cycle is an orbit of period 2 or an invariant circle.
    states : array, shape (count, variables)
        One state for an equilibrium, and two for period 2. Otherwise states at evenly spaced phases.
    stability : Stability
        In the full system.
    frequencies : tuple of float
        One for each phase, in radians for each unit of time or each step.
    """

    kind: str
    states: Array
    stability: Stability
    frequencies: tuple[float, ...] = ()

    @property
    def state(self) -> Array:
        """An equilibrium itself, or a state to start on the orbit from."""
        return np.array(self.states[0])

    @property
    def amplitude(self) -> Array:
        """Half the range of each variable."""
        return np.ptp(self.states, axis=0) / 2

    @property
    def period(self) -> float | None:
        """Of a cycle; otherwise None."""
        return 2 * np.pi / self.frequencies[0] if self.kind == "cycle" else None

    def __repr__(self) -> str:
        def listed(numbers: Array) -> str:
            return "(" + ", ".join(f"{x + 0.0:.4g}" for x in numbers[:8]) + ", ..." * (len(numbers) > 8) + ")"

        if self.kind == "equilibrium":
            return f"<{self.stability} equilibrium at {listed(self.state)}>"
        period = f" and period {self.period:.4g}" if self.period else ""
        return f"<{self.stability} {self.kind} of amplitude {listed(self.amplitude)}{period}>"


class Polynomial:
    """A polynomial in floats, from a table of terms."""

    def __init__(self, terms: Column, variables: int) -> None:
        if free := sp.Tuple(*terms.values()).free_symbols:
            raise InputError(
                f"A branch needs numbers, but {min(free, key=str)} has no value. Give it one, or "
                "read `amplitude` and `frequency`, which are expressions."
            )
        self.powers = np.array(list(terms), int).reshape(-1, variables)
        self.values = np.array([complex(value) for value in terms.values()])

    def __call__(self, points: Array) -> Array:
        return (points[..., None, :] ** self.powers).prod(axis=-1) @ self.values

    def at(self, shifts: Array, size: int) -> Array:
        """With these values for the last variables: the real coefficients, as a square array."""
        count, table = self.powers.shape[1] - len(shifts), np.zeros((size, size))
        weights = self.values.real * (shifts ** self.powers[:, count:]).prod(axis=1)
        np.add.at(table, (self.powers[:, 0], self.powers[:, 1] * (count - 1)), weights)
        return table


class Predictor:
    """Solves the amplitude equations, which are those of `Local`, and maps the solutions back."""

    def __init__(
        self,
        form: NormalForm,
        roles: tuple[str, ...],
        rates: list[Column],
        growth: list[Column],
        multiplicity: int,
        attracts: bool,
    ) -> None:
        self.roles, self.multiplicity, self.attracts = roles, multiplicity, attracts
        self.discrete, self.size, count = form.discrete, form.order + 1, len(form.parameters)
        self.rates, self.growth = ([Polynomial(t, len(roles) + count) for t in ts] for ts in (rates, growth))
        total = len(form.coordinates) + count
        self.embedding = [
            Polynomial({(0,) * total: form.at[x]} | form.coefficients(x), total) for x in form.variables
        ]
        self.eigenvalues = [
            complex(x) for x, s in zip(form.eigenvalues, form.coordinates, strict=True) if s.is_Symbol
        ]

    def __call__(self, shifts: Array) -> tuple[Orbit, ...]:
        tables = [terms.at(shifts, self.size) for terms in self.growth]
        turning = [i for i, role in enumerate(self.roles) if role != REST]
        orbits = []
        for count in range(len(turning) + 1):
            for active in itertools.combinations(turning, count):
                unknowns = [i for i in range(len(self.roles)) if i in active or i not in turning]
                for solution in self._solve(tables, unknowns, bool(active)):
                    if all(solution[i] > 0 for i in active):
                        orbits.append(self._orbit(tables, solution, active, shifts))
        return tuple(orbits)

    def _solve(self, tables: list[Array], unknowns: list[int], oscillates: bool) -> list[Array]:
        """The real solutions that tend to 0 with the parameters. The other amplitudes are 0."""
        if not unknowns:
            return [np.zeros(2)]
        count = 1 if oscillates and len(self.roles) == 2 else self.multiplicity
        if len(unknowns) == 1:
            (i,) = unknowns
            return [
                np.eye(2)[i] * root for root in _small_roots(tables[i][0] if i else tables[0][:, 0], count)
            ]
        # To this order both equations are linear in the second unknown.
        (a, b), (c, d) = (table[:, :2].T for table in tables)
        roots = _small_roots(np.convolve(a, d) - np.convolve(b, c), count)
        top, bottom = (a, b) if abs(b[0]) >= abs(d[0]) else (c, d)
        return [np.array([u, -polynomial.polyval(u, top) / polynomial.polyval(u, bottom)]) for u in roots]

    def _orbit(self, tables: list[Array], solution: Array, active: tuple[int, ...], shifts: Array) -> Orbit:
        count = 2 if FLIP in self.roles else PHASES.get(len(active), 1)
        phases = np.array(list(itertools.product(2 * np.pi * np.arange(count) / count, repeat=len(active))))
        columns, frequencies = [], []
        for i, role in enumerate(self.roles):
            s = np.full(len(phases), solution[i], complex)
            if i in active:
                s = np.sqrt(s) * np.exp(1j * phases[:, active.index(i)])
                eigenvalue, h = self.eigenvalues[i], self.rates[i](np.append(solution[: len(tables)], shifts))
                frequencies.append(
                    abs(np.angle(eigenvalue * (1 + h)) if self.discrete else (eigenvalue + h).imag)
                )
            columns += [s, s.conj()] if role == PAIR else [s]
        points = np.column_stack([*columns, np.tile(shifts, (len(phases), 1))])
        states = np.column_stack([terms(points).real for terms in self.embedding])
        kind = ("equilibrium", "cycle", "torus")[len(active)]
        return Orbit(kind, states, self._stability(tables, solution), tuple(map(float, frequencies)))

    def _stability(self, tables: list[Array], solution: Array) -> Stability:
        size, (u, v) = len(tables), solution
        jacobian = np.array(
            [[polynomial.polyval2d(u, v, polynomial.polyder(t, axis=j)) for j in range(size)] for t in tables]
        )
        for i, role in enumerate(self.roles):
            if role != REST:  # the rate of |s|² is 2 |s|² times the growth
                jacobian[i] *= 2 * solution[i]
                jacobian[i, i] += 2 * polynomial.polyval2d(u, v, tables[i])
        eigenvalues = np.linalg.eigvals(jacobian)
        # A step lengthens a rotation. It overshoots along a real direction only far from the bifurcation.
        rate = (eigenvalues.real + self.discrete * eigenvalues.imag**2 / 2).max()
        if not self.attracts:
            return Stability.UNSTABLE
        if abs(rate) <= 100 * EPS * abs(eigenvalues).max():
            return Stability.UNDETERMINED
        return Stability.STABLE if rate < 0 else Stability.UNSTABLE


def _small_roots(coefficients: Array, count: int) -> list[float]:
    """The real ones among the `count` roots nearest 0. The others belong to the truncation."""
    roots = sorted(np.roots(coefficients[::-1]), key=abs)[:count]
    return sorted({float(root.real) for root in roots if not root.imag})
