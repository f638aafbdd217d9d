"""Any target's source as functions of NumPy arrays, so that one check serves them all."""

import contextlib
import ctypes
import functools
import re
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from kernel_checks import definitions

from symplateau.codegen.kernel import backend_for, load, module_source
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


# A plus or minus of the arithmetic. The other alternatives pass over those of text, shapes and indices.
SIGN = re.compile(
    r'""".*?"""|(?://|for |return out|out = |p = |batch = )[^\n]*|\[[^][\n]*\]|\de[+-]|, -[12]\)|->|\+='
    r"|reshape\(-1|\+ \w+\.zeros|\([\w *+]*\) % \(p \+ 1\)|(?P<sign>[+-])",
    re.DOTALL,
)


@functools.cache
def source_of(names, target, inputs):
    """The top of the file, and the kernels."""
    backend = C(inputs) if target == "c" else backend_for(target)
    source = module_source("", [definitions()[name] for name in names], backend)
    opening = backend.opening("") + "\n"
    return opening, source[len(opening) :]


class Printed:
    """Kernels for one target, as functions of NumPy arrays.

    With `flippable`, each sign of the printed text is multiplied by an entry of `signs`, so that one build
    holds every mutant. Without `compiled`, Python runs Numba's kernels, and only their helpers compile.
    """

    def __init__(self, names, target, inputs=2, flippable=False, compiled=False):
        require(target)
        opening, text = source_of(names, target, inputs if target == "c" else None)
        self.target, self.owners = target, []
        if flippable:
            text = SIGN.sub(self._switch, text)
        count = len(self.owners) + 1
        if target == "c":
            self.module = built(f"{opening}double signs[{count}];{text}")
            self.signs = (ctypes.c_double * count).in_dll(self.module, "signs")
            self.signs[:] = [1] * count
        else:
            self.module, self.signs = ModuleType("printed"), [1] * count
            if not compiled:
                opening, text = (
                    opening.replace("@_inner", "@_compiled"),
                    re.sub("@_compiled|@_inlined", "", text),
                )
            vars(self.module).update(vars(loaded(opening)), signs=self.signs)
            exec(text, vars(self.module))

    def _switch(self, match):
        if not match["sign"]:
            return match[0]
        self.owners.append(re.findall(r"\n(?:def|void|double) _?(\w+)\(", match.string[: match.start()])[-1])
        return f"{match[0]}signs[{len(self.owners) - 1}]*"

    def __call__(self, name, *values):
        """All the results in one flat array."""
        function = getattr(self.module, name)
        if self.target == "c":
            return call_c(function, definitions()[name], values)
        return flat(in_float64(self.target, function, values))

    def unnoticed(self, check):
        """The kernels with a sign whose flip `check(name)` lets pass."""
        missed = []
        for index, name in enumerate(self.owners):
            self.signs[index] = -1
            with np.errstate(all="ignore"), contextlib.suppress(AssertionError):
                check(name)
                missed.append(name)
            self.signs[index] = 1
        return missed


loaded = functools.cache(load)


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
