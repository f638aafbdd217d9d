import json

import numpy as np
import pytest
import sympy as sp
from diagnosis.cases import assert_escapes, jittered, narrow_minimum, only, split
from hypothesis import given, settings
from hypothesis import strategies as st

import symplateau as spl
from symplateau import examples
from symplateau.diagnosis import NoEscapeError
from symplateau.diagnosis.regression import removals


def with_extra_unit(incoming, outgoing, activation="tanh"):
    narrow, best = narrow_minimum((2, 2, 1), activation)
    problem, theta = split(narrow, best, 1, unit=1)
    first, second = problem.network.unpack(theta)
    first[2], second[0, 3] = incoming, outgoing
    return problem, theta


def test_a_proper_minimum():
    problem, theta = narrow_minimum((2, 2, 1))
    report = spl.diagnose(problem, jittered(theta))
    assert (report.status, report.findings, report.move) == ("minimum", [], None)
    with pytest.raises(NoEscapeError, match=r"no move.*proper local minimum"):
        report.escape()


def test_training_that_has_not_converged():
    problem, _ = narrow_minimum((2, 2, 1))
    start = problem.network.initialize(5)
    report = spl.diagnose(problem, start)
    assert (report.status, report.findings) == ("unconverged", [])
    assert problem.loss(report.escape()) < 0.9 * problem.loss(start)

    wide, theta = split(problem, start, 0.25)
    report = spl.diagnose(wide, theta)
    found = only(report, "merged")
    assert (report.status, found.verdict, found.lam) == ("unconverged", "undetermined", pytest.approx(0.25))


def test_a_saddle_without_merged_units():
    inputs = np.random.default_rng(0).normal(size=(100, 1))
    problem = spl.Problem(spl.Network([1, 1, 1], bias=False), spl.Data(inputs, np.tanh(inputs)))
    report = spl.diagnose(problem, [0, 0])
    assert report.status == "saddle" and only(report, "silent").units == (0,)
    assert_escapes(problem, [0, 0], report)


def test_a_degenerate_minimum_cannot_be_told():
    narrow, best = narrow_minimum((1, 2, 1))
    data = spl.Data(np.tile(narrow.data.inputs, 2), narrow.data.targets)
    first, second = narrow.network.unpack(best)
    report = spl.diagnose(
        spl.Problem(spl.Network([2, 2, 1]), data), np.r_[np.c_[first, [0, 0]].flat, second[0]]
    )
    assert report.status == "undetermined" and report.move is None


def test_a_silent_unit():
    problem, theta = with_extra_unit([0.3, -1, 0.7], 1e-6)
    report = spl.diagnose(problem, theta)
    assert report.status == "stalled" and only(report, "silent").units == (2,)
    assert_escapes(problem, theta, report)


def test_a_saturated_unit():
    problem, theta = with_extra_unit([30, 0.5, 0.5], 0.7)
    problem.network.unpack(theta)[1][0, 0] -= 0.7
    report = spl.diagnose(problem, theta)
    found = only(report, "saturated")
    assert (report.status, found.units, found.lam, found.H) == ("stalled", (2,), None, None)
    assert report.descent_gain < 1e-12
    assert_escapes(problem, theta, report)


def test_a_saturated_unit_in_use_is_replaced():
    data = spl.Data([[-1, -1], [-1, 1], [1, -1], [1, 1]], [1, 0, 0, 1])
    problem = spl.Problem(spl.Network([2, 2, 1], "logistic"), data, "binary_cross_entropy")
    theta = [5.22, -5.24, 3.54, 5.26, -4.71, -3.4, -0.06, 4.88, -4.82]  # where Adam stalls, at ln(2)/2
    report = spl.diagnose(problem, theta)
    assert report.status == "stalled" and {finding.kind for finding in report.findings} == {"saturated"}
    assert problem.loss(report.escape()) == report.move.loss < 0.02
    assert report.move.predicted_gain is None and "escape() will replace unit" in str(report)


