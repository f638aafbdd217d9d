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
from symplateau.series.domains import FLOATS, Domain
from symplateau.validation import EPS, Array

_TINY = 2.0**-150  # stands for a mean or a deviation of 0 in a quotient; its fifth power is still a float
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
def _erf_keys(order: int, centered: bool) -> list[tuple[int, int]]:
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
        chance = _orthant(mean_a / wide_a, mean_b / wide_b, rho, ((1 - rho) * (1 + rho)) ** 0.5, domain)[0]
        values = _kernel("erf", order, domain)(var_a, var_b, cross, mean_a, mean_b, chance)
    found = dict(zip(_erf_keys(order, centered), values, strict=True))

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
    size_a, size_b = nonzero(pair.var_a**0.5, _TINY), nonzero(pair.var_b**0.5, _TINY)
    rho, s = pair.cross / (size_a * size_b), np.where(pair.var_b == 0, 1, pair.rest / size_b)
    if centered:
        values = _kernel("relu_centered", order, domain)(rho, s)
    else:
        s = nonzero(s, EPS if domain is FLOATS else domain.from_floats(10.0) ** -domain.working_digits)  # type: ignore[attr-defined]
        h, k = (pair.mean_a + one[2]) / size_a, (pair.mean_b + other[2]) / size_b
        chance, u = _orthant(h, k, rho, s, domain)
        values = _kernel("relu", order, domain)(rho, s, h, k, u, chance)
    found, rest = dict(zip(_relu_keys(order), values, strict=True)), nonzero(pair.rest)

    def entry(j: int, k: int, m: int, n: int) -> Any:
        if (j, k, m, n) not in found:
            raise AssumptionError("With a kink, the loss has only two derivatives, and this needs more.")
        value = found[j, k, m, n] * (size_a ** (1 - j - m) * (one[0] * other[0]))
        value = value if k else value * size_b
        return value / rest**n if n else value

    return entry


def _orthant(h: Array, k: Array, rho: Array, s: Array, domain: Domain) -> tuple[Array, Array]:
    """P(a > 0, b > 0) for unit variances and the means h and k, and u = (k - ρh)/s.

    References
    ----------
    D. B. Owen, Tables for computing bivariate normal probabilities, Ann. Math. Statist. 27 (1956).
    """
    normal, owens_t = _special_functions(domain)
    tiny = _TINY if domain is FLOATS else domain.from_floats(_TINY) ** domain.working_digits  # type: ignore[attr-defined]
    h, k = nonzero(h, tiny), nonzero(k, tiny)
    u = (k - rho * h) / s
    halves = normal(h) + normal(k) - ((h > 0) != (k > 0)).astype(int)
    return halves / 2 - owens_t(h, u / h) - owens_t(k, (s * h - rho * u) / k), u


def _special_functions(domain: Domain) -> tuple[Callable[..., Array], Callable[..., Array]]:
    """The normal distribution function, and Owen's T."""
    if domain is FLOATS:
        from scipy.special import ndtr, owens_t

        return ndtr, owens_t
    if (mp := getattr(domain, "context", None)) is None:
        raise AssumptionError(
            "With biases, the pair integrals of erf and ReLU run only in floats and mpmath."
        )

    def precise_t(h: Any, slope: Any) -> Any:
        if abs(slope) > 1:  # Owen's reflection keeps the integrand smooth
            near, far = mp.ncdf(abs(h)), mp.ncdf(abs(h * slope))
            return mp.sign(slope) * ((near + far) / 2 - near * far - precise_t(h * slope, 1 / abs(slope)))
        if h * h > 2 * mp.prec:
            return mp.zero
        integral = mp.quad(lambda x: mp.exp(-h * h * (1 + x * x) / 2) / (1 + x * x), [0, slope])
        return integral / (2 * mp.pi)

    def normal(x: Any) -> Any:
        return mp.ncdf(x) if x * x < 2 * mp.prec else mp.mpf(x > 0)

    return np.frompyfunc(normal, 1, 1), np.frompyfunc(precise_t, 2, 1)


def _unit_means(
    form: ClosedForm, mean: Array, variance: Array, order: int, domain: Domain
) -> list[list[Any]]:
    """E of the derivatives up to `order` of the form's terms, and of its polynomial."""
    terms, coefficients = _numbers(form, domain)
    of_terms: list[Any] = [0] * (order + 1)
    for weight, gain, shift in terms:
        spread = nonzero(variance, _TINY) if form.base == "relu" else variance * gain**2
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
