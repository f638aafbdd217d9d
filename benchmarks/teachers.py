"""A student of 8 units beside the same closed forms in jitted JAX: python benchmarks/teachers.py [INPUTS]

Both sides are in float64, with erf(a/√2) units and a frozen second layer. The flow runs from a small random
start through the plateau, at a relative tolerance of 1e-10. JAX's is integrated by Diffrax and by SciPy;
implicit solvers are left out, as their Jacobian has (8 · inputs)² entries. The last rows of that table give
JAX the reduction to the span of the weights too, which a user would have to write.
"""

import os
import sys

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import sympy as sp
import timing
from scipy.integrate import solve_ivp

import symplateau as spl
from symplateau.claims.teachers import committee

jax.config.update("jax_enable_x64", True)
UNITS, END, RECORDS, RTOL, ATOL = 8, 1500.0, 11, 1e-10, 1e-13
ERF, TIMES = sp.erf(sp.Symbol("a") / sp.sqrt(2)), np.linspace(0, END, RECORDS)


def jax_gradient(teacher):
    """The gradient in the student's weights. The teacher's own term is constant, and is left out."""
    lengths = jnp.sqrt(1 + (teacher**2).sum(axis=1))

    def loss(weights):
        overlaps = weights @ weights.T
        own = jnp.sqrt(1 + jnp.diag(overlaps))
        within = jnp.arcsin(overlaps / jnp.outer(own, own)).sum()
        return (within - 2 * jnp.arcsin(weights @ teacher.T / jnp.outer(own, lengths)).sum()) / jnp.pi

    return jax.jit(jax.grad(loss))


def with_diffrax(gradient, start, solver):
    @jax.jit
    def solve(start):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, weights, _: -gradient(weights)), solver, 0, END, None, start,
            saveat=diffrax.SaveAt(ts=TIMES), stepsize_controller=diffrax.PIDController(RTOL, ATOL),
            max_steps=10**6,
        ).ys  # fmt: skip

    return lambda: np.asarray(solve(start))


def with_scipy(gradient, start, method):
    def rate(time, flat):
        return -np.asarray(gradient(flat.reshape(start.shape))).ravel()

    def solve():
        found = solve_ivp(rate, (0, END), start.ravel(), method, TIMES, rtol=RTOL, atol=ATOL)
        return found.y.T.reshape(RECORDS, *start.shape)

    return solve


def case(inputs, activation=ERF):
    problem, teacher = committee(UNITS, inputs, activation)
    start = np.r_[np.random.default_rng(0).normal(size=UNITS * inputs) / (2 * inputs**0.5), np.ones(UNITS)]
    return problem, start, *(problem.network.unpack(theta)[0] for theta in (start, teacher))


def our_flow(problem, start):
    return lambda: problem.network.unpack(spl.flow(problem, start, TIMES, progress=False).theta[0])[0]


def compare(title, calls):
    """Time each call, and compare its result with the first's."""
    timing.header(title, "First call", "Later", "Over ours", "Largest difference")
    ours = None
    for name, call in calls.items():
        first, later, result = timing.measure(call)
        ours = ours or (later, result)
        gap = np.abs(result - ours[1]).max()
        timing.row(
            name, timing.duration(first), timing.duration(later), f"{later / ours[0]:.2f}", f"{gap:.1e}"
        )


def main(inputs):
    os.environ["SYMPLATEAU_COMPILE_AFTER"] = "0"  # so that the first call, not some later one, compiles
    problem, start, weights, teacher = case(inputs)
    gradient, on_device = jax_gradient(teacher), jnp.asarray(weights)
    compare(
        f"Gradient, {inputs} inputs",
        {
            "symplateau": lambda: problem.gradient(start)[:-UNITS].reshape(weights.shape),
            "JAX": lambda: gradient(on_device).block_until_ready(),
        },
    )
    basis = np.linalg.qr(np.vstack([teacher, weights]).T)[0]
    small = jax_gradient(teacher @ basis), weights @ basis
    reduced = {"Dopri8": with_diffrax(*small, diffrax.Dopri8()), "DOP853": with_scipy(*small, "DOP853")}
    compare(
        f"Flow, {inputs} inputs",
        {
            "symplateau": our_flow(problem, start),
            "Diffrax, Tsit5": with_diffrax(gradient, weights, diffrax.Tsit5()),
            "Diffrax, Dopri8": with_diffrax(gradient, weights, diffrax.Dopri8()),
            "SciPy, DOP853": with_scipy(gradient, weights, "DOP853"),
            **{f"Reduced, {name}": lambda solve=solve: solve() @ basis.T for name, solve in reduced.items()},
        },
    )
    timing.header("Our flow", "Inputs", "First call", "Later", "Loss at the end")
    for name, activation, count in [
        *(("erf", ERF, n) for n in (20, inputs, 10 * inputs)),
        ("tanh", "tanh", inputs),
    ]:
        problem, start, *_ = case(count, activation)
        first, later, path = timing.measure(our_flow(problem, start), least=1)
        loss = problem.loss(np.r_[path[-1].ravel(), np.ones(UNITS)])
        timing.row(name, count, timing.duration(first), timing.duration(later), f"{loss:.1e}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
