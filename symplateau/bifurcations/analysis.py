"""The public call: find the point, and hand its normal form to the rule for its critical eigenvalues."""

import contextlib
from dataclasses import replace
from typing import Any

import sympy as sp

from symplateau.bifurcations import one_mode, two_modes
from symplateau.bifurcations.finding import DEGENERATE_CASES, KINDS, UNDETERMINED, Finding
from symplateau.bifurcations.local import FLIP, PAIR, REST, Local
from symplateau.bifurcations.locate import locate
from symplateau.bifurcations.result import Bifurcation
from symplateau.errors import AssumptionError, InputError
from symplateau.manifold.arguments import read_system
from symplateau.manifold.resonance import written
from symplateau.manifold.solution import rests_on_rounding, serialized
from symplateau.manifold.system import System, require_real
from symplateau.validation import choice

RULES = {
    (REST,): one_mode.at_rest,
    (PAIR,): one_mode.turning,
    (FLIP,): one_mode.turning,
    (REST, REST): two_modes.bogdanov_takens,
    (REST, PAIR): two_modes.fold_hopf,
    (PAIR, PAIR): two_modes.double_hopf,
}


@serialized
def bifurcation(
    field: Any,
    variables: Any,
    parameters: Any,
    at: Any,
    discrete: bool = False,
    kind: str | None = None,
    *,
    assume: Any = (),
) -> Bifurcation:
    """Name the bifurcation at or near a point, and say what branches from it.

    Exact input is taken at its word, and gives exact results. With any float among the numbers, the point and
    its parameters are first refined.

    Parameters
    ----------
    field, variables, discrete, assume
        As for `invariant_manifold`.
    parameters : list or dict
        The symbols that vary: one, or two for a cusp, Bautin, Bogdanov-Takens, fold-Hopf or double Hopf
        point. Any other symbol is a real constant.
    at : list or dict
        The equilibrium and the parameters' critical values; what is left out is 0. Values that depend on the
        parameters name the old branch of a transcritical point.
    kind : str, optional
        The kind to look for, as in `Bifurcation.kind`. By default it is the nearest.

    Returns
    -------
    Bifurcation

    Raises
    ------
    AssumptionError
        If the point is near no bifurcation, is about as near to two, or is of another kind.

    References
    ----------
    Kuznetsov, Elements of Applied Bifurcation Theory.

    Examples
    --------
    >>> x, r = sp.symbols("x r")
    >>> found = bifurcation([r * x * (1 - x)], [x], [r], {x: 0.67, r: 3.01}, discrete=True)
    >>> found.kind, found.criticality, found.side
    ('flip', 'supercritical', 'above')
    """
    system = read_system(field, variables, at, parameters, None, discrete, assume)
    kind = None if kind is None else choice(kind, KINDS, "kind")
    _check(system, kind)
    whole = sp.Tuple(*system.field, *system.point)
    floats, constants = whole.has(sp.Float), bool(whole.free_symbols - set(system.symbols))
    local = locate(system, kind) if floats and not constants else _as_given(system, floats, constants)
    if local.split.caveat:
        raise AssumptionError(
            f"The point is critical only if {local.split.caveat}. Remove it from the field."
        )
    found = _named(local, kind)
    if floats and constants and not system.with_exact_numbers()[1]:
        with contextlib.suppress(AssumptionError):  # these very floats, and no others, are critical
            other = Local(system.nudged())
            _named(other, None)
            if rests_on_rounding(local.tests.read, other.tests.read):
                raise InputError(
                    "The field mixes rounded floats with free symbols, and a coefficient is only their "
                    "rounding. Write the floats as exact numbers, or give the symbols values."
                )
    return Bifurcation(local, found, floats and constants)


def _check(system: System, kind: str | None) -> None:
    parameters = system.symbols[system.size :]
    if not parameters:
        raise InputError("`parameters` is empty. Name the symbol that varies, or call `center_manifold`.")
    for symbol, name in zip(parameters, system.names[system.size :], strict=True):
        if not any(rate.has(symbol) for rate in system.field[: system.size]):
            raise InputError(f"The field does not hold the parameter {name}. Use one Symbol for both.")
    if system.positions:
        raise InputError("`at` must be one equilibrium, but it depends on the variables.")
    if system.divisor:
        raise InputError("The field divides by a parameter that `at` puts at 0. Give its critical value.")
    if kind in (("hopf",) if system.discrete else ("flip", "neimark-sacker")):
        raise InputError(
            f"A {'map' if system.discrete else 'flow'} has no {kind} bifurcation. Check `discrete`."
        )
    require_real(sp.Tuple(*system.field).atoms(sp.Number, type(sp.I), type(sp.zoo)), "field")


def _as_given(system: System, floats: bool, constants: bool) -> Local:
    """Beside symbols, floats stand for exact numbers, since a rounded coefficient would have no error bar."""
    try:
        if floats:
            exact, sure = system.with_exact_numbers()
            if not sure:
                Local(system)  # it refuses a rounded point that is only nearly critical
            system = exact
        return Local(system)
    except AssumptionError as error:
        advice = "give every constant a value" if constants else "write one of its numbers as a float"
        raise AssumptionError(f"{error} To have the point refined, {advice}.") from None


def _named(local: Local, kind: str | None) -> Finding:
    rule = RULES.get(local.roles)
    if len(local.roles) == 2 and rule:
        # A Jordan chain must be there for two eigenvalues at rest, and must not for two pairs.
        chained = local.term(0, local.leads[1]).expression() != 0
        rule = rule if chained == (local.roles == (REST, REST)) else None
    if rule is None:
        raise AssumptionError(
            f"The critical eigenvalues are {', '.join(map(written, local.form.eigenvalues))}, and with their "
            "eigenvectors they fit none of the kinds that `bifurcation` knows. "
            "`center_manifold(...).normal_form()` gives the equations there. If a quantity is conserved, "
            "use that to remove a variable."
        )
    found = rule(local)
    if kind and DEGENERATE_CASES.get(kind) == found.kind:
        found.notes.append(f"It is a {found.kind} point.")
        if kind == "fold":
            return replace(found, kind=kind, nondegenerate=False, transversal=True, criticality=UNDETERMINED)
        return replace(found, kind=kind, nondegenerate=False, transversal=found.side is not None)
    if kind not in (None, found.kind):
        raise AssumptionError(f"The point is a {found.kind} bifurcation, not a {kind} one. Leave `kind` out.")
    return found
