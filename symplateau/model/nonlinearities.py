"""Activations and losses as numerical functions with derivatives.

Built-in ones run on the committed kernels, without SymPy. Everything else (a user's expression, a
higher order, mpmath) is generated on first use from the same symbolic source.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from symplateau import kernels
from symplateau.errors import AssumptionError, InputError
from symplateau.series.domains import FLOATS, Domain
from symplateau.series.series import Series
from symplateau.validation import Array

SOFTMAX = "softmax_cross_entropy"


def _symbolic() -> Any:
    from symplateau.symbolic import catalog

    return catalog


@dataclass(frozen=True)
class _Function:
    """`source` is a built-in name, or an expression in the symbols of `symbolic.catalog`."""

    source: Any
    kind: ClassVar[str]
    arity: ClassVar[int]

    @classmethod
    def of(cls, given: Any) -> Self:
        """The function that a user means by `given`."""
        if isinstance(given, cls):
            return given
        if isinstance(given, str):
            kernel = getattr(kernels, f"{given.lower()}_jet1", None)
            if kernel is not None and kernel.__code__.co_argcount == cls.arity:
                return cls(given.lower())
        return cls(getattr(_symbolic(), f"{cls.kind}_expression")(given))

    @property
    def name(self) -> str:
        return str(self.source)

    @property
    def expression(self) -> Any:
        """The SymPy expression: in `symbolic.catalog.a` for an activation, in `y` and `t` for a loss."""
        if isinstance(self.source, str):
            return getattr(_symbolic(), f"{self.kind}_expression")(self.source)
        return self.source

    @functools.cached_property
    def smooth(self) -> bool:
        """False if it may have a kink, where a second derivative would silently miss a delta."""
        if isinstance(self.source, str):
            return hasattr(kernels, f"{self.source}_jet2")
        return _symbolic().is_smooth(self.source, _symbolic().a if self.arity == 1 else _symbolic().y)

    def require_smooth(self) -> None:
        if not self.smooth:
            raise AssumptionError(
                f"The {self.kind} {self.name} has a kink, or cannot be shown to have none, and this "
                "needs its second derivative. Try a smooth one, such as softplus or GELU in place of ReLU; "
                "`diagnose` works without."
            )


@functools.lru_cache(maxsize=256)
def _source(function: _Function, order: int, target: str) -> tuple[str, str]:
    """The name of the kernel for these derivatives, and a module that defines it."""
    from symplateau.codegen.kernel import module_source

    if function.source == SOFTMAX:
        kernel = _symbolic().softmax_kernel()
    else:
        make = getattr(_symbolic(), f"{function.kind}_kernel")
        kernel = make(function.kind, function.expression, order, floats=target == "numpy")
    return kernel.name, module_source("Generated in memory.", [kernel], target)


@functools.lru_cache(maxsize=256)
def _kernel(function: _Function, order: int, domain: Domain) -> Callable[..., tuple[Array, ...]]:
    if order >= 2:
        function.require_smooth()
    committed = isinstance(function.source, str) and domain.target == "numpy"
    kernel = getattr(kernels, function.name + (f"_jet{order}" if order else ""), None) if committed else None
    if kernel is None:
        name, source = _source(function, order, domain.target)
        kernel = getattr(domain.load(source), name)
        if not isinstance(function.source, str):
            from symplateau.symbolic.accuracy import with_limits

            kernel = with_limits(kernel, [function.source], order, domain)
    return kernel if order else lambda *arguments: (kernel(*arguments),)


def _jet(function: _Function, order: int, domain: Domain, argument: Any, *others: Array) -> tuple[Any, ...]:
    """The function and its derivatives in its first argument, which may be a truncated series."""
    if not isinstance(argument, Series):
        return _kernel(function, order, domain)(argument, *others)
    degrees = range(argument.basis.order + 1)
    values = _kernel(function, order + degrees[-1], domain)(argument.constant, *others)
    taylors = ([values[j + k] / math.factorial(k) for k in degrees] for j in range(order + 1))
    return tuple(argument.compose(*taylors))


class Activation(_Function):
    """φ. `Activation.of` takes a name, or a SymPy expression in one symbol."""

    kind = "activation"
    arity = 1

    def jet(self, a: Array, order: int, domain: Domain = FLOATS) -> tuple[Array, ...]:
        """φ(a) and its derivatives up to `order`, for numbers of `domain` or series of them."""
        return _jet(self, order, domain, a)


class LossJet(NamedTuple):
    """ℓ of each sample, and its derivatives in the outputs: the Hessian is diag(curvature) - cc^T."""

    value: Array  # (..., samples)
    slope: Array | None = None  # (..., outputs, samples), as are the others
    curvature: Array | None = None
    coupling: Array | None = None  # c; None where the outputs' losses simply add

    def hessian_times(self, change: Array) -> Array:
        """The change of `slope` for a change (..., outputs, samples) of the outputs."""
        if self.coupling is not None and self.coupling.dtype == float:
            # A softmax ignores a common shift. This one keeps a near-certain class from cancelling below.
            change = change - (change * (self.coupling > 0.5)).sum(axis=-2, keepdims=True)
        product = self.curvature * change
        if self.coupling is not None:
            product -= self.coupling * (self.coupling * change).sum(axis=-2, keepdims=True)
        return product


class Loss(_Function):
    """ℓ. `Loss.of` takes a name, or a sympy.Lambda((output, target), ...) that is summed over outputs."""

    kind = "loss"
    arity = 2

    @classmethod
    def of(cls, given: Any) -> Self:
        return cls(SOFTMAX) if isinstance(given, str) and given.lower() == SOFTMAX else super().of(given)

    @property
    def separable(self) -> bool:
        """Whether the loss is a sum over outputs. Only then has it an `expression` and a `jet`."""
        return self.source != SOFTMAX

    def jet(self, y: Array, t: Array, order: int, domain: Domain = FLOATS) -> tuple[Array, ...]:
        """The loss of each single output, and its derivatives up to `order`."""
        return _jet(self, order, domain, y, t)

    def evaluate(self, outputs: Array, targets: Array, order: int, domain: Domain = FLOATS) -> LossJet:
        """The loss of each sample to at least `order` ≤ 2, for arrays (..., outputs, samples)."""
        if self.separable:
            value, *rest = self.jet(outputs, targets, order, domain)
            return LossJet(value.sum(axis=-2), *rest)
        if domain.dtype is not float:  # with more digits, a sum that is not exactly 1 tilts the common shift
            targets = targets.copy()
            targets[..., -1, :] = 1 - targets[..., :-1, :].sum(axis=-2)
        value, *rest = _kernel(self, 2, domain)(outputs.mT, targets.mT)
        return LossJet(value, *(array.mT for array in rest))

    def check_targets(self, targets: Array) -> None:
        """Refuse targets (samples, outputs) for which the loss has no lower bound."""
        if self.source in ("binary_cross_entropy", SOFTMAX) and (targets.min() < 0 or targets.max() > 1):
            raise InputError(f"The targets of {self.name} must lie in [0, 1]; code the classes as 0 and 1.")
        if self.source == "poisson" and targets.min() < 0:
            raise InputError("The targets of the poisson loss are counts or rates, and cannot be negative.")
        if self.source == SOFTMAX and abs(targets.sum(axis=1) - 1).max() > 1e-6:  # float32 rounding passes
            raise InputError(f"Each row of the targets of {SOFTMAX} must sum to 1, or be one class number.")
