"""The table of any two smooth activations, by Mehler's series in their Hermite coefficients.

This is a product of two trapezoid rules, with the joint density expanded so that each unit is integrated
once, not once for each partner. The remainder is at most the product of the two units' own remainders,
whatever their correlation, so merged units lose nothing.
"""

import functools
import math
from typing import Any

import numpy as np

from symplateau.errors import LimitError
from symplateau.model.nonlinearities import Activation
from symplateau.model.pairs.geometry import Geometry, Plain, nonzero
from symplateau.model.resolution import density
from symplateau.series.domains import Domain
from symplateau.validation import Array

_MOST_TERMS = 4096  # 20 MB of Hermite functions; it is enough for tanh of a sum whose deviation is 3.5
_MOST_PRECISE_TERMS = 1024  # a second or so in mpmath
_RUN = 32  # it divides every number of terms
_MOST_REACH = 36  # deviations; the density is still a float there


def hermite_table(
    first: Activation, second: Activation, pair: Geometry, order: int, domain: Domain, digits: int
) -> tuple[Plain, float] | None:
    """The entries with j + k ≤ order, and their relative error. None if a unit is too steep."""
    size_a, size_b = pair.var_a**0.5, pair.var_b**0.5
    rows_lead = (
        first == second
        and all(  # the rows' units are also the first columns
            np.array_equal(row.T, column[:, : len(row)]) for row, column in (pair[0:2], pair[2:4])
        )
    )
    most = _MOST_TERMS if domain.dtype is float else _MOST_PRECISE_TERMS
    # A frequency f of φ² needs about f² terms for 16 digits. Fewer nodes could alias it unseen.
    frequency = max(_frequency(first) * float(size_a.max()), _frequency(second) * float(size_b.max()))
    if not frequency**2 <= _MOST_TERMS:
        return None
    terms = _rounded_up(min(most, (frequency * digits / 16) ** 2))
    while True:
        right, error = _coefficients(second, pair.mean_b.T, size_b.T, order, terms, domain, digits)
        if rows_lead:
            left = right[:, : len(size_a)]
        else:
            left, left_error = _coefficients(first, pair.mean_a, size_a, order, terms, domain, digits)
            error = max(error, left_error)
        if error <= 10.0**-digits or (terms == most and domain.dtype is not float):
            break
        if terms == most:
            return None
        terms = _rounded_up(terms + 1)

    powers = _powers(pair.cross / nonzero(size_a * size_b), terms)
    by_second = functools.cache(lambda k: powers * right[k])
    return functools.cache(lambda j, k: (by_second(k) @ left[j][..., None])[..., 0]), error


