"""The eigenvalues of a matrix whose entries are known only to a tolerance.

An eigenvalue's distance from the axis says little: rounding by ε moves those of a nilpotent block of size k
by ε^(1/k). What counts is how many times its errors E the matrix must change to carry it there. That is at
least 1/ρ(|(A - z)⁻¹| E) for every z on the way. No choice of units changes this number, and a large entry
does not swallow a small one.
"""

import functools
from dataclasses import dataclass
from typing import Any

import flint
import numpy as np
import scipy.linalg
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from symplateau.errors import AssumptionError
from symplateau.manifold.modes import axis_name, foot, offset
from symplateau.series.domains import Multiprecision
from symplateau.series.rationals import exact_matrix
from symplateau.validation import EPS, Array

STATIONS = (0.77, 0.53, 0.31, 0.0)  # along the way from a point to an eigenvalue
RESOLVED = 1e-7  # a relative distance that float64 measures well at any precision
WITHIN_ERROR = 3  # the errors come from a few random trials, and may fall short by this factor
MAX_PRECISE = 60  # rows of a float64 block whose exact characteristic polynomial is still quick


@dataclass(frozen=True)
class Spectrum:
    matrix: Array  # balanced
    units: Array  # the original is diag(units) @ matrix @ diag(1 / units)
    scale: float
    eigenvalues: list[Any]
    on_axis: list[bool]
    ideal: list[Any]  # the eigenvalues, with those on the axis put exactly there
    blocks: list[list[int]]  # for each eigenvalue, the variables of its diagonal block
    caveat: str | None  # says so, if a number that the user wrote had to be taken for rounding


class UncertainMatrix:
    """A matrix with an error for each entry."""

    def __init__(self, matrix: Array, errors: Array, domain: Any, tolerance: Any) -> None:
        self.matrix, self.errors, self.domain, self.tolerance = matrix, errors, domain, tolerance
        self.scale = float(scipy.linalg.blas.dnrm2(matrix.astype(float).ravel())) or 1.0
        if len(matrix) == 1:
            self.rough, left, right = matrix[0].astype(complex), np.ones((1, 1)), np.ones((1, 1))
        else:
            self.rough, left, right = scipy.linalg.eig(matrix.astype(float) / self.scale, left=True)
            self.rough *= self.scale
        self.conditions = 1 / np.maximum(abs((left.conj() * right).sum(axis=0)), EPS**2)
        self.error = (errors * errors).sum() ** 0.5
        self.eigenvalues = self.precise if isinstance(domain, Multiprecision) else list(self.rough)

    @functools.cached_property
    def precise(self) -> list[Any]:
        """The roots of the exact characteristic polynomial.

        QR can stall on a Jordan block, and lose a small root.
        """
        context = getattr(self.domain, "context", None)
        with flint.ctx.workprec(context.prec if context else 53):
            roots = [
                z for z, count in exact_matrix(self.matrix).charpoly().complex_roots() for _ in range(count)
            ]
            return [context.mpc(z.real.mid(), z.imag.mid()) if context else complex(z) for z in roots]

    def separation(self, start: Any, eigenvalue: Any, enough: Any = 2 * WITHIN_ERROR) -> Any:
        """How many times its errors it takes to move the eigenvalue to `start`, up to `enough`."""
        best = 0
        for station in STATIONS:
            best = max(best, self._margin(start + (eigenvalue - start) * station, enough))
            if best >= enough:
                break
        return best

    def is_plain(self, z: Any, enough: Any) -> bool:
        """Whether first-order perturbation theory already shows that z is far from the spectrum."""
        distance = 1 / (self.conditions / np.maximum(abs(self.rough - complex(z)), EPS**2 * self.scale)).sum()
        return bool(distance >= max(enough * (self.error + self.tolerance * abs(z)), RESOLVED * self.scale))

    def _margin(self, z: Any, enough: Any) -> Any:
        if self.is_plain(z, enough):
            return enough
        identity = np.eye(len(self.matrix), dtype=self.matrix.dtype)
        try:
            inverse = self.domain.solve(self.matrix - identity * z, identity)
        except ZeroDivisionError:
            return 0
        with np.errstate(all="ignore"):
            growth = abs(inverse) @ (self.errors + identity * (self.tolerance * abs(z)))
            if not 0 < growth.max() < np.inf:
                return 0 if growth.max() else enough
            radius = abs(np.linalg.eigvals((growth / growth.max()).astype(float))).max() * growth.max()
        return 1 / radius if radius else enough


