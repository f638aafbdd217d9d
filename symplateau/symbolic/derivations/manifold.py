"""The center manifold and the reduced system to any order, and the first integral."""

import functools

import numpy as np
import sympy as sp

from symplateau.codegen.kernel import Kernel, needed
from symplateau.codegen.page import Page
from symplateau.codegen.tensors import Contract, collect, contract, differential, rank, tensor
from symplateau.symbolic import components, perceptron
from symplateau.symbolic.charts import CENTER, u, v_star
from symplateau.symbolic.expectations import A, H, P, Q, R, T, U, a, expectation
from symplateau.symbolic.explicit import evaluate
from symplateau.symbolic.jets import homogeneous_parts, taylor
from symplateau.symbolic.perceptron import RATES, b, c
from symplateau.symbolic.result import Named

POSITION = 7
HIGHEST_ORDER = 8  # about a minute; the time more than triples with each order
LEGEND = (
    r"a_k, b_k, f_k, g_k \text{ are of order } k \text{ in } (u, c), \text{ and } "
    r"q^{(m)} = f_m \cdot \partial_u q + g_m \partial_c q"
)


def _part(letter: str, order: int) -> sp.Symbol:
    """The terms of one order in a, b, u' (f) or z' (g), or in A = a·x."""
    return tensor(f"{letter}_{order}", int(letter in "af"))


@functools.cache
def derive(order: int = 3, end: int = 1) -> Named:
    """The manifold "a" and "b", and the rates "u'" and "z'" on it, to `order` in (u, c) about ξ_end."""
    orders = range(2, order + 1)
    sums = {letter: sp.Add(*(_part(letter, k) for k in orders)) for letter in "aAbfg"}
    flow = [
        rate.xreplace({a: sums["a"], A: sums["A"], b: sums["b"]}) for rate in perceptron.flow(CENTER, end)
    ]
    weights = {u: 1, U: 1, c: 1} | {_part(letter, k): k for letter in "aAb" for k in orders}
    vectors = {U: u} | {_part("A", k): _part("a", k) for k in orders}
    parts = homogeneous_parts(flow, weights, order)
    steps: dict[sp.Symbol, sp.Expr] = {}

    def along(m: int, symbol: sp.Symbol) -> sp.Expr:
        """D_m of a symbol: its rate of change under the reduced system's terms of order m."""
        if symbol not in steps:
            return {u: _part("f", m), c: _part("g", m)}.get(symbol, sp.S.Zero)
        if (name := tensor(f"D{m}_{symbol}", rank(symbol))) not in steps:
            change = differential(steps[symbol], functools.partial(along, m))
            steps[name] = collect(change.replace(Contract, contract))
        return name

    for k in orders:
        w_rate, v_rate, u_rate, z_rate = (expectation(rate[k], vectors=vectors) for rate in parts)
        steps |= {_part("f", k): u_rate, _part("g", k): z_rate}
        # The invariance equation: the rates of w and v are those of h along the reduced system.
        w_gap = w_rate - sum(along(k + 1 - j, _part("a", j)) for j in range(2, k))
        v_gap = v_rate - sum(along(k + 1 - j, _part("b", j)) for j in range(2, k))
        steps |= perceptron.solve_fast(w_gap, v_gap, _part("a", k), _part("b", k))
    return {**steps, "a": sums["a"], "b": sums["b"], "u'": sums["f"], "z'": sums["g"]}


def kernels() -> list[Kernel]:
    found = []
    a_2, b_2, f_2, g_2 = (_part(letter, 2) for letter in "abfg")
    for end in (1, 0):
        result = derive(3, end)
        steps = {name: value for name, value in result.items() if not isinstance(name, str)}
        rates = [result["u'"], result["z'"]]
        for name, doc, moments, outputs in (
            ("h", "(w - w*, v - v*) on the center manifold, to second order", [H, P, Q, R], [a_2, b_2]),
            ("leading", "(3.9): (u', z') to second order", [H], [f_2, g_2]),
            ("reduced", "(u', z') on the center manifold to third order", [H, P, Q, R, T], rates),
        ):
            doc, arguments = f"{doc}, at the offsets (u, c) from ξ_{end}.", [u, c, v_star, *moments]
            found.append(Kernel(f"{name}_at_{end}", doc, arguments, outputs, needed(steps, outputs)))
    integral = Contract(u, u) + _first_integral(1)[1] * c**2
    return [*found, Kernel("first_integral", "The constant C of (3.10), at either end.", [u, c], integral)]


