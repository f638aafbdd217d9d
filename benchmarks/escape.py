"""What to do when training stalls: escape, go on, perturb or restart; and false alarms of `diagnose`.

Every figure is a count of gradient evaluations, so the machine's speed plays no part.
Usage: python benchmarks/escape.py [seeds [first seed]]
"""

import collections
import itertools
import math
import sys

import numpy as np
import scipy.optimize
from timing import header, row

import symplateau as spl
from symplateau.model.training import Optimizer, ProblemTraining

BUDGET = 2_000  # gradient evaluations after the first stall, for every strategy
PATIENCE = 100  # a stall is this many steps that lower the best loss by under 1%


def example_1(seed):
    x = 2 * np.random.default_rng(seed).normal(size=200)
    return spl.Problem(spl.Network([1, 2, 1], bias=False), spl.Data(x, 2 * np.tanh(x) - np.tanh(4 * x))), 1e-3


def parity(bits, width, activation, loss, target):
    inputs = np.array(list(itertools.product([-1.0, 1.0], repeat=bits)))
    signs = inputs.prod(axis=1)
    data = spl.Data(inputs, signs if loss == "squared" else signs > 0)
    return lambda seed: (spl.Problem(spl.Network([bits, width, 1], activation), data, loss), target)


def student(teacher_sizes, width, activation="tanh", noise=0.0, samples=128):
    """The target is 1e-3 an output, above the loss of the noise; the targets have variance 1."""

    def task(seed):
        rng, teacher = np.random.default_rng([seed, 1]), spl.Network(teacher_sizes, activation)
        inputs = rng.normal(size=(samples, teacher_sizes[0]))
        outputs = teacher.predict(2 * teacher.initialize(10**6 + seed), inputs)
        errors = noise * rng.normal(size=outputs.shape)
        data = spl.Data(inputs, (outputs - outputs.mean(axis=0)) / outputs.std(axis=0) + errors)
        network = spl.Network([teacher_sizes[0], width, teacher_sizes[-1]], activation)
        return spl.Problem(network, data), np.mean(errors**2) / 2 + 1e-3 * teacher_sizes[-1]

    return task


STALLING = {
    "Example 1, 1-2-1 tanh": example_1,
    "XOR, 2-2-1 logistic": parity(2, 2, "logistic", "binary_cross_entropy", 0.02),
    "XOR, 2-3-1 ReLU": parity(2, 3, "relu", "squared", 1e-3),
    "Parity, 4-4-1 tanh": parity(4, 4, "tanh", "squared", 1e-3),
    "Student, 2-4-2 tanh": student([2, 4, 2], 4),
}
HEALTHY = {
    "Student, 5-8-1 tanh": student([5, 3, 1], 8),
    "Student, 5-16-1 ReLU": student([5, 3, 1], 16, "relu"),
    "Noisy student, 5-3-1 tanh": student([5, 3, 1], 3, noise=0.3, samples=256),
    "Noisy student, 5-8-1 tanh": student([5, 3, 1], 8, noise=0.3, samples=256),
}


class Rule(Optimizer):
    """Full-batch Adam or SGD, in the form in which an importer hands an optimizer to `diagnose`."""

    def steps(self, theta, batches, rate_factor=1, resume=False):
        mean = square = 0.0
        for step, evaluate in enumerate(batches, 1):
            gradient = evaluate(theta)[1]
            if self.name == "Adam":
                mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
                gradient = mean / (1 - 0.9**step) / (np.sqrt(square / (1 - 0.999**step)) + 1e-8)
            theta = theta - rate_factor * self.rate * gradient
            yield theta


ADAM, SGD = Rule("Adam", 0.02, None), Rule("SGD", 0.2, None)


def train(rule, problem, theta, target, steps, patience=PATIENCE):
    """Returns θ, the steps taken, and "target", "stall" or "budget". θ is NaN after an overflow."""
    best = [math.inf]

    def evaluate(theta):
        loss, gradient = problem.loss_and_gradient(theta)
        best.append(min(best[-1], loss))
        return loss, gradient

    try:
        for step, later in zip(
            range(1, steps + 1), rule.steps(theta, itertools.repeat(evaluate)), strict=False
        ):
            if best[-1] <= target:
                return theta, step, "target"
            if step > patience and best[-1] > 0.99 * best[-1 - patience]:
                return theta, step, "stall"
            theta = later
    except spl.NonFiniteError:
        return theta * np.nan, len(best), "stall"
    return theta, steps, "budget"


# Each strategy maps a stalled θ to the next start, and its own cost.
def restart(problem, theta, rng):
    return problem.network.initialize(int(rng.integers(2**31))), 0


def perturb(size):
    return lambda _, theta, rng: (theta + size * np.sqrt(np.mean(theta**2)) * rng.normal(size=len(theta)), 0)


