"""From equations to an engine: check the equilibrium, split the spectrum, and choose the coordinates."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from symplateau.errors import AssumptionError, InputError
from symplateau.manifold.engine import SPARE_ORDERS, Engine, refuse_large_tables
from symplateau.manifold.equilibrium import not_an_equilibrium, settle
from symplateau.manifold.exact_spectrum import ExactSplit, numerical_roots
from symplateau.manifold.fields import Field, TapeField
from symplateau.manifold.float_spectrum import Spectrum, no_gap, split_spectrum
from symplateau.manifold.linear import LinearPart, column_echelon, polynomial_at, schur
from symplateau.manifold.modes import Split, choose, none_chosen, offset
from symplateau.manifold.resonance import written
from symplateau.manifold.system import System
from symplateau.manifold.tape import Tape
from symplateau.series.domains import Domain, Multiprecision
from symplateau.series.quotients import exact_domain, holds
from symplateau.validation import Array

NEAR_MISS = (
    1e-4  # beside symbols, a rounded eigenvalue this near the axis, relative to the Jacobian, is refused
)


def exact_engine(system: System, tape: Tape, modes: Any, order: int, rounded: bool) -> tuple[Engine, Any]:
    """`rounded` says that the rationals stand for floats that may be off in their last digit."""
    n, domain = system.size, exact_domain([*system.point, *tape.constants(1)])
    field = TapeField(tape, domain, domain.array(system.point), system.discrete)
    drift, jacobian = field.linearize()
    for i in np.flatnonzero(drift):
        if domain.size(drift[i]):
            advice = (
                "Beside free symbols it must be exact, so write rounded floats as exact numbers." * rounded
            )
            value = domain.to_sympy(drift[i])
            raise not_an_equilibrium(system, i, value.evalf(3) if rounded else value, advice)
    split = ExactSplit(jacobian[:n, :n], domain, modes, system.discrete, system.conditions)
    if rounded:
        _refuse_near_misses(split, [domain.to_sympy(entry) for entry in jacobian[:n, :n].flat])
    dimension = sum(len(factor.polynomial) - 1 for factor in split.kept)
    if not dimension:
        assumed = ", ".join(str(system.shown(condition)) for condition in split.assumptions)
        hint = f" That is so where {assumed}; the rest depends on the symbols, so give them values." * bool(
            assumed
        )
        raise none_chosen(modes, [], system.discrete, hint)
    _check_dimension(system, dimension, order)

    constants = [*tape.constants(order + SPARE_ORDERS), *(c for f in split.left for c in f.polynomial)]
    if not holds(domain, constants):
        domain = exact_domain([*system.point, *constants])
        field = TapeField(tape, domain, domain.array(system.point), system.discrete)
        jacobian = field.linearize()[1]
    polynomial = functools.reduce(
        np.convolve, (domain.array(f.polynomial) for f in split.left), np.ones(1, object)
    )
    span = polynomial_at(polynomial, jacobian[:n, :n], domain)
    driving = [j for j in range(n) if any(map(domain.size, span[:, j]))]
    linear = _linear_part(system, jacobian, span, dimension, driving, domain, np.ones(len(system.symbols)))
    engine = Engine(
        field, replace(linear, known=polynomial), system.discrete, _may_resonate(system, modes, split)
    )
    return engine.with_jacobian(jacobian) if linear.parameters else engine, split


def float_engine(
    system: System, tape: Tape, modes: Any, order: int, domain: Any, tolerance: Any, stated: bool
) -> tuple[Engine, Split]:
    def linearized(domain: Domain) -> tuple[TapeField, Array, Spectrum]:
        field = TapeField(tape, domain, domain.array(system.point), system.discrete, tolerance)
        field, jacobian, errors, caveat = settle(system, field)
        states = np.s_[: system.size, : system.size]
        spectrum = split_spectrum(
            jacobian[states], errors[states], domain, system.discrete, tolerance, stated
        )
        return field, jacobian, replace(spectrum, caveat=caveat or spectrum.caveat)

    field, jacobian, spectrum = linearized(domain)
    if isinstance(domain, Multiprecision):
        # Polynomials in the matrix lose digits at each degree, by the ratio of the fastest rate to the gap.
        kept, left = _chosen(system, spectrum, modes, tolerance)
        gaps = [min(abs(x - y) for y in kept) for x in left]
        lost = sum(2 * math.log10(2) + float(domain.context.log10(spectrum.scale / gap + 1)) for gap in gaps)
        field, jacobian, spectrum = linearized(Multiprecision(domain.digits, 20 + math.ceil(2 * lost)))
    return spectral_engine(system, field, field.domain, jacobian, spectrum, modes, order)


def spectral_engine(
    system: System, field: Field, domain: Any, jacobian: Array, spectrum: Spectrum, modes: Any, order: int
) -> tuple[Engine, Split]:
    """The engine for some of the eigenvalues of a Jacobian in floats."""
    n, discrete = system.size, system.discrete
    kept, left = _chosen(system, spectrum, modes, field.tolerance)
    _check_dimension(system, len(kept), order)
    if isinstance(domain, Multiprecision):
        roots = functools.reduce(np.convolve, ([1, -x] for x in left), np.ones(1, object))
        span = polynomial_at(np.array([domain.context.mpf(c.real) for c in roots]), spectrum.matrix, domain)
        span = _orthonormal(span, len(kept), domain)
    else:
        span = _schur_vectors(spectrum.matrix, kept, left, discrete)
    pairs = list(zip(spectrum.eigenvalues, spectrum.on_axis, strict=True))
    driving = sorted(
        {
            j
            for x, block in zip(spectrum.eigenvalues, spectrum.blocks, strict=True)
            if x in kept
            for j in block
        }
    )
    # A parameter's unit is the change that moves the rates about as much as a variable's does.
    pushes = (abs(jacobian[:n, n:]) / spectrum.units[:, None]).astype(float).max(axis=0)
    units = np.append(spectrum.units, [(spectrum.scale or 1) / push if push else 1 for push in pushes])
    linear = _linear_part(
        system, jacobian, span, len(kept), driving, domain, units, field.tolerance ** (2 / 3)
    )
    attracts = sp.S(all(offset(x, discrete) < 0 for x, on_axis in pairs if not on_axis))
    split = Split(
        all((x in kept) == on_axis for x, on_axis in pairs), any(spectrum.on_axis), attracts, spectrum.caveat
    )
    return Engine(field, linear, discrete, _may_resonate(system, modes, split)).with_jacobian(jacobian), split


def _may_resonate(system: System, modes: Any, split: Any) -> bool:
    neutral_parameters = len(system.symbols) > system.size and split.has_center
    return not split.is_center and (modes not in ("stable", "unstable") or neutral_parameters)


def _chosen(system: System, spectrum: Spectrum, modes: Any, tolerance: Any) -> tuple[list[Any], list[Any]]:
    """The eigenvalues that are kept, and those that are left."""
    tie = tolerance ** (1 / 3)  # rounding scatters a triple eigenvalue by this share
    flags = choose(modes, spectrum.ideal, spectrum.on_axis, system.discrete, tie)
    kept, left = (
        [x for x, keep in zip(spectrum.eigenvalues, flags, strict=True) if keep == side]
        for side in (True, False)
    )
    if not kept:
        nearest = float(min(abs(offset(x, system.discrete)) for x in left))
        hint = f" The nearest is {nearest:.3g} away; if that is rounding, raise `tolerance`."
        raise none_chosen(modes, spectrum.ideal, system.discrete, hint)
    for x in kept if callable(modes) else ():
        if any(abs(x - y) <= tie * (abs(x) + abs(y)) for y in left):
            raise AssumptionError(
                f"`modes` splits eigenvalues near {written(x)} that may be equal. Keep all or none."
            )
    return kept, left


def _schur_vectors(matrix: Array, kept: list[Any], left: list[Any], discrete: bool) -> Array:
    """An orthonormal basis of the modes' subspace, in balanced units."""
    if not left:
        return np.eye(len(matrix))
    values = np.array(kept + left)
    try:
        _, vectors, count = schur(matrix, lambda re, im: abs(values - complex(re, im)).argmin() < len(kept))
    except np.linalg.LinAlgError:
        count = 0
    if count != len(kept):
        raise no_gap(min(left, key=lambda x: abs(values[: len(kept)] - x).min()), discrete)
    return vectors[:, :count]


