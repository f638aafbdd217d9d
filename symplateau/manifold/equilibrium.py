"""An equilibrium in floats: check it, refine it, and find out how far it may be off.

A simple root is about as accurate as its residual. A root of multiplicity k has only the k-th root of that
accuracy, and its lowest Taylor terms are then artifacts. So the point is moved to the most degenerate
equilibrium that the tolerance cannot tell from it, where a derivative has a simple root.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from symplateau.errors import AssumptionError, NonFiniteError
from symplateau.manifold.fields import TapeField
from symplateau.manifold.float_spectrum import WITHIN_ERROR, balance
from symplateau.manifold.solution import CERTAIN
from symplateau.manifold.system import System
from symplateau.series.monomials import monomials
from symplateau.validation import EPS, Array

TRIALS = 3
MAX_MULTIPLICITY = 7  # at 1e-13, a higher one leaves the point fewer than two digits


def not_an_equilibrium(system: System, index: Any, drift: Any, advice: str = "") -> AssumptionError:
    kind = "a fixed point (an equilibrium of the map)" if system.discrete else "an equilibrium"
    shown = [
        x.evalf(6) if advice else system.shown(x) for x in system.point[:8]
    ]  # only floats come with advice
    where = ", ".join(map(str, shown)) + ", ..." * (len(system.point) > 8)
    return AssumptionError(
        f"The point ({where}) is not {kind}: {system.names[index]} "
        f"{'moves by' if system.discrete else 'has the rate'} "
        f"{system.shown(sp.sympify(drift, strict=True))} there. Pass the equilibrium as `at`, exactly or to "
        f"full precision, and list the symbols that vanish at the bifurcation in `parameters`."
        + f" {advice}".rstrip()
    )


def settle(system: System, field: TapeField) -> tuple[TapeField, Array, Array, str | None]:
    """The field at the refined point, with its Jacobian and that one's errors.

    Entries within those are zero. The last result is a caveat, if a rate that may be real had to be ignored.
    """
    n, tolerance = system.size, field.tolerance
    drift, jacobian, slack, errors = _measured(field)
    # A root finder stops short of rounding, and shifting the origin by hand leaves a constant of its size.
    allowed = slack * tolerance ** (-1 / 4) + abs(jacobian[: len(drift)]).max(axis=1) * min(
        tolerance / 100, EPS
    )
    for i in np.flatnonzero(abs(drift) > allowed):
        advice = (
            "If the numbers have few digits, set `tolerance` to their relative accuracy, or let "
            "`bifurcation` refine them."
        )
        raise not_an_equilibrium(system, i, sp.Float(float(drift[i]), 3), advice)
    ignored, caveat = max(abs(drift[abs(drift) > slack * tolerance ** (-1 / 4)]), default=0), None
    if ignored and ignored > tolerance * field.program(3).nonlinearity:
        caveat = f"the rate {float(ignored):.3g} at the point was taken for rounding"
    if not slack[:n].any() and not field.point[:n].any():
        return field, jacobian, errors, caveat

    matrix, units, _, _ = balance(jacobian[:n, :n].astype(float) - np.eye(n) * field.discrete)
    left, values, right = np.linalg.svd(matrix)
    firm = values > float(tolerance ** (1 / 3)) * values[0]
    firm[-1] = firm[-1] and n > 1
    response = np.zeros((len(drift), len(drift)))
    response[:n, :n] = (right[firm].T / values[firm]) @ left[:, firm].T * (units[:, None] / units)
    noise = (
        10 * np.linalg.norm((errors[:n, :n] * units / units[:, None]).astype(float)) + 10 * EPS * values[0]
    )

    def polished(field: TapeField) -> TapeField:
        step = response @ field.linearize()[0]
        return replace(field, point=field.point - np.where(abs(step) > abs(response) @ slack / 100, step, 0))

    field = polished(field)
    if n > 1 and values[-2] <= noise:
        # With several null directions there is no one derivative to solve for, so the errors take it up.
        play = np.zeros((len(drift), int((values <= noise).sum())))
        play[:n] = right[values <= noise].T * units[:, None] * float(abs(field.point[:n] / units).max())
        field = replace(field, play=play * tolerance**0.5)
    elif (step := _to_degenerate_root(field, n, left[:, -1] * units, right[-1] / units, allowed)) is not None:
        field = polished(replace(field, point=field.point + step))
    field = replace(field, response=response)
    _, jacobian, _, errors = _measured(field)
    return field, jacobian, errors, caveat


def _measured(field: TapeField) -> tuple[Array, Array, Array, Array]:
    """The drift and the Jacobian, and the errors of each."""
    drift, jacobian = field.linearize()
    if not np.isfinite(np.vstack([drift, jacobian]).astype(float)).all():
        raise NonFiniteError("The field or its Jacobian overflows at the equilibrium. Rescale the variables.")
    trials = [field.disturbed(seed) for seed in range(TRIALS)]
    slack = np.max([abs(other - drift) for _, other, _ in trials], axis=0)
    errors = np.max([abs(other - jacobian) for _, _, other in trials], axis=0)
    slack = slack + abs(field.point) * field.tolerance * field.discrete
    return drift, np.where(abs(jacobian) <= errors, 0, jacobian), slack, errors


def _to_degenerate_root(
    field: TapeField, n: int, image: Array, direction: Array, allowed: Array
) -> Array | None:
    """The step along the softest direction to the most degenerate root that is as good as the point."""
    reach = abs(image / (image @ image)) @ allowed[:n]
    try:
        curve, g = _reduced_equation(field, n, image, direction, 2)
        if abs(g[1]) ** 2 > 100 * abs(g[2]) * reach:
            # By Kantorovich's test the root is simple, and a Newton step will do.
            return -g[0] / g[1] * curve[1] if abs(g[0]) > reach * field.tolerance ** (1 / 4) else None
        curve, g = _reduced_equation(field, n, image, direction, MAX_MULTIPLICITY + 1)
        with np.errstate(all="ignore"):
            roots = {k: _root_of_derivative(g, k - 1) for k in range(MAX_MULTIPLICITY, 1, -1)}
            # The point itself must lie where the root's leading term is still within the tolerance.
            near = {
                k: s
                for k, s in roots.items()
                if s is not None and abs(_shifted(g, s)[k] * s**k) <= 10 * reach
            }
        if not any(near.values()):
            return None
        order, trials = max(near) + 1, [field.disturbed(seed)[0] for seed in range(TRIALS)]
        changes = [
            _reduced_equation(other, n, image, direction, order)[1] - g[: order + 1] for other in trials
        ]
    except ZeroDivisionError:
        return None
    rounding = min(field.tolerance / 100, 10 * EPS)
    for k, s in near.items():
        there = abs(_shifted(g, s))
        errors = np.max([abs(_shifted(c, s)) for c in changes], axis=0)
        errors += rounding * _shifted(abs(g), abs(s))[: order + 1]
        if all(there[:k] <= WITHIN_ERROR * errors[:k]) and there[k] > CERTAIN * errors[k]:
            needed = abs(g[k - 1]) > errors[k - 1] / CERTAIN
            return np.array([s**j for j in range(len(curve))]) @ curve if needed else None
    return None


def _root_of_derivative(coefficients: Array, k: int) -> Any:
    """Near 0, by a few steps of Newton's method; None where that divides by zero."""
    s, there = 0, coefficients
    for _ in range(4):
        if not there[k + 1]:
            return None
        s = s - there[k] / ((k + 1) * there[k + 1])
        there = _shifted(coefficients, s)
    return s


