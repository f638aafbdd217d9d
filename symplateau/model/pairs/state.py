"""A student and its teacher at one θ: the loss and its derivatives, from the table of their pairs.

The residual is Σ_u C_u φ_u over the units of both, where C is the teacher's outgoing weights negated. An
output bias is one more unit, whose value is 1. The student's units are the rows of every table, and all
units its columns. Below, x is the input, led by a 1 for the bias.
"""

import functools
from typing import Any

import numpy as np

from symplateau.errors import AssumptionError
from symplateau.model.covariance import Covariance
from symplateau.model.network import Network
from symplateau.model.pairs.forms import kinks
from symplateau.model.pairs.geometry import Geometry, nonzero
from symplateau.model.pairs.table import pair_table
from symplateau.model.teachers import IDENTITY, Units, runs
from symplateau.series.domains import Domain
from symplateau.series.series import Series
from symplateau.validation import EPS, Array

_NEARLY_PARALLEL = 1e-2  # the squared sine of a pair's angle, below which a difference of variances cancels


class Layout:
    """All that does not depend on θ, in numbers of `domain`."""

    def __init__(self, network: Network, teacher: Units, covariance: Covariance, domain: Domain, digits: int):
        self.network, self.covariance, self.domain, self.digits = network, covariance, domain, digits
        self.units, (self.has_bias, constant) = network.sizes[1], network.biases
        self.rows = self.units + constant
        weights, biases, outgoing = teacher.numbers(domain)
        kinds = [(network.activations[0], not self.has_bias)] * self.units + [(IDENTITY, False)] * constant
        centered = {
            a: not teacher.biases[[b == a for b in teacher.activations]].any()
            for a in set(teacher.activations)
        }
        taught = [(activation, centered[activation]) for activation in teacher.activations]
        self.row_runs, self.column_runs = runs(kinds), runs(kinds + taught)
        self.activations = [activation for activation, _ in kinds + taught]
        self.kinked = not all(activation.smooth for activation in self.activations)

        # The units whose incoming weights are not in θ.
        self.weights = np.vstack([domain.from_floats(np.zeros((int(constant), covariance.size))), weights])
        self.spreads = covariance.times(self.weights, domain)
        self.variances = (self.weights * self.spreads).sum(axis=1)
        self.means = np.concatenate([domain.from_floats(np.ones(int(constant))), biases])
        self.all_means = np.concatenate([domain.from_floats(np.zeros(self.units)), self.means])
        self.outgoing = -outgoing
        self.diagonal = np.arange(self.units)
        self.halves = np.r_[np.ones(self.rows, int), np.full(len(weights), 2)]  # how often a pair is counted

        own = slice(constant, None)
        cross = weights @ self.spreads[own].T
        pair = self.geometry(weights, biases, self.variances[own], cross)
        table, error = pair_table(runs(taught), runs(taught), pair, 0, domain, digits)
        self.teacher_products = table(0, 0, 0, 0)
        self.target_squares = (outgoing @ self.teacher_products * outgoing).sum(axis=1)
        self.error = max(error, teacher.error)

    def geometry(self, weights: Any, means: Any, variances: Any, cross: Any) -> Geometry:
        """That of the first units, as many as `cross` has rows, with all."""
        rows = len(cross)
        pair = means[:rows, None], means[None], variances[:rows, None], variances[None], cross
        if not self.kinked:
            return Geometry(*pair)
        slope = cross / nonzero(variances[:rows, None])
        squares, own = variances - slope * cross, np.arange(rows)
        close = (
            squares < _NEARLY_PARALLEL * variances
            if self.domain.dtype is float
            else np.ones(cross.shape, bool)
        )
        close[own, own], squares[own, own] = False, 0 * squares[own, own]
        if close.any():
            i, j = np.nonzero(close)
            rests = weights[j] - slope[i, j, None] * weights[i]
            squares[i, j] = abs((rests * self.covariance.times(rests, self.domain)).sum(axis=1))
        if self.domain.dtype is float:
            squares = np.maximum(squares, EPS**2 * variances)  # a smaller angle is rounding
        return Geometry(*pair, slope, squares**0.5)


