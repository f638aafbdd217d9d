"""A normal form of the loss along the whole singular line, from which the time to escape follows."""

import functools

import sympy as sp

from symplateau.codegen.algebra import gathered
from symplateau.codegen.page import Page
from symplateau.codegen.tensors import Contract
from symplateau.manifold import invariant_manifold
from symplateau.symbolic import perceptron
from symplateau.symbolic.charts import CENTER, PROPOSITION1, THETA, lam, u, v1, v_star, w1, w2
from symplateau.symbolic.expectations import A, H, P, Q, R, T, U, a, expectation, x
from symplateau.symbolic.jets import Ell, ell, phi, taylor
from symplateau.symbolic.perceptron import OUTPUT, b, s1, s2
from symplateau.symbolic.result import Named

_SHOWN = 3  # the order on the page; `escape_time` goes to as much as six
_SMALL = sp.Symbol("epsilon", real=True)
POSITION = 10


@functools.cache
def derive() -> Named:
    """The change "f - f*" of the output, for exact v1 and v2."""
    (change,) = taylor([OUTPUT - v_star * phi[0]], {s1: 1, s2: 1}, _SHOWN)
    return {"f - f*": change}


@functools.cache
def _slow_manifold() -> dict[sp.Symbol, dict[tuple[int, ...], sp.Expr]]:
    """For one input, the rates of u and λ on the slow manifold along the line, by powers of u and ε."""
    change = sp.expand(derive()["f - f*"]).xreplace({s1: A, s2: U})
    loss = expectation(sp.expand(ell[1] * change + ell[2] * change.subs(phi[3], 0) ** 2 / 2))
    loss = loss.replace(Contract, sp.Mul).xreplace({a: w1, u: w2}).subs({H: _SMALL * H, T: _SMALL * T})
    w, v, apart, _ = PROPOSITION1.forward
    jacobian = sp.Matrix([w, v, apart, v1 / v]).jacobian(THETA)
    chart = [sp.Eq(*pair) for pair in zip((a, v_star + b, u, lam), (w, v, apart, v1 / v), strict=True)]
    (point,) = sp.solve(chart, THETA, dict=True)
    field = (-jacobian * sp.Matrix([loss.diff(name) for name in THETA])).xreplace(point).applyfunc(gathered)
    manifold = invariant_manifold(
        list(field), [a, b, u, lam], "center", 3, at={a: 0, b: 0, u: 0, lam: lam}, parameters=[_SMALL],
        over=[u, lam], assume=[R > 0, Q > 0, Q * R > P**2],
    )  # fmt: skip
    return {
        name: {(i, j): sp.factor(c) for (i, _, j), c in manifold.coefficients(name).items()}
        for name in (u, lam)
    }


def _scalar(expression: sp.Expr) -> sp.Expr:
    """For one input every tensor is a number, and is printed as one."""
    return sp.factor(expression.xreplace({s: sp.Symbol(s.name) for s in expression.free_symbols}))


def _along_the_line(page: Page) -> None:
    page.section("The slow manifold along the line")
    page.text(
        r"""The line is a curve of equilibria. Take one input, $u = w_1 - w_2$ and $\lambda = v_1/v$, and
        mark $H$ and $T$, which are proportional to the residual, with a small $\epsilon$. Then
        $(w, v)$ are fast, and `invariant_manifold` gives the flow on the slow manifold, exactly in $\lambda$.
        The rate of escape, the term that is left for an exact fit, and the motion along the line are"""
    )
    rates = _slow_manifold()
    shown = [
        (r"\epsilon u", r"\dot u", rates[u][1, 1]),
        ("u^3", r"\dot u", rates[u][3, 0]),
        (r"\epsilon u^2", r"\dot\lambda", rates[lam][2, 1]),
    ]
    page.equations(*((rf"[{term}]\, {rate}", _scalar(value)) for term, rate, value in shown))
    across = taylor(perceptron.flow(CENTER)[2:3], perceptron.grading(), 1)[0]
    block = perceptron.blocks([expectation(across)])[0, 2]
    page.confirm(
        r"The first, compared with the block of $u$ in $-\tilde A_\lambda$", sp.cancel(rates[u][1, 1] - block)
    )
    # z = (2λ - 1) v*, so c = 2 (λ - 1) v* at the end.
    ours = rates[u][1, 1].diff(lam) / (2 * v_star), 2 * v_star * rates[lam][2, 1]
    page.confirm(
        r"At $\lambda = 1$, compared with (3.9)",
        *(sp.cancel(c.subs(lam, 1) - H / (2 * v_star)) for c in ours),
    )


