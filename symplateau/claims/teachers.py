"""Students and teachers on Gaussian inputs: Saad and Solla (1995), and Safran and Shamir (2018)."""

import functools
from collections.abc import Callable

import numpy as np
import scipy.optimize
import sympy as sp

from symplateau.claims.probes import differences
from symplateau.claims.registry import Evidence, claim, relative_error
from symplateau.dynamics.flows import flow
from symplateau.dynamics.online import OrderEquations
from symplateau.model import Data, Network, Problem
from symplateau.validation import Array

_ERF = sp.erf(sp.Symbol("a") / sp.sqrt(2))


def committee(units: int, inputs: int, activation: object = _ERF) -> tuple[Problem, Array]:
    """A teacher of orthonormal units and a student of as many, all with frozen outgoing weights of 1.

    Returns the problem, and the teacher's θ.
    """
    network = Network([inputs, units, 1], activation, bias=False)
    theta = network.pack([np.eye(units, inputs), np.ones((1, units))])
    frozen = np.arange(network.size) >= units * inputs
    return Problem(network, Data.teacher(network, theta), frozen=frozen), theta


def _symmetric_root(function: Callable[[Array], Array], start: Array, basis: Array) -> Array:
    """A zero of `function` in start + the span of the rows of `basis`, which a symmetry keeps invariant."""
    found = scipy.optimize.root(
        lambda y: basis @ function(start + y @ basis), np.zeros(len(basis)), tol=1e-13
    )
    return start + found.x @ basis


@functools.cache
def safran_shamir() -> tuple[Problem, Array]:
    """Six ReLUs learning six, and the spurious minimum that is symmetric in the last five."""
    problem, teacher = committee(6, 6, "relu")
    rows, columns = np.indices((6, 6))
    orbits = (rows > 0) + 2 * (columns > 0) + ((rows == columns) & (rows > 0))
    basis = np.array([np.r_[(orbits == orbit).ravel(), np.zeros(6)] for orbit in range(5)])
    start = teacher + np.array([-1.5, 0.3, 0.2, 0, 0]) @ basis  # the first unit is turned round
    return problem, _symmetric_root(problem.gradient, start, basis)


@claim("Saad and Solla: the symmetric plateau and its rate of escape")
def symmetric_plateau() -> Evidence:
    errors: list[float] = []
    for K in (2, 3, 8):
        problem, teacher = committee(K, K)
        along = np.r_[np.ones(K * K), np.zeros(K)]
        theta = _symmetric_root(problem.gradient, teacher * (1 - along) + along / K, along[None])
        found = theta[0], problem.loss(theta), -np.linalg.eigvalsh(problem.hessian(theta))[0]
        printed = (
            1 / np.sqrt(K * (2 * K - 1)),
            K / 6 - K**2 / np.pi * np.arcsin(1 / (2 * K)),
            2 * K / (np.pi * np.sqrt(2 * K - 1) * (2 * K + 1) ** 1.5),
        )
        errors += map(relative_error, found, printed)
    return Evidence("R, the loss and the rate, for 2, 3 and 8 units", max(errors), 1e-11)


def _equations(units: int, eta: float) -> tuple[OrderEquations, Array]:
    """Those of a committee at the rate η = εN, and the state of the perfect student."""
    problem, teacher = committee(units, units)
    equations = OrderEquations(problem, teacher, eta / units)
    return equations, equations.state(teacher)


def _fastest_growth(equations: OrderEquations, state: Array) -> float:
    return float(np.linalg.eigvals(differences(equations, state, np.ones_like(state))).real.max())


@claim("Saad and Solla: a finite rate raises the plateau, and slows the escape")
def finite_rate() -> Evidence:
    # R, Q_ii, Q_12, the loss and the rate of escape, from the printed equations by automatic differentiation.
    expected = {
        0.5: (0.41439415, 0.36771970, 0.32538555, 0.01464485, 0.0632363),
        1.5: (0.45377793, 0.60458819, 0.26965928, 0.03462774, 0.0509093),
    }
    basis = np.array([[1, 1, 1, 1, 0, 0, 0], [0, 0, 0, 0, 1, 0, 1], [0, 0, 0, 0, 0, 1, 0]])
    errors: list[float] = []
    for eta, values in expected.items():
        equations = _equations(2, eta)[0]
        # Learning from two orthogonal units finds the plateau, long before rounding can break the symmetry.
        settled = flow(equations, basis[1] / 2, 200, records=2, rtol=1e-6, progress=False).theta[0, -1]
        state = _symmetric_root(equations, settled @ np.linalg.pinv(basis) @ basis, basis)
        found = *state[[0, 4, 5]], equations.loss(state), _fastest_growth(equations, state)
        errors += map(relative_error, found, values)
    return Evidence("the overlaps, the loss and the rate, at η = 0.5 and 1.5", max(errors), 2e-6)


@claim("Saad and Solla: above a critical rate the perfect student is unstable")
def critical_rate() -> Evidence:
    errors: list[float] = []
    for units, expected in ((2, 2.30683), (3, 1.62068)):  # from the printed equations, as above
        # The equations are linear in the rate, so two Jacobians give all.
        cold, hot = (
            differences(*(found := _equations(units, eta)), np.ones_like(found[1])) for eta in (0, 1)
        )

        def growth(eta: float, cold: Array = cold, hot: Array = hot) -> float:
            return float(np.linalg.eigvals(cold + eta * (hot - cold)).real.max())

        brackets = growth(0.1) < 0 < growth(10)
        errors.append(relative_error(scipy.optimize.brentq(growth, 0.1, 10), expected) if brackets else 1.0)
    return Evidence("η for 2 and 3 units", max(errors), 5e-6)


@claim("Safran and Shamir: six ReLUs have a spurious minimum")
def spurious_minimum() -> Evidence:
    problem, theta = safran_shamir()
    least = np.linalg.eigvalsh(problem.hessian(theta)[np.ix_(problem.free, problem.free)])[0]
    errors = (
        np.abs(problem.gradient(theta)).max(),
        relative_error(problem.loss(theta), 0.0250805810),
        relative_error(least, 0.004700355),
    )
    return Evidence("its gradient, its loss and its least curvature", max(errors), 1e-7)
