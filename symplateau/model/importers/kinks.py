"""Second derivatives almost everywhere, so that an imported ReLU network has the Hessian that autograd gives.

The theory needs more: averaged over inputs, a kink adds a term that these miss. So `smooth` stays False.
"""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau.model.nonlinearities import Activation, Loss
from symplateau.series.domains import FLOATS, Domain
from symplateau.validation import Array


class Kinked(Activation):
    """An activation whose second derivative is taken on each side of its kink."""

    @functools.cached_property
    def _slope(self) -> Activation | None:
        """φ', unless it is constant on each side."""
        if self.source == "relu":
            return None
        slope = self.expression.diff()
        return None if slope.diff(*self.expression.free_symbols) == 0 else Activation.of(slope)

    def jet(self, a: Array, order: int, domain: Domain = FLOATS) -> tuple[Array, ...]:
        if order != 2 or domain != FLOATS:
            return super().jet(a, order, domain)
        second = np.zeros_like(a) if self._slope is None else self._slope.jet(a, 1)[1]
        return (*super().jet(a, 1), second)


@dataclass(frozen=True)
class SquaredAfterKink(Loss):
    """(φ(y) - t)²/2 for the final activation `link`."""

    link: Activation

    def jet(self, y: Array, t: Array, order: int, domain: Domain = FLOATS) -> tuple[Array, ...]:
        if order != 2 or domain != FLOATS:
            return super().jet(y, t, order, domain)
        value, slope, second = self.link.jet(y, 2)
        return (*super().jet(y, t, 1), slope**2 + (value - t) * second)


def imported_activation(given: Any) -> Activation:
    """The activation with this name or expression."""
    activation = Activation.of(given)
    return activation if activation.smooth else Kinked(activation.source)


def squared_after(link: Activation) -> Loss:
    """The squared loss with a final activation, as a `Network` ends linearly."""
    import sympy as sp

    output, target = link.expression, sp.Symbol("target", real=True)
    loss = Loss.of(sp.Lambda((*output.free_symbols, target), (output - target) ** 2 / 2))
    return loss if link.smooth else SquaredAfterKink(loss.source, link)
