from concurrent.futures import ThreadPoolExecutor

import flint
import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import example, given, settings
from hypothesis import strategies as st
from manifold.systems import R, hidden_manifold
from scipy.optimize import fsolve

from symplateau import AssumptionError, InputError, center_manifold
from symplateau.manifold.smooth import ARGUMENT, IN_FLINT, float_taylor, taylor_coefficient

x, y, z = sp.symbols("x y z")


def disagreement(found, exact):
    worst = 0
    for variable in exact.variables:
        mine, true = found.coefficients(variable), exact.coefficients(variable)
        scale = max([1, *map(abs, true.values())])
        worst = max([worst, *(abs(mine.get(k, 0) - true.get(k, 0)) / scale for k in {*mine, *true})])
    return worst


def floated(field):
    return [
        e.xreplace({r: sp.Float(float(r)) for r in e.atoms(sp.Rational) if not r.is_Integer}) * 1.0
        for e in field
    ]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 10**6), st.booleans(), st.booleans())
def test_floats_agree_with_rationals(seed, discrete, precise):
    field, variables, point, _ = hidden_manifold(seed, discrete)
    options = {"order": 3, "at": point, "discrete": discrete}
    found = center_manifold(
        field if precise else floated(field), variables, digits=40 if precise else None, **options
    )
    exact = center_manifold(field, variables, over=found.over, **options)
    assert disagreement(found, exact) < (1e-36 if precise else 1e-7)
    assert found.stability == exact.stability


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 10**6), st.sampled_from([1e-6, 1.0, 1e6]), st.just(sp.sympify))
@example(52, 1.0, sp.expand)  # rounding in a nilpotent block, which unbalanced elimination would pivot on
def test_units_change_nothing(seed, rate, form):
    field, variables, point, _ = hidden_manifold(seed, False)
    units = 10.0 ** np.random.default_rng(seed).integers(-6, 7, len(field))
    change = {v: v / unit for v, unit in zip(variables, units, strict=True)}
    scaled = [form(rate * unit * e.xreplace(change)) for e, unit in zip(field, units, strict=True)]
    found = center_manifold(scaled, variables, order=3, at=units * np.array(point, float))
    exact = center_manifold(field, variables, order=3, at=point, over=found.over)
    rows = [variables.index(v) for v in found.over]
    near = np.array(point, float)[rows] + 0.01
    assert np.allclose(found.lift(near * units[rows]) / units, exact.lift(near), rtol=0, atol=1e-10)
    assert found.stability == exact.stability


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize("seed", range(3))
def test_a_mixed_nilpotent_block_is_center_and_no_hopf_point(size, seed):
    jordan = np.diag([0.0] * size + [-1.0, -1.0]) + np.diag([1.0] * (size - 1) + [0.0, 1.0], 1)
    mixing = np.random.default_rng(seed).standard_normal(jordan.shape)
    v = sp.symbols(f"v:{size + 2}")
    field = mixing @ jordan @ np.linalg.inv(mixing) @ v - np.array(v) ** 3
    cm = center_manifold(field, v, order=3)
    assert (len(cm.over), cm.lyapunov_coefficient, set(map(complex, cm.normal_form(1).eigenvalues))) == (
        size,
        None,
        {0},
    )


def test_a_stray_entry_does_not_split_a_nilpotent_block():
    assert center_manifold([y, 3e-17 * x + x * z, -z + x**2], [x, y, z]).over == (x, y)


def test_a_slow_direction_is_not_a_center_direction():
    cm = center_manifold([x * y, -1e-6 * y + x**2, -z + x * y], [x, y, z], order=2)
    assert float(cm.coefficients(y)[2,]) == pytest.approx(1e6)


def test_a_tiny_rate_counts_until_the_accuracy_is_stated():
    field = [x * y, -1e-11 * y + x**2, -z + x * y]
    assert center_manifold(field, [x, y, z], order=2).over == (x,)
    loose = center_manifold(field, [x, y, z], tolerance=1e-9)
    assert (loose.over, loose.stability) == ((x, y), "undetermined")
    assert center_manifold([sp.nsimplify(e, rational=True) for e in field], [x, y, z], digits=30).over == (x,)


