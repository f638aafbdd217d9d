"""Expectations over x of one sample's expressions, in terms of H, P, Q, R and their relatives.

The network sees a vector only through its product with x. So one sample's expression is a polynomial
in the jets of φ and ℓ, in A = a·x and U = u·x, and in x itself; its expectation contracts a moment
tensor with a and u.
"""

import functools
import re
from collections.abc import Mapping

import sympy as sp

from symplateau.codegen.page import latex
from symplateau.codegen.tensors import collect, contract, rank, tensor
from symplateau.symbolic.charts import u, v_star
from symplateau.symbolic.jets import ell, phi

x, a = tensor("x", 1), tensor("a", 1)
A, U = sp.symbols("A U", real=True)
PROJECTED = {A: a, U: u}  # the vector of each product with x

H, P, Q, R = tensor("H", 2), tensor("P", 1), tensor("Q", 2), tensor("R", 0)
S, K, T, N = tensor("S", 2), tensor("K", 3), tensor("T", 3), tensor("N", 4)

# Each tensor is the expectation of its scalar, times one factor x for each axis.
MOMENTS = {
    H: ell[1] * v_star * phi[2],
    P: ell[2] * v_star * phi[0] * phi[1],
    Q: ell[2] * v_star**2 * phi[1] ** 2,
    R: ell[2] * phi[0] ** 2,
    S: ell[2] * v_star * phi[0] * phi[2],
    K: ell[2] * v_star**2 * phi[1] * phi[2],
    T: ell[1] * v_star * phi[3],
    N: ell[2] * v_star**2 * phi[2] ** 2,
}

# The two moments that vanish because θ* is critical: ∂L1/∂v and ∂L1/∂w over v*.
CRITICAL = (ell[1] * phi[0], ell[1] * phi[1])
_FORCES = {tensor("M", 1): CRITICAL[1]}  # (2.2), which need not vanish with several outputs
_JETS = {*phi, *ell}


def jets_of(term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """A product's factor that is free of φ and ℓ, and the other."""
    jets, others = sp.sift(sp.Mul.make_args(term), lambda f: f.as_base_exp()[0] in _JETS, binary=True)
    return sp.Mul(*others), sp.Mul(*jets)


def moment(jets: sp.Expr, moments: Mapping[sp.Symbol, sp.Expr] = MOMENTS) -> tuple[sp.Symbol, sp.Expr]:
    """The tensor that averages this product of derivatives of ℓ and φ, and its scalar.

    One without a letter is named by its derivatives of φ: M_012 is E[ℓ''' φ (v* φ' x) (v* φ'' x x)].
    """
    for name, scalar in moments.items():
        if jets_of(scalar)[1] == jets:
            return name, scalar
    orders = [k for k, symbol in enumerate(phi) for _ in range(jets.as_powers_dict()[symbol])]
    name = tensor(f"M_{''.join(map(str, orders))}", sum(orders))
    return name, jets * v_star ** sum(map(bool, orders))


def scalar_of(symbol: sp.Symbol) -> sp.Expr | None:
    """What a symbol averages, besides its factors x; None if it is no moment."""
    if not re.fullmatch(r"M_\d+", symbol.name):
        return (MOMENTS | _FORCES).get(symbol)
    orders = list(map(int, symbol.name[2:]))
    return moment(ell[len(orders)] * sp.prod(phi[k] for k in orders))[1]


def expectation(
    sample: sp.Expr,
    moments: Mapping[sp.Symbol, sp.Expr] = MOMENTS,
    vectors: Mapping[sp.Symbol, sp.Symbol] = PROJECTED,
) -> sp.Expr:
    """E over x of a polynomial expression of one sample, at a critical θ*."""
    kinds = dict.fromkeys(_JETS, "jet") | dict.fromkeys([*vectors, x], "x")
    groups: dict[tuple[sp.Expr, ...], list[sp.Expr]] = {}
    for term in sp.Add.make_args(sample):
        parts = sp.sift(sp.Mul.make_args(term), lambda f: kinds.get(f.as_base_exp()[0]))
        groups.setdefault((sp.Mul(*parts["jet"]), sp.Mul(*parts["x"])), []).append(sp.Mul(*parts[None]))
    named = functools.cache(lambda jets: moment(jets, moments))
    terms = []
    for (jets, projections), coefficients in groups.items():
        if coefficients == [0] or (jets in CRITICAL and jets not in moments.values()):
            continue
        (name, scalar), powers = named(jets), projections.as_powers_dict()
        arguments = [vector for projection, vector in vectors.items() for _ in range(powers[projection])]
        assert len(arguments) + powers[x] == rank(name)
        terms.append(sp.Mul(sp.Add(*coefficients), jets / scalar, contract(name, *arguments)))
    return collect(sp.Add(*terms))


def average(scalar: sp.Expr, axes: int) -> str:
    """LaTeX for the expectation of a scalar times `axes` factors x."""
    factors = {0: "", 1: r"\, x", 2: r"\, x x^\top"}.get(axes, rf"\, x^{{\otimes {axes}}}")
    text = rf"\left({latex(scalar)}\right)" if scalar.is_Add else latex(scalar)
    return rf"E\left[{text}{factors}\right]"


def definitions(*names: sp.Symbol) -> list[tuple[sp.Symbol, str]]:
    """The rows of a page that define these moments."""
    return [(name, average(scalar_of(name), rank(name))) for name in names]
