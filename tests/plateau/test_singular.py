"""A singular H, and exact teachers in many inputs."""

import functools

import numpy as np
import pytest
import scipy.optimize
import sympy as sp
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau.claims.predictions import full_escape_time
from symplateau.plateau.parting import judge_merged
from symplateau.series import forms
from symplateau.series.monomials import monomials
from symplateau.series.series import Series

ERF = sp.erf(sp.Symbol("a") / sp.sqrt(2))


@functools.cache
def committee(inputs, units=2, copies=2, activation=ERF, frozen=False):
    """The best single unit for a teacher of orthonormal ones, split."""
    teacher = spl.Network([inputs, units, 1], activation, bias=False)
    data = spl.Data.teacher(teacher, np.r_[np.eye(units, inputs).ravel(), np.ones(units)])
    problem = spl.Problem(teacher.resized(0, 1), data, frozen=np.r_[np.zeros(inputs), frozen])
    return spl.find_plateau(problem, np.r_[0.4 * (np.arange(inputs) < units), units], copies=copies)


def test_the_nullity_for_two_erf_teachers():
    x = sp.symbols("x:2")
    data = spl.Data.gaussian(sum(sp.erf(s / sp.sqrt(2)) for s in x), x)
    plateau = spl.find_plateau(spl.Problem(spl.Network([2, 1, 1], ERF, False), data), [0.4, 0.4, 2])
    nullity = plateau.nullity(0.5)
    assert (nullity.count, nullity.digits) == (2, 50)
    expected = [-0.0657498073666, 0, 0, 0.00884408691701, 0.904626672403, 0.920497303132]
    assert_allclose(sorted(map(float, nullity.eigenvalues)), expected, atol=1e-11)


