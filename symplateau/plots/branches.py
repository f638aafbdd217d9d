"""The local diagram of a bifurcation."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.plots.style import BLUE, GREY, ORANGE, axes, legend_above

if TYPE_CHECKING:
    from symplateau.bifurcations import Bifurcation, Orbit

STYLES = {"stable": (BLUE, "-"), "unstable": (ORANGE, "--"), "undetermined": (GREY, ":")}
VALUES = 200  # on each side of the critical value


def bifurcation_diagram(
    found: Bifurcation, span: float, variable: Any = None, ax: Any = None, *, others: Any = None
) -> Any:
    """Draw the branches that a bifurcation predicts: equilibria, and the extremes of cycles and tori.

    Parameters
    ----------
    found : Bifurcation
    span : float
        How far to follow the parameter on each side of its critical value.
    variable : Expr, optional
        For the vertical axis. By default it is the first that the critical eigenvector moves.
    ax : matplotlib.axes.Axes, optional
        Axes to draw on; by default those of a new figure.
    others : dict, optional
        Values for other parameters. The first parameter that it leaves out is followed.

    Returns
    -------
    matplotlib.axes.Axes
    """
    from symplateau.bifurcations import Bifurcation  # it loads SymPy

    validation.instance(found, Bifurcation, "found")
    span, others = validation.positive(span, "span"), validation.instance(others or {}, dict, "others")
    free = [p for p in (found.parameter, *found.parameters) if p is not None and p not in others]
    if not free:
        raise InputError("`others` gives every parameter a value. Leave out the one to follow.")
    if variable is None:
        terms = found.normal_form.coefficients
        variable = next(x for x in found.variables if any(p[0] == sum(p) == 1 for p in terms(x)))
    if variable not in found.variables:
        raise InputError(f"`variable` must be one of {found.variables}, not {variable!r}.")
    found.branch(others)  # it says so if a number is missing
    index, critical, ax = found.variables.index(variable), float(found.at[free[0]]), axes(ax)

    steps = np.linspace(-1, 1, 2 * VALUES)
    values = critical + span * steps * abs(steps)  # closer together where a branch is steep
    curves: dict[Any, Any] = defaultdict(lambda: np.full(len(values), np.nan))
    for i, value in enumerate(values):
        for key, height in _heights(found.branch(others | {free[0]: value}), index):
            curves[key][i] = height
    for (kind, stability, *_), heights in curves.items():
        color, style = STYLES[stability]
        width = 2.2 if kind == "equilibrium" else 1.1
        ax.plot(values, heights, style, color=color, linewidth=width, label=f"{stability} {kind}")
    if not others:
        ax.plot(critical, float(found.at[variable]), "o", color="black", markersize=4, label=found.kind)
    ax.set(xlabel=str(free[0]), ylabel=str(variable), xlim=values[[0, -1]])
    ax.locator_params(axis="x", nbins=5)
    legend_above(ax)
    return ax


def _heights(orbits: tuple[Orbit, ...], index: int) -> Any:
    """Each height with a key. Two heights with one key, at neighbouring values, lie on one curve."""
    for kind, group in itertools.groupby(orbits, lambda orbit: orbit.kind):
        members = list(group)
        for place, orbit in enumerate(members):
            heights = orbit.states[:, index]
            for end, height in enumerate([heights.min(), heights.max()][: len(heights)]):
                yield (kind, orbit.stability, len(members), place, end), height
