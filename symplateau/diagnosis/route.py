"""Put the spare units to work, one move after another, and check that the result helps the user."""

import contextlib
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from symplateau.diagnosis import moves, regression
from symplateau.diagnosis.case import Case, data_loss
from symplateau.diagnosis.collapse import Collapse
from symplateau.diagnosis.descents import descend_further
from symplateau.diagnosis.levels import LARGE, SMALL
from symplateau.diagnosis.verdicts import MAX_FAN_IN
from symplateau.errors import AssumptionError, LimitError, NonFiniteError
from symplateau.validation import Array

_TRIES = 4  # of new weights that fail, after which more are not worth their cost
TRIAL_STEPS = 100  # of the user's optimizer: ten times the memory of the usual momentum
_OVERFLOW = NonFiniteError, LimitError, np.linalg.LinAlgError  # moments overflow before the loss does


@dataclass(frozen=True, eq=False)
class Escape:
    """A point of lower loss, and the way to it.

    Attributes
    ----------
    theta : ndarray
    loss : float
    moves : tuple of str
        In words; empty if it only descends.
    predicted_gain, measured_gain : float
        Of the moves. The prediction is None if a unit in use was replaced.
    polish_gain : float
        Of the descent before them.
    cost : float
        In gradient evaluations, with those of the diagnosis.
    """

    theta: Array = field(repr=False)
    loss: float
    moves: tuple[str, ...]
    predicted_gain: float | None
    measured_gain: float
    polish_gain: float
    cost: float


class Route:
    """Steps from the end of a descent, each of which lowers the measured loss."""

    def __init__(self, case: Case, theta: Array) -> None:
        self.case, self.theta = case, theta
        self.loss = self.base = case.whole.trial_loss(theta)
        self.steps: list[tuple[str, float | None]] = []

    @property
    def descends(self) -> bool:
        """Whether it ends below the user's own point."""
        return self.loss < self.case.levels.loss - self.case.levels.noise

    @property
    def gain(self) -> float:
        return self.base - self.loss if self.descends else 0.0

    def use_spare_units(self, collapse: Collapse) -> None:
        case = self.case
        limit = case.cost + case.budget / 2
        for group in collapse.groups:
            small = case.whole.layers[group.layer].incoming.shape[1] <= MAX_FAN_IN
            for pair in zip(group.units[::2], group.units[1::2], strict=False):
                if case.cost < limit:
                    split = self._best(moves.splits(case, self.theta, group.layer, pair) if small else ())
                    steps = [split]
                    if split is None or self.is_negligible(self.loss - split.loss):
                        steps += [self._revival(group.layer, pair[1], twin=pair[0])]
                    self._add(min(filter(None, steps), key=lambda step: step.loss, default=None))
        failures = 0
        for idle in collapse.removed:
            if case.cost < limit and failures < _TRIES:
                step = self._revival(idle.layer, idle.units[0], twin=None)
                failures += step is None
                self._add(step)

    def is_negligible(self, gain: float) -> bool:
        """Whether training would take too long to get away from a move that gained only this."""
        return gain < SMALL**2 * self.case.levels.excess

    def _revival(self, layer: int, unit: int, twin: int | None) -> moves.Step | None:
        """The best of many random units fits some noise. Past the first, it must help unseen samples too."""
        step = self._best(moves.revivals(self.case, self.theta, self.loss, layer, unit, twin))
        if step is None or not self.steps:
            return step
        return step if _unseen_gain(self.case, self.theta, step.theta) > 0 else None

    def follow_curvature(self) -> None:
        with contextlib.suppress(AssumptionError):  # some of PyTorch's operations have no second derivative
            self._add(self._best(moves.downward_curves(self.case, self.theta)))

    def replace_a_unit(self, share: float) -> None:
        """Give a unit in use new weights, and descend. It counts if it gains `share` of what is left."""
        case, whole, left = self.case, self.case.whole, self.loss - self.case.levels.floor
        if left <= SMALL * case.levels.excess:
            return
        limit, enough = case.cost + case.budget, self.loss - share * left - case.levels.noise
        with contextlib.suppress(*_OVERFLOW):
            choices = [
                (index, removal)
                for index, layer in enumerate(whole.layers)
                if len(layer.outgoing) <= regression.MAX_REGRESSORS
                for removal in regression.removals(layer, self.theta, whole.frozen)
            ]
            case.charge(len(whole.layers))
            choices.sort(key=lambda choice: choice[1].missed)
            for index, removal in itertools.islice(itertools.cycle(choices), _TRIES):
                without = self.theta.copy()
                np.add.at(without, removal.indices, removal.change)
                loss = whole.trial_loss(without)
                paths = moves.revivals(case, without, loss, index, removal.unit, None)
                if step := moves.best_step(case, without, loss, paths):
                    end = descend_further(case, whole, case.holdout, step.theta).theta
                    loss = whole.trial_loss(end)
                    if loss < enough and _unseen_gain(case, self.theta, end) > share * left / 2:
                        who = f"unit {removal.unit} of {whole.layers[index].name}"
                        name = f"replace {who} by one that fits the residual, and descend"
                        return self._add(moves.Step(name, end, loss, None))
                if case.cost > limit:
                    break

    def _add(self, step: moves.Step | None) -> None:
        if step is not None:
            self.theta, self.loss = step.theta, step.loss
            self.steps.append((step.name, step.predicted))

    def _best(self, paths: Iterable[moves.Path]) -> moves.Step | None:
        with contextlib.suppress(*_OVERFLOW):
            return moves.best_step(self.case, self.theta, self.loss, paths)
        return None

    def escape(self) -> Escape | None:
        """The end of the route, unless it is no lower than θ, or would harm the user's own training."""
        case, theta, loss = self.case, self.theta, self.loss
        if not self.descends:
            return None
        level = moves.balanced(case, theta)
        if (level != theta).any() and (other := case.whole.trial_loss(level)) < (loss + case.levels.loss) / 2:
            theta, loss = level, other
        if _harms(case, theta):
            return None
        predictions = [predicted for _, predicted in self.steps if predicted is not None]
        predicted = float(sum(predictions)) if len(predictions) == len(self.steps) else None
        names, gain = tuple(name for name, _ in self.steps), self.base - self.loss
        return Escape(theta, loss, names, predicted, gain, case.levels.loss - loss - gain, case.cost)


