"""The top of a module of Numba kernels: dispatch on arrays, and elementary functions without branches.

The C library's functions take one number at a time, and would keep LLVM from vectorizing a loop. The
package has its own for vector registers, but a written file may need nothing besides Numba.
"""

import functools
import math
from collections.abc import Iterable

from symplateau.codegen.fits import SCALED_ERFC, fit, mp

_DISPATCH = '''import math
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from numba.extending import overload

_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}
_compiled = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
# Only compiled code calls these. Their wrappers for Python and C would take a third of the time to compile.
_inner = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, no_rewrites=True, **_OPTIONS)
_inlined = numba.njit(inline="always", **_OPTIONS)
_POINTS_PER_THREAD = 200_000  # fewer do not repay its start


def _are_numbers(*types):
    return all(isinstance(kind, numba.types.Number) for kind in types)


def _at(x, i):
    return x[i] if np.ndim(x) else x


@overload(_at, jit_options=_OPTIONS)
def _(x, i):
    return (lambda x, i: x) if _are_numbers(x) else (lambda x, i: x[i])


def _flat(x, shape):
    """One value for each point, or a number that serves them all."""
    return x.ravel() if x.shape == shape else np.broadcast_to(x, shape).ravel() if x.ndim else float(x)


@overload(_flat)
def _(x, shape):
    return (lambda x, shape: x) if _are_numbers(x) else (lambda x, shape: np.broadcast_to(x, shape).ravel())


def _on_arrays(loop, count, *arguments):
    arguments = [np.asarray(x, float) for x in arguments]
    shape = np.broadcast_shapes(*(x.shape for x in arguments))
    size = math.prod(shape)
    results = np.empty((count, size))  # as one block, its pages are reused from call to call
    flat = [*(_flat(x, shape) for x in arguments), *results]
    threads = min(numba.config.NUMBA_NUM_THREADS, size // _POINTS_PER_THREAD)
    if threads < 2:
        loop(*flat)
    else:
        parts = [slice(size * k // threads, size * (k + 1) // threads) for k in range(threads)]
        with ThreadPoolExecutor(threads - 1) as pool:
            others = [pool.submit(loop, *(_at(x, part) for x in flat)) for part in parts[1:]]
            loop(*(_at(x, parts[0]) for x in flat))
            for other in others:
                other.result()
    return tuple(result.reshape(shape)[()] for result in results)


def _over_batches(kernel, ranks, *arguments):
    arguments = [np.asarray(x, float) for x in arguments]
    batch = np.broadcast_shapes(*(x.shape[: x.ndim - rank] for x, rank in zip(arguments, ranks)))
    wide = [np.broadcast_to(x, batch + x.shape[x.ndim - rank :]) for x, rank in zip(arguments, ranks)]
    results = [kernel(*(x[index].copy() for x in wide)) for index in np.ndindex(batch)]

    def stacked(values):
        return np.reshape(values, batch + np.shape(values[0]))[()]

    return tuple(map(stacked, zip(*results))) if isinstance(results[0], tuple) else stacked(results)


@_compiled
def solve(A, b, n):
    """Overwrite b by the solution of A x = b. Numba's own solver needs SciPy."""
    for j in range(n):
        pivot = j
        for i in range(j, n):
            if abs(A[i * n + j]) > abs(A[pivot * n + j]):
                pivot = i
        b[j], b[pivot] = b[pivot], b[j]
        for k in range(j, n):
            A[j * n + k], A[pivot * n + k] = A[pivot * n + k], A[j * n + k]
        for i in range(n):
            factor = 0.0 if i == j else A[i * n + j] / A[j * n + j]
            for k in range(j + 1, n):
                A[i * n + k] -= factor * A[j * n + k]
            b[i] -= factor * b[j]
    for j in range(n):
        b[j] /= A[j * n + j]
'''

