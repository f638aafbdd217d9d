"""Stability in several neutral directions, where the leading terms of the reduced field decide it.

A homogeneous field that attracts keeps doing so under terms of higher degree, and one with an outgoing ray
stays unstable. Definiteness is shown by a sum of squares that outweighs the coefficients' errors.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize

from symplateau.series.forms import exceeds, least_found
from symplateau.series.monomials import count_monomials, monomials
from symplateau.series.series import Series
from symplateau.validation import EPS, Array

MAX_MONOMIALS = 5_000  # in a form whose definiteness is sought
SAMPLES = 400  # directions on which a Lyapunov function is fitted, before it is checked everywhere
RAY_STARTS = 40
ANGLES = 1 << 16

Finding = tuple[bool, str]  # whether the equilibrium is stable, and why


@dataclass(frozen=True)
class Table:
    """The terms of a vector of polynomials that are not known to vanish."""

    exponents: Array
    values: Array  # NaN where one has symbols
    errors: Array
    signs: Array  # 0 where one is absent or its sign is unknown

    def __getitem__(self, rows: Any) -> Table:
        return Table(self.exponents[rows], self.values[rows], self.errors[rows], self.signs[rows])

    def lowest(self) -> Table:
        degrees = self.exponents.sum(axis=1)
        return self[degrees == degrees.min()]

    def at(self, points: Array) -> Array:
        return (points[:, None] ** self.exponents).prod(axis=2) @ self.values


def tabulate(series: Series, errors: Array, number: Callable[[Any, Any], tuple[float, int]]) -> Table:
    """`number` gives the float and the known sign of a coefficient with its error, and (0, 0) for a zero."""
    table = series.coefficients.reshape(len(series.basis), -1)
    errors, values, signs = errors.reshape(table.shape), np.zeros(table.shape), np.zeros(table.shape, int)
    for index in zip(*np.nonzero(table), strict=True):
        values[index], signs[index] = number(table[index], errors[index])
    bars = errors.astype(float) + 8 * EPS * abs(values)
    return Table(series.basis.exponents, values, bars, signs)[(values != 0).any(axis=1)]


def _weights(form: Table) -> tuple[Array, Array]:
    """Weights under which the lowest pure powers have one degree, and each term's excess over that degree."""
    pure = (form.exponents > 0).sum(axis=1) == 1
    degrees = [min(column[pure & (column > 0)], default=1) for column in form.exponents.T]
    weights = math.lcm(*degrees) // np.array(degrees)
    return weights, form.exponents @ weights - math.lcm(*degrees)


def _homogenized(face: Table, weights: Array) -> list[tuple[Series, float]]:
    """Terms of one weighted degree as homogeneous forms in t, where x = ±t^weight, each with its error."""
    size, total = len(weights), int(face.exponents[0] @ weights)
    if np.isnan(face.values).any() or count_monomials(size, total) > MAX_MONOMIALS:
        return []
    units, basis, forms = np.ones(size), monomials(size, total), []
    for powers, (value,) in zip(face.exponents, face.values, strict=True):
        if np.count_nonzero(powers) == 1:  # in these units the pure powers have size 1
            units[powers.argmax()] = abs(value) ** (-1 / powers.max())
    rows = [(basis.exponents == powers * weights).all(axis=1).argmax() for powers in face.exponents]
    for sides in itertools.product(*([1] if weight % 2 else [1, -1] for weight in weights)):
        scales, coefficients = ((units * sides) ** face.exponents).prod(axis=1), np.zeros(len(basis))
        coefficients[rows] = face.values[:, 0] * scales
        forms.append((Series(coefficients, basis), 10 * face.errors[:, 0] @ abs(scales)))
    return forms


def is_definite(form: Table, sign: int) -> bool:
    """Whether a polynomial has this sign near 0, by the terms that span its pure powers of lowest degree."""
    weights, excess = _weights(form)
    helpful = (form.signs[:, 0] == sign) & ~(form.exponents % 2).any(axis=1)
    corners = ((form.exponents > 0).sum(axis=1) == 1) & (excess == 0)
    if (corners & helpful).sum() < len(weights) or not helpful[excess < 0].all():
        return False
    if helpful[excess == 0].all():
        return True
    forms = [(series * sign, error) for series, error in _homogenized(form[excess == 0], weights)]
    return bool(forms) and all(exceeds(series, error, least_found(series)) for series, error in forms)


def takes_negative_values(form: Table) -> bool:
    """Whether a polynomial is negative arbitrarily near 0: along an axis, or by its lowest terms."""
    pure = form[(form.exponents > 0).sum(axis=1) == 1]
    for axis in (pure[column > 0] for column in pure.exponents.T if column.any()):
        if axis.signs[0, 0] == -1 or (axis.signs[0, 0] and axis.exponents[0].sum() % 2):
            return True
    lowest = form.lowest()
    if lowest.exponents[0].sum() % 2:
        return bool(lowest.signs.any())
    weights, excess = _weights(form)
    forms = _homogenized(lowest, np.ones_like(weights))
    if np.count_nonzero(pure.exponents.any(axis=0)) == len(weights):
        forms += _homogenized(form[excess == excess.min()], weights)
    return any(least_found(series) < -error for series, error in forms)


