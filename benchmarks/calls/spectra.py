"""Spectra of a Hessian. The peers multiply by `jax.linearize` of the gradient."""

import numpy as np

import symplateau as spl
from calls import Job, Peer, with_peer
from calls.problems import FEW_UNITS, network

SAMPLES = 300


def beside_eigsh(name, ours, k, which, tolerance):
    @with_peer(name, "SciPy's `eigsh`, on JAX's products", *FEW_UNITS)
    def prepare(units):
        problem, theta = network(units, SAMPLES)
        operator = problem.hessian_operator(theta)

        def peer(_):
            from scipy.sparse.linalg import LinearOperator, eigsh

            from calls.in_jax import applied, hessian_map

            theirs = LinearOperator(operator.shape, applied(hessian_map(problem, theta)), dtype=float)
            start = np.random.default_rng(0).normal(size=problem.size)
            return Peer(lambda: np.sort(eigsh(theirs, k, which=which, tol=tolerance, v0=start)[0]), 1e-8)

        return Job(lambda: np.sort(ours(operator)), peer)


def both_ends(operator):
    ends = spl.extreme_eigenpairs(operator, progress=False)
    return np.r_[ends.lowest, ends.highest]


def highest(operator):
    return spl.extreme_eigenpairs(operator, 5, which="highest", progress=False).highest


beside_eigsh("extreme_eigenpairs, both ends", both_ends, 2, "BE", 1e-10)
beside_eigsh("extreme_eigenpairs, five highest", highest, 5, "LA", 1e-10)
beside_eigsh("power_method", lambda operator: [spl.power_method(operator).value], 1, "LM", 1e-8)


@with_peer("girard", "As many probes, in jitted JAX", *FEW_UNITS)
def girard(units):
    problem, theta = network(units, SAMPLES)
    operator, probes = problem.hessian_operator(theta), 200

    def peer(mean):
        from calls.in_jax import hessian_map, jax

        def in_batches(batch):
            @jax.jit
            def estimate(H, key):
                x = jax.random.normal(key, (probes, problem.size))
                return jax.lax.map(lambda x: x @ H(x) / (x @ x), x, batch_size=batch).mean()

            return lambda: float(estimate(H, jax.random.key(0)))

        H, error = hessian_map(problem, theta), spl.girard(operator, probes).mean.error
        return Peer([in_batches(None), in_batches(20)], 6 * error / abs(mean))

    return Job(lambda: spl.girard(operator, probes).mean.value, peer)


@with_peer("spectral_density", "Lanczos quadrature, in jitted JAX", *FEW_UNITS)
def spectral_density(units):
    problem, theta = network(units, SAMPLES)
    operator, probes, steps = problem.hessian_operator(theta), 10, 80

    def peer(_):
        from scipy.linalg import eigh_tridiagonal

        from calls.in_jax import hessian_map, jax, jnp

        def lanczos(H, start):
            def step(state, _):
                before, vector, beta = state
                image = H(vector) - beta * before
                alpha = image @ vector
                beta = jnp.linalg.norm(rest := image - alpha * vector)
                return (vector, rest / beta, beta), (alpha, beta)

            return jax.lax.scan(step, (0 * start, start, 0.0), length=steps)[1]

        def density(run):
            starts = np.random.default_rng(1).choice([-1, 1], (probes, problem.size)) / problem.size**0.5
            total = 0
            for alphas, betas in zip(*np.asarray(run(H, starts)), strict=True):
                nodes, vectors = eigh_tridiagonal(alphas, betas[:-1])
                total += np.exp(-(((found.grid[:, None] - nodes) / found.width) ** 2) / 2) @ vectors[0] ** 2
            return total / (probes * found.width * np.sqrt(2 * np.pi))

        H, found = hessian_map(problem, theta), spl.spectral_density(operator, progress=False)
        runs = jax.vmap(lanczos, (None, 0)), lambda H, starts: jax.lax.map(lambda x: lanczos(H, x), starts)
        calls = [lambda run=run: density(run) for run in map(jax.jit, runs)]
        return Peer(calls, 6 * found.error.max() / found.density.max())

    return Job(
        lambda: spl.spectral_density(operator, probes=probes, steps=steps, progress=False).density, peer
    )
