"""The compiled loop of descent, whose lanes hold samples of one start, many starts, or units of a layer.

This Python runs at compile time. `compiled.py` names the arguments.
"""

from collections.abc import Callable, Iterator
from typing import Any

from symplateau.model.fused.jobs import AcrossSamples
from symplateau.model.fused.plan import Plan
from symplateau.model.fused.totals import pieces
from symplateau.model.fused.vectors import SHORT_SUM, Backpropagation, outer_entries, tiles
from symplateau.simd.lanes import WHOLE, Lanes, least, repeat, when
from symplateau.simd.memory import Memory


class Descent(Backpropagation):
    """What the layouts share: the update of a parameter, and the records. `single` is one sample a step."""

    start: Lanes

    def __init__(self, plan: Plan, given: Any, penalized: bool, frozen: bool, single: bool) -> None:
        super().__init__(plan, given)
        self.penalized, self.frozen, self.single, self.size = penalized, frozen, single, plan.size
        self.rate = given.rates.memory[0]

    def stepped(self, theta: Lanes, gradient: Lanes, index: Any, width: int) -> Lanes:
        """The next value of the parameter at `index`, or of `width` of them."""
        if self.penalized:
            gradient += theta * self.given.penalty.memory.at(index, width)[0]
        return theta - gradient * (self.given.rates.memory.at(index, width)[0] if self.frozen else self.rate)

    def move(self, index: Any, gradient: Lanes) -> None:
        theta = self.theta.at(index, gradient.width)
        theta[0] = self.stepped(theta[0], gradient, index, gradient.width)

    def save(self, place: Callable[..., Memory]) -> None:
        """Copy θ of each current start to `place(start)`."""
        for index in repeat(self.size, SHORT_SUM):
            place(self.start)[index] = self.theta[index]

    def descend(self, step_once: Callable[[Lanes], Any]) -> None:
        """Take the chunk's steps, and record those that are due."""
        given, (record, due) = self.given, (Memory.on_stack(1, kind=WHOLE) for _ in range(2))
        record[0] = given.first // given.every + 1
        due[0] = record[0] * given.every - given.first - 1
        for step in repeat(given.steps):
            step_once(step)
            with when(step == due[0]):
                self.save(lambda start: given.records.at(start, record[0]))
                record[0] += 1
                due[0] += given.every

    def descend_each(self, step_once: Callable[[Lanes], Any]) -> None:
        for start in repeat(self.given.theta.shape[0]):
            self.start, self.theta = start, self.given.theta.at(start)
            self.descend(step_once)


class Samples(Descent, AcrossSamples):
    """The pass of every other compiled call, which here moves each parameter as its gradient is ready."""

    def run(self) -> None:
        self.start_totals(self.move)
        gathered, rows = self.plan.gathered, self.given.rows
        self.descend_each(lambda step: self.sum_gradient(rows.at(step, self.start) if gathered else None))


