"""The loss that a user gives, as a function of a batch's outputs and targets."""

import functools
from dataclasses import dataclass
from typing import Any

import torch

from symplateau.errors import InputError

# The functions of torch.nn.functional that are recognized, with their classes and our names for them.
KNOWN = {
    "mse_loss": ("MSELoss", "squared"),
    "l1_loss": ("L1Loss", "absolute"),
    "huber_loss": ("HuberLoss", "huber"),
    "smooth_l1_loss": ("SmoothL1Loss", "huber"),
    "poisson_nll_loss": ("PoissonNLLLoss", "poisson"),
    "cross_entropy": ("CrossEntropyLoss", "softmax_cross_entropy"),
    "nll_loss": ("NLLLoss", "negative_log_likelihood"),
    "binary_cross_entropy": ("BCELoss", "binary_cross_entropy_of_probabilities"),
    "binary_cross_entropy_with_logits": ("BCEWithLogitsLoss", "binary_cross_entropy"),
}
_OF_CLASSES = "cross_entropy", "nll_loss"
REGRESSIONS = "mse_loss", "l1_loss", "huber_loss", "smooth_l1_loss"


@dataclass(frozen=True)
class Criterion:
    """`function(outputs, targets)`. For one of PyTorch's own, `name` is its key in KNOWN.

    Targets are then brought to the type that it needs, and to the outputs' shape unless it `broadcasts`.
    """

    function: Any
    name: str | None
    broadcasts: bool

    @staticmethod
    def of(loss: Any) -> "Criterion":
        if isinstance(loss, str):
            name = {"mse": "mse_loss"}.get(loss, loss)
            return Criterion(getattr(torch.nn.functional, name), name, False)
        if isinstance(loss, type) and issubclass(loss, torch.nn.Module):
            loss = loss()
        plain = loss.func if isinstance(loss, functools.partial) else loss
        for name, (kind, _) in KNOWN.items():
            if type(loss) is getattr(torch.nn, kind) or plain is getattr(torch.nn.functional, name):
                return Criterion(loss, name, name in (*REGRESSIONS, "poisson_nll_loss"))
        if not callable(loss):
            raise InputError(f"`loss` must be a function of the outputs and the targets, not {loss!r}.")
        return Criterion(loss, None, False)

    def __call__(self, outputs: Any, targets: Any) -> torch.Tensor:
        loss = self.function(outputs, self.fitted(outputs, targets))
        if not torch.is_tensor(loss) or loss.numel() != 1:
            found = f"shape {tuple(loss.shape)}" if torch.is_tensor(loss) else f"a {type(loss).__name__}"
            raise InputError(f'`loss` must return a tensor of one number, not {found}; is reduction="none"?')
        return loss.reshape(())

    def fitted(self, outputs: Any, targets: Any) -> Any:
        if self.name is None or not (torch.is_tensor(outputs) and torch.is_tensor(targets)):
            return targets
        if self.name in _OF_CLASSES and outputs.ndim > 1 and targets.shape != outputs.shape:
            if targets.is_floating_point() and (targets != targets.round()).any():
                raise InputError("Class numbers in `y` must be integers.")
            return targets.long().reshape(-1, *outputs.shape[2:])
        if targets.numel() == outputs.numel() and not self.broadcasts:
            targets = targets.reshape(outputs.shape)
        return targets.to(outputs.dtype) if self.name != "nll_loss" else targets

    def mass(self, targets: Any, samples: int) -> float:
        """What a batch's mean is divided by, up to a factor that all batches share."""
        if self.name not in _OF_CLASSES or (
            targets.is_floating_point() and targets.shape[1:] not in ((), (1,))
        ):
            return samples
        options = getattr(self.function, "keywords", None) or {
            key: getattr(self.function, key)
            for key in ("weight", "ignore_index")
            if hasattr(self.function, key)
        }
        kept, weight = targets[targets != options.get("ignore_index", -100)].long(), options.get("weight")
        return len(kept) if weight is None else float(weight[kept.to(weight.device)].sum())
