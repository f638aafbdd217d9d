"""A unit of a minimizer, split into copies: the wider problem, its singular set and the unit's moments."""

import functools
from typing import Any, Self

import numpy as np

from symplateau import validation
from symplateau.errors import AssumptionError
from symplateau.model import Network, Problem
from symplateau.model.problem import Reduction
from symplateau.optimize import Minimum
from symplateau.plateau.coordinates import Coordinates
from symplateau.plateau.measurement import UnitMeasurement, measure_unit
from symplateau.plateau.narrower import narrow_minimum, recalling, varied
from symplateau.plateau.shares import exact_shares, split_indices
from symplateau.validation import Array


def merged_penalty(network: Network, penalty: Array, layer: int, unit: int, copies: float) -> Array:
    """What a unit bears if it stands for equal copies that each bear `penalty`: derivations/copies.md."""
    incoming, outgoing = network.unit_indices(layer, unit)
    merged = penalty.copy()
    merged[incoming] *= copies
    merged[outgoing] /= copies
    return merged


def with_one_spare_input(problem: Problem, theta: Array) -> Reduction | None:
    """An exact problem on the inputs that matter and a last one, if that can stand for all the others."""
    reduction = problem.reduced(theta, spare=1) if problem.exact else None
    if reduction is None:
        return None
    data: Any = reduction.problem.data
    return reduction if np.ptp(data.distribution.covariance.variances) == 0 else None


