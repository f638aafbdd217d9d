"""The driver and the check of a minimizer, on objectives that are not networks."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize

import symplateau as spl
from symplateau.curvature import SymmetricOperator
from symplateau.curvature.preconditioners import Preconditioner
from symplateau.estimate import Estimate
from symplateau.model.protocols import Objective, Rounding
from symplateau.optimize import (
    Meter,
    Metered,
    descend,
    lbfgs,
    local_minimum,
    newton,
    newton_search,
    search_minimum,
)


class Function(Objective):
    """A function with its derivatives, computed in `dtype`, and with a known `bias` of its gradient."""

    smooth, work = True, 1.0

    def __init__(self, f, slope, curvature, size, dtype=float, frozen=(), bias=0.0):
        self.f, self.slope, self.curvature, self.size, self.dtype = f, slope, curvature, size, dtype
        self.penalty, self.frozen, self.bias = np.zeros(size), np.isin(np.arange(size), frozen), bias

    def loss(self, theta):
        return float(self.f(np.asarray(theta, self.dtype)) + np.sum(self.bias * theta))

    def loss_and_gradient(self, theta):
        return self.loss(theta), (
            self.slope(np.asarray(theta, self.dtype)).astype(float) + self.bias
        ) * ~self.frozen

    def hessian_operator(self, theta):
        matrix = self.curvature(np.asarray(theta, self.dtype)) * np.outer(~self.frozen, ~self.frozen)
        return SymmetricOperator(self.size, matrix.astype(float).dot, np.finfo(self.dtype).eps)

    def natural_units(self, theta):
        return np.ones(self.size)

    def gradient_scale(self, theta):
        return np.ones(self.size)

    def rounding(self, theta):
        size = 8 * np.finfo(self.dtype).eps * np.abs(self.curvature(theta)) @ np.abs(theta)
        return Rounding(8 * np.finfo(self.dtype).eps * abs(self.loss(theta)) + size.sum() ** 2, size)

    def estimate(self, theta, statistic):
        exact = Function(
            self.f, self.slope, self.curvature, self.size, self.dtype, np.flatnonzero(self.frozen)
        )
        return Estimate(statistic(self), np.abs(statistic(self) - statistic(exact)))


def rosenbrock(size=4, **options):
    """Moved so that no float holds its minimizer, which is 1.1 in every entry."""
    parts = (lambda x: optimize.rosen(x / 1.1) + 1, lambda x: optimize.rosen_der(x / 1.1) / 1.1)
    return Function(*parts, lambda x: optimize.rosen_hess(x / 1.1) / 1.21, size, **options)


def power(exponent, sign=1):
    """x² ± y^exponent."""
    return Function(
        lambda x: x[0] ** 2 + sign * x[1] ** exponent,
        lambda x: np.array([2 * x[0], sign * exponent * x[1] ** (exponent - 1)]),
        lambda x: np.diag([2, sign * exponent * (exponent - 1) * x[1] ** (exponent - 2)]),
        2,
    )


@pytest.mark.parametrize("method", ["lbfgs", "newton", "scg", "gd"])
@pytest.mark.parametrize(("dtype", "accuracy"), [(float, 1e-7), (np.float32, 3e-3)])
def test_every_method_in_either_precision(method, dtype, accuracy):
    result = spl.minimize(rosenbrock(3, dtype=dtype), np.zeros(3), method, max_evaluations=10_000)
    assert result.success
    np.testing.assert_allclose(result.x, 1.1, atol=accuracy)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"method": "newton"},
        {"preconditioner": "jacobi"},
        {"preconditioner": "adaptive"},
        {"method": "gd", "preconditioner": np.eye(4) + 0.3},
    ],
)
def test_frozen_parameters_stay(options):
    result = spl.minimize(rosenbrock(frozen=[1]), [1, 0.7, 1, 1], **options)
    rest = optimize.root(lambda x: rosenbrock().gradient(np.insert(x, 1, 0.7))[[0, 2, 3]], [0.9, 0.5, 0.2])
    assert result.x[1] == 0.7
    np.testing.assert_allclose(result.x[[0, 2, 3]], rest.x, rtol=1e-6)


def test_a_run_says_why_it_ended_and_shares_its_meter():
    meter, start = Meter(), np.zeros(4)
    stopped = descend(Metered(rosenbrock(), meter), start, stop=lambda run: run.distance > 0.5)
    spent = descend(Metered(rosenbrock(), meter), start, budget=10)
    assert (stopped.reason, spent.reason) == ("stopped", "budget") and 10 <= spent.cost < 15
    assert meter.cost == stopped.cost + spent.cost == meter.gradients
    assert spent.losses == sorted(spent.losses, reverse=True) and len(spent.losses) == spent.steps + 1
    assert descend(rosenbrock(dtype=np.float32, bias=1e-9), start, tolerance=1e-12).reason == "stalled"


@pytest.mark.parametrize("pairs", [2, 3, 7])
def test_the_memory_gives_the_step_of_dense_bfgs(pairs):
    rng, memory = np.random.default_rng(0), lbfgs._Memory(3, 5)
    moves, gradient = rng.normal(size=(pairs, 5)), rng.normal(size=5)
    changes = moves * rng.uniform(0.1, 10, (pairs, 5))
    inverse = np.eye(5) * (moves[-1] @ changes[-1]) / (changes[-1] @ changes[-1])
    for s, y in zip(moves, changes, strict=True):
        memory.add(s, y, Preconditioner())
    for s, y in zip(moves[-3:], changes[-3:], strict=True):
        left = np.eye(5) - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    np.testing.assert_allclose(memory.step(gradient, Preconditioner()), -inverse @ gradient)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([0, 1e-12, 1]), st.floats(-3, 3))
def test_no_point_of_the_trust_region_beats_its_step(seed, first_slope, exponent):
    rng, radius = np.random.default_rng(seed), 10**exponent
    values, slopes = np.sort(rng.normal(1, 1, 3)), rng.normal(size=3) * [first_slope, 1, 1]
    others = rng.normal(size=(2000, 3))
    others *= radius * rng.random((2000, 1)) ** 0.1 / np.linalg.norm(others, axis=1, keepdims=True)
    step = newton._within(radius, values, slopes)
    assert np.linalg.norm(step) <= 1.05 * radius
    assert step @ slopes + step**2 @ values / 2 <= (others @ slopes + others**2 @ values / 2).min()


@pytest.mark.parametrize("options", [{}, {"dtype": np.float32}, {"bias": 1e-6 * np.cos(np.arange(12))}])
def test_the_error_of_a_minimizer_covers_rounding_and_quadrature(options):
    objective = rosenbrock(12, **options)
    minimum = pickle.loads(pickle.dumps(local_minimum(objective, newton_search(objective, np.ones(12)))))
    assert (np.abs(minimum.theta - 1.1) <= minimum.error).all() and minimum.error.max() < 1e-2
    assert abs(np.sum(minimum.theta - 1.1)) <= minimum.propagated(np.sum)
    assert "bias" not in options or minimum.error.max() < 100 * np.abs(minimum.theta - 1.1).max()


@pytest.mark.parametrize(
    ("objective", "theta", "message"),
    [
        (power(4), [0.1, 0.05], "degenerate"),
        (power(4), [0, 1e-5], "degenerate"),
        (power(3), [0, 1e-9], "degenerate"),
        (power(2, -1), [0, 0], "saddle"),
        (power(2), [3, 3], "did not converge"),
        (rosenbrock(bias=0.5), np.ones(4), "degenerate|did not converge"),
        (rosenbrock(2, frozen=[0, 1]), np.ones(2), "frozen"),
    ],
)
def test_what_is_no_nondegenerate_minimizer(objective, theta, message):
    with pytest.raises(spl.SymplateauError, match=message):
        local_minimum(objective, np.array(theta, float))


def test_rounding_excuses_no_large_gradient():
    with pytest.raises(spl.ConvergenceError, match="rounding"):
        spl.minimize(rosenbrock(dtype=np.float16, bias=0.01), np.zeros(4))


@pytest.mark.parametrize("seed", [219, 594])
def test_outputs_that_are_only_rounding_are_no_success(seed, monkeypatch):
    """Huge weights cancel in dependent columns. With these seeds the noisy gradient is small by chance."""
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "0")  # the chance depends on the order of the sums
    rng = np.random.default_rng(seed)
    n = rng.integers(2, 6)
    x = rng.normal(size=(60, n))
    y = x @ rng.normal(size=n) + 0.3 * rng.normal(size=60)
    x = np.c_[x, x @ rng.normal(size=(n, rng.integers(1, 3))) if seed % 2 else x[:, 0]]
    x = x * 10 ** rng.uniform(-3, 3, x.shape[1]) + 10 ** rng.uniform(0, 4, x.shape[1])
    problem = spl.Problem(spl.Network([x.shape[1], 1]), spl.Data(x, y))
    with pytest.raises(spl.ConvergenceError):
        spl.minimize(problem, rng.normal(size=problem.size) * 10 ** rng.uniform(8, 22), max_evaluations=500)


def test_a_search_goes_on_if_it_cannot_finish_early():
    objective, tried = rosenbrock(4), []

    def finish(theta):
        tried.append(theta)
        if len(tried) == 1:
            raise spl.AssumptionError("Not yet.")
        return local_minimum(objective, theta)

    np.testing.assert_allclose(search_minimum(objective, np.ones(4), finish).theta, 1.1, rtol=1e-13)
    np.testing.assert_allclose(tried[1], 1.1, rtol=1e-10)


def test_a_large_search_spends_little_on_hessians():
    view = Metered(rosenbrock(30))
    np.testing.assert_allclose(newton_search(view, np.ones(30)), 1.1, rtol=1e-10)
    assert view.meter.cost - view.meter.gradients <= 4 * view.hessian_cost
