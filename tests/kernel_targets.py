"""Any target's source as functions of NumPy arrays, so that one check serves them all."""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from symplateau.codegen.kernel import load, module_source
from symplateau.codegen.targets.c import C
from symplateau.codegen.tensors import Moment, rank

TARGETS = ("numpy", "numba", "jax", "torch", "c")


def require(target):
    if target != "c":
        return pytest.importorskip(target)
    return shutil.which("cc") or pytest.skip("no C compiler")


def built(source):
    """C source as a library. A warning fails the test."""
    with tempfile.TemporaryDirectory() as folder:
        file, library = Path(folder, "kernels.c"), Path(folder, "kernels.so")
        file.write_text(source, "utf-8")
        flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
        subprocess.run([require("c"), *flags, file, "-o", library, "-lm"], check=True)
        return ctypes.CDLL(str(library))


def printed(kernels, target, inputs=2):
    """Each kernel by its name, as a function that returns all its results in one flat array."""
    require(target)
    source = module_source("A test.", kernels, C(inputs) if target == "c" else target)
    module = built(source) if target == "c" else load(source)

    def wrapped(kernel):
        function = getattr(module, kernel.name)
        if target == "c":
            return lambda *values: call_c(function, kernel, values)
        return lambda *values: flat(in_float64(target, function, values))

    return {kernel.name: wrapped(kernel) for kernel in kernels}


def in_float64(target, function, values):
    if target != "jax":
        return function(*values)
    with require("jax").enable_x64(True):
        return function(*values)


def flat(results):
    return np.concatenate(
        [np.ravel(np.asarray(r)) for r in (results if isinstance(results, tuple) else [results])]
    )


def call_c(function, kernel, values):
    arrays = [np.array(value, float) for value in values]
    arguments = [
        array.ctypes.data_as(ctypes.c_void_p) if rank(symbol) else ctypes.c_double(array.item())
        for symbol, array in zip(kernel.arguments, arrays, strict=True)
    ]
    if isinstance(kernel.outputs, Moment):
        arguments.insert(0, len(values[0]))
    out = np.full(100, -np.pi)
    function.restype = ctypes.c_double
    returned = function(*arguments, out.ctypes.data_as(ctypes.c_void_p))
    return out[out != -np.pi] if out[0] != -np.pi else np.array([returned])
