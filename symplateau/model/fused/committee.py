"""More of a committee of erf units: its Hessian, and the noise of online learning. This runs at compile time.

They follow `State.hessian_times` and `Overlaps.signal_products`, one pair of units at a time.
"""

from typing import Any

from symplateau.model.fused.pairs import ErfPairs
from symplateau.model.pairs.closed import erf_keys
from symplateau.simd.expressions import evaluate
from symplateau.simd.lanes import Lanes, repeat, when, where
from symplateau.simd.memory import Memory
from symplateau.symbolic import online
from symplateau.symbolic.pairs import cross, kernel, var_a, var_b


class _Committee(ErfPairs):
    """Holds Σw and the outgoing weights of all units, the student's first. φ's factor is in the latter."""

    def __init__(self, given: Any, sizes: tuple[int, ...], teachers: int, register: int) -> None:
        super().__init__(given, sizes, teachers, register)
        self.count, self.gains, self.factor = (
            self.units + teachers,
            given.gains.memory,
            given.factors.memory[0],
        )
        self.spreads = Memory.allocate(self.count * self.inputs)
        for spreads, offset, count in self.sides:
            for index in repeat(count * self.inputs):
                self.spreads[index + offset * self.inputs] = spreads[index]
        self.outgoing = Memory.allocate(self.outputs * self.count)
        for output in repeat(self.outputs, 1):
            row = self.outgoing.at(output * self.count)
            for u in repeat(self.count):
                row[u] = given.outgoing.at(output)[u] * given.factors.memory[u]
            for i in repeat(self.units):
                row[i] = given.theta.memory[self.place(output, i)] * self.factor

    def place(self, output: Any, unit: Any) -> Any:
        """Where θ holds an outgoing weight."""
        return output * self.units + unit + self.units * self.inputs

    def coupling(self, i: Any, u: Any) -> Lanes:
        total = Memory.on_stack(1)
        total[0] = 0
        for output in repeat(self.outputs, 1):
            total[0] += self.outgoing[output * self.count + i] * self.outgoing[output * self.count + u]
        return total[0]

    def integrals(self, order: int, u: Any, w: Any, *geometry: Lanes) -> dict[tuple[int, int], Lanes]:
        """F_jk of the units u and w, from their two variances and their covariance."""
        first, second, formulas = self.gains[u], self.gains[w], kernel("erf_centered", order)
        gains = first * first, second * second, first * second
        values = {
            s: (x * gain).spread(1) for s, x, gain in zip(formulas.arguments, geometry, gains, strict=True)
        }
        for name, expression in formulas.steps:
            (values[name],) = evaluate([expression], values)
        keys, table = erf_keys(order, centered=True), {}
        for (j, k), value in zip(keys, evaluate(formulas.outputs, values), strict=True):
            table[j, k] = value.total()
            for gain in [first] * j + [second] * k:
                table[j, k] *= gain
        return table


