import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import LinearOperator

import symplateau as spl
from symplateau.model import backprop, diagonal, hessian
from symplateau.series.domains import Multiprecision
from symplateau.symbolic.derivations import r_operator

y, t = sp.symbols("y t")
CAUCHY = sp.Lambda((y, t), sp.log(1 + (y - t) ** 2))  # not convex
LOSSES = ["squared", "binary_cross_entropy", "poisson", "softmax_cross_entropy", CAUCHY]


def make(sizes, loss="squared", activation="tanh", bias=True, samples=40, seed=0):
    rng = np.random.default_rng(seed)
    network = spl.Network(sizes, activation, bias)
    targets = rng.dirichlet(np.ones(sizes[-1] + (loss != "softmax_cross_entropy")), samples)[:, : sizes[-1]]
    data = spl.Data(rng.normal(size=(samples, sizes[0])), targets, rng.uniform(size=samples))
    problem = spl.Problem(network, data, loss, scale=1.7, penalty=rng.uniform(0, 0.01, network.size))
    return problem, network.initialize(seed)


def jacobian(function, theta, step=1e-5):
    return np.array([function(theta + e) - function(theta - e) for e in step * np.eye(len(theta))]) / step / 2


def assert_close(actual, expected, tolerance=1e-12):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.lists(st.integers(1, 9), min_size=2, max_size=5),
    st.sampled_from(LOSSES),
    st.sampled_from(["tanh", "gelu", "softplus", sp.sin(y)]),
    st.sampled_from([True, False, "hidden"]),
    st.sampled_from([1, 31, 257]),
)
def test_every_route_to_the_hessian_agrees_with_differences(sizes, loss, activation, bias, samples):
    sizes[-1] += loss == "softmax_cross_entropy"
    problem, theta = make(sizes, loss, activation, bias, samples)
    dense = problem.hessian(theta)
    assert_close(dense, jacobian(problem.gradient, theta), 1e-7)
    for compiled in (False, True):
        assert_close(problem.hessian_operator(theta, compiled=compiled) @ np.eye(problem.size), dense)
    assert_close(problem.hessian_diagonal(theta).value, np.diag(dense))
    assert problem.hessian_trace(theta) == spl.Estimate(pytest.approx(np.trace(dense)), 0)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("sizes", [[3, 70, 2], [4, 7, 6, 5, 3]])
def test_dense_hessian_over_several_blocks(sizes, loss):
    problem, theta = make(sizes, loss, samples=5000 if len(sizes) > 3 else 600)
    direction = problem.network.initialize(1)
    assert_close(problem.hessian(theta) @ direction, problem.hessian_operator(theta) @ direction)


@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("compiled", [False, True])
def test_gauss_newton(activation, compiled):
    problem, theta = make([2, 4, 3, 3], "softmax_cross_entropy", activation)
    inputs, predict = problem.data.inputs, problem.network.predict
    slopes = jacobian(lambda point: predict(point, inputs), theta, 1e-6)
    shares = np.exp(predict(theta, inputs))
    shares /= shares.sum(axis=1, keepdims=True)
    middle = shares[:, :, None] * (np.eye(3) - shares[:, None, :])
    expected = 1.7 * np.einsum("s,isa,sab,jsb->ij", problem.data.weights, slopes, middle, slopes)
    operator = problem.gauss_newton_operator(theta, compiled=compiled)
    assert_close(operator.toarray(), expected + np.diag(problem.penalty), 1e-8)


def test_wide_network_in_threads(monkeypatch):
    problem, theta = make([150, 301, 40, 10], "softmax_cross_entropy", samples=1100)
    directions = np.random.default_rng(1).normal(size=(problem.size, 3))
    operator = problem.hessian_operator(theta)
    products = operator @ directions
    assert_close(products, problem.hessian_operator(theta, compiled=False) @ directions)
    assert_close(problem.finite_difference_product(theta, directions[:, 0]), products[:, 0], 1e-5)
    with ThreadPoolExecutor(3) as pool:
        np.testing.assert_array_equal(list(pool.map(operator.matvec, directions.T)), products.T)
    monkeypatch.setattr("numba.config.NUMBA_NUM_THREADS", 1)
    np.testing.assert_array_equal(operator @ directions, products)


@pytest.mark.parametrize("compiled", [False, True])
def test_operator_keeps_its_point_and_survives_bad_vectors(compiled):
    problem, theta = make([2, 3, 2], "softmax_cross_entropy")
    operator, expected = problem.hessian_operator(theta, compiled=compiled), problem.hessian(theta)[:, 0]
    theta += 1
    assert isinstance(operator, LinearOperator)
    with pytest.raises(spl.NonFiniteError):
        operator @ np.full(problem.size, 1.7e308)
    with pytest.raises(spl.NonFiniteError, match="vector"):
        operator @ np.full(problem.size, np.nan)
    with pytest.raises(spl.InputError, match="shape"):
        operator @ np.ones((2, problem.size))
    first = np.eye(problem.size, 1, dtype=int)
    assert_close(operator @ first[:, 0].tolist(), expected)
    assert_close(operator @ first.astype(np.float32), expected[:, None])


