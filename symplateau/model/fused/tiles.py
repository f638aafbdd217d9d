"""Matrix products on tiles that fit in the processor's vector registers.

BLAS copies its operands into panels on every call, which costs as much as the product itself at the
sizes of a layer. Here the operands are stored as panels once. Numba has no vector types, so the tiles
are LLVM code. All arguments are integers: addresses, and strides in bytes.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2]
LANES, _VECTORS = (8, 4) if "+avx512f" in _FEATURES else (4, 2)
PANEL = LANES * _VECTORS  # the samples in a tile of `_multiply`
COLUMNS = _VECTORS  # the columns in a tile of `_correlate`

_DOUBLE, _INDEX = ir.DoubleType(), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, LANES)
_ZERO = ir.Constant(_VECTOR, None)


class _Emitter:
    """Shorthand for LLVM's builder."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def offset(self, address: Any, count: Any, stride: Any) -> Any:
        count, stride = (address.type(n) if isinstance(n, int) else n for n in (count, stride))
        return self.builder.add(address, self.builder.mul(count, stride))

    def load(self, address: Any, kind: Any = _VECTOR) -> Any:
        return self.builder.load(self.builder.inttoptr(address, kind.as_pointer()), align=8)

    def store(self, value: Any, address: Any) -> None:
        self.builder.store(value, self.builder.inttoptr(address, value.type.as_pointer()), align=8)

    def shuffle(self, left: Any, right: Any, lanes: Any) -> Any:
        return self.builder.shuffle_vector(
            left, right, ir.Constant(ir.VectorType(_INDEX, LANES), list(lanes))
        )

    def broadcast(self, address: Any) -> Any:
        first = self.builder.insert_element(_ZERO, self.load(address, _DOUBLE), _INDEX(0))
        return self.shuffle(first, first, [0] * LANES)

    def accumulators(self, rows: int) -> list[list[Any]]:
        return [
            [cgutils.alloca_once_value(self.builder, _ZERO) for _ in range(_VECTORS)] for _ in range(rows)
        ]

    def accumulate(self, totals: list[Any], factor: Any, vectors: list[Any]) -> None:
        for total, vector in zip(totals, vectors, strict=True):
            product = self.builder.fmul(factor, vector, flags=["contract"])
            self.builder.store(
                self.builder.fadd(self.builder.load(total), product, flags=["contract"]), total
            )

    def sums(self, vectors: list[Any]) -> Any:
        """A vector whose lane j is the sum of the lanes of vector j."""
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(vectors[::2], vectors[1::2] or vectors, strict=True)
            vectors = [
                self.builder.fadd(*(self.shuffle(a, b, range(odd, 2 * LANES, 2)) for odd in (0, 1)))
                for a, b in pairs
            ]
        return vectors[0]


def _tile(emit: Callable[..., None], rows: int) -> Any:
    """`emit` as a function of one tuple of integers, which Numba code can call."""

    def typed(typing_context: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emit(_Emitter(builder), rows, *cgutils.unpack_tuple(builder, values[0]))
            return context.get_dummy_value()

        return types.void(types.UniTuple(types.int64, len(arguments))), generate

    return intrinsic(typed)


def _multiply(code: _Emitter, rows: int, *arguments: Any) -> None:
    """out[r, :PANEL] = Σ_k matrix[r, k] x[k, :PANEL], added to `out` if `keep`."""
    out, matrix, row_stride, column_stride, x, stride, depth, keep = arguments
    builder, totals = code.builder, code.accumulators(rows)
    places = [
        (total, code.offset(code.offset(out, r, stride), j, 8 * LANES))
        for r, row in enumerate(totals)
        for j, total in enumerate(row)
    ]
    with builder.if_then(cgutils.is_not_null(builder, keep)):
        for total, address in places:
            builder.store(code.load(address), total)
    with cgutils.for_range(builder, depth) as loop:
        start, column = code.offset(x, loop.index, stride), code.offset(matrix, loop.index, column_stride)
        vectors = [code.load(code.offset(start, j, 8 * LANES)) for j in range(_VECTORS)]
        for r, row in enumerate(totals):
            code.accumulate(row, code.broadcast(code.offset(column, r, row_stride)), vectors)
    for total, address in places:
        code.store(builder.load(total), address)


def _correlate(code: _Emitter, rows: int, *arguments: Any) -> None:
    """out[r, :COLUMNS] += Σ_s a[r, s] x[:COLUMNS, s], and likewise of b and y if `terms` is 2.

    Only the first `columns` of the sums are added; rows of x and y past those are read and ignored.
    """
    out, out_stride, a, x, b, y, stride, samples, terms, columns = arguments
    builder, totals = code.builder, code.accumulators(rows)
    with cgutils.for_range(builder, terms) as term:
        is_second = cgutils.is_not_null(builder, term.index)
        left, right = builder.select(is_second, b, a), builder.select(is_second, y, x)
        with cgutils.for_range(builder, builder.udiv(samples, samples.type(LANES))) as loop:
            left, right = (code.offset(start, loop.index, 8 * LANES) for start in (left, right))
            vectors = [code.load(code.offset(right, j, stride)) for j in range(COLUMNS)]
            for r, row in enumerate(totals):
                code.accumulate(row, code.load(code.offset(left, r, stride)), vectors)
    sums = [code.sums([builder.load(total) for total in row]) for row in totals]
    for j in range(COLUMNS):
        with builder.if_then(builder.icmp_signed(">", columns, columns.type(j)), likely=True):
            for r, row_sums in enumerate(sums):
                address = code.offset(code.offset(out, r, out_stride), j, 8)
                value = builder.extract_element(row_sums, _INDEX(j))
                code.store(builder.fadd(code.load(address, _DOUBLE), value), address)


multiply_6, multiply_2, multiply_1 = (_tile(_multiply, rows) for rows in (6, 2, 1))
correlate_6, correlate_2, correlate_1 = (_tile(_correlate, rows) for rows in (6, 2, 1))
