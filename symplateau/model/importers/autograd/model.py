"""Call any module with other parameters, and leave it as it was."""

import contextlib
import sys
import threading
import warnings
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from symplateau.errors import InputError, SymplateauError
from symplateau.model.importers.autograd.batches import Batch, mapped
from symplateau.model.importers.autograd.layout import Layout
from symplateau.validation import Array

T = TypeVar("T")
Tensors = dict[str, torch.Tensor]

_LOCK = threading.RLock()  # a call swaps the module's tensors, and the random state is global
FAILURES = RuntimeError, ValueError, TypeError, IndexError, AssertionError  # of a model on unfit data


def left_domain(error: Exception) -> bool:
    """Whether PyTorch raised where it might have given NaN, as BCELoss and the distributions do."""
    signs = "between 0 and 1", "satisfy the constraint"
    return isinstance(error, torch.linalg.LinAlgError) or any(sign in str(error) for sign in signs)


def failure(error: Exception) -> SymplateauError:
    return error if isinstance(error, SymplateauError) else InputError(f"`loss(module(X), y)` fails: {error}")


class Mode(NamedTuple):
    """The layers that work as in training."""

    batch_norm: bool = False
    others: bool = False


EVALUATION, TRAINING = Mode(), Mode(True, True)


class Model:
    """A module in evaluation mode, with its buffers as they were at the import."""

    def __init__(self, module: Any) -> None:
        self.module, self.layout = module, Layout(module)
        parameters = list(self.layout.parameters.values())
        self.device, self._on_cpu = parameters[0].device, parameters[0].is_cpu
        self.dtype = max((p.dtype for p in parameters), key=lambda dtype: torch.finfo(dtype).eps)
        names = {id(tensor): name for name, tensor in self.layout.parameters.items()}
        # A place is the name of a layer and of its attribute. A tied parameter has several.
        self._places: dict[tuple[str, str], str] = {}
        self._buffers: dict[tuple[str, str], torch.Tensor] = {}
        for prefix, part in module.named_modules():
            for key, tensor in part.named_parameters(recurse=False, remove_duplicate=False):
                if id(tensor) in names:
                    self._places[prefix, key] = names[id(tensor)]
            self._buffers |= {(prefix, k): b.detach().clone() for k, b in part.named_buffers(recurse=False)}
        if not all(parameter.isfinite().all() for parameter in parameters):
            # A run that overflowed took the running statistics with it, and fresh weights need some.
            for (_, key), buffer in self._buffers.items():
                if not buffer.isfinite().all() and key.endswith(("running_mean", "running_var")):
                    buffer.fill_(key.endswith("var"))

    def run(
        self, tensors: Tensors | None, function: Callable[[], T], seed: int = 0, mode: Mode = EVALUATION
    ) -> T:
        """`function()` from a fixed seed, while the module's parameters are `tensors`; with None, its own.

        A loss may read the parameters, and so may a backward pass, so the forward pass alone is not enough.
        The swap is that of `torch.func.functional_call`, which takes longer than a small model's pass.
        """
        # Leaving inference mode also turns gradients on.
        with _LOCK, torch.inference_mode(False), warnings.catch_warnings(), self._seeded(seed), _eager():
            warnings.filterwarnings("ignore", "Using a target size")  # the import says so, once
            parts = dict(self.module.named_modules())
            swaps = [(parts[at]._buffers, key, buffer.clone()) for (at, key), buffer in self._buffers.items()]
            if tensors:
                swaps += [(parts[at]._parameters, k, tensors[name]) for (at, k), name in self._places.items()]
            restore = _restorer(parts.values(), swaps)
            try:
                torch.default_generator.manual_seed(seed)
                # The fused transformer gives other outputs at padded positions, and only without a gradient.
                torch.backends.mha.set_fastpath_enabled(False)
                for table, key, tensor in swaps:
                    table[key] = tensor
                for part in parts.values():
                    _set_mode(part, mode.batch_norm if isinstance(part, _BatchNorm) else mode.others)
                return function()
            finally:
                try:
                    restore()
                except KeyboardInterrupt:
                    restore()
                    raise

    def _seeded(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        """An accelerator with this seed, for the duration."""
        if self._on_cpu:
            return contextlib.nullcontext()
        stack, device = contextlib.ExitStack(), self.device
        stack.enter_context(torch.random.fork_rng([device], device_type=device.type))
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)
        if any(isinstance(part, torch.nn.RNNBase) for part in self.module.modules()):
            stack.enter_context(torch.backends.cudnn.flags(enabled=False))  # it has no second derivative
        return stack

    def is_random(self, batch_loss: Callable[[Batch], Any], batch: Batch) -> bool:
        """Whether the module draws random numbers in training, as dropout does."""

        def next_draws() -> list[float]:
            return [torch.rand((), device=device).item() for device in ("cpu", self.device)]

        def draws_after_a_pass() -> list[float]:
            batch_loss(self.on_device(batch))
            return next_draws()

        # Tensors of their own, as a module in training may change its weights in place.
        tensors = {name: tensor.detach().clone() for name, tensor in self.layout.parameters.items()}
        try:
            return self.run(tensors, draws_after_a_pass, mode=Mode(others=True)) != self.run(None, next_draws)
        except FAILURES:  # in training it has other arguments or outputs
            return False

    def initial(self, theta: Array, seed: int) -> Array:
        """θ with its weights drawn again, by their modules' own rule where there is one."""
        tensors = self.layout.tensors(np.nan_to_num(theta, posinf=0, neginf=0))

        @torch.no_grad()
        def reset() -> None:
            for part in self.module.modules():
                own = [*part.parameters(recurse=False)]
                rule = getattr(part, "reset_parameters", None) or getattr(part, "_reset_parameters", None)
                if own and rule is not None:
                    rule()
                    continue
                for matrix in (tensor for tensor in own if tensor.ndim > 1 and tensor.numel()):
                    matrix.normal_(0, matrix[0].numel() ** -0.5)

        self.run(tensors, reset, seed)
        return self.layout.read(tensors)

    def on_device(self, batch: Batch) -> Batch:
        """A copy, as a module or a loss may work in place."""
        return mapped(lambda tensor: tensor.to(self.device, copy=True), batch)

    def forward(self, inputs: Any) -> Any:
        if isinstance(inputs, dict):
            return self.module(**inputs)
        return self.module(*inputs) if isinstance(inputs, tuple) else self.module(inputs)


