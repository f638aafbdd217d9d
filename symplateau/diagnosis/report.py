"""The result of a diagnosis, for a terminal, a notebook and a program."""

import enum
import functools
import html
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from symplateau.diagnosis.findings import Finding
from symplateau.diagnosis.moves import Escape
from symplateau.errors import AssumptionError
from symplateau.validation import Array

_SHOWN = 12  # findings
_WIDTH = 100


class Status(enum.StrEnum):
    STALLED = "stalled"
    SADDLE = "saddle"
    UNCONVERGED = "unconverged"
    MINIMUM = "minimum"
    FITTED = "fitted"
    UNDETERMINED = "undetermined"


_SUMMARIES = {
    Status.STALLED: "The network is stalled: descent has little left to gain, and some units are wasted.",
    Status.SADDLE: "The network is near a saddle: the loss curves down in some direction.",
    Status.UNCONVERGED: "Training has not converged: plain descent still lowers the loss. Keep going.",
    Status.MINIMUM: "The network is at or near a proper local minimum. To do better, restart or add units.",
    Status.FITTED: "The network fits the data: their loss is as good as at its global minimum.",
    Status.UNDETERMINED: "Cannot tell: a short descent gains little, but no minimum could be proved.",
}
_KINK = (
    "The network has a kink, as ReLU does, and so no second derivative: parallel and dead units and matrix "
    "(2.2) are found, but not H, a time to escape, or the proof of a minimum."
)


class NoEscapeError(AssumptionError):
    """No move that the diagnosis knows does better than descent."""


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """`loss` is that at θ, and `descent_gain` what a short descent took off it.

    `cost` counts the diagnosis in gradient evaluations. `smooth` is False for a network with a kink.
    """

    status: Status
    findings: list[Finding]
    loss: float
    descent_gain: float
    cost: float
    smooth: bool
    _plan: Callable[[], Escape | None]

    @functools.cached_property
    def move(self) -> Escape | None:
        """What `escape` does, with its predicted and measured gain; None if there is no move."""
        return self._plan()

    def escape(self) -> Array:
        """A θ of the same network with a lower loss. Raises NoEscapeError if there is no such move."""
        if self.move is None:
            raise NoEscapeError(f"There is no move that does better than descent. {_SUMMARIES[self.status]}")
        return self.move.theta.copy()

    def to_dict(self) -> dict[str, Any]:
        """Plain numbers, strings and lists."""
        move = self.move and vars(self.move) | {
            "theta": self.move.theta.tolist(),
            "moves": [*self.move.moves],
        }
        return {
            "status": str(self.status),
            "summary": _SUMMARIES[self.status],
            **{name: getattr(self, name) for name in ("loss", "descent_gain", "cost", "smooth")},
            "findings": [finding.to_dict() for finding in self.findings],
            "move": move,
        }

    def __repr__(self) -> str:
        blocks = [textwrap.fill(text, _WIDTH) for text in self._opening()]
        for finding in self.findings[:_SHOWN]:
            kind, layer, units, lam, verdict = _cells(finding)
            details = f", λ = {lam}" * bool(lam) + f": {verdict}" * bool(verdict)
            blocks.append(f"- {kind}, layer {layer}, unit{'s' * (len(finding.units) > 1)} {units}{details}")
            blocks.append(textwrap.indent(textwrap.fill(finding.explanation(), _WIDTH - 2), "  "))
        return "\n".join(blocks + [textwrap.fill(text, _WIDTH) for text in self._closing()])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Any) -> str:
            return "".join(f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>' for text in texts)

        rows = [tagged("td", (*_cells(finding), finding.explanation())) for finding in self.findings[:_SHOWN]]
        titles = tagged("th", ("Kind", "Layer", "Units", "λ", "Verdict", "Why"))
        table = "<table>" + "".join(f"<tr>{row}</tr>" for row in (titles, *rows)) + "</table>" if rows else ""
        return f"<div>{tagged('p', self._opening())}{table}{tagged('p', self._closing())}</div>"

    def _opening(self) -> list[str]:
        numbers = f"Loss {self.loss:.6g}; a short descent lowers it by {self.descent_gain:.2g}."
        return [_SUMMARIES[self.status], numbers] + [_KINK] * (not self.smooth)

    def _closing(self) -> list[str]:
        hidden, move = len(self.findings) - _SHOWN, self.move
        lines = [f"And {hidden} more in `findings`."] * (hidden > 0)
        if move is None:
            return [*lines, "There is no move that does better than that descent."]
        if not move.moves:
            return [*lines, f"escape() only descends, to a loss of {move.loss:.6g}."]
        more = f", the first of {len(move.moves)} moves" * (len(move.moves) > 1)
        gain = f"measured gain {move.measured_gain:.2g}"
        if move.predicted_gain is not None:
            gain = f"predicted gain {move.predicted_gain:.2g}, measured {move.measured_gain:.2g}"
        return [*lines, f"escape() will {move.moves[0]}{more}: {gain}, to a loss of {move.loss:.6g}."]


def _cells(finding: Finding) -> tuple[str, str, str, str, str]:
    units = ", ".join(map(str, finding.units[:_SHOWN])) + ", ..." * (len(finding.units) > _SHOWN)
    lam = "" if finding.lam is None else f"{finding.lam:.3g}"
    verdict = str(finding.verdict) if finding.kind == "merged" else ""
    return str(finding.kind), str(finding.layer), units, lam, verdict
