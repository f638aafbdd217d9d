"""Lemma 7 over blocks of samples, for Numba. One compilation serves every network and loss.

This file is not imported. `FusedProduct` loads a copy in which the elementwise kernels are scalar
functions. An array has one row for each unit and one column for each sample of a block.
"""

from typing import Any

import numpy as np
from numba import njit

from symplateau.kernels import r_deltas, r_units
from symplateau.simd import tiles
from symplateau.simd.tiles import COLUMNS, PANEL

inner = njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)


@inner
def multiply(out: int, rows: int, matrix: Any, x: int, depth: int, keep: int, block: Any) -> None:
    """out = matrix x, added to `out` if `keep`. The matrix is an address and two strides."""
    address, row_stride, column_stride = matrix
    stride, samples = block
    row = 0
    while row < rows:
        height = 6 if rows - row >= 6 else min(rows - row, 2)
        for shift in range(0, 8 * samples, 8 * PANEL):
            target, source = out + row * stride + shift, address + row * row_stride
            tile = (target, source, row_stride, column_stride, x + shift, stride, depth, keep)
            if height == 6:
                tiles.multiply_6(tile)
            elif height == 2:
                tiles.multiply_2(tile)
            else:
                tiles.multiply_1(tile)
        row += height


@inner
def correlate(out: int, out_stride: int, shape: Any, factors: Any, terms: int, block: Any) -> None:
    """out += a xᵀ, and b yᵀ too if `terms` is 2."""
    (rows, columns), (a, x, b, y), (stride, samples) = shape, factors, block
    row = 0
    while row < rows:
        height = 6 if rows - row >= 6 else min(rows - row, 2)
        for column in range(0, columns, COLUMNS):
            target, down, across = out + row * out_stride + 8 * column, row * stride, column * stride
            rest = columns - column
            tile = (
                target,
                out_stride,
                a + down,
                x + across,
                b + down,
                y + across,
                stride,
                samples,
                terms,
                rest,
            )
            if height == 6:
                tiles.correlate_6(tile)
            elif height == 2:
                tiles.correlate_2(tile)
            else:
                tiles.correlate_1(tile)
        row += height


@inner
def forward(layout: Any, theta: int, direction: int, kept: Any, work: Any, block: Any) -> None:
    """Rv of every layer, and Rx of every layer but the first."""
    stride, width = block[0], block[0] // 8
    store, scratch = np.int64(kept.ctypes.data), np.int64(work.ctypes.data)
    for index in range(len(layout)):
        layer = layout[index]
        sums, row_stride = scratch + layer.r_sums * stride, 8 * layer.columns
        change = (direction + 8 * layer.start, row_stride, 8)
        multiply(sums, layer.rows, change, store + layer.inputs * stride, layer.columns, np.int64(0), block)
        if index:
            below, units = layout[index - 1], layer.r_inputs + layer.bias
            slope, r_sum, r_unit = (
                kept[below.slopes * width :],
                work[below.r_sums * width :],
                work[units * width :],
            )
            for i in range(below.rows * width):
                r_unit[i] = r_units(slope[i], r_sum[i])
            weights = (theta + 8 * (layer.start + layer.bias), row_stride, 8)
            multiply(sums, layer.rows, weights, scratch + units * stride, below.rows, np.int64(1), block)


@inner
def through_loss(top: Any, coupled: bool, kept: Any, work: Any, width: int) -> None:
    """Turn the output's Rv into Rδ. Its `slopes` and `bends` hold c and f of the Hessian diag(c) - ffᵀ."""
    change, curvature, coupling = (
        work[top.r_sums * width :],
        kept[top.slopes * width :],
        kept[top.bends * width :],
    )
    overlap = work[:width]
    if coupled:
        for s in range(width):
            overlap[s] = 0.0
        for row in range(top.rows):
            f, r_sum = coupling[row * width :], change[row * width :]
            for s in range(width):
                overlap[s] += f[s] * r_sum[s]
    for i in range(top.rows * width):
        change[i] *= curvature[i]
    if coupled:
        for row in range(top.rows):
            f, r_sum = coupling[row * width :], change[row * width :]
            for s in range(width):
                r_sum[s] -= f[s] * overlap[s]


@inner
def backward(layout: Any, addresses: Any, order: int, kept: Any, work: Any, block: Any) -> None:
    """Add each layer's block to the product. Rδ takes the place of Rv, and Rb that of Rx."""
    theta, direction, product = addresses
    stride, width = block[0], block[0] // 8
    store, scratch = np.int64(kept.ctypes.data), np.int64(work.ctypes.data)
    for index in range(len(layout) - 1, -1, -1):
        layer = layout[index]
        r_delta, delta = scratch + layer.r_sums * stride, store + layer.deltas * stride
        factors = (r_delta, store + layer.inputs * stride, delta, scratch + layer.r_inputs * stride)
        row_stride, shape = 8 * layer.columns, (layer.rows, layer.columns)
        correlate(product + 8 * layer.start, row_stride, shape, factors, order if index else 1, block)
        if index:
            below, units, first = (
                layout[index - 1],
                layer.r_inputs + layer.bias,
                8 * (layer.start + layer.bias),
            )
            for term in range(order):
                matrix = ((direction if term else theta) + first, 8, row_stride)
                source = delta if term else r_delta
                multiply(scratch + units * stride, below.rows, matrix, source, layer.rows, term, block)
            slope, bend = kept[below.slopes * width :], kept[below.bends * width :]
            r_back, r_sum = work[units * width :], work[below.r_sums * width :]
            for i in range(below.rows * width):
                r_sum[i] = r_deltas(slope[i], r_back[i], bend[i], r_sum[i])


@njit(cache=True, nogil=True)
def add_products(
    store: Any, layout: Any, theta: Any, options: Any, work: Any, directions: Any, products: Any
) -> None:
    """Add, to each row of `products`, that of `directions` times the Hessian of the blocks in `store`."""
    order, coupled, width, samples = options
    for index in range(len(store)):
        kept, block = store[index], (8 * width, samples)
        for k in range(len(directions)):
            weights = np.int64(theta.ctypes.data)
            direction, product = np.int64(directions[k].ctypes.data), np.int64(products[k].ctypes.data)
            forward(layout, weights, direction, kept, work, block)
            through_loss(layout[len(layout) - 1], coupled, kept, work, width)
            backward(layout, (weights, direction, product), order, kept, work, block)
