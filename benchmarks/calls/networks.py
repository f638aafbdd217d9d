"""The loss of a perceptron, its derivatives, and its minimization."""

import math

import numpy as np

import symplateau as spl
from calls import Job, Peer, with_limit, with_peer
from calls.problems import FEW_UNITS, UNITS, network, regression


@with_limit("Data", "a copy of the arrays", "rows of 12", (100, 10_000, 100_000))
def data(samples):
    x, y = regression(samples, 12)
    return Job(lambda: spl.Data(x, y), lambda _: Peer(lambda: (x.copy(), y.copy())))


def evaluation(name):
    @with_peer(name, "Jitted JAX", *UNITS)
    def prepare(units):
        problem, theta = network(units)
        inputs = np.ascontiguousarray(problem.data.inputs)
        ours = {
            "loss": lambda: problem.loss(theta),
            "gradient": lambda: problem.gradient(theta),
            "predict": lambda: problem.network.predict(theta, inputs),
        }

        def peer(_):
            from gradient import forms, peers

            from calls.in_jax import case_of

            functions = [peers(case_of(problem), problem, form)[name] for form in forms(case_of(problem))]
            return Peer([lambda function=function: function(theta) for function in functions])

        return Job(ours[name], peer)


for name in ("loss", "gradient", "predict"):
    evaluation(name)


@with_peer("hessian", "Jitted `jax.hessian`", "units", (2, 5, 50))
def hessian(units):
    problem, theta = network(units, 200)

    def peer(_):
        from calls.in_jax import in_each_layout, jax

        return Peer(in_each_layout(problem, jax.hessian, theta))

    return Job(lambda: problem.hessian(theta), peer)


@with_peer("hessian_operator, a product", "Jitted `jax.linearize`", *UNITS)
def hessian_product(units):
    problem, theta = network(units)
    operator = problem.hessian_operator(theta)

    def peer(_):
        from calls.in_jax import applied, jax, layouts, linearized

        maps = [applied(linearized(jax.grad(loss), theta, data)) for loss, _, data in layouts(problem)]
        return Peer([lambda multiply=multiply: multiply(theta) for multiply in maps])

    return Job(lambda: operator @ theta, peer)


@with_peer("gauss_newton_operator, a product", "Jitted `jax.linearize` and its transpose", *UNITS)
def gauss_newton_product(units):
    problem, theta = network(units)
    operator = problem.gauss_newton_operator(theta)

    def peer(_):
        from calls.in_jax import jax, layouts, linearized

        product = jax.jit(lambda J, v: jax.linear_transpose(J, v)(J(v) / len(problem.data))[0])
        maps = [linearized(outputs, theta, data) for _, outputs, data in layouts(problem)]
        return Peer([lambda J=J: np.asarray(product(J, theta)) for J in maps])

    return Job(lambda: operator @ theta, peer)


def diagonal_by_hand(problem, theta, finish):
    """The exact diagonal for two hidden layers and one output. Autodiff would take a pass for each entry."""
    from targets import by_autodiff

    from calls.in_jax import jax, jitted, jnp

    def diagonal(theta, x, t):
        (W1, W2, W3), jet = problem.network.unpack(theta), by_autodiff(jax.nn.silu)
        h1, slope1, second1 = jet(x @ W1[:, 1:].T + W1[:, 0])
        h2, slope2, second2 = jet(h1 @ W2[:, 1:].T + W2[:, 0])
        residual = h2 @ W3[:, 1:].T + W3[:, 0] - t
        dy_da2, own = W3[0, 1:] * slope2, residual * W3[0, 1:] * second2
        dy_dh1 = dy_da2 @ W2[:, 1:]
        first = slope1**2 * (dy_dh1**2 + own @ W2[:, 1:] ** 2) + residual * second1 * dy_dh1
        layers = (first, x), (dy_da2**2 + own, h1), (jnp.ones_like(t), h2)
        blocks = [jnp.column_stack([c.sum(0), c.T @ h**2]).ravel() for c, h in layers]
        return finish(jnp.concatenate(blocks) / len(x))

    call = jitted(diagonal, [jnp.asarray(problem.data.inputs), jnp.asarray(problem.data.targets)])
    return Peer(lambda: call(theta))


@with_peer("hessian_diagonal", "Its formula, in jitted JAX", *UNITS)
def hessian_diagonal(units):
    problem, theta = network(units)
    return Job(
        lambda: problem.hessian_diagonal(theta).value, lambda _: diagonal_by_hand(problem, theta, lambda d: d)
    )


@with_peer("hessian_trace", "Its formula, in jitted JAX", *UNITS)
def hessian_trace(units):
    problem, theta = network(units)
    return Job(lambda: problem.hessian_trace(theta).value, lambda _: diagonal_by_hand(problem, theta, np.sum))


@with_peer("finite_difference_product", "Two gradients in jitted JAX", *UNITS)
def finite_difference(units):
    problem, theta = network(units)

    def peer(_):
        from calls.in_jax import in_each_layout, jax

        def difference(loss, gradient=jax.grad, h=1e-8):
            return lambda t, d, *data: (gradient(loss)(t + h * d, *data) - gradient(loss)(t, *data)) / h

        return Peer(in_each_layout(problem, difference, theta, theta), 1e-5)

    return Job(lambda: problem.finite_difference_product(theta, theta), peer)


def scipy_minimizers(problem, start, target, methods):
    """Calls that give True if they reach the target. minimize_peers.py tries the slower methods too."""
    from minimize_peers import peers

    calls = peers(problem, "squared", start, target)
    return Peer([lambda m=m: math.isfinite(calls[m]()) or None for m in methods if m in calls])


@with_peer("minimize, to a loss", "SciPy's best, on JAX's derivatives", "units", (4, 20, 200))
def minimize(units):
    problem = spl.Problem(spl.Network([12, units, 1]), spl.Data(*regression(1_000, 12)))
    start, target = problem.network.initialize(1), 0.01
    return Job(
        lambda: float(spl.minimize(problem, start, target=target, progress=False).fun <= target),
        lambda _: scipy_minimizers(problem, start, target, ["L-BFGS-B", "BFGS", "trust-ncg"]),
    )


@with_limit("diagnose", "the passes that it reports, in jitted JAX", *FEW_UNITS)
def diagnose(units):
    problem, theta = network(units)

    def limit(report):
        from calls.in_jax import passes

        return passes(problem, theta, report.cost)

    return Job(lambda: spl.diagnose(problem, theta), limit)
