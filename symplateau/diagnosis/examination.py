"""`diagnose`: find suspect units, see whether a smaller network does as well, and name the state."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.curvature.operators import generator
from symplateau.diagnosis.activity import Suspect, Tolerance, measure_activity
from symplateau.diagnosis.collapse import Collapse
from symplateau.diagnosis.findings import Finding, Kind
from symplateau.diagnosis.levels import Levels
from symplateau.diagnosis.metering import Meter, Metered
from symplateau.diagnosis.moves import Escape
from symplateau.diagnosis.polish import Polished, descend_further, polish
from symplateau.diagnosis.report import Report, Status
from symplateau.diagnosis.route import Route
from symplateau.diagnosis.verdicts import judge
from symplateau.model import Problem
from symplateau.plateau.verdict import Verdict
from symplateau.validation import Array

MAX_WIDTH = 50_000
# Units within a loose tolerance count only if they explain a stall; within a tight one, always.
_LOOSE = (Tolerance(0.15, 0.02), Tolerance(0.04, 3e-3))
_TIGHT = (Tolerance(0.01, 5e-4), Tolerance(1e-5, 1e-7), Tolerance(-1, -1))
_AS_GOOD = 0.01  # of the loss above its floor: what the smaller network may lose
_CLEAR_SADDLE = 1e-3  # likewise: the gain along negative curvature
_WORTH_TRAINING = 0.01  # likewise: the gain of a descent that goes a long way
_FITTED, _EXACT = 1e-5, 1e-12  # of the loss of the best constant output

_NOTES = {
    Kind.SILENT: "The unit adds next to nothing to the next layer.",
    Kind.SATURATED: "The activation is flat on nearly all the data, so the incoming weights barely learn. "
    "Unscaled inputs and large steps are common causes.",
    Kind.DEAD: "The activation is flat on all the data, so the incoming weights cannot learn.",
    Kind.CHANNEL: "The units nearly agree, and their large outgoing weights cancel. That is the shape of a "
    "channel to infinity, along which these grow while the loss barely falls. A weight penalty closes it.",
}


@np.errstate(all="ignore")
def diagnose(problem: Problem, theta: Any, *, seed: int = 0) -> Report:
    """Say why the loss has stopped falling at θ, and find a move that lowers it.

    θ need only be near a critical point, as training leaves it. The report has a `status`, `findings`
    and `escape()`. `seed` fixes the random projections of the data and the trials for a spare unit.
    """
    network = validation.instance(problem, Problem, "problem").network
    theta, rng = validation.vector(theta, problem.size, "theta").copy(), generator(seed)
    widest = max(network.sizes[1:-1], default=0)
    validation.within_limit(widest, MAX_WIDTH, "units in a layer", "Every pair of them is compared.")
    wide = Metered(problem, Meter(), network, problem.penalty)
    examine = functools.partial(_examine, wide, Levels.at(wide, theta), rng, {})

    here = examine(theta)
    if here.clear_status is None and not wide.has_spent(stages=2):
        # The units may be only on their way to merge, to fall silent, or into a channel.
        ahead = examine(here.collapse.widen(here.polished.theta))
        in_channel = any(suspect.kind == Kind.CHANNEL for suspect in ahead.suspects)
        if ahead.clear_status == Status.STALLED and (ahead.frees_units or in_channel):
            return ahead.report(is_ahead=True)
    return here.report(is_ahead=False)


def _examine(
    wide: Metered, levels: Levels, rng: np.random.Generator, known: dict[Any, "_Examination"], theta: Array
) -> "_Examination":
    """The loosest reading of θ that holds up."""
    activities = measure_activity(wide, theta, rng)
    for tolerance in (*_LOOSE, *_TIGHT):
        if tolerance in _LOOSE and known and wide.has_spent(stages=1):
            continue
        suspects = tuple(suspect for activity in activities for suspect in activity.suspects(tolerance))
        if suspects not in known:
            known[suspects] = _Examination(Collapse(wide, theta, activities, suspects), suspects, levels, rng)
        if known[suspects].as_good and (tolerance in _TIGHT or known[suspects].frees_units):
            break
    return known[suspects]


class _Examination:
    """What follows if `suspects` are what they seem."""

    def __init__(
        self, collapse: Collapse, suspects: tuple[Suspect, ...], levels: Levels, rng: np.random.Generator
    ) -> None:
        self.collapse, self.wide, self.suspects = collapse, collapse.wide, suspects
        self.levels, self.rng = levels, rng
        self.shrunk = collapse.narrow.size < self.wide.size
        self.polished = polish(collapse.narrow, collapse.start, levels, patient=self.shrunk)
        self.as_good = self.polished.loss <= levels.loss + _AS_GOOD * levels.excess + levels.noise
        self.exact = self.polished.loss - levels.floor <= _EXACT * levels.span

    @functools.cached_property
    def lowest(self) -> Polished:
        """Where the moves start: the critical point, or else the end of a longer descent."""
        if self.polished.near:
            return self.polished
        return descend_further(self.collapse.narrow, self.polished.theta, self.levels)

    @functools.cached_property
    def route(self) -> Route:
        route = Route(self.collapse, self.lowest.theta, self.levels)
        if not self.exact and math.isfinite(route.loss):
            route.use_spare_units(self.rng)
        return route

    @property
    def frees_units(self) -> bool:
        """Whether a move of the spare units gets below θ, and gains more than further descent would."""
        if not (self.shrunk and self.polished.near):
            return False
        return self.route.descends and self.route.gain > self.polished.late_gain

    @functools.cached_property
    def findings(self) -> list[Finding]:
        findings, allowed = [], max(2, self.wide.budget // 6)
        for suspect in self.suspects:
            if suspect.kind == Kind.MERGED:
                group = self.collapse.groups[suspect]
                findings.append(judge(self.collapse, self.polished, group, self.exact, allowed > 0))
                allowed -= 1
            elif suspect.idle or self._may_run_off(suspect):
                findings.append(Finding(suspect.kind, suspect.layer, suspect.units, _NOTES[suspect.kind]))
        return findings

    def _may_run_off(self, suspect: Suspect) -> bool:
        """Whether large weights may be on their way to infinity; at a proven minimum they are not."""
        return self.polished.minimum is None and (self.polished.near or not suspect.faint)

    @functools.cached_property
    def clear_status(self) -> Status | None:
        """The status, unless it takes the Hessian's lowest eigenvalue to tell."""
        polished, levels = self.polished, self.levels
        if polished.minimum and not self.shrunk:
            return Status.MINIMUM
        if levels.excess - levels.penalty <= _FITTED * levels.span:
            return Status.FITTED
        if not polished.near or self.exact:
            return Status.UNCONVERGED
        if self.frees_units:
            return Status.STALLED
        if polished.minimum and all(finding.verdict == Verdict.MINIMUM for finding in self.findings):
            return Status.MINIMUM
        may_be_held = self.shrunk and self.wide.penalty.any()  # a penalty can make such a point nondegenerate
        if may_be_held and polish(self.wide, self.route.theta, levels, patient=False).minimum:
            return Status.MINIMUM
        kinds = {finding.kind for finding in self.findings}
        if Kind.CHANNEL in kinds:
            return Status.STALLED
        if Kind.SATURATED in kinds:  # common in healthy networks too, while their descent goes on
            return Status.UNDETERMINED if polished.late_gain else Status.STALLED
        return None

    def _status_by_curvature(self) -> Status:
        self.route.follow_curvature()
        clear = self.route.gain > max(_CLEAR_SADDLE * self.levels.excess, self.polished.late_gain)
        return Status.SADDLE if clear and self.route.descends else Status.UNDETERMINED

    def report(self, is_ahead: bool) -> Report:
        findings, status = self.findings, self.clear_status or self._status_by_curvature()
        if is_ahead:
            findings = [
                dataclasses.replace(found, note=f"Seen after a short descent. {found.note}", _timer=None)
                for found in findings
            ]

        gain = max(self.levels.loss - self.polished.loss, 0.0)
        # Where noise makes up most of the loss, a small share of it can be most of what is left to learn.
        is_on_its_way = self.polished.far and gain > _WORTH_TRAINING * self.levels.excess
        if status in (Status.MINIMUM, Status.UNDETERMINED) and is_on_its_way:
            status = Status.UNCONVERGED
        plan = functools.partial(self._plan, status)
        return Report(status, findings, self.levels.loss, gain, self.wide.meter.cost, self.wide.smooth, plan)

    @np.errstate(all="ignore")
    def _plan(self, status: Status) -> Escape | None:
        route, at_rest = self.route, self.lowest.near or not self.lowest.late_gain
        has_no_move = status in (Status.STALLED, Status.UNCONVERGED) and not route.steps
        if at_rest and (has_no_move or status == Status.UNDETERMINED) and not self.wide.has_spent(stages=3):
            route.replace_a_unit(self.rng)
        # Settling into a critical point is no escape from it.
        settles = status not in (Status.UNCONVERGED, Status.FITTED) and not route.steps
        return route.escape() if route.descends and not settles else None
