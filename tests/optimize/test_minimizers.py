import itertools

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, sparse
from scipy.sparse.linalg import LinearOperator
from sklearn.datasets import load_wine

import symplateau as spl
from symplateau import kernels
from symplateau.curvature import Adaptive, Jacobi
from symplateau.curvature.preconditioners import Curvature
from symplateau.symbolic.derivations import preconditioning

PRECONDITIONERS = [
    None,
    "jacobi",
    "adaptive",
    Adaptive("condition"),
    Adaptive("variance"),
    Adaptive(flat_only=True),
]


def regression(scales=(1, 1, 1), seed=0, gain=1.0, offset=0.0):
    """A linear problem and its least-squares solution."""
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(60, len(scales)))
    targets = gain * (inputs @ rng.normal(size=len(scales)) + 0.1 * rng.normal(size=60)) + offset
    solution = np.linalg.lstsq(np.column_stack([np.ones(60), inputs]), targets)[0] / np.r_[1, scales]
    return spl.Problem(spl.Network([len(scales), 1]), spl.Data(inputs * scales, targets)), solution


def one_unit(stretch=1.0, gain=1.0):
    x = np.linspace(-4, 4, 41)
    data = spl.Data(stretch * x[:, None], gain * (2 * np.tanh(x) - np.tanh(4 * x)), np.exp(-(x**2) / 8))
    return spl.Problem(spl.Network([1, 1, 1], bias=False), data)


@pytest.mark.parametrize("method", ["lbfgs", "scg", "gd"])
@pytest.mark.parametrize("preconditioner", PRECONDITIONERS)
def test_every_method_finds_the_same_minimum(method, preconditioner):
    problem, solution = regression([0.3, 1, 3])
    result = spl.minimize(problem, [0, 0, 0, 0], method, preconditioner)
    assert result.success and result.fun == problem.loss(result.x)
    np.testing.assert_allclose(result.x, solution, rtol=1e-6)
    result = spl.minimize(one_unit(), [1, 1], method, preconditioner)
    np.testing.assert_allclose(
        result.x, optimize.root(one_unit().gradient, [0.5, 1.1], tol=1e-12).x, rtol=1e-6
    )


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 8), st.sampled_from([1e-6, 1, 1e6]))
def test_scg_solves_a_quadratic_in_about_its_dimension(seed, size, gain):
    problem, solution = regression(np.ones(size), seed, gain)
    result = spl.minimize(problem, np.zeros(size + 1), "scg")
    np.testing.assert_allclose(result.x, solution, atol=1e-7 * gain)
    assert result.nit <= 2 * (size + 1)


@pytest.mark.parametrize("preconditioner", [None, "jacobi"])
@pytest.mark.parametrize(("stretch", "gain"), [(1e6, 1), (1e-6, 1), (1, 1e6), (1, 1e-6)])
def test_rescaled_data_give_the_rescaled_minimum(stretch, gain, preconditioner):
    units = np.array([1 / stretch, gain])
    result = spl.minimize(one_unit(stretch, gain), units, preconditioner=preconditioner)
    np.testing.assert_allclose(result.x / units, spl.minimize(one_unit(), [1, 1]).x, rtol=1e-6)


def test_neither_an_offset_nor_a_far_start_loosens_the_tolerance():
    for seed, method in itertools.product(range(10), ("scg", "gd")):
        problem, solution = regression(seed=seed, offset=1e6)
        np.testing.assert_allclose(spl.minimize(problem, np.zeros(4), method).x, solution, atol=1e-7, rtol=0)
    counts = spl.Problem(spl.Network([1, 1], bias=False), spl.Data([[1], [1]], [1, 3]), "poisson")
    for start in (-30, 30):
        assert spl.minimize(counts, [start]).x == pytest.approx(np.log(2))


@pytest.mark.parametrize("method", ["lbfgs", "scg", "gd"])
def test_exact_fits_and_dying_weights_converge(method):
    x = np.linspace(-2, 2, 9)[:, None]
    network = spl.Network([1, 1, 1], bias=False)
    exact = spl.Problem(network, spl.Data(x, 1.2 * np.tanh(x / 2)))
    np.testing.assert_allclose(spl.minimize(exact, [1, 1], method).x, [0.5, 1.2], rtol=1e-6)
    assert spl.minimize(exact, [0.5, 1.2], method).nit == 0
    crushed = spl.Problem(network, exact.data, penalty=5)
    np.testing.assert_allclose(spl.minimize(crushed, [1, 1], method).x, 0, atol=1e-9)


