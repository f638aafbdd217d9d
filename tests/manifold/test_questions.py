"""The kinds of question that people ask of a reduction, each with an answer from elsewhere."""

import pickle

import numpy as np
import pytest
import sympy as sp
from manifold.systems import R, defect_slope
from scipy.integrate import solve_ivp

from symplateau import AssumptionError, InputError
from symplateau.manifold import center_manifold, invariant_manifold
from symplateau.manifold.jordan import Eigenvalue, chains
from symplateau.manifold.polar import parts
from symplateau.series.domains import FLOATS

x, y, z, u, v, s, mu, a, b, c, d, r, t = sp.symbols("x y z u v s mu a b c d r t")


def cases(manifold):
    return {case.condition: case.stability for case in manifold.stability_cases}


def test_a_stable_manifold_away_from_the_origin():
    found = invariant_manifold([x + sp.exp(-y), -y], [x, y], "stable", order=3, at=[-1, 0], over=[x])
    assert found.coefficients(y) == {(1,): 2, (2,): R(4, 3), (3,): R(10, 9)}
    assert found.stability == "unstable"


@pytest.mark.parametrize("quarter", [R(1, 4), 0.25])
def test_an_unstable_manifold_over_a_combination(quarter):
    field = [v - quarter * (v - u) ** 2, u * (1 + v) + quarter * (u + v) ** 2]
    found = invariant_manifold(field, [u, v], "unstable", order=3, over={s: u + v})
    difference = sp.Poly(found.graph[u] - found.graph[v] + s**2 / 6 - s**3 / 24, s)
    assert max(map(abs, difference.coeffs())) < 1e-15
    assert found.lift([0.01]).sum() == pytest.approx(0.01, abs=1e-17)
    rate = sum(field).subs(found.graph).expand() - found.reduced[s]
    assert max(abs(rate.coeff(s, k)) for k in range(4)) < 1e-15
    assert 0.01 < found.radius(1e-6) < 0.3


LORENZ = [10 * (y - x), 28 * x - y - x * z, x * y - R(8, 3) * z]
MODES = {
    "a saddle's radicals": (LORENZ, "unstable", {}, 1),
    "two stable directions": (LORENZ, "stable", {}, 2),
    "the slowest": (LORENZ, "slow", {}, 1),
    "by a function": (LORENZ, lambda value: value < -10, {}, 1),
    "a cubic's real root": ([y, z + x * y, x - y - z + x**2], "unstable", {}, 1),
    "a cubic's pair": ([y, z + x * y, x - y - z + x**2], "stable", {}, 2),
    "a map": ([y, x + y + x**2], "stable", {"discrete": True}, 1),
    "a parameter": ([y, x + mu * x - x**2 + mu], "stable", {"parameters": [mu]}, 1),
    "center and stable": ([x * y + z**2, -y + x**2, z + y * x], lambda value: value.real <= 0, {}, 2),
    "zero beside a rotation": ([x * y, z + x**2, -y], "slow", {}, 1),
}


@pytest.mark.parametrize("name", MODES)
def test_any_modes_are_invariant_and_the_same_in_floats(name):
    field, modes, options, dimension = MODES[name]
    variables = [x, y, z][: len(field)]
    exact = invariant_manifold(field, variables, modes, 3, **options)
    assert len(exact.over) == dimension
    assert defect_slope(exact, field) > 3.9
    point = np.full(dimension + len(exact.parameters), 0.01)
    for precision in ({"tolerance": 1e-13}, {"digits": 25}):
        floats = invariant_manifold(field, variables, modes, 3, over=exact.over, **options, **precision)
        assert np.allclose(floats.lift(point), exact.lift(point), rtol=1e-11, atol=1e-16)


def test_modes_with_symbols():
    found = invariant_manifold([y, a * x - b * y + x**2], [x, y], "unstable", 2, assume=[a > 0, b > 0])
    assert defect_slope(found, [y, a * x - b * y + x**2], {a: 2, b: 3}) > 2.9
    found = invariant_manifold([-a * x, -b * y + x**2], [x, y], "slow", 2, assume=[b > a, a > 0])
    assert sp.cancel(found.graph[y] - x**2 / (b - 2 * a)) == 0
    with pytest.raises(AssumptionError, match="`assume`"):
        invariant_manifold([-x, a * y], [x, y], "stable")


