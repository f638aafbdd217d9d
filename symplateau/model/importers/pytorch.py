"""PyTorch's Sequential of Linear layers and activations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.model import Problem
from symplateau.model.importers.torch_layers import Layers
from symplateau.model.importers.torch_losses import as_array, objective
from symplateau.validation import Array

_DECOUPLED = ("AdamW", "Adafactor", "Muon")


def from_torch(
    module: Any, X: Any, y: Any, loss: Any = "mse", *, weight_decay: float = 0.0, optimizer: Any = None
) -> tuple[Problem, Array]:
    """The objective `loss(module(X), y)` with its weight decay, and the module's weights as θ.

    `loss` is a criterion of torch.nn, its function in torch.nn.functional, "mse" or "cross_entropy"; or
    any loss of a Problem, with a Problem's scaling. Give one `weight_decay` for all weights and biases,
    or the `optimizer` to read each parameter's from.
    """
    layers = Layers.of(module)
    if len({parameter.requires_grad for parameter in module.parameters()}) > 1:
        raise InputError("Some of the module's parameters are frozen, and a Problem trains all of them.")
    inputs = validation.real_array(as_array(X), "X")
    flattens = layers.flattens and inputs.ndim > 2
    inputs = validation.table(inputs.reshape(len(inputs), -1) if flattens else inputs, "X")
    data, own_loss, scale = objective(layers, loss, inputs, y)
    penalty = validation.real(weight_decay, "weight_decay")
    if penalty < 0:
        raise InputError(f"`weight_decay` must be non-negative, not {penalty}.")
    if optimizer is not None and penalty:
        raise InputError("Give `weight_decay` or `optimizer`, not both.")
    penalties = penalty if optimizer is None else _decays(layers, optimizer)
    theta = validation.real_array(_gathered(layers, as_array), "the module's weights")
    return Problem(layers.network, data, own_loss, scale=scale, penalty=penalties), theta


def to_torch(module: Any, theta: Any) -> Any:
    """Write θ into the parameters of `module`, in place, and return it."""
    layers = Layers.of(module)
    matrices = layers.network.unpack(validation.vector(theta, layers.network.size, "theta"))
    import torch

    for linear, matrix in zip(layers.linears, matrices, strict=True):
        if np.abs(matrix).max() > torch.finfo(linear.weight.dtype).max:
            raise InputError(f"`theta` is too large for the module's {linear.weight.dtype}.")
    with torch.no_grad():
        for linear, matrix in zip(layers.linears, matrices, strict=True):
            linear.weight.copy_(torch.from_numpy(matrix[:, -linear.in_features :].copy()))
            if linear.bias is not None:
                linear.bias.copy_(torch.from_numpy(matrix[:, 0].copy()))
    return module


def _gathered(layers: Layers, read: Callable[[Any], Array]) -> Array:
    """`read(parameter)` for each parameter, laid out as θ."""
    return layers.network.pack(
        [
            np.column_stack([read(part) for part in (linear.bias, linear.weight) if part is not None])
            for linear in layers.linears
        ]
    )


def _decays(layers: Layers, optimizer: Any) -> Array:
    if not hasattr(optimizer, "param_groups"):
        raise InputError(f"`optimizer` must be one of torch.optim, not a {type(optimizer).__name__}.")
    decays: dict[int, float] = {}
    for group in optimizer.param_groups:
        decay = float(group.get("weight_decay", 0))
        decoupled = group.get("decoupled_weight_decay") or type(optimizer).__name__ in _DECOUPLED
        if decay and decoupled:
            raise InputError(
                f"{type(optimizer).__name__} decays the weights apart from the gradient, so it descends no "
                "objective. Leave `optimizer` out to diagnose the loss alone."
            )
        decays |= dict.fromkeys(map(id, group["params"]), decay)
    if any(id(parameter) not in decays for linear in layers.linears for parameter in linear.parameters()):
        raise InputError("`optimizer` does not train all of the module's parameters.")
    return _gathered(layers, lambda parameter: np.full(tuple(parameter.shape), decays[id(parameter)]))
