import itertools
import math
import pickle

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau.model.pairs import table
from symplateau.series.domains import Multiprecision
from symplateau.series.monomials import monomials
from symplateau.series.series import Series

a = sp.Symbol("a")
G, LEAKY, ELU = sp.erf(a / sp.sqrt(2)), sp.Max(a, a / 10), sp.Piecewise((sp.exp(a) - 1, a < 0), (a, True))
COV = np.array([[1.0, 0.3], [0.3, 0.6]])
SMOOTH = [
    ("erf", "erf", False),
    ("erf", G, True),
    ((1 + sp.erf(a - 1)) / 2 + a, a**3 - a, "hidden"),
    (a**2, "identity", True),
    ("tanh", "tanh", False),
    ("gelu", "erf", True),
]
KINKED = [
    ("relu", "relu", False),
    ("relu", LEAKY, True),
    (sp.Abs(a - 1), a**2, True),
    (ELU, "tanh", "hidden"),
]


def case(student, teacher, bias, inputs=2, outputs=2, cov=COV, noise=0.0, **options):
    teacher = spl.Network([inputs, 2, outputs], teacher, bias)
    data = spl.Data.teacher(teacher, teacher.initialize(1), cov, noise)
    problem = spl.Problem(spl.Network([inputs, 2, outputs], student, bias), data, scale=3, **options)
    assert problem.exact
    return problem, problem.network.initialize(2)


def on_lattice(problem, step=0.2):
    """The same loss as a plain sum over a square lattice."""
    points = np.array(list(itertools.product(np.arange(-9, 9, step) + step / 3, repeat=2)))
    inputs = points @ np.linalg.cholesky(problem.data.cov).T
    weights = np.exp(-(points**2).sum(axis=1) / 2)
    return problem.with_data(spl.Data(inputs, problem.data.distribution.teacher(inputs), weights))


def differences(function, theta, step=1e-5):
    return np.array(
        [(function(theta + e) - function(theta - e)) / (2 * step) for e in step * np.eye(len(theta))]
    )


def close(ours, theirs, tolerance=1e-12):
    assert_allclose(ours, theirs, rtol=0, atol=tolerance * max(1, np.abs(theirs).max()))


@pytest.mark.parametrize("functions", SMOOTH, ids=str)
def test_derivatives_equal_those_of_a_fine_sum(functions):
    problem, theta = case(*functions, penalty=0.1)
    summed = on_lattice(problem)
    for method in ("loss", "gradient", "hessian", "exact_diagonal", "natural_units"):
        close(getattr(problem, method)(theta), getattr(summed, method)(theta))
    for method in ("hessian_operator", "gauss_newton_operator"):
        close(*(getattr(p, method)(theta, compiled=False) @ theta for p in (problem, summed)))
    ours, theirs = (p.layers[0].moments(theta, 1) for p in (problem, summed))
    for exact, near in zip(ours, theirs, strict=True):
        close(exact.value, near.value)
        assert 0 < exact.error.max() < 1e-10


@pytest.mark.parametrize("functions", SMOOTH[:3] + SMOOTH[4:], ids=str)
def test_moments_equal_those_of_a_fine_sum(functions):
    problem, theta = case(*functions, outputs=1)
    ours, theirs = problem.layers[0], on_lattice(problem, 0.15).layers[0]
    for name in "HPQRSKTN":
        close(ours.moment(theta, 1, name), theirs.moment(theta, 1, name))
    constant = [((None, 0), (0, 1))] * problem.network.biases[1]
    for factors in [((0, 2), None), ((0, 1), (1, 2)), *constant]:
        close(ours.taylor_moments(theta, 3, *factors), theirs.taylor_moments(theta, 3, *factors))


