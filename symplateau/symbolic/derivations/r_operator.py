"""Lemma 7: Pearlmutter's R-operator applied to backpropagation. Lemma 6: its diagonal."""

from collections.abc import Callable

import numpy as np
import sympy as sp

from symplateau.codegen.algebra import gathered, slope_of
from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page, latex
from symplateau.codegen.tensors import Product, Transposed
from symplateau.symbolic.explicit import evaluate
from symplateau.symbolic.jets import Ell, Phi
from symplateau.symbolic.result import Named

POSITION = 200

W, x, v, u, b, delta, g, below = sp.symbols("W x v u b delta g b_below", real=True)
D, Rx, Rv, Ru, Rb, Rdelta, Hd, Rbelow = sp.symbols("D Rx Rv Ru Rb Rdelta Hd Rb_below", real=True)
phi1, phi2, bend, c, q = sp.symbols("phi1 phi2 bend c q", real=True)
phi = sp.Function("varphi")
TANGENTS = {W: D, x: Rx, v: Rv, u: Ru, b: Rb, delta: Rdelta, g: Hd, below: Rbelow}

# One layer of backpropagation, with one column for each sample.
BACKPROPAGATION = {
    v: Product(W, x),
    u: phi(v),
    delta: phi(v).diff(v) * b,
    g: Product(delta, Transposed(x)),
    below: Product(Transposed(W), delta),
}


def R(expression: sp.Expr) -> sp.Expr:
    """∂/∂r at r = 0, when every symbol moves by r times its tangent (4.3)."""
    if isinstance(expression, Product | Transposed):
        return expression.differential(R)
    return sp.Add(*(expression.diff(s) * t for s, t in TANGENTS.items()))


def lemma7() -> dict[sp.Symbol, sp.Expr]:
    """The tangent of each line of backpropagation."""
    slopes = [(phi(v).diff(v, 2), phi2), (phi(v).diff(v), phi1)]
    return {TANGENTS[name]: R(line).subs(slopes) for name, line in BACKPROPAGATION.items()}


def derive() -> Named:
    """The lines of Lemma 7, "Rv", "Ru", "Rdelta", "Hd" and "Rb_below", and "q" of Lemma 6."""
    return {name.name: line for name, line in lemma7().items()} | {"q": _diagonal(lemma7())}


def kernels() -> list[Kernel]:
    return lemma7_kernels()


def page() -> Page:
    page = Page(
        "r_operator", "Exact Hessian products", "Lemmas 7 and 6 of Møller, from Pearlmutter's R-operator."
    )
    page.text(
        r"""For a direction $d$, let $R\{f\} = \partial f(w + rd)/\partial r$ at $r = 0$ (4.3). Then
        $R\{w\} = d$, and $R\{g\} = Hd$ for the gradient $g$. Being a derivative, $R$ obeys the sum, product
        and chain rules, so it turns each line of backpropagation into a line that computes $Hd$."""
    )
    page.section("Backpropagation")
    page.text(
        r"""A layer has weights $W$, input $x$, sums $v$ and units $u$, with one column for each sample. With
        $b = \partial E/\partial u$ and $\delta = \partial E/\partial v$, and products with $\varphi'$ taken
        elementwise, the layer's block of $g$ and the $b$ of the layer below are:"""
    )
    page.equations(*((name, _shown(line)) for name, line in BACKPROPAGATION.items()))
    page.section("Lemma 7")
    page.text(r"Apply $R$ to each line. $D$ is the layer's block of $d$.")
    rules = lemma7()
    page.equations(*((_shown(name), _shown(line)) for name, line in rules.items()))
    page.text(
        r"""The network's inputs, and the constant that a bias weights, have $Rx = 0$. At the output,
        $Rb = (\partial^2 E/\partial u^2) Ru$. Neither $\varphi'$ nor $\varphi'' b$ depends on $d$, so both
        are kept between products. Without the terms in $b$ and $\delta$, what is left is the Gauss-Newton
        matrix."""
    )
    page.confirm(
        r"Against the second derivative of $\ell(\varphi(W_2 \varphi(W_1 x)))$, for two inputs, two hidden "
        r"units and any $\varphi$ and $\ell$",
        *direct_gap(rules),
    )
    _lemma6(page, rules)
    _correction(page)
    return page


def _shown(expression: sp.Expr) -> str:
    names = {Rdelta: sp.Symbol(r"R\delta"), phi(v).diff(v): phi1}
    return latex(expression.xreplace(names))


def _on_matrices(expression: sp.Expr, values: dict[sp.Symbol, sp.Matrix]) -> sp.Matrix:
    return sp.Matrix(evaluate(expression, {name: np.array(matrix) for name, matrix in values.items()}))


