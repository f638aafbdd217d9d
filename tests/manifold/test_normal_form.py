import numpy as np
import pytest
import sympy as sp
from manifold.systems import R
from scipy.integrate import solve_ivp

from symplateau.manifold import center_manifold, invariant_manifold

x, y, z, w, mu, nu = sp.symbols("x y z w mu nu")
a = sp.Symbol("a", positive=True)
COS, SIN = R(3, 5), R(4, 5)


def conjugacy_slope(form, field, flip=None):
    """The power with which DW R - F(W), or W(R) - F(W), falls at 60 digits.

    It shares nothing with the solver.
    """
    sizes = []
    for step in (R(1, 10**4), R(1, 10**5)):

        def value(expression, point):
            return sp.expand(sp.sympify(expression).xreplace({a: R(7, 5)}).xreplace(point).evalf(60))

        def both(values):
            return values | {sp.conjugate(s): sp.conjugate(v) for s, v in values.items()}

        names = {s: sp.Dummy() for s in form.coordinates}
        start = both(
            {
                s: step * (R(7 + 3 * i, 11) + (0 if s.is_real else sp.I / 3))
                for i, s in enumerate(form.equations)
            }
        )
        fixed = {p: form.at[p] + step * R(5 + i, 9) for i, p in enumerate(form.parameters)}
        image = both({s: value(e + (flip or 0) * s**3, start | fixed) for s, e in form.equations.items()})
        state = {v: value(e, start | fixed) for v, e in form.transformation.items()}
        errors = []
        for (variable, e), rate in zip(form.transformation.items(), field, strict=True):
            slopes = {
                s: e.xreplace(names).diff(name).xreplace({n: k for k, n in names.items()})
                for s, name in names.items()
            }
            moved = (
                value(e, image | fixed)
                if form.discrete
                else sum(value(d, start | fixed) * image[s] for s, d in slopes.items())
            )
            errors += [abs(sp.expand(moved - value(rate, state | fixed))), abs(sp.im(state[variable]))]
        sizes.append(max(errors))
    return float(sp.log(sizes[0] / sizes[1], 10)) if sizes[1] > 1e-50 else np.inf


# The field, its options, and the powers without parameters that remain in each equation.
KINDS = {
    "fold": ([mu + x**2 + y, -y + mu + x * y + x**3], {"parameters": [mu]}, [{(2,), (3,)}]),
    "Hopf": ([y + mu * x + x * z + z**2, -2 * x + y**2 + mu, -3 * z + x * y + x], {"parameters": [mu]}, None),
    "Hopf, symbolic": ([y + x * z, -a * x + y**2, -z + x**2], {}, [{(1, 0), (2, 1)}]),
    "Bogdanov-Takens": (
        [y + x**2 + z + mu, x**2 + y**2 + 3 * x * y + nu * y + mu + x**3, -z + x * y + y],
        {"parameters": [mu, nu], "at": [0, 0, 0]},
        [{(0, 1)}, {(2, 0), (1, 1), (3, 0), (2, 1)}],
    ),
    "a chain of three": ([y + z**2, z + x * y, x**2 + y**2], {"order": 2}, None),
    "chains of two and one": ([y + z + x * z, x**2 + z**2, x * y], {"order": 2}, None),
    "fold-Hopf": (
        [x**2 + y**2 + mu, z + x * y, -y + x * z + y**2],
        {"parameters": [mu], "order": 2},
        [{(2, 0, 0), (0, 1, 1)}, {(0, 1, 0), (1, 1, 0)}],
    ),
    "double Hopf": (
        [y, -x + z**2 + x**3, w, -2 * z + x * z],
        {},
        [{(1, 0, 0, 0), (2, 1, 0, 0), (1, 0, 1, 1)}, {(0, 0, 1, 0), (1, 1, 1, 0), (0, 0, 2, 1)}],
    ),
    "one to two": (
        [y, -x + x * z, w, -4 * z + x**2],
        {"order": 2},
        [{(1, 0, 0, 0), (0, 0, 2, 0)}, {(0, 0, 1, 0), (1, 0, 0, 1)}],
    ),
    "one to one": ([y, -x + z, w, -z + x**3], {}, None),
    "flip": ([-x + y + x**2 + mu, y / 2 + x**2], {"discrete": True, "parameters": [mu]}, [{(1,), (3,)}]),
    "Neimark-Sacker": (
        [COS * x - SIN * y + x * z + mu * x, SIN * x + COS * y + x**2, z / 2 + x * y + y],
        {"discrete": True, "parameters": [mu]},
        [{(1, 0), (2, 1)}],
    ),
    "one to four": ([-y + x**3, x], {"discrete": True}, [{(1, 0), (2, 1), (0, 3)}]),
    "a map's chain": ([x + y, y + x**2 + y**2], {"discrete": True}, None),
    "a damped mode": ([y, -x - y / 10 + x * z + x**2, -5 * z + x**2], {"modes": "slow"}, [{(1, 0), (2, 1)}]),
    "a resonant node": ([-x + x * y, -2 * y + x**2], {"modes": "stable"}, [{(1, 0)}, {(0, 1), (2, 0)}]),
}