def test_an_equilibrium_that_is_only_a_float():
    cm = center_manifold([sp.sin(x) - 1], [x], order=4, at=[np.pi / 2])
    assert {k: float(c) for k, c in cm.coefficients(x).items()} == pytest.approx({(2,): -1 / 2, (4,): 1 / 24})


def test_rounding_is_not_taken_for_a_term():
    cm = center_manifold([y - 0.3 * x**2 - x**3, -0.7 * y + 0.1 * 2.1 * x**2], [x, y], order=3)
    exact = center_manifold([y - R(3, 10) * x**2 - x**3, -R(7, 10) * y + R(21, 100) * x**2], [x, y], order=3)
    assert cm.coefficients(x).keys() == exact.coefficients(x).keys() == {(3,)}
    assert cm.stability == "stable"


def test_mpmath_numbers_keep_their_digits_and_the_global_precision():
    with mpmath.workdps(60):
        rate = sp.sympify(mpmath.sqrt(2))
    cm = center_manifold([x * y, -rate * y + 0.5 * sp.tanh(x) ** 2], [x, y], order=6)
    exact = center_manifold([x * y, -sp.sqrt(2) * y + sp.tanh(x) ** 2 / 2], [x, y], order=6)
    assert abs((cm.coefficients(y)[6,] - exact.coefficients(y)[6,]).evalf(70)) < 1e-58
    assert mpmath.mp.dps == 15


def test_float32_is_judged_at_its_own_precision():
    matrix = np.array([[-0.1, 0.3], [0.7, -2.1]], np.float32)
    field = [sp.sympify(p) * x + sp.sympify(q) * y + x**2.0 for p, q in matrix]
    assert center_manifold(field, [x, y], at=np.zeros(2, np.float32)).over == (x,)


def test_floats_beside_symbols():
    a = sp.Symbol("a")
    cm = center_manifold([-0.1 * x + 0.3 * y, x / 3.0 - y + a * x**2], [x, y], order=2)
    assert float(cm.reduced[x].subs({a: 1, x: 1})) == pytest.approx(3 / 11)
    with pytest.raises(InputError, match="mixes rounded floats"):
        center_manifold([-(2**0.5) * x + y, 2 * x - 2**0.5 * y + a * x**2], [x, y])


def test_a_dense_system_of_forty_variables():
    rng = np.random.default_rng(0)
    n, v = 40, sp.symbols("v:40")
    blocks = np.diag([0, 0, 0, *-rng.uniform(0.5, 5, n - 3)])
    blocks[0, 1], blocks[1, 0] = 1, -1
    rotation = np.linalg.qr(rng.standard_normal((n, n)))[0]
    matrix = rotation @ blocks @ rotation.T
    field = [sp.Add(*(row * v), v[i - 1] * v[i - 2]) for i, row in enumerate(matrix)]
    cm = center_manifold(field, v, order=4)
    assert 0.01 < cm.radius(1e-6) < 1
    rows, errors = [v.index(name) for name in cm.over], []
    for size in (2e-3, 1e-3):
        point = size * np.array([1, -0.6, 0.8])
        state, rate = cm.lift(point), cm.reduced_field(point)
        true = matrix @ state + np.roll(state, 1) * np.roll(state, 2)
        errors.append(np.linalg.norm(true[rows] - rate))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(5, abs=0.2)


def test_a_float_multiple_of_pi_beside_symbols():
    d = sp.Symbol("d", positive=True)
    cm = center_manifold([y, 1 - sp.sin(x) - d * y], [x, y], order=2, at=[np.pi / 2, 0])
    assert cm.coefficients(x) == {(2,): 0.5 / d}
    with pytest.raises(AssumptionError, match=r"\(1.41421, 0\).*rounded floats"):
        center_manifold([y, (x**2 - 2) ** 2 - d * y], [x, y], at=[2**0.5, 0])


def test_an_equilibrium_of_few_digits_points_to_the_tolerance():
    field, at = [x * (y**2 - 2), 2 - y**2 - x**2], [0, 1.41421]
    with pytest.raises(AssumptionError, match="set `tolerance`"):
        center_manifold(field, [x, y], at=at)
    assert center_manifold(field, [x, y], order=3, at=at, tolerance=1e-5).stability == "stable"


