"""Backpropagation on one vector of samples. This Python runs at compile time; see simd/lanes.py.

Every buffer holds one vector for each unit of a layer. Subclasses decide what fills the lanes, and where
the gradient goes. The activations and losses are the symbolic ones that the NumPy kernels are printed from.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sympy as sp

from symplateau.model.fused.plan import Plan
from symplateau.simd import elementary
from symplateau.simd.expressions import evaluate
from symplateau.simd.lanes import Lanes, greatest, repeat
from symplateau.simd.memory import Memory, Tensor
from symplateau.symbolic import catalog

FEW_UNITS, SHORT_SUM = 4, 8  # loops up to these lengths are written out
UNCACHED = 65_536  # weights; a larger layer does not stay in the second cache, and is fetched ahead

_jet = functools.lru_cache(maxsize=256)(catalog.jet)


class Term(NamedTuple):
    """One term of a layer's sums: weights · vectors. Only the first term has the biases."""

    weights: Memory
    vectors: Memory


class Outer(NamedTuple):
    """One term of a layer's gradient: deltas · valuesᵀ. Only the first term reaches the biases."""

    deltas: Memory
    values: Memory


def tiles(count: int, tile: int) -> Iterator[list[Any]]:
    """The units in small sets, so that each vector that is loaded serves several of them."""
    for index in repeat(count // tile, 1):
        yield [index * tile + unit for unit in range(tile)]
    if count % tile:
        yield list(range(count - count % tile, count))


def outer_entries(plan: Plan, layer: int, terms: Sequence[Outer]) -> Iterator[tuple[Any, Lanes, Lanes]]:
    """Each index within a layer's matrix, with two factors whose product is a term of that entry."""
    bias = int(plan.biases[layer])
    for units in tiles(plan.sizes[layer + 1], max(1, plan.tile // len(terms))):
        rows = [(unit * plan.columns[layer], [term.deltas[unit] for term in terms]) for unit in units]
        for row, deltas in rows if bias else ():
            yield row, deltas[0], deltas[0].like(1)
        for i in repeat(plan.sizes[layer], SHORT_SUM):
            values = [term.values[i] for term in terms]
            for row, deltas in rows:
                yield from ((row + (i + bias), *pair) for pair in zip(deltas, values, strict=True))


class Backpropagation:
    """The buffers of a pass, and its steps. `given` has the arguments of the compiled function."""

    theta: Memory  # of scalars, or of vectors if each lane has a θ of its own

    def __init__(self, plan: Plan, given: Any) -> None:
        self.plan, self.given, self.width = plan, given, plan.width
        self.layers = range(len(plan.columns))
        self.values, self.deltas = self.buffers(plan.sizes), self.buffers(plan.sizes[1:])
        self.slopes = self.deltas  # φ', which δ overwrites unless it is kept; at the outputs, ℓ''
        self.second_terms: list[Memory] = []  # φ'' ∂E/∂u, for order 2
        self.targets = Memory.allocate(plan.sizes[-1], self.width)
        self.sums = Memory.on_stack(plan.tile, self.width)

    def buffers(self, sizes: Sequence[int]) -> list[Memory]:
        return [Memory.allocate(size, self.width) for size in sizes]

    def tables(self) -> list[tuple[Tensor, Memory, int]]:
        """Each table of samples, the buffer that it fills, and its number of columns."""
        inputs = (self.given.inputs, self.values[0], self.plan.sizes[0])
        return (
            [inputs, (self.given.targets, self.targets, self.plan.sizes[-1])] if self.plan.loss else [inputs]
        )

    def layer_sums(self, layer: int, terms: Sequence[Term]) -> Iterator[tuple[Any, Lanes]]:
        """Each unit above the layer's matrix, with its sum of the terms."""
        plan, bias = self.plan, int(self.plan.biases[layer])
        for units in tiles(plan.sizes[layer + 1], plan.tile):
            rows = [unit * plan.columns[layer] + (plan.offsets[layer] + bias) for unit in units]
            starts = [terms[0].weights[row - 1] if bias else -0.0 for row in rows]  # -0.0 + x is just x
            yield from zip(units, self._dots(terms, plan.sizes[layer], rows, 1, starts), strict=True)

    def sums_below(
        self, layer: int, terms: Sequence[Term], weigh: Callable[[Lanes], Lanes] | None = None
    ) -> Iterator[tuple[Any, Lanes]]:
        """The same with the transposed matrix, or with `weigh` of its entries, for each unit below it."""
        plan = self.plan
        for units in tiles(plan.sizes[layer], plan.tile):
            columns = [unit + (plan.offsets[layer] + plan.biases[layer]) for unit in units]
            shape = (plan.sizes[layer + 1], columns, plan.columns[layer])
            yield from zip(units, self._dots(terms, *shape, [-0.0] * len(units), weigh), strict=True)

    def _dots(
        self,
        terms: Sequence[Term],
        count: int,
        firsts: list[Any],
        stride: int,
        starts: list,
        weigh: Any = None,
    ) -> list[Lanes]:
        """`starts`, plus the vectors' products with the runs of weights that begin at `firsts`."""
        for k, start in enumerate(starts):
            self.sums[k] = start
        for weights, vectors in terms:
            for i in repeat(count, SHORT_SUM):
                vector = vectors[i]
                for k, first in enumerate(firsts):
                    weight = weights[first + i * stride]
                    self.sums[k] += vector * (weigh(weight) if weigh else weight)
                if stride > 1 and stride * count > UNCACHED:  # the processor foresees rows, not columns
                    weights.at(firsts[0] + i * stride + 2 * len(firsts)).prefetch()
        return [self.sums[k] for k in range(len(firsts))]

    def activation(self, layer: int, sums: Lanes, order: int) -> list[Lanes]:
        """φ and its derivatives up to `order`."""
        return evaluate(_jet(self.plan.activations[layer].expression, catalog.a, order), {catalog.a: sums})

    def forward(self, order: int) -> None:
        """Fill in the values, and the activations' derivatives up to `order`."""
        for layer in self.layers:
            values = self.values[layer + 1]
            for unit, total in self.layer_sums(layer, [Term(self.theta, self.values[layer])]):
                values[unit] = total
            if layer < len(self.plan.activations):
                places = [values, *(kind[layer] for kind in (self.slopes, self.second_terms)[:order])]
                for unit in repeat(self.plan.sizes[layer + 1], FEW_UNITS):
                    for place, value in zip(places, self.activation(layer, values[unit], order), strict=True):
                        place[unit] = value

    def through_loss(self, weight: Lanes, order: int) -> Lanes:
        """The weighted loss, with its derivatives up to `order` put in the last deltas and slopes.

        A softmax leaves its shares p in the outputs' place, and its Hessian is diag(p) - ppᵀ.
        """
        loss, outputs, total = self.plan.loss, self.values[-1], Memory.on_stack(1, self.width)
        assert loss is not None
        if loss.separable:
            total[0], symbols, jet = -0.0, (catalog.y, catalog.t), _jet(loss.expression, catalog.y, order)
        else:
            total[0], symbols = self._softmax(), sp.symbols("p_k t_k", real=True)
            jet = [0, catalog.softmax_derivatives()[0], symbols[0]][: order + 1]
        for unit in repeat(self.plan.sizes[-1], FEW_UNITS):
            value, *rest = evaluate(jet, {symbols[0]: outputs[unit], symbols[1]: self.targets[unit]})
            total[0] += value
            for place, derivative in zip((self.deltas, self.slopes), rest, strict=False):
                place[-1][unit] = derivative * weight
        return total[0] * weight

    def _softmax(self) -> Lanes:
        """Turn the logits into shares, and give the cross-entropy."""
        logits, count, state = self.values[-1], self.plan.sizes[-1], Memory.on_stack(4, self.width)
        largest, partition, mass, shortfall = (state.at(k * self.width, self.width) for k in range(4))
        state.fill(4, 0.0)
        largest[0] = logits[0]
        for k in repeat(count, FEW_UNITS):
            largest[0] = greatest(largest[0], logits[k])
        for k in repeat(count, FEW_UNITS):
            shifted = logits[k] - largest[0]
            mass[0] += self.targets[k]
            shortfall[0] -= self.targets[k] * shifted
            logits[k] = elementary.exp_negative(shifted)
            partition[0] += logits[k]
        inverse = 1 / partition[0]
        for k in repeat(count, FEW_UNITS):
            logits[k] *= inverse
        return shortfall[0] + mass[0] * elementary.log(partition[0])

    def backward(self) -> None:
        for layer in reversed(self.layers[1:]):
            for unit, back in self.sums_below(layer, [Term(self.theta, self.deltas[layer])]):
                self.deltas[layer - 1][unit] = self.slopes[layer - 1][unit] * back
                if self.second_terms:
                    self.second_terms[layer - 1][unit] *= back

    def backpropagate(self, weight: Lanes) -> Lanes:
        """Fill in the values and the deltas, and give the weighted loss."""
        self.forward(1)
        loss = self.through_loss(weight, 1)
        self.backward()
        return loss

    def gradient_terms(self, layer: int) -> list[Outer]:
        return [Outer(self.deltas[layer], self.values[layer])]
