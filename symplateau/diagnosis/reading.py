"""One reading of θ: take some suspect units for what they seem, and measure what follows."""

import dataclasses
import functools
import math

import numpy as np

from symplateau.diagnosis.activity import LOOSE, NONE, TIGHT, Activity, Suspect
from symplateau.diagnosis.case import FEWEST_PASSES, Case
from symplateau.diagnosis.collapse import Collapse
from symplateau.diagnosis.descents import Reached, descend_further, polish
from symplateau.diagnosis.findings import NOTES, Finding, Kind
from symplateau.diagnosis.levels import LARGE, SMALL
from symplateau.diagnosis.route import Escape, Route
from symplateau.diagnosis.status import EXACT, Evidence, Status, is_finished
from symplateau.diagnosis.verdicts import merged_finding
from symplateau.errors import LimitError, NonFiniteError
from symplateau.plateau.rule import Verdict
from symplateau.validation import Array


def measure_activities(case: Case, theta: Array) -> list[Activity]:
    case.charge(len(case.whole.layers))
    return [Activity(*item, theta, case.whole.frozen, case.rng) for item in enumerate(case.whole.layers)]


def best_reading(case: Case, theta: Array) -> "Reading":
    """The reading with the loosest tolerance that holds up.

    Tying the suspects must cost next to nothing, and loosely merged units must also explain a stall.
    """
    activities = measure_activities(case, theta)
    known: dict[tuple[Suspect, ...], Reading] = {}
    for tolerance in (LOOSE, TIGHT, NONE) if case.affords(FEWEST_PASSES) else (TIGHT, NONE):
        suspects = tuple(suspect for activity in activities for suspect in activity.suspects(tolerance))
        try:
            reading = known[suspects] = known.get(suspects) or Reading(case, theta, activities, suspects)
        except (NonFiniteError, LimitError):
            if tolerance == NONE:
                raise
            continue
        if reading.costs_little and (tolerance != LOOSE or (reading.near and reading.evidence.frees_units)):
            break
    return reading


class Reading:
    """The model with `suspects` tied or removed, and polished by a short descent."""

    def __init__(
        self, case: Case, theta: Array, activities: list[Activity], suspects: tuple[Suspect, ...]
    ) -> None:
        self.case, self.suspects, levels = case, suspects, case.levels
        self.collapse = Collapse(case.whole, theta, activities, suspects)
        self.tied = self.collapse.restrict(case.whole)
        # Tying units disturbs the others a little, and without a floor no gain can be called large.
        self.polished = polish(case, self.tied, self.collapse.start, self.collapse.shrunk or not levels.span)
        self.costs_little = self.polished.loss <= levels.loss + SMALL * levels.excess + levels.noise
        self.near = Evidence(levels, self.polished.descent).is_near_critical

    @functools.cached_property
    def evidence(self) -> Evidence:
        """All but the curvature. Each measurement is made only where it can change the status."""
        levels, descent = self.case.levels, self.polished.descent
        kinds = {suspect.kind for suspect in self._shown}
        evidence = Evidence(
            levels,
            descent,
            merged=Kind.MERGED in kinds,
            channel=Kind.CHANNEL in kinds,
            saturated=Kind.SATURATED in kinds,
            minimum=descent.ends_at_minimum and not self.collapse.shrunk,
        )
        if evidence.is_moving and not is_finished(levels) and self._may_be_noise() and self.case.holdout:
            enough = LARGE * min(descent.gain, LARGE * levels.excess)
            evidence = dataclasses.replace(evidence, memorizes=self._descend(enough).gain < enough)
        if self.near and self.collapse.shrunk and levels.unexplained > EXACT:
            evidence = dataclasses.replace(evidence, unit_gain=self.route.gain)
        return evidence

    def _may_be_noise(self) -> bool:
        """By Akaike's rule, each parameter fits noise worth about one sample's share of the loss."""
        case, gain = self.case, self.polished.descent.gain
        if case.validation is not None or case.training is None:
            return True
        return gain < 2 * np.sum(~self.tied.frozen) / case.training.count * case.levels.excess

    def is_minimum(self) -> bool:
        """Whether the whole objective, with its wasted units, has a minimum here."""
        if not (self.near and self.collapse.shrunk):
            return self.evidence.minimum
        if self.polished.minimum and all(found.verdict == Verdict.MINIMUM for found in self.findings):
            return True
        # A penalty can make such a point nondegenerate.
        theta, whole = self.collapse.expand(self.polished.theta), self.case.whole
        return bool(whole.penalty.any() and polish(self.case, whole, theta, patient=False).minimum)

    @functools.cached_property
    def findings(self) -> list[Finding]:
        findings, case = [], self.case
        limit, near = case.cost + case.budget, self.near or self.polished.minimum is not None
        for suspect in self._shown:
            if suspect.kind == Kind.MERGED:
                arguments = self.collapse, self.polished, suspect, near, case.cost < limit
                findings.append(merged_finding(case, *arguments))
            else:
                findings.append(Finding(suspect.kind, suspect.layer, suspect.units, NOTES[suspect.kind]))
        return findings

    @property
    def _shown(self) -> list[Suspect]:
        """Large weights matter only if they may be on their way to infinity; at a minimum they are not."""
        return [
            suspect
            for suspect in self.suspects
            if suspect.kind == Kind.MERGED
            or suspect.idle
            or (self.polished.minimum is None and (self.near or not suspect.faint))
        ]

    def _descend(self, enough: float = math.inf) -> Reached:
        case, ties = self.case, self.collapse
        start = ties.start if case.holdout else ties.expand(self.polished.theta)
        return descend_further(case, case.whole, case.holdout, start, enough, ties=ties)

    @functools.cached_property
    def _end(self) -> Reached:
        """Where the moves start: the critical point, or else the end of a longer descent."""
        return Reached(self.polished.modest, 0.0, True) if self.near else self._descend()

    @functools.cached_property
    def route(self) -> Route:
        route = Route(self.case, self.collapse.expand(self._end.theta))
        if math.isfinite(route.loss) and self.case.levels.share(route.loss) > EXACT**2:
            route.use_spare_units(self.collapse)
        return route

    @np.errstate(all="ignore")
    def escape(self, status: Status) -> Escape | None:
        """The route, lengthened by a search where descent comes to rest without a move that matters."""
        case = self.case
        if self.evidence.memorizes:  # then the end of the descent is no place to start from
            route, at_rest = Route(case, case.theta), True
        else:
            route, at_rest = self.route, self._end.at_rest
        searches = status == Status.UNDETERMINED or route.is_negligible(route.base - route.loss)
        if searches and at_rest and status != Status.MINIMUM and case.affords(case.cost, stages=3):
            # A smaller gain may be only the same plateau again; or, where descent overfits, more of that.
            route.replace_a_unit(share=1 / 2 if self.evidence.memorizes else LARGE / 2)
        # Settling into a critical point is no escape from it.
        return route.escape() if route.steps or status in (Status.UNCONVERGED, Status.FITTED) else None
