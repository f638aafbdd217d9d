"""NumPy, on float64 arrays. SymPy's own printer supplies SciPy's special functions."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import sympy as sp
from sympy.printing.numpy import SciPyPrinter

from symplateau.codegen import numpy_header
from symplateau.codegen.arrays import ArrayBackend
from symplateau.codegen.backend import Routine
from symplateau.codegen.tensors import Blocks, Contract, Moment, Product, rank, spans

_FEW_OPERATIONS = 6  # with no more, a kernel has too few intermediate results to gain by blocks
_MOST_TO_BROADCAST = 32  # arrays that `np.broadcast` takes
_HIGHEST_PRODUCT = 8  # up to this power, products add fewer roundings than the base's own error causes


class NumPyArrays(ArrayBackend):
    """NumPy's arrays, of floats or of a library's own numbers."""

    library, nan, folds_constants = "np", "np.nan", False
    header = "from typing import Any\n\nimport numpy as np"
    dtype = "object"
    functions: ClassVar = {"Abs": "np.abs", "Larger": "np.maximum", "Sign": "np.sign"}

    def convert(self, arguments: Sequence[sp.Symbol]) -> Iterator[str]:
        return (f"{a} = np.asarray({a}, dtype={self.dtype})" for a in arguments)

    def _print_Moment(self, expression: sp.Expr) -> str:
        scalars, x, count = expression.args
        row = f"({self.code(scalars)})[..., None, :]"
        products = {1: f"np.matmul({row}, {x})[..., 0, :]", 2: f"np.matmul({x}.mT*{row}, {x})"}
        self.einsum_options = ["optimize=True"] * bool(count)  # its search takes longer than a short sum
        return products.get(int(count)) or super()._print_Moment(expression)

    def matrix(self, blocks: Blocks) -> Iterator[str]:
        rows, columns = spans(blocks.ranks), spans(blocks.column_ranks)
        yield f"matrix = {self.zeros(rows[-1][1], columns[-1][1])}"
        for (i, j), entry in sorted(blocks.entries.todok().items()):
            row, column = (f"{a}" if b - a == 1 else f"{a}:{b}" for a, b in (rows[i], columns[j]))
            yield f"matrix[..., {row}, {column}] = {self.code(entry)}"


class NumPy(NumPyArrays, SciPyPrinter):
    _default_settings: ClassVar = {**SciPyPrinter._default_settings, "strict": True}
    dtype, folds_constants = "float", True
    functions: ClassVar = NumPyArrays.functions | {
        "sqrt": "np.sqrt",
        "Log1p": "np.log1p",
        "Expm1": "np.expm1",
        "solve": "np.linalg.solve",
    }

    def opening(self, doc: str) -> str:
        others = sorted(set(self.module_imports) - {"numpy"})
        imports = super().opening(doc) + "".join(f"\nimport {name}" for name in others)
        used = sorted(name for name in self.called if name.startswith("_"))
        return f"{imports}\n\n{self.helpers(used)}" if used else imports

    def helpers(self, names: Sequence[str]) -> str:
        """Source that defines these names of `numpy_header`."""
        return numpy_header.SOURCE

    def prepare(self, expression: sp.Expr) -> sp.Expr:
        def in_two_steps(form: sp.Expr) -> sp.Expr:  # so that uᵀHu shares the product Hu
            matrix, left, right = form.args
            return Contract(Contract(matrix, right), left)

        forms = [f for f in expression.atoms(Contract) if len(f.args) == 3 and rank(f.args[0]) == 2]
        return super().prepare(expression.xreplace({form: in_two_steps(form) for form in forms}))

    def convert(self, arguments: Sequence[sp.Symbol]) -> Iterator[str]:
        ranks = list(map(self.rank, arguments))
        for a, axes, line in zip(arguments, ranks, super().convert(arguments), strict=True):
            # Beside tensors a scalar is mostly one number, and those compute faster than arrays without axes.
            yield f"{a} = {self.call('_vectors', a)}" if axes == 1 else line + "[()]" * (any(ranks) > axes)

    def shortcut(self, routine: Routine) -> Iterator[str]:
        values = [*dict(routine.steps).values(), *(getattr(o, "entries", o) for o in routine.outputs)]
        if routine.operations <= _FEW_OPERATIONS or any(value.has(Moment, Product) for value in values):
            return
        self.called.add("_MANY")
        ranks = {a: self.rank(a) for a in routine.arguments}
        tests = [f"{a}.size > _MANY" + f"*{a}.shape[-1]" * r for a, r in ranks.items() if r < 2]
        yield f"if {' or '.join(tests) or False}:"
        yield "    return " + self.call("_in_blocks", routine.name, str([*ranks.values()]), *ranks)

    def batch(self, arrays: Sequence[sp.Symbol]) -> str:
        if not 1 < len(arrays) <= _MOST_TO_BROADCAST:
            return super().batch(arrays)
        entries = (f"{a}[...{', 0' * r}]" if (r := self.rank(a)) else a for a in arrays)
        return f"{self.call('np.broadcast', *entries)}.shape"

    def spread(self, output: sp.Expr, is_repeated: bool) -> str:
        is_argument = output.is_Symbol and output not in self.ranks
        if output.is_number or is_argument or is_repeated:
            return super().spread(output, is_repeated)
        return self.call("_spread", output, self.shape(*"p" * self.rank(output)))

    def power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        """NumPy has a quick square, but takes any other power by the general function."""
        is_small = exponent.is_Integer and 2 < exponent <= _HIGHEST_PRODUCT
        if not is_small or (exponent % 2 and not base.is_Symbol):
            return super().power(base, exponent)
        if exponent % 2:
            return f"({self.power(base, exponent - 1)}*{base})"
        return f"({self.power(base, exponent / 2)})**2"

    def _print_Contract(self, expression: sp.Expr) -> str:
        if len(expression.args) == 2 and self.rank(expression) < 2:
            return self.call("_times" if self.rank(expression) else "_dot", *expression.args)
        return super()._print_Contract(expression)

    def _module_format(self, name: str, register: bool = True) -> str:
        return super()._module_format(name, register).replace("numpy.", "np.")

    def _print_Erfc(self, expression: sp.Expr) -> str:
        return self.call("_reflected", self._module_format("scipy.special.erfc"), *expression.args)

    def _print_LambertW(self, expression: sp.Expr) -> str:
        # SciPy's result is complex even where it is real.
        code = self.call(self._module_format("scipy.special.lambertw"), *expression.args)
        return self.where(f"{code}.imag == 0", f"{code}.real", self.nan)


BACKEND = NumPy
