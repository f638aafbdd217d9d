"""Newton's method for an equilibrium and parameters at which chosen eigenvalues are critical.

The equations are the field, and the trace or the determinant of its Jacobian on each mode's invariant
subspace. Their derivatives are exact, so no step size depends on the user's units.

References
----------
Govaerts, Numerical Methods for Bifurcations of Dynamical Equilibria.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from symplateau.errors import SymplateauError
from symplateau.manifold.fields import TapeField
from symplateau.manifold.float_spectrum import balance
from symplateau.manifold.linear import schur
from symplateau.manifold.program import Program
from symplateau.manifold.reduce import ROUNDINGS
from symplateau.manifold.system import System
from symplateau.manifold.tape import Tape
from symplateau.series.domains import FLOATS
from symplateau.series.monomials import monomials
from symplateau.series.series import Series
from symplateau.validation import EPS, Array

TOLERANCE = ROUNDINGS * EPS / 2  # the relative error that `manifold` grants a float
MAX_STEPS = 200  # at a degenerate point each step gains only a bit or so
PATIENCE = 6  # steps in a row that may fail to shrink
VANISHED = 1e-25  # an entry that falls to this share of its own largest size is converging to 0
MERGED = 0.01  # of the way from the guess: a search that comes this near a known point would end there
FAR = 3.0  # a `distance` at which the search has lost the guess
BLOCK = 16  # directions whose second derivatives are taken at once


@dataclass(frozen=True)
class Mode:
    """What is asked of the eigenvalues nearest `target`.

    A "real" one is to equal it, and a "double" two. A "crossing" is a real one at which the first parameter
    does not remove the equilibrium. A "pair" is to lie on the axis or the circle.
    """

    kind: str
    target: complex
    start: float | None = None  # the real eigenvalue to begin with, if that is not the nearest


@dataclass(frozen=True)
class Solution:
    point: Array  # the variables, then the parameters
    error: Array
    free: Array  # columns along which the equations stay solved
    modes: tuple[Mode, ...]


class Equations:
    """A system in floats near a guess."""

    def __init__(self, system: System) -> None:
        self.size, self.discrete = system.size, system.discrete
        self.guess = FLOATS.array(system.point)
        tape = Tape(system.field, system.symbols, system.point)
        self.field = TapeField(tape, FLOATS, self.guess, system.discrete, TOLERANCE)
        self.scale = np.maximum(abs(self.guess), 1)

    def distance(self, point: Array, other: Array | None = None) -> float:
        """The largest change of an entry: relative, or absolute for an entry below 1."""
        return float((abs(point - (self.guess if other is None else other)) / self.scale).max())

    def solve(self, modes: Sequence[Mode], start: Array, known: Sequence[Array] = ()) -> Solution | None:
        """None if the search fails, or heads for one of the `known` points."""
        point, peak, modes = start, abs(start), tuple(modes)
        shortest, stalled, close = np.inf, 0, 0
        for _ in range(MAX_STEPS):
            if any(self.distance(point, other) <= MERGED * self.distance(other) for other in known):
                return None
            try:
                with np.errstate(all="ignore"):
                    residual, noise, matrix, modes = self._linearized(point, modes)
                    inverse, free = _inverse(matrix, self.scale)
            except (np.linalg.LinAlgError, ZeroDivisionError, OverflowError, SymplateauError):
                return None  # the modes are not there, or the field is not defined
            error, close = abs(inverse) @ noise, close + int(np.all(abs(residual) <= noise))
            if np.all(abs(residual) <= noise / 100) or close > PATIENCE:
                return Solution(point, error, free, modes)
            step = inverse @ residual
            length = self.distance(step, 0 * step)
            shortest, stalled = min(shortest, length), 0 if length < 0.95 * shortest else stalled + 1
            point = point - step
            peak = np.maximum(peak * (stalled < 2), abs(point))  # a stall may mean that a tiny entry is real
            point = np.where(abs(point) <= np.maximum(VANISHED * peak, error / 300), 0, point)
            if stalled > PATIENCE or self.distance(point) > FAR:
                return None
        return None

    def _linearized(
        self, point: Array, modes: tuple[Mode, ...]
    ) -> tuple[Array, Array, Array, tuple[Mode, ...]]:
        """The equations' values, errors and Jacobian, and the modes with their targets brought up to date."""
        n, field = self.size, replace(self.field, point=point)
        program = field.program(2)
        drift, jacobian = (part[:n] for part in field.linearize(program))
        if not np.isfinite(jacobian).all() or not np.isfinite(drift).all():
            raise OverflowError
        trials = [field.disturbed(seed)[1:] for seed in range(2)]
        noise = np.max([abs(other[:n] - drift) for other, _ in trials], axis=0)
        noise += TOLERANCE * (abs(jacobian) @ abs(point) + abs(point[:n]) * self.discrete)
        errors = np.max([abs(other[:n] - jacobian) for _, other in trials], axis=0) + TOLERANCE * abs(
            jacobian
        )
        rows, followed = (
            list(zip(drift, noise, jacobian - self.discrete * np.eye(*jacobian.shape), strict=True)),
            [],
        )
        spare = np.zeros((n, 0))
        for mode in modes:
            left, right, mode = _subspace(jacobian[:, :n], mode)
            followed.append(mode)
            directions = np.vstack([right, np.zeros((len(point) - n, right.shape[1]))])
            if mode.kind == "crossing":
                bordered = np.block(
                    [[jacobian[:, :n] - self.discrete * np.eye(n), right], [left, np.zeros((1, 1))]]
                )
                along = np.eye(len(point))[n]
                along[:n] = np.linalg.solve(bordered, -np.append(jacobian[:, n], 0))[:n]
                # The field's own equation along the mode has a double root. A spare unknown takes it up.
                directions, spare = np.column_stack([directions, along]), right
            block, bounds = left @ jacobian @ directions, abs(left) @ errors @ abs(directions)
            slopes = np.einsum("in,jun->iju", left, _second_derivatives(program, directions)[..., :n])
            for weights, value in self._conditions(mode, block):
                rows.append((value, (abs(weights) * bounds).sum(), np.einsum("ij,iju->u", weights, slopes)))
        residual, noise, matrix = map(np.array, zip(*rows, strict=True))
        spare = np.vstack([spare, np.zeros((len(rows) - n, spare.shape[1]))])
        return residual, noise, np.hstack([matrix, spare]), tuple(followed)

    def _conditions(self, mode: Mode, block: Array) -> Iterator[tuple[Array, float]]:
        """The functions of the mode's block that are to vanish: their derivatives, and their values."""
        if len(block) == 1:
            yield from zip(
                np.eye(block.size)[:, None], block[0] - [mode.target.real, 0][: block.size], strict=True
            )
            return
        shifted = block - np.eye(2) * (mode.target.real if mode.kind == "double" else 0)
        (a, b), (c, d) = shifted
        if mode.kind == "double" or not self.discrete:
            yield np.eye(2), a + d
        if mode.kind == "double" or self.discrete:
            yield np.array([[d, -c], [-b, a]]), a * d - b * c - (mode.kind == "pair")


