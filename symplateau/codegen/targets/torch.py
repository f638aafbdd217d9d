"""PyTorch. The kernels keep their arguments' dtype and device, and work under autograd and torch.func."""

from collections.abc import Iterator, Sequence
from typing import ClassVar

import sympy as sp

from symplateau.codegen.arrays import ArrayBackend
from symplateau.codegen.backend import ELEMENTARY
from symplateau.codegen.stable import safe


class Torch(ArrayBackend):
    library, like = "torch", ", **like"
    header = '''import functools
from typing import Any

import torch


def _tensors(*arguments):
    """The arguments' common dtype and device, and each as such a tensor. Plain numbers are float64."""
    given = [torch.as_tensor(x) for x in arguments if hasattr(x, "dtype")]
    given = [x for x in given if x.ndim] or given  # as in PyTorch, a scalar follows the others
    floating = [x.dtype for x in given if x.is_floating_point()] or [torch.float64]
    device = next((x.device for x in arguments if isinstance(x, torch.Tensor) and not x.is_cpu), None)
    like = {"dtype": functools.reduce(torch.promote_types, floating), "device": device}
    return like, *(torch.as_tensor(x, **like) for x in arguments)


def _solve(matrix, column):
    # With equal numbers of axes, PyTorch cannot mistake the column for a batch of vectors.
    return torch.linalg.solve(matrix, column.reshape((1,) * (matrix.ndim - column.ndim) + column.shape))'''
    functions: ClassVar = {
        **{name: f"torch.{name}" for name in (*ELEMENTARY, "erf", "erfc", "erfinv", "polygamma")},
        **{name: f"torch.{name.lower()}" for name in ("Erfc", "Log1p", "Expm1", "Abs")},
        "loggamma": "torch.lgamma",
        "solve": "_solve",
    }

    def prepare(self, expression: sp.Expr) -> sp.Expr:
        return safe(expression, sided=True)

    def convert(self, arguments: Sequence[sp.Symbol]) -> Iterator[str]:
        names = ", ".join(map(str, arguments))
        yield f"like, {names} = _tensors({names})"


BACKEND = Torch