@pytest.mark.parametrize("budget", [5, 400])
def test_a_target_out_of_reach_does_not_hide_convergence(budget):
    network, x = spl.Network([2, 2, 1]), np.random.default_rng(0).normal(size=(33, 2))
    theta = network.initialize(0)
    fitted = spl.Problem(network, spl.Data(x, network.predict(theta, x)))
    result = spl.minimize(fitted, theta + 1e-13, "gd", learning_rate=0.05, target=0, max_evaluations=budget)
    assert result.success and result.nit <= 50


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_xor(activation):
    data = spl.Data([[0, 0], [0, 1], [1, 0], [1, 1]], [0, 1, 1, 0])
    problem = spl.Problem(spl.Network([2, 8, 8, 2], activation), data, "softmax_cross_entropy")
    result = spl.minimize(problem, problem.network.initialize(), target=1e-4)
    assert result.success and result.fun <= 1e-4


@pytest.mark.parametrize("wrap", [np.asarray, np.ndarray.tolist, sparse.csr_array])
def test_an_ideal_preconditioner_is_newtons_method(wrap):
    problem, solution = regression([1e-2, 1, 1e2])
    factor = np.linalg.cholesky(np.linalg.inv(problem.hessian(solution)))
    result = spl.minimize(problem, np.zeros(4), "gd", wrap(factor), learning_rate=1, momentum=0)
    assert result.nit == 1
    np.testing.assert_allclose(result.x, solution)


def test_diagonal_and_operator_preconditioners_follow_equation_4_8():
    problem, scales = one_unit(), np.array([0.5, 2.0])
    theta, change = np.ones(2), 0
    for _ in range(7):
        change = -0.1 * scales**2 * problem.gradient(theta) + 0.5 * change
        theta = theta + change
    for A in (scales, LinearOperator((2, 2), lambda y: scales * y, dtype=float)):
        result = spl.minimize(problem, [1, 1], "gd", A, learning_rate=0.1, momentum=0.5, steps=7)
        assert (result.success, result.nit, result.cost) == (False, 7, 8)
        np.testing.assert_allclose(result.x, theta)


def test_adaptation_helps_descent_on_a_badly_scaled_problem():
    problem, solution = regression([0.2, 1, 5])
    options = {"momentum": 0, "target": problem.loss(solution) * 1.001}
    plain, adaptive, jacobi = (
        spl.minimize(problem, np.zeros(4), "gd", A, **options).cost
        for A in ("identity", "adaptive", "jacobi")
    )
    assert jacobi < adaptive < plain / 3


@pytest.mark.parametrize("preconditioner", [None, "adaptive", "jacobi"])
def test_online_learning_is_seeded_and_nears_the_minimum(preconditioner):
    problem, solution = regression([0.5, 1, 2])
    options = {"batch_size": 8, "steps": 600, "learning_rate": 0.05, "momentum": 0.5}
    first, again, other = (
        spl.minimize(problem, np.zeros(4), "gd", preconditioner, seed=seed, **options) for seed in (0, 0, 1)
    )
    assert first.fun == again.fun != other.fun
    assert first.fun == problem.loss(first.x) < 1.5 * problem.loss(solution)


def fixed_curvature(matrix, loss=1.0):
    return Curvature(matrix.__matmul__, matrix.diagonal, loss)


HESSIAN = np.array([[9.0, 1, 0.5], [1, 2, 0.3], [0.5, 0.3, 0.4]])


