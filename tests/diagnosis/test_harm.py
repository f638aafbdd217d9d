"""A report is not confidently wrong, and an escape helps the user's own training."""

import pickle

import numpy as np
import pytest
import sympy as sp
from diagnosis.cases import jittered, narrow_minimum, only, split, with_sgd
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPRegressor
from sklearn.preprocessing import scale

import symplateau as spl
from symplateau import examples

y, t = sp.symbols("y t")
XOR = spl.Data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])


@pytest.mark.parametrize(
    "loss",
    [
        1 - sp.exp(-((y - t) ** 2)),
        1 - sp.exp(-((y - 2 * t) ** 2)),
        y**2 - 9 * sp.exp(-((y - 3 * t) ** 2)) * t**2,
    ],
    ids=["flat far from the targets", "flat at the targets too", "a deeper well elsewhere"],
)
def test_a_failed_search_for_the_floor_is_no_fit(loss):
    x, network = np.linspace(-1, 1, 20), spl.Network([1, 3, 1])
    problem = spl.Problem(network, spl.Data(x, 100 + x), sp.Lambda((y, t), loss))
    for theta in (network.initialize(), np.zeros(network.size)):
        report = spl.diagnose(problem, theta)
        assert report.status != "fitted" and report.floor is None


def test_a_convex_loss_of_ones_own_has_a_floor():
    x, network = np.linspace(-1, 1, 20), spl.Network([1, 1])
    problem = spl.Problem(network, spl.Data(x, x), sp.Lambda((y, t), sp.cosh(y - t)))
    report = spl.diagnose(problem, [0, 1.01])
    assert report.status == "fitted" and report.floor == pytest.approx(1)


@settings(derandomize=True, max_examples=15, deadline=None)
@given(st.sampled_from([1e-7, 1e-4, 1]), st.sampled_from([-1, 1]), st.sampled_from([-0.5, 0.3, 1.5]))
def test_classify_and_diagnose_agree(size, sign, lam):
    inputs = np.random.default_rng(0).normal(size=(200, 1))
    network, theta = spl.Network([1, 1, 1], bias="hidden"), [0.3, 1, 1]
    plateau = spl.prescribe_H(network, theta, inputs, 1e-2 * size * sign * np.eye(2)).plateau
    found = only(spl.diagnose(plateau.problem, plateau.theta(lam)), "merged")
    assert found.verdict == plateau.classify(lam) == ("minimum" if sign * lam * (1 - lam) > 0 else "saddle")


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_sgd_can_follow_the_escape(rate):
    network = spl.Network([2, 4, 1], "relu")
    problem = spl.Problem(network, XOR, "binary_cross_entropy")
    starts = np.random.default_rng(0).uniform(-0.7, 0.7, (60, network.size))  # about as PyTorch draws them
    ends = spl.simulate(problem, starts, learning_rate=rate, steps=500).theta[:, -1]
    stalls = [theta for theta in ends if spl.diagnose(problem, theta).status == "stalled"]
    escapes = [spl.diagnose(problem, theta).escape() for theta in stalls]
    after = spl.simulate(problem, escapes, learning_rate=rate, steps=500).theta[:, -1]
    # In float32 a sigmoid does not come back from a spike, so there must be none.
    first = spl.simulate(problem, escapes, learning_rate=rate, steps=30).theta
    assert max(map(problem.loss, first.reshape(-1, problem.size))) < np.log(2)
    assert len(stalls) > 5
    assert all(problem.loss(end) < problem.loss(stall) / 2 for stall, end in zip(stalls, after, strict=True))
    for theta in escapes:
        incoming, outgoing = network.unpack(theta)
        used = outgoing[0, 1:] != 0
        np.testing.assert_allclose(np.linalg.norm(incoming, axis=1)[used], abs(outgoing[0, 1:])[used])


