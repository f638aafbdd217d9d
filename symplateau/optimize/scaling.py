"""The default preconditioner, under which a minimizer does not depend on the units of the data."""

import numpy as np
from scipy import linalg

from symplateau.curvature.preconditioners import Curvature, Preconditioner
from symplateau.model.protocols import ROUNDINGS, InputLayer, Objective
from symplateau.validation import EPS, Array

_MAX_WHITENED = 2_000  # inputs; their covariance takes seconds beyond that
_FLATTEST = 1e-4  # of the typical curvature: a saturated layer is flat only nearby, and must not leap
_RIDGE = 1e-10  # on the inputs' correlations; dependent columns would otherwise magnify rounding without end


class Natural(Preconditioner):
    """Natural units, shortened where the penalty is steeper than the data's loss, and 0 where frozen.

    With `whiten`, and a known input layer, that layer moves as it would on centered and uncorrelated inputs,
    and once the run is under way, the units are corrected by the Hessian's diagonal.
    """

    adapts = True

    def __init__(self, objective: Objective, start: Array, units: Array, loss: float, whiten: bool) -> None:
        self.objective, self.first_units, self._updates, self._due = objective, units, 0, self.interval
        self._inputs = _Inputs.of(objective.input_layer, objective.frozen) if whiten else None
        self.whitens, self._start = self._inputs is not None, start
        self._rescale(units, abs(loss))

    def units_at(self, theta: Array) -> Array:
        """The objective's natural units, which are known already at the start."""
        return self.first_units if theta is self._start else self.objective.natural_units(theta)

    def _rescale(self, units: Array, stiffness: float) -> None:
        """`stiffness` is about what a step of one unit does to the data's loss."""
        prices = self.objective.penalty / (stiffness or 1.0)
        self.scales = units * ~self.objective.frozen / np.hypot(1, np.sqrt(prices) * units)
        if self._inputs is not None:
            self.scales[self._inputs.indices] = self._inputs.refit(units, prices)[:, None]

    def adapt(self, curvature: Curvature, updates: int, rounds: int = 1) -> bool:
        """The units follow the hidden layers. These settle, so each look waits longer than the last."""
        self._updates += updates
        if self._updates <= self._due or curvature.theta is None:
            return False
        self._due = 2 * self._updates
        units, stiffness = self.objective.natural_units(curvature.theta), abs(curvature.loss)
        if self._inputs is not None:
            curvatures = np.abs(curvature.diagonal() - self.objective.penalty) * units**2
            curvatures[self.objective.frozen] = 0
            if curvatures.any():
                stiffness = _typical(curvatures)
                units = units / np.sqrt(_damped(curvatures / stiffness, self._inputs.indices))
        self._rescale(units, stiffness)
        return True

    def apply(self, y: Array) -> Array:
        return self.scales * y if self._inputs is None else self._inputs.mixed(self.scales * y, False)

    def apply_transpose(self, gradient: Array) -> Array:
        image = self.scales * gradient
        return image if self._inputs is None else self._inputs.mixed(image, True)

    def is_small(self, gradient: Array, allowed: Array, terms: Array) -> bool:
        """Whether the first layer's gradient is as small as `allowed` on whitened inputs too.

        With an offset in the inputs, the plain gradient is small long before the weights are right.
        Whitening magnifies the rounding of the gradient's `terms`, and that much more is allowed.
        """
        if (inputs := self._inputs) is None:
            return True
        limits = allowed[inputs.indices] / inputs.sizes
        limits = np.min(limits, axis=1, where=inputs.nonzero & (limits > 0), initial=np.inf, keepdims=True)
        rounding = ROUNDINGS * EPS * terms[inputs.indices] @ np.abs(inputs.factor.T)
        return bool((np.abs(gradient[inputs.indices] @ inputs.factor.T) <= limits + rounding).all())


def _typical(sizes: Array) -> float:
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0


def _damped(curvatures: Array, first: Array) -> Array:
    """One value for each unit of the `first` layer, and none far below the typical one of its part of θ."""
    curvatures[first] = curvatures[first].mean(axis=1, keepdims=True)
    later = np.ones(len(curvatures), bool)
    later[first] = False
    for part in (later, ~later):
        curvatures[part] += max(_typical(curvatures[part]), _FLATTEST)
    return curvatures


class _Inputs:
    """The moments of the inputs, and a `factor` F such that FᵀF inverts them, for the units that are free."""

    @classmethod
    def of(cls, layer: InputLayer | None, frozen: Array) -> "_Inputs | None":
        if layer is None or layer.inputs.shape[1] > _MAX_WHITENED:
            return None
        if not (held := frozen[layer.indices]).any():
            return cls(layer)
        # One factor serves the units that have the same free weights as the freest.
        free = ~held[held.sum(axis=1).argmin()]
        indices = layer.indices[(held != free).all(axis=1)][:, free]
        inputs = layer.inputs[:, free[-layer.inputs.shape[1] :]]
        return cls(InputLayer(indices, inputs, layer.weights)) if inputs.size else None

    def __init__(self, layer: InputLayer) -> None:
        self.indices = layer.indices
        self.has_bias = self.indices.shape[1] - layer.inputs.shape[1]
        self.mean = layer.weights @ layer.inputs
        centered = (layer.inputs - self.mean) * np.sqrt(layer.weights)[:, None]
        self.covariance = centered.T @ centered
        sizes = np.hypot(np.sqrt(self.covariance.diagonal()), self.mean)
        sizes = np.concatenate([np.ones(self.has_bias), sizes])
        self.nonzero = sizes > 1e-100  # the squares of smaller ones lose their digits
        self.sizes = np.where(self.nonzero, sizes, 1.0)
        self.factor = np.empty(0)
        flat = self.indices.ravel()  # a slice is far quicker, and a network's first layer is one
        self._where = slice(flat[0], flat[-1] + 1) if (np.diff(flat) == 1).all() else flat

    def mixed(self, x: Array, transposed: bool) -> Array:
        """`x`, with each unit's weights multiplied by the factor, in place."""
        rows = x[self._where].reshape(self.indices.shape)
        x[self._where] = rows.dot(self.factor.T if transposed else self.factor).ravel()
        return x

    def refit(self, units: Array, prices: Array) -> Array:
        """Factor the second moments plus the penalty's `prices`. Returns the natural unit of each sum."""
        rows = units[self.indices[:, 0]] * self.sizes[0]
        if self.factor.size and not prices[self.indices].any():
            return rows
        prices, bias = rows**2 @ prices[self.indices] / len(rows), self.has_bias
        # The bias takes up this share of the mean. Eliminating it by hand avoids cancellation.
        share = 1 / (1 + prices[0]) if bias else 0.0
        moments = self.covariance + (1 - share) * np.outer(self.mean, self.mean) + np.diag(prices[bias:])
        varies = np.sqrt(moments.diagonal()) > 1e3 * EPS * self.sizes[bias:]
        spreads = np.where(varies, np.sqrt(moments.diagonal()), self.sizes[bias:])
        correlations = moments / spreads / spreads[:, None]
        np.fill_diagonal(correlations, 1 + _RIDGE)
        inverse = linalg.lapack.dtrtri(np.linalg.cholesky(correlations), lower=True)[0] / spreads
        self.factor = np.zeros((len(self.sizes),) * 2)
        self.factor[bias:, bias:] = inverse
        if bias:
            self.factor[:, 0] = np.append(np.sqrt(share), -share * inverse @ self.mean)
        return rows