def test_a_removed_unit_leaves_its_work_to_the_others():
    problem, theta = split(*narrow_minimum((2, 2, 1)), 0.3, unit=1)
    removal, without = (
        min(removals(problem.layers[0], theta, problem.frozen), key=lambda r: r.missed),
        theta + 0,
    )
    without[removal.indices] += removal.change
    assert removal.unit == 1 and without[problem.network.unit_indices(0, 1)[1]] == 0
    assert problem.loss(without) == pytest.approx(problem.loss(theta), rel=1e-3)


def test_an_escape_descends_no_further_than_off_the_plateau():
    problem = examples.realizable().problem
    report = spl.diagnose(problem, [2, 0.3, 0.1, 0.1])
    assert report.status == "unconverged" and 1e-8 < report.move.loss / report.loss < 0.01


@pytest.mark.parametrize("outputs", [1, 2])
def test_huge_logits_do_not_pass_for_a_fit(outputs):
    data = spl.Data([0, 0, 1, 1, 1], [0, 1, 1, 1, 1])
    loss = "binary_cross_entropy" if outputs == 1 else "softmax_cross_entropy"
    problem = spl.Problem(spl.Network([1, outputs]), data, loss)
    theta = np.array([0, 0, 0, 1e7])[-problem.size :]
    report = spl.diagnose(problem, theta)
    assert report.constant_loss == pytest.approx(-0.2 * np.log(0.2) - 0.8 * np.log(0.8))
    assert report.status != "fitted"


def test_constant_targets_can_be_fitted():
    problem = spl.Problem(spl.Network([1, 1, 1]), spl.Data([0, 1, 2], [0.1] * 3))
    assert spl.diagnose(problem, [0, 1, 0.1, 1e-8]).status == "fitted"


@pytest.mark.parametrize("activation", ["tanh", "identity"])
def test_noise_does_not_hide_that_training_is_unfinished(activation):
    rng, network = np.random.default_rng(0), spl.Network([1, 1, 1], activation, bias=False)
    inputs, noise = np.tile(rng.normal(size=(100, 1)), (2, 1)), rng.normal(size=(100, 1))
    problem = spl.Problem(network, spl.Data(inputs, network.predict([1, 1], inputs) + np.r_[noise, -noise]))
    report = spl.diagnose(problem, [1, 0.72])
    assert report.status == "unconverged" and 0.01 < report.descent_gain / report.loss < 0.1
    assert problem.loss(report.escape()) == pytest.approx(problem.loss([1, 1]))


def test_a_penalty_holds_a_silent_unit_in_a_minimum():
    inputs = np.random.default_rng(0).normal(size=(100, 1))
    data = spl.Data(inputs, np.tanh(2 * inputs))
    problem = spl.Problem(spl.Network([1, 2, 1], bias=False), data, penalty=[0.01, 0.5, 0.01, 0.5])
    theta = spl.minimize(problem, [1, 0.1, 1, 0.1]).x
    assert np.linalg.eigvalsh(problem.hessian(theta))[0] > 0
    report = spl.diagnose(problem, theta)
    assert report.status == "minimum" and only(report, "silent").units == (1,)


def test_a_channel_to_infinity():
    rng = np.random.default_rng(0)
    x = np.tile(rng.normal(size=100), 2)
    noise = 0.1 * rng.normal(size=100)
    targets = np.tanh(x) + x / np.cosh(x) ** 2 + np.r_[noise, -noise]  # a unit and its derivative
    problem = spl.Problem(spl.Network([1, 2, 1], bias=False), spl.Data(x, targets))
    report = spl.diagnose(problem, [1.02, -0.98, 25.5, 24.5])
    assert (report.status, len(report.findings), only(report, "channel").units) == ("stalled", 1, (0, 1))
    plateau = examples.example1(500)
    assert only(spl.diagnose(plateau.problem, plateau.theta(25)), "merged").verdict == "saddle"