class State:
    """The table at θ, with the entries that derivatives up to `order` need, or `entries` orders of them."""

    def __init__(self, layout: Layout, theta: Any, order: int, entries: int = 0) -> None:
        self.layout, (first, second) = layout, layout.network.unpack(theta)
        units, rows, domain = layout.units, layout.rows, layout.domain
        self.weights = first[:, 1:] if layout.has_bias else first
        if layout.kinked and isinstance(theta, Series):
            raise AssumptionError(
                "With a kink, the loss has only two derivatives, so it has no Taylor series."
            )
        self.spreads = _joined([layout.covariance.times(self.weights, domain), layout.spreads], theta)
        cross = self.weights @ self.spreads.T
        variances = _joined([cross[layout.diagonal, layout.diagonal], layout.variances], theta)
        means = _joined([first[:, 0], layout.means] if layout.has_bias else [layout.all_means], theta)
        own = [second[:, 1:].T, second[:, :1].T] if rows > units else [second.T]
        self.outgoing = _joined([*own, layout.outgoing.T], theta)  # (all units, outputs)
        if rows > units:
            cross = _joined([cross, 0 * layout.all_means[None]], theta)
        every = _joined([self.weights, layout.weights], theta) if layout.kinked else None
        self.pair = layout.geometry(every, means, variances, cross)
        self.table, error = pair_table(
            layout.row_runs, layout.column_runs, self.pair, max(2 * order, entries), domain, layout.digits
        )
        self.error = max(error, layout.error)
        self.products = self.table(0, 0, 0, 0)
        self.couplings = self.outgoing[:rows] @ self.outgoing.T  # C_i · C_u

    def loss(self) -> Any:
        """E|residual|²/2."""
        layout = self.layout
        return (
            ((self.couplings * self.products) * layout.halves).sum(axis=1).sum(axis=0)
            + layout.target_squares.sum()
        ) * 0.5

    def gradient(self) -> Any:
        along = (self.couplings * self.table(1, 0, m, n) for m, n in ((1, 0), (0, 1)))
        bias = self.couplings * self.table(1, 0, 0, 0) if self.layout.has_bias else None
        return self._packed(bias, self._vectors(*along), self.products @ self.outgoing)

    def _vectors(self, along_p: Any, along_q: Any) -> Any:
        """Σ_u along_p p + along_q q, for each of the student's units."""
        units, slope = self.layout.units, self.pair.slope
        own = (along_p if slope is None else along_p - along_q * slope).sum(axis=-1)
        if isinstance(own, Series):
            return own[:units, None] * self.spreads[:units] + along_q[:units] @ self.spreads
        diagonal = self.layout.diagonal
        along_q[..., diagonal, diagonal] += own[..., :units]
        return along_q[..., :units, :] @ self.spreads

    def _packed(self, bias_terms: Any, weights: Any, outgoing: Any) -> Any:
        """θ's layout, from the terms (rows, units) of the biases, the weights, and (rows, outputs)."""
        layout, units = self.layout, self.layout.units
        if layout.has_bias:
            weights = _joined([bias_terms.sum(axis=-1)[..., :units, None], weights], weights, last=True)
        outgoing = outgoing.mT
        if layout.rows > units:
            outgoing = _joined([outgoing[..., units:], outgoing[..., :units]], weights, last=True)
        return layout.network.pack([weights, outgoing])

    def require_hessian(self, units: Any = None) -> None:
        """A kinked unit with no weights has no second derivative if all inputs put it on its kink."""
        for unit in units or range(self.layout.units):
            if self.pair.var_a[unit, 0] == 0 and self.pair.mean_a[unit, 0] in (
                kinks(self.layout.activations[0]) or ()
            ):
                raise AssumptionError(
                    f"The loss has no Hessian here: unit {unit} has no incoming weights, so every input "
                    "falls on its kink. It has one anywhere else; move that unit, or remove it."
                )

    @functools.cached_property
    def _curvatures(self) -> dict[tuple[int, ...], Any]:
        keys = [(m, n) for m in range(3) for n in range(3 - m)]
        zero = 0 * self.products
        return {
            (j, k, m, n): zero + self.table(j, k, m, n)
            for j, k in ((1, 0), (1, 1), (2, 0))
            for m, n in keys
            if m + n <= j + k
        }

    def hessian_diagonal(self) -> Array:
        layout, table, units = self.layout, self._curvatures, self.layout.units
        slope = 0 * self.products if self.pair.slope is None else self.pair.slope
        own = np.eye(*self.products.shape)
        terms = {
            key[2:]: self.couplings * (table[2, 0, *key[2:]] + own * table[key])
            for key in table
            if key[1] == 1
        }
        diagonal = np.empty_like(self.weights)
        for i, p in enumerate(self.spreads[:units]):
            q = self.spreads - slope[i, :, None] * p
            diagonal[i] = terms[0, 0][i].sum() * layout.covariance.variances + terms[2, 0][i].sum() * p**2
            diagonal[i] += 2 * p * (terms[1, 1][i] @ q) + terms[0, 2][i] @ q**2
        return self._packed(
            terms[0, 0], diagonal, np.outer(np.diag(self.products), np.ones(self.outgoing.shape[1]))
        )

    def hessian_times(self, directions: Array, gauss_newton: bool = False) -> Array:
        """The Hessian times each row of `directions`. The Gauss-Newton matrix omits the residual's terms."""
        layout, table, C = self.layout, self._curvatures, self.outgoing
        units, rows, slope = layout.units, layout.rows, self.pair.slope
        first, second = layout.network.unpack(directions)
        d_weights = first[..., layout.has_bias :]
        d_means = np.zeros((len(directions), len(C)), directions.dtype)
        d_means[:, :units] = first[..., 0] if layout.has_bias else 0
        d_C = np.zeros((len(directions), *C.shape), directions.dtype)
        d_C[:, :rows] = np.roll(second, units - rows, axis=-1).mT
        overlaps = np.zeros((len(directions), len(C), len(C)), directions.dtype)  # δw_i · Σ w_u
        overlaps[:, :units] = d_weights @ self.spreads.T
        own = np.diagonal(overlaps, axis1=1, axis2=2)

        def moved(j: int, k: int, m: int, n: int, of_row: bool) -> Array:
            """The entry with the factor δ·x, for the change δ of the row's unit or of the column's."""
            if of_row:
                mean, p, q = d_means[:, :rows, None], own[:, :rows, None], overlaps[:, :rows]
            else:
                mean, p, q = d_means[:, None], overlaps.mT[:, :rows], own[:, None]
            q = q if slope is None else q - slope * p
            return table[j, k, m, n] * mean + table[j, k, m + 1, n] * p + table[j, k, m, n + 1] * q

        d_couplings = C[:rows] @ d_C.mT if gauss_newton else C[:rows] @ d_C.mT + d_C[:, :rows] @ C.T
        terms = [
            d_couplings * table[1, 0, m, n]
            + self.couplings * (moved(1, 1, m, n, False) + (0 if gauss_newton else moved(2, 0, m, n, True)))
            for m, n in ((0, 0), (1, 0), (0, 1))
        ]
        direct = (self.couplings * table[1, 1, 0, 0])[
            :units, :units
        ].copy()  # the two factors x with each other
        if not gauss_newton:
            direct[layout.diagonal, layout.diagonal] += (self.couplings * table[2, 0, 0, 0]).sum(axis=1)[
                :units
            ]
        weights = self._vectors(*terms[1:]) + direct @ layout.covariance.times(d_weights, layout.domain)
        d_units = moved(1, 0, 0, 0, True)  # E[δφ_i φ_u]
        outgoing = self.products @ d_C + d_units[..., :rows].mT @ C[:rows]
        return self._packed(terms[0], weights, outgoing if gauss_newton else outgoing + d_units @ C)


def _joined(parts: list[Any], like: Any, last: bool = False) -> Any:
    """Arrays or series, joined along their first or last axis; a series if `like` is one."""
    if not isinstance(like, Series):
        return np.concatenate(parts, axis=-1 if last else 0)
    coefficients = [(part if isinstance(part, Series) else like.fixed(part)).coefficients for part in parts]
    return like.like(np.concatenate(coefficients, axis=-1 if last else 1))
