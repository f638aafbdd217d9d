import random
from concurrent.futures import ThreadPoolExecutor

import mpmath
import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau.codegen.kernel import compile_expressions
from symplateau.model import Activation, Loss
from symplateau.series.domains import Multiprecision
from symplateau.symbolic import catalog
from symplateau.symbolic.accuracy import accurate
from symplateau.symbolic.catalog import a, t, y
from symplateau.symbolic.probes import Probes
from symplateau.symbolic.smoothness import is_smooth


def exact(expression, x, point, order):
    """SymPy's own derivatives at 300 digits, a hair beside the point: not the route of `Probes`."""
    values = {symbol: sp.Rational(value) for symbol, value in point.items()}
    values[x] += sp.Rational(1, 10**40)
    slopes = [expression.replace(sp.sinc, lambda z: sp.sin(z) / z)]
    for _ in range(order):
        slopes.append(slopes[-1].diff(x))
    with mpmath.workdps(300):
        function = sp.lambdify(list(values), slopes, "mpmath")
        return np.array(function(*(mpmath.mpf(v.p) / v.q for v in values.values())), float)


@pytest.mark.parametrize(
    ("phi", "points"),
    [
        (sp.log(a + sp.sqrt(a**2 + 1)), [-1e6, -5, 1e-9, 5]),
        (sp.sinc(a), [0, 1e-8, 0.03, -0.9, 40]),
        (sp.sinc(10_000 * a), [0, 1e-9, 3e-5, 0.1]),
        (sp.coth(a) - 1 / a, [0, 1e-8, -0.4, 1.1, -1000]),
        (sp.sin(a - 3) / (a - 3), [3, 3 + 1e-9, 2.9, 0]),
        (a / (1 - sp.exp(-a)), [0, 1e-7, 2, -1000, 1000]),
        ((a - 1) / sp.log(a), [1, 1 + 1e-9, 0.8, 5]),
        (a - sp.tanh(a), [1e-9, 0.01, 3]),
        (a * sp.tanh(sp.exp(a)), [-1000, 0.3, 1000]),
        ((a + sp.sqrt(a**2 + 4)) / 2, [-1e5, 0.3, 1e5]),
        (sp.log(1 + sp.exp(a) + sp.exp(2 * a)), [-1000, 0.3, 50, 1000]),
        (sp.log(1 + (sp.E - 1) * sp.exp(-(a**2))), [0.3, 5]),
    ],
    ids=str,
)
def test_activations_that_cancel_overflow_or_divide_by_zero(phi, points):
    jet = np.transpose(Activation.of(phi).jet(np.array(points, float), 2))
    assert_allclose(jet, [exact(phi, a, {a: point}, 2) for point in points], rtol=1e-12, atol=1e-27)
    assert np.isnan(Activation.of(phi).jet(np.array([np.nan]), 2)).all()


@pytest.mark.parametrize(
    "loss",
    [
        sp.log(1 + (y - t) ** 2),
        (y - t) ** 4,
        sp.log(sp.cosh(t - y)),
        1 - sp.exp(-((y - t) ** 2)),
        sp.sqrt(1 + (y - t) ** 2) - 1,
    ],
    ids=str,
)
def test_a_loss_of_the_residual_ignores_a_large_offset(loss):
    residuals = np.array([0.5, 2.0**-20, -30])
    jet = np.transpose(Loss.of(sp.Lambda((y, t), loss)).jet(1e8 + residuals, np.array(1e8), 2))
    assert_allclose(jet, [exact(loss, y, {y: r, t: 0}, 2) for r in residuals], rtol=1e-12, atol=1e-100)


def test_free_constants_cost_neither_a_tail_nor_digits():
    b, c, beta = sp.symbols("b c beta", positive=True)
    acon = (b - c) * a / (1 + sp.exp(-beta * (b - c) * a)) + c * a
    assert_allclose(spl.generate_kernels(acon).activation([-1000, 1000], 1, 2, 0.25), [-250, 1000])
    assert_allclose(spl.generate_kernels((a + sp.sqrt(a**2 + b)) / 2).activation(-1e8, 4), 1e-8)


def test_long_decimals_are_not_taken_for_high_powers():
    phi = a * sp.exp(-0.123456789 * a**2) / (2 + sp.exp(0.3141592653 * a))
    assert_allclose(np.ravel(Activation.of(phi).jet(np.array([0.5]), 1)), exact(phi, a, {a: 0.5}, 1))


def test_a_saturated_tail_does_not_pass_over_a_distant_bump():
    centers = [-1234.0, -777.0, -555.0, -333.0, -150.0]
    phi = sp.exp(-sp.exp(-a)) + sum(sp.exp(-((a - int(center)) ** 2)) for center in centers)
    with np.errstate(over="ignore"):  # as in the expression itself
        assert_allclose(Activation.of(phi).jet(np.array(centers), 0)[0], 1)


def test_limits_hold_in_multiprecision_and_leave_the_global_precision_alone():
    def second(digits):
        domain = Multiprecision(digits)
        points = domain.from_floats([0.0, 1e-45])
        return [abs(3 * value + 1) for value in Activation.of(sp.sinc(a)).jet(points, 2, domain)[2]]

    with ThreadPoolExecutor(2) as pool:
        coarse, fine = pool.map(second, (30, 80))
    assert max(coarse) < 1e-30
    assert max(fine) < 1e-80
    assert mpmath.mp.dps == 15


