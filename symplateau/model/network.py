"""A multilayer perceptron's shape, and the layout of its flat parameter vector."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.errors import InputError
from symplateau.model.fused import calls
from symplateau.model.nonlinearities import Activation
from symplateau.series.domains import FLOATS, Domain
from symplateau.series.series import Series
from symplateau.validation import Array


class Network:
    """A multilayer perceptron with a linear output layer.

    θ holds each layer's (out, in) matrix row by row, first layer first, a bias leading each row.

    Parameters
    ----------
    sizes : list of int
        The units of each layer, inputs first.
    activation : str or sympy.Expr, or a list with one for each hidden layer
        A built-in name, or an expression in one symbol.
    bias : bool or "hidden", or a list with a bool for each layer

    Attributes
    ----------
    size : int
        The length of θ.
    """

    def __init__(self, sizes: Sequence[int], activation: Any = "tanh", bias: Any = True) -> None:
        if np.asarray(sizes, dtype=object).ndim != 1 or len(sizes) < 2:
            raise InputError(f"`sizes` lists the layers from input to output, as [2, 8, 1]; not {sizes!r}.")
        self.sizes = tuple(validation.integer(size, "sizes") for size in sizes)
        hidden = len(sizes) - 2
        self.activations = tuple(map(Activation.of, _per_layer(activation, hidden, "activation")))
        if isinstance(bias, str) and bias == "hidden":
            bias = [True] * hidden + [False]
        flags = _per_layer(bias, hidden + 1, "bias")
        if not all(isinstance(flag, bool | np.bool_) for flag in flags):
            raise InputError(f'`bias` must be True, "hidden", False or a list of booleans; not {bias!r}.')
        self.biases = tuple(map(bool, flags))
        self.shapes = tuple(
            (out, fan_in + has_bias)
            for (fan_in, out), has_bias in zip(itertools.pairwise(self.sizes), self.biases, strict=True)
        )
        ends = [0, *itertools.accumulate(rows * columns for rows, columns in self.shapes)]
        self.slices = tuple(itertools.starmap(slice, itertools.pairwise(ends)))
        self.size: int = ends[-1]

    def __repr__(self) -> str:
        names = [activation.name for activation in self.activations]
        activation = names[0] if len(set(names)) == 1 else names
        bias = self.biases[0] if len(set(self.biases)) == 1 else list(self.biases)
        return f"Network({list(self.sizes)}, activation={activation!r}, bias={bias})"

    def unpack(self, theta: Array) -> list[Array]:
        """Each layer's matrix, as a view of θ.

        Parameters
        ----------
        theta : ndarray, (..., size)

        Returns
        -------
        list of ndarray, (..., out, bias + in)
            A bias, if the layer has one, is the first column.
        """
        return [
            theta[..., where].reshape(*theta.shape[:-1], *shape)
            for where, shape in zip(self.slices, self.shapes, strict=True)
        ]

    def pack(self, matrices: Sequence[Any]) -> Any:
        """The inverse of `unpack`.

        Parameters
        ----------
        matrices : sequence of ndarray, (..., out, bias + in)
            One for each layer, from the first.

        Returns
        -------
        ndarray, (..., size)
        """
        if isinstance(matrices[0], Series):
            return Series.concatenate([matrix.reshape(-1) for matrix in matrices])
        rows = [m.reshape(*m.shape[:-2], m.shape[-2] * m.shape[-1]) for m in matrices]  # a batch may be empty
        return np.concatenate(rows, axis=-1)

    def unit_indices(self, layer: int, unit: int) -> tuple[Array, Array]:
        """Where θ holds the incoming and the outgoing weights of a unit of hidden layer `layer`."""
        matrices = self.unpack(np.arange(self.size))
        return matrices[layer][unit], matrices[layer + 1][:, self.biases[layer + 1] + unit]

    def resized(self, layer: int, units: int) -> "Network":
        """The same network with `units` units in hidden layer `layer` (0 is the first)."""
        sizes = [units if i == layer + 1 else size for i, size in enumerate(self.sizes)]
        return Network(sizes, self.activations, self.biases)

    def initialize(self, seed: int = 0) -> Array:
        """A random θ: normal weights of variance 1/fan-in.

        Parameters
        ----------
        seed : int

        Returns
        -------
        ndarray, (size,)
        """
        rng = np.random.default_rng(validation.integer(seed, "seed", least=0))
        return self.pack([rng.normal(size=shape) / np.sqrt(shape[1]) for shape in self.shapes])

    def forward(
        self, matrices: Sequence[Array], columns: Array, order: int = 0, domain: Domain = FLOATS
    ) -> tuple[list[Array], list[Array], list[tuple[Array, ...]]]:
        """Each layer's input (with its row of ones) and pre-activation, and each hidden layer's jet.

        Samples run along the last axis: `columns` is (..., inputs, samples).
        """
        inputs, sums, jets = [], [], []
        for layer, matrix in enumerate(matrices):
            if self.biases[layer]:
                columns = _with_ones(columns)
            inputs.append(columns)
            sums.append(product(matrix, columns))
            if layer < len(self.activations):
                jets.append(self.activations[layer].jet(sums[-1], order, domain))
                columns = jets[-1][0]
        return inputs, sums, jets

    def predict(self, theta: Any, inputs: Any) -> Array:
        """The outputs, before any link function.

        Parameters
        ----------
        theta : array_like, (size,)
        inputs : array_like, (samples, inputs)

        Returns
        -------
        ndarray, (samples, outputs)
        """
        theta = validation.vector(theta, self.size, "theta")
        rows = validation.table(inputs, "inputs", finite=False)  # compiled code checks them as it reads them
        if rows.shape[1] != self.sizes[0]:
            raise InputError(f"`inputs` has {rows.shape[1]} columns, but the network takes {self.sizes[0]}.")
        if (outputs := calls.predict(self, theta, rows)) is not None:
            return outputs
        if not np.isfinite(rows).all():
            validation.real_array(inputs, "inputs")  # which names the place
        return self.forward(self.unpack(theta), rows.T)[1][-1].T


def product(left: Any, right: Any) -> Any:
    """left @ right. For one column times one row, broadcasting is several times quicker."""
    is_outer = left.shape[-1] == 1 and type(left) is type(right) is np.ndarray
    return left * right if is_outer else left @ right


def _with_ones(columns: Any) -> Any:
    if isinstance(columns, Series):
        return Series.concatenate([columns.fixed(np.ones((1, columns.shape[1]), int)), columns])
    led = np.empty((*columns.shape[:-2], columns.shape[-2] + 1, columns.shape[-1]), columns.dtype)
    led[..., 0, :], led[..., 1:, :] = 1, columns
    return led


def _per_layer(value: Any, count: int, name: str) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value] * count
    if len(value) != count:
        raise InputError(f"`{name}` lists {len(value)} entries, but this network needs {count}.")
    return list(value)
