"""The loss near the singular set as a quadratic form in a few monomials: see derivations/escape.md."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symplateau.model import Network
from symplateau.plateau.per_sample import output_pass, sample_gradients
from symplateau.plateau.split import SplitUnit
from symplateau.series.monomials import Monomials, count_monomials, monomials
from symplateau.series.series import Series
from symplateau.validation import Array

# The highest order is taken whose terms are within its limit. Four orders serve most paths; more are
# worth having only where they are cheap. The quadratic form of 4,000 terms holds 128 MB.
_MOST_TERMS = {6: 500, 5: 500, 4: 4_000, 3: 4_000}
_GRID_INPUTS = 3  # past this many, exact data have no samples that are accurate enough to sum over
_BLOCK_ELEMENTS = 1 << 20  # terms times samples that are held at once


@dataclass(frozen=True)
class NormalForm:
    """L - L* = linear·m + m·quadratic·m/2, where m holds each unit's v (w - w*)^α and the other offsets.

    Its arguments are offsets (..., size) from a point of the set, whose outgoing weights are `outputs`.
    The penalty is not part of it.
    """

    basis: Monomials  # the α
    linear: Array
    quadratic: Array
    incoming: Array  # indices in the wider θ: (units, p)
    outgoing: Array  # (units,)
    others: Array
    owners: Array  # (narrow units, units): 1 where a unit descends from a narrow one

    def truncated(self) -> "NormalForm":
        """The same to one order less; the difference estimates the error."""
        lower = monomials(self.basis.variables, self.basis.order - 1)
        low = np.arange(len(self.basis)) < len(lower)
        kept = np.r_[np.tile(low, len(self.owners)), np.ones(len(self.others), bool)]
        return replace(
            self, basis=lower, linear=self.linear[kept], quadratic=self.quadratic[np.ix_(kept, kept)]
        )

    @functools.cached_property
    def _slopes(self) -> Array:
        """The factor that differentiation brings down from each entry of `basis.raised`."""
        return self.basis.exponents[self.basis.raised, np.arange(self.basis.variables)]

    def _terms(self, offsets: Array, outputs: Array) -> tuple[Array, Array, Array]:
        exponents = self.basis.exponents
        powers = offsets[..., self.incoming, None] ** np.arange(self.basis.order + 1)
        values = powers[..., np.arange(exponents.shape[1]), exponents].prod(axis=-1)
        v = (outputs + offsets[..., self.outgoing])[..., None]
        terms = v * values
        terms[..., 0] = offsets[..., self.outgoing]
        m = (self.owners @ terms).reshape(*offsets.shape[:-1], -1)
        return values, v, np.concatenate([m, offsets[..., self.others]], axis=-1)

    def loss_terms(self, offsets: Array, outputs: Array) -> tuple[Array, Array]:
        """The linear and the quadratic part of L - L*."""
        m = self._terms(offsets, outputs)[2]
        return m @ self.linear, np.sum(m @ self.quadratic * m, axis=-1) / 2

    def gradient(self, offsets: Array, outputs: Array) -> Array:
        """The gradient of their sum. Complex offsets give its derivative too."""
        values, v, m = self._terms(offsets, outputs)
        forces = self.linear + m.real.copy() @ self.quadratic
        if np.iscomplexobj(m):  # in two parts, or NumPy would copy the matrix to complex numbers
            forces = forces + 1j * (m.imag.copy() @ self.quadratic)
        count, raised = len(self.owners) * len(self.basis), self.basis.raised
        on_units = self.owners.T @ forces[..., :count].reshape(*offsets.shape[:-1], len(self.owners), -1)
        gradient = np.empty_like(offsets)
        gradient[..., self.others] = forces[..., count:]
        gradient[..., self.outgoing] = np.sum(on_units * values, axis=-1)
        by_weights = values[..., None, : len(raised)] @ (on_units[..., raised] * self._slopes)
        gradient[..., self.incoming] = v * by_weights[..., 0, :]
        return gradient


def normal_form_order(split: SplitUnit) -> int | None:
    """The order of the normal form, or None if there is none for this unit."""
    narrow, network = split.narrow, split.narrow.network
    if not (split.feeds_one_output and network.activations[-1].smooth):
        return None
    # A penalty can silence a unit, whose link to earlier layers then does not show in the Hessian.
    if (len(network.activations) > 1 and narrow.penalty.any()) or (
        narrow.exact and network.sizes[0] > _GRID_INPUTS
    ):
        return None
    units, p = network.shapes[-2]
    terms = {order: units * (count_monomials(p, order) - p - 1) + network.size for order in _MOST_TERMS}
    return next((order for order, most in _MOST_TERMS.items() if terms[order] <= most), None)


@functools.lru_cache(maxsize=2)
def normal_form(split: SplitUnit, order: int) -> NormalForm:
    """The normal form with monomials up to `order`."""
    narrow, theta, p = split.narrow, split.minimum.theta, len(split.w)
    incoming, outgoing, others = _layout(narrow.network)
    basis, units = monomials(p, order), len(outgoing)
    linear, quadratic = _moments(split, basis, others)

    # To first order the terms of degree 0 and 1 are the offsets δv and v* δw of the narrow network.
    first = np.arange(units)[:, None] * len(basis) + np.arange(p + 1)
    rest = units * len(basis) + np.arange(len(others))
    places, indices = np.r_[first.ravel(), rest], np.r_[np.c_[outgoing, incoming].ravel(), others]
    factors = np.r_[
        np.c_[np.ones(units), np.repeat(theta[outgoing, None], p, 1)].ravel(), np.ones(len(others))
    ]
    critical = ~narrow.frozen[indices] & (narrow.penalty[indices] == 0) & (factors != 0)
    linear[places[critical]] = 0  # what is left there is rounding, and would outweigh a small offset
    if split.measurement.exact_fit:
        linear[:] = 0
    if len(narrow.network.activations) > 1:
        # Earlier layers enter the output nonlinearly; the true Hessian accounts for that to second order.
        rows = split.minimum.hessian[np.ix_(others, indices)] / np.where(factors == 0, 1, factors)
        quadratic[np.ix_(rest, places)], quadratic[np.ix_(places, rest)] = rows, rows.T

    owners = np.repeat(np.eye(units), np.where(np.arange(units) == split.unit, split.copies, 1), axis=1)
    return NormalForm(basis, linear, quadratic, *_layout(split.problem.network), owners)


def _layout(network: Network) -> tuple[Array, Array, Array]:
    """The indices of the last hidden layer's incoming and outgoing weights, and of all others."""
    *_, incoming, last = network.unpack(np.arange(network.size))
    outgoing = last[0, network.biases[-1] :]
    return incoming, outgoing, np.setdiff1d(np.arange(network.size), np.r_[incoming.ravel(), outgoing])


