"""The coefficients that decide stability, from the reduced system or its normal form."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symplateau.manifold.identities import Equations, why_a_center
from symplateau.manifold.jordan import Eigenvalues
from symplateau.manifold.normal_style import NormalStyle
from symplateau.manifold.solution import CERTAIN, Reduction, Solution
from symplateau.manifold.terms import Polynomials, shown
from symplateau.manifold.verdict import Case, Stability
from symplateau.series.complexes import conjugate, real_part
from symplateau.series.signs import NEGATIVE, POSITIVE, UNKNOWN, ZERO, Signs

MAX_LENGTH = 2_000  # terms of a coefficient whose sign is still sought
BAUTIN_ORDER = 7  # a quadratic field whose first three Lyapunov coefficients vanish has a center


@dataclass(frozen=True)
class Coefficient:
    """A real number whose sign decides, unless it is zero."""

    value: Any
    error: Any
    unresolved: bool
    name: str  # with a place for its value
    is_odd: bool = True  # in degree, so that a negative one attracts
    factor: Any = 1  # positive; it is shown multiplied by this


class Reader:
    """Reads coefficients and their signs. It computes a normal form only as far as it must."""

    def __init__(self, reduction: Reduction) -> None:
        self.reduction, self.system, self.split, self.order = (
            reduction,
            reduction.system,
            reduction.split,
            reduction.order,
        )
        self.linear, self.domain = reduction.engine.linear, reduction.engine.linear.domain
        self.conditions = getattr(self.split, "conditions", self.system.conditions)
        self._forms: dict[int, Solution] = {}
        self.read: list[sp.Expr] = []  # the exact coefficients whose signs were asked for

    @functools.cached_property
    def is_at_rest(self) -> bool:
        """Whether the linear part moves nothing on the manifold."""
        n, solution = self.linear.dimension, self.reduction.as_graph
        motion = solution.reduced.coefficients[1 : n + 1, :n] - np.eye(n, dtype=self.domain.dtype) * int(
            self.system.discrete
        )
        if self.domain.exact:
            return not any(map(self.domain.size, motion.flat)) or (
                n == 1 and self.eigenvalues.found[0].number == self.system.discrete
            )
        if n == 1:
            return bool(abs(motion[0, 0]) < 1 or not self.system.discrete)
        return bool(np.all(abs(motion) <= 3 * solution.changes[1 : n + 1, solution.size :][:, :n]))

    @functools.cached_property
    def eigenvalues(self) -> Eigenvalues:
        return Eigenvalues(self.reduction)

    def normal_form(self, order: int) -> Solution:
        if order not in self._forms:
            style = functools.partial(NormalStyle, eigenvalues=self.eigenvalues, parameters=False)
            self._forms[order] = Solution(self.reduction, self.eigenvalues.engine, order, style)
        return self._forms[order]

    def to_sympy(self, element: Any) -> sp.Expr:
        """Of a real element, which the normal form may have computed in a wider domain."""
        domain = self.eigenvalues.engine.linear.domain if self._forms else self.domain
        return domain.to_sympy(element)

    def signs(self, value: Any, error: Any = 0, unresolved: bool = False) -> Signs:
        if self.domain.exact:
            if self.domain.length(value) > MAX_LENGTH:
                sign = value.field.evident_sign(value)
                return frozenset({sign}) if sign else UNKNOWN
            self.read.append(self.to_sympy(value))
            return self.conditions.signs(self.read[-1])
        if abs(value) <= error:
            return UNKNOWN if unresolved else ZERO
        return UNKNOWN if abs(value) < CERTAIN * error else POSITIVE if value > 0 else NEGATIVE

    def along_a_line(self) -> Iterator[Coefficient]:
        solution = self.reduction.as_graph
        for degree in range(2, self.order + 1):
            name = f"the leading coefficient of the reduced system, {{}} at degree {degree},"
            yield coefficient(
                solution, (solution.basis.of_degree(degree).start, solution.size), name, bool(degree % 2)
            )

    def growth(self, order: int) -> Iterator[Coefficient]:
        """One pair, or a multiplier -1, takes s to s g(|s|²): the terms of Re g, or for a map of |g|²/2."""
        (eigenvalue,), discrete = self.eigenvalues.found, self.system.discrete
        for k in range(1, (order + 1) // 2):
            if discrete and eigenvalue.is_pair:
                self._require_no_resonance(2 * k + 2)
            solution = self.normal_form(3 if k == 1 else order)
            rows = [solution.basis.of_degree(2 * j + 1).start + j * eigenvalue.is_pair for j in range(k + 1)]
            terms, errors = solution.values[rows, solution.size], solution.changes[rows, solution.size]
            value, error = terms[k], errors[k]
            if discrete:
                value = sum(
                    a * conjugate(b) for a, b in zip(terms, terms[::-1], strict=True)
                ) * solution.domain.inverse(2)
                error = 0 if self.domain.exact else errors @ abs(terms[::-1])
            norm = solution.style.coordinates[0].norm  # type: ignore[attr-defined]
            for _ in range(k):
                value = value * solution.domain.inverse(norm) if self.domain.exact else value
            name, factor = (
                f"the leading coefficient of the normal form, {{}} at degree {2 * k + 1},",
                sp.S.One,
            )
            if eigenvalue.is_pair:
                name = "the first Lyapunov coefficient, {}," if k == 1 else f"Lyapunov coefficient number {k}"
                frequency = (
                    solution.domain.to_sympy(eigenvalue.element - real_part(eigenvalue.element)) / sp.I
                )
                factor = factor if discrete else 1 / frequency
            yield Coefficient(
                real_part(value), error, solution.unresolved[rows[k], solution.size], name, True, factor
            )

    def _require_no_resonance(self, highest: int) -> None:
        (eigenvalue,), power = self.eigenvalues.found, 1
        for degree in range(1, highest + 1):
            power = power * eigenvalue.element
            if degree > 2 and 0 in self.signs_of_gap(1 - real_part(power)):
                raise Resonance(f"the rotation may be a resonance of order {degree}")

    def signs_of_gap(self, value: Any) -> Signs:
        if self.domain.exact:
            return self.conditions.signs(self.eigenvalues.engine.linear.domain.to_sympy(value))
        return ZERO if abs(value) <= self.reduction.engine.field.tolerance ** (2 / 3) else POSITIVE

    @functools.cached_property
    def lyapunov(self) -> sp.Expr | None:
        if (
            self.linear.dimension != 2
            or not self.split.is_center
            or self.is_at_rest
            or not self.eigenvalues.found[0].is_pair
        ):
            return None
        try:
            first = next(self.growth(min(self.order, 3)), None)
        except Resonance:
            return None
        if first is None:
            return None
        is_zero = not self.domain.exact and self.signs(first.value, first.error, first.unresolved) == ZERO
        return sp.S.Zero if is_zero else shown(self.to_sympy(first.value) * first.factor, self.reduction)

    @functools.cached_property
    def equations(self) -> Equations | None:
        return Equations.of(self.system)

    def neutral(self) -> Case | None:
        """If all that was computed vanishes: whether the equations show that every order does."""
        n, equations = self.linear.dimension, self.equations
        if equations is None:
            return None
        if self.is_at_rest:
            return (
                Case(Stability.NEUTRAL, "the manifold consists of equilibria")
                if equations.has_equilibria(n)
                else None
            )
        if equations.is_linear():
            return Case(Stability.NEUTRAL, "the system is linear")
        if n == 1 and equations.twice().has_equilibria(1):
            return Case(Stability.NEUTRAL, "every point of the manifold has period 2")
        if n != 2 or self.system.discrete:
            return None
        solution, symbols, over = self.reduction.as_graph, self.system.symbols, self.linear.center[:2]
        writer, graph = Polynomials([symbols[i] - equations.at[symbols[i]] for i in over]), {}
        rows = np.flatnonzero(~solution.basis.exponents[:, 2:].any(axis=1))
        for i in self.linear.others:
            terms = {
                tuple(solution.basis.exponents[r, :2].tolist()): self.domain.to_sympy(solution.values[r, i])
                for r in rows
                if solution.values[r, i]
            }
            graph[i] = writer.expression(terms, equations.at[symbols[i]])
        if (planar := equations.on_plane(over, graph)) is None:
            return None
        x, y = (symbols[i] for i in over)
        reason = why_a_center(planar[0], planar[1], x, y)
        quadratic = all(rate.is_polynomial(x, y) and sp.total_degree(rate, x, y) <= 2 for rate in planar)
        if (
            not reason
            and self.eigenvalues.found[0].is_pair
            and quadratic
            and self.domain.exact
            and all(self.signs(c.value) == ZERO for c in self.growth(BAUTIN_ORDER))
        ):
            reason = "the field is quadratic and three Lyapunov coefficients vanish (Bautin)"
        return Case(Stability.NEUTRAL, f"it is a true center, since {reason}") if reason else None


class Resonance(Exception):
    """The terms that a resonance adds could outweigh the next Lyapunov coefficient."""


def coefficient(solution: Solution, index: tuple[int, int], name: str, is_odd: bool = True) -> Coefficient:
    return Coefficient(
        solution.values[index], solution.changes[index], solution.unresolved[index], name, is_odd
    )
