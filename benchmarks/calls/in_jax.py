"""A `Problem` in JAX, by the functions of simulate.py, for the peers to build on."""

import jax
import jax.numpy as jnp
import numpy as np
import simulate
from timing import measure

from calls import Peer


def case_of(problem, steps=0, **options):
    sizes, activation = list(problem.network.sizes), problem.network.activations[0].name
    return simulate.Case("", sizes, steps, activation, samples=len(problem.data), **options)


def layouts(problem):
    """For each layout of the arrays: the loss and the outputs, as functions of θ and data; and the data."""
    case = case_of(problem)

    def layout(form):
        split, outputs, loss, data = simulate.jax_functions(case, problem, form)
        return lambda t, *data: loss(split(t), *data), lambda t, x, _: outputs(split(t), x), data

    return [layout(form) for form in simulate.forms(case)]


def jitted(function, data):
    """The function with the data kept on the device, from NumPy arrays to one."""
    compiled = jax.jit(function)
    return lambda *arguments: np.asarray(compiled(*arguments, *data))


def in_each_layout(problem, transform, *arguments):
    """Calls of `transform(loss)`, jitted."""
    functions = [jitted(transform(loss), data) for loss, _, data in layouts(problem)]
    return [lambda function=function: function(*arguments) for function in functions]


def quickest(problem, theta):
    """The layout with the quickest gradient."""
    calls = in_each_layout(problem, jax.grad, theta)
    return layouts(problem)[np.argmin([measure(call, 0.02)[1] for call in calls])]


def passes(problem, theta, count):
    return Peer(in_each_layout(problem, jax.grad, theta), repeats=count)


def linearized(function, theta, data):
    """The derivative at θ as a linear map. It keeps the forward pass, as our operators do."""
    return jax.jit(lambda theta, *data: jax.linearize(lambda t: function(t, *data), theta)[1])(theta, *data)


def applied(linear):
    apply = jax.jit(lambda linear, vector: linear(vector))
    return lambda vector: np.asarray(apply(linear, vector))


def hessian_map(problem, theta):
    loss, _, data = quickest(problem, theta)
    return linearized(jax.grad(loss), theta, data)


def chart(line):
    """Chart (3.5) of a 3-2-1 network, and its inverse."""
    w_star, v_star = line.w, line.v

    def to_xi(theta):
        w1, w2, tau, v1, v2 = jnp.split(theta, [4, 8, 9, 10], axis=-1)
        a, b = (w1 - w_star) / v_star, (w2 - w_star) / v_star
        return jnp.concatenate([v1 * a + v2 * b + w_star, v1 + v2, tau, v2 * a - v1 * b, v1 - v2], axis=-1)

    def to_theta(xi):
        w, v, tau, u, z = jnp.split(xi, [4, 5, 6, 10], axis=-1)
        v1, v2, a = (v + z) / 2, (v - z) / 2, w - w_star
        scale = v_star / (v1**2 + v2**2)
        w1, w2 = scale * (v1 * a + v2 * u) + w_star, scale * (v2 * a - v1 * u) + w_star
        return jnp.concatenate([w1, w2, tau, v1, v2], axis=-1)

    return to_xi, to_theta


def online_rates(line, rate, runs):
    """A call that gives the rates of (u, z) in each run of online learning from θ_1, after it has settled."""
    settle = round(2 / (rate * np.linalg.eigvalsh(line.minimum.hessian)[0]))
    case = case_of(line.problem, settle, starts=runs, batch=1, rate=rate)
    descend = simulate.jax_descent(case, line.problem, "unrolled")
    (draw, key), (to_xi, _) = simulate.jax_draws(case, line.problem), chart(line)

    @jax.jit
    def rates(starts, keys):
        _, ends = jax.lax.scan(lambda theta, key: (descend(theta, *draw(key)),) * 2, starts, keys)
        return (to_xi(ends[2]) - to_xi(ends[0]))[:, 6:] / (2 * settle * rate)

    starts, keys = np.tile(line.theta(1), (runs, 1)), jax.random.split(key, 3)
    return lambda: np.asarray(rates(starts, keys))
