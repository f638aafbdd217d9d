"""`simulate` beside JAX and vectorized NumPy: python benchmarks/simulate.py [--cpu] [TEXT]

TEXT picks the cases whose name holds it. --cpu counts processor time in place of wall time.

JAX is jit(vmap(fori_loop)) in float64. It is timed with samples along the first axis, along the last, and
for tiny layers without matrix products, and its best form counts. Where steps draw samples, each side
draws its own within the time; to compare trajectories, JAX is then run on our draws. NumPy is
`backend="numpy"`, timed on a share of the steps and scaled. First calls compile, from an empty cache.
"""

import os
import sys
import tempfile
import time
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import sympy as sp
import timing

import symplateau as spl
from symplateau.dynamics.batches import Sampler

jax.config.update("jax_enable_x64", True)
a, x = sp.symbols("a x")

ACTIVATIONS = {
    "tanh": jnp.tanh,
    "logistic": jax.nn.sigmoid,
    "sgm": lambda z: (1 + jnp.tanh(z)) / 2,
    "erf": jax.scipy.special.erf,
    "softplus": jax.nn.softplus,
    "gelu": lambda z: jax.nn.gelu(z, approximate=False),
    "silu": jax.nn.silu,
    "relu": jax.nn.relu,
    sp.sin(a): jnp.sin,
    a / sp.sqrt(1 + a**2): lambda z: z * jax.lax.rsqrt(1 + z * z),
}
LOSSES = {
    "squared": lambda y, t, axis: (y - t) ** 2 / 2,
    "binary_cross_entropy": lambda y, t, axis: jax.nn.softplus(y) - t * y,
    "poisson": lambda y, t, axis: jnp.exp(y) - t * y,
    "softmax_cross_entropy": lambda y, t, axis: -t * jax.nn.log_softmax(y, axis),
}
LAYERS = {  # name: the axis of the units, and a layer's product
    "rows": (1, lambda w, h: h @ w.T),
    "columns": (0, lambda w, h: w @ h),
    "unrolled": (0, lambda w, h: sum(w[:, i, None] * h[i] for i in range(len(h)))),
}


@dataclass
class Case:
    name: str
    sizes: list
    steps: int
    activation: object = "tanh"
    loss: str = "squared"
    starts: int = 50
    samples: int = 1000
    batch: int | None = None
    rate: float = 0.05
    paper: bool = False  # Example 1, with no biases

    def build(self):
        rng = np.random.default_rng(0)
        network = spl.Network(self.sizes, self.activation, bias=not self.paper)
        if self.paper:
            data = spl.Data.gaussian(2 * sp.tanh(x) - sp.tanh(4 * x), [x], cov=4)
            starts = np.array([0.47, 0.47, 1.13, 0]) + rng.uniform(-0.2, 0.2, (self.starts, 4))
            return spl.Problem(network, data if self.batch else data.sample(self.samples)), starts
        inputs = rng.normal(size=(self.samples, self.sizes[0]))
        odds = np.exp(np.sin(inputs @ rng.normal(size=(self.sizes[0], self.sizes[-1] + 1))))
        targets = odds[:, 1:] / (odds[:, 1:] if self.sizes[-1] > 1 else odds).sum(axis=1, keepdims=True)
        starts = np.array([network.initialize(seed) / 2 for seed in range(self.starts)])
        return spl.Problem(network, spl.Data(inputs, targets), self.loss), starts


CASES = [
    Case("Example 1", [1, 2, 1], 20_000, paper=True),
    Case("Example 1, online", [1, 2, 1], 20_000, batch=1, paper=True),
    Case("Example 1, online, 4,000 starts", [1, 2, 1], 1000, batch=1, starts=4000, paper=True),
    *(Case(str(name), [2, 4, 1], 200, name) for name in ACTIVATIONS),
    Case("binary cross-entropy", [5, 8, 1], 100, loss="binary_cross_entropy"),
    Case("Poisson", [5, 8, 1], 100, "softplus", "poisson"),
    Case("softmax", [8, 12, 4], 50, "gelu", "softmax_cross_entropy"),
    Case("four samples", [2, 3, 1], 20_000, samples=4),
    Case("one start", [5, 10, 1], 3000, starts=1),
    Case("20 by 20", [20, 20, 1], 50),
    Case("20 by 20, ReLU", [20, 20, 1], 50, "relu"),
    Case("deep", [10, 16, 16, 3], 30, "silu"),
    Case("20 by 20, online", [20, 20, 1], 3000, batch=1),
    Case("20 by 20, online, one start", [20, 20, 1], 50_000, batch=1, starts=1),
    Case("minibatch of 32", [10, 10, 1], 2000, batch=32),
    Case("wide, few inputs", [4, 1000, 1], 10, starts=4),
    Case("wide", [100, 200, 1], 20, starts=4),
    Case("wide and deep", [100, 256, 256, 10], 10, loss="softmax_cross_entropy", starts=2),
    Case("wide, one start", [300, 400, 10], 5, "gelu", starts=1, samples=2000),
    Case("very wide", [784, 1000, 10], 2, "relu", starts=2, rate=0.001),
    Case("over a million", [784, 1500, 10], 4, "relu", starts=2, rate=0.001),
    Case("wide, online", [100, 200, 1], 2000, starts=2, batch=1, rate=0.002),
    Case("wide, minibatch of 64", [100, 256, 10], 100, "relu", starts=4, batch=64),
]