class Starts(Descent):
    """θ and its gradient are vectors. Spare lanes repeat the last start, and are never saved."""

    def run(self) -> None:
        width, starts = self.width, self.given.theta.shape[0]
        self.theta, self.gradient = (Memory.allocate(self.size, width) for _ in range(2))
        for group in repeat((starts + (width - 1)) // width):
            self.start, self.used = group * width, least(starts - group * width, width)
            for lane in repeat(width):
                source = self.given.theta.at(self.start + least(lane, self.used - 1))
                for index in repeat(self.size):
                    self.theta.at(lane)[index * width] = source[index]
                self.gather(lane, self.given.rows.at(0)[0])
            self.gradient.fill(self.size, 0)
            self.descend(self._step)
            self.save(self.given.theta.at)

    def gather(self, lane: Any, row: Lanes) -> None:
        for table, vectors, count in self.tables():
            source = table.at(row)
            for i in repeat(count, SHORT_SUM):
                vectors.at(lane)[i * self.width] = source[i]

    def move(self, index: Any, gradient: Lanes) -> None:
        self.theta[index] = self.stepped(self.theta[index], gradient, index, 0)

    def _step(self, step: Lanes) -> None:
        given = self.given
        for sample in repeat(1 if self.single else given.weights.shape[0], 1):
            for lane in repeat(self.used):
                self.gather(lane, given.rows.at(step, self.start + lane, sample)[0])
            self.backpropagate(given.weights.memory[sample] * given.weight)
            for layer in self.layers:
                for index, delta, value in outer_entries(self.plan, layer, self.gradient_terms(layer)):
                    if self.single:
                        self.move(index + self.plan.offsets[layer], delta * value)
                    else:
                        self.gradient[index + self.plan.offsets[layer]] += delta * value
        if not self.single:
            for index in repeat(self.size):
                self.move(index, self.gradient[index])
                self.gradient[index] = 0

    def save(self, place: Callable[..., Memory]) -> None:
        for lane in repeat(self.used):
            target = place(self.start + lane)
            for index in repeat(self.size, SHORT_SUM):
                target[index] = self.theta.at(lane)[index * self.width]


class Units(Descent):
    """One sample of one start. The lanes run along the rows of θ, which is updated in place."""

    def run(self) -> None:
        width, sizes = self.width, self.plan.sizes
        # Each layer's values follow a 1, for the bias. Whatever lies past a layer's end is never used.
        self.lines, self.line_slopes, self.backs = (
            [Memory.allocate(size + 2 * width) for size in sizes] for _ in range(3)
        )
        for memory, size in zip(self.lines + self.line_slopes + self.backs, sizes * 3, strict=True):
            memory.fill(size + 2 * width, 1)
        self.descend_each(self._step)

    def _step(self, step: Lanes) -> None:
        given, sizes, last = self.given, self.plan.sizes, len(self.layers)
        row = given.rows.at(step, self.start)[0]
        for i in repeat(sizes[0], SHORT_SUM):
            self.lines[0][i + 1] = given.inputs.at(row)[i]
        for layer in range(last):
            self._forward(layer)
        for k in repeat(sizes[-1], 1):  # the few outputs take a vector each, as in the other layouts
            self.values[-1][k], self.targets[k] = self.lines[-1][k + 1], given.targets.at(row)[k]
        self.through_loss(given.weight, 1)
        for k in repeat(sizes[-1], 1):
            self.backs[-1][k + 1] = self.deltas[-1].at(k * self.width)[0]
        for layer in reversed(range(last)):
            self._backward(layer)

    def _spans(self, layer: int) -> Iterator[tuple[Any, int]]:
        """A row of weights as whole vectors, then ever shorter ones: where each begins, and its width."""
        columns = self.plan.columns[layer]
        for part in repeat(columns // self.width, 4):
            yield part * self.width, self.width
        whole = columns - columns % self.width
        yield from ((whole + first, width) for first, width in pieces(columns - whole, self.width))

    def _inputs(self, memories: list[Memory], layer: int, first: Any, width: int) -> Memory:
        return memories[layer].at(first + (1 - self.plan.biases[layer]), width)

    def _forward(self, layer: int) -> None:
        count, line = self.plan.sizes[layer + 1], self.lines[layer + 1]
        for units in tiles(count, self.plan.tile):
            rests: list[Any] = [-0.0] * len(units)
            for k in range(len(units)):
                self.sums[k] = -0.0
            for first, width in self._spans(layer):
                values = self._inputs(self.lines, layer, first, width)[0]
                for k, unit in enumerate(units):
                    product = values * self.theta.at(self._index(layer, unit, first), width)[0]
                    if width == self.width:
                        self.sums[k] += product
                    else:
                        rests[k] += product.total()
            for k, unit in enumerate(units):
                line[unit + 1] = self.sums[k].total() + rests[k]
        if layer < len(self.plan.activations):
            outputs, slopes = line.at(1, self.width), self.line_slopes[layer + 1].at(1, self.width)
            for part in repeat(-(-count // self.width), 4):
                outputs[part], slopes[part] = self.activation(layer, outputs[part], 1)

    def _index(self, layer: int, unit: Any, column: Any) -> Any:
        return unit * self.plan.columns[layer] + self.plan.offsets[layer] + column

    def _backward(self, layer: int) -> None:
        """Pass the layer's δ back through each weight, and then move the weight."""
        if layer:
            self.backs[layer].fill(self.plan.sizes[layer] + 1, 0)
        for units in tiles(self.plan.sizes[layer + 1], self.plan.tile):
            deltas = [self.backs[layer + 1][unit + 1] for unit in units]
            if layer < len(self.plan.activations):
                deltas = [
                    d * self.line_slopes[layer + 1][unit + 1] for d, unit in zip(deltas, units, strict=True)
                ]
            for first, width in self._spans(layer):
                values = self._inputs(self.lines, layer, first, width)[0]
                backs = self._inputs(self.backs, layer, first, width)
                total = backs[0]
                for unit, delta in zip(units, deltas, strict=True):
                    index = self._index(layer, unit, first)
                    total += self.theta.at(index, width)[0] * delta
                    self.move(index, values * delta)
                if layer:
                    backs[0] = total
