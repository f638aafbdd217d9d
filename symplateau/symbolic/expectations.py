"""Expectations over x of one sample's expressions, in terms of H, P, Q, R and their relatives.

The network sees a vector only through its product with x. So one sample's expression is a polynomial
in the jets of φ and ℓ, in A = a·x and U = u·x, and in x itself; its expectation contracts a moment
tensor with a and u.
"""

from collections.abc import Mapping

import sympy as sp

from symplateau.codegen.page import latex
from symplateau.codegen.tensors import Contract, collect, rank, tensor
from symplateau.symbolic.charts import u, v_star
from symplateau.symbolic.jets import ell, phi

x, a = tensor("x", 1), tensor("a", 1)
A, U = sp.symbols("A U", real=True)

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


def jets_of(term: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """A product's factor that is free of φ and ℓ, and the other."""
    return term.as_independent(*phi, *ell, as_Add=False)


def expectation(sample: sp.Expr, moments: Mapping[sp.Symbol, sp.Expr] = MOMENTS) -> sp.Expr:
    """E over x of a polynomial expression of one sample, at a critical θ*."""
    table = {jets_of(scalar)[1]: (name, jets_of(scalar)[0]) for name, scalar in moments.items()}
    terms = []
    for term in sp.Add.make_args(sample):
        rest, jets = jets_of(term)
        if term == 0 or (jets in CRITICAL and jets not in table):
            continue
        name, factor = table[jets]
        rest, projections = rest.as_independent(A, U, x, as_Add=False)
        powers = projections.as_powers_dict()
        vectors = [a] * powers[A] + [u] * powers[U]
        assert len(vectors) + powers[x] == rank(name)
        terms.append(rest / factor * (Contract(name, *vectors) if vectors else name))
    return collect(sp.Add(*terms))


def definitions(*names: sp.Symbol) -> list[tuple[sp.Symbol, str]]:
    """The rows of a page that define these moments."""
    factors = ("", r"\, x", r"\, x x^\top", r"\, x^{\otimes 3}", r"\, x^{\otimes 4}")
    return [(name, rf"E\left[{latex(MOMENTS[name])}{factors[rank(name)]}\right]") for name in names]
