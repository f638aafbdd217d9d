"""What a manifold does with arrays of numbers."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from symplateau.codegen.kernel import compile_expressions
from symplateau.errors import AssumptionError, InputError
from symplateau.manifold.numerics import Numerics
from symplateau.manifold.projection import project
from symplateau.validation import Array, integer, positive, vectors


class NumericalMethods:
    """The numerical methods of `InvariantManifold`."""

    def _require_a_point(self: Any, what: str) -> None:
        if self._follows_a_curve:
            raise AssumptionError(
                f"{what} needs one equilibrium, but `at` follows a curve. Give the position a value."
            )

    @functools.cached_property
    def _numerics(self: Any) -> Numerics:
        return Numerics(self._reduction, self._reduction.solution)

    @functools.cached_property
    def _kernel(self: Any) -> Callable[..., Any]:
        """Along a curve, the state and the rates as written. Otherwise the origins of the coordinates."""
        inputs = {x: sp.Dummy() for x in self._origins}
        outputs = list(self._origins.values())
        if self._follows_a_curve:
            outputs = [self.graph.get(x, x) for x in self.at]
            outputs += [*self.reduced.values(), *(p * int(self.discrete) for p in self.parameters)]
        outputs = [e.xreplace(inputs) for e in outputs]
        if free := sp.Tuple(*outputs).free_symbols - set(inputs.values()):
            raise InputError(f"Numerical results need numbers, but {min(free, key=str)} has no value.")
        if all(e.is_number for e in outputs):
            values = tuple(map(float, outputs))
            return lambda *_: values
        return compile_expressions(list(inputs.values()), outputs)

    def _evaluate(self: Any, coordinates: Any, rates: bool) -> Array:
        points = vectors(coordinates, len(self._origins), "coordinates")
        rows = points.reshape(-1, points.shape[-1])
        found = np.array(self._kernel(*rows.T)).T
        if self._follows_a_curve:
            values = found[:, len(self.at) :] if rates else found[:, : len(self.at)]
        else:
            numerics, offsets = self._numerics, rows - found if np.count_nonzero(found) else rows
            if rates:
                values = self._in_own_time(numerics.reduced_field(offsets) + found * self.discrete, rows)
            else:
                values = numerics.lift(offsets)
                if np.count_nonzero(numerics.point):
                    values += numerics.point
        return values.reshape(*points.shape[:-1], -1)

    def _in_own_time(self: Any, rates: Array, rows: Array) -> Array:
        """Undo the multiplication by a parameter that divides the field. The rows end with the parameters."""
        if not self._divisor:
            return rates
        return rates / (rows[:, -len(self._divisor) :] ** self._divisor).prod(axis=1, keepdims=True)

    def full_field(self: Any, states: Any) -> Array:
        """The rates, or for a map the next values, that the full system has at these states.

        Parameters
        ----------
        states : array, shape (..., len(variables) + len(parameters))

        Returns
        -------
        array
            In the same shape.
        """
        points = vectors(states, len(self.at), "states")
        rows = points.reshape(-1, len(self.at))
        return self._in_own_time(self._reduction.rates(rows), rows).reshape(points.shape)

    def lift(self: Any, coordinates: Any) -> Array:
        """The states on the manifold over these coordinates.

        Parameters
        ----------
        coordinates : array, shape (..., len(over) + len(parameters))

        Returns
        -------
        array, shape (..., len(variables) + len(parameters))
        """
        return self._evaluate(coordinates, rates=False)

    def reduced_field(self: Any, coordinates: Any) -> Array:
        """`reduced` at these coordinates.

        Parameters
        ----------
        coordinates : array, shape (..., len(over) + len(parameters))

        Returns
        -------
        array
            In the same shape: parameters are included, and do not move.
        """
        return self._evaluate(coordinates, rates=True)

    def radius(self: Any, tolerance: float = 1e-6, seed: int = 0) -> float:
        """Estimate the distance from `at` within which `graph` and `reduced` are accurate.

        Parameters
        ----------
        tolerance : float
            The error allowed.
        seed : int
            For the random directions that are probed beside the axes.

        Returns
        -------
        float
            A Euclidean distance in the coordinates. It is an estimate, not a bound.
        """
        self._require_a_point("A radius")
        return self._numerics.radius(positive(tolerance, "tolerance"), integer(seed, "seed", least=0))

    def project(self: Any, states: Any) -> Array:
        """The state on an attracting center manifold whose solution that of each given state approaches.

        Parameters
        ----------
        states : array, shape (..., len(variables) + len(parameters))

        Returns
        -------
        array
            In the same shape.
        """
        self._require_a_point("A projection")
        reduction, points = self._reduction, vectors(states, len(self.at), "states")
        if not reduction.split.is_center:
            raise AssumptionError(
                "`project` follows the fibres of a center manifold, and these modes are others."
            )
        graph = Numerics(reduction, reduction.as_graph) if reduction.system.chart else self._numerics
        coordinates = project(graph, points.reshape(-1, len(self.at)) - graph.point)
        return (graph.point + graph.lift(coordinates)).reshape(points.shape)