def _subspace(jacobian: Array, mode: Mode) -> tuple[Array, Array, Mode]:
    """Dual bases of the mode's left and right invariant subspaces. Raises LinAlgError if it has none."""
    matrix, units, _, _ = balance(jacobian)
    eigenvalues, count = np.linalg.eigvals(matrix), 2 if mode.kind in ("pair", "double") else 1
    gaps = abs(eigenvalues.real + 1j * abs(eigenvalues.imag) - (mode.start or mode.target))
    chosen = np.argsort(gaps)[:count]
    if mode.kind == "pair":
        mode = Mode("pair", complex(max(eigenvalues[chosen], key=lambda x: x.imag)))
    mode = replace(mode, start=None)  # a step of Newton's method takes it to the target
    bases = []
    for side in (matrix.T, matrix):
        _, vectors, found = schur(side, lambda re, im: abs(eigenvalues - complex(re, im)).argmin() in chosen)
        if found != count or (mode.kind == "pair" and not mode.target.imag):
            raise np.linalg.LinAlgError
        bases.append(vectors[:, :count])
    left, right = bases
    return np.linalg.solve(left.T @ right, left.T) / units, right * units[:, None], mode


def _second_derivatives(program: Program, directions: Array) -> Array:
    """Entry (j, u, i) is the derivative of output i along column j of `directions` and along variable u."""
    (size, count), parts = directions.shape, []
    for axes in np.array_split(np.eye(size), -(-size // BLOCK)):
        basis = monomials(count + len(axes), 2)
        state = np.zeros((len(basis), size))
        state[basis.of_degree(1)] = np.vstack([directions.T, axes])
        terms = program(Series(state, basis)).coefficients
        parts.append(terms[basis.raised[1 : 1 + count, count:]])
    return np.concatenate(parts, axis=1)


def _inverse(matrix: Array, scale: Array) -> tuple[Array, Array]:
    """The inverse that gives the shortest step in units of `scale`, and the kernel, less spare unknowns."""
    size, scaled = len(scale), matrix * np.append(scale, np.ones(matrix.shape[1] - len(scale)))
    inverse, kernel = _pseudoinverse(scaled)
    free = kernel[:size]
    if free.size:
        free = np.linalg.qr(free)[0]
        across = np.pad(free.T, ((0, 0), (0, matrix.shape[1] - size)))
        inverse = _pseudoinverse(np.vstack([scaled, across]))[0][:, : len(matrix)]
    return inverse[:size] * scale[:, None], free * scale[:, None]


def _pseudoinverse(matrix: Array) -> tuple[Array, Array]:
    """And the kernel. Ruiz's equilibration comes first, so that the rank does not depend on the units."""
    factors = np.ones(sum(matrix.shape))
    rows, columns = factors[: len(matrix)], factors[len(matrix) :]
    for _ in range(8):
        sizes = abs(matrix) * columns * rows[:, None]
        largest = np.concatenate([sizes.max(axis=1), sizes.max(axis=0)])
        factors /= np.sqrt(largest + (largest == 0))
    left, values, right = np.linalg.svd(matrix * columns * rows[:, None])
    rank = int((values > 10 * EPS * values[0]).sum())
    inverse = (right[:rank].T / values[:rank]) @ left[:, :rank].T
    return inverse * rows * columns[:, None], (right[rank:] * columns).T
