"""Vectors and symmetric tensors of any dimension, as atoms of ordinary SymPy expressions.

An expression is a sum of tensors of one rank with scalar coefficients, so it commutes and
expands like any other. Generated code keeps a tensor's axes last, after any batch axes.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import sympy as sp


class Vector(sp.Symbol):
    rank = 1


class Tensor2(sp.Symbol):
    rank = 2


class Tensor3(sp.Symbol):
    rank = 3


class Tensor4(sp.Symbol):
    rank = 4


def tensor(name: str, rank: int) -> sp.Symbol:
    """A real symbol with `rank` axes."""
    return (sp.Symbol, Vector, Tensor2, Tensor3, Tensor4)[rank](name, real=True)


IDENTITY = tensor("eye", 2)


class Contract(sp.Function):
    """T[a, b, ...]: a symmetric tensor applied to vectors. Ha and P·a are cases of it."""


class Outer(sp.Function):
    """a bᵀ."""


class Solve(sp.Function):
    """M⁻¹ a."""


class Total(sp.Function):
    """The sum of a vector's entries."""


class Largest(sp.Function):
    """The largest of a vector's entries."""


class Moment(sp.Function):
    """Moment(s, x, r): the sum over samples of the scalar s times r factors x."""


@dataclass(frozen=True)
class Blocks:
    """A block matrix. `ranks` says which rows and columns stand for vectors (1) or scalars (0)."""

    entries: sp.Matrix
    ranks: Sequence[int]
    column_ranks: Sequence[int]

    def has(self, symbol: sp.Symbol) -> bool:
        return self.entries.has(symbol)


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
    fixed = {Outer: 2, Solve: 1, Total: 0, Largest: 0}
    if expression.func in fixed:
        return fixed[expression.func]
    return max((rank(argument, known) for argument in expression.args), default=0)


def collect(expression: sp.Expr) -> sp.Expr:
    """Gather the terms of each tensor atom and factor their scalar coefficients."""
    expression = sp.expand(expression)
    atoms = [s for s in expression.free_symbols if rank(s)]
    groups: dict[sp.Expr, sp.Expr] = {}
    for term in sp.Add.make_args(expression):
        coefficient, atom = term.as_independent(*atoms, as_Add=False)
        groups[atom] = groups.get(atom, 0) + coefficient
    return sp.Add(*(sp.factor(coefficient) * atom for atom, coefficient in groups.items()))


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
