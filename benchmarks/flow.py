"""`flow` beside Diffrax and SciPy, on JAX's derivatives: python benchmarks/flow.py [--cpu] [TEXT]

The error is the largest over all records, against our flow at rtol=1e-13. Each solver gets the loosest of
a ladder of tolerances at which it meets the case's error. Tsit5 is jit(vmap), and LSODA is `odeint` with the
jitted gradient and Hessian, both in JAX's best layout. Our first call compiles, from an empty cache.
"""

import os
import sys
import tempfile
import time

import diffrax
import jax
import numpy as np
import timing
from scipy.integrate import odeint
from simulate import Case, forms, jax_functions

import symplateau as spl

ERROR, RECORDS = 1e-6, 201
TOLERANCES = 10.0 ** np.arange(-5, -12.5, -0.5)
CASES = [  # `steps` is the time
    Case("1-2-1", [1, 2, 1], 1000, paper=True),
    Case("3-6-1", [3, 6, 1], 10_000, starts=1),
    Case("8-16-1", [8, 16, 1], 1000, starts=1),
]


def solvers(case, problem, starts, times):
    """Functions from a tolerance to the records."""

    def loss_in(form):
        split, _, loss, tables = jax_functions(case, problem, form)
        return lambda theta: loss(split(theta), *tables)

    def cost(loss):
        gradient = jax.jit(jax.vmap(jax.grad(loss)))
        return timing.measure(lambda: np.asarray(gradient(starts)), 0.1)[1]

    loss = min(map(loss_in, forms(case)), key=cost)
    rate, jacobian = (jax.jit(derive(lambda theta: -loss(theta))) for derive in (jax.grad, jax.hessian))

    def tsit5(start, rtol):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda _, theta, args: rate(theta)), diffrax.Tsit5(), 0, times[-1], None, start,
            saveat=diffrax.SaveAt(ts=times), max_steps=None,
            stepsize_controller=diffrax.PIDController(rtol=rtol, atol=1e-3 * rtol),
        ).ys  # fmt: skip

    def lsoda(start, rtol):
        functions = (lambda theta, _, f=f: np.asarray(f(theta)) for f in (rate, jacobian))
        return odeint(
            next(functions), start, times, (), next(functions), rtol=rtol, atol=1e-3 * rtol, mxstep=10**6
        )

    together = jax.jit(jax.vmap(tsit5, (0, None)))
    return {
        "ours": lambda rtol: spl.flow(problem, starts, times, rtol=rtol, progress=False).theta,
        "Tsit5": lambda rtol: np.asarray(together(starts, rtol)),
        "LSODA": lambda rtol: np.array([lsoda(start, rtol) for start in starts]),
    }


def compare(case):
    problem, starts = case.build()
    runs = solvers(case, problem, starts, np.linspace(0, case.steps, RECORDS))
    firsts = {name: timing.once(lambda run=run: run(TOLERANCES[0]))[0] for name, run in runs.items()}
    reference, later = runs["ours"](1e-13), {}
    for name, run in runs.items():
        rtol = next(rtol for rtol in TOLERANCES if np.abs(run(rtol) - reference).max() <= ERROR)
        later[name] = timing.measure(lambda run=run, rtol=rtol: run(rtol), 0.5)[1]
    ratio = min(later["Tsit5"], later["LSODA"]) / later["ours"]
    times = map(timing.duration, (*later.values(), *firsts.values()))
    timing.row(case.name, case.starts, f"{case.steps:,}", f"{ratio:.1f}x", *times)


def main(arguments):
    if "--cpu" in arguments:
        arguments.remove("--cpu")
        time.perf_counter = time.process_time
    names = "Ours", "Tsit5", "LSODA"
    timing.header(
        "Network", "Starts", "Time", "Best peer / ours", *names, *(f"{n}, first call" for n in names)
    )
    with tempfile.TemporaryDirectory() as os.environ["SYMPLATEAU_CACHE"]:
        for case in CASES:
            if not arguments or any(text in case.name for text in arguments):
                compare(case)


if __name__ == "__main__":
    main(sys.argv[1:])