@pytest.mark.parametrize("objective", ["trace", "condition", "variance"])
def test_objective_gradients_match_differences(objective):
    state = Adaptive(objective, power_steps=3000).started(3, np.random.default_rng(0))
    state.a = np.array([-1.0, 0.2, 0.7])
    state.scales, state._rng = kernels.preconditioner_scales(state.a), np.random.default_rng(1)
    probes = np.random.default_rng(1).standard_normal((8, 3))

    def value(a):
        matrix = HESSIAN / np.outer(1 + np.exp(-a), 1 + np.exp(-a))
        values = np.linalg.eigvalsh(matrix)
        taus = np.einsum("ki,ij,kj->k", probes, matrix, probes) / (probes**2).sum(axis=1)
        ratios = {"trace": values[-1] / values.sum(), "condition": values[-1] / values[0]}
        return ratios.get(objective, taus.var() / taus.mean() ** 2)

    slope = state.objective_gradient(HESSIAN.__matmul__, HESSIAN.diagonal() if objective == "trace" else None)
    differences = [(value(state.a + e) - value(state.a - e)) / 2e-6 for e in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(slope, differences, rtol=1e-5)


@pytest.mark.parametrize("kind", ["trace", "condition", "variance", "online"])
def test_adaptation_lowers_the_condition_number_within_its_bounds(kind):
    state = Adaptive("trace" if kind == "online" else kind).started(3, np.random.default_rng(0))
    for _ in range(200):
        before = state.a
        for _ in range(20 * (kind == "online")):
            state.observe(fixed_curvature(HESSIAN))
        state.adapt(fixed_curvature(HESSIAN), 20)
        assert np.abs(state.a - before).max() <= 0.5 + 1e-12 and np.abs(state.a).max() <= 6
    assert np.linalg.cond(HESSIAN * np.outer(state.scales, state.scales)) < np.linalg.cond(HESSIAN) / 3


def test_when_adaptation_is_skipped():
    rng = np.random.default_rng(0)
    state = Adaptive(flat_only=True).started(3, rng)
    assert [state.adapt(fixed_curvature(HESSIAN, loss), 20) for loss in (1, 0.5, 0.49)] == [
        False,
        False,
        True,
    ]
    assert not Adaptive().started(3, rng).adapt(fixed_curvature(-HESSIAN), 20)
    assert not Jacobi().started(3, rng).adapt(fixed_curvature(0 * HESSIAN), 20)


def test_the_symbolic_check_of_4_12_notices_a_flipped_sign():
    right = 2 * preconditioning.ds * preconditioning.e * preconditioning.image / preconditioning.length**2
    assert preconditioning.implicit_gap(right, 2) == sp.S.Zero != preconditioning.implicit_gap(-right, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_evaluations": 2}, "max_evaluations"),
        ({"tolerance": 1e-30}, "rounding"),
        ({"preconditioner": [1, 1, 1, 0]}, "rounding"),
        ({"method": "gd", "learning_rate": 50}, "diverged"),
        ({"method": "gd", "learning_rate": 50, "batch_size": 2, "steps": 5000}, "diverged"),
    ],
)
def test_failure_raises_and_keeps_the_last_point(options, message):
    with pytest.raises(spl.ConvergenceError, match=message) as caught:
        spl.minimize(regression()[0], np.zeros(4), **{"max_evaluations": 5000} | options)
    assert not caught.value.result.success and np.isfinite(caught.value.result.x).all()


def test_a_callback_sees_falling_losses_and_can_stop():
    losses = []

    def watch(result):
        losses.append(result.fun)
        if result.nit == 4:
            raise StopIteration

    result = spl.minimize(one_unit(), [3, -1], callback=watch)
    assert len(losses) == 4 and losses == sorted(losses, reverse=True) and not result.success


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start": [1]}, "start"),
        ({"start": [1, np.nan]}, "start"),
        ({"method": "adam"}, "method"),
        ({"preconditioner": "ilu"}, "preconditioner"),
        ({"preconditioner": np.eye(3)}, "shape"),
        ({"preconditioner": [1, np.inf]}, "finite"),
        ({"learning_rate": 0.1}, "gd"),
        ({"method": "gd", "momentum": 1}, "momentum"),
        ({"method": "gd", "batch_size": 4}, "steps"),
        ({"tolerance": 0}, "tolerance"),
        ({"callback": 3}, "callback"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(spl.InputError, match=message):
        spl.minimize(one_unit(), **{"start": [1, 1]} | options)


def test_damping_from_saturated_outputs_does_not_stall_a_convex_problem():
    inputs, labels = load_wine(return_X_y=True)
    problem = spl.Problem(spl.Network([13, 3]), spl.Data(inputs, np.eye(3)[labels]), "softmax_cross_entropy")
    assert spl.minimize(problem, problem.network.initialize(0), preconditioner="jacobi", target=1e-3).success


def test_a_run_that_rests_early_does_not_claim_its_steps():
    result = spl.minimize(regression()[0], np.zeros(4), "gd", tolerance=1e-300, steps=10**5)
    assert result.nit < 10**5 and "before its `steps`" in result.message
