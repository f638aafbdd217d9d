"""Vectors of float64 that record LLVM instructions, for use inside a Numba intrinsic.

Ordinary Python that computes with `Lanes` runs once, at compile time, and leaves SIMD code behind.
That does not depend on an auto-vectorizer, and needs none of the fast-math flags that lose NaN.
"""

import functools
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

REAL, WHOLE = ir.DoubleType(), ir.IntType(64)
builder: ContextVar[Any] = ContextVar("builder")


@functools.cache
def register_width() -> int:
    """The numbers that one of this processor's registers holds."""
    features = binding.get_host_cpu_features()
    return 8 if features.get("avx512f") else 4 if features.get("avx") else 2


def _operation(real: str | None, whole: str | None, reflected: bool = False) -> Any:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        pair = (self.value, self.like(other).value)[:: -1 if reflected else 1]
        if self.kind == REAL:  # "contract" allows fused multiply-adds and nothing else
            return Lanes(getattr(builder.get(), str(real))(*pair, flags=("contract",)))
        return Lanes(getattr(builder.get(), str(whole))(*pair))

    return apply


def _comparison(sign: str) -> Any:
    def apply(self: "Lanes", other: Any) -> "Lanes":
        real = "fcmp_unordered" if sign == "!=" else "fcmp_ordered"
        compare = getattr(builder.get(), real if self.kind == REAL else "icmp_signed")
        return Lanes(compare(sign, self.value, self.like(other).value))

    return apply


class Lanes:
    """A scalar or a vector of floats, integers or truth values."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.width: int = getattr(value.type, "count", 0)  # 0 for a scalar
        self.kind = value.type.element if self.width else value.type

    __add__ = __radd__ = _operation("fadd", "add")
    __mul__ = __rmul__ = _operation("fmul", "mul")
    __sub__, __rsub__ = _operation("fsub", "sub"), _operation("fsub", "sub", True)
    __truediv__, __rtruediv__ = _operation("fdiv", None), _operation("fdiv", None, True)
    __floordiv__, __mod__ = _operation(None, "sdiv"), _operation(None, "srem")
    __and__, __or__, __xor__ = _operation(None, "and_"), _operation(None, "or_"), _operation(None, "xor")
    __lshift__, __rshift__ = _operation(None, "shl"), _operation(None, "ashr")
    __lt__, __le__, __gt__, __ge__, __eq__, __ne__ = map(_comparison, ("<", "<=", ">", ">=", "==", "!="))

    def __neg__(self) -> "Lanes":
        return Lanes(builder.get().fneg(self.value))

    def __invert__(self) -> "Lanes":
        return self ^ 1

    def __abs__(self) -> "Lanes":
        return self.call("fabs")

    def __pow__(self, exponent: int) -> "Lanes":
        if exponent == 1:
            return self
        half = self ** (exponent // 2)
        return half * half * self if exponent % 2 else half * half

    def like(self, other: Any) -> "Lanes":
        """A number or a scalar, spread to this shape."""
        if not isinstance(other, Lanes):
            scalar = ir.Constant(self.kind, float(other) if self.kind == REAL else other)
            return Lanes(ir.Constant(self.value.type, [scalar] * self.width) if self.width else scalar)
        return other.spread(self.width) if self.width and not other.width else other

    def spread(self, width: int) -> "Lanes":
        """This scalar in each of `width` lanes."""
        empty = ir.Constant(ir.VectorType(self.kind, width), ir.Undefined)
        return Lanes(builder.get().insert_element(empty, self.value, WHOLE(0)))._picked([0] * width)

    def parts(self, width: int) -> list["Lanes"]:
        """This vector, cut into shorter ones."""
        return [self._picked(list(range(i, i + width))) for i in range(0, self.width, width)]

    def _picked(self, lanes: list[int]) -> "Lanes":
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
        return Lanes(builder.get().shuffle_vector(self.value, self.value, mask))

    def total(self) -> "Lanes":
        """The sum of the lanes, in a fixed order."""
        if self.width == 1:
            return Lanes(builder.get().extract_element(self.value, WHOLE(0)))
        low, high = self.parts(self.width // 2)
        return (low + high).total()

    def any(self) -> "Lanes":
        return Lanes(builder.get().bitcast(self.value, ir.IntType(self.width))) != 0

    def view(self, kind: Any) -> "Lanes":
        """The same bits as REAL or WHOLE."""
        return Lanes(builder.get().bitcast(self.value, ir.VectorType(kind, self.width)))

    def call(self, name: str, *others: Any) -> "Lanes":
        """One of LLVM's own functions, such as sqrt or fma."""
        arguments = [self.value, *(self.like(other).value for other in others)]
        return Lanes(call(f"llvm.{name}.v{self.width}f64", arguments))


def call(name: str, arguments: list[Any]) -> Any:
    """Call an external function whose result has the type of its arguments."""
    signature = ir.FunctionType(arguments[0].type, [argument.type for argument in arguments])
    return builder.get().call(
        cgutils.get_or_insert_function(builder.get().module, signature, name), arguments
    )


def whole(number: Any) -> Lanes:
    return number if isinstance(number, Lanes) else Lanes(WHOLE(number))


def where(condition: Lanes, then: Any, otherwise: Any) -> Lanes:
    given = [value for value in (then, otherwise) if isinstance(value, Lanes)]
    model = given[0] if given else Lanes(REAL(0.0)).spread(condition.width)
    return Lanes(builder.get().select(condition.value, model.like(then).value, model.like(otherwise).value))


