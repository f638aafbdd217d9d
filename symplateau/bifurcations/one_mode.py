"""Bifurcations with one critical eigenvalue or pair, and their degenerate cases.

References
----------
Kuznetsov, Elements of Applied Bifurcation Theory.
Castillo-Chavez and Song, Dynamical models of tuberculosis and their applications.
"""

import itertools

import sympy as sp

from symplateau.bifurcations.finding import Cycle, Finding
from symplateau.bifurcations.local import FLIP, LOWEST_ORDER, PAIR, REST, Local
from symplateau.bifurcations.measured import Measured, all_of
from symplateau.series.signs import POSITIVE, ZERO

HIGHEST_ORDER = 7  # three Lyapunov coefficients, which settle every quadratic field in the plane


def at_rest(local: Local) -> Finding:
    """An eigenvalue 0, or a multiplier 1."""
    tests, count = local.tests, len(local.parameters)
    degree, leading, neutral = _leading(local)
    pushes = [local.term(0, 1 + i) for i in range(count)]
    pusher, pushed = _first_nonzero(local, pushes)
    name = "a" if degree % 2 == 0 else f"c{degree // 2}"
    left, top = "s -> s +" if local.discrete else "s' =", f"{name} s^{degree or 2}"
    regular = all_of(degree in (2, 3), tests.nonzero(leading))
    if pushed is False:
        found = _branch_point(local, degree, leading, name, f"{left} b μ s + {top}", regular)
    elif degree % 2:
        slopes = [local.term(0, 0, 1 + i) for i in range(count)]
        unfolded = unfolds(local, pushes, slopes)
        found = Finding("cusp", f"{left} {top}", {name: leading}, regular, unfolded, degree)
        found.judge(local, leading)
        found.stability = None
        found.notes.append("One equilibrium becomes three inside a wedge of the parameters.")
    else:
        coefficients = {name: leading, "b": pushes[pusher]}
        found = Finding("fold", f"{left} b μ + {top}", coefficients, regular, pushed, degree)
        found.parameter = local.parameters[pusher]
        if degree:
            found.place(local, "Two equilibria exist", pushes[pusher], leading)
            found.notes += ["One of them is stable."] * (local.split.attracts == sp.true)
    if degree not in (2, 3):
        found.notes.insert(0, _degenerate(degree, neutral))
    return found


def _branch_point(
    local: Local, degree: int, leading: Measured, name: str, equation: str, regular: bool | None
) -> Finding:
    """No parameter removes the equilibrium, so the quadratic terms decide whether two branches cross."""
    tests, a = local.tests, local.term(0, 0, 0)
    forms = [(local.term(0, 0, j), local.term(0, j, j)) for j in range(1, 1 + len(local.parameters))]
    squares = [mixed * mixed - a * pure * 4 for mixed, pure in forms]
    i, crossing = _first_nonzero(local, squares if degree == 2 else [mixed for mixed, _ in forms])
    (b, pure), kind = forms[i], "pitchfork" if degree % 2 else "transcritical"
    if crossing and degree == 2 and tests.sign(squares[i]) < 0:
        note = "The equilibrium is an isolated point: none is near it at other values of the parameter."
        return Finding("fold", "s' = a s^2", {"a": a}, regular, False, degree, notes=[note])
    found = Finding(kind, equation, {name: leading}, regular, crossing, degree, local.parameters[i])
    if not crossing:
        return found
    if kind == "pitchfork":
        found.coefficients["b"] = b
        found.judge(local, leading)
        found.place(local, "Two new equilibria exist", b, leading)
        return found
    marker, entry, slope = _marker(local, i, a, b, pure)
    if slope is not None:
        b = b + a * slope * 2
    elif degree == 2 and tests.possible(pure) != ZERO:  # the old branch is the one that moves less
        if not squares[i].is_number:
            tests.assumed.append(tests.where(squares[i], POSITIVE))
        b = squares[i].sqrt() * (tests.sign(b) or 1)
    orientation = tests.sign(entry) or sp.sign(entry.expression())
    found.coefficients = {name: leading * orientation, "b": b}
    found.normalization += f", where {marker} rises with s"
    if degree:
        found.judge(local, leading * (tests.sign(entry) or entry), ("forward", "backward"))
        found.place(local, f"A new equilibrium with a higher {marker} exists", b, leading * entry)
    return found


def _marker(
    local: Local, i: int, a: Measured, mixed: Measured, pure: Measured
) -> tuple[sp.Expr, Measured, Measured | None]:
    """A variable that tells the two halves of the new branch apart, and its entry in the eigenvector.

    The best is one that stays 0 on the old branch, as the number of infected does. If the variable
    is as `at` says all along a branch, that branch's slope ds/dμ comes third.
    """
    tests, at = local.tests, local.manifold.at
    entries = {x: local.slope(x, 0) for x in local.form.variables}
    moving = [x for x, entry in entries.items() if tests.possible(entry) != ZERO]
    moving.sort(key=lambda x: (not at[x].is_zero, not tests.sign(entries[x])))
    for x in moving:
        slope = (local.branch_slope(x, i) - local.slope(x, 1 + i)) / entries[x]
        if tests.possible((a * slope + mixed) * slope + pure) == ZERO:
            return x, entries[x], slope
    return moving[0], entries[moving[0]], None


