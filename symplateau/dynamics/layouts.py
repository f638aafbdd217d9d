"""What fills the lanes of the compiled loop: samples of one start, many starts, or units of a layer."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

from symplateau.dynamics.loop import SHORT_SUM, Backpropagation
from symplateau.simd.lanes import Lanes, Memory, least, repeat

_LONG_ROW = 24  # weights; from here on a row of the gradient fills vectors by itself
_MANY_ROWS = 8  # to repay transposing a layer's inputs


class AcrossSamples(Backpropagation):
    """θ is scalars. A weight's gradient is a register whose lanes are summed once a step.

    That would crowd the cache in a layer with long rows, so there the lanes run along a row instead.
    """

    def run(self) -> None:
        register, layers = self.loop.register, range(len(self.columns))
        brief = self.width == register  # a step of one short vector: summing lanes would dominate it
        shapes = zip(self.loop.sizes[1:], self.columns, strict=True)
        self.long = [columns >= _LONG_ROW and (brief or units >= _MANY_ROWS) for units, columns in shapes]
        self.pitches = [-(-c // register) if self.long[k] else c for k, c in enumerate(self.columns)]
        counts = [self.loop.sizes[layer + 1] * self.pitches[layer] for layer in layers]
        self.gradients = [self.allocate(count, register) for count in counts]
        self.rows = {k: self.allocate(self.width * self.pitches[k], register) for k in layers if self.long[k]}
        for layer in layers:
            self.fill(self.gradients[layer], counts[layer], 0)
        for layer, rows in self.rows.items():
            self.fill(rows, self.width * self.pitches[layer], 1)  # which a bias keeps
        for start in repeat(self.given.theta.shape[0]):
            self.start, self.theta = start, self.given.theta.at(start)
            self.descend(self._step)

    def _step(self, step: Lanes) -> None:
        given, width = self.given, self.width
        for block in repeat(given.weights.shape[0] // width):
            self.used = least(given.rows.shape[2] - block * width, width)
            if self.loop.gathered:
                rows = given.rows.at(step, self.start, block * width)
                for lane in repeat(width):
                    self.gather(lane, rows[least(lane, self.used - 1)])
            else:
                for table, vectors, count in self.tables():
                    for i in repeat(count, SHORT_SUM):
                        vectors[i] = table.at(0, i, width=width)[block]
            self.backpropagate(given.weights.at(0, width=width)[block])
        for layer, long in enumerate(self.long):
            (self._update_rows if long else self._update)(layer)

    def add(self, layer: int, index: Any, delta: Lanes, value: Lanes) -> None:
        for left, right in zip(delta.parts(self.loop.register), value.parts(self.loop.register), strict=True):
            self.gradients[layer][index - self.offsets[layer]] += left * right

    def _update(self, layer: int) -> None:
        gradient = self.gradients[layer]
        for index in repeat(self.offsets[layer + 1] - self.offsets[layer], 3 * SHORT_SUM):
            self.move(index + self.offsets[layer], gradient[index].total())
            gradient[index] = 0

    def outer(self, layer: int) -> None:
        if not self.long[layer]:
            return super().outer(layer)
        register, pitch = self.loop.register, self.pitches[layer]
        for lane in repeat(self.used):
            row = self.rows[layer].at(lane * (pitch * register) + int(self.loop.biases[layer]))
            for i in repeat(self.loop.sizes[layer]):
                row[i] = self.values[layer].at(lane)[i * self.width]
        span = self.width // register
        for units in self.tiles(self.loop.sizes[layer + 1]):
            for part in repeat(pitch // span, 1):
                self._add_columns(layer, units, part * span, span)
            if pitch % span:
                self._add_columns(layer, units, pitch - pitch % span, pitch % span)

    def _add_columns(self, layer: int, units: list[Any], first: Any, count: int) -> None:
        """Σ δ xᵀ over the vector's samples, for `count` registers of each unit's row."""
        pitch, sums = self.pitches[layer], Memory.on_stack(len(units) * count, self.loop.register)
        cells = list(enumerate(itertools.product(units, range(count))))
        for k, (unit, part) in cells:
            sums[k] = self.gradients[layer][unit * pitch + first + part]
        for lane in repeat(self.used):
            values = [self.rows[layer][lane * pitch + first + part] for part in range(count)]
            for k, (unit, part) in cells:
                sums[k] += values[part] * self.deltas[layer].at(lane)[unit * self.width]
        for k, (unit, part) in cells:
            self.gradients[layer][unit * pitch + first + part] = sums[k]

    def _update_rows(self, layer: int) -> None:
        register, columns, pitch = self.loop.register, self.columns[layer], self.pitches[layer]
        for unit in repeat(self.loop.sizes[layer + 1]):
            row = self.gradients[layer].at(unit * (pitch * register), register)
            first = unit * columns + self.offsets[layer]
            for part in repeat(columns // register):
                self.move(first + part * register, row[part], register)
            for i in range(columns - columns % register, columns):
                self.move(first + i, row.at(i)[0])
            self.fill(row, pitch, 0)

    def move(self, index: Any, gradient: Lanes, width: int = 0) -> None:
        theta = self.theta.at(index, width)
        if self.loop.gradient_only:
            self.given.records.at(self.start).at(index, width)[0] = gradient
        else:
            theta[0] = self.stepped(theta[0], gradient, self.given.penalty.at(index, width=width))


class AcrossStarts(Backpropagation):
    """θ and its gradient are vectors. Spare lanes repeat the last start, and are never saved."""

    def run(self) -> None:
        width, starts = self.width, self.given.theta.shape[0]
        self.theta, self.gradient = (self.allocate(self.size, width) for _ in range(2))
        for group in repeat((starts + (width - 1)) // width):
            self.start, self.used = group * width, least(starts - group * width, width)
            for lane in repeat(width):
                source = self.given.theta.at(self.start + least(lane, self.used - 1))
                for index in repeat(self.size):
                    self.theta.at(lane)[index * width] = source[index]
                self.gather(lane, self.given.rows.at(0)[0])
            self.fill(self.gradient, self.size, 0)
            self.descend(self._step)
            self.save(self.given.theta.at)

    def add(self, layer: int, index: Any, delta: Lanes, value: Lanes) -> None:
        if self.loop.single:
            self.move(index, delta * value)
        else:
            self.gradient[index] += delta * value

    def move(self, index: Any, gradient: Lanes) -> None:
        self.theta[index] = self.stepped(self.theta[index], gradient, self.given.penalty.at(index))

    def _step(self, step: Lanes) -> None:
        given = self.given
        for sample in repeat(1 if self.loop.single else given.weights.shape[0], 1):
            for lane in repeat(self.used):
                self.gather(lane, given.rows.at(step, self.start + lane, sample)[0])
            self.backpropagate(given.weights.at(sample)[0])
        if not self.loop.single:
            for index in repeat(self.size):
                self.move(index, self.gradient[index])
                self.gradient[index] = 0

    def save(self, place: Callable[..., Memory]) -> None:
        for lane in repeat(self.used):
            target = place(self.start + lane)
            for index in repeat(self.size, SHORT_SUM):
                target[index] = self.theta.at(lane)[index * self.width]


class AcrossUnits(Backpropagation):
    """One sample of one start. The lanes run along the rows of θ, which is updated in place."""

    def run(self) -> None:
        width, sizes = self.width, self.loop.sizes
        # Each layer's values follow a 1, for the bias. Whatever lies past a layer's end is never used.
        self.lines = [self.allocate(size + 2 * width, 0) for size in sizes]
        self.slopes = [self.allocate(size + 2 * width, 0) for size in sizes]
        self.backs = [self.allocate(size + 2 * width, 0) for size in sizes]
        for memories in (self.lines, self.slopes, self.backs):
            for memory, size in zip(memories, sizes, strict=True):
                self.fill(memory, size + 2 * width, 1)
        for start in repeat(self.given.theta.shape[0]):
            self.start, self.theta = start, self.given.theta.at(start)
            self.descend(self._step)

    def _step(self, step: Lanes) -> None:
        given, sizes, last = self.given, self.loop.sizes, len(self.columns)
        row = given.rows.at(step, self.start)[0]
        for i in repeat(sizes[0], SHORT_SUM):
            self.lines[0][i + 1] = given.inputs.at(row)[i]
        for layer in range(last):
            self._forward(layer)
        for k in repeat(sizes[-1], 1):  # the few outputs take a vector each, as in the other layouts
            self.values[-1][k], self.targets[k] = self.lines[-1][k + 1], given.targets.at(row)[k]
        self.output_deltas(given.weights.at(0)[0])
        for k in repeat(sizes[-1], 1):
            self.backs[-1][k + 1] = self.deltas[-1].at(k * self.width)[0]
        for layer in reversed(range(last)):
            self._backward(layer)

    def _spans(self, layer: int) -> Iterator[tuple[Any, int]]:
        """A row of weights as whole vectors, then ever shorter ones: where each begins, and its width."""
        columns = self.columns[layer]
        for part in repeat(columns // self.width, 4):
            yield part * self.width, self.width
        for width in (4, 2, 1):
            if columns % self.width & width:
                yield columns - columns % (2 * width), width

    def _inputs(self, memories: list[Memory], layer: int, first: Any, width: int) -> Memory:
        return memories[layer].at(first + (1 - self.loop.biases[layer]), width)

    def _forward(self, layer: int) -> None:
        count, line = self.loop.sizes[layer + 1], self.lines[layer + 1]
        for units in self.tiles(count):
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
        if layer < len(self.loop.activations):
            outputs, slopes = line.at(1, self.width), self.slopes[layer + 1].at(1, self.width)
            for part in repeat(-(-count // self.width), 4):
                outputs[part], slopes[part] = self.loop.activations[layer](outputs[part])

    def _index(self, layer: int, unit: Any, column: Any) -> Any:
        return unit * self.columns[layer] + self.offsets[layer] + column

    def _backward(self, layer: int) -> None:
        """Pass the layer's δ back through each weight, and then move the weight."""
        if layer:
            self.fill(self.backs[layer], self.loop.sizes[layer] + 1, 0)
        for units in self.tiles(self.loop.sizes[layer + 1]):
            deltas = [self.backs[layer + 1][unit + 1] for unit in units]
            if layer < len(self.loop.activations):
                deltas = [d * self.slopes[layer + 1][unit + 1] for d, unit in zip(deltas, units, strict=True)]
            for first, width in self._spans(layer):
                values = self._inputs(self.lines, layer, first, width)[0]
                backs = self._inputs(self.backs, layer, first, width)
                total = backs[0]
                for unit, delta in zip(units, deltas, strict=True):
                    index = self._index(layer, unit, first)
                    theta = self.theta.at(index, width)
                    total += theta[0] * delta
                    theta[0] = self.stepped(
                        theta[0], values * delta, self.given.penalty.at(index, width=width)
                    )
                if layer:
                    backs[0] = total
