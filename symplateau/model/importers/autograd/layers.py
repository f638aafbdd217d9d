"""A layer of units or channels in a PyTorch model. A convolution has a sample at each position."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from symplateau import kernels
from symplateau.errors import AssumptionError
from symplateau.estimate import Estimate, random_signs
from symplateau.model.importers.autograd.activations import activation_of
from symplateau.model.importers.autograd.batches import Batch
from symplateau.model.importers.autograd.objective import TorchObjective
from symplateau.model.importers.autograd.structure import Structure, find_layers
from symplateau.model.importers.autograd.trace import Call, Trace
from symplateau.model.protocols import ROUNDINGS, Moments, UnitLayer, UnitSamples
from symplateau.validation import Array

_BLOCK_ENTRIES = 2**22  # of a block's inputs and outputs, in float64


def unit_layers(objective: TorchObjective) -> list[UnitLayer]:
    trace = objective.outline()
    return [TorchLayer(objective, name, found, trace) for name, found in find_layers(trace)[0].items()]


def _precise(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().double()


def _normalized(call: Call, values: torch.Tensor, units: Any) -> tuple[torch.Tensor, torch.Tensor]:
    """A batch normalization of `values`, whose channels are these `units`, and its slopes."""
    names = "running_mean", "running_var", "weight", "bias"
    mean, variance, weight, bias = (call.argument(i, name) for i, name in enumerate(names, start=1))
    slope = (1 if weight is None else _precise(weight)) / (
        _precise(variance) + call.argument(7, "eps")
    ).sqrt()
    shift = (0 if bias is None else _precise(bias)) - slope * _precise(mean)
    slope, shift = (part[units].reshape(-1, *[1] * (values.ndim - 2)) for part in (slope, shift))
    return slope * values + shift, slope


@dataclass(frozen=True)
class Signals:
    """Stands for the matrix (m, samples) of a layer with pooling or a kernel, which is too large to form.

    `signals @ outputs.T` is the gradient in the outgoing weights of units with these outputs.
    """

    structure: Structure
    shape: tuple[int, ...]  # of the images and their positions
    back: torch.Tensor  # the gradient in the reader's result

    def channels(self, rows: Array) -> torch.Tensor:
        return torch.tensor(np.ascontiguousarray(rows)).reshape(len(rows), *self.shape).transpose(0, 1)

    def effect(self, values: torch.Tensor, outgoing: torch.Tensor, units: Any) -> torch.Tensor:
        """The first-order change of the loss if the reader took the channels `values` with `outgoing`."""
        reader = self.structure.reader
        for call in self.structure.after:
            values = _normalized(call, values, units)[0] if call.name == "batch_norm" else call.replay(values)
        weight = outgoing.reshape(len(outgoing), len(reader.args[1]), -1).transpose(0, 1)
        if reader.name == "linear":
            return (values.flatten(1) @ weight.flatten(1).T * self.back).sum()
        weight = weight.reshape(*weight.shape[:2], *reader.args[1].shape[2:])
        return (_convolved(reader, values, weight) * self.back).sum()

    def zeros(self, channels: int) -> torch.Tensor:
        width = self.structure.reader.args[1].numel() // len(self.structure.source.args[1])
        return torch.zeros(channels, width, dtype=torch.float64, requires_grad=True)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def __matmul__(self, outputs: Array) -> Array:
        rows = np.atleast_2d(outputs.T)
        outgoing = self.zeros(len(rows))
        units = slice(None) if len(rows) == len(self.structure.source.args[1]) else [0]
        (gradient,) = torch.autograd.grad(self.effect(self.channels(rows), outgoing, units), outgoing)
        return gradient.numpy().T.reshape(-1, *outputs.shape[1:])

    @torch.inference_mode(False)
    @torch.enable_grad()
    def derivatives(self, unit: int, outputs: Array, outgoing: Array, changes: Array) -> tuple[Array, Array]:
        """The gradient in a unit's outputs; and how each of `changes` (p, samples) to them changes that in
        its outgoing weights."""
        values = self.channels(outputs[None]).requires_grad_()
        (back,) = torch.autograd.grad(self.effect(values, torch.tensor(outgoing[None]), [unit]), values)
        copies, weights = values.detach().repeat_interleave(len(changes), 1), self.zeros(len(changes))
        effect = self.effect(copies.requires_grad_(), weights, [unit])
        (slopes,) = torch.autograd.grad(effect, copies, create_graph=True)
        (mixed,) = torch.autograd.grad(slopes, weights, self.channels(changes))
        return back.numpy().ravel(), mixed.numpy().T


def _convolved(call: Call, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    options = {key: value for key, value in call.kwargs.items() if key != "bias"}
    return call.function(x, weight, None, *call.args[3:], **options)


def _patches(source: Call, x: torch.Tensor) -> torch.Tensor:
    """What each weight of a unit multiplies, as (samples, weights) or (images, weights, positions...)."""
    if source.name == "linear":
        return x
    kernel = source.args[1].shape[2:]
    picks = torch.eye(math.prod(kernel), dtype=x.dtype).reshape(-1, 1, *kernel)
    patches = _convolved(source, x.reshape(-1, 1, *x.shape[2:]), picks)
    return patches.reshape(len(x), -1, *patches.shape[2:])


def _rows(tensor: torch.Tensor) -> Array:
    return tensor.transpose(0, 1).flatten(1).numpy()


class TorchLayer(UnitLayer):
    """The units of the module `name`. See `UnitLayer`.

    With batch normalization they are not `interchangeable`: each has statistics of its own, so copying a
    unit's weights does not copy its function. The jet is then that of the normalized activation.
    """

    def __init__(self, objective: TorchObjective, name: str, found: Structure, trace: Trace) -> None:
        def indices(call: Call) -> tuple[Array, Array | None]:
            weight, bias = (trace.parameter(call.argument(i, key)) for i, key in ((1, "weight"), (2, "bias")))
            slots = objective.layout.slots
            return slots[weight or ""].indices(), None if bias is None else slots[bias].indices()

        (weight, bias), (reading, following) = indices(found.source), indices(found.reader)
        activation, units = activation_of(found.activation), len(weight)
        assert activation is not None
        self.objective, self.name, self.activation, self.has_bias = (
            objective,
            name,
            activation,
            bias is not None,
        )
        self.incoming = np.column_stack([*([] if bias is None else [bias]), weight.reshape(units, -1)])
        self.outgoing = reading.reshape(len(reading), units, -1).swapaxes(0, 1).reshape(units, -1)
        self.interchangeable = all(call.name != "batch_norm" for call in (*found.before, *found.after))
        # A bias stands in for a constant unit only if every output reads it once, and never reads padding.
        read_once = found.reader.name == "linear" and self.outgoing.shape[1] == len(reading)
        self.following_bias = following if read_once and not found.after else None
        self._reader_weight = trace.parameter(found.reader.args[1]) or ""

    def _passes(self, theta: Array) -> Iterator[tuple[Structure, torch.Tensor, float]]:
        """For each batch the calls, the gradient in the reader's result, and its share of the samples."""
        objective = self.objective
        tensors = objective.leaves(theta, [self._reader_weight])
        count = sum(batch.size for batch, w in zip(objective.batches, objective.weights, strict=True) if w)

        def backward(batch: Batch, weight: float) -> tuple[Structure, torch.Tensor, float]:
            trace, _, loss = objective.traced(tensors, batch)
            if (found := find_layers(trace)[0].get(self.name)) is None:
                raise AssumptionError(
                    f"The model does not use the layer {self.name} in the same way on every batch."
                )
            (back,) = torch.autograd.grad(weight * loss, [found.reader.edge])
            return found, back, batch.size / count

        return objective.each_batch(tensors, backward)

    def samples(self, theta: Array, order: int) -> Iterator[UnitSamples]:
        weights = theta[self.incoming]
        for found, back, share in self._passes(theta):
            x, positions = found.source.args[0], found.source.result.numel() // len(weights)
            if found.source.name == "linear":
                x, back = x.reshape(positions, -1), back.reshape(positions, -1)
            length = max(1, _BLOCK_ENTRIES * len(x) // (positions * sum(weights.shape)))
            for part, part_back in zip(x.split(length), back.split(length), strict=True):
                yield self._block(
                    found, weights, _precise(part), _precise(part_back), share / positions, order
                )

    def _block(
        self, found: Structure, weights: Array, x: Any, back: Any, share: float, order: int
    ) -> UnitSamples:
        patches = _patches(found.source, x)
        inputs = _rows(patches)
        inputs = np.vstack([np.ones(inputs.shape[1]), inputs]) if self.has_bias else inputs
        sums, slopes = torch.from_numpy(weights @ inputs).T, torch.ones(1)
        for call in found.before:
            sums, slope = _normalized(call, sums, slice(None))
            slopes = slopes * slope
        jet = self.activation.jet(_rows(sums), order)
        if found.before:
            jet = tuple(part * slopes.numpy()[:, None] ** k for k, part in enumerate(jet))
        shape, rounding = (len(patches), *patches.shape[2:]), ROUNDINGS * self.objective.eps * back.abs()
        signals: Any = [
            Signals(found, shape, b) if found.after or shape[1:] else _rows(b) for b in (back, rounding)
        ]
        return UnitSamples(inputs, jet, np.full(inputs.shape[1], share), *signals)

    def moments(self, theta: Array, unit: int) -> Moments:
        """H and M. Their rounding includes what a change in the last digits of θ does to them."""
        noise = self.objective.eps * random_signs(len(theta))
        (H, M, H_error, M_error), (other_H, other_M, _, _) = (
            self._sums(t, unit) for t in (theta, theta * (1 + noise))
        )
        H_error, M_error = (
            ROUNDINGS * _evened(a - b) + e for a, b, e in ((H, other_H, H_error), (M, other_M, M_error))
        )
        return Moments(
            Estimate((H + H.T) / 2, H_error) if self.activation.smooth else None, Estimate(M, M_error)
        )

    def _sums(self, theta: Array, unit: int) -> list[Array]:
        """H and M, and the rounding of their sums."""
        smooth, v = self.activation.smooth, theta[self.outgoing[unit]]
        totals = [np.zeros((1, 1))] * 4
        for block in self.samples(theta, 2 if smooth else 1):
            x, ones = block.inputs, np.ones(len(block.weights))
            value, slope, second = (*(part[unit] for part in block.jet), 0 * ones)[:3]
            for index, (signals, size) in enumerate(
                ((block.signals, np.positive), (block.signal_rounding, np.abs))
            ):
                if isinstance(signals, Signals):
                    back, M = signals.derivatives(unit, value, size(v), size(slope * x))
                else:
                    back, M = size(v) @ signals, kernels.moment_M(ones, size(x.T), signals, size(slope))
                H = kernels.moment_H(ones, size(x.T), 1.0, size(back), size(second))
                totals[2 * index], totals[2 * index + 1] = (
                    totals[2 * index] + H,
                    totals[2 * index + 1] + size(M),
                )
        return totals


def _evened(change: Array) -> Array:
    """A size for each entry from those of its row and its column, as one random entry may well be 0."""
    squares = change**2
    return np.sqrt(np.outer(squares.mean(axis=1), squares.mean(axis=0)) / (squares.mean() or 1.0))
