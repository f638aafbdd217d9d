"""The backend of any language that computes on single numbers. A tensor is a flat array, row by row."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import sympy as sp

from symplateau.codegen.backend import Backend, Routine
from symplateau.codegen.tensors import IDENTITY, Blocks, Contract, Moment, Outer, Solve, spans

p, samples = sp.symbols("p samples")  # the length of a vector; the number of samples in a moment
_INDICES = sp.symbols("i0:8")
Loops = Sequence[tuple[sp.Symbol, sp.Expr]]  # each index with its count, the outermost first


class LoopBackend(Backend):
    """A subclass gives the syntax of its statements, and defines `solve` in its header."""

    end = ""  # of a statement

    def define(self, name: sp.Symbol, code: str) -> str:
        raise NotImplementedError

    def zeros(self, name: sp.Symbol, size: str) -> str:
        """The statement that makes an array of zeros."""
        raise NotImplementedError

    def loop(self, index: sp.Symbol, count: str) -> str:
        """The head of a loop over one statement."""
        raise NotImplementedError

    def _print_Rational(self, number: sp.Expr) -> str:
        return self._print_Float(number)

    def _print_Symbol(self, symbol: sp.Symbol) -> str:
        if symbol == IDENTITY:
            return f"(({self.index}) % (p + 1) == 0)"
        return f"{symbol}[{self.index}]" if self.rank(symbol) else str(symbol)

    def shapes(self, routine: Routine) -> list[tuple[sp.Expr, ...]]:
        """Those of the outputs, which lie one after another in the array `out`."""
        return [
            (spans(o.ranks)[-1][1], spans(o.column_ranks)[-1][1])
            if isinstance(o, Blocks)
            else (p,) * self.rank(o)
            for o in routine.outputs
        ]

    def offsets(self, routine: Routine) -> list[sp.Expr]:
        """Where each output starts in `out`, and then its length."""
        return list(
            itertools.accumulate((sp.prod(shape) for shape in self.shapes(routine)), initial=sp.S.Zero)
        )

    def statements(self, routine: Routine) -> Iterator[str]:
        """The statements that fill `out`."""
        self.ranks, self.lines, self.known = dict(routine.ranks), [], {}  # type: ignore[var-annotated]
        for name, value in routine.steps:
            self._store(name, value)
        for output, offset in zip(routine.outputs, self.offsets(routine), strict=False):
            if not isinstance(output, Blocks):
                self._fill("out", offset, self._lowered(output), self.rank(output))
                continue
            (i, j), rows, columns = _INDICES[:2], spans(output.ranks), spans(output.column_ranks)
            for ((top, bottom), (left, right)), entry in zip(
                itertools.product(rows, columns), output.entries, strict=True
            ):
                place = offset + (top + i) * columns[-1][1] + left + j
                code = self._entry(self._lowered(entry), i * (right - left) + j)
                self._repeat([(i, bottom - top), (j, right - left)], f"out[{integer(place)}] = {code}")
        return iter(self.lines)

    def _entry(self, expression: sp.Expr, index: sp.Expr) -> str:
        self.index = integer(index)
        return self.code(expression)

    def _repeat(self, loops: Loops, statement: str) -> None:
        heads = [self.loop(index, integer(count)) for index, count in loops]
        self.lines += ["    " * depth + line for depth, line in enumerate([*heads, statement + self.end])]

    def _fill(self, name: object, offset: sp.Expr, value: sp.Expr, axes: int) -> None:
        index = _INDICES[0] if axes else sp.S.Zero
        statement = f"{name}[{integer(offset + index)}] = {self._entry(value, index)}"
        self._repeat([(index, p**axes)] if axes else [], statement)

    def _new(self, axes: int, name: sp.Symbol | None = None) -> sp.Symbol:
        """A number or an array that holds zero."""
        name = sp.Symbol(f"m{len(self.ranks)}") if name is None else name
        self.ranks = {**self.ranks, name: axes}
        self.lines.append(self.zeros(name, integer(p**axes)) if axes else self.define(name, "0.0"))
        return name

    def _store(self, name: sp.Symbol | None, value: sp.Expr) -> sp.Symbol:
        value, axes = self._lowered(value), self.rank(value)
        if name is not None and not axes:
            self.lines.append(self.define(name, self.code(value)))
        else:
            self._fill(name := self._new(axes, name), sp.S.Zero, value, axes)
        return name

    def _lowered(self, expression: sp.Expr) -> sp.Expr:
        """The expression entry by entry: whatever mixes entries is computed first, and named."""
        if not expression.has(Contract, Outer, Solve, Moment):
            return expression
        if not isinstance(expression, Contract | Outer | Solve | Moment):
            return expression.func(*map(self._lowered, expression.args))
        if expression not in self.known:
            self.known[expression] = self._mixed(expression)
        return self.known[expression]

    def _mixed(self, operation: sp.Expr) -> sp.Symbol:
        first, *others = map(self._lowered, operation.args)
        if isinstance(operation, Solve):
            matrix, vector = self._store(None, first), self._store(None, others[0])
            self.lines.append(f"solve({matrix}, {vector}, p){self.end}")
            return vector

        free = _INDICES[: self.rank(operation)]
        if isinstance(operation, Contract):
            summed = [(index, p) for index in _INDICES[len(free) : self.rank(first)]]
            axes = [[*free, *dict(summed)], *([index] for index, _ in summed)]
            factors = list(zip([first, *others], axes, strict=True))
        elif isinstance(operation, Outer):
            summed, factors = [], [(first, [free[0]]), (others[0], [free[1]])]
        else:
            summed = [(sample := _INDICES[len(free)], samples)]
            factors = [(first, [sample]), *((others[0], [sample, index]) for index in free)]
        total = self._new(len(free))
        product = "*".join(f"({self._entry(factor, _flat(indices))})" for factor, indices in factors)
        self._repeat(
            [*((index, p) for index in free), *summed], f"{self._entry(total, _flat(free))} += {product}"
        )
        return total


def _flat(indices: Sequence[sp.Symbol]) -> sp.Expr:
    return sp.Add(*(index * p**k for k, index in enumerate(reversed(indices))))


@functools.lru_cache(maxsize=256)
def integer(expression: sp.Expr) -> str:
    """Code for a size or an index, a polynomial, without powers."""
    terms = []
    for term in sp.expand(expression).as_ordered_terms():
        powers = (factor.as_base_exp() for factor in term.as_ordered_factors())
        terms.append("*".join(str(base) for base, exponent in powers for _ in range(exponent)))
    return " + ".join(terms)
