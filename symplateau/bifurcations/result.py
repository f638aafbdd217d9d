"""A bifurcation, and what can be asked of it."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from symplateau.bifurcations.branches import Orbit, Predictor
from symplateau.bifurcations.finding import MU, UNDETERMINED, Finding
from symplateau.bifurcations.local import Local
from symplateau.errors import AssumptionError, InputError
from symplateau.manifold.solution import serialized
from symplateau.manifold.verdict import in_words
from symplateau.series.signs import is_long
from symplateau.validation import real, real_array

MAX_LISTED = 8  # variables in a printed summary


class Bifurcation:
    """A local bifurcation of an equilibrium. `bifurcation` makes one.

    An attribute that does not apply to the kind is None.

    Attributes
    ----------
    kind : str
        "fold", "transcritical", "pitchfork", "hopf", "flip", "neimark-sacker", "cusp", "bautin",
        "bogdanov-takens", "fold-hopf" or "double-hopf".
    at : dict
        The refined point: each variable and each parameter.
    coefficients : dict
        By their names in `normalization`. Eigenvectors have length 1.
    normalization : str
        The leading terms of the normal form. μ is the displacement of `parameter` from `at`.
    errors : dict
        For floats, an error bar for each entry of `coefficients`, and of `at` if it was refined.
    nondegenerate, transversal : bool or None
        Whether the nonlinear terms of this kind are nonzero, and whether the parameters unfold it. None if a
        float is too near its error to tell.
    criticality : {"supercritical", "subcritical", "undetermined"}
        Supercritical if the new branch attracts within the center manifold.
    supercritical_if : Boolean
        The condition for that on the symbolic constants.
    direction : {"forward", "backward", "undetermined"}
        The criticality of a transcritical bifurcation, by its usual name.
    side : {"above", "below", "undetermined"}
        On which side of its critical value `parameter` must be for the new branch to exist.
    stability : Stability
        Of the new branch, in the full system.
    amplitude : dict
        Half the range of each variable on the cycle, to leading order in `parameter`.
    frequency : Expr
        Of the cycle, in radians, with its first correction in `parameter`.
    is_center : bool
        Whether the equations show that, at the critical value, closed orbits surround the equilibrium.
    assumptions : tuple
        The conditions on symbolic constants that were taken to hold, beyond those of `assume`.
    normal_form : NormalForm
        With all the terms that were computed, and the change of variables.
    variables, parameters, parameter, discrete
        `parameter` is the first of `parameters` that unfolds the bifurcation.

    References
    ----------
    Kuznetsov, Elements of Applied Bifurcation Theory, for the kinds and their normalization.
    """

    def __init__(self, local: Local, found: Finding, as_floats: bool) -> None:
        self._as_floats, shown = as_floats, self._shown
        form, attracts = local.form, local.split.attracts
        self.variables, self.parameters, self.discrete = form.variables, form.parameters, form.discrete
        self.kind, self.normalization, self.normal_form = found.kind, found.normalization, form
        self.at = {x: shown(value) for x, value in form.at.items()}
        self.coefficients = {name: shown(c.expression()) for name, c in found.coefficients.items()}
        self.errors: dict[Any, float] = {name: c.error for name, c in found.coefficients.items() if c.error}
        if local.uncertainty is not None:
            self.errors |= dict(zip(self.at, local.uncertainty.tolist(), strict=True))
        self.nondegenerate, self.transversal = found.nondegenerate, found.transversal
        self.criticality, self.supercritical_if = found.criticality, found.supercritical_if
        self.parameter, self.side, self.direction = found.parameter, found.side, found.direction
        self.stability, self.is_center = found.stability, found.is_center
        assumed = (*local.manifold.assumptions, *local.tests.assumed)
        self.assumptions = tuple(dict.fromkeys(condition for condition in assumed if condition != sp.true))
        self._notes, self._attracts, self._multiplicity = found.notes, attracts, found.multiplicity
        self._roles, self._cycle, self._equations = local.roles, found.cycle, (local.rates, local.growth)

    def _shown(self, value: sp.Expr) -> sp.Expr:
        return sp.nfloat(value) if self._as_floats else value

    def _in_the_parameter(self, value: sp.Expr) -> sp.Expr:
        return self._shown(value).xreplace({MU: self.parameter - self.at[self.parameter]})

    @functools.cached_property
    @serialized
    def amplitude(self) -> dict[sp.Expr, sp.Expr] | None:
        """Half the range of each variable on the cycle, to leading order in `parameter`."""
        cycle = self._cycle
        return {x: self._in_the_parameter(cycle.amplitude(x)) for x in self.variables} if cycle else None

    @functools.cached_property
    @serialized
    def frequency(self) -> sp.Expr | None:
        """Of the cycle, in radians, with its first correction in `parameter`."""
        value = self._cycle.frequency() if self._cycle else None
        return None if value is None else self._in_the_parameter(value)

    @functools.cached_property
    @serialized
    def _cycle_notes(self) -> list[str]:
        if self._cycle is None:
            return []
        sizes = zip(self.variables, map(self._cycle.amplitude, self.variables), strict=True)
        name, size = next((x, size) for x, size in sizes if size != 0)
        note = f"Its amplitude in {name} is about {_text(self._shown(size))}"
        if (frequency := self._cycle.frequency()) is not None:
            note += f" and its frequency {_text(self._shown(frequency))}"
        return [note + "."]

    @functools.cached_property
    @serialized
    def _predictor(self) -> Predictor:
        if self._attracts not in (sp.true, sp.false):
            raise InputError(f"A branch needs numbers, but its stability depends on {self._attracts}.")
        rates, growth = (
            [
                {powers: c.expression() if c.error else c.real + sp.I * c.imag for powers, c in t.items()}
                for t in ts
            ]
            for ts in self._equations
        )
        return Predictor(
            self.normal_form, self._roles, rates, growth, self._multiplicity, bool(self._attracts)
        )

    def branch(self, value: Any) -> tuple[Orbit, ...]:
        """The equilibria and the cycles that the normal form predicts near the bifurcation.

        Parameters
        ----------
        value : float, list or dict
            The value of `parameter`, or one for each of `parameters`. Any that is left out stays critical.

        Returns
        -------
        tuple of Orbit
            The equilibria first. It is empty on the far side of a fold. Near a Bogdanov-Takens point it has
            only the equilibria.
        """
        unsure = None in (self.nondegenerate, self.transversal)
        if unsure or not (self._multiplicity or self.is_center):
            raise AssumptionError(f"No branch can be predicted at this point.\n{self}")
        if not isinstance(value, Mapping):
            numbers = real_array(value, "value")
            names = self.parameters if numbers.ndim else [self.parameter or self.parameters[0]]
            if numbers.ndim > 1 or numbers.size != len(names):
                raise InputError(f"`value` must be a number, or hold one for each of {self.parameters}.")
            value = dict(zip(names, numbers.ravel(), strict=True))
        for name in value.keys() - set(self.parameters):
            raise InputError(f"`value` names {name!r}, which is not among the parameters {self.parameters}.")
        if free := sp.Tuple(*self.at.values()).free_symbols:
            raise InputError(f"A branch needs numbers, but {min(free, key=str)} has no value.")
        shifts = [real(value[p], "value") - float(self.at[p]) if p in value else 0 for p in self.parameters]
        return self._predictor(np.array(shifts, float))

    def __repr__(self) -> str:
        adjective = self.direction or self.criticality
        words = ["degenerate"] * (self.nondegenerate is False) + [adjective] * (adjective != UNDETERMINED)
        proper = self.kind.title() if any(name in self.kind for name in _NAMES) else self.kind
        title = " ".join(
            [*words, proper.replace("Fold-", "fold-").replace("Double-", "double "), "bifurcation"]
        )
        listed = self.at if len(self.variables) <= MAX_LISTED else {p: self.at[p] for p in self.parameters}
        shift = "" if self.parameter is None else _text(self.parameter - self.at[self.parameter], 8)
        lines = [
            f"{title[0].upper()}{title[1:]} at {_listed(listed, 8)}",
            f"  {self.normalization}" + f", with μ = {shift}" * bool(shift),
        ]
        lines += [f"  {_listed(self.coefficients)}", *self._notes, *self._cycle_notes]
        if self.transversal is False:
            two = self.kind in ("cusp", "bautin", "bogdanov-takens", "fold-hopf", "double-hopf")
            lines.append(
                "It takes a second parameter to unfold it."
                if two and len(self.parameters) == 1
                else "It is not transversal: to first order the parameters do not unfold it."
            )
        if None in (self.nondegenerate, self.transversal):
            lines.append("A coefficient is too near its error to have a sign. Give exact numbers.")
        if self._attracts != sp.true:
            lines.append(
                "Another direction is unstable, so every branch is."
                if self._attracts == sp.false
                else f"The other directions are stable if {in_words(self._attracts)}."
            )
        if self.assumptions:
            lines.append(f"This assumes that {in_words(sp.And(*self.assumptions))}.")
        return "\n".join(lines)


_NAMES = ("hopf", "sacker", "bautin", "takens")


def _text(value: sp.Expr, digits: int = 5) -> str:
    if is_long(value):
        return "(too long to print)"
    rounded = value.xreplace(
        {x: sp.Float(f"{float(x):.{digits}g}") for x in value.atoms(sp.Float)} | {MU: sp.Symbol(MU.name)}
    )
    return str(sp.sstr(rounded, full_prec=False))


def _listed(values: Mapping[Any, sp.Expr], digits: int = 5) -> str:
    return ", ".join(f"{name} = {_text(value, digits)}" for name, value in values.items())
