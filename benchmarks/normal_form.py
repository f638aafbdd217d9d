"""A Hopf normal form to order 11, beside two SymPy scripts for quadratic fields.

Both solve the homological equations in SymPy's sparse rings over the Gaussian rationals, from eigenvectors
that are not timed. The tuned one, like that of manifold.py, forms the whole residual at each degree. The
graded one keeps the degrees apart, so that no product is formed twice or past the order. Every side writes
the normal form and the change of variables as expressions, from an empty SymPy cache.
"""

import functools
import sys

import sympy as sp
from sympy.core.cache import clear_cache
from timing import duration, header, measure, row

import symplateau as spl

x, y, z, mu = sp.symbols("x y z mu")
s = sp.Symbol("s")

# Name and field, which is quadratic and has the eigenvalues ±i. A parameter has the rate 0.
SYSTEMS = [
    ("In the plane", {x: y + x**2 - x * y, y: -x + 2 * x * y + y**2 + x**2}),
    ("Three variables", {x: y + x * z, y: -x + y**2 - x * y, z: -3 * z + x * y + x**2}),
    ("Three variables and a parameter", {x: y + mu * x, y: -x - x * z, z: -z + 5 * x**2, mu: 0}),
]


def eigenvectors(field):
    """The eigenvalues, with those of the coordinates first, and the eigenvectors with x = 1 for the pair."""
    jacobian = sp.Matrix(list(field.values())).jacobian(list(field)).subs(dict.fromkeys(field, 0))
    found = sorted(jacobian.eigenvects(), key=lambda e: (-sp.re(e[0]), -abs(sp.im(e[0])), -sp.im(e[0])))
    vectors = sp.Matrix.hstack(*((v / (v[0] or 1)).expand() for _, _, (v,) in found))
    return [value for value, _, _ in found], vectors, vectors.inv().expand()


def in_sparse_rings(field, order, eigenvalues, vectors, inverse, graded):
    clear_cache()
    coordinates, numbers = [s, sp.conjugate(s), mu][: 2 + (mu in field)], sp.QQ_I
    ring, *generators = sp.ring(f"g:{len(coordinates)}", numbers)
    values = [numbers.from_sympy(value) for value in eigenvalues]
    forward, back = ([[numbers.from_sympy(c) for c in r] for r in m.tolist()] for m in (vectors, inverse))
    quadratic = [
        [([i for i, k in enumerate(p) for _ in range(k)], int(c)) for p, c in terms if sum(p) == 2]
        for terms in (sp.Poly(rate, *field).terms() for rate in field.values())
    ]

    def times(matrix, column):
        return [sum((p * c for c, p in zip(r, column, strict=False) if c), ring.zero) for r in matrix]

    def residual(degree):
        whole, moves = ([sum(p, ring.zero) for p in zip(*t.values(), strict=True)] for t in (states, rates))
        defects = (
            sum((whole[i] * whole[j] * c for (i, j), c in terms), ring.zero)
            - sum((w.diff(g) * rate for g, rate in zip(generators, moves, strict=False)), ring.zero)
            for terms, w in zip(quadratic, whole, strict=True)
        )
        return [ring.from_dict({p: c for p, c in e.items() if sum(p) == degree}) for e in defects]

    def graded_residual(degree):
        products = {
            (i, j): sum((states[k][i] * states[degree - k][j] for k in range(1, degree)), ring.zero)
            for i, j in {tuple(pair) for terms in quadratic for pair, _ in terms}
        }
        known = [sum((products[i, j] * c for (i, j), c in terms), ring.zero) for terms in quadratic]
        for k in range(2, degree):
            for g, rate in zip(generators, rates[k], strict=False):
                if rate:
                    known = [e - w.diff(g) * rate for e, w in zip(known, states[degree + 1 - k], strict=True)]
        return known

    states, rates = {1: times(forward, generators)}, {}
    for degree in range(2, order + 1):
        known = (graded_residual if graded else residual)(degree)
        removed, rates[degree] = [], []
        for value, right in zip(values, times(back, known), strict=True):
            gaps = {p: sum((v * k for v, k in zip(values, p, strict=False)), -value) for p in right}
            removed.append(ring.from_dict({p: c / gaps[p] for p, c in right.items() if gaps[p]}))
            rates[degree].append(ring.from_dict({p: c for p, c in right.items() if not gaps[p]}))
        states[degree] = times(forward, removed)
    equation = sum((rate[0] for rate in rates.values()), generators[0] * values[0]).as_expr(*coordinates)
    totals = (sum(parts, ring.zero) for parts in zip(*states.values(), strict=True))
    return equation, {
        v: total.as_expr(*coordinates) for v, total in zip(field, totals, strict=True) if v != mu
    }


def ours(field, order):
    clear_cache()
    rates = {name: rate for name, rate in field.items() if name != mu}
    manifold = spl.center_manifold(rates, list(rates), 1, parameters=[mu] * (mu in field))
    form = manifold.normal_form(order, scale=x)
    return form.equations[s], form.transformation


def main(order=11):
    spl.center_manifold  # noqa: B018  (imports are not timed, for either side)
    header("System", "Order", "First call", "Later calls", "Tuned script", "Ratio", "Graded script", "Ratio")
    for name, field in SYSTEMS:
        first, later, (equation, change) = measure(functools.partial(ours, field, order))
        cells = []
        for graded in (False, True):
            script = functools.partial(in_sparse_rings, field, order, *eigenvectors(field), graded)
            _, seconds, expected = measure(script)
            assert sp.expand(equation - expected[0]) == 0, name
            assert all(sp.expand(change[v] - expected[1][v]) == 0 for v in change), name
            cells += [duration(seconds), f"{seconds / later:.1f}x"]
        row(name, order, duration(first), duration(later), *cells)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
