"""Which eigenvalues a manifold is tangent to."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp

from symplateau.errors import AssumptionError, InputError
from symplateau.manifold.resonance import written
from symplateau.validation import choice

NAMES = ("center", "stable", "unstable", "slow")


@dataclass(frozen=True)
class Split:
    """What the choice of modes found out about the whole spectrum."""

    is_center: bool  # whether the modes are exactly the eigenvalues on the axis
    has_center: bool
    attracts: Any  # the condition under which every other eigenvalue is stable
    caveat: str | None = None
    assumptions: tuple[Any, ...] = ()


class Predicate:
    """The user's function of an eigenvalue. It remembers its answers, and pickles as those."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self.function, self.answers = function, dict[Any, Any]()

    def __call__(self, eigenvalue: Any) -> Any:
        if eigenvalue not in self.answers:
            self.answers[eigenvalue] = self.function(eigenvalue)
        return self.answers[eigenvalue]

    def __getstate__(self) -> dict[str, Any]:
        return {"answers": self.answers}


def read_modes(modes: Any) -> Any:
    if callable(modes):
        return Predicate(modes)
    if not isinstance(modes, str):
        raise InputError(f"`modes` must be one of {NAMES} or a function of an eigenvalue, not {modes!r}.")
    return choice(modes, NAMES, "modes")


def offset(eigenvalue: Any, discrete: bool) -> Any:
    """The signed distance from the imaginary axis, or from the unit circle."""
    return abs(eigenvalue) - 1 if discrete else eigenvalue.real


def foot(eigenvalue: Any, discrete: bool) -> Any:
    """The nearest point of the imaginary axis, or of the unit circle."""
    if discrete:
        return eigenvalue / abs(eigenvalue) if eigenvalue else 1
    return eigenvalue - eigenvalue.real


def axis_name(discrete: bool) -> str:
    return "unit circle" if discrete else "imaginary axis"


def choose(
    modes: Any, eigenvalues: Sequence[Any], on_axis: Sequence[bool], discrete: bool, tie: Any
) -> list[bool]:
    """Whether to keep each of these numbers. Rates that differ by the share `tie` count as equal."""
    if callable(modes):
        plain = [complex(x) for x in eigenvalues]
        return [bool(modes(z) or modes(z.conjugate()) if z.imag else modes(z.real)) for z in plain]
    if modes in ("stable", "unstable"):
        side = 1 if modes == "unstable" else -1
        return [
            not axial and side * offset(x, discrete) > 0
            for x, axial in zip(eigenvalues, on_axis, strict=True)
        ]
    if modes == "center" or any(on_axis):
        still = [axial and x == discrete for x, axial in zip(eigenvalues, on_axis, strict=True)]
        return still if modes == "slow" and any(still) else list(on_axis)
    rates = [abs(x.real) if not discrete else abs(math.log(abs(x))) if x else math.inf for x in eigenvalues]
    return [rate <= min(rates) * (1 + tie) for rate in rates]


def none_chosen(modes: Any, eigenvalues: Sequence[Any], discrete: bool, hint: str = "") -> AssumptionError:
    if modes == "center":
        return AssumptionError(
            "The equilibrium has no center directions: no eigenvalue of the Jacobian is on the "
            f"{axis_name(discrete)}, so the linear part decides everything. Put the parameters at their "
            f"critical values in `at`, and check `discrete`.{hint}"
        )
    listed = ", ".join(map(written, eigenvalues[:12])) + ", ..." * (len(eigenvalues) > 12)
    what = "`modes` keeps no eigenvalue" if callable(modes) else f"The equilibrium has no {modes} directions"
    return AssumptionError(what + (f": the eigenvalues are {listed}." if listed else "."))


def undecided(subject: sp.Expr | str, question: str) -> AssumptionError:
    return AssumptionError(
        f"Cannot decide whether {subject} {question}: the signs are unknown. State them in `assume`, as in "
        "assume=[a > 0], give the symbols values, or list those that are near a critical value in "
        "`parameters`."
    )
