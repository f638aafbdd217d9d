"""The subspace of the inputs that a student's gradient flow never leaves."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symplateau.model.covariance import Covariance
from symplateau.model.data import GaussianData
from symplateau.model.network import Network
from symplateau.model.pairs.sums import PairSums
from symplateau.series.domains import FLOATS
from symplateau.validation import EPS, Array

_ROUNDING = 16 * EPS  # of a projected weight, or of an eigenvalue of the covariance, relative to the largest


@dataclass(frozen=True, eq=False)
class Lift:
    """The isometry from the θ of `small`, whose inputs are x · basis, to that of `network`."""

    network: Network
    small: Network
    basis: Array  # (inputs, fewer inputs), with orthonormal columns

    @property
    def omitted(self) -> int:
        """How many directions of the inputs `small` lacks."""
        return self.basis.shape[0] - self.basis.shape[1]

    def __call__(self, theta: Array) -> Array:
        return _mapped(self.small, np.asarray(theta), lambda weights: weights @ self.basis.T)

    def project(self, theta: Array) -> Array:
        """The transpose, which is the inverse for weights in the span of `basis`."""
        return _mapped(self.network, np.asarray(theta), lambda weights: weights @ self.basis)

    def restrict(self, values: Array) -> Array | None:
        """A rate, mask or penalty for the θ of `small`; None if it varies within a unit's weights."""
        weights = self.network.unpack(values)[0][:, self.network.biases[0] :]
        if (weights != weights[:, :1]).any():
            return None
        return _mapped(self.network, values, lambda weights: weights[:, : self.basis.shape[1]])


def _mapped(network: Network, theta: Array, function: Any) -> Array:
    first, *rest = network.unpack(theta)
    bias = int(network.biases[0])
    weights = function(first.reshape(-1, first.shape[-1])[:, bias:])  # one product for all records
    weights = weights.reshape(*first.shape[:-1], weights.shape[-1])
    return network.pack([np.concatenate([first[..., :1], weights], axis=-1) if bias else weights, *rest])


def reduce_inputs(sums: PairSums, theta: Array, spare: int) -> tuple[Lift, GaussianData] | None:
    """The lift and the data of fewer inputs, or None if there is no such subspace.

    The gradient in a unit's weights is Σ times a combination of all units' weights. So the span of those
    weights' parts in each eigenspace of Σ is invariant.
    """
    network, data, teacher, covariance = sums.network, sums.data, sums.teacher, sums.covariance
    weights = teacher.numbers(FLOATS)[0]
    students = network.unpack(theta)[0][..., network.biases[0] :].reshape(-1, covariance.size)
    parts, variances = [], []
    for variance, project in _eigenspaces(covariance):
        parts.append(_span(np.vstack([weights, students]), project, spare))
        variances += [variance] * len(parts[-1])
        if len(variances) >= covariance.size:
            return None
    if not variances or min(variances) <= 0:
        return None
    basis = np.vstack(parts).T
    if np.isin(basis, (-1, 0, 1)).all():  # a choice of axes rounds nothing
        smaller = replace(teacher, weights=teacher.weights @ basis.astype(int))
    else:
        smaller = replace(teacher, weights=weights @ basis, error=teacher.error + _ROUNDING)
    small = Network([len(variances), *network.sizes[1:]], network.activations, network.biases)
    distribution = replace(
        data.distribution, teacher=smaller, covariance=Covariance(variances, len(variances))
    )
    return Lift(network, small, basis), GaussianData(distribution)


def _eigenspaces(covariance: Covariance) -> Any:
    """Each eigenvalue, with the projection of rows onto its eigenspace."""
    if covariance.given.ndim < 2:
        for value in np.unique(covariance.variances):
            yield value, lambda rows, kept=covariance.variances == value: rows * kept
        return
    values, vectors = covariance.spectrum
    gaps = np.flatnonzero(np.diff(values) > _ROUNDING * values[-1]) + 1
    for run in np.split(np.arange(len(values)), gaps):
        yield values[run].mean(), lambda rows, kept=vectors[:, run]: rows @ kept @ kept.T


def _span(rows: Array, project: Any, spare: int) -> Array:
    """Orthonormal rows that span the projected `rows`, in their order, and up to `spare` more."""
    size = rows.shape[1]
    found = np.empty((0, size))

    def remainder(vectors: Any) -> Array:
        for _ in range(2):  # the second pass removes the first one's rounding
            vectors = project(vectors - vectors @ found.T @ found)
        return vectors

    for row in rows:
        rest = remainder(row)
        if np.linalg.norm(rest) > _ROUNDING * np.linalg.norm(row):
            found = np.vstack([found, rest / np.linalg.norm(rest)])
    for _ in range(spare):
        # The axis that lies most in what is left of the eigenspace: exactly in it, if one does.
        room = remainder(np.random.default_rng(0).standard_normal(size))
        if np.linalg.norm(room) > np.sqrt(EPS):
            unused = (room != 0) & ~found.any(axis=0)
            rest = remainder(np.eye(1, size, int(np.argmax(unused if unused.any() else np.abs(room))))[0])
            rest = rest if np.linalg.norm(rest) > np.sqrt(EPS) else room
            found = np.vstack([found, rest / np.linalg.norm(rest)])
    return found
