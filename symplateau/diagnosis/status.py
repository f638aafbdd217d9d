"""The evidence of a diagnosis as plain numbers, and the pure function that names the status."""

import enum
from dataclasses import dataclass
from typing import NamedTuple

from symplateau.diagnosis.levels import LARGE, SMALL, Levels

EXACT = 1e-5  # of the way from the floor to a constant's loss: as near as training in float32 gets


class Status(enum.StrEnum):
    """The state of a model's training. docs/diagnose.md says what each means, and what to do."""

    BLOCKED = "blocked"
    STALLED = "stalled"
    SADDLE = "saddle"
    UNCONVERGED = "unconverged"
    MINIMUM = "minimum"
    FITTED = "fitted"
    UNDETERMINED = "undetermined"


class Conclusion(NamedTuple):
    status: Status
    summary: str


BLOCKED = Conclusion(
    Status.BLOCKED, "Training is blocked: its set-up has to change before more of it can help."
)
STALLED = Conclusion(Status.STALLED, "The network is stalled on a plateau, and some units are wasted.")
SADDLE = Conclusion(Status.SADDLE, "The network is near a saddle: the loss curves down in some direction.")
UNCONVERGED = Conclusion(
    Status.UNCONVERGED, "Training has not converged: plain descent still lowers the loss. Keep going."
)
MINIMUM = Conclusion(
    Status.MINIMUM, "The network is at or near a proper local minimum. To do better, restart or add units."
)
FITTED = Conclusion(Status.FITTED, "The network fits the data: their loss is close to its floor.")
SEEMS_FITTED = Conclusion(
    Status.UNDETERMINED,
    "The loss is close to the lowest that was found for any outputs, but its true floor is not known.",
)
MEMORIZES = Conclusion(
    Status.UNDETERMINED,
    "More training may only overfit: descent lowers the loss of the samples that it sees, but not clearly "
    "that of others.",
)
HELD_BY_DROPOUT = Conclusion(
    Status.UNDETERMINED,
    "More of the same training may gain little: descent lowers the loss in evaluation mode, but not clearly "
    "the loss with dropout or other noise, which your training descends. Lower the dropout, or finish "
    "without it.",
)
UNDETERMINED = Conclusion(
    Status.UNDETERMINED, "Cannot tell: a short descent gains little, but no minimum could be established."
)


class Descent(NamedTuple):
    """What a short descent showed, with merged units tied and idle ones removed."""

    gain: float = 0.0
    late_gain: float = 0.0  # in its second half, if it used up its budget
    went_far: bool = False  # whether some weight moved by over a tenth of its natural unit
    settles: bool = True  # whether it levelled off near θ
    ends_at_minimum: bool = False  # with a positive definite Hessian


@dataclass(frozen=True)
class Evidence:
    """All that the status rests on. A measurement that was not made has its default."""

    levels: Levels
    descent: Descent = Descent()  # noqa: RUF009
    blocked: bool = False  # a cause was confirmed that no move of θ repairs
    dead_layer: bool = False
    merged: bool = False
    channel: bool = False
    saturated: bool = False
    minimum: bool = False  # of the whole objective, and not only under the ties
    memorizes: bool = False  # whether the descent's gain fails to carry over to unseen samples
    held_by_dropout: bool = False  # whether descent gains only once the model's noise is off
    unit_gain: float = 0.0  # of moving the wasted units after the descent, if that ends below θ's loss
    curvature_gain: float = 0.0  # the same for the Hessian's lowest eigenvector

    @property
    def is_moving(self) -> bool:
        """Whether descent still has something to gain."""
        gain, levels = self.descent.gain - self.levels.noise, self.levels
        if not self.descent.settles or (gain > LARGE * levels.excess and not self.descent.ends_at_minimum):
            return True
        # Where noise makes up most of the loss, a small share of it can be most of what is left to learn.
        return self.descent.went_far and gain > SMALL * levels.excess * (levels.span > 0)

    @property
    def is_near_critical(self) -> bool:
        descent, levels = self.descent, self.levels
        ends_in_a_fit = levels.share(levels.loss - descent.gain) <= EXACT**2
        small = descent.gain - levels.noise <= LARGE * levels.excess
        return descent.settles and (small or descent.ends_at_minimum) and not ends_in_a_fit

    @property
    def frees_units(self) -> bool:
        return self.is_near_critical and not self.memorizes and self.unit_gain > self.descent.late_gain


def is_finished(levels: Levels) -> bool:
    """Whether what is left to gain is too little to be worth more training."""
    mostly_floor = levels.unexplained < 1 / 2 and levels.loss - levels.penalty < (1 + LARGE) * levels.floor
    return levels.unexplained <= (LARGE if levels.classifies_well else SMALL) or mostly_floor


def conclude(evidence: Evidence) -> Conclusion:
    """The status that the evidence supports; the first rule that applies decides."""
    levels, descent, near = evidence.levels, evidence.descent, evidence.is_near_critical
    finished, moving = is_finished(levels), evidence.is_moving and not evidence.memorizes
    if evidence.blocked or (evidence.dead_layer and not (evidence.frees_units or evidence.curvature_gain)):
        return BLOCKED
    if levels.floor_is_known and levels.unexplained <= EXACT:
        return FITTED
    if evidence.frees_units and (evidence.merged or not finished):
        return STALLED
    if evidence.minimum and not moving:
        return MINIMUM
    if near and evidence.channel:
        return STALLED
    if finished:
        return FITTED if levels.floor_is_known else SEEMS_FITTED
    if evidence.memorizes:
        return MEMORIZES
    unconverged = HELD_BY_DROPOUT if evidence.held_by_dropout else UNCONVERGED
    if not near:
        return unconverged
    if evidence.saturated and not descent.late_gain:  # healthy networks have them too, but go on descending
        return STALLED
    if evidence.curvature_gain > max(SMALL * LARGE * levels.excess, descent.late_gain):
        return SADDLE
    return unconverged if moving else UNDETERMINED
