"""Notice when a gradient flow passes a saddle more closely than its tolerance resolves.

A stiff solver then sees a state at rest and takes long steps, which distort the escape or suppress it.
"""

import numpy as np

from symplateau.dynamics.fields import Field
from symplateau.validation import Array

_MARGIN = 100  # tolerances; from this distance on, the time to escape is right to about four digits
_SAME_PLACE = 1e-3  # of the state's size: the curvature is much the same within this
_NEUTRAL = 1e-8  # of the fastest rate: along a singular line, the tolerance alone causes such growth


class SaddleWatch:
    """Stands in for a field's Jacobian. `closest` is the least relative distance to a saddle so far."""

    def __init__(self, field: Field, rtol: float) -> None:
        self.field, self.reach, self.closest = field, _MARGIN * rtol, np.inf
        self._place, self._growth = np.full(len(field.start), np.inf), 0.0

    @property
    def unresolved(self) -> bool:
        return self.closest < self.reach

    def __call__(self, state: Array) -> Array:
        assert self.field.jacobian
        jacobian, size = self.field.jacobian(state), np.abs(state).max()
        speed, fastest = np.abs(self.field.rate(state)).max(), np.abs(jacobian).sum(axis=1).max()
        if speed < self.reach * size * fastest < np.inf:
            if np.abs(state - self._place).max() > _SAME_PLACE * size:
                # -diag(m) H has the eigenvalues of -√m H √m, which is symmetric.
                symmetric = np.sign(jacobian) * np.sqrt(np.abs(jacobian)) * np.sqrt(np.abs(jacobian.T))
                self._place, self._growth = state.copy(), np.linalg.eigvalsh(symmetric)[-1]
            if self._growth > _NEUTRAL * fastest:
                self.closest = min(self.closest, speed / self._growth / size)
        return jacobian
