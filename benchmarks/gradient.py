"""`loss`, `gradient` and `predict` beside jitted JAX: python benchmarks/gradient.py [--cpu] [TEXT]

JAX is in float64, keeps the data on its device, takes and gives NumPy vectors, and is timed in the best of
the layouts of simulate.py. Our first call is in NumPy, unless it is heavy; "compiling" is the later call
at which the compiled pass takes over, with an empty cache. TEXT picks the networks whose name holds it.
"Ceiling" is the ratio of a program that did only the matrix products, at the peak rate of every core.
"""

import itertools
import os
import sys
import tempfile
import time

import jax
import jax.numpy as jnp
import numpy as np
import timing
from simulate import Case, forms, jax_functions

from symplateau.simd import jit
from symplateau.simd.lanes import repeat
from symplateau.simd.memory import Memory
from symplateau.simd.threads import cores, run_all

CASES = [
    Case("1-2-1", [1, 2, 1], 0, paper=True),
    Case("3-6-1", [3, 6, 1], 0),
    Case("8-16-1", [8, 16, 1], 0, "gelu"),
    Case("10-20-20-3", [10, 20, 20, 3], 0, "silu", "softmax_cross_entropy"),
    Case("40-60-1", [40, 60, 1], 0, "relu", "binary_cross_entropy", samples=3000),
    Case("64-100-100-50", [64, 100, 100, 50], 0, samples=2000),
    Case("100-200-1", [100, 200, 1], 0),
    Case("300-400-10", [300, 400, 10], 0, "gelu", samples=2000),
    Case("784-1500-10", [784, 1500, 10], 0, "relu"),
]


def peers(case, problem, form):
    split, outputs, loss, tables = jax_functions(case, problem, form)
    oriented = (lambda table: table) if form == "rows" else jnp.transpose
    value = jax.jit(lambda theta, *data: loss(split(theta), *data))
    gradient, forward = jax.jit(jax.grad(value)), jax.jit(lambda theta, x: oriented(outputs(split(theta), x)))
    return {
        "loss": lambda theta: float(value(theta, *tables)),
        "gradient": lambda theta: np.asarray(gradient(theta, *tables)),
        "predict": lambda theta: np.asarray(forward(theta, tables[0])),
    }


def multiply_adds(case, call):
    """A gradient multiplies by each matrix three times, but passes nothing back to the inputs."""
    weights = [fan_in * units for fan_in, units in itertools.pairwise(case.sizes)]
    return case.samples * (3 * sum(weights) - weights[0] if call == "gradient" else sum(weights))


def peak_rate():
    """Multiply-adds a second, in a loop that does nothing else and keeps its numbers in registers."""
    width, chains, rounds = jit.register_width(), 12, 10**7

    def body(given):
        sums, start = Memory.on_stack(chains, width), given.out.memory.at(0, width)
        for k in range(chains):
            sums[k] = start[k]
        for _ in repeat(rounds):
            for k in range(chains):
                sums[k] = sums[k] * 0.5 + 1
        for k in range(chains):
            start[k] = sums[k]

    loop, calls = jit.compiled("peak", {"out": "real 1"}, body), [(np.ones(96),) for _ in range(cores())]
    seconds = min(timing.once(lambda: run_all(loop, calls))[0] for _ in range(20))
    return cores() * width * chains * rounds / seconds


def compare(case, peak):
    problem, starts = case.build()
    theta, inputs = starts[0], np.ascontiguousarray(problem.data.inputs)
    ours = {
        "loss": lambda: problem.loss(theta),
        "gradient": lambda: problem.gradient(theta),
        "predict": lambda: problem.network.predict(theta, inputs),
    }
    layouts = [peers(case, problem, form) for form in forms(case)]
    for name, call in ours.items():
        first = timing.once(call)[0]
        os.environ["SYMPLATEAU_COMPILE_AFTER"] = "0"  # as after a tenth of a second of calls
        compiling, later, result = timing.measure(call, 0.3)
        del os.environ["SYMPLATEAU_COMPILE_AFTER"]
        runs = [timing.measure(lambda peer=peer[name]: peer(theta), 0.2) for peer in layouts]
        jax_first, jax_later, expected = min(runs, key=lambda run: run[1])
        assert np.abs(result - expected).max() <= 1e-11 * np.abs(expected).max(), (case.name, name)
        least = multiply_adds(case, name) / peak
        ratios = f"{jax_later / later:.1f}x", f"{jax_later / least:.1f}x"
        times = map(timing.duration, (later, jax_later, first, compiling, jax_first))
        timing.row(case.name, f"{problem.size:,}", f"{case.samples:,}", name, *ratios, *times)


def main(arguments):
    if "--cpu" in arguments:
        arguments.remove("--cpu")
        time.perf_counter = time.process_time
    titles = "Ours", "JAX", "Our first call", "Compiling", "JAX's first call"
    timing.header("Network", "Parameters", "Samples", "Call", "JAX / ours", "Ceiling", *titles)
    with tempfile.TemporaryDirectory() as os.environ["SYMPLATEAU_CACHE"]:
        peak = peak_rate()
        for case in CASES:
            case.starts = 1
            if not arguments or any(text in case.name for text in arguments):
                compare(case, peak)
    print(f"\nThe peak is {2 * peak / 1e9:.0f} GFLOP/s.")


if __name__ == "__main__":
    main(sys.argv[1:])
