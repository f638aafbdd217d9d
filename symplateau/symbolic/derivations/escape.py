"""A normal form of the loss along the whole singular line, from which the time to escape follows."""

import functools

import sympy as sp

from symplateau.codegen.page import Page
from symplateau.symbolic import perceptron
from symplateau.symbolic.charts import CENTER, lam, v1, v_star
from symplateau.symbolic.expectations import expectation, x
from symplateau.symbolic.jets import Ell, ell, phi, taylor
from symplateau.symbolic.perceptron import OUTPUT, s1, s2
from symplateau.symbolic.result import Named

_SHOWN = 3  # the order on the page; `escape_time` goes to as much as six
POSITION = 10


@functools.cache
def derive() -> Named:
    """The change "f - f*" of the output, for exact v1 and v2."""
    (change,) = taylor([OUTPUT - v_star * phi[0]], {s1: 1, s2: 1}, _SHOWN)
    return {"f - f*": change}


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
    page.text(
        r"""`escape_time` follows this flow, with $k$ up to 6, until $|w_1 - w_2|$ reaches the separation
        that was asked for. Other units of the layer are expanded in the same way, and earlier layers to
        second order. It repeats the calculation with one order less, compares the expanded loss with the
        true one at a few points of the path, and refuses the start if either disagrees. The paper has no
        counterpart of this page."""
    )
    return page
