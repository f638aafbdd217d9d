"""Each threshold of the diagnosis, from both sides."""

import dataclasses

import numpy as np
import pytest
import sympy as sp

import symplateau as spl
from symplateau.diagnosis import activity
from symplateau.diagnosis.case import Case
from symplateau.diagnosis.collapse import Collapse
from symplateau.diagnosis.descents import descend_further, polish
from symplateau.diagnosis.levels import Levels
from symplateau.diagnosis.moves import Path, best_step
from symplateau.diagnosis.status import MEMORIZES, SEEMS_FITTED, Descent, Evidence, conclude
from symplateau.model.training import training_of
from symplateau.optimize import Metered

X = np.linspace(-2, 2, 101)


def evidence(loss=0.5, floor=0.0, classifies_well=False, descent=(), **measured):
    """A constant's loss is 1 above the floor."""
    return Evidence(
        Levels(loss, 0, 0, floor, True, floor + 1, 1, classifies_well), Descent(*descent), **measured
    )


@pytest.mark.parametrize(
    ("vary", "threshold", "below", "above"),
    [
        (lambda x: evidence(descent=[0.5 * x]), 0.1, "undetermined", "unconverged"),
        (lambda x: evidence(descent=[0.5 * x], merged=True, unit_gain=1e-3), 0.1, "stalled", "unconverged"),
        (
            lambda x: evidence(descent=[0.5 * x, 0, True, True, True], minimum=True),
            0.01,
            "minimum",
            "unconverged",
        ),
        (lambda x: evidence(x, merged=True, unit_gain=x / 10), 1e-5, "fitted", "stalled"),
        (lambda x: evidence(x, unit_gain=x / 10), 0.01, "fitted", "stalled"),
        (lambda x: evidence(x, descent=[x / 2]), 0.01, "fitted", "unconverged"),
        (lambda x: evidence(x, classifies_well=True, descent=[x / 2]), 0.1, "fitted", "unconverged"),
        (lambda x: evidence(2 + 2 * x, floor=2, descent=[x]), 0.1, "fitted", "unconverged"),
        (lambda x: evidence(99 + x, floor=99, descent=[x / 2]), 0.5, "fitted", "unconverged"),
        (lambda x: evidence(curvature_gain=0.5 * x), 1e-3, "undetermined", "saddle"),
        (lambda x: evidence(descent=[0.002, 0.001], unit_gain=x), 0.001, "undetermined", "stalled"),
    ],
)
def test_the_status(vary, threshold, below, above):
    assert [conclude(vary(threshold * factor)).status for factor in (0.9, 1.1)] == [below, above]


def test_the_order_of_the_rules():
    assert conclude(evidence(1e-9, blocked=True)).status == "blocked"
    assert conclude(evidence(dead_layer=True)).status == "blocked"
    assert conclude(evidence(dead_layer=True, unit_gain=0.1)).status == "stalled"
    assert conclude(evidence(descent=[0.4], memorizes=True)) == MEMORIZES
    assert conclude(evidence(saturated=True)).status == "stalled"
    assert conclude(evidence(saturated=True, descent=[1e-4, 1e-5])).status == "undetermined"
    unsure = dataclasses.replace(evidence(1e-9).levels, floor_is_known=False)
    assert conclude(Evidence(unsure)) == SEEMS_FITTED


def measure(incoming, outgoing):
    network = spl.Network([1, len(incoming), 1], bias=[True, False])
    problem, theta = spl.Problem(network, spl.Data(X, X)), np.r_[np.ravel(incoming), outgoing].astype(float)
    measured = activity.Activity(0, problem.layers[0], theta, problem.frozen, np.random.default_rng(0))
    return problem, theta, measured


def suspects(incoming, outgoing, tolerance=activity.TIGHT):
    return measure(incoming, outgoing)[-1].suspects(tolerance)


@pytest.mark.parametrize("spread", [0.8e-6, 1.25e-6])
def test_constant_units(spread):
    assert measure([[1e-3, 1e-3 * spread / X.std()]], [1])[-1].constant[0] == (spread < 1e-6)


@pytest.mark.parametrize("gap", [0.45, 0.55])
def test_steep_units_agree_only_in_their_outputs(gap):
    problem, theta, measured = measure([[0, 900], [0, 900 * (1 - gap)]], [2, 1])
    (group,) = Collapse(problem, theta, [measured], measured.suspects(activity.TIGHT)).groups.values()
    assert group.same_sums == (gap < 0.5)


@pytest.mark.parametrize(
    ("tolerance", "merged", "silent"), [(activity.LOOSE, 0.15, 0.02), (activity.TIGHT, 0.01, 5e-4)]
)
@pytest.mark.parametrize("factor", [0.8, 1.25])
def test_merged_and_silent_units(tolerance, merged, silent, factor):
    # For such small weights tanh is linear, so the outputs differ as the weights do.
    pair = suspects([[0, 0.01], [0, 0.01 * (1 + factor * merged)]], [1, 1], tolerance)
    assert [suspect.kind for suspect in pair] == ["merged"] * (factor < 1)
    faint = suspects([[0, 0.01], [0.01 * X.std(), 0]], [1, factor * silent], tolerance)
    assert [suspect.kind for suspect in faint] == ["silent"] * (factor < 1)


