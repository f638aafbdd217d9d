import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from manifold.systems import R, defect_slope, hidden_manifold, on_manifold

from symplateau import center_manifold

x, y, z, w, mu = sp.symbols("x y z w mu")
a, b, s = sp.symbols("a b s", positive=True)
angle = sp.Symbol("angle", real=True)
VALUES = {a: R(7, 5), b: R(8, 3), s: 10, angle: R(9, 10)}
LORENZ = [s * (y - x), (1 + mu) * x - y - x * z, x * y - b * z]
ROOT2 = sp.sqrt(2)


def same(found, expected):
    return found.keys() == expected.keys() and all(sp.cancel(found[k] - expected[k]) == 0 for k in found)


def test_a_textbook_example():
    cm = center_manifold([x * y, -y - x**2], [x, y], order=6)
    assert cm.graph == {y: -(x**2) - 2 * x**4 - 12 * x**6}
    assert cm.reduced == {x: -(x**3) - 2 * x**5}
    assert cm.residual == {y: 112 * x**8}
    assert cm.coefficients(y) == {(2,): -1, (4,): -2, (6,): -12}


def test_eulers_series_has_factorials():
    cm = center_manifold([-y + x, x**2], [y, x], order=25)
    assert cm.over == (x,)  # y is listed first, but only follows x
    assert cm.coefficients(y) == {(k + 1,): (-1) ** k * sp.factorial(k) for k in range(25)}


def test_lorenz_at_its_pitchfork():
    cm = center_manifold(LORENZ, [x, y, z], order=3, parameters=[mu])
    assert same(cm.reduced, {x: s * x * (mu - x**2 / b - s * mu**2 / (s + 1) ** 2) / (s + 1)})


def test_a_flip():
    cm = center_manifold([-x + y * z, -y / 2 + x**2, z / 2 - x * y], [x, y, z], discrete=True)
    assert cm.graph == {y: 2 * x**2 / 3, z: 4 * x**3 / 9}
    assert cm.reduced == {x: -x + 8 * x**5 / 27}


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 10**6), st.booleans())
def test_a_manifold_is_found_behind_a_change_of_variables(seed, discrete):
    field, variables, point, relations = hidden_manifold(seed, discrete)
    cm = center_manifold(field, variables, order=3, at=point, discrete=discrete)
    assert len(cm.graph) == len(relations)
    assert all(on_manifold(relation, cm) == 0 for relation in relations)
    assert all(on_manifold(field[variables.index(v)] - rate, cm) == 0 for v, rate in cm.reduced.items())


def turn(t):
    return [sp.cos(t) * x - sp.sin(t) * y + x * z, sp.sin(t) * x + sp.cos(t) * y, z / 2 + x**2]


