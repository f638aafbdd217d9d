"""Steps of gradient descent for a group of starts, on the NumPy kernels."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from symplateau.dynamics.batches import Batches
from symplateau.model import Data, Problem
from symplateau.model.backprop import Block, backpropagate, blocks
from symplateau.model.sums import SampleSums
from symplateau.validation import Array

GROUP_ELEMENTS = 16_384  # in the widest layer: enough to hide Python, and still in the cache


def is_summed(objective: Any) -> bool:
    """Whether the loss is a network's sum over samples, and neither exact nor an imported function."""
    return isinstance(objective, Problem) and isinstance(objective.sums, SampleSums)


class Chunk(NamedTuple):
    """Steps `first` + 1 to `first` + `steps`. A step k that `every` divides is record k / `every`."""

    first: int
    steps: int
    every: int


@dataclass(frozen=True)
class Stepper:
    """θ ← θ - learning_rate ∇L, where L is summed over `samples` samples a step."""

    problem: Problem
    learning_rate: float
    samples: int
    starts: int
    steps: int
    random: bool  # whether each step draws its samples

    name = "numpy"
    generator = np.random.Generator
    threaded = False  # BLAS has threads of its own, and the rest holds the interpreter's lock
    work_per_chunk = 2e7  # parameters × samples between two looks at Ctrl-C

    @property
    def group_size(self) -> int:
        """How many starts to advance together."""
        return max(1, GROUP_ELEMENTS // (self.samples * max(self.problem.network.sizes)))

    @cached_property
    def rates(self) -> Array:
        """The learning rate of each parameter."""
        return self.learning_rate * ~self.problem.frozen

    def prepare(self, data: Data) -> Any:
        """All the data, in the form that `full` takes."""
        return partial(self._gradient, list(blocks(self.problem.network, data, self.problem.scale)))

    def full(self, theta: Array, prepared: Any, chunk: Chunk, records: Array) -> None:
        """Advance θ (starts, parameters) in place on all the data, and fill in `records`."""
        self.advance(theta, (prepared for _ in range(chunk.steps)), chunk, records)

    def drawn(self, theta: Array, batches: Batches, chunk: Chunk, records: Array) -> None:
        """The same on random samples."""
        weights = np.full(self.samples, self.problem.scale / self.samples)
        steps = ([(batches.inputs[rows].mT, batches.targets[rows].mT, weights)] for rows in batches.rows)
        self.advance(theta, (partial(self._gradient, step) for step in steps), chunk, records)

    def _gradient(self, parts: list[Block], theta: Array) -> Array:
        network, loss = self.problem.network, self.problem.loss_function
        first, *rest = parts
        total = network.pack(backpropagate(network, loss, theta, first, 1).gradient())
        for block in rest:
            total += network.pack(backpropagate(network, loss, theta, block, 1).gradient())
        return total

    @np.errstate(all="ignore")
    def advance(
        self, theta: Array, gradients: Iterable[Callable[[Array], Array]], chunk: Chunk, records: Array
    ) -> None:
        """Take a step with each function, which gives a new array with the data's gradient."""
        penalty = self.problem.penalty if self.problem.penalized else None
        for step, gradient in enumerate(gradients, start=chunk.first + 1):
            change = gradient(theta)
            if penalty is not None:
                change += penalty * theta
            change *= self.rates if self.frozen else self.learning_rate
            theta -= change
            if step % chunk.every == 0:
                records[:, step // chunk.every] = theta

    @cached_property
    def frozen(self) -> bool:
        return bool(self.problem.frozen.any())
