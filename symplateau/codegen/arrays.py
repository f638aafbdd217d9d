"""The backend of any library whose arrays broadcast as NumPy's do. A tensor's axes come last."""

import string
from collections.abc import Iterator, Sequence

import sympy as sp
from sympy.printing.precedence import PRECEDENCE

from symplateau.codegen.backend import Backend, Routine
from symplateau.codegen.tensors import IDENTITY, Blocks

_AXES = string.ascii_lowercase[8:18]  # from i on; s is for samples


class ArrayBackend(Backend):
    """A subclass names its `library`, and says how to `convert` the arguments."""

    library: str  # the name under which the header imports it
    like = ""  # the arguments that give a new array the type of the others
    einsum_options: Sequence[str] = ()

    def convert(self, arguments: Sequence[sp.Symbol]) -> Iterator[str]:
        """The lines that turn the arguments into arrays."""
        raise NotImplementedError

    def shortcut(self, routine: Routine) -> Iterator[str]:
        """The lines that hand some arguments on to other code."""
        return iter(())

    def batch(self, arrays: Sequence[sp.Symbol]) -> str:
        """The common shape of the arrays' batch axes."""
        shapes = [f"{a}.shape[:-{r}]" if (r := self.rank(a)) else f"{a}.shape" for a in arrays]
        return self.call(f"{self.library}.broadcast_shapes", *shapes) if len(shapes) > 1 else shapes[0]

    def spread(self, output: sp.Expr, is_repeated: bool) -> str:
        """An output with all the batch axes, in an array of its own."""
        return f"{self.code(output)} + {self.zeros(*'p' * self.rank(output))}"

    def where(self, condition: str, then: str, otherwise: str) -> str:
        return self.call(f"{self.library}.where", condition, then, otherwise)

    def _print_Side(self, expression: sp.Expr) -> str:
        x, above, below = map(self.code, expression.args)
        return self.where(f"{x} >= 0", above, below)

    def shape(self, *lengths: object) -> str:
        return f"(*batch, {', '.join(map(str, lengths))})" if lengths else "batch"

    def zeros(self, *lengths: object) -> str:
        return f"{self.library}.zeros({self.shape(*lengths)}{self.like})"

    def function(self, routine: Routine) -> Iterator[str]:
        yield f"def {routine.name}({', '.join(f'{a}: Any' for a in routine.arguments)}) -> Any:"
        yield f'    """{routine.doc}\n    """'
        yield from (f"    {line}" for line in self._body(routine))

    def _body(self, routine: Routine) -> Iterator[str]:
        partial = _partial_outputs(routine)
        has_blocks = any(isinstance(output, Blocks) for output in routine.outputs)
        has_identity = any(
            IDENTITY in e.free_symbols for e in [*routine.outputs, *dict(routine.steps).values()]
        )

        yield from self.convert(routine.arguments)
        yield from self.shortcut(routine)
        if has_blocks or has_identity or any(map(self.rank, partial)):
            yield f"p = {next(filter(self.rank, routine.arguments))}.shape[-1]"
        if has_identity:
            yield f"{IDENTITY} = {self.library}.eye(p{self.like})"
        for name, value in routine.steps:
            yield f"{name} = {self.code(value)}"
        if partial or has_blocks:
            complete = [o for o in routine.outputs if isinstance(o, sp.Symbol) and o not in partial]
            yield f"batch = {self.batch(complete[:1] or routine.arguments)}"

        results = []
        for k, output in enumerate(routine.outputs):
            if isinstance(output, Blocks):
                yield from self.matrix(output)
                results.append("matrix")
            elif output in partial:
                results.append(self.spread(output, is_repeated=output in routine.outputs[:k]))
            else:
                results.append(self.code(output))
        if routine.returns_tuple:
            yield from ("return (", *(f"    {code}," for code in results), ")")
        else:
            yield f"return {results[0]}"

    def matrix(self, blocks: Blocks) -> Iterator[str]:
        """The lines that assemble `matrix`, without writing into an array, which tracing forbids."""
        yield f"matrix = {self.library}.concatenate(["
        for i, row_rank in enumerate(blocks.ranks):
            yield f"    {self.library}.concatenate(["
            for j, column_rank in enumerate(blocks.column_ranks):
                entry = blocks.entries[i, j]
                zeros = self.zeros("p" if row_rank else 1, "p" if column_rank else 1)
                code = self._lifted(entry, 2, "Add")
                if column_rank > row_rank and entry != 0:
                    code = f"({self.code(entry)})[..., None, :]"
                yield f"        {zeros}," if entry == 0 else f"        {code} + {zeros},"
            yield "    ], -1),"
        yield "], -2)"

    def _lifted(self, expression: sp.Expr, axes: int, level: str) -> str:
        """The expression with `axes` trailing axes, so that its batch axes line up."""
        missing = axes - self.rank(expression)
        if not missing or expression.is_number:
            return self.parenthesize(expression, PRECEDENCE[level], strict=True)
        return f"{self.parenthesize(expression, PRECEDENCE['Atom'], strict=True)}[...{', None' * missing}]"

    def _split(self, expression: sp.Expr) -> tuple[sp.Expr, sp.Expr] | None:
        """The operands of lower rank and the others, if any of the former is an array."""
        axes = self.rank(expression)
        lower = [e for e in expression.args if self.rank(e) < axes] if axes else []
        if all(e.is_number for e in lower):
            return None
        return expression.func(*lower), expression.func(*(e for e in expression.args if e not in lower))

    def _print_Mul(self, expression: sp.Expr) -> str:
        if parts := self._split(expression):
            return "*".join(self._lifted(part, self.rank(expression), "Mul") for part in parts)
        return super()._print_Mul(expression)

    def _print_Add(self, expression: sp.Expr) -> str:
        if parts := self._split(expression):
            return " + ".join(self._lifted(part, self.rank(expression), "Add") for part in parts[::-1])
        return super()._print_Add(expression)

    def _einsum(self, operands: Sequence[str], result: str, *arguments: object) -> str:
        subscripts = f'"{",".join(f"...{axes}" for axes in operands)}->...{result}"'
        return self.call(f"{self.library}.einsum", subscripts, *arguments)

    def _print_Contract(self, expression: sp.Expr) -> str:
        axes, free = _AXES[: self.rank(expression.args[0])], self.rank(expression)
        return self._einsum([axes, *axes[free:]], axes[:free], *expression.args)

    def _print_Moment(self, expression: sp.Expr) -> str:
        scalars, x, count = expression.args
        operands = ["s", *(f"s{axis}" for axis in _AXES[:count])]
        return self._einsum(operands, _AXES[:count], scalars, *[x] * count, *self.einsum_options)

    def _print_Outer(self, expression: sp.Expr) -> str:
        return self._einsum("ij", "ij", *expression.args)

    def _print_Solve(self, expression: sp.Expr) -> str:
        matrix, vector = expression.args
        return self.call(self.functions["solve"], matrix, self._lifted(vector, 2, "Atom")) + "[..., 0]"

    def _print_Product(self, expression: sp.Expr) -> str:
        return self.call(f"{self.library}.matmul", *expression.args)

    def _print_Transposed(self, expression: sp.Expr) -> str:
        return f"{self.parenthesize(expression.args[0], PRECEDENCE['Atom'], strict=True)}.mT"

    def _print_Total(self, expression: sp.Expr) -> str:
        return self.call(f"{self.library}.sum", *expression.args, "axis=-1")

    def _print_Largest(self, expression: sp.Expr) -> str:
        return self.call(f"{self.library}.max", *expression.args, "axis=-1")


def _partial_outputs(routine: Routine) -> list[sp.Expr]:
    """The outputs that lack an argument, and so may lack some of its batch axes."""
    sources: dict[sp.Symbol, set[sp.Symbol]] = {a: {a} for a in routine.arguments} | {IDENTITY: set()}

    def arguments_of(value: sp.Expr) -> set[sp.Symbol]:
        return set().union(*(sources[symbol] for symbol in value.free_symbols))

    for name, value in routine.steps:
        sources[name] = arguments_of(value)
    plain = [output for output in routine.outputs if not isinstance(output, Blocks)]
    return [output for output in plain if len(arguments_of(output)) < len(routine.arguments)]
