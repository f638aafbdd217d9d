"""The two ways to fill the lanes of the compiled loop: with samples of one start, or with many starts."""

import itertools
from collections.abc import Callable
from typing import Any

from symplateau.codegen.lanes import Lanes, Memory, least, repeat
from symplateau.dynamics.loop import SHORT_SUM, Backpropagation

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
        self.theta = self.allocate(self.size, 0)
        for start in repeat(self.given.theta.shape[0]):
            self.start = start
            self._copy(self.given.theta.at(self.start), self.theta)
            self.descend(self._step, lambda place: self._copy(self.theta, place(self.start)))

    def _copy(self, source: Memory, target: Memory) -> None:
        for index in repeat(self.size, SHORT_SUM):
            target[index] = source[index]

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
        for part in repeat(pitch // span, 1):
            self._add_columns(layer, part * span, span)
        if pitch % span:
            self._add_columns(layer, pitch - pitch % span, pitch % span)

    def _add_columns(self, layer: int, first: Any, count: int) -> None:
        """Σ δ xᵀ over the vector's samples, for `count` registers of each row."""
        pitch, sums = self.pitches[layer], Memory.on_stack(self.loop.tile * count, self.loop.register)
        for units in self.tiles(self.loop.sizes[layer + 1]):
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
            self.descend(self._step, self._save)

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

    def _save(self, place: Callable[..., Memory]) -> None:
        for lane in repeat(self.used):
            target = place(self.start + lane)
            for index in repeat(self.size, SHORT_SUM):
                target[index] = self.theta.at(lane)[index * self.width]
