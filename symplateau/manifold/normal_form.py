"""The normal form on an invariant manifold, with its change of variables and its polar form."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import sympy as sp

from symplateau.errors import InputError
from symplateau.manifold.display import to_latex
from symplateau.manifold.jordan import Eigenvalues
from symplateau.manifold.normal_style import NormalStyle
from symplateau.manifold.polar import parts, polar_map
from symplateau.manifold.resonance import describe
from symplateau.manifold.solution import Reduction, Solution
from symplateau.manifold.terms import Column, Polynomials, Powers, Terms, shown


class NormalForm:
    """The simplest equations that the system obeys on a manifold. `InvariantManifold.normal_form` makes one.

    Attributes
    ----------
    coordinates : tuple
        A real symbol for each real eigenvalue, and s, conjugate(s) for each complex pair. Those nearest the
        axis come first; among them the real ones, and then the highest frequencies. A Jordan chain starts
        with its eigenvector.
    eigenvalues : tuple
        One for each coordinate.
    parameters, at, order, discrete
        As on the manifold.
    equations : dict
        The rate, or for a map the next value, of each coordinate but the conjugates.
    transformation : dict
        Each of the user's variables, in the coordinates and the parameters.
    polar : dict or None
        `equations` for the amplitude and the phase of each complex coordinate.
    resonances : tuple of str
        The relations among different eigenvalues that keep further terms in `equations`.

    References
    ----------
    Kuznetsov, Elements of Applied Bifurcation Theory, for the forms and their normalization.
    """

    def __init__(
        self,
        reduction: Reduction,
        at: dict[sp.Expr, sp.Expr],
        order: int,
        scale: int | None,
        rebuild: Callable[[], Terms],
    ) -> None:
        system, found = reduction.system, Eigenvalues(reduction)
        solution = Solution(reduction, found.engine, order, lambda engine: NormalStyle(engine, found, scale))
        style: Any = solution.style
        self.order, self.discrete, self.at = order, system.discrete, at
        self.variables, self.parameters = system.names[: system.size], system.names[system.size :]
        self._turns, self._groups = [c.turn for c in style.coordinates], style.groups
        self._taken = {
            str(x)
            for e in (*system.field, *system.point, *system.names)
            for x in (e, *e.free_symbols)
            if x.is_Symbol
        }
        letter = _free(("s", "w", "zeta"), self._taken)
        count, numbers, coordinates = (
            sum(turn >= 0 for turn in self._turns),
            itertools.count(1),
            list[sp.Expr](),
        )
        for turn in self._turns:
            name = f"{letter}{next(numbers)}" if count > 1 and turn >= 0 else letter
            coordinates.append(
                sp.conjugate(coordinates[-1]) if turn < 0 else sp.Symbol(name, real=turn == 0 or None)
            )
        self.coordinates, self._size = tuple(coordinates), solution.size
        self.eigenvalues = tuple(
            shown(style.domain.to_sympy(x), reduction) for x in style.slow.diagonal()[: len(coordinates)]
        )
        convert = _with_unit_vectors(solution, reduction) if style.domain.exact else None
        self._terms = Terms(reduction, solution, rebuild, convert)
        self._writer = Polynomials([*coordinates, *(p - at[p] for p in self.parameters)])

    def _column(self, name: sp.Expr) -> int:
        if name in self.coordinates:
            return self._size + self.coordinates.index(name)
        if name in self.variables:
            return self.variables.index(name)
        raise InputError(f"`name` must be one of {self.coordinates + self.variables}, not {name!r}.")

    def coefficients(self, name: sp.Expr) -> Column:
        """The nonzero terms of a coordinate's equation or a variable's transformation, but for the constant.

        Parameters
        ----------
        name : Expr
            One of `coordinates`, or one of the user's variables.

        Returns
        -------
        dict
            From the powers of `coordinates` and then of the parameters' displacements, to the coefficient.
        """
        return dict(self._terms[self._column(name)])

    def errors(self, name: sp.Expr) -> dict[Powers, float]:
        """Error bars for `coefficients`, also for the terms that were set to zero.

        Parameters
        ----------
        name : Expr
            As for `coefficients`.

        Returns
        -------
        dict
            From powers to a float that covers the real and the imaginary part. It is empty for exact results.
        """
        return dict(self._terms.errors(self._column(name)))

    def _independent(self) -> list[tuple[int, sp.Expr]]:
        return [(j, s) for j, s in enumerate(self.coordinates) if self._turns[j] >= 0]

    @functools.cached_property
    def equations(self) -> dict[sp.Expr, sp.Expr]:
        """The rate, or for a map the next value, of each coordinate but the conjugates."""
        return {s: self._writer.expression(self.coefficients(s)) for _, s in self._independent()}

    @functools.cached_property
    def transformation(self) -> dict[sp.Expr, sp.Expr]:
        """Each of the user's variables, in the coordinates and the parameters."""
        return {x: self._writer.expression(self.coefficients(x), self.at[x]) for x in self.variables}

    @functools.cached_property
    def resonances(self) -> tuple[str, ...]:
        """The relations among different eigenvalues that keep further terms in `equations`."""
        found, n = [], len(self.coordinates)
        for j, s in self._independent():
            for powers in self.coefficients(s):
                moving = [k * (self.eigenvalues[i] != int(self.discrete)) for i, k in enumerate(powers[:n])]
                out_of_phase = (np.array(powers) @ self._groups != self._groups[j]).any()
                real = [
                    self.eigenvalues[i] for i, k in enumerate(moving) for _ in range(k) if not self._turns[i]
                ]
                if out_of_phase or (
                    real and real != [self.eigenvalues[j]] and set(real) != {-1 if self.discrete else 0}
                ):
                    found.append(describe(moving, self.eigenvalues, self.eigenvalues[j], self.discrete))
        return tuple(dict.fromkeys(found))

    @functools.cached_property
    def polar(self) -> dict[sp.Expr, sp.Expr] | None:
        """With s = ρ e^(iθ) for each complex coordinate: the rates or next values of ρ and θ, in that order.

        Real coordinates keep their names. It is None if nothing oscillates, and for a map with a resonance or
        a Jordan chain.
        """
        pairs, n = [j for j, turn in enumerate(self._turns) if turn > 0], len(self.coordinates)
        if not pairs:
            return None
        letters = _free(("rho", "r", "R"), self._taken), _free(("theta", "phi", "psi"), self._taken)
        bases, angles = list(self._writer.coordinates), [sp.S.Zero] * len(self._writer.coordinates)
        for number, j in enumerate(pairs, start=1):
            suffix = str(number) * (len(pairs) > 1)
            bases[j] = bases[j + 1] = sp.Symbol(letters[0] + suffix, positive=True)
            angles[j] = sp.Symbol(letters[1] + suffix, real=True)
            angles[j + 1] = -angles[j]
        result = {}
        for j, s in self._independent():
            terms = [(powers, *parts(value)) for powers, value in self.coefficients(s).items()]
            if self.discrete and self._turns[j]:
                if any(
                    (np.array(p) @ self._groups != self._groups[j]).any() or not p[j] for p, _, _ in terms
                ):
                    return None
                result[bases[j]], turn = polar_map(self.eigenvalues[j], self.order, j, terms, bases)
                result[angles[j]] = angles[j] + turn
                continue
            radial = angular = sp.S.Zero
            for powers, real, imaginary in terms:
                phase, size = (
                    sum(map(sp.Mul, powers[:n], angles)) - angles[j],
                    sp.Mul(*map(sp.Pow, bases, powers)),
                )
                radial += (real * sp.cos(phase) - imaginary * sp.sin(phase)) * size
                angular += (imaginary * sp.cos(phase) + real * sp.sin(phase)) * size / bases[j]
            result |= {bases[j]: radial, angles[j]: angular} if self._turns[j] else {s: radial}
        return result

    def _rows(self, printer: Any) -> list[tuple[str, str]]:
        return [
            (printer(s), self._writer.text(self.coefficients(s), sp.S.Zero, printer))
            for _, s in self._independent()
        ]

    def latex(self) -> str:
        """The equations as an `aligned` environment, lowest terms first."""
        left = r"{} &\mapsto" if self.discrete else r"\dot{{{}}} &="
        rows = [f"{left.format(s)} {text} + O({self.order + 1})" for s, text in self._rows(to_latex)]
        return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"

    def _is_short(self) -> bool:
        return self._terms.fits(range(self._size, self._terms.count))

    def _repr_latex_(self) -> str | None:
        return f"$${self.latex()}$$" if self._is_short() else None

    def __repr__(self) -> str:
        lines, arrow = [f"Normal form to order {self.order}"], " ->" if self.discrete else "' ="
        if not self._is_short():
            return lines[0] + "\n  (too long to print: see `equations`)"
        lines += [f"  {s}{arrow} {text}" for s, text in self._rows(str)]
        lines += [f"Resonance: {resonance}." for resonance in self.resonances]
        return "\n".join(lines + self._terms.warnings())


