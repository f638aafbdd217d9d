"""Objectives that are no sum over the samples of a `Network`."""

import numpy as np
import pytest
import sympy as sp
from diagnosis.cases import assert_escapes, only

import symplateau as spl


@pytest.mark.parametrize(("inputs", "noise", "frozen"), [(2, 0, False), (5, 0.3, True)])
def test_the_plateau_of_saad_and_solla(inputs, noise, frozen):
    network = spl.Network([inputs, 2, 1], sp.erf(sp.Symbol("a") / sp.sqrt(2)), bias=False)
    teacher = np.r_[np.eye(2, inputs).ravel(), 1, 1]
    data = spl.Data.teacher(network, teacher, noise=noise)
    problem = spl.Problem(network, data, frozen=np.r_[np.zeros(2 * inputs), frozen, frozen])
    w = np.r_[1, 1, np.zeros(inputs - 2)] / np.sqrt(6)
    theta = np.r_[w, w, 1, 1] + 1e-4 * np.eye(problem.size)[0]
    report = spl.diagnose(problem, theta)
    found = only(report, "merged")
    assert (report.status, found.verdict) == ("stalled", "saddle")
    assert np.linalg.eigvalsh(found.H)[0] == pytest.approx(-0.1314996, rel=1e-6)
    assert report.floor == pytest.approx(noise**2 / 2)
    end = spl.flow(problem, [theta], found.escape_time).theta[0, -1]
    assert np.linalg.norm(end[:inputs] - end[inputs:-2]) == pytest.approx(found.separation, rel=0.1)
    assert_escapes(problem, theta, report)
    assert spl.diagnose(problem, teacher).status == "fitted"


@pytest.mark.parametrize(
    ("start", "status"),
    [([0, 0], "saddle"), ([1.0001, 1], "minimum"), ([2, 1], "unconverged"), ([np.nan, 1], "blocked")],
)
def test_jax_has_a_status(start, status):
    jnp = pytest.importorskip("jax.numpy")
    problem, theta = spl.from_jax(
        lambda p: (p[0] * p[1] - 1) ** 2 + (p[0] - p[1]) ** 2 + 30, jnp.array(start) * 1.0
    )
    report = spl.diagnose(problem, theta)
    assert (report.status, report.floor, report.findings) == (status, None, [])
    assert "Not examined" in str(report) and bool(report.move) == (status in ("saddle", "unconverged"))


def test_channels_of_a_convolution_in_float32():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(1, 5, 3), nn.GELU(), nn.Conv2d(5, 4, 3, padding=1), nn.ReLU(), nn.Flatten()),
        *(nn.Linear(36, 3), nn.LayerNorm(3)),
    )
    with torch.no_grad():
        model[0].weight[3], model[0].bias[3], model[2].bias[2] = model[0].weight[1], model[0].bias[1], -9
    model[5].bias.requires_grad_(False)
    problem, theta = spl.from_torch(model, torch.randn(40, 1, 5, 5), torch.randn(40, 3), "mse")
    report = spl.diagnose(problem, theta)
    found = only(report, "merged")
    assert (found.layer, found.units, found.M.shape) == (0, (1, 3), (36, 10))
    assert (1, (2,)) in [(f.layer, f.units) for f in report.findings if f.kind == "dead"]
    assert report.unexamined and problem.loss(report.escape()) < report.loss
    np.testing.assert_array_equal(report.escape()[problem.frozen], theta[problem.frozen])


def test_the_plot():
    pytest.importorskip("matplotlib").use("Agg")
    from symplateau.plots.diagnosis import report as plot

    plateau = spl.examples.example1(500)
    report = spl.diagnose(plateau.problem, plateau.theta(0.3))
    losses, units = plot(report)
    assert [bar.get_width() for bar in losses.patches[:2]] == [report.constant_loss, report.loss]
    assert [bar.get_width() for bar in units.patches] == [100, 0]
    assert losses.figure.get_suptitle().startswith("Stalled")
    plot(spl.diagnose(plateau.problem, plateau.theta(0.3) * np.nan), (losses, units))
    with pytest.raises(spl.InputError, match="two"):
        plot(report, losses)


def test_a_singular_H_gets_the_verdict_of_classify():
    erf = sp.erf(sp.Symbol("a") / sp.sqrt(2))
    data = spl.Data.teacher(spl.Network([2, 2, 1], erf, bias=False), [1, 0, 0, 1, 1, 1])
    plateau = spl.find_plateau(spl.Problem(spl.Network([2, 1, 1], erf, bias=False), data), [0.4, 0.4, 2])
    found = only(spl.diagnose(plateau.problem, plateau.theta(2)), "merged")
    assert found.verdict == plateau.classify(2) == "minimum" and "fourth order" in found.note