def normal_form(name, **more):
    field, options, _ = KINDS[name]
    return invariant_manifold(
        field, [x, y, z, w][: len(field)], **{"modes": "center", "order": 3, **options, **more}
    ).normal_form()


@pytest.mark.parametrize("name", KINDS)
def test_the_change_of_variables_conjugates_and_floats_agree(name):
    field, _, remaining = KINDS[name]
    exact = normal_form(name)
    assert conjugacy_slope(exact, field) > exact.order + 0.9
    n = len(exact.coordinates)
    if remaining:
        assert [
            {k[:n] for k in exact.coefficients(s) if not any(k[n:])} for s in exact.equations
        ] == remaining
    if "symbolic" not in name:
        floats = normal_form(name, **({"digits": 20} if len(name) % 3 == 0 else {"tolerance": 1e-13}))
        for key in (*exact.equations, *exact.variables):
            found, true, errors = floats.coefficients(key), exact.coefficients(key), floats.errors(key)
            assert found.keys() == true.keys()
            assert all(
                abs((found[k] - true[k]).evalf(30)) <= errors.get(k, 0) + 1e-15 * abs(true[k]) < 1e-8
                for k in true
            )


def test_the_conjugacy_check_sees_a_wrong_term():
    assert conjugacy_slope(normal_form("flip"), KINDS["flip"][0], flip=1) == pytest.approx(3, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_a_known_normal_form_is_found_behind_a_change_of_variables(seed):
    rng = np.random.default_rng(seed)
    first, second = (R(int(k), 3) for k in rng.integers(1, 9, 2) * rng.choice([-1, 1], 2))
    square, old = x**2 + y**2, sp.Matrix([x, y, z])
    known = sp.Matrix(
        [first * square * x - (2 + second * square) * y, (2 + second * square) * x + first * square * y, -z]
    )
    # New variables: a shear by squares, whose inverse is a polynomial, and then a rotation.
    k, m = map(int, rng.integers(1, 4, 2))
    forward, back = (
        sp.Matrix([x, y + k * x**2, z + m * x * y]),
        {y: y - k * x**2, z: z - m * x * (y - k * x**2)},
    )
    turn = sp.Matrix([[COS, 0, -SIN], [0, 1, 0], [SIN, 0, COS]])
    field = (
        (turn * forward.jacobian(old) * known)
        .xreplace(back)
        .xreplace(dict(zip(old, turn.T * old, strict=True)))
    )
    (rho, growth), (_, frequency) = center_manifold(field, old, order=3).normal_form().polar.items()
    assert (growth, frequency) == (2 * first * rho**3, 2 + 2 * second * rho**2)  # x² + y² = 2ρ²


def test_the_polar_form_predicts_a_cycle():
    field = [y + mu * x, -x + mu * y - x**2 * y]
    found = center_manifold(field, [x, y], order=5, parameters=[mu])
    assert found.lyapunov_coefficient == R(-1, 4)
    (rho, growth), (_, frequency) = found.normal_form().polar.items()
    amplitude = sp.nsolve((growth / rho).expand().subs(mu, 0.02), rho, 0.3)
    rates = sp.lambdify([x, y], [e.subs(mu, 0.02) for e in field])
    run = solve_ivp(lambda _, s: rates(*s), (0, 250), [0.4, 0], "DOP853", events=lambda _, s: s[0], rtol=1e-9)
    times = run.t_events[0]
    assert 2 * np.pi / (times[-1] - times[-3]) == pytest.approx(
        float(frequency.subs({rho: amplitude, mu: 0.02})), abs=1e-5
    )
    assert abs(run.y_events[0][-1, 1]) == pytest.approx(np.sqrt(2) * float(amplitude), rel=0.01)


def test_the_polar_form_of_a_map_is_its_equation():
    form = normal_form("Neimark-Sacker", order=5)
    ((s, equation),), ((rho, radius), (theta, angle)) = form.equations.items(), form.polar.items()
    values = {rho: 0.01, theta: 0.3, mu: 1e-4}
    image = complex(equation.subs(s, rho * sp.exp(sp.I * theta)).subs(values))
    assert complex((radius * sp.exp(sp.I * angle)).subs(values)) == pytest.approx(image, abs=1e-13)
    assert normal_form("one to four").polar is None


def test_resonances_are_named():
    assert normal_form("one to two").resonances == ("2·(1i) = 2i", "1·(2i) + 1·(-1i) = 1i")
    assert normal_form("a resonant node").resonances == ("2·(-1) = -2",)
    assert [normal_form(name).resonances for name in ("fold-Hopf", "flip", "double Hopf")] == [()] * 3
