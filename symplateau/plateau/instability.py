"""The unstable directions at a point of the singular set."""

from typing import NamedTuple

import numpy as np

from symplateau.curvature.operators import norm
from symplateau.errors import AssumptionError, ConvergenceError
from symplateau.model.protocols import ROUNDINGS
from symplateau.optimize.newton import eigh, scaled_spectrum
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
    hessian = problem.hessian(theta)

    # Only the terms in H and M can make an eigenvalue negative, so only their errors count.
    assert measurement.H is not None
    error = max(abs(float(share)) for share in shares) * norm(measurement.H.error.ravel())
    error += norm(measurement.M.error.ravel()) + ROUNDINGS * EPS * norm(hessian.ravel())
    if reduction:  # the weights from the spare input are coupled to no others
        spare, ones = problem.layers[0].incoming[:, -1], np.ones(problem.size)
        blocks = np.delete(np.arange(problem.size), spare), spare
        spectra = [scaled_spectrum(hessian, ones, block) for block in blocks]
        values, vectors = map(np.hstack, zip(*spectra, strict=True))
        counts = np.repeat([1, 1 + reduction.lift.omitted], [len(block) for block in blocks])
    else:
        (values, vectors), counts = eigh(hessian), np.ones(problem.size, int)
    unstable = values.argsort(kind="stable")[: np.count_nonzero(values < -error)]
    rates, rows, counts = -values[unstable], vectors.T[unstable], counts[unstable]

    expected = measurement.count_directions(shares)
    if expected and expected.unstable != counts.sum():
        raise ConvergenceError(
            f"There are {expected.unstable} unstable directions, but float64 resolves {counts.sum():g} of "
            "them. Standardize the data, move the shares away from 0, or see the eigenvalues of `nullity`."
        )
    rows = reduction.lift(rows) if reduction and len(rows) else rows
    return UnstableDirections(rates, rows.reshape(-1, split.problem.size), counts)
