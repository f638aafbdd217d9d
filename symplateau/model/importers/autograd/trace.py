"""Record what a model does to one batch, call by call, whatever classes it is written with."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch

from symplateau.model.importers.autograd.batches import tensors_in

HIDDEN = "compiled code"
CONVOLUTIONS = {"conv1d", "conv2d", "conv3d"}
WEIGHTED = {"linear", *CONVOLUTIONS}
RESHAPES = {"view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"}
_COPIES = {"contiguous", "clone", "to", "float", "double", "type_as"}
_DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout", "feature_alpha_dropout"}
MAX_POOLS = {f"{kind}max_pool{n}d" for kind in ("", "adaptive_") for n in "123"}
AVERAGES = {f"{kind}avg_pool{n}d" for kind in ("", "adaptive_") for n in "123"} | {"interpolate", "pad"}
_SMOOTH_ACTIVATIONS = {
    "tanh",
    "sigmoid",
    "gelu",
    "silu",
    "mish",
    "softplus",
    "log_sigmoid",
    "sin",
    "cos",
    "exp",
}
ACTIVATIONS = _SMOOTH_ACTIVATIONS | {"relu", "relu6", "leaky_relu", "elu", "selu", "celu", "softsign"}
ACTIVATIONS |= {"hardtanh", "hardswish", "hardsigmoid"}
SOFTMAXES = {"softmax", "log_softmax"}
# Linear in all their arguments together; and linear in each one.
_LINEAR = RESHAPES | _COPIES | _DROPOUTS | AVERAGES | {"add", "radd", "iadd", "sub", "rsub", "isub", "neg"}
_LINEAR |= {"cat", "stack", "split", "chunk", "unbind", "getitem", "permute", "transpose", "t", "get"}
_LINEAR |= {"expand", "expand_as", "repeat", "sum", "mean", "masked_fill"}
_PRODUCTS = WEIGHTED | {"mul", "rmul", "imul", "matmul", "mm", "bmm", "addmm", "einsum", "bilinear"}
_PRODUCTS |= {f"conv_transpose{n}d" for n in "123"}
_SMOOTH = _LINEAR | _PRODUCTS | _SMOOTH_ACTIVATIONS | SOFTMAXES | {"div", "truediv", "square", "log", "erf"}
_SMOOTH |= {"embedding", "batch_norm", "layer_norm", "group_norm", "instance_norm", "rms_norm", "logsumexp"}
_SMOOTH |= {"scaled_dot_product_attention", "multi_head_attention_forward", "lstm", "gru", "rnn_tanh"}
_SMOOTH |= {"mse_loss", "cross_entropy", "nll_loss", "poisson_nll_loss", "kl_div", "glu", "log1p"}
_SMOOTH |= {"binary_cross_entropy", "binary_cross_entropy_with_logits", "broadcast_tensors"}
# Their results have the shape of an argument, but nothing of its values.
_CONSTANTS = {"zeros_like", "ones_like", "randn_like", "rand_like", "new_zeros", "new_ones", "full_like"}


@dataclass(eq=False)
class Call:
    """A call of a torch function. A source, which is an input or a parameter, has no function."""

    name: str
    function: Any = None
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    parents: list["Call"] = field(default_factory=list)  # those that gave its arguments
    parent: "Call | None" = None  # the one that gave the first
    result: Any = None
    on_inputs: bool = False  # whether it depends on the model's inputs
    on_weights: bool = False
    edge: Any = None  # for WEIGHTED calls, the place of the result in autograd's graph

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def replay(self, *first: Any) -> Any:
        """The same call with other leading arguments."""
        return self.function(first[0].clone(), *first[1:], *self.args[len(first) :], **self.kwargs)

    @property
    def does_nothing(self) -> bool:
        if self.name in _DROPOUTS:
            return not self.argument(2, "training", self.kwargs.get("train", True))
        return self.name in _COPIES and self.result.is_floating_point()

    @property
    def is_linear(self) -> bool:
        """Whether it is known to be affine in the model's inputs, if its arguments are."""
        varying = [parent for parent in self.parents if parent.on_inputs]
        if self.name in ("div", "truediv", "batch_norm"):
            return varying == [self.parent] and not self.argument(5, "training")
        return self.name in _LINEAR or (self.name in _PRODUCTS and len(varying) == 1)

    @property
    def is_smooth(self) -> bool:
        """Whether it is known to have every derivative in θ."""
        exponent = self.argument(1, "exponent") if self.name == "pow" else None
        whole_power = isinstance(exponent, int | float) and float(exponent).is_integer()
        real = all(tensor.is_floating_point() for tensor in tensors_in(self.result))
        return not self.on_weights or (real and (self.name in _SMOOTH or whole_power))

    def lineage(self) -> Iterator["Call"]:
        """This call, the one that gave its first argument, and so on back to a source."""
        call: Call | None = self
        while call is not None:
            yield call
            call = call.parent


