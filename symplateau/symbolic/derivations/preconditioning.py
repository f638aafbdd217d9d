"""The gradients that adapt Møller's diagonal preconditioner: (4.11), (4.12), (4.14) and (4.15)."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.codegen.stable import stabilize
from symplateau.codegen.tensors import Total, tensor
from symplateau.symbolic.result import Named

a, s, ds, e, image, length, h = sp.symbols("a_i s_i s'_i e_i (HAe)_i |e| H_ii", real=True)
lam, t, dlam, dt = sp.symbols(r"lam t {\partial\lambda} {\partial{t}}", real=True)
SCALING = 1 / (1 + sp.exp(-a))
POSITION = 210

_c, _rest = sp.symbols("c r", real=True)
_QUOTIENT = (h * (s * e) ** 2 + 2 * _c * s * e + _rest) / length**2
_ROW = h * s * e + _c


@functools.cache
def derive() -> Named:
    """The derivatives in one logit of an "eigenvalue", the "trace", and the size of a "ratio"."""
    ratio = sp.Dummy(real=True)
    outer = sp.Abs(ratio).diff(ratio).subs(ratio, lam / t)
    return {
        "eigenvalue": sp.factor((_QUOTIENT.diff(s) * ds).subs(_c, sp.solve(_ROW - image, _c)[0])),
        "trace": (s**2 * h).diff(s) * ds,
        "ratio": outer * sp.factor((lam / t).diff(lam) * dlam + (lam / t).diff(t) * dt),
    }


def page() -> Page:
    page = Page(
        "preconditioning",
        "Adapting a preconditioner",
        "The gradients (4.11) and (4.12) of Møller's objective, and of its variants.",
    )
    page.text(
        r"""$G = A^\top H A$ with $A = \operatorname{diag}(s)$ and $s_i = 1/(1 + e^{-a_i})$ (4.9). Below,
        $\partial$ is the derivative in one $a_i$, and $s'_i = \partial s_i$."""
    )
    page.confirm("$s' = s(1 - s)$", sp.simplify(SCALING.diff(a) - SCALING * (1 - SCALING)))
    _eigenvalue(page, derive()["eigenvalue"])
    page.section("The trace")
    page.text(r"Only one term of $t = \operatorname{tr} G = \sum_j s_j^2 H_{jj}$ holds $s_i$:")
    page.equations((dt, derive()["trace"]))
    _ratio(page, derive()["ratio"])
    return page


def _eigenvalue(page: Page, slope: sp.Expr) -> None:
    page.section("An eigenvalue (4.12)")
    page.text(
        r"""A simple eigenvalue is the Rayleigh quotient $e^\top G e/|e|^2$ of its eigenvector $e$. The
        quotient is stationary in $e$ there, so $e$ may be held fixed. In any dimension, collect the terms
        without $s_i$ in $c = \sum_{j \ne i} H_{ij} s_j e_j$ and $r$:"""
    )
    page.equations((lam, _QUOTIENT), (image, _ROW))
    page.text("Differentiate, and eliminate $c$:")
    page.equations((dlam, slope))
    page.compare("(4.12)", (dlam, slope, 2 * ds * e * image / length**2))
    page.confirm(
        r"Against implicit differentiation of $\det(\lambda I - G) = 0$, for a general $3 \times 3$ matrix",
        implicit_gap(slope, 3),
    )


def implicit_gap(slope: sp.Expr, size: int) -> sp.Expr:
    """0 if `slope` is the derivative of a root of the characteristic polynomial."""
    hessian = sp.Matrix(size, size, lambda i, j: sp.Symbol(f"H{min(i, j)}{max(i, j)}"))
    scales = sp.diag(s, *sp.symbols(f"s1:{size}"))
    shifted = lam * sp.eye(size) - scales * hessian * scales
    characteristic = shifted.det(method="berkowitz")
    vector = shifted.adjugate()[:, 0]  # an eigenvector wherever the determinant vanishes
    numerator, denominator = sp.fraction(slope.subs(length, sp.sqrt(squared := sp.Dummy(positive=True))))
    values = {e: vector[0], image: (hessian * scales * vector)[0], squared: vector.dot(vector)}
    gap = numerator * characteristic.diff(lam) + denominator * characteristic.diff(s) * ds
    ring = sp.ring([lam, s, ds, *sorted(shifted.free_symbols - {lam, s}, key=str)], sp.QQ)[0]
    return ring(gap.xreplace(values)).rem(ring(characteristic)).as_expr()


def _ratio(page: Page, slope: sp.Expr) -> None:
    page.section("The objective (4.11)")
    page.text(r"$J = |\lambda/t|$ (4.10) is the share of the dominant eigenvalue in the trace.")
    page.equations((r"\partial J", slope))
    page.confirm("Against (4.11), as reconstructed", slope - sp.sign(lam / t) * (t * dlam - lam * dt) / t**2)

    page.section("The other objectives")
    page.text(
        r"""With $t$ the eigenvalue $\lambda_0$ nearest zero, the same formula differentiates (4.14),
        $J = |\lambda/\lambda_0|$, and (4.12) gives $\partial\lambda_0$."""
    )
    page.confirm(
        r"Against $J(\partial\lambda/\lambda - \partial\lambda_0/\lambda_0)$",
        slope - sp.sign(lam / t) * lam / t * (dlam / lam - dt / t),
    )
    page.text(
        r"""Girard's quotient $\tau = x^\top G x/|x|^2$ has a fixed $x$, so (4.12) with $x$ for $e$ is
        $\partial\tau$. The objective is $V/\bar\tau^2$, with $V$ the variance (4.15) of $\tau$ over the
        probes. It is again a ratio."""
    )
    taus, slopes = sp.Matrix(sp.symbols("tau:4")), sp.Matrix(sp.symbols("d:4"))
    mean = sum(taus) / len(taus)
    variance = sp.Matrix([taus.dot(taus) / len(taus) - mean**2])
    page.confirm(
        r"$\partial V = 2\operatorname{mean}((\tau - \bar\tau)\,\partial\tau)$, for four probes",
        variance.jacobian(taus).dot(slopes) - 2 * taus.applyfunc(lambda x: x - mean).dot(slopes) / len(taus),
    )


def kernels() -> list[Kernel]:
    eigenvalue, trace, ratio = derive().values()
    names = ("a", "e", "image", "diagonal", "top_slope", "bottom_slope")
    logits, vector, product, diagonal, top_slope, bottom_slope = (tensor(name, 1) for name in names)
    top, bottom = sp.symbols("top bottom", real=True)
    scaling = stabilize(SCALING.subs(a, logits))
    entries = {s: scaling, ds: scaling.diff(logits), e: vector, image: product, h: diagonal}
    return [
        Kernel("preconditioner_scales", "The diagonal s of A (4.9).", [logits], scaling),
        Kernel(
            "rayleigh_gradient",
            "The gradient in a of e·Ge/e·e (4.12), given image = HAe.",
            [logits, vector, product],
            eigenvalue.subs(length**2, Total(vector**2)).xreplace(entries),
        ),
        Kernel(
            "trace_gradient",
            "The gradient in a of the trace of G, given the diagonal of H.",
            [logits, diagonal],
            trace.xreplace(entries),
        ),
        Kernel(
            "ratio_gradient",
            "The gradient of |top/bottom| (4.11), given those of top and bottom.",
            [top, top_slope, bottom, bottom_slope],
            ratio.xreplace({lam: top, t: bottom, dlam: top_slope, dt: bottom_slope}),
        ),
    ]
