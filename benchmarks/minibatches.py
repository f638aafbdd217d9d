"""Planted causes and healthy runs, trained on minibatches: a test of `diagnose` apart from causes.py.

Usage: python benchmarks/minibatches.py
"""

import warnings

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import symplateau as spl

SAMPLES = 256


class Residual(nn.Module):
    def __init__(self, outputs, activation):
        super().__init__()
        self.act = activation()
        self.stem = nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4), self.act)
        first, second = nn.Conv2d(4, 4, 3, padding=1), nn.Conv2d(4, 4, 3, padding=1)
        self.block, self.head = (
            nn.Sequential(first, self.act, second, nn.BatchNorm2d(4)),
            nn.Linear(64, outputs),
        )

    def forward(self, x):
        x = self.stem(x.view(-1, 1, 4, 4))
        return self.head(self.act(x + self.block(x)).flatten(1))


class Transformer(nn.Module):
    def __init__(self, outputs, _):
        super().__init__()
        self.embed, self.positions = nn.Linear(4, 8), nn.Parameter(0.1 * torch.randn(4, 8))
        self.block = nn.TransformerEncoderLayer(8, 2, 16, 0.05, batch_first=True)
        self.head = nn.Linear(32, outputs)

    def forward(self, x):
        return self.head(self.block(self.embed(x.view(-1, 4, 4)) + self.positions).flatten(1))


class Recurrent(nn.Module):
    def __init__(self, outputs, _):
        super().__init__()
        self.cell, self.head = nn.LSTM(4, 12, batch_first=True), nn.Linear(12, outputs)

    def forward(self, x):
        return self.head(self.cell(x.view(-1, 4, 4))[0][:, -1])


def normalized(outputs, act):
    return nn.Sequential(
        nn.Linear(16, 24), nn.BatchNorm1d(24), act(), nn.Dropout(0.1), nn.Linear(24, outputs)
    )


def plain(outputs, act):
    return nn.Sequential(nn.Linear(16, 20), act(), nn.Linear(20, 12), act(), nn.Linear(12, outputs))


MODELS = normalized, Residual, Transformer, Recurrent, plain
FAULTS = "shape", "range", "softmax", "dead", "scale", "rate", "floor"
TASKS = "classes", "regression", "autoencoder", "noisy", "mislabelled", "early", "squeezed", "offset"
PLANTED = [(kind, build) for kind in FAULTS for build in MODELS]
PLANTED += [("linear", build) for build in (normalized, Residual, plain, normalized, plain)]
HEALTHY = [(kind, build) for kind in TASKS for build in MODELS]


def set_up(kind, build, seed):
    """The model, its inputs and targets, and the loss."""
    torch.manual_seed(seed)
    mixing, z = torch.randn(3, 16) / 1.7, torch.randn(SAMPLES, 3)
    X = z @ mixing + 0.05 * torch.randn(SAMPLES, 16)
    values = z[:, 0] * z[:, 1] + torch.sin(2 * z[:, 2]) / 2
    y, loss, outputs = values[:, None], nn.MSELoss(), 1
    if kind in ("softmax", "classes", "early", "mislabelled") or (
        kind in ("rate", "dead", "scale", "linear") and seed % 2
    ):
        y, loss, outputs = (z[:, 0] * z[:, 1] > 0).long() + (z[:, 2] > 0.8).long(), nn.CrossEntropyLoss(), 3
    if kind in ("autoencoder", "floor"):
        X, y, outputs = X.sigmoid(), X.sigmoid(), 16
    act = nn.Identity if kind == "linear" else nn.ReLU if seed % 2 or kind == "dead" else nn.GELU
    model = build(outputs, act)
    match kind:
        case "shape":
            y = values
        case "range":
            model, y = nn.Sequential(model, [nn.Sigmoid, nn.Tanh, nn.Softplus][seed % 3]()), 3 * y
        case "floor":
            model, loss = nn.Sequential(model, nn.Sigmoid()), nn.BCELoss()
        case "softmax":
            model = nn.Sequential(model, nn.Softmax(1))
        case "scale":
            X = 300 * X + 2000
        case "dead" if build in (Transformer, Recurrent):
            model, y, loss = nn.Sequential(build(1, act), nn.ReLU()), values[:, None].abs(), nn.MSELoss()
            model[0].head.bias.data.fill_(-8)
        case "dead":
            for parameter in model.parameters():
                parameter.data.zero_()
        case "noisy":
            y = y + 0.5 * torch.randn_like(y)
        case "mislabelled":
            y = torch.where(torch.rand(SAMPLES) < 0.15, torch.randint(3, (SAMPLES,)), y)
        case "squeezed":
            y, loss = values, lambda out, y: nn.functional.smooth_l1_loss(out.squeeze(1), y)
        case "offset":
            y = 5 * y + 20
    return model, X, y, loss


def first_cause(kind, build, seed):
    model, X, y, loss = set_up(kind, build, seed)
    rate = [1.0, 2.0, 1e-7][seed % 3] if kind == "rate" else 5e-3
    optimizer = torch.optim.AdamW(model.parameters(), rate)
    if seed % 4 == 0 and kind != "offset":
        optimizer = torch.optim.SGD(model.parameters(), 4 * rate, momentum=0.9)
    loader = DataLoader(TensorDataset(X, y), 32, shuffle=True)
    for _ in range(2 if kind == "early" else 40 if kind in TASKS[:3] else 25):
        for inputs, targets in loader:
            optimizer.zero_grad()
            loss(model(inputs), targets).backward()
            optimizer.step()
    report = spl.diagnose(*spl.from_torch(model, loader, loss=loss, optimizer=optimizer))
    cause = report.causes[0].kind if report.causes else None
    print(f"{kind:12} {build.__name__:12} {report.status:13} {cause or ''}", flush=True)
    return cause


def main():
    warnings.filterwarnings("ignore", "Using a target size|A sample.s output")
    found = sum(first_cause(*run, seed) == run[0] for seed, run in enumerate(PLANTED))
    alarms = sum(first_cause(*run, seed) is not None for seed, run in enumerate(HEALTHY))
    print(f"Named first: {found} of {len(PLANTED)}. Healthy, with a cause: {alarms} of {len(HEALTHY)}.")


if __name__ == "__main__":
    main()
