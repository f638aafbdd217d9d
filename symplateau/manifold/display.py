"""How a manifold prints."""

import re
import unicodedata
from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter, translate

from symplateau.manifold.verdict import Stability, in_words


class _Latex(LatexPrinter):
    def _deal_with_super_sub(self, string: str, style: str = "plain") -> str:
        """SymPy prints every name through this."""
        escaped = re.sub(r"(?<!\\)[%&#$]", r"\\\g<0>", super()._deal_with_super_sub(string, style))
        return re.sub("[α-ωΑ-Ωϑϕϵµ]", _greek_command, escaped)


def _greek_command(letter: re.Match[str]) -> str:
    words = unicodedata.name(unicodedata.normalize("NFKC", letter[0])).replace("LAMDA", "LAMBDA").split()
    return "{" + translate(words[-1].title() if "CAPITAL" in words else words[-1].lower()) + "}"


def to_latex(expression: sp.Expr) -> str:
    """As `sp.latex`, with Greek letters and TeX's special characters in names written as commands."""
    return str(_Latex().doprint(expression))


class Display:
    """The printing methods of `InvariantManifold`."""

    _title = "Invariant manifold"

    def _rows(self: Any, printer: Callable[[sp.Expr], str]) -> list[tuple[bool, str, str]]:
        """For the graph and then the reduced system: whether it is the latter, the name, and the series."""
        names = [*(x for x in self.variables if x not in self.over), *self.over]
        texts = (self._writer.text(self._terms[self._column(x)], self._constant(x), printer) for x in names)
        return [
            (x in self.over, f"({printer(x)})" if x.args and (x.is_Add or x.is_Mul) else printer(x), text)
            for x, text in zip(names, texts, strict=True)
        ]

    def _is_short(self: Any) -> bool:
        return bool(self._terms.fits(map(self._column, {*self.variables, *self.over})))

    def latex(self: Any) -> str:
        """The graph and the reduced system, lowest terms first.

        Returns
        -------
        str
            An `aligned` environment.
        """
        moves = r"{} &\mapsto" if self.discrete else r"\dot{{{}}} &="
        rows = [
            f"{(moves if reduced else '{} &=').format(name)} {text} + "
            f"O({self.order + 1 - reduced * sum(self._divisor)})"
            for reduced, name, text in self._rows(to_latex)
        ]
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def _repr_latex_(self: Any) -> str | None:
        if not self._is_short() or self.assumptions or self._terms.warnings():
            return None  # the plain text says more
        note = r"\quad\text{(the series appears to diverge)}" if self.appears_divergent else ""
        return f"$${self.latex()}{note}$$"

    def __repr__(self: Any) -> str:
        lines = [f"{self._title} over ({', '.join(map(str, self._origins))}) to order {self.order}"]
        if not self._is_short():
            return lines[0] + "\n  (too long to print: see `graph`, `reduced`, `stability` and `assumptions`)"
        arrow = " ->" if self.discrete else "' ="
        lines += [f"  {name}{arrow if reduced else ' ='} {text}" for reduced, name, text in self._rows(str)]
        if self.assumptions:
            lines.append(f"This assumes that {in_words(sp.And(*self.assumptions))}.")
        subject = "Stability" if self.stability == Stability.UNDETERMINED else "The equilibrium"
        lines.append(f"{subject} is {self.stability}: {self.stability_reason}.")
        lines += [
            f"The manifold is not unique, because of the resonance {found}." for found in self.resonances
        ]
        if self.appears_divergent:
            lines.append("The series appears to diverge: a higher order helps only nearer the equilibrium.")
        return "\n".join(lines + self._terms.warnings())
