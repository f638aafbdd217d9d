"""Count the work of a diagnosis in gradient evaluations, and say how much of it is affordable."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from symplateau.errors import LimitError, NonFiniteError
from symplateau.model import Network, Problem
from symplateau.model.backprop import Pass
from symplateau.validation import Array

_WORK = 4e10  # samples × parameters that one stage may spend: some five seconds
_UNIT_WORK = 100  # an activation takes about as long as this many weights
_LEAST, _MOST = 8, 1_000
_MAX_DENSE = 1_000  # parameters


@dataclass
class Meter:
    cost: float = 0.0


class Metered(Problem):
    """A problem that adds each pass over the data to `meter`, even one that gives only the loss."""

    def __init__(self, like: Problem, meter: Meter, network: Network, penalty: Array) -> None:
        super().__init__(network, like.data, like.loss_function, scale=like.scale, penalty=penalty)
        self.meter = meter
        self._work = len(self.data) * (self.size + _UNIT_WORK * sum(network.sizes[1:]))

    @property
    def budget(self) -> int:
        """The passes that one stage of the diagnosis may take."""
        return int(max(_LEAST, min(_WORK / self._work, _MOST, 100 + 20 * self.size)))

    def has_spent(self, stages: int) -> bool:
        return self.meter.cost * self._work > stages * _WORK

    @property
    def affords_hessian(self) -> bool:
        return self.size <= _MAX_DENSE and self._hessian_cost * self._work <= _WORK

    @property
    def _hessian_cost(self) -> float:
        # With one hidden layer it takes size² products a sample, and a gradient at least 2 size.
        return self.size * (0.5 if len(self.network.activations) == 1 else 2)

    def passes(self, theta: Array, order: int, loss_order: int | None = None) -> Iterator[Pass]:
        self.meter.cost += 1
        return super().passes(theta, order, loss_order)

    def loss(self, theta: Any) -> float:
        self.meter.cost += 1
        return super().loss(theta)

    def loss_and_gradient(self, theta: Any) -> tuple[float, Array]:
        self.meter.cost += 1
        return super().loss_and_gradient(theta)

    def hessian(self, theta: Any) -> Array:
        self.meter.cost += self._hessian_cost
        return super().hessian(theta)

    def trial_loss(self, theta: Array) -> float:
        """The loss, or inf where a step went too far to evaluate it."""
        try:
            return self.loss(theta)
        except (NonFiniteError, LimitError):
            return math.inf
