"""Stability with two or more center directions that are not one complex pair."""

import math
from typing import Any

import numpy as np

from symplateau.manifold.leading import Table, is_definite, judge_homogeneous, tabulate, takes_negative_values
from symplateau.manifold.reader import Coefficient, Reader, coefficient
from symplateau.manifold.solution import Solution
from symplateau.manifold.verdict import Case, Stability
from symplateau.series.complexes import conjugate, real_part
from symplateau.series.monomials import monomials
from symplateau.series.series import Series
from symplateau.series.signs import NEGATIVE, POSITIVE, ZERO, Signs
from symplateau.validation import Array

Polynomial = tuple[Series, Array]  # with the errors of its coefficients


def judge_several(reader: Reader) -> Case | Coefficient:
    """The verdict, or the coefficient whose sign gives it."""
    if reader.is_at_rest:
        return _at_rest(reader)
    found = reader.eigenvalues.found
    chains = reader.normal_form(1).style.has_chains  # type: ignore[attr-defined]
    if chains and reader.equations is not None and reader.equations.is_linear():
        return _verdict(False, "the system is linear, and its center eigenvalues form a Jordan chain")
    if chains and reader.linear.dimension == 2 and not reader.system.discrete:
        return _nilpotent_pair(reader)
    if chains:
        return _undetermined("the center eigenvalues form a Jordan chain")
    symbolic = reader.domain.exact and any(
        reader.eigenvalues.domain.to_sympy(x.element).free_symbols for x in found
    )
    if symbolic and (reader.system.discrete or sum(x.is_pair for x in found) > 1):
        return _undetermined("the frequencies depend on the symbols, and may be in resonance")
    for order in sorted({min(3, reader.order), reader.order}):
        solution = reader.normal_form(order)
        field, resonant = _amplitudes(solution)
        table = _table(reader, field, solution)
        lowest = int(table.exponents.sum(axis=1).min(initial=order + 1))
        if resonant <= min(lowest, order):
            return _undetermined(f"the eigenvalues are in resonance at degree {resonant}")
        if lowest <= order:
            return _by_leading_terms(reader, solution, table, diagonal=True)
    return reader.neutral() or _undetermined(
        f"the amplitudes are constant to order {reader.order}; a higher order may decide"
    )


def _undetermined(reason: str) -> Case:
    return Case(Stability.UNDETERMINED, reason)


def _verdict(stable: bool, reason: str) -> Case:
    return Case(Stability.STABLE if stable else Stability.UNSTABLE, reason)


def _table(reader: Reader, polynomial: Polynomial, solution: Solution) -> Table:
    def number(element: Any, error: Any) -> tuple[float, int]:
        signs = reader.signs(element, error, bool(solution.unresolved.any()))
        if signs == ZERO:
            return 0, 0
        value = reader.to_sympy(element)
        return float(value) if value.is_number else math.nan, min(signs) if signs in (
            POSITIVE,
            NEGATIVE,
        ) else 0

    return tabulate(*polynomial, number)


def _by_leading_terms(reader: Reader, solution: Solution, table: Table, diagonal: bool) -> Case:
    degree = int(table.exponents.sum(axis=1).min())
    if solution.unresolved[solution.basis.up_to(1) : solution.basis.up_to(degree), solution.size :].any():
        return _undetermined("the leading terms are lost in rounding")
    finding = judge_homogeneous(table, diagonal)
    if finding is None and np.isnan(table.lowest().values).any():
        return _undetermined(
            f"it depends on the symbols in the terms of degree {degree}, so give them signs or values"
        )
    if finding is None:
        return _undetermined(
            f"the terms of degree {degree} do not decide it in {reader.linear.dimension} dimensions"
        )
    return _verdict(*finding)


