"""The data's part of an exact problem's loss, with the same methods as the sums over samples."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symplateau.estimate import Estimate
from symplateau.model.backprop import Pass
from symplateau.model.data import Data, GaussianData
from symplateau.model.network import Network
from symplateau.model.nonlinearities import Loss
from symplateau.model.pairs.compiled import CompiledHessian, CompiledPairs
from symplateau.model.pairs.forms import has_closed_form, kinks
from symplateau.model.pairs.projection import projected_units
from symplateau.model.pairs.state import Layout, State
from symplateau.model.protocols import ROUNDINGS, Expansion, Rounding, finite
from symplateau.model.sampled import Derivatives, SampledLoss
from symplateau.model.scales import spread_share
from symplateau.model.teachers import Units
from symplateau.series.domains import FLOATS, Domain
from symplateau.validation import EPS, Array

_FLOAT_DIGITS = 16
_CHUNK_ELEMENTS = 2**19  # of the largest array in a batch of products
_FIT_PROBES = 1_000
_HESSIAN_PASSES, _PASS_ENTRIES = 4, 4_000  # in NumPy it costs 4 gradients, and one more for so many entries
_PAIR_WORK = 200  # a pair's integrals take about as long as this many multiplications


def teacher_units(network: Network, data: Data, loss: Loss) -> Units | None:
    """The teacher as units, if the pair integrals apply."""
    if not isinstance(data, GaussianData) or len(network.activations) != 1 or loss.source != "squared":
        return None
    units = data.distribution.teacher.units
    if units is None and not data.refines and data.asked_samples is None and network.activations[0].smooth:
        units = projected_units(data.distribution, data.tolerance)
    if units is None or any(kinks(a) is None for a in {*network.activations, *units.activations}):
        return None
    return units


def has_pairs(network: Network, data: Any, loss: Loss) -> bool:
    """Whether they apply, and are the best rule."""
    if getattr(data, "asked_samples", None) is not None or not (units := teacher_units(network, data, loss)):
        return False
    # For smooth functions of one or two inputs, the data's own grid is a rule in two dimensions already.
    functions = {*network.activations, *units.activations}
    on_grid = data.asked_tolerance is not None and data.shape[0] <= 2 and all(a.smooth for a in functions)
    return not on_grid or all(has_closed_form(network.activations[0], a) for a in functions)


class PairSums:
    """scale · E|f - target|²/2. `sampled` is the same loss on the data's samples, for what needs those."""

    def __init__(self, sampled: SampledLoss) -> None:
        assert isinstance(sampled.data, GaussianData)
        self.sampled, self.network, self.scale = sampled, sampled.network, sampled.scale
        self.data, self.loss_function = sampled.data, sampled.loss_function
        teacher = teacher_units(self.network, self.data, self.loss_function)
        assert teacher is not None
        self.teacher, self.covariance = teacher, self.data.distribution.covariance
        self.input_sizes = np.r_[np.ones(int(self.network.biases[0])), np.sqrt(self.covariance.variances)]
        self._noise_loss = self.scale * self.data.shape[1] * self.data.noise**2 / 2
        self._other_layout: Layout | None = None  # for the last domain but floats

    def __reduce__(self) -> tuple[Any, ...]:
        return PairSums, (self.sampled,)

    smooth = True  # the expectation smooths a kink

    @property
    def closed_form(self) -> bool:
        """Whether no rule of integration is used, and no number of the teacher was rounded."""
        activations = {*self.network.activations, *self.teacher.activations}
        return not self.teacher.error and all(has_closed_form(a, b) for a in activations for b in activations)

    @property
    def work(self) -> float:
        units = self.network.sizes[1]
        return units * (units + len(self.teacher.weights)) * (self.network.sizes[0] + _PAIR_WORK)

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(self.network, self.teacher, self.covariance, FLOATS, _FLOAT_DIGITS)

    @functools.cached_property
    def compiled(self) -> CompiledPairs:
        return CompiledPairs(self.layout, self.scale)

    @functools.cached_property
    def compiled_hessian(self) -> CompiledHessian:
        return CompiledHessian(self.layout, self.scale)

    def state(self, theta: Array, order: int, entries: int = 0) -> State:
        return State(self.layout, theta, order, entries)

    def samples(self, theta: Array) -> Data:
        return self.sampled.samples(theta)

    def passes(self, theta: Array, order: int, loss_order: int | None = None) -> Iterator[Pass]:
        return self.sampled.passes(theta, order, loss_order)

    def _loss(self, state: State) -> float:
        return self.scale * max(float(state.loss()), 0.0) + self._noise_loss  # rounding can make it negative

    @np.errstate(all="ignore")
    def loss(self, theta: Array) -> float:
        return self._loss(self.state(theta, 0))

    def loss_and_gradient(self, theta: Array) -> tuple[float, Array]:
        if self.compiled.ready():
            both = self.compiled(theta)
            return max(both.item(-1), 0.0) + self._noise_loss, both[:-1]
        with np.errstate(all="ignore"):
            state = self.state(theta, 1)
            return self._loss(state), self._scaled(state.gradient())

    def _scaled(self, values: Any) -> Any:
        return values if self.scale == 1 else values * self.scale

    def _products(self, state: State, columns: Array, gauss_newton: bool = False) -> Array:
        rows = columns.T.reshape(-1, self.network.size)
        count = max(1, _CHUNK_ELEMENTS // max(self.network.size, len(state.outgoing) ** 2))
        parts = [state.hessian_times(rows[i : i + count], gauss_newton) for i in range(0, len(rows), count)]
        return self._scaled(np.concatenate(parts)).T.reshape(columns.shape)

    def _hessian(self, state: State) -> Array:
        state.require_hessian()
        products = self._products(state, np.eye(self.network.size, dtype=state.products.dtype))
        return (products + products.T) / 2

    def hessian(self, theta: Array, compiled: bool = True) -> Array:
        passes = _HESSIAN_PASSES + self.network.size**2 // _PASS_ENTRIES
        if compiled and self.compiled_hessian.ready(passes=passes):
            return self.compiled_hessian(theta)
        return self._hessian(self.state(theta, 2))

    def multiplier(self, theta: Array, order: int, compiled: bool) -> Callable[[Array], Array]:
        state = self.state(theta.copy(), 2)
        finite(state.products, "gradient")
        if order == 2:
            state.require_hessian()
        return functools.partial(self._products, state, gauss_newton=order == 1)

    def exact_diagonal(self, theta: Array) -> Array:
        state = self.state(theta, 2)
        state.require_hessian()
        return self._scaled(state.hessian_diagonal())

    def expansion(self, theta: Array, order: int) -> Expansion:
        state = self.state(theta.copy(), 2)
        return Expansion(
            self._loss(state),
            self._scaled(state.gradient()),
            functools.partial(self._products, state),
            lambda: self._scaled(state.hessian_diagonal()),
        )

    def evaluate(self, theta: Any, order: int, domain: Domain, digits: int | None) -> Derivatives:
        layout: Any = self.layout if domain.dtype is float else self._other_layout
        if domain.dtype is not float:
            digits = digits or domain.digits  # type: ignore[attr-defined]
            if layout is None or (layout.domain, layout.digits) != (domain, digits):
                layout = self._other_layout = Layout(
                    self.network, self.teacher, self.covariance, domain, digits
                )
        state, noise = State(layout, theta, order), domain.from_floats(self.data.noise)[()]
        return Derivatives(
            self._scaled(state.loss() + self.data.shape[1] * noise * noise / 2),
            self._scaled(state.gradient()) if order else None,
            self._hessian(state) if order == 2 else None,
            state.error,
        )

    def estimate(self, theta: Array, statistic: Callable[[Data], Any]) -> Estimate:
        """`rounding` and `moments` count the error of the rules already."""
        value = statistic(self.data)
        return Estimate(value, np.zeros_like(value)[()])

    def relative_error(self, state: State, sizes: Array) -> float:
        """Of a sum over the table, to the sum of the `sizes` of its terms.

        A unit that is steep beside the spread of its sum magnifies the rounding of its overlaps.
        """
        steepness = np.sqrt(state.pair.var_b[0]) * sizes[1] / np.where(sizes[0] > 0, sizes[0], np.inf)
        return (ROUNDINGS + steepness.max()) * EPS + state.error

    def sizes(self, state: State) -> Array:
        """How large φ, φ' and φ'' of each unit are where the integrals read them: (3, all units)."""
        layout, mean, deviation = self.layout, state.pair.mean_b[0], np.sqrt(state.pair.var_b[0])
        sizes = np.zeros((3, len(mean)))
        for (activation, centered), run in layout.column_runs:
            reach = deviation[run] if centered else np.abs(mean[run]) + np.maximum(deviation[run], 1)
            jet = activation.jet(np.outer(reach, np.linspace(-1, 1, 5)), 2 if activation.smooth else 1)
            sizes[: len(jet), run] = np.abs(jet).max(axis=2)
            if not activation.smooth:
                sizes[2, run] = sizes[1, run] / np.where(deviation[run] > 0, deviation[run], 1)
        norms = np.sqrt(np.abs(np.r_[np.diag(state.products), np.diag(layout.teacher_products)]))
        sizes *= np.maximum(1, norms / np.where(sizes[0] > 0, sizes[0], np.inf))  # its tails may hold most
        sizes[0] = np.maximum(sizes[0], norms)
        sizes[2] += sizes[1] * np.minimum(deviation, 1)
        return sizes

    def _packed(self, incoming: Array, outgoing: Array) -> Array:
        """θ's layout, from a number for each unit's sum, and (outputs, the student's units and constant)."""
        outgoing = np.roll(outgoing, self.network.biases[1], axis=1)
        return self.network.pack([np.outer(incoming, self.input_sizes), outgoing])

    def natural_units(self, theta: Array) -> Array:
        state, layout = self.state(theta, 0), self.layout
        values = np.sqrt(np.abs(finite(np.diag(state.products), "size of the units")))
        targets = np.sqrt(np.abs(self.layout.target_squares) + self.data.noise**2)
        values, targets = (np.where(sizes > 1e-100, sizes, 1.0) for sizes in (values, targets))
        outgoing = np.outer(1 / targets, values)
        if self.network.biases[1]:
            means = layout.outgoing @ state.products[-1, layout.rows :]
            outgoing[:, :-1] /= spread_share(targets**2 - means**2, targets)
        return 1 / self._packed(np.ones(layout.units), outgoing)

    def rounding(self, theta: Array, penalty: Array) -> Rounding:
        state, pull = self.state(theta, 1), ROUNDINGS * EPS * np.abs(penalty * theta)
        sizes, outgoing, units = self.sizes(state), np.abs(state.outgoing), self.layout.units
        terms = sizes[0] @ outgoing
        error = self.scale * self.relative_error(state, sizes) * terms
        gradient = self._packed(
            outgoing[:units] @ error * sizes[1, :units], np.outer(error, sizes[0, : self.layout.rows])
        )
        return Rounding(
            float(error @ terms + pull @ np.abs(theta) + EPS * self._loss(state)), gradient + pull
        )

    def gradient_scale(self, theta: Array, penalty: Array) -> Array:
        state, units = self.state(theta, 0), self.layout.units
        sizes = self.sizes(state)[:2, :units]
        residual = self.scale * np.sqrt(2 * self._loss(state) / self.scale + self.layout.target_squares.sum())
        slopes = np.sqrt(np.mean((state.outgoing[:units] * sizes[1, :, None]) ** 2))
        values = np.r_[np.full(units, np.sqrt(np.mean(sizes[0] ** 2))), np.ones(self.layout.rows - units)]
        scales = residual * self._packed(np.full(units, slopes), np.tile(values, (self.data.shape[1], 1)))
        largest = [np.full_like(matrix, np.abs(matrix).max()) for matrix in self.network.unpack(theta)]
        return scales + penalty * self.network.pack(largest)

    def fits_exactly(self, theta: Array) -> bool:
        """The integrals show the residual only to the root of their rounding; single inputs show it fully."""
        state = self.state(theta, 0)
        terms = (sizes := self.sizes(state))[0] @ np.abs(state.outgoing)
        if state.loss() > self.relative_error(state, sizes) * terms @ terms:
            return False
        points = np.random.default_rng(0).standard_normal((_FIT_PROBES, self.covariance.size))
        inputs = self.covariance.inputs(points * np.linspace(0, 3, _FIT_PROBES)[:, None])
        misfit = np.abs(self.network.predict(theta, inputs) - self.teacher(inputs)).mean(axis=0)
        return bool((misfit <= ROUNDINGS * EPS * terms).all())
