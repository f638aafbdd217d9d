import functools
import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau import kernels
from symplateau.symbolic import derivations
from symplateau.symbolic.derivations import derive

a, y, t, beta = sp.symbols("a y t beta")
u0, u1, c = sp.symbols("u0 u1 c")


@functools.cache
def plateau(loss="binary_cross_entropy"):
    """Two inputs, and a loss whose higher derivatives do not vanish."""
    x = np.random.default_rng(0).normal(size=(60, 2))
    targets = 1 / (1 + np.exp(-2 * np.tanh(2 * x[:, 0]) - np.sin(x[:, 1] + x[:, 0] ** 2)))
    problem = spl.Problem(spl.Network([2, 1, 1], bias=False), spl.Data(x, targets), loss, scale=3)
    return spl.find_plateau(problem, [1.0, 0.2, 1.5])


def coefficients(expressions, order):
    exponents = [e for e in np.ndindex((order + 1,) * 3) if sum(e) <= order]
    polynomials = [sp.Poly(e, u0, u1, c).as_dict() for e in expressions]
    return np.array([[float(terms.get(e, 0)) for e in exponents] for terms in polynomials])


@pytest.mark.parametrize(("order", "end"), [(4, 1), (4, 0)])
def test_the_manifold_matches_the_numerical_engine(order, end):
    line, manifold = plateau(), plateau().center_manifold(order, end)
    derived = derive("manifold", order=order, end=end).at(line)
    ours = coefficients(sp.Matrix.vstack(*derived.values()), order)
    shift = {sp.Symbol("z"): c + (2 * end - 1) * line.v}
    theirs = coefficients(
        [e.subs(shift) for e in [*manifold.graph.values(), *manifold.reduced.values()]], order
    )
    theirs[:3, 0] -= [*line.w, line.v]
    assert_allclose(ours, theirs, atol=1e-9 * abs(theirs).max())


@pytest.mark.parametrize("end", [0, 1])
@pytest.mark.parametrize("order", [2, 4])
def test_the_expansions_err_at_the_next_order(order, end):
    line = plateau()
    rates = derive("expansions", order=order, end=end).at(line)
    predicted = sp.lambdify(sp.symbols("a0 a1 b u0 u1 c"), [*rates["u'"], *rates["z'"]])

    def error(size):
        offset = size * np.array([0.3, -0.5, 0.7, 0.9, 0.4, -0.6])
        theta = line.to_theta(line.to_xi(line.theta(end)) + offset)
        step = -line.problem.gradient(theta)  # the chart is quadratic, so a central difference is exact
        return abs((line.to_xi(theta + step) - line.to_xi(theta - step))[3:] / 2 - predicted(*offset)).max()

    assert np.log2(error(0.02) / error(0.01)) == pytest.approx(order + 1, abs=0.15)


def test_components_are_plain_and_agree_with_the_kernels():
    rng = np.random.default_rng(1)
    u, P, (H, Q), T = rng.normal(size=2), rng.normal(size=2), rng.normal(size=(2, 2, 2)), rng.normal(size=4)
    H, Q, T = H + H.T, Q + Q.T, T[np.indices((2, 2, 2)).sum(axis=0)]
    values = {"c": 0.3, "v_star": 1.2, "R": 2.0, "lam": 0.4, "u0": u[0], "u1": u[1], "P0": P[0], "P1": P[1]}
    for name, array in {"H": H, "Q": Q, "T": T}.items():
        values |= {"_".join([name, *map(str, index)]): array[index] for index in np.ndindex(array.shape)}

    def number(matrix):
        return sp.lambdify(sp.symbols(list(values)), matrix, cse=True)(*values.values())

    reduced = derive("manifold").components(2)
    for key, expected in zip(("u'", "z'"), kernels.reduced_at_1(u, 0.3, 1.2, H, P, Q, 2, T), strict=True):
        assert_allclose(number(reduced[key]).ravel(), expected)
    A = derive("linearization").components(2)["A"]
    assert_allclose(number(A), kernels.linearization(0.4, H, P, Q, 2))
    assert "H_0_1" in sp.ccode(reduced["b"][0].diff(u0))
    assert_allclose(
        np.array(derive("linearization").at(plateau())["A"].subs("lam", 0.4), float),
        plateau().linearization(0.4),
        atol=1e-10,
    )


