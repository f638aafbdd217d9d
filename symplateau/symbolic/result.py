"""A derived result: named expressions in moment tensors, and the ways to compute with them."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import sympy as sp

from symplateau import validation
from symplateau.codegen.kernel import needed
from symplateau.codegen.page import aligned, latex
from symplateau.codegen.tensors import Blocks, Product, Solve, rank
from symplateau.errors import AssumptionError, InputError
from symplateau.symbolic.charts import v_star, w_star
from symplateau.symbolic.expectations import average, scalar_of
from symplateau.symbolic.explicit import as_matrix, entries, evaluate, multiplied_out
from symplateau.symbolic.jets import ell, phi
from symplateau.symbolic.specialize import Functions, measured, s, t

# What a derivation returns, in order. A key that is a symbol names a step, which later entries use.
Named = dict[Any, Any]

_MOST_ENTRIES = 20_000  # of one tensor; each is a SymPy expression
_LARGEST_INVERSE = 5  # rows of a symbolic matrix, whose determinant has p! terms
_MOST_NODES = 30_000_000  # in one written-out entry; SymPy needs about a minute to visit so many
_LEFT_SIDES = {"u'": r"\dot u", "z'": r"\dot z", "A": r"\tilde A_\lambda"}


@dataclass(frozen=True, repr=False, eq=False)
class Result(Mapping[str, Any]):
    """A mapping from names to SymPy expressions in vectors and symmetric moment tensors, for any p.

    p is the length of w, which is the number of inputs, plus one for a bias.

    Attributes
    ----------
    name : str
        That of its page in derivations/.
    results, steps : dict
        The results in terms of abbreviations, and what each abbreviation stands for, in order.
    functions : Functions
        The activation and the loss, if they were given.
    legend : str
        LaTeX that explains the steps.
    end : {1, 0}
        The end of the line about which a result expands.
    """

    name: str
    results: Mapping[str, Any]
    steps: Mapping[sp.Symbol, sp.Expr]
    functions: Functions
    legend: str
    end: int = 1

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, key: str) -> Any:
        closed: dict[sp.Symbol, sp.Expr] = {}
        for name, value in needed(self.steps, [self.results[key]]):
            closed[name] = self._specialized(value).xreplace(closed)
        return self._specialized(self.results[key]).xreplace(closed)

    def __repr__(self) -> str:
        return f"<derivation {self.name!r} of {', '.join(self)}>"

    def _repr_latex_(self) -> str:
        return f"$${self.latex()}$$"

    @functools.cached_property
    def _symbols(self) -> list[sp.Symbol]:
        values = [*self.results.values(), *self.steps.values()]
        return sorted(set().union(*(value.free_symbols for value in values)) - set(self.steps), key=str)

    @functools.cached_property
    def moments(self) -> dict[sp.Symbol, sp.Expr]:
        """Each moment's scalar: the tensor is its expectation, times one factor x for each axis."""
        scalars = {symbol: scalar_of(symbol) for symbol in self._symbols}
        return {name: self.functions.written_out(e) for name, e in scalars.items() if e is not None}

    def _specialized(self, value: Any) -> Any:
        """The value for the given activation and loss."""
        value = value.entries if isinstance(value, Blocks) else value
        vanishing = {name: sp.S.Zero for name, scalar in self.moments.items() if scalar == 0}
        return self.functions.written_out(value.xreplace(vanishing))

    def components(self, p: int) -> dict[str, sp.Matrix]:
        """Write the results out for w of length p.

        Parameters
        ----------
        p : int

        Returns
        -------
        dict of sympy.Matrix
            A vector is a column, and a scalar is 1 × 1. The symbols have no assumptions, and are named
            as c, v_star, u0, P1 and H_0_1, with a symmetric tensor's indices in rising order.
        """
        p = validation.integer(p, "p", 1)
        if any(value.has(Solve) for value in self.steps.values()):
            validation.within_limit(
                p, _LARGEST_INVERSE, "rows in a symbolic inverse", "Use `at` for numbers."
            )
        size = functools.cache(lambda node: 1 + sum(map(size, node.args)))

        def within_limit(entry: sp.Expr) -> sp.Expr:
            advice = "Lower p or the order, or use `at`."
            validation.within_limit(size(entry), _MOST_NODES, "terms and factors in one entry", advice)
            return entry

        return self._written_out(p, self._entries(p), within_limit)

    def at(self, plateau: Any) -> dict[str, sp.Matrix]:
        """Fill in a plateau's moments, w* and v*.

        Parameters
        ----------
        plateau : Plateau
            Of a network with one hidden unit and one output, whose parameters are w and v alone.

        Returns
        -------
        dict of sympy.Matrix
            As from `components`, multiplied out, in the symbols a0.., b, u0.., c and lam.
        """
        if not hasattr(plateau, "narrow"):
            raise InputError(f"`plateau` must come from find_plateau; not {plateau!r}.")
        p = len(plateau.w)
        if plateau.narrow.size != p + 1 or np.any(plateau.narrow.frozen) or np.any(plateau.narrow.penalty):
            raise AssumptionError(
                "These formulas are for one unit and one output, with no other parameter, such as an output "
                "bias, and none frozen or penalized. Use the plateau's own methods."
            )
        if self.name == "realizable" and not plateau.measurement.exact_fit:
            raise AssumptionError('These formulas need a unit that fits the teacher. Use derive("manifold").')
        values = self._entries(p)
        numbers = {w_star: plateau.w, v_star: plateau.v} | measured(plateau, list(self.moments))
        if wrong := [name for name, scalar in self.moments.items() if scalar == 0 and np.any(numbers[name])]:
            raise AssumptionError(
                f"The plateau has another activation or loss: its {wrong[0]} does not vanish."
            )
        values |= {name: np.frompyfunc(sp.sympify, 1, 1)(value) for name, value in numbers.items()}
        return self._written_out(p, values, multiplied_out)

    def _entries(self, p: int) -> dict[sp.Symbol, Any]:
        axes = max(map(rank, self._symbols))
        validation.within_limit(p**axes, _MOST_ENTRIES, "entries in one tensor", "Lower p or the order.")
        if any(isinstance(value, sp.Expr) and value.has(Product) for value in self.results.values()):
            return {
                name: np.array(sp.Matrix(p, p, sp.symbols(f"{name}_:{p}_:{p}"))) for name in self._symbols
            }
        values = {symbol: entries(symbol, p) for symbol in self._symbols}
        for symbol in values.keys() & {*phi, *ell}:
            explicit = self.functions.written_out(symbol)
            values[symbol] = explicit.xreplace({x: sp.Symbol(x.name) for x in (s, t, v_star, *phi, *ell)})
        return values | {name: values[name] * 0 for name, scalar in self.moments.items() if scalar == 0}

    def _written_out(self, p: int, values: dict[sp.Symbol, Any], tidy: Any) -> dict[str, sp.Matrix]:
        for name, value in self.steps.items():
            values[name] = np.frompyfunc(tidy, 1, 1)(evaluate(value, values))
        return {key: as_matrix(value, values, p).applyfunc(tidy) for key, value in self.results.items()}

    def latex(self) -> str:
        """The results, their steps, and a legend of the moments that occur.

        Returns
        -------
        str
            An `aligned` environment of amsmath, to paste between \\[ and \\].
        """
        functions = Functions(_as_text(self.functions.activation), _as_text(self.functions.loss))
        return replace(self, functions=functions)._equations()

    def _equations(self) -> str:
        rows = []
        for key, value in self.results.items():
            ours = self._specialized(value)
            rows.append(
                (_left_side(key), replace(value, entries=ours) if isinstance(value, Blocks) else ours)
            )
        rows = [(left, value) for left, value in rows if left != latex(value)]
        rows += [(name, self._specialized(value)) for name, value in self.steps.items()]
        shown = set().union(*(value.free_symbols for _, value in rows))
        legend = {name: scalar for name, scalar in self.moments.items() if name in shown}
        rows += [(name, average(scalar, rank(name))) for name, scalar in legend.items()]
        notes = [self.legend] if self.legend else []
        if "u'" in self.results:
            c = "z - v^*" if self.end else "z + v^*"
            notes.append(rf"\text{{about }} \xi_{self.end}, \ a = w - w^*, \ b = v - v^*, \ c = {c}")
        if any(rank(name) > 2 for name in legend):
            notes.append(r"\text{brackets after a tensor contract it with the vectors in them}")
        if legend or shown & {s, *phi, *ell}:
            notes.append(self._where())
        return aligned(*rows, *((None, note) for note in notes))

    def _where(self) -> str:
        activation = r"\varphi \text{ is taken at }" if self.functions.activation is None else "s ="
        loss = (
            r"\ell \text{ is taken at } v^* \varphi"
            if self.functions.loss is None
            else r"t \text{ is the target}"
        )
        return rf"{activation} w^* \cdot x, \text{{ and }} {loss}"


def _left_side(key: str) -> str:
    if re.fullmatch(r"[A-Za-z](_\w)?", key) or key in _LEFT_SIDES:
        return _LEFT_SIDES.get(key, key)
    return r"\text{" + key.replace("_", r"\_") + "}"


def _as_text(value: sp.Expr | None) -> sp.Expr | None:
    """The value, with the marks that TeX would obey taken out of its symbols' names."""
    if value is None:
        return None
    foreign = [x for x in value.free_symbols if not re.fullmatch(r"[^\W_]+(_[^\W_]+)*", x.name)]
    return value.xreplace({x: sp.Symbol(r"\text{" + re.sub(r"[\W_]+", " ", x.name) + "}") for x in foreign})
