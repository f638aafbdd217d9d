import doctest

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigsh

import symplateau as spl
from symplateau import curvature
from symplateau.curvature import density, eigenpairs, estimators, lanczos, power


def with_spectrum(values, seed=0):
    """An operator with these eigenvalues, and a reflection's columns as its eigenvectors."""
    values = np.asarray(values, dtype=float)
    normal = np.random.default_rng(seed).standard_normal(len(values))
    normal /= np.linalg.norm(normal)

    def reflect(x):
        return x - 2 * normal * (normal @ x)

    return LinearOperator((len(values),) * 2, lambda x: reflect(values * reflect(x)), dtype=float)


def random_symmetric(size, seed=0):
    matrix = np.random.default_rng(seed).standard_normal((size, size))
    return matrix + matrix.T


def assert_ends(values, k=1, **options):
    operator = with_spectrum(values)
    ends = spl.extreme_eigenpairs(operator, k, **options)
    values, allowed = np.sort(values), 1e-10 * np.abs(values).max()
    np.testing.assert_allclose(ends.lowest, values[:k], rtol=0, atol=allowed)
    np.testing.assert_allclose(ends.highest, values[::-1][:k], rtol=0, atol=allowed)
    for found, vectors in ((ends.lowest, ends.lowest_vectors), (ends.highest, ends.highest_vectors)):
        np.testing.assert_allclose(vectors.T @ vectors, np.eye(k), atol=1e-8)
        for value, vector in zip(found, vectors.T, strict=True):
            assert np.abs(operator @ vector - value * vector).max() <= allowed
    return ends


@pytest.mark.parametrize("size", [50, 900, 8000])
@pytest.mark.parametrize("faint", [1e-3, 1e-6, 1e-9])
def test_faint_negative_eigenvalue_beside_a_null_space(size, faint):
    assert_ends(np.r_[-faint, np.zeros(size - 21), np.linspace(0.05, 1, 20)])


@pytest.mark.parametrize("scale", [1e-170, 1e-6, 1, 1e6, 1e170])
def test_repeated_eigenvalues_at_any_scale(scale):
    assert_ends(scale * np.r_[-1e-7, -1e-7, np.zeros(6000), np.linspace(0.1, 0.9, 50), 1, 1, 1], k=4)


@pytest.mark.parametrize("size", [1, 3, 6000])
@pytest.mark.parametrize("value", [0, -2])
def test_multiples_of_the_identity(size, value):
    assert_ends(np.full(size, value), k=min(size, 3))


def test_dominant_pair_of_opposite_signs():
    values = np.r_[-3, 3, np.linspace(-1, 2, 6000)]
    assert_ends(values)
    pair = spl.power_method(with_spectrum(values))
    assert abs(pair.value) == pytest.approx(3)
    assert np.linalg.norm(with_spectrum(values) @ pair.vector - pair.value * pair.vector) < 1e-7


def test_a_run_longer_than_its_stored_basis(monkeypatch):
    monkeypatch.setattr(lanczos, "_STORED_BYTES", 0)
    assert_ends(np.r_[-1e-4, np.linspace(0, 1, 5997), 30, 40] / 40)


def test_crowded_end_of_a_moderate_operator_is_solved_densely():
    assert assert_ends(np.r_[-1e-9, np.logspace(-12, 0, 400)]).products > 401


def test_an_unresolved_end_raises_with_true_bounds():
    with pytest.raises(spl.ConvergenceError, match="max_products") as caught:
        spl.extreme_eigenpairs(with_spectrum(np.r_[-1e-7, np.logspace(-12, 0, 6000)]), max_products=100)
    partial = caught.value.partial
    assert -1e-2 < partial.lowest[0] - partial.lowest_margin <= -1e-7 <= partial.lowest[0]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.integers(0, 10**6), st.floats(-9, -1), st.integers(1, 3), st.integers(1, 40))
def test_random_plateau_spectra(seed, exponent, k, rank):
    bulk = np.random.default_rng(seed).uniform(0.01, 1, rank)
    assert_ends(np.r_[-(10**exponent), np.zeros(5100), bulk], k, seed=seed)


