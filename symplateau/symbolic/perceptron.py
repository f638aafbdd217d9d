"""The loss of two hidden units, and its gradient flow, near a point ξ_λ of the singular line.

Everything here is for one sample x and any dimension. The offsets from ξ_λ are a = w - w*,
b = v - v*, u and c = z - z_λ.
"""

import functools
from collections.abc import Mapping, Sequence

import sympy as sp

from symplateau.codegen.algebra import slope_of
from symplateau.codegen.tensors import IDENTITY, Outer, Solve, collect, linear_map
from symplateau.symbolic.charts import THETA, XI, Chart, lam, u, v1, v2, v_star, w1, w2, w_star
from symplateau.symbolic.expectations import A, U, a, x
from symplateau.symbolic.jets import Ell, Phi, phi

b, c = sp.symbols("b c", real=True)
s1, s2 = sp.symbols("s1 s2", real=True)  # (w_i - w*)·x
OFFSETS = (a, b, u, c)
RANKS = (1, 0, 1, 0)  # of the offsets
RATES = (r"\dot w", r"\dot v", r"\dot u", r"\dot z")

OUTPUT = v1 * Phi(0, s1) + v2 * Phi(0, s2)
LOSS = Ell(0, OUTPUT - v_star * phi[0])


def grading(fast: int = 1) -> dict[sp.Symbol, int]:
    """Orders of smallness: u and c are of order 1, and a and b of order `fast`."""
    return {a: fast, A: fast, b: fast, u: 1, U: 1, c: 1}


@functools.cache
def parameters(chart: Chart, share: sp.Expr = lam) -> Mapping[sp.Symbol, sp.Expr]:
    """θ, s1 and s2 in terms of the offsets from ξ_λ, for λ = `share`."""
    point = {
        name: (base + offset).subs(lam, share)
        for name, base, offset in zip(XI, chart.line, OFFSETS, strict=True)
    }
    values = {name: value.xreplace(point) for name, value in chart.inverse.items()}
    for unit, projection in ((w1, s1), (w2, s2)):
        offset = collect(values[unit] - w_star)
        values[unit], values[projection] = w_star + offset, offset.xreplace({a: A, u: U})
    return values


def gradient(loss: sp.Expr = LOSS) -> list[sp.Expr]:
    """∂ℓ/∂θ, in the order (w1, w2, v1, v2)."""
    return [slope_of(loss, s1) * x, slope_of(loss, s2) * x, slope_of(loss, v1), slope_of(loss, v2)]


def flow(chart: Chart, share: sp.Expr = lam, loss: sp.Expr = LOSS) -> list[sp.Expr]:
    """ξ' = J θ' with θ' = -∂ℓ/∂θ, in terms of the offsets."""
    rates = -chart.jacobian.xreplace({IDENTITY: 1}) * sp.Matrix(gradient(loss))
    return list(rates.xreplace(parameters(chart, share)))


def chart_gradient(loss: sp.Expr) -> list[sp.Expr]:
    """∂ℓ/∂ξ of a loss that is written in the offsets."""
    return [slope_of(loss, A) * x, slope_of(loss, b), slope_of(loss, U) * x, slope_of(loss, c)]


def blocks(rows: Sequence[sp.Expr]) -> sp.Matrix:
    """The block matrix of four expressions that are linear in the offsets."""
    return sp.Matrix([[linear_map(row, offset) for offset in OFFSETS] for row in rows])


def solve_fast(
    vector_equation: sp.Expr, scalar_equation: sp.Expr, a: sp.Symbol = a, b: sp.Symbol = b
) -> dict[sp.Symbol, sp.Expr]:
    """a, and b in terms of a, at which two expressions that are affine in them vanish."""
    b_value = collect(b - scalar_equation / linear_map(scalar_equation, b))
    remaining = sp.expand(vector_equation.subs(b, b_value))
    forcing = remaining.as_independent(a, as_Add=True)[0]
    matrix = linear_map(remaining, a)
    sign = -1 if matrix.coeff(next(iter(matrix.atoms(Outer)))).could_extract_minus_sign() else 1
    return {a: Solve(collect(-sign * matrix), collect(sign * forcing)), b: b_value}


def metric(chart: Chart) -> sp.Matrix:
    """The blocks of J Jᵀ at ξ_λ."""
    point = parameters(chart)
    on_line = {name: point[name].subs(dict.fromkeys(OFFSETS, 0)) for name in THETA}
    jacobian = chart.jacobian.xreplace({IDENTITY: 1}).xreplace(on_line)
    return (jacobian * jacobian.T).applyfunc(sp.factor)