@pytest.mark.parametrize("functions", KINKED, ids=str)
def test_a_kinked_loss_has_two_derivatives(functions):
    problem, theta = case(*functions, outputs=1)
    summed = on_lattice(problem, 0.07)
    close(problem.loss(theta), summed.loss(theta), 1e-3)
    close(*(p.gauss_newton_operator(theta, compiled=False) @ theta for p in (problem, summed)), 1e-2)
    step = 1e-5 * np.random.default_rng(0).normal(size=problem.size)
    ahead, behind = (problem.loss_and_gradient(theta + e) for e in (step, -step))
    close(problem.gradient(theta) @ step, (ahead[0] - behind[0]) / 2, 1e-13)
    hessian = problem.hessian(theta)
    close(hessian @ step, (ahead[1] - behind[1]) / 2, 1e-12)
    close(problem.exact_diagonal(theta), np.diag(hessian))
    layer = problem.layers[0]
    block = hessian[np.ix_(layer.incoming[0], layer.incoming[0])]
    close(layer.moments(theta, 0).H.value + layer.moment(theta, 0, "Q"), block)


@pytest.mark.parametrize("functions", [*KINKED[:2], ("erf", "erf", True)], ids=str)
@pytest.mark.parametrize("gap", [1, 1e-4, 1e-9, 0])
def test_closed_forms_equal_the_panels_as_two_units_merge(functions, gap, monkeypatch):
    problem, theta = case(*functions, inputs=3, outputs=1, cov=[1, 2, 0.5])
    weights = problem.network.unpack(theta)[0]
    weights[1] = weights[0] + gap * weights[1]
    closed = problem.evaluate(theta, 2)
    monkeypatch.setattr(table, "has_closed_form", lambda *_: False)
    monkeypatch.setattr(table, "hermite_table", lambda *_: None)
    ruled = problem.with_data(problem.data).evaluate(theta, 2)
    assert closed.error == 0 < ruled.error < 1e-12
    for ours, theirs in zip(closed[:3], ruled[:3], strict=True):
        close(ours, theirs)


@pytest.mark.parametrize("functions", [*KINKED[:2], SMOOTH[0], SMOOTH[2], SMOOTH[4]], ids=str)
def test_mpmath_agrees_with_floats_and_with_its_own_differences(functions):
    problem, theta = case(*functions, outputs=1, noise=0.1, penalty=0.3)
    theta *= 0.6
    weights = problem.network.unpack(theta)[0]
    weights[1] = weights[0] + 1e-7 * weights[1]
    domain = Multiprecision(22, 8)
    precise = problem.evaluate(domain.from_floats(theta), 2, domain)
    for ours, theirs in zip(precise[:3], problem.evaluate(theta, 2)[:3], strict=True):
        close(np.array(ours, float), theirs, 1e-14)
    assert precise.error < 1e-20
    step = domain.from_floats(1e-14 * np.cos(np.arange(problem.size)))
    ahead, behind = (problem.evaluate(domain.from_floats(theta) + e, 0, domain).loss for e in (step, -step))
    assert abs((ahead - behind) / 2 - precise.gradient @ step) < 1e-28
    assert mpmath.mp.dps == 15


@pytest.mark.parametrize("functions", [*SMOOTH[:3], SMOOTH[4]], ids=str)
def test_series_equal_those_of_backpropagation(functions):
    problem, theta = case(*functions, outputs=1, penalty=0.1)
    basis = monomials(2, 3)
    coefficients = np.random.default_rng(0).normal(size=(len(basis), problem.size)) / 3
    coefficients[0] = theta
    ours, theirs = (p.evaluate(Series(coefficients, basis), 1) for p in (problem, on_lattice(problem)))
    close(ours.loss.coefficients, theirs.loss.coefficients)
    close(ours.gradient.coefficients, theirs.gradient.coefficients)


