"""The expectations of online learning, as functions of the covariance of the units' sums.

The sums themselves serve as the inputs: each unit reads one of them with a weight of 1. The gradient in
the weights of that small problem is then E[δ_i a_u], where δ_i is the loss's slope in the sum a_i.
"""

import copy
import functools
from dataclasses import replace
from typing import Any

import numpy as np

from symplateau import kernels
from symplateau.model import gaussian
from symplateau.model.covariance import Covariance
from symplateau.model.network import Network
from symplateau.model.pairs.compiled import CompiledOnline
from symplateau.model.pairs.forms import closed_form, has_closed_form
from symplateau.model.pairs.geometry import Geometry
from symplateau.model.pairs.state import Layout, State
from symplateau.model.pairs.sums import PairSums
from symplateau.model.pairs.table import pair_table
from symplateau.series.domains import FLOATS
from symplateau.validation import Array

_SAMPLES = 2**14  # for the products of four units, where those have no closed form


class Overlaps:
    """A student and a teacher whose sums have any covariance. `teacher` holds the latter's weights."""

    def __init__(self, sums: PairSums) -> None:
        student, self.noise = sums.network, sums.data.noise
        weights, biases, outgoing = sums.teacher.numbers(FLOATS)
        self.varying = weights.any(axis=1)  # a constant has no sum of its own
        self.teacher, self.students = weights[self.varying], student.sizes[1]
        self.upper = np.triu_indices(self.students)
        self.size = self.students + len(self.teacher)
        self.network = Network([self.size, *student.sizes[1:]], student.activations, student.biases)
        readers = np.zeros((len(weights), self.size))
        readers[self.varying, self.students :] = np.eye(len(self.teacher))
        self.units = replace(sums.teacher, weights=readers, biases=biases, outgoing=outgoing)
        self.teacher_overlaps = sums.covariance.times(self.teacher) @ self.teacher.T
        overlaps = np.eye(self.size)
        overlaps[self.students :, self.students :] = self.teacher_overlaps
        self._layout = Layout(
            self.network, self.units, Covariance.trusted(overlaps), FLOATS, sums.layout.digits
        )

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_compiled"}

    @functools.cached_property
    def _compiled(self) -> CompiledOnline | None:
        """Any run repays compiling, so its digits do not depend on earlier calls."""
        compiled = CompiledOnline(self._layout, 1.0)
        return compiled if self.closed_form and self.varying.all() and compiled.ready(np.inf) else None

    def state(self, overlaps: Array, theta: Array) -> State:
        """The integrals for this covariance of the sums, at a θ of `network`."""
        layout = copy.copy(self._layout)
        layout.covariance, layout.spreads = Covariance.trusted(overlaps), layout.weights @ overlaps
        return State(layout, theta, 1)

    def expectations(self, overlaps: Array, theta: Array, with_signals: bool) -> Array:
        """In one vector: the gradient, the loss less the noise, and E[δ_i δ_k] or else zeros."""
        if self._compiled:
            return self._compiled.expectations(theta, overlaps, self.noise, with_signals)
        state = self.state(overlaps, theta)
        signals = self.signal_products(state)[0] if with_signals else np.zeros(self.students**2)
        return np.concatenate([state.gradient(), state.loss(), signals], axis=None)

    @functools.cached_property
    def closed_form(self) -> bool:
        """Whether `signal_products` has one: the student's slope must be a Gaussian bump."""
        student = self.network.activations[0]
        form = closed_form(student)
        bump = form is not None and form.base == "erf" and len(form.terms) == 1 and len(form.polynomial) < 2
        return bump and all(has_closed_form(student, other) for other in self._layout.activations)

    def signal_products(self, state: State) -> tuple[Array, float]:
        """E[δ_i δ_k], and a bound on its error relative to the largest entry."""
        if self.closed_form:
            own = np.s_[: self.students, : self.students]
            products = self._conditional_products(state) + self.noise**2 * state.couplings[own]
            return state.table(1, 1, 0, 0)[own] * products, 0.0
        parts = self._sampled_products(state)
        total = parts.mean(axis=0)
        error = gaussian.STANDARD_ERRORS * gaussian.standard_error(parts).max()
        return total, float(error / (np.abs(total).max() + np.finfo(float).tiny))

    @functools.cached_property
    def _bump(self) -> tuple[float, ...]:
        """The weight, the gain and the shift of the student's erf."""
        form = closed_form(self.network.activations[0])
        assert form is not None
        return tuple(map(float, form.terms[0]))

    def _conditional_products(self, state: State) -> Array:
        """E[(C_i·r)(C_k·r)] under the weight φ'_i φ'_k. The pairs (i, k) run along the last axis."""
        layout, (_, gain, shift) = state.layout, self._bump
        every = np.concatenate([state.weights, layout.weights]) @ state.spreads.T
        means, (i, k) = state.pair.mean_b[0], self.upper
        given = functools.partial(
            kernels.pair_conditional,
            every[i, i],
            every[k, k],
            every[i, k],
            0.5 / gain**2,
            every[:, None, i],
            every[:, None, k],
        )
        cross = given(every[:, i], every[:, k], every[..., None])
        moved = given(means[i] + shift / gain, means[k] + shift / gain, means[:, None, None])
        variances = np.diagonal(cross).T
        pair = Geometry(moved, moved.swapaxes(0, 1), variances[:, None], variances[None], cross)
        still = not (layout.has_bias or shift)
        runs = [((activation, centered and still), run) for (activation, centered), run in layout.column_runs]
        table = pair_table(runs, runs, pair, 0, FLOATS, layout.digits)[0]
        products = np.empty((self.students, self.students))
        products[i, k] = products[k, i] = np.einsum(
            "pu,uwp,pw->p", state.couplings[i], table(0, 0, 0, 0), state.couplings[k]
        )
        return products

    @functools.cached_property
    def _points(self) -> Array:
        return gaussian.sobol_rule(self.size, _SAMPLES, seed=0).nodes()[0].T

    def _sampled_products(self, state: State) -> Array:
        """One estimate from each Sobol sequence. The symmetric root moves their points continuously."""
        layout, students = state.layout, self.students
        values, vectors = np.linalg.eigh(layout.covariance.given)
        sums = (vectors * np.sqrt(np.maximum(values, 0))) @ vectors.T @ self._points
        units, slopes = layout.activations[0].jet(sums[:students] + state.pair.mean_a[:students], 1)
        residuals = state.outgoing[:students].T @ units - self.units(sums.T).T
        residuals += state.outgoing[students : layout.rows].sum(axis=0)[:, None]
        signals = slopes * (state.outgoing[:students] @ residuals)
        from_noise = self.noise**2 * state.couplings[:students, :students] * _mean_products(slopes)
        return _mean_products(signals) + from_noise


def _mean_products(rows: Array) -> Array:
    """The mean of each row times each, for each Sobol sequence."""
    parts = rows.reshape(len(rows), gaussian.REPLICATES, -1).swapaxes(0, 1)
    return parts @ parts.mT / parts.shape[-1]
