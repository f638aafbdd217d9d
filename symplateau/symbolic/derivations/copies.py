"""The Hessian where a unit is split into k copies, with or without a weight penalty."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.codegen.tensors import IDENTITY, Blocks, Contract, tensor
from symplateau.symbolic.charts import lam, u, v_star
from symplateau.symbolic.expectations import CRITICAL, MOMENTS, A, H, U, expectation
from symplateau.symbolic.jets import Ell, Phi, ell, phi, taylor
from symplateau.symbolic.result import Named

k, z, b = sp.symbols("k z b", real=True)
M, pull = tensor("M", 1), tensor("g", 1)
_PENALTIES = sp.symbols("pi_w pi_v", real=True)  # of the merged unit
_ALPHA, _BETA = sp.symbols("alpha beta", real=True)  # the penalties of each copy
POSITION = 4


@functools.cache
def derive() -> Named:
    """One copy's term "q", the "gain" of parting it, a penalty's "slope", and "S_parting" and "S_copy"."""
    gain = -_mean(_second_order(_PARTING, ell[1])).subs(z * Contract(M, u), Contract(pull, u))
    named: Named = {"q": _mean(_second_order([(lam, U, z)], ell[1])), "gain": gain}
    for name, (of_H, of_M, of_w, of_v) in _curvatures().items():
        matrix = sp.Matrix([[of_H * H + of_w * IDENTITY, of_M * M], [of_M * M, of_v]])
        named[f"S_{name}"] = Blocks(matrix, (1, 0), (1, 0))
    penalty = _ALPHA * ((1 + (1 - lam) * U) ** 2 + (k - 1) * (1 - lam * U) ** 2) / 2
    named["slope"] = sp.factor(penalty.diff(U).subs(U, 0).subs(_copy_penalties()) / _PENALTIES[0])
    return named


def kernels() -> list[Kernel]:
    doc = "The fall of the data's loss, to second order, as a copy of share lam parts by u and z; g is Mᵀz."
    found = [Kernel("parting_gain", doc, [lam, u, pull, H], derive()["gain"])]
    for name, (of_H, of_M, of_w, of_v) in _curvatures().items():
        doc = (
            f"The multiples of H, M and the merged unit's incoming and outgoing penalties in the Hessian "
            f"S_{name}, for a share lam among k copies."
        )
        factors = [of_H, of_M, of_w / _PENALTIES[0], of_v / _PENALTIES[1]]
        found.append(Kernel(f"{name}_curvatures", doc, [lam, k], factors))
    doc = "The slope of the penalty along the parting move u, as a multiple of the merged unit's pull on w."
    return [*found, Kernel("parting_slope", doc, [lam, k], derive()["slope"])]


def page() -> Page:
    page = Page("copies", "Any number of copies", "The Hessian for k copies, with or without a penalty.")
    page.text(
        r"""Split a unit into $k$ copies with shares $\lambda_i$ that sum to 1. Write their weights as
        $w_i = w^* + a + u_i$ and $v_i = \lambda_i (v^* + b) + z_i$, with $\sum_i \lambda_i u_i = 0$ and
        $\sum_i z_i = 0$. The rest of the network sees only the sum of the copies' outputs, so the layer may
        be any hidden one. With $m$ outputs, $z_i$ is a vector and $M = E[\ell' \varphi' x^\top]$ of (2.2)
        has $m$ rows. To second order the loss is that of the narrower network at $(a, b)$, plus one term
        for each copy:"""
    )
    page.equations(("q(\\lambda, u, z)", derive()["q"]))
    page.confirm(
        "For 2, 3 and 4 copies, compared with the expansion of the whole loss", *map(_gap, (2, 3, 4))
    )
    page.section("Without a penalty")
    page.text(
        r"""If $M \ne 0$, the term in $z$ gives a way down (Theorem 1). Otherwise the Hessian across the set
        is $D \otimes H$, where $D$ is the form $\sum_i \lambda_i u_i^2$ on $\sum_i \lambda_i u_i = 0$. That
        is the complement of $(1, \dots, 1)$, on which the form is $1$, so by Sylvester's law $D$ has the
        signs of the shares, less one positive sign. Hence a positive definite $H$ gives a minimum when
        every share is positive, and a negative definite one when exactly one is. With $H$ nonsingular and
        no share zero, the nullity is $(k - 1) m$."""
    )
    _gain(page)
    _penalty(page)
    return page


def _second_order(copies: list[tuple[sp.Expr, sp.Expr, sp.Expr]], slope: sp.Expr) -> sp.Expr:
    """The quadratic terms of `slope` times the output, for copies given as (share, u·x, z)."""
    output = sum((share * v_star + by_z) * Phi(0, by_u) for share, by_u, by_z in copies)
    first, second = (taylor([slope * output], {U: 1, z: 1}, order)[0] for order in (1, 2))
    return sp.expand(second - first)


def _mean(sample: sp.Expr) -> sp.Expr:
    return expectation(sample, {H: MOMENTS[H], M: CRITICAL[1]})


def _gap(count: int) -> sp.Expr:
    """One sample's loss, less that of the narrower network and the copies' terms."""
    shares, us, zs = (list(sp.symbols(f"{name}_:{count - 1}", real=True)) for name in ("lam", "U", "z"))
    small = dict.fromkeys([A, b, *us, *zs], 1)
    shares, us, zs = [*shares, 1 - sum(shares)], [*us, 0], [*zs, -sum(zs)]
    mean = sum(map(sp.Mul, shares, us))
    copies = [(share, by_u - mean, by_z) for share, by_u, by_z in zip(shares, us, zs, strict=True)]
    wide = sum((share * (v_star + b) + by_z) * Phi(0, A + by_u) for share, by_u, by_z in copies)
    losses = [Ell(0, output - v_star * phi[0]) for output in (wide, (v_star + b) * Phi(0, A))]
    one = _second_order([(lam, U, z)], ell[1])
    terms = sum(one.xreplace(dict(zip((lam, U, z), copy, strict=True))) for copy in copies)
    return taylor([losses[0] - losses[1] - terms], small, 2)[0]


# One copy parts from the others, which move together and so act as one.
_PARTING = [(lam, (1 - lam) * U, z), (1 - lam, -lam * U, -z)]


def _copy_penalties() -> dict[sp.Symbol, sp.Expr]:
    """α and β in terms of the merged unit's penalties."""
    w, v = sp.symbols("w v", real=True)
    merged = k * (_ALPHA * w**2 + _BETA * (v / k) ** 2) / 2
    return sp.solve([merged.diff(s, 2) - c for s, c in zip((w, v), _PENALTIES, strict=True)], [_ALPHA, _BETA])


