"""Import any JAX loss of a pytree, and write a θ back."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError, require
from symplateau.model.importers.differentiated import Differentiated
from symplateau.model.protocols import Objective
from symplateau.validation import Array

# The primitives that have every derivative, and the functions that have them although their parts do not.
_SMOOTH = {
    *("add", "add_any", "sub", "neg", "mul", "div", "integer_pow", "square", "dot_general", "reduce_sum"),
    *("exp", "expm1", "log", "log1p", "tanh", "logistic", "sin", "cos", "sinh", "cosh", "erf", "erfc"),
    *(
        "reshape",
        "squeeze",
        "transpose",
        "broadcast_in_dim",
        "concatenate",
        "slice",
        "split",
        "pad",
        "gather",
    ),
    *("dynamic_slice", "convert_element_type", "copy", "conv_general_dilated", "reduce_window_sum", "cumsum"),
    *("softplus", "logaddexp", "log_sigmoid", "softmax", "log_softmax", "logsumexp"),
}


def from_jax(loss_function: Callable[[Any], Any], parameters: Any) -> tuple[Objective, Array]:
    """A JAX loss as an objective, and its parameters as θ.

    Parameters
    ----------
    loss_function : callable
        Maps a pytree like `parameters` to one number.
    parameters : pytree
        Of floating-point arrays.

    Returns
    -------
    objective : Objective
        It runs in the parameters' precision.
    theta : ndarray
        In float64, in the order of `jax.flatten_util.ravel_pytree`.
    """
    leaves, structure = _flattened(parameters)
    if not callable(loss_function):
        raise InputError(f"`loss_function` must be a function of the parameters, not {loss_function!r}.")
    theta = np.concatenate([np.asarray(leaf, float).ravel() for leaf in leaves])
    return JaxObjective(loss_function, leaves, structure), theta


def to_jax(parameters: Any, theta: Any) -> Any:
    """θ as a new pytree.

    Parameters
    ----------
    parameters : pytree
        It gives the structure, the shapes and the precision.
    theta : array_like

    Returns
    -------
    pytree
    """
    leaves, structure = _flattened(parameters)
    theta = validation.vector(theta, sum(leaf.size for leaf in leaves), "theta")
    return structure.unflatten(_like(leaves, theta))


def _flattened(parameters: Any) -> tuple[list[Any], Any]:
    jax = require("jax", "jax")
    leaves, structure = jax.tree.flatten(parameters)
    try:
        leaves = [jax.numpy.asarray(leaf) for leaf in leaves]
    except (TypeError, ValueError) as error:
        raise InputError(f"Every leaf of `parameters` must be an array: {error}") from error
    if not sum(leaf.size for leaf in leaves) or not all(
        jax.numpy.issubdtype(x.dtype, np.floating) for x in leaves
    ):
        raise InputError("`parameters` must hold floating-point arrays only; let the loss keep the others.")
    return leaves, structure


def _views(leaves: list[Any], vector: Array) -> list[Array]:
    ends = itertools.accumulate(leaf.size for leaf in leaves)
    return [vector[end - leaf.size : end].reshape(leaf.shape) for end, leaf in zip(ends, leaves, strict=True)]


@np.errstate(over="ignore")
def _like(leaves: list[Any], vector: Any) -> list[Any]:
    """The vector as arrays like the leaves, on their devices. It may be traced."""
    jax = require("jax", "jax")
    parts = [part.astype(leaf.dtype) for part, leaf in zip(_views(leaves, vector), leaves, strict=True)]
    place = jax.lax.with_sharding_constraint if isinstance(vector, jax.core.Tracer) else jax.device_put
    return [
        place(part, leaf.sharding) if leaf.committed else jax.numpy.asarray(part)
        for part, leaf in zip(parts, leaves, strict=True)
    ]


class JaxObjective(Differentiated):
    """`from_jax` makes it. Its functions are compiled, unless the loss branches on values in Python."""

    def __init__(self, loss_function: Callable[[Any], Any], leaves: list[Any], structure: Any) -> None:
        import jax

        self.leaves, self.size = leaves, sum(leaf.size for leaf in leaves)
        self.penalty, self.frozen = np.zeros(self.size), np.zeros(self.size, bool)

        def loss(parts: list[Any]) -> Any:
            value = loss_function(structure.unflatten(parts))
            if isinstance(value, tuple | list | dict) or np.size(value) != 1:
                raise InputError("`loss_function` must return one number, and nothing beside it.")
            return jax.numpy.reshape(value, ())

        dtypes = [*(leaf.dtype for leaf in leaves), loss(leaves).dtype]
        self.eps = max(float(jax.numpy.finfo(dtype).eps) for dtype in dtypes)
        try:
            self._program, compiled = jax.make_jaxpr(loss)(leaves).jaxpr, jax.jit
        except (jax.errors.ConcretizationTypeError, jax.errors.NonConcreteBooleanIndexError):
            self._program, compiled = None, lambda function: function

        widest = np.result_type(np.float32, *(dtype for dtype in dtypes if dtype.itemsize > 2))

        def joined(parts: list[Any]) -> Any:
            return jax.numpy.concatenate([part.ravel().astype(widest) for part in parts])

        def loss_and_gradient(theta: Any) -> Any:
            value, gradient = jax.value_and_grad(loss)(_like(leaves, theta))
            return joined([value, *gradient])

        # Each takes one vector and gives one, as every array that enters or leaves JAX costs a transfer.
        self._loss, self._both = (
            compiled(lambda theta: loss(_like(leaves, theta))),
            compiled(loss_and_gradient),
        )
        # Linearizing keeps the forward and the backward pass, for all products at one θ.
        self._linearize = compiled(lambda theta: jax.linearize(jax.grad(loss), _like(leaves, theta))[1])
        self._apply = compiled(lambda linear, direction: joined(linear(_like(leaves, direction))))

    def __repr__(self) -> str:
        return f"JaxObjective(size={self.size})"

    @functools.cached_property
    def smooth(self) -> bool:
        program = self._program
        return program is not None and not any(_kinks(program, [False] * len(program.invars)))

    @functools.cached_property
    def work(self) -> float:
        costs = self._program and self._loss.lower(np.zeros(self.size)).cost_analysis()
        return max(float(self.size), (costs or {}).get("flops", 0) / 2)

    def parts(self, vector: Array) -> Iterator[Array]:
        return (part for part in _views(self.leaves, vector) if part.size)

    def _evaluate(self, theta: Array, differentiate: bool) -> tuple[float, Any]:
        if not differentiate:
            return float(self._loss(theta)), None
        both = np.array(self._both(theta), float)
        return float(both[0]), both[1:]

    def _multiplier(self, theta: Array) -> Callable[[Array], Array]:
        with np.errstate(over="ignore"):
            linear = self._linearize(theta.copy())  # JAX may read it later, and the caller may change it
        return lambda direction: np.array(self._apply(linear, direction), float)


def _kinks(program: Any, arguments: list[bool | None]) -> list[bool | None]:
    """For each result and argument: None if it does not depend on θ, True if it may have a kink."""
    states = {id(variable): state for variable, state in zip(program.invars, arguments, strict=True)}
    for equation in program.eqns:
        given, name = [states.get(id(variable)) for variable in equation.invars], equation.primitive.name
        inner = equation.params.get("call_jaxpr") or (name in ("jit", "pjit") and equation.params["jaxpr"])
        results: Any
        if name == "stop_gradient" or all(state is None for state in given):
            results = itertools.repeat(None)  # a softmax holds its maximum constant
        elif inner and equation.params.get("name") not in _SMOOTH:
            results = _kinks(getattr(inner, "jaxpr", inner), given)
        else:
            smooth = inner or name in _SMOOTH or (name == "select_n" and given[0] is None)
            results = itertools.repeat(any(given) or not smooth)
        states |= zip(map(id, equation.outvars), results, strict=False)
    return [states.get(id(variable)) for variable in program.outvars]
