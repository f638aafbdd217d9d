from decimal import Decimal
from fractions import Fraction

import mpmath
import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau import examples
from symplateau.claims import cases, statements
from symplateau.plateau.coordinates import CHARTS

x, y, t = sp.symbols("x y t")
INPUTS = np.random.default_rng(0).normal(size=(200, 2))
COLUMN = 2 * INPUTS[:, 0]
ONE_UNIT = spl.Network([1, 1, 1], bias=False)
SHARES = (-1, 0, 0.5, 1, 2)


def verdicts(plateau):
    return "".join(plateau.classify(lam)[0] for lam in SHARES)


@pytest.mark.parametrize(
    ("diagonal", "expected"),
    [((1, 2), "ssmss"), ((-1, -2), "msssm"), ((1, -1), "sssss"), ((1, 0), "ssuss"), ((-1, 0), "usssu")],
)
@pytest.mark.parametrize("v", [1.5, -1.5])
@pytest.mark.parametrize(("input_scale", "target_scale"), [(1, 1), (1e6, 1e-6), (1e-6, 1e6)])
def test_verdicts_for_each_kind_of_H_at_any_scale(diagonal, expected, v, input_scale, target_scale):
    network, theta = spl.Network([2, 1, 1], bias=False), np.array([1.0, -0.6, v])
    turn = np.array([[3, 4], [-4, 3]]) / 5
    targets = spl.prescribe_H(network, theta, INPUTS, 1e-3 * turn @ np.diag(diagonal) @ turn.T).targets
    problem = spl.Problem(network, spl.Data(INPUTS * input_scale, targets * target_scale))
    start = 1.05 * theta * [1 / input_scale, 1 / input_scale, target_scale]
    plateau = spl.find_plateau(problem, start)
    assert "".join(plateau.measurement.judge(lam).verdict[0] for lam in SHARES) == expected
    assert verdicts(plateau) == expected.replace("u", "s")  # by the third order, which is not zero


def test_zero_H_is_no_exact_fit():
    assert verdicts(examples.realizable()) == "mmmmm"
    # A residual that is orthogonal to φ, φ'x and φ''x² leaves H = 0 without a fit.
    unit = np.tanh(COLUMN / 2)
    features = np.c_[unit, (1 - unit**2) * COLUMN, unit * (1 - unit**2) * COLUMN**2]
    residual = np.cos(COLUMN) - features @ np.linalg.lstsq(features, np.cos(COLUMN))[0]
    assert (
        verdicts(spl.find_plateau(spl.Problem(ONE_UNIT, spl.Data(COLUMN, unit + residual / 10)), [0.6, 1]))
        == "sssss"
    )


def test_a_faint_H_still_decides():
    teacher = sp.tanh(x / 2) + 1e-9 * (2 * sp.tanh(x) - sp.tanh(4 * x))
    assert (
        verdicts(spl.find_plateau(spl.Problem(ONE_UNIT, spl.Data.gaussian(teacher, [x], 4)), [0.6, 1]))
        == "ssmss"
    )


def test_quasi_monte_carlo_error_leaves_a_verdict_open():
    variables = sp.symbols("x:4")
    # The exact H is 0, because the residual is orthogonal to every x_i x_j; its estimate is not.
    data = spl.Data.gaussian(sp.tanh(variables[0]) + sp.prod(variables[1:]) / 10, variables, samples=4096)
    assert (
        verdicts(spl.find_plateau(spl.Problem(spl.Network([4, 1, 1], bias=False), data), [1, 0, 0, 0, 1]))
        == "uuuuu"
    )


def test_several_outputs():
    plateau = cases.two_outputs()
    assert verdicts(plateau) == "sssss"
    assert (plateau.v.shape, plateau.P.shape, plateau.R.shape) == ((2,), (2, 1), (2, 2))
    theta = plateau.theta(0.3) + np.arange(6) / 10
    assert_allclose(plateau.to_theta(plateau.to_xi(theta, "theorem1"), "theorem1"), theta)
    for call in (lambda: plateau.to_xi(theta), lambda: plateau.linearization(1), plateau.drift):
        with pytest.raises(spl.AssumptionError, match="one output"):
            call()


