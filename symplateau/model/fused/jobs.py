"""The compiled sums over samples. Each class traces one function, whose arguments `calls.py` names."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from symplateau.model.fused.plan import Plan
from symplateau.model.fused.totals import Deliver, layer_total
from symplateau.model.fused.vectors import FEW_UNITS, SHORT_SUM, Backpropagation, Outer, Term
from symplateau.simd.lanes import Lanes, lane_numbers, least, repeat, transposed, when, where
from symplateau.simd.memory import Memory


class AcrossSamples(Backpropagation):
    """The lanes hold samples, and θ is scalars."""

    def __init__(self, plan: Plan, given: Any) -> None:
        super().__init__(plan, given)
        self.used: Any = self.width  # the lanes of the current vector that may have a weight

    def count_blocks(self, samples: Lanes) -> Lanes:
        return (samples + (self.width - 1)) // self.width

    def samples(self, rows: Memory | None = None) -> Iterator[Lanes]:
        """Load each vector of samples in turn, and give its weights. Spare lanes repeat a sample, with 0.

        Column-major tables must fill a vector, as the last one overlaps the one before. Gathered samples
        are those of `rows`, and weigh the same.
        """
        given, width = self.given, self.width
        count = given.rows.shape[-1] if self.plan.gathered else given.weights.shape[0]
        self.blocks = self.count_blocks(count)
        for block in repeat(self.blocks):
            self.block, first = block, block * width
            if rows:
                self.used = least(count - first, width)
                self.gather(rows.at(first).__getitem__)
                yield where(lane_numbers(width) < self.used, given.weight.spread(width), 0)
                continue
            start = least(first, count - width)
            for table, vectors, columns in self.tables():
                for i in repeat(columns, SHORT_SUM):
                    vectors[i] = table.at(0, i).at(start, width)[0]
            weights = given.weights.memory.at(start, width)[0] * given.weight
            yield where(lane_numbers(width) < first - start, 0, weights)

    def gather(self, row_of: Callable[[Lanes], Lanes]) -> None:
        """Fill the lanes from rows of row-major tables, a square of registers at a time where one fits."""
        register = self.plan.register
        for part in repeat(self.plan.registers, 1):
            rows = [row_of(least(self.used - 1, part * register + lane)) for lane in range(register)]
            for table, vectors, columns in self.tables():
                sources, target = [table.at(row) for row in rows], vectors.at(part * register, register)
                if columns < register:
                    for lane, source in enumerate(sources):
                        for i in range(columns):
                            target.at(lane)[i * self.width] = source[i]
                    continue
                for group in repeat(-(-columns // register)):
                    first = least(group * register, columns - register)
                    for i, vector in enumerate(transposed([s.at(first, register)[0] for s in sources])):
                        target[(first + i) * self.plan.registers] = vector

    def start_totals(self, deliver: Deliver, partial: Memory | None = None) -> None:
        self.totals = [layer_total(self.plan, layer, deliver, partial) for layer in self.layers]

    def add(self, layer: int, terms: Sequence[Outer]) -> None:
        self.totals[layer].add(terms, self.block, self.blocks, self.used)

    def finish_totals(self) -> None:
        for total in self.totals:
            total.finish()

    def start_totals_in(self, out: Memory) -> None:
        self.start_totals(lambda index, value: out.at(index, value.width).__setitem__(0, value), out)

    def sum_gradient(self, rows: Memory | None) -> Lanes:
        """Deliver the gradient of all the samples, and give their loss."""
        loss = Memory.on_stack(1, self.width)
        loss[0] = 0
        for weight in self.samples(rows):
            loss[0] += self.backpropagate(weight)
            for layer in self.layers:
                self.add(layer, self.gradient_terms(layer))
        self.finish_totals()
        return loss[0].total()


class Predict(AcrossSamples):
    """out (outputs, samples up to whole vectors), from row-major inputs. NaN or inf in them sets `flag`."""

    def run(self) -> None:
        given, width = self.given, self.width
        self.theta, count = given.theta.memory, given.inputs.shape[0]
        check = Memory.on_stack(1, width)
        for block in repeat(self.count_blocks(count)):
            self.used = least(count - block * width, width)
            self.gather((block * width).__add__)
            check[0] = 0
            for i in repeat(self.plan.sizes[0], SHORT_SUM):
                check[0] += self.values[0][i] * 0
            with when((check[0] != 0).any()):
                given.flag.memory[0] = 1
            self.forward(0)
            for unit in repeat(self.plan.sizes[-1], FEW_UNITS):
                given.out.at(unit, width=width)[block] = self.values[-1][unit]


class Value(AcrossSamples):
    """out[0] is the loss."""

    def run(self) -> None:
        self.theta, loss = self.given.theta.memory, Memory.on_stack(1, self.width)
        loss[0] = 0
        for weight in self.samples():
            self.forward(0)
            loss[0] += self.through_loss(weight, 0)
        self.given.out.memory[0] = loss[0].total()


class Gradient(AcrossSamples):
    """out is the gradient, then the loss."""

    def run(self) -> None:
        self.theta, out = self.given.theta.memory, self.given.out.memory
        self.start_totals_in(out)
        out[self.plan.size] = self.sum_gradient(self.given.rows.memory if self.plan.gathered else None)


class OnKept(AcrossSamples):
    """Jobs whose buffers lie in `kept`, which has a row for each vector of samples."""

    def attach(self, block: Lanes) -> None:
        self.block, memory = block, self.given.kept.at(block, width=self.width)
        for name, sizes in self.plan.kept.items():
            setattr(
                self, name, [memory.at(sum(sizes[:k]) * self.width, self.width) for k in range(len(sizes))]
            )
            memory = memory.at(sum(sizes) * self.width, self.width)

    def kept_blocks(self) -> Iterator[None]:
        self.blocks = self.given.kept.shape[0]
        for block in repeat(self.blocks):
            self.attach(block)
            yield


class Keep(OnKept):
    """Fill in `kept`. out[0] is 0, or NaN if the gradient is not finite."""

    def run(self) -> None:
        self.theta, check, loaded = self.given.theta.memory, Memory.on_stack(1, self.width), self.values[0]
        check[0] = 0
        for weight in self.samples():
            self.attach(self.block)
            for i in repeat(self.plan.sizes[0], SHORT_SUM):
                self.values[0][i] = loaded[i]
            self.forward(self.plan.order)
            self.through_loss(weight, 2)
            self.backward()
            for unit in repeat(self.plan.sizes[1], FEW_UNITS):
                check[0] += self.deltas[0][unit] * 0
        self.given.out.memory[0] = check[0].total()


class Product(OnKept):
    """Each row of `out` is the matrix times that row of `directions`, by Lemma 7 of Møller (1993).

    It follows `hessian_times`, and is tested against it. Rδ takes the place of Rv.
    """

    def run(self) -> None:
        given, sizes, exact = self.given, self.plan.sizes, self.plan.order == 2
        self.theta, changes, r_units = given.theta.memory, self.buffers(sizes[1:]), self.buffers(sizes[1:-1])
        for k in repeat(given.directions.shape[0]):
            direction = given.directions.at(k)
            self.start_totals_in(given.out.at(k))
            for _ in self.kept_blocks():
                for layer in self.layers:
                    below = [Term(self.theta, r_units[layer - 1])] if layer else []
                    for unit, r_sum in self.layer_sums(layer, [Term(direction, self.values[layer]), *below]):
                        changes[layer][unit] = r_sum
                        if layer < len(r_units):
                            r_units[layer][unit] = self.slopes[layer][unit] * r_sum
                self._through_curvature(changes[-1])
                for layer in reversed(self.layers[1:]):
                    terms = [Term(self.theta, changes[layer]), Term(direction, self.deltas[layer])]
                    for unit, r_back in self.sums_below(layer, terms[: 1 + exact]):
                        r_delta = self.slopes[layer - 1][unit] * r_back
                        if exact:
                            r_delta += self.second_terms[layer - 1][unit] * changes[layer - 1][unit]
                        changes[layer - 1][unit] = r_delta
                for layer in self.layers:
                    second = [Outer(self.deltas[layer], r_units[layer - 1])] if layer and exact else []
                    self.add(layer, [Outer(changes[layer], self.values[layer]), *second])
            self.finish_totals()

    def _through_curvature(self, changes: Memory) -> None:
        """As `LossJet.hessian_times`."""
        count, mean, shift = self.plan.sizes[-1], *(Memory.on_stack(1, self.width) for _ in range(2))
        mean[0] = shift[0] = 0
        if self.plan.loss and not self.plan.loss.separable:
            for unit in repeat(count, FEW_UNITS):
                shift[0] += where(self.values[-1][unit] > 0.5, changes[unit], 0)
            for unit in repeat(count, FEW_UNITS):
                changes[unit] -= shift[0]
                mean[0] += self.values[-1][unit] * changes[unit]
        for unit in repeat(count, FEW_UNITS):
            changes[unit] = self.slopes[-1][unit] * (changes[unit] - mean[0])
