"""The four charts on a whole network's parameters: ξ = (w, v, τ, u, z)."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import kernels, validation
from symplateau.errors import AssumptionError, InputError
from symplateau.validation import Array

CHARTS = ("center", "wei", "proposition1", "theorem1")


@dataclass(frozen=True)
class Coordinates:
    """`pair` holds the indices in θ of w1, w2, v1 and v2; τ is all the rest, in the order of θ."""

    size: int
    pair: tuple[Array, Array, Array, Array]
    w_star: Array
    v_star: Array

    @functools.cached_property
    def tau(self) -> Array:
        return np.delete(np.arange(self.size), np.concatenate(self.pair))

    @functools.cached_property
    def places(self) -> list[Array]:
        """The indices in ξ of w, v, τ, u and z."""
        p, m = len(self.w_star), len(self.v_star)
        return np.split(np.arange(self.size), [p, p + m, self.size - p - m, self.size - m])

    def to_xi(self, theta: Any, chart: str) -> Array:
        theta = validation.vectors(theta, self.size, "theta")
        w1, w2, v1, v2 = (theta[..., indices] for indices in self.pair)
        # The outputs are one more batch axis of the kernels, on which the vectors do not depend.
        w, v, u, z = self._apply(chart, "to_xi", w1[..., None, :], w2[..., None, :], v1, v2)
        return np.concatenate([w[..., 0, :], v, theta[..., self.tau], u[..., 0, :], z], axis=-1)

    def to_theta(self, xi: Any, chart: str) -> Array:
        xi = validation.vectors(xi, self.size, "xi")
        w, v, tau, u, z = (xi[..., indices] for indices in self.places)
        w1, w2, v1, v2 = self._apply(chart, "to_theta", w[..., None, :], v, u[..., None, :], z)
        theta = np.empty_like(xi)
        for indices, values in zip(
            (*self.pair, self.tau), (w1[..., 0, :], w2[..., 0, :], v1, v2, tau), strict=True
        ):
            theta[..., indices] = values
        return theta

    def jacobian(self, theta: Array, chart: str) -> Array:
        """∂ξ/∂θ at one point of a network with one output."""
        w1, w2, (v1,), (v2,) = (theta[indices] for indices in self.pair)
        matrix = np.zeros((self.size, self.size))
        matrix[self._pair_block] = self._apply(chart, "jacobian", w1, w2, v1, v2)[0]
        matrix[self.places[2], self.tau] = 1
        return matrix

    @functools.cached_property
    def _pair_block(self) -> tuple[Array, Array]:
        w, v, _, u, z = self.places
        return np.concatenate([w, v, u, z])[:, None], np.concatenate(self.pair)

    def _apply(self, chart: str, kernel: str, *arguments: Array) -> Any:
        validation.choice(chart, CHARTS, "chart")
        if len(self.v_star) > 1 and chart != "theorem1":
            raise AssumptionError(
                f'The chart "{chart}" needs a network with one output. Use chart="theorem1".'
            )
        base = (self.w_star, self.v_star[0]) if chart == "center" else ()
        with np.errstate(all="ignore"):
            results = getattr(kernels, f"{chart}_{kernel}")(*arguments, *base)
        results = results if isinstance(results, tuple) else (results,)
        if not all(np.isfinite(result).all() for result in results):
            where = "v1 = v2 = 0" if chart == "center" else "v1 + v2 = 0"
            raise InputError(f'The chart "{chart}" is singular where {where}, as at one of these points.')
        return results
