"""Quicker routes to what SymPy does slowly: a shared part is visited once, and FLINT factors."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import flint
import sympy as sp
from sympy.core.exprtools import decompose_power
from sympy.polys.polyutils import dict_from_expr


def nodes(root: sp.Basic, operands: Callable[[Any], Iterable[Any]] = lambda node: node.args) -> set[Any]:
    """Every distinct part of an expression."""
    found, waiting = set(), [root]
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += operands(node)
    return found


@functools.lru_cache(maxsize=4096)
def slope_of(node: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """SymPy's `diff`, without its costly question at each node whether the result is zero."""
    if node.is_Atom:
        return sp.S(int(node == x))
    if node.is_Add:
        return sp.Add(*(slope_of(term, x) for term in node.args))
    if node.is_Mul:
        slopes = enumerate(slope_of(factor, x) for factor in node.args)
        return sp.Add(*(sp.Mul(*node.args[:k], s, *node.args[k + 1 :]) for k, s in slopes if s != 0))
    if node.is_Pow and node.exp.is_Rational:
        inner = slope_of(node.base, x)
        return inner if inner == 0 else node.base ** (node.exp - 1) * inner * node.exp
    has_chain_rule = type(node)._eval_derivative is sp.Function._eval_derivative
    if has_chain_rule and all(parameter.is_number for parameter in node.args[:-1]):
        inner = slope_of(node.args[-1], x)
        return inner if inner == 0 else node.fdiff(len(node.args)) * inner
    return node.diff(x)


def gathered(expression: sp.Expr, is_atom: Callable[[sp.Expr], bool] = lambda _: False) -> sp.Expr:
    """The expression as a sum over the products of atoms, each with its coefficient in factors.

    Whatever is no sum, product or whole power counts as a variable, and `is_atom` picks among those.
    """
    leaves = _leaves(expression)
    if any(
        leaf.is_Pow or leaf.is_number or isinstance(leaf, sp.exp) or leaf != leaf.expand() for leaf in leaves
    ):
        leaves = _leaves(expression := sp.expand(expression))  # SymPy knows how such leaves are related
    if not leaves or expression.has(sp.Float):
        return expression
    variables = dict_from_expr(sp.Add(*leaves), expand=False)[1]  # in SymPy's order, which sets the signs
    context = flint.fmpz_mpoly_ctx.get(("x", len(variables)), "lex")
    top, bottom = _quotient(expression, dict(zip(variables, context.gens(), strict=True)), context)

    def monomial(powers: Any) -> list[sp.Expr]:
        return [variable ** int(power) for variable, power in zip(variables, powers, strict=True) if power]

    @functools.cache
    def total(terms: tuple) -> sp.Expr:
        return sp.Add(*(sp.Mul(int(number), *monomial(powers)) for powers, number in terms))

    picked, groups = list(map(is_atom, variables)), {}  # type: ignore[var-annotated]
    for powers, number in top.terms():
        atoms = tuple(power * pick for power, pick in zip(powers, picked, strict=True))
        groups.setdefault(atoms, {})[tuple(p - q for p, q in zip(powers, atoms, strict=True))] = number
    terms = []
    for atoms, group in groups.items():
        common = (coefficient := context.from_dict(group)).gcd(bottom)
        (above, upper), (below, lower) = (coefficient / common).factor(), (bottom / common).factor()
        factors = [
            total(tuple(base.terms())) ** (sign * int(power))
            for sign, found in ((1, upper), (-1, lower))
            for base, power in found
        ]
        terms.append(sp.Mul(sp.Rational(int(above), int(below)), *factors, *monomial(atoms)))
    return sp.Add(*terms)


def _leaves(expression: sp.Expr) -> set[sp.Expr]:
    def operands(node: sp.Expr) -> Iterable[sp.Expr]:
        return node.args if node.is_Add or node.is_Mul else {decompose_power(node)[0]} - {node}

    return {node for node in nodes(expression, operands) if not (node.is_Rational or operands(node))}


def _quotient(expression: sp.Expr, variables: dict[sp.Expr, Any], context: Any) -> tuple[Any, Any]:
    """A numerator and a denominator with whole coefficients."""
    one = context.constant(1)

    def plus(first: Any, second: Any) -> tuple[Any, Any]:
        common = first[1].gcd(second[1])
        left, right = first[1] / common, second[1] / common
        return first[0] * right + second[0] * left, left * second[1]

    @functools.cache
    def convert(node: sp.Expr) -> tuple[Any, Any]:
        if node.is_Rational:
            return one * node.p, one * node.q
        if node in variables:
            return variables[node], one
        if node.is_Add:
            return functools.reduce(plus, map(convert, node.args))
        if node.is_Mul:
            return functools.reduce(lambda x, y: (x[0] * y[0], x[1] * y[1]), map(convert, node.args))
        base, power = decompose_power(node)
        top, bottom = convert(base)[:: 1 if power > 0 else -1]
        return top ** abs(power), bottom ** abs(power)

    return convert(expression)