@pytest.mark.parametrize("size", [0, 1e-3, 3, 6, 300])
def test_tanh_of_any_steepness(size):
    teacher = spl.Network([5, 1, 1], bias=False)
    data = spl.Data.teacher(teacher, [0, 2, 0, 0, 0, 1])
    loss = spl.Problem(teacher, data).loss([0, size, 0, 0, 0, 1])
    edges = [0, 0.003, 0.03, 0.3, 3, 12]
    true = mpmath.quad(lambda x: (mpmath.tanh(size * x) - mpmath.tanh(2 * x)) ** 2 * mpmath.npdf(x), edges)
    assert abs(loss - true) < 1e-14


def test_an_activation_that_grows_or_oscillates():
    for activation, w, expected in [(sp.exp(a), 3, math.exp(18)), (sp.sin(20 * a), 1, 0.5)]:
        network = spl.Network([4, 1, 1], activation, bias=False)
        problem = spl.Problem(network, spl.Data.teacher(network, np.zeros(5)))
        assert_allclose(2 * problem.loss([w, 0, 0, 0, 1]), expected, rtol=1e-12)


def test_relu_has_no_hessian_at_a_unit_without_weights():
    problem, theta = case("relu", "relu", True)
    weights = problem.network.unpack(theta)[0]
    weights[0, 1:] = 0
    close(problem.hessian(theta), differences(problem.gradient, theta), 1e-8)
    weights[0] = 0
    assert np.isfinite(problem.gradient(theta)).all()
    with pytest.raises(spl.AssumptionError, match="no Hessian here: unit 0"):
        problem.hessian(theta)
    with pytest.raises(spl.AssumptionError, match="only two derivatives"):
        problem.layers[0].moment(theta, 1, "T")


def test_noise_adds_its_variance_and_a_perfect_student_fits():
    problem, theta = case("tanh", "tanh", True, noise=0.5)
    perfect = problem.network.initialize(1)
    estimate = problem.estimate_loss(perfect)
    assert abs(estimate.value - 3 * 0.25) <= estimate.error < 1e-12
    assert problem.fits_exactly(perfect)
    assert not problem.fits_exactly(perfect + 1e-10)
    assert_allclose(
        problem.with_data(problem.data.sample(40_000)).loss(theta), problem.loss(theta), rtol=0.03
    )
    assert pickle.loads(pickle.dumps(problem)).loss(theta) == problem.loss(theta)


@pytest.mark.parametrize("seed", range(12))
def test_stated_rounding_covers_the_true_error(seed):
    rng = np.random.default_rng(seed)
    activation, bias = ["erf", "relu", a**3][seed % 3], seed % 6 > 3
    problem, theta = case(activation, activation, bias, 6, 1, 10.0 ** rng.uniform(-2, 2, 6))
    theta *= 10.0 ** rng.uniform(-2, 1, problem.size)
    domain = Multiprecision(15, 10)
    true, rounding = problem.evaluate(domain.from_floats(theta), 1, domain), problem.rounding(theta)
    assert abs(problem.loss(theta) - true.loss) <= rounding.loss
    assert (abs(problem.gradient(theta) - true.gradient) <= rounding.gradient).all()


@pytest.mark.parametrize("cov", [2, [1] * 20 + [3] * 20, np.eye(40) + 0.5], ids=["scalar", "two", "spiked"])
def test_the_reduced_problem_lifts_to_the_whole(cov):
    frozen = np.arange(85) >= 82
    problem, theta = case("erf", "erf", True, 40, 1, cov, noise=0.1, penalty=0.01, frozen=frozen)
    small, start, lift = problem.reduced(theta, spare=1)
    assert small.network.sizes[0] <= 10
    close(lift(start), theta)
    moved = start + 0.1 * np.sin(np.arange(small.size))
    close(small.loss(moved), problem.loss(lift(moved)))
    close(lift(small.gradient(moved)), problem.gradient(lift(moved)))
    few, many = np.linalg.eigvalsh(small.hessian(start)), np.linalg.eigvalsh(problem.hessian(theta))
    assert np.abs(np.subtract.outer(few, many)).min(axis=0).max() < 1e-12