@pytest.mark.parametrize(
    ("slope", "expected"), [(1 / 7, []), (1 / 9, [True]), (1 / 55, [True]), (1 / 75, [False])]
)
def test_saturated_units(slope, expected):
    bias = np.arccosh((slope * 0.74) ** -0.5)  # 0.74 is the mean slope of tanh on a grid from -1 to 1
    assert [suspect.faint for suspect in suspects([[bias, 0.01]], [1])] == expected


@pytest.mark.parametrize(
    ("size", "gap", "is_channel"), [(3.5, 0.01, True), (2.5, 0.01, False), (3.5, 0.004, False)]
)
def test_channels(size, gap, is_channel):
    found = suspects([[0.01 * gap * X.std(), 0.01], [0, 0.01]], [size + 1, -size])
    assert [suspect.kind for suspect in found] == ["channel" if is_channel else "merged"]


def case(problem, theta):
    levels = Levels(problem.loss(theta), 0, 0, 0.0, span=1)
    return Case(Metered(problem), training_of(problem), np.array(theta), levels, np.random.default_rng(0))


LINE = spl.Problem(spl.Network([1, 1], bias=False), spl.Data([1, 1], [-9, 9]))  # the loss is θ²/2 + 40.5


@pytest.mark.parametrize(("distance", "far"), [(0.09, False), (0.11, True)])
def test_a_long_way(distance, far):
    here = case(LINE, [9 * distance])
    assert polish(here, here.whole, here.theta, patient=False).descent.went_far == far


@pytest.mark.parametrize(("length", "taken"), [(1.45, 1.45), (1.55, 0.775)])
def test_a_step_must_deliver_a_quarter(length, taken):
    here = case(LINE, [1.0])
    step = best_step(here, here.theta, here.levels.loss, [Path("", here.theta, -here.theta, 1, 1, length)])
    assert step.theta == pytest.approx(1 - taken)


@pytest.mark.parametrize("samples", [99, 100])
def test_enough_samples_to_hold_some_out(samples):
    assert bool(case(LINE.with_data(spl.Data(X[:samples], X[:samples])), [0.0]).holdout) == (samples == 100)


@pytest.mark.parametrize(("work", "budget"), [(1, 120), (1e9, 40), (1e12, 8)])
def test_the_budget(work, budget, monkeypatch):
    monkeypatch.setattr(spl.Problem, "work", work)
    assert case(LINE, [0.0]).budget == budget


def kinds(sizes, inputs, targets, theta):
    report = spl.diagnose(spl.Problem(spl.Network(sizes), spl.Data(inputs, targets)), theta)
    return [cause.kind for cause in report.causes]


@pytest.mark.parametrize(("left", "expected"), [(0.28, []), (0.38, ["scale"])])
def test_a_model_that_copes_with_its_scale(left, expected):
    assert kinds([1, 1, 1], 1e3 * X, np.tanh(X), [0, 1e-3, 0, 1 - np.sqrt(left)]) == expected


@pytest.mark.parametrize(("share", "expected"), [(0.13, []), (0.3, ["linear"])])
def test_a_residual_that_is_partly_nonlinear(share, expected):
    x, noise = np.linspace(-2, 2, 1000), np.random.default_rng(0).normal(size=1000)
    targets = 2 * x + np.sqrt(share) * (x**2 - np.mean(x**2)) / np.std(x**2) + np.sqrt(1 - share) * noise
    assert kinds([1, 1], x, targets, [0, 2]) == expected


def test_chance_does_not_make_a_residual_nonlinear():
    for x, noise in np.random.default_rng(0).normal(size=(40, 2, 14)):
        assert kinds([1, 1], x, 3 * x + noise, [0, 3]) == []
    assert kinds([1, 1], x, 3 * x + x**2, [0, 3]) == ["linear"]


@pytest.mark.parametrize(("soft", "expected"), [(0.04, []), (0.1, ["floor"])])
def test_a_floor_that_is_half_of_the_loss(soft, expected):
    data = spl.Data([-1, 1], [soft, 1 - soft])
    report = spl.diagnose(spl.Problem(spl.Network([1, 1]), data, "binary_cross_entropy"), [0, 0.8])
    assert [cause.kind for cause in report.causes] == expected


@pytest.mark.parametrize(("start", "arrives"), [(9, True), (25, False)])
def test_a_descent_for_training_on_stops_where_a_weight_runs_off(start, arrives):
    here = case(
        spl.Problem(LINE.network, spl.Data([1], [1]), sp.Lambda(sp.symbols("y t"), sp.cosh("y") - 1)), [start]
    )
    here.levels = dataclasses.replace(here.levels, loss=1e-9)
    assert (abs(descend_further(here, here.whole, None, here.theta).theta[0]) < 1) == arrives


@pytest.mark.parametrize("errors", [1.5, 2.5])
def test_a_gain_on_unseen_samples_must_exceed_two_standard_errors(errors):
    targets = 0.5 + np.resize([-1, 1], 8) + errors / np.sqrt(7)  # the step from 0 to 1 gains t - 1/2 on each
    here = case(LINE, [0.0])
    here.validation = LINE.with_data(spl.Data(np.ones(8), targets))
    assert (here.holdout.gain(np.zeros(1), np.ones(1)) > 0) == (errors > 2)