def test_the_advice_for_a_root_finders_hopf_point_works():
    field = [1e-11 * x + y, -x - y**3]
    with pytest.raises(AssumptionError, match="1e-8 after a root finder"):
        center_manifold(field, [x, y])
    assert center_manifold(field, [x, y], tolerance=1e-8).stability == "stable"


@pytest.mark.parametrize(
    "field",
    [
        [1e-3 * x - x**3, -1e11 * y + x**2],
        [1e-3 * x - x**3, -1e20 * y + x**2],
        [1e-3 * x + 1e-3 * y - x**3, -1e13 * y + x],
        [1e-3 * x + y, -x + z, -1e12 * z + x],
    ],
)
def test_a_large_rate_does_not_swallow_a_small_one(field):
    with pytest.raises(AssumptionError, match="no center directions"):
        center_manifold(field, [x, y, z][: len(field)])


@pytest.mark.parametrize("rate", [R(1, 100), R(1, 10**4), R(1, 10**6)])
@pytest.mark.parametrize("seed", range(3))
def test_an_unknown_coefficient_is_not_shown_as_zero(seed, rate):
    mixing = sp.Matrix(np.random.default_rng(seed).integers(-3, 4, (3, 3))) + 7 * sp.eye(3)
    p, q, r = mixing.inv() * sp.Matrix([x, y, z])
    field = (mixing * sp.Matrix([-(p**3), -rate * q + p**2, -r + p * q])).expand()
    exact = center_manifold(field, [x, y, z])
    found = center_manifold([e.evalf() for e in field], [x, y, z], over=exact.over)
    assert found.stability in (exact.stability, "undetermined")
    for variable in (x, y, z):
        terms, errors = found.coefficients(variable), found.errors(variable)
        assert all(abs(terms[k] - true) <= errors[k] for k, true in exact.coefficients(variable).items())


SWITCH = [2 / (1 + y**2) - x, 2 / (1 + x**2) - y]


@pytest.mark.parametrize("options", [{}, {"tolerance": 1e-8}])
def test_a_degenerate_root_is_far_less_accurate_than_its_residual(options):
    rates = sp.lambdify([x, y], SWITCH)
    for at in ([1.0000001, 0.9999999], fsolve(lambda s: rates(*s), [1.3, 0.8], full_output=True)[0]):
        cm = center_manifold(SWITCH, [x, y], order=3, at=at, **options)
        assert (cm.stability, cm.coefficients(x)) == ("stable", {(3,): pytest.approx(-1 / 4)})


@pytest.mark.parametrize(("power", "sign"), [(2, 1), (3, -1), (3, 1), (4, -1), (5, -1)])
@pytest.mark.parametrize("seed", range(3))
def test_a_perturbed_equilibrium_has_the_verdict_of_the_true_one(seed, power, sign):
    rng = np.random.default_rng(seed)
    p, q = x + y - 3, x - 2 * y
    field = (sp.Matrix([[1, 1], [1, -2]]).inv() * sp.Matrix([sign * p**power, -q + p**2])).expand()
    exact = center_manifold(field, [x, y], at=[2, 1])
    offset = rng.uniform(-1, 1) * 1e-14 ** (1 / power)  # its residual is at the level of rounding
    at = np.linalg.solve([[1, 1], [1, -2]], [3 + offset, offset**2])
    unit = 10.0 ** rng.integers(-8, 9)
    found = center_manifold([unit * e.subs({x: x / unit, y: y / unit}) for e in field], [x, y], at=unit * at)
    assert (found.stability, min(found.coefficients(x))) == (exact.stability, (power,))


def test_a_perturbed_equilibrium_with_two_null_directions():
    field = [sp.expand(-((v - 1) ** 3)) for v in (x, y)]
    assert center_manifold(field, [x, y], order=3, at=[1 + 2e-8, 1 - 3e-8]).stability == "stable"


