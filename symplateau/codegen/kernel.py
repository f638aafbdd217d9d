"""Turn expressions into the source of a module, and load it."""

import functools
import graphlib
import importlib
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.codeprinter import PrintMethodNotImplementedError

from symplateau.codegen.backend import Backend, Routine
from symplateau.codegen.stable import stabilize
from symplateau.codegen.tensors import Blocks, rank
from symplateau.errors import InputError

# Each number domain loads modules of its own, and compiling one takes longer than a small computation.
_compiled = functools.lru_cache(maxsize=256)(compile)


@dataclass(frozen=True)
class Kernel:
    """A function to generate. Names are printed as they are, so none may come from a user.

    `steps` are named intermediate results, computed in order before the `outputs`. One output is
    returned bare, and a list of them as a tuple. All outputs have the arguments' common batch shape.
    """

    name: str
    doc: str
    arguments: Sequence[sp.Symbol]
    outputs: Any
    steps: Sequence[tuple[sp.Symbol, sp.Expr]] = ()


def needed(steps: Mapping[sp.Symbol, sp.Expr], outputs: Iterable[Any]) -> list[tuple[sp.Symbol, sp.Expr]]:
    """Those of the steps that the outputs use, directly or through later steps."""
    used = set().union(*(output.free_symbols for output in outputs))
    for name, value in reversed(list(steps.items())):
        used |= value.free_symbols if name in used else set()
    return [(name, value) for name, value in steps.items() if name in used]


def backend_for(target: str | Backend) -> Backend:
    """The backend of the module of that name in `targets`."""
    if isinstance(target, Backend):
        return target
    return importlib.import_module(f"symplateau.codegen.targets.{target}").BACKEND()


def module_source(doc: str, kernels: Sequence[Kernel], target: str | Backend = "numpy") -> str:
    """A standalone module that defines the kernels."""
    backend = backend_for(target)
    try:
        return backend.module(doc, [_routine(kernel, backend) for kernel in kernels])
    except PrintMethodNotImplementedError as error:
        function = str(error).splitlines()[0].rpartition(": ")[2]
        raise InputError(
            f"Cannot generate {type(backend).__name__} code for {function}. "
            "Rewrite it in elementary functions."
        ) from None


def load(source: str, name: str = "generated") -> ModuleType:
    """Run generated source as a module in memory."""
    module = ModuleType(name)
    exec(_compiled(source, f"<symplateau {name}>", "exec"), module.__dict__)
    return module


def compile_kernel(kernel: Kernel, target: str | Backend = "numpy") -> Callable[..., Any]:
    """One kernel as a function."""
    return getattr(load(module_source("Generated in memory.", [kernel], target)), kernel.name)


def compile_expressions(
    symbols: Sequence[sp.Symbol], expressions: Sequence[sp.Expr], target: str = "numpy"
) -> Callable[..., tuple[Any, ...]]:
    """A function of one array per symbol that returns one array per expression, all broadcast.

    The symbols may have any names: they are replaced before anything is printed.
    """
    arguments = sp.symbols(f"x:{len(symbols)}", real=True)
    outputs = [stabilize(rename(e, dict(zip(symbols, arguments, strict=True)))) for e in expressions]
    return compile_kernel(Kernel("evaluate", "The expressions.", arguments, outputs), target)


def rename(expression: Any, names: dict[sp.Symbol, sp.Symbol]) -> sp.Expr:
    """A user's expression in our symbols, so that none of the user's text reaches generated code."""
    try:
        expression = sp.sympify(expression, strict=True)
    except sp.SympifyError:
        expression = None
    if not isinstance(expression, sp.Expr):
        raise InputError("Expected a SymPy expression or a number. Strings are never evaluated.")
    if expression.has(sp.Integral, sp.Sum, sp.Product):
        raise InputError(f"{expression} holds an integral, sum or product. Evaluate it first, with doit().")
    unknown = (expression.free_symbols - set(names)) | expression.atoms(AppliedUndef)
    if unknown:
        raise InputError(f"{expression} depends on {sorted(map(str, unknown))}; give these values first.")
    return expression.xreplace(names)


def _routine(kernel: Kernel, backend: Backend) -> Routine:
    returns_tuple = isinstance(kernel.outputs, list | tuple)
    outputs = list(kernel.outputs) if returns_tuple else [kernel.outputs]
    entries = [entry for o in outputs for entry in (o.entries if isinstance(o, Blocks) else [sp.S(o)])]
    named = dict(kernel.steps)
    prepared = [backend.prepare(value) for value in [*named.values(), *entries]]
    shared, reduced = sp.cse(prepared, sp.numbered_symbols("t", real=True, exclude=named))
    values, flat = dict(zip(named, reduced, strict=False)) | dict(shared), reduced[len(named) :]
    on_numbers = not any(map(rank, kernel.arguments))
    inlined: dict[sp.Symbol, sp.Expr] = {}
    for name, value in shared:
        # A constant merges with the others of its product, and a reciprocal would cost a rounding.
        is_constant = value.xreplace(inlined).is_number and backend.folds_constants
        if is_constant or (on_numbers and value.is_Pow and value.base.is_Symbol and value.exp == -1):
            inlined[name] = values.pop(name).xreplace(inlined)
    values = {name: value.xreplace(inlined) for name, value in values.items()}
    flat = [entry.xreplace(inlined) for entry in flat]
    uses = {name: sorted(value.free_symbols & values.keys(), key=str) for name, value in values.items()}
    steps = [(name, values[name]) for name in graphlib.TopologicalSorter(uses).static_order()]
    ranks: dict[sp.Symbol, int] = {}
    for name, value in steps:
        ranks[name] = rank(value, ranks)

    remaining = iter(flat)
    outputs = [
        replace(o, entries=sp.Matrix(*o.entries.shape, [next(remaining) for _ in o.entries]))
        if isinstance(o, Blocks)
        else next(remaining)
        for o in outputs
    ]
    operations = sum(map(sp.count_ops, [*values.values(), *flat]))
    doc = f"{textwrap.fill(kernel.doc, 100, subsequent_indent='    ')}\n\n    Operations: {operations}."
    return Routine(kernel.name, doc, kernel.arguments, steps, outputs, returns_tuple, ranks, operations)
