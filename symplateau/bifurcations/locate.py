"""From a rounded point to the bifurcation point that it stands for."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import sympy as sp

from symplateau.bifurcations.defining import FAR, MERGED, TOLERANCE, Equations, Mode, Solution
from symplateau.bifurcations.finding import DEGENERATE_CASES
from symplateau.bifurcations.local import PAIR, REST, Local
from symplateau.bifurcations.measured import ROUNDING, Measured
from symplateau.errors import AssumptionError, ConvergenceError, NonFiniteError, SymplateauError
from symplateau.manifold.modes import axis_name, offset
from symplateau.manifold.resonance import written
from symplateau.manifold.system import System
from symplateau.validation import Array

NEAR = 0.1  # as an `Equations.distance`: the error of a number that is rounded to one digit or two
RIVAL = 3  # a second point that is within this many times the distance of the first is as likely meant
# Rounding a special point of a curve leaves it nearer the curve than the point, but seldom by this factor.
ALONG_A_CURVE = 30
MAX_SECANTS = 30
PROBES = (1e-9, 1e-3)  # bounds on the first secant's length: above rounding, and within the linear range
TRIED = 3  # eigenvalues of each type; a slow, stable one may be nearer the axis than the one that crosses
NUDGE = 1e-10  # far above the rounding of an eigenvalue, and far below any distance that ranks points


@dataclass(frozen=True)
class Candidate:
    kinds: tuple[str, ...]  # that the point may be; its normal form decides
    conditions: int  # how many parameters it takes to find such a point
    solution: Solution


def locate(system: System, kind: str | None) -> Local:
    """The system at the nearest point of this kind, or of any kind."""
    equations = Equations(system)
    found: list[Candidate] = []
    start = equations.guess
    eigenvalues = _eigenvalues(equations, start)
    if len(set(eigenvalues)) < system.size:
        # Newton's method does not apply to a repeated eigenvalue, which may be due to a round number.
        with contextlib.suppress(AssumptionError):
            return Local(system)
        start = start * (1 + NUDGE * (np.arange(len(start)) == system.size))
        eigenvalues = _eigenvalues(equations, start)
    for kinds, conditions, modes in _searches(equations, eigenvalues):
        if kind is None or kind in kinds or kind == DEGENERATE_CASES.get(kinds[0]):
            solution = equations.solve(modes, start, [c.solution.point for c in found])
            if solution and not any(_same(equations, solution, c.solution) for c in found):
                found.append(Candidate(kinds, conditions, solution))
    nearest = min((equations.distance(c.solution.point) for c in found), default=np.inf)
    for candidate in found[:] if len(system.symbols) - system.size > 1 else ():
        special = DEGENERATE_CASES.get(candidate.kinds[0])
        if special and kind in (None, special):
            reach = FAR if kind else min(NEAR, ALONG_A_CURVE * nearest + 1e3 * TOLERANCE)
            solution = _where_degenerate(system, equations, candidate.solution, reach)
            if solution and not any(
                _same(equations, solution, c.solution) for c in found if c.conditions == 2
            ):
                found.append(Candidate((special,), 2, solution))
    wanted = [c for c in found if kind is None or kind in c.kinds]
    chosen = _choose(system, equations, wanted, kind)
    if chosen is not None:
        return _at(system, chosen.solution)
    try:  # it may be critical as it is, in a way that was not sought
        return Local(system)
    except AssumptionError:
        raise _none_near(system, equations, wanted, kind) from None


def _searches(equations: Equations, spectrum: Array) -> Iterator[tuple[tuple[str, ...], int, list[Mode]]]:
    """The kinds to look for, the most special first, since the others' equations are singular there."""
    n, discrete = equations.size, equations.discrete
    eigenvalues = sorted(spectrum, key=lambda x: abs(offset(x, discrete)))
    pairs, rest = [Mode("pair", x) for x in eigenvalues if x.imag > 0][:TRIED], Mode("real", int(discrete))

    def real(kind: str, target: int) -> list[Mode]:
        nearest = sorted({x.real for x in eigenvalues if not x.imag}, key=lambda x: abs(x - target))
        return [Mode(kind, target, x) for x in nearest[:TRIED]]

    if n > 1:
        yield ("bogdanov-takens",), 2, [replace(rest, kind="double")]
    for pair in pairs[:2] if n > 2 else ():
        yield ("fold-hopf",), 2, [rest, pair]
    if len(pairs) > 1:
        yield ("double-hopf",), 2, pairs[:2]
    for mode in real("crossing", int(discrete)):
        yield ("transcritical", "pitchfork"), 1, [mode]
    single = len(equations.guess) == n + 1  # with one parameter, a special point can only be come upon
    for mode in real("real", int(discrete)) or [rest]:
        yield ("fold", *["cusp"] * single), 1, [mode]
    for pair in pairs:
        yield ("neimark-sacker" if discrete else "hopf", *["bautin"] * single), 1, [pair]
    for mode in real("real", -1) if discrete else ():
        yield ("flip",), 1, [mode]


