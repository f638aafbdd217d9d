"""Recognize a plain perceptron in a trace, and make it a `Problem` if that equals the model."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from symplateau import validation
from symplateau.errors import InputError, SymplateauError
from symplateau.model.data import Data
from symplateau.model.importers.autograd import batches as data
from symplateau.model.importers.autograd.activations import activation_of, final_activation
from symplateau.model.importers.autograd.objective import TorchObjective
from symplateau.model.importers.autograd.trace import RESHAPES, Call, Trace
from symplateau.model.importers.kinks import squared_after
from symplateau.model.network import Network
from symplateau.model.problem import Problem
from symplateau.model.training import Optimizer, ProblemTraining
from symplateau.validation import Array

# A criterion and the activation before it, with the loss of what enters that activation.
_ON_LOGITS = {
    ("mse_loss", None): "squared",
    ("binary_cross_entropy_with_logits", None): "binary_cross_entropy",
    ("binary_cross_entropy", "sigmoid"): "binary_cross_entropy",
    ("cross_entropy", None): "softmax_cross_entropy",
    ("nll_loss", "log_softmax"): "softmax_cross_entropy",
    ("poisson_nll_loss", None): "poisson",
}


@dataclass(frozen=True)
class Encoding:
    """Turns a criterion's targets into `Data`. If there are classes, `by_class` has their weights."""

    by_class: Array | None = None
    ignored: int = -100
    smoothing: float = 0.0

    def __call__(self, X: Any, y: Any) -> Data:
        return self.encoded(data.read(X, y, torch.float64))[0]

    def encoded(self, batches: list[data.Batch]) -> tuple[Data, float]:
        """The data, and the sum of their weights over what PyTorch's mean divides by, for each output."""
        inputs, targets = data.joined([b.inputs for b in batches]), data.joined([b.targets for b in batches])
        if inputs is None or targets is None:
            raise InputError("The inputs and the targets of a perceptron must each be one array.")
        inputs, targets = inputs.reshape(len(inputs), -1), targets.reshape(len(targets), -1)
        if self.by_class is None:
            return Data(inputs, targets), 1.0
        classes, kept, divisor = len(self.by_class), np.ones((len(targets), 1), bool), float(len(targets))
        if targets.shape[1] == 1:
            kept = targets != self.ignored
            if not np.isin(targets[kept], np.arange(classes)).all():
                raise InputError(f"Class numbers in `y` must be integers from 0 to {classes - 1}.")
            targets = (targets == np.arange(classes)) & kept
            divisor = float((targets @ self.by_class).sum())
        masses = ((1 - self.smoothing) * targets + self.smoothing / classes) * self.by_class * kept
        weights = masses.sum(axis=1)
        masses[weights == 0] = 1
        return Data(inputs, masses / masses.sum(axis=1, keepdims=True), weights), weights.sum() / divisor


def network_of(objective: TorchObjective, trace: Trace) -> tuple[Network, list[Call]] | None:
    """The network that the calls up to the loss are, and the calls after its last layer."""
    layout, calls = objective.layout, [*trace.loss.lineage()] if trace.loss else []
    calls = [call for call in reversed(calls) if not (call.name in RESHAPES or call.does_nothing)]
    if not layout.linears or not calls or calls.pop(0).name != "input":
        return None
    activations: list[Any] = []
    for weight, bias in layout.linears:
        if weight != layout.linears[0][0]:
            activations.append(
                "identity" if not calls or calls[0].name == "linear" else activation_of(calls.pop(0))
            )
        call = calls.pop(0) if calls else Call("")
        used = trace.parameter(call.argument(1, "weight")), trace.parameter(call.argument(2, "bias"))
        if call.name != "linear" or used != (weight, bias) or None in activations:
            return None
    shapes = [layout.slots[weight].shape for weight, _ in layout.linears]
    biases = [bias is not None for _, bias in layout.linears]
    return Network([shapes[0][1], *(rows for rows, _ in shapes)], activations, biases), calls


def as_problem(
    objective: TorchObjective, trace: Trace, optimizer: Optimizer | None, loss: Any = None
) -> Problem | None:
    """The objective as a `Problem`, with one of that class's own losses if given; None if it is none."""
    found = network_of(objective, trace)
    if found is None or len(found[1]) not in (1, 2) or objective.sign < 0:
        return None
    network, (*links, criterion) = found
    link, name = None, _ON_LOGITS.get((criterion.name, links[0].name if links else None))
    if links and criterion.name == "mse_loss" and loss is None:
        link = activation_of(links[0])
    if (name is None and link is None) or any(
        len(call.parents) > 1 and call.parents[1].on_weights for call in found[1]
    ):
        return None
    encoding, scale = Encoding(), (2 if criterion.name == "mse_loss" else 1) / network.sizes[-1]
    if name == "softmax_cross_entropy":
        weight, options = criterion.kwargs.get("weight"), criterion.kwargs
        by_class = np.ones(network.sizes[-1]) if weight is None else weight.detach().cpu().double().numpy()
        encoding, scale = Encoding(by_class, options["ignore_index"], options.get("label_smoothing", 0.0)), 1
    held: dict[str, Any] = {"penalty": objective.penalty, "frozen": objective.frozen}
    try:
        samples, share = encoding.encoded(objective.batches)
        scale *= share
        if criterion.kwargs.get("reduction") == "sum":
            scale *= _divisor(objective, encoding, network)
        if loss is None:
            problem = Problem(
                network, samples, name if link is None else squared_after(link), scale=scale, **held
            )
    except SymplateauError:
        return None
    if loss is not None:
        problem = Problem(network, samples, loss, **held)
    elif not _agree(problem, objective):
        return None
    final = final_activation(links[0]) if link is not None else None
    vars(problem)["training"] = ProblemTraining(problem, optimizer, final, link, encoding)
    return problem


def _divisor(objective: TorchObjective, encoding: Encoding, network: Network) -> float:
    """What PyTorch's mean over all the samples would divide by."""
    if encoding.by_class is None:
        return objective.count * network.sizes[-1]
    return sum(objective.criterion.mass(batch.targets, batch.size) for batch in objective.batches)


def _agree(problem: Problem, objective: TorchObjective) -> bool:
    """Whether the loss and the gradient are equal to half the model's digits, at its weights and nearby."""
    tolerance = math.sqrt(objective.eps)
    for theta in (objective.start, objective.nearby(objective.start)):
        try:
            (loss, gradient), (own_loss, own) = (
                each.loss_and_gradient(theta) for each in (problem, objective)
            )
            if (abs(gradient - own) > tolerance * problem.gradient_scale(theta)).any():
                return False
            excess = abs(loss - own_loss) - tolerance * abs(loss)  # near an exact fit, rounding explains it
            if excess > 0 and excess > problem.rounding(theta).loss * objective.eps / validation.EPS:
                return False
        except SymplateauError:
            return False
    return True
