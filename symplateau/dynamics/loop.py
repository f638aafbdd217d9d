"""The compiled loop of gradient descent. This Python runs at compile time; see codegen/lanes.py.

This is backpropagation on a vector of samples. layouts.py decides where the samples come from, how
weights are read and how gradients are kept.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from symplateau.simd import elementary
from symplateau.simd.lanes import WHOLE, Lanes, Memory, Tensor, greatest, repeat, when

_FEW_UNITS, SHORT_SUM = 4, 8  # loops up to these lengths are written out
MOST_ACROSS_STARTS = 4096  # parameters; a vector for each of them fits in the second cache
_MOST_ON_STACK = 4096  # numbers in a buffer


class Arguments(NamedTuple):
    """What the compiled function is called with."""

    theta: Tensor  # (starts, parameters)
    records: Tensor  # (starts, records, parameters)
    penalty: Tensor
    work: Tensor  # `room` numbers, from the start of a cache line
    inputs: Tensor  # (rows, n); column-major and padded to whole vectors unless `gathered`
    targets: Tensor  # (rows, m), likewise
    weights: Tensor  # of a step's samples; padded with zeros to whole vectors of samples
    rows: Tensor  # (steps, starts, samples); only its shape counts unless `gathered`
    rate: Lanes
    first: Lanes
    steps: Lanes
    every: Lanes


@dataclass(frozen=True)
class Loop:
    sizes: tuple[int, ...]
    biases: tuple[bool, ...]
    activations: list[Callable[..., Any]]  # a → (φ, φ')
    slope: Callable[..., Any]  # (output, target) → (ℓ',); for a softmax, of the class's share
    softmax: bool
    penalized: bool
    width: int  # lanes to a vector
    register: int  # lanes to a register
    tile: int  # vectors that the registers hold with room to spare
    gathered: bool  # whether `rows` picks the samples
    single: bool  # one sample a step, so that no gradient need be kept
    gradient_only: bool  # leave θ as it is, and put the gradient in the first record


def room(sizes: tuple[int, ...], width: int) -> int:
    """A bound on the workspace that any layout needs."""
    parameters = sum((fan_in + 1) * units for fan_in, units in itertools.pairwise(sizes))
    for_units = sum(size + 8 for size in sizes) * (4 * width + 300)  # values, δ, and short rows' gradients
    return 2 * parameters + 2 * width * min(parameters, MOST_ACROSS_STARTS) + for_units


class Backpropagation:
    """Backpropagation on one vector of samples, and the bookkeeping of records."""

    def __init__(self, loop: Loop, *arguments: Any) -> None:
        self.loop, self.given, self.width = loop, Arguments(*arguments), loop.width
        self.taken = 0  # of the workspace
        self.columns = [size + bias for size, bias in zip(loop.sizes, loop.biases, strict=False)]
        self.offsets = [0]
        for units, columns in zip(loop.sizes[1:], self.columns, strict=True):
            self.offsets.append(self.offsets[-1] + units * columns)
        self.size = self.offsets[-1]
        self.values = [self.allocate(size, loop.width) for size in loop.sizes]
        self.deltas = [self.allocate(size, loop.width) for size in loop.sizes[1:]]  # φ' at first
        self.targets = self.allocate(loop.sizes[-1], loop.width)
        self.sums = Memory.on_stack(loop.tile, loop.width)
        self.clock = Memory.on_stack(2, kind=WHOLE)  # the next record, and its step within the chunk
        self.theta: Memory
        self.start: Lanes

    def allocate(self, count: int, width: int) -> Memory:
        """Small buffers go on the stack, where the compiler can turn them into registers."""
        numbers = count * (width or 1)
        if numbers <= _MOST_ON_STACK:
            return Memory.on_stack(count, width)
        memory = self.given.work.at(self.taken, width=width)
        self.taken += -(-numbers // 8) * 8
        assert self.taken <= room(self.loop.sizes, self.width)
        return memory

    def fill(self, memory: Memory, count: int, value: float) -> None:
        for index in repeat(count, 3 * SHORT_SUM):
            memory[index] = value

    def add(self, layer: int, index: Any, delta: Lanes, value: Lanes) -> None:
        """Add delta · value to a parameter's gradient."""
        raise NotImplementedError

    def stepped(self, theta: Lanes, gradient: Lanes, penalty: Memory) -> Lanes:
        if self.loop.penalized:
            gradient += theta * penalty[0]
        return theta - gradient * self.given.rate

    def gather(self, lane: Any, row: Lanes) -> None:
        for table, vectors, count in self.tables():
            source = table.at(row)
            for i in repeat(count, SHORT_SUM):
                vectors.at(lane)[i * self.width] = source[i]

    def tables(self) -> list[tuple[Tensor, Memory, int]]:
        sizes = self.loop.sizes
        return [(self.given.inputs, self.values[0], sizes[0]), (self.given.targets, self.targets, sizes[-1])]

    def backpropagate(self, weight: Lanes) -> None:
        last = len(self.columns) - 1
        for layer in range(last + 1):
            self._forward(layer)
        self.output_deltas(weight)
        for layer in range(last, 0, -1):
            self._backward(layer)
        for layer in range(last + 1):  # last, since `add` may change the weights
            self.outer(layer)

    def output_deltas(self, weight: Lanes) -> None:
        if self.loop.softmax:
            self._share_out(self.values[-1], self.loop.sizes[-1])
        for unit in repeat(self.loop.sizes[-1], _FEW_UNITS):
            self.deltas[-1][unit] = self.loop.slope(self.values[-1][unit], self.targets[unit])[0] * weight

    def _row(self, layer: int, unit: Any) -> Any:
        """The index of a unit's first weight; its bias, if any, is the one before."""
        return unit * self.columns[layer] + (self.offsets[layer] + self.loop.biases[layer])

    def tiles(self, count: int) -> Iterator[list[Any]]:
        """The units in small sets, so that each vector that is loaded serves several of them."""
        tile = self.loop.tile
        for index in repeat(count // tile, 1):
            yield [index * tile + unit for unit in range(tile)]
        if count % tile:
            yield list(range(count - count % tile, count))

    def _dots(
        self, vectors: Memory, count: int, firsts: list[Any], stride: int, bias: bool = False
    ) -> list[Lanes]:
        """The products of the vectors with the runs of weights that begin at `firsts`, after any bias."""
        for k, first in enumerate(firsts):
            self.sums[k] = self.theta[first - 1] if bias else -0.0  # which, unlike 0.0, adds no instruction
        for i in repeat(count, SHORT_SUM):
            vector = vectors[i]
            for k, first in enumerate(firsts):
                self.sums[k] += vector * self.theta[first + i * stride]
        return [self.sums[k] for k in range(len(firsts))]

    def _forward(self, layer: int) -> None:
        values, count = self.values[layer + 1], self.loop.sizes[layer + 1]
        for units in self.tiles(count):
            rows = [self._row(layer, unit) for unit in units]
            sums = self._dots(self.values[layer], self.loop.sizes[layer], rows, 1, self.loop.biases[layer])
            for unit, value in zip(units, sums, strict=True):
                values[unit] = value
        if layer < len(self.loop.activations):
            for unit in repeat(count, _FEW_UNITS):
                values[unit], self.deltas[layer][unit] = self.loop.activations[layer](values[unit])

    def _share_out(self, logits: Memory, count: int) -> None:
        self.sums[0] = logits[0]
        for k in repeat(count, _FEW_UNITS):
            self.sums[0] = greatest(self.sums[0], logits[k])
        largest, self.sums[0] = self.sums[0], 0.0
        for k in repeat(count, _FEW_UNITS):
            logits[k] = elementary.exp_negative(logits[k] - largest)
            self.sums[0] += logits[k]
        inverse = 1 / self.sums[0]
        for k in repeat(count, _FEW_UNITS):
            logits[k] *= inverse

    def _backward(self, layer: int) -> None:
        for units in self.tiles(self.loop.sizes[layer]):
            firsts = [self._row(layer, 0) + unit for unit in units]
            sums = self._dots(self.deltas[layer], self.loop.sizes[layer + 1], firsts, self.columns[layer])
            for unit, value in zip(units, sums, strict=True):
                self.deltas[layer - 1][unit] *= value

    def outer(self, layer: int) -> None:
        for units in self.tiles(self.loop.sizes[layer + 1]):
            rows = [(self._row(layer, unit), self.deltas[layer][unit]) for unit in units]
            for row, delta in rows if self.loop.biases[layer] else ():
                self.add(layer, row - 1, delta, delta.like(1))
            for i in repeat(self.loop.sizes[layer], SHORT_SUM):
                value = self.values[layer][i]
                for row, delta in rows:
                    self.add(layer, row + i, delta, value)

    def save(self, place: Callable[..., Memory]) -> None:
        """Copy θ of each current start to `place(start)`."""
        for index in repeat(self.size, SHORT_SUM):
            place(self.start)[index] = self.theta[index]

    def descend(self, step_once: Callable[[Lanes], None]) -> None:
        """Take the chunk's steps, and record those that are due."""
        given, clock = self.given, self.clock
        clock[0] = given.first // given.every + 1
        clock[1] = clock[0] * given.every - given.first - 1
        for step in repeat(given.steps):
            step_once(step)
            with when(step == clock[1]):
                self.save(lambda start: given.records.at(start, clock[0]))
                clock[0] += 1
                clock[1] += given.every
