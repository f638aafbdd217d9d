"""The integrals over pairs of units that give a student's loss on Gaussian inputs."""

import functools

import sympy as sp

from symplateau.codegen.kernel import Kernel
from symplateau.codegen.page import Page
from symplateau.symbolic import pairs
from symplateau.symbolic.pairs import cross, mean_a, mean_b, rho, s, var_a, var_b

POSITION = 20

# The orders that a gradient and a Hessian need. Any other is generated on first use.
_COMMITTED = {
    **dict.fromkeys(["erf", "erf_centered"], (2, 4)),
    **dict.fromkeys(["relu", "relu_centered"], (1, 2)),
    **dict.fromkeys(["mean_erf", "mean_relu", "mean_power"], (5,)),
}


@functools.cache
def derive() -> dict[str, sp.Expr]:
    return {
        "erf": pairs.erf_start(False)[0, 0],
        "erf'": pairs.erf_start(False)[1, 1],
        "centered erf": pairs.erf_start(True)[0, 0],
        "relu": pairs.relu_moment(0, 0, 0, 0),
        "centered relu": pairs.centered_relu(pairs.relu_moment(0, 0, 0, 0)),
    }


def page() -> Page:
    results = derive()
    page = Page("pairs", "Integrals over pairs of units", "The exact loss of a student on Gaussian inputs.")
    page.text(
        r"""With one hidden layer on both sides, the residual is a sum of units, and the squared loss is a
        sum over pairs of $F_{00}$, where $F_{jk} = E[\varphi^{(j)}(a)\,\psi^{(k)}(b)]$. The sums $a$ and $b$
        are normal, with means $\mu_a, \mu_b$, variances $A, B$ and covariance $C$. A derivative in a mean
        raises one index. By Price's theorem $\partial_C$ raises both, and $2\partial_A$ raises the first
        twice. By Stein's lemma a factor $x$ becomes $\Sigma w_a\,\partial_{\mu_a} + \Sigma
        w_b\,\partial_{\mu_b}$. So the table $F_{jk}$ holds every derivative of the loss, and every moment.

        Write $h, k$ for the means in units of the deviations, $\rho$ for the correlation, $s^2 = 1 - \rho^2$,
        and $\Omega = P(a > 0, b > 0)$. Conditioning on $a = 0$ gives $\partial_h \Omega = n(h)\,\Phi(\nu)$,
        with $\nu = (k - \rho h)/s$. Price's theorem, integrated from $\rho = 0$, gives for means of 0"""
    )
    page.equations((r"\Omega", pairs.centered_orthant()))
    page.text(r"With other means, $\Omega$ is a sum of two values of Owen's $T$ function.")

    page.section("erf")
    page.text(
        r"""$\operatorname{erf} a = 2P(a + \varepsilon > 0) - 1$ for a normal $\varepsilon$ of variance 1/2.
        So take $\Omega$ with 1/2 added to each variance:"""
    )
    page.equations(("F_{00}", results["erf"]), ("F_{11}", results["erf'"]))
    logarithm = sp.expand_log(sp.log(results["erf'"]), force=True)
    by_a, by_b = logarithm.diff(mean_a), logarithm.diff(mean_b)
    page.confirm(
        "Price's theorem for $F_{11}$", sp.cancel(logarithm.diff(cross) - by_a * by_b - by_a.diff(mean_b))
    )
    page.text(
        r"""Leibniz's rule gives the other entries with $j, k \ge 1$, and $\operatorname{erf}'' =
        -2a\operatorname{erf}'$ with Stein's lemma gives those with an index 0. No denominator vanishes when
        the two units merge. For means of 0, and the activation $\operatorname{erf}(a/\sqrt 2)$:"""
    )
    ours = results["centered erf"].subs({x: x / 2 for x in (var_a, var_b, cross)}, simultaneous=True)
    printed = 2 / sp.pi * sp.asin(cross / sp.sqrt((1 + var_a) * (1 + var_b)))
    page.compare("The formula of Saad and Solla (1995)", ("F_{00}", sp.simplify(ours), printed))

    page.section("ReLU")
    page.text(
        r"""$F_{11} = \Omega$, and $\operatorname{relu} a = a\operatorname{relu}' a$. For unit variances
        Stein's lemma gives"""
    )
    page.equations(("F_{00}", results["relu"]))
    angle = sp.atan2(s, rho)
    printed = (s + (sp.pi - angle) * rho) / (2 * sp.pi)
    page.compare(
        "The kernel of Cho and Saul (2009), for means of 0", ("F_{00}", results["centered relu"], printed)
    )
    page.text(
        r"""$F_{22}$ grows as $1/s$ when the units merge, and cancels in the Hessian. To keep the digits,
        write $a = h + y$ and $b = k + \rho y + s z$ with independent $y$ and $z$, and resolve $x$ along
        those. The Hessian then needs $G_{jk}^{mn} = E[\varphi^{(j)}\varphi^{(k)} He_m(y) He_n(z)]$, in which
        nothing is divided by $s$. So the Hessian is continuous at merged units too. For means of 0:"""
    )
    keys = [(j, k, m, n) for j, k in [(1, 1), (2, 0)] for m, n in [(0, 0), (2, 0), (1, 1), (0, 2)]]
    page.equations(
        *(("G_{{{}{}}}^{{{}{}}}".format(*key), pairs.centered_relu(pairs.relu_moment(*key))) for key in keys)
    )

    page.section("Polynomials, and any smooth activation")
    page.text(
        r"""Taylor's series in $C$ is Mehler's formula, $F_{jk} = \sum_n C^n/n!\;E\varphi^{(j+n)}(a)\,
        E\psi^{(k+n)}(b)$. It ends if either function is a polynomial, and then needs only the means of
        single units, such as"""
    )
    page.equations(
        (r"E \operatorname{erf} a", pairs.unit_means("erf", 0)[0]),
        (r"E \operatorname{relu} a", pairs.unit_means("relu", 0)[0]),
        ("E a^4", pairs.unit_means("power", 4)[4]),
    )
    powers = pairs.unit_means("power", 4)
    series = sum(var_a**n / sp.factorial(n) * powers[2].diff(mean_a, n) ** 2 for n in range(3))
    page.confirm("The series for $a^2 \\cdot a^2$ against $E a^4$", sp.expand(series - powers[4]))
    page.text(
        r"""For another smooth activation its terms are Hermite coefficients, which a trapezoid rule gives.
        By Parseval's identity the series converges at $\rho = 1$ too, and the Cauchy-Schwarz inequality
        bounds its remainder."""
    )
    return page


def kernels() -> list[Kernel]:
    return [pairs.kernel(family, order) for family, orders in _COMMITTED.items() for order in orders]