def test_a_real_small_term_is_kept():
    assert center_manifold([1e-9 * x**2 - x**3], [x]).stability == "unstable"
    assert (
        center_manifold([sp.expand(1e-3 * (x - 1) ** 2 - (x - 1) ** 3)], [x], at=[1.0]).stability
        == "unstable"
    )


@pytest.mark.parametrize("unit", [1e16, 1e-16])
def test_parameters_do_not_blur_the_gap(unit):
    rho, side = sp.Symbol("rho"), np.sqrt(8 / 3 * 451 / 19)
    field = [10 * (y - x), rho * x - y - x * z / unit, x * y / unit - 8 / 3 * z]
    at = [side * unit, side * unit, 451 / 19 * unit, 470 / 19]
    cm = center_manifold(field, [x, y, z], order=3, at=at, parameters=[rho])
    form = cm.normal_form()
    assert cm.stability == "unstable"
    assert complex(form.coefficients(form.coordinates[0])[1, 0, 1]).real == pytest.approx(0.0302225, rel=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_stated_errors_cover_true_ones(seed):
    rng = np.random.default_rng(seed)
    field, variables, point, _ = hidden_manifold(seed, False)
    field = [sp.expand(e) for e in field]
    rounded = [sp.Add(*(term * (1 + 1e-10 * rng.uniform(-1, 1)) for term in e.args)) for e in field]
    found = center_manifold(rounded, variables, order=3, at=point, tolerance=1e-10)
    exact = center_manifold(field, variables, order=3, at=point, over=found.over)
    assert found.stability in (exact.stability, "undetermined")
    for variable in variables:
        terms, errors = found.coefficients(variable), found.errors(variable)
        assert all(
            abs(terms.get(k, 0) - true) <= errors[k] for k, true in exact.coefficients(variable).items()
        )


def test_threads_agree_with_a_serial_run_and_leave_the_precision():
    def run(digits):
        field = [x * (sp.erf(y + 1) - sp.erf(1)), -y + sp.tanh(x + 1) - sp.tanh(1)]
        return center_manifold(field, [x, y], order=2, digits=digits).graph

    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(run, [20, 30, 40, 50]))
    assert (found, mpmath.mp.dps, flint.ctx.prec) == (list(map(run, [20, 30, 40, 50])), 15, 53)


@pytest.mark.parametrize(("rate", "size"), [(R(1, 10), R(1, 10**9)), (R(1, 2), R(1, 10**11))])
def test_a_small_term_among_large_ones_that_cancel_is_not_dropped(rate, size):
    mixing = sp.Matrix(np.random.default_rng(6).integers(-9, 10, (3, 3)))
    p, q, r = mixing.inv() * sp.Matrix([x, y, z])
    field = (mixing * sp.Matrix([-size * p**3, -rate * q + p**2, -r + p * q])).expand()
    found, exact = (center_manifold(f, [x, y, z], over=[x]) for f in ([e.evalf() for e in field], field))
    assert found.coefficients(x).keys() == exact.coefficients(x).keys()
    assert "lost in rounding" in repr(found)


def test_a_constant_that_may_be_real_leaves_the_verdict_open():
    assert center_manifold([1e-6 - x**3 + 1e11 * y, -y], [x, y]).stability == "undetermined"
    assert center_manifold([1e-17 - x**3 + y, -y], [x, y]).stability == "stable"


@pytest.mark.parametrize("function", [*(f(ARGUMENT) for f in IN_FLINT), ARGUMENT ** R(-2, 3), ARGUMENT**0.3])
def test_taylor_coefficients_in_floats_are_those_of_sympy(function):
    for point in (0.3, 20.0):
        expected = [float(taylor_coefficient(function, sp.Float(point, 60), k)) for k in range(4)]
        assert float_taylor(function, point, 3) == pytest.approx(expected, rel=1e-15, abs=0)


def test_flint_leaves_poles_and_other_functions_to_sympy():
    for function, point in (
        (sp.log(ARGUMENT), -1.0),
        (sp.sqrt(ARGUMENT), 0.0),
        (sp.besselj(0, ARGUMENT), 1.0),
    ):
        assert float_taylor(function, point, 2) is None
