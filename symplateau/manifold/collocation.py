"""Follow a flow near an equilibrium, by collocation at Chebyshev nodes.

The field is asked for all the nodes of a long step at once, so a few states cost little more than one call
for each Newton step. The Jacobian at the equilibrium serves for all of those.

References
----------
Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.8.
"""

import functools
from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev
from scipy.linalg import cdf2rdf

from symplateau.validation import Array

DEGREE = 14  # enough for 12 digits over a stage of `project`; even, for the blocks below
MAX_NEWTON = 16  # a step that needs more is cheaper as two
ROOM = 1_000  # a step is doubled once its error is this many times smaller than allowed

_NODES = chebyshev.chebpts2(DEGREE + 1)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(_NODES, DEGREE))
# From the rates at all nodes to the changes at those after the first, in a step of length 1.
_INTEGRALS = chebyshev.chebval(_NODES[1:], chebyshev.chebint(_TO_SERIES, lbnd=-1)).T / 2
# In this basis the integrals have blocks of 2 by 2, which split Newton's linear system.
_VALUES, _VECTORS = np.linalg.eig(_INTEGRALS[:, 1:])
_PAIRS_FIRST = np.argsort(_VALUES.imag == 0, kind="stable")
_BLOCKS, _BASIS = cdf2rdf(_VALUES[_PAIRS_FIRST], _VECTORS[:, _PAIRS_FIRST])
_TO_BASIS = np.linalg.inv(_BASIS)


class Collocation:
    """Runs of one `duration`, for fields that have this `jacobian` at the equilibrium."""

    def __init__(self, jacobian: Array, duration: float, accuracy: float) -> None:
        self.duration, self.accuracy = duration, accuracy
        self._share = 1.0  # of the duration in one step: a power of 2, which the next run starts with

        @functools.lru_cache(maxsize=4)
        def inverses(length: float) -> Array:
            blocks = [np.kron(_BLOCKS[k : k + 2, k : k + 2], jacobian) for k in range(0, DEGREE, 2)]
            return np.linalg.inv(np.eye(2 * len(jacobian)) - length * np.array(blocks))

        self._inverses = inverses

    def __call__(self, field: Callable[[Array], Array], states: Array, floor: Array) -> Array | None:
        """The rows of `states` after the duration, or None if a solution leaves every bound.

        The error of each entry in a step is within `floor` plus `accuracy` times its size.
        """
        columns, left = states.T, 1.0
        while left:
            share = self._share
            if left - share == left:
                return None
            end, error = self._step(field, columns, floor.T, share * self.duration)
            if not error <= 1:
                self._share /= 2
                continue
            columns, left = end, left - share
            if error < 1 / ROOM and share < 1 and not left % (2 * share):
                self._share *= 2
        return columns.T

    def _step(
        self, field: Callable[[Array], Array], start: Array, floor: Array, length: float
    ) -> tuple[Array, float]:
        """The end of a step, and its largest error as a multiple of what is allowed."""
        (size, count), inverses, integrals = start.shape, self._inverses(length), length * _INTEGRALS
        rates, changes = np.empty((DEGREE + 1, size, count)), np.zeros((DEGREE, size, count))
        rates[:], flat, previous = field(start.T).T, rates.reshape(DEGREE + 1, -1), np.inf
        for iteration in range(MAX_NEWTON):
            residual = _TO_BASIS @ (integrals @ flat - changes.reshape(DEGREE, -1))
            step = _BASIS @ (inverses @ residual.reshape(-1, 2 * size, count)).reshape(DEGREE, -1)
            changes += step.reshape(changes.shape)
            states = start + changes
            allowed = (floor + self.accuracy * abs(states[-1])).ravel()
            moved = (abs(step).max(axis=0) / allowed).max()
            if iteration and moved <= 1:  # the first step saw the field only at the start
                # Integration divides a term of the series by more than its degree.
                tail = abs(_TO_SERIES[-2:] @ flat).sum(axis=0) * (length / DEGREE)
                return states[-1], (tail / allowed).max()
            if not moved < (previous if iteration > 2 else np.inf):  # at first it reaches new variables
                break
            previous = moved
            rows = states.transpose(1, 0, 2).reshape(size, -1).T
            rates[1:] = field(rows).T.reshape(size, DEGREE, count).transpose(1, 0, 2)
        return start, np.inf