def turning(local: Local) -> Finding:
    """A pair on the axis or the circle, or the multiplier -1."""
    tests, is_pair, discrete = local.tests, local.roles == (PAIR,), local.discrete
    kind = "flip" if not is_pair else "neimark-sacker" if discrete else "hopf"
    resonance = local.resonance(LOWEST_ORDER + 1)
    degree, leading, neutral = (LOWEST_ORDER, Measured(), None) if resonance else _leading(local)
    resonance = resonance or (local.resonance(degree + 1) if degree > LOWEST_ORDER else None)
    count, growth = len(local.parameters), local.growth[0]
    drives = [growth[local.key(1 + j)] for j in range(count)]
    i, crossing = _first_nonzero(local, drives)

    coefficients = {"omega": local.frequency(0)} if is_pair else {}
    equation = "s -> (-1 + b μ) s" if not is_pair else "s -> (exp(i omega) + b μ) s"
    equation = equation if discrete else "s' = (i omega + b μ) s"
    for k in range(1, max(degree // 2, 1) + 1):
        coefficients[f"c{k}"] = local.term(0, *[0] * (k + 1), *[int(is_pair)] * k)
        lyapunov = growth[local.key(*[0] * k)]
        coefficients[f"l{k}"] = lyapunov if discrete else lyapunov / coefficients["omega"]
        equation += f" + c{k} s|s|^{2 * k}"
    coefficients["b"] = local.term(0, 0, 1 + is_pair + i)
    regular = all_of(degree == LOWEST_ORDER and not resonance, tests.nonzero(leading))
    found = Finding(kind, equation, coefficients, regular, crossing, degree // 2, local.parameters[i])
    if resonance:
        found.multiplicity = 0
        found.notes.append(f"The rotation is at a resonance of order {resonance}, so l1 does not decide.")
        return found
    if degree != LOWEST_ORDER:
        found.notes.append(_degenerate(degree, neutral))
        found.is_center = is_pair and neutral is not None
    if is_pair and degree > LOWEST_ORDER:
        found.kind, found.nondegenerate = "bautin", all_of(degree == 5, tests.nonzero(leading))
        found.transversal = unfolds(local, drives, [growth[local.key(0, 1 + j)] for j in range(count)])
    if degree and crossing:
        found.judge(local, leading)
        subject = "An orbit of period 2" if not is_pair else "An invariant circle" if discrete else "A cycle"
        found.place(local, f"{subject} exists", drives[i], leading)
        if tests.nonzero(leading):
            rate, eigenvector = local.rates[0], {x: local.slope(x, 0) for x in local.form.variables}
            changes = (rate[local.key(j)].im for j in (1 + i, 0))
            turns = (coefficients["omega"], *changes) if is_pair else ()
            found.cycle = Cycle(drives[i] / leading * -1, degree // 2, eigenvector, turns)
    return found


def _leading(local: Local) -> tuple[int, Measured, str | None]:
    """The degree and the coefficient of the first nonlinear term. Or 0, and perhaps a reason."""
    rests = local.roles == (REST,)
    for degree in range(2 if rests else 3, HIGHEST_ORDER + 1, 1 if rests else 2):
        if degree == HIGHEST_ORDER - rests and local.roles != (FLIP,) and (neutral := local.why_neutral()):
            return 0, Measured(), neutral
        local.extend(degree)
        value = local.growth[0][local.key(*[0] * (degree if rests else degree // 2))]
        if local.tests.nonzero(value) is not False:
            return degree, value, None
    return 0, Measured(), None


def _degenerate(degree: int, neutral: str | None) -> str:
    if neutral:
        return f"At the critical value {neutral}."
    if not degree:
        return f"No nonlinear term up to degree {HIGHEST_ORDER} decides it."
    return f"The first nonlinear term that decides it has degree {degree}."


def _first_nonzero(local: Local, numbers: list[Measured]) -> tuple[int, bool | None]:
    """The index of the first that is not zero, and whether that is sure."""
    for i, number in enumerate(numbers):
        if (answer := local.tests.nonzero(number)) is not False:
            return i, answer
    return 0, False


def unfolds(local: Local, first: list[Measured], second: list[Measured]) -> bool | None:
    """Whether two quantities, given by their derivatives in the parameters, can be varied independently."""
    pairs = itertools.combinations(range(len(first)), 2)
    return _first_nonzero(local, [first[i] * second[j] - first[j] * second[i] for i, j in pairs])[1]
