import copy
import itertools
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import symplateau as spl
from symplateau.model.importers.batch_weights import epoch_weights
from symplateau.model.training import training_of

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

rng = np.random.default_rng(0)
X, WEIGHTS = rng.normal(size=(400, 3)), rng.uniform(0.5, 4, 400)
CASES = {
    "one output": (MLPRegressor, {}, X[:, 0] ** 2, lambda y: y),
    "two outputs": (MLPRegressor, {}, np.sin(X[:, :2]), lambda y: y),
    "poisson": (MLPRegressor, {"loss": "poisson"}, rng.poisson(2, 400), np.exp),
    "binary": (MLPClassifier, {}, np.where(X[:, 0] > 0, "yes", "no"), lambda y: expit(np.c_[-y, y])),
    "classes": (MLPClassifier, {}, 10 * X.argmax(axis=1), lambda y: softmax(y, axis=1)),
    "multilabel": (MLPClassifier, {}, (X > 0).astype(int), expit),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize(("activation", "weights"), [("tanh", None), ("logistic", WEIGHTS), ("relu", None)])
def test_predictions_and_a_real_step(case, activation, weights):
    kind, options, y, link = CASES[case]
    options = options | {"solver": "sgd", "momentum": 0, "alpha": 3.0, "batch_size": 400, "warm_start": True}
    mlp = kind(
        hidden_layer_sizes=(4, 3),
        activation=activation,
        max_iter=1,
        learning_rate_init=0.1,
        random_state=0,
        **options,
    ).fit(X, y)
    problem, theta = spl.from_sklearn(mlp, X, y, weights)
    expected = mlp.predict_proba(X) if kind is MLPClassifier else mlp.predict(X).reshape(400, -1)
    np.testing.assert_allclose(link(problem.network.predict(theta, X)), expected, atol=1e-12)
    after = spl.from_sklearn(mlp.fit(X, y, sample_weight=weights), X, y)[1]
    np.testing.assert_allclose((theta - after) / 0.1, problem.gradient(theta), atol=1e-12)


def test_the_penalty_of_minibatches_and_of_lbfgs():
    y = X[:, 0] ** 2
    mlp = MLPRegressor(
        hidden_layer_sizes=3, activation="tanh", solver="sgd", alpha=5.0, momentum=0, learning_rate_init=1e-7
    )
    problem, theta = spl.from_sklearn(mlp.partial_fit(X, y), X, y)
    after = spl.from_sklearn(mlp.partial_fit(X, y), X, y)[1]
    np.testing.assert_allclose((theta - after) / 2e-7, problem.gradient(theta), atol=1e-5)
    mlp = MLPRegressor(
        hidden_layer_sizes=3, activation="tanh", solver="lbfgs", alpha=5.0, random_state=0
    ).fit(X, y)
    problem, theta = spl.from_sklearn(mlp, X, y)
    assert problem.loss(theta) == pytest.approx(mlp.loss_, rel=1e-12)


@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_model_goes_on_from_what_is_written(early_stopping):
    inputs, y = X.astype(np.float32), X[:, 0]
    mlp = MLPRegressor(
        hidden_layer_sizes=3, learning_rate_init=0.05, early_stopping=early_stopping, random_state=0
    )
    problem, _ = spl.from_sklearn(mlp.fit(inputs, y), inputs, y)
    theta = problem.network.initialize(1)
    assert spl.to_sklearn(mlp, theta) is mlp and mlp.coefs_[0].dtype == np.float32
    np.testing.assert_allclose(mlp.predict(inputs), problem.network.predict(theta, X)[:, 0], atol=1e-5)
    mlp.set_params(learning_rate_init=1e-9).fit(inputs, y)
    assert mlp.n_iter_ > 10
    np.testing.assert_allclose(spl.from_sklearn(mlp, inputs, y)[1], theta, atol=1e-5)


def test_a_real_stall_is_ended():
    x = 2 * np.random.default_rng(0).normal(size=(200, 1))
    y = (2 * np.tanh(x) - np.tanh(4 * x)).ravel()
    stalls = 0
    for seed in range(6):
        options = {"learning_rate_init": 0.02, "max_iter": 600, "tol": 1e-7, "warm_start": True}
        mlp = MLPRegressor(hidden_layer_sizes=2, activation="tanh", random_state=seed, **options).fit(x, y)
        report = spl.diagnose(*spl.from_sklearn(mlp, x, y))
        if report.status == "stalled":
            stalls += 1
            assert copy.deepcopy(mlp).fit(x, y).loss_ > 0.9 * report.loss
            assert spl.to_sklearn(mlp, report.escape()).fit(x, y).loss_ < 0.5 * report.loss
    assert stalls


def test_a_classifier_at_a_proper_minimum():
    y = (X + np.sin(99 * X[::-1])).argmax(axis=1)
    mlp = MLPClassifier(2, "tanh", solver="lbfgs", alpha=1, random_state=0).fit(X, y)
    assert spl.diagnose(*spl.from_sklearn(mlp, X, y)).status == "minimum"


def test_frames_sparse_matrices_and_bad_input():
    frame, y = pd.DataFrame(X, columns=[*"abc"]), pd.Series(X[:, 0] > 0)
    mlp = MLPClassifier((2,), max_iter=1).fit(frame, y)
    forms = (frame, y), (sparse.csr_array(X), y.to_frame()), (X.tolist(), y.tolist())
    assert len({problem.loss(theta) for problem, theta in (spl.from_sklearn(mlp, *f) for f in forms)}) == 1
    for arguments, message in [
        ((mlp, frame[[*"bac"]], y), "columns"),
        ((mlp, X[:, :2], y), "3 inputs"),
        ((mlp, X, np.arange(400)), "labels"),
        ((mlp, X, y[:5]), "rows"),
        ((MLPClassifier(), X, y), "fit"),
        (("mlp", X, y), "MLPRegressor"),
    ]:
        with pytest.raises(spl.InputError, match=message):
            spl.from_sklearn(*arguments)
    with pytest.raises(spl.InputError, match="shape"):
        spl.to_sklearn(mlp, [1, 2])


def test_the_libraries_load_only_when_used():
    code = "import sys, symplateau as s; s.from_torch; assert not {'torch', 'sklearn'} & {*sys.modules}"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_ragged_labels_and_weights_that_would_overflow():
    mlp = MLPClassifier(2, max_iter=1).fit(X.astype(np.float32), X[:, 0] > 0)
    with pytest.raises(spl.InputError, match="every row"):
        spl.from_sklearn(mlp, X[:2], [[1], [1, 0]])
    with pytest.raises(spl.InputError, match="too large"):
        spl.to_sklearn(mlp, np.full(11, 1e300))


@pytest.mark.parametrize("weights", [[1, 1, 1, 1, 1, 1], [0.01, 1, 1, 30, 0, 2]])
@pytest.mark.parametrize("sizes", [[4, 2], [3, 3], [2, 2, 2]])
def test_random_batches_against_every_order(weights, sizes):
    weights, shares, strength = np.array(weights, float), np.zeros(6), 0.0
    for order in map(list, itertools.permutations(range(6))):
        own, factor = epoch_weights(weights[order], sizes, shuffled=False)
        shares[order] += own / 720
        strength += factor / 720
    found = epoch_weights(weights, sizes, shuffled=True)
    np.testing.assert_allclose(np.r_[found], np.r_[shares, strength], rtol=1e-9)


def test_many_distinct_weights_and_batches_without_weight():
    weights = np.random.default_rng(0).lognormal(size=1_200)
    assert epoch_weights(weights, [40] * 30, True)[0].sum() == pytest.approx(1, abs=1e-6)
    for shuffled in (False, True):
        with pytest.raises(spl.InputError, match="weight 0"):
            epoch_weights(np.array([0.0, 0, 1, 2]), [2, 2], shuffled)


@pytest.mark.parametrize(
    ("batch", "shuffle", "weights"), [(1, True, WEIGHTS), (7, False, WEIGHTS), (399, False, None)]
)
def test_an_epoch_of_small_or_uneven_batches(batch, shuffle, weights):
    y, options = X[:, 0] ** 2, {"batch_size": batch, "shuffle": shuffle, "learning_rate_init": 1e-10}
    mlp = MLPRegressor(hidden_layer_sizes=3, activation="tanh", solver="sgd", alpha=2, momentum=0, **options)
    problem, theta = spl.from_sklearn(mlp.partial_fit(X, y), X, y, weights)
    after = spl.from_sklearn(mlp.partial_fit(X, y, weights), X, y)[1]
    np.testing.assert_allclose((theta - after) / 1e-10 / -(-400 // batch), problem.gradient(theta), atol=1e-4)


@pytest.mark.parametrize("solver", ["sgd", "adam", "lbfgs"])
def test_a_pipeline_and_a_copy_of_its_solver(solver):
    inputs, y = 100 + 9 * X, X.argmax(axis=1)
    mlp = MLPClassifier(4, solver=solver, batch_size=400, max_iter=5, random_state=0)
    pipeline = make_pipeline(StandardScaler(), "passthrough", make_pipeline(mlp)).fit(inputs, y)
    problem, theta = pickle.loads(pickle.dumps(spl.from_sklearn(pipeline, inputs, y)))
    training = training_of(problem)
    np.testing.assert_allclose(softmax(training.outputs(theta).values, 1), pipeline.predict_proba(inputs))
    assert training.on(inputs, y).objective.loss(theta) == pytest.approx(problem.loss(theta))
    assert spl.to_sklearn(pipeline, theta).fit(inputs, y) is pipeline
    np.testing.assert_allclose(
        [*training.run(theta, 5)][-1], spl.from_sklearn(pipeline, inputs, y)[1], atol=1e-9
    )
    assert np.abs(problem.hessian(theta) - problem.gauss_newton_operator(theta).toarray()).max() > 1e-3
    mlp.coefs_[0][:] = np.nan
    assert np.isnan(spl.from_sklearn(pipeline, inputs, y)[1]).any()


def test_rows_are_not_paired_against_their_index():
    frame = pd.DataFrame(X)
    mlp = MLPClassifier(2, max_iter=1).fit(frame, frame[0] > 0)
    with pytest.raises(spl.InputError, match="index"):
        spl.from_sklearn(mlp, frame, (frame[0] > 0)[::-1])
    with pytest.raises(spl.InputError, match="index"):
        spl.from_torch(pytest.importorskip("torch").nn.Linear(3, 1), frame, frame[0][::-1])
