"""A problem that is ready to expand, and its series with their errors."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import sympy as sp

from symplateau.manifold.engine import Engine, Graph
from symplateau.manifold.system import System
from symplateau.series.domains import PRECISION_LOCK
from symplateau.series.series import Series
from symplateau.series.signs import at_generic_point
from symplateau.validation import Array

CERTAIN = 100  # a float has a sign if it is this many times its error
WELL_CONDITIONED = 100  # below this condition number, a coefficient that cancels is a zero at any degree
RUNS = 4  # disturbed ones behind an error bar, which is twice the largest change

Function = TypeVar("Function", bound=Callable[..., Any])


def serialized(function: Function) -> Function:
    """One thread at a time, since SymPy and FLINT set a global precision while they work."""

    @functools.wraps(function)
    def locked(*arguments: Any, **options: Any) -> Any:
        with PRECISION_LOCK:
            return function(*arguments, **options)

    return locked  # type: ignore[return-value]


@dataclass(frozen=True)
class Reduction:
    """A system at its equilibrium, with the modes chosen."""

    system: System
    engine: Engine
    split: Any  # a Split, or an ExactSplit
    order: int
    rates: Callable[[Array], Array]  # the true field, on rows of states
    style: Callable[[Engine], Graph]  # for the user's coordinates
    as_floats: bool = False  # whether exact numbers stand for floats
    restricted: Callable[[dict[Any, Any]], Reduction] | None = None  # with values for some constants
    rounding: float = 1.0  # the share of its error up to which a coefficient is taken for a zero
    nudged: Callable[[], Reduction] | None = None  # from `System.nudged`, if rounded floats count as exact
    _engines: dict[int, Engine] = field(default_factory=dict)

    def disturbed(self, seed: int) -> Engine:
        if seed not in self._engines:
            self._engines[seed] = self.engine.disturbed(seed)
        return self._engines[seed]

    @functools.cached_property
    def solution(self) -> Solution:
        """In the user's coordinates."""
        return Solution(self, self.engine, self.order, self.style)

    @functools.cached_property
    def as_graph(self) -> Solution:
        """Over some of the variables."""
        return Solution(self, self.engine, self.order, plain_graph) if self.system.chart else self.solution

    @functools.cached_property
    def condition(self) -> Any:
        """By what factor the solution of the homological equation magnifies the errors of the Jacobian."""
        linear, domain = self.engine.linear, self.engine.linear.domain
        if not linear.others:
            return 1
        shift = np.linalg.eigvals(linear.slow[: linear.dimension, : linear.dimension].astype(float))[0]
        identity: Array = np.eye(len(linear.others), dtype=domain.dtype)
        inverse = abs(domain.solve(linear.fast - identity * complex(shift), identity))
        change = abs(self.disturbed(0).linear.fast - linear.fast) / self.engine.field.tolerance
        return abs(np.linalg.eigvals((inverse @ change).astype(float))).max()


def rests_on_rounding(values: list[sp.Expr], nudged: list[sp.Expr]) -> bool:
    """Whether an exact coefficient whose sign was read is mostly the rounding of the floats in the field."""
    for pair in zip(values, nudged, strict=False):
        value, other = at_generic_point(sp.Tuple(*pair)).args
        if value != other and (value == 0 or abs((other / value).evalf(15) - 1) > 1 / CERTAIN):
            return value != 0  # past a true zero, the two read different coefficients
    return False


def plain_graph(engine: Engine) -> Graph:
    return Graph(engine.linear)


class Solution:
    """W and R in one style. `values` holds the coefficients of W, and then those of R, as columns.

    Floats are computed again from disturbed numbers, and the change is their error. A coefficient that is
    only rounding is set to zero, unless the problem is so ill-conditioned that a real term could hide there.
    It is then kept, and marked `unresolved`.
    """

    def __init__(
        self, reduction: Reduction, engine: Engine, order: int, style: Callable[[Engine], Graph]
    ) -> None:
        self._reduction, self._restyle, self._runs, self.order = reduction, style, list[Array](), order
        self.style = style(engine)
        self.domain, self.size = self.style.domain, len(engine.linear.jacobian)
        expansion = engine.expand(order, self.style)
        self.basis, self.resonances = expansion.embedding.basis, expansion.resonances
        self.values = self._computed = np.hstack(
            [expansion.embedding.coefficients, expansion.reduced.coefficients]
        )
        self.changes: Array = np.zeros(self.values.shape, self.values.real.dtype)
        self.unresolved = np.zeros(self.values.shape, bool)
        if self.domain.exact:
            return
        self.changes = self._largest_change(1)
        parts = _parts(self.values)
        sizes = abs(parts) / reduction.rounding
        if np.any((sizes > self.changes) & (abs(parts) < 1000 * CERTAIN * self.changes)):
            self.changes = self._largest_change(RUNS - 1)  # one change may be small by chance
        uncertain = (abs(parts) <= CERTAIN * self.changes) & (self.changes > 0)
        uncertain[1] &= self.style.oscillates
        if not uncertain.any():
            return
        condition, degrees = reduction.condition, self.basis.exponents.sum(axis=1)
        allowed = -2 / 3 * float(np.log(float(engine.field.tolerance) or np.finfo(float).tiny))
        trusted = (condition <= WELL_CONDITIONED) | ((degrees - 1) * np.log(max(condition, 1)) <= allowed)
        zero = (sizes <= self.changes) & trusted[:, None]
        # Once a series has a term that is barely known, its higher ones may be lost as well.
        lost = (uncertain & ~zero).any(axis=0)
        zero &= degrees[:, None] <= np.where(lost, degrees[:, None], order).min(axis=0)
        self.unresolved = (uncertain & ~zero).any(axis=0)
        real, imaginary = np.where(zero, 0, parts)
        self.values = real + 1j * imaginary if self.style.oscillates else real

    def _largest_change(self, runs: int) -> Array:
        for seed in range(len(self._runs), runs):
            engine = self._reduction.disturbed(seed)
            other = engine.expand(self.order, self._restyle(engine))
            self._runs.append(
                abs(np.hstack([other.embedding.coefficients, other.reduced.coefficients]) - self._computed)
            )
        return np.max(self._runs[:runs], axis=0)

    @functools.cached_property
    @serialized
    def errors(self) -> Array:
        """An error bar for each of the `values`."""
        return self.changes if self.domain.exact else 2 * self._largest_change(RUNS)

    @property
    def embedding(self) -> Series:
        return Series(self.values[:, : self.size], self.basis)

    @property
    def reduced(self) -> Series:
        return Series(self.values[:, self.size :], self.basis)


def _parts(values: Array) -> Array:
    """The real and the imaginary parts, along a new first axis."""
    if values.dtype == object:
        return np.array([[x.real for x in values.flat], [x.imag for x in values.flat]], object).reshape(
            2, *values.shape
        )
    return np.array([values.real, values.imag])
