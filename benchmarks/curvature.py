"""Hessian products and dense Hessians beside JAX and PyTorch, in float64.

The peers get their usual layout, a list of (in, out) matrices and biases, with the data as arguments
of a jitted function, and nothing is converted inside a timed call.
"""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import torch
from timing import duration, header, measure, once, row

import symplateau as spl

jax.config.update("jax_enable_x64", True)

SOFTMAX = "softmax_cross_entropy"
PRODUCTS = [  # sizes, samples, loss
    ([5, 7, 1], 100, "squared"),
    ([5, 7, 1], 1000, "squared"),
    ([3, 4, 4, 3, 1], 1000, "squared"),
    ([20, 45, 1], 1000, "squared"),
    ([10, 20, 20, 20, 3], 1000, SOFTMAX),
    ([100, 100, 1], 2000, "squared"),
    ([50, 70, 70, 10], 2000, SOFTMAX),
    ([300, 320, 10], 2000, SOFTMAX),
    ([128, 256, 256, 1], 2000, "squared"),
    ([100, 200, 200, 200, 1], 2000, "squared"),
]
DENSE = [
    ([10, 20, 1], 1000, "squared"),
    ([20, 30, 1], 1000, "squared"),
    ([2, 100, 1], 1000, "squared"),
    ([10, 25, 5], 1000, "squared"),
    ([15, 20, 10], 1000, SOFTMAX),
]
SECONDS = 0.5


def build(sizes, samples, loss):
    rng = np.random.default_rng(0)
    data = spl.Data(rng.normal(size=(samples, sizes[0])), rng.dirichlet(np.ones(sizes[-1]), samples))
    problem = spl.Problem(spl.Network(sizes), data, loss)
    return problem, problem.network.initialize(0), problem.network.initialize(1)


def layers(problem, theta, array):
    """θ as [W1, b1, W2, ...]."""
    parts = [part for matrix in problem.network.unpack(theta) for part in (matrix[:, 1:].T, matrix[:, 0])]
    return [array(np.ascontiguousarray(part)) for part in parts]


def flat(parts):
    return np.concatenate([np.vstack([b, W]).T.ravel() for W, b in zip(parts[::2], parts[1::2], strict=True)])


def samples_of(problem, array):
    return array(problem.data.inputs.copy("C")), array(problem.data.targets.copy("C"))


def peer_loss(tanh, log_softmax, loss, parts, x, targets):
    for W, b in zip(parts[:-2:2], parts[1:-2:2], strict=True):
        x = tanh(x @ W + b)
    outputs = x @ parts[-2] + parts[-1]
    if loss == SOFTMAX:
        return -(targets * log_softmax(outputs, -1)).sum() / len(x)
    return ((outputs - targets) ** 2).sum() / (2 * len(x))


def jax_products(problem, theta, direction, loss):
    """jvp of grad, and the function of `jax.linearize`, which keeps the forward pass as we do."""
    gradient = jax.grad(functools.partial(peer_loss, jnp.tanh, jax.nn.log_softmax, loss))
    parts, change = layers(problem, theta, jnp.asarray), layers(problem, direction, jnp.asarray)
    data = samples_of(problem, jnp.asarray)
    jvp = jax.jit(lambda parts, change, *data: jax.jvp(lambda p: gradient(p, *data), [parts], [change])[1])
    linear = jax.jit(lambda parts, *data: jax.linearize(lambda p: gradient(p, *data), parts)[1])(parts, *data)
    apply = jax.jit(lambda linear, change: linear(change))
    return (
        lambda: jax.block_until_ready(jvp(parts, change, *data)),
        lambda: jax.block_until_ready(apply(linear, change)),
    )


def torch_product(problem, theta, direction, loss):
    """Double backpropagation through a graph that is built once."""
    parts = [part.requires_grad_() for part in layers(problem, theta, torch.tensor)]
    value = peer_loss(torch.tanh, torch.log_softmax, loss, parts, *samples_of(problem, torch.tensor))
    gradient = torch.autograd.grad(value, parts, create_graph=True)
    change = layers(problem, direction, torch.tensor)
    return lambda: torch.autograd.grad(gradient, parts, change, retain_graph=True)


def agree(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-10 * np.abs(ours).max())


def beside(seconds, ours):
    return f"{duration(seconds)} ({seconds / ours:.1f}x)"


def product_row(sizes, samples, loss):
    problem, theta, direction = build(sizes, samples, loss)
    os.environ.pop("SYMPLATEAU_COMPILE_AFTER", None)
    first, _ = once(lambda: problem.hessian_operator(theta) @ direction)
    os.environ["SYMPLATEAU_COMPILE_AFTER"] = "0"  # later products are timed in compiled code
    operator = problem.hessian_operator(theta)
    _, ours, product = measure(lambda: operator @ direction, SECONDS)
    peers = [*jax_products(problem, theta, direction, loss), torch_product(problem, theta, direction, loss)]
    timings = [measure(peer, SECONDS) for peer in peers]
    for _, _, parts in timings:
        agree(product, flat([np.asarray(part) for part in parts]))
    plain = problem.hessian_operator(theta, compiled=False)
    row(
        *("-".join(map(str, sizes)), f"{problem.size:,}", f"{samples:,}", duration(ours)),
        *(beside(later, ours) for _, later, _ in timings),
        duration(measure(lambda: plain @ direction, SECONDS)[1]),
        f"{duration(first)} / {duration(timings[0][0])}",
    )


def dense_row(sizes, samples, loss):
    problem, theta, _ = build(sizes, samples, loss)
    first, ours, hessian = measure(lambda: problem.hessian(theta), SECONDS)

    def value(theta, *data):
        parts = [part for matrix in problem.network.unpack(theta) for part in (matrix[:, 1:].T, matrix[:, 0])]
        return peer_loss(jnp.tanh, jax.nn.log_softmax, loss, parts, *data)

    peer, arguments = jax.jit(jax.hessian(value)), (jnp.asarray(theta), *samples_of(problem, jnp.asarray))
    peer_first, theirs, result = measure(lambda: peer(*arguments).block_until_ready(), SECONDS)
    agree(hessian, result)
    row(
        *("-".join(map(str, sizes)), problem.size, f"{samples:,}", duration(ours), beside(theirs, ours)),
        f"{duration(first)} / {duration(peer_first)}",
    )


def main():
    shape, first = ("Network", "Parameters", "Samples"), "First call, ours / JAX"
    header(*shape, "Product", "JAX jvp of grad", "jax.linearize", "PyTorch", "Ours in NumPy", first)
    for case in PRODUCTS:
        product_row(*case)
    header(*shape, "Dense Hessian", "jax.hessian", first)
    for case in DENSE:
        dense_row(*case)


if __name__ == "__main__":
    main()