@pytest.mark.parametrize("method", ["hessian", "hessian_operator", "hessian_diagonal", "hessian_trace"])
def test_bad_points(method):
    problem, theta = make([2, 3, 1], "poisson")
    with pytest.raises(spl.InputError, match="shape"):
        getattr(problem, method)(theta[1:])
    with pytest.raises(spl.NonFiniteError, match="not finite"):
        getattr(problem, method)(np.full_like(theta, 1e4))
    with pytest.raises(spl.AssumptionError, match="kink"):
        getattr(make([2, 3, 1], activation="relu")[0], method)(theta)


@pytest.mark.parametrize("compiled", [False, True])
def test_memory_is_linear(compiled):
    problem, theta = make([100, 200, 1], samples=2000)
    problem.hessian_operator(theta, compiled=compiled) @ theta
    tracemalloc.start()
    problem.hessian_operator(theta, compiled=compiled) @ theta
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * 8 * (2000 * 301 + problem.size)


def test_estimated_diagonal_and_trace_have_error_bars():
    problem, theta = make([3, 4, 4, 2])
    exact = np.diag(problem.hessian(theta))
    estimate, trace = problem.hessian_diagonal(theta, probes=400), problem.hessian_trace(theta, probes=400)
    assert 0.6 < np.std((estimate.value - exact) / estimate.error) < 1.4
    assert 0 < abs(trace.value - exact.sum()) < 4 * trace.error
    problem, theta = make([1, 1, 1, 501, 1], samples=3)
    assert problem.hessian_diagonal(theta).error.max() > 0


@pytest.mark.parametrize(("sizes", "exact"), [([3, 4, 2], True), ([3, 4, 4, 2], False)])
def test_lemma_6_is_exact_for_one_hidden_layer_only(sizes, exact):
    problem, theta = make(sizes)
    (state,) = problem.passes(theta, 2)
    recursive = diagonal.recursive_diagonal(problem.network, state) + problem.penalty
    assert np.allclose(recursive, np.diag(problem.hessian(theta)), rtol=1e-10, atol=0) == exact


@pytest.mark.parametrize("loss", ["squared", "poisson", "softmax_cross_entropy"])
@pytest.mark.parametrize("sizes", [[1, 2, 2], [1, 2, 1, 2]])
def test_dense_hessian_in_mpmath(sizes, loss):
    problem, theta = make(sizes, loss, samples=3)
    network, domain = problem.network, Multiprecision(60)
    precise = domain.from_floats

    def state(point):
        block = tuple(map(precise, next(backprop.blocks(network, problem.data))))
        return backprop.backpropagate(network, problem.loss_function, point, block, 2, domain=domain)

    dense = hessian.dense_hessian(network, [state(precise(theta))])
    differences = jacobian(
        lambda p: network.pack(state(p).gradient()), precise(theta), domain.context.mpf(1e-20)
    )
    assert np.abs(dense - differences).max() < 1e-35


@pytest.mark.parametrize("line", ["Rv", "Ru", "Rdelta", "Hd", "Rbelow"])
def test_the_symbolic_check_notices_a_flipped_sign(line):
    rules, name = r_operator.lemma7(), getattr(r_operator, line)
    rules[name] -= 2 * sp.Add.make_args(rules[name])[0]
    assert any(gap != 0 for gap in r_operator.direct_gap(rules))


def test_products_without_numba():
    code = (
        "import sys; sys.modules['numba'] = None\n"
        "import numpy as np, symplateau as spl\n"
        "problem = spl.Problem(spl.Network([1, 2, 1]), spl.Data([[1], [2]], [0, 1]))\n"
        "theta = np.arange(7) / 7\n"
        "assert np.allclose(problem.hessian_operator(theta) @ theta, problem.hessian(theta) @ theta)\n"
        "assert 'sympy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("patience", ["inf", "0"])
def test_products_keep_their_digits_where_a_softmax_is_nearly_certain(patience, monkeypatch):
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", patience)
    problem = spl.Problem(spl.Network([1, 2], bias=False), spl.Data([1], [0]), "softmax_cross_entropy")
    variance = np.exp(-30) / (1 + np.exp(-30)) ** 2  # p(1 - p), for logits 30 apart
    product = problem.gauss_newton_operator([30, 0]) @ np.array([0.7, 0.2])
    assert np.allclose(product, [variance / 2, -variance / 2], rtol=1e-12, atol=0)
