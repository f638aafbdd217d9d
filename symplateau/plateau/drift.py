"""The drift that online learning adds to the slow variables: see derivations/drift.md."""

from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg

from symplateau import kernels, validation
from symplateau.errors import AssumptionError
from symplateau.model import Network
from symplateau.model.backprop import Pass
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.plateau.line import Plateau

_LARGEST_STEP = 0.5  # ε times the fastest rate; the next order in ε is about half of this, relatively


def drift(plateau: "Plateau", learning_rate: float, batch_size: int, end: int) -> tuple[Array, float]:
    """See `Plateau.drift`."""
    plateau.require_one_output("The drift")
    rate = validation.positive(learning_rate, "learning_rate")
    strength = rate / validation.integer(batch_size, "batch_size")
    sign = 2 * validation.choice(end, (0, 1), "end") - 1  # exchanging the units turns u and z round
    p, order = len(plateau.w), plateau.fast_order
    hessian = plateau.minimum.hessian[np.ix_(order, order)]

    # The fast rows of the chart's Jacobian give the metric; noise and force both pass through it.
    jacobian = plateau.coordinates.jacobian(plateau.theta(1), "center")[: len(order)]
    metric = jacobian @ jacobian.T
    block = metric @ hessian
    fastest = np.linalg.eigvals(block).real.max()
    if rate * fastest > _LARGEST_STEP:
        raise AssumptionError(
            "The drift is of first order in the learning rate, which must be small beside the fast "
            f"variables' time scale. Here that means at most {_LARGEST_STEP / fastest:.2g}."
        )

    noise, ito = _sample_moments(plateau)
    covariance = scipy.linalg.solve_continuous_lyapunov(block, metric @ noise @ metric)
    # The mean of a quadratic form is its sum over the columns of a square root of the covariance.
    variances, axes = np.linalg.eigh(covariance)
    offsets = (axes * np.sqrt(np.maximum(variances, 0))).T
    forces, a = offsets @ hessian, offsets[:, :p]
    G = (forces[:, :p] - a @ plateau.H) / plateau.v
    forms = kernels.drift_forms(a, offsets[:, p], forces[:, p], G, plateau.v, plateau.H)
    C1, C2 = (sign * strength * (form.sum(axis=0) + term) for form, term in zip(forms, ito, strict=True))
    return C1, float(C2)


def sample_gradients(network: Network, state: Pass) -> Array:
    """Each sample's term of the gradient: (samples, parameters)."""
    return network.pack(
        [np.einsum("is,js->sij", d, x) for d, x in zip(state.deltas, state.inputs, strict=True)]
    )


def _sample_moments(plateau: "Plateau") -> tuple[Array, list[Array]]:
    """E[g gᵀ] for one sample's gradient g in the order (w, v, τ), and the means of the Itô terms."""
    narrow, p = plateau.narrow, len(plateau.w)
    noise, ito = np.zeros((narrow.size, narrow.size)), [np.zeros(p), np.zeros(())]
    for state in narrow.passes(plateau.minimum.theta, 1):
        shares = state.weights / narrow.scale
        g = (
            sample_gradients(narrow.network, state)[:, plateau.fast_order]
            / np.where(shares > 0, shares, 1)[:, None]
        )
        noise += (g.T * shares) @ g
        for total, term in zip(ito, kernels.drift_ito(g[:, :p], g[:, p], plateau.v), strict=True):
            total += shares @ term
    return noise, ito
