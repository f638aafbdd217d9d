"""Load generated source from a file, which Numba needs in order to cache machine code on disk."""

import functools
import hashlib
import os
import sys
import tempfile
from pathlib import Path
from types import ModuleType

from symplateau.files import write_whole


def cache_folder() -> Path:
    """$SYMPLATEAU_CACHE, or symplateau/ in the user's cache folder."""
    if chosen := os.environ.get("SYMPLATEAU_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "symplateau"


@functools.cache
def load_cached(source: str) -> ModuleType:
    """The module with this source. Its file is named by its content, so it is never stale."""
    name = f"symplateau_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    try:
        path = _stored(cache_folder() / f"{name}.py", source)
    except (OSError, RuntimeError):  # a read-only folder, or no home: cache for this process only
        path = _stored(Path(_scratch().name) / f"{name}.py", source)
    module = sys.modules[name] = ModuleType(name)  # Numba's cache imports it by name
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), module.__dict__)
    return module


def _stored(path: Path, source: str) -> Path:
    if not path.exists() or path.read_bytes() != source.encode():
        write_whole(path, source)
    machine_code = path.parent / "__pycache__"
    machine_code.mkdir(exist_ok=True)
    tempfile.TemporaryFile(dir=machine_code).close()  # Numba raises if it has nowhere to write
    return path


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="symplateau-")


def fingerprint(*modules: ModuleType) -> str:
    """A digest of the modules that generated source calls, whose changes Numba's cache would miss."""
    return hashlib.sha256(b"".join(Path(str(m.__file__)).read_bytes() for m in modules)).hexdigest()[:24]
