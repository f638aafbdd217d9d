"""The natural units of the linear and convolutional layers in a trace."""

import numpy as np

from symplateau.model.importers.autograd.criteria import REGRESSIONS
from symplateau.model.importers.autograd.layout import Layout
from symplateau.model.importers.autograd.trace import WEIGHTED, Trace
from symplateau.validation import Array


def in_layers(units: Array, layout: Layout, trace: Trace) -> Array:
    """`units`, in which each weight of such a layer gets the change that moves its sum by about 1."""
    weighted = [call for call in trace.calls if call.name in WEIGHTED and call.args]
    loss = next((c for c in trace.calls[trace.model_calls :] if c.name in REGRESSIONS), None)
    for call in weighted:
        weight, bias = (trace.parameter(call.argument(i, key)) for i, key in ((1, "weight"), (2, "bias")))
        reach = 1.0  # an output of a regression moves by the size of the targets
        if call is weighted[-1] and loss is not None and trace.final is None:
            reach = float(loss.argument(1, "target").double().square().mean().sqrt()) or 1.0
        if weight is not None and (part := layout.slots[weight].view(units)).ndim > 1:
            x = call.args[0].detach().movedim(-1 if call.name == "linear" else 1 - part.ndim, 0)
            sizes = x.reshape(len(x), -1).double().square().mean(1).sqrt().cpu().numpy()
            sizes = sizes if len(sizes) == part.shape[1] else sizes.mean(keepdims=True)  # in groups
            sizes = np.where((sizes > 0) & np.isfinite(sizes), sizes, 1.0)
            part[...] = reach / sizes.reshape(-1, *[1] * (part.ndim - 2))
        if bias is not None:
            layout.slots[bias].view(units)[...] = reach
    return units