def _unseen_gain(case: Case, start: Array, end: Array) -> float:
    """On the samples that the descents did not see; inf if there are none."""
    return case.holdout.gain(start, end) if case.holdout else np.inf


def _harms(case: Case, theta: Array) -> bool:
    """Whether the user's optimizer does clearly worse from `theta`, or the validation data suffer."""
    ends, training, levels = [theta, case.theta], case.training, case.levels
    if training is not None and training.optimizer is not None:
        paths: list[list[float]] = [[], []]
        for side, start in enumerate(ends):
            for point in user_steps(case, start, min(TRIAL_STEPS, case.budget)):
                ends[side] = point
                paths[side].append(case.whole.trial_loss(point))
        after, before = paths
        worst = max([*before, levels.loss, levels.constant or levels.loss])
        # The user's own run may not come back from a spike, as a final sigmoid saturates in float32.
        spikes = training.final is not None and max(after, default=0) > worst + levels.span + levels.excess
        if spikes or len(after) < len(before):
            return True
        if before and after[-1] > max(before[-1], levels.loss) + LARGE * levels.excess:
            return True
    if case.validation is None or case.holdout is None:
        return False
    new, old = (data_loss(case.holdout.unseen, end) for end in ends)
    return new > old + SMALL * abs(old - levels.floor)


def user_steps(case: Case, theta: Array, steps: int, rate_factor: float = 1.0) -> Iterator[Array]:
    """θ after each step of the user's optimizer, started afresh. It ends early if they overflow."""
    training = case.training
    assert training is not None and training.optimizer is not None
    for point in training.run(theta, steps, rate_factor=rate_factor, resume=False):
        case.charge(min(1, (training.optimizer.batch_size or training.count) / training.count))
        yield point