def test_a_result_in_tensors_differentiates_and_prints():
    result = derive("manifold", order=2)
    (ours,) = (symbol for symbol in result["a"].free_symbols if symbol.name == "c")
    slope = derivations.Derivation("manifold", {"a": result["a"].diff(ours)}, {}, result.functions, "")
    assert sp.simplify(slope.components(1)["a"] - result.components(1)["a"].diff(c)).is_zero_matrix
    assert "Contract" not in sp.latex(derive("manifold")["u'"])


@pytest.mark.parametrize("name", derivations.names())
def test_every_result_is_named_printed_written_out_and_pickled(name):
    result = derive(name)
    copy = pickle.loads(pickle.dumps(result))
    assert all(sp.expand(copy[key]) == sp.expand(result[key]) for key in result)
    text = result.latex()
    assert text.count("{") == text.count("}")
    assert text.count(r"\left") == text.count(r"\right")
    for matrix in result.components(2).values():
        assert not [f for f in matrix.atoms(sp.Function) if "symplateau" in str(type(f).__module__)]


def test_the_legend_has_the_moments_that_occur():
    text = derive("linearization").latex()
    assert [name for name in "HPQRSKTN" if f"\n{name} &= E" in text] == list("HPQR")
    assert r"P^\top" in derive("hessians").latex()
    assert "c = z + v^*" in derive("expansions", end=0).latex()


def test_the_realizable_system_takes_a_plateau_that_fits():
    line = spl.examples.realizable()
    rate = derive("realizable").at(line)["z'"][0].subs({u0: 0.3, c: 0.2})
    moments = (line.P, line.Q, line.R, *map(line.moment, "SKN"))
    assert float(rate) == pytest.approx(kernels.realizable_at_1([0.3], 0.2, line.v, *moments)[1])


def test_moments_are_written_out_for_an_activation_with_a_constant():
    swish = a / (1 + sp.exp(-beta * a))
    result = derive("manifold", activation=swish, loss="squared")
    assert r"\beta" in result.latex()
    moments = {name.name: scalar for name, scalar in result.moments.items()}
    point = {
        symbol: {"s": 0.3, "t": 0.1, "v_star": 2, "beta": 1.5}[symbol.name]
        for symbol in moments["H"].free_symbols
    }
    value, _, second = (swish.diff(a, k).subs({a: 0.3, beta: 1.5}) for k in range(3))
    assert float(moments["H"].subs(point)) == pytest.approx(float((2 * value - 0.1) * 2 * second))

    squared = derive("expansions", order=3, loss="squared")
    assert "M_{000}" in derive("expansions", order=3).latex()
    assert "M_{000}" not in squared.latex()
    assert squared.at(plateau("squared")) == derive("expansions", order=3).at(plateau("squared"))
    with pytest.raises(spl.AssumptionError, match="another activation or loss"):
        squared.at(plateau())


def test_a_constants_name_stays_text():
    odd = sp.Symbol(r"}\input{secret}", real=True)
    assert r"\input" not in derive("moments", activation=sp.tanh(odd * a)).latex()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: derive("manifolds"), "must be one of"),
        (lambda: derive("manifold", order=40), "limit"),
        (lambda: derive("manifold", order=1), "at least 2"),
        (lambda: derive("manifold", end=2), "end"),
        (lambda: derive("linearization", order=3), "no option 'order'"),
        (lambda: derive("manifold", activation="relu"), "kink"),
        (lambda: derive("manifold").components(0), "`p`"),
        (lambda: derive("manifold").components(40), "limit"),
        (lambda: derive("moments", activation=sp.tanh(sp.Symbol("b") * a)), "the name b"),
        (lambda: derive("realizable").at(plateau()), "fits the teacher"),
        (lambda: derive("manifold").at(3), "find_plateau"),
    ],
)
def test_bad_requests_are_named(call, message):
    with pytest.raises(spl.SymplateauError, match=message):
        call()
