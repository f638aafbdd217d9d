"""Lemma 1: every point of the singular line is critical."""

import functools

import sympy as sp

from symplateau.codegen.algebra import slope_of
from symplateau.codegen.page import Page
from symplateau.symbolic import components, perceptron
from symplateau.symbolic.charts import SINGULAR_LINE, THETA, lam, v1, v2, v_star
from symplateau.symbolic.jets import taylor
from symplateau.symbolic.perceptron import s1, s2
from symplateau.symbolic.result import Named

POSITION = 3


@functools.cache
def derive() -> Named:
    """One sample's gradient at θ_λ: "dl/dw1", "dl/dw2", "dl/dv1" and "dl/dv2"."""
    on_line = SINGULAR_LINE | {s1: 0, s2: 0}
    gradient = taylor([g.xreplace(on_line) for g in perceptron.gradient()], {}, 0)
    return {f"dl/d{name}": sp.factor(value) for name, value in zip(THETA, gradient, strict=True)}


def page() -> Page:
    page = Page("critical_line", "Lemma 1", "Every point of the singular line is critical.")
    page.text(
        r"""Differentiate one sample's loss $\ell(v_1 \varphi(w_1 \cdot x) + v_2 \varphi(w_2 \cdot x))$,
        and evaluate at $\theta_\lambda$, where the output is that of $\theta^*$:"""
    )
    wide = derive().values()
    names = [rf"\partial_{{{name}}} \ell" for name in ("w_1", "w_2", "v_1", "v_2")]
    page.equations(*zip(names, wide, strict=True))

    one_unit = perceptron.gradient(perceptron.LOSS.subs(v2, 0))
    by_w, _, by_v, _ = taylor([g.xreplace({v1: v_star, s1: 0}) for g in one_unit], {}, 0)
    page.text("For one unit at $\\theta^*$:")
    page.equations((r"\partial_w \ell", by_w), (r"\partial_v \ell", by_v))
    page.text(
        r"""So the gradient of $L_2$ is made of multiples of the gradient of $L_1$, and vanishes with it.
        With several outputs, read $\ell' v^*$ as a dot product and $\ell'$ as a vector; nothing changes."""
    )
    page.compare("Lemma 1", *zip(names, wide, (lam * by_w, (1 - lam) * by_w, by_v, by_v), strict=True))
    page.confirm(f"{components.CHECK} and one and two outputs", *_componentwise())
    return page


def _componentwise() -> list[sp.Expr]:
    gaps = []
    for p in components.DIMENSIONS:
        for m in (1, 2):
            loss, (w1, w2, out1, out2), base = components.vector_output_loss(p, m)
            one_unit = loss.xreplace(dict.fromkeys(out2, 0))
            still = dict.fromkeys([*w1, *w2], 0)
            narrow = [
                slope_of(one_unit, s).xreplace(still | dict(zip(out1, base, strict=True)))
                for s in (*w1, *out1)
            ]
            shares = dict(zip([*out1, *out2], [k * s for k in (lam, 1 - lam) for s in base], strict=True))
            wide = [slope_of(loss, s).xreplace(still | shares) for s in (*w1, *w2, *out1, *out2)]
            expected = [k * g for k in (lam, 1 - lam) for g in narrow[:p]] + 2 * narrow[p:]
            gaps += taylor([ours - theirs for ours, theirs in zip(wide, expected, strict=True)], {}, 0)
    return gaps
