"""Matrix products on tiles that fit in the processor's vector registers.

BLAS copies its operands into panels on every call, which costs as much as the product itself at the
sizes of a layer. Here the operands are stored as panels once. Numba has no vector types, so the tiles
are written with `Lanes`. All arguments are integers: addresses, and strides in bytes.
"""

import functools
from typing import Any

from symplateau.simd.lanes import Lanes, Memory, register_width, repeat, totals, traced, when, where

LANES, _VECTORS = (8, 4) if register_width() == 8 else (4, 2)
PANEL = LANES * _VECTORS  # the samples in a tile of `_multiply`
COLUMNS = _VECTORS  # the columns in a tile of `_correlate`


def _accumulators(rows: int) -> list[Memory]:
    sums = [Memory.on_stack(_VECTORS, LANES) for _ in range(rows)]
    for row in sums:
        for j in range(_VECTORS):
            row[j] = 0.0
    return sums


def _accumulate(row: Memory, factor: Lanes, vectors: list[Lanes]) -> None:
    for j, vector in enumerate(vectors):
        row[j] += vector * factor


def _multiply(rows: int, *arguments: Any) -> None:
    """out[r, :PANEL] = Σ_k matrix[r, k] x[k, :PANEL], added to `out` if `keep`."""
    out, matrix, row_stride, column_stride, x, stride, depth, keep = arguments
    sums, targets = _accumulators(rows), [Memory.at_address(out + r * stride, LANES) for r in range(rows)]

    def copy(sources: list[Memory], destinations: list[Memory]) -> None:
        for source, destination in zip(sources, destinations, strict=True):
            for j in range(_VECTORS):
                destination[j] = source[j]

    with when(keep != 0, likely=None):
        copy(targets, sums)
    for k in repeat(depth):
        panel = Memory.at_address(x + k * stride, LANES)
        vectors = [panel[j] for j in range(_VECTORS)]
        for r, row in enumerate(sums):
            _accumulate(row, Memory.at_address(matrix + k * column_stride + r * row_stride)[0], vectors)
    copy(sums, targets)


def _correlate(rows: int, *arguments: Any) -> None:
    """out[r, :COLUMNS] += Σ_s a[r, s] x[:COLUMNS, s], and likewise of b and y if `terms` is 2.

    Only the first `columns` of the sums are added; rows of x and y past those are read and ignored.
    """
    out, out_stride, a, x, b, y, stride, samples, terms, columns = arguments
    sums = _accumulators(rows)
    for term in repeat(terms):
        left, right = where(term != 0, b, a), where(term != 0, y, x)
        for s in repeat(samples // LANES):
            vectors = [Memory.at_address(right + j * stride, LANES)[s] for j in range(COLUMNS)]
            for r, row in enumerate(sums):
                _accumulate(row, Memory.at_address(left + r * stride, LANES)[s], vectors)
    results = [totals([row[j] for j in range(COLUMNS)]) for row in sums]
    for j in range(COLUMNS):
        with when(columns > j, likely=True):
            for r, row_totals in enumerate(results):
                Memory.at_address(out + r * out_stride)[j] += row_totals[j]


multiply_6, multiply_2, multiply_1 = (traced(functools.partial(_multiply, rows)) for rows in (6, 2, 1))
correlate_6, correlate_2, correlate_1 = (traced(functools.partial(_correlate, rows)) for rows in (6, 2, 1))
