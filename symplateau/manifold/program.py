"""A tape's steps at one point, as products of linear combinations.

With constant terms taken out, the terms of degree k of a product need only lower degrees of its factors. So
every product of the program is formed in one call for each degree, and no degree is computed twice.
"""

import functools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy as sp

from symplateau.manifold.smooth import GUARD_DIGITS, float_taylor, not_smooth, taylor_coefficient
from symplateau.series.monomials import Monomials
from symplateau.series.products import Products
from symplateau.series.series import Series
from symplateau.validation import Array

Combination = dict[int, Any]  # a weight for each column: the variables, then the products
Value = tuple[Any, Combination]  # a constant term, and the rest
Noise = Callable[[Array], Array]
NonlinearTerms = Callable[[Array, int], Array]


@dataclass(frozen=True)
class Sum:
    operands: tuple[int, ...]
    weights: tuple[sp.Expr, ...]

    @functools.cached_property
    def floats(self) -> Array:
        return np.array([float(weight) for weight in self.weights])


@dataclass(frozen=True)
class Product:
    operands: tuple[int, int]


@dataclass(frozen=True)
class Reciprocal:
    operands: tuple[int]


@dataclass(frozen=True)
class Call:
    operands: tuple[int]
    function: sp.Expr  # of ARGUMENT
    point: sp.Expr
    source: sp.Expr

    def taylor(self, point: sp.Expr, order: int) -> list[sp.Expr]:
        terms = [taylor_coefficient(self.function, point, degree) for degree in range(order + 1)]
        if any(term.has(sp.zoo, sp.nan, sp.oo, -sp.oo) for term in terms if not term.is_Rational):
            raise not_smooth(self.source, "or a derivative of it is infinite")
        if any(term.is_number and not term.evalf().is_real for term in terms if not term.is_Number):
            raise not_smooth(self.source, "or a derivative of it is not a real number")
        return terms


Step = Sum | Product | Reciprocal | Call


def make_noise(size: Any, seed: int) -> Noise:
    """A disturbance of this relative size, drawn anew for each column of each array."""
    generator = np.random.default_rng(seed)
    return lambda terms: terms + terms * (generator.standard_normal(terms.shape[1:]) * size)


