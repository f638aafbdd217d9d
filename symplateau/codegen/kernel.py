"""Turn expressions into the source of a Python module, and load it."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.printing.codeprinter import PrintMethodNotImplementedError

from symplateau.codegen.printers import PRINTERS
from symplateau.codegen.stable import safe, stabilize
from symplateau.codegen.tensors import IDENTITY, Blocks, rank
from symplateau.errors import InputError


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


def module_source(doc: str, kernels: Sequence[Kernel], target: str = "numpy") -> str:
    """A standalone module that defines the kernels."""
    printer = PRINTERS[target]()
    functions = ["\n".join(_function_lines(kernel, printer)) for kernel in kernels]
    needed = sorted(f"import {name}" for name in printer.module_imports if name not in ("numpy", "mpmath"))
    imports = "\n".join([*printer.imports, *(line for line in needed if line[7:] in "".join(functions))])
    header = f'"""{doc}"""\n\nfrom typing import Any\n\n{imports}'
    return "\n\n\n".join([header, *functions]) + "\n"


def load(source: str, name: str = "generated") -> ModuleType:
    """Run generated source as a module in memory."""
    module = ModuleType(name)
    exec(compile(source, f"<symplateau {name}>", "exec"), module.__dict__)
    return module


def compile_kernel(kernel: Kernel, target: str = "numpy") -> Callable[..., Any]:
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


def _function_lines(kernel: Kernel, printer: Any) -> Iterator[str]:
    several = isinstance(kernel.outputs, list | tuple)
    outputs = list(kernel.outputs) if several else [kernel.outputs]
    groups = [list(o.entries) if isinstance(o, Blocks) else [sp.S(o)] for o in outputs]
    shared, flat = sp.cse([safe(e) for group in groups for e in group], sp.numbered_symbols("t", real=True))
    steps = [*((name, safe(value)) for name, value in kernel.steps), *shared]
    operations = sum(sp.count_ops(e) for e in [*(value for _, value in steps), *flat])

    try:
        body = _body(kernel, printer, steps, outputs, iter(flat), several)
    except PrintMethodNotImplementedError as error:
        cause = str(error).splitlines()[0].rpartition(": ")[2]
        raise InputError(f"Cannot generate code for {cause}. Rewrite it in elementary functions.") from None
    doc = textwrap.fill(kernel.doc, 100, subsequent_indent="    ")
    yield f"def {kernel.name}({', '.join(f'{a}: Any' for a in kernel.arguments)}) -> Any:"
    yield f'    """{doc}\n\n    Operations: {operations}.\n    """'
    yield from (f"    {line}" for line in body)


def _body(
    kernel: Kernel, printer: Any, steps: list[Any], outputs: list[Any], flat: Iterator[sp.Expr], several: bool
) -> list[str]:
    printer.ranks = {}
    sources = {argument: {argument} for argument in kernel.arguments}
    lines, results = [], []
    for name, value in steps:
        lines.append(f"{name} = {printer.doprint(value)}")
        printer.ranks[name] = rank(value, printer.ranks)
        sources[name] = _sources(value, sources)
    for output in outputs:
        if isinstance(output, Blocks):
            lines += _block_lines(output, flat, printer)
            results.append("matrix")
            continue
        value = next(flat)
        code = printer.doprint(value)
        if len(_sources(value, sources)) < len(kernel.arguments):
            axes = rank(value, printer.ranks)
            code += f" + np.zeros({'(*batch' + ', p' * axes + ')' if axes else 'batch'})"
        results.append(code)
    if several:
        lines += ["return (", *(f"    {code}," for code in results), ")"]
    else:
        lines.append(f"return {results[0]}")
    return _preamble(kernel.arguments, printer.dtype, "\n".join(lines)) + lines


def _sources(value: sp.Expr, sources: dict[sp.Symbol, set[sp.Symbol]]) -> set[sp.Symbol]:
    """The arguments that a value depends on."""
    return set().union(*(sources[s] for s in value.free_symbols - {IDENTITY}))


def _preamble(arguments: Sequence[sp.Symbol], dtype: str, body: str) -> list[str]:
    """Convert the arguments, and define the shapes that the body refers to."""
    lines = [f"{a} = np.asarray({a}, dtype={dtype})" for a in arguments]
    tensors = [a for a in arguments if rank(a)]
    if "batch" in body:
        shapes = (f"{a}.shape[:-{rank(a)}]" if rank(a) else f"{a}.shape" for a in arguments)
        lines.append(f"batch = np.broadcast_shapes({', '.join(shapes)})")
    if "*batch" in body or IDENTITY.name in body:
        lines.append(f"p = {tensors[0]}.shape[-1]")
    if IDENTITY.name in body:
        lines.append(f"{IDENTITY} = np.eye(p)")
    return lines


def _block_lines(blocks: Blocks, entries: Iterator[sp.Expr], printer: Any) -> Iterator[str]:
    rows, height = _indices(blocks.ranks)
    columns, width = _indices(blocks.column_ranks)
    yield f"matrix = np.zeros((*batch, {height}, {width}))"
    for row in rows:
        for column in columns:
            if (entry := next(entries)) != 0:
                yield f"matrix[..., {row}, {column}] = {printer.doprint(entry)}"


def _indices(ranks: Sequence[int]) -> tuple[list[str], sp.Expr]:
    """The index of each block along an axis, in terms of the dimension p, and the axis's length."""
    p, start, indices = sp.Symbol("p"), sp.S.Zero, []
    for is_vector in ranks:
        indices.append(f"{start}:{start + p}" if is_vector else f"{start}")
        start += p if is_vector else 1
    return indices, start
