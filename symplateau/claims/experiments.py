"""The numbers of the paper's two examples. Every literal here is only compared with."""

import functools
from collections.abc import Callable

import numpy as np
import sympy as sp

from symplateau.claims.cases import indefinite
from symplateau.claims.registry import Evidence, claim
from symplateau.examples import SAMPLES, example1, example2
from symplateau.model import Problem
from symplateau.plateau import Plateau, find_plateau
from symplateau.validation import Array

_DRAWS = 40
_PRINTED: dict[Callable[[], Plateau], list[float]] = {
    example1: [0.459, 1.15, 0.0472],
    example2: [0.399, 0.0652, 2.76, -0.044, -0.026, -0.20],
}


def _numbers(plateau: Plateau) -> Array:
    """w*, v* and the upper triangle of H."""
    return np.r_[plateau.w, plateau.v, plateau.H[np.triu_indices(len(plateau.w))]]


@functools.cache
def _spread(example: Callable[[], Plateau]) -> Array:
    """The standard deviation of those numbers over sets of 1,000 draws."""
    problem, start = example().narrow, example().minimum.theta
    fits = (
        find_plateau(problem.with_data(problem.data.sample(SAMPLES, seed)), start) for seed in range(_DRAWS)
    )
    return np.std([_numbers(plateau) for plateau in fits], axis=0, ddof=1)


def _against_paper(example: Callable[[], Plateau]) -> Evidence:
    distance = np.abs((_numbers(example()) - _PRINTED[example]) / _spread(example)).max()
    return Evidence("distance in standard deviations over sets of 1,000 draws", distance, 3)


def _against_exact(values: Array, exact: list[float]) -> Evidence:
    return Evidence("largest difference", np.abs(values - exact).max(), 1e-8)


@claim("Example 1: w*, v* and H against the paper")
def first_printed() -> Evidence:
    return _against_paper(example1)


@claim("Example 1: w*, v*, H, P, Q and R against the exact values")
def first_exact() -> Evidence:
    plateau = example1()
    values = np.r_[_numbers(plateau), plateau.P, plateau.Q[0], plateau.R]
    return _against_exact(
        values, [0.4721996652, 1.1343437566, 0.0495431544, 0.4330037774, 0.6294658858, 0.3735765739]
    )


@claim("Example 2: w*, v* and H against the paper")
def second_printed() -> Evidence:
    return _against_paper(example2)


@claim("Example 2: w*, v* and H against the exact values")
def second_exact() -> Evidence:
    exact = [0.41666230, 0.06812681, 2.74141631, -0.04727325, -0.02669097, -0.18257675]
    return _against_exact(_numbers(example2()), exact)


@claim("Example 2 with tanh: H is indefinite, with the exact eigenvalues")
def second_with_tanh() -> Evidence:
    return _against_exact(np.linalg.eigvalsh(indefinite().H), [-0.46679548, 0.02313435])


@claim("Correction 5: the paper's numbers need ℓ = |y - T|²/2")
def half() -> Evidence:
    y, t = sp.symbols("y t")
    narrow = example1().narrow
    whole = find_plateau(Problem(narrow.network, narrow.data, sp.Lambda((y, t), (y - t) ** 2)), [0.5, 1.1])
    # Doubling the loss doubles H and its spread alike.
    ours, printed = (
        abs(p.H.item() - _PRINTED[example1][2]) / (k * _spread(example1)[2])
        for k, p in ((1, example1()), (2, whole))
    )
    return Evidence("H of Example 1 against the paper's, in standard deviations", ours, 3, printed=printed)
