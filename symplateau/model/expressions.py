"""A teacher given as SymPy expressions, and whether it is a sum of units."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.relational import Relational

from symplateau.codegen.kernel import Kernel, module_source, rename
from symplateau.codegen.stable import stabilize
from symplateau.errors import InputError
from symplateau.model.nonlinearities import Activation
from symplateau.model.pairs.forms import kinks
from symplateau.model.teachers import IDENTITY, Units
from symplateau.series.domains import FLOATS, Domain
from symplateau.symbolic.accuracy import accurate, with_limits
from symplateau.symbolic.catalog import ACTIVATIONS, a
from symplateau.validation import Array

_Line = tuple[tuple[sp.Expr, ...], sp.Expr]  # a unit's weights and bias


@dataclass(frozen=True)
class ExpressionTeacher:
    """One expression for each output. It holds no compiled code, so that it pickles."""

    variables: tuple[sp.Symbol, ...]
    expressions: tuple[sp.Expr, ...]

    @classmethod
    def of(cls, teacher: Any, variables: Any) -> "ExpressionTeacher":
        """What a user means by the arguments of `Data.gaussian`."""
        if isinstance(variables, np.ndarray):
            variables = variables.tolist()
        given = list(variables) if isinstance(variables, Sequence | sp.MatrixBase | sp.Tuple) else [variables]
        if not given or not all(isinstance(v, sp.Symbol) for v in given) or len(set(given)) < len(given):
            raise InputError(f"`variables` must be a list of distinct SymPy symbols, not {variables!r}.")
        ours = sp.symbols(f"x:{len(given)}", real=True)
        outputs = list(teacher) if isinstance(teacher, list | tuple | sp.MatrixBase) else [teacher]
        if not outputs:
            raise InputError("`teacher` is empty.")
        return cls(ours, tuple(rename(e, dict(zip(given, ours, strict=True))) for e in outputs))

    def __str__(self) -> str:
        return ", ".join(map(str, self.expressions))

    def __call__(self, inputs: Array, domain: Domain = FLOATS) -> Array:
        return self._columns(self.expressions, inputs, domain)

    def _columns(self, expressions: tuple[sp.Expr, ...], inputs: Array, domain: Domain = FLOATS) -> Array:
        if not expressions:
            return inputs[:, :0]
        used = [i for i, x in enumerate(self.variables) if x in self._used] or [0]
        evaluate = _compiled(tuple(self.variables[i] for i in used), expressions, domain)
        with np.errstate(all="ignore"):
            return np.column_stack(evaluate(*(inputs[:, i] for i in used)))

    @functools.cached_property
    def _used(self) -> set[sp.Symbol]:
        return sp.Tuple(*self.expressions).free_symbols

    def arguments(self, inputs: Array) -> tuple[Array, Array]:
        return self._columns(self._arguments[0], inputs), self._columns(self._arguments[1], inputs)

    @functools.cached_property
    def _arguments(self) -> tuple[tuple[sp.Expr, ...], tuple[sp.Expr, ...]]:
        smooth, kinked = [], []
        for node in sp.preorder_traversal(sp.Tuple(*self.expressions)):
            if isinstance(node, sp.Max | sp.Min | Relational):
                kinked.append(node.args[0] - node.args[1])
            elif isinstance(node, sp.Abs | sp.sign | sp.Heaviside):
                kinked.append(node.args[0])
            elif isinstance(node, sp.Function) and not isinstance(node, sp.Piecewise):
                smooth.append(node.args[-1])
        first, second = (
            tuple(dict.fromkeys(e for e in found if e.free_symbols)) for found in (smooth, kinked)
        )
        return first, second

    @functools.cached_property
    def units(self) -> Units | None:
        """The teacher as a sum of continuous functions of one linear form each, if it is written as one."""
        columns: dict[tuple[Activation, _Line], list[sp.Expr]] = {}
        for output, expression in enumerate(self.expressions):
            for weight, term in _terms(_rational(expression)):
                if (unit := self._unit(term)) is None:
                    return None
                columns.setdefault(unit, [sp.S.Zero] * len(self.expressions))[output] += weight
        order = sorted(columns, key=lambda unit: unit[0].name)  # equal activations side by side
        return Units(
            tuple(activation for activation, _ in order),
            np.array([line[0] for _, line in order], object),
            np.array([line[1] for _, line in order], object),
            np.array([columns[unit] for unit in order], object).T,
        )

    @functools.cached_property
    def on_linear_forms(self) -> tuple["ExpressionTeacher", Array, Array] | None:
        """The teacher as a function of its linear parts, with their weights and offsets, if it has any."""
        lines = {
            part: line for expression in self.expressions for part, line in self._lines(expression).items()
        }
        if not lines:
            return None
        symbols = tuple(sp.symbols(f"z:{len(lines)}", real=True))
        expressions = tuple(e.xreplace(dict(zip(lines, symbols, strict=True))) for e in self.expressions)
        weights, offsets = (np.array(parts, float) for parts in zip(*lines.values(), strict=True))
        return ExpressionTeacher(symbols, expressions), weights, offsets

    def _unit(self, term: sp.Expr) -> tuple[Activation, _Line] | None:
        if not term.free_symbols:
            return IDENTITY, ((sp.S.Zero,) * len(self.variables), term)
        lines = self._lines(term)
        weights, bias = next(iter(lines.values()))
        pivot = next(i for i, weight in enumerate(weights) if weight != 0)
        replacements = {}
        for part, (others, offset) in lines.items():
            ratio = others[pivot] / weights[pivot]
            if any(other != ratio * weight for other, weight in zip(others, weights, strict=True)):
                return None
            replacements[part] = ratio * (a - bias) + offset
        function = term.xreplace(replacements)
        names = {expression: name for name, expression in ACTIVATIONS.items()} | {sp.Max(0, a): "relu"}
        activation = Activation(names.get(function, function))
        return None if kinks(activation) is None else (activation, (weights, bias))

    def _lines(self, node: sp.Basic) -> dict[sp.Expr, _Line]:
        """The largest parts of `node` that are linear in the inputs."""
        if not node.free_symbols:
            return {}
        terms = _terms(node) if isinstance(node, sp.Add | sp.Mul | sp.Symbol) else []
        if terms and all(term.is_Symbol or term == 1 for _, term in terms):
            found: dict[sp.Expr, sp.Expr] = {}
            for weight, term in terms:
                found[term] = found.get(term, sp.S.Zero) + weight
            return {
                node: (tuple(found.get(x, sp.S.Zero) for x in self.variables), found.get(sp.S.One, sp.S.Zero))
            }
        return {part: line for argument in node.args for part, line in self._lines(argument).items()}


def _rational(expression: sp.Expr) -> sp.Expr:
    return expression.xreplace({x: sp.Rational(x) for x in expression.atoms(sp.Float)})


def _terms(expression: sp.Expr) -> list[tuple[sp.Expr, sp.Expr]]:
    """The expression as a sum of constants times terms; a constant factor is distributed over a sum."""
    found = []
    for summand in sp.Add.make_args(expression):
        weight, term = summand.as_independent(*summand.free_symbols, as_Add=False)
        if not summand.free_symbols:
            found.append((summand, sp.S.One))
        else:
            found += [(weight * w, t) for w, t in _terms(term)] if term.is_Add else [(weight, term)]
    return found


@functools.lru_cache(maxsize=64)
def _compiled(
    variables: tuple[sp.Symbol, ...], expressions: tuple[sp.Expr, ...], domain: Domain
) -> Callable[..., tuple[Array, ...]]:
    if domain.target != "numpy":  # rewriting would compute with a float, and round it
        expressions = tuple(map(_rational, expressions))
    form = accurate if domain.target == "numpy" else stabilize
    kernel = Kernel("targets", "The teacher.", variables, list(map(form, expressions)))
    module = domain.load(module_source("Generated in memory.", [kernel], domain.target))
    return with_limits(module.targets, expressions, 0, domain)
