"""The same results again with explicit components, as a check of the calculus that needs no dimension.

This route writes out every component of every vector, differentiates the loss in the chart, and uses
the form (3.4) of the flow, ξ' = -J Jᵀ ∇L.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import sympy as sp

from symplateau.codegen.algebra import slope_of
from symplateau.codegen.tensors import IDENTITY, Contract, Outer, Solve, rank
from symplateau.symbolic import perceptron
from symplateau.symbolic.charts import THETA, Chart, u, w1, w2, w_star
from symplateau.symbolic.expectations import CRITICAL, MOMENTS, a, jets_of, x
from symplateau.symbolic.jets import Phi, phi, taylor
from symplateau.symbolic.perceptron import OFFSETS, b, c, s1, s2

DIMENSIONS = (1, 2, 3)
CHECK = "Checked componentwise for p = 1, 2, 3"


def entry(expression: sp.Expr, index: int) -> sp.Expr:
    """One component of an expression that is linear in vector symbols."""
    return expression.xreplace(
        {s: sp.Symbol(f"{s}_{index}", real=True) for s in expression.free_symbols if rank(s)}
    )


def spread(blocks: Sequence[sp.Expr], p: int, ranks: Sequence[int] = (1, 0, 1, 0)) -> list[sp.Expr]:
    """Blocks, of which those of rank 1 are vectors, as one flat list of components."""
    return [
        entry(block, i)
        for block, is_vector in zip(blocks, ranks, strict=True)
        for i in range(p if is_vector else 1)
    ]


def dot_x(vector: sp.Expr, p: int) -> sp.Expr:
    return sum(entry(vector, i) * entry(x, i) for i in range(p))


def jacobian(chart: Chart, p: int) -> sp.Matrix:
    return sp.Matrix(spread(chart.forward, p)).jacobian(spread(THETA, p, (1, 1, 0, 0)))


def explicit(blocks: sp.Matrix, p: int, ranks: Sequence[int], column_ranks: Sequence[int]) -> sp.Matrix:
    """A block matrix of scalars, vectors and multiples of the identity, written out."""

    def block(row: int, column: int) -> sp.Matrix:
        value, shape = blocks[row, column], (p if ranks[row] else 1, p if column_ranks[column] else 1)
        if ranks[row] and column_ranks[column]:
            return value.xreplace({IDENTITY: 1}) * sp.eye(p)
        return sp.Matrix(*shape, lambda i, j: entry(value, i + j))

    return sp.Matrix([[block(row, column) for column in range(blocks.cols)] for row in range(blocks.rows)])


def projections(point: Mapping[sp.Symbol, sp.Expr], p: int) -> dict[sp.Symbol, sp.Expr]:
    """`point`, with s1 and s2 as sums over components."""
    return {**point, s1: dot_x(point[w1] - w_star, p), s2: dot_x(point[w2] - w_star, p)}


@functools.cache
def chart_gradient(chart: Chart, share: sp.Expr, p: int) -> list[sp.Expr]:
    loss = perceptron.LOSS.xreplace(projections(perceptron.parameters(chart, share), p))
    return [slope_of(loss, offset) for offset in spread(OFFSETS, p)]


@functools.cache
def flow(chart: Chart, share: sp.Expr, p: int) -> list[sp.Expr]:
    point = perceptron.parameters(chart, share)
    values = zip(
        spread(THETA, p, (1, 1, 0, 0)), spread([point[s] for s in THETA], p, (1, 1, 0, 0)), strict=True
    )
    matrix = jacobian(chart, p).xreplace(dict(values))
    return list(-matrix * (matrix.T * sp.Matrix(chart_gradient(chart, share, p))))


def grading(p: int, fast: int = 1) -> dict[sp.Symbol, int]:
    return {b: fast, c: 1} | {entry(a, i): fast for i in range(p)} | {entry(u, i): 1 for i in range(p)}


def differences(
    result: sp.Expr, samples: Sequence[sp.Expr], p: int, order: int, fast: int = 1
) -> list[sp.Expr]:
    """The expansion of each component in `samples`, minus what `result` is the expectation of."""
    gaps = []
    for index, series in enumerate(taylor(samples, grading(p, fast), order)):
        kept = sp.Add(*(term for term in sp.Add.make_args(series) if jets_of(term)[1] not in CRITICAL))
        gaps.append(kept - _integrand(result, p, index))
    return gaps


def check(
    results: Sequence[sp.Expr],
    route: Callable[[Chart, sp.Expr, int], list[sp.Expr]],
    chart: Chart,
    share: sp.Expr,
    orders: Sequence[int],
    fast: int = 1,
) -> list[sp.Expr]:
    """The `differences` in every dimension from `flow` or `chart_gradient`.

    `results` are the last of the blocks w, v, u and z, each expanded to its own order.
    """
    return [
        gap
        for p in DIMENSIONS
        for result, samples, order in zip(
            results, split(route(chart, share, p), p)[-len(results) :], orders, strict=True
        )
        for gap in differences(result, samples, p, order, fast)
    ]


def split(flat: Sequence[sp.Expr], p: int) -> list[Sequence[sp.Expr]]:
    """The components of w, v, u and z."""
    return [flat[:p], flat[p : p + 1], flat[p + 1 : -1], flat[-1:]]


def _integrand(result: sp.Expr, p: int, index: int) -> sp.Expr:
    def sample(name: sp.Symbol, *vectors: sp.Symbol) -> sp.Expr:
        free = entry(x, index) ** (rank(name) - len(vectors))
        return MOMENTS[name] * free * sp.prod(dot_x(vector, p) for vector in vectors)

    atoms = {atom: sample(*atom.args) for atom in result.atoms(Contract)} | {
        name: sample(name) for name in MOMENTS
    }
    return entry(result.xreplace(atoms), index)


def vector_output_loss(p: int, m: int) -> tuple[sp.Expr, list[Sequence[sp.Symbol]], Sequence[sp.Symbol]]:
    """One sample's loss with m outputs, exact to second order; (w1 - w*, w2 - w*, v1, v2); and v*."""
    w_offsets = [sp.symbols(f"{name}_:{p}", real=True) for name in ("d1", "d2")]
    *outgoing, base, slopes = (sp.symbols(f"{name}_:{m}", real=True) for name in ("v1", "v2", "v_star", "l1"))
    units = [Phi(0, sum(d * entry(x, i) for i, d in enumerate(offset))) for offset in w_offsets]
    change = sp.Matrix(outgoing).T * sp.Matrix(units) - sp.Matrix(base) * phi[0]
    curvature = sp.Matrix(m, m, lambda i, j: sp.Symbol(f"l2_{min(i, j)}{max(i, j)}", real=True))
    return change.dot(slopes) + change.dot(curvature * change) / 2, [*w_offsets, *outgoing], base


def scalar(expression: sp.Expr) -> sp.Expr:
    """The expression for p = 1, where every contraction is a product."""
    products = expression.replace(Contract, sp.Mul).replace(Outer, sp.Mul)
    return products.replace(Solve, lambda matrix, vector: vector / matrix)
