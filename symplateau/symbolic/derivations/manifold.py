"""The center manifold to second order, the reduced system to third, and its first integral."""

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.codegen.tensors import Contract, collect
from symplateau.symbolic import components, perceptron
from symplateau.symbolic.charts import CENTER, u, v_star
from symplateau.symbolic.derivations import Derivation
from symplateau.symbolic.expectations import MOMENTS, H, P, Q, R, expectation
from symplateau.symbolic.jets import taylor
from symplateau.symbolic.perceptron import RATES, c

_ORDERS = (2, 2, 3, 3)  # of the rates of w, v, u and z


def derive() -> Derivation:
    page = Page(
        "manifold", "The center manifold", "h to second order, (3.9) with its cubic terms, and (3.10)."
    )
    page.text(
        r"""The offsets from an end are $a = w - w^*$, $b = v - v^*$, $u$, and $c = z \mp v^*$ at $\xi_1$
        and $\xi_0$. There the [linearization](linearization.md) vanishes on $(u, z)$, so the manifold
        $(a, b) = h(u, c)$ is of second order, and so are $\dot u$ and $\dot z$ on it. In the invariance
        equation $(\dot w, \dot v) = Dh\,(\dot u, \dot z)$ the right side is then of third order. So
        count $a$ and $b$ as second order, and set the second-order part of $(\dot w, \dot v)$ to zero.
        The paper does not compute $h$."""
    )
    return Derivation(page, [kernel for end in (1, 0) for kernel in _at_end(page, end)], position=7)


def _at_end(page: Page, end: int) -> list[Kernel]:
    page.section(rf"At $\xi_{end}$")
    flow, grading = perceptron.flow(CENTER, end), perceptron.grading(fast=2)
    rates = [expectation(rate) for rate in taylor(flow[:2], grading, 2) + taylor(flow[2:], grading, 3)]
    page.equations(*((f"0 = {name}", rate) for name, rate in zip(RATES[:2], rates[:2], strict=True)))
    page.text(r"Eliminate $b$. The matrix left is a Schur complement of $\nabla^2 L_1$, so it is invertible:")
    h = perceptron.solve_fast(*rates[:2])
    page.equations(*h)
    page.text("With these $a$ and $b$, the reduced system to third order is")
    page.equations(*zip(RATES[2:], rates[2:], strict=True))
    gaps = components.check(rates, components.flow, CENTER, end, _ORDERS, fast=2)
    page.confirm(f"{components.CHECK}, through (3.4)", *gaps, *_residuals(rates[:2], h))

    leading = [expectation(rate) for rate in taylor(flow[2:], grading, 2)]
    page.text("Its terms of second order are")
    page.equations(*zip(RATES[2:], leading, strict=True))
    factor = (2 * end - 1) / (2 * v_star)
    printed = (factor * c * Contract(H, u), factor * Contract(H, u, u))
    page.compare("(3.9)", *zip(RATES[2:], leading, printed, strict=True))
    integral = _first_integral(page, leading)

    moments = [name for name in MOMENTS if any(rate.has(name) for rate in rates)]
    about = f"at the offsets (u, c) from ξ_{end}"
    return [
        Kernel(
            f"h_at_{end}",
            f"(w - w*, v - v*) on the center manifold, to second order, {about}.",
            [u, c, v_star, *(m for m in moments if sp.Tuple(*h).has(m))],
            [name for name, _ in h],
            h,
        ),
        Kernel(f"leading_at_{end}", f"(3.9): (u', z') to second order, {about}.", [u, c, v_star, H], leading),
        Kernel(
            f"reduced_at_{end}",
            f"(u', z') on the center manifold to third order, {about}.",
            [u, c, v_star, *moments],
            rates[2:],
            h,
        ),
        *(
            [Kernel("first_integral", "The constant C of (3.10), at either end.", [u, c], integral)]
            if end
            else []
        ),
    ]


def _first_integral(page: Page, leading: list[sp.Expr]) -> sp.Expr:
    k = sp.Symbol("k")
    change = collect(2 * leading[0].subs(Contract(H, u), Contract(H, u, u)) + 2 * k * c * leading[1])
    page.text("Along these, for a constant $k$:")
    page.equations((r"\frac{d}{dt}\left(|u|^2 + k c^2\right)", change))
    (weight,) = sp.solve(change / Contract(H, u, u), k)
    integral = Contract(u, u) + weight * c**2
    page.text(f"This vanishes for $k = {weight}$, which gives a first integral $C$.")
    page.compare("(3.10)", ("C", integral, Contract(u, u) - c**2))
    return integral


def _residuals(fast_rates: list[sp.Expr], h: list[tuple[sp.Symbol, sp.Expr]]) -> list[sp.Expr]:
    """The two equations at h, for explicit rational tensors."""
    residuals = []
    for p in components.DIMENSIONS:
        hilbert = sp.Matrix(p, p, lambda i, j: sp.Rational(1, i + j + 2))
        values = {
            H: hilbert,
            Q: hilbert**2 + 3 * sp.eye(p),
            P: hilbert[:, -1],
            R: 5,
            u: hilbert**3 * sp.ones(p, 1),
        }
        for name, solution in h:
            values[name] = components.value(solution, values)
        residuals += [components.value(rate, values) for rate in fast_rates]
    return residuals
