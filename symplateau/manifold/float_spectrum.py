"""Split the spectrum of a matrix that is known only to rounding.

An eigenvalue's distance from the axis says little: rounding by ε moves those of a nilpotent block of size k
by ε^(1/k). What counts is the size of the perturbation that would carry it to the axis, which is the largest
σ_min(A - z) on the way there. It is measured in balanced units, so that no choice of units changes it.
"""

from dataclasses import dataclass
from typing import Any

import flint
import numpy as np
import scipy.linalg
import sympy as sp
from scipy.sparse.csgraph import connected_components

from symplateau.errors import AssumptionError
from symplateau.series.domains import Domain, Multiprecision
from symplateau.validation import EPS, Array

STATIONS = (0.77, 0.53, 0.31, 0.0)  # along the way from the axis to an eigenvalue
RESOLVED = 1e-7  # a relative distance that float64 measures well at any precision


@dataclass(frozen=True)
class Spectrum:
    matrix: Array  # balanced, and cleared of entries that are only rounding
    units: Array  # the original is diag(units) @ matrix @ diag(1 / units)
    scale: float
    center: list[Any]
    hyperbolic: list[Any]
    driving: list[int]  # the variables of the diagonal blocks that have center eigenvalues


def offset(eigenvalue: Any, discrete: bool) -> Any:
    """The signed distance from the imaginary axis, or from the unit circle."""
    return abs(eigenvalue) - 1 if discrete else eigenvalue.real


def axis_name(discrete: bool) -> str:
    return "unit circle" if discrete else "imaginary axis"


def split_spectrum(jacobian: Array, doubt: Array, domain: Domain, discrete: bool, tolerance: Any) -> Spectrum:
    """Center eigenvalues are within `tolerance` of the axis, in the sense above; the rest must be far.

    `doubt` is how far each entry moves when the terms that it is a sum of move by `tolerance`.
    """
    matrix, units, blocks, scale = _balance(jacobian)
    # Balancing would take a stray 1e-17 beside a nilpotent block for a matter of units.
    stray = (abs(jacobian) <= tolerance / 100 * scale) & (abs(matrix) <= 1e-3 * scale) & jacobian.astype(bool)
    if stray.any():
        matrix, units, blocks, scale = _balance(np.where(stray, 0, jacobian))
    # Entries that are small differences of large terms are less accurate than those terms.
    balanced_doubt = np.where(matrix.astype(bool), doubt, 0) * (units / units[:, None])
    worst = max(balanced_doubt[np.ix_(block, block)].max() for block in blocks) / (scale or 1.0)
    near = max(tolerance, worst / 10)
    clear = near ** (2 / 3)
    center, hyperbolic, driving = [], [], []
    for block in blocks:
        measure = _Block(matrix[np.ix_(block, block)], domain, scale or 1.0)
        for eigenvalue in measure.eigenvalues:
            distance = measure.distance_to_axis(eigenvalue, discrete, clear)
            if distance <= near:
                center.append(eigenvalue)
                driving += block
            elif distance >= clear and scale > tolerance / 100 * abs(jacobian).max():
                hyperbolic.append(eigenvalue)
            else:
                raise no_gap(eigenvalue, discrete)
    nearest = min(hyperbolic, key=lambda x: abs(offset(x, discrete)), default=None)
    if nearest is not None and any(
        4 * abs(offset(x, discrete)) > abs(offset(nearest, discrete)) for x in center
    ):
        raise no_gap(nearest, discrete)
    return Spectrum(matrix, units, scale, center, hyperbolic, sorted(set(driving)))


def no_gap(eigenvalue: Any, discrete: bool) -> AssumptionError:
    return AssumptionError(
        f"The spectrum has no clear gap: at this precision the eigenvalue {complex(eigenvalue):.3g} is "
        f"neither on the {axis_name(discrete)} nor clearly off it. Give exact coefficients or more digits, "
        "or set `tolerance` to the relative accuracy of the coefficients, such as 1e-8 after a root finder."
    )


