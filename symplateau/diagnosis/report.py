"""The result of a diagnosis, for a terminal, a notebook and a program."""

import collections
import dataclasses
import html
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from symplateau.diagnosis.causes import Cause
from symplateau.diagnosis.deferred import Deferred
from symplateau.diagnosis.findings import NOTES, Finding, Kind
from symplateau.diagnosis.route import Escape
from symplateau.diagnosis.status import Status
from symplateau.errors import AssumptionError
from symplateau.validation import Array

_SHOWN = 12  # entries of any list in the text
_WIDTH = 100


class NoEscapeError(AssumptionError):
    """No move that the diagnosis knows does better than descent."""


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `diagnose` found. `print` explains it in words, and it pickles.

    Attributes
    ----------
    status : {"blocked", "stalled", "saddle", "unconverged", "minimum", "fitted", "undetermined"}
    summary : str
        The status in a sentence.
    causes : list of Cause
        The usual causes that a measurement confirmed, the most basic first. Healthy training has none.
    findings : list of Finding
        Merged and wasted units.
    loss : float
        At θ, with its penalty; NaN if it overflows.
    floor, constant_loss : float or None
        The least loss of any outputs, and of outputs that ignore the input; None if not known.
    validation_loss : float or None
        Without the penalty.
    layers : tuple of (str, int)
        The name and the width of each layer of units that was examined.
    unexamined : tuple of str
        The parts of the model whose units were not.
    smooth : bool
        False for a loss with a kink.
    cost : float
        Of the diagnosis, in gradient evaluations.
    descent_gain : float
        What a short descent took off the loss.
    losses : tuple of float
        The loss at each step of that descent. A blocked model may have had none.
    """

    status: Status
    summary: str
    causes: list[Cause]
    findings: list[Finding]
    loss: float
    floor: float | None
    constant_loss: float | None
    validation_loss: float | None
    layers: tuple[tuple[str, int], ...]
    unexamined: tuple[str, ...]
    smooth: bool
    cost: float
    descent_gain: float = 0.0
    losses: tuple[float, ...] = ()
    _move: Deferred[Escape | None] | None = None

    @property
    def move(self) -> Escape | None:
        """What `escape` does, with its predicted and measured gain; None if there is no move."""
        return None if self._move is None else self._move()

    def escape(self) -> Array:
        """A θ of the same model with a lower loss, from which training can go on.

        Returns
        -------
        ndarray, (size,)

        Raises
        ------
        NoEscapeError
            If there is no such move, or if it would harm the user's training.
        """
        if self.move is None:
            advice = " ".join([self.summary, *(cause.remedy for cause in self.causes[:1])])
            raise NoEscapeError(f"There is no move that does better than descent. {advice}")
        return self.move.theta.copy()

    def to_dict(self) -> dict[str, Any]:
        """The report as plain numbers, strings and lists.

        Returns
        -------
        dict
        """
        move = self.move and vars(self.move) | {
            "theta": self.move.theta.tolist(),
            "moves": [*self.move.moves],
        }
        return {name: value for name, value in vars(self).items() if name != "_move"} | {
            "status": str(self.status),
            "causes": [dataclasses.asdict(cause) | {"kind": str(cause.kind)} for cause in self.causes],
            "findings": [finding.to_dict() for finding in self.findings],
            "layers": [[*layer] for layer in self.layers],
            "unexamined": [*self.unexamined],
            "losses": [*self.losses],
            "move": move,
        }

    def __repr__(self) -> str:
        blocks = [textwrap.fill(text, _WIDTH) for text in self._opening()]
        for title, reason in self._rows():
            blocks.append(textwrap.fill(f"- {title}", _WIDTH, subsequent_indent="  "))
            blocks.append(textwrap.indent(textwrap.fill(reason, _WIDTH - 2), "  "))
        return "\n".join(blocks + [textwrap.fill(text, _WIDTH) for text in self._closing()])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: Iterable[str]) -> str:
            return "".join(f'<{tag} style="text-align: left">{html.escape(text)}</{tag}>' for text in texts)

        rows = "".join(f"<tr>{tagged('td', row)}</tr>" for row in self._rows())
        table = f"<table>{rows}</table>" * bool(rows)
        return f"<div>{tagged('p', self._opening())}{table}{tagged('p', self._closing())}</div>"

    def _opening(self) -> list[str]:
        lines = [f"Cause ({cause.kind}): {cause.evidence} {cause.remedy}" for cause in self.causes]
        beside = {
            "its floor": self.floor,
            "a constant's": self.constant_loss,
            "validation": self.validation_loss,
        }
        levels = ", ".join(f"{name} {x:.3g}" for name, x in beside.items() if x is not None)
        gain = f"; a short descent lowers it by {self.descent_gain:.2g}" * bool(self.losses)
        return [*lines, self.summary, f"Loss {self.loss:.6g}{f' ({levels})' * bool(levels)}{gain}."]

    def _rows(self) -> list[tuple[str, str]]:
        """A title and a reason for each group of merged units, and for each kind of waste in a layer."""
        groups = [found for found in self.findings if len(found.units) > 1]
        rows = []
        for found in groups[:_SHOWN]:
            title = f"{found.kind}, {self.layers[found.layer][0]}, units {_listed(found.units)}"
            lam = "" if found.lam is None else f", λ = {found.lam:.3g}"
            rows.append(
                (title + lam + f": {found.verdict}" * (found.kind == Kind.MERGED), found.explanation())
            )
        if len(groups) > _SHOWN:
            rows.append((f"and {len(groups) - _SHOWN} more groups", "They are in `findings`."))
        counts = collections.Counter((f.kind, f.layer) for f in self.findings if len(f.units) == 1)
        for kind in Kind:
            parts = [
                f"{name}: {counts[kind, index]} of {width} {kind}"
                for index, (name, width) in enumerate(self.layers)
                if counts[kind, index]
            ]
            rows += [(_listed(parts, "; "), NOTES[kind])] * bool(parts)
        return rows

    def _closing(self) -> list[str]:
        lines = [f"Not examined: {_listed(self.unexamined, '; ')}"] * bool(self.unexamined)
        if not self.smooth and any(found.kind == Kind.MERGED for found in self.findings):
            lines.append(
                "A kink, such as ReLU's, has no second derivative, so there is no H or time to escape."
            )
        if self._move is None or self.status == Status.FITTED:
            return lines
        move = self.move
        if move is None:
            return [*lines, "There is no move that does better than plain training."]
        if not move.moves:
            return [*lines, f"escape() only descends, to a loss of {move.loss:.6g}."]
        more = f", the first of {len(move.moves)} moves" * (len(move.moves) > 1)
        gain = f"measured gain {move.measured_gain:.2g}"
        if move.predicted_gain is not None:
            gain = f"predicted gain {move.predicted_gain:.2g}, measured {move.measured_gain:.2g}"
        return [*lines, f"escape() will {move.moves[0]}{more}: {gain}, to a loss of {move.loss:.6g}."]


def _listed(items: Any, separator: str = ", ") -> str:
    more = [f"and {len(items) - _SHOWN} more"] * (len(items) > _SHOWN)
    return separator.join([*map(str, items[:_SHOWN]), *more])
