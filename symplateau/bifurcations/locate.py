"""From a rounded point to the bifurcation point that it stands for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from symplateau.bifurcations.defining import FAR, MERGED, TOLERANCE, Equations, Mode, Solution
from symplateau.bifurcations.finding import DEGENERATE_CASES
from symplateau.bifurcations.local import PAIR, REST, Local
from symplateau.bifurcations.measured import Measured
from symplateau.errors import AssumptionError, NonFiniteError, SymplateauError
from symplateau.manifold.modes import axis_name, offset
from symplateau.manifold.resonance import written
from symplateau.manifold.system import System
from symplateau.validation import Array

NEAR = 0.1  # as an `Equations.distance`: a number that is further off has not one right digit after its first
RIVAL = 3  # a second point that is within this many times the distance of the first is as likely meant
# Rounding a special point of a curve leaves it nearer the curve than the point, but seldom by this factor.
ALONG_A_CURVE = 30
MAX_SECANTS = 30


@dataclass(frozen=True)
class Candidate:
    kinds: tuple[str, ...]  # that the point may be; its normal form decides
    conditions: int  # how many parameters it takes to find such a point
    solution: Solution


def locate(system: System, kind: str | None) -> Local:
    """The system at the nearest point of this kind, or of any kind."""
    equations = Equations(system)
    found: list[Candidate] = []
    for kinds, conditions, modes in _searches(equations):
        if kind is None or kind in kinds or kind == DEGENERATE_CASES.get(kinds[0]):
            solution = equations.solve(modes, equations.guess, [c.solution.point for c in found])
            if solution and not any(_same(equations, solution, c.solution) for c in found):
                found.append(Candidate(kinds, conditions, solution))
    nearest = min((equations.distance(c.solution.point) for c in found), default=np.inf)
    for candidate in found[:] if len(system.symbols) - system.size > 1 else ():
        special = DEGENERATE_CASES.get(candidate.kinds[0])
        if special and kind in (None, special):
            reach = FAR if kind else min(NEAR, ALONG_A_CURVE * nearest + 1e3 * TOLERANCE)
            if solution := _where_degenerate(system, equations, candidate.solution, reach):
                found.append(Candidate((special,), 2, solution))
    wanted = [c for c in found if kind is None or kind in c.kinds]
    chosen = _choose(system, equations, wanted, kind)
    if chosen is not None:
        return _at(system, chosen.solution)
    try:  # Newton's method does not apply to repeated eigenvalues, but the point may be critical as it is
        return Local(system)
    except AssumptionError:
        raise _none_near(system, equations, wanted, kind) from None


def _searches(equations: Equations) -> Iterator[tuple[tuple[str, ...], int, list[Mode]]]:
    """The kinds to look for, the most special first, since the others' equations are singular there."""
    n, discrete = equations.size, equations.discrete
    jacobian = equations.field.linearize()[1][:n, :n]
    if not np.isfinite(jacobian).all():
        raise NonFiniteError("The field's Jacobian overflows at `at`. Rescale the variables.")
    upper = sorted(
        (x for x in np.linalg.eigvals(jacobian) if x.imag > 0), key=lambda x: abs(offset(x, discrete))
    )
    pairs, rest = [Mode("pair", x) for x in upper[:2]], Mode("real", int(discrete))
    if n > 1:
        yield ("bogdanov-takens",), 2, [replace(rest, kind="double")]
    for pair in pairs if n > 2 else ():
        yield ("fold-hopf",), 2, [rest, pair]
    if len(pairs) == 2:
        yield ("double-hopf",), 2, pairs
    yield ("transcritical", "pitchfork"), 1, [replace(rest, kind="crossing")]
    single = len(equations.guess) == n + 1  # with one parameter, a special point can only be come upon
    yield ("fold", *["cusp"] * single), 1, [rest]
    for pair in pairs:
        yield ("neimark-sacker" if discrete else "hopf", *["bautin"] * single), 1, [pair]
    if discrete:
        yield ("flip",), 1, [Mode("real", -1)]


def _same(equations: Equations, first: Solution, second: Solution) -> bool:
    slack = 10 * (first.error + second.error) + MERGED * equations.distance(second.point) * equations.scale
    return bool(np.all(abs(first.point - second.point) <= slack))


def _at(system: System, solution: Solution) -> Local:
    return Local(replace(system, point=tuple(map(sp.Float, solution.point.tolist()))), solution.error)


