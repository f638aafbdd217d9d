"""From equations to an engine: check the equilibrium, split the spectrum, and choose the center variables."""

import functools
import math
from typing import Any

import numpy as np
import scipy.linalg
import sympy as sp

from symplateau.errors import AssumptionError, InputError, NonFiniteError
from symplateau.manifold import exact_spectrum, float_spectrum
from symplateau.manifold.engine import SPARE_ORDERS, Engine, linearize, make_noise, refuse_large_tables
from symplateau.manifold.float_spectrum import Spectrum, axis_name, no_gap, offset
from symplateau.manifold.linear import LinearPart, as_graph, polynomial_at
from symplateau.manifold.quotients import exact_domain
from symplateau.manifold.system import System
from symplateau.manifold.tape import Field, Tape
from symplateau.series.domains import Domain, Floats, Multiprecision
from symplateau.validation import EPS, Array


def exact_engine(system: System, tape: Tape, order: int, rounded: bool = False) -> Engine:
    """`rounded` says that the rationals stand for floats that may be off in their last digit."""
    domain = exact_domain([*system.point, *tape.constants(1)])
    point = domain.array(system.point)
    value, jacobian = linearize(tape.bind(domain), point)
    for symbol, drift in zip(system.symbols, value - point if system.discrete else value, strict=True):
        if domain.size(drift):
            if rounded:
                advice = "Beside free symbols it must be exact, so write rounded floats as exact numbers."
                raise _not_an_equilibrium(system, symbol, domain.to_sympy(drift).evalf(3), advice)
            raise _not_an_equilibrium(system, symbol, domain.to_sympy(drift))
    n = len(system.variables)
    matrix = sp.Matrix(n, n, [domain.to_sympy(entry) for entry in jacobian[:n, :n].flat])
    factors = exact_spectrum.split_spectrum(matrix, system.discrete)
    if rounded:
        _refuse_near_misses(factors, matrix, system.discrete)
    dimension = sum(len(factor.center) - 1 for factor in factors)
    _check_dimension(system, dimension, order, "")

    coefficients = [c for factor in factors for c in factor.whole + factor.center]
    domain = exact_domain([*system.point, *tape.constants(order + SPARE_ORDERS), *coefficients])
    field, point = tape.bind(domain), domain.array(system.point)
    jacobian = linearize(field, point)[1]
    parts = (_divide(domain.array(factor.whole), domain.array(factor.center)) for factor in factors)
    polynomial = functools.reduce(np.convolve, parts)
    span = polynomial_at(polynomial, jacobian, domain)
    driving = [j for j in range(n) if any(map(domain.size, span[:, j]))]
    units = np.ones(len(point))
    center, others, slope = _choose(system, span, dimension, driving, domain, units)
    verdicts = {factor.attracts for factor in factors}
    attracts = False if False in verdicts else None if None in verdicts else True
    linear = LinearPart(domain, jacobian, center, others, slope, attracts, units, polynomial)
    return Engine(field, point, linear, system.discrete, tape.products(order))


