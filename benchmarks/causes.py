"""How often `diagnose` names a planted cause first, and how often it names one in healthy training.

Each run draws its data, architecture, optimizer and rate from its seed, plants one fault or none, trains
in PyTorch, and is then diagnosed. Every figure is a count.
Usage: python benchmarks/causes.py [seeds [first seed]]
"""

import collections
import sys
import warnings

import numpy as np
import torch
from sklearn.datasets import load_digits, load_iris, load_wine, make_circles, make_moons
from timing import header, row
from torch import nn

import symplateau as spl

STEPS, SAMPLES = 300, 240
OPTIMIZERS = {  # each with its usual rates, and with some that are far too high
    "Adam": (torch.optim.Adam, (3e-3, 1e-2), (1.0, 3.0)),
    "AdamW": (torch.optim.AdamW, (3e-3, 1e-2), (1.0, 3.0)),
    "RMSprop": (torch.optim.RMSprop, (1e-3, 3e-3), (0.5, 2.0)),
    "SGD": (torch.optim.SGD, (0.03, 0.1), (30.0, 100.0)),
    "Momentum": (lambda weights, lr: torch.optim.SGD(weights, lr, momentum=0.9), (0.01, 0.03), (10.0, 30.0)),
}


class Residual(nn.Module):
    def __init__(self, width, activation):
        super().__init__()
        self.inner, self.activation, self.outer = (
            nn.Linear(width, width),
            activation(),
            nn.Linear(width, width),
        )

    def forward(self, x):
        return x + self.outer(self.activation(self.inner(x)))


class Run:
    """A healthy set-up, for a fault to change."""

    def __init__(self, seed, task):
        self.rng = rng = np.random.default_rng(seed)
        torch.manual_seed(int(rng.integers(2**31)))
        self.optimizer = self.pick(list(OPTIMIZERS))
        self.rate = self.pick(OPTIMIZERS[self.optimizer][1])
        self.activation = self.pick([nn.ReLU, nn.Tanh, nn.GELU, nn.SiLU, nn.LeakyReLU])
        self.style = self.pick(["shallow", "deep", "residual", "dropout", "normalized"])
        self.final, self.change_weights = [], None
        getattr(self, task or self.pick(["regression", "classes", "binary"]))()

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def regression(self):
        inputs = self.pick([1, 3, 6])
        X = self.rng.normal(size=(SAMPLES, inputs))
        first, second = (X @ self.rng.normal(size=(inputs, 2)) / np.sqrt(inputs)).T
        y = self.pick([np.sin(2 * first), np.abs(first) + second, first * second, np.tanh(3 * first)])
        y = (y - y.mean()) / y.std() + self.pick([0, 0.1, 0.5]) * self.rng.normal(size=SAMPLES)
        self.X, self.y, self.outputs = X, y[:, None], 1
        self.loss = self.pick([nn.MSELoss(), nn.MSELoss(), nn.SmoothL1Loss()])

    def classes(self):
        X, y = self.pick([load_digits, load_iris, load_wine])(return_X_y=True)
        rows = self.rng.permutation(len(X))[:SAMPLES]
        self.X, self.y = (
            (X[rows] - X.mean(axis=0)) / np.maximum(X.std(axis=0), X.std(axis=0).mean() / 1e3),
            y[rows],
        )
        self.X = X[rows] / 16 if X.shape[1] == 64 else self.X
        self.outputs, self.loss = y.max() + 1, nn.CrossEntropyLoss()
        self.style = self.pick([self.style, "convolutional"]) if X.shape[1] == 64 else self.style

    def binary(self, makers=(make_moons, make_circles)):
        X, y = self.pick(makers)(SAMPLES, noise=0.08, random_state=int(self.rng.integers(2**31)))
        self.X, self.y, self.outputs = (X - X.mean(axis=0)) / X.std(axis=0), y[:, None].astype(float), 1
        self.final, self.loss = self.pick([([], nn.BCEWithLogitsLoss()), ([nn.Sigmoid()], nn.BCELoss())])

    def model(self):
        width, act = self.pick([12, 24, 32]), self.activation
        first = [nn.Linear(self.X.shape[1], width), act()]
        body = {
            "shallow": lambda: first,
            "deep": lambda: [*first, nn.Linear(width, width), act()],
            "residual": lambda: [*first, Residual(width, act)],
            "dropout": lambda: [*first, nn.Dropout(0.1), nn.Linear(width, width), act()],
            "normalized": lambda: [*first, nn.LayerNorm(width), nn.Linear(width, width), act()],
            "convolutional": lambda: [
                *(nn.Unflatten(1, (1, 8, 8)), nn.Conv2d(1, 4, 3), act(), nn.Flatten()),
                *(nn.Linear(144, width), act()),
            ],
        }[self.style]()
        return nn.Sequential(*body, nn.Linear(width, self.outputs), *self.final)

    def diagnose(self, steps=STEPS):
        """Train, and report with the optimizer and without it."""
        model, X = self.model(), torch.tensor(self.X, dtype=torch.float32)
        y = torch.tensor(self.y, dtype=torch.float32 if self.y.dtype == float else torch.long)
        if self.change_weights:
            with torch.no_grad():
                self.change_weights([part for part in model if isinstance(part, nn.Linear | nn.Conv2d)])
        optimizer = OPTIMIZERS[self.optimizer][0](model.parameters(), lr=self.rate)
        for _ in range(steps):
            optimizer.zero_grad()
            outputs = model(X)
            if not outputs.isfinite().all():
                break
            self.loss(outputs, y).backward()
            optimizer.step()
        return [spl.diagnose(*spl.from_torch(model, X, y, self.loss, optimizer=o)) for o in (optimizer, None)]


