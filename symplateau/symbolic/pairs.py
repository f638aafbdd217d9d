"""Expectations of erf, ReLU and powers of jointly normal sums a and b, in closed form.

F_jk = E[φ^(j)(a) φ^(k)(b)] is the derivative of F_00 in the two means. Everything follows from the
chance that a and b are both positive, and from Stein's lemma.
"""

import functools
import itertools
from typing import Any

import sympy as sp

from symplateau.codegen.algebra import gathered, slope_of
from symplateau.codegen.kernel import Kernel
from symplateau.codegen.stable import Stable

mean_a, mean_b, cross = sp.symbols("mu_a mu_b C", real=True)
var_a, var_b = sp.symbols("A B", positive=True)
h, k, u, rho, orthant = sp.symbols("h k nu rho Omega", real=True)
s = sp.Symbol("s", positive=True)  # √(1 - ρ²)


class Density(Stable):
    """The standard normal density."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return -self.args[0] * self

    def textbook(self) -> sp.Expr:
        return sp.exp(-(self.args[0] ** 2) / 2) / sp.sqrt(2 * sp.pi)

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        return rf"n({printer._print(self.args[0])})"


class Normal(Stable):
    """The standard normal distribution function."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return Density(self.args[0])

    def textbook(self) -> sp.Expr:
        return sp.erfc(-self.args[0] / sp.sqrt(2)) / 2

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        return rf"\Phi({printer._print(self.args[0])})"


