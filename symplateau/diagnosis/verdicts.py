"""Turn a group of merged units into a finding, by the H and M of the unit that they make up."""

import contextlib
import functools
from typing import Any

import numpy as np

from symplateau.diagnosis.activity import Suspect
from symplateau.diagnosis.case import Case
from symplateau.diagnosis.collapse import Collapse, Group
from symplateau.diagnosis.deferred import Deferred
from symplateau.diagnosis.descents import Polished
from symplateau.diagnosis.findings import Finding, Kind
from symplateau.errors import AssumptionError, ConvergenceError, LimitError
from symplateau.model import Problem
from symplateau.model.tied import Tied
from symplateau.plateau.measurement import UnitMeasurement, measure_unit
from symplateau.plateau.parting import judge_merged, time_to_part
from symplateau.plateau.rule import Judgement, Verdict

MAX_FAN_IN = 2_000  # rows of H
_SEPARATION = 0.2  # natural units: past the distance within which units count as merged
_REFUSALS = AssumptionError, LimitError, ConvergenceError


def merged_finding(
    case: Case, collapse: Collapse, polished: Polished, suspect: Suspect, near: bool, affordable: bool
) -> Finding:
    """`near` says whether the polished point is a critical one near the user's."""
    objective, group = case.whole.objective, collapse.groups.get(suspect)
    finding = functools.partial(Finding, Kind.MERGED, suspect.layer, suspect.units)
    if group is None:
        return finding("The units compute the same, but frozen weights or a normalization keep them apart.")
    shares = None if group.shares is None else tuple(group.shares.tolist())
    finding = functools.partial(finding, shares=shares, distance=group.distance)
    if not affordable or objective.layers[suspect.layer].incoming.shape[1] > MAX_FAN_IN:
        return finding("The units compute the same. H and M are past the size limits.")

    tied, minimum = collapse.restrict(case.whole).objective, polished.minimum
    assert isinstance(tied, Tied)
    newton_step = (lambda g: tied.expand(minimum.newton_step(tied.gather(g)))) if minimum else None
    theta, error = tied.expand(polished.theta), tied.expand(polished.error.T * near).T
    measured = measure_unit(objective, suspect.layer, suspect.units, theta, error, newton_step)
    case.charge(len(suspect.units) * (1 + len(error) * bool(error.any())))
    matrices: dict[str, Any] = {"H": measured.H and measured.H.value, "M": measured.M.value}
    if not (near or measured.exact_fit):
        return finding("The units compute the same, but no critical point is near.", **matrices)
    verdict, note = _judgement(case, collapse, suspect, group, measured)
    timing = _timing(case, collapse, suspect) if minimum and group.same_flow else {}
    return finding(note, verdict, **matrices, **timing)


def _judgement(
    case: Case, collapse: Collapse, suspect: Suspect, group: Group, measured: UnitMeasurement
) -> Judgement:
    """The rule's verdict, less what the user's point, which is only near the line, leaves open."""
    layer, units = case.whole.layers[suspect.layer], list(suspect.units)
    if group.shares is None:
        return Judgement(Verdict.UNDETERMINED, "The outgoing weights cancel, so λ is not defined.")
    if np.ptp(case.whole.penalty[np.hstack([layer.incoming[units], layer.outgoing[units]])], axis=0).any():
        return Judgement(
            Verdict.UNDETERMINED, "The penalty differs between the units, so the line has no critical point."
        )
    judgement, problem = measured.judge(group.shares), _lone_problem(case, collapse)
    if problem and measured.nondegenerate and judgement.verdict == Verdict.UNDETERMINED:
        with contextlib.suppress(*_REFUSALS):  # higher orders may decide
            judgement = judge_merged(problem, suspect.layer, units, collapse.start, group.shares)
    obstacles = {
        "the units agree only in their outputs, not in their weights": not group.same_sums,
        "another layer has merged units too": any(other.layer != suspect.layer for other in collapse.groups),
        "their outgoing weights are not parallel": group.remainder > np.abs(group.shares).min(),
        "λ is so near an end that descent may carry it past": np.abs(group.shares).min() < group.distance,
    }
    for obstacle, applies in obstacles.items():
        if applies and judgement.verdict == Verdict.MINIMUM and not measured.exact_fit:
            return Judgement(Verdict.UNDETERMINED, f"Parting the units raises the loss here, but {obstacle}.")
    return judgement


def _lone_problem(case: Case, collapse: Collapse) -> Problem | None:
    """The objective, if a `Plateau` can describe it: a perceptron that one group alone makes degenerate."""
    problem = case.whole.objective
    return (
        problem
        if isinstance(problem, Problem) and len(collapse.groups) == 1 and not collapse.removed
        else None
    )


def _timing(case: Case, collapse: Collapse, suspect: Suspect) -> dict[str, Any]:
    """The finding's `separation` and its time to escape."""
    problem, theta = _lone_problem(case, collapse), collapse.aligned
    if problem is None:
        return {}
    incoming = problem.layers[suspect.layer].incoming[suspect.units[0]]
    separation = _SEPARATION * float(problem.natural_units(theta)[incoming].min())

    def time() -> float | None:
        try:
            # A time of 0 says that the units are further apart already.
            return time_to_part(problem, suspect.layer, suspect.units, theta, separation) or None
        except _REFUSALS:
            return None

    return {"separation": separation, "_time": Deferred(time)}
