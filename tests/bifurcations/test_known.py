"""Systems whose answers are in the literature, or follow from a formula that the package does not use."""

import pickle

import numpy as np
import pytest
import sympy as sp
from bifurcations.disguises import Truth
from scipy.integrate import solve_ivp

from symplateau.bifurcations import bifurcation

x, y, z, w, mu, nu, r = sp.symbols("x y z w mu nu r")
R = sp.Rational
FREE = 1 - x - y - z
OXIDATION = [5 * FREE**2 - 2 * x**2 - 10 * x * y, mu * FREE - 0.1 * y - 10 * x * y, 0.0675 * (FREE - nu * z)]


def numbers(found, *names):
    return [complex(found.coefficients[name]) for name in names]


def test_a_supercritical_hopf_point_exactly():
    found = bifurcation([y + mu * x, -x + mu * y - x**2 * y], [x, y], [mu], [0, 0, 0])
    assert (found.kind, found.criticality, found.side, found.stability) == (
        "hopf",
        "supercritical",
        "above",
        "stable",
    )
    assert found.coefficients["l1"] == R(-1, 4)
    assert found.amplitude[x] == sp.sqrt(8 * mu)
    assert [orbit.kind for orbit in found.branch(-0.01)] == ["equilibrium"]


def test_fitzhugh_nagumo_from_a_rounded_point():
    field = [10 * (x - x**3 / 3 - y + mu), 0.8 * (1.25 * x + 1.5 - y)]
    found = bifurcation(field, [x, y], [mu], {x: -0.959, y: 0.301, mu: 0.966})
    assert (found.criticality, found.side, found.stability) == ("subcritical", "below", "unstable")
    assert numbers(found, "omega", "c1", "l1") == pytest.approx([3.0594, 2.603 - 20.152j, 0.8508], rel=1e-4)
    value = {mu: 0.9660}
    cycle = found.branch(value)[1]
    period = Truth(field, [x, y], value, False).check(cycle, cycle.amplitude.max(), accuracy=0.01)
    omega = found.coefficients["omega"]
    assert found.frequency.subs(value) - omega == pytest.approx(2 * np.pi / period - omega, rel=0.01)
    assert [float(found.amplitude[v].subs(value)) for v in (x, y)] == pytest.approx(cycle.amplitude, rel=0.01)


def test_the_points_of_codimension_two_in_the_oxidation_of_carbon_monoxide():
    takens = bifurcation(OXIDATION, [x, y, z], [mu, nu], [0.116, 0.315, 0.288, 1.42, 0.971])
    a, b = (float(takens.coefficients[name]) for name in "ab")
    assert (takens.kind, takens.stability) == ("bogdanov-takens", "unstable")
    assert [abs(a), abs(b)] == pytest.approx([0.083784, 2.1363], rel=1e-4) and a * b > 0
    bautin = bifurcation(OXIDATION, [x, y, z], [mu, nu], [0.018, 0.368, 0.498, 0.891, 0.232])
    assert (bautin.kind, bautin.coefficients["l1"], bautin.transversal) == ("bautin", 0, True)
    c1, c2 = numbers(bautin, "c1", "c2")
    assert [c1, c2.real] == pytest.approx([-12.456j, -776.90], rel=1e-4)
    # A precise point of the curve of Hopf points is not moved to the Bautin point beside it.
    hopf = bifurcation([f.subs(nu, 0.233) for f in OXIDATION], [x, y, z], [mu], [0.018, 0.368, 0.498, 0.891])
    assert bifurcation(OXIDATION, [x, y, z], [mu, nu], hopf.at | {nu: 0.233}).kind == hopf.kind == "hopf"


def test_an_inequality_decides_a_predator_and_its_prey():
    c, d, g = sp.symbols("c d g", positive=True)
    field = [g * x * (mu + x) * (1 - x) - c * x * y, (c - d) * x * y - mu * d * y]
    at = [d / (c + d), g * c / (c + d) ** 2, (c - d) / (c + d)]
    found = bifurcation(field, [x, y], [mu], at, assume=[c > d])
    assert (found.criticality, found.side, found.assumptions) == ("supercritical", "below", ())


def test_a_sign_that_depends_on_a_symbol_gives_a_condition():
    a = sp.Symbol("a", real=True)
    found = bifurcation([mu * x - y + (a - 2) * x**3, x], [x, y], [mu], [0, 0, 0])
    assert (found.criticality, found.side, found.assumptions) == (
        "undetermined",
        "undetermined",
        (sp.Ne(a, 2),),
    )
    assert found.supercritical_if == (a < 2)


@pytest.mark.parametrize("origin", [0, 1e-3])
def test_a_true_center_is_recognized(origin):
    found = bifurcation([x - 2 * y + mu * x, 3 * x - y - x**2], [x, y], [mu], [origin] * 3)
    assert (found.kind, found.criticality, found.nondegenerate) == ("hopf", "undetermined", False)
    assert found.is_center and [orbit.kind for orbit in found.branch(0.01)] == ["equilibrium"]


def test_vanishing_coefficients_alone_do_not_make_a_center():
    growth = mu - (x**2 + y**2) ** 4
    found = bifurcation([growth * x - y, growth * y + x], [x, y], [mu], [0, 0, 0])
    assert (found.is_center, found.criticality) == (False, "undetermined")


