"""Vectors of float64 that record LLVM instructions, and the loops and branches around them.

Ordinary Python that computes with `Lanes` runs once, at compile time, and leaves SIMD code behind.
That does not depend on an auto-vectorizer, and needs none of the fast-math flags that lose NaN.
"""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from llvmlite import ir

REAL, WHOLE = ir.DoubleType(), ir.IntType(64)
builder: ContextVar[Any] = ContextVar("builder")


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

    @staticmethod
    def constant(number: float, width: int) -> "Lanes":
        return Lanes(REAL(number)).spread(width)

    def like(self, other: Any) -> "Lanes":
        """A number or a scalar, spread to this shape."""
        if not isinstance(other, Lanes):
            other = Lanes(ir.Constant(self.kind, float(other) if self.kind == REAL else other))
        return other.spread(self.width) if self.width and not other.width else other

    def spread(self, width: int) -> "Lanes":
        """This scalar in each of `width` lanes."""
        empty = ir.Constant(ir.VectorType(self.kind, width), ir.Undefined)
        return Lanes(builder.get().insert_element(empty, self.value, WHOLE(0))).picked([0] * width)

    def parts(self, width: int) -> list["Lanes"]:
        """This vector, cut into shorter ones."""
        if width == self.width:
            return [self]
        return [self.picked(range(i, i + width)) for i in range(0, self.width, width)]

    def picked(self, lanes: Sequence[int], other: "Lanes | None" = None) -> "Lanes":
        """A vector of these lanes; those of `other` are numbered after this one's."""
        mask = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), list(lanes))
        return Lanes(builder.get().shuffle_vector(self.value, (other or self).value, mask))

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
        return Lanes(
            builder.get().bitcast(self.value, ir.VectorType(kind, self.width) if self.width else kind)
        )

    def to_real(self) -> "Lanes":
        """A whole scalar as a float."""
        return Lanes(builder.get().sitofp(self.value, REAL))

    def call(self, name: str, *others: Any) -> "Lanes":
        """One of LLVM's own functions, such as sqrt or fma."""
        arguments = [self.value, *(self.like(other).value for other in others)]
        return Lanes(call(f"llvm.{name}.v{self.width}f64", arguments))


def call(name: str, arguments: list[Any], result: Any = None) -> Any:
    """Call an external function, whose result by default has the type of its first argument."""
    module = builder.get().module
    signature = ir.FunctionType(result or arguments[0].type, [argument.type for argument in arguments])
    return builder.get().call(module.globals.get(name) or ir.Function(module, signature, name), arguments)


def call_at(address: Lanes, *arguments: Lanes) -> Lanes:
    """Call a C function from addresses to a 64-bit integer, by its own address."""
    kind = ir.FunctionType(WHOLE, [WHOLE] * len(arguments))
    function = builder.get().inttoptr(address.value, kind.as_pointer())
    return Lanes(builder.get().call(function, [argument.value for argument in arguments]))


def whole(number: Any) -> Lanes:
    return number if isinstance(number, Lanes) else Lanes(WHOLE(number))


def lane_numbers(width: int) -> Lanes:
    """The vector 0, 1, 2, ..."""
    return Lanes(ir.Constant(ir.VectorType(WHOLE, width), list(range(width))))


def where(condition: Lanes, then: Any, otherwise: Any) -> Lanes:
    given = [value for value in (then, otherwise) if isinstance(value, Lanes)]
    model = given[0] if given else Lanes.constant(0.0, condition.width)
    return Lanes(builder.get().select(condition.value, model.like(then).value, model.like(otherwise).value))


def least(first: Lanes, second: Any) -> Lanes:
    """The smaller one; NaN if `first` is."""
    return where(first > second, second, first)


def greatest(first: Lanes, second: Any) -> Lanes:
    """The larger one; NaN if `first` is."""
    return where(first < second, second, first)


def transposed(rows: list[Lanes]) -> list[Lanes]:
    """The columns of a square matrix, by swapping ever larger blocks across its diagonal."""
    rows, size = list(rows), len(rows)
    for block in (1 << level for level in range(size.bit_length() - 1)):
        upper = [size + lane - block if lane & block else lane for lane in range(size)]
        lower = [size + lane if lane & block else lane + block for lane in range(size)]
        for i in (i for i in range(size) if not i & block):
            first, second = rows[i], rows[i + block]
            rows[i], rows[i + block] = first.picked(upper, second), first.picked(lower, second)
    return rows


def repeat(count: Any, unroll: int = 0) -> Iterator[Any]:
    """range(count) as a loop in the compiled code, or written out if it is at most `unroll`."""
    if isinstance(count, int) and count <= unroll:
        yield from range(count)
        return
    with builder.get().goto_entry_block():
        counter = builder.get().alloca(WHOLE)
    builder.get().store(WHOLE(0), counter)
    for _ in repeat_while(lambda: Lanes(builder.get().load(counter)) < count):
        yield (index := Lanes(builder.get().load(counter)))
        builder.get().store((index + 1).value, counter)


def repeat_while(condition: Callable[[], Lanes]) -> Iterator[None]:
    """A `while` loop in the compiled code."""
    llvm = builder.get()
    test, body, after = (llvm.append_basic_block() for _ in range(3))
    llvm.branch(test)
    llvm.position_at_end(test)
    llvm.cbranch(condition().value, body, after)
    llvm.position_at_end(body)
    yield
    llvm.branch(test)
    llvm.position_at_end(after)


def when(condition: Lanes, likely: bool | None = False) -> Any:
    """A context whose code runs only if the scalar condition holds, which by default is rare."""
    return builder.get().if_then(condition.value, likely=likely)
