"""The Lanczos recurrence, and what its tridiagonal matrix proves about the ends of a spectrum."""

import bisect
import math
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from symplateau.curvature.operators import SymmetricOperator, norm
from symplateau.validation import EPS, Array

MISS_PROBABILITY = 1e-6  # that the random start hides an eigenvalue beyond the margin
_STORED_ENTRIES = 2**25  # 270 MB of basis vectors; later ones are computed again when needed
_ORTHOGONAL_STEPS = 300  # reorthogonalizing saves products, but its own cost grows with the square
_MARGINS = EPS * 2 ** np.arange(0, 100, 0.25)


@dataclass(frozen=True)
class RitzPair:
    """One end of the spectrum as far as it is known. No eigenvalue lies over `margin` beyond `value`."""

    value: float
    coordinates: Array
    residual: float
    margin: float


class Lanczos:
    """Tridiagonalize `operator` from `start`, on the complement of the orthonormal rows of `locked`."""

    def __init__(self, operator: SymmetricOperator, start: Array, locked: Array | None = None) -> None:
        self.operator = operator
        self.locked = np.empty((0, operator.size)) if locked is None else locked
        self.diagonal: list[float] = []
        self.couplings: list[float] = []
        self.scale = 0.0  # the largest entry so far, which is within a factor of 3 of the norm
        rows = max(2, min(_STORED_ENTRIES // operator.size, operator.size + 1))
        self._basis = np.empty((rows, operator.size))
        start = _project_out(start, self.locked)
        self._basis[0] = start / norm(start)
        self._previous, self._current = np.zeros(operator.size), self._basis[0]

    @property
    def steps(self) -> int:
        return len(self.diagonal)

    @property
    def exhausted(self) -> bool:
        """Whether the vectors so far span an invariant subspace."""
        return self.steps > 0 and self.couplings[-1] <= EPS**2 * self.scale

    def step(self) -> None:
        following, entry, coupling = self._advance(self.steps, self._previous, self._current)
        self.diagonal.append(entry)
        self.couplings.append(coupling)
        self.scale = max(self.scale, abs(entry), coupling)
        self._previous, self._current = self._current, following
        if self.steps < len(self._basis):
            self._basis[self.steps] = following

    def _advance(self, index: int, previous: Array, current: Array) -> tuple[Array, float, float]:
        image = self.operator @ current
        if index:
            image = image - self.couplings[index - 1] * previous
        entry = float(current @ image)
        image = image - entry * current
        if index < min(_ORTHOGONAL_STEPS, len(self._basis) - 1):
            image = _project_out(image, self._basis[: index + 1])
        image = _project_out(image, self.locked)
        coupling = norm(image)
        return image / (coupling or 1.0), entry, coupling

    def vectors(self, pairs: list[RitzPair]) -> Array:
        """The unit Ritz vectors of `pairs`, as rows."""
        length = max(len(pair.coordinates) for pair in pairs)
        weights = np.array([np.pad(p.coordinates, (0, length - len(p.coordinates))) for p in pairs])
        stored = min(length, len(self._basis))
        total = weights[:, :stored] @ self._basis[:stored]
        previous, current = self._basis[stored - 2], self._basis[stored - 1]
        for index in range(stored, length):
            previous, current = current, self._advance(index - 1, previous, current)[0]
            total += weights[:, index, None] * current
        return total / np.linalg.norm(total, axis=1, keepdims=True)

    def quadrature(self) -> tuple[Array, Array]:
        """Nodes and weights of the Gauss rule for the spectrum as the start vector sees it."""
        scale, diagonal, couplings = self._scaled()
        nodes, vectors = linalg.eigh_tridiagonal(diagonal, couplings[:-1], lapack_driver="stev")
        return nodes * scale, vectors[0] ** 2

    def end(self, sign: int) -> RitzPair:
        """The lowest Ritz pair for `sign` -1, and the highest for +1."""
        scale, diagonal, couplings = self._scaled()
        index = 0 if sign < 0 else self.steps - 1
        (value,), vectors = linalg.eigh_tridiagonal(
            diagonal, couplings[:-1], select="i", select_range=(index, index)
        )
        residual = couplings[-1] * abs(vectors[-1, 0])
        margin = 0.0 if self.exhausted else self._margin(sign * (value - diagonal), couplings)
        return RitzPair(float(value * scale), vectors[:, 0], float(residual * scale), margin * scale)

    def _scaled(self) -> tuple[float, Array, Array]:
        scale = self.scale or 1.0
        return scale, np.array(self.diagonal) / scale, np.array(self.couplings) / scale

    def _margin(self, gaps: Array, couplings: Array) -> float:
        """How far beyond the extreme Ritz value an eigenvalue could still hide.

        A small residual only shows that some eigenvalue is near; it may be one of a null space, with
        a faint one beyond it. But basis vector j is p_j(A) v for a known polynomial p_j, so the unit
        start v has a component of at most 1/|p_j(t)| along an eigenvector of eigenvalue t. A random
        v has a component below δ with a probability of less than δ√size.
        """
        enough = math.log(math.sqrt(self.operator.size) / MISS_PROBABILITY)

        def excluded(margin: float) -> bool:
            # The pivots of t - T are the ratios of successive p_j(t), times the couplings.
            pivots, _, failed = linalg.lapack.dpttrf(np.append(gaps + margin, np.inf), couplings)
            return not failed and np.cumsum(np.log(pivots[:-1] / couplings)).max() >= enough

        index = bisect.bisect_left(_MARGINS, True, key=excluded)
        return float(_MARGINS[index]) if index < len(_MARGINS) else math.inf


def _project_out(x: Array, rows: Array) -> Array:
    """`x` less its part in the span of the orthonormal `rows`; 0 if only rounding error is left."""
    if not len(rows):
        return x
    for _ in range(3):
        before = norm(x)
        x = x - (rows @ x) @ rows
        if norm(x) >= before / 2:
            return x
    return np.zeros_like(x)
