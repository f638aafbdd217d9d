"""What is being diagnosed, and how much work may be spent on it."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from symplateau.diagnosis.levels import Levels, penalty_of
from symplateau.errors import NonFiniteError
from symplateau.model.protocols import Objective
from symplateau.model.training import Activity, Outputs, Training, training_of
from symplateau.optimize import Metered
from symplateau.validation import Array

WORK = 4e10  # multiplications that one stage may spend: some five seconds
FEWEST_PASSES, MOST_PASSES = 8, 1_000  # of one stage, whatever their work
ENOUGH_SAMPLES = 100  # with fewer, the loss on a quarter of them is too noisy to stop by
PARTS = 8  # of the unseen samples, whose scatter gives a standard error to about a quarter


@dataclass(frozen=True)
class Holdout:
    """The objective on the samples that a descent may see, and on those that judge it."""

    seen: Metered
    unseen: Metered
    divide: Callable[[], list[Objective]]  # the unseen ones in PARTS independent parts; or none

    @staticmethod
    def of(seen: Metered, unseen: Metered) -> "Holdout":
        def divide() -> list[Objective]:
            samples = training_of(unseen.objective)
            if samples is None or samples.count < PARTS:
                return []
            return [samples.subset(np.arange(i, samples.count, PARTS)).objective for i in range(PARTS)]

        return Holdout(seen, unseen, divide)

    def gain(self, start: Array, end: Array) -> float:
        """The fall of the unseen loss, less two standard errors: the best of many points is partly luck."""
        if not self._parts:
            return data_loss(self.unseen, start) - data_loss(self.unseen, end)
        falls = [data_loss(part, start) - data_loss(part, end) for part in self._parts]
        return float(np.nan_to_num(np.mean(falls) - 2 * np.std(falls, ddof=1) / np.sqrt(PARTS), nan=-np.inf))

    @functools.cached_property
    def _parts(self) -> list[Metered]:
        return [Metered(part, self.unseen.meter, self.unseen.share / PARTS) for part in self.divide()]


@dataclass(eq=False)
class Case:
    """The user's objective and θ. Every evaluation goes to the meter of `whole`."""

    whole: Metered
    training: Training | None
    theta: Array
    levels: Levels
    rng: np.random.Generator
    outputs: Outputs | None = None
    validation: Objective | None = None

    @property
    def budget(self) -> int:
        """The passes over the data that one stage may take."""
        passes = min(WORK / self.whole.work, MOST_PASSES, 100 + 20 * self.whole.size)
        return int(max(FEWEST_PASSES, passes))

    @property
    def cost(self) -> float:
        return self.whole.meter.cost

    def charge(self, passes: float = 1) -> None:
        """Count passes over the data that do not go through `whole`."""
        self.whole.meter.cost += passes

    def affords(self, passes: float, stages: int = 1) -> bool:
        return passes * self.whole.work <= stages * WORK

    def metered(self, objective: Objective, share: float = 1.0) -> Metered:
        return Metered(objective, self.whole.meter, share)

    @functools.cached_property
    def fresh_units(self) -> Array | float:
        """The natural units at a fresh start. They are inf if there is none."""
        if self.training is not None:
            with contextlib.suppress(NonFiniteError):
                start = np.where(self.whole.frozen, self.theta, self.training.initial())
                return self.training.as_trained().objective.natural_units(start)
        return np.inf

    @functools.cached_property
    def activity(self) -> list[Activity]:
        self.charge()
        return self.training.activity(self.theta) if self.training else []

    @functools.cached_property
    def holdout(self) -> Holdout | None:
        """The user's validation data, or else a quarter of the samples if there are enough."""
        if (validation := self.validation) is not None:
            unseen = self.metered(validation, validation.work / self.whole.work)
            return Holdout.of(self.whole, unseen)
        return self.split(self.training) if self.training else None

    def split(self, training: Training) -> Holdout | None:
        if training.count < ENOUGH_SAMPLES:
            return None
        unseen, seen = (
            training.subset(np.sort(rows)) for rows in np.split(self._order, [training.count // 4])
        )
        return Holdout.of(self.metered(seen.objective, 0.75), self.metered(unseen.objective, 0.25))

    @functools.cached_property
    def _order(self) -> Array:
        assert self.training is not None
        return self.rng.permutation(self.training.count)


def data_loss(view: Metered, theta: Array) -> float:
    """The loss without its penalty; inf where it overflows."""
    loss = view.trial_loss(theta)
    return loss - penalty_of(view, theta) if loss < np.inf else loss
