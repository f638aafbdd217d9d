"""What becomes of units that have merged in a trained network, by the plateau that they are on."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symplateau.errors import AssumptionError
from symplateau.model import Problem
from symplateau.plateau.escape_time import escape_time
from symplateau.plateau.higher_orders import judge_by_higher_orders
from symplateau.plateau.narrower import narrow_minimum, varied
from symplateau.plateau.rule import Judgement
from symplateau.plateau.shares import exact_shares, split_unit
from symplateau.plateau.split import SplitUnit, merged_penalty
from symplateau.validation import Array


def time_to_part(
    problem: Problem, layer: int, units: Sequence[int], theta: Array, separation: float
) -> float:
    """`Plateau.escape_time` for units of the wider `problem` whose incoming weights nearly agree at θ.

    It raises as `find_plateau` does if the network with these units merged has no proper minimizer near.
    """
    return escape_time(*_as_split(problem, layer, units, theta), separation)


def judge_merged(problem: Problem, layer: int, units: Sequence[int], theta: Array, shares: Any) -> Judgement:
    """`Plateau.judge` for such units, with the same errors."""
    return judge_by_higher_orders(
        _as_split(problem, layer, units, theta)[0], exact_shares(shares, len(units))
    )


def _as_split(problem: Problem, layer: int, units: Sequence[int], theta: Array) -> tuple[SplitUnit, Array]:
    """The split that these units are near, and θ in the order of its wider problem."""
    network, copies, width = problem.network, len(units), problem.network.sizes[layer + 1]
    narrow = network.resized(layer, width - copies + 1)
    # The indices of θ with these units first in their layer, and then with only the first of them.
    order = np.r_[units, np.delete(np.arange(width), units)]
    wide, kept = (_selected(problem, layer, chosen) for chosen in (order, np.delete(order, range(1, copies))))
    for values in (problem.penalty, problem.frozen):
        if (split_unit(narrow, values[kept], layer, 0, [1] * copies) != values[wide]).any():
            raise AssumptionError("The units differ in their penalties, or in which weights are frozen.")

    penalty = merged_penalty(narrow, problem.penalty[kept], layer, 0, copies)
    merged, start = varied(problem, narrow, penalty=penalty, frozen=problem.frozen[kept]), theta[kept]
    start[merged.layers[layer].outgoing[0]] = theta[problem.layers[layer].outgoing[list(units)]].sum(axis=0)
    split = SplitUnit(merged, narrow_minimum(merged, start, layer, 0), 0, layer, copies)
    return split, theta[wide]


def _selected(problem: Problem, layer: int, units: Array) -> Array:
    network = problem.network
    matrices, bias = network.unpack(np.arange(network.size)), int(network.biases[layer + 1])
    matrices[layer] = matrices[layer][units]
    matrices[layer + 1] = matrices[layer + 1][:, np.r_[np.arange(bias), bias + units]]
    return network.pack(matrices)
