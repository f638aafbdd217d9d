"""The loss near the singular line as a quadratic form in a few monomials: see derivations/escape.md."""

import functools
import itertools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import factorial

from symplateau import validation
from symplateau.model import Network
from symplateau.plateau.per_sample import output_pass, sample_gradients
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.plateau.line import Plateau

MAX_TERMS = 4_000
_ORDERS = (6, 5, 4, 3)
_COMFORTABLE_TERMS = 500


@dataclass(frozen=True)
class NormalForm:
    """L - L* = linear·m + m·quadratic·m/2, where m holds each unit's v (w - w*)^α and the other offsets.

    Its arguments are offsets (..., size) from a point of the line, whose outgoing weights are `shares`.
    """

    exponents: Array  # α, (monomials, p), by degree
    linear: Array
    quadratic: Array
    incoming: Array  # indices in the wider θ: (units, p)
    outgoing: Array  # (units,)
    others: Array
    owners: Array  # (narrow units, units): 1 where a unit descends from a narrow one

    @functools.cached_property
    def lowered(self) -> Array:
        """The position of α - e_k, or 0 where α_k = 0."""
        position = {tuple(alpha): i for i, alpha in enumerate(self.exponents)}
        steps = np.eye(self.exponents.shape[1], dtype=int)
        return np.array([[position.get(tuple(alpha - e), 0) for e in steps] for alpha in self.exponents])

    def truncated(self) -> "NormalForm":
        """The same to one order less; the difference estimates the error."""
        degrees = self.exponents.sum(axis=1)
        low = degrees < degrees.max()
        kept = np.r_[np.tile(low, len(self.owners)), np.ones(len(self.others), bool)]
        indices = (self.incoming, self.outgoing, self.others, self.owners)
        return NormalForm(
            self.exponents[low], self.linear[kept], self.quadratic[np.ix_(kept, kept)], *indices
        )

    def _terms(self, offsets: Array, shares: Array) -> tuple[Array, Array, Array]:
        powers = offsets[..., self.incoming, None] ** np.arange(self.exponents.max() + 1)
        monomials = powers[..., np.arange(self.exponents.shape[1]), self.exponents].prod(axis=-1)
        v = (shares + offsets[..., self.outgoing])[..., None]
        terms = v * monomials
        terms[..., 0] = offsets[..., self.outgoing]
        m = (self.owners @ terms).reshape(*offsets.shape[:-1], -1)
        return monomials, v, np.concatenate([m, offsets[..., self.others]], axis=-1)

    def loss_terms(self, offsets: Array, shares: Array) -> tuple[Array, Array]:
        """The linear and the quadratic part of L - L*."""
        m = self._terms(offsets, shares)[2]
        return m @ self.linear, np.sum(m @ self.quadratic * m, axis=-1) / 2

    def rates(self, offsets: Array, shares: Array) -> Array:
        """The gradient flow."""
        monomials, v, m = self._terms(offsets, shares)
        forces = -(self.linear + m.real.copy() @ self.quadratic)
        if np.iscomplexobj(m):  # in two parts, or NumPy would copy the matrix to complex numbers
            forces = forces - 1j * (m.imag.copy() @ self.quadratic)
        count = len(self.owners) * len(self.exponents)
        on_units = self.owners.T @ forces[..., :count].reshape(*offsets.shape[:-1], len(self.owners), -1)
        rates = np.empty_like(offsets)
        rates[..., self.others] = forces[..., count:]
        rates[..., self.outgoing] = np.sum(on_units * monomials, axis=-1)
        slopes = self.exponents * monomials[..., self.lowered]
        rates[..., self.incoming] = v * (on_units[..., None, :] @ slopes)[..., 0, :]
        return rates


@functools.lru_cache(maxsize=2)
def normal_form(plateau: "Plateau") -> NormalForm:
    network, theta, p = plateau.narrow.network, plateau.minimum.theta, len(plateau.w)
    units = network.sizes[-2]
    incoming, outgoing, others = _layout(network)
    sizes = {order: units * math.comb(p + order, order) + len(others) for order in _ORDERS}
    order = next(
        (k for k in _ORDERS if sizes[k] <= (_COMFORTABLE_TERMS if k > 4 else MAX_TERMS)), _ORDERS[-1]
    )
    validation.within_limit(sizes[order], MAX_TERMS, "terms", "Use `flow` with an event instead.")
    choices = (c for k in range(order + 1) for c in itertools.combinations_with_replacement(range(p), k))
    exponents = np.array([np.bincount(np.array(c, int), minlength=p) for c in choices])
    linear, quadratic = _moments(plateau, exponents, others)

    # To first order the terms of degree 0 and 1 are the offsets δv and v* δw of the narrow network.
    first = np.arange(units)[:, None] * len(exponents) + np.arange(p + 1)
    rest = units * len(exponents) + np.arange(len(others))
    places, indices = np.r_[first.ravel(), rest], np.r_[np.c_[outgoing, incoming].ravel(), others]
    factors = np.r_[
        np.c_[np.ones(units), np.repeat(theta[outgoing, None], p, 1)].ravel(), np.ones(len(others))
    ]
    linear[places] = 0  # θ* is critical
    if plateau.measurement.exact_fit:
        linear[:] = 0
    # Earlier layers enter the output nonlinearly; the true Hessian accounts for that to second order.
    rows = plateau.minimum.hessian[np.ix_(others, indices)] / factors
    quadratic[np.ix_(rest, places)], quadratic[np.ix_(places, rest)] = rows, rows.T

    owners = np.insert(np.eye(units), plateau.unit, np.eye(units)[plateau.unit], axis=1)
    return NormalForm(exponents, linear, quadratic, *_layout(plateau.problem.network), owners)


def _layout(network: Network) -> tuple[Array, Array, Array]:
    """The indices of the last hidden layer's incoming and outgoing weights, and of all others."""
    *_, incoming, last = network.unpack(np.arange(network.size))
    outgoing = last[0, network.biases[-1] :]
    return incoming, outgoing, np.setdiff1d(np.arange(network.size), np.r_[incoming.ravel(), outgoing])


def _moments(plateau: "Plateau", exponents: Array, others: Array) -> tuple[Array, Array]:
    """E[ℓ' ψ] and E[ℓ'' ψ ψᵀ], where ψ is the derivative of the output in m."""
    narrow, theta, layer = plateau.narrow, plateau.minimum.theta, plateau.layer
    network, degrees = narrow.network, exponents.sum(axis=1)
    size = network.sizes[-2] * len(exponents) + len(others)
    linear, quadratic = np.zeros(size), np.zeros((size, size))
    for state in narrow.passes(theta, 2):
        x = state.inputs[layer]
        jet = np.array(network.activations[layer].jet(state.matrices[layer] @ x, int(degrees.max())))
        monomials = np.array(
            [np.prod(x ** alpha[:, None], axis=0) / factorial(alpha).prod() for alpha in exponents]
        )
        by_others = sample_gradients(network, output_pass(network, theta, state))[:, others]
        features = np.vstack([*(jet[degrees].swapaxes(0, 1) * monomials), by_others.T])
        linear += features @ (state.loss.slope * state.weights)[0]
        quadratic += features * (state.loss.curvature * state.weights) @ features.T
    return linear, quadratic
