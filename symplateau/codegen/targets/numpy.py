"""NumPy, on float64 arrays. SymPy's own printer supplies SciPy's special functions."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import sympy as sp
from sympy.printing.numpy import SciPyPrinter

from symplateau.codegen.arrays import ArrayBackend
from symplateau.codegen.tensors import Blocks, spans


class NumPyArrays(ArrayBackend):
    """NumPy's arrays, of floats or of a library's own numbers."""

    library, nan, folds_constants = "np", "np.nan", False
    header = "from typing import Any\n\nimport numpy as np"
    dtype = "object"
    einsum_options = ("optimize=True",)
    functions: ClassVar = {"Abs": "np.abs", "Larger": "np.maximum", "Sign": "np.sign"}

    def convert(self, arguments: Sequence[sp.Symbol]) -> Iterator[str]:
        return (f"{a} = np.asarray({a}, dtype={self.dtype})" for a in arguments)

    def matrix(self, blocks: Blocks) -> Iterator[str]:
        rows, columns = spans(blocks.ranks), spans(blocks.column_ranks)
        yield f"matrix = {self.zeros(rows[-1][1], columns[-1][1])}"
        for (i, j), entry in sorted(blocks.entries.todok().items()):
            row, column = (f"{a}" if b - a == 1 else f"{a}:{b}" for a, b in (rows[i], columns[j]))
            yield f"matrix[..., {row}, {column}] = {self.code(entry)}"


class NumPy(NumPyArrays, SciPyPrinter):
    _default_settings: ClassVar = {**SciPyPrinter._default_settings, "strict": True}
    dtype = "float"
    functions: ClassVar = NumPyArrays.functions | {
        "sqrt": "np.sqrt",
        "Log1p": "np.log1p",
        "Expm1": "np.expm1",
        "solve": "np.linalg.solve",
    }

    def opening(self, doc: str) -> str:
        others = sorted(set(self.module_imports) - {"numpy"})
        return super().opening(doc) + "".join(f"\nimport {name}" for name in others)

    def _module_format(self, name: str, register: bool = True) -> str:
        return super()._module_format(name, register).replace("numpy.", "np.")

    def _print_Pi(self, constant: sp.Expr) -> str:
        return "np.pi"

    def _print_Erfc(self, expression: sp.Expr) -> str:
        return self.call(self._module_format("scipy.special.erfc"), *expression.args)

    def _print_LambertW(self, expression: sp.Expr) -> str:
        # SciPy's result is complex even where it is real.
        code = self.call(self._module_format("scipy.special.lambertw"), *expression.args)
        return self.where(f"{code}.imag == 0", f"{code}.real", self.nan)


BACKEND = NumPy
