"""The Lanczos recurrence, and what its tridiagonal matrix shows about the ends of a spectrum.

A `sign` names an end: -1 the lowest, +1 the highest.
"""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from symplateau.curvature.operators import SymmetricOperator, norm
from symplateau.validation import EPS, Array

MISS_PROBABILITY = 1e-6  # that a random start hides an eigenvalue beyond a margin
ORTHOGONAL_STEPS = 300  # reorthogonalizing saves products, but its own cost grows with the square
_STORED_BYTES = 2**28  # of basis vectors; later ones are computed again when needed
_FEW_VECTORS, _MAX_BYTES = 64, 3 * 2**30  # a large model needs few steps, and may store more to save them
_THREADED_ENTRIES = 2**22  # of a basis: from here on BLAS gains more than its threads cost the next product
_MARGINS = EPS * 2 ** np.arange(0, 100, 0.25)


@dataclass(frozen=True)
class RitzPairs:
    """Approximate eigenpairs, outermost first. The columns of `coordinates` are in the Lanczos basis."""

    values: Array
    coordinates: Array
    residuals: Array


class Lanczos:
    """Tridiagonalize `operator` from `start`, on the complement of the orthonormal rows of each of `locked`.

    The first `orthogonal` vectors are kept orthogonal, as far as memory allows. With 0, none is stored.
    """

    def __init__(
        self,
        operator: SymmetricOperator,
        start: Array,
        locked: tuple[Array, ...] = (),
        orthogonal: int = ORTHOGONAL_STEPS,
    ) -> None:
        self.operator, self.locked = operator, locked
        self.diagonal: list[float] = []
        self.couplings: list[float] = []
        self.steps, self._noise = 0, 0.0
        self.scale = 0.0  # the largest entry so far, which is within a factor of 3 of the norm
        dtype = np.dtype(np.float32 if operator.rounding >= np.finfo(np.float32).eps else float)
        length = operator.size * dtype.itemsize
        rows = max(_STORED_BYTES // length, min(_FEW_VECTORS, _MAX_BYTES // length)) if orthogonal else 1
        self._basis = np.empty((max(1, min(rows, operator.size + 1)), operator.size), dtype)
        self._orthogonal = min(orthogonal, len(self._basis) - 1)
        start = _project_out(start, locked)
        self.exhausted = not start.any()  # whether the vectors so far span an invariant subspace
        self._previous, self._current = start, start / (norm(start) or 1.0)
        self._store()

    @property
    def is_orthogonal(self) -> bool:
        return self.steps <= self._orthogonal

    @property
    def forgotten(self) -> int:
        """The vectors that were not stored. Each costs `vectors` another product."""
        return max(0, self.steps - len(self._basis))

    def step(self) -> None:
        following, entry, coupling = self._advance(self.steps, self._previous, self._current)
        self.diagonal.append(entry)
        self.couplings.append(coupling)
        self.steps, self.scale = self.steps + 1, max(self.scale, abs(entry), coupling)
        self.exhausted = coupling <= EPS**2 * self.scale
        self._previous, self._current = self._current, following
        self._store()

    def _store(self) -> None:
        if self.steps < len(self._basis):
            self._basis[self.steps], self._last_stored = self._current, (self._previous, self._current)

    def _advance(self, index: int, previous: Array, current: Array) -> tuple[Array, float, float]:
        image = self.operator @ current
        if index:
            image = image - self.couplings[index - 1] * previous
        entry = float(np.einsum("i,i", current, image))
        earlier = (self._basis[: index + 1],) if index < self._orthogonal else ()
        unprojected = image - entry * current
        image = _project_out(unprojected, earlier + self.locked)
        if earlier:
            # Exact products would leave nothing to take out, and this much lies in `index + 1` directions.
            spread = math.sqrt(self.operator.size / (index + 1))
            self._noise = math.hypot(self._noise, spread * norm(image - unprojected))
        coupling = norm(image)
        return image / (coupling or 1.0), entry, coupling

    def vectors(self, ends: list[RitzPairs]) -> list[Array]:
        """The unit Ritz vectors of each of `ends`, as rows."""
        length = max(len(end.coordinates) for end in ends)
        weights = np.hstack(
            [np.pad(e.coordinates, ((0, length - len(e.coordinates)), (0, 0))) for e in ends]
        ).T
        stored = min(length, len(self._basis))
        total = (weights[:, :stored].astype(self._basis.dtype) @ self._basis[:stored]).astype(
            float, copy=False
        )
        previous, current = self._last_stored
        for index in range(stored, length):
            previous, current = current, self._advance(index - 1, previous, current)[0]
            total += weights[:, index, None] * current
        for row in total:
            row /= norm(row)
        return np.split(total, np.cumsum([len(end.values) for end in ends[:-1]], dtype=int))

    def measured_residuals(self, pairs: RitzPairs, vectors: Array, negligible: float) -> Array:
        """The residuals, with what inexact products add to them.

        Unless that is `negligible`, it takes one more product: the recurrence puts every residual along
        its next vector, so any other part of their sum is error.
        """
        if self.is_orthogonal and not self.locked and self._noise <= negligible:
            return pairs.residuals + self._noise
        total = self.operator @ vectors.sum(axis=0) - pairs.values @ vectors
        if len(vectors) == 1:
            return np.array([norm(total)])
        return np.hypot(pairs.residuals, norm(total - (total @ self._current) * self._current))

    def quadrature(self) -> tuple[Array, Array]:
        """Nodes and weights of the Gauss rule for the spectrum as the start vector sees it."""
        scale, diagonal, couplings = self._scaled()
        nodes, vectors = linalg.eigh_tridiagonal(diagonal, couplings[:-1], lapack_driver="stev")
        return nodes * scale, vectors[0] ** 2

    def end(self, sign: int, count: int = 1) -> RitzPairs:
        """The `count` outermost Ritz pairs at one end."""
        scale, diagonal, couplings = self._scaled()
        indices = (0, count - 1) if sign < 0 else (self.steps - count, self.steps - 1)
        values, vectors = linalg.eigh_tridiagonal(
            diagonal, couplings[:-1], select="i", select_range=indices, check_finite=False
        )
        values, vectors = values[::-sign], vectors[:, ::-sign]
        return RitzPairs(values * scale, vectors, self.couplings[-1] * np.abs(vectors[-1]))

    def _scaled(self) -> tuple[float, Array, Array]:
        scale = self.scale or 1.0
        return scale, np.array(self.diagonal) / scale, np.array(self.couplings) / scale

    def excludes(self, sign: int, bound: float) -> bool | None:
        """Whether no eigenvalue lies beyond `bound`; None if it takes more steps to tell.

        A small residual only shows that some eigenvalue is near; it may be one of a null space, with
        a faint one beyond it. But basis vector j is p_j(A) v for a known polynomial p_j, so the unit
        start v has a component of at most (Σ p_j(t)²)^(-1/2) along an eigenvector of eigenvalue t.
        A random v has a component below δ with a probability of less than δ√size.
        """
        if not self.steps:
            return self.exhausted or None
        scale, diagonal, couplings = self._scaled()
        # The pivots of t - T are the ratios of successive p_j(t), times the couplings.
        gaps = sign * (bound / scale - diagonal) + EPS
        pivots, _, failed = linalg.lapack.dpttrf(np.append(gaps, np.inf), couplings)
        if failed or self.exhausted:
            return not failed
        enough = math.log(math.sqrt(self.operator.size) / MISS_PROBABILITY)
        return bool(np.logaddexp.reduce(2 * np.cumsum(np.log(pivots[:-1] / couplings))) >= 2 * enough) or None

    def margin(self, sign: int, value: float) -> float:
        """How far beyond the outermost Ritz `value` an eigenvalue could still hide."""
        margins = _MARGINS * self.scale
        index = bisect.bisect_left(margins, True, key=lambda m: bool(self.excludes(sign, value + sign * m)))
        return float(margins[index]) if index < len(margins) else math.inf

    def step_until_excluded(self, sign: int, bound: float, may_step: Callable[[], bool]) -> bool:
        """Step until it is known whether an eigenvalue lies beyond `bound`. True if none does."""
        while (verdict := self.excludes(sign, bound)) is None and may_step():
            for _ in range(1 + self.steps // 32):
                if may_step() and not self.exhausted:
                    self.step()
        return bool(verdict)

    def outer_bounds(
        self, sign: int, bound: float, start: Array, may_step: Callable[[], bool]
    ) -> Array | None:
        """A bound on each eigenvalue, outermost first, or None if this run may have missed one past `bound`.

        One start vector sees a repeated eigenvalue only once. By Sylvester's law of inertia, the operator
        has no more eigenvalues beyond t than the tridiagonal T has, if the Schur complement of T - t in
        A - t has none. A second run from `start` tests that. It is short, since the first has taken the
        large eigenvalues away. Lehmann's bounds follow: the eigenvalues of T, extended so that t is one.
        """
        scale, diagonal, couplings = self._scaled()
        values, vectors = linalg.eigh_tridiagonal(diagonal, couplings[:-1])
        with np.errstate(all="ignore"):
            shift = scale * float(np.sum((couplings[-1] * vectors[-1]) ** 2 / (bound / scale - values)))
        if not math.isfinite(shift):
            return None
        operator, last = self.operator, self._current
        complement = SymmetricOperator(
            operator.size, lambda x: operator @ x + shift * (last @ x) * last, operator.rounding
        )
        second = Lanczos(complement, start, (self._basis[: self.steps], *self.locked), orthogonal=0)
        if not second.step_until_excluded(sign, bound, may_step):
            return None
        extended = np.append(diagonal, (bound - shift) / scale)
        bounds = scale * linalg.eigvalsh_tridiagonal(extended, couplings)[::-sign]
        return sign * np.maximum(sign * bounds, sign * bound)  # of those within t, nothing more is known


def _project_out(x: Array, blocks: tuple[Array, ...]) -> Array:
    """`x` less its part in the span of the blocks' orthonormal rows; 0 if only rounding error is left."""
    if not blocks:
        return x
    before = norm(x)
    for _ in range(3):
        for rows in blocks:
            x = x - _part_in(rows, x.astype(rows.dtype, copy=False))
        if (after := norm(x)) >= before / 2:
            return x
        before = after
    return np.zeros_like(x)


def _part_in(rows: Array, x: Array) -> Array:
    """The projection of `x` on orthonormal rows.

    BLAS leaves its threads spinning, which halves the speed of a product in PyTorch; einsum has none.
    """
    if rows.size > _THREADED_ENTRIES:
        return (rows @ x) @ rows
    return np.einsum("i,ij->j", np.einsum("ij,j->i", rows, x), rows)