@pytest.mark.parametrize("one", [1, 1.0])
def test_a_resonance_is_named_if_it_stands_in_the_way(one):
    with pytest.raises(AssumptionError, match=r"order 3 stands in the way: 3·\(-1\) = -3"):
        invariant_manifold([-one * x, -3 * y + x**3], [x, y], "slow")
    with pytest.raises(AssumptionError, match=r"\(0.5\)\^2 = 0.25"):
        invariant_manifold([one * x / 2, y / 4 + x**2], [x, y], "slow", discrete=True)
    found = invariant_manifold([-one * x, -2 * y + x**3, -5 * z + x**2], [x, y, z], "slow", order=3)
    assert (float(found.coefficients(y)[3,]), found.resonances) == (pytest.approx(-1), ("2·(-1) = -2",))


@pytest.mark.parametrize("damping", [R(3, 100), 0.03])
def test_the_slow_mode_of_two_damped_oscillators(damping):
    p, q = sp.Function("p")(t), sp.Function("q")(t)
    equations = [
        sp.Eq(p.diff(t, 2) + 2 * p - q + damping * (2 * p - q).diff(t) + p**3 / 2, 0),
        sp.Eq(q.diff(t, 2) + 2 * q - p + damping * (2 * q - p).diff(t), 0),
    ]
    (rho, decay), (_, frequency) = (
        invariant_manifold(equations, [p, q], "slow", 3).normal_form(scale=p).polar.items()
    )
    assert sp.Poly(decay.evalf(), rho).all_coeffs() == pytest.approx([-0.015, 0])
    assert sp.Poly(frequency.evalf(), rho).all_coeffs() == pytest.approx([0.37504219, 0, 0.99988749])


def test_stability_by_cases():
    found = center_manifold([y, -y + a * x**2 + b * x * y], [x, y], order=3)
    assert found.coefficients(x) == {(2,): a, (3,): -a * (2 * a - b)}
    assert cases(found) == {sp.Ne(a, 0): "unstable", sp.Eq(a, 0): "neutral"}
    found = center_manifold([x * y + a * x**3, -y + x**2 / 2], [x, y])
    assert found.stability_reason.startswith("it is stable if a < -1/2")
    assert center_manifold([x * y + a * x**3, -y + x**2 / 2], [x, y], assume=[a < -1]).stability == "stable"


def test_a_generic_series_says_what_it_assumes():
    found = center_manifold([x * y, a * y + x**2], [x, y], order=3)
    assert (found.reduced, found.assumptions) == ({x: -(x**3) / a}, (sp.Ne(a, 0),))
    assert (found.stability, "assumes that a ≠ 0" in repr(found)) == ("unstable", True)
    assert cases(center_manifold([y, a * x], [x, y])) == {a < 0: "neutral", a > 0: "unstable"}
    field = [(abs(a) - a) * x - x**3, -y + x**2]
    assert center_manifold(field, [x, y], assume=[a > 0]).stability == "stable"
    kinked = cases(center_manifold([(abs(a) - a) * x**2 - x**3], [x]))
    assert [[v for case, v in kinked.items() if case.subs(a, k)] for k in (1, -1)] == [
        ["stable"],
        ["unstable"],
    ]
    assert center_manifold([-t * x**3], [x], assume=[t > 0]).stability == "stable"


def test_generic_constants_in_a_cosmology():
    k, n, g, q = sp.symbols("k n g Q")
    root, rest = sp.sqrt(R(3, 2)), 1 - x**2 - y
    field = [
        root * (4 - 3 * g) / 2 * q * rest - 3 * x + root * y * z + 3 * x**3 + 3 * g * x * rest / 2,
        y * (-sp.sqrt(6) * x * z + 6 * x**2 + 3 * g * rest),
        sp.sqrt(6) * x * (k - z) ** 2 / n,
    ]
    found = center_manifold(field, [x, y, z], 4, at=[k / sp.sqrt(6), 1 - k**2 / 6, k])
    assert found.coefficients(z) == {(2,): k / n, (3,): 1 / n, (4,): 2 * k / (n**2 * (k**2 - 6))}
    assert sp.Ne(k**2 - 6, 0) in found.assumptions


