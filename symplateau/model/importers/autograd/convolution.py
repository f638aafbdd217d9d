"""Convolutions whose second derivatives run on the fast kernels of the first.

A convolution is the derivative of one trilinear form T(x, w, g) in g, and its two gradients are those in x
and in w. So the derivative of each of the three is given by the other two. PyTorch's own rule instead
convolves with the batch as the channels, and does so even for terms that are not needed.
"""

from typing import Any

import torch

_FUNCTIONS = {torch.conv1d: 1, torch.conv2d: 2, torch.conv3d: 3}
_ARGUMENTS = "input", "weight", "bias", "stride", "padding", "dilation", "groups"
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


class FastConvolutions(torch.overrides.TorchFunctionMode):
    """While this mode is entered, batched convolutions use the rule above."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function not in _FUNCTIONS:
            return function(*args, **kwargs)
        given, axes = dict(zip(_ARGUMENTS, args, strict=False)) | kwargs, _FUNCTIONS[function]
        x, weight, bias = given["input"], given["weight"], given.get("bias")
        if isinstance(given.get("padding"), str) or x.ndim != axes + 2 or x.dtype != weight.dtype:
            return function(*args, **kwargs)
        stride, padding, dilation = (
            [value] * axes if isinstance(value := given.get(name, default), int) else list(value)
            for name, default in (("stride", 1), ("padding", 0), ("dilation", 1))
        )
        options = stride, padding, dilation, False, [0] * axes, given.get("groups", 1)
        sums = _Partial.apply(_OUTPUT, options, x, weight, None)
        return sums if bias is None else sums + bias.reshape(-1, *[1] * axes)