class SplitUnit:
    """What every analysis of a plateau starts from. `Plateau` documents it, and adds the analyses."""

    def __init__(
        self, narrow: Problem, minimum: Minimum, unit: int, layer: int = -1, copies: int = 2
    ) -> None:
        network = narrow.network
        self.narrow, self.minimum, self.unit, self.copies = narrow, minimum, unit, copies
        self.layer = layer % len(network.activations)
        w, v = network.unit_indices(self.layer, unit)
        self.w: Array = minimum.theta[w]
        self.v: Any = float(minimum.theta[v[0]]) if len(v) == 1 else minimum.theta[v]
        self.origins, self.incoming, self.outgoing = split_indices(
            network.shapes, network.biases, self.layer, unit, copies
        )

    @functools.cached_property
    def problem(self) -> Problem:
        """The wider problem."""
        narrow, network, layer = self.narrow, self.narrow.network, self.layer
        wider = network.resized(layer, network.sizes[layer + 1] + self.copies - 1)
        penalty: Any = 0.0
        if narrow.penalized:
            penalty = merged_penalty(network, narrow.penalty, layer, self.unit, 1 / self.copies)[self.origins]
        frozen = narrow.frozen[self.origins] if np.count_nonzero(narrow.frozen) else None
        return varied(narrow, wider, penalty=penalty, frozen=frozen)

    @functools.cached_property
    def fast_order(self) -> Array:
        """The indices of the narrower θ, in the order (w, v, τ) of the fast variables."""
        own = np.concatenate(self.narrow.network.unit_indices(self.layer, self.unit))
        return np.concatenate([own, np.delete(np.arange(self.narrow.size), own)])

    @functools.cached_property
    def measurement(self) -> UnitMeasurement:
        """H and M with their errors, and the signs that they establish."""
        narrow, found = recalling(self.narrow), self.minimum
        return measure_unit(
            narrow, self.layer, self.unit, found.theta, found.displacements, found.newton_step
        )

    @property
    def H(self) -> Array:
        """(2.1), of shape (p, p)."""
        assert self.measurement.H is not None  # a minimizer was found, so there is no kink
        return self.measurement.H.value

    @property
    def M(self) -> Array:
        """Matrix (2.2), of shape (m, p)."""
        return self.measurement.M.value

    @functools.cached_property
    def loss_unit(self) -> float:
        """How much a step of one natural unit can change the loss."""
        return float((np.diag(self.minimum.hessian) * self.minimum.units**2).max())

    def theta(self, lam: Any) -> Array:
        """θ_λ, the point of the wider problem at which the copies have these shares.

        Parameters
        ----------
        lam : number or sequence
            The copies' shares of v*, which sum to 1. One number λ means (λ, 1 - λ).

        Returns
        -------
        ndarray, (problem.size,)
        """
        theta = self.minimum.theta[self.origins]
        theta[self.outgoing] *= np.array(exact_shares(lam, self.copies), float)[:, None]
        return theta

    def restricted(self, reduction: Reduction | None) -> Self:
        """The same split in a reduction of the narrower problem, if there is one."""
        if reduction is None:
            return self
        minimum = narrow_minimum(reduction.problem, reduction.theta, self.layer, self.unit)
        return type(self)(reduction.problem, minimum, self.unit, self.layer, self.copies)

    @functools.cached_property
    def coordinates(self) -> Coordinates:
        """The paper's charts."""
        if self.copies != 2:
            raise AssumptionError(f"The charts are for two copies, and this plateau has {self.copies}.")
        (w1, w2), (v1, v2) = self.incoming, self.outgoing
        return Coordinates(len(self.origins), (w1, w2, v1, v2), self.w, np.atleast_1d(self.v))

    def to_xi(self, theta: Any, chart: str = "center") -> Array:
        """ξ = (w, v, τ, u, z), where τ is every parameter outside the pair.

        Parameters
        ----------
        theta : array_like, (..., problem.size)
        chart : {"center", "wei", "proposition1", "theorem1"}
            See derivations/charts.md.

        Returns
        -------
        ndarray, of the shape of `theta`
        """
        return self.coordinates.to_xi(theta, chart)

    def to_theta(self, xi: Any, chart: str = "center") -> Array:
        """The inverse of `to_xi`.

        Parameters
        ----------
        xi : array_like, (..., problem.size)
        chart : str

        Returns
        -------
        ndarray, of the shape of `xi`
        """
        return self.coordinates.to_theta(xi, chart)

    def linearization(self, lam: Any, chart: str = "center") -> Array:
        """Ã_λ: the flow is ξ' = -Ã_λ (ξ - ξ_λ) + ...

        Parameters
        ----------
        lam : float
        chart : str
            As for `to_xi`.

        Returns
        -------
        ndarray, (problem.size, problem.size)
            In the order (w, v, τ, u, z).
        """
        self.require_one_output("The linearization in a chart")
        theta = self.theta(lam)
        jacobian = self.coordinates.jacobian(theta, chart)
        return np.linalg.solve(jacobian.T, (jacobian @ self.problem.hessian(theta)).T).T

    def moment(self, name: str) -> Any:
        """One of the tensors of derivations/moments.md, for the last hidden layer and one output.

        Parameters
        ----------
        name : {"H", "P", "Q", "R", "S", "K", "T", "N"}

        Returns
        -------
        ndarray or float
        """
        if not self.feeds_one_output:
            raise AssumptionError("This moment needs a unit of the last hidden layer, and one output.")
        layer: Any = self.narrow.layers[self.layer]
        return layer.moment(self.minimum.theta, self.unit, validation.choice(name, "HPQRSKTN", "name"))

    @property
    def feeds_one_output(self) -> bool:
        """Whether the unit is read by the network's only output."""
        return self.narrow.network.sizes[self.layer + 2 :] == (1,)

    def require_plain_pair(self, what: str) -> None:
        """Raise unless this is the paper's setting, with any number of outputs."""
        network = self.narrow.network
        departures = {
            "two copies": self.copies != 2,
            "a unit of the last hidden layer": self.layer + 1 != len(network.activations),
            "no penalty": self.narrow.penalized,
            "no frozen parameters": self.narrow.frozen.any(),
            "activations without a kink": not all(phi.smooth for phi in network.activations),
        }
        if missing := [name for name, departs in departures.items() if departs]:
            raise AssumptionError(f"{what} needs {' and '.join(missing)}.")

    def require_one_output(self, what: str) -> None:
        """Raise unless this is the paper's setting with one output."""
        self.require_plain_pair(what)
        if not self.feeds_one_output:
            raise AssumptionError(
                f"{what} needs a network with one output; with more, see Theorem 1 and `M`."
            )