class ErfHessian(_Committee):
    """`out` is the Hessian, and holds zeros on entry. `covariance` is Σ as a matrix."""

    def run(self) -> None:
        given, inputs, units = self.given, self.inputs, self.units
        self.size = units * (inputs + self.outputs)
        self._overlaps()
        for i in repeat(units):
            for u in repeat(self.count):
                row = where(u < units, u, i)  # a teacher's unit has no row
                variance = where(u < units, self.table[row * (self.pitch + 1)], given.variances.memory[u])
                F = self.integrals(
                    4, i, u, self.table[i * (self.pitch + 1)], variance, self.table[i * self.pitch + u]
                )
                coupling = self.coupling(i, u) * given.scale
                self._add_block(i, i, u, *(F[key] * coupling for key in [(2, 0), (4, 0), (3, 1), (2, 2)]))
                with when((u < units) & (u >= i), None):
                    self._add_block(i, u, u, *(F[key] * coupling for key in [(1, 1), (3, 1), (2, 2), (1, 3)]))
                self._add_outgoing(i, u, F)
        for row in repeat(self.size):
            for column in repeat(row):
                given.out.memory[row * self.size + column] = given.out.memory[column * self.size + row]

    def _add_block(self, i: Any, k: Any, u: Any, direct: Lanes, pp: Lanes, pq: Lanes, qq: Lanes) -> None:
        """Add direct Σ + pp ppᵀ + pq (pqᵀ + qpᵀ) + qq qqᵀ to the block (i, k), with p = Σw_i and q = Σw_u."""
        inputs = self.inputs
        p, q = self.spreads.at(i * inputs), self.spreads.at(u * inputs)
        for a in repeat(inputs):
            of_p, of_q = pp * p[a] + pq * q[a], pq * p[a] + qq * q[a]
            row = self.given.out.memory.at((i * inputs + a) * self.size + k * inputs)
            for first, width in self._runs():
                term = p.at(first, width)[0] * of_p + q.at(first, width)[0] * of_q
                row.at(first, width)[0] += self.given.covariance.at(a, first, width=width)[0] * direct + term

    def _add_outgoing(self, i: Any, u: Any, F: dict[tuple[int, int], Lanes]) -> None:
        """The pair's terms in the columns of the outgoing weights."""
        out, size, scale = self.given.out.memory, self.size, self.given.scale * self.factor
        for output in repeat(self.outputs, 1):
            weights = self.outgoing.at(output * self.count)
            for a in repeat(self.inputs):
                row = out.at((i * self.inputs + a) * size)
                slope = (
                    F[2, 0] * self.spreads[i * self.inputs + a] + F[1, 1] * self.spreads[u * self.inputs + a]
                )
                row[self.place(output, i)] += slope * weights[u] * scale
                with when(u < self.units, None):
                    row[self.place(output, u)] += slope * weights[i] * scale
            with when(u < self.units, None):
                out[self.place(output, i) * size + self.place(output, u)] = F[0, 0] * self.factor * scale


class ErfOnline(_Committee):
    """The inputs are the units' sums, so Σw are their overlaps.

    `out` ends with E[δ_i δ_k] for the first `signal_rows` units. They cost units⁴, and the rest units².
    """

    def run(self) -> None:
        super().run()
        count, variances, total = self.count, Memory.allocate(self.count), Memory.on_stack(1)
        with_i, with_k = Memory.allocate(count), Memory.allocate(count)
        signals = self.given.out.memory.at(self.place(self.outputs, 0) + 1)
        for i in repeat(self.given.signal_rows):
            for k in repeat(i + 1):
                for u in repeat(count):
                    variances[u] = self._conditional(i, k, u, u)
                    with_i[u], with_k[u] = self.coupling(i, u), self.coupling(k, u)
                total[0] = with_i[k] * self.given.noise * self.given.noise
                for u in repeat(count):
                    for w in repeat(u + 1):
                        F = self.integrals(2, u, w, variances[u], variances[w], self._conditional(i, k, u, w))
                        both = with_i[u] * with_k[w] + with_i[w] * with_k[u]
                        total[0] += F[0, 0] * where(w < u, both, both * 0.5)
                slopes = self.integrals(2, i, k, *(self._overlap(*pair) for pair in [(i, i), (k, k), (i, k)]))
                signals[i * self.units + k] = signals[k * self.units + i] = slopes[1, 1] * total[0]

    def _overlap(self, u: Any, w: Any) -> Lanes:
        return self.spreads[u * self.count + w]

    def _conditional(self, i: Any, k: Any, u: Any, w: Any) -> Lanes:
        """The covariance of the sums u and w under the weight φ'_i φ'_k."""
        pairs = {var_a: (i, i), var_b: (k, k), cross: (i, k), online.p_q: (u, w)}
        pairs |= {online.p_a: (u, i), online.p_b: (u, k), online.q_a: (w, i), online.q_b: (w, k)}
        values = {symbol: self._overlap(*pair).spread(1) for symbol, pair in pairs.items()}
        values[online.width] = (0.5 / (self.gains[0] * self.gains[0])).spread(1)
        return evaluate([online.conditional()], values)[0].total()
