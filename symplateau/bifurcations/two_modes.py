"""Bifurcations with two critical modes, which take two parameters to unfold.

References
----------
Kuznetsov, Elements of Applied Bifurcation Theory.
"""

from symplateau.bifurcations.finding import Finding
from symplateau.bifurcations.local import LOWEST_ORDER, Local
from symplateau.bifurcations.measured import Measured, all_of
from symplateau.bifurcations.one_mode import unfolds


def bogdanov_takens(local: Local) -> Finding:
    """A Jordan block at rest."""
    a, b, columns = local.term(1, 0, 0), local.term(1, 0, 1), range(2, 2 + len(local.parameters))
    # Area changes with the trace of a flow's Jacobian, but with the determinant of a map's.
    damping = b - a * 2 if local.discrete else b
    equation = "s1' = s2, s2' = a s1^2 + b s1 s2"
    if local.discrete:
        equation = "s1 -> s1 + s2, s2 -> s2 + a s1^2 + b s1 s2"
    folds = local.tests.nonzero(a)
    regular = all_of(folds, local.tests.nonzero(damping))
    traces = [_at_the_fold(a, local.term(1, 0, j), local.term(1, 1, j), b) for j in columns]
    unfolded = unfolds(local, [local.term(1, j) for j in columns], traces)
    found = Finding("bogdanov-takens", equation, {"a": a, "b": b}, regular, unfolded, 2 if folds else 0)
    if regular:
        found.judge(local, a * damping)
        cycles = "invariant circles" if local.discrete else "cycles"
        known = f" The {cycles} are {found.stability}." * (found.stability != "undetermined")
        found.notes.append(f"Curves of folds, of {cycles} being born and of homoclinic orbits meet.{known}")
    return found


def fold_hopf(local: Local) -> Finding:
    """An eigenvalue at rest, and a pair."""
    (real, pair), key = local.growth, local.key
    a, b, growth = real[key(0, 0)], real[key(1)], pair[key(0)]
    coefficients = {"omega": local.frequency(1), "a": a, "b": b, "c": local.term(1, 0, 1)}
    equation = "s1' = a s1^2 + b |s2|^2, s2' = (i omega + c s1) s2"
    if local.discrete:
        equation = "s1 -> s1 + a s1^2 + b |s2|^2, s2 -> (exp(i omega) + c s1) s2"
    columns = range(2, 2 + len(local.parameters))
    rates = [_at_the_fold(a, real[key(0, j)], pair[key(j)], growth) for j in columns]
    unfolded = unfolds(local, [real[key(j)] for j in columns], rates)
    found = _unless_resonant(local, "fold-hopf", equation, coefficients, [a, b, growth], unfolded, 2)
    if found.nondegenerate:
        coefficients["theta"] = growth / a
        if sign := local.tests.sign(b, growth):
            found.notes.append(f"Near it the cycle {'can' if sign < 0 else 'cannot'} give birth to a torus.")
    return found


def double_hopf(local: Local) -> Finding:
    """Two pairs."""
    coefficients = {"omega1": local.frequency(0), "omega2": local.frequency(2)}
    for i, j in ((0, 0), (0, 1), (1, 0), (1, 1)):
        coefficients[f"c{i + 1}{j + 1}"] = local.term(2 * i, 2 * i, 2 * j, 2 * j + 1)
    pattern = "s{0} -> (exp(i omega{0})" if local.discrete else "s{0}' = (i omega{0}"
    equation = ", ".join((pattern + " + c{0}1 |s1|^2 + c{0}2 |s2|^2) s{0}").format(i) for i in (1, 2))
    (p11, p12), (p21, p22) = ([growth[local.key(j)] for j in (0, 1)] for growth in local.growth)
    columns = range(2, 2 + len(local.parameters))
    unfolded = unfolds(local, *([growth[local.key(j)] for j in columns] for growth in local.growth))
    needed = [p11, p12, p21, p22, p11 * p22 - p12 * p21]
    found = _unless_resonant(local, "double-hopf", equation, coefficients, needed, unfolded, 1)
    if found.nondegenerate is False and all(local.tests.nonzero(needed[i]) for i in (0, 3, 4)):
        found.multiplicity = int(not found.notes)  # without a coupling term the branches still follow
    if found.multiplicity:
        coefficients |= {"theta": p12 / p22, "delta": p21 / p11}
        found.notes.append("Each pair gives birth to a cycle, and both together to a torus.")
    return found


def _at_the_fold(a: Measured, slope: Measured, rate: Measured, coupling: Measured) -> Measured:
    """2a times the change of a rate with a parameter, at the s1 where a s1² + `slope` μ s1 is stationary."""
    return a * rate * 2 - coupling * slope


def _unless_resonant(
    local: Local,
    kind: str,
    equation: str,
    coefficients: dict[str, Measured],
    needed: list[Measured],
    unfolded: bool | None,
    multiplicity: int,
) -> Finding:
    order = local.resonance(LOWEST_ORDER + 1)
    regular = all_of(not order, *map(local.tests.nonzero, needed))
    notes = [f"The frequencies are at a resonance of order {order}, which adds terms."] if order else []
    return Finding(kind, equation, coefficients, regular, unfolded, multiplicity * bool(regular), notes=notes)
