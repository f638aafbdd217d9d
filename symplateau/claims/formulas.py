"""The numbered formulas: each generated kernel against the full network."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from symplateau import kernels
from symplateau.claims import probes
from symplateau.claims.cases import biased, two_outputs, wider
from symplateau.claims.probes import SHARES
from symplateau.claims.registry import Evidence, claim, relative_error, slope
from symplateau.codegen.kernel import compile_kernel
from symplateau.dynamics.flows import flow
from symplateau.dynamics.simulation import simulate
from symplateau.errors import AssumptionError
from symplateau.examples import example1, example2, starts
from symplateau.model import Data, Network, Problem
from symplateau.plateau import Plateau
from symplateau.plateau.coordinates import CHARTS
from symplateau.symbolic.charts import lam
from symplateau.symbolic.derivations import linearization
from symplateau.validation import Array

_SHARE = 0.3


@claim("(1.1) to (1.3): the perceptron, its loss and its gradient")
def model() -> Evidence:
    rng = np.random.default_rng(0)
    x, targets, theta = rng.normal(size=(20, 3)), rng.normal(size=(20, 2)), rng.normal(size=12)

    def written_out(theta: Array) -> float:
        w, v = theta[:8].reshape(2, 4), theta[8:].reshape(2, 2)
        outputs = sum(np.outer(np.tanh(w[i, 0] + x @ w[i, 1:]), v[:, i]) for i in range(2))
        return float(np.mean(np.sum((outputs - targets) ** 2, axis=1)) / 2)

    loss, gradient = Problem(Network([3, 2, 2], bias="hidden"), Data(x, targets)).loss_and_gradient(theta)
    reference = np.r_[written_out(theta), probes.differences(written_out, theta, np.ones(12))]
    return Evidence(
        "against the sum written out, and its differences",
        relative_error(np.r_[loss, gradient], reference),
        1e-9,
    )


@claim("(1.4), (1.5): gradient descent tends to the flow")
def descent() -> Evidence:
    plateau, rates = example1(), (0.04, 0.02, 0.01)
    start = starts(plateau, 1)
    limit = flow(plateau.problem, start, 2.0).theta[0, -1]
    ends = [
        simulate(plateau.problem, start, round(2 / rate), rate, backend="numpy").theta[0, -1]
        for rate in rates
    ]
    order = slope(rates, np.linalg.norm(ends - limit, axis=1))
    return Evidence(f"their distance falls with ε at slope {order:.2f}; off 1 by", abs(order - 1), 0.05)


@claim("(5.1): a step of online learning is a step of descent on average")
def online() -> Evidence:
    plateau, count = example1(), 20_000
    start = starts(plateau, 1)[0]
    steps = (
        simulate(plateau.problem, np.tile(start, (count, 1)), 1, 0.05, batch_size=1, backend="numpy").theta[
            :, 1
        ]
        - start
    )
    scores = (
        (steps.mean(axis=0) + 0.05 * plateau.problem.gradient(start)) / steps.std(axis=0) * np.sqrt(count)
    )
    return Evidence("20,000 draws; distance in standard errors", np.abs(scores).max(), 4)


@claim("(1.6), (3.1), (3.5), (A.1): the charts, their inverses and Jacobians", example1, example2, wider)
def charts(plateau: Plateau) -> Evidence:
    plateau.require_one_output("This formula")
    units, errors = probes.theta_units(plateau), []
    units[np.concatenate(plateau.coordinates.pair[2:])] = abs(plateau.v)
    theta = plateau.theta(0.3) + 0.2 * units * probes.direction(len(units))
    for chart in CHARTS:
        to_xi = functools.partial(plateau.to_xi, chart=chart)
        jacobian = plateau.coordinates.jacobian(theta, chart) * units
        sizes = np.abs(jacobian).max(axis=1, keepdims=True)
        errors.append(
            relative_error(
                probes.differences(np.asarray, theta, units, chart=to_xi) * units / sizes, jacobian / sizes
            )
        )
        errors.append(relative_error(plateau.to_theta(to_xi(theta), chart) / units, theta / units))
    return Evidence("round trips, and finite differences", max(errors), 1e-9)


def _against_chart_hessian(plateau: Plateau, chart: str, expected: Array, block: Any = ...) -> Evidence:
    """Compare a block of the Hessian in a chart, at λ = _SHARE, with differences of the loss alone."""
    units, xi = probes.xi_units(plateau), plateau.to_xi(plateau.theta(_SHARE), chart)
    if len(units) ** 2 * len(plateau.narrow.data) > 2e7:
        raise AssumptionError("This problem is too large for second differences of its loss.")
    if chart == "proposition1":
        units[len(plateau.w)] = min(units[len(plateau.w)], abs(plateau.v))
    scale = np.outer(units, units) / plateau.loss_unit
    to_theta = functools.partial(plateau.to_theta, chart=chart)

    def error_at(step: float) -> float:
        def slopes(point: Array) -> Array:
            return probes.differences(plateau.problem.loss, point, units, step, to_theta)

        measured = probes.differences(slopes, xi, units, step) * scale
        return relative_error(expected * scale[block], measured[block], 1)

    return probes.by_differences("second differences of the loss", error_at, 2e-3, 1e-7)


@claim("(2.1), (A.1): the Hessian is diag(∇²L1, λ(1-λ)H, 0), with H, P, Q and R", example1, example2, wider)
def hessian_blocks(plateau: Plateau) -> Evidence:
    plateau.require_one_output("This formula")
    p, order = len(plateau.w), plateau.fast_order
    expected = np.zeros((plateau.problem.size,) * 2)
    expected[: len(order), : len(order)] = plateau.minimum.hessian[np.ix_(order, order)]
    expected[: p + 1, : p + 1] = np.block(
        [[plateau.Q + plateau.H, plateau.P[:, None]], [plateau.P, plateau.R]]
    )
    expected[-p - 1 : -1, -p - 1 : -1] = _SHARE * (1 - _SHARE) * plateau.H
    return _against_chart_hessian(plateau, "proposition1", expected)


@claim("(A.2), (A.3): ∂z∂u L is matrix (2.2), and ∂z∂z L = 0", two_outputs)
def mixed_blocks(plateau: Plateau) -> Evidence:
    plateau.require_plain_pair("This formula")
    *_, u, z = plateau.coordinates.places
    expected = np.hstack([plateau.M, np.zeros((len(z), len(z)))])
    return _against_chart_hessian(plateau, "theorem1", expected, np.ix_(z, np.r_[u, z]))


def _linearization_error(
    plateau: Plateau, kernel: Callable[..., Array], shares: tuple[float, ...], step: float = 1e-3
) -> float:
    """A kernel for Ã_λ against differences of the true flow; rows and columns of τ are left out."""
    plateau.require_one_output("This formula")
    w, v, _, u, z = plateau.coordinates.places
    pair, errors = np.ix_(*[np.r_[w, v, u, z]] * 2), []
    scale = np.outer(*[probes.xi_units(plateau)] * 2)[pair]
    for share in shares:
        theta = plateau.theta(share)
        jacobian = plateau.coordinates.jacobian(theta, "center")
        slopes = probes.differences(plateau.problem.gradient, theta, probes.theta_units(plateau), step)
        measured = (jacobian @ slopes @ np.linalg.inv(jacobian))[pair]
        errors.append(
            relative_error(
                kernel(share, plateau.H, plateau.P, plateau.Q, plateau.R) * scale, measured * scale
            )
        )
    return max(errors)


@claim("Ã_λ, for any λ", example1, example2, wider)
def linearized(plateau: Plateau) -> Evidence:
    error_at = functools.partial(_linearization_error, plateau, kernels.linearization, SHARES)
    return probes.by_differences("differences of the true flow", error_at, 1e-3, 1e-6)


@claim("Correction 1: k in Ã_λ is λ(λ-1), not (1-λ)λ")
def sign_of_k() -> Evidence:
    printed = compile_kernel(linearization.kernel(linearization.printed((1 - lam) * lam)))
    ours, theirs = (
        _linearization_error(example2(), kernel, (0.3,)) for kernel in (kernels.linearization, printed)
    )
    return Evidence("Example 2, λ = 0.3, against differences of the true flow", ours, 1e-6, printed=theirs)


@claim(
    "(3.6): at the ends, chart (3.5) splits off (u, z), and Wei's chart does not", example1, example2, biased
)
def ends(plateau: Plateau) -> Evidence:
    p, fast, order = len(plateau.w), plateau.narrow.size, plateau.fast_order
    expected = np.zeros((plateau.problem.size,) * 2)
    expected[:fast, :fast] = plateau.minimum.hessian[np.ix_(order, order)]
    expected[p] *= 2
    error = max(relative_error(plateau.linearization(end), expected) for end in (0, 1))
    splits_too = (
        relative_error(plateau.linearization(1, "wei")[fast:], 0, np.abs(expected[: p + 1]).max()) < 1e-9
    )
    return Evidence("Ã_0 and Ã_1 against diag(I, 2) ∇²L1", error + splits_too, 1e-9)