def test_no_reduction_where_the_span_is_not_invariant():
    for options in ({"cov": np.arange(1, 41)}, {"cov": 1, "frozen": np.arange(82) == 3}):
        problem, theta = case("erf", "erf", False, 40, 1, **options)
        assert problem.reduced(theta) is None


def test_a_formula_that_is_a_sum_of_units_is_exact():
    x = sp.symbols("x:6")
    ridge = (x[0] - x[5]) / sp.sqrt(2)
    teacher = 2 * (sp.erf(ridge + 1) - 0.25 * sp.Max(0, x[1])) + x[2] * sp.tanh(2 * x[2]) + x[3] + 3
    data = spl.Data.gaussian([teacher, sp.sin(x[4])], x)
    problem = spl.Problem(spl.Network([6, 1, 2]), data)
    inputs, targets = data.draw(20, np.random.default_rng(0))
    close(data.distribution.teacher.units(inputs), targets)
    theta = problem.network.initialize()
    sobol = problem.with_data(spl.Data.gaussian([teacher, sp.sin(x[4])], x, samples=4096)).estimate_loss(
        theta
    )
    assert problem.exact
    assert abs(problem.loss(theta) - sobol.value) < 4 * sobol.error
    for other in (x[0] * x[1], sp.sign(x[0])):
        assert spl.Data.gaussian(other, x, samples=16).distribution.teacher.units is None


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(([1, 2],), "theta"), ((np.ones(4), 1, -1), "noise"), ((np.ones(4), [1, 2]), "cov")],
)
def test_bad_teachers_are_refused(arguments, message):
    with pytest.raises(spl.InputError, match=message):
        spl.Data.teacher(spl.Network([1, 1, 1]), *arguments)


@pytest.mark.parametrize("functions", [*SMOOTH[:4], *KINKED[:3]], ids=str)
def test_balls_hold_the_values_of_mpmath(functions):
    flint = pytest.importorskip("flint")
    from symplateau.series.balls import Balls

    problem, theta = case(*functions, outputs=1, noise=0.1, penalty=0.3)
    precise = Multiprecision(30, 5)
    true = problem.evaluate(precise.from_floats(theta), 2, precise)
    with Balls(25) as balls:
        found = problem.evaluate(balls.from_floats(theta), 2, balls)
        pairs = zip(*(np.r_[d.loss, d.gradient, d.hessian.ravel()] for d in (found, true)), strict=True)
        assert problem.closed_form
        assert all(
            ball.overlaps(flint.arb(f"{value} +/- 1e-30")) and ball.rad() < 1e-18 for ball, value in pairs
        )


def test_a_formula_of_few_directions_is_integrated_over_those():
    x = sp.symbols("x:30")
    teacher = [sp.tanh(x[0] + x[1] / 2) * sp.cos(x[1]) + 1, x[0] * x[1]]
    cov = np.eye(30)
    cov[:2, :2] = COV
    few = spl.Problem(spl.Network([3, 2, 2]), spl.Data.gaussian(teacher, x[:3], cov[:3, :3], tolerance=1e-11))
    many = spl.Problem(spl.Network([30, 2, 2]), spl.Data.gaussian(teacher, x, cov))
    assert (few.exact, many.exact, many.closed_form) == (False, True, False)
    theta = few.network.initialize()
    first, second = few.network.unpack(theta)
    wide = many.network.pack([np.pad(first, ((0, 0), (0, 27))), second])
    shared = np.flatnonzero(wide)
    close(many.loss(wide), few.loss(theta), 1e-10)
    close(many.hessian(wide)[np.ix_(shared, shared)], few.hessian(theta), 1e-10)
    close(
        many.layers[0].taylor_moments(wide, 1, (0, 3))[:, :5],
        few.layers[0].taylor_moments(theta, 1, (0, 3)),
        1e-9,
    )
    line = np.array([wide, np.cos(np.arange(many.size)) * (wide != 0), 0 * wide, 0 * wide])
    ours, theirs = (
        p.evaluate(Series(c, monomials(1, 3)), 1) for p, c in ((many, line), (few, line[:, shared]))
    )
    close(ours.gradient.coefficients[:, shared], theirs.gradient.coefficients, 1e-8)
    small, start, lift = many.reduced(many.network.initialize())
    close(lift(small.gradient(start)), many.gradient(lift(start)), 1e-10)


