"""The minimizer of the narrower problem, at which a unit is split."""

import copy
import functools
from dataclasses import replace
from typing import Any

import numpy as np

from symplateau.errors import AssumptionError, ConvergenceError
from symplateau.model import Network, Problem
from symplateau.model.sampled import RecallingLoss
from symplateau.optimize import Minimum, local_minimum, search_minimum
from symplateau.optimize.metered import largest
from symplateau.plateau.measurement import scaling_weight
from symplateau.validation import Array

_NEGLIGIBLE = 1e-9  # natural units: the search leaves an outgoing weight that tends to 0 below this


def varied(problem: Problem, network: Network | None = None, **changes: Any) -> Problem:
    """The problem with another network, `penalty` or `frozen`."""
    options: dict[str, Any] = {"penalty": problem.penalty, "frozen": problem.frozen} | changes
    return Problem(
        network or problem.network, problem.data, problem.loss_function, scale=problem.scale, **options
    )


def recalling(problem: Problem) -> Problem:
    """The same problem, for use within one call: all that is asked at one θ shares a pass over the data."""
    if problem.exact or not problem.smooth:
        return problem
    view = copy.copy(problem)
    view.sums = RecallingLoss(problem.sums)
    vars(view).pop("layers", None)
    return view


def narrow_minimum(problem: Problem, start: Array, layer: int, unit: int) -> Minimum:
    """The nondegenerate minimizer that a search from `start` finds, at which the unit has v* ≠ 0."""
    if not problem.exact:  # no search could end well without them
        problem.sums.require_error_bars()
    problem = recalling(problem)
    finish = functools.partial(minimum_near, problem, start, layer, unit)
    if problem.exact and (reduction := problem.reduced(start)):
        return search_minimum(reduction.problem, reduction.theta, lambda end: finish(reduction.lift(end)))
    return search_minimum(problem, start, finish)


def minimum_near(problem: Problem, start: Array, layer: int, unit: int, theta: Array) -> Minimum:
    """The result of `narrow_minimum`, given the point θ at which the search from `start` ended."""
    outgoing = problem.network.unit_indices(layer, unit)[1]

    def require_outgoing_weight(theta: Array, units: Array) -> None:
        if largest(theta[outgoing] / units[outgoing]) < _NEGLIGIBLE:
            raise AssumptionError(
                "The theory needs v* ≠ 0, but the search ended with v* = 0, at a degenerate minimizer or at "
                "a saddle. Try a `start` away from zero, another `unit`, or targets that depend on the "
                "inputs."
            ) from None

    pinned, theta = _without_free_scales(problem, start, theta.copy())
    try:
        minimum = local_minimum(pinned, theta, start, "the narrower loss")
    except (AssumptionError, ConvergenceError):
        require_outgoing_weight(theta, problem.natural_units(theta))
        raise
    require_outgoing_weight(minimum.theta, minimum.units)
    return minimum if pinned is problem else replace(minimum, hessian=problem.hessian(minimum.theta))


def _without_free_scales(problem: Problem, start: Array, theta: Array) -> tuple[Problem, Array]:
    """Hold one outgoing weight of each unit that can be rescaled freely, to remove that flat direction."""
    if all(activation.smooth for activation in problem.network.activations):
        return problem, theta
    held = problem.frozen.copy()
    for index, units in enumerate(problem.layers):
        for i, (incoming, outgoing) in enumerate(zip(units.incoming, units.outgoing, strict=True)):
            sizes = np.abs(start[outgoing]).max(), np.abs(theta[outgoing]).max()
            is_fixed = theta[outgoing][problem.frozen[outgoing]].any()
            is_fixed |= problem.penalty[np.r_[incoming, outgoing]].any()
            if not is_fixed and scaling_weight(problem, index, i, theta) is not None:
                factor = sizes[0] / sizes[1] if all(sizes) else 1.0
                theta[incoming], theta[outgoing] = theta[incoming] / factor, theta[outgoing] * factor
                held[outgoing[np.abs(theta[outgoing]).argmax()]] = True
    return varied(problem, frozen=held) if (held != problem.frozen).any() else problem, theta