def judge_homogeneous(field: Table, diagonal: bool) -> Finding | None:
    """By the terms of lowest degree. For amplitudes, a Lyapunov function must be `diagonal`."""
    field = field.lowest()
    degree, size = int(field.exponents[0].sum()), field.exponents.shape[1]
    terms = f"the terms of degree {degree}"
    for row in np.flatnonzero(field.exponents.max(axis=1) == degree):
        j = field.exponents[row].argmax()
        escapes = field.signs[row, j] == 1 or (field.signs[row, j] and degree % 2 == 0)
        if escapes and np.count_nonzero(field.values[row]) == 1:
            return False, f"{terms} have an outgoing ray"
    if np.isnan(field.values).any():
        return None
    field = _in_natural_units(field)
    if _has_outgoing_ray(field, degree):
        return False, f"{terms} have an outgoing ray"
    if size == 2 and (stable := _judge_plane(field, degree)) is not None:
        return stable, f"under {terms} every orbit " + ("approaches it" if stable else "spirals outward")
    for sign in (-1, 1) if degree % 2 else ():
        if _has_lyapunov_function(field, sign, diagonal):
            return sign < 0, f"under {terms} a positive quadratic form " + ("falls" if sign < 0 else "grows")
    return None


def _in_natural_units(field: Table) -> Table:
    """With the variables and time scaled to bring the coefficients as near 1 as least squares can."""
    rows, columns = np.nonzero(field.values)
    identity = np.eye(field.exponents.shape[1])
    sizes = np.log(abs(field.values[rows, columns]))
    logs = np.linalg.lstsq(field.exponents[rows] - identity[columns], -sizes)[0]
    scales = np.exp((field.exponents @ logs)[:, None] - logs)
    scales /= abs(field.values * scales).max()
    return Table(field.exponents, field.values * scales, field.errors * scales, field.signs)


def _has_outgoing_ray(field: Table, degree: int) -> bool:
    """Whether Newton's method finds f(v) = v, and Kantorovich's theorem confirms it despite the errors."""
    size = field.exponents.shape[1]
    lowered = np.maximum(field.exponents - np.eye(size, dtype=int)[:, None], 0)

    def slope(v: Array) -> Array:
        return ((field.exponents.T * (v**lowered).prod(axis=2)) @ field.values).T - np.eye(size)

    with np.errstate(all="ignore"):
        for start in np.random.default_rng(0).standard_normal((RAY_STARTS, size)):
            v = scipy.optimize.root(lambda v: field.at(v[None])[0] - v, start, jac=slope, tol=1e-13).x
            reach = 2 * abs(v).max()
            if not 1e-3 < reach < 1e3:
                continue
            inverse = 1 / max(np.linalg.svd(slope(v))[1][-1], EPS)
            residual = np.linalg.norm(field.at(v[None])[0] - v) + field.errors.sum() * reach**degree
            curvature = degree**2 * abs(field.values).sum() * reach ** (degree - 2)
            if inverse * residual < reach / 100 and inverse**2 * residual * curvature < 0.1:
                return True
    return False


def _judge_plane(field: Table, degree: int) -> bool | None:
    """With r' = R(θ) r^d and θ' = T(θ) r^(d-1): by R where T vanishes, or else by the mean of R/|T|."""
    angles = np.linspace(0, 2 * np.pi, ANGLES, endpoint=False)
    points = np.column_stack([np.cos(angles), np.sin(angles)])
    rates = field.at(points)
    radial, turning = (points * rates).sum(axis=1), points[:, 0] * rates[:, 1] - points[:, 1] * rates[:, 0]
    error = 10 * field.errors.sum()
    # Between the angles, by Bernstein's bound on the slope of a trigonometric polynomial.
    margins = [(degree + 1) * abs(part).max() * 2 * np.pi / ANGLES + error for part in (radial, turning)]
    slow = abs(turning) <= margins[1]
    if slow.any():
        crosses = turning.min() < -error and turning.max() > error
        return True if crosses and np.all(radial[slow] < -margins[0]) else None
    gains = radial / abs(turning)
    bar = abs(gains.mean() - gains[::2].mean()) + (error * (1 + abs(gains)) / abs(turning)).mean()
    return bool(gains.mean() < 0) if abs(gains.mean()) > 10 * bar else None


def _has_lyapunov_function(field: Table, sign: int, diagonal: bool) -> bool:
    """Fit a positive P that gives xᵀP f this sign on samples, and then check it everywhere."""
    size = field.exponents.shape[1]
    points = np.random.default_rng(0).standard_normal((SAMPLES * size, size))
    points = np.vstack([np.eye(size), points / np.linalg.norm(points, axis=1, keepdims=True)])
    i, j = np.diag_indices(size) if diagonal else np.triu_indices(size)
    rows = [points[:, i] * v[:, j] + points[:, j] * v[:, i] for v in (points, sign * field.at(points))]
    margin = np.ones((2 * len(points), 1))
    fit = scipy.optimize.linprog(
        [0] * len(i) + [-1], np.hstack([-np.vstack(rows), margin]), 0 * margin, bounds=(-1, 1)
    )
    matrix = np.zeros((size, size))
    matrix[i, j] = fit.x[:-1] if fit.success else 0
    matrix += matrix.T
    if np.linalg.eigvalsh(matrix)[0] <= 100 * EPS:
        return False
    raised = (field.exponents[:, None] + np.eye(size, dtype=int)).reshape(-1, size)
    exponents, places = np.unique(raised, axis=0, return_inverse=True)
    values, errors = (
        np.bincount(places.ravel(), part.ravel())[:, None]
        for part in (field.values @ matrix, field.errors @ abs(matrix))
    )
    return is_definite(
        Table(exponents, values, errors, np.sign(values) * (abs(values) > 10 * errors))[values[:, 0] != 0],
        sign,
    )
