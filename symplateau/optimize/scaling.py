"""The default preconditioner, under which no minimizer depends on the units of the data."""

import numpy as np

from symplateau.curvature.preconditioners import Curvature, Preconditioner
from symplateau.model.protocols import Objective
from symplateau.validation import Array


class Natural(Preconditioner):
    """Natural units, shortened where the penalty is steeper than the data's loss, and 0 where frozen."""

    adapts = True

    def __init__(self, objective: Objective, theta: Array) -> None:
        self.objective, self._updates, self._due = objective, 0, 2 * self.interval
        self._measure(theta)
        self.first_units, self.first_gradient_scale = self.units, self.gradient_scale

    def _measure(self, theta: Array) -> None:
        objective = self.objective
        self.units, self.gradient_scale = objective.natural_units(theta), objective.gradient_scale(theta)
        self.scales = self.units * ~objective.frozen
        if objective.penalty.any():
            # What a step of one unit does to the data's loss; the least, as the penalty inflates the others.
            effects = self.gradient_scale * self.scales
            stiffness = np.min(effects, where=effects > 0, initial=np.inf)
            self.scales = self.scales / np.sqrt(1 + objective.penalty * self.units**2 / stiffness)

    def adapt(self, curvature: Curvature, updates: int, rounds: int = 1) -> bool:
        """The units follow the hidden layers. These settle, so each look waits longer than the last."""
        self._updates += updates
        if self._updates < self._due or curvature.theta is None:
            return False
        self._due = 3 * self._updates
        self._measure(curvature.theta)
        return True