def page() -> Page:
    page = Page(
        "escape", "The time to escape", "A normal form that holds along the whole line, ends included."
    )
    page.text(
        r"""Away from the ends, the unstable eigenvalue of [$\tilde A_\lambda$](linearization.md) sets the
        pace. Near an end it vanishes, and the [center manifold](manifold.md) takes over. One expansion
        covers both. Keep $v_1$ and $v_2$ exact, and expand the output in $s_i = (w_i - w^*) \cdot x$:"""
    )
    change = derive()["f - f*"]
    page.equations(("f - f^*", sp.collect(change, phi, sp.factor)))
    page.text(
        r"""So the pair acts only through the tensors $m_0 = v_1 + v_2 - v^*$ and
        $m_k = \sum_i v_i (w_i - w^*)^{\otimes k}$, and the output is linear in them:
        $f - f^* = \sum_k \psi_k \cdot m_k$, with $\psi_k = \varphi^{(k)} x^{\otimes k}/k!$. On the line
        every $m_k$ is zero. The change of the output stays far smaller than its terms, because the fast
        variables cancel most of it, so expand $\ell$ only to second order in it:"""
    )
    page.equations(
        (
            "L_2 - L^*",
            r"\sum_k E[\ell' \psi_k] \cdot m_k"
            r" + \tfrac12 \sum_{j, k} m_j \cdot E[\ell'' \psi_j \psi_k^\top]\, m_k",
        )
    )
    page.text(
        "Neither the data nor the network appear in it. Its first coefficients are the [moments](moments.md):"
    )
    psi = [change.coeff(v1).coeff(s1, k) * x**k for k in range(_SHOWN)]
    samples = {
        r"E[\ell' \psi_2]": ell[1] * psi[2],
        r"E[\ell'' \psi_0^2]": ell[2] * psi[0] ** 2,
        r"E[\ell'' \psi_0 \psi_1]": ell[2] * psi[0] * psi[1],
        r"E[\ell'' \psi_1 \psi_1^\top]": ell[2] * psi[1] ** 2,
    }
    page.equations(*((name, expectation(sample)) for name, sample in samples.items()))

    page.text("Its gradient flow contains both regimes of the paper.")
    small = sp.Dummy()
    (quadratic,) = taylor([Ell(0, small)], {small: 1}, 2)
    model = quadratic.subs(small, change)
    for name, share, parts, order in (
        (r"Compared with $\tilde A_\lambda$, for every $\lambda$", lam, slice(None), 1),
        (r"Compared with (3.7) and (3.8) at $\xi_1$", 1, slice(2, None), 2),
    ):
        flows = (perceptron.flow(CENTER, share, loss)[parts] for loss in (model, perceptron.LOSS))
        ours, full = (taylor(flow, perceptron.grading(), order) for flow in flows)
        page.confirm(name, *(expectation(a) - expectation(b) for a, b in zip(ours, full, strict=True)))
    _along_the_line(page)
    page.section("The time")
    page.text(
        r"""`escape_time` follows the whole normal form, with $k$ up to 6, until $|w_1 - w_2|$ reaches the
        separation that was asked for: that needs neither a small $H$ nor a start on the slow manifold. More
        copies add terms to each $m_k$. Other units of the layer are expanded in the same way, and earlier
        layers to second order. It repeats the calculation with one order less, compares the expanded loss
        with the true one at a few points of the path, and refuses the start if either disagrees. The paper
        has no counterpart of this page."""
    )
    return page
