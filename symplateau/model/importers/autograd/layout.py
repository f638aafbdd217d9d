"""Where θ holds each parameter of a module."""

import itertools
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch

from symplateau.errors import InputError
from symplateau.validation import Array


class Slot(NamedTuple):
    """A parameter as a strided view of θ."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    def view(self, vector: Array) -> Array:
        if vector.flags.c_contiguous:  # ten times as quick
            step = vector.itemsize
            return np.ndarray(
                self.shape, vector.dtype, vector, self.offset * step, [n * step for n in self.strides]
            )
        strides = [stride * vector.strides[0] for stride in self.strides]
        return np.lib.stride_tricks.as_strided(vector[self.offset :], self.shape, strides)

    def indices(self) -> Array:
        axes = np.indices(self.shape, sparse=True)
        return np.asarray(self.offset + sum(map(np.multiply, axes, self.strides)))


class Layout:
    """The parameters of `module` by name, and a slot for each. Those that share storage share a slot.

    The layout depends on the module alone, as `to_torch` knows nothing else. A chain of `Linear` layers is
    laid out as a `Network`; any other module as by `torch.nn.utils.parameters_to_vector`.
    """

    def __init__(self, module: Any) -> None:
        if not isinstance(module, torch.nn.Module):
            raise InputError(f"`module` must be a torch.nn.Module, not a {type(module).__name__}.")
        self.parameters = dict(module.named_parameters())
        if any(map(torch.nn.parameter.is_lazy, self.parameters.values())):
            raise InputError("`module` has lazy layers with no weights yet; call it once first.")
        self.parameters = {name: tensor for name, tensor in self.parameters.items() if tensor.numel()}
        if not self.parameters:
            raise InputError("`module` has no parameters.")
        for name, tensor in self.parameters.items():
            if tensor.is_meta or tensor.is_sparse or not tensor.is_floating_point():
                raise InputError(f"`{name}` is complex, quantized, sparse or on the meta device.")
        self.owners = _owners(self.parameters)
        self.slots: dict[str, Slot] = {}
        self.size = 0
        linears = self._chain(module)
        for weight, bias in linears:
            rows, columns = self.parameters[weight].shape
            width = columns + (bias is not None)
            self.slots[weight] = Slot((rows, columns), (width, 1), self.size + width - columns)
            if bias is not None:
                self.slots[bias] = Slot((rows,), (width,), self.size)
            self.size += rows * width
        for name, tensor in () if linears else self.parameters.items():
            shape, owner = tuple(tensor.shape), self.owners[name]
            if owner == name:
                strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
                self.slots[name], self.size = Slot(shape, strides, self.size), self.size + tensor.numel()
            else:
                self.slots[name] = Slot(shape, tuple(tensor.stride()), self.slots[owner].offset)
        self.linears = linears

    def _chain(self, module: Any) -> list[tuple[str, str | None]]:
        """The names of each layer's weight and bias, if the parameters are those of a perceptron."""
        layers = [layer for layer in module.modules() if isinstance(layer, torch.nn.Linear)]
        names = {id(tensor): name for name, tensor in self.parameters.items()}
        owned = [dict(layer.named_parameters(recurse=False)) for layer in layers]
        tensors = [tensor for parts in owned for tensor in parts.values()]
        if (
            sorted(map(id, tensors)) == sorted(names)
            and len(set(self.owners.values())) == len(names)
            and all(parts.keys() - {"bias"} == {"weight"} for parts in owned)
            and all(a.weight.shape[0] == b.weight.shape[1] for a, b in itertools.pairwise(layers))
        ):
            return [(names[id(parts["weight"])], names.get(id(parts.get("bias")))) for parts in owned]
        return []

    def read(self, tensors: dict[str, torch.Tensor] | None = None) -> Array:
        """These tensors as θ; by default the module's own."""
        theta = torch.empty(self.size, dtype=torch.float64)
        for name, tensor in (tensors or self.parameters).items():
            theta.as_strided(*self.slots[name]).copy_(tensor.detach())
        return theta.numpy()

    def tensors(self, theta: Array, names: Iterable[str] | None = None) -> dict[str, torch.Tensor]:
        """New tensors with the values of θ, each with its parameter's precision and device."""
        vector = torch.from_numpy(theta if theta.flags.carray else theta.copy())
        return {
            name: torch.empty_like(self.parameters[name]).copy_(vector.as_strided(*self.slots[name]))
            for name in (self.parameters if names is None else names)
        }

    def add(self, total: Array, names: Iterable[str], parts: Iterable[Any]) -> Array:
        """Add each named tensor to its place in `total`, as the chain rule does for shared storage."""
        for name, part in zip(names, parts, strict=True):
            if part is not None:
                if part.is_sparse or part.dtype == torch.bfloat16:  # NumPy has neither
                    part = part.to_dense().double()
                place = self.slots[name].view(total)
                place += part.numpy(force=True)
        return total


def _owners(parameters: dict[str, Any]) -> dict[str, str]:
    """For each parameter, the first one that has the same memory."""
    first: dict[tuple[str, int, int], str] = {}
    owners = {}
    for name, tensor in parameters.items():
        extent = 1 + sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
        span = str(tensor.device), tensor.data_ptr(), tensor.data_ptr() + extent * tensor.element_size()
        owners[name] = first.setdefault(span, name)
        if owners[name] != name and not parameters[owners[name]].is_contiguous():
            raise InputError(f"`{name}` shares the memory of `{owners[name]}`, which must be contiguous.")
    for a, b in itertools.pairwise(sorted(first)):
        if a[0] == b[0] and b[1] < a[2]:
            raise InputError(
                f"`{first[a]}` and `{first[b]}` share a part of their memory; clone one of them."
            )
    return owners