def test_softmax_with_two_classes_is_binary_cross_entropy():
    chance = 1 / (1 + np.exp(np.tanh(4 * COLUMN) - 2 * np.tanh(COLUMN)))
    binary = spl.find_plateau(
        spl.Problem(ONE_UNIT, spl.Data(COLUMN, chance), "binary_cross_entropy"), [0.5, 1]
    )
    both = spl.Problem(
        spl.Network([1, 1, 2], bias=False),
        spl.Data(COLUMN, np.c_[chance, 1 - chance]),
        "softmax_cross_entropy",
    )
    softmax = spl.find_plateau(both, [0.5, 1.3, 0.3])
    assert_allclose(softmax.H, binary.H)
    assert verdicts(softmax) == verdicts(binary) == "ssmss"
    assert int(softmax.nullity(0.3, digits=20)) >= 3  # the line, and a common shift for each hidden unit


@pytest.mark.parametrize("activation", ["logistic", "erf", "softplus", "gelu", "silu", sp.atan(x)], ids=str)
@pytest.mark.parametrize(
    "loss", ["poisson", sp.Lambda((y, t), sp.log(sp.cosh(y - t)))], ids=["poisson", "own"]
)
def test_any_activation_and_loss(activation, loss):
    network, theta = spl.Network([2, 1, 1], activation), np.array([0.3, 1.5, -1, 0.2, -0.8])
    outputs = network.predict(theta, INPUTS)[:, 0] + 0.05 * np.sin(3 * INPUTS[:, 0])
    plateau = spl.find_plateau(
        spl.Problem(network, spl.Data(INPUTS, np.exp(outputs) if loss == "poisson" else outputs), loss), theta
    )
    assert statements.critical_line(plateau).status == statements.verdicts(plateau).status == "holds"


def test_any_unit_of_a_deep_network_in_any_order():
    network = spl.Network([2, 2, 2, 1], bias=False)
    theta = np.array([2.0, 0.5, -0.5, 2.0, 2.0, -1.0, 1.0, 2.0, 1.0, -1.5])
    data = spl.Data(INPUTS, network.predict(theta, INPUTS)[:, 0] + 0.01 * np.sin(3 * INPUTS[:, 0]))
    second = spl.find_plateau(spl.Problem(network, data), theta, unit=1)
    swapped = spl.find_plateau(spl.Problem(network, data), theta[[0, 1, 2, 3, 6, 7, 4, 5, 9, 8]], unit=0)
    assert_allclose(second.H, swapped.H, atol=1e-12)
    assert verdicts(second) == verdicts(swapped)
    _, incoming, outgoing = second.problem.network.unpack(second.theta(0.25))
    assert_allclose(incoming[1:], [second.w, second.w])
    assert_allclose(outgoing[0, 1:], [0.25 * second.v, 0.75 * second.v])
    assert int(second.nullity(1, digits=20)) == 3


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.sampled_from(CHARTS), st.floats(-2, 3), st.integers(0, 99))
def test_charts_round_trip_in_batches(chart, lam, seed):
    plateau = cases.biased()
    theta = plateau.theta(lam) + 0.2 * np.random.default_rng(seed).uniform(
        -1, 1, (2, 3, plateau.problem.size)
    )
    assert_allclose(plateau.to_theta(plateau.to_xi(theta, chart), chart), theta, atol=1e-12)


def test_the_line_in_the_center_chart_has_tau_in_the_middle():
    plateau = cases.biased()
    assert_allclose(
        plateau.to_xi(plateau.theta(0.75)), [*plateau.w, plateau.v, 0.1, 0, 0, 0, plateau.v / 2], atol=1e-12
    )


def test_lambda_beside_the_end_may_be_given_in_any_exact_form():
    plateau = examples.example1()
    with mpmath.workdps(40):
        long_float = 1 - mpmath.mpf(10) ** -20
    for lam in (
        1 - Fraction(1, 10**20),
        "0." + "9" * 20,
        1 - Decimal("1e-20"),
        1 - sp.Rational(1, 10**20),
        long_float,
    ):
        assert plateau.classify(lam) == "minimum"
        assert int(plateau.nullity(lam, digits=15)) == 1
    assert int(plateau.nullity(1 - Fraction(1, 10**80), digits=15)) == 1


