"""`diagnose`: look for the usual causes, examine the units, and name the status."""

import dataclasses
import math
from typing import Any

import numpy as np

from symplateau import validation as checks
from symplateau.curvature.operators import generator
from symplateau.diagnosis import status
from symplateau.diagnosis.activity import TIGHT
from symplateau.diagnosis.case import Case, data_loss
from symplateau.diagnosis.causes import Cause, CauseKind, causes_of_overflow, find_causes
from symplateau.diagnosis.deferred import Deferred
from symplateau.diagnosis.dropout import is_held_by_dropout
from symplateau.diagnosis.findings import NOTES, Finding, Kind
from symplateau.diagnosis.levels import Levels, measure_levels
from symplateau.diagnosis.reading import Reading, best_reading, measure_activities
from symplateau.diagnosis.report import Report
from symplateau.diagnosis.status import Conclusion, Evidence, conclude
from symplateau.errors import InputError, NonFiniteError
from symplateau.model.protocols import Objective
from symplateau.model.training import Training, training_of
from symplateau.optimize import Metered
from symplateau.validation import Array

MAX_WIDTH = 50_000  # units in a layer


@np.errstate(all="ignore")
def diagnose(problem: Objective, theta: Any, validation: Any = None, *, seed: int = 0) -> Report:
    """Say why the loss has stopped falling at θ, whether waiting will help, and what to do.

    Parameters
    ----------
    problem : Problem, or any other objective
        Such as one from `from_torch`, `from_sklearn` or `from_jax`.
    theta : array_like, (size,)
        As training left it. It may hold NaN.
    validation : (X, y), Data, DataLoader or objective, optional
        Samples that training did not see, in the form that the importer took. Descents are stopped and
        escapes are judged by them. By default a quarter of the samples does that, if there are 100.
    seed : int
        For the random projections, the choice of those samples, and the trials of new weights.

    Returns
    -------
    Report

    References
    ----------
    D. Tsutsui, Neural Computation 32 (2020) 683-710, for merged units.
    """
    if not isinstance(problem, Objective):
        raise InputError(f"`problem` must be a Problem or an imported model, not a {type(problem).__name__}.")
    widest = max((len(layer.outgoing) for layer in problem.layers), default=0)
    checks.within_limit(widest, MAX_WIDTH, "units in a layer", "Every pair of them is compared.")
    training, whole, rng = training_of(problem), Metered(problem), generator(seed)
    unseen = _validation(problem, training, validation)
    try:
        theta = checks.vector(theta, problem.size, "theta").copy()
        case = _case(whole, training, theta, rng)
    except NonFiniteError:
        if np.shape(theta) != (problem.size,):
            raise
        return _report_of_overflow(whole, training, np.asarray(theta, float), rng)

    case.validation = unseen
    causes = find_causes(case)
    if any(cause.blocks for cause in causes):
        suspects = [s for activity in measure_activities(case, theta) for s in activity.suspects(TIGHT)]
        findings = [Finding(s.kind, s.layer, s.units, NOTES[s.kind]) for s in suspects if not s.faint]
        return _report(case, conclude(Evidence(case.levels, blocked=True)), causes, findings)

    dead_layer = any(cause.kind == CauseKind.DEAD for cause in causes)
    reading, evidence, findings = _examine(case, dead_layer)
    conclusion = conclude(evidence)
    held = conclusion == status.UNCONVERGED and is_held_by_dropout(case, evidence.descent.gain)

    report = _report(case, conclude(dataclasses.replace(evidence, held_by_dropout=held)), causes, findings)
    move = Deferred(lambda: reading.escape(conclusion.status))
    descent = {"descent_gain": reading.polished.descent.gain, "losses": reading.polished.losses}
    return dataclasses.replace(report, **descent, _move=move)  # type: ignore[arg-type]


def _case(whole: Metered, training: Training | None, theta: Array, rng: np.random.Generator) -> Case:
    outputs = training.outputs(theta) if training else None
    return Case(whole, training, theta, measure_levels(whole, training, theta, outputs), rng, outputs)


def _examine(case: Case, dead_layer: bool) -> tuple[Reading, Evidence, list[Finding]]:
    """Add the costlier measurements one by one, as long as the status depends on them."""
    reading = best_reading(case, case.theta)
    evidence = reading.evidence
    if not evidence.frees_units:
        evidence = dataclasses.replace(evidence, minimum=reading.is_minimum())
    is_open = evidence.is_near_critical and conclude(evidence) in (status.UNDETERMINED, status.UNCONVERGED)
    if is_open and not (evidence.saturated or evidence.minimum) and case.affords(case.cost, stages=2):
        # The units may be only on their way to merge, to fall silent, or into a channel.
        ahead = best_reading(case, reading.collapse.expand(reading.polished.theta))
        if ahead.evidence.frees_units or (ahead.near and ahead.evidence.channel):
            findings = [
                dataclasses.replace(found, note=f"Seen after a short descent. {found.note}", _time=None)
                for found in ahead.findings
            ]
            return ahead, ahead.evidence, findings
    if is_open and not evidence.minimum and case.whole.smooth and len(case.whole.free):
        reading.route.follow_curvature()
        evidence = dataclasses.replace(evidence, curvature_gain=reading.route.gain)
    evidence = dataclasses.replace(evidence, dead_layer=dead_layer)
    return reading, evidence, reading.findings


def _validation(problem: Objective, training: Training | None, given: Any) -> Objective | None:
    if isinstance(given, Objective) and given.size != problem.size:
        raise InputError(f"`validation` has {given.size} parameters, but `problem` has {problem.size}.")
    if given is None or isinstance(given, Objective):
        return given
    if training is None:
        raise InputError("This objective has no samples, so `validation` must be an objective of its own.")
    if isinstance(given, np.ndarray) or (isinstance(given, tuple | list) and len(given) != 2):
        raise InputError("`validation` must be a pair (X, y), a Data or a DataLoader.")
    return training.on(*(given if isinstance(given, tuple | list) else [given])).objective


def _report_of_overflow(
    whole: Metered, training: Training | None, theta: Array, rng: np.random.Generator
) -> Report:
    """Nothing can be measured at such a θ, so the causes are sought from a fresh start."""
    start = np.where(whole.frozen, theta, training.initial()) if training else np.zeros(whole.size)
    case = (
        _case(whole, training, start, rng) if training else Case(whole, None, start, Levels(0, 0, 0, 0), rng)
    )
    case.levels = dataclasses.replace(case.levels, loss=math.inf, classifies_well=False)
    report = _report(case, status.BLOCKED, causes_of_overflow(case, theta), [])
    return dataclasses.replace(report, loss=math.nan)


def _report(case: Case, conclusion: Conclusion, causes: list[Cause], findings: list[Finding]) -> Report:
    whole, levels, training = case.whole, case.levels, case.training
    unexamined = training.unexamined if training else ()
    if not whole.layers and not training:
        unexamined = ("The objective shows no units, outputs or samples, so only its slopes were examined.",)
    holdout = case.validation and case.holdout
    return Report(
        *conclusion,
        causes=causes,
        findings=sorted(findings, key=lambda found: found.kind not in (Kind.MERGED, Kind.CHANNEL)),
        loss=levels.loss,
        floor=levels.floor if levels.floor_is_known else None,
        constant_loss=levels.constant,
        validation_loss=data_loss(holdout.unseen, case.theta) if holdout else None,
        layers=tuple((layer.name, len(layer.outgoing)) for layer in whole.layers),
        unexamined=tuple(unexamined),
        smooth=whole.smooth,
        cost=case.cost,
    )