def _eigenvalues(equations: Equations, point: Array) -> Array:
    jacobian = replace(equations.field, point=point).linearize()[1][: equations.size, : equations.size]
    if not np.isfinite(jacobian).all():
        raise NonFiniteError("The field's Jacobian overflows at `at`. Rescale the variables.")
    return np.linalg.eigvals(jacobian)


def _is_near(equations: Equations, candidate: Candidate) -> bool:
    """Rounding can leave a small number in place of 0, but it never doubles one."""
    guess, point = (abs(x[equations.size :]) for x in (equations.guess, candidate.solution.point))
    pinned = len(guess) == candidate.conditions  # otherwise the parameters slide along a curve
    doubled = (np.maximum(guess, point) > 2 * np.minimum(guess, point)) & (guess > 0) & (point > 0)
    return equations.distance(candidate.solution.point) <= NEAR and not (pinned and doubled.any())


def _same(equations: Equations, first: Solution, second: Solution) -> bool:
    slack = 10 * (first.error + second.error) + MERGED * equations.distance(second.point) * equations.scale
    if first.free.shape[1] >= len(first.point) - equations.size:  # a multiple root has few correct digits
        slack += TOLERANCE ** (1 / 3) * abs(second.point)
    return bool(np.all(abs(first.point - second.point) <= slack))


def _at(system: System, solution: Solution) -> Local:
    return Local(replace(system, point=tuple(map(sp.Float, solution.point.tolist()))), solution.error)


def _where_degenerate(system: System, equations: Equations, start: Solution, reach: float) -> Solution | None:
    """The point of a curve of folds or Hopf points at which the leading coefficient vanishes, by secants."""
    eigenvectors: list[Array] = []

    def onto_the_curve(point: Array) -> Solution:
        if (solution := equations.solve(start.modes, point)) is None:
            raise ConvergenceError("The curve ends.")
        return solution

    def measured(point: Array) -> tuple[Solution, Measured]:
        here = onto_the_curve(point)
        local = _at(system, replace(here, error=0 * here.error))
        if local.roles == (PAIR,):
            return here, local.growth[0][local.key(0)]
        if local.roles != (REST,):
            raise ConvergenceError("The curve ends.")
        # `manifold` moves a point that is very near a cusp onto it. The sign follows the eigenvector's.
        here = onto_the_curve(np.array(list(local.manifold.at.values()), float))
        eigenvectors.append(np.array([local.slope(x, 0).real for x in local.form.variables], float))
        return here, local.term(0, 0, 0) * (1 if eigenvectors[0] @ eigenvectors[-1] > 0 else -1)

    with contextlib.suppress(SymplateauError):
        here, value = measured(start.point)
        probe = float(np.clip(equations.distance(start.point), *PROBES))
        slopes = np.array([(measured(here.point + probe * d)[1] - value).real for d in start.free.T], float)
        if not (slope := float(np.linalg.norm(slopes)) / probe):
            return None
        direction, travelled, close = start.free @ slopes / (slope * probe), 0.0, 0
        for _ in range(MAX_SECANTS):
            step = -float(value.real) / slope
            travelled += abs(step)
            slack = max(value.error / abs(slope), TOLERANCE * travelled)
            close += abs(step) <= slack
            if abs(step) <= slack * ROUNDING / 2 or close > 1:
                error = here.error + 2 * slack * abs(direction)
                return replace(onto_the_curve(np.where(abs(here.point) <= error, 0, here.point)), error=error)
            if equations.distance(here.point + step * direction) > 2 * reach:
                break
            previous, (here, value) = value, measured(here.point + step * direction)
            change = value - previous
            slope = float(change.real) / step if abs(change.real) > 10 * change.error else slope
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

    near = sorted((c for c in found if _is_near(equations, c)), key=distance)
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
    eigenvalues = _eigenvalues(equations, equations.guess)
    nearest = written(min(eigenvalues, key=lambda x: abs(offset(x, system.discrete))))
    advice = "Check `at`, `parameters` and `discrete`."
    if found:
        best = min(found, key=lambda c: equations.distance(c.solution.point))
        advice = f"Further off there is {_described(system, best)}; pass that as `at` if you mean it."
    return AssumptionError(
        f"The point seems near no {kind or 'known'} bifurcation: Newton's method finds none within "
        f"{NEAR:.0%} of it. The eigenvalue nearest the {axis_name(system.discrete)} is {nearest}. {advice}"
    )
