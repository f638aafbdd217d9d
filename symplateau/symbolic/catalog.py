"""The built-in activations and losses, and the kernels of these and of a user's own."""

from collections.abc import Iterable
from typing import Any

import sympy as sp
from sympy.core.alphabets import greeks

from symplateau.codegen.kernel import Kernel, rename
from symplateau.codegen.stable import stabilize
from symplateau.codegen.tensors import Largest, Total, tensor
from symplateau.errors import AssumptionError, InputError
from symplateau.symbolic.accuracy import checked_derivative
from symplateau.symbolic.forms import derivatives
from symplateau.symbolic.smoothness import is_smooth

a, y, t = sp.symbols("a y t", real=True)

ACTIVATIONS = {
    "tanh": sp.tanh(a),
    "logistic": 1 / (1 + sp.exp(-a)),
    "sgm": (1 + sp.tanh(a)) / 2,
    "erf": sp.erf(a),
    "softplus": sp.log(1 + sp.exp(a)),
    "gelu": a * (1 + sp.erf(a / sp.sqrt(2))) / 2,
    "silu": a / (1 + sp.exp(-a)),
    "identity": a,
    "relu": sp.Piecewise((0, a <= 0), (a, True)),
}

# Each is the loss of one output y, with target t; the outputs' losses add.
LOSSES = {
    "squared": (y - t) ** 2 / 2,
    "binary_cross_entropy": t * sp.log(1 + sp.exp(-y)) + (1 - t) * sp.log(1 + sp.exp(y)),
    "poisson": sp.exp(y) - t * y,
}
SOFTMAX = "softmax_cross_entropy"

Constants = dict[sp.Symbol, sp.Symbol]  # the user's symbol for each of ours, in the order of the user's names
# A constant keeps its name only if that means nothing else in any target's code.
_CONSTANT_NAMES = {*greeks, *"bcdefghkmnqruvwxz"} - {"lambda", "pi"}

_CHOICES = [sp.Abs, sp.Max, sp.Min, sp.Heaviside, sp.sign]


def activation_expression(activation: Any) -> sp.Expr:
    """An activation, given by name, as an expression in one symbol or as a Lambda, in our symbol a."""
    return _without_constants(*read_activation(activation))


def loss_expression(loss: Any) -> sp.Expr:
    """The loss of one output, given by name or as a Lambda, in our symbols y and t."""
    return _without_constants(*read_loss(loss))


def read_activation(activation: Any) -> tuple[sp.Expr, Constants]:
    """An activation in our symbols, and the user's symbol for each of its free constants."""
    if isinstance(activation, str) and activation.lower() in ACTIVATIONS:
        return ACTIVATIONS[activation.lower()], {}
    if isinstance(activation, sp.FunctionClass) and 1 in activation.nargs:
        activation = activation(a)
    if isinstance(activation, sp.Lambda):
        variables, activation = list(activation.variables), activation.expr
    else:
        variables = list(activation.free_symbols) if isinstance(activation, sp.Expr) else []
        if len(variables) > 1:
            variables = [symbol for symbol in variables if str(symbol) in ("a", "x", "y", "z")]
    if len(variables) != 1:
        raise InputError(
            f"`activation` must be one of {', '.join(ACTIVATIONS)}, a SymPy expression in exactly one symbol "
            f"besides its constants, or a sympy.Lambda(symbol, ...); not {activation!r}."
        )
    return _in_our_symbols(activation, {variables[0]: a})


def read_loss(loss: Any) -> tuple[sp.Expr, Constants]:
    """The loss of one output in our symbols, and the user's symbol for each of its free constants."""
    if isinstance(loss, str) and loss.lower() in LOSSES:
        return LOSSES[loss.lower()], {}
    if isinstance(loss, str) and loss.lower() == SOFTMAX:
        raise InputError(f"These formulas are for one output. Use kernels.{SOFTMAX}_jet2 for this loss.")
    if not isinstance(loss, sp.Lambda) or len(loss.signature) != 2 or len(loss.variables) != 2:
        raise InputError(
            f"`loss` must be one of {', '.join([*LOSSES, SOFTMAX])}, or a "
            f"sympy.Lambda((output, target), ...); not {loss!r}."
        )
    expression, constants = _in_our_symbols(loss.expr, dict(zip(loss.variables, (y, t), strict=True)))
    if not expression.has(y):
        raise InputError(f"The loss {loss} does not depend on the output, its first variable.")
    return expression, constants


def _in_our_symbols(expression: sp.Expr, variables: dict[sp.Symbol, sp.Symbol]) -> tuple[sp.Expr, Constants]:
    constants: Constants = {}
    for index, given in enumerate(sorted(expression.free_symbols - set(variables), key=str)):
        name = str(given) if str(given) in _CONSTANT_NAMES - set(map(str, constants)) else f"k{index}"
        sign = "positive" if given.is_positive else "negative" if given.is_negative else "nonzero"
        constants[sp.Symbol(name, **{sign: True})] = given
    return exact(
        rename(expression, variables | {given: ours for ours, given in constants.items()})
    ), constants


