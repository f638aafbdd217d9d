"""The center manifold at an end of a singular line (Theorem 2 and section 3.4), and the unstable manifold.

The flow in chart (3.5) goes through the general engine as a function of truncated series: the chart
comes from its SymPy form, and the gradient from `Problem.evaluate`.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symplateau import validation
from symplateau.errors import AssumptionError
from symplateau.manifold import CenterManifold, InvariantManifold, manifold_of_field
from symplateau.manifold.tape import Tape
from symplateau.model import Problem
from symplateau.plateau.instability import unstable_directions
from symplateau.plateau.shares import Shares
from symplateau.plateau.split import SplitUnit
from symplateau.series.series import Series
from symplateau.symbolic import charts
from symplateau.validation import Array

ACCURACY = 1e-13  # of θ* and the sums over samples; a coefficient that this could cancel is set to zero
MAX_WEIGHTS = 1_000
_BATCH_GAIN = 8  # how much cheaper a product is for each of many samples than alone

_RATES = sp.symbols("dw1 dw2 dv1 dv2", real=True)
_STARS = (charts.w_star, charts.v_star)


def center_manifold(plateau: SplitUnit, order: int = 3, end: int = 1) -> CenterManifold:
    """(w, v, τ) as a graph over (u, z) about ξ_end, and the flow on it, to total degree `order`."""
    order = validation.integer(order, "order")
    end = validation.choice(end, (0, 1), "end")
    plateau.require_one_output("Theorem 2's center manifold")
    validation.within_limit(plateau.problem.size, MAX_WEIGHTS, "weights", "Reduce a smaller network.")
    theta = plateau.theta(end)
    flow, point = _ChartFlow(plateau, theta), plateau.to_xi(theta)
    p, n = len(plateau.w), len(point)
    others, center = list(range(n - p - 1)), list(range(n - p - 1, n))

    # By (3.6) the rows and columns of u and z vanish, and the rest is stable; no gap has to be judged.
    jacobian = np.zeros((n, n))
    jacobian[np.ix_(others, others)] = -plateau.linearization(end)[np.ix_(others, others)]

    names = [*_numbered("w", p), "v", *_numbered("tau", n - 2 * p - 2), *_numbered("u", p), "z"]
    symbols = [sp.Symbol(name) for name in names]
    products = _products(plateau.problem, theta, order)
    return manifold_of_field(
        flow, point, symbols, [symbols[i] for i in center], order, jacobian=jacobian,
        rates=functools.partial(chart_rates, plateau), tolerance=ACCURACY, products=products,
    )  # fmt: skip


def unstable_manifold(plateau: SplitUnit, shares: Shares, order: int) -> InvariantManifold:
    """See `Plateau.unstable_manifold`."""
    problem, theta, order = plateau.problem, plateau.theta(shares), validation.integer(order, "order")
    validation.within_limit(problem.size, MAX_WEIGHTS, "weights", "Reduce a smaller network.")
    rates = unstable_directions(plateau, shares).rates
    if not len(rates):
        raise AssumptionError("There is no unstable direction at these shares, and so no unstable manifold.")
    return manifold_of_field(
        functools.partial(_descent_on_series, problem), theta, sp.symbols(f"theta:{problem.size}"),
        functools.partial(_faster_than, rates.min() / 2), order, jacobian=-problem.hessian(theta),
        rates=functools.partial(_descent, problem), tolerance=ACCURACY,
        products=_products(problem, theta, order),
    )  # fmt: skip


def _faster_than(rate: float, eigenvalue: Any) -> bool:
    return complex(eigenvalue).real > rate


def _descent_on_series(problem: Problem, theta: Series) -> Series:
    return -problem.evaluate(theta, 1).gradient


def _descent(problem: Problem, states: Array) -> Array:
    return -np.array([problem.gradient(theta) for theta in states])


def _products(problem: Problem, theta: Array, order: int) -> float:
    """Roughly how many products of series one gradient takes."""
    network = problem.network
    later_weights = problem.size - math.prod(network.shapes[0])
    per_sample = sum(network.sizes[1:]) * (1 + order / 4) + 3 * later_weights
    samples = problem.work / problem.size if problem.exact else len(problem.samples(theta))
    return samples * per_sample / _BATCH_GAIN


def _numbered(name: str, count: int) -> list[str]:
    return [f"{name}{i}" for i in range(count)]


@functools.cache
def _chart() -> tuple[tuple[Sequence[sp.Symbol], list[sp.Expr]], ...]:
    """θ from ξ, and ξ' from θ and θ', each as symbols and expressions, for one component of the vectors."""
    chart = charts.CENTER
    velocity = [sum(map(sp.Mul, map(row.diff, charts.THETA), _RATES)) for row in chart.forward]
    return (
        ((*charts.XI, *_STARS), [chart.inverse[name] for name in charts.THETA]),
        ((*charts.THETA, *_RATES, *_STARS), velocity),
    )


class _ChartFlow:
    """ξ' on a series ξ = (w, v, τ, u, z) that is tangent to the (u, z) space at an end of the line."""

    def __init__(self, plateau: SplitUnit, theta: Array) -> None:
        problem = plateau.problem
        self.plateau, self.problem = plateau, problem
        w1, w2, (v1,), (v2,) = plateau.coordinates.pair
        w, (v,), self.tau, u, (z,) = plateau.coordinates.places
        # For each component of the vectors: where ξ holds (w, v, u, z), and θ holds (w1, w2, v1, v2).
        self.components = [([w[i], v, u[i], z], [w1[i], w2[i], v1, v2]) for i in range(len(w))]
        self.origin, self.shift = plateau.to_xi(theta), np.zeros(problem.size)
        self.origin[w], self.shift[w1], self.shift[w2] = 0, plateau.w, plateau.w
        # The chart is rational, so a tape of it holds wherever it has no pole.
        self.to_theta, self.velocity = (
            Tape(values, symbols, [sp.S.One] * len(symbols)).on_floats for symbols, values in _chart()
        )

    def __call__(self, xi: Series) -> Series:
        others, star = self.plateau.coordinates.tau, xi.fixed([0, self.plateau.v])
        # The chart is taken about w* = 0, so that its differences w - w* hold no rounding.
        xi = xi.like(np.vstack([self.origin, xi.coefficients[1:]]))
        theta, rates = (xi.like(np.empty_like(xi.coefficients)) for _ in range(2))
        theta.coefficients[:, others] = xi.coefficients[:, self.tau]
        for in_xi, in_theta in self.components:
            theta.coefficients[:, in_theta] = self.to_theta(
                Series.concatenate([xi[in_xi], star])
            ).coefficients
        descent = _descent_on_series(self.problem, theta + self.shift)
        # Only rounding is left below second order, and the chart would magnify it by 1/v*.
        descent.coefficients[: xi.basis.up_to(1)] = 0
        rates.coefficients[:, self.tau] = descent.coefficients[:, others]
        for in_xi, in_theta in self.components:
            arguments = Series.concatenate([theta[in_theta], descent[in_theta], star])
            rates.coefficients[:, in_xi] = self.velocity(arguments).coefficients
        return rates


def chart_rates(plateau: SplitUnit, states: Array) -> Array:
    """ξ' at rows of numbers, by the network's own gradient."""
    jacobian, gradient = plateau.coordinates.jacobian, plateau.problem.gradient
    return np.array([-jacobian(theta, "center") @ gradient(theta) for theta in plateau.to_theta(states)])
