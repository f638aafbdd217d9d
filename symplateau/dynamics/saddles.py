"""Notice when a gradient flow passes a saddle more closely than its tolerance resolves.

The solver then sees a state at rest and takes long steps, which distort the escape or suppress it.
"""

import numpy as np

from symplateau.dynamics.fields import Field
from symplateau.validation import Array

_MARGIN = 1000  # tolerances; from this distance on, the time to escape is right to about five digits
_EVERY = 16  # evaluations of the rate between two looks: a few steps
_SAME_PLACE = 1e-3  # of the state's size: the curvature is much the same within this
_NEUTRAL = 1e-8  # of the fastest rate: along a singular line, the tolerance alone causes such growth


class SaddleWatch:
    """Stands in for a field's rate. `closest` is the least relative distance to a saddle so far."""

    def __init__(self, field: Field, rtol: float) -> None:
        self.field, self.reach, self.closest = field, _MARGIN * rtol, np.inf
        self._calls, self._last, self._place, self._growth = 0, field.start, field.start + np.inf, 0.0

    @property
    def unresolved(self) -> bool:
        return self.closest < self.reach

    def __call__(self, state: Array) -> Array:
        rate = self.field.rate(state)
        self._calls += 1
        if self._calls % _EVERY == 0:
            self._look(state, rate)
        return rate

    def _look(self, state: Array, rate: Array) -> None:
        size, moved, self._last = np.abs(state).max(), np.abs(state - self._last).max(), state.copy()
        if not moved < self.reach * size:
            return
        if np.abs(state - self._place).max() > _SAME_PLACE * size:
            self._place, self._growth = self._last, self._growth_at(state)
        if self._growth:
            self.closest = min(self.closest, np.abs(rate).max() / self._growth / size)

    def _growth_at(self, state: Array) -> float:
        """The rate of the unstable direction; 0 if there is none."""
        assert self.field.jacobian
        # -diag(m) H has the eigenvalues of -√m H √m, which is symmetric.
        roots = np.sqrt(np.abs(jacobian := self.field.jacobian(state)))
        rates = np.linalg.eigvalsh(np.nan_to_num(np.sign(jacobian) * roots * roots.T))
        return rates[-1] if rates[-1] > _NEUTRAL * abs(rates[0]) else 0.0