def _orthonormal(span: Array, rank: int, domain: Multiprecision) -> Array:
    """A basis of the column space, by Gram-Schmidt on the longest column left."""
    columns = []
    for _ in range(rank):
        longest = span[:, (span * span).sum(axis=0).argmax()]
        columns.append(longest / domain.context.sqrt(longest @ longest))
        span = span - np.outer(columns[-1], columns[-1] @ span)
    return np.array(columns).T


def _linear_part(
    system: System,
    jacobian: Array,
    span: Array,
    dimension: int,
    driving: list[int],
    domain: Domain,
    units: Array,
    negligible: Any = 0,
) -> LinearPart:
    """The column space of `span` as a graph over some variables. The parameters' slopes are left at 0."""
    n, size = system.size, len(system.symbols)
    scale = 0 if domain.exact else abs(span).max()

    def graph_over(choices: Sequence[Sequence[int]], floor: Any) -> tuple[list[int], Array] | None:
        rows, columns, reduced = column_echelon(span, choices, domain, floor * scale)
        return (rows, reduced[:, columns]) if len(rows) == dimension else None

    asked = None
    if system.over is not None and all(name in system.names for name in system.over):
        asked = [system.names.index(name) for name in system.over]
    chosen = None if asked is None else graph_over([[i] for i in asked], negligible)
    if chosen is None:
        fixed = [[i] for i in system.positions if asked is None]
        ranked = driving + [i for i in range(n) if i not in driving]  # variables that only follow come last
        free = dimension - len(fixed)
        chosen = graph_over(fixed + [driving] * free, 1e-3) or graph_over(fixed + [ranked] * free, 0)
        if chosen is None:
            raise InputError(
                "`at` follows a curve of equilibria, so the modes must include its zero eigenvalue."
            )
        if asked is not None:
            raise not_a_graph(system, sorted(chosen[0]))
    rows, basis = chosen
    center = asked or sorted(rows)
    others = [i for i in range(n) if i not in center]
    slope = np.zeros((len(others), dimension + size - n), span.dtype)
    slope[:, :dimension] = basis[others][:, [rows.index(i) for i in center]]
    center = center + list(range(n, size))
    slope = slope if domain.exact else slope * (units[others, None] / units[center])
    return LinearPart(domain, jacobian[:size], center, others, slope, units, size - n)


