"""The memory of a traced function: its arguments, its stack and its workspace."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from llvmlite import ir

from symplateau.simd.lanes import REAL, WHOLE, Lanes, builder, call, repeat, whole

_MOST_ON_STACK = 4096  # numbers in a buffer
_STACK = 12_288  # numbers in all such buffers; a thread may have as little as 128 kB
_LINE = 8  # numbers in a cache line
_KINDS = {"real": REAL, "whole": WHOLE}
_BYTES = ir.IntType(8).as_pointer()


class Memory:
    """Numbers from an address on, read and written `width` at a time (0 for scalars)."""

    def __init__(self, pointer: Any, kind: Any = REAL, width: int = 0) -> None:
        self.pointer, self.kind, self.width = pointer, kind, width

    @staticmethod
    def on_stack(count: int, width: int = 0, kind: Any = REAL) -> "Memory":
        """A few variables, which the compiler keeps in registers if their indices are constants."""
        item = ir.VectorType(kind, width) if width else kind
        with builder.get().goto_entry_block():
            pointer = builder.get().alloca(ir.ArrayType(item, count))
        pointer.align = 8 * _LINE
        return Memory(builder.get().bitcast(pointer, kind.as_pointer()), kind, width)

    @staticmethod
    def of(numbers: Sequence[Any]) -> "Memory":
        """A table of constants."""
        module, kind = builder.get().module, ir.ArrayType(REAL, len(numbers))
        table = ir.GlobalVariable(module, kind, module.get_unique_name("table"))
        table.initializer, table.global_constant = kind([float(number) for number in numbers]), True
        return Memory(builder.get().bitcast(table, REAL.as_pointer()))

    @staticmethod
    def allocate(count: int, width: int = 0) -> "Memory":
        """A buffer that lasts for one call: on the stack if it is small, and else in the workspace."""
        space, numbers = _space.get(), -(-count * (width or 1) // _LINE) * _LINE
        if numbers <= min(_MOST_ON_STACK, _STACK - space.on_stack):
            space.on_stack += numbers
            return Memory.on_stack(count, width)
        space.taken += numbers
        return Tensor(space.array, REAL, 0).memory.at(space.taken - numbers, width)

    @staticmethod
    def from_address(address: Lanes) -> "Memory":
        """The integers from an address on."""
        return Memory(builder.get().inttoptr(address.value, WHOLE.as_pointer()), WHOLE)

    def address(self) -> Lanes:
        return Lanes(builder.get().ptrtoint(self.pointer, WHOLE))

    def at(self, offset: Any, width: int = 0) -> "Memory":
        """The memory `offset` numbers further on."""
        if isinstance(offset, int) and offset == 0:
            return Memory(self.pointer, self.kind, width)
        return Memory(builder.get().gep(self.pointer, [whole(offset).value]), self.kind, width)

    def _address(self, index: Any) -> Any:
        if not self.width:
            return self.at(index).pointer
        item = ir.VectorType(self.kind, self.width)
        return builder.get().bitcast(self.at(index * self.width).pointer, item.as_pointer())

    def __getitem__(self, index: Any) -> Lanes:
        return Lanes(builder.get().load(self._address(index), align=8))

    def __setitem__(self, index: Any, value: Any) -> None:
        value = value if isinstance(value, Lanes) else Lanes(self.kind(value))
        value = value.spread(self.width) if self.width and not value.width else value
        builder.get().store(value.value, self._address(index), align=8)

    def fill(self, count: int, value: float) -> None:
        for index in repeat(count, 24):  # as many as the registers could hold
            self[index] = value

    def publish(self, value: Lanes) -> None:
        """Store an integer for other threads. One that reads it also sees all that was stored before."""
        builder.get().store_atomic(value.value, self.pointer, "release", 8)

    def watch(self) -> Lanes:
        """Read an integer that other threads change."""
        return Lanes(builder.get().load_atomic(self.pointer, "acquire", 8))

    def count_down(self) -> Lanes:
        """Subtract 1 from such an integer in one indivisible step, and give what it was."""
        return Lanes(builder.get().atomic_rmw("sub", self.pointer, WHOLE(1), "acq_rel"))

    def prefetch(self) -> None:
        """Ask for this cache line ahead of its use. Any address is harmless."""
        read, keep, data = (ir.IntType(32)(flag) for flag in (0, 3, 1))
        address = builder.get().bitcast(self.pointer, _BYTES)
        call("llvm.prefetch.p0", [address, read, keep, data], ir.VoidType())


class Tensor:
    """A NumPy array that the compiled function was given, read through the fields of NumPy's C interface."""

    def __init__(self, array: Any, kind: Any, axes: int) -> None:
        llvm = builder.get()
        fields = ir.LiteralStructType([kind.as_pointer(), ir.IntType(32), *[WHOLE.as_pointer()] * 2])
        after_header = llvm.gep(array, [WHOLE(object.__basicsize__)])
        record = llvm.load(llvm.bitcast(after_header, fields.as_pointer()))
        data, _, shape, strides = (llvm.extract_value(record, index) for index in range(4))
        self.memory = Memory(data, kind)
        self.shape = [Memory(shape, WHOLE)[axis] for axis in range(axes)]
        self.strides = [Memory(strides, WHOLE)[axis] >> 3 for axis in range(axes)]

    def at(self, *index: Any, width: int = 0) -> Memory:
        """The memory from an element on; missing indices are 0."""
        return self.memory.at(sum(stride * i for stride, i in zip(self.strides, index, strict=False)), width)