def _powers(values: Array, count: int) -> Array:
    """values^n for n < count, along a new last axis. Two short runs of products give them all."""

    def run(base: Array, length: int) -> Array:
        powers = np.repeat(base[..., None], length, axis=-1)
        powers[..., 0] = 1
        np.cumprod(powers, axis=-1, out=powers)
        if powers.dtype == float:  # end each series before its powers turn denormal, which is slow
            powers[np.abs(powers) < 1e-75] = 0
        return powers

    low = run(values, _RUN)
    high = run(low[..., -1] * values, count // _RUN)
    return (high[..., None] * low[..., None, :]).reshape(*values.shape, count)


@functools.lru_cache(maxsize=256)
def _frequency(function: Activation) -> float:
    try:
        return 2 * math.pi * density(function)
    except LimitError:  # it is too sharp, or grows too fast, for any one step
        return np.finfo(float).max ** 0.25


def _rounded_up(terms: float) -> int:
    """To one of a few sizes, whose Hermite functions are kept."""
    return min(size for power in range(6, 14) for size in (2**power, 3 * 2**power // 2) if size >= terms)


def _coefficients(
    function: Activation, means: Array, sizes: Array, order: int, terms: int, domain: Domain, digits: int
) -> tuple[Array, float]:
    """E[φ^(j)(mean + size z) He_n(z)]/√n! as (j, unit, n), and the share of φ^(j)² that they miss."""
    reach = math.ceil(math.sqrt(4 * math.log(10) * digits))  # where the root of the density is negligible
    while True:
        nodes, roots, functions = _hermite_functions(terms, reach, domain)
        values = np.array(function.jet(means + sizes * nodes, order, domain)) * roots
        squares = np.asarray(values, float) ** 2
        totals = squares.sum(axis=-1) + np.finfo(float).tiny
        ends = float(((squares[..., 0] + squares[..., -1]) / totals).max())
        if not ends > 10.0 ** (-1.5 * digits) or reach >= _MOST_REACH:
            break
        reach += 4  # the activation grows fast
    if domain.dtype is float:
        middle, coefficients = len(nodes) // 2, np.zeros((*values.shape[:2], terms))
        right, left = values[..., middle:], values[..., middle::-1]
        for parity, part in enumerate([right + left, right - left]):
            used = part.any(axis=-1)  # without a bias, half of tanh's are 0
            coefficients[used, parity::2] = part[used] @ functions[parity]
    else:
        mp: Any = domain.context  # type: ignore[attr-defined]
        whole = np.frompyfunc(lambda x: int(mp.ldexp(x, 2 * mp.prec)), 1, 1)(values)
        products = np.array(
            (type(functions)(whole.reshape(-1, len(nodes)).tolist()) * functions).entries(), object
        )
        coefficients = np.frompyfunc(lambda x: mp.ldexp(int(x), -4 * mp.prec), 1, 1)(
            products.reshape(*values.shape[:2], terms)
        )
    # The coefficients fall at least as exp(-c√n), so the last eighth outweighs all that follow.
    tails = (coefficients[..., -terms // 8 :].astype(float) ** 2).sum(axis=-1)
    return coefficients, max(float((tails / totals).max()), math.sqrt(ends) * 10.0 ** (-digits / 4))


@functools.lru_cache(maxsize=16)
def _hermite_functions(terms: int, reach: int, domain: Domain) -> tuple[Array, Array, Any]:
    """The nodes, the roots of their weights, and He_n/√n! times those roots as (nodes, n).

    In floats the last are split into even and odd n, each on the nodes from 0 on, which halves the work.
    In mpmath they are whole numbers with 2 · prec binary places, which python-flint multiplies quickly.
    """
    step = math.pi / (math.sqrt(terms) + 2)  # He_n has frequencies up to √n
    nodes = domain.from_floats(np.arange(-math.ceil(reach / step), math.ceil(reach / step) + 1)) * step
    if domain.dtype is float:
        roots = np.exp(-(nodes**2) / 4)
        roots /= np.linalg.norm(roots)
        rows = [0 * roots, roots]
        for n in range(terms - 1):
            rows.append((nodes * rows[-1] - math.sqrt(n) * rows[-2]) / math.sqrt(n + 1))
        half = np.array(rows[1:]).T[len(nodes) // 2 :]
        half[0] /= 2  # both sides count the middle node
        return nodes, roots, (half[:, ::2].copy(), half[:, 1::2].copy())
    from flint import fmpz_mat

    mp: Any = domain.context  # type: ignore[attr-defined]
    roots = np.frompyfunc(mp.exp, 1, 1)(-(nodes**2) / 4)
    roots, bits = roots / mp.norm(list(roots)), 2 * mp.prec
    whole = np.frompyfunc(lambda x: int(mp.ldexp(x, bits)), 1, 1)
    points, rows = whole(nodes), [whole(0 * roots), whole(roots)]
    for n in range(terms - 1):
        rows.append(
            (points * rows[-1] - math.isqrt(n << 2 * bits) * rows[-2]) // math.isqrt(n + 1 << 2 * bits)
        )
    return nodes, roots, fmpz_mat(np.array(rows[1:]).T.tolist())
