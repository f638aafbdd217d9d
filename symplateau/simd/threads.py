"""Run the shares of one compiled job side by side.

Waking a thread takes as long as a small network's whole gradient. So a helper that has been woken looks for
more work in compiled code for a moment, and only then goes back to sleep in the pool.
"""

import ctypes
import functools
import os
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from typing import Any

import numpy as np

from symplateau.simd import jit

MOST_THREADS = 16


def cores() -> int:
    """The processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(function: Any, calls: Sequence[tuple], threads: int | None = None) -> None:
    """Call a compiled function with each tuple of arguments.

    This thread works too, and takes any share that no helper has come for.
    """
    if len(calls) == 1 or (seats := min(threads or cores(), MOST_THREADS)) == 1:
        for arguments in calls:
            function(*arguments)
    else:
        _crew(os.getpid(), threading.get_ident(), seats).run(function, calls)


class _Crew:
    """One calling thread's board, and the helpers that watch it."""

    def __init__(self, pool: ThreadPoolExecutor, seats: int) -> None:
        self.pool, self.seats = pool, seats
        self.board = np.zeros(8, np.int64)
        self.workspaces = [np.empty(0)] * seats
        self.helpers: dict[int, Future[None]] = {}

    def run(self, function: Any, calls: Sequence[tuple]) -> None:
        if len(self.workspaces[0]) < function.room:
            self.workspaces = [jit.aligned(function.room) for _ in range(self.seats)]
        workspaces, lead, serve = self.workspaces, _loop("lead", job="whole 1"), _loop("serve", seat="whole")
        kinds = function.listing * len(calls)
        listed = (argument for arguments in calls for argument in arguments)
        job = struct.pack(
            f"{3 + self.seats}Q{kinds}",
            *(function.listed, len(calls), len(function.listing), *map(id, workspaces)),
            *[id(value) if kind == "Q" else value for kind, value in zip(kinds, listed, strict=True)],
        )
        for seat in range(1, min(self.seats, len(calls))):
            if seat not in self.helpers or self.helpers[seat].done():
                self.helpers[seat] = self.pool.submit(serve, self.board, self.seats, _give_way(), seat)
        lead(self.board, self.seats, _give_way(), np.frombuffer(job, np.int64))


@functools.lru_cache(maxsize=64)
def _crew(process: int, thread: int, seats: int) -> _Crew:
    return _Crew(_pool(process), seats)


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as threads do not survive a fork."""
    return ThreadPoolExecutor(max(1, cores() - 1), "symplateau")


@functools.cache
def _loop(name: str, **last: str) -> Callable[..., None]:
    signature = {"board": "whole 1", "seats": "whole", "give_way": "whole", **last}
    return jit.compiled(
        name, signature, lambda given: getattr(import_module("symplateau.simd.board"), name)(given)
    )


@functools.cache
def _give_way() -> int | None:
    """The address of the system's call that lets another thread have this processor."""
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, ctypes.c_void_p).value
    return ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value