def _without_constants(expression: sp.Expr, constants: Constants) -> sp.Expr:
    if constants:
        raise InputError(
            f"{expression.xreplace(constants)} depends on {sorted(map(str, constants.values()))}; give these "
            "values first. A network's activation is an expression in exactly one symbol."
        )
    return expression


def require_smooth(expression: sp.Expr, variable: sp.Symbol) -> None:
    if not is_smooth(expression, variable):
        raise AssumptionError(
            f"{expression} has a kink, or cannot be shown to have none, and the theory needs second "
            "derivatives. Try a smooth function, such as softplus in place of ReLU."
        )


def jet(expression: sp.Expr, variable: sp.Symbol, order: int, floats: bool = True) -> list[sp.Expr]:
    """Derivatives up to `order`, in stable forms. At a kink they are one-sided.

    For `floats` each is compared with mpmath, and may come in pieces. Otherwise each is one closed form.
    """
    if not is_smooth(expression, variable):
        expression = expression.rewrite(_CHOICES, sp.Piecewise)
    if expression in (ACTIVATIONS | LOSSES).values():  # the tests compare these with mpmath
        return derivatives(expression, variable, order)
    if floats:
        return [checked_derivative(expression, variable, k, not order) for k in range(order + 1)]
    if order > 2:  # nested, the size doubles with each order
        return derivatives(expression, variable, order)
    # Multiplied out, 1 + (y - t)² no longer shows that it is positive, and its ball is wider.
    return [stabilize(expression).diff(variable, k) for k in range(order + 1)]


def activation_kernel(
    name: str, expression: sp.Expr, order: int, floats: bool = True, constants: Iterable[sp.Symbol] = ()
) -> Kernel:
    """`name(a, *constants)` for order 0, and `name_jet<order>` above it."""
    return _jet_kernel(name, "φ(a)", [a, *constants], jet(expression, a, order, floats))


def loss_kernel(
    name: str, expression: sp.Expr, order: int, floats: bool = True, constants: Iterable[sp.Symbol] = ()
) -> Kernel:
    """`name(y, t, *constants)` for order 0, and `name_jet<order>` above it."""
    what = "ℓ(y, t) of each output y with target t"
    return _jet_kernel(name, what, [y, t, *constants], jet(expression, y, order, floats))


def _jet_kernel(name: str, what: str, arguments: list[sp.Symbol], values: list[sp.Expr]) -> Kernel:
    order = len(values) - 1
    if order == 0:
        return Kernel(name, f"{what}.", arguments, values[0])
    doc = f"{what}, and its derivatives in {arguments[0]} up to order {order}."
    return Kernel(f"{name}_jet{order}", doc, arguments, values)


def softmax_derivatives() -> tuple[sp.Expr, sp.Expr, sp.Expr]:
    """∂ℓ/∂y_k, ∂²ℓ/∂y_k² and ∂²ℓ/∂y_k∂y_j of ℓ = log Σ exp(y) - t·y, for any number of classes."""
    y_k, y_j, t_k, t_j, p_k, p_j = sp.symbols("y_k y_j t_k t_j p_k p_j", real=True)
    others, partition = sp.symbols("others Z", positive=True)
    total = sp.exp(y_k) + sp.exp(y_j) + others
    loss = sp.log(total) - t_k * y_k - t_j * y_j
    shares = {sp.exp(y_k): p_k * partition, sp.exp(y_j): p_j * partition}
    first, diagonal, cross = (
        sp.expand(loss.diff(*wrt).subs(total, partition).subs(shares))
        for wrt in ([y_k], [y_k, y_k], [y_k, y_j])
    )
    return first, diagonal, cross


def softmax_kernel() -> Kernel:
    """The value, the gradient, and the Hessian as diag(d) - f fᵀ."""
    logits, targets, shifted, log_p, p = (tensor(n, 1) for n in ("y", "t", "shifted", "log_p", "share"))
    p_k, p_j, t_k = sp.symbols("p_k p_j t_k", real=True)
    first, diagonal, cross = softmax_derivatives()
    factor = sp.powdenest(sp.sqrt(-cross.subs(p_j, p_k)), force=True)
    entries = [e.subs({p_k: p, t_k: targets}) for e in (first, sp.expand(diagonal + factor**2), factor)]
    return Kernel(
        f"{SOFTMAX}_jet2",
        "For logits y and class probabilities t along the last axis: ℓ, its gradient, and the "
        "vectors d and f of its Hessian diag(d) - f fᵀ.",
        [logits, targets],
        [-Total(targets * log_p), *entries],
        [
            (shifted, logits - Largest(logits)),
            (log_p, shifted - sp.log(Total(sp.exp(shifted)))),
            (p, sp.exp(log_p)),
        ],
    )


def exact(expression: sp.Expr) -> sp.Expr:
    """Floats as the decimals that they print as, so that 0.5 is 1/2 and a**2.0 is a square."""
    has_complex_root = any(p.is_number and p.is_real is False for p in expression.atoms(sp.Pow))
    if has_complex_root or expression.has(sp.I, sp.nan, sp.oo, -sp.oo, sp.zoo):
        raise InputError(f"{expression} must be real and finite.")
    return expression.xreplace({f: sp.Rational(repr(float(f))) for f in expression.atoms(sp.Float)})
