"""A loss on samples as `Problem` needs it: the sums, their scales, and their values in any domain."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from symplateau.errors import LimitError
from symplateau.estimate import Estimate
from symplateau.model import scales
from symplateau.model.backprop import Pass, backpropagate, blocks
from symplateau.model.data import Data, GaussianData
from symplateau.model.gaussian import GridRule, Table
from symplateau.model.hessian import dense_hessian
from symplateau.model.sums import SampleSums
from symplateau.series.domains import Domain, Multiprecision
from symplateau.series.series import Series
from symplateau.validation import EPS, Array

_BLOCK_ELEMENTS = 1 << 18  # coefficients of the widest layer that are held at once
_UNIT_WORK = 100  # an activation takes about as long as this many weights


class Derivatives(NamedTuple):
    """The result of `Problem.evaluate`.

    Attributes
    ----------
    loss, gradient, hessian
        In the domain of θ, or None above the order that was asked for.
    error : float
        That of the rule of integration, relative to the size of the terms. It is 0 for samples and for
        closed forms, which have only the domain's own rounding.
    """

    loss: Any
    gradient: Any
    hessian: Any
    error: float


class SampledLoss(SampleSums):
    """`pairs.sums.PairSums` has the same methods."""

    closed_form = False
    natural_units, rounding = scales.natural_units, scales.rounding
    gradient_scale, fits_exactly = scales.gradient_scale, scales.fits_exactly
    output_units = functools.cached_property(scales.output_units)

    @functools.cached_property
    def smooth(self) -> bool:
        return all(function.smooth for function in (*self.network.activations, self.loss_function))

    @property
    def work(self) -> float:
        return len(self.data) * (self.network.size + _UNIT_WORK * sum(self.network.sizes[1:]))

    def require_error_bars(self) -> None:
        if self.data.error >= 1:  # every replicate may have missed a peak, so their spread says nothing
            raise LimitError(
                "The Sobol points are too few to resolve the teacher, so nothing on them has an error bar. "
                "Give Data.gaussian more `samples`."
            )

    def estimate(self, theta: Array, statistic: Callable[[Data], Any]) -> Estimate:
        self.require_error_bars()
        return self.samples(theta).estimate(statistic)

    def evaluate(self, theta: Any, order: int, domain: Domain, digits: int | None) -> Derivatives:
        if not isinstance(self.data, GaussianData):
            return self._on(self.data.table(domain), theta, order, domain)
        point = np.array(theta.constant if isinstance(theta, Series) else theta, float)
        samples: Any = self.samples(point)
        rule, distribution = samples.rule, samples.distribution
        smooth_grid = isinstance(rule, GridRule) and not rule.kinked
        if smooth_grid and digits and isinstance(domain, Multiprecision) and not isinstance(theta, Series):
            grid = rule.sharpened(digits, samples.tolerance)
            if grid != rule.grid and distribution.covariance.invertible:
                tables = (
                    replace(rule, grid=g).precise_table(distribution, domain) for g in (grid, grid.scaled(1))
                )
                rough, fine = (self._on(table, theta, max(order, 1), domain) for table in tables)
                return fine._replace(error=self._gap(point, rough, fine))
        error = max(samples.error, samples.tolerance)
        if not smooth_grid:
            loss = samples.estimate(lambda data: replace(self, data=data).loss(point))
            error = max(error, loss.error / (abs(loss.value) + EPS))
        return self._on(samples.table(domain), theta, order, domain)._replace(error=error)

    def _gap(self, theta: Array, rough: Derivatives, fine: Derivatives) -> float:
        sizes = self.gradient_scale(theta, np.zeros_like(theta)) + np.finfo(float).tiny
        gaps = [np.abs((fine.gradient - rough.gradient) / sizes).max()]
        if fine.hessian is not None:
            units = np.outer(*[self.natural_units(theta)] * 2)
            gaps.append(
                np.abs((fine.hessian - rough.hessian) * units).max() / np.abs(fine.hessian * units).max()
            )
        return max(float(max(gaps)), np.finfo(float).tiny)

    def _on(self, table: Table, theta: Any, order: int, domain: Domain) -> Derivatives:
        network, (inputs, targets, weights) = self.network, table
        terms = len(theta.basis) if isinstance(theta, Series) else 1
        length = max(_BLOCK_ELEMENTS // (terms * max(network.sizes[1:])), 32)
        loss: Any = 0
        gradient: Any = 0 if order else None
        hessian: Any = 0 if order == 2 else None
        for start in range(0, len(weights), length):
            rows = slice(start, start + length)
            block = inputs[rows].T, targets[rows].T, weights[rows] * self.scale
            state = backpropagate(network, self.loss_function, theta, block, order, domain=domain)
            loss = loss + state.value()
            if order:
                gradient = gradient + network.pack(state.gradient())
            if order == 2:
                hessian = hessian + dense_hessian(network, [state])
        return Derivatives(loss, gradient, hessian, 0.0)


class RecallingLoss(SampledLoss):
    """A smooth loss that keeps its last pass, for one search that asks several things at each θ."""

    def __init__(self, plain: SampledLoss) -> None:
        vars(self).update(vars(plain))  # it shares the compiled code
        self._last: tuple[Data, bytes, Pass] | None = None

    def _kept(self, samples: Data, theta: Array) -> tuple[Pass, ...]:
        """The last pass, if it was on these samples and at this θ."""
        last = self._last
        return last[2:] if last and last[0] is samples and last[1] == theta.tobytes() else ()

    def _passes(
        self, samples: Data, theta: Array, order: int, loss_order: int | None = None
    ) -> Iterator[Pass]:
        if kept := self._kept(samples, theta):
            return iter(kept)
        block, *more = islice(blocks(self.network, samples, self.scale), 2)
        if more or not order:  # several blocks would fill the memory
            return super()._passes(samples, theta, order, loss_order)
        state = backpropagate(self.network, self.loss_function, theta.copy(), block, 2)
        self._last = samples, theta.tobytes(), state
        return iter([state])

    def hessian(self, theta: Array, ahead: float = 0) -> Array:
        if len(self.network.activations) == 1 and (kept := self._kept(self.samples(theta), theta)):
            return dense_hessian(self.network, kept)
        return super().hessian(theta, ahead)
