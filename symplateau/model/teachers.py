"""Teachers: the functions that give the targets of Gaussian inputs."""

import itertools
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from symplateau.model.network import Network
from symplateau.model.nonlinearities import Activation
from symplateau.series.domains import FLOATS, Domain
from symplateau.validation import Array

IDENTITY = Activation("identity")  # with no weights and a bias of 1, it is the constant unit


class Teacher(Protocol):
    @property
    def units(self) -> "Units | None":
        """The teacher as one hidden layer, if it is one."""

    def __call__(self, inputs: Array, domain: Domain = FLOATS) -> Array:
        """The targets (S, outputs) of inputs (S, n)."""

    def arguments(self, inputs: Array) -> tuple[Array, Array]:
        """What its smooth and its kinked functions are applied to, each (S, any number)."""


@dataclass(frozen=True, eq=False)
class Units:
    """targets = outgoing · φ(weights · x + biases), where each unit has its own activation.

    The arrays hold floats, or SymPy numbers where a float would round them. `error` is their relative
    error, if they come from a computation.
    """

    activations: tuple[Activation, ...]
    weights: Array  # (units, n)
    biases: Array  # (units,)
    outgoing: Array  # (outputs, units)
    error: float = 0.0

    @property
    def units(self) -> "Units":
        return self

    def __str__(self) -> str:
        names = ", ".join(dict.fromkeys(activation.name for activation in self.activations))
        return f"a sum of {len(self.weights)} units ({names}) with the given weights"

    def numbers(self, domain: Domain) -> list[Array]:
        """The weights, the biases and the outgoing weights in `domain`."""
        return [
            domain.array(part.flat).reshape(part.shape) if part.dtype == object else domain.from_floats(part)
            for part in (self.weights, self.biases, self.outgoing)
        ]

    def __call__(self, inputs: Array, domain: Domain = FLOATS) -> Array:
        weights, biases, outgoing = self.numbers(domain)
        sums = weights @ inputs.T + biases[:, None]
        values = [activation.jet(sums[run], 0, domain)[0] for activation, run in runs(self.activations)]
        return (outgoing @ np.concatenate(values)).T

    def arguments(self, inputs: Array) -> tuple[Array, Array]:
        weights, biases, _ = self.numbers(FLOATS)
        sums, smooth = inputs @ weights.T + biases, np.array([a.smooth for a in self.activations])
        return sums[:, smooth & np.array([a != IDENTITY for a in self.activations])], sums[:, ~smooth]


@dataclass(frozen=True, eq=False)
class DeepTeacher:
    """A network with two or more hidden layers."""

    network: Network
    theta: Array
    units = None

    def __str__(self) -> str:
        return f"a {self.network!r} with the given weights"

    def __call__(self, inputs: Array, domain: Domain = FLOATS) -> Array:
        matrices = self.network.unpack(domain.from_floats(self.theta))
        return self.network.forward(matrices, inputs.T, 0, domain)[1][-1].T

    def arguments(self, inputs: Array) -> tuple[Array, Array]:
        network = self.network
        sums = np.concatenate(network.forward(network.unpack(self.theta), inputs.T)[1][:-1]).T
        smooth = np.repeat([activation.smooth for activation in network.activations], network.sizes[1:-1])
        return sums[:, smooth], sums[:, ~smooth]


def network_teacher(network: Network, theta: Array) -> Teacher:
    """The function that `network` computes at θ."""
    if len(network.activations) > 1:
        return DeepTeacher(network, theta.copy())
    first, *rest = network.unpack(theta.copy())
    weights, biases = first[:, network.biases[0] :], first[:, 0] * network.biases[0]
    if not rest:
        return Units((IDENTITY,) * len(first), weights, biases, np.eye(len(first)))
    activations, outgoing = network.activations * len(first), rest[0]
    if network.biases[1]:
        activations, outgoing = (*activations, IDENTITY), np.roll(outgoing, -1, axis=1)
        weights, biases = np.vstack([weights, np.zeros(network.sizes[0])]), np.append(biases, 1)
    return Units(activations, weights, biases, outgoing)


def runs(items: Any) -> list[tuple[Any, slice]]:
    """Each run of equal neighbours in `items`, and where it lies."""
    found, start = [], 0
    for item, run in itertools.groupby(items):
        end = start + len(list(run))
        found.append((item, slice(start, end)))
        start = end
    return found
