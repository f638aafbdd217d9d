"""The two kinds of field that the solver takes: a tape of expressions, and a function on series."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symplateau.manifold.program import NonlinearTerms, Product, Program, Sum, make_noise
from symplateau.manifold.tape import Tape
from symplateau.series.domains import Domain
from symplateau.series.monomials import Monomials, count_monomials, monomials
from symplateau.series.series import Series
from symplateau.validation import Array


@dataclass(frozen=True)
class TapeField:
    """Expressions about `point`. With a `seed`, their numbers are disturbed by the relative `tolerance`."""

    tape: Tape
    domain: Domain
    point: Array
    discrete: bool
    tolerance: Any = 0
    seed: int | None = None
    # How far the equilibrium moves when the numbers do: by -`response` @ its drift.
    response: Array | None = None
    # Directions in which it is uncertain by more than that, as columns.
    play: Array | None = None

    def program(self, order: int) -> Program:
        noise = None if self.seed is None else make_noise(self.tolerance, self.seed)
        return Program(self.tape.steps, self.tape.outputs, self.domain, self.point, order, noise)

    def nonlinear_terms(self, basis: Monomials, domain: Domain, dtype: Any) -> NonlinearTerms:
        return self.program(basis.order).nonlinear_terms(basis, domain, dtype)

    def work(self, variables: int, order: int) -> float:
        """How many multiplications an expansion takes."""
        products = (
            1 if isinstance(s, Product) else order / 3 for s in self.tape.steps if not isinstance(s, Sum)
        )
        return sum(products) * count_monomials(2 * variables, order)

    def linearize(self, program: Program | None = None) -> tuple[Array, Array]:
        """How far the point is from rest, and the Jacobian of all the outputs. Any `program` serves."""
        program = program or self.program(1)
        drift = program.value[: len(self.point)]
        return drift - self.point if self.discrete else drift, program.jacobian

    def disturbed(self, seed: int) -> tuple[TapeField, Array, Array]:
        """A field that the numbers could equally stand for, and its `linearize`."""
        generator = np.random.default_rng([seed, 1])
        shift = self.point * self.tolerance * generator.standard_normal(len(self.point))
        field = replace(self, point=self.point + shift, seed=seed)
        drift, jacobian = field.linearize()
        if self.response is not None:
            # The response undoes the shift, but no float is the equilibrium itself: sin(π) is not 0.
            field = replace(field, point=field.point - self.response @ drift + shift)
            jacobian = field.linearize()[1]
        if self.play is not None:
            field = replace(
                field, point=field.point + self.play @ generator.standard_normal(self.play.shape[1])
            )
        return field, drift, jacobian


@dataclass(frozen=True)
class SeriesField:
    """A function on series about `point`, in float64. With a `seed`, each of its sums is disturbed."""

    function: Callable[[Series], Series]
    point: Array
    jacobian: Array
    products: float  # of series, in one call
    tolerance: float
    seed: int | None = None

    def nonlinear_terms(self, basis: Monomials, domain: Domain, dtype: Any) -> NonlinearTerms:
        noise = None if self.seed is None else make_noise(self.tolerance, self.seed)

        def terms(state: Array, degree: int) -> Array:
            lower = monomials(basis.variables, degree)
            coefficients = state[: len(lower)].copy()
            coefficients[0] = noise(self.point[None])[0] if noise else self.point
            return self.function(Series(coefficients, lower, noise)).coefficients[lower.of_degree(degree)]

        return terms

    def work(self, variables: int, order: int) -> float:
        return self.products * count_monomials(2 * variables + 1, order)

    def disturbed(self, seed: int) -> tuple[SeriesField, None, Array]:
        return replace(self, seed=seed), None, make_noise(self.tolerance, seed)(self.jacobian[None])[0]


Field = TapeField | SeriesField