def test_nullity_returns_the_spectrum_and_holds_at_any_scale():
    plateau, digits = cases.few_samples(), mpmath.mp.dps
    result = plateau.nullity(0.3, digits=25)
    expected = np.linalg.eigvalsh(plateau.problem.hessian(plateau.theta(0.3)))
    assert_allclose(sorted(map(float, result.eigenvalues)), expected, atol=1e-13)
    assert result.gap > 1e25
    assert mpmath.mp.dps == digits
    data = plateau.narrow.data
    scaled = plateau.narrow.with_data(spl.Data(data.inputs * 1e6, data.targets * 1e6))
    plateau = spl.find_plateau(scaled, plateau.minimum.theta * [1e-6, 1e-6, 1e6])
    assert [int(plateau.nullity(lam, digits=15)) for lam in (0.3, 1)] == [1, 3]
    assert int(examples.realizable().nullity(0.3)) == 2


def search(targets, start=(0.5, 1), network=ONE_UNIT, inputs=COLUMN, unit=0, **options):
    return spl.find_plateau(spl.Problem(network, spl.Data(inputs, targets), **options), start, unit)


def from_the_wider_line():
    plateau = examples.example1()
    return spl.find_plateau(plateau.problem, plateau.theta(0.5))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: search(0 * COLUMN), r"v\* = 0"),
        (lambda: search(np.tanh(COLUMN), (0, 0)), "saddle"),
        (lambda: search(np.sign(COLUMN)), "infinity"),
        (lambda: search(COLUMN), "infinity"),
        (lambda: search(COLUMN > 0, loss="binary_cross_entropy"), "infinity"),
        (from_the_wider_line, "degenerate"),
        (
            lambda: search(
                np.sin(COLUMN), (1, 1, 1), spl.Network([2, 1, 1], bias=False), np.c_[COLUMN, COLUMN]
            ),
            "duplicate",
        ),
        (
            lambda: search(
                np.tanh(COLUMN), (0, 1, 0, 0, 1), spl.Network([2, 1, 1]), np.c_[COLUMN, 0 * COLUMN + 1]
            ),
            "constant",
        ),
        (lambda: search(np.sin(COLUMN), network=spl.Network([1, 1, 1], "relu", False)), "kink"),
        (lambda: search(np.sin(COLUMN), penalty=0.01).center_manifold(), "penalty"),
        (lambda: spl.find_plateau(examples.example1().narrow, [0.5, 1], layer=1), "layer"),
        (lambda: spl.find_plateau(examples.example1().narrow, [0.5, 1], copies=1), "copies"),
        (lambda: search(np.sin(COLUMN), (1, np.nan)), "NaN"),
        (lambda: search(np.sin(COLUMN), (1, 2, 3)), "shape"),
        (lambda: search(np.sin(COLUMN), unit=1), "unit"),
        (lambda: search(np.sin(COLUMN), network=spl.Network([1, 1])), "no hidden layer"),
        (lambda: examples.example1().classify(np.nan), "NaN"),
        (lambda: examples.starts("example1"), "Plateau"),
        (lambda: examples.example1().nullity("1/0"), "finite number"),
        (lambda: examples.example1().nullity(0.5, digits=10**6), "limit"),
        (lambda: examples.example1().to_xi([1, 2, 3]), "shape"),
        (lambda: examples.example1().to_xi([1, 2, 1, -1], "wei"), "singular"),
        (lambda: examples.example1().to_theta([1, 0, 1, 0]), "singular"),
        (lambda: examples.example1().to_xi([1, 2, 3, 4], "polar"), "chart"),
    ],
)
def test_a_failed_assumption_is_named(call, message):
    with pytest.raises(spl.SymplateauError, match=message):
        call()


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("by_input", "by_target"), [(1e6, 1), (1e-6, 1), (1, 1e-6), (1e6, 1e-6), (1e-6, 1e6)]
)
def test_a_start_in_the_wrong_units_finds_the_same_plateau(bias, by_input, by_target):
    network, start = spl.Network([1, 1, 1], bias=bias), (0, 0.5, 0, 1.1) if bias else (0.5, 1.1)
    targets = 2 * np.tanh(COLUMN) - np.tanh(4 * COLUMN)
    plain, scaled = (
        search(targets, start, network),
        search(targets * by_target, start, network, COLUMN * by_input),
    )
    assert_allclose(np.abs([scaled.w[-1] * by_input, scaled.v / by_target]), [plain.w[-1], plain.v])
    assert verdicts(scaled) == verdicts(plain)