def lbfgs(problem, theta, rng):
    """The control for the descent within a diagnosis: L-BFGS as long, and a restart if it gains little."""
    options = {"maxfun": 100 + 20 * problem.size, "maxcor": 30, "ftol": 1e-13, "gtol": 1e-10}
    end = scipy.optimize.minimize(
        problem.loss_and_gradient, theta, jac=True, method="L-BFGS-B", options=options
    )
    return end.x if end.fun < 0.9 * problem.loss(theta) else restart(problem, theta, rng)[0], end.nfev


def escape(problem, theta, rng):
    """Where the report has no move, it advises a restart."""
    report = spl.diagnose(problem, theta)
    if report.move is None and report.status == "fitted":
        return theta, report.cost
    if report.move is None:
        return restart(problem, theta, rng)[0], report.cost
    return report.escape(), report.move.cost


STRATEGIES = {
    "Escape": escape,
    "Go on": None,
    "Perturb 10%": perturb(0.1),
    "Perturb 100%": perturb(1.0),
    "Restart": restart,
    "L-BFGS, or restart": lbfgs,
}


def recover(rule, strategy, problem, theta, target, seed):
    """The evaluations from a stall to the target, inf past the budget, and the strategy's own part."""
    if strategy is None:
        _, steps, outcome = train(rule, problem, theta, target, BUDGET, patience=BUDGET)
        return steps if outcome == "target" else math.inf, 0
    rng, spent, own = np.random.default_rng([seed, 2]), 0, 0
    while spent < BUDGET:
        theta, cost = (strategy if np.isfinite(theta).all() else restart)(problem, theta, rng)
        theta, steps, outcome = train(rule, problem, theta, target, max(0, int(BUDGET - spent - cost)))
        spent, own = spent + cost + steps, own + cost
        if outcome == "target":
            return spent, own
    return math.inf, own


def is_harmful(rule, problem, theta, target, told):
    """Whether training on from an escape ends a tenth above the stall, if `diagnose` is `told` the rule."""
    problem = problem.with_data(problem.data)
    problem.training = ProblemTraining(problem, rule if told else None)
    move = spl.diagnose(problem, theta).move
    end = move and train(rule, problem, move.theta, target, 5 * PATIENCE, BUDGET)[0]
    return bool(move) and not (np.isfinite(end).all() and problem.loss(end) < 1.1 * problem.loss(theta))


def summary(costs):
    median = np.median(costs)
    return (f"{median:,.0f}" if median < math.inf else "–") + f" ({np.isfinite(costs).mean():.0%})"


def compare(rule, seeds):
    header(f"With {rule.name}", "Stalls", "Merged", *STRATEGIES, "Diagnosing", "Ratio", "Worse")
    for name, task in STALLING.items():
        results, merged, worse = [], 0, np.zeros(2, int)
        for seed in seeds:
            problem, target = task(seed)
            theta, _, outcome = train(rule, problem, problem.network.initialize(seed), target, BUDGET)
            if outcome == "stall" and np.isfinite(theta).all():
                results.append([recover(rule, s, problem, theta, target, seed) for s in STRATEGIES.values()])
                report = spl.diagnose(problem, theta)
                merged += report.status == "stalled" and any(f.kind == "merged" for f in report.findings)
                worse += [is_harmful(rule, problem, theta, target, told) for told in (False, True)]
        if results:
            costs, own = np.array(results).T
            ours, *usual, _ = np.median(costs, axis=1).tolist()
            ratio = f"{ours / min(usual):.2f}" if max(ours, min(usual)) < math.inf else "–"
            row(
                name,
                len(results),
                merged,
                *map(summary, costs),
                f"{np.median(own[0]):.0f}",
                ratio,
                "{}; {}".format(*worse),
            )


def false_alarms(rule, seeds):
    """A run is healthy if it reaches its target without a stall. It is diagnosed at four times."""
    header("Task", "Healthy runs", "At the start", "Halfway", "At the target", "Trained on", "Median cost")
    for name, task in (STALLING | HEALTHY).items():
        alarms, costs = collections.Counter(), []
        for seed in seeds:
            problem, target = task(seed)
            start = problem.network.initialize(seed)
            end, steps, outcome = train(rule, problem, start, target, BUDGET)
            if outcome == "target":
                halfway, last = (
                    train(rule, problem, start, target, steps // 2)[0],
                    train(rule, problem, end, 0, 1000)[0],
                )
                for moment, theta in enumerate((start, halfway, end, last)):
                    report = spl.diagnose(problem, theta)
                    alarms[moment] += report.status in ("blocked", "stalled", "saddle")
                    costs.append(report.cost)
        row(name, len(costs) // 4, *(alarms[moment] for moment in range(4)), f"{np.median(costs or 0):.0f}")


if __name__ == "__main__":
    np.seterr(all="ignore")  # SGD may overflow
    count, first = (*map(int, sys.argv[1:]), *(100, 1000)[len(sys.argv) - 1 :])
    for rule in (ADAM, SGD):
        compare(rule, range(first, first + count))
    false_alarms(ADAM, range(first, first + count))