@dataclass
class _Space:
    array: Any  # the workspace: the last argument, which is neither passed nor read if none is taken
    taken: int = 0
    on_stack: int = 0


_space: ContextVar[_Space] = ContextVar("space")


def trace(signature: Mapping[str, str], body: Callable[[Any], None]) -> str:
    """A module in LLVM's language: `run` does what `body` does, and `room` gives its workspace's length.

    `run_listed` takes the address of a list of run's arguments, 64 bits each, and that of the workspace.
    """
    module = ir.Module()
    types = [_KINDS.get(kind, _BYTES) for kind in signature.values()]
    run = ir.Function(module, ir.FunctionType(ir.VoidType(), [*types, _BYTES]), "run")
    run.attributes.add("nounwind")
    run.attributes.add("noinline")
    run.attributes.alignstack = 8 * _LINE  # or spilled registers straddle cache lines
    llvm, space = ir.IRBuilder(run.append_basic_block()), _Space(run.args[-1])
    tokens = builder.set(llvm), _space.set(space)
    try:
        llvm.branch(start := run.append_basic_block())
        llvm.position_at_end(start)
        body(
            SimpleNamespace(**dict(zip(signature, map(_stand_in, signature.values(), run.args), strict=True)))
        )
        llvm.ret_void()
    finally:
        builder.reset(tokens[0])
        _space.reset(tokens[1])
    room = ir.Function(module, ir.FunctionType(WHOLE, []), "room")
    room.attributes.add("nounwind")
    ir.IRBuilder(room.append_basic_block()).ret(WHOLE(space.taken))
    _add_listed(run)
    return str(module)


def _add_listed(run: Any) -> None:
    listed = ir.Function(run.module, ir.FunctionType(WHOLE, [WHOLE.as_pointer(), _BYTES]), "run_listed")
    listed.attributes.add("nounwind")
    llvm, (first, workspace) = ir.IRBuilder(listed.append_basic_block()), listed.args
    arguments = [
        llvm.load(llvm.bitcast(llvm.gep(first, [WHOLE(index)]), argument.type.as_pointer()))
        for index, argument in enumerate(run.args[:-1])
    ]
    llvm.call(run, [*arguments, workspace])
    llvm.ret(WHOLE(0))


def _stand_in(kind: str, argument: Any) -> Tensor | Lanes:
    name, _, axes = kind.partition(" ")
    return Tensor(argument, _KINDS[name], int(axes)) if axes else Lanes(argument)
