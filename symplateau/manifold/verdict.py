"""A verdict on stability, and its cases where it depends on the symbols."""

import enum
from dataclasses import dataclass
from typing import Any

import sympy as sp

from symplateau.series.signs import is_long


class Stability(enum.StrEnum):
    """Of an equilibrium.

    "stable" is asymptotically stable, and "neutral" is stable in Lyapunov's sense only.
    """

    STABLE = "stable"
    NEUTRAL = "neutral"
    UNSTABLE = "unstable"
    UNDETERMINED = "undetermined"


@dataclass(frozen=True)
class Case:
    """The stability where a condition on the symbolic constants holds.

    Attributes
    ----------
    stability : Stability
    reason : str
        What it rests on, or what keeps it undetermined.
    condition : Boolean
        A SymPy condition, which is `true` if there is one case.
    """

    stability: Stability
    reason: str
    condition: Any = sp.true

    def given(self, condition: Any) -> "Case":
        return Case(self.stability, self.reason, sp.And(condition, self.condition))


def summary(cases: list[Case]) -> Case:
    """One verdict for all the cases."""
    verdicts = list(dict.fromkeys(case.stability for case in cases))
    if len(verdicts) == 1:
        return Case(verdicts[0], ", or ".join(dict.fromkeys(case.reason for case in cases)))
    conditions = [
        sp.Or(*(case.condition for case in cases if case.stability == verdict)) for verdict in verdicts
    ]
    if any(map(is_long, conditions)):
        return Case(Stability.UNDETERMINED, "it depends on the symbols, as `stability_cases` lists")
    parts = (
        f"{verdict} if {in_words(condition)}" for verdict, condition in zip(verdicts, conditions, strict=True)
    )
    return Case(Stability.UNDETERMINED, "it is " + "; ".join(parts))


def in_words(condition: Any, nested: bool = False) -> str:
    if isinstance(condition, sp.And | sp.Or):
        joint = " and " if isinstance(condition, sp.And) else " or "
        text = joint.join(in_words(part, True) for part in sp.ordered(condition.args))
        return f"({text})" if nested else text
    if isinstance(condition, sp.Not):
        return f"not ({condition.args[0]})"
    if is_long(condition):
        return "a long condition holds"
    if isinstance(condition, sp.Eq | sp.Ne):
        return f"{condition.lhs} {'=' if isinstance(condition, sp.Eq) else '≠'} {condition.rhs}"
    return str(condition)
