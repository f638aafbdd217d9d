"""How fast a function of the inputs can grow. It bounds the tails of a Gaussian expectation.

Balls cannot hold an unbounded input, so an `Envelope` goes through the same backpropagation in their place.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from flint import arb

from symplateau.errors import AssumptionError
from symplateau.proof.arithmetic import Arithmetic
from symplateau.series.balls import REAL_FUNCTIONS, Balls

_ZERO, _ONE, _INFINITY = arb(0), arb(1), arb.pos_inf()


@dataclass(frozen=True, eq=False)  # equal bounds do not make equal functions
class Envelope(Arithmetic):
    """A real function f of ξ, wherever r = max |ξ_i| is at least 1. Every field is an exact bound.

    low ≤ f ≤ high and |f| ≤ size · r^degree · exp(rate · r); if `decay` is finite, f ≥ exp(-decay · r).
    """

    low: Any
    high: Any
    size: Any
    degree: Any
    rate: Any
    decay: Any

    @staticmethod
    def of(value: Any) -> "Envelope":
        if isinstance(value, Envelope):
            return value
        return _bounded(arb(value).lower(), arb(value).upper())

    @staticmethod
    def coordinate() -> "Envelope":
        return Envelope(-_INFINITY, _INFINITY, _ONE, _ONE, _ZERO, _INFINITY)

    def tail(self, radius: float, dimension: int) -> Any:
        """A bound on the integral of |f| over r ≥ radius ≥ 1, for a standard normal ξ."""
        # Some coordinate is the largest, and r^degree lies below its tangent exponential at the radius.
        slope, edge = self.rate + self.degree / radius, arb(radius)
        beyond = (slope * slope / 2).exp() * ((edge - slope) / arb(2).sqrt()).erfc()
        return (dimension * self.size * (self.degree * (edge.log() - 1)).exp() * beyond).upper()

    def plus(self, other: Any) -> "Envelope":
        other = Envelope.of(other)
        decays = [first.decay for first, second in ((self, other), (other, self)) if second.low >= 0]
        return _tightened(
            self.low + other.low,
            self.high + other.high,
            self.size + other.size,
            max(self.degree, other.degree),
            max(self.rate, other.rate),
            min(decays, default=_INFINITY),
        )

    def times(self, other: Any) -> "Envelope":
        is_square, other = other is self, Envelope.of(other)
        ends = [_times(a, b) for a in (self.low, self.high) for b in (other.low, other.high)]
        low = min(end.lower() for end in ends)
        return _tightened(
            max(low, _ZERO) if is_square else low,
            max(end.upper() for end in ends),
            self.size * other.size,
            self.degree + other.degree,
            self.rate + other.rate,
            self.decay + other.decay,
        )

    def reciprocal(self) -> "Envelope":
        if self.high < 0:
            return -(-self).reciprocal()
        if not self.decay.is_finite():
            raise _unbounded("a quotient")
        low = 1 / self.high if self.high.is_finite() else _ZERO
        high = 1 / self.low if self.low > 0 else _INFINITY
        return _tightened(low, high, _ONE, _ZERO, self.decay, _logarithmic_size(self))


def _times(a: Any, b: Any) -> Any:
    return _ZERO if a.is_zero() or b.is_zero() else a * b  # an end at infinity is never reached


def _bounded(low: Any, high: Any) -> Envelope:
    return _tightened(low, high, _INFINITY, _ZERO, _ZERO, _INFINITY)


def _tightened(low: Any, high: Any, size: Any, degree: Any, rate: Any, decay: Any) -> Envelope:
    """The envelope with these bounds, rounded outwards, and with what each tells of the others."""
    low, high = low.lower(), high.upper()
    if low.is_finite() and high.is_finite():
        size, degree, rate = max(low.abs_upper(), high.abs_upper()), _ZERO, _ZERO
    if not (low <= high and size.is_finite()):
        raise _unbounded("an expression")
    if low > 0:
        decay = min(decay.upper(), max(_ZERO, (-low.log()).upper()))
    return Envelope(low, high, size.upper(), degree.upper(), rate.upper(), decay.upper())


def _unbounded(what: str) -> AssumptionError:
    return AssumptionError(
        f"The tails of the Gaussian expectation cannot be bounded: {what} may have a pole, or grow faster "
        "than an exponential of the inputs. Use samples."
    )


def _logarithmic_size(f: Envelope) -> Any:
    """A c with log |f| ≤ c r."""
    return (max(f.size, _ONE).log() + f.degree + f.rate).upper()


def _ends(name: str, f: Envelope, at_minus: Any, at_plus: Any) -> tuple[Any, Any]:
    """The range of an increasing function of f, given its limits at the two infinities."""
    function = REAL_FUNCTIONS[name]
    return (
        function(f.low) if f.low.is_finite() else at_minus,
        function(f.high) if f.high.is_finite() else at_plus,
    )


def _exp(f: Envelope) -> Envelope:
    is_linear = f.degree <= 1 and f.rate.is_zero()
    if not (is_linear or f.high.is_finite()):
        raise _unbounded("an exponential")
    low, high = _ends("exp", f, _ZERO, _INFINITY)
    return _tightened(low, high, _ONE, _ZERO, f.size, f.size if is_linear else _INFINITY)


def _log(f: Envelope) -> Envelope:
    if not f.decay.is_finite():
        raise _unbounded("a logarithm")
    low = f.low.log() if f.low > 0 else -_INFINITY
    high = f.high.log() if f.high.is_finite() else _INFINITY
    return _tightened(low, high, max(f.decay, _logarithmic_size(f)), _ONE, _ZERO, _INFINITY)


def _power(f: Envelope, exponent: Envelope) -> Envelope:
    """f^e for a positive f and an e that is bounded, and of one sign."""
    if exponent.high < 0:
        return _power(f, -exponent).reciprocal()
    logarithm = _log(f) * exponent
    if not (exponent.low > 0 and exponent.high.is_finite()):
        return _exp(logarithm)
    most = exponent.high
    low, high = _ends("exp", logarithm, _ZERO, _INFINITY)
    size = (most * max(f.size, _ONE).log()).exp()
    return _tightened(low, high, size, most * f.degree, most * f.rate, most * f.decay)


def _softplus(f: Envelope) -> Envelope:
    low, high = _ends("softplus", f, _ZERO, _INFINITY)
    return _tightened(low, high, f.size + 1, f.degree, f.rate, _INFINITY)


def _asinh(f: Envelope) -> Envelope:
    return _tightened(*_ends("asinh", f, -_INFINITY, _INFINITY), f.size, f.degree, f.rate, _INFINITY)


def _within(low: int, high: int) -> Callable[[Envelope], Envelope]:
    return lambda f: _bounded(arb(low), arb(high))


def _increasing(name: str, low: int, high: int) -> Callable[[Envelope], Envelope]:
    return lambda f: _bounded(*_ends(name, f, arb(low), arb(high)))


class Envelopes(Balls):
    """The domain of envelopes. Constants and weights stay real balls."""

    where = "for unbounded inputs"
    functions: ClassVar[Mapping[str, Callable[..., Any]]] = {
        "exp": _exp,
        "expm1": lambda f: _exp(f) - 1,
        "log": _log,
        "log1p": lambda f: _log(f + 1),
        "power": _power,
        "sqrt": lambda f: _power(f, Envelope.of(0.5)),
        "softplus": _softplus,
        "asinh": _asinh,
        "sinh": lambda f: (_exp(f) - _exp(-f)) / 2,
        "cosh": lambda f: (_exp(f) + _exp(-f)) / 2,
        "tanh": _increasing("tanh", -1, 1),
        "erf": _increasing("erf", -1, 1),
        "atan": _increasing("atan", -2, 2),
        "sigmoid": _increasing("sigmoid", 0, 1),
        "erfc": _within(0, 2),
        "sech2": _within(0, 1),
        "sech": _within(0, 1),
        "sin": _within(-1, 1),
        "cos": _within(-1, 1),
        "sinc": _within(-1, 1),
    }

    def element(self, value: Any) -> Any:
        return Envelope.of(value)