def forms(case):
    return LAYERS if max(case.sizes) <= 6 else ["rows", "columns"]


def jax_functions(case, problem, form):
    """θ as layers; the outputs and the loss of layers on tables; and the data as such tables."""
    network, (axis, product) = problem.network, LAYERS[form]
    tables = [
        jnp.asarray(table if axis else table.T) for table in (problem.data.inputs, problem.data.targets)
    ]

    def split(theta):
        return [(m, None) if case.paper else (m[:, 1:], m[:, 0]) for m in network.unpack(theta)]

    def outputs(layers, h):
        for index, (w, b) in enumerate(layers):
            h = product(w, ACTIVATIONS[case.activation](h) if index else h)
            h = h if b is None else h + jnp.expand_dims(b, 1 - axis)
        return h

    def loss(layers, inputs, targets):
        return LOSSES[case.loss](outputs(layers, inputs), targets, axis).sum(axis).mean()

    return split, outputs, loss, tables


def jax_descent(case, problem, form):
    """A function of the starts, and of inputs and targets (starts, steps, batch, ·) if steps draw them."""
    split, _, loss, everything = jax_functions(case, problem, form)
    oriented = (lambda table: table) if form == "rows" else (lambda table: table.T)

    def descend(theta, *drawn):
        def step(k, layers):
            samples = [oriented(table[k]) for table in drawn] or everything
            return jax.tree.map(lambda p, g: p - case.rate * g, layers, jax.grad(loss)(layers, *samples))

        layers = jax.lax.fori_loop(0, case.steps, step, split(theta))
        return jnp.concatenate([(w if b is None else jnp.column_stack([b, w])).ravel() for w, b in layers])

    return jax.vmap(descend)


def jax_draws(case, problem):
    shape, key = (case.starts, case.steps, case.batch), jax.random.key(0)
    if case.paper:
        return lambda seed: (
            z := 2 * jax.random.normal(seed, (*shape, 1)),
            2 * jnp.tanh(z) - jnp.tanh(4 * z),
        ), key
    tables = jnp.asarray(problem.data.inputs), jnp.asarray(problem.data.targets)
    return lambda seed: [t[jax.random.randint(seed, shape, 0, case.samples, "int32")] for t in tables], key


def time_jax(case, problem, starts):
    """First and later seconds of the best form, and its final θ on the samples that we see."""
    results = []
    for form in forms(case):
        descend = jax_descent(case, problem, form)
        draw, key = jax_draws(case, problem) if case.batch else (lambda seed: (), None)
        run = jax.jit(lambda theta, seed, descend=descend, draw=draw: descend(theta, *draw(seed)))
        first, later, theta = timing.measure(lambda run=run, key=key: np.asarray(run(starts, key)))
        results.append((later, first, theta, descend))
    later, first, theta, descend = min(results, key=lambda result: result[0])
    if case.batch:
        sampler = Sampler(problem.data, case.batch, 0, False)
        inputs, targets, rows = sampler.draw(sampler.streams(range(case.starts)), case.steps)
        theta = jax.jit(descend)(starts, *(table[rows.swapaxes(0, 1)] for table in (inputs, targets)))
    return first, later, np.asarray(theta)


def compare(case):
    problem, starts = case.build()

    def ours(backend, steps):
        return spl.simulate(
            problem, starts, steps, case.rate, case.batch, record_every=steps, backend=backend, progress=False
        ).theta[:, -1]

    first, later, theta = timing.measure(lambda: ours("auto", case.steps))
    share = max(2, case.steps // 50)
    numpy_time = timing.once(lambda: ours("numpy", share))[0] * case.steps / share
    jax_first, jax_later, expected = time_jax(case, problem, starts)
    difference = np.abs(theta - expected).max()
    assert difference < 1e-10, f"{case.name}: the trajectories differ by {difference:.1e}"
    job = f"{'-'.join(map(str, case.sizes))}, {case.starts} × {case.steps:,} × {case.batch or case.samples:,}"
    times = map(timing.duration, (later, jax_later, numpy_time, first, jax_first))
    timing.row(case.name, job, f"{jax_later / later:.1f}x", *times, f"{difference:.0e}")


def main(arguments):
    if "--cpu" in arguments:
        arguments.remove("--cpu")
        time.perf_counter = time.process_time
    titles = "Ours", "JAX", "NumPy", "Our first call", "JAX's first call", "Difference"
    timing.header("Case", "Layers, starts × steps × samples", "JAX / ours", *titles)
    with tempfile.TemporaryDirectory() as os.environ["SYMPLATEAU_CACHE"]:
        for case in CASES:
            if not arguments or any(text in case.name for text in arguments):
                compare(case)


if __name__ == "__main__":
    main(sys.argv[1:])
