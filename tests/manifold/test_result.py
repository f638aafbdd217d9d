import numpy as np
import pytest
import sympy as sp
from scipy.integrate import solve_ivp

from symplateau import (
    AssumptionError,
    ConvergenceError,
    InputError,
    LimitError,
    NonFiniteError,
    center_manifold,
)
from symplateau.manifold.terms import Polynomials

x, y, z, mu, a = sp.symbols("x y z mu a")
SIMPLE = [x * y, -y - x**2]


def test_kernels_are_batched_and_match_the_expressions():
    cm = center_manifold([mu * (x - 1) + (x - 1) * y, -y - (x - 1) ** 2], [x, y], at=[1, 0], parameters=[mu])
    points = np.random.default_rng(0).uniform(-0.1, 0.1, (4, 3, 2)) + np.array([1, 0])
    height, rate = sp.lambdify([x, mu], [cm.graph[y], cm.reduced[x]])(points[..., 0], points[..., 1])
    assert np.allclose(cm.lift(points), np.stack([points[..., 0], height, points[..., 1]], -1), atol=1e-15)
    assert np.allclose(cm.reduced_field(points), np.stack([rate, 0 * rate], -1), atol=1e-15)
    assert cm.lift([1, 0]).tolist() == [1, 0, 0]


@pytest.mark.parametrize("tolerance", [1e-4, 1e-10])
@pytest.mark.parametrize("height", [sp.sin(x) ** 2, x**2 / (1 - x), x**2 + 1000 * x**12])
def test_the_radius_is_where_the_true_error_reaches_the_tolerance(height, tolerance):
    cm = center_manifold([-(x**3), -(x**3) * height.diff(x) - 2 * (y - height)], [x, y], order=4)
    radius = cm.radius(tolerance)
    error = max(abs(float((cm.graph[y] - height).subs(x, side * radius))) for side in (-1, 1))
    assert 0.2 * tolerance < error < tolerance


def test_the_radius_stops_at_a_kink_and_is_infinite_for_an_exact_graph():
    assert center_manifold([0, -y + sp.Max(0, x - 0.5)], [x, y]).radius() == pytest.approx(0.5, rel=0.01)
    assert center_manifold([0, -y + x**2], [x, y]).radius() == np.inf


def test_the_projection_follows_a_curved_fibre():
    cm = center_manifold([y**2, -y], [x, y])  # x + y²/2 is conserved
    assert np.allclose(cm.project([[0.1, 0.3], [0, -0.5]]), [[0.145, 0], [0.125, 0]], atol=1e-10)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_the_projection_does_not_depend_on_units(unit):
    cm = center_manifold([(y / unit) ** 2 / unit, -y], [x, y])
    assert cm.project([0.1 / unit, 0.3 * unit])[0] * unit == pytest.approx(0.145, rel=1e-9)


@pytest.mark.parametrize("rate", [1, 10**6])
def test_a_projected_flow_shadows_the_true_one(rate):
    field = [y + x * z + z, -x - z**2, -z + x**2 + mu, -rate * a + x * z]
    cm = center_manifold(field, [x, y, z, a], order=7, parameters=[mu])
    rates = sp.lambdify([x, y, z, a, mu], [*field, 0])
    start = np.array([0.02, -0.01, 0.03, 0.01, 0.001])
    ends = [
        solve_ivp(lambda _, s: rates(*s), (0, 20), state, "LSODA", rtol=1e-11, atol=1e-14).y[:, -1]
        for state in (start, cm.project(start), cm.lift(start[[0, 1, 4]]))
    ]
    assert np.linalg.norm(ends[1] - ends[0]) < 1e-7 < 1e-2 < np.linalg.norm(ends[2] - ends[0])


def test_a_projected_map_shadows_the_true_one():
    field = [-x + y + x * y, y / 2 + x**2]
    cm, step = center_manifold(field, [x, y], order=8, discrete=True), sp.lambdify([x, y], field)
    true = [0.02, 0.03]
    shadow = cm.project(true)
    for _ in range(40):
        true, shadow = step(*true), step(*shadow)
    assert np.allclose(true, shadow, rtol=0, atol=1e-8)


def test_a_projection_that_does_not_exist_is_refused():
    with pytest.raises(AssumptionError, match="does not attract"):
        center_manifold([x * y, y - x**2], [x, y]).project([0.1, 0.1])
    with pytest.raises(ConvergenceError, match="too far"):
        center_manifold([-(x**3), -y + y**2 + x**2], [x, y]).project([0.1, 3])
    with pytest.raises(ConvergenceError, match="too far"):
        center_manifold([x**2, -y + x], [x, y]).project([2, 0])