@pytest.mark.parametrize("position", [{s: u}, {}])
def test_a_line_of_equilibria_attracts_in_part(position):
    at, where = position or {s: s}, position.get(s, s)
    found = center_manifold([-r * y * s, r * y * s - a * y], [s, y], at=at, assume=[r > 0, a > 0, where > 0])
    assert (found.graph, found.reduced) == ({y: 0}, {s: 0})
    for value, expected in ((1, "neutral"), (3, "unstable")):
        assert [
            verdict for case, verdict in cases(found).items() if case.subs({a: 2, r: 1, where: value})
        ] == [expected]


def test_true_centers():
    field = [x - 2 * y + mu * x, 3 * x - y - x**2]
    found = center_manifold(field, [x, y], parameters=[mu])
    assert (found.stability, "true center" in found.stability_reason) == ("neutral", True)
    # A reversible quadratic field, in variables that hide its mirror.
    skewed = (sp.Matrix([[1, -2], [0, 1]]) * sp.Matrix([-y + x * y, x + x**2 + 3 * y**2])).subs(x, x + 2 * y)
    assert "Bautin" in center_manifold(skewed, [x, y], order=3).stability_reason
    assert center_manifold([y, -x, -z + x**2], [x, y, z]).stability == "neutral"


def test_a_sign_under_inequalities():
    field = [r * x * (mu + x) * (1 - x) - c * x * y, -mu * d * y + (c - d) * x * y]
    at = {x: d / (c + d), y: r * c / (c + d) ** 2, mu: (c - d) / (c + d)}
    found = center_manifold(field, [x, y], 3, at, [mu], assume=[c > d, d > 0, r > 0])
    assert (found.stability, found.assumptions) == ("stable", ())
    values = {c: 3, d: 1, r: 2}
    numbers = center_manifold(
        [e.subs(values) for e in field], [x, y], 3, {k: e.subs(values) for k, e in at.items()}, [mu]
    )
    assert sp.simplify(found.lyapunov_coefficient.subs(values) - numbers.lyapunov_coefficient) == 0


def test_the_slow_manifold_along_a_whole_curve():
    K, lam, eps = sp.symbols("K lam eps", positive=True)
    field = [-s + (s + K - lam) * c, (s - (s + K) * c) / eps]
    found = invariant_manifold(
        field, [s, c], "slow", 1, at={c: s / (s + K)}, parameters=[eps], assume=[s > 0]
    )
    assert found.graph == {c: s / (s + K) + eps * K * lam * s / (s + K) ** 4}
    assert found.reduced == {s: -lam * s / (s + K)}
    assert found.stability == "undetermined"  # the equilibria of the fast system are not the user's
    about = invariant_manifold(field, [s, c], "slow", 2, at={s: u, c: u / (u + K)}, parameters=[eps])
    assert about.coefficients(c)[0, 1] == K * lam * u / (u + K) ** 4

    field = [e.subs({K: 1, lam: R(1, 2)}) for e in field]
    found = invariant_manifold(field, [s, c], "slow", 3, at={c: s / (s + 1)}, parameters=[eps])
    rates = sp.lambdify([s, c], [e.subs(eps, 0.01) for e in field])
    end = solve_ivp(lambda _, state: rates(*state), (0, 5), [3, 0], "Radau", rtol=1e-11, atol=1e-13).y[:, -1]
    assert found.lift([end[0], 0.01])[1] == pytest.approx(end[1], abs=1e-9)
    assert found.reduced_field([end[0], 0.01])[0] == pytest.approx(rates(*end)[0], abs=1e-7)