class Program:
    """The steps about `point`, to `order`. `noise` disturbs each weight and each function."""

    def __init__(
        self,
        steps: Iterable[Step],
        outputs: Sequence[int],
        domain: Any,
        point: Array,
        order: int,
        noise: Noise | None = None,
    ) -> None:
        self._domain, self._size, self._order, self._noise = domain, len(point), order, noise
        self._operands: list[Combination] = []
        self._places: dict[int, int] = {}  # of an operand, by its id
        self._products: dict[tuple[int, int], Combination] = {}
        values: list[Value] = [*((x, {i: 1}) for i, x in enumerate(point.tolist())), (1, {})]
        with np.errstate(all="ignore"):
            for step in steps:
                values.append(self._value(step, [values[i] for i in step.operands]))
        self._outputs = [values[i][1] for i in outputs]
        self.value = np.array([values[i][0] for i in outputs], domain.dtype)

    @functools.cached_property
    def jacobian(self) -> Array:
        matrix = np.zeros((len(self._outputs), self._size), self._domain.dtype)
        for row, combination in enumerate(self._outputs):
            for column, weight in combination.items():
                if column < self._size:
                    matrix[row, column] = weight
        return matrix

    @property
    def nonlinearity(self) -> Any:
        """The largest weight of a product in an output."""
        return max((abs(w) for part in self._outputs for j, w in part.items() if j >= self._size), default=0)

    def _value(self, step: Step, operands: list[Value]) -> Value:
        domain = self._domain
        if isinstance(step, Sum):
            weights = step.floats if domain.dtype is float else domain.array(step.weights)
            weights = (self._noise(weights[None])[0] if self._noise else weights).tolist()
            constants, parts = zip(*operands, strict=True)
            return sum(w * c for w, c in zip(weights, constants, strict=True) if c), _combine(weights, parts)
        if isinstance(step, Product):
            (a, left), (b, right) = operands
            return a * b, _combine((b, a, 1), (left, right, self._product(left, right)))
        ((constant, rest),) = operands
        if isinstance(step, Reciprocal):
            inverse = domain.inverse(constant)
            taylor = np.cumprod(np.array([inverse] + [-inverse] * self._order, domain.dtype))
        elif domain.dtype is float and (floats := float_taylor(step.function, constant, self._order)):
            taylor = np.array(floats)
        else:
            point = step.point if domain.exact else sp.Float(constant, domain.working_digits + GUARD_DIGITS)
            taylor = domain.array(step.taylor(point, self._order))
        taylor = self._noise(taylor) if self._noise else taylor
        powers = [rest]
        value, *higher = taylor.tolist()
        while any(higher[len(powers) :]):
            powers.append(self._product(powers[-1], rest))
        return value, _combine(higher, powers)

    def _product(self, left: Combination, right: Combination) -> Combination:
        if not left or not right or self._order < 2:
            return {}
        for operand in (left, right):
            if self._places.setdefault(id(operand), len(self._operands)) == len(self._operands):
                self._operands.append(operand)
        key = self._places[id(left)], self._places[id(right)]
        return self._products.setdefault(key, {self._size + len(self._products): 1})

    def nonlinear_terms(self, basis: Monomials, domain: Any, dtype: Any) -> NonlinearTerms:
        """A function of the variables' coefficients and a degree, to be called for degrees 2, 3, ... in turn.

        It returns the outputs' terms of that degree, less those that are linear in the variables' own.
        """
        size, count = self._size, len(self._products)
        to_operands = _LinearMap(self._operands, dtype)
        to_outputs = _LinearMap(
            [{c - size: w for c, w in o.items() if c >= size} for o in self._outputs], dtype
        )
        first, second = np.array(list(self._products), int).reshape(-1, 2).T
        operands = np.zeros((len(basis), len(self._operands)), dtype)
        products = np.zeros((basis.variables, count), dtype)
        multiply = Products(operands, operands, basis, domain)

        def terms(state: Array, degree: int) -> Array:
            nonlocal products
            below = basis.of_degree(degree - 1)
            operands[below] = to_operands(np.concatenate([state[below], products], axis=1))
            products = multiply(first, second, degree)
            return to_outputs(products)

        return terms

    def __call__(self, state: Series) -> Series:
        basis, coefficients = state.basis, state.coefficients
        image = self._domain.matmul(coefficients, self.jacobian.T)
        image[0], terms = self.value, self.nonlinear_terms(basis, self._domain, coefficients.dtype)
        for degree in range(2, basis.order + 1):
            image[basis.of_degree(degree)] += terms(coefficients, degree)
        return state.like(image)


def _combine(weights: Iterable[Any], parts: Iterable[Combination]) -> Combination:
    total: Combination = {}
    for weight, part in zip(weights, parts, strict=False):
        if weight:
            for column, value in part.items():
                total[column] = total.get(column, 0) + weight * value
    return total


class _LinearMap:
    """Sparse combinations of the columns of an array, in any domain."""

    def __init__(self, combinations: list[Combination], dtype: Any) -> None:
        self.combinations = combinations
        if dtype != np.dtype(object):
            self.filled = [i for i, part in enumerate(combinations) if part]
            self.starts = np.cumsum([0, *(len(part) for part in combinations if part)])[:-1]
            self.columns = np.array([column for part in combinations for column in part], int)
            self.weights = np.array([weight for part in combinations for weight in part.values()])

    def __call__(self, rows: Array) -> Array:
        result = np.zeros((len(rows), len(self.combinations)), rows.dtype)
        if rows.dtype != object:
            if self.filled:
                result[:, self.filled] = np.add.reduceat(
                    rows[:, self.columns] * self.weights, self.starts, axis=1
                )
            return result
        used = [any(column) for column in rows.T.tolist()]
        for i, part in enumerate(self.combinations):
            if terms := [
                rows[:, j] if weight == 1 else rows[:, j] * weight for j, weight in part.items() if used[j]
            ]:
                result[:, i] = sum(terms[1:], terms[0])
        return result
