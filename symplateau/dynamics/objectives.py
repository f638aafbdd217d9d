"""Descent on any objective, through its own gradient: an exact expectation, or an imported model."""

import contextlib
from typing import Any

import numpy as np

from symplateau.dynamics.fields import reduced
from symplateau.errors import NonFiniteError
from symplateau.model.protocols import Objective
from symplateau.validation import Array


@np.errstate(all="ignore")
def descend(
    objective: Objective, records: Array, steps: Array, learning_rate: float, batch: Any, bar: Any
) -> None:
    """Fill in one start's records, taken at `steps`. `batch` is None, or its size and a generator."""
    objective, theta, _, lift = reduced(objective, records[0])
    records[1:] = np.nan
    with contextlib.suppress(NonFiniteError):  # it has diverged
        for record, count in zip(records[1:], np.diff(steps), strict=True):
            for _ in range(count):
                source = objective.minibatch(*batch)[0] if batch else objective
                theta = theta - learning_rate * source.gradient(theta)
                bar.update()
            record[:] = lift(theta) if lift else theta