def test_equations_as_people_write_them():
    expected = center_manifold([y, -x - x * z, -z + 5 * x**2], [x, y, z], order=3)
    p, q, w = sp.Function("p")(t), sp.Function("q")(t), sp.IndexedBase("w")
    found = center_manifold(
        [sp.Eq(p.diff(t, 2) + p, -p * q), 2 * q.diff(t) + 2 * q - 10 * p**2], [p, q], order=3
    )
    assert found.graph[q] == expected.graph[z].xreplace({x: p, y: p.diff(t)})
    found = center_manifold([w[1], -w[0] - w[0] * w[2], -w[2] + 5 * w[0] ** 2], [w[0], w[1], w[2]], order=3)
    assert found.graph[w[2]] == expected.graph[z].xreplace({x: w[0], y: w[1]})
    assert 0 < found.radius() < 1
    assert center_manifold({p.diff(t): p * q, q.diff(t): -q - p**2}, [p.func, q.func], 3).reduced == {
        p: -(p**3)
    }
    step = sp.Function("p")
    delayed = center_manifold(sp.Eq(step(t + 1), 2 * step(t) * (1 - step(t - 1))), [step(t)], 3, at=[R(1, 2)])
    plain = center_manifold([2 * x * (1 - y), x], [x, y], 3, at=[R(1, 2)] * 2, discrete=True)
    assert (delayed.discrete, delayed.lyapunov_coefficient) == (True, plain.lyapunov_coefficient)


@pytest.mark.parametrize(
    ("right", "message"),
    [
        (lambda p: -p(t - 1), "Delay"),
        (lambda p: -(p(t) ** 3) + sp.cos(t), "Forcing"),
        (lambda p: sp.Function("xi")(t) * p(t), r"xi\(t\).*noise"),
        (lambda p: p(t).diff(t) ** 2, "linear in"),
    ],
)
def test_what_is_out_of_reach_is_refused_by_name(right, message):
    p = sp.Function("p")
    with pytest.raises(InputError, match=message):
        center_manifold(sp.Eq(p(t).diff(t), right(p)), [p(t)])


def test_a_point_that_depends_on_the_parameters():
    field = [(x - sp.sin(mu)) * (mu - y), -y + (x - sp.sin(mu)) ** 2]
    found = center_manifold(field, [x, y], order=3, at={x: sp.sin(mu)}, parameters=[mu])
    assert found.coefficients(x) == {(1, 1): 1, (3, 0): -1}
    assert found.lift([np.sin(0.1), 0.1])[1] == 0
    assert found.reduced[x].subs(x, sp.sin(mu)) == 0


def test_parameters_may_come_with_their_critical_values():
    found = center_manifold([y + (1 - mu) * x * (x**2 + y**2), -x], [x, y], 3, parameters={mu: 2})
    assert (found.at[mu], found.stability, found.lyapunov_coefficient) == (2, "stable", -1)


def test_the_normal_form_of_co_oxidation():
    k, rest = sp.Symbol("k"), 1 - x - y - z
    field = [5 * rest**2 - 2 * x**2 - 10 * x * y, mu * rest - 0.1 * y - 10 * x * y, 0.0675 * (rest - k * z)]
    at = [0.1159087237827751, 0.3154672837916077, 0.2884369951923619, 1.4176276376006465, 0.9713975734853134]
    found = center_manifold(field, [x, y, z], 2, at, [mu, k])
    form = found.normal_form()
    terms = form.coefficients(form.coordinates[1])
    assert [abs(terms[2, 0, 0, 0]), abs(terms[1, 1, 0, 0])] == pytest.approx([0.083784, 2.1363], rel=1e-4)
    assert (terms[2, 0, 0, 0] * terms[1, 1, 0, 0] > 0, found.stability) == (True, "unstable")

    at = [
        0.018022421417629147,
        0.3682379394978018,
        0.4979683053068179,
        0.8913189807743157,
        0.23248735420303482,
    ]
    form = center_manifold(field, [x, y, z], 5, at, [mu, k]).normal_form()
    terms = form.coefficients(form.coordinates[0])
    assert complex(terms[2, 1, 0, 0]) == pytest.approx(-12.456j, rel=1e-4)
    assert parts(terms[3, 2, 0, 0])[0] == pytest.approx(-776.90, rel=1e-4)