def page() -> Page:
    page = Page("manifold", "The center manifold", "h and the reduced system at any order, (3.9) and (3.10).")
    page.text(
        r"""The offsets from an end are $a = w - w^*$, $b = v - v^*$, $u$, and $c = z \mp v^*$ at $\xi_1$
        and $\xi_0$. There the [linearization](linearization.md) vanishes on $(u, z)$, so the manifold
        $(a, b) = h(u, c)$ starts at the second order, and so do $\dot u$ and $\dot z$ on it. Write
        $a_k, b_k, f_k, g_k$ for the terms of order $k$ in $a, b, \dot u, \dot z$, and
        $D_k = f_k \cdot \partial_u + g_k \partial_c$. At order $k$ the invariance equation is"""
    )
    page.equations((r"(\dot w, \dot v)_k", r"\sum_{j < k} D_{k + 1 - j} (a_j, b_j)"))
    page.text(
        r"""It is affine in $(a_k, b_k)$. Eliminating $b_k$ leaves a Schur complement of $\nabla^2 L_1$, which
        is invertible. The paper does not compute $h$; `derive("manifold", order=4)` goes on from here."""
    )
    for end in (1, 0):
        _at_end(page, end)
    return page


def _at_end(page: Page, end: int) -> None:
    result, names = derive(3, end), [*(_part(letter, 2) for letter in "abfg"), _part("f", 3), _part("g", 3)]
    page.section(rf"At $\xi_{end}$")
    page.equations(*((name, result[name]) for name in names))

    a_2, b_2, f_2, g_2, f_3, g_3 = (result[name].xreplace({names[0]: a, names[1]: b}) for name in names)
    fast = [expectation(rate) for rate in taylor(perceptron.flow(CENTER, end)[:2], perceptron.grading(2), 2)]
    gaps = components.check([*fast, f_2 + f_3, g_2 + g_3], components.flow, CENTER, end, (2, 2, 3, 3), fast=2)
    page.confirm(f"{components.CHECK}, through (3.4)", *gaps, *_residuals(fast, {a: a_2, b: b_2}))

    factor = (2 * end - 1) / (2 * v_star)
    printed = (factor * c * Contract(H, u), factor * Contract(H, u, u))
    page.compare("(3.9)", *zip(RATES[2:], (f_2, g_2), printed, strict=True))
    change, weight = _first_integral(end)
    page.text("Along these, for a constant $k$:")
    page.equations((r"\frac{d}{dt}\left(|u|^2 + k c^2\right)", change))
    page.text(f"This vanishes for $k = {weight}$, which gives a first integral $C$.")
    page.compare("(3.10)", ("C", Contract(u, u) + weight * c**2, Contract(u, u) - c**2))


def _first_integral(end: int) -> tuple[sp.Expr, sp.Expr]:
    """The rate of |u|² + k c² under (3.9), and the k at which it vanishes."""
    k, (u_rate, z_rate) = sp.Symbol("k"), (derive(3, end)[_part(letter, 2)] for letter in "fg")
    change = collect(2 * u_rate.subs(Contract(H, u), Contract(H, u, u)) + 2 * k * c * z_rate)
    (weight,) = sp.solve(change / Contract(H, u, u), k)
    return change, weight


def _residuals(fast_rates: list[sp.Expr], h: dict[sp.Symbol, sp.Expr]) -> list[sp.Expr]:
    """The two equations at h, for explicit rational tensors."""
    residuals = []
    for p in components.DIMENSIONS:
        hilbert = np.array([[sp.Rational(1, i + j + 2) for j in range(p)] for i in range(p)])
        values = {
            H: hilbert,
            Q: hilbert @ hilbert + np.eye(p, dtype=int),
            P: hilbert[-1],
            R: sp.S(5),
            u: hilbert[0] ** 3,
        }
        for name, solution in h.items():
            values[name] = evaluate(solution, values)
        residuals += [entry for rate in fast_rates for entry in np.ravel(evaluate(rate, values))]
    return residuals
