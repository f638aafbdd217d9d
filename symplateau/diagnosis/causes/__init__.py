"""The usual causes of a stall. Each is named only when a measurement confirms it."""

import contextlib

import numpy as np

from symplateau.diagnosis.case import Case
from symplateau.diagnosis.causes import outputs, weights
from symplateau.diagnosis.causes.cause import Cause, CauseKind, confirmed
from symplateau.diagnosis.status import is_finished
from symplateau.errors import LimitError, NonFiniteError
from symplateau.validation import Array

__all__ = ["Cause", "CauseKind", "causes_of_overflow", "find_causes"]


def find_causes(case: Case) -> list[Cause]:
    """The most basic first: a bad scale or rate kills units, and not the other way round."""
    training = case.training
    if training is None:
        return []
    checks = [outputs.shape, outputs.softmax]
    if not is_finished(case.levels):
        checks += [outputs.output_range, outputs.linear, weights.scale, weights.rate, weights.dead]
    causes: list[Cause] = []
    for check in [*checks, outputs.floor]:
        # The reruns that confirm a rate, and the floor, mean little while something else blocks training.
        if check in (weights.rate, outputs.output_range, outputs.floor) and any(c.blocks for c in causes):
            continue
        with contextlib.suppress(NonFiniteError, LimitError):
            causes += filter(None, [check(case, training)])
    return causes


def causes_of_overflow(case: Case, theta: Array) -> list[Cause]:
    """For a θ at which the loss is not finite. `case` holds a fresh start in its place."""
    training, broken = case.training, int(np.sum(~np.isfinite(theta)))
    evidence = f"Training diverged: {broken:,} of {len(theta):,} parameters are NaN or infinite."
    evidence = evidence if broken else "Training diverged: the loss overflows."
    remedy = "Start again with a lower learning rate, or clip the gradients."
    scale = rate = None
    if training is not None:
        with contextlib.suppress(NonFiniteError, LimitError):
            scale = weights.scale(case, training)
            rate = weights.rate_too_high(case, training)
    if rate is not None:
        rate = Cause(rate.kind, f"{evidence} {rate.evidence}", rate.remedy, rate.numbers)
    return [*filter(None, [scale]), rate or confirmed(CauseKind.RATE, evidence, remedy, not_finite=broken)]
