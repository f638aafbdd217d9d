"""The four charts on a whole network's parameters: ξ = (w, v, τ, u, z)."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symplateau import kernels, validation
from symplateau.errors import AssumptionError, InputError
from symplateau.model.fused.plan import account
from symplateau.simd import jit
from symplateau.simd.threads import run_all
from symplateau.validation import Array

CHARTS = ("center", "wei", "proposition1", "theorem1")
_SHARE = 2**18  # numbers that repay the waking of a thread
_SIGNATURE = {
    **dict.fromkeys(["points", "out", "failed"], "real 1"),
    "places": "whole 2",  # one of `Coordinates._orders`
    "base": "real 1",  # w*, then v*
    **dict.fromkeys(["first", "last"], "whole"),  # the rows to map
}


@functools.lru_cache(maxsize=64)
def _compiled(*job: Any) -> Callable[..., None]:
    return jit.compiled_from("symplateau.model.fused.charts:trace_chart", _SIGNATURE, *job)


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

    @functools.cached_property
    def _orders(self) -> dict[str, Array]:
        """For each direction, the indices of the arguments and of the results, each followed by τ."""
        w, v, tau, u, z = self.places
        in_theta, in_xi = np.concatenate([*self.pair, self.tau]), np.concatenate([w, v, u, z, tau])
        return {
            "to_xi": np.array([in_theta, in_xi], np.int64),
            "to_theta": np.array([in_xi, in_theta], np.int64),
        }

    @functools.cached_property
    def _base(self) -> Array:
        return np.concatenate([self.w_star, self.v_star], dtype=float)

    def to_xi(self, theta: Any, chart: str) -> Array:
        if (xi := self._in_compiled_code(theta, chart, "to_xi")) is not None:
            return xi
        theta = validation.vectors(theta, self.size, "theta")
        w1, w2, v1, v2 = (theta[..., indices] for indices in self.pair)
        # The outputs are one more batch axis of the kernels, on which the vectors do not depend.
        w, v, u, z = self._apply(chart, "to_xi", w1[..., None, :], w2[..., None, :], v1, v2)
        return np.concatenate([w[..., 0, :], v, theta[..., self.tau], u[..., 0, :], z], axis=-1)

    def to_theta(self, xi: Any, chart: str) -> Array:
        if (theta := self._in_compiled_code(xi, chart, "to_theta")) is not None:
            return theta
        xi = validation.vectors(xi, self.size, "xi")
        w, v, tau, u, z = (xi[..., indices] for indices in self.places)
        w1, w2, v1, v2 = self._apply(chart, "to_theta", w[..., None, :], v, u[..., None, :], z)
        theta = np.empty_like(xi)
        for indices, values in zip(
            (*self.pair, self.tau), (w1[..., 0, :], w2[..., 0, :], v1, v2, tau), strict=True
        ):
            theta[..., indices] = values
        return theta

    def _in_compiled_code(self, points: Any, chart: str, direction: str) -> Array | None:
        """None until compiling pays, and for whatever NumPy must convert or refuse."""
        is_clean = type(points) is np.ndarray and points.dtype == float and points.shape[-1:] == (self.size,)
        if not (
            is_clean and points.size and len(self.v_star) == 1 and type(chart) is str and chart in CHARTS
        ):
            return None
        job, count = (chart, direction, len(self.w_star), self.size), points.size // self.size
        ledger = account("chart", (1, self.size), *job)
        if not (function := ledger.pays(count) and ledger.attempt(_compiled, *job)):
            return None
        out, failed, step = np.empty(points.shape), np.zeros(1), _SHARE // self.size + 1
        arrays = (np.ascontiguousarray(points), out, failed, self._orders[direction], self._base)
        run_all(function, [(*arrays, first, min(first + step, count)) for first in range(0, count, step)])
        return None if failed[0] else out

    def jacobian(self, theta: Array, chart: str) -> Array:
        """∂ξ/∂θ at one point of a network with one output."""
        w1, w2, (v1,), (v2,) = (theta[indices] for indices in self.pair)
        (block,) = self._apply(chart, "jacobian", w1, w2, v1, v2)
        columns, rows = self._orders["to_xi"][:, : len(block)]
        matrix = np.zeros((self.size, self.size))
        matrix[rows[:, None], columns] = block
        matrix[self.places[2], self.tau] = 1
        return matrix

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
