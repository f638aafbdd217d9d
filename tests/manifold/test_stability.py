import numpy as np
import pytest
import sympy as sp
from manifold.systems import R
from scipy.integrate import solve_ivp

from symplateau import center_manifold

x, y, z, mu, free = sp.symbols("x y z mu free")
a = sp.Symbol("a", positive=True)
nonzero = sp.Symbol("k", real=True, nonzero=True)
r2 = x**2 + y**2


def turned(growth, cos=R(3, 5), sin=R(4, 5)):  # noqa: B008
    return [growth * (cos * x - sin * y), growth * (sin * x + cos * y), z / 2 + r2]


def descent(potential):
    return [-potential.diff(v) for v in (x, y, z) if potential.has(v)]


@pytest.mark.parametrize(
    ("field", "options", "verdict"),
    [
        ([x * y, -y - x**2], {}, "stable"),
        ([x * y, -y + a * x**2], {}, "unstable"),
        ([x * y, y + x**2], {}, "unstable"),
        ([-y, -y + x**2], {}, "unstable"),
        ([x * y, -y + free * x**2], {}, "undetermined"),
        ([free * x**2 - x**3, -y], {}, "undetermined"),
        ([nonzero * x**2 - x**3, -y], {}, "unstable"),
        ([-(x**3), nonzero * y], {}, "undetermined"),
        ([x * y**3, -y - x**2], {"order": 6}, "undetermined"),
        ([x * y**3, -y - x**2], {"order": 7}, "stable"),
        ([mu * x - x**3, -y], {"parameters": [mu]}, "stable"),
        ([(sp.pi - R(22, 7)) * x**3, -y], {}, "stable"),
        ([y, x**2, -z], {}, "unstable"),
        ([y, -sp.sin(x), -z], {}, "neutral"),
        ([y, -(x**3) - x**2 * y], {}, "stable"),
        ([y, -(x**3) + x**2 * y], {}, "unstable"),
        ([y, -(x**3) + x * y], {}, "undetermined"),
        ([-x * z, -y * z, -z + r2], {}, "stable"),
        ([x * z, y * z, -z + r2], {}, "unstable"),
        ([-(x**3), -(y**5)], {}, "stable"),
        ([-(x**3), -(y**5)], {"order": 4}, "undetermined"),
        ([-(x**3) + 30 * x * y**2, -(y**3) - x**2 * y], {}, "stable"),
        ([-(x**3) + 2 * x * y**2, -(y**3) + 2 * x**2 * y], {}, "unstable"),
        ([-(y**3) + x**3 / 9, x**3 - y**3 / 5], {}, "stable"),
        ([-(y**3) + x**3 / 5, x**3 - y**3 / 9], {}, "unstable"),
        ([x * y, x**2], {}, "unstable"),
        ([-(x**3) + 30 * x * y**2, -(y**3) - x**2 * y, -(z**3) + x * y * z], {"order": 3}, "stable"),
        ([y + x * z, -x + y * z, z**2 - r2], {}, "unstable"),
        ([y - x * r2, -x - y * r2, -(z**3) + z * r2], {"order": 3}, "stable"),
        ([x - x * r2, y - y * r2], {"discrete": True}, "stable"),
        (descent(x**4 + y**6 + x**2 * y**3), {}, "stable"),
        (descent(x**4 + y**6 + 3 * x**2 * y**3), {}, "unstable"),
        (descent((z - x * y) ** 2 + x**4 - x**2 * y**2 + y**4), {}, "stable"),
        (descent((z - x * y) ** 2 + x**4 - y**6), {}, "unstable"),
        (descent((z - sp.sin(x * y)) ** 2), {}, "neutral"),
        ([y * x, -y], {}, "neutral"),
        ([y - sp.sin(x), 3 * (sp.sin(x) - y)], {}, "neutral"),
        ([y - x**2 + x**9, x**2 - y], {}, "undetermined"),
        ([x * (1 - y), y * (x - 1)], {"at": [1, 1]}, "neutral"),
        ([y, -x + x**2 * y**2 + y**2], {}, "neutral"),
        ([y, -(x**3)], {}, "neutral"),
        ([-x / (1 + x), y / 2 + x], {"discrete": True}, "neutral"),
        ([y, -x, 0], {}, "neutral"),
        ([y, nonzero * x**2 + free * x * y], {}, "unstable"),
        ([y, -x + y**9], {}, "undetermined"),
        ([y + x * z, -x + y * z, -z - r2], {"order": 2}, "undetermined"),
        ([y + x * z, -x + y * z, -z - r2], {"order": 3}, "stable"),
        ([y + x * z**2, -x + y * z**2, -z - r2], {"order": 4}, "undetermined"),
        ([y + x * z**2, -x + y * z**2, -z - r2], {"order": 5}, "unstable"),
        ([x - x**3, y / 2], {"discrete": True}, "stable"),
        ([x - x**3, -2 * y], {"discrete": True}, "unstable"),
        ([-x - x**3 / 2 + x**2, y / 2], {"discrete": True}, "stable"),
        ([-x - 2 * x**3 + x**2, y / 2], {"discrete": True}, "unstable"),
        (turned(1 - z), {"discrete": True}, "stable"),
        (turned(1 + z), {"discrete": True}, "unstable"),
        (turned(1 - z, 0, 1), {"discrete": True}, "undetermined"),
    ],
)
def test_verdicts(field, options, verdict):
    variables = [x, y, z][: len(field)]
    assert center_manifold(field, variables, **options).stability == verdict
    if not sp.Tuple(*field).free_symbols - {x, y, z, mu}:
        assert center_manifold(field, variables, tolerance=1e-13, **options).stability == verdict


