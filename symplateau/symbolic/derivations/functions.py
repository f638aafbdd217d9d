"""Activations and losses with their derivatives."""

import functools

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.codegen.stable import textbook
from symplateau.symbolic import catalog
from symplateau.symbolic.catalog import ACTIVATIONS, LOSSES, a, y
from symplateau.symbolic.result import Named

POSITION = 0
_ORDERS = {name: 3 if catalog.is_smooth(phi, a) else 1 for name, phi in ACTIVATIONS.items()}
_ORDERS |= dict.fromkeys(LOSSES, 2)


@functools.cache
def derive() -> Named:
    """Each built-in function and its derivatives: "tanh", "tanh'", "tanh''" and so on."""
    named: Named = {}
    for name, expression in (ACTIVATIONS | LOSSES).items():
        slopes = catalog.jet(expression, a if name in ACTIVATIONS else y, _ORDERS[name])[1:]
        named |= {name + "'" * k: value for k, value in enumerate([expression, *map(textbook, slopes)])}
    return named


def kernels() -> list[Kernel]:
    found = []
    for make, table in ((catalog.activation_kernel, ACTIVATIONS), (catalog.loss_kernel, LOSSES)):
        found += [make(name, table[name], k) for name in table for k in range(_ORDERS[name] + 1)]
    return [*found, catalog.softmax_kernel()]


def page() -> Page:
    page = Page("functions", "Activations and losses", "Derivatives in forms that are accurate in the tails.")
    page.text(
        r"""Each function is first rewritten in $\tanh$, $\operatorname{sech}^2$, the logistic
        function, softplus and $\operatorname{erfc}$. That set is closed under differentiation, and
        each member has a form that neither overflows nor cancels: for instance
        $\operatorname{sech}^2 a = 4e/(1+e)^2$ with $e = \exp(-2|a|)$. The kernels use those forms."""
    )
    for name, order in _ORDERS.items():
        letter = r"\varphi" if name in ACTIVATIONS else r"\ell"
        page.section(name)
        page.equations(*((letter + "'" * k, derive()[name + "'" * k]) for k in range(order + 1)))

    page.section(catalog.SOFTMAX)
    page.text(
        r"""$\ell = \log Z - t \cdot y$, with $Z = \sum_k e^{y_k}$ and targets that sum to one.
        Keep two classes $k \ne j$, lump the others, and write $p_k = e^{y_k}/Z$:"""
    )
    left = (r"\partial_k \ell", r"\partial_k^2 \ell", r"\partial_k \partial_j \ell")
    page.equations(*zip(left, catalog.softmax_derivatives(), strict=True))
    return page
