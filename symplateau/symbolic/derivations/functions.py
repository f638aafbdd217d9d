"""Activations and losses with their derivatives."""

import sympy as sp

from symplateau.codegen.page import Page
from symplateau.codegen.stable import textbook
from symplateau.symbolic import catalog
from symplateau.symbolic.catalog import ACTIVATIONS, LOSSES, a, y
from symplateau.symbolic.derivations import Derivation


def derive() -> Derivation:
    page = Page("functions", "Activations and losses", "Derivatives in forms that are accurate in the tails.")
    page.text(
        r"""Each function is first rewritten in $\tanh$, $\operatorname{sech}^2$, the logistic
        function, softplus and $\operatorname{erfc}$. That set is closed under differentiation, and
        each member has a form that neither overflows nor cancels: for instance
        $\operatorname{sech}^2 a = 4e/(1+e)^2$ with $e = \exp(-2|a|)$. The kernels use those forms."""
    )
    kernels = []
    for name, expression in ACTIVATIONS.items():
        order = 3 if catalog.is_smooth(expression, a) else 1
        _show(page, name, r"\varphi", expression, a, order)
        kernels += [catalog.activation_kernel(name, expression, k) for k in range(order + 1)]
    for name, expression in LOSSES.items():
        _show(page, name, r"\ell", expression, y, 2)
        kernels += [catalog.loss_kernel(name, expression, k) for k in range(3)]

    page.section(catalog.SOFTMAX)
    page.text(
        r"""$\ell = \log Z - t \cdot y$, with $Z = \sum_k e^{y_k}$ and targets that sum to one.
        Keep two classes $k \ne j$, lump the others, and write $p_k = e^{y_k}/Z$:"""
    )
    left = (r"\partial_k \ell", r"\partial_k^2 \ell", r"\partial_k \partial_j \ell")
    page.equations(*zip(left, catalog.softmax_derivatives(), strict=True))
    return Derivation(page, [*kernels, catalog.softmax_kernel()], position=0)


def _show(page: Page, name: str, letter: str, expression: sp.Expr, variable: sp.Symbol, order: int) -> None:
    values = [expression, *map(textbook, catalog.jet(expression, variable, order)[1:])]
    page.section(name)
    page.equations(*((letter + "'" * k, value) for k, value in enumerate(values)))
