"""The table that `verify` returns."""

import dataclasses
import html
import math
import shutil
import textwrap
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

_TITLES = ("Claim", "Evidence", "Tolerance", "Status", "Proved")


@dataclass(frozen=True)
class Result:
    """One row of the table.

    Attributes
    ----------
    name : str
    status : str
        "holds", "corrected", "fails" or, on a user's plateau, "not applicable".
    evidence : str
        What was measured, or why nothing was.
    error, tolerance : float or None
        The claim stands if the error is within the tolerance.
    proved : bool
        Whether it is proved in ball arithmetic, and not only checked in floats.
    """

    name: str
    status: str
    evidence: str
    error: float | None = None
    tolerance: float | None = None
    proved: bool = False

    def cells(self) -> tuple[str, ...]:
        return (
            self.name,
            self.evidence,
            "" if self.tolerance is None else f"{self.tolerance:.2g}",
            self.status,
            "yes" if self.proved else "",
        )


@dataclass(frozen=True, repr=False)
class Verification:
    """The results of `verify`: iterate over it, or print it.

    Attributes
    ----------
    results : tuple of Result
    passed : bool
        Whether no claim fails.
    """

    results: tuple[Result, ...]

    @property
    def passed(self) -> bool:
        return all(result.status != "fails" for result in self.results)

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def to_list(self) -> list[dict[str, Any]]:
        """Plain dicts, fit for JSON, which has no NaN or infinity."""
        rows = [dataclasses.asdict(result) for result in self.results]
        return [row if math.isfinite(row["error"] or 0) else row | {"error": None} for row in rows]

    def summary(self) -> str:
        counts = Counter({"holds": 0, "corrected": 0, "fails": 0})
        counts.update(result.status for result in self.results)
        proved = sum(result.proved for result in self.results)
        return (
            f"{len(self)} claims. "
            + ", ".join(f"{status}: {count}" for status, count in counts.items())
            + "."
            + f" Proved: {proved}." * bool(proved)
        )

    def __repr__(self) -> str:
        room = max(shutil.get_terminal_size((140, 24)).columns, 80) - 38
        widths = (room * 2 // 5, room * 3 // 5, 9, 14, 6)
        rows = [_TITLES, tuple("-" * width for width in widths), *(result.cells() for result in self.results)]
        lines = [
            "  ".join(map(str.ljust, parts, widths)).rstrip()
            for row in rows
            for parts in zip_longest(*map(textwrap.wrap, row, widths), fillvalue="")
        ]
        return "\n".join([*lines, "", self.summary()])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: tuple[str, ...]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        body = "".join(row("td", result.cells()) for result in self.results)
        return f"<table>{row('th', _TITLES)}{body}</table><p>{self.summary()}</p>"
