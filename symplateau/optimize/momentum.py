"""Preconditioned gradient descent with momentum (Møller 1993, 4.8)."""

import itertools
from collections.abc import Iterator

import numpy as np

from symplateau.curvature.operators import norm
from symplateau.curvature.preconditioners import Curvature, Preconditioner
from symplateau.errors import NonFiniteError
from symplateau.optimize.objective import Objective, Point
from symplateau.validation import Array


def _downhill(A: Preconditioner, point: Point) -> Array:
    return -A.apply(A.apply_transpose(point.gradient))


def with_fixed_rate(
    objective: Objective, point: Point, A: Preconditioner, rate: float, momentum: float
) -> Iterator[Point]:
    """(4.8) as it stands. Ends if it diverges."""
    change = np.zeros_like(point.theta)
    for update in itertools.count():
        if update % A.interval == 0:
            A.adapt(objective.curvature(point), A.interval)
        change = rate * _downhill(A, point) + momentum * change
        if (trial := objective.trial(point.theta + change)) is None:
            return
        point = trial
        yield point


def with_safe_rate(
    objective: Objective, point: Point, A: Preconditioner, momentum: float, rng: np.random.Generator
) -> Iterator[Point]:
    """(4.8) with the rate 1/|AᵀHA|, which the power method tracks. Ends when θ can no longer move.

    A step that raises the loss is taken back. It loses its momentum or, if it had none, half its rate.
    """
    change, dominant = np.zeros_like(point.theta), rng.standard_normal(len(point.theta))
    rate, updates, power_steps = 1.0, A.interval, 5
    while True:
        if updates >= A.interval:
            curvature = objective.curvature(point)
            changed = A.adapt(curvature, updates)
            dominant, largest = _power_steps(curvature, A, dominant, power_steps + changed)
            rate, updates, power_steps = 1 / largest if largest else rate, 0, 1
        coasting = momentum > 0 and change.any()
        change = rate * _downhill(A, point) + momentum * change
        if not coasting and np.array_equal(point.theta + change, point.theta):
            return
        trial = objective.trial(point.theta + change)
        if trial is not None and point.gain_to(trial) > 0:
            point, updates = trial, updates + 1
        else:
            change, rate = np.zeros_like(change), rate if coasting else rate / 2
        yield point


def _power_steps(curvature: Curvature, A: Preconditioner, vector: Array, steps: int) -> tuple[Array, float]:
    for _ in range(steps):
        image = A.apply_transpose(curvature.product(A.apply(vector / norm(vector))))
        vector = image if image.any() else vector
    return vector, norm(image)


def online(
    objective: Objective,
    point: Point,
    A: Preconditioner,
    rate: float,
    momentum: float,
    batch_size: int,
    rng: np.random.Generator,
) -> Iterator[Point]:
    """(4.8) on fresh minibatches; each point has the loss and gradient of its own. Ends if it diverges."""
    change, losses = np.zeros_like(point.theta), []
    try:
        point = objective.batch(point.theta, batch_size, rng)
        for update in itertools.count():
            curvature = objective.curvature(point)
            A.observe(curvature)
            losses.append(point.loss)
            if update % A.interval == 0:
                A.adapt(Curvature(curvature.product, curvature.diagonal, float(np.mean(losses))), A.interval)
                losses.clear()
            change = rate * _downhill(A, point) + momentum * change
            point = objective.batch(point.theta + change, batch_size, rng)
            yield point
    except NonFiniteError:
        return
