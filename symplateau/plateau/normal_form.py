"""The loss near the singular set as a quadratic form in a few monomials: see derivations/escape.md."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import factorial

from symplateau.model import Network
from symplateau.model.shallow import gram
from symplateau.plateau.per_sample import output_pass, sample_gradients
from symplateau.plateau.split import SplitUnit
from symplateau.series.monomials import Monomials, count_monomials, monomials
from symplateau.validation import Array

# The highest order is taken whose terms are within its limit. Four orders serve most paths; more are
# worth having only where they are cheap. The quadratic form of 4,000 terms holds 128 MB.
_MOST_TERMS = {6: 500, 5: 500, 4: 4_000, 3: 4_000}
_GRID_INPUTS = 3  # past this many, exact data have no samples that are accurate enough to sum over
_BLOCK_ELEMENTS = 1 << 16  # terms times samples that are held at once, so as to stay in the cache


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
    def _factors(self) -> Array:
        """(order, units, monomials): the factors' places in the offsets, with a 1 appended to those."""
        order, spare = self.basis.order, self.basis.variables
        places = np.array([factors + (spare,) * (order - len(factors)) for factors in self.basis.factors])
        return np.c_[self.incoming, np.full(len(self.incoming), -1)][:, places].transpose(2, 0, 1).copy()

    @functools.cached_property
    def _derivatives(self) -> tuple[Array, Array, Array]:
        """For the derivative of m in each unit's w and v, as a multiple of each of its monomials.

        These are the place in m and the multiple, (units, p + 1, monomials); and the order of θ.
        """
        basis, raised = self.basis, self.basis.raised
        places, multiples = np.zeros((2, basis.variables + 1, len(basis)), int)
        places[:-1, : len(raised)], places[-1] = raised.T, np.arange(len(basis))
        multiples[:-1, : len(raised)], multiples[-1] = basis.exponents[: len(raised)].T + 1, 1
        first = len(basis) * self.owners.argmax(axis=0)[:, None, None]
        order = np.append(np.c_[self.incoming, self.outgoing], self.others).argsort()
        return first + places, multiples * 1.0, order

    def _terms(self, offsets: Array, outputs: Array) -> tuple[Array, Array, Array]:
        """Each unit's monomials and its v, and m."""
        batch = offsets.shape[:-1]
        padded = np.empty((*batch, offsets.shape[-1] + 1), offsets.dtype)
        padded[..., :-1], padded[..., -1] = offsets, 1
        values = np.multiply.reduce(padded.take(self._factors, -1), -3)
        changes = offsets.take(self.outgoing, -1)
        v = (outputs + changes)[..., None]
        terms = v * values
        terms[..., 0] = changes
        m = (self.owners @ terms).reshape(*batch, -1)
        return values, v, np.concatenate([m, offsets.take(self.others, -1)], -1)

    def loss_terms(self, offsets: Array, outputs: Array) -> tuple[Array, Array]:
        """The linear and the quadratic part of L - L*."""
        m = self._terms(offsets, outputs)[2]
        return m @ self.linear, np.sum(m @ self.quadratic * m, axis=-1) / 2

    def gradient(self, offsets: Array, outputs: Array) -> Array:
        """The gradient of their sum. Complex offsets give its derivative too."""
        values, v, m = self._terms(offsets, outputs)
        if m.dtype == complex:  # in two parts, or NumPy would copy the matrix to complex numbers
            forces = self.linear + m.real.copy() @ self.quadratic + 1j * (m.imag.copy() @ self.quadratic)
        else:
            forces = self.linear + m.dot(self.quadratic)
        places, multiples, order = self._derivatives
        on_units = ((forces.take(places, -1) * multiples) @ values[..., None])[..., 0]
        on_units[..., :-1] *= v
        on_others = forces[..., len(self.linear) - len(self.others) :]
        return np.concatenate([on_units.reshape(*m.shape[:-1], -1), on_others], -1).take(order, -1)


def normal_form_order(split: SplitUnit) -> int | None:
    """The order of the normal form, or None if there is none for this unit."""
    narrow, network = split.narrow, split.narrow.network
    if not (split.feeds_one_output and network.activations[-1].smooth):
        return None
    # A penalty can silence a unit, whose link to earlier layers then does not show in the Hessian.
    if (len(network.activations) > 1 and narrow.penalized) or (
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
    return incoming, outgoing, np.delete(np.arange(network.size), np.append(incoming, outgoing))


def _moments(split: SplitUnit, basis: Monomials, others: Array) -> tuple[Array, Array]:
    """E[ℓ' ψ] and E[ℓ'' ψ ψᵀ]. ψ holds the coefficients of each unit's φ as a series in w - w*."""
    network, theta, layer = split.narrow.network, split.minimum.theta, split.layer
    size = network.sizes[-2] * len(basis) + len(others)
    linear, quadratic = np.zeros(size), np.zeros((size, size))
    length = max(_BLOCK_ELEMENTS // size, size)
    for state in split.narrow.passes(theta, 1, 2):
        by_others = sample_gradients(output_pass(network, theta, state))[:, others].T
        slopes, curvatures = ((part * state.weights)[0] for part in state.loss[1:3])
        inputs = state.inputs[layer]
        jet = network.activations[layer].jet(state.matrices[layer] @ inputs, basis.order)
        for start in range(0, len(slopes), length):
            part = slice(start, start + length)
            powers = basis.values(inputs[:, part].T)
            features = np.empty((size, powers.shape[1]))
            by_units = features[: size - len(others)].reshape(-1, *powers.shape)
            for degree, derivative in enumerate(jet):
                rows = basis.of_degree(degree)
                np.multiply(powers[rows], derivative[:, None, part], out=by_units[:, rows])
            features[size - len(others) :] = by_others[:, part]
            linear += features @ slopes[part]
            quadratic += gram(features, curvatures[part])
    factorials = np.tile(factorial(basis.exponents).prod(axis=1), network.sizes[-2])
    divisors = np.append(factorials, np.ones(len(others)))
    return linear / divisors, quadratic / divisors / divisors[:, None]
