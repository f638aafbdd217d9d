import numpy as np
import pytest
import sympy as sp
from diagnosis.cases import assert_escapes, jittered, narrow_minimum, only, split
from hypothesis import given, settings
from hypothesis import strategies as st

import symplateau as spl
from symplateau import examples
from symplateau.diagnosis.symmetry import symmetry_of
from symplateau.model import Activation

a = sp.Symbol("a")
OWN = a / sp.sqrt(1 + a**2) + 2


@pytest.mark.parametrize("example", [examples.example1, examples.example2])
@pytest.mark.parametrize("lam", [-0.5, 0.3, 1.3])
@pytest.mark.parametrize("noise", [0, 1e-2])
def test_the_papers_examples(example, lam, noise):
    plateau = example(500)
    theta = jittered(plateau.theta(lam), noise)
    report = spl.diagnose(plateau.problem, theta)
    found = only(report, "merged")
    assert (report.status, found.layer, found.units) == ("stalled", 0, (0, 1))
    assert found.verdict == plateau.classify(lam)
    assert found.lam == pytest.approx(lam, abs=1e-12 + 2 * noise)
    np.testing.assert_allclose(found.H, plateau.H, rtol=1e-7)
    assert_escapes(plateau.problem, theta, report)


def test_descent_stays_on_the_attracting_part_until_the_escape():
    plateau = examples.example1(500)
    problem, theta = plateau.problem, jittered(plateau.theta(0.4), 1e-2)
    level = problem.loss(plateau.theta(0.4))
    assert spl.minimize(problem, theta, steps=300).fun == pytest.approx(level)
    assert spl.minimize(problem, spl.diagnose(problem, theta).escape(), steps=300).fun < 1e-6 * level


def test_the_time_to_escape_is_that_of_the_flow():
    plateau = examples.example1(500)
    theta = jittered(plateau.theta(1.5), 1e-3)
    mirrored = theta * [1, -1, 1, -1]
    found = only(spl.diagnose(plateau.problem, mirrored), "merged")
    assert found.separation == pytest.approx(0.2 / np.sqrt(np.mean(plateau.problem.data.inputs**2)))
    end = spl.flow(plateau.problem, [mirrored], found.escape_time).theta[0, -1]
    assert abs(end[0] + end[1]) == pytest.approx(found.separation, rel=0.1)
    assert only(spl.diagnose(plateau.problem, jittered(plateau.theta(0.5))), "merged").escape_time == np.inf


def test_a_pair_that_is_still_on_its_way_to_merge():
    plateau = examples.example1(500)
    theta = plateau.theta(0.5) + np.array([0.08, -0.08, 0, 0])
    report = spl.diagnose(plateau.problem, theta)
    assert report.status == "stalled" and only(report, "merged").escape_time is None
    assert_escapes(plateau.problem, theta, report)


@pytest.mark.parametrize(
    ("activation", "expected"),
    [
        ("tanh", (-1, 0, 0)),
        ("logistic", (-1, 0.5, 0)),
        ("gelu", (0, 0, 0)),
        ("relu", (0, 0, 1)),
        (OWN, (-1, 2, 0)),
        (sp.exp(-(a**2)), (1, 0, 0)),
        (a**3, (-1, 0, 3)),
    ],
)
def test_symmetries_are_measured(activation, expected):
    symmetry = symmetry_of(Activation.of(activation))
    assert (symmetry.parity, symmetry.center, symmetry.degree) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("activation", "sign", "shift"), [("tanh", -1, 0), ("logistic", -1, 1), (OWN, -1, 4), (sp.cos(a), 1, 0)]
)
def test_a_reflected_twin(activation, sign, shift):
    narrow, best = narrow_minimum((2, 2, 1), activation)
    problem, theta = split(narrow, best, 0.3)
    plain = only(spl.diagnose(problem, theta), "merged")
    level, (incoming, outgoing) = problem.loss(theta), problem.network.unpack(theta)
    incoming[1] *= -1
    outgoing[0, 0] += shift * outgoing[0, 2]
    outgoing[0, 2] *= sign
    assert problem.loss(theta) == pytest.approx(level)
    report = spl.diagnose(problem, theta)
    found = only(report, "merged")
    assert (found.units, found.verdict) == ((0, 1), plain.verdict) and found.lam == pytest.approx(0.3)
    np.testing.assert_allclose(found.H, narrow.layers[0].moments(best, 0).H.value, atol=1e-9)
    assert_escapes(problem, theta, report)


def test_a_reflected_logistic_unit_is_another_unit_without_a_bias():
    inputs = np.random.default_rng(0).normal(size=(50, 1))
    problem = spl.Problem(spl.Network([1, 2, 1], "logistic", bias=False), spl.Data(inputs, inputs))
    assert not spl.diagnose(problem, [1, -1, 1, 2]).findings


def test_units_are_judged_on_the_data():
    plateau = examples.example1(500)
    data = spl.Data(np.tile(plateau.problem.data.inputs, 2), plateau.problem.data.targets)
    problem, (w,), v = spl.Problem(spl.Network([2, 2, 1], bias=False), data), plateau.w, plateau.v
    theta = np.array([w + 3, -3, -5, w + 5, 0.3 * v, 0.7 * v])
    report = spl.diagnose(problem, theta)
    assert only(report, "merged").verdict == "undetermined"  # the smaller network is degenerate
    assert_escapes(problem, theta, report)
    theta[-2:] = 1.5 * v, -0.5 * v
    assert only(spl.diagnose(problem, theta), "merged").verdict == "saddle"