def _moments(split: SplitUnit, basis: Monomials, others: Array) -> tuple[Array, Array]:
    """E[ℓ' ψ] and E[ℓ'' ψ ψᵀ]. ψ holds the coefficients of each unit's φ as a series in w - w*."""
    network, theta, layer = split.narrow.network, split.minimum.theta, split.layer
    size = network.sizes[-2] * len(basis) + len(others)
    linear, quadratic, length = np.zeros(size), np.zeros((size, size)), _BLOCK_ELEMENTS // size
    for state in split.narrow.passes(theta, 2):
        by_others = sample_gradients(network, output_pass(network, theta, state))[:, others].T
        slopes, curvatures = ((part * state.weights)[0] for part in state.loss[1:3])
        for start in range(0, len(slopes), length):
            part = slice(start, start + length)
            x = state.inputs[layer][:, part]
            sums = np.zeros((len(basis), network.sizes[-2], x.shape[1]))
            sums[0], sums[basis.of_degree(1)] = state.matrices[layer] @ x, x[:, None]
            series: Any = Series(sums, basis)
            unit: Any = network.activations[layer].jet(series, 0)[0]
            features = np.vstack([*unit.coefficients.swapaxes(0, 1), by_others[:, part]])
            linear += features @ slopes[part]
            quadratic += features * curvatures[part] @ features.T
    return linear, quadratic