@pytest.mark.parametrize(
    "convert", [np.ndarray.tolist, pd.DataFrame, np.float32, sparse.csr_array, aslinearoperator]
)
def test_kinds_of_operator(convert):
    matrix = np.array([[2, 1, 0], [1, -3, 4], [0, 4, 1]])
    exact = np.linalg.eigvalsh(matrix)
    np.testing.assert_allclose(spl.extreme_eigenpairs(convert(matrix), k=3).lowest, exact)
    assert spl.power_method(convert(matrix)).value == pytest.approx(exact[0])


@pytest.mark.parametrize("call", [spl.extreme_eigenpairs, spl.power_method, spl.girard, spl.spectral_density])
@pytest.mark.parametrize(
    ("operator", "message"),
    [
        (np.ones((2, 3)), "square"),
        (np.ones(3), "square"),
        ([], "empty"),
        ([[1, 2], [0, 1]], "symmetric"),
        (aslinearoperator(np.triu(np.ones((9, 9)))), "symmetric"),
        ([[np.nan]], "finite"),
        (sparse.csr_array([[np.nan]]), "NaN"),
        (1j * np.eye(2), "real"),
        (aslinearoperator(1j * np.eye(2)), "real"),
        (np.sin, "LinearOperator"),
    ],
)
def test_bad_operators(call, operator, message):
    with pytest.raises(spl.InputError, match=message):
        call(operator)


@pytest.mark.parametrize("options", [{"k": 0}, {"k": 4}, {"tolerance": 0}, {"seed": -1}])
def test_bad_options(options):
    with pytest.raises(spl.InputError, match=next(iter(options))):
        spl.extreme_eigenpairs(np.eye(3), **options)


def test_operator_works_with_scipy():
    matrix = random_symmetric(30)
    operator = curvature.as_operator(matrix)
    assert eigsh(operator, 1, which="LA")[0][0] == pytest.approx(np.linalg.eigvalsh(matrix)[-1])
    x = np.arange(30.0)
    np.testing.assert_allclose((2 * operator + operator.T @ operator) @ x, (2 * matrix + matrix @ matrix) @ x)
    np.testing.assert_allclose(x @ operator, operator @ x.tolist())
    with pytest.raises(spl.InputError, match="shape"):
        operator @ np.ones(29)


@pytest.mark.parametrize("values", [[0, 0, 0], [5], [1, -1], [1, -1.0001, 0.3]])
def test_power_method_on_small_cases(values):
    assert abs(spl.power_method(with_spectrum(values)).value) == pytest.approx(np.abs(values).max())


def test_power_method_raises_when_it_stalls():
    with pytest.raises(spl.ConvergenceError, match="extreme_eigenpairs"):
        spl.power_method(with_spectrum(np.linspace(0.99, 1, 100)), max_products=50)


def test_error_bars_are_calibrated():
    matrix = random_symmetric(6) + 3 * np.eye(6)
    values = np.linalg.eigvalsh(matrix)
    scores = []
    for seed in range(150):
        moments = spl.girard(matrix, seed=seed)
        trace = curvature.estimate_trace(matrix, seed=seed)
        diagonal = curvature.estimate_diagonal(matrix, seed=seed)
        pairs = [(moments.mean, values.mean()), (moments.variance, values.var())]
        pairs += [(moments.trace, values.sum()), (trace, values.sum()), (diagonal, np.diag(matrix))]
        scores.append(np.hstack([(estimate.value - exact) / estimate.error for estimate, exact in pairs]))
    assert np.abs(np.mean(scores, axis=0)).max() < 0.35
    np.testing.assert_allclose(np.std(scores, axis=0), 1, atol=0.2)


