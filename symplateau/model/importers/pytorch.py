"""Import any PyTorch module with its loss, and write a θ back."""

from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError, require
from symplateau.model.protocols import Objective
from symplateau.validation import Array


def from_torch(
    module: Any, X: Any, y: Any = None, loss: Any = "mse", *, weight_decay: float = 0.0, optimizer: Any = None
) -> tuple[Objective, Array]:
    """The objective `loss(module(X), y)` with its weight decay, and the module's weights as θ.

    The module is evaluated as after `module.eval()`. It keeps its weights, buffers and mode.

    Parameters
    ----------
    module : torch.nn.Module
    X : array_like, tuple, dict or DataLoader
        The inputs. A tuple holds several arguments of the module, and a dict holds them by name. The last
        entry of each of a loader's batches is its targets.
    y : array_like, optional
        The targets; none with a DataLoader.
    loss : callable or str
        A criterion of torch.nn, any function of the outputs and the targets, "mse" or "cross_entropy". A
        plain perceptron also takes the losses of a `Problem`, with a `Problem`'s scaling.
    weight_decay : float
        One for all weights and biases.
    optimizer : torch.optim.Optimizer, optional
        It gives each parameter's weight decay and says which ones learn. `diagnose` runs a copy of it.

    Returns
    -------
    objective : Objective
        A `Problem` for a plain perceptron on the CPU, if that has the same loss and gradient. Anything
        else runs on autograd, in the module's precision and on its device.
    theta : ndarray
        In float64. It holds NaN where the module does.
    """
    require("torch", "torch")
    from symplateau.model.importers.autograd.importing import imported

    penalty = validation.real(weight_decay, "weight_decay")
    if penalty < 0:
        raise InputError(f"`weight_decay` must be non-negative, not {penalty}.")
    if optimizer is not None and penalty:
        raise InputError("Give `weight_decay` or `optimizer`, not both.")
    return imported(module, X, y, loss, penalty, optimizer)


def to_torch(module: Any, theta: Any) -> Any:
    """Write θ into the parameters of a module, in place and in their own precision.

    Parameters
    ----------
    module : torch.nn.Module
    theta : array_like
        Laid out as `from_torch` returns it.

    Returns
    -------
    torch.nn.Module
        The same module.
    """
    torch = require("torch", "torch")
    from symplateau.model.importers.autograd.layout import Layout

    layout = Layout(module)
    theta = validation.vector(theta, layout.size, "theta")
    for name, parameter in layout.parameters.items():
        if np.abs(layout.slots[name].view(theta)).max() > torch.finfo(parameter.dtype).max:
            raise InputError(f"`theta` is too large for the module's {parameter.dtype}.")
    with torch.no_grad():
        for name, values in layout.tensors(theta).items():
            layout.parameters[name].copy_(values)
    return module
