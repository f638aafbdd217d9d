"""`diagnose`: find suspect units, see whether a smaller network does as well, and name the state."""

from typing import Any

import numpy as np

from symplateau import validation
from symplateau.curvature.operators import generator
from symplateau.diagnosis.activity import Activity, Suspect, Tolerance, measure_activity
from symplateau.diagnosis.collapse import Collapse
from symplateau.diagnosis.escape import Route
from symplateau.diagnosis.findings import Finding, Kind
from symplateau.diagnosis.levels import Levels
from symplateau.diagnosis.metering import Meter, Metered
from symplateau.diagnosis.polish import Polished, polish
from symplateau.diagnosis.report import Report, Status
from symplateau.diagnosis.verdicts import judge
from symplateau.model import Problem
from symplateau.plateau.splitting import Verdict
from symplateau.validation import Array

MAX_WIDTH = 50_000
# Units within a loose tolerance count only if they explain a stall; within a tight one, always.
_LOOSE = (Tolerance(0.15, 0.02), Tolerance(0.04, 3e-3))
_TIGHT = (Tolerance(0.01, 5e-4), Tolerance(1e-5, 1e-7), Tolerance(-1, -1))
_AS_GOOD = 0.01  # of the loss above its floor: what the smaller network may lose
_FITTED, _EXACT = 1e-5, 1e-12  # of the loss of a constant output
_CLEAR_SADDLE = 1e-3  # of the loss above its floor: the gain along negative curvature

_NOTES = {
    Kind.SILENT: "The unit adds next to nothing to the next layer.",
    Kind.SATURATED: "The activation is flat on nearly all the data, so the incoming weights barely learn.",
    Kind.DEAD: "The activation is flat on all the data, so the incoming weights cannot learn.",
    Kind.CHANNEL: "The units nearly agree, and their large outgoing weights cancel: a channel to infinity, "
    "along which the loss barely falls. A weight penalty closes it.",
}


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
    levels, activities = Levels.at(wide, theta), measure_activity(wide, theta, rng)

    examinations: dict[frozenset[Suspect], _Examination] = {}
    for tolerance in (*_LOOSE, *_TIGHT):
        suspects = [suspect for activity in activities for suspect in activity.suspects(tolerance)]
        if (key := frozenset(suspects)) not in examinations:
            examinations[key] = _Examination(wide, theta, levels, activities, suspects, rng)
        examination = examinations[key]
        if examination.as_good and (tolerance in _TIGHT or examination.frees_units()):
            break
    return examination.report()


class _Examination:
    """What follows if `suspects` are what they seem."""

    def __init__(
        self,
        wide: Metered,
        theta: Array,
        levels: Levels,
        activities: list[Activity],
        suspects: list[Suspect],
        rng: np.random.Generator,
    ) -> None:
        self.wide, self.levels, self.suspects, self.rng = wide, levels, suspects, rng
        self.collapse = Collapse(wide, theta, activities, suspects)
        self.shrunk = self.collapse.narrow.size < wide.size
        self.polished: Polished = polish(self.collapse.narrow, self.collapse.start, levels, self.shrunk)
        self.as_good = self.polished.loss <= levels.loss + _AS_GOOD * levels.excess + levels.noise
        self.fitted = levels.excess - levels.penalty <= _FITTED * levels.span
        self.exact = self.polished.loss - levels.floor <= _EXACT * levels.span
        self._route: Route | None = None

    def route(self) -> Route:
        if self._route is None:
            self._route = Route(self.collapse, self.polished, self.levels)
            if not self.exact:
                self._route.use_spare_units(self.rng)
        return self._route

    def frees_units(self) -> bool:
        """Whether descent has little to gain, and a move of the spare units gets below θ."""
        return self.shrunk and self.polished.near and bool(self.route().steps) and self.route().descends

    def report(self) -> Report:
        findings = self._findings()
        status = self._status(findings)
        gain = max(self.levels.loss - self.polished.loss, 0.0)

        def plan() -> Any:
            route = self.route()
            settled = status == Status.MINIMUM and not route.steps
            return route.escape() if route.descends and not settled else None

        cost = self.wide.meter.cost
        return Report(status, findings, self.levels.loss, gain, cost, self.wide.smooth, plan)

    def _findings(self) -> list[Finding]:
        findings, allowed = [], max(2, self.wide.budget // 6)
        for suspect in self.suspects:
            if suspect.kind == Kind.MERGED:
                group = self.collapse.groups[suspect]
                findings.append(judge(self.collapse, self.polished, group, self.exact, allowed > 0))
                allowed -= 1
            elif suspect.idle or self.polished.minimum is None:  # at a proven minimum nothing runs off
                findings.append(Finding(suspect.kind, suspect.layer, suspect.units, _NOTES[suspect.kind]))
        return findings

    def _status(self, findings: list[Finding]) -> Status:
        polished = self.polished
        if polished.near and polished.minimum and not self.shrunk:
            return Status.MINIMUM
        if self.fitted:
            return Status.FITTED
        if not polished.near or self.exact:
            return Status.UNCONVERGED
        if self.frees_units():
            return Status.STALLED
        if polished.minimum and all(finding.verdict == Verdict.MINIMUM for finding in findings):
            return Status.MINIMUM
        if self.collapse.removed and self._is_minimum():
            return Status.MINIMUM
        route = self.route()
        route.follow_curvature()
        if route.descends and route.base - route.loss > _CLEAR_SADDLE * self.levels.excess:
            return Status.SADDLE
        if any(finding.kind == Kind.CHANNEL for finding in findings):
            return Status.STALLED
        return Status.UNDETERMINED

    def _is_minimum(self) -> bool:
        """A penalty can hold idle units at zero, in a minimum of the whole network."""
        return bool(
            self.wide.penalty.any() and polish(self.wide, self.route().theta, self.levels, False).minimum
        )
