"""Find the layers of units in a trace: a weighted call, an activation, and the one that reads it."""

import math
from dataclasses import dataclass
from typing import Any

from symplateau.model.importers.autograd.activations import activation_of
from symplateau.model.importers.autograd.trace import (
    AVERAGES,
    HIDDEN,
    MAX_POOLS,
    RESHAPES,
    WEIGHTED,
    Call,
    Trace,
)

_INCREASING = {
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "selu",
    "tanh",
    "sigmoid",
    "softplus",
    "softsign",
    "hardtanh",
}


@dataclass(frozen=True)
class Structure:
    """The calls of one layer of units. Each of those in between treats every unit by itself."""

    source: Call
    before: list[Call]  # batch normalizations
    activation: Call
    after: list[Call]  # those, and poolings
    reader: Call


class _NoLayerError(Exception):
    """Says why an activation's units cannot be examined."""


def find_layers(trace: Trace) -> tuple[dict[str, Structure], tuple[str, ...]]:
    """The layers by name, and a line for each module with parameters that is part of none."""
    layers, reasons = {}, {}
    if {HIDDEN, "grad"} & {call.name for call in trace.calls}:
        return {}, ("the model: it runs compiled code or takes gradients, which hides what reads its units",)
    for name, (activation, source) in trace.activations().items():
        try:
            layers[name] = _structure(trace, source, activation)
        except _NoLayerError as error:
            reasons[name] = str(error)
    calls = [
        c for found in layers.values() for c in (found.source, *found.before, *found.after, found.reader)
    ]
    covered = {parent for call in calls for parent in call.parents}
    for name, source in trace.sources.items():
        if source not in covered and source in trace.readers:
            use = trace.readers[source][0].name
            reason = (
                "no activation follows it" if use in WEIGHTED else f"{use} has no units that can be split"
            )
            reasons.setdefault(name.rpartition(".")[0] or name, reason)
    return layers, tuple(f"{name}: {reason}" for name, reason in reasons.items())


def _structure(trace: Trace, source: Call | None, activation: Call) -> Structure:
    if source is None:
        raise _NoLayerError("no linear or convolutional layer comes before it")
    if activation_of(activation) is None:
        raise _NoLayerError(f"the activation {activation.name} is not a known one")
    path = [source]
    while path[-1] is source or path[-1].name not in WEIGHTED:
        readers = trace.readers.get(path[-1], [])
        if len(readers) != 1:
            raise _NoLayerError("its units are not read by exactly one layer")
        if readers[0].parent is not path[-1] or not (
            readers[0] is activation or _keeps_units(readers[0], source)
        ):
            raise _NoLayerError(f"{readers[0].name} comes between it and the next layer")
        path.append(readers[0])
    reader, steps = path[-1], [call for call in path[1:-1] if not call.does_nothing]
    _check_weights(trace, source)
    _check_weights(trace, reader)
    _check_shapes(source, steps, reader)
    steps = [call for call in steps if call.name not in RESHAPES]
    before, after = steps[: steps.index(activation)], steps[steps.index(activation) + 1 :]
    # A maximum commutes with an increasing function, so it may be taken afterwards.
    if before and before[-1].name in MAX_POOLS and activation.name in _INCREASING:
        after.insert(0, before.pop())
    for call in before:
        if call.name != "batch_norm":
            raise _NoLayerError(f"{call.name} comes between it and its activation")
    return Structure(source, before, activation, after, reader)


def _keeps_units(call: Call, source: Call) -> bool:
    if call.does_nothing or call.name in RESHAPES | WEIGHTED:
        return True
    if call.name == "batch_norm":
        return not call.argument(5, "training")
    spatial = call.args[0].ndim - 2
    if source.name == "linear" or spatial < 1:
        return False
    if call.name == "mean":
        axes = call.argument(1, "dim", call.kwargs.get("axis", 0))
        return all(axis % (spatial + 2) > 1 for axis in (axes if isinstance(axes, tuple | list) else [axes]))
    if call.name == "pad":
        return len(call.argument(1, "pad")) <= 2 * spatial
    return call.name in AVERAGES | MAX_POOLS


def _check_weights(trace: Trace, call: Call) -> None:
    for tensor in (call.argument(1, "weight"), call.argument(2, "bias")):
        name = trace.parameter(tensor)
        if tensor is not None and name is None:
            raise _NoLayerError("its weights or the next layer's are computed, as under pruning")
        if name is not None and len(trace.readers[trace.sources[name]]) > 1:
            raise _NoLayerError(f"{name} is used more than once")
    if call.argument(6, "groups", 1) != 1 or len(call.args) < 2 or call.args[1].ndim < 2:
        raise _NoLayerError("it or the next layer is a grouped convolution, or no ordinary layer")


def _check_shapes(source: Call, steps: list[Call], reader: Call) -> None:
    """Each call must find the units on the axis where it expects them."""
    weight, read = source.args[1], reader.args[0].shape
    shape: Any = source.result.shape
    if source.name == "linear":
        norms = [call.args[0].shape for call in steps if call.name == "batch_norm"]
        fits = reader.name == "linear" and read[-1] == len(weight) and all(s[1:] == shape[-1:] for s in norms)
    else:
        fits = len(shape) == weight.ndim
        for call in steps:
            if call.name not in RESHAPES:
                fits, shape = fits and call.args[0].shape == shape, call.result.shape
        fits = fits and read == ((shape[0], math.prod(shape[1:])) if reader.name == "linear" else shape)
    if not fits:
        raise _NoLayerError("a change of shape mixes its units with the samples")
