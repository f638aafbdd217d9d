"""Numba. Each kernel is a Python function on arrays, which compiled code can call too."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import sympy as sp

from symplateau.codegen import numba_header
from symplateau.codegen.backend import ELEMENTARY, Routine
from symplateau.codegen.loops import LoopBackend, integer, p, samples
from symplateau.codegen.tensors import Moment

_VECTORIZED = ("exp", "Expm1", "log", "Log1p", "tanh", "erf", "erfc", "Erfc")


class Numba(LoopBackend):
    nan = "math.nan"
    functions: ClassVar = {
        **{name: f"math.{name}" for name in ELEMENTARY},
        **{name: f"_{name.lower()}" for name in _VECTORIZED},
        "Abs": "abs",
        "Larger": "_larger",
        "Sign": "np.sign",
    }

    def opening(self, doc: str) -> str:
        return super().opening(doc) + numba_header.source(with_erf=bool(self.called & {"_erf", "_erfc"}))

    def define(self, name: sp.Symbol, code: str) -> str:
        return f"{name} = {code}"

    def zeros(self, name: sp.Symbol, size: str) -> str:
        return f"{name} = np.zeros({size})"

    def loop(self, index: sp.Symbol, count: str) -> str:
        return f"for {index} in range({count}):"

    def where(self, condition: str, then: str, otherwise: str) -> str:
        return self.call("_where", condition, then, otherwise)

    def power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        if not (2 * exponent).is_Integer:
            return super().power(base, exponent)
        root = f"({self.code(base)})" if exponent.is_Integer else self.call("math.sqrt", base)
        return f"{root}**{exponent.p}"

    def function(self, routine: Routine) -> Iterator[str]:
        name, names = routine.name, ", ".join(map(str, routine.arguments))
        if ranks := [self.rank(a) for a in routine.arguments if any(map(self.rank, routine.arguments))]:
            definitions = [_define(f"_{name}", names, self._on_tensors(routine))]
            in_python, in_numba = f"_over_batches(_{name}, {tuple(ranks)}, {names})", f"_{name}.py_func"
        else:
            definitions = self._elementwise(routine, names)
            in_python = f"_on_arrays(_{name}_loop, {len(routine.outputs)}, {names})"
            in_python += "" if routine.returns_tuple else "[0]"
            in_numba = f"(_{name} if _are_numbers({names}) else _{name}_arrays).py_func"
        definitions += [
            _define(name, names, [f'"""{routine.doc}\n    """', f"return {in_python}"], decorator=""),
            _define("_", names, [f"return {in_numba}"], f"@overload({name}, jit_options=_OPTIONS)\n"),
        ]
        yield "\n\n\n".join(definitions)

    def _elementwise(self, routine: Routine, names: str) -> list[str]:
        """The kernel of numbers, a loop over flat arrays that LLVM vectorizes, and the kernel of arrays."""
        name, arguments = routine.name, routine.arguments
        outs = [f"out{k}" for k in range(len(routine.outputs))]
        scalar = [
            *(f"{a} = np.float64({a})" for a in arguments),
            *(self.define(symbol, self.code(value)) for symbol, value in routine.steps),
            f"return {', '.join(map(self.code, routine.outputs))}",
        ]
        entries = ", ".join(f"_at({a}, i)" if len(arguments) > 1 else f"{a}[i]" for a in arguments)
        loop = [
            "for i in range(len(out0)):",
            f"    {', '.join(f'{o}[i]' for o in outs)} = _{name}({entries})",
        ]
        flat = [*(f"_flat({a}, shape)" for a in arguments), *(f"{out}.reshape(-1)" for out in outs)]
        arrays = [
            f"shape = np.broadcast_shapes({', '.join(f'np.shape({a})' for a in arguments)})",
            *(f"{out} = np.empty(shape)" for out in outs),
            f"_{name}_loop({', '.join(flat)})",
            f"return {', '.join(outs)}",
        ]
        return [
            _define(f"_{name}", names, scalar, "@_inlined\n"),
            _define(f"_{name}_loop", ", ".join([names, *outs]), loop),
            _define(f"_{name}_arrays", names, arrays),
        ]

    def _on_tensors(self, routine: Routine) -> list[str]:
        tensors = [a for a in routine.arguments if self.rank(a)]
        if isinstance(routine.outputs[0], Moment):  # each vector runs over the samples, as do the rows of x
            shapes = {a: (samples, p)[: self.rank(a)] for a in tensors}
            lines = [f"samples, p = len({tensors[0]}), {max(tensors, key=self.rank)}.shape[-1]"]
        else:
            shapes, lines = {a: (p,) * self.rank(a) for a in tensors}, [f"p = len({tensors[0]})"]
        for a, shape in shapes.items():
            lines += [f"if {a}.shape != {shape}:", f'    raise ValueError("{a} must have the shape {shape}")']
        offsets, results = self.offsets(routine), []
        for shape, start, stop in zip(self.shapes(routine), offsets, offsets[1:], strict=False):
            part = f"out[{integer(start)}:{integer(stop)}].reshape({shape})"
            results.append(part if shape else f"out[{integer(start)}]")
        lines += [
            *(f"{a} = {a}.ravel()" for a in tensors),
            self.zeros(sp.Symbol("out"), integer(offsets[-1])),
        ]
        return [*lines, *self.statements(routine), f"return {', '.join(results)}"]


def _define(name: str, parameters: str, body: Sequence[str], decorator: str = "@_compiled\n") -> str:
    return "\n".join([f"{decorator}def {name}({parameters}):", *(f"    {line}" for line in body)])


BACKEND = Numba