def float_engine(system: System, tape: Tape, order: int, domain: Domain, tolerance: Any) -> Engine:
    n, discrete = len(system.variables), system.discrete
    jacobian, doubt = _float_jacobian(system, tape.bind(domain), domain.array(system.point), tolerance)
    spectrum = float_spectrum.split_spectrum(jacobian, doubt, domain, discrete, tolerance)
    dimension = len(spectrum.center) - len(system.parameters)
    distances = [abs(offset(eigenvalue, discrete)) for eigenvalue in spectrum.hyperbolic]
    nearest = float(min(distances, default=0))
    hint = f" The nearest is {nearest:.3g} away; if that is rounding, raise `tolerance`."
    _check_dimension(system, dimension, order, hint)
    polynomial = None
    if isinstance(domain, Multiprecision):
        # Polynomials in the matrix lose digits at each degree, by the ratio of the fastest rate to the gap.
        lost = sum(2 * math.log10(2) + float(domain.context.log10(spectrum.scale / d + 1)) for d in distances)
        domain = Multiprecision(domain.digits, 20 + math.ceil(2 * lost))
        jacobian, doubt = _float_jacobian(system, tape.bind(domain), domain.array(system.point), tolerance)
        spectrum = float_spectrum.split_spectrum(jacobian, doubt, domain, discrete, tolerance)
        roots = functools.reduce(np.convolve, ([1, -x] for x in spectrum.hyperbolic), np.ones(1, object))
        polynomial = np.array([domain.context.mpf(c.real) for c in roots])
        span = polynomial_at(polynomial, spectrum.matrix, domain)
        span = _orthonormal(span, len(spectrum.center), domain)
    else:
        span = _schur_vectors(spectrum, discrete)
    driving = [j for j in spectrum.driving if j < n]
    center, others, slope = _choose(
        system, span, dimension, driving, domain, spectrum.units, tolerance ** (2 / 3)
    )
    attracts = all(offset(eigenvalue, discrete) < 0 for eigenvalue in spectrum.hyperbolic)
    linear = LinearPart(domain, jacobian, center, others, slope, attracts, spectrum.units, polynomial)
    return Engine(tape.bind(domain), domain.array(system.point), linear, discrete, tape.products(order))


def _float_jacobian(system: System, field: Field, point: Array, tolerance: Any) -> tuple[Array, Array]:
    """The Jacobian at what must be an equilibrium, and its uncertainty. Entries within that are zero."""
    value, jacobian = linearize(field, point)
    if not np.isfinite(np.vstack([value, jacobian]).astype(float)).all():
        raise NonFiniteError("The field or its Jacobian overflows at the equilibrium. Rescale the variables.")
    trials = [linearize(field, point, make_noise(tolerance, seed)) for seed in range(3)]
    slack = (
        np.max([abs(other - value) for other, _ in trials], axis=0) + abs(point) * tolerance * system.discrete
    )
    # A root finder stops short of rounding, and shifting the origin by hand leaves a constant of its size.
    allowed = slack * tolerance ** (-1 / 4) + abs(jacobian).max(axis=1) * min(tolerance / 100, EPS)
    for symbol, drift, limit in zip(system.symbols, value - point * system.discrete, allowed, strict=True):
        if abs(drift) > limit:
            advice = "If the numbers have few digits, set `tolerance` to their relative accuracy."
            raise _not_an_equilibrium(system, symbol, f"{float(drift):.3g}", advice)
    doubt = np.max([abs(other - jacobian) for _, other in trials], axis=0)
    return np.where(abs(jacobian) <= doubt, 0, jacobian), doubt


def _schur_vectors(spectrum: Spectrum, discrete: bool) -> Array:
    """An orthonormal basis of the center subspace, in balanced units."""
    if not spectrum.hyperbolic:
        return np.eye(len(spectrum.matrix))
    nearest = min(spectrum.hyperbolic, key=lambda x: abs(offset(x, discrete)))
    border = abs(offset(nearest, discrete)) / 2
    try:
        _, vectors, count = scipy.linalg.schur(
            spectrum.matrix, sort=lambda re, im: abs(offset(complex(re, im), discrete)) < border
        )
    except scipy.linalg.LinAlgError:
        raise no_gap(nearest, discrete) from None
    if count != len(spectrum.center):
        raise no_gap(nearest, discrete)
    return vectors[:, :count]


def _orthonormal(span: Array, rank: int, domain: Multiprecision) -> Array:
    """A basis of the column space, by Gram-Schmidt on the longest column left."""
    columns = []
    for _ in range(rank):
        longest = span[:, (span * span).sum(axis=0).argmax()]
        columns.append(longest / domain.context.sqrt(longest @ longest))
        span = span - np.outer(columns[-1], columns[-1] @ span)
    return np.array(columns).T


