"""A model's data as a list of batches, from arrays, tensors or a DataLoader."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from symplateau import validation
from symplateau.errors import InputError, NonFiniteError
from symplateau.validation import Array

_MAX_BYTES = 2**33  # of a loader's data, which are read once so that every evaluation sees the same
_MAX_BATCHES = 10**6


def mapped(function: Callable[..., Any], value: Any, *others: Any) -> Any:
    """`value` with `function` applied to each tensor in its tuples, lists and mappings."""
    if isinstance(value, torch.Tensor):
        return function(value, *others)
    if isinstance(value, Mapping):
        return {key: mapped(function, value[key], *(other[key] for other in others)) for key in value}
    if isinstance(value, tuple | list):
        parts = [mapped(function, *entries) for entries in zip(value, *others, strict=True)]
        return getattr(type(value), "_make", type(value))(parts)
    return value


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    mapped(found.append, value)
    return found


class Batch(NamedTuple):
    """What the module is called with, and the loss's second argument."""

    inputs: Any
    targets: Any
    divisible: bool = True  # False if the model needs all of these samples at once

    @property
    def size(self) -> int:
        """The number of samples; 1 unless they run along the first axis of every tensor."""
        lengths = {tensor.shape[:1] for tensor in tensors_in(self)}
        return (
            math.prod(lengths.pop())
            if self.divisible and len(lengths) == 1 and _only_tensors(self[:2])
            else 1
        )

    def rows(self, rows: Any) -> "Batch":
        return self if self.size == 1 else mapped(lambda tensor: tensor[rows], self)


def _only_tensors(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_only_tensors, value.values()))
    return all(map(_only_tensors, value)) if isinstance(value, tuple | list) else torch.is_tensor(value)


def is_loader(X: Any) -> bool:
    """Whether `X` gives batches, as a list of pairs of tensors does too."""
    listed = (
        isinstance(X, list) and X and isinstance(X[0], tuple | list) and any(t.ndim for t in tensors_in(X[0]))
    )
    return bool(listed) or isinstance(X, torch.utils.data.DataLoader | Iterator)


def like(batches: list[Batch], model: Batch) -> list[Batch]:
    """The batches, with inputs of the type of `model`'s, and as a column if those are one."""
    if not (torch.is_tensor(model.inputs) and all(torch.is_tensor(batch.inputs) for batch in batches)):
        return batches
    column = model.inputs.ndim == 2 and batches[0].inputs.ndim == 1
    inputs = (batch.inputs[:, None] if column else batch.inputs for batch in batches)
    return [b._replace(inputs=x.to(model.inputs.dtype)) for b, x in zip(batches, inputs, strict=True)]


def read(X: Any, y: Any, dtype: torch.dtype) -> list[Batch]:
    """Copies of the data, with real numbers in the model's precision. Without targets, the inputs serve."""
    if isinstance(X, torch.utils.data.Dataset):
        raise InputError("`X` is a Dataset; wrap it in the DataLoader that you train with.")
    if not is_loader(X):
        validation.aligned(X=X, y=y)
        inputs = _converted(X, "X", dtype)
        return [Batch(inputs, inputs if y is None else _converted(y, "y", dtype))]
    if y is not None:
        raise InputError("`X` is a DataLoader, which brings its own targets. Pass the loss as `loss=...`.")
    # Shuffling draws from the loader's own generator, or else from the global one.
    generators = [getattr(owner, "generator", None) for owner in (X, getattr(X, "sampler", None))]
    states = [(g, g.get_state()) for g in (*generators, torch.default_generator) if g is not None]
    batches, size = [], 0
    try:
        for item in X:
            *inputs, targets = item if isinstance(item, tuple | list) else [item]
            inputs = inputs or [targets]
            parts = inputs[0] if len(inputs) == 1 else tuple(inputs), targets
            batches.append(Batch(*(mapped(lambda t: _converted(t, "X", dtype), part) for part in parts)))
            size += sum(tensor.nbytes for tensor in tensors_in(batches[-1]))
            validation.within_limit(len(batches), _MAX_BATCHES, "batches", "Pass a loader that ends.")
            validation.within_limit(size, _MAX_BYTES, "bytes of data", "Pass a loader of fewer samples.")
    finally:
        for generator, state in states:
            generator.set_state(state)
    if not batches:
        raise InputError("The DataLoader gives no batch.")
    return batches


def _converted(value: Any, name: str, dtype: torch.dtype) -> Any:
    if isinstance(value, Mapping):
        return {k: _converted(v, name, dtype) if np.iterable(v) else v for k, v in value.items()}
    if isinstance(value, tuple) and value and all(getattr(part, "ndim", 0) for part in value):
        return tuple(_converted(part, name, dtype) for part in value)
    if isinstance(value, list) and value and all(map(torch.is_tensor, value)):
        if len({part.shape for part in value}) > 1:
            raise InputError(f"The tensors in the list `{name}` differ in shape; pad them, or use a tuple.")
        value = torch.stack(value)
    if not torch.is_tensor(value):
        value = value.toarray() if hasattr(value, "toarray") else value
        numbers = validation.real_array(value, name)
        if numbers.ndim == 0:
            raise InputError(f"`{name}` must have one row for each sample, not be one number.")
        kind = {"i": torch.int64, "u": torch.int64, "b": torch.bool}.get(np.asarray(value).dtype.kind, dtype)
        return torch.tensor(np.ascontiguousarray(numbers), dtype=kind)
    if value.is_meta or value.is_complex() or not value.numel():
        raise InputError(f"`{name}` must hold real numbers, but is empty, complex or on the meta device.")
    if (value := value.detach().to_dense()).isnan().any():
        raise NonFiniteError(f"`{name}` holds NaN.")
    return value.to(dtype if value.is_floating_point() else value.dtype, copy=True)


def rebatched(batches: Sequence[Batch], size: int) -> list[Batch]:
    """The same samples in batches of up to `size`. Only batches of the same shapes are joined."""

    def form(batch: Batch) -> Any:
        joinable = (
            batch.divisible
            and _only_tensors(batch[:2])
            and {t.shape[:1] for t in tensors_in(batch)} == {(batch.size,)}
        )
        return mapped(lambda tensor: tensor.shape[1:], batch) if joinable else id(batch)

    result = []
    for _, alike in itertools.groupby(batches, form):
        whole, *others = alike
        if others:
            whole = mapped(lambda *parts: torch.cat(parts), whole, *others)
        result += [whole.rows(slice(start, start + size)) for start in range(0, whole.size, size)]
    return result


def selected(batches: Sequence[Batch], rows: Array) -> list[Batch]:
    """The samples with these indices, in their own order."""
    starts = np.cumsum([0, *(batch.size for batch in batches)])
    rows = np.sort(rows)
    owners = np.searchsorted(starts, rows, side="right") - 1
    return [batches[b].rows(torch.from_numpy(rows[owners == b] - starts[b])) for b in np.unique(owners)]


def joined(parts: Sequence[Any]) -> Array | None:
    """The batches of one tensor as an array; None if they are no tensors, or differ in shape."""
    if (
        not all(torch.is_tensor(part) and part.ndim for part in parts)
        or len({p.shape[1:] for p in parts}) > 1
    ):
        return None
    whole = torch.cat([part.detach().cpu() for part in parts])
    return (whole.double() if whole.is_floating_point() else whole).numpy()
