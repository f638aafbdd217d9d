"""Møller's statements on Hessian products and preconditioning (1993, section 4.1)."""

from collections.abc import Callable

import numpy as np
import sympy as sp

from symplateau import kernels
from symplateau.claims.probes import differences
from symplateau.claims.registry import Evidence, claim, relative_error, slope
from symplateau.curvature import Adaptive, girard
from symplateau.model import Data, Network, Problem
from symplateau.model.diagonal import recursive_diagonal
from symplateau.symbolic.derivations import r_operator
from symplateau.validation import Array


def _problem(sizes: list[int], loss: str = "squared") -> tuple[Problem, Array, Array]:
    """A random problem, a point and a direction."""
    rng, network = np.random.default_rng(0), Network(sizes)
    data = Data(rng.normal(size=(30, sizes[0])), rng.dirichlet(np.ones(sizes[-1]), 30))
    return Problem(network, data, loss), network.initialize(1), network.initialize(2)


@claim("Møller's Lemma 7: the R-operator gives Hd")
def lemma_7() -> Evidence:
    def error(problem: Problem, theta: Array, direction: Array) -> float:
        product = problem.hessian_operator(theta, compiled=False) @ direction
        return relative_error(product, differences(problem.gradient, theta, np.ones_like(theta)) @ direction)

    cases = [_problem([3, 4, 2]), _problem([3, 5, 4, 4, 3], "softmax_cross_entropy")]
    return Evidence("against differences of the gradient", max(error(*case) for case in cases), 1e-9)


@claim("Møller's Lemma 6: the diagonal for one hidden layer")
def lemma_6() -> Evidence:
    problem, theta, _ = _problem([3, 4, 2])
    diagonal = sum(recursive_diagonal(problem.network, state) for state in problem.passes(theta, 2))
    return Evidence(
        "against the dense Hessian", relative_error(diagonal, np.diag(problem.hessian(theta))), 1e-12
    )


@claim("Møller (4.2): the error of the finite-difference product")
def error_curve() -> Evidence:
    problem, theta, direction = _problem([3, 5, 4, 2])
    exact = problem.hessian_operator(theta, compiled=False) @ direction

    def error(step: float | None) -> float:
        return relative_error(problem.finite_difference_product(theta, direction, step), exact)

    truncation, rounding = (
        slope(steps, [error(step) for step in steps])
        for steps in (np.geomspace(1e-6, 1e-3, 10), np.geomspace(1e-14, 1e-10, 30))
    )
    text = (
        f"slope {rounding:.2f} for short steps, {truncation:.2f} for long ones, error {error(None):.0e} at "
        "the default; distance of the slopes from ∓1"
    )
    return Evidence(text, max(abs(truncation - 1), abs(rounding + 1)) if error(None) < 1e-6 else np.inf, 0.15)


@claim("Møller (4.5): R{cf} = cR{f}, not R{f(cw)} = cR{f(w)}")
def constant_rule() -> Evidence:
    c, w, d, unit = 3.0, np.array([0.4]), 0.7, np.ones(1)
    v, tangent = r_operator.v, r_operator.Rv
    right = float(c * r_operator.R(sp.tanh(v)).subs({v: w[0], tangent: d}))
    return Evidence(
        "against differences of tanh",
        relative_error(d * differences(lambda w: c * np.tanh(w), w, unit), right),
        1e-9,
        printed=relative_error(d * differences(lambda w: np.tanh(c * w), w, unit), right),
    )


def _preconditioned() -> tuple[Array, Array, Callable[[Array], Array]]:
    """An indefinite Hessian, a point a, and G as a function of a."""
    problem, theta, a = _problem([2, 3, 2])
    hessian = problem.hessian(theta)
    return hessian, a, lambda a: hessian / np.outer(1 + np.exp(-a), 1 + np.exp(-a))


@claim("Møller (4.12): the gradient of an eigenvalue of AᵀHA")
def eigenvalue_gradient() -> Evidence:
    hessian, a, matrix = _preconditioned()
    vector = 2 * np.linalg.eigh(matrix(a))[1][:, -1]
    derived = kernels.rayleigh_gradient(a, vector, hessian @ (kernels.preconditioner_scales(a) * vector))
    measured = differences(lambda a: np.linalg.eigvalsh(matrix(a))[-1], a, np.ones_like(a))
    return Evidence("against differences of the eigenvalue", relative_error(derived, measured), 1e-8)


@claim("Møller (4.11): the gradient of |λ/t|")
def objective_gradient() -> Evidence:
    hessian, a, matrix = _preconditioned()
    state = Adaptive(power_steps=1000).started(len(a), np.random.default_rng(0))
    state.a, state.scales = a, kernels.preconditioner_scales(a)
    derived = state.objective_gradient(hessian.__matmul__, np.diag(hessian))
    measured = differences(
        lambda a: abs(np.linalg.eigvalsh(matrix(a))[-1] / np.trace(matrix(a))), a, np.ones_like(a)
    )
    error = np.inf if derived is None else relative_error(derived, measured)
    return Evidence("extended power method against differences", error, 1e-8)


@claim("Møller's Lemma 8: Girard's mean and variance")
def lemma_8() -> Evidence:
    hessian = _preconditioned()[0]
    values, moments = np.linalg.eigvalsh(hessian), girard(hessian, probes=200_000)
    pairs = (moments.mean, values.mean()), (moments.variance, values.var())
    score = max(abs(estimate.value - exact) / estimate.error for estimate, exact in pairs)
    return Evidence("200,000 probes against the eigenvalues, in standard errors", score, 4.0)
