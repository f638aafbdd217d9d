"""Lay the passes out for the compiled loops, and call these."""

import ast
import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np

from symplateau import kernels
from symplateau.model.backprop import BLOCK_UNIT, Pass
from symplateau.model.network import Network
from symplateau.simd import lanes, tiles
from symplateau.simd.jit import fingerprint, load_cached
from symplateau.validation import Array

_BLOCK_ELEMENTS = 98_304  # in the widest layer, so that the operands of a product stay in the cache
_PADDING = 8  # samples; rows a power of two apart would compete for the same lines of the cache
_SHARE_WORK = 2_000_000  # multiplications that repay waking a thread
_SHARE_SAMPLES = 1024  # that repay a further copy of the product
_MAX_SHARES = 16

# A layer's place in θ, the first rows of its arrays in a stored block, and those in the work space.
_FIELDS = "start rows columns bias inputs deltas slopes bends r_inputs r_sums"
_LAYER = np.dtype([(name, np.int64) for name in _FIELDS.split()])


class FusedProduct:
    """Multiplies (parameters,) or (parameters, k) by the Hessian, or by the Gauss-Newton matrix (order 1)."""

    def __init__(self, network: Network, states: Iterable[Pass], penalty: Array, order: int) -> None:
        self._penalty = np.array(penalty)
        self._layout, height, self._work_rows = _layout(network)
        parts: list[Array] = []
        for state in states:
            if not parts:
                samples = _block_length(network, len(state.weights))
                self._theta = network.pack(state.matrices)
                self._options = (order, int(state.loss.coupling is not None), samples + _PADDING, samples)
            parts.append(_stored(state, self._layout, height, samples, order))
        # The shares do not depend on the number of threads, so neither does the rounding.
        blocks = sum(map(len, parts))
        work = blocks * samples * (3 * network.size + 10 * sum(network.sizes[1:]))
        shares = min(
            max(1, work // _SHARE_WORK), blocks, max(2, blocks * samples // _SHARE_SAMPLES), _MAX_SHARES
        )
        self._shares = np.array_split(_joined(parts), 1 << (shares.bit_length() - 1))
        self._idle: list[Array] = []

    def __call__(self, columns: Array) -> Array:
        directions = np.array(columns.T, order="C", ndmin=2)
        total = self._penalty * directions
        if len(self._shares) == 1:
            self._add(self._shares[0], directions, total)
        else:
            self._add_in_threads(directions, total)
        return total.T if columns.ndim == 2 else total[0]

    def _add(self, share: Array, directions: Array, total: Array) -> None:
        try:
            work = self._idle.pop()  # atomic, so that threads never share a work space
        except IndexError:
            work = _aligned_zeros(self._work_rows * self._options[2])
        _compiled()(share, self._layout, self._theta, self._options, work, directions, total)
        self._idle.append(work)

    def _add_in_threads(self, directions: Array, total: Array) -> None:
        parts = [total, *(np.zeros_like(total) for _ in self._shares[1:])]
        jobs, lock = zip(self._shares, parts, strict=True), threading.Lock()

        def next_job() -> Any:
            with lock:
                return next(jobs, None)

        def drain() -> None:
            for share, part in iter(next_job, None):
                self._add(share, directions, part)

        _compiled()
        helpers = min(numba.config.NUMBA_NUM_THREADS, len(parts)) - 1
        futures = [_pool(os.getpid()).submit(drain) for _ in range(helpers)]
        drain()
        for future in futures:
            if not future.cancel():
                future.result()
        with np.errstate(all="ignore"):
            for part in parts[1:]:
                total += part


def _layout(network: Network) -> tuple[Array, int, int]:
    """Each layer's record, and the rows of a stored block and of the work space."""
    records, kept, work = [], 0, 1
    for index, (where, (rows, columns)) in enumerate(zip(network.slices, network.shapes, strict=True)):
        stored = [kept, *(kept + columns + k * rows for k in range(3))]
        r_sums = work + (columns if index else 0)
        records.append((where.start, rows, columns, network.biases[index], *stored, work, r_sums))
        kept, work = stored[-1] + rows, r_sums + rows
    # A tile reads up to COLUMNS - 1 rows past an input. In a stored block, three rows or more follow it.
    return np.array(records, dtype=_LAYER), kept, work + tiles.COLUMNS


def _block_length(network: Network, samples: int) -> int:
    """A multiple of the panel that divides the length of a pass, unless that pass is the only one."""
    length = BLOCK_UNIT
    while length > 2 * tiles.PANEL and length * max(network.sizes) > _BLOCK_ELEMENTS:
        length //= 2
    return min(length, -(-samples // tiles.PANEL) * tiles.PANEL)


def _stored(state: Pass, layout: Array, height: int, samples: int, order: int) -> Array:
    """The arrays of a pass as (blocks, rows, samples), with zeros after its last sample."""
    whole, rest = divmod(len(state.weights), samples)
    store = np.zeros((whole + bool(rest), height, samples + _PADDING))
    coupling = None if state.loss.coupling is None else state.loss.coupling * np.sqrt(state.weights)
    fields: dict[str, list[Any]] = {
        "inputs": state.inputs,
        "deltas": [None, *state.deltas[1:]],
        "slopes": [*(jet[1] for jet in state.jets), state.loss.curvature * state.weights],
        "bends": [*(state.bends if order == 2 else [None] * len(state.jets)), coupling],
    }
    for name, arrays in fields.items():
        for first, array in zip(layout[name], arrays, strict=True):
            if array is not None:
                rows = store[:, first : first + len(array)].swapaxes(0, 1)
                rows[:, :whole, :samples] = array[:, : whole * samples].reshape(len(array), whole, samples)
                rows[:, -1, :rest] = array[:, whole * samples :]
    return store


def _joined(parts: list[Array]) -> Array:
    """One row for each block. It empties `parts` as it goes, so as not to hold everything twice."""
    count, size = sum(map(len, parts)), parts[0][0].size
    store = _aligned_zeros(count * size).reshape(count, size)
    while parts:
        part = parts.pop()
        store[count - len(part) : count] = part.reshape(-1, size)
        count -= len(part)
    return store


def _aligned_zeros(count: int) -> Array:
    """Zeros that start on a cache line, so that no vector straddles two."""
    buffer = np.zeros(count + 8)
    return buffer[-buffer.ctypes.data % 64 // 8 :][:count]


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as threads do not survive a fork."""
    return ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS, "symplateau")


@functools.cache
def _compiled() -> Callable[..., None]:
    parts = [
        Path(__file__).with_name("loops.py").read_text(encoding="utf-8"),
        _scalar_source(kernels.r_units),
        _scalar_source(kernels.r_deltas),
        f"# tiles {fingerprint(tiles, lanes)}\n",
    ]
    return load_cached("\n\n".join(parts)).add_products


def _scalar_source(kernel: Callable[..., Any]) -> str:
    """A generated elementwise kernel without its conversions to arrays."""
    function: Any = ast.parse(inspect.getsource(kernel)).body[0]
    function.body = [line for line in function.body[1:] if "np.asarray" not in ast.unparse(line)]
    return f"@inner\n{ast.unparse(function)}\n"
