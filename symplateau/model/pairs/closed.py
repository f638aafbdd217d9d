"""The table of a pair in closed form, from the generated kernels of erf, ReLU and powers."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from symplateau import kernels
from symplateau.errors import AssumptionError
from symplateau.model.pairs.forms import ClosedForm
from symplateau.model.pairs.geometry import Geometry, Plain, Table, nonzero, resolved
from symplateau.model.pairs.orthant import divisor, orthant
from symplateau.series.domains import Domain
from symplateau.validation import Array

_COMMITTED_MEANS = 5


@functools.lru_cache(maxsize=256)
def _kernel(family: str, order: int, domain: Domain) -> Callable[..., tuple[Array, ...]]:
    name = f"pair_{family}{order}"
    if domain.target == "numpy" and hasattr(kernels, name):
        return getattr(kernels, name)
    return getattr(domain.load(_source(family, order, domain.target)), name)


@functools.cache
def _source(family: str, order: int, target: str) -> str:
    from symplateau.codegen.kernel import module_source
    from symplateau.symbolic.pairs import kernel

    return module_source("Generated in memory.", [kernel(family, order)], target)


@functools.lru_cache(maxsize=256)
def _numbers(form: ClosedForm, domain: Domain) -> tuple[list[list[Any]], list[Any]]:
    """The form's terms and polynomial in `domain`."""

    def convert(number: Any) -> Any:
        return int(number) if isinstance(number, int) or number.is_Integer else domain.convert(number)

    return [list(map(convert, term)) for term in form.terms], list(map(convert, form.polynomial))


def closed_table(
    first: ClosedForm, second: ClosedForm, pair: Geometry, centered: bool, order: int, domain: Domain
) -> Table:
    """The entries with j + k + m + n ≤ order. `centered` says that every mean is 0 at any θ."""
    base_table = _relu_table if first.base == "relu" else _erf_table
    parts = [
        base_table(one, other, pair, centered and one[2] == 0 and other[2] == 0, order, domain)
        for one in _numbers(first, domain)[0]
        for other in _numbers(second, domain)[0]
    ]
    if first.polynomial or second.polynomial:
        parts.append(resolved(_polynomial_table(first, second, pair, order, domain), pair.slope))
    return parts[0] if len(parts) == 1 else lambda *key: sum(part(*key) for part in parts)


@functools.cache
def erf_keys(order: int, centered: bool) -> list[tuple[int, int]]:
    return [(j, k) for j in range(order + 1) for k in range(order + 1 - j) if not (centered and (j + k) % 2)]


def _erf_table(one: list, other: list, pair: Geometry, centered: bool, order: int, domain: Domain) -> Table:
    (weight_a, gain_a, shift_a), (weight_b, gain_b, shift_b) = one, other
    order = max(2, order + order % 2)
    var_a, var_b, cross = pair.var_a * gain_a**2, pair.var_b * gain_b**2, pair.cross * (gain_a * gain_b)
    if centered:
        values = _kernel("erf_centered", order, domain)(var_a, var_b, cross)
    else:
        mean_a, mean_b = pair.mean_a * gain_a + shift_a, pair.mean_b * gain_b + shift_b
        wide_a, wide_b = (var_a + 0.5) ** 0.5, (var_b + 0.5) ** 0.5
        rho = cross / (wide_a * wide_b)
        chance = orthant(mean_a / wide_a, mean_b / wide_b, rho, ((1 - rho) * (1 + rho)) ** 0.5, domain)[0]
        values = _kernel("erf", order, domain)(var_a, var_b, cross, mean_a, mean_b, chance)
    found = dict(zip(erf_keys(order, centered), values, strict=True))

    def plain(j: int, k: int) -> Any:
        if centered and (j + k) % 2:
            return 0
        return found[j, k] * (weight_a * weight_b * gain_a**j * gain_b**k)

    return resolved(plain, pair.slope)


@functools.cache
def _relu_keys(order: int) -> list[tuple[int, ...]]:
    keys = itertools.product(range(order + 1), repeat=4)
    return [(j, k, m, n) for j, k, m, n in keys if k <= j and m + n <= j + k <= order]


def _relu_table(one: list, other: list, pair: Geometry, centered: bool, order: int, domain: Domain) -> Table:
    order = 1 if order <= 2 else 2
    size_a, size_b = divisor(pair.var_a**0.5, domain), divisor(pair.var_b**0.5, domain)
    rho, s = pair.cross / (size_a * size_b), np.where(pair.var_b == 0, 1, pair.rest / size_b)
    if centered:
        values = _kernel("relu_centered", order, domain)(rho, s)
    else:
        h, k = (pair.mean_a + one[2]) / size_a, (pair.mean_b + other[2]) / size_b
        chance, u = orthant(h, k, rho, s, domain)
        values = _kernel("relu", order, domain)(rho, s, h, k, u, chance)
    found, rest = dict(zip(_relu_keys(order), values, strict=True)), nonzero(pair.rest)

    def entry(j: int, k: int, m: int, n: int) -> Any:
        if (j, k, m, n) not in found:
            raise AssumptionError("With a kink, the loss has only two derivatives, and this needs more.")
        value = found[j, k, m, n] * (size_a ** (1 - j - m) * (one[0] * other[0]))
        value = value if k else value * size_b
        return value / rest**n if n else value

    return entry


def _unit_means(
    form: ClosedForm, mean: Array, variance: Array, order: int, domain: Domain
) -> list[list[Any]]:
    """E of the derivatives up to `order` of the form's terms, and of its polynomial."""
    terms, coefficients = _numbers(form, domain)
    of_terms: list[Any] = [0] * (order + 1)
    for weight, gain, shift in terms:
        spread = divisor(variance, domain) if form.base == "relu" else variance * gain**2
        values = _kernel(f"mean_{form.base}", max(order, _COMMITTED_MEANS), domain)(
            mean * gain + shift, spread
        )
        of_terms = [total + values[j] * (weight * gain**j) for j, total in enumerate(of_terms)]
    powers = _kernel("mean_power", max(len(coefficients) - 1, _COMMITTED_MEANS), domain)(mean, variance)
    of_polynomial = [
        sum(powers[n - j] * (math.perm(n, j) * c) for n, c in enumerate(coefficients) if n >= j)
        for j in range(order + 1)
    ]
    return [of_terms, of_polynomial]


def _polynomial_table(
    first: ClosedForm, second: ClosedForm, pair: Geometry, order: int, domain: Domain
) -> Plain:
    """The products that hold a polynomial, by Mehler's series, which ends at its degree."""
    degree = max(len(first.polynomial), len(second.polynomial)) - 1
    terms_a, polynomial_a = _unit_means(first, pair.mean_a, pair.var_a, order + degree, domain)
    terms_b, polynomial_b = _unit_means(second, pair.mean_b, pair.var_b, order + degree, domain)

    @functools.cache
    def plain(j: int, k: int) -> Any:
        total = 0 * pair.cross
        for n in range(degree, -1, -1):
            whole_a = terms_a[j + n] + polynomial_a[j + n]
            product = whole_a * polynomial_b[k + n] + polynomial_a[j + n] * terms_b[k + n]
            total = total * pair.cross / (n + 1) + product
        return total

    return plain
