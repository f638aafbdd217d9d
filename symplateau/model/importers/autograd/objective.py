"""The loss of any PyTorch module, on autograd."""

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from symplateau.errors import AssumptionError
from symplateau.model.importers.autograd.batches import Batch, tensors_in
from symplateau.model.importers.autograd.criteria import Criterion
from symplateau.model.importers.autograd.model import (
    EVALUATION,
    FAILURES,
    Model,
    Tensors,
    failure,
    left_domain,
)
from symplateau.model.importers.autograd.scales import in_layers
from symplateau.model.importers.autograd.second_order import require_corrected, twice_differentiable
from symplateau.model.importers.autograd.trace import Trace
from symplateau.model.importers.differentiated import Differentiated
from symplateau.model.protocols import UnitLayer
from symplateau.validation import Array

if TYPE_CHECKING:
    from symplateau.curvature import SymmetricOperator

_KEPT_BYTES = 2**28  # of activations whose graphs an operator keeps; it recomputes the other batches
Product = Callable[[list[torch.Tensor]], Sequence[Any]]  # of one batch, on the tensors that learn


def derivative(
    outputs: Sequence[Any], inputs: Sequence[Any], weights: Sequence[Any], keep: bool = False
) -> Any:
    """The gradient of Σ weight · output, where None stands for 0. With `keep` it has a graph of its own."""
    pairs = [(o, w) for o, w in zip(outputs, weights, strict=True) if o is not None and w is not None]
    pairs = [(output, weight) for output, weight in pairs if output.requires_grad]
    if not pairs:
        return [None] * len(inputs)
    used, factors = zip(*pairs, strict=True)
    return torch.autograd.grad(used, inputs, factors, retain_graph=True, create_graph=keep, allow_unused=True)


