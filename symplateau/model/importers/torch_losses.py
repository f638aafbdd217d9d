"""PyTorch's criteria, as the data, loss and scale of a Problem."""

from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.model import Activation, Data
from symplateau.model.importers.torch_layers import Layers, activation, kind
from symplateau.validation import Array

_CLASSES = {
    "mse": "MSELoss",
    "mse_loss": "MSELoss",
    "cross_entropy": "CrossEntropyLoss",
    "nll_loss": "NLLLoss",
    "binary_cross_entropy": "BCELoss",
    "binary_cross_entropy_with_logits": "BCEWithLogitsLoss",
    "poisson_nll_loss": "PoissonNLLLoss",
}
# Each criterion, with the layer that must end the network, and the loss of what enters that layer.
_ON_LOGITS = {
    "BCEWithLogitsLoss": (None, "binary_cross_entropy"),
    "BCELoss": ("Sigmoid", "binary_cross_entropy"),
    "CrossEntropyLoss": (None, "softmax_cross_entropy"),
    "NLLLoss": ("LogSoftmax", "softmax_cross_entropy"),
    "PoissonNLLLoss": (None, "poisson"),
}


def as_array(value: Any) -> Any:
    """A tensor on any device, or each in a list, as an array; anything else as it is."""
    if isinstance(value, list | tuple) and value and hasattr(value[0], "detach"):
        return list(map(as_array, value))
    if not hasattr(value, "detach"):
        return value
    if value.is_meta or value.is_complex():
        raise InputError("A tensor must hold real numbers, but this one is complex or on the meta device.")
    return value.detach().to_dense().cpu().double().numpy()


def objective(layers: Layers, loss: Any, inputs: Array, y: Any) -> tuple[Data, Any, float]:
    """The data, the loss and the scale with which a Problem equals `loss(module(inputs), y)`."""
    criterion, targets = _criterion(loss), validation.table(as_array(y), "y")
    if criterion is None:
        if layers.link is not None:
            raise InputError(f"With the final layer {layers.link!r}, `loss` must be a criterion of torch.nn.")
        return Data(inputs, targets), loss, 1.0

    name, outputs = kind(criterion), layers.network.sizes[-1]
    _check_options(criterion)
    own = _squared(layers.link) if name == "MSELoss" else _on_logits(name, layers.link)
    if own == "softmax_cross_entropy":
        targets, weights, count = _classes(criterion, targets, outputs)
        data, total = Data(inputs, targets, weights), weights.sum()
    else:
        data, total, count = Data(inputs, targets), len(inputs), len(inputs) * outputs
    scale = total / (count if criterion.reduction == "mean" else 1)
    return data, own, 2 * scale if name == "MSELoss" else scale


def _criterion(loss: Any) -> Any:
    """The instance of torch.nn that `loss` stands for, or None for one of a Problem's own losses."""
    import torch

    if isinstance(loss, type) and issubclass(loss, torch.nn.Module):
        loss = loss()
    if isinstance(loss, torch.nn.Module):
        return loss
    if isinstance(loss, str):
        return getattr(torch.nn, _CLASSES[loss])() if loss in ("mse", "cross_entropy") else None
    for function, name in _CLASSES.items():
        if loss is getattr(torch.nn.functional, function, ...):
            return getattr(torch.nn, name)()
    if callable(loss) and hasattr(loss, "__name__"):
        raise _unsupported(loss.__name__)
    return None


def _unsupported(name: str) -> InputError:
    return InputError(
        f"The loss {name} is not supported. Use one of MSELoss, {', '.join(_ON_LOGITS)}, or write it "
        "as a sympy.Lambda((output, target), ...)."
    )


def _check_options(criterion: Any) -> None:
    name = kind(criterion)
    if name != "MSELoss" and name not in _ON_LOGITS:
        raise _unsupported(name)
    unsupported = {
        'reduction="none"': criterion.reduction == "none",
        "weight": name.startswith("BCE") and criterion.weight is not None,
        "pos_weight": getattr(criterion, "pos_weight", None) is not None,
        "log_input=False": not getattr(criterion, "log_input", True),
        "full=True": getattr(criterion, "full", False),
    }
    for option, is_set in unsupported.items():
        if is_set:
            raise InputError(f"The option {option} of {name} is not supported.")


def _squared(link: Any) -> Any:
    """A Network ends linearly, so a final activation becomes part of the loss."""
    if link is None:
        return "squared"
    import sympy as sp

    output, target = Activation.of(activation(link)).expression, sp.Symbol("target", real=True)
    return sp.Lambda((*output.free_symbols, target), (output - target) ** 2 / 2)


def _on_logits(name: str, link: Any) -> str:
    expected, own = _ON_LOGITS[name]
    if (None if link is None else kind(link)) != expected or getattr(link, "dim", 1) not in (1, -1, None):
        found = "a Linear layer" if link is None else repr(link)
        raise InputError(f"{name} needs a network that ends in {expected or 'Linear'}, not in {found}.")
    return own


def _classes(criterion: Any, targets: Array, classes: int) -> tuple[Array, Array, float]:
    """Rows of probabilities, the samples' weights, and what PyTorch's mean divides by."""
    by_class = np.ones(classes) if criterion.weight is None else as_array(criterion.weight)
    by_class = validation.vector(by_class, classes, "the criterion's weight")
    kept, count = np.ones((len(targets), 1), bool), float(len(targets))
    if targets.shape[1] == 1:
        kept = targets != criterion.ignore_index
        if not np.isin(targets[kept], np.arange(classes)).all():
            raise InputError(f"Class numbers in `y` must be integers from 0 to {classes - 1}.")
        targets = (targets == np.arange(classes)) & kept
        count = float((targets @ by_class).sum())
    elif targets.shape[1] != classes:
        raise InputError(f"`y` has {targets.shape[1]} columns, but the network has {classes} outputs.")
    smoothing = getattr(criterion, "label_smoothing", 0.0)
    masses = ((1 - smoothing) * targets + smoothing / classes) * by_class * kept
    weights = masses.sum(axis=1)
    masses[weights == 0] = 1
    return masses / masses.sum(axis=1, keepdims=True), weights, count
