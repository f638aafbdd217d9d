"""Stated errors against true ones, and data as users hold them."""

import mpmath
import numpy as np
import pytest
import scipy.sparse
import sympy as sp
from numpy.testing import assert_allclose, assert_array_equal

import symplateau as spl
from symplateau.series.domains import Multiprecision

X = x, y, z, *_ = sp.symbols("x:6")
G = sp.erf(x / sp.sqrt(2))
HALF_SQUARE = sp.Lambda((y, z), (y - z) ** 2 / 2)  # the squared loss, but not by name: it is summed on a rule


@pytest.mark.parametrize("seed", range(24))
def test_the_error_of_a_grid_covers_the_exact_loss(seed):
    inputs, activation = 1 + seed % 2, ["relu", "relu", "tanh"][seed % 3]
    teacher = spl.Network([inputs, 2, 1], "erf")
    exact = spl.Problem(
        spl.Network([inputs, 2, 1], activation), spl.Data.teacher(teacher, teacher.initialize(seed))
    )
    theta = exact.network.initialize(seed + 100) * (1 + seed % 5)
    estimate = spl.Problem(exact.network, exact.data, HALF_SQUARE).estimate_loss(theta)
    assert (
        abs(estimate.value - exact.loss(theta))
        <= estimate.error
        < (0.03 if activation == "relu" else 1e-8) * estimate.value
    )


def test_a_relu_network_has_its_exact_loss_on_a_formula():
    problem = spl.Problem(spl.Network([1, 2, 1], "relu"), spl.Data.gaussian(sp.sin(2 * x), [x]))
    theta = np.array([0.3, 1, -0.5, 0.8, 0.1, 1, -2])

    def square(a):
        return (
            (0.1 + max(a + 0.3, 0) - 2 * max(0.8 * a - 0.5, 0) - mpmath.sin(2 * a)) ** 2 / 2 * mpmath.npdf(a)
        )

    estimate = problem.estimate_loss(theta)
    assert abs(estimate.value - mpmath.quad(square, [-12, -4, -0.3, 0.625, 4, 12])) <= estimate.error < 1e-10


@pytest.mark.parametrize("seed", range(6))
def test_the_error_of_sobol_points_covers_a_students_loss(seed):
    inputs = 4 + seed % 3
    teacher = G + G.subs(x, y)
    exact = spl.Problem(spl.Network([inputs, 2, 1], G, bias=False), spl.Data.gaussian(teacher, X[:inputs]))
    summed = exact.with_data(spl.Data.gaussian(teacher, X[:inputs], samples=2048, seed=seed))
    theta = exact.network.initialize(seed)
    estimate, true = summed.estimate_loss(theta), exact.loss(theta)
    assert abs(estimate.value - true) < min(4 * estimate.error, summed.data.error * true)


@pytest.mark.parametrize("inputs", [3, 4, 6])
def test_the_length_of_a_plateau_does_not_depend_on_unused_inputs(inputs):
    problem = spl.Problem(
        spl.Network([inputs, 2, 1], G, bias=False), spl.Data.gaussian(G + G.subs(x, y), X[:inputs])
    )
    middle, apart = (np.pad(w, (0, inputs - 3)) for w in ([6**-0.5, 6**-0.5, 0], [1e-4, -1e-4, 0.05]))

    def parted(time, theta):
        return theta[0] - theta[1] - theta[inputs] + theta[inputs + 1] - 0.3

    parted.terminal = True
    run = spl.flow(problem, np.r_[middle + apart, middle - apart, 1, 1], 200, 2, parted)
    assert abs(run.end_time[0] - 102.05) < 0.005


@pytest.mark.parametrize("center", [0.123, 1.7])
def test_a_peak_between_all_the_nodes_is_found(center):
    peaks = {
        sp.exp(-1e6 * (x - center) ** 2): np.exp(-1e6 * center**2 / (1 + 2e6)) / np.sqrt(1 + 2e6),
        sp.erf(3000 * (x - center)) - sp.erf(3000 * (x - center) - 3): np.diff(
            [mpmath.erf((3000 * center + shift) / np.sqrt(1 + 18e6)) for shift in (0, 3)]
        ).astype(float)[0],
    }
    for peak, mean in peaks.items():
        data = spl.Data.gaussian(1 + peak, [x])
        assert abs(data.weights @ data.targets[:, 0] - 1 - mean) < data.error + 1e-15 < 1e-9


