"""The unstable directions at a point of the singular set."""

from typing import NamedTuple

import numpy as np

from symplateau.errors import AssumptionError, ConvergenceError
from symplateau.model.protocols import ROUNDINGS
from symplateau.plateau.shares import Shares
from symplateau.plateau.split import SplitUnit, with_one_spare_input
from symplateau.validation import EPS, Array


class UnstableDirections(NamedTuple):
    """The Hessian's eigenvectors whose eigenvalues are negative beyond their error, the fastest first.

    Attributes
    ----------
    rates : ndarray, (count,)
        Minus the eigenvalues: an offset grows as exp(rate · time).
    directions : ndarray, (count, problem.size)
        Orthonormal rows.
    multiplicities : ndarray of int, (count,)
        1, but on exact teacher data one direction outside the teacher's span stands for all of them.
    """

    rates: Array
    directions: Array
    multiplicities: Array


def require_critical(split: SplitUnit, shares: Shares, what: str) -> None:
    if split.measurement.penalized and len(set(shares)) > 1:
        raise AssumptionError(f"{what} needs a critical point. Under a penalty, that takes equal shares.")


def unstable_directions(split: SplitUnit, shares: Shares) -> UnstableDirections:
    """See `Plateau.unstable_directions`."""
    require_critical(split, shares, "An unstable direction")
    problem, theta, measurement = split.problem, split.theta(shares), split.measurement
    if reduction := with_one_spare_input(problem, theta):
        problem, theta = reduction.problem, reduction.theta
    hessian, blocks = problem.hessian(theta), [np.arange(problem.size)]
    if reduction:  # the weights from the spare input are coupled to no others
        spare = problem.layers[0].incoming[:, -1]
        blocks = [np.delete(blocks[0], spare), spare]

    # Only the terms in H and M can make an eigenvalue negative, so only their errors count.
    assert measurement.H is not None
    error = float(max(map(abs, shares))) * np.linalg.norm(measurement.H.error)
    error += np.linalg.norm(measurement.M.error) + ROUNDINGS * EPS * np.linalg.norm(hessian)
    found = []
    for block, times in zip(blocks, (1, 1 + reduction.lift.omitted if reduction else 1), strict=False):
        values, vectors = np.linalg.eigh(hessian[np.ix_(block, block)])
        rows = np.zeros((len(block), problem.size))
        rows[:, block] = vectors.T
        found += [(-value, row, times) for value, row in zip(values, rows, strict=True) if value < -error]
    found.sort(key=lambda item: -item[0])
    rates, rows, counts = (np.array([item[i] for item in found]) for i in range(3))

    expected = measurement.count_directions(shares)
    if expected and expected.unstable != counts.sum():
        raise ConvergenceError(
            f"There are {expected.unstable} unstable directions, but float64 resolves {counts.sum():g} of "
            "them. Standardize the data, move the shares away from 0, or see the eigenvalues of `nullity`."
        )
    rows = reduction.lift(rows) if reduction and found else rows
    return UnstableDirections(rates, rows.reshape(-1, split.problem.size), counts.astype(int))
