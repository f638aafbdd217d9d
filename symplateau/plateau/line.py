"""The singular line that comes from splitting one unit of a minimizer."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from symplateau import kernels, validation
from symplateau.errors import AssumptionError, ConvergenceError, InputError, LimitError, NonFiniteError
from symplateau.model import Problem
from symplateau.model.scales import brought_to_scale
from symplateau.plateau.coordinates import Coordinates
from symplateau.plateau.measurement import UnitMeasurement, measure_unit
from symplateau.plateau.minimum import Minimum, certify, descend
from symplateau.plateau.rule import Verdict
from symplateau.plateau.shares import exact_shares, split_unit
from symplateau.plateau.verdict import splitting_matrices
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.manifold import CenterManifold
    from symplateau.plateau.nullity import Nullity


def find_plateau(problem: Problem, start: Any, unit: int = 0) -> "Plateau":
    """Minimize `problem` from `start`, then split `unit` of the last hidden layer.

    Raises AssumptionError if the search ends at a saddle, at a degenerate minimizer or with v* = 0,
    or if it runs off to infinity. A start that fails, and is far out of scale with the data, is first
    rescaled and tried again.
    """
    network = validation.instance(problem, Problem, "problem").network
    if not network.activations:
        raise InputError("The network has no hidden layer, so there is no unit to split.")
    unit = validation.integer(unit, "unit", 0, network.sizes[-2] - 1)
    start = validation.vector(start, problem.size, "start")
    if problem.penalty.any():
        raise AssumptionError(
            "A weight penalty tilts the singular line, so it is not critical. Try `diagnose`."
        )
    with np.errstate(all="ignore"):
        try:
            minimum = _minimum(problem, start, unit)
        except (AssumptionError, ConvergenceError, LimitError, NonFiniteError):
            # A start in the wrong units saturates or silences the network, and shows no way down.
            rescaled = brought_to_scale(problem.sums, start)
            if rescaled is None:
                raise
            minimum = _minimum(problem, rescaled, unit)
    return Plateau(problem, minimum, unit)


def _minimum(problem: Problem, start: Array, unit: int) -> Minimum:
    theta, network = descend(problem, start), problem.network
    outgoing = network.unit_indices(len(network.activations) - 1, unit)[1]
    if np.abs(theta / problem.natural_units(theta))[outgoing].max() < 1e-9:
        raise AssumptionError(
            "The theory needs v* ≠ 0, but the search ended with v* = 0, at a degenerate minimizer or at a "
            "saddle. Try a `start` away from zero, another `unit`, or targets that depend on the inputs."
        )
    return certify(problem, theta, start)


class Plateau:
    """The line θ_λ of critical points of a network with one unit more than `narrow`'s.

    `w` and `v` are w* and v*, and `H`, `P`, `Q` and `R` the paper's moments. With m ≥ 2 outputs, `v`
    has shape (m,), `P` (m, p) and `R` (m, m), and `M` is matrix (2.2). `problem` is the wider problem.
    """

    def __init__(self, narrow: Problem, minimum: Minimum, unit: int) -> None:
        self.narrow, self.minimum, self.unit = narrow, minimum, unit
        network, theta = narrow.network, minimum.theta
        self.layer = len(network.activations) - 1
        wider = network.resized(self.layer, network.sizes[-2] + 1)
        self.problem = Problem(wider, narrow.data, narrow.loss_function, scale=narrow.scale)

        incoming, outgoing = network.unit_indices(self.layer, unit)
        (w1, v1), (w2, v2) = (wider.unit_indices(self.layer, twin) for twin in (unit, unit + 1))
        self.coordinates = Coordinates(wider.size, (w1, w2, v1, v2), theta[incoming], theta[outgoing])
        # The narrow θ in the order (w, v, τ) of the fast variables.
        self.fast_order = np.r_[
            incoming, outgoing, np.setdiff1d(np.arange(narrow.size), np.r_[incoming, outgoing])
        ]

        self.w: Array = theta[incoming]
        self.H, self.M = splitting_matrices(narrow, theta, self.layer, unit)
        self.v: Any
        if len(outgoing) == 1:
            self.v = float(theta[outgoing[0]])
            self.P, self.Q, self.R = (self.moment(name) for name in "PQR")
        else:
            self.v = theta[outgoing]
            self.P = minimum.hessian[np.ix_(outgoing, incoming)] - self.M
            self.Q = minimum.hessian[np.ix_(incoming, incoming)] - self.H
            self.R = minimum.hessian[np.ix_(outgoing, outgoing)]

    def __repr__(self) -> str:
        inside, outside = (str(self.classify(lam)) for lam in (0.5, 2))
        with np.printoptions(precision=6):
            return (
                f"Plateau(w={self.w}, v={np.asarray(self.v)}, eigenvalues of H={np.linalg.eigvalsh(self.H)}, "
                f"0<λ<1: {inside}, outside: {outside})"
            )

    def theta(self, lam: Any) -> Array:
        """θ_λ in the wider problem; an array of λ gives one row for each."""
        shares = validation.real_array(lam, "lam")
        rows = [
            split_unit(self.narrow.network, self.minimum.theta, self.layer, self.unit, s) for s in shares.flat
        ]
        return np.reshape(rows, (*shares.shape, -1))

    def classify(self, lam: Any) -> Verdict:
        """Whether θ_λ is a local minimum or a saddle, or "undetermined" where H does not decide."""
        return self.measurement.judge(lam).verdict

    def to_xi(self, theta: Any, chart: str = "center") -> Array:
        """ξ = (w, v, τ, u, z) for θ (..., size). The charts: "center", "wei", "proposition1", "theorem1"."""
        return self.coordinates.to_xi(theta, chart)

    def to_theta(self, xi: Any, chart: str = "center") -> Array:
        """The inverse of `to_xi`."""
        return self.coordinates.to_theta(xi, chart)

    def linearization(self, lam: Any, chart: str = "center") -> Array:
        """Ã_λ, in the order (w, v, τ, u, z): the flow is ξ' = -Ã_λ (ξ - ξ_λ) + ..."""
        self.require_one_output("The linearization in a chart")
        theta = self.theta(validation.real(lam, "lam"))
        jacobian = self.coordinates.jacobian(theta, chart)
        return np.linalg.solve(jacobian.T, (jacobian @ self.problem.hessian(theta)).T).T

    def nullity(self, lam: Any, digits: int = 50) -> "Nullity":
        """The spectrum of the wider Hessian at θ_λ in mpmath; `int` of it counts the zero eigenvalues.

        Give λ as a Fraction, a string of digits or a SymPy or mpmath number if a float cannot hold it.
        """
        from symplateau.plateau.nullity import nullity

        return nullity(self, exact_shares(lam)[0], digits)

    def center_manifold(self, order: int = 3, end: int = 1) -> "CenterManifold":
        """The center manifold at ξ_end to any order, in symbols w0.., v, tau0.., u0.. and z."""
        from symplateau.plateau.reduction import center_manifold

        return center_manifold(self, order, end)

    def drift(self, learning_rate: float = 0.05, batch_size: int = 1, end: int = 1) -> tuple[Array, float]:
        """(C1, C2): the mean rates that online learning adds to u and z at ξ_end, for each unit of time."""
        from symplateau.plateau.drift import drift

        return drift(self, learning_rate, batch_size, end)

    def escape_time(self, theta: Any, separation: float = 0.1) -> float:
        """The time that the flow from θ takes until |w1 - w2| = `separation`; inf if it is trapped.

        It comes from a normal form about the line, and raises AssumptionError for a point too far away.
        """
        from symplateau.plateau.escape_time import escape_time

        return escape_time(self, theta, separation)

    def moment(self, name: str) -> Any:
        """One of the tensors H, P, Q, R, S, K, T and N of derivations/moments.md."""
        self.require_one_output("This moment")
        kernel = getattr(kernels, f"moment_{validation.choice(name, 'HPQRSKTN', 'name')}")
        wanted = kernel.__code__.co_varnames[: kernel.__code__.co_argcount]
        order = max(int(argument[3:]) for argument in wanted if argument.startswith("phi"))
        total: Any = 0
        for state in self.narrow.passes(self.minimum.theta, 2):
            x = state.inputs[self.layer].T
            jet = self.narrow.network.activations[self.layer].jet(x @ self.w, order)
            known = {
                "weights": state.weights,
                "x": x,
                "v_star": self.v,
                "l1": state.loss.slope,
                "l2": state.loss.curvature,
            }
            known |= {f"phi{k}": values for k, values in enumerate(jet)}
            total = total + kernel(*(known[argument] for argument in wanted))[0]
        return total

    def require_one_output(self, what: str) -> None:
        if self.narrow.network.sizes[-1] != 1:
            raise AssumptionError(
                f"{what} needs a network with one output; with more, see Theorem 1 and `M`."
            )

    @functools.cached_property
    def measurement(self) -> UnitMeasurement:
        """H and M with their errors, and the signs that they establish."""
        minimum = self.minimum
        return measure_unit(
            self.narrow, self.layer, self.unit, minimum.theta, minimum.doubt, minimum.newton_step
        )