def _reduced_equation(
    field: TapeField, n: int, image: Array, direction: Array, order: int
) -> tuple[Array, Array]:
    """Lyapunov-Schmidt series in s = `direction` · x: the curve whose drift is `image` g(s), and g."""
    domain, (drift, jacobian) = field.domain, field.linearize()
    bordered: Array = np.zeros((n + 1, n + 1), domain.dtype)
    bordered[:n, :n] = jacobian[:n, :n] - np.eye(n, dtype=domain.dtype) * int(field.discrete)
    bordered[:n, n], bordered[n, :n] = domain.from_floats(-image), domain.from_floats(direction)
    inverse = domain.solve(bordered, np.eye(n + 1, dtype=domain.dtype))
    curve: Array = np.zeros((order + 1, len(drift)), domain.dtype)
    g: Array = np.zeros(order + 1, domain.dtype)
    curve[1, :n], g[1], g[0] = inverse[:n, n], inverse[n, n], -inverse[n, :n] @ drift[:n]
    terms = field.nonlinear_terms(monomials(1, order), domain, domain.dtype)
    with np.errstate(all="ignore"):
        for degree in range(2, order + 1):
            *curve[degree, :n], g[degree] = -inverse[:, :n] @ terms(curve, degree)[0, :n]
    return curve, g


def _shifted(coefficients: Array, s: Any) -> Array:
    """The Taylor coefficients of a polynomial at s."""
    count = len(coefficients)
    return np.array(
        [sum(math.comb(j, k) * coefficients[j] * s ** (j - k) for j in range(k, count)) for k in range(count)]
    )
