"""Whether descent also lowers the loss that training sees: its mean over the draws of dropout."""

import dataclasses
import math

from symplateau.diagnosis.case import PARTS, WORK, Case, Holdout
from symplateau.diagnosis.descents import descend_further
from symplateau.diagnosis.levels import LARGE, SMALL
from symplateau.model.protocols import Objective
from symplateau.optimize import Metered

_STEPS = 100  # that the descent should afford, before more work goes into further draws


def is_held_by_dropout(case: Case, plain_gain: float) -> bool:
    """Descend with fixed draws, and judge that by other draws on the same samples.

    Dropout holds training if that gains under half the share of the loss that descent gained without it.
    """
    training = case.training
    if training is None or not training.has_dropout:
        return False

    def drawn(draws: float) -> Objective:
        return training.with_dropout(math.ceil(draws), int(case.rng.integers(2**31))).objective

    # By Akaike's rule, each parameter fits the fixed draws by about one sample's share of the loss.
    draws = math.ceil(min(len(case.whole.free) / training.count / SMALL, WORK / case.whole.work / _STEPS))
    seen = Metered(drawn(draws))
    unseen = Metered(drawn(draws), seen.meter)
    holdout = Holdout(seen, unseen, lambda: [drawn(draws / PARTS) for _ in range(PARTS)])
    # Where noise makes up most of the loss, little of it can be gained with or without dropout.
    share = min(LARGE, plain_gain / case.levels.excess / 2) if case.levels.excess else LARGE
    enough = share * (seen.trial_loss(case.theta) - case.levels.floor)
    reached = descend_further(
        dataclasses.replace(case, whole=seen), seen, holdout, case.theta, enough, _STEPS
    )
    case.charge(draws * seen.meter.cost)
    return reached.gain < enough
