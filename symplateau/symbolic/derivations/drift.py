"""The constants C1 and C2 of (5.2), which the paper chooses by eye."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.codegen.tensors import Contract, collect, tensor
from symplateau.symbolic import perceptron
from symplateau.symbolic.charts import CENTER, SINGULAR_LINE, THETA, lam, u, v_star
from symplateau.symbolic.derivations import critical_line, expansions
from symplateau.symbolic.expectations import CRITICAL, MOMENTS, H, P, Q, R, U, a, expectation
from symplateau.symbolic.jets import ell, phi, taylor
from symplateau.symbolic.perceptron import OUTPUT, RATES, b, c
from symplateau.symbolic.result import Named

F, G = tensor("F", 0), tensor("G", 1)
g_w, g_v = tensor("g_w", 1), tensor("g_v", 0)
POSITION = 9


@functools.cache
def derive() -> Named:
    """The quadratic forms "q_u" and "q_z", and the Itô terms "i_u" and "i_z"."""
    # With ℓ' frozen the loss is linear in the output. φ and φ' count as small: their moments F and G are.
    flow = [rate.xreplace({u: 0, U: 0, c: 0}) for rate in perceptron.flow(CENTER, 1, ell[1] * OUTPUT)[2:]]
    series = taylor(flow, perceptron.grading() | {phi[0]: 1, phi[1]: 1}, 2)
    q_u, q_z = (expectation(rate, {H: MOMENTS[H], F: CRITICAL[0], G: CRITICAL[1]}) for rate in series)

    epsilon, gradient = sp.Dummy(), _gradient_at_end()
    named = [g.subs(gradient[0], g_w).subs(gradient[2], g_v) for g in gradient]
    step = {
        name: SINGULAR_LINE[name].subs(lam, 1) - epsilon * g for name, g in zip(THETA, named, strict=True)
    }
    i_u, i_z = (collect(sp.expand(row.xreplace(step)).coeff(epsilon, 2)) for row in CENTER.forward[2:])
    return {"q_u": q_u, "q_z": q_z, "i_u": i_u, "i_z": i_z}


def _gradient_at_end() -> list[sp.Expr]:
    return [g.subs(lam, 1) for g in critical_line.derive().values()]


def kernels() -> list[Kernel]:
    q_u, q_z, i_u, i_z = derive().values()
    forms = "(u', z') at u = c = 0 about ξ_1, as quadratic forms in the fast offsets and the forces F and G."
    ito = "The Itô terms of (u, z) at θ_1, over ε/B, for one sample whose one-unit gradient is (g_w, g_v)."
    return [
        Kernel("drift_forms", forms, [a, b, F, G, v_star, H], [q_u, q_z]),
        Kernel("drift_ito", ito, [g_w, g_v, v_star], [i_u, i_z]),
    ]


def page() -> Page:
    page = Page("drift", "The drift of online learning", "C1 and C2 of (5.2), from the noise covariance.")
    page.text(
        r"""A step of online learning is $\Delta\theta = -\varepsilon g$, with $g$ the mean gradient of
        $B$ fresh samples; time is $\varepsilon$ times the number of steps. At $\xi_1$ the noise moves
        $(u, z)$ only at second order, but it keeps the fast variables $y = (a, b, \tau - \tau^*)$
        fluctuating. To first order in $\varepsilon$ their stationary covariance $\Sigma$ solves"""
    )
    page.equations((r"A \Sigma + \Sigma A^\top", r"\frac{\varepsilon}{B}\, J\, E[g g^\top] J^\top"))
    page.text(
        "where $A$ is the fast block (3.6), and $g$ is one sample's gradient. Two terms drive $(u, z)$."
    )
    _averaged(page)
    _ito(page)
    page.section("Result")
    page.equations(
        (r"\dot u", r"\frac{c H u}{2 v^*} + C_1"),
        (r"\dot z", r"\frac{u^\top H u}{2 v^*} + C_2"),
        ("C_1", r"\langle q_u \rangle_\Sigma + \frac{\varepsilon}{B} E[i_u]"),
        ("C_2", r"\langle q_z \rangle_\Sigma + \frac{\varepsilon}{B} E[i_z]"),
    )
    leading = [rate.xreplace({a: 0, b: 0}) for rate in expansions.derive().values()]
    printed = (c * Contract(H, u) / 2, Contract(H, u, u) / 2)
    page.compare(
        "(5.2) without its constants", *zip(RATES[2:], leading, printed, strict=True), expected=False
    )
    page.text("The printed system lacks the factor $1/v^*$ that (3.9) has.")
    return page


def _averaged(page: Page) -> None:
    page.section("The mean of the quadratic terms")
    page.text(
        r"""Let $F = E[\ell' \varphi]$ and $G = E[\ell' \varphi' x]$, with $\varphi$ at $w^* \cdot x$ but
        $\ell'$ at the present output. They vanish at $\xi_1$ and are linear in $y$:
        $F = (\nabla^2 L_1\, y)_v$ and $v^* G = (\nabla^2 L_1\, y)_w - H a$. In these terms the expansion
        holds whatever other parameters $\tau$ the network has. At $u = c = 0$ the rates are the
        quadratic forms"""
    )
    forms = [derive()["q_u"], derive()["q_z"]]
    page.equations(*zip(("q_u", "q_z"), forms, strict=True))

    without_tau = {
        F: Contract(P, a) + R * b,
        Contract(G, a): (Contract(Q, a, a) + b * Contract(P, a)) / v_star,
    }
    at_rest = [rate.xreplace({u: 0, c: 0}) for rate in expansions.derive().values()]
    gaps = (form.xreplace(without_tau) - rate for form, rate in zip(forms, at_rest, strict=True))
    page.confirm(r"Without $\tau$, compared with [(3.7) and (3.8)](expansions.md) at $u = c = 0$", *gaps)


def _ito(page: Page) -> None:
    page.section("The Itô term")
    page.text(
        r"""The chart is quadratic in $\theta$, so a step changes $\xi$ by
        $J \Delta\theta + \tfrac12 \Delta\theta^\top \nabla^2 \xi\, \Delta\theta$, and the second part
        has a mean. At $\theta_1$, one sample's gradient is $(g_w, 0, g_v, g_v)$, where $(g_w, g_v)$ is
        the gradient for one unit. The terms in $\varepsilon^2$ are"""
    )
    result, gradient = derive(), _gradient_at_end()
    explicit = result["i_u"].xreplace({g_w: gradient[0], g_v: gradient[2]})
    page.equations(("i_u", result["i_u"]), ("", explicit), ("i_z", result["i_z"]))
