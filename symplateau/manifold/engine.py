"""Solve the invariance equation, one degree at a time, in any domain.

With y = h(x), and f and g the field's center and other components, invariance is Dh f = g for a flow and
h(f) = g for a map. The terms of degree k obey a linear equation, M h_k - B h_k = what the lower ones leave
over, where M carries a polynomial along the linear center dynamics.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.errors import LimitError
from symplateau.manifold.linear import LinearPart
from symplateau.manifold.tape import Field
from symplateau.progress import progress_bar
from symplateau.series.domains import Domain
from symplateau.series.monomials import count_monomials, monomials
from symplateau.series.series import Series
from symplateau.validation import MAX_DENSE, Array, within_limit

MAX_ORDER = 200
SPARE_ORDERS = 2  # the residual and the error estimate look this far past the order
MAX_PAIRS = 10_000_000  # of monomials in one product: 240 MB of tables
MAX_WORK = 3e8  # estimated microseconds: some minutes
ADVICE = "Lower `order`, or use fewer parameters."

Noise = Callable[[Array], Array]


@dataclass(frozen=True)
class Expansion:
    """h and the reduced field, as displacements from the equilibrium."""

    graph: Series
    reduced: Series


def linearize(field: Field, point: Array, noise: Noise | None = None) -> tuple[Array, Array]:
    """The field's value and its Jacobian."""
    state = np.vstack([noise(point[None]) if noise else point, np.eye(len(point), dtype=point.dtype)])
    with np.errstate(all="ignore"):
        image = field(Series(state, monomials(len(point), 1), noise)).coefficients
    return image[0], image[1:].T


def make_noise(size: Any, seed: int = 0) -> Noise:
    """A disturbance of this relative size, drawn anew for each series of each array."""
    generator = np.random.default_rng(seed)
    return lambda terms: terms + terms * size * generator.standard_normal(terms.shape[1:])


def refuse_large_tables(variables: int, order: int, discrete: bool) -> None:
    within_limit(
        count_monomials(2 * variables, order), MAX_PAIRS, f"pairs of monomials at order {order}", ADVICE
    )
    side = count_monomials(variables if discrete else variables - 1, order)
    within_limit(side, MAX_DENSE, f"monomials in one matrix at order {order}", ADVICE)


def carry(series: Series, reduced: Series, discrete: bool, domain: Domain, lowest: int = 0) -> Array:
    """Coefficients, from degree `lowest` on, of the rate or next value of a vector of series."""
    start = series.basis.up_to(lowest - 1)
    if discrete:
        return domain.matmul(reduced.powers()[start:], series.coefficients)
    terms = (reduced[j : j + 1].product(series.derivative(j), lowest) for j in range(len(reduced)))
    return functools.reduce(np.add, (term.coefficients[start:] for term in terms))


def linear_operator(slow: Array, degree: int, discrete: bool) -> Array:
    """The matrix of `carry` on the monomials of one degree, for the linear system `slow`."""
    basis = monomials(len(slow), degree)
    part, lower = basis.of_degree(degree), basis.of_degree(degree - 1)
    if discrete:
        linear = np.zeros((len(basis), len(slow)), slow.dtype)
        linear[basis.of_degree(1)] = slow.T
        return Series(linear, basis).powers()[part, part]
    matrix = np.zeros((part.stop - part.start,) * 2, slow.dtype)
    raised = basis.raised[lower] - part.start
    for j, k in zip(*np.nonzero(slow), strict=True):
        matrix[raised[:, k], raised[:, j]] += (basis.exponents[lower, j] + 1).astype(slow.dtype) * slow[j, k]
    return matrix


@dataclass(frozen=True)
class Engine:
    field: Field
    point: Array
    linear: LinearPart
    discrete: bool
    products: float  # series products in one evaluation of the field, for the estimate of the work

    def expand(self, order: int, noise: Noise | None = None, known: Expansion | None = None) -> Expansion:
        """The manifold to `order`, going on from what is `known`."""
        linear, domain = self.linear, self.linear.domain
        self.refuse_if_too_large(order)
        basis = monomials(len(linear.center), order)
        graph: Array = np.zeros((len(basis), len(linear.others)), domain.dtype)
        reduced: Array = np.zeros((len(basis), len(linear.center)), domain.dtype)
        graph[basis.of_degree(1)], reduced[basis.of_degree(1)] = linear.slope.T, linear.slow.T
        first = 2 if domain.exact else 1  # degree 1 is then a Newton step on the slope
        if known:
            first, count = known.graph.basis.order + 1, len(known.graph.basis)
            graph[:count], reduced[:count] = known.graph.coefficients, known.reduced.coefficients
        with progress_bar(order + 1 - first, "center manifold") as bar, np.errstate(all="ignore"):
            for degree in range(first, order + 1):
                part = basis.of_degree(degree)
                rates, defect = self.defect(graph, degree, degree, noise)
                self._require_finite(np.hstack([rates, defect]), degree)
                if defect.any():
                    operator = linear_operator(linear.slow, degree, self.discrete)
                    step = linear.solve(operator, -defect, basis.exponents[part])
                    self._require_finite(step, degree)
                    graph[part] += step
                    rates = rates + domain.matmul(step, linear.coupling.T)
                reduced[part] = rates
                if degree < order:
                    self.refuse_if_too_large(order, domain.weight(graph[part]))
                bar.update()
        return Expansion(Series(graph, basis), Series(reduced, basis))

    def defect(
        self, graph: Array, lowest: int, highest: int, noise: Noise | None = None
    ) -> tuple[Array, Array]:
        """On a graph, the terms of these degrees of f, and of Dh f - g or h(f) - g."""
        linear = self.linear
        basis = monomials(len(linear.center), highest)
        known = min(len(graph), len(basis))
        state = np.zeros((len(basis), len(self.point)), graph.dtype)
        state[:known, linear.others] = graph[:known]
        state[range(1, len(linear.center) + 1), linear.center] = 1
        height = Series(state[:, linear.others], basis)
        state[0] = noise(self.point[None])[0] if noise else self.point
        image = self.field(Series(state, basis, noise)).coefficients.copy()
        image[0] = 0
        start = basis.up_to(lowest - 1)
        rates, defect = image[:, linear.center], -image[start:, linear.others]
        if linear.others:
            defect += carry(height, Series(rates, basis), self.discrete, linear.domain, lowest)
        return rates[start:], defect

    def _require_finite(self, coefficients: Array, degree: int) -> None:
        if coefficients.dtype != object and not np.isfinite(coefficients).all():
            raise LimitError(
                f"The terms of order {degree} are not finite in float64. Lower `order`, or pass `digits`."
            )

    def refuse_if_too_large(self, order: int, weight: float = 1.0) -> None:
        """Raise if the job is too long: at once, or when the coefficients have grown enough to show it."""
        center, others = len(self.linear.center), len(self.linear.others)
        count, top = count_monomials(center, order), count_monomials(center - 1, order)
        refuse_large_tables(center, order, self.discrete)
        products = self.products + (count / order if self.discrete else center * others / order)
        work = count_monomials(2 * center + 1, order) * products
        if others and self.linear.slow.any():
            work += top**2.5 * others * order / (3 * center) / 10
        seconds = work * self.linear.domain.cost * weight / 1e6
        advice = ADVICE + (
            " Float coefficients are much cheaper." if self.linear.domain.dtype is object else ""
        )
        within_limit(seconds, MAX_WORK / 1e6, f"seconds or so to finish order {order}", advice)