def not_a_graph(system: System, possible: Sequence[int]) -> AssumptionError:
    return AssumptionError(
        f"The manifold is not a graph over {', '.join(map(str, system.over or ()))}: one of its directions "
        f"leaves them unchanged. Use over=[{', '.join(str(system.names[i]) for i in possible)}], or leave "
        "`over` out."
    )


def _check_dimension(system: System, dimension: int, order: int) -> None:
    if system.over is not None and len(system.over) != dimension:
        raise AssumptionError(
            f"The manifold has dimension {dimension}, so it is not a graph over the "
            f"{len(system.over)} variables of `over`. Name {dimension}, or leave `over` out."
        )
    refuse_large_tables(dimension + len(system.symbols) - system.size, order, system.discrete)


def _refuse_near_misses(split: ExactSplit, entries: list[sp.Expr]) -> None:
    scale = max((abs(float(entry)) for entry in entries if entry.is_number), default=0)
    for factor in split.factors:
        if not factor.on_axis and all(c.is_number for c in factor.polynomial):
            roots = np.array(numerical_roots(factor, split.discrete))
            if abs(offset(roots, split.discrete)).min() < NEAR_MISS * scale:
                raise InputError(
                    "The field mixes rounded floats with free symbols, and an eigenvalue is too near the "
                    "center to be judged. Write the floats as exact numbers, or give the symbols values."
                )
