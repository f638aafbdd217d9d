"""The four charts on the parameters of two hidden units.

Each is linear in the vectors, with scalar coefficients, so one formula serves every dimension.
"""

import functools
from dataclasses import dataclass

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.tensors import Blocks, collect, linear_map, tensor

w1, w2, w, u, w_star = (tensor(name, 1) for name in ("w1", "w2", "w", "u", "w_star"))
v1, v2, v, z, v_star, lam = sp.symbols("v1 v2 v z v_star lam", real=True)

THETA = (w1, w2, v1, v2)
XI = (w, v, u, z)
SINGULAR_LINE = {w1: w_star, w2: w_star, v1: lam * v_star, v2: (1 - lam) * v_star}


@dataclass(frozen=True)
class Chart:
    """`forward` is ξ = (w, v, u, z) in terms of θ = (w1, w2, v1, v2)."""

    name: str
    title: str
    forward: tuple[sp.Expr, ...]

    @functools.cached_property
    def inverse(self) -> dict[sp.Symbol, sp.Expr]:
        """θ in terms of ξ: the scalars first, then the vectors, in which the chart is linear."""
        equations = [value - name for name, value in zip(XI, self.forward, strict=True)]
        scalars = sp.solve(equations[1::2], [v1, v2])
        solution = scalars | sp.solve([e.subs(scalars) for e in equations[::2]], [w1, w2])
        return {name: collect(solution[name]) for name in THETA}

    @functools.cached_property
    def jacobian(self) -> sp.Matrix:
        """The blocks of ∂ξ/∂θ."""
        return sp.Matrix(
            [
                [linear_map(row, s) if s in (w1, w2) else collect(row.diff(s)) for s in THETA]
                for row in self.forward
            ]
        )

    def kernel(self, name: str) -> Kernel:
        """The kernel "to_xi", "to_theta" or "jacobian"."""
        base = [w_star, v_star] if sp.Tuple(*self.forward).has(w_star) else []
        if name == "to_xi":
            return Kernel(
                f"{self.name}_{name}", f"{self.title}: (w, v, u, z).", [*THETA, *base], self.forward
            )
        if name == "jacobian":
            doc = f"{self.title}: the matrix ∂(w, v, u, z)/∂(w1, w2, v1, v2)."
            return Kernel(
                f"{self.name}_{name}", doc, [*THETA, *base], Blocks(self.jacobian, (1, 0, 1, 0), (1, 1, 0, 0))
            )
        inverse, steps, a = list(self.inverse.values()), [], tensor("a", 1)
        if base:  # w - w* is small, and is best formed first
            inverse, steps = [collect(value.subs(w, w_star + a)) for value in inverse], [(a, w - w_star)]
        return Kernel(f"{self.name}_{name}", f"{self.title}: (w1, w2, v1, v2).", [*XI, *base], inverse, steps)

    @functools.cached_property
    def line(self) -> tuple[sp.Expr, ...]:
        """ξ_λ, the image of the singular line."""
        return tuple(sp.factor(value.subs(SINGULAR_LINE)) for value in self.forward)


_MEAN = (v1 * w1 + v2 * w2) / (v1 + v2)

WEI = Chart("wei", "Wei et al. (1.6), (3.1)", (_MEAN, v1 + v2, w2 - w1, (v1 - v2) / (v1 + v2)))
CENTER = Chart(
    "center",
    "The center chart (3.5)",
    (
        w_star + (v1 * (w1 - w_star) + v2 * (w2 - w_star)) / v_star,
        v1 + v2,
        (v2 * (w1 - w_star) - v1 * (w2 - w_star)) / v_star,
        v1 - v2,
    ),
)
PROPOSITION1 = Chart("proposition1", "The proof of Proposition 1 (A.1)", (_MEAN, v1 + v2, w1 - w2, v1 - v2))
THEOREM1 = Chart("theorem1", "The proof of Theorem 1", ((w1 + w2) / 2, v1 + v2, (w1 - w2) / 2, v1 - v2))
CHARTS = (WEI, CENTER, PROPOSITION1, THEOREM1)
