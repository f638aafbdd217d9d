"""What no finite order can show, read off the equations: manifolds of equilibria, true centers and gradients.

Each test is an identity that SymPy confirms. A test that fails shows nothing.
"""

import copy
import itertools
from collections.abc import Sequence

import sympy as sp

from symplateau.manifold.system import System
from symplateau.series.signs import guarded, is_long, is_zero

MAX_VARIABLES = 30  # elimination by hand, in effect


class Equations:
    """The field less the identity if it is a map, in exact numbers and at the critical parameters."""

    def __init__(self, system: System) -> None:
        system, n = system.with_exact_numbers()[0], system.size
        point = system.point
        critical = dict(zip(system.symbols[n:], point[n:], strict=True))
        self.variables, self.at = (
            system.symbols[:n],
            dict(zip(system.symbols[:n], point, strict=False)),
        )
        self.rates = [
            f.xreplace(critical) - x * int(system.discrete)
            for x, f in zip(self.variables, system.field, strict=False)
        ]

    @staticmethod
    def of(system: System) -> "Equations | None":
        """None if there are no equations, or too many to manipulate."""
        usable = system.field and system.size <= MAX_VARIABLES and not any(map(is_long, system.field))
        # A substitution would reach the variable inside a CRootOf.
        return (
            Equations(system)
            if usable and not sp.Tuple(*system.field, *system.point).has(sp.CRootOf)
            else None
        )

    def _is_zero_there(self, expression: sp.Expr) -> bool | None:
        value = expression.xreplace(self.at)
        return None if value.has(sp.nan, sp.zoo) else is_zero(value)

    def has_equilibria(self, dimension: int) -> bool:
        """Whether a manifold of equilibria of this dimension passes through the point."""
        codimension = len(self.variables) - dimension
        if not all(map(self._is_zero_there, self.rates)):
            return False
        # With that many conservation laws, the equilibria are the zeros of the other, independent, rates.
        terms = [sp.expand(rate).as_coefficients_dict(*self.variables) for rate in self.rates]
        keys = list(set().union(*terms))
        if (
            sp.Matrix([[row.get(key, 0) for key in keys] for row in terms]).rank(lambda x: is_zero(x) is True)
            <= codimension
        ):
            return True
        rates = self.rates
        for remaining in range(codimension, 0, -1):
            factors = [factor for rate in rates for factor in self._vanishing_factors(rate)]
            if remaining == 1:
                return any(
                    all(self._is_zero_there(guarded(sp.cancel, r / f)) is not None for r in rates)
                    for f in factors
                )
            solution = next((found for factor in factors if (found := self._solve(factor))), None)
            if solution is None or any(is_long(rate) for rate in rates):
                return False
            rates = [sp.together(rate.xreplace(solution)) for rate in rates]
        return False

    def _vanishing_factors(self, rate: sp.Expr) -> list[sp.Expr]:
        """The rate's factor that vanishes at the point, if the rate's gradient there does not."""
        if not any(self._is_zero_there(rate.diff(x)) is False for x in self.variables):
            return []
        return [
            factor for factor in sp.Mul.make_args(guarded(sp.factor, rate)) if self._is_zero_there(factor)
        ]

    def _solve(self, factor: sp.Expr) -> dict[sp.Symbol, sp.Expr]:
        for x in self.variables:
            slope = factor.diff(x)
            if not slope.has(x) and self._is_zero_there(slope) is False:
                return {x: -factor.xreplace({x: 0}) / slope}
        return {}

    def twice(self) -> "Equations":
        """Those of a map's second iterate."""
        image = {x: x + change for x, change in zip(self.variables, self.rates, strict=True)}
        other = copy.copy(self)
        other.rates = [value.xreplace(image) - x for x, value in image.items()]
        return other

    def is_linear(self) -> bool:
        return not any(rate.diff(x).has(*self.variables) for rate in self.rates for x in self.variables)

    def is_gradient(self) -> bool:
        pairs = itertools.combinations(zip(self.variables, self.rates, strict=True), 2)
        return all(is_zero(f.diff(y) - g.diff(x)) for (x, f), (y, g) in pairs)

    def on_plane(self, over: Sequence[int], graph: dict[int, sp.Expr]) -> list[sp.Expr] | None:
        """The exact rates of two variables about the point, if they stand alone or the graph is invariant."""
        x, y = (self.variables[i] for i in over)
        heights = {self.variables[i]: height for i, height in graph.items()}
        f, g = (self.rates[i].xreplace(heights) for i in over)
        if heights and any(self.rates[i].has(*heights) for i in over):
            for i, height in graph.items():
                if not is_zero(height.diff(x) * f + height.diff(y) * g - self.rates[i].xreplace(heights)):
                    return None
        return [rate.xreplace({x: x + self.at[x], y: y + self.at[y]}) for rate in (f, g)]


def why_a_center(f: sp.Expr, g: sp.Expr, x: sp.Symbol, y: sp.Symbol) -> str | None:
    """Why the orbits of x' = f, y' = g near 0 are closed, given that they all turn about it."""
    origin = {x: sp.S.Zero, y: sp.S.Zero}
    if not all(is_zero(rate.xreplace(origin)) for rate in (f, g)):
        return None
    divergence = f.diff(x) + g.diff(y)
    if is_zero(divergence):
        return "the flow preserves area"
    for mirror in ([[1, 0], [0, -1]], [[-1, 0], [0, 1]], [[0, 1], [1, 0]], [[0, -1], [-1, 0]]):
        matrix = sp.Matrix(mirror)
        image = dict(zip((x, y), matrix * sp.Matrix([x, y]), strict=True))
        if all(map(is_zero, sp.Matrix([f, g]).xreplace(image) + matrix * sp.Matrix([f, g]))):
            return "a reflection reverses the flow"
    # An integrating factor that is a product of powers of the rates' own factors, as for Lotka and Volterra.
    bases = {
        factor.as_base_exp()[0] for rate in (f, g) for factor in sp.Mul.make_args(guarded(sp.factor, rate))
    }
    factors = [base for base in bases if base.has(x, y) and is_zero(base.xreplace(origin)) is False]
    powers = [sp.Dummy() for _ in factors]
    total = divergence + sum(
        k * (h.diff(x) * f + h.diff(y) * g) / h for k, h in zip(powers, factors, strict=True)
    )
    terms = sp.expand(sp.together(total).as_numer_denom()[0]).as_coefficients_dict(x, y)
    if factors and not total.has(sp.exp) and sp.linsolve(list(terms.values()), powers):
        return "the flow has a first integral"
    return None
