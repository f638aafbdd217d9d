"""Default `minimize` reaches the optimum whatever the units of the data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets
from sklearn.linear_model import LogisticRegression, PoissonRegressor

import symplateau as spl

RNG = np.random.default_rng(0)
PLAIN = RNG.normal(size=(200, 6))
TARGETS = PLAIN @ RNG.normal(size=6) + 0.1 * RNG.normal(size=200)


def least_squares(inputs, targets):
    """The fitted values, from standardized columns."""
    columns = (inputs - inputs.mean(axis=0)) / np.maximum(inputs.std(axis=0), 1e-30)
    return targets.mean() + columns @ np.linalg.lstsq(columns, targets - targets.mean(), rcond=1e-10)[0]


def fitted(inputs, targets, start=None, method=None, **options):
    network = spl.Network([inputs.shape[1], 1])
    problem = spl.Problem(network, spl.Data(inputs, targets), **options)
    result = spl.minimize(problem, network.initialize(0) if start is None else start, method)
    assert result.success and result.cost < 200
    return network.predict(result.x, inputs).ravel(), result.x


@pytest.mark.parametrize("method", [None, "scg"])
@pytest.mark.parametrize(
    "inputs",
    [
        PLAIN + 1e4,
        PLAIN + 1e8,
        PLAIN * 1e-8,
        np.c_[PLAIN, RNG.integers(1990, 2025, 200)],
        np.c_[PLAIN, 1.7e9 + 86_400 * RNG.random(200)],
        np.c_[PLAIN, np.eye(3)[RNG.integers(3, size=200)], np.ones(200), np.zeros(200)],
        np.c_[PLAIN + 1e4, 2 * PLAIN[:, 0] - 3e4],
        np.vander(np.linspace(1990, 2020, 200), 3)[:, :2],
    ],
    ids=[
        "offset",
        "far offset",
        "tiny",
        "year",
        "timestamp",
        "dependent",
        "dependent offsets",
        "squared year",
    ],
)
def test_a_regression_in_awkward_units(inputs, method):
    np.testing.assert_allclose(
        fitted(inputs, TARGETS, method=method)[0], least_squares(inputs, TARGETS), atol=1e-5
    )


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(0, 10**6))
def test_the_fit_does_not_depend_on_scales_or_offsets(seed):
    rng = np.random.default_rng(seed)
    inputs = (PLAIN + 10 ** rng.uniform(-2, 6, 6)) * 10 ** rng.uniform(-10, 10, 6)
    inputs = np.c_[inputs, 3 * inputs[:, 0], np.zeros(200)]
    gain, offset = 10 ** rng.uniform(-10, 10), 10 ** rng.uniform(-2, 6)
    found = fitted(inputs, gain * (TARGETS + offset), np.zeros(9))[0]
    np.testing.assert_allclose(found / gain - offset, least_squares(PLAIN, TARGETS), atol=1e-5)


@pytest.mark.parametrize("inputs", [PLAIN * 1e-8, PLAIN + 1e4, PLAIN * np.logspace(-6, 6, 6)])
def test_a_penalty_in_awkward_units(inputs):
    rows = np.vstack([np.c_[np.ones(200), inputs] / np.sqrt(200), np.sqrt(1e-3) * np.eye(7)])
    exact = np.linalg.lstsq(rows, np.r_[TARGETS / np.sqrt(200), np.zeros(7)])[0]
    np.testing.assert_allclose(
        fitted(inputs, TARGETS, penalty=1e-3)[0], exact[0] + inputs @ exact[1:], atol=1e-6
    )


def test_a_frozen_weight_beside_offsets():
    inputs, start = PLAIN + 1e7, np.r_[0, 2.0, np.zeros(5)]
    found, theta = fitted(inputs, TARGETS, start, frozen=start != 0)
    rest = least_squares(PLAIN[:, 1:], TARGETS - 2 * PLAIN[:, 0])
    assert theta[1] == 2
    np.testing.assert_allclose(found, 2 * PLAIN[:, 0] + rest, atol=1e-5)


@pytest.mark.parametrize("name", ["breast_cancer", "wine", "iris"])
def test_raw_classification_data(name):
    inputs, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    peer = LogisticRegression(solver="newton-cg", tol=1e-10, max_iter=1000).fit(inputs, labels)
    network = spl.Network([inputs.shape[1], len(peer.coef_)])
    loss = "binary_cross_entropy" if len(peer.coef_) == 1 else "softmax_cross_entropy"
    penalty = network.pack([np.c_[0 * peer.intercept_, np.ones_like(peer.coef_)]]) / len(labels)
    problem = spl.Problem(network, spl.Data(inputs, labels), loss, penalty=penalty)
    result = spl.minimize(problem, network.initialize(0), max_evaluations=1000)
    assert result.fun == pytest.approx(
        problem.loss(network.pack([np.c_[peer.intercept_, peer.coef_]])), rel=1e-8
    )


def test_a_start_whose_loss_is_astronomical_does_not_loosen_the_tolerance():
    inputs, counts = datasets.load_diabetes(return_X_y=True, scaled=False)
    peer = PoissonRegressor(alpha=0, solver="newton-cholesky", tol=1e-12).fit(inputs, counts)
    problem = spl.Problem(spl.Network([10, 1]), spl.Data(inputs, counts), "poisson")
    start = problem.network.initialize(0)
    assert problem.loss(start) > 1e30
    np.testing.assert_allclose(spl.minimize(problem, start).x[1:], peer.coef_, rtol=1e-4)


def test_a_hidden_layer_on_raw_data():
    inputs, labels = datasets.load_wine(return_X_y=True)
    network = spl.Network([13, 5, 3])
    problem = spl.Problem(network, spl.Data(inputs, labels), "softmax_cross_entropy", penalty=1e-3)
    result = spl.minimize(problem, network.initialize(0), max_evaluations=5000)
    assert np.mean(network.predict(result.x, inputs).argmax(axis=1) == labels) > 0.95


@pytest.mark.parametrize("options", [{"method": "newton"}, {"preconditioner": "identity"}])
def test_a_method_that_offsets_defeat_does_not_claim_success(options):
    problem = spl.Problem(spl.Network([6, 1]), spl.Data(PLAIN + 1e11, TARGETS))
    result = spl.minimize(problem, np.zeros(7), steps=100, **options)
    least = spl.minimize(problem.with_data(spl.Data(PLAIN, TARGETS)), np.zeros(7)).fun
    assert result.fun > 10 * least and not result.success  # how far it gets depends on the rounding


@pytest.mark.parametrize("method", ["lbfgs", "newton", "scg", "gd"])
def test_nothing_moves_if_everything_is_frozen(method):
    problem = spl.Problem(spl.Network([1, 2, 1]), spl.Data([0, 1, 2], [1, 0, 2]), frozen=[True] * 7)
    result = spl.minimize(problem, np.arange(7), method)
    assert result.success and result.x.tolist() == list(range(7))
