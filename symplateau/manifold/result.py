"""A computed invariant manifold, and what can be asked of it."""

import functools
import math
from collections.abc import Callable
from typing import Any

import sympy as sp

from symplateau.errors import InputError
from symplateau.manifold.display import Display
from symplateau.manifold.divergence import appears_to_diverge
from symplateau.manifold.engine import MAX_ORDER, SPARE_ORDERS
from symplateau.manifold.normal_form import NormalForm
from symplateau.manifold.numerical_methods import NumericalMethods
from symplateau.manifold.solution import Reduction, serialized
from symplateau.manifold.stability import Judge
from symplateau.manifold.terms import Column, Polynomials, Powers, Terms, shown
from symplateau.manifold.verdict import Case, Stability, summary
from symplateau.validation import integer

Equations = dict[sp.Expr, sp.Expr]


class InvariantManifold(Display, NumericalMethods):
    """An invariant manifold to total degree `order`. `invariant_manifold` makes one.

    Numerical methods take batches: coordinates end in an axis of `over` then `parameters`, and states in one
    of `variables` then `parameters`.

    Attributes
    ----------
    variables, parameters, over : tuple
        The state, the parameters, and the coordinates on the manifold.
    at : dict
        The equilibrium and the parameters' critical values. A point in floats may have been refined.
    graph, reduced : dict
        The other variables on the manifold, and the rates or next values of the coordinates.
    stability, stability_reason, stability_cases
        Of the equilibrium, at the critical parameters.
    assumptions : tuple
        The conditions on symbolic constants that were taken to hold, beyond those of `assume`.
    resonances : tuple of str
        Resonances whose terms happen to vanish. The manifold is then not unique.
    """

    def __init__(self, reduction: Reduction, rebuild: Callable[[], Reduction]) -> None:
        self._reduction, self._rebuild = reduction, rebuild
        system, linear, n = reduction.system, reduction.engine.linear, reduction.system.size
        self.variables, self.parameters = system.names[:n], system.names[n:]
        self.order, self.discrete, self._divisor = reduction.order, system.discrete, system.divisor
        point = [linear.domain.to_sympy(x) if x else sp.S.Zero for x in reduction.engine.field.point]
        self.at: Equations = {
            x: shown(value, reduction) for x, value in zip(system.names, point, strict=True)
        }
        self.over = system.over or tuple(system.names[i] for i in linear.center[: linear.dimension])
        self._columns = {x: i for i, x in enumerate(self.variables)}
        self._columns |= {x: len(self.at) + i for i, x in enumerate(self.over)}
        names = dict(zip(system.symbols, system.names, strict=True))
        origins = self.at | {
            name: shown(origin.xreplace(names), reduction) for name, _, origin in system.chart
        }
        self._origins = {x: origins[x] for x in self.over + self.parameters}
        self._follows_a_curve = bool(system.positions)
        self._terms = Terms(reduction, reduction.solution, functools.partial(_terms_again, rebuild))
        self.resonances = reduction.solution.resonances
        self._writer = Polynomials([x - origin if origin != 0 else x for x, origin in self._origins.items()])

    @functools.cached_property
    @serialized
    def _reduction(self) -> Reduction:
        """It is set from the start, and computed again only after pickling."""
        return self._rebuild()

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("_reduction", "_judge", "_numerics", "_kernel")
        }

    def _column(self, variable: sp.Expr) -> int:
        if isinstance(variable, sp.Basic) and variable in self._columns:
            return self._columns[variable]
        raise InputError(f"`variable` must be one of the symbols {self.variables}, not {variable!r}.")

    def _constant(self, x: sp.Expr) -> sp.Expr:
        return self.at[x] if x not in self.over else self._origins[x] if self.discrete else sp.S.Zero

    def _expressions(self, names: Any) -> Equations:
        return {x: self._writer.expression(self._terms[self._column(x)], self._constant(x)) for x in names}

    @functools.cached_property
    def graph(self) -> Equations:
        """Each other variable, on the manifold."""
        return self._expressions(x for x in self.variables if x not in self.over)

    @functools.cached_property
    def reduced(self) -> Equations:
        """The rate, or for a map the next value, of each coordinate on the manifold."""
        return self._expressions(self.over)

    def coefficients(self, variable: sp.Expr) -> Column:
        """The nonzero terms of `graph[variable]` or `reduced[variable]`, but for the constant.

        Parameters
        ----------
        variable : Expr
            One of `variables` or `over`.

        Returns
        -------
        dict
            From the powers of the displacements from `at`, in the order of `over` and then `parameters`, to
            the coefficient.
        """
        return dict(self._terms[self._column(variable)])

    @serialized
    def errors(self, variable: sp.Expr) -> dict[Powers, float]:
        """Error bars for `coefficients`, also for the terms that were set to zero.

        Parameters
        ----------
        variable : Expr
            One of `variables` or `over`.

        Returns
        -------
        dict
            From powers to how far `tolerance` can move that coefficient. It is empty for exact results.
        """
        return dict(self._terms.errors(self._column(variable)))

    @serialized
    def normal_form(self, order: int | None = None, scale: sp.Expr | None = None) -> NormalForm:
        """The simplest equations on the manifold, and the change of variables that gives them.

        Parameters
        ----------
        order : int, optional
            By default that of the manifold. It may be higher.
        scale : Expr, optional
            A variable whose entry in each eigenvector is to be 1. By default the eigenvectors have length 1
            over all the variables, and their first nonzero entry among the coordinates is positive.

        Returns
        -------
        NormalForm
        """
        order = self.order if order is None else integer(order, "order", most=MAX_ORDER)
        if scale is not None and scale not in self.variables:
            raise InputError(f"`scale` must be one of the symbols {self.variables}, not {scale!r}.")
        self._require_a_point("A normal form")
        again = functools.partial(_terms_again, self._rebuild, order, scale)
        index = None if scale is None else self.variables.index(scale)
        return NormalForm(self._reduction, self.at, order, index, again)

    @functools.cached_property
    @serialized
    def residual(self) -> Equations:
        """The invariance residual Dh·f - g, or h(f) - g for a map, to two degrees past `order`.

        Its terms up to `order` are computed too: they vanish, or for floats are of the size of rounding.
        """
        reduction, solution = self._reduction, self._reduction.solution
        defect = reduction.engine.expand(
            self.order + SPARE_ORDERS, solution.style, solution.embedding.coefficients
        ).embedding
        linear = reduction.engine.linear
        rows = ~defect.basis.exponents[:, [linear.center.index(i) for i in reduction.system.positions]].any(
            axis=1
        )
        result = {}
        for i in linear.others:
            used = rows & defect.coefficients[:, i].astype(bool)
            values = (shown(linear.domain.to_sympy(x), reduction) for x in defect.coefficients[used, i])
            terms = zip(map(tuple, defect.basis.exponents[used].tolist()), values, strict=True)
            result[self.variables[i]] = self._writer.expression(
                {k: value for k, value in terms if value != 0}
            )
        return result

    @functools.cached_property
    def _judge(self) -> Judge:
        return Judge(self._reduction)

    @functools.cached_property
    @serialized
    def stability_cases(self) -> tuple[Case, ...]:
        """The stability under each condition on the symbolic constants. With numbers there is one case."""
        return tuple(Case(c.stability, c.reason, self._shown(c.condition)) for c in self._judge.cases)

    def _shown(self, condition: Any) -> Any:
        """In the user's names, and with floats where the field has rounded ones."""
        relations = condition.atoms(sp.Rel) if self._reduction.nudged else ()
        rounded = {r: r.func(*sp.nfloat(r.args), evaluate=False) for r in relations}
        return self._reduction.system.shown(condition.xreplace(rounded))

    @property
    def stability(self) -> Stability:
        """Of the equilibrium, at the parameters' values in `at`, if all the cases agree."""
        return summary(list(self.stability_cases)).stability

    @property
    def stability_reason(self) -> str:
        """What `stability` rests on, or what keeps it undetermined."""
        return summary(list(self.stability_cases)).reason

    @functools.cached_property
    @serialized
    def assumptions(self) -> tuple[Any, ...]:
        """The conditions on symbolic constants under which the spectrum splits as it was taken to."""
        return tuple(map(self._shown, self._reduction.split.assumptions))

    @functools.cached_property
    @serialized
    def lyapunov_coefficient(self) -> sp.Expr | None:
        """The first Lyapunov coefficient of a Hopf or Neimark-Sacker point, from order 3; otherwise None.

        Write the state as s q + conj(s q) + ..., where the eigenvector q has Euclidean length 1 over all
        the variables. It is Re(c)/ω in the normal form s' = iωs + c s|s|², and for a map Re(c) in
        s → e^(iθ) s (1 + c|s|²).
        """
        return self._judge.lyapunov

    @functools.cached_property
    @serialized
    def appears_divergent(self) -> bool:
        """Whether the graph's terms grow like a factorial. It takes four nonlinear degrees to tell."""
        solution, sizes = self._reduction.solution, []
        for degree in range(self.order + 1 if self.order >= 5 else 0):
            part = solution.embedding.coefficients[solution.basis.of_degree(degree)]
            sizes.append(max(map(solution.domain.log_magnitude, part[part.astype(bool)]), default=-math.inf))
        return appears_to_diverge(sizes)


class CenterManifold(InvariantManifold):
    """An `InvariantManifold` whose modes are the eigenvalues on the axis. `center_manifold` makes one."""

    _title = "Center manifold"


def _terms_again(build: Callable[[], Reduction], *normal_form: Any) -> Terms:
    """Those of a manifold, or of its normal form with these arguments, for a result that was pickled."""
    found = manifold(build)
    return (found.normal_form(*normal_form) if normal_form else found)._terms


@serialized
def manifold(build: Callable[[], Reduction]) -> InvariantManifold:
    """The result for a reduction. `build` must pickle, since it stands in for the solver's own state."""
    reduction = build()
    return (CenterManifold if reduction.split.is_center else InvariantManifold)(reduction, build)
