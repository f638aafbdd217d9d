"""C99 for a fixed number of inputs. The file needs only the math library."""

from collections.abc import Iterator
from typing import ClassVar

import sympy as sp

from symplateau.codegen.backend import ELEMENTARY, Routine
from symplateau.codegen.loops import LoopBackend, integer, p
from symplateau.codegen.tensors import Moment


class C(LoopBackend):
    end, nan = ";", "NAN"
    header = """/* Overwrite b by the solution of A x = b, and A by its factor. */
static inline void solve(double *A, double *b, int n)
{
    for (int j = 0; j < n; j++) {
        int pivot = j;
        for (int i = j; i < n; i++)
            if (fabs(A[i*n + j]) > fabs(A[pivot*n + j]))
                pivot = i;
        for (int k = j; k <= n; k++) {
            double *upper = k < n ? &A[j*n + k] : &b[j], *lower = k < n ? &A[pivot*n + k] : &b[pivot];
            double kept = *upper;
            *upper = *lower;
            *lower = kept;
        }
        for (int i = 0; i < n; i++) {
            double factor = i == j ? 0.0 : A[i*n + j]/A[j*n + j];
            for (int k = j + 1; k < n; k++)
                A[i*n + k] -= factor*A[j*n + k];
            b[i] -= factor*b[j];
        }
    }
    for (int j = 0; j < n; j++)
        b[j] /= A[j*n + j];
}"""
    functions: ClassVar = {
        **{name: name.lower() for name in (*ELEMENTARY, "erf", "erfc", "Erfc", "Log1p", "Expm1")},
        "Abs": "fabs",
        "Larger": "fmax",
        "Sign": "(({0} > 0) - ({0} < 0))",
    }

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.inputs = inputs

    def opening(self, doc: str) -> str:
        size = f"enum {{ p = {self.inputs} }}; // the length of w"
        return "\n\n".join([f"// {doc}", "#include <math.h>", size, self.header])

    def define(self, name: sp.Symbol, code: str) -> str:
        return f"double {name} = {code};"

    def zeros(self, name: sp.Symbol, size: str) -> str:
        return f"double {name}[{size}] = {{0}};"

    def loop(self, index: sp.Symbol, count: str) -> str:
        return f"for (long long {index} = 0; {index} < {count}; {index}++)"

    def where(self, condition: str, then: str, otherwise: str) -> str:
        return f"(({condition}) ? {then} : {otherwise})"

    def power(self, base: sp.Expr, exponent: sp.Expr) -> str:
        return self.call("pow", base, exponent)

    def function(self, routine: Routine) -> Iterator[str]:
        used = set().union(*(e.free_symbols for e in [*routine.outputs, *dict(routine.steps).values()]))
        parameters = [f"const double *{a}" if self.rank(a) else f"double {a}" for a in routine.arguments]
        if isinstance(routine.outputs[0], Moment):
            parameters.insert(0, "int samples")
        body = [*(f"(void){a};" for a in routine.arguments if a not in used), *self.statements(routine)]
        size = self.offsets(routine)[-1]
        if size == 1:
            body = ["double out[1];", *body, "return out[0];"]
        else:
            parameters.append(f"double out[{integer(size.subs(p, self.inputs))}]")
        yield from (f"// {line.strip()}".strip() for line in routine.doc.splitlines())
        yield f"{'double' if size == 1 else 'void'} {routine.name}({', '.join(parameters)})"
        yield from ("{", *(f"    {line}" for line in body), "}")


BACKEND = C
