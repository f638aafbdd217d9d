"""Ã_λ, the linearization of the flow in chart (3.5), and its form (3.6) at the ends."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.codegen.tensors import Blocks, collect
from symplateau.symbolic import components, perceptron
from symplateau.symbolic.charts import CENTER, WEI, Chart, lam
from symplateau.symbolic.expectations import H, P, Q, R, expectation
from symplateau.symbolic.jets import taylor
from symplateau.symbolic.perceptron import RANKS
from symplateau.symbolic.result import Named

POSITION = 5
_NAME = r"\tilde A_\lambda"


def printed(k: sp.Expr) -> sp.Matrix:
    """The paper's matrix, in terms of its abbreviation k."""
    s = 1 + 2 * k
    coupling = -(2 * lam - 1) * k / s * H
    rows = [[s * Q + (1 + 3 * k) / s * H, s * P, coupling], [2 * P, 2 * R, 0], [coupling, 0, -k / s * H]]
    return sp.diag(sp.Matrix(rows), 0)


def kernel(matrix: sp.Matrix) -> Kernel:
    doc = "Ã_λ in chart (3.5), in the order (w, v, u, z): ξ' = -Ã_λ (ξ - ξ_λ) + ..."
    return Kernel("linearization", doc, [lam, H, P, Q, R], Blocks(matrix, RANKS, RANKS))


@functools.cache
def _rates(chart: Chart) -> list[sp.Expr]:
    return [expectation(rate) for rate in taylor(perceptron.flow(chart), perceptron.grading(), 1)]


@functools.cache
def derive() -> Named:
    """The matrix "A" of ξ' = -A (ξ - ξ_λ) in chart (3.5), in the order (w, v, u, z)."""
    return {"A": Blocks(perceptron.blocks([-rate for rate in _rates(CENTER)]), RANKS, RANKS)}


def kernels() -> list[Kernel]:
    return [kernel(derive()["A"].entries)]


def page() -> Page:
    page = Page("linearization", "The linearization", "Ã_λ for every λ, (3.6), and a correction to k.")
    page.text(
        r"""Expand $\dot\xi = -J \nabla_\theta L_2$ in [chart (3.5)](charts.md) to first order in the
        offsets $a = w - w^*$, $b = v - v^*$, $u$ and $c = z - (2\lambda - 1) v^*$, and take
        [expectations](moments.md):"""
    )
    rates = _rates(CENTER)
    page.equations(*zip(perceptron.RATES, rates, strict=True))
    page.text(r"So $\dot\xi = -\tilde A_\lambda (\xi - \xi_\lambda)$, where the lower $P$ is a row:")
    matrix = derive()["A"].entries
    page.equations((_NAME, matrix))
    gaps = components.check(rates, components.flow, CENTER, lam, (1, 1, 1, 1))
    page.confirm(f"{components.CHECK}, through (3.4)", *gaps)

    page.section("The printed matrix")
    page.compare(
        r"The matrix with $k = (1-\lambda)\lambda$", (_NAME, matrix, printed((1 - lam) * lam)), expected=False
    )
    page.confirm(r"The same matrix with $k = \lambda(\lambda-1)$", matrix - printed(lam * (lam - 1)))

    page.section("The ends")
    page.text(r"At $\lambda = 0$ and $1$ the sign of $k$ does not matter, and $(u, z)$ decouple:")
    ends = [(rf"\tilde A_{end}", matrix.subs(lam, end)) for end in (0, 1)]
    page.equations(*ends)
    page.compare("(3.6)", *((*row, sp.diag(sp.Matrix([[Q + H, P], [2 * P, 2 * R]]), 0, 0)) for row in ends))
    page.text(
        r"""The block is $\operatorname{diag}(I, 2)\, \nabla^2 L_1$, so by Lemma 2 its eigenvalues are
        positive when $\nabla^2 L_1$ is positive definite. In Wei's chart the row of $u$ keeps terms in
        $(w, v)$, so that chart does not split the linearization:"""
    )
    wei = perceptron.blocks([-rate for rate in _rates(WEI)]).subs(lam, 1).applyfunc(collect)
    page.equations((r"A_1^{\text{Wei}}", wei))
    return page