def _balance(jacobian: Array) -> tuple[Array, Array, list[list[int]], float]:
    """Units that balance each irreducible diagonal block and keep the couplings no larger than the blocks."""
    sizes = abs(jacobian).astype(float)
    count, labels = connected_components(sizes > 0, connection="strong")
    blocks = [np.flatnonzero(labels == label).tolist() for label in range(count)]
    units, scale = np.ones(len(sizes)), 0.0
    for block in blocks:
        inner = sizes[np.ix_(block, block)]
        units[block] = scipy.linalg.lapack.dgebal(inner - np.diag(np.diag(inner)), scale=1, permute=0)[3]
        scale = max(scale, float(np.linalg.norm(inner * units[block] / units[block, None], 2)))
    couplings = np.where(labels[:, None] == labels, 0, sizes)
    for _ in range(count if scale else 0):
        excess = np.ones(count)
        np.maximum.at(excess, labels, (couplings * units).max(axis=1) / units / scale)
        if excess.max() <= 1:
            break
        units *= 2 ** np.ceil(np.log2(excess))[labels]
    return jacobian * (units / units[:, None]), units, blocks, scale


class _Block:
    """One diagonal block, with distances relative to the size of the whole matrix."""

    def __init__(self, matrix: Array, domain: Domain, scale: float) -> None:
        self.matrix, self.floats, self.scale = matrix, matrix.astype(float), scale
        self.context = domain.context if isinstance(domain, Multiprecision) else None
        self.rough, left, right = scipy.linalg.eig(self.floats / scale, left=True)
        self.rough *= scale
        self.conditions = 1 / np.maximum(abs((left.conj() * right).sum(axis=0)), EPS**2)
        self.eigenvalues = (
            list(self.rough) if self.context is None else self._precise_eigenvalues(self.context)
        )

    def _precise_eigenvalues(self, context: Any) -> list[Any]:
        """Certified roots of the exact characteristic polynomial; QR can stall on a Jordan block."""
        rationals = [sp.Rational(sp.Float(context.mpf(x)._mpf_, context.dps + 5)) for x in self.matrix.flat]
        matrix = flint.fmpq_mat(*self.matrix.shape, [flint.fmpq(x.p, x.q) for x in rationals])
        with flint.ctx.workprec(context.prec):
            roots = matrix.charpoly().complex_roots()
            return [context.mpc(z.real.mid(), z.imag.mid()) for z, count in roots for _ in range(count)]

    def distance_to_axis(self, eigenvalue: Any, discrete: bool, enough: Any) -> Any:
        if discrete:
            foot = eigenvalue / abs(eigenvalue) if eigenvalue else 1
        else:
            foot = eigenvalue - eigenvalue.real
        distance = 0
        for station in STATIONS:
            distance = max(distance, self._distance_to_singular(foot + (eigenvalue - foot) * station, enough))
            if distance >= enough:
                break
        return distance

    def _distance_to_singular(self, z: Any, enough: Any) -> Any:
        """σ_min(A - z), or a lower bound if that is already `enough`."""
        gaps = np.maximum(abs(self.rough - complex(z)) / self.scale, EPS**2)
        bound = 1 / (self.conditions / gaps).sum()
        if bound >= max(enough, RESOLVED):
            return bound
        identity = np.eye(len(self.matrix))
        distance = scipy.linalg.svdvals(self.floats - complex(z) * identity)[-1] / self.scale
        if self.context is None or distance >= RESOLVED:
            return distance
        try:
            inverse = self.context.inverse(self.context.matrix((self.matrix - identity * z).tolist()))
        except (ZeroDivisionError, TypeError):  # mpmath's LU raises TypeError on a column of zeros
            return 0
        return 1 / (self.context.mnorm(inverse, 1) * self.scale)