class Trace(torch.overrides.TorchFunctionMode):
    """The calls that depend on `inputs` or on the named `parameters`, while this mode is entered.

    Attributes
    ----------
    calls : list of Call
    readers : dict
        The calls that take each one's result.
    output, loss : Call or None
        Those that gave the model's outputs and the loss, if they are tensors. The caller sets them.
    """

    def __init__(self, inputs: Any, parameters: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.readers: dict[Call, list[Call]] = defaultdict(list)
        self.sources = {name: Call(name, result=t, on_weights=True) for name, t in parameters.items()}
        sources = [
            *self.sources.values(),
            *(Call("input", result=t, on_inputs=True) for t in tensors_in(inputs)),
        ]
        self._origins = {id(source.result): source for source in sources}  # a call keeps its result alive
        self.output: Call | None = None
        self.loss: Call | None = None
        self.model_calls = 0  # the others belong to the loss

    def origin(self, value: Any) -> Call | None:
        if id(value) not in self._origins and getattr(value, "grad_fn", None) is not None:
            # It depends on the weights through calls that were not seen, as those of TorchScript are not.
            self.calls.append(Call(HIDDEN, result=value, on_inputs=True, on_weights=True))
            self._origins[id(value)] = self.calls[-1]
        return self._origins.get(id(value))

    def parameter(self, value: Any) -> str | None:
        """The name of the parameter that `value` is."""
        origin = self.origin(value)
        return origin.name if origin is not None and self.sources.get(origin.name) is origin else None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, full_name = kwargs or {}, getattr(function, "__name__", "?")
        name, kept = full_name.strip("_"), args
        parents = [origin for tensor in tensors_in([args, kwargs]) if (origin := self.origin(tensor))]
        if name in ACTIVATIONS and args and (full_name.endswith("_") or kwargs.get("inplace")):
            kept = (args[0].detach().clone(), *args[1:])
        result = function(*args, **kwargs)
        results = [args[0]] if name == "setitem" else tensors_in(result)
        if not parents or not results or name in _CONSTANTS:
            return result
        call = Call(name, function, kept, kwargs, parents, self.origin(args[0]) if args else None, result)
        call.on_inputs, call.on_weights = (
            any(p.on_inputs for p in parents),
            any(p.on_weights for p in parents),
        )
        if name in WEIGHTED and result.requires_grad:
            call.edge = torch.autograd.graph.get_gradient_edge(result)
            results = [result := result.clone()]  # or a later change in place could go around the edge
            call.result = result
        self.calls.append(call)
        for parent in parents:
            self.readers[parent].append(call)
        self._origins |= dict.fromkeys(map(id, results), call)
        return result

    @property
    def final(self) -> Call | None:
        """The activation that gives the model's outputs."""
        calls = self.output.lineage() if self.output else ()
        last = next((call for call in calls if not (call.name in RESHAPES or call.does_nothing)), None)
        return last if last is not None and last.name in ACTIVATIONS | SOFTMAXES else None

    def hidden(self) -> list[Call]:
        """The model's calls on its inputs, without the final activation."""
        final = self.final
        return [call for call in self.calls[: self.model_calls] if call.on_inputs and call is not final]

    def activations(self) -> dict[str, tuple[Call, Call | None]]:
        """Each hidden activation with the weighted call before it, by the name of the latter's module."""
        found, seen = {}, Counter[str]()
        for call in self.hidden():
            if call.name in ACTIVATIONS and call.on_weights and call.args:
                source = next((earlier for earlier in call.lineage() if earlier.name in WEIGHTED), None)
                name = (self.module_name(source) if source else None) or call.name
                seen[name] += 1
                found[name if seen[name] == 1 else f"{name} ({seen[name]})"] = call, source
        return found

    def module_name(self, weighted: Call) -> str | None:
        origin = self.origin(weighted.argument(1, "weight"))
        names = [call.name for c in (origin.lineage() if origin else ()) for call in (c, *c.parents)]
        name = next((name for name in names if name in self.sources), None)
        return name and (name.rpartition(".")[0] or name)

    def memory(self) -> int:
        """The bytes of the activations."""
        results = [call.result for call in self.calls if call.on_inputs and call.name not in RESHAPES]
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(results))

    def work(self) -> float:
        """The multiplications of a forward pass, roughly."""
        total = 0.0
        for call in self.calls:
            size = sum(tensor.numel() for tensor in tensors_in(call.result))
            matrices = [
                p.result for p in call.parents if not p.on_inputs and getattr(p.result, "ndim", 0) > 1
            ]
            reads = call.on_inputs and call.name != "embedding"
            # An elementwise call takes about as long as ten multiplications in a matrix product.
            total += size * (10 + reads * sum(matrix[0].numel() for matrix in matrices))
        return total
