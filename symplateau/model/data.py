"""Weighted samples, over which every expectation is a sum."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.estimate import Estimate
from symplateau.model.quadrature import Demand
from symplateau.series.domains import Domain
from symplateau.validation import Array


class Data:
    """Samples: `inputs` (S, n), `targets` (S,) or (S, m), and optional non-negative `weights` (S,).

    The attributes are read-only float64 copies, (S, n), (S, m) and (S,), with weights that sum to 1.
    """

    error = 0.0  # of the teacher's moments, relative to their size; samples are their own distribution

    def __init__(self, inputs: Any, targets: Any, weights: Any = None) -> None:
        inputs, targets = validation.table(inputs, "inputs"), validation.table(targets, "targets")
        if len(inputs) != len(targets):
            raise InputError(f"`inputs` has {len(inputs)} rows, but `targets` has {len(targets)}.")
        weights = validation.vector(
            np.ones(len(inputs)) if weights is None else weights, len(inputs), "weights"
        )
        if weights.min() < 0 or weights.max() == 0:
            raise InputError("`weights` cannot be negative, and at least one must be positive.")
        weights = weights / weights.max()
        # Column-major, because the network reads one input of all samples at a time.
        self.inputs: Array = np.array(inputs, order="F")
        self.targets: Array = np.array(targets, order="F")
        self.weights: Array = weights / weights.sum()
        for array in (self.inputs, self.targets, self.weights):
            array.flags.writeable = False

    @staticmethod
    def gaussian(
        teacher: Any,
        variables: Any,
        cov: Any = 1.0,
        *,
        tolerance: float = 1e-9,
        samples: int | None = None,
        seed: int = 0,
    ) -> "Data":
        """The expectation over x ~ N(0, cov), with targets `teacher` (an expression, or a list of them).

        Up to three inputs get a quadrature that meets `tolerance`, and that a `Problem` refines where
        a network is steeper than the teacher. More inputs, or a number of `samples`, get quasi-Monte
        Carlo from `seed`. Either way `error` reports the accuracy.
        """
        from symplateau.model.gaussian import gaussian_data

        return gaussian_data(teacher, variables, cov, tolerance, samples, seed)

    def __len__(self) -> int:
        return len(self.inputs)

    def __repr__(self) -> str:
        error = f", error={self.error:.1e}" if self.error else ""
        shape = f"inputs={self.inputs.shape[1]}, outputs={self.targets.shape[1]}"
        return f"Data(samples={len(self)}, {shape}{error})"

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Inputs and targets drawn independently from the distribution that these data stand for."""
        rows = rng.choice(len(self), size=count, p=self.weights)
        return self.inputs[rows], self.targets[rows]

    def sample(self, count: int, seed: int = 0) -> "Data":
        """`count` random draws, as data of their own."""
        rng = np.random.default_rng(validation.integer(seed, "seed", least=0))
        return Data(*self.draw(validation.integer(count, "count"), rng))

    def expectation(self, function: Callable[[Array, Array], Any]) -> Estimate:
        """E[function(inputs, targets)] with its error; the function returns one row for each sample."""
        return self.estimate(lambda data: np.tensordot(data.weights, data.evaluate(function), 1)[()])

    def evaluate(self, function: Callable[[Array, Array], Any]) -> Array:
        values = validation.real_array(function(self.inputs, self.targets), "function(inputs, targets)")
        if values.shape[:1] != (len(self),):
            raise InputError(f"The function must return one row for each sample, not shape {values.shape}.")
        return values

    def estimate(self, statistic: Callable[["Data"], Any]) -> Estimate:
        """A statistic of these samples, and how far it may be from that of the distribution."""
        value = statistic(self)
        return Estimate(value, np.zeros_like(value)[()])

    def resolving(self, steepness: Callable[[Array], Demand]) -> "Data":
        """Samples that are dense enough for a network. Only a quadrature has any choice.

        `steepness(factor)` says what is needed for the inputs x = factor ξ, with ξ standard normal.
        """
        return self

    def exact_targets(self, inputs: Array, domain: Domain) -> Array:
        """The targets in `domain`, given these data's `inputs` in it."""
        return domain.from_floats(self.targets)
