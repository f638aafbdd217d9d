"""Saad and Solla's equations for online learning at a finite rate."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.symbolic import online
from symplateau.symbolic.pairs import cross, var_a, var_b
from symplateau.symbolic.result import Named

POSITION = 21

_C = sp.Matrix(4, 4, lambda i, j: sp.Symbol(f"C_{min(i, j) + 1}{max(i, j) + 1}", positive=True))


@functools.cache
def derive() -> Named:
    """The change of "R", "Q" and "v" in one step, over ε; and "I2", "I3" and "I4" for erf(a/√2)."""
    rate, inputs, delta_i, delta_k, a_i, a_k, b_n = sp.symbols("epsilon N delta_i delta_k a_i a_k b_n")
    v_i, rest, unit = sp.symbols("v_i r_0 phi_i")
    w_i, w_k, teacher, x = sp.symbols("w_i w_k B_n x")  # a product of two of these is their dot product

    def change(first: sp.Expr, second: sp.Expr) -> sp.Expr:
        stepped = (first * second).subs({w_i: w_i - rate * delta_i * x, w_k: w_k - rate * delta_k * x})
        dots = [(x**2, inputs), (x * w_i, a_i), (x * w_k, a_k), (x * teacher, b_n)]
        return sp.expand((stepped - first * second) / rate).subs(dots)

    return {
        "R": change(w_i, teacher),
        "Q": change(w_i, w_k),
        "v": -((v_i * unit + rest) ** 2 / 2).diff(v_i).subs(rest, sp.Symbol("r") - v_i * unit),
        "I2": sp.simplify(online.product(_C / 2, 0, 1)),
        "I3": sp.factor(online.three(_C / 2, 0, 1, 2)),
        "I4": online.four(_C / 2, 0, 1, 2, 3) / 2,
    }


def page() -> Page:
    results, C = derive(), _C
    page = Page("order_parameters", "Order parameters", "Online learning at a finite rate, in many inputs.")
    page.text(
        r"""A student $f = \sum_i v_i \varphi(w_i \cdot x)$ learns from one fresh $x \sim N(0, I_N)$ at each
        step, with the residual $r = f - \sum_n u_n \varphi(B_n \cdot x) - \sigma\xi$ and the loss $r^2/2$.
        With $a_i = w_i \cdot x$, $b_n = B_n \cdot x$ and $\delta_i = v_i\, r\, \varphi'(a_i)$, a step is
        $w_i \to w_i - \varepsilon\,\delta_i\,x$. Take its dot products, with $x \cdot x = N$ to leading
        order. The overlaps $R_{in} = w_i \cdot B_n$ and $Q_{ik} = w_i \cdot w_k$, and a trained $v_i$,
        change by"""
    )
    names = {"R": "R_{in}", "Q": "Q_{ik}", "v": "v_i"}
    page.equations(*((rf"\Delta {name}/\varepsilon", results[key]) for key, name in names.items()))
    page.text(
        r"""As $N$ grows with $\eta = \varepsilon N$ fixed, a unit of the time $t = \varepsilon \cdot$ steps
        holds ever more steps, and the right sides become their expectations. Those depend only on the
        covariance of the sums, which is made of $Q$, $R$ and $T_{nm} = B_n \cdot B_m$. So the equations
        close. Without the last term of $Q$ they are the gradient flow. A frozen $v$ has no equation.

        Expanding $r$ over the units leaves three integrals, and the noise adds $\sigma^2 v_i v_k\,
        E[\varphi'_i \varphi'_k]$ to $E[\delta_i \delta_k]$. For $\varphi(a) = \operatorname{erf}(a/\sqrt
        2)$ and sums with the covariance $C$, the [pair integrals](pairs.md) give $I_2 = E[\varphi_1
        \varphi_2]$, and with Stein's lemma $I_3 = E[\varphi'_1 a_2 \varphi_3]$:"""
    )
    page.equations(("I_2", results["I2"]), ("I_3", results["I3"]))
    third = (1 + C[0, 0]) * (1 + C[2, 2]) - C[0, 2] ** 2
    printed = 2 / sp.pi * (C[1, 2] * (1 + C[0, 0]) - C[0, 1] * C[0, 2]) / (1 + C[0, 0]) / sp.sqrt(third)
    page.confirm("$I_3$ against that of Saad and Solla (1995)", sp.simplify(results["I3"] / printed) - 1)
    page.text(
        r"""In $I_4 = E[\varphi'_1 \varphi'_2 \varphi_3 \varphi_4]$ the two slopes are a Gaussian weight,
        $\exp(-(a^2 + b^2)/2\omega)$: the likelihood of seeing $a = b = 0$ through noise of variance $\omega$.
        So $I_4$ is $E[\varphi'_1 \varphi'_2]$ times $I_2$ under the conditional covariance. For two sums
        $p$ and $q$, with covariances $p_a$, $p_q$ and so on, that is"""
    )
    page.equations((r"\operatorname{cov}'(p, q)", online.conditional()))
    fourth = (1 + C[0, 0]) * (1 + C[1, 1]) - C[0, 1] ** 2

    def printed_lambda(k: int, n: int) -> sp.Expr:
        straight = C[1, k] * C[1, n] * (1 + C[0, 0]) + C[0, k] * C[0, n] * (1 + C[1, 1])
        return fourth * (C[k, n] + int(k == n)) - straight + C[0, 1] * (C[0, k] * C[1, n] + C[0, n] * C[1, k])

    page.confirm(
        r"Their $I_4 = 4/(\pi^2 \sqrt{\Lambda_4}) \operatorname{asin}(\Lambda_0/\sqrt{\Lambda_1 "
        r"\Lambda_2})$, by "
        "its factor and each $\\Lambda$",
        sp.simplify(online.product(C / 2, 0, 1, 1) / sp.pi * sp.sqrt(fourth)) - 4 / sp.pi**2,
        *(
            sp.cancel(2 * online.given(C / 2, 0, 1, k, n) + int(k == n) - printed_lambda(k, n) / fourth)
            for k, n in [(2, 3), (2, 2), (3, 3)]
        ),
    )
    return page


def kernels() -> list[Kernel]:
    doc = (
        "The covariance of p and q under the weight exp(-(a² + b²)/(2 omega)). A, B and C are the variances "
        "and the covariance of a and b, and p_a is that of p and a. With means for q_a, q_b and p_q, it is "
        "p's mean."
    )
    arguments = [
        var_a,
        var_b,
        cross,
        online.width,
        online.p_a,
        online.p_b,
        online.q_a,
        online.q_b,
        online.p_q,
    ]
    return [Kernel("pair_conditional", doc, arguments, online.conditional())]
