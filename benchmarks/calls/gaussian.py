"""Gaussian inputs: a formula's samples, and erf students of a random teacher with three units."""

import numpy as np

import symplateau as spl
from calls import Job, Peer, with_limit, with_peer

INPUTS = "inputs", (10, 500, 5_000)


@with_limit("Data.gaussian", "the lambdified formula, at as many random points", "inputs", (1, 3, 30))
def gaussian(inputs):
    import sympy as sp

    x = sp.symbols(f"x:{inputs}")
    formula = sp.atan(sum(x) / inputs) + sp.sin(x[0])

    def limit(targets):
        rng = np.random.default_rng(0)
        return Peer(lambda: sp.lambdify(x, formula, "numpy")(*rng.normal(size=(inputs, len(targets)))))

    return Job(lambda: spl.Data.gaussian(formula, x, cov=2).targets, limit)


def student(inputs, units=4):
    """The problem, a start, and the first layers of the start and the teacher. Outgoing weights stay 1."""
    import sympy as sp

    rng, erf = np.random.default_rng(2027), sp.erf(sp.Symbol("a") / sp.sqrt(2))
    teacher, weights = (rng.normal(size=(count, inputs)) / inputs**0.5 for count in (3, units))
    data = spl.Data.teacher(spl.Network([inputs, 3, 1], erf, bias=False), np.r_[teacher.ravel(), np.ones(3)])
    network = spl.Network([inputs, units, 1], erf, bias=False)
    problem = spl.Problem(network, data, frozen=np.arange(network.size) >= weights.size)
    return problem, np.r_[weights.ravel(), np.ones(units)], weights, teacher


@with_peer("Data.teacher, gradient", "The closed form in jitted JAX", *INPUTS)
def gradient(inputs):
    problem, start, weights, teacher = student(inputs)

    def peer(_):
        from teachers import jax_gradient

        theirs = jax_gradient(teacher)
        return Peer(lambda: np.asarray(theirs(weights)).ravel())

    return Job(lambda: problem.gradient(start)[: weights.size], peer)


@with_peer("Data.teacher, hessian", "The closed form in jitted JAX", "inputs", (5, 40, 400))
def hessian(inputs):
    problem, start, weights, teacher = student(inputs)

    def peer(_):
        from teachers import jax, jax_gradient

        theirs = jax.jit(jax.jacfwd(jax_gradient(teacher)))
        return Peer(lambda: np.asarray(theirs(weights)).reshape(weights.size, -1))

    return Job(lambda: problem.hessian(start)[: weights.size, : weights.size], peer)


@with_peer("Data.teacher, flow", "Diffrax or SciPy on the closed form, in the span of the weights", *INPUTS)
def flow(inputs):
    problem, start, weights, teacher = student(inputs)
    times = np.linspace(0, 1500, 11)  # those of teachers.py

    def peer(_):
        from teachers import diffrax, jax_gradient, with_diffrax, with_scipy

        basis = np.linalg.qr(np.vstack([teacher, weights]).T)[0]
        small = jax_gradient(teacher @ basis), weights @ basis
        solvers = with_diffrax(*small, diffrax.Dopri8()), with_scipy(*small, "LSODA")
        return Peer([lambda solve=solve: solve() @ basis.T for solve in solvers], 1e-6)

    return Job(
        lambda: problem.network.unpack(spl.flow(problem, start, times, progress=False).theta[0])[0], peer
    )


@with_peer("order_parameters", "Saad and Solla's equations in jitted JAX, by SciPy", "students", (2, 4, 10))
def order_parameters(units):
    inputs, eta, times = 200, 0.3, np.linspace(0, 100, 201)
    problem, start, weights, teacher = student(inputs, units)

    def peer(_):
        from scipy.integrate import solve_ivp

        from calls.in_jax import jax, jnp

        count, signs = units + 3, np.r_[-np.ones(units), np.ones(3)]
        is_student, every = np.arange(count) < units, np.vstack([weights, teacher])

        @jax.jit
        def rates(state):
            """Of the overlaps C of all units. The indices i and j are students', and a and b anyone's."""
            C = state.reshape(count, count)
            d = 1 + jnp.diag(C)
            i, a, b = np.ix_(range(units), range(count), range(count))
            I3 = (C[a, b] - C[i, a] * C[i, b] / d[i]) / jnp.sqrt(d[i] * d[b] - C[i, b] ** 2)
            drift = jnp.zeros_like(C).at[:units].set(2 / np.pi * I3 @ signs)
            i, j, a, b = np.ix_(range(units), range(units), range(count), range(count))
            pair = d[i] * d[j] - C[i, j] ** 2

            def shared(a, b):
                crossed = C[i, j] * (C[i, a] * C[j, b] + C[j, a] * C[i, b])
                return d[j] * C[i, a] * C[i, b] + d[i] * C[j, a] * C[j, b] - crossed

            spread = jnp.sqrt((pair * d[a] - shared(a, a)) * (pair * d[b] - shared(b, b)))
            I4 = 4 / np.pi**2 * jnp.arcsin((pair * C[a, b] - shared(a, b)) / spread) / jnp.sqrt(pair)
            return (drift + drift.T).at[:units, :units].add(eta * I4 @ signs @ signs).ravel()

        def solve(method):
            initial, options = (every @ every.T).ravel(), {"rtol": 1e-9, "atol": 1e-12}
            path = solve_ivp(lambda _, s: np.asarray(rates(s)), (0, 100), initial, method, times, **options)
            return path.y.T.reshape(-1, count, count)[:, is_student, units:]

        return Peer([lambda: solve("DOP853"), lambda: solve("LSODA")], 1e-6)

    return Job(lambda: spl.order_parameters(problem, start, times, eta / inputs).R, peer)