class TorchObjective(Differentiated):
    """L(θ) = sign · loss(module(X), y) + Σ penalty θ²/2, in the module's precision and on its device.

    `from_torch` makes it. The loss is a weighted sum over `batches`: their mean, or if `total` is a number,
    their sum scaled to that many samples.
    """

    training: Any
    few: Batch  # enough samples to learn the model's structure
    batch_size: int  # the most samples in one batch
    is_additive = False  # whether the loss is a mean or a sum over samples
    sample_bytes: float  # of one sample's activations
    mode, seed = EVALUATION, 0  # the batches' random draws have the seeds from this one on

    def __init__(self, model: Model, criterion: Criterion, batches: list[Batch], theta: Array) -> None:
        self.model, self.layout, self.criterion, self.batches = model, model.layout, criterion, batches
        self.size, self.eps = model.layout.size, float(torch.finfo(model.dtype).eps)
        self.penalty, self.frozen = np.broadcast_to(0.0, self.size), np.broadcast_to(False, self.size)
        self.learning = list(self.layout.parameters)  # the names of the tensors that are not frozen
        self.sign, self.total = 1.0, 0
        self.unit_layers: Callable[[TorchObjective], Sequence[UnitLayer]] = _no_layers
        self.is_smooth, self.sample_work = False, 0.0
        # Where the import is checked: the module's weights, or fresh ones in place of NaN.
        self.start = theta.copy() if np.isfinite(theta).all() else model.initial(theta, 0)

    def __repr__(self) -> str:
        name, precision = type(self.model.module).__name__, self.model.dtype
        return f"TorchObjective({name}, size={self.size}, samples={self.count}, {precision})"

    def with_batches(self, batches: list[Batch]) -> "TorchObjective":
        other = copy.copy(self)
        other.batches = batches
        return other

    def __setattr__(self, name: str, value: Any) -> None:
        """Forget what was cached for other batches."""
        for cached in ("weights", "count", "layers") if name in ("batches", "sign", "total") else ():
            vars(self).pop(cached, None)
        super().__setattr__(name, value)

    @functools.cached_property
    def count(self) -> int:
        return sum(batch.size for batch in self.batches)

    @functools.cached_property
    def weights(self) -> Array:
        """The factor of each batch's loss."""
        if self.total:
            return np.full(len(self.batches), self.sign * self.total / self.count)
        masses = np.array([self.criterion.mass(batch.targets, batch.size) for batch in self.batches], float)
        return self.sign * masses / (masses.sum() or 1.0)

    @property
    def smooth(self) -> bool:
        return self.is_smooth

    @property
    def work(self) -> float:
        return self.count * self.sample_work + self.size

    @functools.cached_property
    def layers(self) -> Sequence[UnitLayer]:
        return self.unit_layers(self)

    def parts(self, vector: Array) -> Iterator[Array]:
        return (self.layout.slots[name].view(vector) for name in dict.fromkeys(self.layout.owners.values()))

    def minibatch(self, size: int, rng: np.random.Generator) -> tuple["TorchObjective", float]:
        rows = rng.choice(self.count, min(size, self.count), replace=False)
        return self.training.subset(rows).objective, len(rows) / self.count

    def leaves(self, theta: Array, names: Sequence[str] = ()) -> Tensors:
        """θ as the module's tensors, of which `names` require a gradient."""
        with torch.inference_mode(False):
            tensors = self.layout.tensors(theta)
        for name in names:
            tensors[name].requires_grad_()
        return tensors

    def each_batch(
        self, tensors: Tensors | None, function: Callable[[Batch, float], Any], every: bool = False
    ) -> Iterator[Any]:
        """`function(batch, weight)` for each batch, while the module's parameters are `tensors`."""
        for index, (batch, weight) in enumerate(zip(self.batches, self.weights.tolist(), strict=True)):
            if weight or every:  # the mean of a batch whose targets are all ignored is NaN
                yield self._run(tensors, functools.partial(self._call, function, batch, weight), index)

    def _run(self, tensors: Tensors | None, function: Callable[[], Any], index: int) -> Any:
        """`function()`, with the mode and the random draws of batch `index`."""
        mode = self.mode
        if mode.batch_norm and self.batches[index].size == 1:  # one sample has no statistics
            mode = mode._replace(batch_norm=False)
        return self.model.run(tensors, function, self.seed + index, mode)

    def _call(self, function: Callable[[Batch, float], Any], batch: Batch, weight: float) -> Any:
        return function(self.model.on_device(batch), weight)

    def batch_loss(self, batch: Batch) -> torch.Tensor:
        return self.criterion(self.model.forward(batch.inputs), batch.targets)

    @property
    def has_dropout(self) -> bool:
        return self.model.is_random(self.batch_loss, self.few)

    def traced(self, tensors: Tensors, batch: Batch) -> tuple[Trace, Any, torch.Tensor]:
        """The trace of a batch, its outputs and its loss. Call it within `each_batch`."""
        with Trace(batch.inputs, tensors) as trace:
            outputs = self.model.forward(batch.inputs)
            trace.output, trace.model_calls = trace.origin(outputs), len(trace.calls)
            loss = self.criterion(outputs, batch.targets)
        trace.loss = trace.origin(loss)
        return trace, outputs, loss

    def traces(self, theta: Array) -> Iterator[Trace]:
        tensors = self.leaves(theta)
        return self.each_batch(tensors, lambda batch, _: self.traced(tensors, batch)[0], every=True)

    def outline(self) -> Trace:
        """The trace of a few samples. The weights require a gradient, so that no use of them goes unseen."""
        tensors = self.leaves(self.start, list(self.layout.parameters))
        few = self.with_batches([self.few])
        return next(few.each_batch(tensors, lambda batch, _: self.traced(tensors, batch)[0], every=True))

    def _evaluate(self, theta: Array, differentiate: bool) -> tuple[float, Any]:
        tensors = self.leaves(theta, self.learning if differentiate else ())
        leaves, gradient = [tensors[name] for name in self.learning], np.zeros(self.size * differentiate)

        def evaluate(batch: Batch, weight: float) -> float:
            loss = self.batch_loss(batch)
            if differentiate and loss.requires_grad:
                parts = torch.autograd.grad(loss, leaves, torch.full_like(loss, weight), allow_unused=True)
                self.layout.add(gradient, self.learning, parts)
            return weight * loss.item()

        try:
            loss = sum(self.each_batch(tensors, evaluate))
        except FAILURES as error:
            if not left_domain(error):
                raise failure(error) from error
            loss = np.nan
        return loss, gradient

    def _hessian_product(self, leaves: list[torch.Tensor], batch: Batch, weight: float) -> Product:
        loss = self.batch_loss(batch)
        require_corrected(loss)
        gradient = derivative([loss], leaves, [torch.full_like(loss, weight)], keep=True)
        return lambda direction: derivative(gradient, leaves, direction)

    def _gauss_newton_product(self, leaves: list[torch.Tensor], batch: Batch, weight: float) -> Product:
        result = self.model.forward(batch.inputs)
        outputs = [tensor for tensor in tensors_in(result) if tensor.requires_grad]
        loss = self.criterion(result, batch.targets)
        slopes = derivative([loss], outputs, [torch.full_like(loss, weight)], keep=True)
        # Jᵀu is linear in u, so its derivative in u gives products with J.
        probes = [torch.zeros_like(output, requires_grad=True) for output in outputs]
        pulled = derivative(outputs, leaves, probes, keep=True)
        return lambda d: derivative(
            outputs, leaves, derivative(slopes, outputs, derivative(pulled, probes, d))
        )

    def _multiplier(
        self, theta: Array, prepare: Callable[..., Product] | None = None
    ) -> Callable[[Array], Array]:
        tensors = self.leaves(theta, self.learning)
        leaves, kept = [tensors[name] for name in self.learning], dict[int, Product]()
        room = max(1, int(_KEPT_BYTES / (self.batch_size * self.sample_bytes)))
        used = [index for index, weight in enumerate(self.weights) if weight]

        def batch_product(index: int, direction: list[torch.Tensor]) -> Sequence[Any]:
            if (product := kept.get(index)) is None:
                build, weight = (
                    functools.partial(prepare or self._hessian_product, leaves),
                    self.weights[index],
                )
                product = twice_differentiable(
                    functools.partial(self._call, build, self.batches[index], weight)
                )
                if len(kept) < room:
                    kept[index] = product
            return product(direction)

        def multiply(vector: Array) -> Array:
            direction = list(self.layout.tensors(vector, self.learning).values())
            image = np.zeros(self.size)
            for index in used:
                try:
                    parts = self._run(tensors, functools.partial(batch_product, index, direction), index)
                except (NotImplementedError, RuntimeError) as error:
                    signs = "not implemented", "differentiate twice", "torch.utils.checkpoint"
                    if not any(sign in str(error) for sign in signs):
                        raise
                    raise AssumptionError(
                        f"PyTorch has no second derivative of this model: {error}"
                    ) from error
                self.layout.add(image, self.learning, parts)
            return image

        return multiply

    def gauss_newton_operator(self, theta: Any, *, compiled: bool = True) -> "SymmetricOperator":
        """Jᵀ ℓ'' J and the penalty, with J the Jacobian of the module's outputs.

        Parameters
        ----------
        theta, compiled
            As for `hessian_operator`.

        Returns
        -------
        scipy.sparse.linalg.LinearOperator
        """
        return self._operator(self._multiplier(self._checked(theta), self._gauss_newton_product))

    def natural_units(self, theta: Array) -> Array:
        """For linear and convolutional layers, from the sizes of their inputs in the first batch."""
        return in_layers(super().natural_units(theta), self.layout, next(self.traces(theta)))


def _no_layers(objective: TorchObjective) -> Sequence[UnitLayer]:
    return ()
