"""What the normal form says about a critical point."""

from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from symplateau.bifurcations.local import Local
from symplateau.bifurcations.measured import Measured
from symplateau.manifold.verdict import Stability, in_words
from symplateau.series.signs import NEGATIVE

KINDS = (
    *("fold", "transcritical", "pitchfork", "hopf", "flip", "neimark-sacker"),
    *("cusp", "bautin", "bogdanov-takens", "fold-hopf", "double-hopf"),
)
DEGENERATE_CASES = {"fold": "cusp", "hopf": "bautin", "neimark-sacker": "bautin"}
CRITICALITIES, UNDETERMINED = ("supercritical", "subcritical"), "undetermined"
MU = sp.Dummy("μ")  # the displacement of the parameter, in a `Cycle`


@dataclass(frozen=True)
class Cycle:
    """A cycle on which, to leading order, |s|² to this `power` is `ratio` μ. It is written out on demand."""

    ratio: Measured
    power: int
    eigenvector: dict[sp.Expr, Measured]
    # The frequency at the point, and its derivatives in μ and in |s|²; empty for a flip.
    turning: tuple[Measured, ...]

    def amplitude(self, variable: sp.Expr) -> sp.Expr:
        entry, scaled = self.eigenvector[variable], self.ratio
        for _ in range(self.power):
            scaled *= (entry * entry.conjugate()).re * (4 if self.turning else 1)
        return sp.root(scaled.expression() * MU, 2 * self.power)

    def frequency(self) -> sp.Expr | None:
        if not self.turning:
            return None
        omega, drift, shift = self.turning
        if self.power == 1:
            return omega.expression() + (drift + shift * self.ratio).expression() * MU
        return omega.expression() + shift.expression() * sp.root(self.ratio.expression() * MU, self.power)


@dataclass
class Finding:
    """The fields of a `Bifurcation`, while they are worked out."""

    kind: str
    normalization: str
    coefficients: dict[str, Measured]
    nondegenerate: bool | None
    transversal: bool | None
    # How many solutions the first amplitude equation has near 0, complex ones too; 0 if that is unknown.
    multiplicity: int
    parameter: sp.Expr | None = None
    criticality: str = UNDETERMINED
    supercritical_if: Any = None
    side: str | None = None
    stability: Stability | None = None
    direction: str | None = None
    cycle: Cycle | None = None
    is_center: bool = False
    notes: list[str] = field(default_factory=list)

    def judge(self, local: Local, leading: Measured, names: tuple[str, str] = CRITICALITIES) -> None:
        """Set the criticality and the stability from a number that is negative if the branch attracts."""
        sign, attracts = local.tests.sign(leading), local.split.attracts
        self.criticality = CRITICALITIES[sign > 0] if sign else UNDETERMINED
        if names != CRITICALITIES:
            self.direction = names[sign > 0] if sign else UNDETERMINED
        if sign or not leading.is_number:
            self.supercritical_if = sp.S(sign < 0) if sign else local.tests.where(leading, NEGATIVE)
        if not sign and self.supercritical_if is not None:
            self.notes.append(f"It is {names[0]} if {in_words(self.supercritical_if)}, and else {names[1]}.")
        self.stability = Stability.UNDETERMINED
        if sign > 0 or attracts == sp.false:
            self.stability = Stability.UNSTABLE
        elif sign < 0 and attracts == sp.true:
            self.stability = Stability.STABLE

    def place(self, local: Local, subject: str, drive: Measured, leading: Measured) -> None:
        """Set the side on which `drive` μ + `leading` r vanishes for a positive r."""
        sign = -local.tests.sign(drive, leading)
        self.side = {1: "above", 0: UNDETERMINED, -1: "below"}[sign]
        value = local.manifold.at[self.parameter]
        shown = f"{float(value):.8g}" if value.is_Float else value
        where = f"for {self.parameter} {'>' if sign > 0 else '<'} {shown}"
        if not sign:
            where = f"on one side of {self.parameter} = {shown}"
        known = self.stability in (Stability.STABLE, Stability.UNSTABLE)
        self.notes.append(f"{subject} {where}{f', and {_verb(subject)} {self.stability}' * known}.")


def _verb(subject: str) -> str:
    return "is" if subject.endswith("s") else "are"
