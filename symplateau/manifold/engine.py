"""The solver of the invariance equation: any modes, any style, flows and maps, in any domain.

The manifold is the image of a series W(s), on which s follows R(s). Invariance is DW R = F(W) for a flow,
and W(R) = F(W) for a map. The terms of degree k obey M W_k + W_1 R_k - A W_k = E_k, where E_k is what lower
degrees leave over, and M carries a polynomial along the linear part of R. Across the modes' subspace this
fixes W_k. Along it, there are twice as many unknowns as equations, and the style chooses.

References
----------
Haro, Canadell, Figueras, Luque and Mondelo, The Parameterization Method for Invariant Manifolds.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symplateau.errors import LimitError
from symplateau.manifold.fields import Field
from symplateau.manifold.linear import LinearPart
from symplateau.manifold.program import make_noise
from symplateau.manifold.resonance import Resonances
from symplateau.manifold.transport import FlowTransport, MapTransport
from symplateau.progress import progress_bar
from symplateau.series.monomials import Monomials, count_monomials, monomials
from symplateau.series.series import Series
from symplateau.validation import MAX_DENSE, Array, within_limit

MAX_ORDER = 200
SPARE_ORDERS = 2  # the residual and the radius look this far past the order
MAX_PAIRS = 10_000_000  # of monomials in one product: 240 MB of tables
MAX_SECONDS = 300  # estimated
BRIEF = 0.1  # estimated seconds; a shorter job needs no progress bar and no second estimate
ROUNDING_SHARE = 0.01  # of the tolerance, by which a disturbed run also disturbs its own results
ADVICE = "Lower `order`, or use fewer parameters."


@dataclass(frozen=True)
class Expansion:
    """W and R as displacements from the equilibrium, and the resonances that left a term of W free."""

    embedding: Series
    reduced: Series
    resonances: tuple[str, ...] = ()


class Graph:
    """The style in which the coordinates are some of the variables, so that W_k has no part along them.

    A style has `tangent`, the coordinates' directions in those variables, and `slow`, the linear part of R.
    """

    oscillates = False  # whether its coordinates are complex

    def __init__(self, linear: LinearPart) -> None:
        self.linear, self.domain, self.slow = linear, linear.domain, linear.slow
        self.is_coupled = linear.coupling.any()
        self.tangent: Array = np.eye(len(linear.center), dtype=linear.slope.dtype)

    def along(self, operator: Array, known: Array, height: Array, exponents: Array) -> tuple[Any, Array]:
        """The chosen variables' terms X of W_k, and R_k, given E_k and the terms H across the subspace."""
        rates = known[:, self.linear.center]
        if self.is_coupled:
            rates = rates + self.domain.matmul(height, self.linear.coupling.T)
        return None, rates


class Chart(Graph):
    """The style in which the coordinates are functions of the variables: further `outputs` of the field."""

    def __init__(self, linear: LinearPart, outputs: list[int], gradients: Array) -> None:
        super().__init__(linear)
        self.outputs, self.gradients, domain = outputs, gradients, linear.domain
        self.inverse = domain.matmul(gradients, linear.embedded(self.tangent, domain))
        self.tangent = domain.solve(self.inverse, self.tangent)
        self.slow = domain.matmul(self.inverse, domain.matmul(linear.slow, self.tangent))

    def along(self, operator: Array, known: Array, height: Array, exponents: Array) -> tuple[Any, Array]:
        matmul, linear = self.domain.matmul, self.linear
        offset = known[:, self.outputs] + matmul(height, self.gradients[:, linear.others].T)
        terms = -matmul(offset, self.tangent.T)
        rates = super().along(operator, known, height, exponents)[1]
        return terms, matmul(rates - matmul(operator, terms) + matmul(terms, linear.slow.T), self.inverse.T)


