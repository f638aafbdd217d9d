"""The field of a gradient flow: its metric, its reduction, and the quickest way to its derivatives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.model import Problem
from symplateau.model.pairs.compiled import CompiledPairs
from symplateau.model.protocols import Objective
from symplateau.validation import Array

MOVED = 0.02  # a change of a weight, relative to it, that a quadrature's margin covers


@dataclass(frozen=True)
class Field:
    """x' = rate(x) from `start`. `lift` maps states (..., variables) to those that the user sees."""

    start: Array
    rate: Callable[[Array], Array]
    jacobian: Callable[[Array], Array] | None = None
    layers: tuple[slice, ...] = ()  # parts of the state with scales of their own
    lift: Callable[[Array], Array] | None = None


def checked_metric(objective: Objective, metric: Any) -> Any:
    """The word "natural", or a rate for each parameter, with 0 for the frozen ones."""
    if isinstance(metric, str):
        if not hasattr(objective, "gauss_newton_operator"):
            raise InputError("This objective has no Gauss-Newton matrix; give a rate for each parameter.")
        return validation.choice(metric, ["natural"], "metric")
    rates = validation.real_array(1 if metric is None else metric, "metric")
    if rates.shape not in ((), (objective.size,)) or rates.min() < 0:
        raise InputError(f'`metric` must be "natural", one non-negative rate, or {objective.size} of them.')
    return rates * ~objective.frozen


def reduced(objective: Any, start: Array, metric: Any = None) -> tuple[Any, Array, Any, Any]:
    """The objective, start and metric in the span of the weights, and the lift from there, or None.

    Under a teacher's Gaussian inputs that span is invariant, if a unit's weights all have one rate.
    """
    reduction = objective.reduced(start) if hasattr(objective, "reduced") else None
    if reduction is None:
        return objective, start, metric, None
    smaller, smaller_start, lift = reduction
    if not isinstance(metric, np.ndarray):
        return smaller, smaller_start, metric, lift
    rates = lift.restrict(metric)
    return (objective, start, metric, None) if rates is None else (smaller, smaller_start, rates, lift)


def gradient_field(objective: Objective, start: Array, metric: Any, damping: float) -> Field:
    """The field for one start, given a `checked_metric`."""
    objective, start, metric, lift = reduced(objective, start, metric)
    layers = objective.network.slices if isinstance(objective, Problem) else ()
    derivatives: Any = _Compiled.of(objective, start) or objective
    if isinstance(metric, str):
        return Field(start, _natural_rate(objective, derivatives.gradient, damping), None, layers, lift)
    factors, gradient = -metric, derivatives.gradient

    def jacobian(theta: Array) -> Array:
        return factors[:, None] * derivatives.hessian(theta)

    dense = objective.smooth and objective.size <= validation.MAX_DENSE
    return Field(start, lambda theta: factors * gradient(theta), jacobian if dense else None, layers, lift)


def _natural_rate(objective: Any, gradient: Callable[[Array], Array], damping: float) -> Callable:
    validation.within_limit(
        objective.size, validation.MAX_DENSE, "rows in a dense matrix", "Give a rate for each parameter."
    )

    def rate(theta: Array) -> Array:
        matrix, result = objective.gauss_newton_operator(theta).toarray(), np.zeros(len(theta))
        sizes = np.sqrt(np.abs(matrix.diagonal()))
        felt = sizes > 0  # any other parameter is frozen, or has no effect
        scaled = matrix[np.ix_(felt, felt)] / np.outer(sizes[felt], sizes[felt])
        scaled[np.diag_indices(len(scaled))] += damping
        result[felt] = -np.linalg.solve(scaled, gradient(theta)[felt] / sizes[felt]) / sizes[felt]
        return result

    return rate


class _Compiled:
    """A problem's derivatives straight from the compiled pass, unchecked and blind to what is frozen.

    Any flow takes enough gradients to repay compiling, so its digits do not depend on earlier calls.
    """

    def __init__(self, problem: Problem, start: Array) -> None:
        self.sums: Any = problem.sums
        self.exact, self.refines = problem.exact, not problem.exact and problem.data.refines
        self.penalty = problem.penalty if problem.penalized else None
        if self.exact:
            pairs = CompiledPairs(self.sums.layout, self.sums.scale)
            self.total: Any = pairs if pairs.ready(ahead=np.inf) else None
        else:
            self._choose_samples(start)

    @classmethod
    def of(cls, objective: Any, start: Array) -> "_Compiled | None":
        derivatives = cls(objective, start) if isinstance(objective, Problem) else None
        return derivatives if derivatives and derivatives.total else None

    def _choose_samples(self, theta: Array) -> None:
        self.checked, self.margin = theta.copy(), MOVED * np.abs(theta)
        self.total = self.sums.compiled_sum(self.sums.samples(theta), 1, ahead=np.inf)

    def gradient(self, theta: Array) -> Array:
        if self.refines and np.count_nonzero(np.abs(theta - self.checked) > self.margin):
            self._choose_samples(theta)
        gradient = self.total(theta)[:-1]
        return gradient if self.penalty is None else gradient + self.penalty * theta

    def hessian(self, theta: Array) -> Array:
        # The few Jacobians of an exact problem would not repay compiling.
        hessian = self.sums.hessian(theta, **({"compiled": False} if self.exact else {"ahead": np.inf}))
        return hessian if self.penalty is None else hessian + np.diag(self.penalty)
