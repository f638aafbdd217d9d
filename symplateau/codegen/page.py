"""A page of derivations/: Markdown with LaTeX, and the comparisons that it reports."""

import inspect
import re
from dataclasses import dataclass, field
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.precedence import PRECEDENCE

from symplateau.codegen.tensors import Blocks, Contract, Solve, Transposed, collect, rank

_LINE_LENGTH = 180  # in characters of LaTeX, which fill about the width of a printed page
_NAMES = {
    "eye": "I",
    "lam": r"\lambda",
    "v_star": "{v^*}",
    "w_star": "{w^*}",
    **{f"phi{k}": r"{\varphi" + ("'" * k if k < 4 else f"^{{({k})}}") + "}" for k in range(16)},
    **{f"l{k}": r"{\ell" + ("'" * k if k < 4 else f"^{{({k})}}") + "}" for k in range(16)},
}


class _Latex(LatexPrinter):
    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
        if derived := re.fullmatch(r"((?:D\d_)+)(\w+)", symbol.name):  # D3_D2_a is D_3 D_2 a
            return f"{{{self._print(sp.Symbol(derived[2]))}^{{({','.join(derived[1][1::3])})}}}}"
        return _NAMES.get(symbol.name) or super()._print_Symbol(symbol, style)

    def _print_Mul(self, product: sp.Expr) -> str:
        """Scalars first, and tensors out of fractions."""
        tensors = sorted((f for f in product.args if rank(f) or f.has(Contract)), key=rank)
        if not tensors or not product.is_commutative:
            return super()._print_Mul(product)
        scalar = sp.Mul(*(f for f in product.args if f not in tensors))
        front = {1: "", -1: "- "}.get(scalar)
        if front is None:
            front = rf"\left({self._print(scalar)}\right)" if scalar.is_Add else self._print(scalar)
        return " ".join([front, *(self.parenthesize(f, PRECEDENCE["Mul"]) for f in tensors)]).strip()


def latex(value: Any) -> str:
    """LaTeX for an expression; a string is LaTeX already."""
    if isinstance(value, str):
        return value
    if isinstance(value, Blocks):  # a vector that lies in a row is transposed
        entries, rows, columns = value.entries, value.ranks, value.column_ranks
        value = sp.Matrix(
            *entries.shape, lambda i, j: Transposed(entries[i, j]) if columns[j] > rows[i] else entries[i, j]
        )
    return _Latex().doprint(value)


def aligned(*rows: tuple[Any, Any]) -> str:
    """Equations, each a left and a right side, with long sums broken. A left side None makes a note."""
    texts = (f"& {right}" if left is None else f"{latex(left)} &= {_broken(right)}" for left, right in rows)
    lines = " \\\\\n".join(texts)
    return f"\\begin{{aligned}}\n{lines}\n\\end{{aligned}}"


def _broken(value: Any) -> str:
    if len(whole := latex(value)) <= _LINE_LENGTH:
        return whole
    if isinstance(value, Solve):
        return rf"\left({latex(value.args[0])}\right)^{{-1}} \Bigl({_broken(value.args[1])}\Bigr)"
    if not isinstance(value, sp.Add):
        return whole
    first, *others = map(latex, value.as_ordered_terms())
    lines = [first]
    for term in (t if t.startswith("-") else f"+ {t}" for t in others):
        if len(lines[-1]) + len(term) > _LINE_LENGTH:
            lines.append(r"&\quad")
        lines[-1] += f" {term}"
    return " \\\\\n".join(lines)


@dataclass(frozen=True)
class Comparison:
    """A derived formula beside another. `agrees` is what we found; `expected`, what the page says."""

    name: str
    agrees: bool
    expected: bool


@dataclass
class Page:
    """One result. `name` is its file's stem, and `summary` its line in the index."""

    name: str
    title: str
    summary: str
    parts: list[str] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)

    def section(self, title: str) -> None:
        self.parts.append(f"## {title}")

    def text(self, paragraph: str) -> None:
        self.parts.append(inspect.cleandoc(paragraph))

    def equations(self, *rows: tuple[Any, Any]) -> None:
        """Aligned equations, each a left and a right side."""
        self.parts.append(f"```math\n{aligned(*rows)}\n```")

    def compare(self, name: str, *rows: tuple[Any, Any, Any], expected: bool = True) -> None:
        """Show the printed formula `name` and its difference from ours; rows are (left, ours, printed)."""
        gaps = [(left, _simplified(ours - printed)) for left, ours, printed in rows]
        agrees = all(_is_zero(gap) for _, gap in gaps)
        self.text(f"{name}, as printed in our copy:")
        self.equations(*((left, printed) for left, _, printed in rows))
        self.text(f"Derived minus printed: **{'0' if agrees else 'not 0'}**.")
        if not agrees:
            self.equations(*((rf"\Delta\,{latex(left)}", gap) for left, gap in gaps))
        self.comparisons.append(Comparison(name, agrees, expected))

    def confirm(self, name: str, *differences: Any) -> None:
        """Report an identity, or an independent check, from expressions that should all vanish."""
        agrees = all(_is_zero(_simplified(difference)) for difference in differences)
        self.text(f"{name}: the difference is **{'0' if agrees else 'not 0'}**.")
        self.comparisons.append(Comparison(name, agrees, True))

    def markdown(self) -> str:
        return "\n\n".join([f"# {self.title}", *self.parts]) + "\n"


def _simplified(difference: Any) -> Any:
    if isinstance(difference, sp.MatrixBase):
        return difference.applyfunc(collect)
    return collect(sp.S(difference))


def _is_zero(gap: Any) -> bool:
    return all(entry == 0 for entry in (gap if isinstance(gap, sp.MatrixBase) else [gap]))
