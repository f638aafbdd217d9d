"""The Taylor expansions (3.7) and (3.8) at both ends of the attracting part."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.codegen.tensors import Contract, collect
from symplateau.symbolic import components, perceptron
from symplateau.symbolic.charts import CENTER, u, v_star
from symplateau.symbolic.expectations import H, P, Q, R, a, expectation
from symplateau.symbolic.jets import taylor
from symplateau.symbolic.perceptron import OFFSETS, b, c
from symplateau.symbolic.result import Named

POSITION = 6
HIGHEST_ORDER = 8  # about half a minute; the time triples with each order
_LEFT = (r"v^* \dot u", r"v^* \dot z")


@functools.cache
def derive(order: int = 2, end: int = 1) -> Named:
    """The rates "u'" and "z'" to `order` in the offsets a, b, u and c from ξ_end."""
    rates = taylor(perceptron.flow(CENTER, end)[2:], perceptron.grading(), order)
    return dict(zip(("u'", "z'"), map(expectation, rates), strict=True))


def kernels() -> list[Kernel]:
    return [
        Kernel(
            f"expansion_at_{end}",
            f"(3.7) and (3.8): (u', z') to second order in the offsets (a, b, u, c) from ξ_{end}.",
            [*OFFSETS, v_star, H, P, Q, R],
            [collect(v_star * rate) / v_star for rate in derive(end=end).values()],
        )
        for end in (1, 0)
    ]


def _printed(sign: int) -> tuple[sp.Expr, sp.Expr]:
    """The paper's formulas about ξ_1 for sign 1, and with the two units exchanged for sign -1."""

    def on_sum(*arguments: sp.Symbol) -> sp.Expr:
        return sign * Contract(*arguments, u) + Contract(*arguments, a)

    total = sign * u + a
    return (
        sign * (-Contract(P, a) * total - b * (R * total + on_sum(H) / 2) + sign * c / 2 * on_sum(H)),
        sign * (-on_sum(Q, a) - b * on_sum(P) - Contract(H, a, a) / 2 + Contract(H, u, u) / 2),
    )


def page() -> Page:
    page = Page(
        "expansions", "The expansions (3.7) and (3.8)", "The rates of u and z to second order, at both ends."
    )
    page.text(
        r"""In [chart (3.5)](charts.md), $\dot z = \dot v_1 - \dot v_2$, and
        $v^* \dot u = \dot v_2 (w_1 - w^*) + v_2 \dot w_1 - \dot v_1 (w_2 - w^*) - v_1 \dot w_2$. Insert
        $\dot\theta = -\nabla L_2$ and the inverse of the chart, expand to second order in
        $a = w - w^*$, $b = v - v^*$, $u$ and $c$, and take [expectations](moments.md)."""
    )
    for end, sign, offset in ((1, 1, "z - v^*"), (0, -1, "z + v^*")):
        rates = list(derive(end=end).values())
        scaled = [collect(v_star * rate) for rate in rates]
        page.section(rf"At $\xi_{end}$")
        page.text(f"With $c = {offset}$, and up to terms of third order:")
        page.equations(*zip(_LEFT, scaled, strict=True))
        name = "(3.7) and (3.8)" if end else r"(3.7) and (3.8) with the units exchanged ($u, z \to -u, -z$)"
        page.compare(name, *zip(_LEFT, scaled, _printed(sign), strict=True))
        gaps = components.check(rates, components.flow, CENTER, end, (2, 2))
        page.confirm(f"{components.CHECK}, through (3.4)", *gaps)
    return page