class Orthant(sp.Function):
    """P(a > 0, b > 0) for unit variances, the two means given, and the correlation ρ."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        own, other = self.args if argindex == 1 else self.args[::-1]
        return Density(own) * Normal((other - rho * own) / s)  # a = 0, and then b > 0


def elementary(expression: sp.Expr) -> sp.Expr:
    """The expression with exp and erf for the normal density and distribution."""
    expression = expression.replace(Normal, lambda x: (1 + sp.erf(x / sp.sqrt(2))) / 2)
    return expression.replace(Density, lambda x: sp.exp(-(x**2) / 2) / sp.sqrt(2 * sp.pi))


@functools.cache
def centered_orthant() -> sp.Expr:
    """P(a > 0, b > 0) for means of 0: 1/4 at ρ = 0, and its derivative in ρ is that in both means."""
    by_angle = s * elementary(Orthant(h, k).diff(h, k)).xreplace({h: 0, k: 0})  # for ρ = sin θ, dρ = s dθ
    assert by_angle.is_number
    return sp.S(1) / 4 + by_angle * sp.asin(rho)


@functools.cache
def erf_start(centered: bool) -> dict[tuple[int, int], sp.Expr]:
    """F_00, F_10, F_01 and F_11. erf(a) = 2 P(a + ε > 0) - 1, for a normal ε of variance 1/2."""
    wide_a, wide_b = var_a + sp.S.Half, var_b + sp.S.Half
    first, second = sp.symbols("first second", positive=True)
    value: Any = 4 * Orthant(h, k) - 2 * Normal(h) - 2 * Normal(k) + 1
    standard = {
        (0, 0): value.subs(Orthant(h, k), centered_orthant() if centered else orthant),
        (1, 0): gathered(value.diff(h)) / first,
        (0, 1): gathered(value.diff(k)) / second,
        (1, 1): value.diff(h, k) / (first * second),
    }
    root = sp.Dummy(positive=True)
    scaled = {
        h: mean_a / first,
        k: mean_b / second,
        rho: cross / (first * second),
        s: root / (first * second),
    }
    if centered:
        scaled |= {h: 0, k: 0}
    roots = {first: sp.sqrt(wide_a), second: sp.sqrt(wide_b), root: sp.sqrt(wide_a * wide_b - cross**2)}
    return {
        key: sp.powsimp(elementary(entry).xreplace(scaled)).xreplace(roots) for key, entry in standard.items()
    }


def erf_kernel(order: int, centered: bool) -> Kernel:
    """F_jk for j + k ≤ order, by j and then k. With means of 0 the odd ones vanish, and are left out."""
    keys = [(i, j) for i in range(order + 1) for j in range(order + 1 - i)]
    F: dict[tuple[Any, ...], Any] = {
        (i, j): sp.S.Zero if centered and (i + j) % 2 else sp.Symbol(f"F_{i}_{j}", real=True) for i, j in keys
    }
    means = (0, 0) if centered else (mean_a, mean_b)
    steps = [(F[key], entry) for key, entry in erf_start(centered).items() if F[key] != 0]

    # F_11 is the exponential of a quadratic in the means, so Leibniz's rule gives its derivatives.
    g: dict[str, Any] = {}
    for name in ("a", "b", "aa", "ab", "bb") if order > 2 else ():
        (exponential,) = erf_start(False)[1, 1].atoms(sp.exp)
        value = gathered(
            functools.reduce(slope_of, ({"a": mean_a, "b": mean_b}[c] for c in name), exponential.exp)
        )
        g[name] = 0 if centered and len(name) == 1 else sp.Symbol(f"g_{name}", real=True)
        steps += [(g[name], value)] if g[name] != 0 else []
    for i, j in keys:
        if min(i, j) < 1 or i + j == 2 or F[i, j] == 0:
            continue
        if i > 1:
            value = (
                g["a"] * F[i - 1, j] + (i - 2) * g["aa"] * F[i - 2, j] + (j - 1) * g["ab"] * F[i - 1, j - 1]
            )
        else:
            value = g["b"] * F[i, j - 1] + (j - 2) * g["bb"] * F[i, j - 2]
        steps.append((F[i, j], value))

    # erf'' = -2a erf'. Differentiate that, and apply Stein's lemma to the factor a.
    unknown = sp.Dummy()
    for n, (mean, variance, turn) in itertools.product(
        range(2, order + 1), [(means[0], var_a, 1), (means[1], var_b, -1)]
    ):
        edge, lower, beside, lowest = (F[key[::turn]] for key in [(n, 0), (n - 1, 0), (n - 1, 1), (n - 2, 0)])
        if edge != 0:
            equation = (
                unknown + 2 * (mean * lower + variance * unknown + cross * beside) + 2 * (n - 2) * lowest
            )
            steps.append((edge, -equation.subs(unknown, 0) / equation.diff(unknown)))

    arguments = [var_a, var_b, cross, *([] if centered else [mean_a, mean_b, orthant])]
    doc = (
        f"E[erf^(j)(a) erf^(k)(b)] for j + k ≤ {order}, by j and then k; A, B and C are the variances and "
        + ("the covariance, the means are 0 and j + k is even." if centered else "the covariance. ")
        + ("" if centered else "Omega is P(a > 0, b > 0) with 1/2 added to each variance.")
    )
    outputs = [F[key] for key in keys if F[key] != 0]
    return Kernel(f"pair_erf{'_centered' * centered}{order}", doc, arguments, outputs, steps)


# Every integral of a pair of ReLUs is a combination of these four: Ω, and its derivatives in h, k and both.
_PARTS = (orthant, *sp.symbols("Omega_h Omega_k Omega_hk", real=True))


@functools.cache
def _part_derivatives(mean: sp.Symbol) -> list[sp.Expr]:
    by_h, by_k = Orthant(h, k).diff(h), Orthant(h, k).diff(k)
    given_a, given_b = (k - rho * h) / s, (h - rho * k) / s
    names = {
        Orthant(h, k): orthant,
        Normal(given_a): _PARTS[1] / Density(h),
        Normal(given_b): _PARTS[2] / Density(k),
        Density(given_a): _PARTS[3] * s / Density(h),
        Density(given_b): _PARTS[3] * s / Density(k),
    }
    return [sp.expand(part.diff(mean).xreplace(names)) for part in (Orthant(h, k), by_h, by_k, by_h.diff(k))]


def _derivative(value: sp.Expr, mean: sp.Symbol) -> sp.Expr:
    chain = (value.diff(part) * change for part, change in zip(_PARTS, _part_derivatives(mean), strict=True))
    return _reduced(value.diff(mean) + sum(chain))


def _reduced(value: sp.Expr) -> sp.Expr:
    """Expanded, with 1 - s² for ρ²."""
    return sp.expand(sp.expand(value).subs(rho**2, 1 - s**2).subs(rho**3, rho * (1 - s**2)))


@functools.cache
def _relu_moment(i: int, j: int, m: int, n: int) -> sp.Expr:
    if n:  # He_n(z) is n derivatives in z, which moves only b
        return _reduced(s * _derivative(_relu_moment(i, j, m, n - 1), k))
    if m:
        lower = _relu_moment(i, j, m - 1, 0)
        return _reduced(_derivative(lower, h) + rho * _derivative(lower, k))
    if i or j:
        return (
            _derivative(_relu_moment(i - 1, j, 0, 0), h)
            if i
            else _derivative(_relu_moment(0, j - 1, 0, 0), k)
        )
    value = orthant  # F_11. relu(a) = a relu'(a), and Stein's lemma removes the factor a; likewise b.
    for own, other in ((k, h), (h, k)):
        value = _reduced(own * value + _derivative(value, own) + rho * _derivative(value, other))
    return value


@functools.cache
def relu_moment(i: int, j: int, m: int, n: int) -> sp.Expr:
    """E[relu^(i)(a) relu^(j)(b) He_m(y) He_n(z)] for a = h + y and b = k + ρy + sz, with no division by s."""
    whole, by_h, by_k, by_both = map(_relu_moment(i, j, m, n).coeff, _PARTS)
    return (
        sp.factor(whole) * orthant
        + sp.factor(by_h) * Density(h) * Normal(u)
        + sp.factor(by_k) * Density(k) * Normal(s * h - rho * u)
        + sp.factor(_reduced(by_both.subs(k, rho * h + s * u) / s)) * Density(h) * Density(u)
    )


def centered_relu(expression: sp.Expr) -> sp.Expr:
    """The same for means of 0. The angle comes from both its sine and its cosine, to keep its digits."""
    chance = centered_orthant().subs(sp.asin(rho), sp.pi / 2 - sp.atan2(s, rho))
    return sp.factor(elementary(expression).subs({h: 0, k: 0, u: 0})).subs(orthant, sp.factor(chance))


def relu_kernel(order: int, centered: bool) -> Kernel:
    """`relu_moment` for j ≤ i and m + n ≤ i + j ≤ order, in lexicographic order."""
    keys = itertools.product(range(order + 1), repeat=4)
    moments = [relu_moment(i, j, m, n) for i, j, m, n in keys if j <= i and m + n <= i + j <= order]
    doc = (
        f"E[relu^(i)(a) relu^(j)(b) He_m(y) He_n(z)] for j ≤ i and m + n ≤ i + j ≤ {order}, in lexicographic "
        "order. a = h + y and b = k + rho y + s z, with y and z standard normal, "
        + ("and h = k = 0." if centered else "nu = (k - rho h)/s and Omega = P(a > 0, b > 0).")
    )
    arguments = [rho, s, *([] if centered else [h, k, u, orthant])]
    outputs = list(map(centered_relu if centered else elementary, moments))
    return Kernel(f"pair_relu{'_centered' * centered}{order}", doc, arguments, outputs)


def unit_means(kind: str, order: int) -> list[sp.Expr]:
    """E φ^(j)(a) for j ≤ order. For "power" they are E a^j, from the generating function."""
    if kind == "power":
        t = sp.Dummy()
        generating = sp.exp(mean_a * t + var_a * t**2 / 2)
        return [sp.expand(generating.diff(t, j).subs(t, 0)) for j in range(order + 1)]
    if kind == "erf":
        value: Any = 2 * Normal(mean_a / sp.sqrt(var_a + sp.S.Half)) - 1
    else:
        chance = Normal(mean_a / sp.sqrt(var_a))
        value = mean_a * chance + var_a * chance.diff(mean_a)
    values = itertools.accumulate(range(order), lambda last, _: sp.factor(last.diff(mean_a)), initial=value)
    return list(map(elementary, values))


def mean_kernel(kind: str, order: int) -> Kernel:
    what = "E a^j" if kind == "power" else f"E {kind}^(j)(a)"
    doc = f"{what} for j ≤ {order}, where a is normal with mean mu_a and variance A."
    return Kernel(f"pair_mean_{kind}{order}", doc, [mean_a, var_a], unit_means(kind, order))


def kernel(family: str, order: int) -> Kernel:
    """The kernel named pair_<family><order>."""
    kind, _, variant = family.partition("_")
    if kind == "mean":
        return mean_kernel(variant, order)
    return {"erf": erf_kernel, "relu": relu_kernel}[kind](order, variant == "centered")
