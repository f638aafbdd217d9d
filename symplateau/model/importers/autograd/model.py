"""One functional call serves any module, and leaves it as it was."""

import contextlib
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from symplateau.errors import InputError, SymplateauError
from symplateau.model.importers.autograd.batches import Batch, mapped
from symplateau.model.importers.autograd.layout import Layout
from symplateau.validation import Array

T = TypeVar("T")
Tensors = dict[str, torch.Tensor]

_LOCK = threading.RLock()  # a functional call swaps the module's tensors, and the random state is global
FAILURES = RuntimeError, ValueError, TypeError, IndexError, AssertionError  # of a model on unfit data


def left_domain(error: Exception) -> bool:
    """Whether PyTorch raised where it might have given NaN, as BCELoss and the distributions do."""
    signs = "between 0 and 1", "satisfy the constraint"
    return isinstance(error, torch.linalg.LinAlgError) or any(sign in str(error) for sign in signs)


def failure(error: Exception) -> SymplateauError:
    return error if isinstance(error, SymplateauError) else InputError(f"`loss(module(X), y)` fails: {error}")


class _Holder(torch.nn.Module):
    """Runs any function while the module has other tensors: a loss may read them, and so may a backward."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable[[], T]) -> T:
        return function()


class Model:
    """A module in evaluation mode, with its buffers as they were at the import."""

    def __init__(self, module: Any) -> None:
        self.module, self.layout = module, Layout(module)
        parameters = list(self.layout.parameters.values())
        self.device = parameters[0].device
        self.dtype = max((p.dtype for p in parameters), key=lambda dtype: torch.finfo(dtype).eps)
        names = {id(tensor): name for name, tensor in self.layout.parameters.items()}
        # A tied parameter has several places.
        self._places: dict[str, str] = {}
        self._buffers: Tensors = {}
        for prefix, part in module.named_modules(prefix="module"):
            for place, tensor in part.named_parameters(prefix, recurse=False, remove_duplicate=False):
                if id(tensor) in names:
                    self._places[place] = names[id(tensor)]
            self._buffers |= {k: b.detach().clone() for k, b in part.named_buffers(prefix, recurse=False)}
        if not all(parameter.isfinite().all() for parameter in parameters):
            # A run that overflowed took the running statistics with it, and fresh weights need some.
            for place, buffer in self._buffers.items():
                if not buffer.isfinite().all() and place.endswith(("running_mean", "running_var")):
                    buffer.fill_(place.endswith("var"))

    def run(
        self,
        tensors: Tensors | None,
        function: Callable[[], T],
        seed: int = 0,
        batch_statistics: bool = False,
    ) -> T:
        """`function()`, while the module's parameters are `tensors`; with None, its own."""
        with self.undisturbed(seed, batch_statistics):
            state = {place: tensors[name] for place, name in self._places.items()} if tensors else {}
            state |= {place: buffer.clone() for place, buffer in self._buffers.items()}
            return torch.func.functional_call(_Holder(self.module), state, (function,), tie_weights=False)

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

    @contextlib.contextmanager
    def undisturbed(self, seed: int = 0, batch_statistics: bool = False) -> Iterator[None]:
        """Evaluation mode and a fixed seed. Afterwards the attributes and the random state are restored."""
        device, parts = self.device, list(self.module.modules())
        devices = [] if device.type == "cpu" else [device]
        with _LOCK, contextlib.ExitStack() as stack:
            stack.enter_context(torch.random.fork_rng(devices, device_type=device.type))
            torch.default_generator.manual_seed(seed)
            for accelerator in devices:
                state = torch.Generator(accelerator).manual_seed(seed).get_state()
                torch.get_device_module(accelerator).set_rng_state(state, accelerator)
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", "Using a target size")  # `diagnose` names it, once
            # The fused transformer gives other outputs at padded positions, and only without a gradient.
            stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
            torch.backends.mha.set_fastpath_enabled(False)
            if devices and any(isinstance(part, torch.nn.RNNBase) for part in parts):
                stack.enter_context(torch.backends.cudnn.flags(enabled=False))  # it has no second derivative
            # The mode is an attribute, and so is a weight that a hook computes, as under pruning.
            attributes = [dict(vars(part)) for part in parts]
            try:
                for part in parts:
                    part.training = batch_statistics and isinstance(part, _BatchNorm)
                yield
            finally:
                for part, saved in zip(parts, attributes, strict=True):
                    vars(part).clear()
                    vars(part).update(saved)
