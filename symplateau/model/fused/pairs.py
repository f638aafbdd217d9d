"""The exact loss and gradient of erf units without biases. This Python runs at compile time.

It follows `State.loss` and `State.gradient`, on the same symbolic integrals. Its tables have a row for each
of the student's units, and whole registers of columns: the student's units, the teacher's, and zeros.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from symplateau.model.fused.totals import pieces
from symplateau.model.fused.vectors import tiles
from symplateau.simd.expressions import evaluate
from symplateau.simd.lanes import Lanes, lane_numbers, repeat, where
from symplateau.simd.memory import Memory
from symplateau.symbolic.pairs import kernel

_TILE = 4  # units on each side of a tile of overlaps: 16 sums in registers


class ErfPairs:
    """`out` is the gradient, then the loss less the teacher's part. pairs/compiled.py names the arguments."""

    def __init__(self, given: Any, sizes: tuple[int, ...], teachers: int, register: int) -> None:
        self.given, self.register, (self.inputs, self.units, self.outputs) = given, register, sizes
        self.pitch = -(-(self.units + teachers) // register) * register
        self.table = Memory.allocate(self.units * self.pitch)
        # Σw of each side's units, their first column, and their number.
        self.sides = [(given.spreads.memory, 0, self.units), (given.taught.memory, self.units, teachers)]

    def run(self) -> None:
        self.table.fill(self.units * self.pitch, 0)
        self._overlaps()
        self._integrals()
        self._weights()

    def _runs(self) -> Iterator[tuple[Any, int]]:
        """The inputs as vectors: where each begins, and its width."""
        whole = self.inputs - self.inputs % self.register
        yield from ((part * self.register, self.register) for part in repeat(whole // self.register, 1))
        yield from ((whole + first, width) for first, width in pieces(self.inputs - whole, self.register))

    def _overlaps(self) -> None:
        """Fill the table with w_i · Σ w_u."""
        for spreads, offset, count in self.sides:
            for rows in tiles(self.units, _TILE):
                for columns in tiles(count, _TILE):
                    cells = list(enumerate(itertools.product(rows, columns)))
                    sums, rests = Memory.on_stack(len(cells), self.register), [-0.0] * len(cells)
                    sums.fill(len(cells), 0)
                    for first, width in self._runs():
                        for k, (i, u) in cells:
                            weights = self.given.theta.memory.at(i * self.inputs + first, width)[0]
                            product = weights * spreads.at(u * self.inputs + first, width)[0]
                            if width == self.register:
                                sums[k] += product
                            else:
                                rests[k] += product.total()
                    for k, (i, u) in cells:
                        self.table[i * self.pitch + u + offset] = sums[k].total() + rests[k]

    def _integrals(self) -> None:
        """Give the loss and the outgoing weights' gradient, and put the factor of each Σw in the table."""
        given, register, pitch, start = self.given, self.register, self.pitch, self.units * self.inputs
        variances, outgoing = Memory.allocate(pitch), Memory.allocate(self.outputs * pitch)
        products, gain, weight = Memory.allocate(pitch), given.gains.memory[0], given.factors.memory[0]
        for u in repeat(pitch):
            variances[u] = given.variances.memory[u]
            for output in repeat(self.outputs, 1):
                outgoing[output * pitch + u] = given.outgoing.at(output)[u] * given.factors.memory[u]
        for i in repeat(self.units):
            variances[i] = self.table[i * (pitch + 1)]
            for output in repeat(self.outputs, 1):
                outgoing[output * pitch + i] = given.theta.memory[output * self.units + i + start] * weight
        sums = Memory.on_stack(3, register)  # the loss, a unit's share of its own Σw, and any short sum
        sums[0] = 0
        for i in repeat(self.units):
            row, sums[1] = self.table.at(i * pitch, register), 0
            for part in repeat(pitch // register):
                gains, sums[2] = given.gains.memory.at(0, register)[part], 0
                for output in repeat(self.outputs, 1):
                    sums[2] += outgoing.at(output * pitch, register)[part] * outgoing[output * pitch + i]
                couplings, var_b = sums[2] * given.scale, variances.at(0, register)[part] * gains * gains
                var_a = (variances[i] * gain * gain).spread(register)
                value, _, mixed, second = _table(var_a, var_b, row[part] * gains * gain)
                own = lane_numbers(register) + part * register < self.units  # such a pair comes twice
                sums[0] += couplings * value * where(own, 0.5, 1)
                sums[1] += couplings * second
                row[part], products.at(0, register)[part] = couplings * mixed * gains * gain, value
            self.table[i * (pitch + 1)] += sums[1].total() * gain * gain
            for output in repeat(self.outputs, 1):
                sums[2] = 0
                for part in repeat(pitch // register):
                    sums[2] += products.at(0, register)[part] * outgoing.at(output * pitch, register)[part]
                given.out.memory[output * self.units + i + start] = sums[2].total() * weight * given.scale
        given.out.memory[start + self.outputs * self.units] = sums[0].total()

    def _weights(self) -> None:
        for rows in tiles(self.units, 2 * _TILE):
            for first, width in self._runs():
                sums = Memory.on_stack(len(rows), width)
                sums.fill(len(rows), 0)
                for spreads, offset, count in self.sides:
                    for u in repeat(count):
                        spread = spreads.at(u * self.inputs + first, width)[0]
                        for k, i in enumerate(rows):
                            sums[k] += spread * self.table[i * self.pitch + u + offset]
                for k, i in enumerate(rows):
                    self.given.out.memory.at(i * self.inputs + first, width)[0] = sums[k]


def _table(*geometry: Lanes) -> list[Lanes]:
    """F_00, F_02, F_11 and F_20, from the two variances and the covariance."""
    integrals = kernel("erf_centered", 2)
    values = dict(zip(integrals.arguments, geometry, strict=True))
    for name, expression in integrals.steps:
        (values[name],) = evaluate([expression], values)
    return evaluate(integrals.outputs, values)
