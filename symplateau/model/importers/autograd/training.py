"""The training of a PyTorch model: its outputs, its loss on them, and what its activations do."""

import copy
import functools
import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch

from symplateau import validation
from symplateau.model.importers.autograd import batches as data
from symplateau.model.importers.autograd.activations import final_activation, function_name
from symplateau.model.importers.autograd.batches import Batch
from symplateau.model.importers.autograd.criteria import KNOWN
from symplateau.model.importers.autograd.model import FAILURES, TRAINING, Mode, left_domain
from symplateau.model.importers.autograd.objective import TorchObjective, derivative
from symplateau.model.importers.autograd.structure import find_layers
from symplateau.model.importers.autograd.trace import CONVOLUTIONS, RESHAPES, Call, Trace
from symplateau.model.training import Activity, Optimizer, Outputs, Training
from symplateau.validation import Array

_MAX_ENTRIES = 10**8  # of the inputs or outputs as one array: 800 MB


class TorchTraining(Training):
    """See `Training`. `trace` is that of a few samples."""

    objective: TorchObjective

    def __init__(self, objective: TorchObjective, trace: Trace, optimizer: Optimizer | None) -> None:
        self.objective, self.optimizer, self.count = objective, optimizer, objective.count
        self.final = None if trace.final is None else final_activation(trace.final)
        hidden = [function_name(call) for call in trace.hidden() if not call.is_linear]
        self.nonlinearities = tuple(dict.fromkeys(hidden))
        self.unexamined = find_layers(trace)[1]
        # The name holds only if the criterion gets the outputs as they are.
        calls = trace.loss.lineage() if trace.loss else ()
        own = [
            c
            for c in calls
            if c in trace.calls[trace.model_calls :] and not (c.name in RESHAPES or c.does_nothing)
        ]
        known = len(own) == 1 and own[0].name in KNOWN and objective.sign > 0
        self.loss_name = KNOWN[own[0].name][1] if known else None

    def _with(self, batches: list[Batch]) -> "TorchTraining":
        other = copy.copy(self)
        other.objective = self.objective.with_batches(batches)
        other.objective.training, other.count = other, other.objective.count
        for cached in ("inputs", "targets"):
            vars(other).pop(cached, None)
        return other

    def as_trained(self) -> "TorchTraining":
        other = self._with(self.objective.batches)
        other.objective.mode = Mode(batch_norm=True)
        return other

    @property
    def has_dropout(self) -> bool:
        return self.objective.has_dropout

    def with_dropout(self, draws: int, seed: int) -> "TorchTraining":
        objective = self.objective
        batches = objective.batches * draws
        other = self._with(
            data.rebatched(batches, objective.batch_size) if objective.is_additive else batches
        )
        other.objective.mode, other.objective.seed = TRAINING, seed
        return other

    def subset(self, rows: Array) -> "TorchTraining":
        return self._with(
            data.rebatched(data.selected(self.objective.batches, rows), self.objective.batch_size)
        )

    def on(self, X: Any, y: Any = None) -> "TorchTraining":
        objective = self.objective
        batches = data.like(data.read(X, y, objective.model.dtype), objective.batches[0])
        if not objective.batches[0].divisible:
            batches = [batch._replace(divisible=False) for batch in batches]
        return self._with(data.rebatched(batches, objective.batch_size))

    def with_inputs(self, inputs: Array) -> "TorchTraining":
        batches = self.objective.batches
        parts = torch.tensor(validation.table(inputs, "inputs")).split([batch.size for batch in batches])
        return self._with(
            [
                b._replace(inputs=x.reshape(b.inputs.shape).to(b.inputs))
                for b, x in zip(batches, parts, strict=True)
            ]
        )

    @functools.cached_property
    def inputs(self) -> Array | None:
        parts = [batch.inputs for batch in self.objective.batches]
        whole = data.joined(parts) if sum(t.numel() for t in data.tensors_in(parts)) <= _MAX_ENTRIES else None
        usable = whole is not None and whole.dtype.kind == "f" and len(whole) == self.count
        return whole.reshape(self.count, -1) if whole is not None and usable else None

    @functools.cached_property
    def targets(self) -> Array | None:
        objective, first = self.objective, self.objective.batches[0]
        whole = data.joined([batch.targets for batch in objective.batches])
        if whole is None or objective.criterion.name is None:
            return whole
        few = objective.with_batches([objective.few])
        fitted = few.each_batch(
            few.leaves(objective.start),
            lambda batch, _: objective.criterion.fitted(few.model.forward(batch.inputs), batch.targets),
        )
        return whole.reshape(-1, *next(fitted, first.targets).shape[1:])

    def outputs(self, theta: Array) -> Outputs | None:
        values, sums = [], []
        for trace in self.objective.traces(theta):
            output: Any = trace.output and trace.output.result
            if not torch.is_tensor(output) or math.prod(output.shape[1:]) * self.count > _MAX_ENTRIES:
                return None
            values.append(output)
            sums.append(output if trace.final is None else trace.final.args[0].reshape(output.shape))
        whole, before = data.joined(values), data.joined(sums)
        if whole is None or before is None or (len(values) > 1 and len(whole) != self.count):
            return None
        return Outputs(whole, before)

    def loss_of(self, values: Array) -> tuple[float, Array]:
        objective, model = self.objective, self.objective.model
        leaf, total = torch.tensor(np.ascontiguousarray(values), dtype=model.dtype, device=model.device), 0.0
        sizes = [batch.size for batch in objective.batches]
        parts = leaf.split(sizes) if len(sizes) > 1 else [leaf]
        pieces = iter([part.requires_grad_() for part in map(torch.clone, parts)])
        slopes = []

        def evaluate(batch: Batch, weight: float) -> float:
            piece = next(pieces)
            loss = objective.criterion(piece.clone(), batch.targets) if weight else piece.sum()
            (slope,) = derivative([loss], [piece], [torch.full_like(loss, weight)])
            slopes.append(torch.zeros_like(piece) if slope is None else slope)
            return weight * loss.item()

        try:
            total = sum(objective.each_batch(None, evaluate, every=True))
        except FAILURES as error:
            if not left_domain(error):
                raise
            total = math.inf
        gradient = data.joined(slopes) if math.isfinite(total) else None
        return (math.inf, np.zeros(values.shape)) if gradient is None else (total, gradient)

    def broadcast(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """Measured: for random outputs, the loss's gradient stays the same when the targets are shuffled."""
        objective = self.objective.with_batches(self.objective.batches[:1])

        def measure(batch: Batch, weight: float) -> Any:
            outputs, targets = objective.model.forward(batch.inputs), batch.targets
            if not (torch.is_tensor(outputs) and torch.is_tensor(targets)) or outputs.shape == targets.shape:
                return None
            others = targets.roll(1, 0) if targets.ndim else targets
            probe = torch.rand_like(outputs).requires_grad_()
            losses = (
                objective.criterion(probe.clone(), t)
                for t in (targets, others, targets[:1].expand_as(targets))
            )
            first, shuffled, constant = (
                derivative([loss], [probe], [torch.ones_like(loss)])[0] for loss in losses
            )
            # The third shows that the targets matter at all.
            ignored = (
                first is not None
                and (first - shuffled).norm() < objective.eps**0.5 * (first - constant).norm()
            )
            return (tuple(outputs.shape), tuple(targets.shape)) if ignored else None

        return next(objective.each_batch(objective.leaves(objective.start), measure), None)

    def activity(self, theta: Array) -> list[Activity]:
        totals: dict[tuple[str, str], list[Any]] = defaultdict(list)
        for trace in self.objective.traces(theta):
            for name, (call, source) in trace.activations().items():
                totals[name, function_name(call)].append(_statistics(call, source))
        found = []
        for (name, function), parts in totals.items():
            if len({part.shape for part in parts}) == 1:
                count, size, slope, mean, variance = np.moveaxis(np.array(parts), 1, 0)
                shares = count / count.sum(axis=0)
                variance = variance + (mean - (shares * mean).sum(axis=0)) ** 2
                found.append(
                    Activity(
                        name, function, *(np.sqrt((shares * t).sum(axis=0)) for t in (size, slope, variance))
                    )
                )
        return found

    def initial(self, seed: int = 0) -> Array:
        objective = self.objective
        return np.where(objective.frozen, objective.start, objective.model.initial(objective.start, seed))


def _statistics(call: Call, source: Call | None) -> Array:
    """For each unit: the count, the mean squares of its sum and of φ', and the mean and variance of φ."""
    with torch.inference_mode(False), torch.enable_grad():
        sums = call.args[0].detach().clone().requires_grad_()
        values = call.replay(sums)
        (slopes,) = torch.autograd.grad(values.sum(), sums)
    axis = 1 if source is not None and source.name in CONVOLUTIONS and sums.ndim > 2 else -1
    a, slope, value = (
        torch.atleast_2d(t.detach()).movedim(axis, 0).flatten(1).double() for t in (sums, slopes, values)
    )
    rows = torch.full_like(a[:, 0], a.shape[1]), a.square().mean(1), slope.square().mean(1), value.mean(1)
    return torch.stack([*rows, value.var(1, correction=0)]).cpu().numpy()