def least(first: Lanes, second: Any) -> Lanes:
    """The smaller one; NaN if `first` is."""
    return where(first > second, second, first)


def greatest(first: Lanes, second: Any) -> Lanes:
    """The larger one; NaN if `first` is."""
    return where(first < second, second, first)


def repeat(count: Any, unroll: int = 0) -> Iterator[Any]:
    """range(count) as a loop in the compiled code, or written out if it is at most `unroll`."""
    if isinstance(count, int) and count <= unroll:
        yield from range(count)
        return
    with cgutils.for_range(builder.get(), whole(count).value) as loop:
        yield Lanes(loop.index)
        latch = builder.get().block
    latch.terminator.set_metadata("llvm.loop", _leave_alone(builder.get().module))


def _leave_alone(module: Any) -> Any:
    """A note that a loop is not to be unrolled or vectorized, which can take LLVM minutes."""
    hints = [["llvm.loop.unroll.disable"], ["llvm.loop.vectorize.enable", ir.IntType(1)(0)]]
    hints = [module.add_metadata(hint) for hint in hints]
    note = ir.MDValue(module, [], name=str(len(module.metadata)))
    note.operands = (note, *hints)  # LLVM asks that it begin with itself
    return note


def when(condition: Lanes, likely: bool | None = False) -> Any:
    """A context whose code runs only if the scalar condition holds, which by default is rare."""
    return builder.get().if_then(condition.value, likely=likely)


def totals(vectors: list[Lanes]) -> list[Lanes]:
    """The sum of each vector's lanes. A power of two of them share their shuffles."""
    llvm, width, values = builder.get(), vectors[0].width, [vector.value for vector in vectors]
    halves = [ir.Constant(ir.VectorType(ir.IntType(32), width), list(range(i, 2 * width, 2))) for i in (0, 1)]
    for _ in range(width.bit_length() - 1):
        pairs = zip(values[::2], values[1::2] or values, strict=True)
        values = [llvm.fadd(*(llvm.shuffle_vector(a, b, half) for half in halves)) for a, b in pairs]
    return [Lanes(llvm.extract_element(values[0], WHOLE(j))) for j in range(len(vectors))]


class Memory:
    """Numbers from an address on, read and written `width` at a time (0 for scalars)."""

    def __init__(self, pointer: Any, kind: Any = REAL, width: int = 0) -> None:
        self.pointer, self.kind, self.width = pointer, kind, width

    @staticmethod
    def on_stack(count: int, width: int = 0, kind: Any = REAL) -> "Memory":
        item = ir.VectorType(kind, width) if width else kind
        with builder.get().goto_entry_block():  # Numba's own helper would also zero it, entry by entry
            pointer = builder.get().alloca(ir.ArrayType(item, count))
        pointer.align = 64
        return Memory(builder.get().bitcast(pointer, kind.as_pointer()), kind, width)

    @staticmethod
    def at_address(address: Lanes, width: int = 0) -> "Memory":
        return Memory(builder.get().inttoptr(address.value, REAL.as_pointer()), REAL, width)

    def at(self, offset: Any, width: int = 0) -> "Memory":
        """The memory `offset` numbers further on."""
        return Memory(builder.get().gep(self.pointer, [whole(offset).value], inbounds=True), self.kind, width)

    def _address(self, index: Any) -> Any:
        pointer = self.at(index * (self.width or 1)).pointer
        item = ir.VectorType(self.kind, self.width) if self.width else self.kind
        return builder.get().bitcast(pointer, item.as_pointer())

    def __getitem__(self, index: Any) -> Lanes:
        return Lanes(builder.get().load(self._address(index), align=8))

    def __setitem__(self, index: Any, value: Any) -> None:
        value = value if isinstance(value, Lanes) else Lanes(self.kind(value))
        value = value.spread(self.width) if self.width and not value.width else value
        builder.get().store(value.value, self._address(index), align=8)


class Tensor:
    """A NumPy array that the compiled function was given."""

    def __init__(self, array: Any, kind: Any) -> None:
        self.memory = Memory(array.data, kind)
        self.shape = [Lanes(size) for size in cgutils.unpack_tuple(builder.get(), array.shape)]
        self.strides = [Lanes(size) >> 3 for size in cgutils.unpack_tuple(builder.get(), array.strides)]

    def at(self, *index: Any, width: int = 0) -> Memory:
        """The memory from an element on; missing indices are 0."""
        return self.memory.at(sum(stride * i for stride, i in zip(self.strides, index, strict=False)), width)


def traced(function: Callable[..., None]) -> Any:
    """A Numba intrinsic that takes a tuple of arrays and numbers, and hands `function` their stand-ins."""

    def generate(context: Any, llvm: Any, signature: Any, values: Any) -> Any:
        def stand_in(kind: Any, value: Any) -> Tensor | Lanes:
            if not isinstance(kind, types.Array):
                return Lanes(value)
            return Tensor(context.make_array(kind)(context, llvm, value), context.get_value_type(kind.dtype))

        llvm.function.attributes.alignstack = 64  # or spilled registers straddle cache lines
        token = builder.set(llvm)
        try:
            function(*map(stand_in, signature.args[0], cgutils.unpack_tuple(llvm, values[0])))
        finally:
            builder.reset(token)
        return context.get_dummy_value()

    return intrinsic(lambda context, arguments: (types.void(arguments), generate))
