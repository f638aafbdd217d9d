"""Rules for common layers whose second derivatives cost less than PyTorch's own.

A convolution is the derivative of one trilinear form T(x, w, g) in g, and its two gradients are those in x
and in w. So the derivative of each of the three is given by the other two, on the kernels of first
derivatives. ReLU and max pooling are fixed linear maps near any θ, where PyTorch fills and adds tensors of
zeros for their second derivatives. For smooth activations and layer normalization, PyTorch works out in every
product what depends on θ alone.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from symplateau.errors import AssumptionError

T = TypeVar("T")

_INPUT, _WEIGHT, _OUTPUT = range(3)


class _Partial(torch.autograd.Function):
    """The derivative of T in the argument `which`, whose tensor only gives the shape."""

    @staticmethod
    def forward(context: Any, which: int, options: tuple[Any, ...], x: Any, w: Any, g: Any) -> Any:
        context.which, context.options = which, options
        context.save_for_backward(x, w, g)
        context.set_materialize_grads(False)
        if which == _OUTPUT:
            return torch.convolution(x, w, None, *options)
        wanted = [which == _INPUT, which == _WEIGHT, False]
        return torch.ops.aten.convolution_backward(g, x, w, None, *options, wanted)[which]

    @staticmethod
    def backward(context: Any, change: Any) -> Any:
        tensors, gradients = list(context.saved_tensors), [None] * 3
        tensors[context.which] = change
        for other in range(3):
            if change is not None and other != context.which and context.needs_input_grad[2 + other]:
                arguments = [t.detach() if i == other else t for i, t in enumerate(tensors)]
                gradients[other] = _Partial.apply(other, context.options, *arguments)
        return None, None, *gradients


Map = Callable[[torch.Tensor], torch.Tensor]


class _Linear(torch.autograd.Function):
    """`apply(x)` for a linear map with this `transpose`; or its `result`, if that is known already."""

    @staticmethod
    def forward(context: Any, x: Any, apply: Map, transpose: Map, result: Any = None) -> Any:
        context.maps = transpose, apply
        context.set_materialize_grads(False)
        return apply(x) if result is None else result.detach()

    @staticmethod
    def backward(context: Any, change: Any) -> Any:
        return None if change is None else _Linear.apply(change, *context.maps, None), None, None, None


class _Curved(torch.autograd.Function):
    """The known `result` of a map of x whose Jacobian J is symmetric. It has two derivatives only.

    `curvature(g, Jg)` gives the function of (c, Jc) that is the gradient of c·Jg in x.
    """

    @staticmethod
    def forward(context: Any, x: Any, result: Any, jacobian: Map, curvature: Any) -> Any:
        context.save_for_backward(x)
        context.maps = jacobian, curvature
        return result.detach()

    @staticmethod
    def backward(context: Any, g: Any) -> Any:
        return _Slope.apply(g, *context.saved_tensors, *context.maps), None, None, None


class _Slope(torch.autograd.Function):
    """Jg, for a `_Curved` map."""

    @staticmethod
    def forward(context: Any, g: Any, x: Any, jacobian: Map, curvature: Any) -> Any:
        image = jacobian(g)
        context.maps = jacobian, curvature(g, image)
        context.set_materialize_grads(False)
        return image

    @staticmethod
    def backward(context: Any, change: Any) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("A third derivative is needed, as the model or its loss takes a gradient.")
        if change is None:
            return None, None, None, None
        jacobian, curvature = context.maps
        image = jacobian(change)
        return image, curvature(change, image), None, None


def _activation(function: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    if not (input.requires_grad and torch.is_grad_enabled() and input.is_floating_point()):
        return None
    if kwargs.get("inplace") or "out" in kwargs:
        return None
    x = input.detach().requires_grad_()
    result, ones = function(x, *args, **kwargs), x.new_ones(()).expand_as(x)
    (slope,) = torch.autograd.grad(result, x, ones, create_graph=True)
    (second,) = torch.autograd.grad(slope, x, ones)

    def curvature(g: Any, _: Any) -> Any:
        factor = g * second
        return lambda change, _: change * factor

    return _Curved.apply(input, result.detach(), slope.detach().mul, curvature)


def _layer_norm(
    input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    """With n the result and r the inverse deviation, Jc = r (c - mean(c) - n mean(cn))."""
    if len(normalized_shape) != 1 or weight is None or input.dtype != weight.dtype or input.itemsize < 4:
        return None
    x = input.detach().contiguous()
    n, mean, r = torch.native_layer_norm(x, normalized_shape, None, None, eps)
    row = -r / x.shape[-1]

    def jacobian(c: Any) -> Any:
        wanted = [True, False, False]
        return torch.ops.aten.native_layer_norm_backward(c, x, normalized_shape, mean, r, None, None, wanted)[
            0
        ]

    def dot(a: Any, b: Any) -> Any:
        return (a * b).sum(-1, keepdim=True)

    def curvature(g: Any, Jg: Any) -> Any:
        """The gradient of c·Jg is -r (Jc mean(gn) + Jg mean(cn) + n mean(c Jg))."""
        along, scaled = row * dot(g, n), row * Jg
        return lambda c, Jc: (Jc * along).addcmul_(scaled, dot(c, n)).addcmul_(n, dot(c, scaled))

    result = _Curved.apply(input, n, jacobian, curvature) * weight
    return result if bias is None else result + bias


def _convolution(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    if isinstance(padding, str) or input.ndim != weight.ndim or input.dtype != weight.dtype:
        return None
    axes = weight.ndim - 2
    sizes = ([size] * axes if isinstance(size, int) else list(size) for size in (stride, padding, dilation))
    sums = _Partial.apply(_OUTPUT, (*sizes, False, [0] * axes, groups), input, weight, None)
    return sums if bias is None else sums + bias.reshape(-1, *[1] * axes)


def _relu(input: Any, inplace: bool = False) -> Any:
    if inplace:
        return None
    result = input.detach().relu()

    def mask(change: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.threshold_backward(change, result, 0)

    return _Linear.apply(input, mask, mask, result)


def _max_pool(
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    if input.ndim != 4 or return_indices:
        return None
    options, x = (kernel_size, stride or kernel_size, padding, dilation, ceil_mode), input.detach()
    result, places = torch.ops.aten.max_pool2d_with_indices(x, *options)

    def pick(change: torch.Tensor) -> torch.Tensor:
        return change.flatten(2).gather(2, places.flatten(2)).view(places.shape)

    def spread(change: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.max_pool2d_with_indices_backward(change, x, *options, places)

    return _Linear.apply(input, pick, spread, result)


def _weight_norm(v: Any, g: Any, dim: int = 0) -> Any:
    return v * (g / torch.norm_except_dim(v, 2, dim))


def require_corrected(loss: torch.Tensor) -> None:
    """Refuse a graph that still holds PyTorch's own weight normalization. TorchScript ignores our rules."""
    seen, waiting = set[Any]([None]), list[Any]([loss.grad_fn])
    while waiting:
        if (node := waiting.pop()) not in seen:
            if node.name().startswith("WeightNorm"):
                raise AssumptionError(
                    "PyTorch's second derivative of weight normalization is wrong, and cannot be replaced "
                    "inside TorchScript. Import the module from which it was traced."
                )
            seen.add(node)
            waiting += (below for below, _ in node.next_functions)