def test_an_escape_that_the_optimizer_cannot_follow_is_withheld():
    x = np.linspace(-1, 1, 30)
    problem, theta = (
        spl.Problem(spl.Network([1, 1, 1], bias=False), spl.Data(x, 9 * np.tanh(x))),
        [0.5, 2.0],
    )
    sharpness = np.linalg.eigvalsh(problem.hessian(spl.diagnose(problem, theta).escape()))[-1]
    for rate, follows in ((1 / sharpness, True), (30 / sharpness, False)):
        assert (spl.diagnose(with_sgd(problem, rate), theta).move is not None) == follows


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_an_escape_does_not_overfit():
    X, held_X, target, held_target = train_test_split(
        *map(scale, load_diabetes(return_X_y=True)), random_state=0
    )
    mlp = MLPRegressor(max_iter=1500, random_state=0).fit(X, target)
    problem, theta = spl.from_sklearn(mlp, X, target)
    score = mlp.score(held_X, held_target)
    for validation in (None, (held_X, held_target)):
        report = spl.diagnose(problem, theta, validation)
        assert "Keep going" not in str(report) and not report.causes
        assert (
            spl.to_sklearn(mlp, report.escape() if report.move else theta).score(held_X, held_target)
            > score - 0.02
        )
    assert report.validation_loss == pytest.approx((1 - score) * held_target.var() / 2)


def test_validation_stops_the_descent_on_few_samples():
    rng, network = np.random.default_rng(0), spl.Network([1, 20, 1])
    x = rng.normal(size=330)
    seen, unseen = (spl.Data(part, part + 0.5 * rng.normal(size=len(part))) for part in np.split(x, [30]))
    problem, theta = spl.Problem(network, seen), network.initialize()
    loss = problem.with_data(unseen).loss
    watched, blind = (spl.diagnose(problem, theta, given).escape() for given in (unseen, None))
    assert loss(watched) < min(loss(theta), 0.16, loss(blind))


def test_a_large_gain_over_a_short_way_is_unconverged():
    x, network = np.linspace(-3, 3, 60), spl.Network([1, 12, 12, 1], "relu")
    theta = network.initialize()
    targets = network.predict(theta, x) + 1e-4 * np.sin(99 * x[:, None])
    problem = spl.Problem(network, spl.Data(x, 1e-3 * targets))
    network.unpack(theta)[-1][:] *= 1e-3
    network.unpack(theta)[-1][0, 0] += 0.2 * 1e-3 * targets.std()
    report = spl.diagnose(problem, theta)
    assert report.status == "unconverged" and report.descent_gain > 0.99 * report.loss
    assert "dead" in {found.kind for found in report.findings}


def test_reports_and_findings_pickle():
    plateau = examples.example1(500)
    report = spl.diagnose(plateau.problem, jittered(plateau.theta(1.5), 1e-3))
    data = pickle.dumps(report)
    assert len(data) < 3_000 and pickle.loads(data).to_dict() == report.to_dict()
    assert pickle.loads(pickle.dumps(report.findings[0])).escape_time == report.findings[0].escape_time > 0


@pytest.mark.parametrize("lam", [0.3, 1.5])
@pytest.mark.parametrize("part", ["outgoing", "incoming", "bias", "other unit"])
def test_frozen_weights_never_move(part, lam):
    problem, theta = split(*narrow_minimum((2, 2, 1)), lam)
    layer, frozen = problem.layers[0], np.zeros(problem.size, bool)
    parts = {"outgoing": layer.outgoing, "incoming": layer.incoming[0], "bias": layer.following_bias}
    frozen[parts.get(part, layer.incoming[2])] = True
    problem, theta = spl.Problem(problem.network, problem.data, frozen=frozen), jittered(theta, 1e-6)
    report = spl.diagnose(problem, theta)
    found = only(report, "merged")
    assert found.units == (0, 1) and (found.verdict == "undetermined") == (part == "incoming")
    if part == "outgoing":
        lowest = np.linalg.eigvalsh(problem.hessian(theta)[np.ix_(~frozen, ~frozen)])[0]
        assert found.verdict == ("minimum" if lowest > 0 else "saddle")
    assert report.move or found.verdict != "saddle"
    if report.move:
        np.testing.assert_array_equal(report.escape()[frozen], theta[frozen])


@pytest.mark.parametrize(("activation", "hidden"), [("tanh", [8, 8]), ("gelu", [8])])
def test_an_escape_from_tiny_weights_can_be_trained_on(activation, hidden):
    rng = np.random.default_rng(0)
    X, network = rng.standard_normal((200, 3)), spl.Network([3, *hidden, 1], activation)
    problem = spl.Problem(network, spl.Data(X, 2 * np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 2))
    stall = 0.003 * rng.standard_normal(network.size)
    theta = spl.diagnose(problem, stall).escape()
    assert problem.loss(theta) > problem.loss(stall) / 200  # it stops after a hundredfold fall
    for _ in range(200):
        theta = theta - 0.03 * problem.gradient(theta)
    assert problem.loss(theta) < problem.loss(stall) / 2
