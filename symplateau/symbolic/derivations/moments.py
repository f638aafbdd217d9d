"""The Hessian of the one-unit loss, and the moments H, P, Q and R in which it is written."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.codegen.tensors import Blocks, Moment, rank, tensor
from symplateau.symbolic import perceptron
from symplateau.symbolic.charts import v1, v2, v_star
from symplateau.symbolic.expectations import (
    CRITICAL,
    MOMENTS,
    A,
    H,
    K,
    N,
    P,
    Q,
    R,
    S,
    T,
    definitions,
    expectation,
)
from symplateau.symbolic.jets import ell, phi, taylor
from symplateau.symbolic.perceptron import b, s1, s2
from symplateau.symbolic.result import Named

POSITION = 2


@functools.cache
def derive() -> Named:
    """One sample's "loss" to second order, the "Hessian" of L1 in the order (w, v), and each moment."""
    loss = perceptron.LOSS.xreplace({v1: v_star + b, v2: 0, s1: A, s2: 0})
    (series,) = taylor([loss], perceptron.grading(), 2)
    rows = [expectation(sp.expand(row)) for row in perceptron.chart_gradient(series)]
    hessian = Blocks(perceptron.blocks(rows)[:2, :2], (1, 0), (1, 0))
    return {"loss": sp.collect(series, [A, b]), "Hessian": hessian} | {m.name: m for m in (H, P, Q, R)}


def kernels() -> list[Kernel]:
    found = [_kernel(f"moment_{name}", scalar, rank(name)) for name, scalar in MOMENTS.items()]
    return [*found, _kernel("moment_M", CRITICAL[1], 1)]


def page() -> Page:
    page = Page("moments", "The moments H, P, Q and R", "The notation, and the Hessian of the one-unit loss.")
    page.text(
        r"""The loss of one unit is $L_1 = E\,\ell(v\,\varphi(w \cdot x))$, for any smooth $\varphi$ and
        $\ell$; a bias is a leading 1 in $x$. Put $w = w^* + a$ and $v = v^* + b$. The vector $a$ enters
        only through the number $A = a \cdot x$, so one expansion serves every dimension. With
        $\varphi, \varphi', \dots$ taken at $w^* \cdot x$, and $\ell, \ell', \dots$ at the output of
        $\theta^*$, one sample's loss is, to second order,"""
    )
    page.equations((r"\ell_1", derive()["loss"]))
    page.text(
        r"""$\theta^*$ is critical when the linear terms have no mean: $E[\ell'\varphi] = 0$ and, as
        $v^* \ne 0$, $E[\ell'\varphi' x] = 0$. Every later page drops these two moments. Name the others:"""
    )
    page.equations(*definitions(H, P, Q, R))
    hessian = derive()["Hessian"].entries
    page.text(r"In the order $(w, v)$, where the lower $P$ stands for the row $P^\top$:")
    page.equations((r"\nabla^2 L_1", hessian))
    page.compare(
        "The Hessian that (2.1) and (3.6) imply", (r"\nabla^2 L_1", hessian, sp.Matrix([[Q + H, P], [P, R]]))
    )
    page.text(
        """Terms of higher order bring four more symmetric tensors. $T[u, u]$ is $T$ contracted with
        $u$ on two axes, and so on."""
    )
    page.equations(*definitions(S, K, T, N))
    return page


def _kernel(name: str, scalar: sp.Expr, axes: int) -> Kernel:
    """Here the last axis of a vector runs over the samples."""
    weights, x = tensor("weights", 1), tensor("x", 2)
    arrays = {s: tensor(s.name, 1) for s in (*ell, *phi) if scalar.has(s)}
    doc = (
        f"E[{scalar}{' x' * axes}], for weights (..., S) and inputs x (..., S, p). lK and phiK are the "
        "K-th derivatives of ℓ and φ at each sample."
    )
    arguments = [weights, *([x] if axes else []), *([v_star] if scalar.has(v_star) else []), *arrays.values()]
    return Kernel(
        name, doc, arguments, Moment(weights * scalar.xreplace(arrays), x if axes else weights, axes)
    )