@pytest.mark.parametrize("shares", [(0.2, 0.3, 0.5), (2, -0.5, -0.5), (1.5, 1.5, -2)])
@pytest.mark.parametrize("example", [examples.example1, examples.example2])
def test_a_group_of_three_agrees_with_the_hessian(example, shares):
    plateau = example(500)
    problem = spl.Problem(plateau.problem.network.resized(0, 3), plateau.problem.data)
    theta = np.r_[np.tile(plateau.w, 3), plateau.v * np.array(shares)]
    report = spl.diagnose(problem, theta)
    found = only(report, "merged")
    assert found.units == (0, 1, 2) and found.shares == pytest.approx(shares)
    assert found.verdict == ("saddle" if np.linalg.eigvalsh(problem.hessian(theta))[0] < -1e-9 else "minimum")
    assert_escapes(problem, theta, report)


@pytest.mark.parametrize(
    ("sizes", "layer", "loss"),
    [
        ((2, 2, 3), 0, "squared"),
        ((2, 2, 3), 0, "softmax_cross_entropy"),
        ((3, 2, 2, 2), 0, "squared"),
        ((3, 2, 2, 2), 1, "squared"),
    ],
)
def test_theorem_1_in_any_layer(sizes, layer, loss):
    narrow, best = narrow_minimum(sizes, loss=loss)
    problem, theta = split(narrow, best, 0.4, layer, unit=1)
    theta = jittered(theta).astype(np.float32)
    report = spl.diagnose(problem, theta)
    found = only(report, "merged")
    assert (found.layer, found.units, found.verdict) == (layer, (1, 2), "saddle") and "(2.2)" in found.note
    np.testing.assert_allclose(found.M, narrow.layers[layer].moments(best, 1).M.value, atol=1e-8)
    assert_escapes(problem, theta, report)


def test_a_realizable_teacher_is_not_a_stall():
    plateau = examples.realizable()
    report = spl.diagnose(plateau.problem, plateau.theta(1.4))
    assert report.status == "fitted" and only(report, "merged").verdict == "minimum"
    with pytest.raises(spl.AssumptionError, match="no move"):
        report.escape()


@pytest.mark.parametrize(("example", "penalty"), [(1, 1e-3), (2, 1e-3), (2, 0.03), (2, 0.1)])
def test_with_a_penalty_the_verdict_is_the_true_hessians(example, penalty):
    plateau = getattr(examples, f"example{example}")(500)
    problem = spl.Problem(plateau.problem.network, plateau.problem.data, penalty=penalty)
    theta = spl.minimize(problem, plateau.theta(0.5), "gd", tolerance=1e-7).x
    is_minimum = np.linalg.eigvalsh(problem.hessian(theta))[0] > 0
    report = spl.diagnose(problem, theta)
    assert only(report, "merged").verdict == ("minimum" if is_minimum else "saddle")
    assert is_minimum == (example == 1 or penalty == 0.1)
    if report.status == "stalled":
        assert_escapes(problem, theta, report)
    else:
        assert is_minimum and report.status == "minimum" and report.move is None


def test_a_penalty_tilts_the_attracting_part():
    plateau = examples.example1(500)
    problem = spl.Problem(plateau.problem.network, plateau.problem.data, penalty=1e-5)
    verdicts = [only(spl.diagnose(problem, plateau.theta(lam)), "merged").verdict for lam in (0.2, 0.5, 1.5)]
    assert verdicts == ["minimum", "minimum", "saddle"]


@settings(derandomize=True, max_examples=25, deadline=None)
@given(
    st.sampled_from([1e-6, 1, 1e6]),
    st.sampled_from([1e-6, 1, 1e6]),
    st.permutations(range(3)),
    st.sampled_from([-1, 0.3, 1.6]),
)
def test_scales_and_order_change_nothing(input_scale, target_scale, order, lam):
    problem, theta = split(*narrow_minimum((1, 2, 1)), lam)
    theta = jittered(theta)
    expected = spl.diagnose(problem, theta)
    incoming, outgoing = problem.network.unpack(theta)
    other = np.r_[
        (incoming[order] / [1, input_scale]).ravel(), target_scale * outgoing[0, [0, *np.add(order, 1)]]
    ]
    scaled = problem.with_data(
        spl.Data(problem.data.inputs * input_scale, problem.data.targets * target_scale)
    )
    report = spl.diagnose(scaled, other)
    found = only(report, "merged")
    assert (report.status, found.verdict) == (expected.status, only(expected, "merged").verdict)
    assert found.verdict != "undetermined" and {order[unit] for unit in found.units} == {0, 1}
    assert report.move.loss / report.loss == pytest.approx(expected.move.loss / expected.loss, rel=1e-5)


def test_the_time_to_escape_under_a_penalty():
    plateau = examples.example2(500)
    problem = spl.Problem(plateau.problem.network, plateau.problem.data, penalty=1e-3)
    theta = jittered(spl.minimize(problem, plateau.theta(0.5), "gd", tolerance=1e-7).x)
    found = only(spl.diagnose(problem, theta), "merged")
    end = spl.flow(problem, [theta], found.escape_time).theta[0, -1]
    assert np.linalg.norm(end[:2] - end[2:4]) == pytest.approx(found.separation, rel=0.1)
