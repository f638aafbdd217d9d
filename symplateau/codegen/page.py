"""A page of derivations/: Markdown with LaTeX, and the comparisons that it reports."""

import inspect
from dataclasses import dataclass, field
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.precedence import PRECEDENCE

from symplateau.codegen.tensors import Contract, collect, rank

_NAMES = {
    "eye": "I",
    "lam": r"\lambda",
    "v_star": "{v^*}",
    "w_star": "{w^*}",
    **{f"phi{k}": r"{\varphi" + ("'" * k if k < 4 else f"^{{({k})}}") + "}" for k in range(8)},
    **{f"l{k}": r"{\ell" + ("'" * k if k < 4 else f"^{{({k})}}") + "}" for k in range(8)},
}


class _Latex(LatexPrinter):
    def _print_Symbol(self, symbol: sp.Symbol, style: str = "plain") -> str:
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

    def _print_Contract(self, atom: sp.Expr, exp: str | None = None) -> str:
        tensor, *vectors = map(self._print, atom.args)
        shapes = {(1, 1): r"({0} \cdot {1})", (2, 1): "{0} {1}", (2, 2): r"({1}^\top {0} {2})"}
        form = shapes.get((rank(atom.args[0]), len(vectors)))
        text = form.format(tensor, *vectors) if form else f"{tensor}[{', '.join(vectors)}]"
        return text if exp is None else f"{text}^{{{exp}}}"

    def _print_Outer(self, atom: sp.Expr) -> str:
        return r"{} {}^\top".format(*map(self._print, atom.args))

    def _print_Solve(self, atom: sp.Expr) -> str:
        return r"\left({}\right)^{{-1}} \left({}\right)".format(*map(self._print, atom.args))


def latex(value: Any) -> str:
    """LaTeX for an expression; a string is LaTeX already."""
    return value if isinstance(value, str) else _Latex().doprint(value)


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
        lines = " \\\\\n".join(f"{latex(left)} &= {latex(right)}" for left, right in rows)
        self.parts.append(f"```math\n\\begin{{aligned}}\n{lines}\n\\end{{aligned}}\n```")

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