def test_an_expression_in_several_symbols_is_accurate_in_each_part():
    expression = t * sp.sin(a) / a + sp.sin(y * t) / (y * t) + sp.log(1 + sp.exp(a - y))
    (values,) = compile_expressions([a, y, t], [accurate(expression)])([0, 1000], 0, 2)
    assert_allclose(values, [3 + np.log(2), 2 * np.sin(1000) / 1000 + 1001], rtol=1e-15)


@pytest.mark.parametrize("name", [*catalog.ACTIVATIONS, *catalog.LOSSES])
def test_the_built_in_forms_pass_the_check_that_they_are_spared(name):
    x, values = (a, {}) if name in catalog.ACTIVATIONS else (y, {t: 0.25})
    expression = (catalog.ACTIVATIONS | catalog.LOSSES)[name]
    smooth = is_smooth(expression, x)
    probes = Probes(expression, x, values, 7, smooth)
    for order, form in enumerate(catalog.jet(expression, x, 7 if smooth else 1)):
        assert np.nanmax(probes.errors(form, order)) <= 1
        assert form == 0 or np.nanmax(probes.errors(-form, order)) > 1


def random_expression(rng, leaf, depth):
    if not depth:
        return rng.choice([1, -1, 2, sp.S.Half]) * leaf
    x, other = random_expression(rng, leaf, depth - 1), random_expression(rng, leaf, 0)
    return rng.choice(
        [
            *(sp.tanh(x), sp.atan(x), sp.erf(x), sp.exp(-(x**2)), 1 / (1 + sp.exp(x))),
            *(sp.log(1 + sp.exp(x)), sp.log(1 + x**2), sp.sqrt(1 + x**2), sp.log(sp.cosh(x))),
            *(x + other, x * other, x - sp.tanh(other), x * sp.sinc(other)),
        ]
    )


@pytest.mark.parametrize("seed", range(12))
def test_random_functions_are_accurate_or_no_worse_than_they_were_written(seed):
    rng = random.Random(seed)
    x, leaf, offset = (y, y - t, 2.0**20) if seed % 2 else (a, a, 0.0)
    expression = random_expression(rng, leaf, 2) + leaf * int(seed % 3 == 0)
    points = offset + np.array(
        [rng.choice([-1, 1]) * 10 ** rng.uniform(low, low + 1) for low in (-8, -3, -1, 0, 1)]
    )
    ours = compile_expressions([x, t], catalog.jet(expression, x, 2))(points, offset)
    with np.errstate(all="ignore"):
        plain = expression.replace(sp.sinc, lambda z: sp.sin(z) / z)
        naive = [sp.lambdify([x, t], plain.diff(x, k), "scipy")(points, offset) for k in range(3)]
    true = np.array([exact(expression, x, {x: point, t: offset}, 3) for point in points]).T
    for k in range(3):
        allowed = 1e-12 * (abs(true[k]) + abs((points - offset) * true[k + 1])) + 1e-90
        assert (abs(ours[k] - true[k]) <= np.fmax(allowed, 10 * abs(naive[k] - true[k]))).all(), expression


@pytest.mark.parametrize(
    "phi",
    [
        *(sp.asin(sp.sin(a)), sp.sqrt(1 - sp.cos(a)), sp.acos(sp.cos(a)), sp.atan(sp.tan(a))),
        *(sp.sqrt(a**2 + a**4), sp.sqrt(1 + sp.sin(a)), sp.acosh(sp.cosh(a)), sp.acosh(1 + a**2)),
        *(a * sp.atan(1 / a), a * sp.tanh(1 / a), a**2 * sp.log(a**2), sp.acot(a), sp.atan2(a, -1)),
        *(sp.asin(2 * a / (1 + a**2)), sp.sqrt(a**2 - 2 * a + 1), sp.sqrt(sp.cosh(a) - 1)),
        *(sp.sqrt(sp.exp(a) - 1 - a), (a**2) ** a, sp.sqrt((a - 10**9) ** 2), sp.Max(a, 0), sp.floor(a)),
    ],
    ids=str,
)
def test_a_hidden_kink_gets_no_hessian(phi):
    problem = spl.Problem(spl.Network([1, 1, 1], phi), spl.Data([[1.0], [2.0]], [0.0, 1.0]))
    with pytest.raises(spl.AssumptionError, match="kink"):
        problem.hessian(np.full(problem.size, 0.3))


@pytest.mark.parametrize(
    "expression",
    [
        *(sp.asin(sp.tanh(y)), sp.sqrt(2 + sp.sin(y) * sp.cos(y)), sp.log(y**2 + y + 1), sp.exp(sp.sinc(y))),
        *(sp.tanh(sp.sin(y) / y), sp.log(1 + sp.erf(y)), sp.log(y + sp.sqrt(y**2 + 1)), sp.tan(y), 2**y),
        *(-t * sp.log(y) - (1 - t) * sp.log(1 - y), t / y - sp.log(t / y), (sp.sqrt(y) - sp.sqrt(t)) ** 2),
        *(sp.sqrt(1 + (y - t) ** 2), sp.log(1 + sp.exp(-y * t)), sp.Abs(t) * y**2, sp.asin(sp.sin(y) / 2)),
        *(sp.log(1 - 1 / (1 + sp.exp(-y))), sp.sqrt(sp.log(1 + sp.exp(y))), sp.atanh(sp.tanh(y) / 2)),
        *(sp.log(sp.cosh(y - t)), (1 + y**2) ** sp.Rational(-3, 4), sp.log(sp.exp(y) - 1)),
        *(sp.log(1 + y * sp.tanh(y)), 2 * sp.log(1 + y / (1 + sp.exp(-y))) - y, sp.log(sp.besseli(0, y))),
    ],
    ids=str,
)
def test_smooth_functions_are_shown_to_be(expression):
    assert is_smooth(expression, y)
