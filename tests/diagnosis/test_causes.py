"""Each usual cause, beside a healthy model that differs from it only in the fault."""

import itertools
import json
import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits

import symplateau as spl

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:Using a target size", "ignore:A sample's output")

X = torch.linspace(-2, 2, 120)[:, None]
XOR = torch.tensor([[0.0, 0], [0, 1], [1, 0], [1, 1]]), torch.tensor([[0.0], [1], [1], [0]])
PIXELS, DIGITS = (torch.tensor(part[:200]) for part in load_digits(return_X_y=True))
PIXELS = PIXELS.float()
MSE, ENTROPY = nn.MSELoss(), nn.CrossEntropyLoss()


def mlp(*sizes, activation=nn.Tanh, final=()):
    torch.manual_seed(0)
    layers = [part for a, b in itertools.pairwise(sizes) for part in (nn.Linear(a, b), activation())]
    return nn.Sequential(*layers[:-1], *final)


def diagnose(model, X, y, loss=MSE, rate=0.02, steps=150, rule=torch.optim.Adam, told=True):
    optimizer = rule(model.parameters(), lr=rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(model(X), y).backward()
        optimizer.step()
    return spl.diagnose(*spl.from_torch(model, X, y, loss, optimizer=optimizer if told else None))


def assert_cause(report, kind, status="blocked"):
    assert (report.causes[0].kind, report.status) == (kind, status)
    assert str(report).startswith(f"Cause ({kind}): ") and "Keep going" not in str(report)
    assert "{" not in str(report) and report.causes[0].remedy
    assert json.loads(json.dumps(pickle.loads(pickle.dumps(report)).to_dict()))["causes"][0]["kind"] == kind
    return report.causes[0].numbers


def assert_healthy(report):
    assert not report.causes and report.status != "blocked"


def test_shape():
    report = diagnose(mlp(1, 8, 1), X, X.sin()[:, 0])
    assert_cause(report, "shape")
    with pytest.raises(spl.NoEscapeError, match="same shape"):
        report.escape()
    assert_healthy(diagnose(mlp(1, 8, 1, final=[nn.Flatten(0)]), X, X.sin()[:, 0]))


def test_range():
    numbers = assert_cause(diagnose(mlp(1, 8, 1, final=[nn.Sigmoid()]), X, X.sin()), "range")
    assert numbers["reachable"] == pytest.approx(X.sin().clamp(max=0).square().mean().item(), rel=1e-4)
    assert_healthy(diagnose(mlp(1, 8, 1, final=[nn.Sigmoid()]), X, X.sin() / 2 + 0.49, steps=20))


def test_linear():
    for sizes in ((2, 4, 1), (2, 1)):
        assert_cause(diagnose(mlp(*sizes, activation=nn.Identity), *XOR, nn.BCEWithLogitsLoss()), "linear")
    assert_cause(diagnose(mlp(1, 4, 1, activation=nn.Identity), X, X + X**2, steps=5), "linear")
    noise = torch.randn(120, 1, generator=torch.Generator().manual_seed(0))
    assert_healthy(diagnose(mlp(1, 4, 1, activation=nn.Identity), X, X + noise))
    assert_healthy(diagnose(mlp(64, 2, 64, activation=nn.Identity), PIXELS / 16, PIXELS / 16, steps=20))


def test_softmax():
    numbers = assert_cause(
        diagnose(mlp(64, 16, 10, final=[nn.Softmax(1)]), PIXELS / 16, DIGITS, ENTROPY), "softmax"
    )
    assert numbers["least"] == pytest.approx(np.log(9 + np.e) - 1, rel=1e-5)
    assert_healthy(diagnose(mlp(64, 16, 10, final=[nn.Softmax(1)]), PIXELS / 16, torch.eye(10)[DIGITS]))


def test_a_loss_that_takes_log_probabilities():
    for final in ([], [nn.Softmax(1)]):
        assert_cause(
            diagnose(mlp(64, 16, 10, final=final), PIXELS / 16, DIGITS, nn.NLLLoss(), steps=9), "softmax"
        )
    report = diagnose(mlp(64, 16, 10, final=[nn.LogSoftmax(1)]), PIXELS / 16, DIGITS, nn.NLLLoss())
    assert (report.status, report.causes, report.floor) == ("fitted", [], 0)


def test_dead():
    model = mlp(1, 32, 32, 1, activation=nn.ReLU)
    for weights in model.parameters():
        nn.init.zeros_(weights)
    report = diagnose(model, X, X.sin())
    assert_cause(report, "dead")
    assert ": 32 of 32 dead" in str(report) and len(str(report).splitlines()) < 12

    model = mlp(1, 8, 1, final=[nn.ReLU()])
    nn.init.constant_(model[2].bias, -5)
    assert_cause(diagnose(model, X, X**2), "dead")


@pytest.mark.parametrize(("off", "is_cause"), [(10, True), (9, True), (8, False)])
def test_units_that_died_are_revived(off, is_cause):
    model = mlp(1, 10, 1, activation=nn.ReLU)
    with torch.no_grad():
        model[0].bias[:], model[0].bias[:off] = 5, -5
    report = diagnose(model, X, X**2)
    assert [cause.kind for cause in report.causes] == ["dead"] * is_cause
    assert report.status == "stalled"
    assert diagnose(spl.to_torch(model, report.escape()), X, X**2).loss < report.loss / 10


@pytest.mark.parametrize("activation", [nn.Tanh, nn.ReLU])
def test_scale(activation):
    inputs = 250 * (X + 2)
    for targets in (inputs.sin(), (inputs / 150).sin()):
        assert_cause(diagnose(mlp(1, 16, 1, activation=activation), inputs, targets, rate=1e-3), "scale")


class Shrink(nn.Module):
    def forward(self, x):
        return x / 500 - 1


def test_the_limits_of_scale():
    def kinds(model, inputs, targets):
        return [cause.kind for cause in diagnose(model, inputs, targets, steps=0).causes]

    for factor, expected in ((20, []), (60, ["scale"]), (1 / 20, []), (1 / 60, ["scale"])):
        assert kinds(mlp(1, 16, 1), factor * X, (3 * X).sin()) == expected
    for factor, expected in ((20, []), (60, ["scale"])):
        assert kinds(mlp(1, 16, 1), X, factor * X) == expected
    assert not kinds(nn.Sequential(Shrink(), mlp(1, 16, 1)), 250 * (X + 2), (3 * X).sin())


@pytest.mark.parametrize("told", [True, False])
def test_rate(told):
    assert_cause(diagnose(mlp(64, 32, 10), PIXELS, DIGITS, ENTROPY, rate=1.0, told=told), "rate")
    report = diagnose(mlp(64, 32, 10), PIXELS, DIGITS, ENTROPY, rate=0.01, told=told)
    assert report.status == "fitted" and not report.causes and "escape" not in str(report)


@pytest.mark.parametrize("told", [True, False])
def test_a_run_that_ended_in_nan(told):
    report = diagnose(mlp(1, 8, 1, activation=nn.ReLU), X, X**3, rate=3.0, rule=torch.optim.SGD, told=told)
    assert ("lower_rate" in assert_cause(report, "rate")) == told and np.isnan(report.loss)


def test_a_rate_that_is_too_low():
    assert_cause(diagnose(mlp(1, 8, 1), X, (2 * X).sin(), rate=1e-6, steps=10), "rate")
    assert_healthy(diagnose(mlp(1, 8, 1), X, (2 * X).sin(), rate=1e-4, steps=10))


def test_floor():
    data = torch.rand(200, 4, generator=torch.Generator().manual_seed(0))
    report = diagnose(mlp(4, 8, 4, final=[nn.Sigmoid()]), data, data, nn.BCELoss())
    assert assert_cause(report, "floor", "fitted")["floor"] == report.floor == pytest.approx(0.5, abs=0.02)
    assert report.constant_loss == pytest.approx(np.log(2), abs=0.01)
    assert_healthy(diagnose(mlp(4, 8, 4, final=[nn.Sigmoid()]), data, data.round(), nn.BCELoss()))


def test_a_dead_layer_early_in_a_deep_network_with_a_penalty():
    model = mlp(1, 4, 24, 24, 24, 1, activation=nn.ReLU)
    nn.init.constant_(model[0].bias, -5)
    report = spl.diagnose(*spl.from_torch(model, X, X.sin(), MSE, weight_decay=1e-4))
    assert [cause.kind for cause in report.causes] == ["dead"] and report.status in ("blocked", "stalled")


def correlated(seed=0, samples=256):
    """Sixteen inputs that mix three sources, and the sources."""
    torch.manual_seed(seed)
    sources = torch.randn(samples, 3)
    return sources @ torch.randn(3, 16) / 1.7 + 0.05 * torch.randn(samples, 16), sources


def test_linear_on_correlated_inputs():
    inputs, z = correlated()
    classes = (z[:, 0] * z[:, 1] > 0).long() + (z[:, 2] > 0.8).long()
    assert_cause(
        diagnose(mlp(16, 8, 3, activation=nn.Identity), inputs, classes, ENTROPY, steps=50), "linear"
    )


@pytest.mark.parametrize("seed", range(3))
def test_noise_that_grows_with_the_inputs_is_no_nonlinearity(seed):
    inputs, z = correlated(seed)
    targets = z[:, :1] + torch.randn(len(z), 1) * z[:, 1:2] ** 2
    assert_healthy(diagnose(mlp(16, 1), inputs, targets, steps=100))


def test_a_rate_that_a_schedule_has_lowered_is_no_cause_once_only_noise_is_left():
    inputs, z = correlated()
    inputs, targets = inputs + torch.randn(inputs.shape), z[:, :1] + 1.5 * torch.randn(len(z), 1)
    model = mlp(16, 48, 1, activation=nn.ReLU)
    assert_cause(diagnose(model, inputs, z[:, :1], rate=1e-8, steps=1), "rate")
    diagnose(model, inputs, targets, rate=3e-3, steps=30, told=False)
    assert_healthy(diagnose(model, inputs, targets, rate=3e-6, steps=1))


def test_a_rate_is_rerun_with_the_statistics_of_each_batch():
    inputs, z = correlated()
    blocks = [part for n in (16, 24, 24, 24) for part in (nn.Linear(n, 24), nn.BatchNorm1d(24), nn.ReLU())]
    model = nn.Sequential(*blocks, nn.Linear(24, 2))
    report = diagnose(model, inputs, (z[:, 0] * z[:, 1] > 0).long(), ENTROPY, rate=3.0, steps=30)
    assert assert_cause(report, "rate")["lower_loss"] < report.constant_loss / 2


class Recurrent(nn.Module):
    def __init__(self, unit):
        super().__init__()
        self.unit, self.cell, self.head = unit, nn.LSTM(8, 6, batch_first=True), nn.Linear(6, 1)

    def forward(self, x):
        return self.head(self.cell(x.view(-1, 2, 8) / self.unit)[0][:, -1])


def test_scale_where_no_activation_is_in_sight():
    inputs, z = correlated()
    inputs, targets = 300 * inputs, z[:, :1] ** 2
    assert_cause(diagnose(Recurrent(unit=1), inputs, targets, steps=20), "scale")
    assert_healthy(diagnose(Recurrent(unit=300), inputs, targets, steps=1))


def test_a_shuffled_loader_leaves_the_random_state_alone():
    model = mlp(1, 4, 1)
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(X, X.sin()), 32, shuffle=True)
    state = torch.get_rng_state()
    spl.diagnose(*spl.from_torch(model, loader, loss=MSE))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("general", [False, True])
def test_a_run_that_dropout_holds_is_not_told_to_keep_going(general):
    """With x of unit variance, dropout of 1/2 adds w² to (w - 1)²: training rests at w = 1/2, not at 1."""
    x = X / X.square().mean().sqrt()
    loss = (lambda out, y: MSE(1 * out, y)) if general else MSE
    for rate, weight, status in [
        (0.5, 0.5, "undetermined"),
        (0.5, 0.1, "unconverged"),
        (0, 0.5, "unconverged"),
    ]:
        model = nn.Sequential(nn.Dropout(rate), nn.Linear(1, 1, bias=False)).eval()
        nn.init.constant_(model[1].weight, weight)
        objective, theta = spl.from_torch(model, x, x, loss)
        report = spl.diagnose(objective, theta)
        assert isinstance(objective, spl.Problem) != general and not model[0].training
        assert (report.status, "dropout" in report.summary) == (status, status == "undetermined")
