"""Invariant manifolds of a field that is a function on truncated series."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symplateau.manifold.engine import MAX_ORDER, Engine
from symplateau.manifold.fields import SeriesField
from symplateau.manifold.float_spectrum import split_spectrum
from symplateau.manifold.linear import LinearPart
from symplateau.manifold.modes import Split, read_modes
from symplateau.manifold.result import manifold
from symplateau.manifold.solution import Reduction, plain_graph
from symplateau.manifold.subspace import spectral_engine
from symplateau.manifold.system import System
from symplateau.series.domains import FLOATS
from symplateau.series.series import Series
from symplateau.validation import Array, integer, within_limit


def manifold_of_field(
    field: Callable[[Series], Series],
    point: Array,
    variables: Sequence[sp.Symbol],
    modes: Any,
    order: int,
    *,
    jacobian: Array,
    rates: Callable[[Array], Array],
    over: Sequence[sp.Symbol] | None = None,
    tolerance: float = 1e-13,
    products: float = 1.0,
) -> Any:
    """An invariant manifold of a flow in float64, whose field is given as code.

    Parameters
    ----------
    field : callable
        From a vector of series to their rates. Only its terms of degree 2 and more are read.
    point, jacobian : array
        The equilibrium, and the field's Jacobian there.
    variables : sequence of Symbol
        Names for the entries of `point`.
    modes : str, callable or sequence of Symbol
        As for `invariant_manifold`. A list of variables asserts that their axes span the center subspace, and
        that every other direction is stable.
    order, over
        As for `invariant_manifold`.
    rates : callable
        The field on rows of numbers.
    tolerance : float
        The relative accuracy of `point`, `jacobian` and the sums in `field`.
    products : float
        Roughly how many products of series one call of `field` takes, for the limit on time.

    Returns
    -------
    InvariantManifold
        A `CenterManifold` if the modes are the center ones.
    """
    within_limit(integer(order, "order"), MAX_ORDER, "orders", "Lower `order`.")
    names, values = tuple(variables), tuple(map(FLOATS.to_sympy, point))
    system = System(names, names, len(names), (), values, over=None if over is None else tuple(over))
    modes = tuple(modes) if isinstance(modes, list | tuple) else read_modes(modes)
    code = SeriesField(field, point, jacobian, products, tolerance)
    return manifold(functools.partial(_reduction, system, code, modes, order, rates))


def _reduction(system: System, field: SeriesField, modes: Any, order: int, rates: Any) -> Reduction:
    if isinstance(modes, tuple):
        center = [system.names.index(name) for name in modes]
        others = [i for i in range(system.size) if i not in center]
        slope, units = np.zeros((len(others), len(center))), np.ones(system.size)
        engine = Engine(field, LinearPart(FLOATS, field.jacobian, center, others, slope, units), False)
        split = Split(is_center=True, has_center=True, attracts=sp.true)
    else:
        jacobian = field.jacobian.copy()
        errors = np.full(
            jacobian.shape, field.tolerance * abs(jacobian).max()
        )  # its sums are not ours to see
        spectrum = split_spectrum(jacobian, errors, FLOATS, False, field.tolerance, False)
        engine, split = spectral_engine(system, field, FLOATS, jacobian, spectrum, modes, order)
    return Reduction(system, engine, split, order, rates, plain_graph)