def _eager() -> contextlib.AbstractContextManager[Any]:
    """Code from `torch.compile` has no second derivative, and our calls would use up its recompilations."""
    in_use = "torch._dynamo" in sys.modules  # loading it takes seconds
    return torch.compiler.set_stance("force_eager") if in_use else contextlib.nullcontext()


def _set_mode(part: Any, training: bool) -> None:
    if "training" in part.__dict__:
        part.__dict__["training"] = training  # a module's own `__setattr__` is slow
    else:  # a scripted or compiled module keeps it elsewhere
        part.training = training


def _restorer(parts: Collection[Any], swaps: list[tuple[Any, str, Any]]) -> Callable[[], None]:
    """The function that puts back all that `Model.run` changes."""
    own = [(table, key, table[key]) for table, key, _ in swaps]
    # A weight that a hook computes, as under pruning, is a plain attribute.
    attributes = [(part, getattr(part, "training", False), part.__dict__.copy()) for part in parts]
    random, fused = torch.default_generator.get_state(), torch.backends.mha.get_fastpath_enabled()

    def restore() -> None:
        for table, key, tensor in own:
            table[key] = tensor
        for part, training, saved in attributes:
            part.__dict__.clear()
            part.__dict__.update(saved)
            _set_mode(part, training)
        torch.default_generator.set_state(random)
        torch.backends.mha.set_fastpath_enabled(fused)

    return restore
