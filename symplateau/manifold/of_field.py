"""Invariant manifolds of a field that is a function on truncated series."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symplateau.manifold.engine import MAX_ORDER, Engine
from symplateau.manifold.linear import LinearPart
from symplateau.manifold.result import CenterManifold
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
    tolerance: float = 1e-13,
    products: float = 1.0,
) -> CenterManifold:
    """The invariant manifold of a flow in float64, whose field is given as code."""
    within_limit(integer(order, "order"), MAX_ORDER, "orders", "Lower `order`.")
    center = [list(variables).index(name) for name in modes]
    others = [i for i in range(len(point)) if i not in center]
    slope = np.zeros((len(others), len(center)))
    linear = LinearPart(FLOATS, jacobian, center, others, slope, attracts=True, units=np.ones(len(point)))
    return CenterManifold(
        Engine(field, point, linear, False, products), variables, (), order, rates, tolerance
    )