def split_spectrum(
    jacobian: Array, errors: Array, domain: Any, discrete: bool, tolerance: Any, stated: bool
) -> Spectrum:
    """An eigenvalue is on the axis if the errors can carry it there. The rest must be far from that.

    A `stated` tolerance also counts against the size of the whole matrix, and not only of each entry.
    """
    caveat, (matrix, units, blocks, scale) = None, balance(jacobian)
    if (stray := _stray(jacobian, matrix, blocks, scale, tolerance)).any():
        caveat = f"the entry {float(jacobian[stray][0]):.3g} of the Jacobian was taken for rounding"
        jacobian[stray] = 0
        matrix, units, blocks, scale = balance(jacobian)
    errors = (errors + tolerance * abs(jacobian)) * (units / units[:, None])
    found = []
    for block in blocks:
        inner = np.ix_(block, block)
        part = UncertainMatrix(matrix[inner], errors[inner], domain, tolerance)
        clear = max(max(tolerance, part.error / part.scale / 10) ** (-1 / 3), 3 * WITHIN_ERROR)
        loose = (
            UncertainMatrix(matrix[inner], errors[inner] + tolerance * scale, domain, tolerance)
            if stated
            else part
        )
        for eigenvalue, margin in _margins(part, discrete, clear):
            nearest = foot(eigenvalue, discrete)
            on_axis = margin <= WITHIN_ERROR or (stated and loose.separation(nearest, eigenvalue) <= 1)
            if on_axis and margin > WITHIN_ERROR:
                caveat = f"only `tolerance` puts the eigenvalue {complex(eigenvalue):.3g} on the axis"
            if not on_axis and margin < clear:
                raise no_gap(eigenvalue, discrete)
            real = [
                z
                for z in ((1, -1) if discrete else (0,))
                if on_axis and loose.separation(z, eigenvalue) <= WITHIN_ERROR
            ]
            found.append(
                (eigenvalue, on_axis, real[0] if real else nearest if on_axis else eigenvalue, block)
            )
    distances = [(abs(offset(x, discrete)), on_axis, x) for x, on_axis, _, _ in found]
    least = min((entry for entry in distances if not entry[1]), key=lambda entry: entry[0], default=None)
    if least and any(4 * distance > least[0] for distance, on_axis, _ in distances if on_axis):
        raise no_gap(least[2], discrete)
    eigenvalues, on_axes, ideal, members = map(list, zip(*found, strict=True))
    return Spectrum(matrix, units, scale, eigenvalues, on_axes, ideal, members, caveat)


def _margins(part: UncertainMatrix, discrete: bool, clear: Any) -> list[tuple[Any, Any]]:
    """Each eigenvalue with its separation from the axis."""

    def measured(eigenvalues: list[Any]) -> list[tuple[Any, Any]]:
        return [(x, part.separation(foot(x, discrete), x, clear)) for x in eigenvalues]

    margins = measured(part.eigenvalues)
    for x, margin in margins:
        # Small against the block, yet fixed by its entries: QR's own error could be all that we see.
        if margin > WITHIN_ERROR and abs(offset(x, discrete)) < RESOLVED * part.scale and len(margins) > 1:
            if len(margins) > MAX_PRECISE:
                raise no_gap(x, discrete)
            return measured(part.precise)
    return margins


def _stray(jacobian: Array, balanced: Array, blocks: list[list[int]], scale: float, tolerance: Any) -> Array:
    """Entries such as 1e-17 that close a nilpotent block. Balancing would take them for a matter of units."""
    stray = np.zeros(jacobian.shape, bool)
    for block in (block for block in blocks if len(block) > 1):
        inner = np.ix_(block, block)
        sizes = abs(jacobian[inner])
        if abs(balanced[inner]).max() <= 1e-3 * min(scale, sizes.max()):
            stray[inner] = (sizes <= tolerance / 100 * sizes.max()) & (sizes > 0)
    return stray


def no_gap(eigenvalue: Any, discrete: bool) -> AssumptionError:
    return AssumptionError(
        f"The spectrum has no clear gap: at this precision the eigenvalue {complex(eigenvalue):.3g} is "
        f"neither on the {axis_name(discrete)} nor clearly off it. Give exact coefficients or more digits, "
        "or set `tolerance` to the relative accuracy of the coefficients, such as 1e-8 after a root finder."
    )


def balance(jacobian: Array) -> tuple[Array, Array, list[list[int]], float]:
    """Units that balance each irreducible diagonal block and keep the couplings no larger than the blocks."""
    sizes = abs(jacobian).astype(float)
    rows, columns = np.nonzero(sizes)  # SciPy's own conversion would take longer than all the rest
    starts = np.searchsorted(rows, np.arange(len(sizes) + 1))
    graph = csr_array((np.ones(len(rows)), columns.astype(np.int32), starts.astype(np.int32)), sizes.shape)
    count, labels = connected_components(graph, connection="strong")
    blocks = [np.flatnonzero(labels == label).tolist() for label in range(count)]
    units, scale = np.ones(len(sizes)), float(sizes.diagonal().max())
    for block in (block for block in blocks if len(block) > 1):
        inner = sizes[block][:, block]
        units[block] = scipy.linalg.lapack.dgebal(inner - np.diag(np.diag(inner)), scale=1, permute=0)[3]
        balanced = inner * units[block] / units[block, None]
        scale = max(scale, float(np.linalg.svd(balanced, compute_uv=False)[0]))
    couplings = np.where(labels[:, None] == labels, 0, sizes)
    for _ in range(count if scale and count > 1 else 0):
        excess = np.ones(count)
        np.maximum.at(excess, labels, (couplings * units).max(axis=1) / units / scale)
        if excess.max() <= 1:
            break
        units *= 2 ** np.ceil(np.log2(excess))[labels]
    return jacobian * (units / units[:, None]), units, blocks, scale
