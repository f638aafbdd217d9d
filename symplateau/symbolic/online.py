"""The equations of online learning for the overlaps of a student and a teacher of erf units."""

import functools
import itertools
from typing import Any

import sympy as sp

from symplateau.symbolic import pairs
from symplateau.symbolic.pairs import cross, var_a, var_b

width = sp.Symbol("omega", positive=True)
p_a, p_b, q_a, q_b, p_q = sp.symbols("p_a p_b q_a q_b p_q", real=True)


@functools.cache
def conditional() -> sp.Expr:
    """The covariance of p and q under the extra weight exp(-(a² + b²)/(2ω)).

    That weight is the likelihood of seeing a = b = 0 through noise of variance ω, so it conditions.
    """
    seen = sp.Matrix([[var_a + width, cross], [cross, var_b + width]])
    return (
        p_q
        - (sp.Matrix([[p_a, p_b]]) * seen.adjugate() * sp.Matrix([q_a, q_b]))[0]
        / seen.det(method="berkowitz").factor()
    )


def product(C: Any, i: int, j: int, order: int = 0) -> sp.Expr:
    """E[erf(a_i) erf(a_j)], or the same of their slopes for order 1, where the sums have the covariance C."""
    return pairs.erf_start(True)[order, order].xreplace({var_a: C[i, i], var_b: C[j, j], cross: C[i, j]})


def three(C: Any, i: int, j: int, k: int) -> sp.Expr:
    """I_3 = E[erf'(a_i) a_j erf(a_k)], by Stein's lemma for a_j, and Price's theorem for erf''."""
    curvature = 2 * pairs.erf_start(True)[0, 0].diff(var_a) / pairs.erf_start(True)[1, 1]
    ratio = _simplified(curvature).xreplace({var_a: C[i, i], var_b: C[k, k], cross: C[i, k]})
    return (C[i, j] * ratio + C[j, k]) * product(C, i, k, 1)


_simplified = functools.cache(sp.simplify)


def given(C: Any, i: int, j: int, k: int, n: int) -> sp.Expr:
    """The covariance of a_k and a_n under the weight erf'(a_i) erf'(a_j)."""
    known = {var_a: C[i, i], var_b: C[j, j], cross: C[i, j], width: sp.S.Half, p_q: C[k, n]}
    return conditional().xreplace(known | {p_a: C[k, i], p_b: C[k, j], q_a: C[n, i], q_b: C[n, j]})


def four(C: Any, i: int, j: int, k: int, n: int) -> sp.Expr:
    """I_4 = E[erf'(a_i) erf'(a_j) erf(a_k) erf(a_n)]."""
    rest = sp.Matrix(2, 2, lambda row, column: given(C, i, j, (k, n)[row], (k, n)[column]))
    return product(C, i, j, 1) * product(rest, 0, 1)


def expectations(
    C: sp.Matrix, outgoing: sp.Matrix, students: int, gains: list[Any], noise: Any
) -> tuple[Any, Any, Any]:
    """E[δ_i a_u], E[r φ_i] and E[δ_i δ_k] for the units φ_u = erf(gain_u a_u), students first.

    The residual is r = outgoingᵀ φ + noise, and δ_i = outgoing_i · r φ'_i.
    """
    scaled, couplings = sp.diag(*gains) * C * sp.diag(*gains), outgoing * outgoing.T
    units = range(C.rows)

    def with_sum(i: int, j: int) -> sp.Expr:
        return gains[i] / gains[j] * sp.Add(*(couplings[i, k] * three(scaled, i, j, k) for k in units))

    @functools.cache
    def with_signal(i: int, j: int) -> sp.Expr:
        terms = (
            couplings[i, k] * couplings[j, n] * four(scaled, i, j, *sorted((k, n)))
            for k, n in itertools.product(units, units)
        )
        return gains[i] * gains[j] * (sp.Add(*terms) + noise**2 * couplings[i, j] * product(scaled, i, j, 1))

    products = sp.Matrix(students, C.rows, lambda i, k: product(scaled, i, k))
    signals = sp.Matrix(students, students, lambda i, j: with_signal(*sorted((i, j))))
    return sp.Matrix(students, C.rows, with_sum), products * outgoing, signals