@pytest.mark.parametrize(
    ("field", "order", "diverges"),
    [
        ([x**2, x - y], 6, True),
        ([x**2, x - 1.0 * y], 30, True),
        (SIMPLE, 8, True),
        ([0, x - y + y**2], 5, False),
        ([0, x - y + y**2], 30, False),
        ([0, sp.exp(9 * x) - 1 - y], 12, False),
        ([0, 1 / (1 - 50 * x) - 1 - y], 12, False),
        ([0, sp.tan(x) - 1.0 * y], 15, False),
    ],
)
def test_divergence_is_reported(field, order, diverges):
    cm = center_manifold(field, [x, y], order=order)
    assert cm.appears_divergent == diverges == ("diverge" in repr(cm)) == ("diverge" in cm._repr_latex_())


def test_display():
    cm = center_manifold(SIMPLE, [x, y], order=4)
    assert cm.latex().splitlines()[1:3] == [r"y &= - x^{2} - 2 x^{4} + O(5) \\", r"\dot{x} &= - x^{3} + O(5)"]
    assert repr(cm).splitlines()[1:3] == ["  y = -x**2 - 2*x**4", "  x' = -x**3"]
    assert r"x &\mapsto x + O(6)" in center_manifold([x, y / 2], [x, y], discrete=True).latex()


@pytest.mark.parametrize(
    ("field", "options", "error", "message"),
    [
        ([1 + x, -y], {}, AssumptionError, "not an equilibrium"),
        ([1e-9 + x**2, -y], {}, AssumptionError, "not an equilibrium"),
        ([a + x**2, -y], {}, AssumptionError, "not an equilibrium"),
        ([x**2, -y], {"at": [1e-3, 0]}, AssumptionError, "not an equilibrium"),
        ([x, y / 2], {"at": [0, 1], "discrete": True}, AssumptionError, "fixed point"),
        ([x, -y], {}, AssumptionError, "no center directions"),
        ([0.5 * x, mu - y], {"parameters": [mu]}, AssumptionError, "no center directions"),
        ([x * abs(x), -y], {}, AssumptionError, "kink"),
        ([sp.Max(0, x) ** 2, -y], {}, AssumptionError, "kink"),
        ([sp.Piecewise((x**2, x > 0), (0, True)), -y], {}, AssumptionError, "kink"),
        ([x * sp.sqrt(x**2 + y**2), -y], {}, AssumptionError, "kink"),
        ([y * abs(x - 0.3), -y], {"at": [0.1 + 0.2, 0]}, AssumptionError, "kink"),
        ([y / x, -y], {}, AssumptionError, "divides by zero"),
        ([y * sp.log(x), -y], {}, AssumptionError, "infinite"),
        ([y * sp.sqrt(x - 1), -y], {}, AssumptionError, "not a real"),
        ([y * abs(x - a), -y], {}, AssumptionError, "which branch"),
        (SIMPLE, {"over": [y]}, AssumptionError, r"not a graph over y.*over=\[x\]"),
        ([x * y, -0.3 * y], {"over": y}, AssumptionError, "not a graph over y"),
        (SIMPLE, {"over": [x, y]}, AssumptionError, "dimension 1"),
        ([y, -x + a * y], {}, AssumptionError, r"no center directions.*Ne\(a, 0\)"),
        ([(abs(a) - a) * x - x**3, -y], {}, AssumptionError, "depends on the symbols"),
        ([(sp.sqrt(a**2) - a) * x - x**3, -y], {}, AssumptionError, "depends on the symbols"),
        ([(sp.asin(sp.sin(a)) - a) * x - x**3, -y], {}, AssumptionError, "depends on the symbols"),
        ([sp.floor(a**2 / 10**12) * x - x**3, -y], {}, AssumptionError, "Cannot decide"),
        (
            [(sp.sin(1) ** 2 + sp.cos(1) ** 2 - 1 + sp.exp(-2000)) * x - x**3, -y],
            {},
            AssumptionError,
            "Cannot decide",
        ),
        ([sp.sin(sp.Symbol("t")) ** 2 * x * y, -y - x**2], {}, InputError, r"sin\(t\).*Q.real\(t\)"),
        ([x + sp.cos(sp.Symbol("n")) * x**3, y / 2], {"discrete": True}, InputError, "Forcing"),
        (SIMPLE, {"parameters": {mu: 1}, "at": {mu: 2}}, InputError, "puts mu at 1"),
        (SIMPLE, {"assume": [sp.Eq(a, 1)]}, InputError, "inequalities"),
        (SIMPLE, {"assume": [a > 1, a < 0]}, InputError, "contradicts"),
        (SIMPLE, {"over": [y + x**2]}, AssumptionError, "not a graph"),
        (SIMPLE, {"order": 10**6}, LimitError, "order"),
        ([y, -x + mu * x * y], {"order": 150, "parameters": [mu]}, LimitError, "order 150"),
        ([1e3 * x**2, x - y], {"order": 100}, LimitError, "not finite"),
        (SIMPLE, {"order": 0}, InputError, "order"),
        (["x*y", "-y"], {}, InputError, "never evaluated"),
        ([x * sp.Function("g")(y), -y], {}, InputError, "undefined function"),
        ([x], {}, InputError, "1 entries for 2"),
        ([sp.I * x, -y], {}, InputError, "real"),
        ([x**2, -y + sp.nan], {}, NonFiniteError, "finite"),
        (SIMPLE, {"at": [np.inf, 0]}, NonFiniteError, "finite"),
        (SIMPLE, {"at": [0]}, InputError, "`at`"),
        (SIMPLE, {"at": {z: 0}}, InputError, "`at`"),
        (SIMPLE, {"over": [z]}, InputError, "`over`"),
        (SIMPLE, {"parameters": [x]}, InputError, "both"),
        ([x * y, -y + sp.Symbol("x", real=True) * x**2], {}, InputError, "second symbol"),
        ([a * x * y, -y], {"digits": 30}, InputError, "no value"),
    ],
)
def test_errors_name_their_cause(field, options, error, message):
    with pytest.raises(error, match=message):
        center_manifold(field, [x, y], **options)