@functools.cache
def _curvatures() -> dict[str, list[sp.Expr]]:
    """For each move, the multiples of H and M in its Hessian, and the penalty's curvatures in u and z."""
    moves = {
        "parting": (_PARTING, [(1, (1 - lam) * U, z), (k - 1, -lam * U, -z / (k - 1))]),
        "copy": ([(lam, U, z)], [(1, U, z)]),
    }
    found = {}
    for name, (copies, moved) in moves.items():
        data = _second_order(copies, ell[1])
        penalty = sp.Add(*(n * (_ALPHA * du**2 + _BETA * dz**2) / 2 for n, du, dz in moved))
        blocks = (
            data.diff(U, 2) / MOMENTS[H],
            data.diff(U, z) / CRITICAL[1],
            penalty.diff(U, 2),
            penalty.diff(z, 2),
        )
        found[name] = [sp.factor(block.subs(_copy_penalties())) for block in blocks]
    return found


def _gain(page: Page) -> None:
    page.section("Parting one copy from the others")
    page.text(
        r"""Move a copy of share $\lambda$ by $(1 - \lambda) u$ and $z$, and each other one by $-\lambda u$
        and $-z/(k - 1)$. With $g = M^\top z$, the data's loss falls by"""
    )
    page.equations((r"\text{gain}", derive()["gain"]))


def _penalty(page: Page) -> None:
    page.section("With a penalty")
    page.text(
        r"""Let each copy bear $\alpha w_i^2/2 + \beta v_i^2/2$. The data's gradient in $v_i$ is the same for
        all copies, and that in $w_i$ is proportional to $\lambda_i$, so only equal shares are critical.
        There the merged unit bears $\pi_w w^2/2 + \pi_v v^2/2$, with"""
    )
    page.equations(*_copy_penalties().items())
    page.text(
        r"""The penalty adds to the curvature. In $(u, z)$, the Hessians of the parting move and of one
        copy's own term are"""
    )
    page.equations(*((rf"S_\text{{{name}}}", derive()[f"S_{name}"]) for name in _curvatures()))
    page.text(
        r"""At equal shares the Hessian is that of the narrower network and $k - 1$ blocks congruent to
        either, so their signs give the verdict. At other shares the set repels if $S_\text{parting}$ has a
        negative eigenvalue. It attracts all the way to equal shares if $S_\text{copy}$, which is affine in
        $\lambda$, is positive definite for the least and the greatest share. For two copies
        $S_\text{parting}$, affine in $\lambda(1 - \lambda)$, is enough. That describes the flow only while
        the penalty does not itself pull the copies far apart. Its slope in $u$ is"""
    )
    page.equations(
        (r"\partial_u", rf"{sp.latex(derive()['slope'].subs(lam, sp.Symbol('lambda')))}\, \pi_w w^*")
    )
