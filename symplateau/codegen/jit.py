"""Load generated source from a file, which Numba needs in order to cache machine code on disk."""

import functools
import hashlib
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType

from symplateau.files import write_whole


def cache_folder() -> Path:
    """$SYMPLATEAU_CACHE, or symplateau/ in the user's cache folder."""
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("SYMPLATEAU_CACHE") or Path(home) / "symplateau")


@functools.cache
def load_cached(source: str) -> ModuleType:
    """The module with this source. Its file is named by its content, so it is never stale."""
    name = f"symplateau_{hashlib.sha256(source.encode()).hexdigest()[:24]}"
    path = cache_folder() / f"{name}.py"
    if not path.exists() or path.read_bytes() != source.encode():
        write_whole(path, source)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # Numba's cache imports it by name
    spec.loader.exec_module(module)
    return module