def test_a_random_start_will_do_for_raw_measurements():
    inputs, network = 300 + 40 * INPUTS, spl.Network([2, 1, 1])
    targets = np.tanh(INPUTS @ [1, 0.5]) + 0.1 * np.sin(3 * INPUTS[:, 1])
    raw, standard = (search(targets, network.initialize(0), network, given) for given in (inputs, INPUTS))
    assert_allclose(np.abs(40 * raw.w[1:]), np.abs(standard.w[1:]))


def test_an_irrational_share_keeps_its_distance_from_the_end():
    plateau, tiny = examples.example1(), sp.sqrt(2) / 10**30
    assert [plateau.classify(lam)[0] for lam in (-tiny, tiny, 1 - tiny, 1 + tiny)] == list("smms")
    assert int(plateau.nullity(1 + tiny, digits=15)) == 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: search(1e160 * np.sin(COLUMN)), "no finite size"),
        (lambda: search(np.sin(COLUMN), network=spl.Network([1, 1, 1], sp.log(x), False)), "domain"),
        (lambda: search(np.sin(COLUMN), network=spl.Network([1, 1, 1], sp.frac(x), False)), "kink|frac"),
        (lambda: search(np.ma.masked_greater(COLUMN, 1)), "masked"),
        (lambda: spl.Network([1, [2], 1]), "sizes"),
        (lambda: examples.example1().to_xi([1, 2, 3, 4], [1, [2]]), "chart"),
    ],
)
def test_awkward_input_raises_an_error_of_ours_and_no_warning(call, message):
    with pytest.raises(spl.SymplateauError, match=message):
        call()


def test_a_prescribed_H_may_be_symmetric_only_to_rounding():
    H = 1e-3 * np.array([[1, 1e-18], [0, 1]])
    plateau = spl.prescribe_H(spl.Network([2, 1, 1], bias=False), [0.6, 0.3, 1], INPUTS, H).plateau
    assert_allclose(plateau.H, H, atol=1e-12)


@pytest.mark.parametrize(("sizes", "layer"), [([2, 2, 1], 0), ([2, 3, 2, 2], 0), ([2, 3, 2, 2], 1)])
def test_a_batch_of_moments_equals_those_of_each_point(sizes, layer):
    rng, network = np.random.default_rng(0), spl.Network(sizes)
    data = spl.Data(rng.normal(size=(2000, 2)), rng.normal(size=(2000, sizes[-1])))
    units, points = spl.Problem(network, data).layers[layer], rng.normal(size=(5, network.size))
    expected = [np.vstack([M.value, H.value]) for H, M in (units.moments(point, 1) for point in points)]
    np.testing.assert_allclose(units.stacked_moments(points, 1), expected, atol=1e-13)


def test_a_search_makes_one_pass_at_each_point_and_keeps_none(monkeypatch):
    problem, points, forward = spl.examples.example2(samples=200).narrow, [], spl.Network.forward

    def noted(self, matrices, columns, order=0, *domain):
        points.extend([self.pack(matrices).tobytes()] * bool(order))
        return forward(self, matrices, columns, order, *domain)

    start = spl.examples.example2(samples=200).minimum.theta + 0.01
    monkeypatch.setattr(spl.Network, "forward", noted)
    assert spl.find_plateau(problem, start).narrow.sums is problem.sums
    assert len(points) == len(set(points)) <= 8