Rules = dict[Any, Callable[..., Any]]
# PyTorch's own second derivative is wrong here: it holds the norms constant.
_CORRECTIONS: Rules = {torch._weight_norm: _weight_norm}
_RULES: Rules = {
    **_CORRECTIONS,
    torch.conv1d: _convolution,
    torch.conv2d: _convolution,
    torch.conv3d: _convolution,
    torch.relu: _relu,
    torch.Tensor.relu: _relu,
    torch.nn.functional.relu: _relu,
    torch.nn.functional.max_pool2d: _max_pool,
    torch.nn.functional.layer_norm: _layer_norm,
}
# PyTorch's tanh and sigmoid are cheap as they are: their derivatives come from their results.
_SMOOTH = [getattr(torch.nn.functional, name) for name in ("gelu", "silu", "mish", "softplus")]
_RULES |= {function: functools.partial(_activation, function) for function in _SMOOTH}


class _Rules(torch.overrides.TorchFunctionMode):
    """While this mode is entered, `rules` replace PyTorch's. One that does not apply gives None."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = self.rules[function](*args, **kwargs or {}) if function in self.rules else None
        return function(*args, **kwargs or {}) if result is None else result


def twice_differentiable(build: Callable[[], T]) -> T:
    """`build()`, with a graph that has second derivatives, and cheap ones where that is safe."""
    with sdpa_kernel(SDPBackend.MATH):  # fused attention has none
        # A checkpoint would repeat its forward pass by PyTorch's rules, which save other tensors.
        no_checkpoints = torch.autograd.graph.disable_saved_tensors_hooks("The rules save other tensors.")
        with contextlib.suppress(RuntimeError), no_checkpoints, _Rules(_RULES):
            return build()
        with _Rules(_CORRECTIONS):
            return build()