def float_coefficients(form: NormalForm, name: sp.Expr) -> dict[Powers, complex]:
    """`form.coefficients` as Python numbers, for a form that was computed in float64."""
    return form._terms.elements(form._column(name))


def _with_unit_vectors(solution: Any, reduction: Reduction) -> Callable[[Any, Powers, int], sp.Expr]:
    """Converts coefficients.

    Exact eigenvectors were not scaled, since their lengths may lie outside the domain.
    """
    domain, coordinates = solution.domain, solution.style.coordinates
    norms = list({id(c.norm): c.norm for c in coordinates}.values())
    owners = [[norm is c.norm for norm in norms].index(True) for c in coordinates]
    inverses = [domain.inverse(norm) for norm in norms]
    roots = functools.cache(lambda k: 1 / reduction.split.conditions.sqrt(domain.to_sympy(norms[k])))

    def convert(element: Any, powers: Powers, column: int) -> sp.Expr:
        counts, root = [0] * len(norms), sp.S.One  # how often to divide by each length
        for j, owner in enumerate(owners):
            counts[owner] += powers[j] - (column == solution.size + j)
        for k, count in enumerate(counts):
            element = math.prod(
                [inverses[k]] * (count // 2), start=element * norms[k] if count < 0 else element
            )
            root = root * roots(k) if count % 2 else root
        value = domain.to_sympy(element)
        return (
            value
            if root is sp.S.One
            else sp.Add(*(part * root for part in value.as_independent(sp.I, as_Add=True)))
        )

    return convert


def _free(letters: Iterable[str], taken: set[str]) -> str:
    """The first letter that no name of the user's has, with or without a number."""
    stems = {name.rstrip("0123456789") for name in taken}
    return next(
        letter + "_" * k for k in itertools.count() for letter in letters if letter + "_" * k not in stems
    )
