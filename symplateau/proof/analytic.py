"""Functions on wide complex balls about the real axis. A finite result proves that they are analytic there.

The error of a Gauss rule follows from the integrand's size on such a ball. A function with a branch cut is
continued from the real axis through its derivative, so that no cut can be crossed unnoticed.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from flint import acb, arb

from symplateau.proof.arithmetic import Arithmetic
from symplateau.series.balls import REAL_FUNCTIONS, Balls
from symplateau.validation import Array

_UNKNOWN = acb(arb.nan(), arb.nan())


@dataclass(frozen=True, eq=False)
class Affine(Arithmetic):
    """offset + slopes·ξ, for ξ in a `region` of balls. It stays so through sums and constant factors.

    A ball alone forgets how it depends on ξ, so a rotation and its inverse would each widen it.
    """

    offset: Any
    slopes: Array
    region: Array

    @staticmethod
    def coordinates(region: Array) -> Array:
        return np.array([Affine(0, row, region) for row in np.eye(len(region), dtype=int).astype(object)])

    def plus(self, other: Any) -> Any:
        if isinstance(other, Affine):
            return Affine(self.offset + other.offset, self.slopes + other.slopes, self.region)
        return self.ball() + other if isinstance(other, acb) else replace(self, offset=self.offset + other)

    def times(self, other: Any) -> Any:
        if isinstance(other, Affine | acb):
            return self.ball() * as_ball(other)
        return Affine(self.offset * other, self.slopes * other, self.region)

    def reciprocal(self) -> Any:
        return 1 / self.ball()

    def ball(self) -> Any:
        return self.offset + self.slopes @ self.region


def as_ball(value: Any) -> Any:
    return value.ball() if isinstance(value, Affine) else acb(value)


def _disc(radius: Any) -> Any:
    return acb(arb(0, radius.upper()), arb(0, radius.upper())) if radius.is_finite() else _UNKNOWN


def _tighter(first: Any, second: Any) -> Any:
    """Either one, given two enclosures of the same values."""
    return first if first.is_finite() and not second.rad() < first.rad() else second


def _hyperbolic_terms(z: Any) -> tuple[Any, Any]:
    """Lower bounds on cosh 2x and on cos 2y, for z = x + iy. Their sum is 2 |cosh z|²."""
    angle = 2 * z.imag.abs_upper()
    return (2 * z.real.abs_lower()).cosh().lower(), angle.cos().lower() if angle < arb.pi() else arb(-1)


def _tanh(z: Any) -> Any:
    # On a wide ball python-flint's own gives up long before a pole.
    cosh, cos = _hyperbolic_terms(z)
    if not (z.is_finite() and cosh + cos > 0):
        return _UNKNOWN
    return _tighter(z.tanh(), _disc(((cosh - cos) / (cosh + cos)).sqrt() if cos < 0 else arb(1)))


def _sech2(z: Any) -> Any:
    cosh, cos = _hyperbolic_terms(z)
    return _disc(2 / (cosh + cos)) if z.is_finite() and cosh + cos > 0 else _UNKNOWN


def _sigmoid(z: Any) -> Any:
    return (1 + _tanh(z / 2)) / 2


def _continued(name: str, derivative: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """An increasing function, by f(x + iy) = f(x) + iy · (a mean of f' between x and x + iy)."""

    def function(z: Any) -> Any:
        real, height = REAL_FUNCTIONS[name], z.imag.union(0)
        on_axis = real(z.real.lower()).union(real(z.real.upper()))
        return on_axis + acb(0, height) * derivative(acb(z.real, height))

    return function


_log = _continued("log", lambda z: 1 / z)


def _power(base: Any, exponent: Any) -> Any:
    return (exponent * _log(base)).exp()


class ComplexBalls(Balls):
    """The domain of those balls. Constants and weights stay real."""

    where = "off the real axis"
    functions: ClassVar[Mapping[str, Callable[..., Any]]] = {
        # These are entire.
        **{name: getattr(acb, name) for name in ("exp", "expm1", "sin", "cos", "sinh", "cosh", "sinc")},
        "erf": acb.erf,
        "erfc": acb.erfc,
        "sech": lambda z: 1 / z.cosh(),
        "tanh": _tanh,
        "sech2": _sech2,
        "sigmoid": _sigmoid,
        "softplus": _continued("softplus", _sigmoid),
        "log": _log,
        "log1p": lambda z: _log(1 + z),
        "power": _power,
        "sqrt": lambda z: _power(z, arb(0.5)),
        "atan": _continued("atan", lambda z: 1 / (1 + z * z)),
        "asinh": _continued("asinh", lambda z: _power(1 + z * z, arb(-0.5))),
    }

    def element(self, value: Any) -> Any:
        return value if isinstance(value, Affine | acb) else super().element(value)

    def apply(self, name: str, *arguments: Any) -> Any:
        if all(isinstance(value, arb) for argument in arguments for value in self.elements(argument).flat):
            return Balls(self.digits).apply(name, *arguments)  # a constant
        return super().apply(name, *map(np.frompyfunc(as_ball, 1, 1), arguments))
