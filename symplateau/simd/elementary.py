"""Elementary functions on `Lanes`, without branches, to a few ulp. NaN passes through all of them.

The C library's versions take one number at a time, and would cost more than the rest of a step.
Each function reduces its argument to a short interval, where mpmath fits a Chebyshev polynomial.
Work that two calls share, such as tanh and sech2 of one argument, is merged by the compiler.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from symplateau.codegen.fits import ERFC_CENTER, ERFC_END, SCALED_ERFC, fit, mp
from symplateau.simd.lanes import REAL, WHOLE, Lanes, call, greatest, least, repeat, when, where
from symplateau.simd.memory import Memory

_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, and leaves that integer in the low bits
_BIAS, _MANTISSA = 1023, 52
_LARGEST_ANGLE = 1e6


def _polynomial(x: Lanes, function: Callable[[Any], Any], low: float, high: float, terms: int) -> Lanes:
    highest, *rest = fit(function, low, high, terms)
    return functools.reduce(lambda total, c: x * total + c, rest, x.like(highest))


def _pieces(constant: Any, count: int) -> list[float]:
    """Floats that sum to a constant; all but the last have 32 bits, so small multiples are exact."""
    pieces: list[float] = []
    for bits in [32] * (count - 1) + [53]:
        pieces.append(float(mp.fadd(constant - mp.fsum(pieces), 0, prec=bits)))
    return pieces


def _reduced(x: Lanes, period: Any, pieces: int, offset: int = 0) -> tuple[Lanes, Lanes]:
    """r and an integer whose low bits are k + offset, where x = k period + r."""
    shifted = x * float(1 / period) + (_ROUNDER + offset)
    k = shifted - (_ROUNDER + offset)
    return functools.reduce(lambda r, piece: r - k * piece, _pieces(period, pieces), x), shifted.view(WHOLE)


def _expm1_tail(r: Any) -> Any:
    return mp.hyp1f1(1, 3, r) / 2  # (exp(r) - 1 - r)/r²


def _exponential(x: Lanes, offset: int = _BIAS) -> tuple[Lanes, Lanes]:
    """p and k + offset, where exp(x) = 2^k (1 + p)."""
    r, k = _reduced(x, +mp.ln2, 2, offset)
    return r * r * _polynomial(r, _expm1_tail, -0.3466, 0.3466, 10) + r, k


def _power_of_two(biased: Lanes) -> Lanes:
    return (biased << _MANTISSA).view(REAL)


def exp_negative(x: Lanes) -> Lanes:
    """exp(x) for x ≤ 0, and 0 in place of a subnormal number."""
    p, k = _exponential(greatest(x, -_BIAS * math.log(2)))  # at the bound, the bits of 2^k spell 0
    return (p + 1) * _power_of_two(k)


def exp(x: Lanes) -> Lanes:
    p, k = _exponential(least(greatest(x, -746), 710), 2 * _BIAS)
    half = k >> 1  # two factors reach the ends of the range, which one cannot
    return (p + 1) * _power_of_two(half) * _power_of_two(k - half)


def expm1(x: Lanes) -> Lanes:
    p, k = _exponential(least(greatest(x, -40), 40))  # beyond these, rounding drops one of the two terms
    power = _power_of_two(k)
    return where(x > 40, exp(x), p * power + (power - 1))


def _cotangent_tail(square: Any) -> Any:
    r = mp.sqrt(square)
    return (r * mp.coth(r) - 1) / (2 * square)


def _saturation(x: Lanes) -> tuple[Lanes, Lanes]:
    """tanh |x| and 1 - tanh |x|, neither by cancellation, for one division.

    With |x| = r - k ln(2)/2, exp(-2|x|) = 2^k (g - r)/(g + r), where g = r coth r needs few terms.
    """
    r, k = _reduced(least(abs(x), (_BIAS + 1) * math.log(2) / 2), -mp.ln2 / 2, 2, _BIAS + 1)
    half = r * r * _polynomial(r * r, _cotangent_tail, 0, 0.03003, 5) + (0.5 - r * 0.5)  # (g - r)/2
    gap = half * _power_of_two(k)
    size = half - gap * 0.5 + r
    inverse = 1 / (size + gap)
    return size * inverse, gap * inverse


def tanh(x: Lanes) -> Lanes:
    return _saturation(x)[0].call("copysign", x)


def sech2(x: Lanes) -> Lanes:
    size, gap = _saturation(x)
    return gap * size + gap


def sigmoid_of_twice(x: Lanes) -> Lanes:
    tail = _saturation(x)[1] * 0.5
    return where(x < 0, tail, 1 - tail)


def softplus_of_twice(x: Lanes) -> Lanes:
    return greatest(x + x, 0) - log1p(_saturation(x)[1] * -0.5)


def sinh(x: Lanes) -> Lanes:
    return tanh(x) * cosh(x)


def cosh(x: Lanes) -> Lanes:
    growth = exp(abs(x))
    return growth * 0.5 + 0.5 / growth


def _atanh_tail(square: Any) -> Any:
    return mp.hyp2f1(1, 1.5, 2.5, square) * 2 / 3  # (2 atanh(s) - 2s)/s³


def log(x: Lanes) -> Lanes:
    tiny = x < 2.0**-1022
    bits = where(tiny, x * 2.0**54, x).view(WHOLE)
    exponent = (bits - x.like(math.sqrt(0.5)).view(WHOLE)) >> _MANTISSA
    f = (bits - (exponent << _MANTISSA)).view(REAL) - 1  # x = 2^k (1 + f), with 1 + f within √2 of 1
    k = (exponent + x.like(_ROUNDER).view(WHOLE)).view(REAL) - where(tiny, _ROUNDER + 54, _ROUNDER)
    s = f / (f + 2)
    high, low = _pieces(+mp.ln2, 2)
    value = k * high + (f - (s * (f - s * s * _polynomial(s * s, _atanh_tail, 0, 0.0295, 7)) - k * low))
    return where(x > 0, where(x < math.inf, value, x), where(x == 0, -math.inf, math.nan))


def log1p(x: Lanes) -> Lanes:
    rounded = x + 1
    lost = (x - (rounded - 1)) / rounded
    return log(rounded) + where(abs(lost) < 1, lost, 0)


def _erfc_of_size(x: Lanes) -> Lanes:
    """erfc |x|, as exp(-x²) times a function that is smooth in t = (|x| - 4)/(|x| + 4)."""
    size = least(abs(x), ERFC_END)
    inverse = 1 / (size + ERFC_CENTER)
    factor = _polynomial(2 * size * inverse - 1, *SCALED_ERFC) * inverse
    rounding = size.call("fma", size, -(size * size))  # of x², which exp would magnify
    return (factor - factor * rounding) * exp_negative(-(x * x))


def erfc(x: Lanes) -> Lanes:
    tail = _erfc_of_size(x)
    return where(x < 0, 2 - tail, tail)


def _erf_ratio(square: Any) -> Any:
    return mp.hyp1f1(0.5, 1.5, -square) * 2 / mp.sqrt(mp.pi)  # erf(x)/x


def erf(x: Lanes) -> Lanes:
    near = x * _polynomial(x * x, _erf_ratio, 0, 1, 12)
    return where(abs(x) < 1, near, (1 - _erfc_of_size(x)).call("copysign", x))


def _sine_tail(square: Any) -> Any:
    return -mp.hyp1f2(1, 2, 2.5, -square / 4) / 6  # (sin(r) - r)/r³


def _cosine_tail(square: Any) -> Any:
    return -mp.hyp1f2(1, 1.5, 2, -square / 4) / 2  # (cos(r) - 1)/r²


def _sinusoid(x: Lanes, quarters: int, name: str) -> Lanes:
    r, k = _reduced(x, mp.pi / 2, 3)
    sine = r * (r * r) * _polynomial(r * r, _sine_tail, 0, 0.617, 7) + r
    cosine = r * r * _polynomial(r * r, _cosine_tail, 0, 0.617, 7) + 1
    k += quarters
    result = Memory.on_stack(1, x.width)
    result[0] = (where((k & 1) == 0, sine, cosine).view(WHOLE) ^ (k >> 1 << 63)).view(REAL)
    with when((far := abs(x) > _LARGEST_ANGLE).any()):
        result[0] = where(far, library(name, x), result[0])
    return result[0]


def sin(x: Lanes) -> Lanes:
    return _sinusoid(x, 0, "sin")


def cos(x: Lanes) -> Lanes:
    return _sinusoid(x, 1, "cos")


def _arctangent_tail(square: Any) -> Any:
    return -mp.hyp2f1(1, 1.5, 2.5, -square) / 3  # (atan(r) - r)/r³


def atan(x: Lanes) -> Lanes:
    r = least(abs(x), 1 / abs(x))
    angle = r * (r * r) * _polynomial(r * r, _arctangent_tail, 0, 1, 21) + r
    return where(abs(x) > 1, math.pi / 2 - angle, angle).call("copysign", x)


def sqrt(x: Lanes) -> Lanes:
    return x.call("sqrt")


def library(name: str, *arguments: Any) -> Lanes:
    """A function of the C library, one lane at a time."""
    model = next(argument for argument in arguments if isinstance(argument, Lanes))
    count, width = len(arguments), model.width
    table = Memory.on_stack(count, width)
    for index, argument in enumerate(arguments):
        table[index] = model.like(argument)
    for lane in repeat(width):
        table.at(lane)[0] = Lanes(call(name, [table.at(lane)[i * width].value for i in range(count)]))
    return table[0]