def test_the_lyapunov_coefficient_does_not_depend_on_the_chart():
    # With q = (1, i, 0) the normal form is s' = i s + (1 + 11i/2) s|s|²; a unit q halves the cubic term.
    assert center_manifold([y, -x - x * z, -z + 5 * x**2], [x, y, z]).lyapunov_coefficient == R(1, 2)
    field = [y + x * z, -3 * x + y**2, -z + 2 * x + x * y]
    values = {
        center_manifold(field, [x, y, z], over=o).lyapunov_coefficient for o in ([x, y], [z, x], [y, z])
    }
    assert len(values) == 1


def test_the_lyapunov_coefficient_of_a_map():
    # |x|² = 2|s|², z = 2|x|², and each step multiplies s by 1 - z.
    assert center_manifold(turned(1 - z), [x, y, z], discrete=True).lyapunov_coefficient == -4


def test_the_lyapunov_coefficient_predicts_the_true_decay():
    field = [y + x * z, -3 * x + y**2 + x**2, -z + 2 * x + x * y]
    cm = center_manifold(field, [x, y, z])
    rates = sp.lambdify([x, y, z], field)
    start = cm.lift([0.002, 0.0])
    eigenvalues, vectors = np.linalg.eig(np.array([[0, 1, 0], [-3, 0, 0], [2, 0, -1.0]]))
    k, time = eigenvalues.imag.argmax(), 20 * np.pi / np.sqrt(3)
    end = solve_ivp(lambda _, s: rates(*s), (0, time), start, "DOP853", rtol=1e-11, atol=1e-15).y[:, -1]
    before, after = (abs(np.linalg.solve(vectors, state)[k]) ** 2 for state in (start, end))
    measured = (1 / before - 1 / after) / (2 * np.sqrt(3) * time)
    assert measured == pytest.approx(float(cm.lyapunov_coefficient), rel=0.02)


def test_the_hopf_point_of_lorenz_is_subcritical_in_floats():
    rho = 470 / 19
    side = np.sqrt(8 / 3 * (rho - 1))
    field = [10 * (y - x), rho * x - y - x * z, x * y - 8 / 3 * z]
    assert center_manifold(field, [x, y, z], order=3, at=[side, side, rho - 1]).stability == "unstable"


def test_squares_of_sines_and_roots_are_cleared_from_results():
    cm = center_manifold(turned(1 - z, sp.cos(1), sp.sin(1)), [x, y, z], order=3, discrete=True)
    assert cm.lyapunov_coefficient == -4  # z = 2 r² = 4 |s|²
    root = sp.sqrt(a + 1)
    cm = center_manifold([root * x * y, -(a + 1) * y - root * x**2], [x, y], order=3)
    assert cm.reduced == {x: -(x**3)}


@pytest.mark.parametrize("size", [2, 3])
def test_verdicts_on_cubic_fields_agree_with_their_orbits(size):
    rng, variables, seen = np.random.default_rng(size), [x, y, z][:size], set()
    cubics = sorted(sp.itermonomials(variables, 3, 3), key=str)
    for _ in range(8):
        extras = (
            sum(int(rng.integers(-2, 3)) * cubics[k] for k in rng.integers(len(cubics), size=2))
            for _ in variables
        )
        field = [-int(rng.integers(1, 3)) * v**3 + extra for v, extra in zip(variables, extras, strict=True)]
        verdict, rates = center_manifold(field, variables, order=3).stability, sp.lambdify(variables, field)

        def on_the_sphere(_, state, rates=rates):  # the direction, and the logarithm of the distance
            rate, direction = np.array(rates(*state[:-1])), state[:-1]
            growth = rate @ direction / (direction @ direction)
            return [*(rate - growth * direction), growth]

        if verdict != "undetermined":
            starts = [[*v / np.linalg.norm(v), 0] for v in rng.normal(size=(6, size))]
            assert (max(solve_ivp(on_the_sphere, (0, 40), s).y[-1, -1] for s in starts) > 0) == (
                verdict == "unstable"
            )
            seen.add(verdict)
    assert seen == {"stable", "unstable"}
