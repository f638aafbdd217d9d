"""Truncated power series in several variables, whose coefficients are arrays."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.series.monomials import Monomials
from symplateau.validation import Array

LONG_ROW = 1_000  # entries from which a call for each row costs less than the copies that indexing makes


@dataclass(frozen=True, eq=False)
class Series:
    """An array of series. `coefficients` has shape (monomials, *shape), of floats or exact numbers.

    It takes +, *, negation, whole powers and indexing, and broadcasts like an array. `noise`, if set,
    disturbs the terms of every sum, which shows how far a result can be trusted.
    """

    coefficients: Array
    basis: Monomials
    noise: Callable[[Array], Array] | None = None

    __array_ufunc__ = None  # so that array * series comes here

    @staticmethod
    def stack(parts: Sequence[Series]) -> Series:
        """Series of one shape, along a new first axis."""
        return parts[0].like(np.stack([part.coefficients for part in parts], axis=1))

    @staticmethod
    def concatenate(parts: Sequence[Series]) -> Series:
        """Series joined along their first axis."""
        return parts[0].like(np.concatenate([part.coefficients for part in parts], axis=1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.coefficients.shape[1:]

    @property
    def constant(self) -> Any:
        return self.coefficients[0]

    def like(self, coefficients: Array) -> Series:
        return Series(coefficients, self.basis, self.noise)

    def fixed(self, value: Any) -> Series:
        """`value` as a series in the same variables."""
        coefficients = np.zeros((len(self.basis), *np.shape(value)), self.coefficients.dtype)
        coefficients[0] = value
        return self.like(coefficients)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Series:
        return self.like(self.coefficients[(slice(None), *np.index_exp[index])])

    def reshape(self, *shape: int) -> Series:
        return self.like(self.coefficients.reshape(len(self.basis), *shape))

    @property
    def T(self) -> Series:
        return self.like(self.coefficients.swapaxes(-1, -2))

    mT = T

    def _widened(self, axes: int) -> Series:
        return self if axes <= len(self.shape) else self.reshape(*[1] * (axes - len(self.shape)), *self.shape)

    def _terms(self) -> Array:
        return self.noise(self.coefficients) if self.noise else self.coefficients

    def sum(self, axis: int = 0) -> Series:
        return self.like(self._terms().sum(axis=axis + 1 if axis >= 0 else axis))

    def __add__(self, other: Any) -> Series:
        other = other if isinstance(other, Series) else self.fixed(other)
        return self.like(self._widened(len(other.shape))._terms() + other._widened(len(self.shape))._terms())

    __radd__ = __add__

    def __neg__(self) -> Series:
        return self.like(-self.coefficients)

    def __mul__(self, other: Any) -> Series:
        if not isinstance(other, Series):
            return self.like(self._widened(np.ndim(other)).coefficients * other)
        return self._widened(len(other.shape)).product(other._widened(len(self.shape)))

    __rmul__ = __mul__

    def __matmul__(self, other: Any) -> Series:
        """The product with a matrix, or a matrix of series."""
        if isinstance(other, Series):
            return self.like(self._terms())._batched_product(other, operator.matmul)
        return self.like(self._terms() @ other)

    def __pow__(self, exponent: int) -> Series:
        if exponent < 2:
            return self if exponent else self.fixed(np.ones(self.shape, int))
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def _support(self) -> Array:
        """Which monomials have a term. Most of those show it in their first entry."""
        support = self[(0,) * len(self.shape)].coefficients.astype(bool)
        for i in np.flatnonzero(~support) if self.shape else ():
            support[i] = self.coefficients[i].any()
        return support

    def product(self, other: Series) -> Series:
        """The elementwise product."""
        a, b = self.coefficients, other.coefficients
        if self.shape and a.dtype != object:
            return self._batched_product(other, operator.mul)
        left, right, target = self.basis.pairs
        needed = self._support()[left] & other._support()[right]
        result = np.zeros(np.broadcast_shapes(a.shape, b.shape), a.dtype)
        np.add.at(result, target[needed], a[left[needed]] * b[right[needed]])
        return self.like(result)

    def _batched_product(self, other: Series, multiply: Callable[[Array, Array], Array]) -> Series:
        """One monomial of `self` at a time, so that no temporary is larger than the result."""
        a, b = self.coefficients, other.coefficients
        result, used = multiply(a[0], b), np.flatnonzero(other._support())
        first, end = (used[0], used[-1] + 1) if len(used) else (0, 0)
        for i in np.flatnonzero(self._support()[1:]) + 1:
            if len(targets := self.basis.products[i][first:end]):
                terms = multiply(a[i], b[first : first + len(targets)])
                if terms[0].size < LONG_ROW:
                    result[targets] += terms
                else:
                    for target, term in zip(targets, terms, strict=True):
                        result[target] += term
        return self.like(result)

    def compose(self, *taylors: Sequence[Any]) -> list[Series]:
        """g(self) for each g, given as its Taylor coefficients at `self.constant`, one for each degree."""
        step = self.like(self.coefficients.copy())
        step.coefficients[0] = 0
        power = step
        results = [step.coefficients * (taylor[1] if self.basis.order else 0) for taylor in taylors]
        for result, taylor in zip(results, taylors, strict=True):
            result[0] = taylor[0]
        used = [k for k in range(self.basis.order + 1) if any(np.any(taylor[k]) for taylor in taylors)]
        for degree in range(2, max(used, default=0) + 1):
            power, start = step * power, self.basis.up_to(degree - 1)
            for result, taylor in zip(results, taylors, strict=True):
                result[start:] += power.coefficients[start:] * taylor[degree]
        return [self.like(result) for result in results]

    def reciprocal(self) -> Series:
        inverse = 1 / self.constant
        geometric = [(-1) ** degree for degree in range(self.basis.order + 1)]
        return (self * inverse).compose(geometric)[0] * inverse

    def derivative(self, variable: int) -> Series:
        sources = self.basis.raised[:, variable]
        powers = self.basis.exponents[sources, variable].astype(self.coefficients.dtype)
        result = np.zeros_like(self.coefficients)
        result[: len(sources)] = (self.coefficients[sources].T * powers).T
        return self.like(result)