def _where_degenerate(system: System, equations: Equations, start: Solution, reach: float) -> Solution | None:
    """The point of a curve of folds or Hopf points at which the leading coefficient vanishes, by secants."""
    reference: list[Array] = []

    def coefficient(solution: Solution | None) -> Measured:
        local = _at(system, replace(solution, error=0 * solution.error)) if solution else None
        if local is None or local.roles not in ((REST,), (PAIR,)):
            raise AssumptionError("The curve ends.")
        if local.roles == (PAIR,):
            return local.growth[0][local.key(0)]
        # The sign of a fold's coefficient is that of the eigenvector.
        reference.append(np.array([float(local.table(x)[local.unit(0)].real) for x in local.form.variables]))
        return local.term(0, 0, 0) * (1 if reference[0] @ reference[-1] > 0 else -1)

    def moved(solution: Solution, step: Array) -> Solution | None:
        return equations.solve(solution.modes, solution.point + step)

    try:
        here, value = start, coefficient(start)
        probe = float(np.clip(equations.distance(start.point), 1e-9, 1e-3))
        slopes = np.array([float((coefficient(moved(start, probe * d)) - value).real) for d in start.free.T])
        if not (slope := float(np.linalg.norm(slopes)) / probe):
            return None
        direction, travelled = start.free @ slopes / (slope * probe), 0.0
        for _ in range(MAX_SECANTS):
            step = -float(value.real) / slope
            travelled += abs(step)
            slack = max(value.error / abs(slope), TOLERANCE * travelled)
            if abs(step) <= slack:
                error = here.error + 2 * slack * abs(direction)
                final = equations.solve(here.modes, np.where(abs(here.point) <= error, 0, here.point))
                return replace(final or here, error=error)
            if equations.distance(here.point + step * direction) > 2 * reach:
                return None
            following = moved(here, step * direction)
            previous, value = value, coefficient(following)
            assert following is not None
            change, here = value - previous, following
            slope = float(change.real) / step if abs(change.real) > 10 * change.error else slope
    except SymplateauError:
        pass
    return None


def _choose(
    system: System, equations: Equations, found: list[Candidate], kind: str | None
) -> Candidate | None:
    """The nearest point, or one that needs all the parameters and is about as near."""

    def distance(candidate: Candidate) -> float:
        """To the far end of its error bar, so that rounding does not rank points that coincide."""
        return equations.distance(candidate.solution.point) + equations.distance(
            candidate.solution.error, 0 * equations.guess
        )

    near = sorted((c for c in found if equations.distance(c.solution.point) <= NEAR), key=distance)
    if not near:
        return None
    factor = ALONG_A_CURVE if len(system.symbols) - system.size > 1 else RIVAL
    special = [c for c in near if c.conditions == 2 and distance(c) <= factor * distance(near[0]) + TOLERANCE]
    best, *others = special or near
    if others and distance(others[0]) < RIVAL * distance(best):
        advice = "Give more digits" + ", or name one as `kind`" * (kind is None)
        raise AssumptionError(
            f"The point is about as near to {_described(system, best)} as to "
            f"{_described(system, others[0])}. {advice}."
        )
    return best


def _described(system: System, candidate: Candidate) -> str:
    entries = [f"{x} = {value:.6g}" for x, value in zip(system.names, candidate.solution.point, strict=True)]
    shown = entries if len(entries) <= 8 else entries[system.size :]
    kinds = [kind for kind in candidate.kinds if kind not in DEGENERATE_CASES.values()] or candidate.kinds
    return f"a {' or '.join(kinds)} point at {', '.join(shown)}"


def _none_near(
    system: System, equations: Equations, found: list[Candidate], kind: str | None
) -> AssumptionError:
    n = system.size
    eigenvalues = np.linalg.eigvals(equations.field.linearize()[1][:n, :n])
    nearest = written(min(eigenvalues, key=lambda x: abs(offset(x, system.discrete))))
    advice = "Check `at`, `parameters` and `discrete`."
    if found:
        best = min(found, key=lambda c: equations.distance(c.solution.point))
        advice = f"Further off there is {_described(system, best)}; pass that as `at` if you mean it."
    return AssumptionError(
        f"The point is near no {kind + ' ' if kind else ''}bifurcation: Newton's method finds none within "
        f"{NEAR:.0%} of it. The eigenvalue nearest the {axis_name(system.discrete)} is {nearest}. {advice}"
    )
