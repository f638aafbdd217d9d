import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symplateau as spl

X = x, y, z, *_ = sp.symbols("lambda beta x:3")


def erf_product(a, b, cov):
    """E[erf(a·x) erf(b·x)] in closed form (Williams 1997)."""
    return 2 / np.pi * np.arcsin(2 * a @ cov @ b / np.sqrt((1 + 2 * a @ cov @ a) * (1 + 2 * b @ cov @ b)))


def ridge(function, weights):
    return function(sum(float(w) * v for w, v in zip(weights, X, strict=False)))


@pytest.mark.parametrize("n", [1, 2, 3, 5])
def test_the_loss_of_an_erf_student_has_its_closed_form(n):
    rng = np.random.default_rng(n)
    a, b, cov = rng.normal(size=n), 1.5 * rng.normal(size=n), (np.eye(n) + 0.5) / 1.5
    data = spl.Data.gaussian(ridge(sp.erf, a), X[:n], cov)
    estimate = spl.Problem(spl.Network([n, 1, 1], "erf", bias=False), data).estimate_loss([*b, 1])
    exact = (erf_product(a, a, cov) + erf_product(b, b, cov)) / 2 - erf_product(a, b, cov)
    if n <= 3:
        assert max(abs(estimate.value - exact), estimate.error, data.error) < 1e-9
    else:
        assert abs(estimate.value - exact) < 4 * estimate.error < 1e-2 * exact
        assert 0 < data.error < 1e-2


@pytest.mark.parametrize("weights", [[4], [4, 0], [3, -3], [4, 4, 4]])
def test_steep_teachers(weights):
    from scipy.integrate import quad

    deviation = 2 * np.linalg.norm(weights)
    missing = quad(lambda a: np.exp(-((a / deviation) ** 2) / 2) / np.cosh(a) ** 2, -40, 40, epsabs=1e-13)[0]
    data = spl.Data.gaussian(ridge(sp.tanh, weights), X[: len(weights)], cov=4)
    assert abs(data.weights @ data.targets[:, 0] ** 2 - 1 + missing / deviation / np.sqrt(2 * np.pi)) < 1e-9
    assert data.error < 1e-9


def test_a_student_far_steeper_than_the_teacher_refines_the_rule():
    problem = spl.Problem(spl.Network([1, 1, 1], "erf", bias=False), spl.Data.gaussian(0, [x], cov=4))
    steep = np.array([200.0])
    assert abs(problem.loss([200, 1]) - erf_product(steep, steep, np.array([[4]])) / 2) < 1e-10


def test_expectations_of_a_users_function_and_of_a_growing_teacher():
    data = spl.Data.gaussian(sp.exp(x), [x], cov=4)
    assert_allclose(data.weights @ data.targets**2, np.exp(8), rtol=1e-9)
    estimate = data.expectation(lambda inputs, _: np.exp(-((100 * inputs[:, 0]) ** 2) / 2))
    assert_allclose(estimate.value, 1 / np.sqrt(40_001), rtol=1e-9)
    assert estimate.error < 1e-9


def test_covariances_of_any_scale_and_rank():
    for cov in ([[1e12, 0.5], [0.5, 1e-12]], [[1, 1], [1, 1]]):
        data = spl.Data.gaussian(1, [x, y], cov)
        assert_allclose(data.inputs.T * data.weights @ data.inputs, cov, rtol=1e-9)


def test_draws_and_quasi_monte_carlo_follow_the_seed():
    first, again, other = (spl.Data.gaussian(x * y, X[:4], samples=256, seed=seed) for seed in (1, 1, 2))
    assert (first.inputs == again.inputs).all()
    assert (first.inputs != other.inputs).all()
    drawn = spl.Data.gaussian([x, x * y], [x, y], [[4, 1], [1, 1]]).sample(20_000, seed=3)
    assert_allclose(np.cov(drawn.inputs.T), [[4, 1], [1, 1]], atol=0.1)
    assert_allclose(drawn.targets[:, 1], drawn.inputs.prod(axis=1))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((x, [x], -1), "not a covariance"),
        ((x, [x, y], [[1, 2], [2, 1]]), "not a covariance"),
        ((x, [x, y], [[1, 0.5], [0, 1]]), "not a covariance"),
        ((x, [x, y], np.eye(3)), "shape"),
        ((x, [x], np.nan), "NaN"),
        ((x + y, [x]), "beta"),
        ((x, [x, x]), "distinct"),
        ((x, ["x"]), "symbols"),
        (("x + 1", [x]), "never evaluated"),
        ((sp.log(x), [x]), "real and finite"),
        ((sp.sign(x - 0.3) * sp.sign(y), [x, y]), "too steep"),
        ((sp.tanh(30 * x) + sp.tanh(30 * y) * sp.tanh(30 * z), [x, y, z]), "limit"),
    ],
)
def test_bad_distributions_are_refused(arguments, message):
    with pytest.raises(spl.SymplateauError, match=message):
        spl.Data.gaussian(*arguments)


def test_a_narrow_peak_between_the_probes_is_resolved():
    data = spl.Data.gaussian(1 + sp.exp(-300 * ((x - 1.5) ** 2 + (y + 1.5) ** 2)), np.array([x, y]))
    assert_allclose(data.weights @ data.targets, 1 + np.exp(-300 * 4.5 / 601) / 601, rtol=1e-9)


@pytest.mark.parametrize("n", [1, 2])
def test_the_rule_widens_for_a_network_that_grows_fast(n):
    data, w = spl.Data.gaussian(0, X[:n]), np.full(n, 4 / np.sqrt(n))
    squared = spl.Problem(spl.Network([n, 1, 1], sp.exp(x), bias=False), data)
    poisson = spl.Problem(spl.Network([n, 1, 1], "identity", bias=False), data, "poisson")
    assert_allclose([2 * squared.loss([*w, 1]), poisson.loss([*w, 2])], np.exp(32), rtol=1e-9)


def test_a_steep_student_on_the_teachers_ridge_stays_affordable():
    data = spl.Data.gaussian((x + y + z) * sp.exp(-((x + y + z) ** 2)), [x, y, z])
    problem = spl.Problem(spl.Network([3, 1, 1], bias=False), data)
    assert len(problem.samples(np.array([7.5, 7.5, 7.5, 0.2]))) < 2_000_000


def test_a_peak_that_all_sobol_points_miss_leaves_no_error_bar():
    x = sp.symbols("x:4")
    data = spl.Data.gaussian(sp.tanh(x[0]) + 3000 * sp.exp(-1e10 * (x[1] - 0.3) ** 2), x)
    problem = spl.Problem(spl.Network([4, 1, 1, 1], bias=False), data)
    with pytest.raises(spl.LimitError, match="too few"):
        problem.estimate_loss([1, 0, 0, 0, 1, 1])  # the peak adds about 21
    with pytest.raises(spl.LimitError, match="too few"):
        spl.find_plateau(problem, [1, 0, 0, 0, 1, 1])