def _divide(dividend: Array, monic: Array) -> Array:
    """The quotient of polynomials that divide exactly."""
    quotient = dividend.copy()
    for i in range(len(dividend) - len(monic) + 1):
        quotient[i + 1 : i + len(monic)] -= monic[1:] * quotient[i]
    return quotient[: len(dividend) - len(monic) + 1]


def _choose(
    system: System,
    span: Array,
    dimension: int,
    driving: list[int],
    domain: Domain,
    units: Array,
    tiny: Any = 0,
) -> tuple[list[int], list[int], Array]:
    """The center variables and parameters, the other variables, and the slope of the center subspace."""
    everything = range(len(system.variables))
    fixed = [[i] for i in system.parameter_indices]
    chosen = None
    if system.over is not None:
        chosen = as_graph(span, fixed + [[i] for i in system.over], domain, tiny)
    if chosen is None:
        # Variables that only follow the others come last.
        ranked = driving + [i for i in everything if i not in driving]
        default = as_graph(span, fixed + [driving] * dimension, domain, tiny and 1e-3)
        chosen = default or as_graph(span, fixed + [ranked] * dimension, domain)
        assert chosen is not None
        if system.over is not None:
            asked, possible = (
                _names(system, rows) for rows in (system.over, sorted(chosen[0][len(fixed) :]))
            )
            raise AssumptionError(
                f"The center manifold is not a graph over {asked}: a center direction leaves them unchanged. "
                f"Use over=[{possible}], or leave `over` out."
            )
    rows, basis = chosen
    center = [*(system.over or sorted(rows[len(fixed) :])), *system.parameter_indices]
    others = [i for i in everything if i not in center]
    slope = basis[np.ix_(others, [rows.index(i) for i in center])]
    return center, others, slope if domain.exact else slope * (units[others, None] / units[center])


def _names(system: System, indices: Any) -> str:
    return ", ".join(str(system.variables[i]) for i in indices)


def _check_dimension(system: System, dimension: int, order: int, hint: str) -> None:
    if dimension == 0:
        raise AssumptionError(
            "The equilibrium has no center directions: no eigenvalue of the Jacobian is on the "
            f"{axis_name(system.discrete)}, so the linear part decides everything. "
            f"Put the parameters at their critical values in `at`, and check `discrete`.{hint}"
        )
    if system.over is not None and len(system.over) != dimension:
        raise AssumptionError(
            f"The center manifold has dimension {dimension}, so it is not a graph over the "
            f"{len(system.over)} variables of `over`. Name {dimension}, or leave `over` out."
        )
    refuse_large_tables(dimension + len(system.parameters), order, system.discrete)


def _refuse_near_misses(factors: list[exact_spectrum.Factor], jacobian: sp.Matrix, discrete: bool) -> None:
    scale = max((abs(float(entry)) for entry in jacobian if entry.is_number), default=0)
    for factor in factors:
        if len(factor.center) == 1 and all(c.is_number for c in factor.whole):
            roots = np.roots(Floats().array(factor.whole))
            if abs(offset(roots, discrete)).min() < 1e-4 * scale:
                raise InputError(
                    "The field mixes rounded floats with free symbols, and an eigenvalue is too near the "
                    "center to be judged. Write the floats as exact numbers, or give the symbols values."
                )


def _not_an_equilibrium(system: System, symbol: sp.Symbol, drift: Any, advice: str = "") -> AssumptionError:
    kind = "a fixed point (an equilibrium of the map)" if system.discrete else "an equilibrium"
    shown = [x.evalf(6) if advice else x for x in system.point[:8]]  # only floats come with advice
    where = ", ".join(map(str, shown)) + ", ..." * (len(system.point) > 8)
    return AssumptionError(
        f"The point ({where}) is not {kind}: {symbol} {'moves by' if system.discrete else 'has the rate'} "
        f"{drift} there. Pass the equilibrium as `at`, exactly or to full precision, and list the symbols "
        f"that vanish at the bifurcation in `parameters`. {advice}".rstrip()
    )