@pytest.mark.parametrize(("outputs", "verdict"), [(1, "undetermined"), (2, "saddle")])
def test_relu(outputs, verdict):
    x = np.linspace(0.1, 2, 40)
    targets = np.c_[x + 0.2 * x**2, np.sqrt(x)][:, :outputs]
    inputs = np.c_[x, 1 / (1 + x)]
    narrow = spl.Problem(spl.Network([2, 1, outputs], "relu", bias=False), spl.Data(inputs, targets))
    first, second = narrow.network.unpack(spl.minimize(narrow, np.ones(narrow.size), tolerance=1e-8).x)
    problem = spl.Problem(narrow.network.resized(0, 3), narrow.data)
    theta = problem.network.pack([np.vstack([first, 5 * first, [-1, -1]]), second * [0.25, 0.15, 1]])
    report = spl.diagnose(problem, theta)
    found = only(report, "merged")
    assert (found.units, found.H, found.verdict) == ((0, 1), None, verdict) and found.lam == pytest.approx(
        0.25
    )
    assert found.M.shape == (outputs, 2) and only(report, "dead").units == (2,)
    assert "no second derivative" in str(report)
    assert_escapes(problem, theta, report)


def test_a_large_network_forms_no_hessian(monkeypatch):
    monkeypatch.delattr(spl.Problem, "hessian")
    rng, network = np.random.default_rng(0), spl.Network([30, 40, 1])
    inputs, noise = np.tile(rng.normal(size=(100, 30)), (2, 1)), rng.normal(size=(100, 1))
    theta = network.initialize()
    data = spl.Data(inputs, network.predict(theta, inputs) + np.r_[noise, -noise])
    report = spl.diagnose(*split(spl.Problem(network, data), theta, 0.3, unit=7))
    found = only(report, "merged")  # here H = 0, and its rounding must not pass for a sign
    assert (report.status, found.units, found.verdict) == ("undetermined", (7, 8), "undetermined")


def test_the_floor_of_a_loss():
    counts, (y, t) = np.array([1.0, 2, 7]), sp.symbols("y t")
    data, network = spl.Data([0, 1, 2], counts), spl.Network([1, 1])
    floors = {"poisson": np.mean(counts - counts * np.log(counts)), sp.Lambda((y, t), (y - t) ** 2 - 5): -5}
    for loss, floor in floors.items():
        assert spl.diagnose(spl.Problem(network, data, loss), np.zeros(2)).floor == pytest.approx(floor)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    st.lists(st.integers(1, 3), min_size=2, max_size=4),
    st.sampled_from(["tanh", "logistic", "relu", "softplus", "identity"]),
    st.sampled_from([True, False, "hidden"]),
    st.sampled_from([0, 1e-3, 1, 30]),
    st.sampled_from([0, 1e-2]),
    st.sampled_from([1, 5, 40]),
)
def test_an_escape_is_lower_or_refused(sizes, activation, bias, size, penalty, samples):
    rng, network = np.random.default_rng(0), spl.Network(sizes, activation, bias)
    data = spl.Data(rng.normal(size=(samples, sizes[0])), rng.normal(size=(samples, sizes[-1])))
    problem, theta = spl.Problem(network, data, penalty=penalty), size * network.initialize()
    report = spl.diagnose(problem, theta)
    assert json.loads(json.dumps(report.to_dict()))["status"] == report.status
    if report.move is None:
        assert "no move" in str(report) or report.status in ("blocked", "fitted")
    else:
        assert problem.loss(report.escape()) < problem.loss(theta)


def test_the_report_reads():
    plateau = examples.example1(500)
    report = spl.diagnose(plateau.problem, plateau.theta(0.3).tolist())
    assert "- merged, layer 0, units 0, 1, λ = 0.3: minimum" in str(report)
    assert "predicted gain" in str(report) and max(map(len, str(report).splitlines())) <= 100
    assert "λ = 0.3: minimum</td>" in report._repr_html_()
    (found,) = json.loads(json.dumps(report.to_dict()))["findings"]
    assert (found["kind"], found["verdict"], found["H"]) == (
        "merged",
        "minimum",
        report.findings[0].H.tolist(),
    )


def test_bad_input():
    problem, theta = narrow_minimum((2, 2, 1))
    for arguments in (
        (problem, theta[1:]),
        (problem, theta[1:] * np.nan),
        (problem, theta, [1, 2, 3]),
        ("problem", theta),
    ):
        with pytest.raises(spl.InputError):
            spl.diagnose(*arguments)
    wide = spl.Problem(spl.Network([2, 60_000, 1]), problem.data)
    with pytest.raises(spl.LimitError):
        spl.diagnose(wide, np.zeros(wide.size))
