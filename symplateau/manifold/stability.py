"""The equilibrium's stability, by cases where it depends on the symbols."""

import contextlib
import functools
from collections.abc import Callable, Iterable
from typing import Any

import sympy as sp

from symplateau.errors import AssumptionError, InputError, SymplateauError
from symplateau.manifold.reader import MAX_LENGTH, Coefficient, Reader, Resonance
from symplateau.manifold.several import judge_several
from symplateau.manifold.solution import rests_on_rounding
from symplateau.manifold.terms import shown
from symplateau.manifold.verdict import Case, Stability
from symplateau.series.conditions import Conditions
from symplateau.series.signs import NEGATIVE, POSITIVE, ZERO, Signs, is_long

STABLE, UNSTABLE, UNDETERMINED = Stability.STABLE, Stability.UNSTABLE, Stability.UNDETERMINED


class Judge(Reader):
    """Turns what a `Reader` reads into `cases`."""

    @functools.cached_property
    def cases(self) -> list[Case]:
        cases = self._as_written()
        if self.reduction.nudged:
            with contextlib.suppress(AssumptionError):  # these very floats, and no others, are critical
                other = Judge(self.reduction.nudged())
                other._as_written()
                if rests_on_rounding(self.read, other.read):
                    return [Case(UNDETERMINED, "a coefficient is only rounding, so write the floats exactly")]
        return cases

    def _as_written(self) -> list[Case]:
        # The boundaries between cases are those that the generic series has assumed away.
        boundaries = [sp.Ne(*r.args, evaluate=False) for r in self.split.assumptions if r.is_Relational]
        generic = Conditions([*self.system.conditions.relations, *(r for r in boundaries if not is_long(r))])
        attracts, repels = (generic.reduce(c) for c in (self.split.attracts, sp.to_nnf(~self.split.attracts)))
        cases = [Case(UNSTABLE, "a hyperbolic direction is unstable", repels)]
        known = (*sp.And.make_args(attracts), *self.split.assumptions)
        try:  # the manifold matters only where it attracts
            self.conditions = Conditions(
                [*self.conditions.relations, *(r for r in known if r.is_Relational and not is_long(r))]
            )
        except InputError:
            return [Case(UNSTABLE, cases[0].reason)]
        if attracts != sp.false:
            cases = [case.given(attracts) for case in self._within_the_manifold()] + cases
        return [case for case in cases if case.condition != sp.false]

    def _within_the_manifold(self) -> list[Case]:
        if not self.split.has_center:
            return [Case(STABLE, "every eigenvalue is stable")]
        if not self.split.is_center:
            return [Case(UNDETERMINED, "the center directions decide it, so call `center_manifold`")]
        if self.split.caveat:
            return [Case(UNDETERMINED, self.split.caveat)]
        if self.system.divisor:
            small = ", ".join(
                str(p)
                for p, k in zip(self.system.names[self.system.size :], self.system.divisor, strict=True)
                if k
            )
            return [
                Case(UNDETERMINED, f"for small positive {small} the manifold attracts, and `reduced` decides")
            ]
        if self.is_at_rest and self.linear.dimension == 1:
            return self.by_first_nonzero(self.along_a_line(), "the reduced system has no nonlinear terms")
        if not self.is_at_rest:
            try:
                found = self.eigenvalues.found
            except AssumptionError:
                return [
                    Case(UNDETERMINED, "the center eigenvalues have no short exact form, so pass `digits`")
                ]
            if len(found) == 1 and found[0].multiplicity == 1:
                what = (
                    "no Lyapunov coefficient is nonzero" if found[0].is_pair else "the normal form is linear"
                )
                return self.by_first_nonzero(self.growth(self.order), what)
        finding = judge_several(self)
        if isinstance(finding, Case):
            return [finding]
        otherwise = [Case(UNDETERMINED, f"{finding.name} vanishes")]
        return self._by_sign(
            finding, self.signs(finding.value, finding.error, finding.unresolved), lambda: otherwise
        )

    def by_first_nonzero(self, coefficients: Iterable[Coefficient], otherwise: str) -> list[Case]:
        try:
            for c in (coefficients := iter(coefficients)):
                if (signs := self.signs(c.value, c.error, c.unresolved)) != ZERO:
                    return self._by_sign(
                        c, signs, functools.cache(lambda: self.by_first_nonzero(coefficients, otherwise))
                    )
        except Resonance as resonance:
            return [Case(UNDETERMINED, str(resonance))]
        return [
            self.neutral()
            or Case(UNDETERMINED, f"{otherwise} to order {self.order}; a higher order may decide")
        ]

    def _by_sign(self, c: Coefficient, signs: Signs, later: Callable[[], list[Case]]) -> list[Case]:
        """`later` gives the cases that the coefficients after this one decide."""
        value = None if self.domain.length(c.value) > MAX_LENGTH else self.to_sympy(c.value)
        number: Any = "a long expression"
        if value is not None and not is_long(value):
            number = (
                shown(value * c.factor, self.reduction) if self.domain.exact else (value * c.factor).evalf(4)
            )
        what = c.name.format(number)
        outcomes = {
            NEGATIVE: Case(STABLE, f"{what} is negative"),
            POSITIVE: Case(UNSTABLE, f"{what} is positive"),
        }
        if not c.is_odd:
            outcomes = {NEGATIVE | POSITIVE: Case(UNSTABLE, f"{what} is even in degree, so one side escapes")}
        if 0 not in signs and (decided := [case for wanted, case in outcomes.items() if signs <= wanted]):
            return decided
        if value is None:
            return [Case(UNDETERMINED, f"{what} has an unknown sign")]
        if value.is_number:
            return [Case(UNDETERMINED, f"{what} is too near its error to have a sign")]
        cases = [case.given(self.conditions.where(value, wanted)) for wanted, case in outcomes.items()]
        for equation in sp.Or.make_args(self.conditions.where(value, ZERO)):
            found = (
                case
                for case in self._cases_where(equation) or later()
                if self.conditions.reduce(case.condition) != sp.false
            )
            cases += [case.given(equation) for case in found]
        return cases

    def _cases_where(self, equation: Any) -> list[Case]:
        """Where a coefficient vanishes, by reducing the system again, if a symbol can be solved for."""
        if isinstance(equation, sp.Eq) and self.reduction.restricted and not is_long(equation):
            difference = equation.lhs - equation.rhs
            for symbol in sorted(difference.free_symbols, key=lambda s: (s != equation.lhs, str(s))):
                slope = difference.diff(symbol)
                if not slope.has(symbol) and 0 not in self.conditions.signs(slope):
                    try:
                        return Judge(
                            self.reduction.restricted({symbol: -difference.xreplace({symbol: 0}) / slope})
                        ).cases
                    except SymplateauError:
                        break
        return []
