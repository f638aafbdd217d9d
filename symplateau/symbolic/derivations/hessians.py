"""The Hessian on the singular line in the two charts of the appendix."""

import functools

import sympy as sp

from symplateau.codegen.algebra import slope_of
from symplateau.codegen.page import Page
from symplateau.codegen.tensors import Blocks
from symplateau.symbolic import components, perceptron
from symplateau.symbolic.charts import PROPOSITION1, THEOREM1, Chart, lam
from symplateau.symbolic.expectations import H, P, Q, R, U, expectation, x
from symplateau.symbolic.jets import Ell, Phi, ell, phi, taylor
from symplateau.symbolic.perceptron import LOSS, OFFSETS, RANKS, c
from symplateau.symbolic.result import Named

POSITION = 4


@functools.cache
def derive() -> Named:
    """The Hessian at ξ_λ in the order (w, v, u, z), in the charts "proposition1" and "theorem1"."""
    return {
        chart.name: Blocks(perceptron.blocks([expectation(row) for row in _gradient(chart)[1]]), RANKS, RANKS)
        for chart in (PROPOSITION1, THEOREM1)
    }


def page() -> Page:
    page = Page("hessians", "Proposition 1 and Theorem 1", "The Hessian blocks in both appendix charts.")
    _one_output(page)
    _several_outputs(page)
    return page


@functools.cache
def _gradient(chart: Chart) -> tuple[list[sp.Expr], list[sp.Expr]]:
    """One sample's gradient in the chart, exact and to first order."""
    exact = perceptron.chart_gradient(LOSS.xreplace(perceptron.parameters(chart)))
    return exact, taylor(exact, perceptron.grading(), 1)


def _componentwise(chart: Chart) -> list[sp.Expr]:
    rows = [expectation(row) for row in _gradient(chart)[1]]
    return components.check(rows, components.chart_gradient, chart, lam, (1, 1, 1, 1))


def _one_output(page: Page) -> None:
    page.section("One output: chart (A.1)")
    page.text(
        r"""Write $L_2$ in the [chart](charts.md), expand its gradient to first order about
        $\xi_\lambda$, and take [expectations](moments.md). In the order $(w, v, u, z)$:"""
    )
    exact, hessian = _gradient(PROPOSITION1)[0], derive()["proposition1"].entries
    page.equations((r"\nabla^2 L_2", hessian))
    printed = sp.diag(sp.Matrix([[Q + H, P], [P, R]]), lam * (1 - lam) * H, 0)
    page.compare("The Hessian in chart (A.1)", (r"\nabla^2 L_2", hessian, printed))
    page.confirm(components.CHECK, *_componentwise(PROPOSITION1))

    page.text(r"The zero block leaves the direction $z$ open. But on $u = 0$, for any $(w, v, z)$:")
    merged = [row.subs(U, 0).replace(lambda e: isinstance(e, Phi | Ell), _cancelled) for row in exact[2:]]
    page.equations(*zip((r"\partial_u L_2", r"\partial_z L_2"), map(sp.cancel, merged), strict=True))
    page.confirm("Compared with the proof of Proposition 1, which has 0 for both", *map(sp.cancel, merged))
    page.text(
        r"""So $L_2 = L_1(w, v) + \tfrac12 \lambda(1-\lambda)\, u^\top H u + o(|u|^2)$ near
        $\xi_\lambda$. If $\nabla^2 L_1$ is positive definite, $\theta_\lambda$ is a local minimum when
        $\lambda(1-\lambda) H$ is positive definite, and a saddle when that has a negative eigenvalue.
        If $H \ne 0$, the ends $\lambda = 0, 1$ are saddles too: every neighbourhood of one holds saddles
        of the same loss, and so points of lower loss."""
    )


def _cancelled(function: sp.Expr) -> sp.Expr:
    return function.func(function.args[0], sp.cancel(function.args[1]))


def _several_outputs(page: Page) -> None:
    page.section("Several outputs: the chart of Theorem 1")
    _, series = _gradient(THEOREM1)
    page.text("For one output the same steps give")
    page.equations((r"\nabla^2 L_2", derive()["theorem1"]))
    page.confirm(components.CHECK, *_componentwise(THEOREM1))
    page.text(
        r"""With $m \ge 2$ outputs, $v$, $z$ and $\ell'$ are vectors, and criticality says only that
        ${v^*}^\top M = 0$, for the $m \times p$ matrix $M = E[\ell' \varphi' x^\top]$ of (2.2). So keep
        that moment in the row of $z$. For one sample:"""
    )
    mixed, double = series[3].diff(U) * x, series[3].diff(c)
    left = (r"\partial_z \partial_u \ell", r"\partial_z \partial_z \ell")
    page.equations(*zip(left, (mixed, double), strict=True))
    page.compare("(A.2) and (A.3)", *zip(left, (mixed, double), (ell[1] * phi[1] * x, 0), strict=True))
    page.confirm(f"{components.CHECK} and two outputs", *_vector_blocks())
    page.text(
        r"""Move by $u$ and by $z = -k M u$. The loss changes by
        $-k\,|Mu|^2 + \tfrac12 u^\top \partial_u^2 L_2\, u$ to second order, which is negative for large
        $k$ whenever $Mu \ne 0$. Hence every $\theta_\lambda$ is a saddle unless $M = 0$."""
    )


def _vector_blocks() -> list[sp.Expr]:
    gaps = []
    for p in components.DIMENSIONS:
        loss, (w1, w2, out1, out2), base = components.vector_output_loss(p, 2)
        us, zs = components.spread(OFFSETS[2:3], p, [1]), sp.symbols("c_:2", real=True)
        # In this chart w1 and w2 are w ± u, and v1 and v2 are (v ± z)/2.
        point = dict(zip([*w1, *w2], [*us, *(-s for s in us)], strict=True))
        for first, second, whole, z in zip(out1, out2, base, zs, strict=True):
            point |= {first: lam * whole + z / 2, second: (1 - lam) * whole - z / 2}
        rows = taylor([slope_of(loss.xreplace(point), z) for z in zs], dict.fromkeys([*us, *zs], 1), 1)
        slopes = sp.symbols("l1_:2", real=True)
        gaps += [
            row - k * phi[1] * components.dot_x(OFFSETS[2], p) for row, k in zip(rows, slopes, strict=True)
        ]
    return gaps
