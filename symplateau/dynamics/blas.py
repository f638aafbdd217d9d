"""Keep SciPy's BLAS to one thread while an implicit solver runs.

The wheels of NumPy and SciPy each bring a BLAS with its own threads, which spin for a while after a call.
A solver alternates between the two, so each would wait for the other's idle threads, at ten times the cost.
"""

import contextlib
import functools
import os
import threading
from collections.abc import Iterator

import scipy.linalg
from threadpoolctl import ThreadpoolController

_SIZES = range(100, 1000)  # a smaller LU takes no threads, and a larger one repays them

_lock = threading.Lock()
_limit = contextlib.ExitStack()
_solvers = 0


@functools.cache
def _scipy_pools() -> ThreadpoolController:
    """The libraries in SciPy's wheel. There are none where it shares NumPy's BLAS."""
    pools, home = ThreadpoolController(), os.path.realpath(scipy.__path__[0])
    return pools.select(filepath=[p["filepath"] for p in pools.info() if p["filepath"].startswith(home)])


@contextlib.contextmanager
def serial_factorizations(size: int) -> Iterator[None]:
    """The limit holds for the whole process, so the last solver to leave lifts it."""
    global _solvers
    if size not in _SIZES:
        yield
        return
    with _lock:
        if not _solvers:
            _limit.enter_context(_scipy_pools().limit(limits=1))
        _solvers += 1
    try:
        yield
    finally:
        with _lock:
            _solvers -= 1
            if not _solvers:
                _limit.close()