@dataclass(frozen=True)
class Engine:
    """A field at its equilibrium, with the modes chosen. Only some choices of modes `may_resonate`."""

    field: Field
    linear: LinearPart
    discrete: bool
    may_resonate: bool = False

    def with_jacobian(self, jacobian: Array) -> Engine:
        """With the subspace corrected for this Jacobian, which must be near the present one."""
        engine = replace(self, linear=replace(self.linear, jacobian=jacobian[: jacobian.shape[1]]))
        for _ in range(1 if self.linear.domain.exact else 2):
            solver = Resonances(engine.linear, self.discrete, self.field.tolerance, self.may_resonate)
            exponents = np.eye(len(self.linear.center), dtype=int)
            linear = engine.linear.refined(lambda m, right, sizes: solver.solve(m, right, sizes, exponents))  # noqa: B023
            engine = replace(engine, linear=linear)
        return engine

    def disturbed(self, seed: int) -> Engine:
        """An engine for numbers that differ from these by their tolerance."""
        field, _, jacobian = self.field.disturbed(seed)
        return replace(self, field=field).with_jacobian(jacobian)

    def expand(self, order: int, style: Graph, given: Array | None = None) -> Expansion:
        """Solve to `order`. If W is `given`, keep it, and return its residual across the subspace as W."""
        linear, domain, dtype = self.linear, style.domain, style.tangent.dtype
        center, others, size = np.array(linear.center), np.array(linear.others, int), len(linear.jacobian)
        if domain is not linear.domain:
            linear = replace(linear, domain=domain)
        seconds = self.refuse_if_too_large(order, style)
        basis = monomials(len(style.slow), order)
        state, reduced = np.zeros((len(basis), size), dtype), np.zeros((len(basis), len(style.slow)), dtype)
        first, residual = basis.of_degree(1), np.zeros_like(state)
        state[first], reduced[first] = linear.embedded(style.tangent, domain).T, style.slow.T
        field = self.field.nonlinear_terms(basis, domain, dtype)
        plain = type(style) is Graph
        moved = others if plain else np.concatenate([others, center[: linear.dimension]])
        transport = (MapTransport if self.discrete else FlowTransport)(basis, state, reduced, moved, domain)
        solver = Resonances(linear, self.discrete, self.field.tolerance, self.may_resonate)
        seed, tilted, sizes = self.field.seed, linear.slope.any(), _sizes(linear, style, basis)
        noise = None if seed is None else make_noise(self.field.tolerance * ROUNDING_SHARE, seed)
        degrees = range(2, order + 1)
        with np.errstate(all="ignore"):
            for degree in degrees if seconds < BRIEF else _with_bar(degrees):
                part = basis.of_degree(degree)
                known, exponents = field(state, degree), basis.exponents[part]
                known[:, moved] -= transport.carried(degree)
                known = noise(known[None])[0] if noise else known
                _require_finite(known, degree)
                height = known[:, others]
                if tilted:
                    height = height - domain.matmul(known[:, center], linear.slope.T)
                idle = (
                    plain and given is None and not np.count_nonzero(height)
                )  # as at every other degree, by symmetry
                operator: Any = None if idle else transport.operator(degree)
                if given is not None:
                    terms = given[part] if part.start < len(given) else state[part]
                    right, height = height, terms[:, others] - domain.matmul(terms[:, center], linear.slope.T)
                    change = domain.matmul(operator, height) - domain.matmul(height, linear.fast.T)
                    residual[part, others] = change - right
                elif not idle and np.count_nonzero(height):
                    height = solver.solve(operator, height, sizes[part], exponents, known)
                    _require_finite(height, degree)
                along, reduced[part] = style.along(operator, known, height, exponents)
                if along is not None:
                    state[part, center] = along
                    height = height + domain.matmul(along, linear.slope.T) if tilted else height
                state[part, others] = height
                if degree < order and (seconds >= BRIEF or domain.cost > 1):
                    self.refuse_if_too_large(order, style, domain.weight(state[part]))
        embedding = Series(state if given is None else residual, basis)
        return Expansion(embedding, Series(reduced, basis), tuple(solver.found))

    def refuse_if_too_large(self, order: int, style: Graph, weight: float = 1.0) -> float:
        """The estimated seconds. Raises if they are too many: at once, or when swelling terms show it."""
        variables, others, domain = len(style.slow), len(self.linear.others), style.domain
        refuse_large_tables(variables, order, self.discrete)
        count, top = count_monomials(variables, order), count_monomials(variables - 1, order)
        products = count / order if self.discrete else variables * others
        work = self.field.work(variables, order) + count_monomials(2 * variables, order) * products
        if others and style.slow.any():
            work += top**2.5 * others * order / (3 * variables) / 10
        seconds = work * domain.cost * weight / 1e6
        advice = ADVICE + (" Float coefficients are much cheaper." if domain.dtype is object else "")
        within_limit(seconds, MAX_SECONDS, f"seconds or so to finish order {order}", advice)
        return seconds


def refuse_large_tables(variables: int, order: int, discrete: bool) -> None:
    pairs = count_monomials(2 * variables, order)
    within_limit(pairs, MAX_PAIRS, f"pairs of monomials at order {order}", ADVICE)
    side = count_monomials(variables if discrete else variables - 1, order)
    within_limit(side, MAX_DENSE, f"monomials in one matrix at order {order}", ADVICE)


def _with_bar(degrees: range) -> Any:
    with progress_bar(len(degrees), "invariant manifold") as bar:
        for degree in degrees:
            yield degree
            bar.update()


def _require_finite(coefficients: Array, degree: int) -> None:
    if coefficients.dtype != object and not np.isfinite(coefficients).all():
        raise LimitError(
            f"The terms of order {degree} are not finite in float64. Lower `order`, or pass `digits`."
        )


def _sizes(linear: LinearPart, style: Graph, basis: Monomials) -> Array:
    """The natural size of each monomial, up to a factor for each degree. Only float64 needs them."""
    if linear.domain.dtype is not float:
        return np.ones(len(basis))
    logs = -np.log2((abs(style.tangent) / linear.units[linear.center, None]).max(axis=0))
    return np.exp2(basis.exponents @ (logs - logs.mean()).round())