def test_the_error_of_a_grid_does_not_pass_for_an_eigenvalue():
    x = sp.Symbol("x")
    # E[He_n(x) x^k exp(ix)] is a rational multiple of exp(-1/2), so this residual is exactly orthogonal to
    # sin x, x cos x and x² sin x, and H = 0.
    rows = [
        [sp.diff(x**n * sp.exp(-(x**2) / 2), x, k).subs(x, 1) * (-1) ** (n // 2) for n in (1, 3, 5, 7)]
        for k in range(3)
    ]
    (weights,) = sp.Matrix(rows).nullspace()
    residual = sum(c * sp.hermite_prob(n, x) for c, n in zip(weights, (1, 3, 5, 7), strict=True))
    data = spl.Data.gaussian(sp.sin(x) + residual / 10**4, [x])
    plateau = spl.find_plateau(spl.Problem(spl.Network([1, 1, 1], sp.sin(x), False), data), [1, 1])
    assert int(plateau.nullity(0.3, digits=20)) == 2


@pytest.mark.parametrize("inputs", [2, 3, 200])
def test_the_fourth_order_shows_a_minimum_outside_the_interval(inputs):
    plateau = committee(inputs)
    assert [plateau.classify(lam)[0] for lam in (-0.5, 0, 0.5, 1, 1.5, 2)] == list("msssmm")
    assert "fourth order" in plateau.judge(2).reason


def lowest_nearby(plateau, shares, radius):
    """The fall of the loss that bounded searches find."""
    theta, problem, rng = plateau.theta(shares), plateau.problem, np.random.default_rng(0)
    level, options = problem.loss(theta), {"ftol": 0, "gtol": 1e-13, "maxiter": 300}
    searches = (
        scipy.optimize.minimize(
            problem.loss_and_gradient,
            theta + radius * rng.uniform(-1, 1, len(theta)),
            jac=True,
            bounds=np.c_[theta - radius, theta + radius],
            options=options,
        )
        for _ in range(3)
    )
    return level - min(search.fun for search in searches)


@pytest.mark.parametrize(
    ("third", "fourth", "expected"),
    [(0.02, 0, "saddle"), (0, 0.1, "minimum"), (0, 1, "saddle"), (0, 0, "minimum")],
)
def test_higher_orders_agree_with_a_search(third, fourth, expected):
    """The residual is orthogonal to the unit's first three derivatives in w, but for what is put in."""
    x, network = np.linspace(-4, 4, 41), spl.Network([1, 1, 1], bias=False)
    features = np.array([x**k * jet for k, jet in enumerate(network.activations[0].jet(x / 2, 5))]) / len(x)
    residual = np.linalg.lstsq(features, [0, 0, 0, third, -fourth, 1e-3])[0]
    plateau = spl.find_plateau(spl.Problem(network, spl.Data(x, np.tanh(x / 2) - residual)), [0.5, 1])
    assert plateau.measurement.judge(0.5).verdict == "undetermined"
    assert plateau.classify(0.5) == expected
    assert (lowest_nearby(plateau, 0.5, 0.1) > 1e-12) == (expected == "saddle")


def test_a_form_is_positive_only_if_it_is():
    basis = monomials(3, 4)
    x, y, z = (Series(np.eye(len(basis))[i], basis) for i in (1, 2, 3))
    for coupling, least in ((0, 1 / 3), (-1.9, 1 / 41), (-2.1, -1 / 40)):
        form = x**4 + y**4 + z**4 + x**2 * y**2 * coupling
        assert_allclose(forms.least_found(form), least, rtol=1e-6)
        assert forms.exceeds(form, 1e-4, abs(least)) == (least > 0)


@pytest.mark.parametrize("inputs", [3, 4, 200])
def test_the_time_for_a_singular_H_does_not_depend_on_the_inputs(inputs):
    plateau = committee(inputs)
    theta, apart = plateau.theta(0.5), np.zeros(inputs)
    theta[plateau.incoming[:, :2]] += 1e-4 * np.array([[1, -1], [-1, 1]])
    assert_allclose(plateau.escape_time(theta), 89.34, rtol=1e-3)
    apart[-1] = 0.02
    theta[plateau.incoming] += [apart, -apart]
    assert_allclose(
        plateau.escape_time(theta), full_escape_time(committee(3), small(theta, plateau), 0.1, 1e3), rtol=1e-3
    )


def small(theta, plateau):
    return np.r_[theta[plateau.incoming[:, [0, 1, -1]]].ravel(), theta[plateau.outgoing[:, 0]]]


@pytest.mark.parametrize("frozen", [False, True])
def test_the_plateau_of_saad_and_solla_in_many_inputs(frozen):
    plateau, equal = committee(200, 3, 3, frozen=frozen), [1 / 3] * 3
    found = plateau.unstable_directions(equal)
    assert plateau.classify(equal) == "saddle"
    assert_allclose(found.rates, [0.0461178779] * 4)
    assert_allclose(
        plateau.problem.hessian_operator(plateau.theta(equal)) @ found.directions.T,
        -found.rates * found.directions.T,
        atol=1e-12,
    )
    # H has rank 2, so each of two spare copies is flat in 198 directions, and in its share if that learns.
    assert int(plateau.nullity(equal)) == 2 * (198 + (not frozen))


@pytest.mark.parametrize("inputs", [2, 60])
def test_relu_is_judged_up_to_its_scaling(inputs):
    plateau = committee(inputs, activation="relu")
    assert_allclose(plateau.H @ plateau.w, 0, atol=1e-12)
    for lam in (0.5, 2):
        values = np.linalg.eigvalsh(plateau.problem.hessian(plateau.theta(lam)))
        assert plateau.classify(lam) == ("saddle" if values[0] < -1e-9 else "minimum")
        assert int(plateau.nullity(lam)) == np.sum(np.abs(values) < 1e-9) == 3
        assert plateau.unstable_directions(lam).multiplicities.sum() == np.sum(values < -1e-9)
        theta = plateau.theta(lam) + 1e-3 * np.random.default_rng(0).normal(size=len(values))
        assert_allclose(plateau.escape_time(theta), full_escape_time(plateau, theta, 0.1, 1e4), rtol=1e-2)


def test_merged_units_get_the_verdict_of_higher_orders():
    plateau = committee(2)
    assert judge_merged(plateau.problem, 0, (1, 0), plateau.theta(2), [-1, 2]) == plateau.judge(2)


def test_relu_with_biases_noise_and_a_start_of_the_wrong_sign():
    teacher = spl.Network([5, 2, 1], "relu")
    data = spl.Data.teacher(teacher, 2 * teacher.initialize(3), cov=[1, 2, 3, 1, 1], noise=0.1)
    problem, start = spl.Problem(teacher.resized(0, 1), data), teacher.resized(0, 1).initialize(0)
    plateau = spl.find_plateau(problem, start)
    assert_allclose(abs(plateau.v), abs(start[-1]))
    values = np.linalg.eigvalsh(plateau.problem.hessian(plateau.theta(0.5)))
    unstable, flat = plateau.measurement.count_directions(0.5)  # the narrower network's scaling is one more
    assert (unstable, flat + 1) == (np.sum(values < -1e-9), np.sum(abs(values) < 1e-9))


def test_relu_copies_trade_their_lengths_when_the_shares_are_frozen():
    plateau = committee(2, activation="relu", frozen=True)
    assert (plateau.classify(0.5), plateau.classify(2)) == ("saddle", "minimum")
    assert int(plateau.nullity(2)) == plateau.measurement.count_directions(2).flat == 1
    nudge = 1e-3 * np.array([1, -2, 3, 1, 0, 0])
    assert plateau.escape_time(plateau.theta(2) + nudge) == np.inf
    theta = plateau.theta(0.5) + nudge
    assert_allclose(plateau.escape_time(theta), full_escape_time(plateau, theta, 0.1, 1e4), rtol=1e-3)


@pytest.mark.parametrize("units, verdict", [(1, "minimum"), (2, "saddle")])
def test_relu_copies_trade_their_sizes_under_a_penalty(units, verdict):
    """Scaling each copy by the root of its share keeps the function and the penalty."""
    teacher = spl.Network([2, units, 1], "relu", bias=False)
    data = spl.Data.teacher(teacher, np.r_[np.eye(units, 2).ravel(), np.ones(units)])
    problem = spl.Problem(teacher.resized(0, 1), data, penalty=1e-4)
    plateau, equal = spl.find_plateau(problem, [0.5, 0.4, 1], copies=3), [1 / 3] * 3
    roots = np.sqrt([0.6, 0.9, 1.5])
    theta = plateau.theta(equal)
    traded = theta * np.r_[roots.repeat(2), roots]
    assert_allclose(plateau.problem.loss(traded), plateau.problem.loss(theta), rtol=0, atol=1e-15)
    assert (plateau.classify(equal), int(plateau.nullity(equal))) == (verdict, 2)
    lowest = np.linalg.eigvalsh(plateau.problem.hessian(theta))[0]
    assert len(plateau.unstable_directions(equal).rates) == (2 if lowest < -1e-12 else 0)
    start = plateau.theta([0.32, 0.34, 0.34]) + 1e-3 * np.random.default_rng(0).normal(size=9)
    assert np.isinf(plateau.escape_time(start)) == (verdict == "minimum")


def test_a_rule_that_runs_only_in_floats_still_counts():
    teacher = spl.Network([2, 2, 1], "tanh", bias=False)  # too steep for the Hermite series
    problem = spl.Problem(teacher.resized(0, 1), spl.Data.teacher(teacher, [5, 5, 0, 5, 1, 1]))
    plateau = spl.find_plateau(problem, [0.7, 1.7, 2])
    assert (int(plateau.nullity(0.5)), int(plateau.nullity(1))) == (1, 3)


def test_frozen_weights_with_two_outputs():
    teacher = spl.Network([3, 2, 2], "erf", bias=False)
    data = spl.Data.teacher(teacher, np.r_[np.eye(2, 3).ravel(), 1, 1, 1, 0.5])
    problem = spl.Problem(teacher.resized(0, 1), data, frozen=[0, 0, 1, 0, 1])
    plateau = spl.find_plateau(problem, [0.4, 0.4, 0.3, 2, 1.5])
    assert plateau.measurement.M.error.max() < 1e-10  # the gradient in a frozen weight is no error
    theta = plateau.theta(0.5)
    lowest = np.linalg.eigvalsh(plateau.problem.hessian(theta))[0]
    assert_allclose(plateau.unstable_directions(0.5).rates[0], -lowest)
    theta += 1e-3 * np.random.default_rng(0).normal(size=len(theta)) * ~plateau.problem.frozen
    assert_allclose(plateau.escape_time(theta), full_escape_time(plateau, theta, 0.1, 1e4), rtol=1e-3)


def test_verify_takes_a_teacher_in_many_inputs():
    assert {result.status for result in spl.verify(committee(400), only="rank in every chart")} == {"holds"}


def test_verify_declines_to_difference_a_large_problem_that_has_no_reduction():
    teacher = spl.Network([260, 2, 1], ERF, bias=False)
    data = spl.Data.teacher(teacher, np.r_[np.eye(2, 260).ravel(), 1, 1], cov=np.linspace(1, 2, 260))
    plateau = spl.find_plateau(spl.Problem(teacher.resized(0, 1), data), np.r_[0.4, 0.4, np.zeros(258), 2])
    (result,) = spl.verify(plateau, only="rank in every chart")
    assert result.status == "not applicable" and "limit" in result.evidence
