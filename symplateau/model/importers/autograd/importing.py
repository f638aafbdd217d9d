"""Build the objective of a module, and check it against the module itself."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np
import torch

from symplateau.errors import InputError, NonFiniteError
from symplateau.model.importers.autograd import batches as data
from symplateau.model.importers.autograd.batches import Batch
from symplateau.model.importers.autograd.criteria import Criterion
from symplateau.model.importers.autograd.layers import unit_layers
from symplateau.model.importers.autograd.model import FAILURES, Model, failure
from symplateau.model.importers.autograd.objective import TorchObjective, derivative
from symplateau.model.importers.autograd.optimizer import Group, TorchOptimizer, groups_of
from symplateau.model.importers.autograd.perceptron import as_problem
from symplateau.model.importers.autograd.trace import Trace
from symplateau.model.importers.autograd.training import TorchTraining
from symplateau.model.protocols import Objective
from symplateau.validation import Array

_FEW = 4  # samples that are traced, to learn the model's structure
_BATCH_BYTES = {"cpu": 2**25}  # of a batch's activations; more makes it no faster
_ACCELERATOR_BYTES = 2**30  # an accelerator needs large batches to keep busy
_PER_WEIGHT = 8  # bytes at least, as every batch also adds up a whole gradient
_ADDITIVE = 100  # roundings by which a loss may change when its batches are split
_LEARNED = 0.95  # of a constant's loss: a model that does better has seen which target goes with which input


def imported(
    module: Any, X: Any, y: Any, loss: Any, weight_decay: float, optimizer: Any
) -> tuple[Objective, Array]:
    """See `from_torch`."""
    model, own_loss = Model(module), None
    if (isinstance(loss, str) and loss not in ("mse", "cross_entropy")) or type(loss).__module__.startswith(
        "symp"
    ):
        own_loss, loss = loss, _placeholder  # a name or an expression that only a Problem understands
    criterion, given = Criterion.of(loss), data.read(X, y, model.dtype)
    is_loader = data.is_loader(X)
    if y is None and not is_loader and (criterion.name or own_loss is not None):
        raise InputError("`y` is missing. It may be left out if `X` is a DataLoader.")
    theta = model.layout.read()
    objective = TorchObjective(model, criterion, given, theta)
    trace = _first_trace(objective)
    objective.sample_bytes = max(1.0, trace.memory() / objective.few.size)
    objective.sample_work = trace.work() / objective.few.size
    objective.is_smooth, objective.unit_layers = all(call.is_smooth for call in trace.calls), unit_layers
    batch_size = given[0].size if is_loader else None
    _choose_batches(objective, batch_size)
    if _was_squeezed(objective, trace):
        objective.criterion = dataclasses.replace(criterion, broadcasts=False)
        objective.batches, trace = data.like(given, objective.batches[0]), _first_trace(objective)
        _choose_batches(objective, batch_size)
    _warn_of_broadcasting(objective, trace)

    # A step on the sum over one batch sees the whole weight decay, but only its share of the loss.
    share = batch_size / objective.count if objective.total and batch_size else 1.0
    learning = [name for name, tensor in model.layout.parameters.items() if tensor.requires_grad]
    groups = (
        [Group(learning, {}, weight_decay, False)]
        if optimizer is None
        else groups_of(optimizer, model.layout)
    )
    _set_learning(objective, groups, share)
    _check(objective, finite=bool(np.isfinite(theta).all()))
    copied = None if optimizer is None else TorchOptimizer.of(optimizer, model.layout, batch_size, share)
    may_move = model.device.type == "cpu" or own_loss is not None  # a Problem computes on the CPU
    if may_move and (problem := as_problem(objective, trace, copied, own_loss)) is not None:
        if own_loss is None and objective.has_dropout:  # a Problem has no dropout
            vars(problem)["training"].original = TorchTraining(objective, trace, copied)
        return problem, theta
    if own_loss is not None:
        raise InputError(
            f"The loss {own_loss!r} needs a plain perceptron that ends in a Linear layer. For any other "
            'module give a criterion of torch.nn, a function of its outputs, "mse" or "cross_entropy".'
        )
    objective.training = TorchTraining(objective, trace, copied)
    return objective, theta


def _placeholder(outputs: Any, targets: Any) -> Any:
    return torch.nn.functional.mse_loss(outputs, torch.zeros_like(outputs))


def _first_trace(objective: TorchObjective) -> Trace:
    """The trace of a few samples. Whole numbers are tokens if the model takes them, and else real inputs."""
    given, first, failures = objective.batches, objective.batches[0], list[Exception]()
    forms = [first.inputs]
    if torch.is_tensor(first.inputs):
        real = first.inputs.to(objective.model.dtype)
        forms += [real, real[:, None]] if real.ndim == 1 else [real]
        if objective.criterion.name and torch.is_tensor(first.targets) and first.size == 1 < len(real):
            rows = len(real), len(torch.atleast_1d(first.targets))
            failures.append(InputError(f"`X` has {rows[0]} rows, but `y` has {rows[1]}."))
    for inputs in forms:
        objective.batches = data.like(given, Batch(inputs, None))
        # A model may need all of its samples at once, as one of a graph does.
        for batch in (objective.batches[0].rows(slice(_FEW)), objective.batches[0]):
            try:
                objective.few = batch
                return objective.outline()
            except FAILURES as error:
                failures.append(error)
    raise failure(failures[0]) from failures[0]


def _choose_batches(objective: TorchObjective, loader_size: int | None) -> None:
    """Batches of bounded memory if the loss is a mean or a sum over samples, and otherwise the user's."""
    given, theta = objective.batches, objective.nearby(objective.start)
    budget = _BATCH_BYTES.get(objective.model.device.type, _ACCELERATOR_BYTES)
    budget = max(budget, _PER_WEIGHT * objective.size)
    size = max(int(budget / objective.sample_bytes), loader_size or 0, 2)
    regular = data.rebatched(given, size)
    split = [part for batch in regular for part in data.rebatched([batch], max(1, batch.size * 2 // 3))]

    def totals(batches: list[Batch]) -> list[float]:
        trial = objective.with_batches(batches)
        losses = np.array(
            list(trial.each_batch(trial.leaves(theta), lambda b, _: trial.batch_loss(b).item()))
        )
        return np.array(
            [losses @ trial.weights[trial.weights != 0], losses.sum(), np.abs(losses).max()]
        ).tolist()

    objective.total = 0
    objective.batches, objective.batch_size = given, max(batch.size for batch in given)
    try:
        (mean, total, largest), (split_mean, split_total, _) = totals(regular), totals(split)
    except FAILURES:
        objective.batches = [batch._replace(divisible=False) for batch in given]
        return
    tolerance = min(_ADDITIVE * objective.eps, math.sqrt(objective.eps)) * largest
    if abs(mean - split_mean) <= tolerance or abs(total - split_total) <= tolerance * len(regular):
        objective.batches, objective.batch_size, objective.is_additive = regular, size, True
        objective.total = 0 if abs(mean - split_mean) <= tolerance else sum(batch.size for batch in regular)


def _was_squeezed(objective: TorchObjective, trace: Trace) -> bool:
    """Whether the criterion would broadcast, though the model cannot have been trained that way."""
    first = objective.batches[0]
    output: Any = getattr(trace.output, "result", None)
    if not (objective.criterion.broadcasts and torch.is_tensor(output) and torch.is_tensor(first.targets)):
        return False
    if {output.shape[1:], first.targets.shape[1:]} != {(), (1,)}:
        return False
    paired = dataclasses.replace(objective.criterion, broadcasts=False)

    def losses(batch: Batch, weight: float) -> Array:
        outputs, targets = objective.model.forward(batch.inputs), batch.targets.double()
        constants = [
            torch.full_like(outputs, float(c)) for c in (outputs.mean(), targets.mean(), targets.median())
        ]
        return weight * np.array([paired(values, batch.targets).item() for values in (outputs, *constants)])

    own, *constants = np.sum(list(objective.each_batch(objective.leaves(objective.start), losses)), axis=0)
    if squeezed := bool(own < min(constants) - (1 - _LEARNED) * abs(min(constants))):
        warnings.warn(
            "The outputs and the targets differ in shape, and this loss would compare each output with every "
            "target. The model has learned more than such a loss can teach, so they are paired. To say which "
            "you mean, pass the loss as your training loop has it: lambda out, y: loss(out.squeeze(), y).",
            stacklevel=4,
        )
    return squeezed


def _warn_of_broadcasting(objective: TorchObjective, trace: Trace) -> None:
    """Of a model that has not learned, only the user knows whether the loop reshapes its outputs."""
    outputs: Any = getattr(trace.output, "result", None)
    targets = objective.few.targets
    if not (objective.criterion.broadcasts and torch.is_tensor(outputs) and torch.is_tensor(targets)):
        return
    if outputs.numel() == targets.numel() < torch.broadcast_tensors(outputs, targets)[0].numel():
        warnings.warn(
            f"A sample's output has the shape {tuple(outputs.shape[1:])} and its target "
            f"{tuple(targets.shape[1:])}, so this loss compares each output with every target, here as in "
            "PyTorch. If your training loop pairs them, pass the loss as the loop has it: "
            "lambda out, y: loss(out.squeeze(), y).",
            stacklevel=4,
        )


def _set_learning(objective: TorchObjective, groups: list[Group], share: float) -> None:
    layout = objective.layout
    decays = {name: group.penalty / share for group in groups for name in group.names}
    if not decays:
        raise InputError("All of the module's parameters are frozen: none has `requires_grad`.")
    for name, owner in layout.owners.items():
        if (name in decays) != (owner in decays):
            raise InputError(f"`{name}` shares the memory of `{owner}`, but only one of them learns.")
    objective.learning = [name for name in layout.parameters if name in decays]
    objective.sign = -1.0 if groups[0].maximizes else 1.0
    objective.frozen = np.ones(layout.size, bool)
    for name in decays:
        layout.slots[name].view(objective.frozen)[...] = False
    if any(decays.values()):
        # An optimizer leaves alone a tensor that the loss never reads.
        read = {source.name for trace in objective.traces(objective.start) for source in trace.readers}
        names = list(read & {*decays})
        parts = (torch.tensor(decays[name], dtype=torch.float64) for name in names)
        objective.penalty = layout.add(np.zeros(layout.size), names, parts)


def _check(objective: TorchObjective, finite: bool) -> None:
    """Compare the functional call with the module's own loss and gradient, on the first batch."""
    layout = objective.layout
    first = objective.with_batches([objective.batches[np.flatnonzero(objective.weights)[0]]])
    first.penalty = np.broadcast_to(0.0, first.size)
    try:
        if len(objective.batches) > 1:
            objective.loss(objective.start)
        loss, gradient = first.loss_and_gradient(objective.start)
    except NonFiniteError:
        return  # the loss is not finite, which is for `diagnose` to explain
    if not finite:
        return
    own_tensors = {name: layout.parameters[name] for name in objective.learning}

    def own_evaluation(batch: Batch, weight: float) -> tuple[float, Array]:
        own = weight * first.batch_loss(batch)
        parts = derivative([own], [*own_tensors.values()], [torch.ones_like(own)])
        return own.item(), layout.add(np.zeros(layout.size), own_tensors, parts)

    own_loss, own_gradient = next(first.each_batch(None, own_evaluation))
    tolerance = math.sqrt(objective.eps)
    if abs(loss - own_loss) > tolerance * abs(own_loss):
        raise InputError(
            f"The module's loss is {own_loss:.6g} when it is called directly, but {loss:.6g} as a function "
            "of its parameters. It must keep no state between calls, and draw random numbers only from torch."
        )
    allowed = tolerance * np.abs(own_gradient).max()
    for name in own_tensors:
        ours, theirs = (layout.slots[name].view(vector) for vector in (gradient, own_gradient))
        if np.abs(ours - theirs).max() > allowed:
            raise InputError(
                f"The gradient of `{name}` is not that of the loss as a function of the module's "
                "parameters. Remove any hook on the tensor, and let the model and the loss read it from the "
                "module, not from a variable of their own."
            )