def test_the_hopf_point_of_fitzhugh_and_nagumo_from_rounded_numbers():
    field = [10 * (x - x**3 / 3 - y + mu), 0.8 * (-y + 1.25 * x + 1.5)]
    found = center_manifold(field, [x, y], 3, [-0.95916638, 0.30104202, 0.966064], [mu], tolerance=1e-6)
    form = found.normal_form()
    assert complex(form.coefficients(form.coordinates[0])[2, 1, 0]) == pytest.approx(
        2.603 - 20.152j, rel=1e-4
    )
    assert (found.stability, found.lyapunov_coefficient) == ("unstable", pytest.approx(0.8508, abs=1e-4))


@pytest.mark.parametrize("options", [{}, {"tolerance": 1e-13}, {"digits": 30}, {"constant": a}])
def test_results_pickle(options):
    field = [y, -x - options.pop("constant", 1) * x * z, -z + 5 * x**2]
    found = invariant_manifold(field, [x, y, z], lambda value: sp.re(value) == 0, 3, **options)
    copy, form = pickle.loads(pickle.dumps(found)), pickle.loads(pickle.dumps(found.normal_form()))
    assert (copy.graph, repr(copy), copy.residual) == (found.graph, repr(found), found.residual)
    assert pickle.loads(
        pickle.dumps(center_manifold([2 * y + mu * x, -x], [x, y], 2, None, [mu]).normal_form())
    ).polar
    assert (form.polar, form.transformation) == (copy.normal_form().polar, copy.normal_form().transformation)


def test_long_coefficients_are_computed_again_after_pickling(monkeypatch):
    found = center_manifold([y, -x - a * x * z, -z + 5 * x**2], [x, y, z], 3)
    form = found.normal_form(scale=x)
    monkeypatch.setattr("symplateau.manifold.terms.MAX_SHOWN", 0)
    copy, other = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps((found, form)))))
    assert 0 not in form._terms._columns  # pickling did not write it out
    assert (copy.graph, other.transformation) == (found.graph, form.transformation)


@pytest.mark.parametrize("number", [R(1), R(1, 2), 1.5])
def test_expressions_are_as_sympy_would_build_them(number):
    field = [y + mu * x - x * y, -x - number * x * z + y**2, -z + x**2 + x * y]
    found = center_manifold(field, [x, y, z], 4, parameters=[mu])
    form = found.normal_form(scale=x)
    for result, expressions, bases in [
        (found, found.graph | found.reduced, (x, y, mu)),
        (form, form.transformation | form.equations, (*form.coordinates, mu)),
    ]:
        for name, expression in expressions.items():
            terms = [(p, *parts(value)) for p, value in result.coefficients(name).items()]
            assert expression == sp.Add(*(sp.Mul(i * sp.I + k, *map(sp.Pow, bases, p)) for p, k, i in terms))


@pytest.mark.parametrize(("wave", "root"), [(sp.sin(z), np.pi), (sp.cos(z), np.pi / 2)])
def test_the_rounding_of_the_point_is_no_coefficient(wave, root):
    for term in (x, x**2):
        found = center_manifold([wave * term - x**3, wave], [x, z], 3, at=[0, root])
        assert (found.stability, list(found.coefficients(x))) == ("stable", [(3,)])
    assert center_manifold([y, wave * y**3 - x, wave], [x, y, z], 3, [0, 0, root]).lyapunov_coefficient == 0


def test_rounded_floats_beside_symbols_decide_nothing_by_their_rounding():
    root = 2**0.5
    for field, at in [
        ([root * x * y - 2 * x**3 - a**2 * x**5, root * x**2 - y], [0, 0]),
        ([(y**2 - 2) * x**2 - a**2 * x**3, root - y], [0, root]),
        ([y + a * (root * x**3 - 6 / root * x * y**2), -x], [0, 0]),
    ]:
        assert "only rounding" in center_manifold(field, [x, y], at=at).stability_reason
    assert center_manifold([root * x * y - (2 + a**2) * x**3, x**2 - y], [x, y]).stability == "stable"


