"""The natural size of each parameter, so that no tolerance depends on the units of the data."""

import numpy as np

from symplateau.model import Problem
from symplateau.validation import Array


def natural_units(problem: Problem, theta: Array) -> Array:
    """For each parameter, the change that moves its unit's pre-activation by about 1.

    An output moves by about the size of the targets instead, unless the loss reads it as a logarithm.
    """
    squares = [np.zeros(columns) for _, columns in problem.network.shapes]
    for state in problem.passes(theta, 0):
        for total, x in zip(squares, state.inputs, strict=True):
            total += x**2 @ state.weights / problem.scale
    rows = [np.ones(count) for count, _ in problem.network.shapes]
    if problem.loss_function.source == "squared" or not isinstance(problem.loss_function.source, str):
        rows[-1] = _or_one(np.sqrt(problem.data.weights @ problem.data.targets**2))
    return problem.network.pack(
        [np.outer(r, 1 / _or_one(np.sqrt(s))) for r, s in zip(rows, squares, strict=True)]
    )


def free_parameters(problem: Problem) -> Array:
    """The indices of θ, less the last output's row under softmax, which ignores a common shift."""
    fixed = 0 if problem.loss_function.separable or problem.penalty.any() else problem.network.shapes[-1][1]
    return np.arange(problem.size - fixed)


def _or_one(sizes: Array) -> Array:
    return np.where(sizes > 1e-100, sizes, 1.0)