def shape(seed):
    run = Run(seed, "regression")
    run.y = run.y[:, 0]
    return run


def output_range(seed):
    run = Run(seed, "regression")
    run.final, run.y = run.pick([([nn.Sigmoid()], run.y), ([nn.Tanh()], 3 * run.y), ([nn.Softplus()], run.y)])
    return run


def linear(seed):
    run = Run(seed, "binary")
    run.binary([make_circles])
    if run.rng.random() < 0.5:
        run.X = run.rng.normal(size=(SAMPLES, run.pick([2, 4])))
        run.y = (run.X[:, :1] * run.X[:, 1:2] > 0).astype(float)
    run.activation, run.style = nn.Identity, run.pick(["shallow", "deep", "residual", "dropout"])
    return run


def softmax(seed):
    run = Run(seed, "classes")
    run.final = [nn.Softmax(dim=1)]
    return run


def dead(seed):
    run = Run(seed, None)
    run.activation, run.style = nn.ReLU, run.pick(["deep", "dropout"])
    faults = [
        lambda layers: [weights.zero_() for layer in layers for weights in layer.parameters()],
        lambda layers: layers[run.pick([0, 1])].bias.fill_(-10),
    ]
    run.change_weights = run.pick(faults)
    if run.outputs == 1 and isinstance(run.loss, nn.MSELoss):
        run.final, run.y, run.change_weights = (
            [nn.ReLU()],
            run.y - run.y.min(),
            lambda ls: ls[-1].bias.fill_(-5),
        )
    return run


def scale(seed):
    run = Run(seed, "regression")
    run.X = run.rng.uniform(0, 1, (SAMPLES, 1))
    run.y = np.sin(run.pick([6, 12, 20]) * run.X)
    run.X = run.pick([1e3 * run.X, 1e4 * run.X, 2000 + 20 * run.X, 1e-3 * run.X])
    return run


def rate(seed):
    run = Run(seed, None)
    run.rate = run.pick(OPTIMIZERS[run.optimizer][2])
    return run


def floor(seed):
    run = Run(seed, "classes")
    if run.rng.random() < 0.3:
        run.loss = nn.CrossEntropyLoss(label_smoothing=0.2)
        return run
    run.outputs, run.style = run.pick([4, 8]), run.pick(["shallow", "deep", "residual"])
    run.X = run.y = run.rng.uniform(size=(SAMPLES, run.outputs))
    run.final, run.loss = run.pick([([], nn.BCEWithLogitsLoss()), ([nn.Sigmoid()], nn.BCELoss())])
    return run


FAULTS = {"shape": shape, "range": output_range, "linear": linear, "softmax": softmax, "dead": dead}
FAULTS |= {"scale": scale, "rate": rate, "floor": floor}


def first_causes(reports):
    return [str(report.causes[0].kind) if report.causes else "none" for report in reports]


def tally(names):
    return ", ".join(f"{name} {count}" for name, count in collections.Counter(names).most_common())


def main(seeds):
    """A planted fault counts if the run stalled: it ended with over a tenth of a constant's loss."""
    header("Planted", "Stalled runs", "Named first", "Named instead", "Named first, without `optimizer`")
    totals = np.zeros(3, int)
    for number, (kind, plant) in enumerate(FAULTS.items()):
        pairs = [plant([seed, number]).diagnose() for seed in seeds]
        stalls = [pair for pair in pairs if not pair[0].loss <= 0.1 * (pair[0].constant_loss or 0)]
        told, blind = (first_causes(pair[side] for pair in stalls) for side in (0, 1))
        row(
            kind,
            len(stalls),
            told.count(kind),
            tally(name for name in told if name != kind),
            blind.count(kind),
        )
        totals += len(stalls), told.count(kind), blind.count(kind)
    told, blind = (f"{count} ({count / totals[0]:.0%})" for count in totals[1:])
    row("All", totals[0], told, "", blind)

    header(
        "Healthy, after", "Runs", "With a cause", "Without `optimizer`", "Stalled on merged units", "Statuses"
    )
    for steps in (10, STEPS // 3, 3 * STEPS):
        pairs = [Run([seed, steps, copy], None).diagnose(steps) for seed in seeds for copy in range(2)]
        told, blind = zip(*pairs, strict=True)
        alarms = (tally(name for name in first_causes(side) if name != "none") or 0 for side in (told, blind))
        merged = sum(r.status == "stalled" and any(f.kind == "merged" for f in r.findings) for r in told)
        row(f"{steps} steps", len(told), *alarms, merged, tally(str(report.status) for report in told))


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "Using a target size|A sample.s output")  # of the planted shape
    count, first = (*map(int, sys.argv[1:]), *(25, 1000)[len(sys.argv) - 1 :])
    main(range(first, first + count))
