"""Models of other libraries, each in its own precision."""

import numpy as np

import symplateau as spl
from calls import Job, Peer, with_limit, with_peer
from calls.problems import FEW_UNITS, UNITS, regression


@with_limit("from_sklearn, to_sklearn", "a copy of the data and the weights", *UNITS)
def sklearn(units):
    from sklearn.neural_network import MLPRegressor

    x, y = regression(2_000, 12)
    model = MLPRegressor(hidden_layer_sizes=(units,), random_state=0).partial_fit(x, y)
    return Job(
        lambda: spl.to_sklearn(model, spl.from_sklearn(model, x, y)[1]),
        lambda _: Peer(lambda: [array.copy() for array in (x, y, *model.coefs_, *model.coefs_)]),
    )


def torch_model(units, normalized):
    """A model, its data, and its flat gradient. Layer normalization keeps it from becoming a `Problem`."""
    import torch
    from torch import nn

    torch.manual_seed(0)
    x, y = (torch.tensor(array, dtype=torch.float32).reshape(2_000, -1) for array in regression(2_000, 12))
    last = [nn.Linear(units, 24), nn.LayerNorm(24), nn.GELU(), nn.Linear(24, 1)]
    model = nn.Sequential(nn.Linear(12, units), nn.Tanh(), *(last if normalized else [nn.Linear(units, 1)]))

    def gradient(create_graph=False):
        loss = nn.functional.mse_loss(model(x), y)
        parts = torch.autograd.grad(loss, list(model.parameters()), create_graph=create_graph)
        return nn.utils.parameters_to_vector(parts)

    return (model, x, y), gradient


def round_trip(name, normalized):
    @with_limit(name, "one pass of autograd, to check the import", *UNITS)
    def prepare(units):
        given, gradient = torch_model(units, normalized)
        return Job(lambda: spl.to_torch(given[0], spl.from_torch(*given)[1]), lambda _: Peer(gradient))


round_trip("from_torch, to_torch, a perceptron", normalized=False)
round_trip("from_torch, to_torch, on autograd", normalized=True)


@with_peer("from_torch on autograd, gradient", "PyTorch", *UNITS)
def torch_gradient(units):
    given, gradient = torch_model(units, normalized=True)
    objective, theta = spl.from_torch(*given)
    return Job(lambda: objective.gradient(theta), lambda _: Peer(lambda: gradient().numpy(), 1e-4))


@with_peer("from_torch on autograd, a Hessian product", "PyTorch, with the gradient's graph kept", *UNITS)
def torch_product(units):
    import torch

    given, gradient = torch_model(units, normalized=True)
    objective, theta = spl.from_torch(*given)
    operator = objective.hessian_operator(theta)

    def peer(_):
        kept, parameters, vector = gradient(True), list(given[0].parameters()), torch.tensor(theta).float()

        def product():
            parts = torch.autograd.grad(kept, parameters, vector, retain_graph=True)
            return torch.cat([part.reshape(-1) for part in parts]).numpy()

        return Peer(product, 1e-4)

    return Job(lambda: operator @ theta, peer)


@with_limit("diagnose, a PyTorch model", "the passes that it reports, in PyTorch", *FEW_UNITS)
def torch_diagnosis(units):
    given, gradient = torch_model(units, normalized=True)
    return Job(
        spl.diagnose, lambda report: Peer(gradient, repeats=report.cost), lambda: spl.from_torch(*given)
    )


@with_peer("from_jax, gradient", "Jitted JAX", *UNITS)
def jax_gradient(units):
    import jax
    from jax.flatten_util import ravel_pytree

    jax.config.update("jax_enable_x64", True)
    (x, y), rng = regression(2_000, 12), np.random.default_rng(0)
    parameters = {"v": rng.normal(size=units) / units, "w": rng.normal(size=(12, units)) / 3}

    def loss(p):
        return ((jax.nn.elu(x @ p["w"]) @ p["v"] - y) ** 2).mean()

    objective, theta = spl.from_jax(loss, parameters)

    def peer(_):
        unravel = ravel_pytree(parameters)[1]
        gradient = jax.jit(jax.grad(lambda flat: loss(unravel(flat))))
        return Peer(lambda: np.asarray(gradient(theta)))

    return Job(lambda: objective.gradient(theta), peer)
