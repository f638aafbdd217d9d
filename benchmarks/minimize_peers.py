"""`minimize` and `find_plateau` beside the best of SciPy's minimizers on jitted JAX derivatives, in float64.

Every minimizer stops at the same loss. Each of SciPy's is tried once, and the quickest is then timed.
"""

import contextlib
import math
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize
from sklearn import datasets
from timing import duration, header, measure, once, row

import symplateau as spl

jax.config.update("jax_enable_x64", True)

SOFTMAX = "softmax_cross_entropy"
METHODS = ["L-BFGS-B", "CG", "trust-ncg", "Newton-CG"]
DENSE_METHODS, MAX_DENSE = ["BFGS", "trust-exact"], 300
PATIENCE, SECONDS = 3.0, 0.5


def student(sizes, teacher_sizes, samples, noise=0.0):
    rng = np.random.default_rng(0)
    inputs, teacher = rng.normal(size=(samples, sizes[0])), spl.Network(teacher_sizes)
    targets = teacher.predict(1.5 * teacher.initialize(100), inputs)
    data = spl.Data(inputs, targets + noise * rng.normal(size=targets.shape))
    return spl.Problem(spl.Network(sizes), data), "squared"


def classifier(name, hidden, divisor=1):
    inputs, labels = getattr(datasets, f"load_{name}")(return_X_y=True)
    network = spl.Network([inputs.shape[1], *hidden, labels.max() + 1])
    return spl.Problem(network, spl.Data(inputs / divisor, labels), SOFTMAX, penalty=1e-3), SOFTMAX


class ReachedError(Exception):
    """The loss is at its target."""


def peers(problem, loss, start, target):
    """For each of SciPy's methods, a call that returns its evaluations, or inf if it misses the target."""
    data = jnp.asarray(problem.data.inputs.copy("C")), jnp.asarray(problem.data.targets.copy("C"))
    penalty = float(problem.penalty[0])

    def value(theta, x, targets):
        *hidden, last = problem.network.unpack(theta)
        for matrix in hidden:
            x = jnp.tanh(x @ matrix[:, 1:].T + matrix[:, 0])
        y = x @ last[:, 1:].T + last[:, 0]
        terms = -targets * jax.nn.log_softmax(y) if loss == SOFTMAX else (y - targets) ** 2 / 2
        return terms.sum() / len(x) + penalty * theta @ theta / 2

    both, hessian = jax.jit(jax.value_and_grad(value)), jax.jit(jax.hessian(value))
    product = jax.jit(lambda t, v, *data: jax.jvp(lambda t: jax.grad(value)(t, *data), [t], [v])[1])
    np.testing.assert_allclose(both(start, *data)[1], problem.gradient(start), rtol=1e-9, atol=1e-12)

    def run(method):
        evaluations, deadline = 0, time.perf_counter() + PATIENCE

        def objective(theta):
            nonlocal evaluations
            evaluations += 1
            loss, gradient = both(theta, *data)
            if (loss := float(loss)) <= target:
                raise ReachedError
            if time.perf_counter() > deadline:
                raise TimeoutError
            return loss, np.asarray(gradient)

        second = {}
        if method == "trust-exact":
            second = {"hess": lambda t: np.asarray(hessian(t, *data))}
        elif method in ("trust-ncg", "Newton-CG"):
            second = {"hessp": lambda t, v: np.asarray(product(t, v, *data))}
        try:
            with contextlib.suppress(TimeoutError):
                optimize.minimize(objective, start, jac=True, method=method, tol=1e-16, **second)
        except ReachedError:
            return evaluations
        return math.inf

    methods = METHODS + DENSE_METHODS * (problem.size <= MAX_DENSE)
    return {method: lambda method=method: run(method) for method in methods}


def compare(name, ours, problem, loss, start, target, evaluations=None):
    first, seconds, result = measure(ours, SECONDS)
    trials = {}
    for method, call in peers(problem, loss, start, target).items():
        peer_first, count = once(call)
        if math.isfinite(count):
            trials[method] = (once(call)[0], peer_first, count, call)
    cells = [name, f"{problem.size:,}", duration(seconds), evaluations(result) if evaluations else "–"]
    if not trials:
        return row(*cells, "none reaches it", "–", "–", duration(first))
    best = min(trials, key=lambda method: trials[method][0])
    _, peer_first, count, call = trials[best]
    theirs = measure(call, SECONDS)[1]
    ratio = f"{duration(theirs)} ({theirs / seconds:.1f}x)"
    return row(*cells, best, ratio, count, f"{duration(first)} / {duration(peer_first)}")


def minimize_row(name, problem, loss, share):
    """The target is `share` of the way from the least loss that we find, back to the first."""
    start = problem.network.initialize(0)
    least = spl.minimize(problem, start, steps=1000).fun
    target = least + share * (problem.loss(start) - least)

    def ours():
        return spl.minimize(problem, start, target=target, progress=False)

    assert ours().fun <= target
    compare(name, ours, problem, loss, start, target, lambda result: f"{result.cost:.0f}")


def plateau_row(inputs, units, samples):
    """All of `find_plateau`, beside a search alone that ends within 1e-12 of the narrower minimum."""
    narrow, loss = student([inputs, units, 1], [inputs, units + 2, 1], samples, noise=0.05)
    found = spl.minimize(narrow, narrow.network.initialize(0))
    start = found.x + 0.1 * np.random.default_rng(0).normal(size=narrow.size)
    target = found.fun * (1 + 1e-12)
    assert narrow.loss(spl.find_plateau(narrow, start).minimum.theta) <= target
    name = f"find_plateau, {inputs}-{units}-1, {samples:,} samples"
    compare(name, lambda: spl.find_plateau(narrow, start), narrow, loss, start, target)


def main(tiny):
    peer = ("Best of SciPy", "Its time", "Its gradients")
    header("Call", "Parameters", "Time", "Gradients", *peer, "First call, ours / SciPy")
    minimize_row("minimize, 6-4-1, 100 samples", *student([6, 4, 1], [6, 2, 1], 100), 1e-7)
    plateau_row(3, 2, 1000)
    if not tiny:
        minimize_row("minimize, 10-20-1, 1,000 samples", *student([10, 20, 1], [10, 5, 1], 1000), 1e-5)
        minimize_row("minimize, 20-50-50-3, 2,000 samples", *student([20, 50, 50, 3], [20, 5, 3], 2000), 1e-4)
        minimize_row("minimize, raw wine, 13-3", *classifier("wine", []), 1e-9)
        minimize_row("minimize, digits, 64-32-10", *classifier("digits", [32], 16), 1e-3)
        plateau_row(1, 1, 200)
        plateau_row(10, 3, 3000)


if __name__ == "__main__":
    main(tiny="--tiny" in sys.argv)