def test_numerical_methods_check_their_input():
    with pytest.raises(InputError, match="need numbers"):
        center_manifold([x * y, -y + a * x**2], [x, y]).lift([0.1])
    with pytest.raises(InputError, match="shape"):
        center_manifold(SIMPLE, [x, y]).lift([0.1, 0.2])


@pytest.mark.parametrize("one", [1, 1.0])
def test_expressions_are_what_sympy_would_build(one):
    rng, choices = (
        np.random.default_rng(0),
        [1, -1, 2, -7, *(sp.Rational(p, q) for p, q in ((1, 2), (-1, 2), (5, 3), (5, 2)))],
    )
    for names in ([x], [y, x], [z, mu, x], [x - one, y], [z + 3 * one, mu - one / 2, x]):
        for constant in (sp.S.Zero, sp.S(3) * one):
            column = {
                tuple(rng.integers(0, 4, len(names)).tolist()): sp.S(choices[rng.integers(8)]) * one
                for _ in range(40)
            }
            column.pop((0,) * len(names), None)
            expected = constant + sum(c * sp.prod(map(pow, names, k)) for k, c in column.items())
            assert Polynomials(names).expression(column, constant) == expected


@pytest.mark.parametrize("rate", [2, 10**5])
def test_a_batch_is_projected_as_its_points_are(rate):
    cm = center_manifold([y + x * z, -x + a, -z + x**2, -rate * a + x * z], [x, y, z, a])
    states = np.random.default_rng(0).normal(size=(30, 4)) * np.logspace(-4, -1.5, 30)[:, None]
    assert np.allclose(
        cm.project(states)[[3, 29]], [cm.project(states[3]), cm.project(states[29])], rtol=1e-5, atol=1e-12
    )


def test_names_are_safe_in_latex():
    u, v, w = sp.symbols(r"λ_1 rate_of%x&y \alpha_{1}")
    text = center_manifold([u * v, -v - u**2, -w + sp.Symbol("Ωk#") * u**2], [u, v, w], order=2).latex()
    assert text.isascii()
    assert all(part in text for part in (r"{\lambda}_{1}", r"of\%x\&y", r"\alpha_{1}", r"{\Omega}k\#"))


@pytest.mark.parametrize(
    ("field", "start", "gain"),
    [([y**2, -y - y**3], 30, np.log(901) / 2), ([sp.Max(0, y - 0.2), -y], 1, 0.8 - 0.2 * np.log(5))],
)
def test_the_projection_keeps_its_digits_far_away_and_across_a_kink(field, start, gain):
    assert center_manifold(field, [x, y]).project([0.1, start])[0] == pytest.approx(0.1 + gain, rel=1e-10)


@pytest.mark.parametrize("count", [1, 20, 9_001])
def test_any_number_of_points_is_lifted_as_the_graph_says(count):
    cm = center_manifold([y, -z + x**2 - y * mu, x * z - x], [x, z, y], order=5, parameters=[mu])
    points = np.random.default_rng(count).normal(size=(count, 3))
    expected = sp.lambdify([x, y, mu], [x, cm.graph[z], y, mu])(*points.T)
    assert np.allclose(cm.lift(points).T, expected, rtol=1e-10, atol=1e-10)
