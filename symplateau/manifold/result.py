"""A computed center manifold, and what can be asked of it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symplateau.errors import InputError
from symplateau.manifold.divergence import appears_to_diverge
from symplateau.manifold.engine import SPARE_ORDERS, Engine, Expansion, make_noise
from symplateau.manifold.numerics import Numerics
from symplateau.manifold.stability import Reading, Stability, read_stability
from symplateau.series.monomials import Monomials, monomials
from symplateau.validation import Array, integer, positive, vectors

Equations = dict[sp.Symbol, sp.Expr]
MAX_SHOWN = 400  # terms in a printed summary


class CenterManifold:
    """A center manifold to total degree `order` about `at`. `center_manifold` makes one.

    `graph` gives the other variables on it, and `reduced` the rates, or next values, of the variables `over`.
    Numerical methods take batches: coordinates end in an axis of `over` then `parameters`, and states in one
    of `variables` then `parameters`.
    """

    def __init__(
        self,
        engine: Engine,
        variables: Sequence[sp.Symbol],
        parameters: Sequence[sp.Symbol],
        order: int,
        true_field: Callable[[Array], Array],
        tolerance: Any = 0,
        as_floats: bool = False,
    ) -> None:
        self._engine, self._true_field, self._as_floats = engine, true_field, as_floats
        self.variables, self.parameters = tuple(variables), tuple(parameters)
        self.order, self.discrete = order, engine.discrete
        symbols = self.variables + self.parameters
        self.at: Equations = dict(zip(symbols, map(self._number, engine.point), strict=True))
        self._coordinates = tuple(symbols[i] for i in engine.linear.center)
        self.over = self._coordinates[: len(self._coordinates) - len(self.parameters)]
        self._others = tuple(symbols[i] for i in engine.linear.others)
        self._expansions = [engine.expand(order)]
        if not engine.linear.domain.exact:
            # A second run, with every sum disturbed, shows which coefficients are only rounding.
            self._expansions.append(engine.expand(order, make_noise(tolerance)))
            self._expansions[0] = _without_rounding(*self._expansions)

    def _number(self, element: Any) -> sp.Expr:
        value = self._engine.linear.domain.to_sympy(element) if element else sp.S.Zero
        return value.evalf() if self._as_floats else value

    def _polynomials(self, names: Sequence[sp.Symbol], coefficients: Array, basis: Monomials) -> Equations:
        """Columns of coefficients, which end with the last monomial of `basis`, as expressions."""
        shifts = [x - self.at[x] for x in self._coordinates]
        exponents = basis.exponents[len(basis) - len(coefficients) :].tolist()
        terms: list[list[sp.Expr]] = [[] for _ in names]
        for powers, row in zip(exponents, coefficients[:, : len(names)], strict=True):
            if row.any():
                monomial = sp.Mul(*(x**k for x, k in zip(shifts, powers, strict=True) if k))
                for j in np.flatnonzero(row):
                    terms[j].append(_times(self._number(row[j]), monomial))
        return {name: sp.Add(*parts) for name, parts in zip(names, terms, strict=True)}

    @functools.cached_property
    def graph(self) -> Equations:
        """Each other variable, on the manifold."""
        series = self._expansions[0].graph
        heights = self._polynomials(self._others, series.coefficients, series.basis)
        return {y: self.at[y] + height for y, height in heights.items()}

    @functools.cached_property
    def reduced(self) -> Equations:
        """The rate, or for a map the next value, of each center variable on the manifold."""
        series = self._expansions[0].reduced
        changes = self._polynomials(self.over, series.coefficients, series.basis)
        return {x: self.at[x] + change if self.discrete else change for x, change in changes.items()}

    def coefficients(self, variable: sp.Symbol) -> dict[tuple[int, ...], sp.Expr]:
        """The nonzero terms of `graph[variable]` or `reduced[variable]`, but for the constant.

        A key holds the powers of the displacements from `at`, in the order of `over`, then `parameters`.
        """
        if variable not in self.variables:
            raise InputError(f"`variable` must be one of the symbols {self.variables}, not {variable!r}.")
        expansion = self._expansions[0]
        series, names = (
            (expansion.reduced, self.over) if variable in self.over else (expansion.graph, self._others)
        )
        column = series.coefficients[:, names.index(variable)]
        terms = {
            tuple(series.basis.exponents[i].tolist()): self._number(column[i]) for i in np.flatnonzero(column)
        }
        return {powers: value for powers, value in terms.items() if not value.is_zero}

    @functools.cached_property
    def residual(self) -> Equations:
        """The invariance residual Dh·f - g, or h(f) - g for a map, to two degrees past `order`.

        Its terms up to `order` are computed too: they vanish, or for floats are of the size of rounding.
        """
        top = self.order + SPARE_ORDERS
        self._engine.refuse_if_too_large(top)
        defect = self._engine.defect(self._expansions[0].graph.coefficients, 1, top)[1]
        return self._polynomials(self._others, defect, monomials(len(self._coordinates), top))

    @functools.cached_property
    def _reading(self) -> Reading:
        return read_stability(self._engine, self._expansions, len(self.over))

    @property
    def stability(self) -> Stability:
        """Of the equilibrium, at the parameters' values in `at`. "stable" means asymptotically stable."""
        return self._reading.verdict

    @property
    def stability_reason(self) -> str:
        """What `stability` rests on, or what keeps it undetermined."""
        return self._reading.reason

    @property
    def lyapunov_coefficient(self) -> sp.Expr | None:
        """The first Lyapunov coefficient of a Hopf or Neimark-Sacker point, from order 3; otherwise None.

        Write the state as s q + conj(s q) + ..., where the eigenvector q has Euclidean length 1 over all
        the variables. It is Re(c)/ω in the normal form s' = iωs + c s|s|², and for a map Re(c) in
        s → e^(iθ) s (1 + c|s|²).
        """
        value = self._reading.lyapunov_coefficient
        return value.evalf() if self._as_floats and value is not None else value

    @functools.cached_property
    def appears_divergent(self) -> bool:
        """Whether the graph's terms grow like a factorial. It takes four nonlinear degrees to tell."""
        series, domain = self._expansions[0].graph, self._engine.linear.domain
        sizes = []
        for degree in range(self.order + 1):
            part = series.coefficients[series.basis.of_degree(degree)]
            sizes.append(max(map(domain.log_magnitude, part[part.astype(bool)]), default=-math.inf))
        return appears_to_diverge(sizes)

    @functools.cached_property
    def _numerics(self) -> Numerics:
        return Numerics(self._engine, self._expansions[0], self._true_field)

    def _displacements(self, coordinates: Any) -> tuple[Array, tuple[int, ...]]:
        points = vectors(coordinates, len(self._coordinates), "coordinates")
        rows = points.reshape(-1, points.shape[-1])
        return rows - self._numerics.point[self._numerics.center], points.shape[:-1]

    def lift(self, coordinates: Any) -> Array:
        """The states on the manifold over these coordinates."""
        x, batch = self._displacements(coordinates)
        return (self._numerics.point + self._numerics.lift(x)).reshape(*batch, -1)

    def reduced_field(self, coordinates: Any) -> Array:
        """`reduced` at these coordinates, in their shape: parameters are included, and do not move."""
        x, batch = self._displacements(coordinates)
        origin = self._numerics.point[self._numerics.center] * self.discrete
        return (origin + self._numerics.reduced_field(x)).reshape(*batch, -1)

    def radius(self, tolerance: float = 1e-6, seed: int = 0) -> float:
        """Estimate the distance from `at` within which `graph` and `reduced` err by at most `tolerance`.

        The distance is Euclidean, in the coordinates. It is probed along the axes and random directions.
        """
        return self._numerics.radius(positive(tolerance, "tolerance"), integer(seed, "seed", least=0))

    def project(self, states: Any) -> Array:
        """The state on the manifold whose solution that of each given state approaches exponentially."""
        from symplateau.manifold.projection import project  # SciPy's integrators are slow to import

        points = vectors(states, len(self.at), "states")
        origin = self._numerics.point
        coordinates = project(self._numerics, points.reshape(-1, len(origin)) - origin)
        return (origin + self._numerics.lift(coordinates)).reshape(points.shape)

    def latex(self) -> str:
        """The graph and the reduced system as an `aligned` environment, lowest terms first."""
        moves = r"{} &\mapsto" if self.discrete else r"\dot{{{}}} &="
        rows = [
            f"{left.format(sp.latex(x))} {self._written(value, sp.latex)} + O({self.order + 1})"
            for left, equations in (("{} &=", self.graph), (moves, self.reduced))
            for x, value in equations.items()
        ]
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def _written(self, polynomial: sp.Expr, printer: Callable[[sp.Expr], str]) -> str:
        def rank(term: sp.Expr) -> tuple[int, list[int]]:
            factors = [factor.as_base_exp() for factor in sp.Mul.make_args(term)]
            powers = [sum(int(k) for base, k in factors if base.has(x)) for x in self._coordinates]
            return sum(powers), [-k for k in powers]

        first, *rest = map(printer, sorted(polynomial.as_ordered_terms(), key=rank))
        return first + "".join(f" - {term[1:].lstrip()}" if term[0] == "-" else f" + {term}" for term in rest)

    def _is_short(self) -> bool:
        parts = self._expansions[0].graph, self._expansions[0].reduced
        return sum(int(np.count_nonzero(part.coefficients)) for part in parts) <= MAX_SHOWN

    def _repr_latex_(self) -> str | None:
        note = r"\quad\text{(the series appears to diverge)}" if self.appears_divergent else ""
        return f"$${self.latex()}{note}$$" if self._is_short() else None

    def __repr__(self) -> str:
        lines = [f"Center manifold over ({', '.join(map(str, self._coordinates))}) to order {self.order}"]
        if self._is_short():
            arrow = " ->" if self.discrete else "' ="
            for sign, equations in ((" =", self.graph), (arrow, self.reduced)):
                lines += [f"  {x}{sign} {self._written(e, str)}" for x, e in equations.items()]
        else:
            lines.append("  (too long to print: see `graph` and `reduced`)")
        subject = "Stability" if self.stability == Stability.UNDETERMINED else "The equilibrium"
        lines.append(f"{subject} is {self.stability}: {self.stability_reason}.")
        if self.appears_divergent:
            lines.append("The series appears to diverge: a higher order helps only nearer the equilibrium.")
        return "\n".join(lines)


def _without_rounding(expansion: Expansion, disturbed: Expansion) -> Expansion:
    parts = []
    for series, other in ((expansion.graph, disturbed.graph), (expansion.reduced, disturbed.reduced)):
        values = series.coefficients
        parts.append(series.like(np.where(abs(values) <= abs(values - other.coefficients), 0, values)))
    return Expansion(*parts)


def _times(coefficient: sp.Expr, monomial: sp.Expr) -> sp.Expr:
    """The product. A number goes in front as it is, which spares SymPy sorting the factors again."""
    if coefficient.is_Number and coefficient and coefficient is not sp.S.One and not monomial.is_Add:
        return sp.Mul(coefficient, *sp.Mul.make_args(monomial), evaluate=False)
    return coefficient * monomial
