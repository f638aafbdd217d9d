"""The layers of units that are found in a module, against autograd's Hessian of a model with a split unit."""

import numpy as np
import pytest

import symplateau as spl
from symplateau.model.training import training_of

torch = pytest.importorskip("torch")
nn = torch.nn


def dense(*middle):
    return [nn.Flatten(), nn.Linear(32, 3), *middle, nn.Linear(3, 2)]


def convolution(*rest):
    return [nn.Conv2d(2, 3, 2, padding=1), *rest]


FLAT = nn.Flatten()
LAYERS = {
    "dense": lambda: dense(nn.GELU(), nn.Dropout()),
    "dense, normalized": lambda: dense(nn.BatchNorm1d(3), nn.Tanh(), nn.BatchNorm1d(3)),
    "tokens": lambda: [
        nn.Linear(4, 3, bias=False),
        nn.SiLU(inplace=True),
        nn.Linear(3, 1),
        FLAT,
        nn.Linear(8, 2),
    ],
    "kernel": lambda: convolution(nn.Tanh(), nn.Conv2d(3, 2, 3, stride=3, padding=1), nn.AvgPool2d(2), FLAT),
    "maximum": lambda: convolution(nn.BatchNorm2d(3), nn.SiLU(), nn.MaxPool2d(2), FLAT, nn.Linear(12, 2)),
    "maximum first": lambda: convolution(nn.MaxPool2d(2), nn.Sigmoid(), nn.Conv2d(3, 2, 2), FLAT),
    "average": lambda: convolution(nn.Tanh(), nn.AdaptiveAvgPool2d(1), FLAT, nn.Linear(3, 2)),
    "kink": lambda: [nn.Flatten(2), nn.Conv1d(2, 3, 3, dilation=2), nn.ReLU(True), FLAT, nn.Linear(36, 2)],
}


def imported(layers):
    torch.manual_seed(0)
    module = nn.Sequential(*layers()).double()
    for norm in module:
        if hasattr(norm, "running_var"):
            for tensor in (norm.running_var, norm.running_mean, norm.weight.data, norm.bias.data):
                tensor[:] = torch.tensor([0.7, 0.7, 1.3]) * (0.5 + torch.rand(1))
    X, y = torch.randn(9, 2, 4, 4), torch.randn(9, 2)
    return spl.from_torch(module, X, y, lambda out, y: (out - y).square().mean())


@pytest.mark.parametrize("name", LAYERS)
def test_H_and_M_are_the_curvature_of_a_split(name):
    objective, theta = imported(LAYERS[name])
    (layer,), rng = objective.layers, np.random.default_rng(0)
    (w1, w2), (v1, v2) = layer.incoming[:2], layer.outgoing[:2]
    assert layer.interchangeable == (name not in ("dense, normalized", "maximum"))
    v, lam = theta[v1].copy(), 0.3
    theta[w2], theta[v2] = theta[w1], 0
    H, M = layer.moments(theta, 0)
    blocks = list(layer.samples(theta, 1))
    gradient = sum(block.signals @ block.jet[0].T for block in blocks)
    np.testing.assert_allclose(gradient.T, objective.gradient(theta)[layer.outgoing], atol=1e-12)
    assert sum(block.weights.sum() for block in blocks) == pytest.approx(1)

    theta[v1], theta[v2] = lam * v, (1 - lam) * v
    u, z, (parting, shifting) = rng.normal(size=len(w1)), rng.normal(size=len(v)), np.zeros((2, len(theta)))
    parting[w1], parting[w2], shifting[v1], shifting[v2] = (1 - lam) * u, -lam * u, z, -z
    product = objective.hessian_operator(theta) @ parting
    assert shifting @ product == pytest.approx(z @ M.value @ u, rel=1e-9) and abs(shifting @ product) > 1e-5
    assert (H is None) == (name == "kink")
    assert parting @ product == pytest.approx(
        0 if H is None else lam * (1 - lam) * u @ H.value @ u, abs=1e-12
    )
    assert H is None or abs(parting @ product) > 1e-6  # so that a wrong sign would show
    assert 0 < M.error.max() < 1e-12


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        (lambda: dense(nn.LayerNorm(3), nn.Tanh()), "1: layer_norm comes between"),
        (lambda: dense(nn.Hardswish()), "1: the activation hardswish"),
        (lambda: dense(), "1: no activation"),
        (lambda: convolution(nn.Tanh(), nn.Linear(5, 1), FLAT, nn.Linear(15, 2)), "0: a change of shape"),
    ],
)
def test_what_cannot_be_examined_is_named(layers, reason):
    objective, _ = imported(layers)
    assert not objective.layers and training_of(objective).unexamined[0].startswith(reason)


def test_the_feed_forward_units_of_a_transformer():
    objective, _ = imported(
        lambda: [
            nn.Flatten(1, 2),
            nn.TransformerEncoderLayer(4, 2, 6, batch_first=True),
            FLAT,
            nn.Linear(32, 2),
        ]
    )
    assert [(layer.name, layer.incoming.shape) for layer in objective.layers] == [("1.linear1", (6, 5))]
    assert training_of(objective).unexamined[0].startswith("1.self_attn: multi_head_attention")


def test_diagnose_finds_merged_and_dead_channels():
    objective, theta = imported(
        lambda: [nn.Conv2d(2, 5, 3), nn.ReLU(), nn.MaxPool2d(2), FLAT, nn.Linear(5, 2)]
    )
    (layer,) = objective.layers
    theta[layer.incoming[3]], theta[layer.incoming[0, 0]] = 2 * theta[layer.incoming[1]], -50
    report = spl.diagnose(objective, theta)
    assert {("merged", (1, 3)), ("dead", (0,))} <= {(found.kind, found.units) for found in report.findings}
    assert objective.loss(report.escape()) < objective.loss(theta)
