"""`find_plateau`, and the `Plateau` that it returns."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from symplateau import validation
from symplateau.errors import AssumptionError, ConvergenceError, InputError, LimitError, NonFiniteError
from symplateau.model import Problem
from symplateau.model.scales import brought_to_scale
from symplateau.plateau.higher_orders import judge_by_higher_orders
from symplateau.plateau.instability import UnstableDirections, unstable_directions
from symplateau.plateau.narrower import narrow_minimum, varied
from symplateau.plateau.rule import Judgement, Verdict
from symplateau.plateau.shares import exact_shares
from symplateau.plateau.split import SplitUnit, merged_penalty

# These load SymPy, mpmath or SciPy's integrators, so the methods import them on first use.
if TYPE_CHECKING:
    from symplateau.manifold import CenterManifold, InvariantManifold
    from symplateau.plateau.drift import Drift
    from symplateau.plateau.nullity import Nullity

MAX_COPIES = 1_000


def find_plateau(problem: Problem, start: Any, unit: int = 0, layer: int = -1, copies: int = 2) -> "Plateau":
    """Minimize `problem` from `start`, and split one hidden unit into copies.

    Parameters
    ----------
    problem : Problem
        The narrower one. Each copy inherits the unit's penalty and its frozen weights.
    start : array_like, (problem.size,)
        If the search fails from a start that is far out of scale with the data, it is rescaled once.
    unit, layer : int
        The unit, and its hidden layer: 0 is the first, and -1 the last.
    copies : int
        They take the unit's place in its layer.

    Returns
    -------
    Plateau

    Raises
    ------
    AssumptionError
        If the search ends at a saddle, at a degenerate minimizer or with v* = 0, or runs off to infinity.

    References
    ----------
    D. Tsutsui, Center Manifold Analysis of Plateau Phenomena Caused by Degeneration of Three-Layer
    Perceptron, Neural Computation 32 (2020).
    """
    network = validation.instance(problem, Problem, "problem").network
    if not (depth := len(network.activations)):
        raise InputError("The network has no hidden layer, so there is no unit to split.")
    layer = validation.integer(layer, "layer", -depth, depth - 1) % depth
    unit = validation.integer(unit, "unit", 0, network.sizes[layer + 1] - 1)
    copies = validation.integer(copies, "copies", 2, MAX_COPIES)
    start = validation.vector(start, problem.size, "start")
    if problem.penalized:
        problem = varied(problem, penalty=merged_penalty(network, problem.penalty, layer, unit, copies))
    with np.errstate(all="ignore"):
        try:
            minimum = narrow_minimum(problem, start, layer, unit)
        except (AssumptionError, ConvergenceError, LimitError, NonFiniteError):
            # A start in the wrong units saturates or silences the network, and shows no way down.
            rescaled = brought_to_scale(problem.sums, start)
            if rescaled is None:
                raise
            minimum = narrow_minimum(problem, np.where(problem.frozen, start, rescaled), layer, unit)
    return Plateau(problem, minimum, unit, layer, copies)


class Plateau(SplitUnit):
    """The points θ_λ at which copies of a unit share its work: a line for two copies.

    Wherever a method takes `lam`, that is the copies' shares of v*, which sum to 1; one number λ means
    (λ, 1 - λ). A share that a float cannot hold may be a Fraction, a string, or a SymPy or mpmath number.

    Attributes
    ----------
    narrow, problem : Problem
        The narrower problem and the wider one. In `narrow` the unit bears the penalty of all its copies.
    minimum : Minimum
        The minimizer of `narrow`, with its Hessian and its error.
    layer, unit, copies : int
    w, v : ndarray, and float or ndarray
        w* and v*; `v` has shape (m,) if m ≥ 2 weights read the unit.
    H, P, Q, R, M : ndarray
        The paper's moments, and matrix (2.2). With m ≥ 2, `P` has shape (m, p) and `R` (m, m).
    measurement : UnitMeasurement
        H and M with their errors.
    incoming, outgoing : ndarray of int, (copies, p) and (copies, m)
        Where the wider θ holds the copies' weights.
    """

    def __repr__(self) -> str:
        spare = self.copies - 1
        inside, outside = (self.classify([(1 - spare * s), *[s] * spare]) for s in (1 / self.copies, -1))
        parts = ("0<λ<1", "outside") if spare == 1 else (f"{self.copies} equal shares", "one positive share")
        with np.printoptions(precision=6, threshold=20):
            return (
                f"Plateau(w={self.w}, v={np.asarray(self.v)}, eigenvalues of H={np.linalg.eigvalsh(self.H)}, "
                f"{parts[0]}: {inside}, {parts[1]}: {outside})"
            )

    P = property(lambda self: self._gauss_newton[0], doc="E[ℓ'' v* φ φ' x].")
    Q = property(lambda self: self._gauss_newton[1], doc="E[ℓ'' v*² φ'² x xᵀ].")
    R = property(lambda self: self._gauss_newton[2], doc="E[ℓ'' φ²].")

    @functools.cached_property
    def _gauss_newton(self) -> tuple[Any, ...]:
        if self.feeds_one_output:
            return tuple(map(self.moment, "PQR"))
        hessian = varied(self.narrow, penalty=0, frozen=None).hessian(self.minimum.theta)
        w, v = self.narrow.network.unit_indices(self.layer, self.unit)
        return hessian[np.ix_(v, w)] - self.M, hessian[np.ix_(w, w)] - self.H, hessian[np.ix_(v, v)]

    def classify(self, lam: Any) -> Verdict:
        """Whether θ_λ is a local minimum or a saddle. `judge` gives the reason too.

        Parameters
        ----------
        lam : number or sequence

        Returns
        -------
        Verdict
            "minimum", "saddle", or "undetermined" if the evidence does not outweigh its errors.
        """
        return self.judge(lam).verdict

    def judge(self, lam: Any) -> Judgement:
        """The verdict on θ_λ, from the signs of H and M, or else from higher orders of the loss.

        Parameters
        ----------
        lam : number or sequence

        Returns
        -------
        Judgement
            `verdict`, and `reason` as a sentence.
        """
        return judge_by_higher_orders(self, exact_shares(lam, self.copies))

    def nullity(self, lam: Any, digits: int = 50) -> "Nullity":
        """The spectrum of the wider Hessian at θ_λ to many digits, among the parameters that learn.

        Parameters
        ----------
        lam : number or sequence
        digits : int
            More are added for tiny or huge shares, so that a faint eigenvalue does not pass for zero.

        Returns
        -------
        Nullity
            `int` of it counts the zero eigenvalues.
        """
        from symplateau.plateau.nullity import nullity

        return nullity(self, exact_shares(lam, self.copies), digits)

    def unstable_directions(self, lam: Any) -> UnstableDirections:
        """The directions in which the flow leaves θ_λ exponentially, and how fast.

        Parameters
        ----------
        lam : number or sequence

        Returns
        -------
        UnstableDirections
        """
        return unstable_directions(self, exact_shares(lam, self.copies))

    def unstable_manifold(self, lam: Any, order: int = 3) -> "InvariantManifold":
        """The manifold along which the flow leaves θ_λ, which is tangent to `unstable_directions`.

        Parameters
        ----------
        lam : number or sequence
        order : int

        Returns
        -------
        InvariantManifold
            The wider θ, in the symbols theta0, theta1, ..., as a graph over as many of them as there are
            unstable directions.
        """
        from symplateau.plateau.reduction import unstable_manifold

        return unstable_manifold(self, exact_shares(lam, self.copies), order)

    def escape_time(self, theta: Any, separation: float = 0.1) -> float:
        """The time that the gradient flow takes from θ until two copies' weights are `separation` apart.

        Parameters
        ----------
        theta : array_like, (problem.size,)
            A point near the singular set.
        separation : float
            The Euclidean distance |w_i - w_j|.

        Returns
        -------
        float
            inf if the point is trapped, and 0 if the copies are that far apart already.

        Raises
        ------
        AssumptionError
            If θ is too far for the normal form, or so near that rounding would decide the time.
        """
        from symplateau.plateau.escape_time import escape_time

        return escape_time(self, theta, separation)

    def center_manifold(self, order: int = 3, end: int = 1) -> "CenterManifold":
        """The center manifold of Theorem 2, in chart (3.5).

        Parameters
        ----------
        order : int
        end : {0, 1}
            The value of λ.

        Returns
        -------
        CenterManifold
            (w, v, τ) as a graph over (u, z), in the symbols w0.., v, tau0.., u0.. and z.
        """
        from symplateau.plateau.reduction import center_manifold

        return center_manifold(self, order, end)

    def drift(self, learning_rate: float = 0.05, batch_size: int = 1, end: int = 1) -> "Drift":
        """The mean rates that online learning adds to u and z at an end of the line.

        Parameters
        ----------
        learning_rate : float
        batch_size : int
        end : {0, 1}
            The value of λ.

        Returns
        -------
        Drift
            The pair (C1, C2) of (5.2), for each unit of time, with its `error`.
        """
        from symplateau.plateau.drift import drift

        return drift(self, learning_rate, batch_size, end)
