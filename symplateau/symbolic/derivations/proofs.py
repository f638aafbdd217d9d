"""The argument behind `prove`, with the two bounds that its Gaussian expectations rest on."""

import functools

import sympy as sp

from symplateau.codegen.page import Page

POSITION = 200

_M, _rho, _radius, _slope = sp.symbols("M rho R s", positive=True)
_n = sp.Symbol("n", integer=True, positive=True)
_r = sp.Symbol("r", real=True)


@functools.cache
def derive() -> dict[str, sp.Expr]:
    """The bound "gauss" on the error of a Gauss-Legendre rule, and "tail", E[exp(s ξ); ξ > R]."""
    x = sp.Symbol("x")
    # The rule's weights sum to 2, and among the even degrees from 4 on, T_4 has the largest integral.
    worst = 2 + abs(sp.integrate(sp.chebyshevt(4, x), (x, -1, 1)))
    first_term, ratio = 2 * _M * _rho ** (-2 * _n), _rho**-2
    # Completing the square leaves the tail of a normal density about s.
    shifted = sp.integrate(sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi), (x, _r, sp.oo)).rewrite(sp.erfc)
    tail = sp.exp(_slope**2 / 2) * sp.simplify(shifted).subs(_r, _radius - _slope)
    return {"gauss": worst * first_term / (1 - ratio), "tail": tail}


def page() -> Page:
    bounds = derive()
    page = Page("proofs", "Proofs in ball arithmetic", "Why the balls of `prove` make a theorem.")
    page.text(
        """A ball is a midpoint with a radius. Every operation on balls returns one that holds all the
        results of that operation on their members; python-flint, through FLINT's Arb, guarantees this.
        So the backpropagation of the package, run on a ball X of parameters, encloses the loss L, the
        gradient g and the Hessian G at every point of X. Floats only choose points, matrices and rules,
        which are then taken as exact."""
    )
    page.section("One critical point")
    page.text("Take a point c in X, any matrix Y, and T(x) = x - Y g(x). By the mean value theorem,")
    page.equations((r"T(X) \subseteq K(X)", r"c - Y g(c) + (I - Y\,G(X))(X - c)"))
    page.text(
        """`prove` checks that K(X) lies inside X, and that every matrix in I - Y G(X) has row sums of
        absolute values below 1, in coordinates scaled by constants. Then T is a contraction of X, and
        has exactly one fixed point there (Krawczyk's test). The second inequality also makes Y
        invertible, so the fixed points are the zeros of g. Frozen parameters are constants, and so are
        those that fix a softmax's common shifts."""
    )
    page.section("Signs of eigenvalues")
    page.text(
        """For a ball matrix A and any V, the package eliminates pivots of VᵀAV, each only if its ball
        excludes 0. If j are positive and k negative, every symmetric member of A is positive definite
        on a subspace of dimension j, and negative definite on one of dimension k. So it has at least
        that many eigenvalues of each sign, and exactly that many if j + k is its size. This gives the
        index of G(X), and the signs of H. No ball can show that an eigenvalue is 0."""
    )
    page.section("From the signs to the verdict")
    page.text(
        """If G(X) is positive definite and v* ≠ 0, the assumptions of [the rule for copies](copies.md)
        hold. It gives the verdict and the nullity from the signs of H and of the exact shares, with no
        further arithmetic. The zero eigenvalues come from that theorem, and the balls show that there
        are no others.

        With m ≥ 2 outgoing weights, an entry of M that excludes 0 makes every point a saddle. As vᵀM =
        0, M has at most m - 1 independent rows M'; m - 2 under a softmax, where its rows also sum to
        0; and with a frozen outgoing weight, M' is every row that learns.
        If the matrix [[H, M'ᵀ], [M', 0]] is nonsingular,
        they have full rank, each pairs off with a direction of H, and the same rule counts the nullity
        from H on the null space of M. If M' has at least as many rows as columns, M'ᵀM' must be
        nonsingular instead."""
    )
    page.section("Gaussian expectations")
    page.text(
        """Write the inputs as Fξ, with F Fᵀ the covariance and ξ standard normal. The box |ξ_i| ≤ R is cut
        into cells. On a side of a cell, scaled to [-1, 1], let the integrand be analytic and at most M
        inside the ellipse with foci ±1 whose half-axes sum to ρ. Its Chebyshev coefficients are then at
        most 2Mρ^(-k). A Gauss-Legendre rule of n ≥ 2 points is exact for k < 2n and for odd k, and errs
        by at most 2 + 2/(k² - 1) on any other. The geometric series bounds the error by"""
    )
    page.equations((r"E", bounds["gauss"]))
    page.text(
        """In two inputs the weights are positive, so the errors along the two axes add, each times the
        length of the other side. M comes from complex balls that cover the ellipse, the other side and
        a neighbourhood of X. A finite result shows that no pole is met; a logarithm, a root or an
        inverse function is continued from the real axis through its derivative, so no branch cut is
        crossed.

        Outside the box, the same backpropagation runs on bounds of the form C r^k exp(cr), with r = max
        |ξ_i|. For r ≥ R, r^k ≤ R^k exp(k(r - R)/R). Some coordinate is the largest, so with s = c + k/R
        the tails in d inputs are at most 2d C R^k exp(-k) times"""
    )
    page.equations((r"\mathbb{E}[e^{s\xi};\ \xi > R]", bounds["tail"]))
    density = sp.exp(_slope * _radius - _radius**2 / 2) / sp.sqrt(2 * sp.pi)
    page.confirm(
        "Its derivative in R, against the integrand", sp.simplify(bounds["tail"].diff(_radius) + density)
    )
    page.text(
        """The same bounds dominate the derivatives in θ, which allows differentiation under the
        expectation. Where a student and a teacher have closed forms, those are evaluated on balls, and
        no rule is needed."""
    )
    return page
