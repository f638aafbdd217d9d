"""Gradient evaluations that each minimizer needs to reach a target loss. These are counts, not timings."""

import math
import statistics

import numpy as np
import sympy as sp
from timing import header, row

import symplateau as spl
from symplateau.curvature import Adaptive

SEEDS = range(5)
BUDGET = 20_000
DESCENT, MOMENTUM, SCG = {"method": "gd", "momentum": 0}, {"method": "gd"}, {"method": "scg"}
METHODS = [
    ("L-BFGS", {"method": "lbfgs"}, "default", None),
    ("L-BFGS", {"method": "lbfgs"}, "identity", "identity"),
    ("Newton", {"method": "newton"}, "–", None),
    ("Descent", DESCENT, "identity", "identity"),
    ("Descent", DESCENT, "adaptive", "adaptive"),
    ("Descent", DESCENT, "adaptive, flat regions only", Adaptive(flat_only=True)),
    ("Descent", DESCENT, "adaptive, (4.14)", Adaptive("condition")),
    ("Descent", DESCENT, "adaptive, (4.15)", Adaptive("variance")),
    ("Descent", DESCENT, "Jacobi", "jacobi"),
    ("Momentum 0.9", MOMENTUM, "default", None),
    ("Momentum 0.9", MOMENTUM, "identity", "identity"),
    ("Momentum 0.9", MOMENTUM, "adaptive", "adaptive"),
    ("Momentum 0.9", MOMENTUM, "Jacobi", "jacobi"),
    ("SCG", SCG, "default", None),
    ("SCG", SCG, "identity", "identity"),
    ("SCG", SCG, "adaptive", "adaptive"),
    ("SCG", SCG, "Jacobi", "jacobi"),
]


def student(seed, spread):
    """A 6-4-1 network learns a 6-2-1 teacher from inputs whose scales differ by the factor `spread`."""
    rng = np.random.default_rng(seed)
    inputs, scales = rng.normal(size=(100, 6)), np.geomspace(spread**-0.5, spread**0.5, 6)
    teacher, network = spl.Network([6, 2, 1]), spl.Network([6, 4, 1])
    targets = teacher.predict(teacher.initialize(100 + seed), inputs)
    start = network.initialize(seed)
    network.unpack(start)[0][:, 1:] /= scales
    return spl.Problem(network, spl.Data(inputs * scales, targets)), start, 1e-3 * targets.var() / 2


def plateau(seed, lam):
    """Example 1 on 1,000 draws, 0.01 from the singular line. The target is half the plateau's loss."""
    x = sp.Symbol("x")
    data = spl.Data.gaussian(2 * sp.tanh(x) - sp.tanh(4 * x), [x], cov=4).sample(1000, seed)
    narrow = spl.minimize(spl.Problem(spl.Network([1, 1, 1], bias=False), data), [0.5, 1.1])
    w, v = narrow.x
    start = [w - (1 - lam) * 0.01, w + lam * 0.01, lam * v, (1 - lam) * v]
    return spl.Problem(spl.Network([1, 2, 1], bias=False), data), start, narrow.fun / 2


def cost(problem, start, target, **options):
    try:
        result = spl.minimize(
            problem, start, target=target, max_evaluations=BUDGET, progress=False, **options
        )
    except spl.ConvergenceError:
        return math.inf
    return result.cost if result.fun <= target else math.inf


def summary(costs):
    """The median, and how many runs reached the target if not all did."""
    median, reached = statistics.median(costs), sum(map(math.isfinite, costs))
    text = f"{median:,.0f}" if math.isfinite(median) else "–"
    return text if reached == len(costs) else f"{text} ({reached}/{len(costs)})"


def main():
    columns = {
        "Well scaled": [student(seed, 1) for seed in SEEDS],
        "Badly scaled": [student(seed, 30) for seed in SEEDS],
        "Saddle, λ = 1.3": [plateau(seed, 1.3) for seed in SEEDS],
        "Attracting, λ = 0.5": [plateau(seed, 0.5) for seed in SEEDS],
    }
    header("Method", "Preconditioner", *columns)
    for method, options, name, preconditioner in METHODS:
        costs = (
            [
                cost(*case, preconditioner=preconditioner, seed=seed, **options)
                for seed, case in enumerate(cases)
            ]
            for cases in columns.values()
        )
        row(method, name, *map(summary, costs))


if __name__ == "__main__":
    main()
