"""What an optimizer of torch.optim descends, and a copy of it."""

import copy
import inspect
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from symplateau.errors import InputError
from symplateau.model.importers.autograd.batches import mapped
from symplateau.model.importers.autograd.layout import Layout, Slot
from symplateau.model.training import Evaluate, Optimizer
from symplateau.validation import Array

_DECOUPLED = "AdamW", "Adafactor", "Muon"


@dataclass(frozen=True)
class Group:
    """A parameter group. `penalty` is its weight decay if that belongs to the objective."""

    names: list[str]
    options: dict[str, Any]
    penalty: float
    maximizes: bool


def groups_of(optimizer: Any, layout: Layout) -> list[Group]:
    """The groups that move some of the module's parameters."""
    if not isinstance(optimizer, torch.optim.Optimizer):
        raise InputError(f"`optimizer` must be one of torch.optim, not a {type(optimizer).__name__}.")
    names, groups = {id(p): name for name, p in layout.parameters.items() if p.requires_grad}, []
    for group in optimizer.param_groups:
        options = {key: value for key, value in group.items() if key not in ("params", "param_names")}
        # A schedule that is at 0 just now has not frozen its group.
        rate = options.get("lr")
        options["lr"] = math.nan if rate is None else float(rate) or float(options.get("initial_lr", 0))
        decoupled = options.get("decoupled_weight_decay") or type(optimizer).__name__ in _DECOUPLED
        penalty = 0.0 if decoupled else float(options.get("weight_decay", 0))
        # The copy gets the objective's gradient, which has the penalty and the sign in it already.
        cleared = ("maximize", "fused", "capturable", "foreach", *(["weight_decay"] * (not decoupled)))
        options |= {key: False for key in cleared if key in options}
        own = [names[id(p)] for p in group["params"] if id(p) in names]
        if own and options["lr"] != 0:
            groups.append(Group(own, copy.deepcopy(options), penalty, bool(group.get("maximize"))))
    if not groups:
        raise InputError("`optimizer` trains none of the module's parameters: it has others, or a rate of 0.")
    if len({group.maximizes for group in groups}) > 1:
        raise InputError("Some groups of `optimizer` maximize and others minimize, so it has no objective.")
    return groups


@dataclass(frozen=True, eq=False)
class TorchOptimizer(Optimizer):
    """A step sees `share` times the objective's gradient: under 1 if the loss sums over a batch."""

    kind: type
    groups: list[Group]
    slots: dict[str, tuple[Slot, torch.dtype]]
    states: dict[str, Any]
    share: float

    @staticmethod
    def of(optimizer: Any, layout: Layout, batch_size: int | None, share: float) -> "TorchOptimizer | None":
        """None if its class cannot be built from parameter groups, as a wrapper's cannot."""
        groups, kind = groups_of(optimizer, layout), type(optimizer)
        own = {n: layout.parameters[n] for group in groups for n in group.names if layout.owners[n] == n}
        slots = {name: (layout.slots[name], tensor.dtype) for name, tensor in own.items()}
        states = {name: _copied(optimizer.state.get(tensor, {})) for name, tensor in own.items()}
        rate = max(group.options["lr"] for group in groups)
        result = TorchOptimizer(kind.__name__, rate, batch_size, kind, groups, slots, states, share)
        try:
            result._built({name: torch.zeros([1] * t.ndim) for name, t in own.items()}, 1.0)
        except (TypeError, ValueError, AttributeError):
            return None
        return result

    def _built(self, tensors: dict[str, torch.Tensor], rate_factor: float) -> Any:
        groups = [
            group.options
            | {
                "lr": group.options["lr"] * rate_factor,
                "params": [tensors[n] for n in group.names if n in tensors],
            }
            for group in self.groups
        ]
        accepted = inspect.signature(self.kind).parameters
        return self.kind(
            groups, **{key: value for key, value in groups[0].items() if key in accepted and key != "params"}
        )

    def steps(
        self, theta: Array, batches: Iterator[Evaluate], rate_factor: float, resume: bool
    ) -> Iterator[Array]:
        point = np.array(theta, float)
        tensors = {
            name: torch.tensor(slot.view(point), dtype=dtype) for name, (slot, dtype) in self.slots.items()
        }
        optimizer = self._built(tensors, rate_factor)
        if resume:
            optimizer.state.update({tensors[name]: _copied(s) for name, s in self.states.items() if s})

        def current() -> Array:
            for name, (slot, _) in self.slots.items():
                slot.view(point)[...] = tensors[name].double().numpy()
            return point.copy()

        def closure() -> torch.Tensor:
            loss, gradient = evaluate(current())
            for name, (slot, dtype) in self.slots.items():
                tensors[name].grad = torch.tensor(self.share * slot.view(gradient), dtype=dtype)
            return torch.tensor(self.share * loss, dtype=torch.float64)

        while True:
            evaluate = next(batches)
            optimizer.step(closure)
            yield current()


def _copied(state: Any) -> Any:
    return mapped(lambda tensor: tensor.detach().to("cpu", copy=True), state)