def _at_rest(reader: Reader) -> Case:
    """With no linear part, the reduced system is its own normal form."""
    solution, n = reader.reduction.as_graph, reader.linear.dimension
    rows, basis = ~solution.basis.exponents[:, n:].any(axis=1), monomials(n, reader.order + 1)
    values, errors = (
        np.pad(a[rows], ((0, len(basis) - rows.sum()), (0, 0))) for a in (solution.values, solution.changes)
    )
    values, errors = (np.where(a.astype(bool), a, 0) for a in (values, errors))
    rates = slice(solution.size, solution.size + n)
    values[: n + 1, rates] = errors[: n + 1, rates] = 0
    table = _table(reader, (Series(values[:, rates], basis), errors[:, rates]), solution)
    if not len(table.exponents):
        return reader.neutral() or _undetermined(
            f"the reduced system vanishes to order {reader.order}; a higher order may decide"
        )
    if solution.unresolved[:, rates].any():
        return _by_leading_terms(reader, solution, table, diagonal=False)

    def bounded(formula: Any) -> Table:
        """A formula with no subtraction, so that its change on absolute values bounds its error."""
        change = np.zeros(len(basis))
        if not reader.domain.exact:
            lower, upper = (formula(Series(abs(values) + k * errors, basis)).coefficients for k in (0, 1))
            change = upper - lower + upper * reader.reduction.engine.field.tolerance
        return _table(reader, (formula(Series(values, basis)), change), solution)

    def energy_loss(both: Series) -> Series:
        """-x·∇V on the manifold, for the field -∇V. Its terms are those of -V, each times its degree."""
        embedding = both[: solution.size]
        velocity = sum((embedding.derivative(j) * both[rates][j] for j in range(n)), embedding * 0)
        degrees = basis.exponents.sum(axis=1).astype(values.dtype)
        return (embedding.like(embedding.coefficients * degrees[:, None]) * velocity).sum()

    flow = not reader.system.discrete
    if flow and reader.equations is not None and reader.equations.is_gradient():
        loss = bounded(energy_loss)
        degrees = loss.exponents.sum(axis=1, keepdims=True)
        potential = Table(loss.exponents, -loss.values / degrees, loss.errors / degrees, -loss.signs)
        if is_definite(potential, 1):
            return _verdict(True, "the field is a gradient, and its potential has a strict minimum")
        if takes_negative_values(potential):
            return _verdict(False, "the field is a gradient, and its potential takes lower values nearby")
    if flow:
        growth = bounded(lambda both: (both[reader.linear.center[:n]] * both[rates]).sum())
        for sign in (-1, 1):
            if is_definite(growth, sign):
                return _verdict(
                    sign < 0, f"the distance from it {'falls' if sign < 0 else 'grows'} on the manifold"
                )
    return _by_leading_terms(reader, solution, table, diagonal=False)


def _amplitudes(solution: Solution) -> tuple[Polynomial, float]:
    """The change of each real coordinate and amplitude, and the lowest degree at which a phase matters."""
    style: Any = solution.style
    kept = [j for j, c in enumerate(style.coordinates) if c.turn >= 0]
    merge = np.eye(len(kept), dtype=int)[np.cumsum([c.turn >= 0 for c in style.coordinates]) - 1]
    turns = merge * np.array([c.turn for c in style.coordinates])[:, None]
    basis, exponents = monomials(len(kept), solution.order), solution.basis.exponents
    places = {tuple(powers): i for i, powers in enumerate(basis.exponents.tolist())}
    dtype = object if solution.values.dtype == object else float
    values, errors, resonant = (
        np.zeros((len(basis), len(kept)), dtype),
        np.zeros((len(basis), len(kept)), dtype),
        math.inf,
    )
    for column, j in enumerate(kept):
        terms = solution.values[:, solution.size + j]
        for row in np.flatnonzero(terms.astype(bool) & (exponents.sum(axis=1) > 1)):
            if (exponents[row] @ turns != turns[j]).any():
                resonant = min(resonant, exponents[row].sum())
                continue
            place = places[tuple((exponents[row] @ merge).tolist())], column
            values[place] = real_part(
                terms[row] * conjugate(style.slow[j, j]) if style.discrete else terms[row]
            )
            errors[place] = solution.changes[row, solution.size + j]
    return (Series(values, basis), errors), resonant


def _nilpotent_pair(reader: Reader) -> Case | Coefficient:
    """The normal form is Liénard's w'' = a w^k + b w^n w' + ..., whose energy has the rate b w^n w'²."""
    solution = reader.normal_form(reader.order)

    def leading(shift: int) -> tuple[int, Coefficient | None, Signs]:
        for degree in range(2, reader.order + 1):
            term = f"w^{degree - shift}" + " w'" * shift
            name = f"the coefficient of {term} in the normal form w'' = ..."
            index = solution.basis.of_degree(degree).start + shift, solution.size + 1
            c = coefficient(solution, index, name, is_odd=bool(degree % 2))
            if (signs := reader.signs(c.value, c.error, c.unresolved)) != ZERO:
                return degree, c, signs
        return 0, None, ZERO

    (k, force, pull), (n, damping, _) = leading(0), leading(1)
    if force and (pull == POSITIVE or k % 2 == 0):
        return force
    if damping and pull == NEGATIVE and n % 2:
        return damping
    neutral = None if damping or pull != NEGATIVE else reader.neutral()
    return neutral or _undetermined(
        "the leading terms of the double zero eigenvalue's normal form do not decide it"
    )
