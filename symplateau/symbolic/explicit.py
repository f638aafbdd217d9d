"""Expressions in tensors, evaluated on explicit arrays of SymPy expressions."""

import functools
import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from symplateau.codegen.stable import Stable
from symplateau.codegen.tensors import IDENTITY, Blocks, Contract, Outer, Product, Solve, Transposed, rank


def entries(symbol: sp.Symbol, p: int) -> Any:
    """A symbol's entries, as symbols without assumptions: u0, w1_0, or H_0_1 of a symmetric tensor."""
    if symbol == IDENTITY:
        return np.array(sp.eye(p))
    short = rank(symbol) == 1 and not symbol.name[-1].isdigit()
    array = np.empty((p,) * rank(symbol), object)
    for index in np.ndindex(array.shape):
        array[index] = sp.Symbol(("" if short else "_").join([symbol.name, *map(str, sorted(index))]))
    return array[()]


def evaluate(expression: sp.Expr, values: Mapping[sp.Symbol, Any]) -> Any:
    """The value for symbols given as object arrays or expressions. Other symbols stay as they are."""
    if expression.is_Atom:
        return values.get(expression, expression)
    if isinstance(expression, Stable):
        return evaluate(expression.textbook(), values)
    arguments = [evaluate(argument, values) for argument in expression.args]
    if isinstance(expression, Contract | Product):
        # From the last vector on: it is u if any is, and later ones are copied fewer times.
        return functools.reduce(operator.matmul, reversed(arguments[1:]), arguments[0])
    if isinstance(expression, Outer):
        return np.outer(*arguments)
    if isinstance(expression, Transposed):
        return arguments[0].T
    if isinstance(expression, Solve):
        adjugate, determinant = _inverse(sp.ImmutableMatrix(arguments[0]))
        return adjugate @ arguments[1] / determinant
    if expression.is_Add or expression.is_Mul:
        return functools.reduce(np.add if expression.is_Add else np.multiply, arguments)
    if not any(isinstance(argument, np.ndarray) for argument in arguments):
        return expression.func(*arguments)
    return np.frompyfunc(expression.func, len(arguments), 1)(*arguments)


def multiplied_out(expression: sp.Expr) -> sp.Expr:
    """`sympy.expand`, but far faster for a polynomial with numerical coefficients."""
    if expression.is_number or not expression.has(sp.Float) or not expression.is_polynomial():
        return sp.expand(expression)
    ring = sp.ring(sorted(expression.free_symbols, key=str), sp.RR)[0]
    return ring(expression).as_expr()


def as_matrix(result: Any, values: Mapping[sp.Symbol, Any], p: int) -> sp.Matrix:
    """An expression, matrix or block matrix, written out. A vector is a column, and a scalar is 1 × 1."""
    if isinstance(result, sp.MatrixBase):
        return result.applyfunc(lambda entry: evaluate(entry, values))
    if not isinstance(result, Blocks):
        return sp.Matrix(np.atleast_1d(evaluate(result, values)))

    def block(i: int, j: int) -> Any:
        shape, value = (p ** result.ranks[i], p ** result.column_ranks[j]), result.entries[i, j]
        return np.reshape(evaluate(value, values), shape) if value != 0 else np.zeros(shape, int)

    rows, columns = map(range, result.entries.shape)
    return sp.Matrix(np.block([[block(i, j) for j in columns] for i in rows]))


@functools.lru_cache(maxsize=8)
def _inverse(matrix: sp.ImmutableMatrix) -> tuple[Any, sp.Expr]:
    """The inverse as a matrix over a divisor. No pivot is chosen, as a symbolic one might vanish."""
    if not matrix.free_symbols:
        return np.array(matrix.inv()), sp.S.One
    plain = sp.Matrix(*matrix.shape, lambda i, j: sp.Symbol(f"m{i}_{j}"))
    values = dict(zip(plain, matrix, strict=True))
    adjugate = plain.adjugate() if len(plain) > 1 else sp.eye(1)
    return np.array(adjugate.xreplace(values)), plain.det("laplace").xreplace(values)
