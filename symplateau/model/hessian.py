"""Hessian products by the kernels of Lemma 7, and the dense Hessian."""

import functools
from collections.abc import Callable, Iterable
from types import ModuleType

import numpy as np

from symplateau import kernels
from symplateau.model.backprop import Pass
from symplateau.model.network import Network
from symplateau.model.shallow import shallow_hessian
from symplateau.series.domains import Domain
from symplateau.validation import Array

_CHUNK_ELEMENTS = 65_536  # in the widest layer, over the directions that are multiplied at once


def _rules(domain: Domain) -> ModuleType:
    """The committed kernels, or the same ones printed for another domain."""
    return kernels if domain.target == "numpy" else domain.load(_rules_source(domain.target))


@functools.cache
def _rules_source(target: str) -> str:
    from symplateau.codegen.kernel import module_source
    from symplateau.symbolic.derivations.r_operator import lemma7_kernels

    return module_source("Lemma 7.", lemma7_kernels(), target)


def hessian_times(network: Network, state: Pass, directions: Array, order: int = 2) -> Array:
    """Hd over one block, for directions (..., parameters). Order 1 gives the Gauss-Newton product."""
    rules, changes = _rules(state.domain), network.unpack(directions)
    weights = [matrix[:, has_bias:] for matrix, has_bias in zip(state.matrices, network.biases, strict=True)]
    r_sums, r_units = [rules.r_input_sums(changes[0], state.inputs[0])], []
    for layer, jet in enumerate(state.jets, start=1):
        r_units.append(rules.r_units(jet[1], r_sums[-1]))
        r_sums.append(rules.r_sums(weights[layer], r_units[-1], changes[layer], state.inputs[layer]))
    r_delta = state.loss.hessian_times(r_sums[-1]) * state.weights
    blocks = []
    for layer in range(len(state.jets), 0, -1):
        bias, x, delta = network.biases[layer], state.inputs[layer], state.deltas[layer]
        slope = state.jets[layer - 1][1]
        if order == 1:
            blocks.append(rules.r_input_block(r_delta, x))
            r_delta = slope * (weights[layer].T @ r_delta)
            continue
        block = rules.r_block(r_delta, x[bias:], delta, r_units[layer - 1])
        blocks.append(np.concatenate([rules.r_input_block(r_delta, x[:1]), block], -1) if bias else block)
        r_back = rules.r_backs(weights[layer], r_delta, changes[layer][..., bias:], delta)
        r_delta = rules.r_deltas(slope, r_back, state.second_terms[layer - 1], r_sums[layer - 1])
    return network.pack([rules.r_input_block(r_delta, state.inputs[0]), *blocks[::-1]])


def _add_products(network: Network, state: Pass, rows: Array, order: int, total: Array) -> None:
    """Add the product with each of `rows` to `total`, a few at a time so as to stay in the cache."""
    count = max(1, _CHUNK_ELEMENTS // (max(network.sizes[1:]) * len(state.weights)))
    for start in range(0, len(rows), count):
        total[start : start + count] += hessian_times(network, state, rows[start : start + count], order)


def multiplier(network: Network, states: Iterable[Pass], order: int) -> Callable[[Array], Array]:
    """The function that multiplies (parameters,) or (parameters, k) by the sum of the passes' Hessians."""
    kept = list(states)

    @np.errstate(all="ignore")
    def multiply(columns: Array) -> Array:
        rows = np.ascontiguousarray(columns.T).reshape(-1, network.size)
        total = np.zeros_like(rows)
        for state in kept:
            _add_products(network, state, rows, order, total)
        return total.T.reshape(columns.shape)

    return multiply


def dense_hessian(network: Network, states: Iterable[Pass]) -> Array:
    """The Hessian of the sum of the passes' losses."""
    total = (
        shallow_hessian(network, states) if len(network.activations) == 1 else _by_products(network, states)
    )
    return (total + total.T) / 2


def _by_products(network: Network, states: Iterable[Pass]) -> Array:
    total = None
    for state in states:
        if total is None:
            identity = np.eye(network.size, dtype=state.outputs.dtype)
            total = np.zeros_like(identity)
        _add_products(network, state, identity, 2, total)
    assert total is not None
    return total
