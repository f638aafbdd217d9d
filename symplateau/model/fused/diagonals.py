"""The compiled diagonals of the Hessian. They follow `model/diagonal.py`, and are tested against it."""

from collections.abc import Sequence
from typing import Any

from symplateau.model.fused.jobs import AcrossSamples, OnKept
from symplateau.model.fused.plan import Plan
from symplateau.model.fused.vectors import FEW_UNITS, Outer, Term
from symplateau.simd.lanes import Lanes, repeat, when
from symplateau.simd.memory import Memory


class Diagonal(AcrossSamples):
    """`curvatures` has the second derivative of the loss in each unit's sum, and `out` gets the diagonal."""

    def __init__(self, plan: Plan, given: Any) -> None:
        super().__init__(plan, given)
        self.theta, self.coupled = given.theta.memory, bool(plan.loss and not plan.loss.separable)
        self.curvatures, self.squares = self.buffers(plan.sizes[1:]), self.buffers(plan.sizes[:-1])
        self.start_totals_in(given.out.memory)

    def pass_squares(self, passed_on: Sequence[Memory]) -> None:
        """Fill in each layer's curvatures, from its own term and what the layer above passes on."""
        for unit in repeat(self.plan.sizes[-1], FEW_UNITS):
            self.curvatures[-1][unit] = self.slopes[-1][unit] * (
                1 - self.values[-1][unit] if self.coupled else 1
            )
        for layer in reversed(self.layers[1:]):
            for unit, passed in self.sums_below(layer, [Term(self.theta, passed_on[layer])], lambda w: w * w):
                own = self.second_terms[layer - 1][unit] if self.second_terms else 0
                self.curvatures[layer - 1][unit] = self.slopes[layer - 1][unit] ** 2 * passed + own

    def add_curvatures(self) -> None:
        for layer in self.layers:
            for unit in repeat(self.plan.sizes[layer], FEW_UNITS):
                self.squares[layer][unit] = self.values[layer][unit] ** 2
            self.add(layer, [Outer(self.curvatures[layer], self.squares[layer])])


class Recursive(Diagonal, OnKept):
    """Møller's Lemma 6, on a kept pass."""

    def run(self) -> None:
        for _ in self.kept_blocks():
            self.pass_squares(self.curvatures)
            self.add_curvatures()
        self.finish_totals()


class Exact(Diagonal):
    """With a pass of its own, and one more backward pass for each unit after the second layer."""

    def run(self) -> None:
        self.slopes, self.second_terms = (self.buffers(self.plan.sizes[1:]) for _ in range(2))
        sources = [*self.second_terms[:-1], self.slopes[-1]]
        for weight in self.samples():
            self.forward(2)
            self.through_loss(weight, 2)
            self.backward()
            self.pass_squares(sources)
            self._descend(sources, weight)
            self.add_curvatures()
        self.finish_totals()

    def _descend(self, sources: Sequence[Memory], weight: Lanes) -> None:
        """Add the squares of the factors that travel down from a softmax, and then from each unit.

        One loop serves every layer's units, from the top, so the code grows no faster than the depth.
        """
        plan, factors, size = self.plan, [*self.deltas[:-1], self.values[-1]], Memory.on_stack(1, self.width)
        size[0] = -weight
        for number in repeat(self.coupled + sum(plan.sizes[3:])):
            first = int(self.coupled)  # the number of this layer's first unit
            for layer in reversed(self.layers[1:]):
                slopes, below = self.slopes[layer - 1], factors[layer - 1]
                with when(number < first, likely=None):
                    for unit, back in (
                        self.sums_below(layer, [Term(self.theta, factors[layer])]) if first else ()
                    ):
                        below[unit] = slopes[unit] * back
                        self.curvatures[layer - 1][unit] += size[0] * below[unit] ** 2
                with when((number >= first) & (number < first + plan.sizes[layer + 1]), likely=None):
                    size[0] = sources[layer][number - first]
                    row = (number - first) * plan.columns[layer] + (plan.offsets[layer] + plan.biases[layer])
                    for unit in repeat(plan.sizes[layer]):
                        below[unit] = slopes[unit] * self.theta[row + unit]
                first += plan.sizes[layer + 1]
