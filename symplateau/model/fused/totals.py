"""Sum a layer's outer products δ xᵀ over all the samples, where the lanes run across samples.

Each entry of the finished sum goes to `deliver(index in θ, value)`; a value may be a vector of entries.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from symplateau.model.fused.plan import Plan
from symplateau.model.fused.vectors import SHORT_SUM, UNCACHED, Outer, outer_entries, tiles
from symplateau.simd.lanes import Lanes, repeat, transposed, when
from symplateau.simd.memory import Memory

_LONG_ROW = 24  # weights; from here on a row of the gradient fills vectors by itself
_MANY_ROWS = 8  # to repay transposing a layer's inputs
_PANEL = 128  # products that are added in registers before the gradient's memory is touched
_TILE_ROWS = 6  # with 4 or 2 registers to a row, this fills the 32 or 16 that there are
_PADDING = 8  # rows a power of two apart would compete for the same lines of the cache

Deliver = Callable[[Any, Lanes], None]


def layer_total(plan: Plan, layer: int, deliver: Deliver, partial: Memory | None = None) -> Any:
    """The better way for a layer. `partial` is room laid out as θ, if there is some to spare."""
    brief = plan.registers == 1  # a step of one short vector, which summing lanes would dominate
    if plan.columns[layer] >= _LONG_ROW and (brief or plan.sizes[layer + 1] >= _MANY_ROWS):
        return LongRows(plan, layer, deliver, partial)
    return ShortRows(plan, layer, deliver)


def pieces(count: int, longest: int) -> Iterator[tuple[int, int]]:
    """Cut fewer than twice `longest` numbers into vectors, each shorter than the last: start and width."""
    for width in (longest >> level for level in range(longest.bit_length())):
        if count & width:
            yield count - count % (2 * width), width


class ShortRows:
    """Each weight has a register, whose lanes are summed at the end."""

    def __init__(self, plan: Plan, layer: int, deliver: Deliver) -> None:
        self.plan, self.layer, self.deliver = plan, layer, deliver
        self.count = plan.offsets[layer + 1] - plan.offsets[layer]
        self.sums = Memory.allocate(self.count, plan.register)
        self.sums.fill(self.count, 0)

    def add(self, terms: Sequence[Outer], block: Lanes, blocks: Lanes, used: Any) -> None:
        """Add vector number `block` of `blocks`, whose lanes from `used` on have no weight."""
        register = self.plan.register
        for index, delta, value in outer_entries(self.plan, self.layer, terms):
            total = self.sums[index]
            for left, right in zip(delta.parts(register), value.parts(register), strict=True):
                total += left * right
            self.sums[index] = total

    def finish(self) -> None:
        for index in repeat(self.count, 3 * SHORT_SUM):
            self.deliver(index + self.plan.offsets[self.layer], self.sums[index].total())
            self.sums[index] = 0


class LongRows:
    """A matrix product, as in BLAS: the lanes run along a row, and a panel of samples is added at once.

    The panel holds δ unit by unit. It holds x transposed, in strips of a tile's width. The biases are summed
    apart, as they would add a register to a row of the usual lengths.
    """

    def __init__(self, plan: Plan, layer: int, deliver: Deliver, partial: Memory | None) -> None:
        self.plan, self.layer, self.deliver = plan, layer, deliver
        self.units, self.inputs, self.register = plan.sizes[layer + 1], plan.sizes[layer], plan.register
        self.columns, self.bias = plan.columns[layer], int(plan.biases[layer])
        self.span = 4 if plan.register == 8 else 2  # registers to a strip
        self.strip = self.span * plan.register
        self.deltas = Memory.allocate(self.units * (_PANEL + _PADDING))
        self.values = Memory.allocate(-(-self.inputs // self.strip) * self.strip * _PANEL)
        self.biases = Memory.allocate(self.units * self.bias, plan.register)
        self.biases.fill(self.units * self.bias, 0)
        start = plan.offsets[layer]
        self.partial = partial.at(start) if partial else Memory.allocate(self.units * self.columns)

    def add(self, terms: Sequence[Outer], block: Lanes, blocks: Lanes, used: Any) -> None:
        """Put a vector in the panel, and multiply if that is full or the vector is the last."""
        width = self.plan.width
        slots = max(1, _PANEL // (width * len(terms)))
        slot, last = block % slots, block == blocks - 1
        for number, term in enumerate(terms):
            first = (slot * len(terms) + number) * width
            for unit in repeat(self.units):
                self.deltas.at(unit * (_PANEL + _PADDING) + first, width)[0] = delta = term.deltas[unit]
                if self.bias and number == 0:
                    self.biases[unit] += functools.reduce(operator.add, delta.parts(self.register))
            self._transpose(term.values, first)
        with when(last | (slot == slots - 1), likely=None):
            depth, (whole, rest) = first + used, divmod(self.inputs, self.strip)
            for strip in repeat(whole, 1):
                self._multiply(strip, self.strip, depth, block >= slots, last)
            if rest:
                self._multiply(whole, rest, depth, block >= slots, last)

    def finish(self) -> None:
        """The last panel has delivered all but the biases."""
        for unit in repeat(self.units * self.bias):
            self.deliver(unit * self.columns + self.plan.offsets[self.layer], self.biases[unit].total())
            self.biases[unit] = 0

    def _transpose(self, values: Memory, first: Lanes) -> None:
        """Copy a vector's samples into the panel's rows from `first` on."""
        register, width = self.register, self.plan.width

        def copy(group: Any, count: int) -> None:
            for part in repeat(self.plan.registers, 1):
                square = [values.at((group * register + k) * width, register)[part] for k in range(count)]
                square += [Lanes.constant(0.0, register)] * (register - count)
                row = group // self.span * _PANEL + first + part * register
                target = self.values.at(row * self.strip + group % self.span * register, register)
                for k, sample in enumerate(transposed(square)):
                    target[k * self.span] = sample

        for group in repeat(self.inputs // register):
            copy(group, register)
        if self.inputs % register:
            copy(self.inputs // register, self.inputs % register)

    def _multiply(self, strip: Any, columns: int, depth: Lanes, resumed: Lanes, last: Lanes) -> None:
        """Add the panel's product for `columns` of a strip, a tile of units at a time."""
        count, values = (
            -(-columns // self.register),
            self.values.at(strip * (self.strip * _PANEL), self.register),
        )
        for units in tiles(self.units, _TILE_ROWS * (2 if count == 1 else 1)):  # or latency would show
            cells = list(enumerate(itertools.product(range(len(units)), range(count))))
            sums, results = (Memory.on_stack(len(cells), self.register) for _ in range(2))
            sums.fill(len(cells), 0)
            corner = units[0] * self.columns + (strip * self.strip + self.bias)
            if self.units * self.columns > UNCACHED:
                for row, column in itertools.product(range(len(units)), range(0, columns + 8, 8)):
                    self.partial.at(corner + (row * self.columns + column)).prefetch()
            deltas = self.deltas.at(units[0] * (_PANEL + _PADDING))
            for sample in repeat(depth):
                vectors = [values[sample * self.span + part] for part in range(count)]
                factors = [deltas[sample + row * (_PANEL + _PADDING)] for row in range(len(units))]
                for k, (row, part) in cells:
                    sums[k] += vectors[part] * factors[row]
            for k, _ in cells:  # a loop over `sums` itself would keep them out of the registers
                results[k] = sums[k]
            for row in repeat(len(units), 1):
                self._put(results.at(row * (count * self.register)), corner + row * self.columns, columns,
                          resumed, last)  # fmt: skip

    def _put(self, results: Memory, start: Any, columns: int, resumed: Lanes, last: Lanes) -> None:
        """Add earlier panels to a run of one row, and keep it for the next panel or deliver it."""
        whole = columns - columns % self.register
        runs = [(first, self.register) for first in range(0, whole, self.register)]
        runs += [(whole + first, width) for first, width in pieces(columns - whole, self.register)]
        with when(resumed, likely=None):
            for first, width in runs:
                results.at(first, width)[0] += self.partial.at(start + first, width)[0]
        with when(~last, likely=None):
            for first, width in runs:
                self.partial.at(start + first, width)[0] = results.at(first, width)[0]
        with when(last, likely=None):
            for first, width in runs:
                self.deliver(start + (first + self.plan.offsets[self.layer]), results.at(first, width)[0])
