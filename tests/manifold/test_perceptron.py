import numpy as np
import pytest
import sympy as sp

import symplateau as spl
from symplateau import examples, kernels
from symplateau.claims import manifolds

a, y, t = sp.symbols("a y t", real=True)


def near_a_teacher(sizes, activation="tanh", bias=False, loss="squared", samples=12, seed=0, scales=(1, 1)):
    rng, network = np.random.default_rng(seed), spl.Network(sizes, activation, bias)
    teacher = rng.uniform(0.6, 1.2, network.size) * rng.choice([-1, 1], network.size)
    inputs = 1.5 * rng.standard_normal((samples, sizes[0]))
    targets = network.predict(teacher, inputs) + 0.05 * rng.standard_normal((samples, sizes[-1]))
    teacher[network.slices[0]] /= scales[0]
    teacher[network.slices[-1]] *= scales[1]
    problem = spl.Problem(network, spl.Data(inputs * scales[0], targets * scales[1]), loss)
    return spl.find_plateau(problem, teacher)


def terms(cm):
    return {(x.name, k): float(c) for x in cm.variables for k, c in cm.coefficients(x).items()}


def assert_close(found, expected, tolerance):
    size = max(map(abs, expected.values()))
    assert max(abs(found.get(k, 0) - expected.get(k, 0)) for k in {*found, *expected}) < tolerance * size


@pytest.mark.parametrize("end", [0, 1])
def test_series_backpropagation_agrees_with_a_sympy_sum_over_samples(end):
    activation, loss = sp.sin(a) + a / 2, sp.Lambda((y, t), sp.cosh(y - t))
    plateau = near_a_teacher([1, 1, 1], activation, [False, True], loss, samples=6)
    theta = w1, w2, bias, v1, v2 = sp.symbols("w1 w2 bias v1 v2")
    data, w_star, v_star = plateau.problem.data, plateau.w[0], plateau.v
    total = sum(
        loss(bias + v1 * activation.subs(a, w1 * x) + v2 * activation.subs(a, w2 * x), target) / 6
        for x, target in zip(data.inputs[:, 0], data.targets[:, 0], strict=True)
    )
    d1, d2 = w1 - w_star, w2 - w_star
    chart = sp.Matrix(
        [w_star + (v1 * d1 + v2 * d2) / v_star, v1 + v2, bias, (v2 * d1 - v1 * d2) / v_star, v1 - v2]
    )
    xi = w, v, tau, u, z = sp.symbols("w0 v tau0 u0 z")
    p, q = (v + z) / 2, (v - z) / 2
    gain = v_star / (p**2 + q**2)
    inverse = [
        w_star + gain * (p * (w - w_star) + q * u),
        w_star + gain * (q * (w - w_star) - p * u),
        tau,
        p,
        q,
    ]
    field = -chart.jacobian(theta) * sp.Matrix([total.diff(name) for name in theta])
    field = field.xreplace(dict(zip(theta, inverse, strict=True)))
    expected = spl.center_manifold(field, xi, 4, at=plateau.to_xi(plateau.theta(end)), over=[u, z])
    found = plateau.center_manifold(4, end)
    assert (found.variables, found.over) == (xi, (u, z))
    assert_close(terms(found), terms(expected), 1e-9)


def test_a_realizable_teacher_leaves_only_fifth_order_terms():
    cm = examples.realizable().center_manifold(5)
    u, z = cm.over
    assert terms(cm)["u0", (3, 2)] == pytest.approx(-0.03154633138, abs=1e-10)
    assert (list(cm.coefficients(u)), list(cm.coefficients(z))) == ([(3, 2)], [(4, 1)])


def test_the_quadrature_is_fine_enough_for_high_orders():
    points = np.linspace(-20, 20, 2001)
    data = spl.Data(points, 2 * np.tanh(points) - np.tanh(4 * points), np.exp(-(points**2) / 8))
    dense = spl.find_plateau(spl.Problem(spl.Network([1, 1, 1], bias=False), data), [0.5, 1.1])
    assert_close(terms(examples.example1().center_manifold(9)), terms(dense.center_manifold(9)), 1e-7)


@pytest.mark.parametrize("scales", [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6), (1e6, 1e6), (1e-6, 1e-6)])
def test_the_closed_forms_hold_at_any_scale(scales):
    assert manifolds.closed_forms(near_a_teacher([2, 1, 1], scales=scales)).status == "holds"


@pytest.mark.parametrize(
    ("sizes", "activation", "bias"),
    [([2, 1, 1], "softplus", "hidden"), ([2, 2, 1], "erf", False), ([1, 1, 1, 1], "tanh", False)],
)
def test_the_theorems_hold_for_other_networks(sizes, activation, bias):
    plateau = near_a_teacher(sizes, activation, bias, samples=80, seed=1)
    for check in (manifolds.tangency, manifolds.distance_from_the_manifold, manifolds.exponential_approach):
        assert check(plateau).status == "holds"


@pytest.mark.parametrize(("seed", "sizes"), [(22, [2, 2, 1, 1]), (62, [1, 2, 1])])
def test_the_theorems_hold_for_an_exact_fit_with_a_tiny_gap(seed, sizes):
    rng = np.random.default_rng(seed)
    network = spl.Network(sizes, "softplus", bias=False)
    teacher, inputs = 1.3 * rng.normal(size=network.size), 1.5 * rng.normal(size=(80, network.sizes[0]))
    data = spl.Data(inputs, network.predict(teacher, inputs))
    plateau = spl.find_plateau(spl.Problem(network, data), teacher)
    assert (
        manifolds.tangency(plateau).status == manifolds.distance_from_the_manifold(plateau).status == "holds"
    )


def test_the_claims_see_a_flipped_sign(monkeypatch):
    plateau, true = near_a_teacher([1, 1, 1]), kernels.h_at_0
    monkeypatch.setattr(kernels, "h_at_0", lambda *arguments: (-true(*arguments)[0], true(*arguments)[1]))
    assert manifolds.closed_forms(plateau).status == "fails"
    ray = manifolds._ray(plateau)
    ray.coefficients[:, ray.powers.sum(axis=1) == 3] *= -1
    assert manifolds.tangency(plateau).status == "fails"
    assert manifolds.distance_from_the_manifold(plateau).status == "fails"


def test_what_does_not_apply_is_refused():
    plateau = examples.example1()
    with pytest.raises(spl.InputError, match="`end`"):
        plateau.center_manifold(3, end=0.5)
    with pytest.raises(spl.LimitError, match="order 90"):
        plateau.center_manifold(90)
    with pytest.raises(spl.AssumptionError, match="one output"):
        near_a_teacher([1, 1, 2]).center_manifold()
