"""Vectors and symmetric tensors of any dimension, as atoms of ordinary SymPy expressions.

An expression is a sum of tensors of one rank with scalar coefficients, so it commutes and
expands like any other. Generated code keeps a tensor's axes last, after any batch axes.
"""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import sympy as sp
from sympy.printing.precedence import PRECEDENCE

from symplateau.codegen.algebra import gathered
from symplateau.errors import InputError


class TensorSymbol(sp.Symbol):
    """A real symbol with `rank` axes."""

    rank: int

    def __new__(cls, name: str, rank: int) -> "TensorSymbol":
        symbol = sp.Symbol.__xnew__(cls, name, real=True)
        symbol.rank = rank
        return symbol

    def __getnewargs_ex__(self) -> tuple[tuple[str, int], dict[str, Any]]:
        return (self.name, self.rank), {}

    def _hashable_content(self) -> tuple[Any, ...]:
        return self.name, self.rank


def tensor(name: str, rank: int) -> sp.Symbol:
    """A real symbol with `rank` axes."""
    return TensorSymbol(name, rank) if rank else sp.Symbol(name, real=True)


IDENTITY = tensor("eye", 2)


class Multilinear(sp.Function):
    """A function that is linear in each of its arguments."""

    @classmethod
    def eval(cls, *arguments: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if sp.S.Zero in arguments else None

    def differential(self, change: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
        """The first-order change, given that of each argument."""
        slots = enumerate(self.args)
        return sp.Add(*(self.func(*self.args[:i], change(old), *self.args[i + 1 :]) for i, old in slots))

    def _eval_derivative(self, symbol: sp.Symbol) -> sp.Expr:
        if rank(symbol):
            raise InputError(
                f"{symbol} has axes. Differentiate in one of its entries, after `components(p)`."
            )
        return self.differential(lambda argument: argument.diff(symbol))

    def _operands(self, printer: Any) -> list[str]:
        return [printer.parenthesize(argument, PRECEDENCE["Func"]) for argument in self.args]


class Contract(Multilinear):
    """T[a, b, ...]: a symmetric tensor applied to vectors. Ha and P·a are cases of it."""

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        first, *vectors = self._operands(printer)
        forms = {(1, 1): r"({0} \cdot {1})", (2, 1): "{0} {1}", (2, 2): r"({1}^\top {0} {2})"}
        form = forms.get((rank(self.args[0]), len(vectors)))
        text = form.format(first, *vectors) if form else f"{first}[{', '.join(vectors)}]"
        return text if exp is None else f"{text}^{{{exp}}}"


class Outer(Multilinear):
    """a bᵀ."""

    def _latex(self, printer: Any) -> str:
        return r"{} {}^\top".format(*self._operands(printer))


class Solve(Multilinear):
    """M⁻¹ a."""

    @classmethod
    def eval(cls, matrix: sp.Expr, vector: sp.Expr) -> sp.Expr | None:
        return sp.S.Zero if vector == 0 else None

    def differential(self, change: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
        matrix, vector = self.args
        return Solve(matrix, change(vector) - Contract(change(matrix), self))

    def _latex(self, printer: Any) -> str:
        return r"\left({}\right)^{{-1}} \left({}\right)".format(*map(printer._print, self.args))


def contract(first: sp.Symbol, *vectors: sp.Symbol) -> sp.Expr:
    """`Contract` of symbols, in one order, so that equal terms are gathered."""
    return Contract(first, *sorted(vectors, key=str)) if vectors else first


class Total(sp.Function):
    """The sum of a vector's entries."""


class Largest(sp.Function):
    """The largest of a vector's entries."""


class Moment(sp.Function):
    """Moment(s, x, r): the sum over samples of the scalar s times r factors x."""


class Product(Multilinear):
    """The matrix product of two arrays whose symbols have no rank."""

    def _latex(self, printer: Any) -> str:
        return r"{} \, {}".format(*map(printer._print, self.args))


class Transposed(Multilinear):
    def _latex(self, printer: Any) -> str:
        return rf"{self._operands(printer)[0]}^\top"


_FIXED_RANKS = {Outer: 2, Solve: 1, Total: 0, Largest: 0}


@dataclass(frozen=True)
class Blocks:
    """A block matrix. `ranks` says which rows and columns stand for vectors (1) or scalars (0)."""

    entries: sp.Matrix
    ranks: Sequence[int]
    column_ranks: Sequence[int]

    @property
    def free_symbols(self) -> set[sp.Symbol]:
        return self.entries.free_symbols


def spans(ranks: Sequence[int]) -> list[tuple[sp.Expr, sp.Expr]]:
    """Where each block starts and ends along an axis, in terms of the dimension p."""
    lengths = (sp.Symbol("p") if is_vector else 1 for is_vector in ranks)
    return list(itertools.pairwise(itertools.accumulate(lengths, initial=sp.S.Zero)))


def rank(expression: sp.Expr, known: Mapping[sp.Symbol, int] | None = None) -> int:
    """The number of axes of an expression; `known` has the ranks of plain symbols that have any."""
    if expression.is_Symbol:
        return (known or {}).get(expression, getattr(expression, "rank", 0))
    if isinstance(expression, Contract):
        return rank(expression.args[0], known) - len(expression.args[1:])
    if isinstance(expression, Moment):
        return int(expression.args[2])
    if expression.func in _FIXED_RANKS:
        return _FIXED_RANKS[expression.func]
    return max((rank(argument, known) for argument in expression.args), default=0)


def differential(expression: sp.Expr, tangent: Callable[[sp.Symbol], sp.Expr]) -> sp.Expr:
    """The first-order change of an expression, when each symbol moves by its tangent."""
    if expression.is_Atom:
        return tangent(expression) if expression.is_Symbol else sp.S.Zero
    if isinstance(expression, Multilinear):
        return expression.differential(lambda argument: differential(argument, tangent))
    changes = [differential(argument, tangent) for argument in expression.args]
    if expression.is_Add:
        return sp.Add(*changes)
    slots = {sp.Dummy(real=True): argument for argument in expression.args}
    shell = expression.func(*slots)
    return sp.Add(*(shell.diff(s).xreplace(slots) * d for s, d in zip(slots, changes, strict=True) if d != 0))


def collect(expression: sp.Expr) -> sp.Expr:
    """Gather the terms of each tensor atom and factor their scalar coefficients."""
    return gathered(expression, lambda leaf: any(map(rank, leaf.free_symbols)))


def linear_map(expression: sp.Expr, variable: sp.Symbol) -> sp.Expr:
    """The block that multiplies `variable` in an expression that is affine in it."""
    if not rank(variable):
        return collect(sp.expand(expression).coeff(variable))
    block = sp.S.Zero
    for term in sp.Add.make_args(sp.expand(expression)):
        rest, atom = term.as_independent(variable, as_Add=False)
        if atom == variable:
            block += rest * IDENTITY
        elif atom.has(variable):
            operator, *others = (argument for argument in atom.args if argument != variable)
            operator = Contract(operator, *others) if others else operator
            column = sp.Mul(*(factor for factor in sp.Mul.make_args(rest) if rank(factor)))
            block += rest * operator if column == 1 else rest / column * Outer(column, operator)
    return collect(block)