@pytest.mark.parametrize(
    ("saturation", "direction", "side"), [(R(1, 2), "forward", "above"), (8, "backward", "below")]
)
@pytest.mark.parametrize("reverse", [False, True])
def test_an_epidemic_with_limited_treatment(saturation, direction, side, reverse):
    field = {x: 1 - r * x * y - x, y: r * x * y - y - y / (1 + saturation * y)}
    variables = [y, x] if reverse else [x, y]
    found = bifurcation(field, variables, [r], {x: 1, y: 0, r: 2})
    assert (found.kind, found.direction, found.side) == ("transcritical", direction, side)
    value = {r: 2.001 if side == "above" else 1.999}
    (endemic,) = (orbit for orbit in found.branch(value) if orbit.state[variables.index(y)] > 1e-9)
    assert endemic.stability == found.stability
    Truth([field[v] for v in variables], variables, value, False).check(endemic, 1e-4, accuracy=0.01)


def test_a_transcritical_point_whose_old_branch_moves_with_the_parameter():
    found = bifurcation([r - x - x * y, x * y - y], [x, y], [r], {x: r, y: 0, r: 1})
    assert (found.direction, found.side, found.coefficients["b"]) == ("forward", "above", 1)


def test_the_delayed_logistic_map():
    found = bifurcation([r * x * (1 - y), x], [x, y], [r], [R(1, 2), R(1, 2), 2], discrete=True)
    assert (found.kind, found.criticality, found.coefficients["omega"]) == (
        "neimark-sacker",
        "supercritical",
        sp.pi / 3,
    )
    assert found.coefficients["l1"] == -1  # Kuznetsov's -2, for an eigenvector of length √2


def test_a_torus_attracts_the_true_orbit():
    first, second = x**2 + y**2, z**2 + w**2
    g, h = mu - first - second / 2 + x**2 * z, nu - second + first / 4
    field = [g * x - y, g * y + x, h * z - sp.sqrt(2) * w, h * w + sp.sqrt(2) * z]
    torus = bifurcation(field, [x, y, z, w], [mu, nu], [0] * 6).branch([0.04, 0.02])[-1]
    rate, times = Truth(field, [x, y, z, w], {mu: 0.04, nu: 0.02}, False).rate, np.linspace(110, 150, 500)
    run = solve_ivp(lambda _, v: rate(v), (0, 150), 0.7 * torus.state, "DOP853", times, rtol=1e-6)
    assert (torus.kind, torus.stability) == ("torus", "stable")
    assert np.ptp(run.y, axis=1) / 2 == pytest.approx(torus.amplitude, rel=0.03)


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_c1_agrees_with_kuznetsovs_formula(seed, discrete):
    """His (5.62) and (5.74), which he prints as real parts."""
    rng, state, angle = np.random.default_rng(seed), np.array([x, y, z]), 0.7 + seed / 10
    eigenvalue = np.exp(1j * angle) if discrete else 1j * angle
    block = np.diag([eigenvalue.real, eigenvalue.real, -0.6])
    block[0, 1], block[1, 0] = -eigenvalue.imag, eigenvalue.imag
    mixing = np.eye(3) + rng.normal(size=(3, 3)) / 3
    A = mixing @ block @ np.linalg.inv(mixing)
    second, third = rng.normal(size=(3, 3)), rng.normal(size=(3, 3))
    field = A @ state + mu * state + (second @ state) ** 2 / 2 + (third @ state) ** 3 / 6
    values, vectors = np.linalg.eig(A)
    q, p = vectors[:, values.imag.argmax()], np.linalg.inv(vectors)[values.imag.argmax()]

    def B(u, v):
        return (second @ u) * (second @ v)

    mean = np.linalg.solve(discrete * np.eye(3) - A, B(q, q.conj()))
    double = np.linalg.solve((eigenvalue**2 if discrete else 2 * eigenvalue) * np.eye(3) - A, B(q, q))
    c1 = p @ ((third @ q) ** 2 * (third @ q.conj()) + 2 * B(q, mean) + B(q.conj(), double)) / 2
    found = bifurcation(list(field), state, [mu], [1e-3] * 4, discrete)
    l1 = (c1 / eigenvalue).real if discrete else c1.real / angle
    assert numbers(found, "c1", "l1") == pytest.approx([c1, l1], rel=1e-9)


@pytest.mark.parametrize(("b", "criticality"), [(1, "supercritical"), (3, "subcritical")])
def test_a_maps_bogdanov_takens_point_agrees_with_the_circles_beside_it(b, criticality):
    field = [x + y, y + mu + nu * y + x**2 + b * x * y]
    assert bifurcation(field, [x, y], [mu, nu], [0] * 4, True).criticality == criticality
    beside = [f.subs(mu, R(-1, 10**4)) for f in field]
    assert bifurcation(beside, [x, y], [nu], [R(-1, 100), 0, R(b - 2, 100)], True).criticality == criticality


def test_a_pickled_result_still_writes_out_its_cycle():
    found = bifurcation([y + mu * x, -x + mu * y - x**2 * y], [x, y], [mu], [0, 0, 0.001])
    copy = pickle.loads(pickle.dumps(found))
    assert (copy.amplitude, copy.frequency, repr(copy)) == (found.amplitude, found.frequency, repr(found))
    assert float(copy.amplitude[x].subs(mu, 0.01)) == pytest.approx(0.08**0.5)
