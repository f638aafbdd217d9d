"""A hidden layer of a `Network`, as a layer of units."""

from collections.abc import Iterator

import numpy as np

from symplateau.model.protocols import UnitLayer, UnitSamples
from symplateau.model.scales import signal_rounding
from symplateau.model.sums import SampleSums
from symplateau.validation import Array


class DenseLayer(UnitLayer):
    """Hidden layer `index` (0 is the first), on the samples of `sums`."""

    def __init__(self, sums: SampleSums, index: int) -> None:
        network = sums.network
        self.sums, self.index, self.name = sums, index, f"layer {index}"
        self.activation, self.has_bias = network.activations[index], network.biases[index]
        self.incoming, following = network.unpack(np.arange(network.size))[index : index + 2]
        self.outgoing = following[:, network.biases[index + 1] :].T
        self.following_bias = following[:, 0] if network.biases[index + 1] else None

    def samples(self, theta: Array, order: int) -> Iterator[UnitSamples]:
        sums, index = self.sums, self.index
        for state in sums.passes(theta, 1, 2 if sums.loss_function.smooth else 1):
            inputs, jet = state.inputs[index], state.jets[index]
            if order > 1:
                jet = self.activation.jet(state.matrices[index] @ inputs, order)
            rounding = signal_rounding(sums.network, state)[index + 1]
            yield UnitSamples(inputs, jet, state.weights / sums.scale, state.deltas[index + 1], rounding)