def test_conditions_with_rounded_floats():
    found = center_manifold([(a + 2**0.5) * x**3], [x], 3)
    assert "stable if a < -1.414213562373" in found.stability_reason
    field = [x**3 * (sp.log(a * 2**0.5) * 3**0.5 + sp.sqrt(a - 1))]
    assert center_manifold(field, [x], 3, assume=[a > 2]).stability != "stable"


def test_a_pair_of_unknown_kind_does_not_settle_the_stable_modes():
    field = [y, a * x + z**2, -z]
    with pytest.raises(AssumptionError, match="Cannot decide whether a < 0"):
        invariant_manifold(field, [x, y, z], "stable", 1)
    assert len(invariant_manifold(field, [x, y, z], "stable", 1, assume=[a > 0]).over) == 2


def test_a_jordan_chain_with_few_correct_digits():
    matrix, zero = np.array([[1, -1], [1, -0.9999]]), Eigenvalue(0.0, 0j, 2, False)
    (chain,) = chains(matrix, zero, FLOATS, np.full((2, 2), 1e-4), 1e-13)
    assert matrix @ chain == pytest.approx(chain @ np.eye(2, k=1), abs=1e-3)


def test_a_linear_jordan_chain_is_unstable():
    assert center_manifold([y, 0], [x, y]).stability == "unstable"
    assert center_manifold([y - x, -y], [x, y], discrete=True).stability == "unstable"


@pytest.mark.parametrize("height", [0, 1e-17])
def test_projection_where_a_variable_is_only_rounding(height):
    plane, rounding = [x * y - 2 * x**3, x**2 - y], sp.sin(x + y) ** 2 + sp.cos(x + y) ** 2 - 1
    found = center_manifold([*plane, rounding - 2 * z], [x, y, z]).project([0.05, 0.01, height])
    assert found == pytest.approx([*center_manifold(plane, [x, y]).project([0.05, 0.01]), 0], abs=1e-7)


def test_the_full_field_is_in_the_users_time():
    found = center_manifold([y, (x**2 - y) / mu], [x, y], 2, parameters=[mu])
    assert found.full_field([1, 3, 0.5]).tolist() == [3, -4, 0]


def test_an_equilibrium_in_nested_radicals():
    root = next(value for value in sp.solve(x**3 + x - 1) if value.is_real)
    field = [(x**3 + x - 1) * y + y - x * z, -(x**3) - x + 1 + y**2, -x * z + y**2]
    found = center_manifold(field, [x, y, z], 3, at=[root, 0, 0])
    expected = center_manifold(field, [x, y, z], 3, at=[sp.CRootOf(x**3 + x - 1, 0), 0, 0])
    assert float(found.lyapunov_coefficient) == pytest.approx(float(expected.lyapunov_coefficient), rel=1e-13)


def test_an_equilibrium_that_solve_writes_with_i():
    root = sp.solve(x**3 - 3 * x + 1)[0]
    found = center_manifold([(x**3 - 3 * x + 1) ** 2 + y, -y], [x, y], 2, at=[root, 0])
    assert float(found.coefficients(x)[2,]) == pytest.approx(abs(complex(3 * root**2 - 3)) ** 2)


def test_a_long_result_prints_briefly():
    names, rates = sp.symbols("w:7"), sp.symbols("k1:7", positive=True)
    field = [
        sum(names[1:]) * names[0],
        *(-k * w + (names[0] + sum(names[1:])) ** 2 for k, w in zip(rates, names[1:], strict=True)),
    ]
    assert len(repr(center_manifold(field, names, order=6))) < 200


def test_a_long_fraction_in_an_exponent_is_no_polynomial_of_that_degree():
    growth = 1.0 - sp.exp(1e-6 * (1.3 - mu)) + 1e-6 * (mu - 1.3) * (x**2 + y**2 - 1)
    found = center_manifold([growth * x - y, growth * y + x], [x, y], 3, parameters={mu: 1.30000000002})
    assert found.stability != "stable"
    rate = sp.exp(R(10**12 + 1, 10**12))
    assert (
        center_manifold([x * y, -rate * y + (a - rate) * x**2], [x, y], 3).stability_reason.count("stable")
        == 2
    )