_ELEMENTARY = '''

_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer, and leaves that integer in the low bits
_LN2_HIGH, _LN2_LOW = {ln2}  # small multiples of the first are exact


@_inner
def _where(condition, then, otherwise):
    return then if condition else otherwise


@_inner
def _larger(x, y):
    return y if x < y else x


@_inner
def _exponential(x):
    """p, f and g, where exp(x) = (1 + p) f g. Two powers of 2 reach the ends of the range of floats."""
    x = 710.0 if x > 710.0 else -746.0 if x < -746.0 else x
    shifted = x * {log2e} + (_ROUNDER + 2046)
    k = shifted - (_ROUNDER + 2046)
    r = x - k * _LN2_HIGH - k * _LN2_LOW
    bits = np.float64(shifted).view(np.int64) & 4095
    f, g = np.int64(bits >> 1 << 52).view(np.float64), np.int64(bits - (bits >> 1) << 52).view(np.float64)
    return r + r * r * ({expm1}), f, g


@_inner
def _exp(x):
    p, f, g = _exponential(x)
    return (1.0 + p) * f * g


@_inner
def _expm1(x):
    p, f, g = _exponential(x)
    return _where(x > 700.0, (1.0 + p) * f * g, p * (f * g) + (f * g - 1.0))


@_inner
def _tanh(x):
    p, f, g = _exponential(-2.0 * abs(x))
    below_one = p * (f * g) + (f * g - 1.0)
    return math.copysign(below_one / (2.0 + below_one), x)


@_inner
def _log(x):
    tiny = x < 2.0**-1022
    bits = np.float64(_where(tiny, x * 2.0**54, x)).view(np.int64)
    k = (bits - np.float64(math.sqrt(0.5)).view(np.int64)) >> 52
    f = np.int64(bits - (k << 52)).view(np.float64) - 1.0  # x = 2^k (1 + f), with 1 + f within √2 of 1
    power = np.int64(k + np.float64(_ROUNDER).view(np.int64)).view(np.float64) - _ROUNDER - 54.0 * tiny
    s = f / (2.0 + f)
    r = s * s
    value = power * _LN2_HIGH + (f - (s * (f - r * ({atanh})) - power * _LN2_LOW))
    return _where(x > 0.0, _where(x < math.inf, value, x), _where(x == 0.0, -math.inf, math.nan))


@_inner
def _log1p(x):
    lost = (x - ((1.0 + x) - 1.0)) / (1.0 + x)
    return _log(1.0 + x) + _where(abs(lost) < 1.0, lost, 0.0)'''

_ERROR_FUNCTIONS = '''


@_inner
def _erfc(x):
    """From exp(-x²), and a function that is smooth in r = (|x| - 4)/(|x| + 4)."""
    inverse = 1.0 / (abs(x) + 4.0)
    r = 1.0 - 8.0 * inverse
    tail = ({erfc}) * inverse * _exp(-(x * x))
    return _where(x < 0.0, 2.0 - tail, tail)


@_inner
def _erf(x):
    r = x * x
    return _where(r < 0.25, x * ({erf}), math.copysign(1.0 - _erfc(abs(x)), x))'''


def _horner(coefficients: Iterable[float]) -> str:
    """A polynomial in r, from its constant term on."""
    highest, *rest = reversed([float(c) for c in coefficients])
    return functools.reduce(lambda inner, c: f"{c!r} + r * ({inner})", rest, repr(highest))


def erfc_polynomial() -> str:
    """(x + 4) exp(x²) erfc(x) in r = (x - 4)/(x + 4), up to x = 28, where erfc is 0."""
    return _horner(fit(*SCALED_ERFC)[::-1])


def source(with_erf: bool) -> str:
    """Each polynomial has the terms that bring it to rounding on its interval."""
    high = mp.fadd(mp.ln2, 0, prec=32)
    text = _DISPATCH + _ELEMENTARY.format(
        ln2=f"{float(high)!r}, {float(mp.ln2 - high)!r}",
        log2e=repr(1 / math.log(2)),
        expm1=_horner(1 / math.factorial(k) for k in range(2, 14)),
        atanh=_horner(2 / k for k in range(3, 23, 2)),
    )
    erf = _horner(2 / mp.sqrt(mp.pi) * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(12))
    return text + _ERROR_FUNCTIONS.format(erfc=erfc_polynomial(), erf=erf) if with_erf else text
