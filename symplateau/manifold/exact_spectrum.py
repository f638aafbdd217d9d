"""Split an exact characteristic polynomial into the factors of the chosen modes and the others.

The center modes need no eigenvalue. Where a sign is unknown, the generic case is taken, and recorded.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symplateau.manifold import exact_roots
from symplateau.manifold.exact_roots import Polynomial, Root, as_expression, as_flow, divide, is_stable
from symplateau.manifold.modes import axis_name, choose, undecided
from symplateau.series.conditions import Conditions
from symplateau.series.quotients import Quotients
from symplateau.series.signs import NEGATIVE, POSITIVE, ZERO, is_zero
from symplateau.validation import Array

TIE = 1e-12  # exact rates are compared in float64


@dataclass(frozen=True)
class Factor:
    """A monic factor whose roots are all on the axis, or all off it."""

    polynomial: Polynomial
    on_axis: bool


class ExactSplit:
    """The factors that are `kept` and `left`. It also answers what a `Split` holds, when asked."""

    caveat = None

    def __init__(
        self, jacobian: Array, domain: Any, modes: Any, discrete: bool, conditions: Conditions
    ) -> None:
        self.discrete, self.conditions, self._assumed = discrete, conditions, list[Any]()
        self._no_saddle = sp.true  # the condition under which a pair that was taken for a rotation is one
        polynomials = domain.characteristic_factors(jacobian)
        if isinstance(domain, Quotients) and not all(atom.is_Symbol for atom in domain.atoms):
            polynomials = [
                part for whole in polynomials for part in _symmetric_parts(whole, domain, discrete)
            ]
        self.factors = [f for p in polynomials for f in self._classify([domain.to_sympy(c) for c in p])]
        if self._assumed and modes in ("stable", "unstable"):
            raise undecided(self._assumed[0], "holds, which chooses the modes")
        parts = self._choose(modes)
        self.kept, self.left = ([factor for factor, keep in parts if keep == side] for side in (True, False))
        self.is_center = all(factor.on_axis == keep for factor, keep in parts)
        self.has_center = any(factor.on_axis for factor in self.factors)

    def _classify(self, polynomial: Polynomial) -> list[Factor]:
        """A factor that is not its own mirror image has roots on the axis only for special values."""
        flow, signs = as_flow(polynomial, self.discrete), self.conditions.signs
        if len(flow) == 2:
            return [Factor(polynomial, ZERO in map(signs, flow))]
        if not exact_roots.is_even(flow):
            return [Factor(polynomial, False)]
        # Roots come as ±s, and are on the axis where s² is negative.
        in_squares = flow[::2]
        ends = in_squares[0] * in_squares[-1]
        if len(in_squares) == 2:
            if 1 in signs(ends) and signs(ends) != POSITIVE:
                self._no_saddle &= self.conditions.where(ends, POSITIVE | ZERO)
                self._assumed.append(self.conditions.where(ends, POSITIVE))
                self.conditions = Conditions([*self.conditions.relations, sp.Gt(ends, 0, evaluate=False)])
            return [Factor(polynomial, self.conditions.signs(ends) <= POSITIVE | ZERO)]
        squares = exact_roots.real_roots(in_squares, self.conditions)
        sides = [signs(y) for y in squares or ()]
        if len(in_squares) == len(sides) + 1 == 3 and signs(ends) in (POSITIVE, NEGATIVE):  # by Vieta
            sides = [NEGATIVE, POSITIVE] if signs(ends) == NEGATIVE else [signs(-flow[0] * flow[2])] * 2
        if squares is None or any(side not in (POSITIVE, NEGATIVE) for side in sides):
            raise undecided(
                f"the roots of {as_expression(polynomial)}", f"are on the {axis_name(self.discrete)}"
            )
        pairs = [
            exact_roots.pair(y, self.discrete)
            for y, side in zip(squares, sides, strict=True)
            if side == NEGATIVE
        ]
        if len(pairs) in (0, len(in_squares) - 1):
            return [Factor(polynomial, bool(pairs))]
        rest = functools.reduce(lambda whole, part: divide(whole, part)[0], pairs, polynomial)
        return [*(Factor(pair, True) for pair in pairs), Factor([sp.expand(c) for c in rest], False)]

    def roots(self, factor: Factor) -> list[Root]:
        return exact_roots.roots(factor.polynomial, self.conditions, self.discrete)

    def _choose(self, modes: Any) -> list[tuple[Factor, bool]]:
        if modes == "center" or (modes == "slow" and any(factor.on_axis for factor in self.factors)):
            still = [
                f.on_axis and len(f.polynomial) == 2 and bool(is_zero(f.polynomial[1] + int(self.discrete)))
                for f in self.factors
            ]
            flags = still if modes == "slow" and any(still) else [factor.on_axis for factor in self.factors]
            return list(zip(self.factors, flags, strict=True))
        if modes in ("stable", "unstable"):
            return [part for factor in self.factors for part in self._by_side(factor, modes == "stable")]
        if all(c.is_number for factor in self.factors for c in factor.polynomial):
            return list(self._by_value(modes))
        found = [(root, factor.on_axis) for factor in self.factors for root in self.roots(factor)]
        if callable(modes):
            flags = [
                self._holds(sp.Or(*(modes(_plain(z)) for z in {r.value, r.value.xreplace({sp.I: -sp.I})})))
                for r, _ in found
            ]
        else:
            rates = [sp.log(r.real**2 + r.square) ** 2 if self.discrete else r.real**2 for r, _ in found]
            flags = [
                self._holds(sp.And(*(sp.Le(rate - other, 0, evaluate=False) for other in rates)))
                for rate in rates
            ]
        return [
            (Factor(root.polynomial, axial), keep) for (root, axial), keep in zip(found, flags, strict=True)
        ]

    def _holds(self, condition: Any) -> bool:
        verdict = self.conditions.reduce(sp.sympify(condition))
        if verdict not in (sp.true, sp.false):
            raise undecided(verdict, "holds, which chooses the modes")
        return bool(verdict)

    def _by_side(self, factor: Factor, stable: bool) -> list[tuple[Factor, bool]]:
        flow = as_flow(factor.polynomial, self.discrete)
        if factor.on_axis:
            return [(factor, False)]
        for sign in (1, -1):
            if is_stable([c * sign**k for k, c in enumerate(flow)], self.conditions) == sp.true:
                return [(factor, stable == (sign == 1))]
        found = self.roots(factor)
        if len(flow) == 3 and not self.discrete and self.conditions.signs(flow[2]) == NEGATIVE:
            inside = [True, False]
        else:
            offsets = [r.real**2 + r.square - 1 if self.discrete else r.real for r in found]
            inside = [self._holds(sp.Lt(offset, 0, evaluate=False)) for offset in offsets]
        return [(Factor(r.polynomial, False), side == stable) for r, side in zip(found, inside, strict=True)]

    def _by_value(self, modes: Any) -> Iterator[tuple[Factor, bool]]:
        numbers = [numerical_roots(factor, self.discrete) for factor in self.factors]
        flat = [z for group in numbers for z in group]
        kept = dict(zip(flat, choose(modes, flat, [False] * len(flat), self.discrete, TIE), strict=True))
        for factor, group in zip(self.factors, numbers, strict=True):
            if len({kept[z] for z in group}) == 1:
                yield factor, kept[group[0]]
                continue
            for root in self.roots(factor):
                yield (
                    Factor(root.polynomial, factor.on_axis),
                    kept[group[abs(np.array(group) - root.number()).argmin()]],
                )

    @functools.cached_property
    def _stable(self) -> list[tuple[Polynomial, Any]]:
        flows = [as_flow(factor.polynomial, self.discrete) for factor in self.factors if not factor.on_axis]
        return [(flow, is_stable(flow, self.conditions)) for flow in flows]

    @property
    def attracts(self) -> Any:
        return sp.And(self._no_saddle, *(condition for _, condition in self._stable))

    @functools.cached_property
    def assumptions(self) -> tuple[Any, ...]:
        found = list(self._assumed)
        for flow, stable in self._stable:
            if stable == sp.true or all(c.is_number for c in flow):
                continue
            if exact_roots.is_unwieldy(flow):
                found.append(sp.Symbol(f"a long factor of degree {len(flow) - 1} has no root on the axis"))
                continue
            nonzero = [flow[0] * flow[-1]]
            saddle = len(flow) == 3 and self.conditions.signs(nonzero[0]) == NEGATIVE
            if len(flow) > 2 and not saddle and not exact_roots.is_even(flow):
                # By Orlando's formula, two roots sum to zero just if this product vanishes.
                column = exact_roots.routh_column(flow)
                parts = (as_expression(flow[start::2]) for start in (0, 1))
                nonzero.append(
                    sp.resultant(*parts, exact_roots.LAMBDA) if 0 in column else sp.Mul(*column[:-1])
                )
            for value in nonzero:
                found += sp.And.make_args(self.conditions.where(value, POSITIVE | NEGATIVE))
        return tuple(dict.fromkeys(condition for condition in found if condition != sp.true))


def numerical_roots(factor: Factor, discrete: bool) -> list[complex]:
    values = sp.Poly([c.evalf(40) for c in factor.polynomial], exact_roots.LAMBDA).nroots(30, maxsteps=500)
    return [complex(0, z.imag) if factor.on_axis and not discrete else z for z in map(complex, values)]


def _plain(eigenvalue: sp.Expr) -> Any:
    return (
        eigenvalue
        if not eigenvalue.is_number
        else float(eigenvalue)
        if eigenvalue.is_real
        else complex(eigenvalue)
    )


def _symmetric_parts(polynomial: Array, domain: Any, discrete: bool) -> list[Array]:
    """Real roots on the axis, the part that is its own mirror image, and the rest: by Euclid's algorithm."""
    parts = []
    for root in (1, -1) if discrete else (0,):
        linear = np.array([1, -root], object)
        while len(polynomial) > 2 and not domain.size(divide(polynomial, linear)[1][0]):
            polynomial = divide(polynomial, linear)[0]
            parts.append(linear)
    mirror = (
        polynomial[::-1]
        if discrete
        else polynomial * np.array([(-1) ** k for k in range(len(polynomial))], object)
    )
    common, rest = polynomial, mirror
    while len(polynomial) > 3 and (sizes := [i for i, c in enumerate(rest) if domain.size(c)]):
        monic = rest[sizes[0] :] * domain.inverse(rest[sizes[0]])
        common, rest = monic, divide(common, monic)[1]
    if 1 < len(common) < len(polynomial):
        return [*parts, common, *_symmetric_parts(divide(polynomial, common)[0], domain, discrete)]
    return [*parts, polynomial]
