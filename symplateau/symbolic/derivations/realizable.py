"""The leading reduced system for a realizable teacher, where H = 0. The paper leaves it open."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.symbolic import components, perceptron
from symplateau.symbolic.charts import CENTER, lam, u, v_star
from symplateau.symbolic.expectations import K, N, P, Q, R, S, a, expectation
from symplateau.symbolic.jets import ell, phi, taylor
from symplateau.symbolic.perceptron import LOSS, OUTPUT, RATES, b, c
from symplateau.symbolic.result import Named

_ORDERS = (3, 3, 5, 5)  # of the gradient in w, v, u and z
POSITION = 8


@functools.cache
def _gradient() -> list[sp.Expr]:
    """The leading terms of ∂L2/∂ξ about ξ_1, for ℓ' = 0."""
    exact = perceptron.chart_gradient(LOSS.xreplace(perceptron.parameters(CENTER, 1)))
    return [
        expectation(taylor([row], perceptron.grading(fast=3), k)[0].subs(ell[1], 0))
        for row, k in zip(exact, _ORDERS, strict=True)
    ]


@functools.cache
def derive() -> Named:
    """The manifold "a" and "b" to third order about ξ_1, and the rates "u'" and "z'" on it to fifth."""
    rows, metric = _gradient(), perceptron.metric(CENTER).subs(lam, 1)
    u_rate, z_rate = (sp.expand(-metric[i, i] * rows[i]) for i in (2, 3))
    return {**perceptron.solve_fast(*rows[:2]), "a": a, "b": b, "u'": u_rate, "z'": z_rate}


def kernels() -> list[Kernel]:
    result, arguments = derive(), [u, c, v_star, P, Q, R, S, K, N]
    doc = "(u', z') on the center manifold of a realizable teacher, to fifth order about ξ_1."
    steps = [(a, result[a]), (b, result[b])]
    return [Kernel("realizable_at_1", doc, arguments, [result["u'"], result["z'"]], steps)]


def page() -> Page:
    page = Page("realizable", "A realizable teacher", "With H = 0 the reduced system is of fifth order.")
    page.text(
        r"""If one unit fits the teacher, then $\ell' = 0$ for every $x$, and $H = T = 0$. The
        second-order part of [$h$](manifold.md) vanishes with $H$, so count $a$ and $b$ as third order.
        About $\xi_1$, with $A = a \cdot x$ and $U = u \cdot x$, the output then changes only at
        third order:"""
    )
    point, grading = perceptron.parameters(CENTER, 1), perceptron.grading(fast=3)
    (change,) = taylor([OUTPUT.xreplace(point) - v_star * phi[0]], grading, 3)
    page.equations(("f - f^*", change))
    page.text(
        """The loss is quadratic in this, so of sixth order. Its gradient, to the leading order of
        each part and in terms of the [moments](moments.md), is"""
    )
    rows, result = _gradient(), derive()
    page.equations(*zip((rf"\partial_{name} L_2" for name in "wvuz"), rows, strict=True))
    gaps = components.check(rows, components.chart_gradient, CENTER, 1, _ORDERS, fast=3)
    page.confirm(components.CHECK, *(gap.subs(ell[1], 0) for gap in gaps))

    metric = perceptron.metric(CENTER).subs(lam, 1)
    page.text(r"The flow is $\dot\xi = -G\, \nabla L_2$ by (3.4), and at $\xi_1$")
    page.equations(("G", metric))
    page.text(
        r"""On the manifold $(\dot w, \dot v) = Dh\,(\dot u, \dot z)$ is of higher order than
        $(\dot u, \dot z)$, so the first two parts of the gradient vanish at third order. That gives $h$:"""
    )
    h = [(a, result[a]), (b, result[b])]
    page.equations(*h)
    page.text(
        r"""The blocks of $G$ that couple $(w, v)$ to $(u, z)$ are of first order. Through them the first
        two parts of the gradient are of sixth order, and reach $(\dot u, \dot z)$ only at the seventh.
        So orders two, three and four of the reduced system all vanish, where the paper expects the
        third to dominate. With these $a$ and $b$:"""
    )
    rates = [result["u'"], result["z'"]]
    page.equations(*zip(RATES[2:], rates, strict=True))
    _one_dimension(page, h, rates)
    return page


def _one_dimension(page: Page, h: list[tuple[sp.Symbol, sp.Expr]], rates: list[sp.Expr]) -> None:
    solved = {a: components.scalar(h[0][1])}
    solved[b] = components.scalar(h[1][1]).xreplace(solved)
    u_rate, z_rate = (sp.factor(components.scalar(rate).xreplace(solved)) for rate in rates)
    kappa = sp.factor(-u_rate / (c**2 * u**3))
    plain = {s: sp.Symbol(s.name) for s in kappa.free_symbols}
    page.section("One input")
    page.text("For $p = 1$ every tensor is a number:")
    page.equations(
        (r"\dot u", r"-\kappa c^2 u^3"), (r"\dot z", r"-\kappa c u^4"), (r"\kappa", kappa.xreplace(plain))
    )
    page.confirm(
        "Compared with the rates above", kappa.diff(u), kappa.diff(c), sp.cancel(z_rate + kappa * c * u**4)
    )
    page.text(
        r"""$8\kappa$ is the squared distance, weighted by $\ell''$, of $\varphi'' x^2$ from the span of
        $\varphi$ and $\varphi' x$, so $\kappa \ge 0$. At $\xi_0$ the system is the same, with
        $c = z + v^*$. Trajectories approach the axes $u = 0$ and $c = 0$, which are global minima, by a
        power law."""
    )
