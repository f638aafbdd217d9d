"""The chance that two correlated normal numbers are both positive, in floats, mpmath and balls."""

from typing import Any

import numpy as np

from symplateau.errors import AssumptionError
from symplateau.model.pairs.geometry import nonzero
from symplateau.validation import Array

_TINY = 2.0**-150  # its fifth power is still a float


def divisor(values: Array, domain: Any) -> Array:
    """`values`, with a number far below rounding for an exact 0. Balls allow no such stand-in."""
    if domain.dtype is float:
        return nonzero(values, _TINY)
    if domain.target == "mpmath":
        return nonzero(values, domain.context.eps**2)
    if (values == 0).any():
        raise AssumptionError("A ReLU unit has no incoming weights, so its integrals cannot be enclosed.")
    return values


def orthant(h: Array, k: Array, rho: Array, s: Array, domain: Any) -> tuple[Array, Array]:
    """P(a > 0, b > 0) for unit variances, the means h and k and s² = 1 - ρ²; and (k - ρh)/s.

    References
    ----------
    D. B. Owen, Tables for computing bivariate normal probabilities, Ann. Math. Statist. 27 (1956).
    """
    if domain.target == "ball":
        return np.frompyfunc(_enclosed, 4, 2)(h, k, rho, s)
    if domain.dtype is float:
        from scipy.special import ndtr, owens_t
    else:
        ndtr, owens_t = _precise_functions(domain.context)
        s = nonzero(s, domain.context.eps)
    h, k = divisor(h, domain), divisor(k, domain)
    u = (k - rho * h) / s
    halves = ndtr(h) + ndtr(k) - ((h > 0) != (k > 0)).astype(int)
    return halves / 2 - owens_t(h, u / h) - owens_t(k, (s * h - rho * u) / k), u


def _precise_functions(mp: Any) -> tuple[Any, Any]:
    """The normal distribution function and Owen's T, in an mpmath context."""

    def normal(x: Any) -> Any:
        return mp.ncdf(x) if x * x < 2 * mp.prec else mp.mpf(int(x > 0))

    def owens_t(h: Any, slope: Any) -> Any:
        if abs(slope) > 1:  # Owen's reflection keeps the integrand smooth
            near, far = normal(abs(h)), normal(abs(h * slope))
            return mp.sign(slope) * ((near + far) / 2 - near * far - owens_t(h * slope, 1 / abs(slope)))
        if h * h > 2 * mp.prec:
            return mp.zero
        return mp.quad(lambda x: mp.exp(-h * h * (1 + x * x) / 2) / (1 + x * x), [0, slope]) / (2 * mp.pi)

    return np.frompyfunc(normal, 1, 1), np.frompyfunc(owens_t, 2, 1)


def _enclosed(h: Any, k: Any, rho: Any, s: Any) -> tuple[Any, Any]:
    """Price's theorem, integrated over the angle asin ρ. The integrand has no branch cut."""
    from flint import acb, arb

    h, k, rho, s = map(arb, (h, k, rho, s))
    first, second = ((-x / arb(2).sqrt()).erfc() / 2 for x in (h, k))
    if s == 0:
        if not (rho > 0 and h.mid() == k.mid()):
            raise AssumptionError(
                "Two kinks are exactly parallel, as in one input or within one unit, and balls cannot "
                "enclose their integrals."
            )
        return first, s
    angle = arb.atan2(rho, s)

    def density(share: Any, _: bool) -> Any:
        sine, cosine = (share * angle).sin_cos()
        return (-(h * h - 2 * h * k * sine + k * k) / (2 * cosine * cosine)).exp()

    return first * second + angle * acb.integral(density, 0, 1).real / (2 * arb.pi()), (k - rho * h) / s
