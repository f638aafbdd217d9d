"""Compile traced Python for this processor, keep the machine code on disk, and call it.

A file in the cache is a checksum and an object file. Its name is a digest of all that the code depends on.
"""

import contextlib
import ctypes
import functools
import hashlib
import os
import pkgutil
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from symplateau.errors import InputError, require
from symplateau.files import write_whole
from symplateau.validation import Array

# A signature names each argument's kind: "real", "whole", or either with the number of an array's axes.
Signature = Mapping[str, str]

_PACKAGE = Path(__file__).parent.parent
_TRACED_SOURCES = (
    "simd/*.py",
    "model/fused/*.py",
    "dynamics/layouts.py",
    "codegen/**/*.py",
    "symbolic/*.py",
    "model/pairs/closed.py",
)
_SCALARS = {"real": ctypes.c_double, "whole": ctypes.c_int64}
_LISTED = {"real": "d", "whole": "q"}  # in the codes of `struct`; an array is listed by its address, as Q
_CACHE_LINE = 64  # bytes

_compiling, _this_thread = threading.Lock(), threading.local()


class UncompilableError(InputError):
    """An expression holds a function that compiled code lacks."""


def llvm() -> Any:
    """llvmlite's binding, which the extra `fast` installs."""
    binding = require("llvmlite.binding", "fast")
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding


@functools.cache
def processor() -> tuple[str, str]:
    """The name and the features of this processor."""
    try:
        return llvm().get_host_cpu_name(), llvm().get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list the features on every system
        return llvm().get_host_cpu_name(), ""


def register_width() -> int:
    """The numbers that one of its registers holds."""
    features = processor()[1]  # every extension whose name begins with avx implies AVX
    return 8 if "+avx512f" in features else 4 if "+avx" in features else 2


def cache_folder() -> Path:
    """$SYMPLATEAU_CACHE, or symplateau/ in the user's cache folder."""
    return Path(os.environ.get("SYMPLATEAU_CACHE") or platformdirs.user_cache_dir("symplateau", False))


def aligned(count: int) -> Array:
    """Room for numbers from the start of a cache line, so that no vector straddles two."""
    buffer = np.empty(count + _CACHE_LINE // 8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE // 8 :][:count]


def compiled(description: str, signature: Signature, body: Callable[[Any], None]) -> Callable[..., None]:
    """The machine code that `body` traces, as a function that releases the interpreter's lock.

    `body` gets stand-ins for the arguments as attributes, and runs only if the code is not on disk, so
    `description` must tell it from every other. The function checks nothing: arrays must be float64 or
    int64, with the axes of the signature and the lengths that the body assumes. Its attributes are for
    `threads.run_all`.
    """
    binding = llvm()
    inputs = (description, dict(signature), processor(), binding.get_process_triple(), _fingerprint())
    name = hashlib.sha256(repr((*inputs, binding.llvm_version_info)).encode()).hexdigest()[:32]
    with _compiling:
        target = binding.Target.from_triple(binding.get_process_triple())
        machine = target.create_target_machine(*processor(), opt=2, jit=True)
        code = _cached(name, lambda: _machine_code(signature, body, machine))
        engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
        engine.add_object_file(binding.ObjectFileRef.from_data(code))
        engine.finalize_object()
        room = ctypes.CFUNCTYPE(ctypes.c_int64)(engine.get_function_address("room"))()
        kinds: list[Any] = [_SCALARS.get(kind, ctypes.py_object) for kind in signature.values()]
        kinds += [ctypes.py_object] * bool(room)
        run: Any = ctypes.CFUNCTYPE(None, *kinds)(engine.get_function_address("run"))
        listed = engine.get_function_address("run_listed")
    function: Any = (lambda *arguments: run(*arguments, _workspace(room))) if room else run
    function.engine = engine  # which owns the code
    function.room, function.listed = room, listed
    function.listing = "".join(_LISTED.get(kind, "Q") for kind in signature.values())
    return function


def compiled_from(path: str, signature: Signature, *arguments: Any) -> Callable[..., None]:
    """`compiled`, for the body `path(given, *arguments)`. Its module is loaded only if it must be traced."""
    return compiled(
        f"{path} {arguments}", signature, lambda given: pkgutil.resolve_name(path)(given, *arguments)
    )


def _workspace(count: int) -> Array:
    if len(getattr(_this_thread, "workspace", ())) < count:
        _this_thread.workspace = aligned(count)
    return _this_thread.workspace


def _cached(name: str, build: Callable[[], bytes]) -> bytes:
    """A missing, damaged or unwritable file only costs a compilation."""

    def checksum(code: bytes) -> bytes:
        return hashlib.sha256(name.encode() + code).digest()

    with contextlib.suppress(OSError):
        stored, length = (cache_folder() / f"{name}.bin").read_bytes(), len(checksum(b""))
        if stored[:length] == checksum(stored[length:]):
            return stored[length:]
    code = build()
    with contextlib.suppress(OSError):
        write_whole(cache_folder() / f"{name}.bin", checksum(code) + code)
    return code


@functools.cache
def _fingerprint() -> str:
    """A digest of the source that tracing runs, and of the layout of the arrays that the code reads."""
    files = sorted(path for pattern in _TRACED_SOURCES for path in _PACKAGE.glob(pattern))
    return f"{hashlib.sha256(b''.join(map(Path.read_bytes, files))).hexdigest()} {object.__basicsize__}"


def _machine_code(signature: Signature, body: Callable[[Any], None], machine: Any) -> bytes:
    from symplateau.simd.memory import trace

    binding = llvm()
    module = binding.parse_assembly(trace(signature, body))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    # The loops are already as they should be, and reworking them can take LLVM minutes.
    options.loop_unrolling = options.loop_vectorization = options.loop_interleaving = False
    options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)
