"""The layers of a torch.nn.Sequential, as a Network."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from symplateau.errors import InputError
from symplateau.model import Network

_NAMED = {"Tanh": "tanh", "Sigmoid": "logistic", "ReLU": "relu", "SiLU": "silu"}
_SUPPORTED = "Linear, Tanh, Sigmoid, ReLU, LeakyReLU, ELU, GELU, SiLU, Mish, Softplus, Softsign and Identity"
_LEAST_THRESHOLD = 15  # past its threshold Softplus is the identity, which is then right to 3e-7


@dataclass(frozen=True)
class Layers:
    network: Network
    linears: list[Any]
    link: Any  # the module after the last Linear, or None
    flattens: bool

    @staticmethod
    def of(module: Any) -> "Layers":
        torch = sys.modules.get("torch")  # whoever has such a module has loaded it
        if torch is None or not isinstance(module, torch.nn.Sequential | torch.nn.Linear):
            raise InputError(
                f"`module` must be a torch.nn.Sequential, not a {type(module).__name__}. List its layers "
                "in one; they keep their weights."
            )
        leaves = [leaf for leaf in _leaves(module, torch.nn) if not _does_nothing(leaf)]
        flattens = (
            bool(leaves)
            and kind(leaves[0]) == "Flatten"
            and (leaves[0].start_dim, leaves[0].end_dim) == (1, -1)
        )
        linears, following = _paired(leaves[flattens:])
        sizes = [linears[0].in_features, *(linear.out_features for linear in linears)]
        if sizes[:-1] != [linear.in_features for linear in linears]:
            raise InputError("The sizes of successive Linear layers do not match.")
        if len({id(linear.weight) for linear in linears}) < len(linears):
            raise InputError("Two Linear layers share their weights, which a Network cannot express.")
        if any("weight" not in dict(linear.named_parameters()) for linear in linears):
            raise InputError(
                "A Linear layer computes its weights, as under pruning or weight_norm; undo that."
            )
        biases = [linear.bias is not None for linear in linears]
        network = Network(sizes, [activation(leaf) for leaf in following[:-1]], biases)
        return Layers(network, linears, following[-1], flattens)


def kind(module: Any) -> str:
    """The name of a class of torch.nn. A subclass, which may compute anything, gets its full name."""
    cls = type(module)
    return (
        cls.__name__ if cls.__module__.startswith("torch.nn.modules") else f"{cls.__module__}.{cls.__name__}"
    )


def activation(module: Any) -> Any:
    """A name or a SymPy expression for an elementwise layer."""
    name = kind(module)
    if module is None:
        return "identity"
    if name in _NAMED:
        return _NAMED[name]
    if name == "GELU" and module.approximate == "none":
        return "gelu"
    if name == "Softplus" and module.beta == 1 and module.threshold >= _LEAST_THRESHOLD:
        return "softplus"
    return _expression(name, module)


def _expression(name: str, module: Any) -> Any:
    import sympy as sp

    a = sp.Symbol("a", real=True)
    match name:
        case "LeakyReLU":
            return sp.Piecewise((module.negative_slope * a, a <= 0), (a, True))
        case "ELU":
            return sp.Piecewise((module.alpha * (sp.exp(a) - 1), a <= 0), (a, True))
        case "GELU":
            return a * (1 + sp.tanh(sp.sqrt(2 / sp.pi) * (a + 0.044715 * a**3))) / 2
        case "Mish":
            return a * sp.tanh(sp.log(1 + sp.exp(a)))
        case "Softsign":
            return a / (1 + sp.Abs(a))
        case "Softplus" if module.threshold >= _LEAST_THRESHOLD:
            return sp.log(1 + sp.exp(module.beta * a)) / module.beta
    raise _unsupported(module)


def _unsupported(module: Any) -> InputError:
    return InputError(f"The layer {module!r} is not supported here. These are: {_SUPPORTED}.")


def _leaves(module: Any, nn: Any) -> Iterator[Any]:
    if type(module).forward is nn.Sequential.forward:
        for child in module:
            yield from _leaves(child, nn)
    else:
        yield module


def _does_nothing(module: Any) -> bool:
    return kind(module) == "Identity" or (kind(module) == "Dropout" and module.p == 0)


def _paired(leaves: list[Any]) -> tuple[list[Any], list[Any]]:
    """The Linear layers, and the module that follows each, or None."""
    linears: list[Any] = []
    following: list[Any] = []
    for leaf in leaves:
        if kind(leaf) == "Linear":
            linears.append(leaf)
            following.append(None)
        elif linears and following[-1] is None:
            following[-1] = leaf
        else:
            for layer in (*following[-1:], leaf):
                activation(layer)  # an unsupported layer is the better thing to name
            raise InputError(f"The layer {leaf!r} must come directly after a Linear layer.")
    if not linears:
        raise InputError("`module` has no Linear layer.")
    return linears, following