@pytest.mark.parametrize("method", ["lanczos", "moments"])
@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_density_matches_the_eigenvalues(method, scale):
    values = scale * np.random.default_rng(1).beta(2, 5, 3000)
    result = spl.spectral_density(with_spectrum(values), method)
    assert np.trapezoid(result.density, result.grid) == pytest.approx(1, abs=2e-3)
    for edge in (0.15, 0.3, 0.5):
        share = result.share(-np.inf, edge * scale)
        assert 1e-3 < share.error < 1e-2
        assert share.value == pytest.approx(np.mean(values < edge * scale), abs=4 * share.error)


@pytest.mark.parametrize("method", ["lanczos", "moments"])
@pytest.mark.parametrize("others", [[], [1] * 100, [-1] * 50 + [1] * 50, np.logspace(-0.5, 0, 100)])
def test_density_of_a_null_space(method, others):
    result = spl.spectral_density(with_spectrum(np.r_[np.zeros(900), others]), method)
    assert result.share(-0.2, 0.2).value == pytest.approx(900 / (900 + len(others)), abs=0.02)


def test_chebyshev_moments_are_exact_for_one_probe():
    values, probe = np.linspace(1, 5, 7), np.arange(1.0, 8)
    exact = probe**2 @ np.polynomial.chebyshev.chebvander((values - 3) / 2, 7)[:, 1:] / (probe @ probe)
    np.testing.assert_allclose(density.chebyshev_moments(np.diag(values), probe, 3, 2, 7), exact)


@pytest.mark.parametrize("module", [density, eigenpairs, estimators, power])
def test_docstring_examples(module):
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


def test_an_operator_that_computes_in_float32_converges_by_default():
    values = np.float32(np.r_[-2, np.linspace(-1, 1, 6_000), 3])
    operator = LinearOperator((len(values),) * 2, lambda x: values * np.float32(x), dtype=np.float32)
    ends = spl.extreme_eigenpairs(operator, max_products=200)
    found = ends.lowest[0], ends.highest[0], spl.power_method(operator, max_products=500).value
    assert found == pytest.approx((-2, 3, 3), abs=1e-5)
    assert spl.extreme_eigenpairs(aslinearoperator(sparse.diags_array(values))).error < 3e-10


def test_a_sparse_matrix_of_one_entry():
    assert spl.extreme_eigenpairs(sparse.coo_array([[2]])).lowest == [2]


@pytest.mark.parametrize(("matvec", "message"), [(lambda x: x[:2], "multiply"), (lambda x: 1j * x, "real")])
def test_an_operator_with_bad_products_is_refused(matvec, message):
    with pytest.raises(spl.InputError, match=message):
        spl.girard(LinearOperator((3, 3), matvec, dtype=float))


def test_power_method_does_not_take_a_crowd_for_the_largest():
    values = np.float32(np.r_[np.ones(400_000), 1.002])
    operator = LinearOperator((len(values),) * 2, lambda x: values * np.float32(x), dtype=np.float32)
    with pytest.raises(spl.ConvergenceError, match="too close"):
        spl.power_method(operator)


def test_a_restricted_operator_is_the_scaled_block():
    matrix, rows, scales = random_symmetric(6), [0, 2, 5], np.array([1, 10, 0.1])
    block = curvature.as_operator(matrix).restricted(rows, scales)
    np.testing.assert_allclose(block.toarray(), matrix[np.ix_(rows, rows)] * np.outer(scales, scales))
    for bad in ([7], [], [1, 1], [0.5], 3):
        with pytest.raises(spl.InputError):
            curvature.as_operator(matrix).restricted(bad)


def test_a_density_is_right_although_its_vectors_lose_orthogonality():
    values = np.r_[np.linspace(0, 1, 2000), 30, 50, 100]  # the outliers converge within a few steps
    result = spl.spectral_density(curvature.SymmetricOperator(len(values), lambda x: values * x), probes=2)
    weights = np.random.default_rng(0).standard_normal((2, len(values))) ** 2
    bells = np.exp(-(((result.grid[:, None] - values) / result.width) ** 2) / 2)
    exact = bells @ (weights.T / weights.sum(axis=1)) / (result.width * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(result.replicates, exact.T, atol=1e-10)
