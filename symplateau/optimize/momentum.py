"""Preconditioned gradient descent with momentum (Møller 1993, 4.8)."""

import dataclasses
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from symplateau.curvature.operators import norm
from symplateau.curvature.power import power_iteration
from symplateau.curvature.preconditioners import Curvature, Preconditioner
from symplateau.optimize.metered import Metered, Point
from symplateau.validation import Array

_FIRST_POWER_STEPS = 5  # later looks start from the last vector, and need one
_WHOLE_INTERVAL = 10  # passes' worth of minibatches between looks at the whole loss


@dataclass(frozen=True)
class GradientDescent:
    """Δθ = -rate AAᵀg + momentum Δθ, on minibatches if there is a `batch_size`.

    Without a `rate` it is 1/|AᵀHA|, which the power method tracks, and a step that raises the loss is
    taken back: it loses its momentum or, if it had none, half its rate.
    """

    rate: float | None = None
    momentum: float = 0.9
    batch_size: int | None = None
    seed: int = 0

    @property
    def monotone(self) -> bool:
        return self.rate is None

    def points(self, view: Metered, start: Point, A: Preconditioner) -> Iterator[Point]:
        rng = np.random.default_rng([self.seed, 1])
        if self.rate is not None and self.batch_size is not None:
            return self._online(view, start, A, self.rate, self.batch_size, rng)
        return self._on_all_samples(view, start, A, rng)

    def _change(self, last: Array, rate: float, A: Preconditioner, point: Point) -> Array:
        return self.momentum * last - rate * A.apply(A.apply_transpose(point.gradient))

    def _on_all_samples(
        self, view: Metered, point: Point, A: Preconditioner, rng: np.random.Generator
    ) -> Iterator[Point]:
        change, dominant = np.zeros_like(point.theta), rng.standard_normal(view.size)
        rate, updates, power_steps = self.rate or 1.0, A.interval, _FIRST_POWER_STEPS
        while True:
            if updates >= A.interval:
                curvature = view.curvature(point)
                changed, updates = A.adapt(curvature, updates), 0
                if self.monotone:
                    dominant, largest = _largest_curvature(curvature, A, dominant, power_steps + changed)
                    rate, power_steps = 1 / largest if largest else rate, 1
            coasting = self.momentum > 0 and change.any()
            change = self._change(change, rate, A, point)
            if self.monotone and not coasting and np.array_equal(point.theta + change, point.theta):
                return
            trial = view.trial(point.theta + change)
            if trial is not None and (not self.monotone or view.gain(point, trial) > 0):
                point, updates = trial, updates + 1
            elif self.monotone:
                change, rate = np.zeros_like(change), rate if coasting else rate / 2
            else:
                return
            yield point

    def _online(
        self, view: Metered, start: Point, A: Preconditioner, rate: float, size: int, rng: np.random.Generator
    ) -> Iterator[Point]:
        theta, change, losses, looked = start.theta, np.zeros_like(start.theta), [], view.meter.cost
        for update in itertools.count():
            batch, _ = view.minibatch(size, rng)
            if (point := batch.trial(theta)) is None:
                return
            point.batch = batch
            if view.meter.cost >= looked + _WHOLE_INTERVAL:
                yield view.trial(theta) or point
                looked = view.meter.cost
            elif update:
                yield point
            curvature = batch.curvature(point)
            A.observe(curvature)
            losses.append(point.loss)
            if update % A.interval == 0:
                A.adapt(dataclasses.replace(curvature, loss=float(np.mean(losses))), A.interval)
                losses.clear()
            change = self._change(change, rate, A, point)
            theta = theta + change


def _largest_curvature(
    curvature: Curvature, A: Preconditioner, vector: Array, steps: int
) -> tuple[Array, float]:
    iterates = power_iteration(lambda y: A.apply_transpose(curvature.product(A.apply(y))), vector)
    *_, (_, image) = itertools.islice(iterates, steps)
    return image if image.any() else vector, norm(image)
