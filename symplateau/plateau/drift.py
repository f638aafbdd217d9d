"""The drift that online learning adds to the slow variables: see derivations/drift.md."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from symplateau import kernels, validation
from symplateau.errors import AssumptionError
from symplateau.model import Data
from symplateau.plateau.per_sample import output_pass, sample_gradients
from symplateau.plateau.split import SplitUnit
from symplateau.validation import Array

# Three things must be small for a result of first order in ε; each is proportional to ε.
_LARGEST_STEP = 0.5  # ε times the fastest rate
_LARGEST_FEEDBACK = 0.2  # the drift from the noise that the fluctuations add, relative to the drift
_LONGEST_WAY = 0.01  # of (u, z) while the fast variables settle, in natural units


class Drift(tuple[Array, float]):
    """The pair (C1, C2), of first order in the learning rate.

    Attributes
    ----------
    error : tuple of ndarray and float
        For each, the size of the next order, which is left out, and the error of a rule of integration.
    """

    error: tuple[Array, float]


def drift(plateau: SplitUnit, learning_rate: float, batch_size: int, end: int) -> Drift:
    """See `Plateau.drift`."""
    plateau.require_one_output("The drift")
    rate = validation.positive(learning_rate, "learning_rate")
    strength = rate / validation.integer(batch_size, "batch_size")
    sign = 2 * validation.choice(end, (0, 1), "end") - 1  # exchanging the units turns u and z round

    fast = _FastVariables(plateau)
    terms, covariance = fast.response(fast.noise(), strength)
    added, _ = fast.response(fast.noise(covariance), strength)
    rates, feedback = terms.sum(axis=0), added.sum(axis=0)
    units = plateau.minimum.units[plateau.fast_order[: len(rates)]]
    speed, decays = np.linalg.norm(rates / units), np.linalg.eigvals(fast.block).real
    excesses = {
        "a step is long beside the fastest time scale": rate * decays.max() / _LARGEST_STEP,
        "the noise feeds on its own fluctuations": np.linalg.norm(feedback / units)
        / (speed or 1)
        / _LARGEST_FEEDBACK,
        "u and z move far before the fast variables settle": speed / abs(decays.min()) / _LONGEST_WAY,
    }
    reason = max(excesses, key=excesses.__getitem__)
    if excesses[reason] > 1:
        raise AssumptionError(
            f"The drift is of first order in the learning rate, and at this rate {reason}. Try a "
            f"`learning_rate` below {0.95 * rate / excesses[reason]:.2g}."
        )
    # Each term changes by the share that a step is of the fastest time scale, and gains what the added
    # noise drives. The terms' errors add, even where the terms cancel.
    by_rule = plateau.narrow.samples(plateau.minimum.theta).estimate(
        lambda data: fast.response(fast.noise(data=data), strength)[0].sum(axis=0)
    )
    error = rate * decays.max() * np.abs(terms).sum(axis=0) + np.abs(added).sum(axis=0) + by_rule.error
    result = Drift((sign * rates[:-1], float(sign * rates[-1])))
    result.error = error[:-1], float(error[-1])
    return result


class _FastVariables:
    """y = (w, v, τ) at ξ_1, where y' = -block y + metric noise."""

    def __init__(self, plateau: SplitUnit) -> None:
        self.plateau, order = plateau, plateau.fast_order
        self.hessian = plateau.minimum.hessian[np.ix_(order, order)]
        jacobian = plateau.coordinates.jacobian(plateau.theta(1), "center")[: len(order)]
        self.metric = jacobian @ jacobian.T
        self.block = self.metric @ self.hessian

    def noise(
        self, covariance: Array | None = None, data: Data | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """The samples' shares and gradients at θ*; or what fluctuations of y with this covariance add."""
        narrow, theta = self.plateau.narrow, self.plateau.minimum.theta
        narrow = narrow if data is None else narrow.with_data(data)
        for state in narrow.passes(theta, 2):
            slopes = sample_gradients(output_pass(narrow.network, theta, state))
            slopes = slopes[:, self.plateau.fast_order]
            sizes = np.asarray(state.loss.slope)
            if covariance is not None:
                sizes = state.loss.curvature * np.sqrt(np.abs(np.sum(slopes @ covariance * slopes, axis=1)))
            yield state.weights / narrow.scale, narrow.scale * sizes.T * slopes

    def response(self, noise: Iterator[tuple[Array, Array]], strength: float) -> tuple[Array, Array]:
        """Rows that sum to the mean rates of (u, z), and the covariance of y, under this noise times ε/B."""
        plateau, p = self.plateau, len(self.plateau.w)
        second_moment, ito = np.zeros_like(self.block), np.zeros(p + 1)
        for shares, g in noise:
            second_moment += (g.T * shares) @ g
            ito += shares @ np.column_stack(kernels.drift_ito(g[:, :p], g[:, p], plateau.v))
        source = strength * self.metric @ second_moment @ self.metric
        covariance = scipy.linalg.solve_continuous_lyapunov(self.block, source)
        # The mean of a quadratic form is its sum over the columns of a square root of the covariance.
        variances, axes = np.linalg.eigh(covariance)
        offsets = (axes * np.sqrt(np.maximum(variances, 0))).T
        forces, a = offsets @ self.hessian, offsets[:, :p]
        G = (forces[:, :p] - a @ plateau.H) / plateau.v
        forms = kernels.drift_forms(a, offsets[:, p], forces[:, p], G, plateau.v, plateau.H)
        return np.array([np.column_stack(forms).sum(axis=0), strength * ito]), covariance
