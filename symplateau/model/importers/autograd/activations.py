"""The activations of a trace, as the package's own."""

import functools
import math
from typing import Any

import torch

from symplateau.model.importers.autograd.trace import Call
from symplateau.model.importers.kinks import imported_activation
from symplateau.model.nonlinearities import Activation
from symplateau.model.training import FinalActivation

_BUILT_IN = {"tanh": "tanh", "sigmoid": "logistic", "relu": "relu", "silu": "silu"}
_LEAST_THRESHOLD = 15  # past its threshold Softplus is the identity, which is then right to 3e-7
_GELU_CUBIC = 0.044715  # of PyTorch's approximation by tanh


def function_name(call: Call) -> str:
    return _BUILT_IN.get(call.name, call.name)


def activation_of(call: Call) -> Activation | None:
    """The function that `call` applies to each entry, if it is a known one."""
    match call.name:
        case name if name in _BUILT_IN:
            return imported_activation(_BUILT_IN[name])
        case "gelu" if call.argument(1, "approximate", "none") == "none":
            return imported_activation("gelu")
        case "softplus" if call.argument(2, "threshold", 20) >= _LEAST_THRESHOLD:
            beta = call.argument(1, "beta", 1)
            return imported_activation("softplus") if beta == 1 else _from_expression("softplus", beta)
        case "leaky_relu":
            return _from_expression(call.name, call.argument(1, "negative_slope", 0.01))
        case "elu":
            return _from_expression(call.name, call.argument(1, "alpha", 1.0))
        case "selu":
            low, slope = call.replay(torch.tensor([-math.inf, 1.0], dtype=torch.float64)).tolist()
            return _from_expression(call.name, slope, low)
        case "gelu" | "mish" | "softsign" | "sin" | "cos" | "relu6":
            return _from_expression(call.name, 1)
        case "hardtanh":
            return _from_expression(
                call.name, call.argument(2, "max_val", 1), call.argument(1, "min_val", -1)
            )
    return None


@functools.lru_cache(maxsize=64)
def _from_expression(name: str, c: float, low: float = 0.0) -> Activation:
    import sympy as sp

    a = sp.Symbol("a", real=True)
    expressions: dict[str, Any] = {
        "leaky_relu": sp.Piecewise((c * a, a <= 0), (a, True)),
        "elu": sp.Piecewise((c * (sp.exp(a) - 1), a <= 0), (a, True)),
        "selu": sp.Piecewise((low * (1 - sp.exp(a)), a <= 0), (c * a, True)),
        "relu6": sp.Piecewise((0, a <= 0), (a, a < 6), (6, True)),
        "hardtanh": sp.Piecewise((low, a <= low), (a, a < c), (c, True)),
        "gelu": a * (1 + sp.tanh(sp.sqrt(2 / sp.pi) * (a + _GELU_CUBIC * a**3))) / 2,
        "mish": a * sp.tanh(sp.log(1 + sp.exp(a))),
        "softsign": a / (1 + sp.Abs(a)),
        "softplus": sp.log(1 + sp.exp(c * a)) / c,
        "sin": sp.sin(a),
        "cos": sp.cos(a),
    }
    return imported_activation(expressions[name])


def final_activation(call: Call) -> FinalActivation:
    """The range is measured: every one of PyTorch's activations has its extremes near 0, or at infinity."""
    if call.name.endswith("softmax"):
        return FinalActivation(call.name, *((0.0, 1.0) if call.name == "softmax" else (-math.inf, 0.0)))
    far = 1e30
    grid = torch.cat([torch.linspace(-10, 10, 20_001, dtype=torch.float64), torch.tensor([-far, far])])
    ends = [float(end) for end in call.replay(grid).aminmax()]
    low, high = (math.copysign(math.inf, end) if abs(end) > math.sqrt(far) else end for end in ends)
    return FinalActivation(function_name(call), low, high)
