"""The experiments of Tsutsui (2020): its two examples, its random starts, and a realizable teacher."""

import functools

import numpy as np
import sympy as sp

from symplateau import validation
from symplateau.model import Data, Network, Problem
from symplateau.plateau import Plateau, find_plateau
from symplateau.validation import Array

LEARNING_RATE = 0.05
STEPS = 20_000
SAMPLES = 1_000

_x1, _x2 = sp.symbols("x1 x2")


def _sgm(a: sp.Expr) -> sp.Expr:
    return (1 + sp.tanh(a)) / 2


def _plateau(data: Data, activation: str, start: list[float], samples: int | None, seed: int) -> Plateau:
    network = Network([len(start) - 1, 1, 1], activation, bias=False)
    return find_plateau(Problem(network, data if samples is None else data.sample(samples, seed)), start)


@functools.lru_cache(maxsize=8)
def example1(samples: int | None = None, seed: int = 0) -> Plateau:
    """tanh, with teacher 2 tanh(x) - tanh(4x) and x ~ N(0, 4).

    Parameters
    ----------
    samples : int, optional
        A number of random draws, in place of the exact expectation.
    seed : int

    Returns
    -------
    Plateau
    """
    data = Data.gaussian(2 * sp.tanh(_x1) - sp.tanh(4 * _x1), [_x1], cov=4)
    return _plateau(data, "tanh", [0.5, 1.1], samples, seed)


@functools.lru_cache(maxsize=8)
def example2(samples: int | None = None, seed: int = 0, activation: str = "sgm") -> Plateau:
    """Sgm, with a teacher of two Sgm units and x ~ N(0, I).

    Parameters
    ----------
    samples : int, optional
        A number of random draws, in place of the exact expectation.
    seed : int
    activation : {"sgm", "tanh"}
        With tanh, H is indefinite.

    Returns
    -------
    Plateau
    """
    unit = {"sgm": _sgm, "tanh": sp.tanh}[validation.choice(activation, ("sgm", "tanh"), "activation")]
    teacher = 0.75 * unit(2.5 * _x1 - 2.5 * _x2) + unit(2.5 * _x1 + 2.5 * _x2) + 0.5
    return _plateau(Data.gaussian(teacher, [_x1, _x2]), activation, [0.4, 0.1, 2.7], samples, seed)


@functools.cache
def realizable() -> Plateau:
    """tanh, with the teacher 1.2 tanh(x/2), which one unit fits exactly, and x ~ N(0, 4).

    Returns
    -------
    Plateau
    """
    return _plateau(
        Data.gaussian(sp.Rational(6, 5) * sp.tanh(_x1 / 2), [_x1], cov=4), "tanh", [0.4, 1.0], None, 0
    )


def starts(plateau: Plateau, count: int = 50, seed: int = 0, spread: float = 0.2) -> Array:
    """The paper's starts about θ_1: w1, w2, v and z each move uniformly within ±`spread`.

    Parameters
    ----------
    plateau : Plateau
    count, seed : int
    spread : float

    Returns
    -------
    ndarray, (count, plateau.problem.size)
    """
    validation.instance(plateau, Plateau, "plateau").require_one_output("The paper's choice of starts")
    rng = np.random.default_rng(validation.integer(seed, "seed", least=0))
    count, spread = validation.integer(count, "count"), validation.positive(spread, "spread")
    w1, w2, v1, v2 = plateau.coordinates.pair
    theta = np.tile(plateau.theta(1), (count, 1))
    theta[:, np.r_[w1, w2]] += rng.uniform(-spread, spread, (count, 2 * len(w1)))
    by_v, by_z = rng.uniform(-spread, spread, (2, count, 1))
    theta[:, v1] += (by_v + by_z) / 2
    theta[:, v2] += (by_v - by_z) / 2
    return theta
