"""One end of a spectrum: its cost, its limit, and whether its margins hold."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.sparse.linalg import LinearOperator, eigsh
from sklearn.datasets import load_digits

import symplateau as spl
from symplateau.curvature import SymmetricOperator, UnresolvedSpectrumError, lanczos


def diagonal(values, dtype=float):
    """An operator of another library, and the list that counts its products."""
    values, calls = np.asarray(values, dtype), []
    return LinearOperator(
        (len(values),) * 2, lambda x: calls.append(1) or values * x.astype(dtype), dtype=dtype
    ), calls


def reached(*arguments, **options):
    try:
        return spl.extreme_eigenpairs(*arguments, **options)
    except UnresolvedSpectrumError as error:
        return error.partial


@pytest.fixture(scope="module")
def trained_relu():
    inputs, labels = load_digits(return_X_y=True)
    data = spl.Data(inputs[:100] / 16, labels[:100])
    problem = spl.Problem(spl.Network([64, 100, 10], "relu"), data, "softmax_cross_entropy")
    theta = spl.minimize(problem, problem.network.initialize(0), "gd", learning_rate=0.1, steps=50).x
    return problem.gauss_newton_operator(theta, compiled=False)


@pytest.mark.parametrize("tolerance", [1e-4, 1e-10])
def test_the_top_of_a_trained_network_takes_few_products(trained_relu, tolerance):
    trained_relu.products = 0
    values = eigsh(trained_relu, 5, which="LA", tol=tolerance, v0=np.ones(trained_relu.size))[0][::-1]
    theirs = trained_relu.products
    sure, quick = (
        spl.extreme_eigenpairs(trained_relu, 5, which="highest", tolerance=tolerance, confirm=confirm)
        for confirm in (True, False)
    )
    np.testing.assert_allclose([sure.highest, quick.highest], [values] * 2, rtol=tolerance)
    assert quick.products <= theirs and sure.products <= 30
    assert quick.highest_margin == np.inf and sure.error <= tolerance * sure.norm
    assert sure.lowest.shape == (0,) and pickle.loads(pickle.dumps(sure)).products == sure.products


@pytest.mark.parametrize("which", ["both", "lowest"])
@pytest.mark.parametrize("limit", [4, 5, 30, 65, 66, 67, 200])
def test_every_product_counts_toward_the_limit(monkeypatch, which, limit):
    monkeypatch.setattr(lanczos, "_STORED_BYTES", 0)  # 64 vectors; the others are computed twice
    operator, calls = diagonal(np.logspace(-12, 0, 6000))
    with pytest.raises(UnresolvedSpectrumError) as caught:
        spl.extreme_eigenpairs(operator, 5, which=which, max_products=limit)
    assert limit - 3 <= len(calls) == caught.value.partial.products <= limit


def test_the_outputs_of_a_linear_model_repeat_each_eigenvalue():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(50, 120)) / np.arange(1, 121)
    problem = spl.Problem(spl.Network([120, 3], bias=False), spl.Data(inputs, rng.normal(size=(50, 3))))
    ends = spl.extreme_eigenpairs(problem.hessian_operator(np.zeros(360), compiled=False), 5, which="highest")
    np.testing.assert_allclose(ends.highest, np.repeat(np.linalg.svd(inputs)[1] ** 2 / 50, 3)[:5])
    assert ends.products < 150


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.integers(0, 10**6),
    st.integers(1, 6),
    st.sampled_from(["both", "lowest", "highest"]),
    st.sampled_from([(1e-2, float), (1e-5, float), (1e-10, float), (1e-4, np.float32)]),
    st.sampled_from([6, 15, 40, 120, 290]),
)
def test_margins_and_residuals_hold_however_a_run_ends(seed, k, which, precision, limit):
    rng, (tolerance, dtype) = np.random.default_rng(seed), precision
    outliers = rng.choice([-1, 1], 10) * rng.random(10)
    near_copies = rng.choice(outliers, rng.integers(4)) * (1 + rng.choice([0, 1e-9, 1e-5, 1e-2]))
    bulk = rng.choice([0, 1e-6, 0.05]) * rng.normal(size=300)
    values = (10.0 ** rng.integers(-8, 8) * np.r_[outliers, near_copies, bulk]).astype(dtype)
    operator, calls = diagonal(values, dtype)
    ends = reached(operator, k, which=which, tolerance=tolerance, max_products=limit, seed=seed)
    assert len(calls) <= limit
    for name, exact in (("lowest", np.sort(values)), ("highest", np.sort(values)[::-1])):
        found, vectors = getattr(ends, name), getattr(ends, name + "_vectors")
        assert (np.abs(found - exact[: len(found)]) <= getattr(ends, name + "_margin")).all()
        residuals = np.linalg.norm(values[:, None] * vectors - vectors * found, axis=0)
        slack = 3 * np.finfo(dtype).eps * np.abs(values).max()
        assert (residuals <= 1.05 * getattr(ends, name + "_residuals") + slack).all()


@pytest.mark.parametrize("size", [30, 6000])
def test_the_margin_covers_the_noise_of_inexact_products(size):
    values, rng = 1 / np.arange(1, size + 1), np.random.default_rng(0)
    noisy = SymmetricOperator(size, lambda x: (values * x.T).T + 1e-7 * rng.normal(size=x.shape))
    ends = reached(noisy, 3, which="highest", max_products=100)
    assert 1e-9 < np.abs(ends.highest - values[:3]).max() <= ends.highest_margin < 1e-3