def test_a_peak_too_narrow_for_any_grid_is_refused(monkeypatch):
    monkeypatch.setattr("symplateau.model.quadrature.MAX_NODES", 200_000)
    for peak in (sp.exp(-1e7 * ((x - 0.7) ** 2 + (y - 0.2) ** 2)), sp.Max(0, 1 - 1e4 * abs(x - 0.7)) * y):
        with pytest.raises(spl.LimitError, match="too steep"):
            spl.Data.gaussian(1 + peak, [x, y])


def test_a_formula_keeps_its_digits_where_it_cancels():
    data = spl.Data.gaussian([sp.sin(x) / x, sp.log(x + sp.sqrt(x**2 + 1))], [x], cov=100)
    inputs = data.inputs[:, 0]
    assert_allclose(data.targets.T, [np.sinc(inputs / np.pi), np.arcsinh(inputs)], atol=1e-14)


def test_a_grid_gains_digits_in_mpmath_and_says_how_many():
    exact = spl.Problem(spl.Network([1, 1, 1], "erf"), spl.Data.gaussian(sp.erf(2 * x + 1), [x], cov=0.3))
    summed, domain = spl.Problem(exact.network, exact.data, HALF_SQUARE), Multiprecision(25, 5)
    theta = domain.from_floats(exact.network.initialize())
    true = exact.evaluate(theta, 2, domain)
    for digits, bound in ((None, 2e-9), (22, 1e-21)):
        found = summed.evaluate(theta, 2, domain, digits)
        assert abs(found.hessian - true.hessian).max() < found.error + 1e-28 < bound


def test_a_deep_teacher_with_noise_is_integrated_on_a_grid():
    network = spl.Network([1, 2, 2, 1])
    problem = spl.Problem(network, spl.Data.teacher(network, network.initialize(), 2, noise=0.3))
    assert not problem.exact
    assert_allclose(problem.loss(network.initialize()), 0.045, rtol=1e-9)


def test_rows_are_not_paired_against_their_index():
    pd = pytest.importorskip("pandas")
    inputs, targets = pd.DataFrame({"a": [1, 2, 3]}, [7, 8, 9]), pd.Series([10, 20, 30], [7, 8, 9])
    for arguments in [
        (inputs, targets[::-1]),
        (inputs, targets, targets[::-1]),
        (inputs, targets.set_axis([1, 5, 7])),
    ]:
        with pytest.raises(spl.InputError, match="index"):
            spl.Data(*arguments)
    with pytest.raises(spl.InputError, match="index"):
        spl.Data(inputs.reset_index(drop=True), targets.reset_index(drop=True)[::-1])
    for table in (inputs, inputs.reset_index(drop=True)):  # as a scaler returns it
        assert_array_equal(spl.Data(table, targets).targets[:, 0], [10, 20, 30])


def test_sparse_matrices_and_one_weight_equal_clean_data():
    inputs = np.eye(3, dtype=np.float32)
    for sparse in (scipy.sparse.csr_matrix, scipy.sparse.coo_array):
        data = spl.Data(sparse(inputs), sparse(2 * inputs), 5)
        assert_array_equal([data.inputs, data.targets / 2], [inputs, inputs])
        assert_allclose(data.weights, 1 / 3)
    with pytest.raises(spl.LimitError, match="dense"):
        spl.Data(scipy.sparse.coo_array((10**6, 10**6)), [0])
    with pytest.raises(spl.InputError, match="positive"):
        spl.Data(inputs, inputs, 0)


def test_tensors_equal_clean_data():
    torch = pytest.importorskip("torch")
    tracked = torch.eye(3, requires_grad=True)
    for tensor in (tracked, (tracked * 1).bfloat16(), tracked.to_sparse(), list(tracked)):
        assert_array_equal(spl.Data(tensor, tracked[0], tracked.sum()).inputs, np.eye(3))


def test_two_erf_teachers_in_two_inputs_have_two_flat_directions():
    problem = spl.Problem(spl.Network([2, 1, 1], G, bias=False), spl.Data.gaussian(G + G.subs(x, y), [x, y]))
    assert int(spl.find_plateau(problem, [0.4, 0.4, 2]).nullity(0.5)) == 2