HOPF_POINT = [sp.sqrt(R(8, 3) * R(451, 19))] * 2 + [R(451, 19)]
CASES = {
    "functions": ([sp.sin(x) * sp.tanh(y), -y / (1 + x) + sp.exp(x) - 1 - sp.log(1 + x)], 1, {}),
    "special functions": (
        [x * sp.erf(y), -y + sp.besselj(2, x) + sp.atan(x) * sp.sinc(x) + sp.asin(x * y)],
        1,
        {},
    ),
    "powers": ([(2 + x) ** y - 1, -y + sp.sqrt(4 + x**2) - 2 + (1 + x) ** a * x**2], 1, {}),
    "pi": ([y * sp.sin(x), -sp.pi * y + 1 + sp.cos(x)], 1, {"at": [sp.pi, 0]}),
    "e": ([(x - 1) * y, -y + sp.exp(x) - sp.E * x], 1, {"at": {x: 1}}),
    "sin 1": ([y * (sp.sin(x) - sp.sin(1)), -y * sp.cos(x) + (x - 1) ** 2], 1, {"at": [1, 0]}),
    "a zero that needs √2² = 2": ([-ROOT2 * x + y + x * y, 2 * x - ROOT2 * y + sp.sqrt(3) * x**2], 1, {}),
    "a cube root": ([y, -sp.cbrt(2) * x + x * z, -a * z + x**2], 2, {}),
    "a zero that needs sin² + cos² = 1": (
        [(sp.sin(a) ** 2 + sp.cos(a) ** 2 - 1) * x + x * y, x**2 - y],
        1,
        {},
    ),
    "symbolic frequency": ([angle * y + x * z, -angle * x, -a * z + x**2], 2, {}),
    "symbolic focus": ([x * y, z + x**2, -a * y - b * z], 1, {}),
    "symbolic equilibrium": ([(x - sp.sqrt(a)) * y, -x * y + (x**2 - a) ** 2], 1, {"at": [sp.sqrt(a), 0]}),
    "λ⁴ = 2": ([y, z + x**2, w, 2 * x + y * z], 2, {"order": 2}),
    "λ⁴ = a": ([y, z + x**2, w, a * x + y * z], 2, {"order": 2}),
    "λ⁴ + 3λ² + 1 = 0": ([y, z + x**2, w, -x - 3 * z], 4, {"order": 2}),
    "a Salem map": ([y, z + x**2, w, -x + y + z + w], 2, {"order": 2, "discrete": True}),
    "rotation by 1": (turn(1), 2, {"discrete": True, "order": 3}),
    "rotation by a fifth": (turn(2 * sp.pi / 5), 2, {"discrete": True, "order": 3}),
    "rotation by a symbol": (turn(angle), 2, {"discrete": True, "order": 3}),
    "saddle-node": ([mu + x**2 + y, -y + mu + x * y], 1, {"parameters": [mu]}),
    "Hénon's flip": (
        [1 - mu * x**2 + y, 3 * x / 10],
        1,
        {"parameters": mu, "at": [R(20, 21), R(2, 7), R(147, 400)], "discrete": True},
    ),
    "a sampled decay": ([x + x * y, y * sp.exp(-a) + x * sp.LambertW(x)], 1, {"discrete": True}),
    "many radicals": ([y + sp.cbrt(3) * x * z, -ROOT2 * x, -sp.sqrt(5) * z + sp.root(7, 5) * x**2], 2, {}),
    "Lorenz": (LORENZ, 1, {"parameters": [mu], "over": [y]}),
    "Lorenz at its Hopf point": (
        [e.subs(VALUES) for e in LORENZ],
        2,
        {"parameters": [mu], "at": [*HOPF_POINT, R(451, 19)], "order": 3},
    ),
    "kinks elsewhere": (
        [x * y * sp.Abs(x - 1), -y * sp.Max(1, 2 + x, y) + sp.Piecewise((x**2, x < 1), (0, True))],
        1,
        {},
    ),
    "angles and steps": ([x * sp.atan2(y, 1 + x), -y * sp.floor(x + R(3, 2)) + x**2 * sp.sign(y - 1)], 1, {}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_result_is_invariant_to_its_order(name):
    field, dimension, options = CASES[name]
    cm = center_manifold(field, [x, y, z, w][: len(field)], **{"order": 4, **options})
    assert len(cm.over) == dimension
    assert defect_slope(cm, field, VALUES) > cm.order + 0.9


def test_the_invariance_check_sees_a_flipped_sign():
    field = [x * y, -y - x**2]
    cm = center_manifold(field, [x, y], order=4)
    cm.graph[y] += 4 * x**4
    assert defect_slope(cm, field) == pytest.approx(4, abs=0.01)


def test_the_residual_is_what_sympy_finds():
    field = [y + x * y, -y + a * sp.sin(x) ** 2]
    cm = center_manifold(field, [x, y], order=3)
    f, g = (e.subs(cm.graph) for e in field)
    assert sp.expand(cm.residual[y] - (cm.graph[y].diff(x) * f - g).series(x, 0, 6).removeO()) == 0


def test_a_system_that_is_all_center_gives_its_taylor_polynomial():
    cm = center_manifold({y: -sp.sin(x), x: y}, [x, y], order=3)
    assert (cm.graph, cm.reduced) == ({}, {x: y, y: x**3 / 6 - x})


def test_symbols_may_have_any_name():
    p, q, c = sp.Symbol("lambda"), sp.Symbol("x y"), sp.Symbol("__import__('os')", positive=True)
    assert center_manifold([p * q, -c * q + p**2], [p, q], order=3).reduced == {p: p**3 / c}
    cm = center_manifold([p * q, -q + p**2], [p, q], order=3)
    assert 0 < cm.radius() < 1