def direct_gap(rules: dict[sp.Symbol, sp.Expr]) -> list[sp.Expr]:
    """The rules' Hd for a small network, less the Hessian of its loss times d."""

    def derivative(function: Callable[..., sp.Expr], order: int, at: sp.Matrix) -> sp.Matrix:
        return at.applyfunc(lambda entry: function(order, entry))

    def gradient(function: sp.Expr, weights: sp.Matrix) -> sp.Matrix:
        return weights.applyfunc(lambda weight: slope_of(function, weight))

    def matrix(name: str, rows: int, columns: int) -> sp.Matrix:
        return sp.Matrix(rows, columns, sp.symbols(f"{name}_:{rows * columns}"))

    layers = [{W: matrix(f"W{k}", rows, 2), D: matrix(f"D{k}", rows, 2)} for k, rows in enumerate((2, 1))]
    signal, tangent = matrix("x", 2, 1), sp.zeros(2, 1)
    for layer in layers:
        sums = layer[W] * signal
        layer |= {x: signal, Rx: tangent, phi1: derivative(Phi, 1, sums), phi2: derivative(Phi, 2, sums)}
        layer[Rv] = _on_matrices(rules[Rv], layer)
        signal, tangent = derivative(Phi, 0, sums), _on_matrices(rules[Ru], layer)
    loss = Ell(0, signal[0])
    slope = sp.Add(*(gradient(loss, layer[W]).vec().dot(layer[D].vec()) for layer in layers))
    back, tangent = derivative(Ell, 1, signal), derivative(Ell, 2, signal) * tangent
    gaps = []
    for layer in reversed(layers):
        layer |= {b: back, Rb: tangent, delta: layer[phi1].multiply_elementwise(back)}
        layer[Rdelta] = _on_matrices(rules[Rdelta], layer)
        gaps += list(_on_matrices(rules[Hd], layer) - gradient(slope, layer[W]))
        back, tangent = layer[W].T * layer[delta], _on_matrices(rules[Rbelow], layer)
    return list(map(gathered, gaps))


def _diagonal(rules: dict[sp.Symbol, sp.Expr]) -> sp.Expr:
    return rules[Rdelta].subs(Rb, c * rules[Ru]).subs(Rv, 1)


def _lemma6(page: Page, rules: dict[sp.Symbol, sp.Expr]) -> None:
    page.section("Lemma 6")
    page.text(
        r"""Move the sum of one unit alone, so that $Rv = 1$ and $Rb = c\,Ru$ with
        $c = \partial^2 E/\partial u^2$. Then $R\delta$ is $q = \partial^2 E/\partial v^2$:"""
    )
    page.equations((q, _diagonal(rules)))
    page.text(
        r"""The layer's block of the Hessian's diagonal is $q\,(x x)^\top$, with squares taken elementwise.
        Lemma 6 goes on with $c = (W W)^\top q$ for the layer below. That leaves out
        $\partial^2 E/\partial v_j \partial v_k$ for $j \ne k$, so it is exact only for one hidden layer and a
        loss that is a sum over outputs. `Problem.hessian_diagonal` keeps those terms."""
    )


def _correction(page: Page) -> None:
    page.section("The rule for a constant (4.5)")
    page.text(
        r"""Our copy prints (4.5) as $R\{f(cw)\} = cR\{f(w)\}$ for a constant $c$. Take $f = \varphi$, with
        $v$ as the only weight."""
    )
    page.compare("(4.5)", (r"R\{\varphi(cv)\}", R(phi(c * v)), c * R(phi(v))), expected=False)
    page.confirm(r"The rule meant, $R\{c\varphi\} = cR\{\varphi\}$", R(c * phi(v)) - c * R(phi(v)))


def lemma7_kernels() -> list[Kernel]:
    rules = lemma7()

    def without(line: sp.Expr, *zeros: sp.Symbol) -> sp.Expr:
        return sp.Add(*(term for term in sp.Add.make_args(line) if not term.has(*zeros)))

    def kernel(name: str, doc: str, arguments: list[sp.Symbol], line: sp.Expr) -> Kernel:
        return Kernel(name, doc, arguments, line.subs(phi2 * b, bend))

    return [
        kernel("r_sums", "Rv; arrays are (..., units, samples).", [W, Rx, D, x], rules[Rv]),
        kernel("r_input_sums", "Rv where Rx = 0.", [D, x], without(rules[Rv], Rx)),
        kernel("r_units", "Ru, with phi1 = φ'(v).", [phi1, Rv], rules[Ru]),
        kernel("r_deltas", "Rδ, with bend = φ''(v) b.", [phi1, Rb, bend, Rv], rules[Rdelta]),
        kernel("r_backs", "Rb of the layer below.", [W, Rdelta, D, delta], rules[Rbelow]),
        kernel("r_block", "A layer's block of Hd.", [Rdelta, x, delta, Rx], rules[Hd]),
        kernel("r_input_block", "A block of Hd where Rx = 0.", [Rdelta, x], without(rules[Hd], Rx)),
        kernel(
            "sum_curvatures", "q = ∂²E/∂v², from c = ∂²E/∂u² (Lemma 6).", [phi1, c, bend], _diagonal(rules)
        ),
    ]
