"""Ball arithmetic: every number is a midpoint with a radius, and is known to hold the true value."""

import math
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, ClassVar, Self

import flint
import numpy as np
from flint import arb

from symplateau.errors import AssumptionError
from symplateau.series.domains import PRECISION_LOCK, Domain
from symplateau.validation import Array


def whole_power(base: Any, exponent: int) -> Any:
    """By multiplication: python-flint's `**` is NaN for a ball that holds 0."""
    if exponent < 0:
        return whole_power(1 / base, -exponent)
    if exponent < 2:
        return base if exponent else arb(1)
    half = whole_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _sech2(x: Any) -> Any:
    root = x.sech()
    return root * root


def _sech2_from_tanh(x: Array, tanh: Array) -> Array:
    """1 - tanh², except where that would lose more than three digits."""
    values = arb(1) - tanh * tanh
    cancelled = ~(values > arb(1e-3))
    values[cancelled] = [_sech2(entry) for entry in x[cancelled]]
    return values


def _softplus(x: Any) -> Any:
    return x + (-x).exp().log1p() if x > 0 else x.exp().log1p()


_METHODS = (
    "exp expm1 log log1p sqrt sin cos tan sinh cosh tanh coth asin acos atan asinh acosh atanh erf erfc"
)
_MORE_METHODS = "cot sec csc sech csch erfi gamma ei si ci"

# Each takes balls, and returns one that holds every value on them: NaN if they leave its domain.
REAL_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(arb, name) for name in f"{_METHODS} {_MORE_METHODS}".split()},
    "sech2": _sech2,
    "sinc": lambda x: x.sinc() if x.is_finite() else arb.nan(),  # python-flint's is [-1, 1] even for NaN
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "softplus": _softplus,
    "power": lambda base, exponent: (exponent * base.log()).exp(),
    "atan2": arb.atan2,
    "abs": abs,
    "loggamma": arb.lgamma,
    "polygamma": lambda order, x: flint.acb(x).polygamma(order).real,
    "lambertw": arb.lambertw,
    "airyai": arb.airy_ai,
    "airybi": arb.airy_bi,
    "airyaiprime": lambda x: x.airy_ai(derivative=1),
    "airybiprime": lambda x: x.airy_bi(derivative=1),
    "besselj": lambda order, x: x.bessel_j(order),
    "besseli": lambda order, x: x.bessel_i(order),
}


class Balls(Domain):
    """Real balls with midpoints of `digits` digits. Compute inside `with Balls(digits) as domain:`.

    Code that is generated for balls calls `functions`, so a subclass can put other enclosures through it.
    """

    exact, cost, target = False, 0.3, "ball"
    functions: ClassVar[Mapping[str, Callable[..., Any]]] = REAL_FUNCTIONS
    where: ClassVar[str] = "on real balls"  # for the message about a function that is missing

    def __init__(self, digits: int) -> None:
        self.digits = self.working_digits = digits
        self._outer_bits: list[int] = []
        # Its argument and its value. A jet asks next for sech² of the very same balls.
        self._last_tanh: tuple[list[Any], Array] | None = None

    def __enter__(self) -> Self:
        PRECISION_LOCK.acquire()
        self._outer_bits.append(flint.ctx.prec)
        flint.ctx.prec = max(53, math.ceil(self.digits * math.log2(10)))
        return self

    def __exit__(self, *_: object) -> None:
        flint.ctx.prec, self._last_tanh = self._outer_bits.pop(), None
        PRECISION_LOCK.release()

    def element(self, value: Any) -> Any:
        """A whole number, a float, a real ball or an element, as an element."""
        return value if isinstance(value, arb) else arb(value)

    def elements(self, values: Any) -> Array:
        if self.functions is REAL_FUNCTIONS and set(map(type, np.ravel(values).tolist())) == {arb}:
            return np.asarray(values)
        return np.asarray(np.frompyfunc(self.element, 1, 1)(values), object)

    def from_floats(self, values: Any) -> Array:
        return np.asarray(np.frompyfunc(arb, 1, 1)(np.asarray(values, float)), object)

    def convert(self, constant: Any) -> Any:
        if constant.is_Rational:
            return self.fraction(constant.p, constant.q)
        from symplateau.codegen.kernel import Kernel, module_source

        source = module_source("A constant.", [Kernel("constant", "Its ball.", [], constant)], self.target)
        return np.asarray(self.load(source).constant())[()]

    def to_sympy(self, element: Any) -> Any:
        raise AssumptionError("A ball cannot become a SymPy number without losing its radius.")

    def size(self, element: Any) -> Any:
        return arb(element).abs_lower()

    def load(self, source: str) -> ModuleType:
        module = super().load(source)
        vars(module)["balls"] = self  # generated code reaches every function and constant through this name
        return module

    def fraction(self, numerator: int, denominator: int) -> Any:
        return arb(flint.fmpq(numerator, denominator))

    def pi(self) -> Any:
        return arb.pi()

    def whole_power(self, base: Any, exponent: int) -> Any:
        return whole_power(self.elements(base), exponent)

    def apply(self, name: str, *arguments: Any) -> Any:
        """The function `name`, entry by entry."""
        if name not in self.functions:
            raise AssumptionError(
                f"There is no enclosure of {name} {self.where}, so nothing can be proved with it. Rewrite it "
                "in elementary functions, or use samples."
            )
        arrays = list(map(self.elements, arguments))
        if name == "sech2" and self._last_tanh and self._last_tanh[0] == arrays[0].tolist():
            return _sech2_from_tanh(arrays[0], self._last_tanh[1])
        values = np.frompyfunc(self.functions[name], len(arguments), 1)(*arrays)
        if name == "tanh" and self.functions is REAL_FUNCTIONS and arrays[0].ndim:
            self._last_tanh = arrays[0].tolist(), values.copy()
        return values


def to_matrix(array: Array) -> Any:
    """An array of balls as a flint.arb_mat; a vector becomes a column."""
    entries, rows = array.ravel().tolist(), len(array) if array.ndim else 1
    return flint.arb_mat(rows, len(entries) // rows, entries)


def from_matrix(matrix: Any) -> Array:
    """Any matrix of python-flint as an array of its entries."""
    entries = matrix.entries()
    return np.fromiter(entries, object, len(entries)).reshape(matrix.nrows(), matrix.ncols())


def as_integers(ball: Any) -> tuple[tuple[int, int], ...]:
    """The mantissa and the exponent of the midpoint and of the radius. Unlike a ball, they pickle."""
    parts = (ball.mid(), ball.rad()) if ball.is_finite() else ()
    return tuple((int(mantissa), int(exponent)) for mantissa, exponent in map(arb.man_exp, parts))


def from_integers(parts: tuple[tuple[int, int], ...]) -> Any:
    """The inverse of `as_integers`, to the last bit."""
    if not parts:
        return arb.nan()
    midpoint, (mantissa, exponent) = parts
    # python-flint raises a radius to the next number of 30 bits, even one that has 30. So start just below.
    return arb(midpoint, ((mantissa << 64) - 1, exponent - 64) if mantissa else 0)


def midpoints(array: Array) -> Array:
    """The midpoints as balls without a radius: choices that a proof then checks, never results."""
    return np.frompyfunc(lambda x: arb(x).mid(), 1, 1)(array)


def upper_bound(balls: Iterable[Any]) -> Any:
    """An exact bound on the size of every ball; infinite if one is not finite."""
    bounds = [arb(ball).abs_upper() for ball in balls]
    return max(bounds) if all(bound.is_finite() for bound in bounds) else arb.pos_inf()
