"""The charts, their inverses and Jacobians, and the flow (3.4) in each."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page, latex
from symplateau.codegen.tensors import IDENTITY, Blocks, Outer, collect, rank, tensor
from symplateau.symbolic import components
from symplateau.symbolic.charts import CHARTS, THETA, XI, Chart, lam, u, v_star, w, w_star
from symplateau.symbolic.expectations import a
from symplateau.symbolic.result import Named

POSITION = 1
_XI_RANKS, _THETA_RANKS = [rank(s) for s in XI], [rank(s) for s in THETA]


@functools.cache
def derive() -> Named:
    """For each chart: "center w" and so on, its inverse "center w1" and so on, and "center J"."""
    named: Named = {}
    for chart in CHARTS:
        both_ways = [*zip(XI, chart.forward, strict=True), *chart.inverse.items()]
        named |= {f"{chart.name} {name}": value for name, value in both_ways}
        named[f"{chart.name} J"] = Blocks(chart.jacobian, _XI_RANKS, _THETA_RANKS)
    return named


def kernels() -> list[Kernel]:
    return [chart.kernel(name) for chart in CHARTS for name in ("to_xi", "to_theta", "jacobian")]


def page() -> Page:
    page = Page("charts", "The four charts", "Inverses, Jacobians, and the flow (3.4) in each chart.")
    page.text(
        r"""Two hidden units have parameters $\theta = (w_1, w_2, v_1, v_2)$, with $w_i$ of any length
        $p$. The singular line is $\theta_\lambda = (w^*, w^*, \lambda v^*, (1-\lambda) v^*)$.
        A chart $\xi = (w, v, u, z)$ has Jacobian $J = \partial\xi/\partial\theta$. By the chain rule,
        $\nabla_\theta L = J^\top \nabla_\xi L$, so the flow $\dot\theta = -\nabla_\theta L$ becomes"""
    )
    page.equations((r"\dot\xi", r"J \dot\theta = -G\, \nabla_\xi L, \qquad G = J J^\top \qquad (3.4)"))
    page.text(
        """$G$ is positive definite wherever the chart is invertible, so at a critical point the
        linearization has the rank of the Hessian. Below, each inverse comes from solving for the
        scalars and then for the vectors, and $a = w - w^*$."""
    )
    for chart in CHARTS:
        _describe(page, chart)
    return page


def _describe(page: Page, chart: Chart) -> None:
    page.section(chart.title)
    page.equations(*zip(XI, chart.forward, strict=True))
    page.text("The inverse, and the Jacobian:")
    offsets = {name: collect(value.subs(w, w_star + a)) for name, value in chart.inverse.items()}
    page.equations(*offsets.items(), ("J", chart.jacobian))
    page.text("The blocks of the symmetric $G$ that are not zero:")
    metric = _metric(chart.jacobian.xreplace(offsets).applyfunc(collect))
    names = {(i, j): f"G_{{{XI[i]}{XI[j]}}}" for i in range(4) for j in range(i, 4)}
    page.equations(*((name, metric[where]) for where, name in names.items() if metric[where] != 0))

    line = sp.Matrix([chart.line])
    if chart.name == "wei":
        page.text(rf"The singular line is $\xi_\lambda = {latex(line)}$.")
    else:
        page.compare(
            "The singular line",
            (r"\xi_\lambda", line, sp.Matrix([[w_star, v_star, 0, (2 * lam - 1) * v_star]])),
        )
    gaps = [sp.Matrix(chart.forward).xreplace(chart.inverse) - sp.Matrix(XI)]
    for p in components.DIMENSIONS:
        explicit = components.explicit(chart.jacobian, p, _XI_RANKS, _THETA_RANKS)
        gaps.append(explicit - components.jacobian(chart, p))
    page.confirm(f"{components.CHECK}, with the round trip", *gaps)


def _metric(jacobian: sp.Matrix) -> sp.Matrix:
    """J Jᵀ. Where two vector entries meet, their product is an outer product."""
    left, right = ({s: tensor(f"{s}{side}", 1) for s in (a, u)} for side in "<>")
    scalars = jacobian.xreplace({IDENTITY: 1})
    product = (scalars.xreplace(left) * scalars.xreplace(right).T).applyfunc(sp.expand)
    product = product.subs({left[r] * right[s]: Outer(r, s) for r in left for s in right})
    product = product.xreplace({new: old for side in (left, right) for old, new in side.items()})
    for i, j in ((0, 0), (0, 2), (2, 0), (2, 2)):
        plain, outer = product[i, j].as_independent(Outer, as_Add=True)
        product[i, j] = plain * IDENTITY + outer
    return product.applyfunc(collect)