@pytest.mark.parametrize("seed", range(4))
def test_a_product_of_three_directions_has_its_closed_form(seed):
    x, rng = sp.symbols("x:8"), np.random.default_rng(seed)
    problem = spl.Problem(
        spl.Network([8, 1, 1], sp.sin(a), bias=False), spl.Data.gaussian(x[0] * x[1] * x[2], x)
    )
    w = rng.normal(size=8) * 0.3 * (1 + seed)
    true = (1 - np.exp(-2 * w @ w)) / 4 + w[:3].prod() * np.exp(-w @ w / 2) + 1 / 2
    estimate = problem.estimate_loss([*w, 1])
    assert abs(estimate.value - true) < estimate.error < 1e-8


@pytest.mark.parametrize(
    ("teacher", "square"),
    [
        (sp.exp(3 * a), math.exp(18)),
        (sp.sin(50 * a), 0.5),
        (abs(a) ** 1.5, 2 * math.sqrt(2 / math.pi)),
        (sp.exp(a**2 / 8), math.sqrt(2)),
        (
            a * sp.exp(-((1000 * a - 400) ** 2)),
            mpmath.quad(
                lambda x: x**2 * mpmath.exp(-2e6 * (x - 0.4) ** 2) * mpmath.npdf(x), [0.39, 0.4, 0.41]
            ),
        ),
    ],
    ids=["grows", "oscillates", "singular", "grows as a square", "narrow"],
)
def test_awkward_units_keep_their_digits(teacher, square):
    problem = spl.Problem(
        spl.Network([4, 1, 1], "relu", False), spl.Data.gaussian(teacher, [a, *sp.symbols("x:3")])
    )
    assert problem.exact
    assert_allclose(2 * problem.loss([1, 1, 0, 0, 0]), float(square), rtol=1e-12)


@pytest.mark.parametrize(("sizes", "cov"), [([11, 3, 2], np.eye(11) + 0.3), ([2, 5, 1], [1, 2])])
def test_the_compiled_hessian_equals_that_of_the_products(sizes, cov, monkeypatch):
    pytest.importorskip("llvmlite")
    teacher = spl.Network([sizes[0], 4, sizes[-1]], "erf", bias=False)
    student = spl.Network(sizes, 3 * sp.erf(sp.Symbol("a") / sp.sqrt(2)), bias=False)
    problem = spl.Problem(student, spl.Data.teacher(teacher, teacher.initialize(1), cov=cov), scale=0.7)
    expected = problem.hessian(theta := student.initialize(2))
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "0")
    found = problem.hessian(theta)
    assert problem.sums.compiled_hessian.function and (found == found.T).all()
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-13)


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize("steepness", [1, 1e2, 1e4, 1e6])
def test_the_error_bars_of_steep_units_hold(bias, steepness):
    teacher = spl.Network([4, 2, 1], "erf", bias=bias)
    problem = spl.Problem(teacher.resized(0, 3), spl.Data.teacher(teacher, teacher.initialize(1)))
    theta, many = problem.network.initialize(2), Multiprecision(40)
    theta[problem.network.slices[0]] *= steepness
    true, rounding = problem.evaluate(many.from_floats(theta), 1, many), problem.rounding(theta)
    assert abs(problem.loss(theta) - true.loss) <= rounding.loss < 1e-12 * steepness
    assert (abs(problem.gradient(theta) - true.gradient) <= rounding.gradient).all()
