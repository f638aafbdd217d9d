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
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from symplateau.simd import jit

MOST_THREADS = 16
_CREW_SECONDS = 1  # then a new crew takes over: Python cannot exit while a daemon thread keeps a helper busy

_this_thread = threading.local()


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
        return
    # A crew is put back only if all went well: after Ctrl-C it may not know which seats are taken.
    crew, key = vars(_this_thread).pop("crew", None), (os.getpid(), seats, time.monotonic() // _CREW_SECONDS)
    if crew is None or crew.key != key:
        crew = _Crew(key, seats)
    crew.run(function, calls)
    _this_thread.crew = crew


class _Crew:
    """One calling thread's board, and the helpers that watch it."""

    def __init__(self, key: object, seats: int) -> None:
        self.key, self.seats, self.pool = key, seats, _pool(os.getpid())
        self.board = np.zeros(8, np.int64)
        self.workspaces = [np.empty(0)] * seats
        self.helpers: dict[int, Future[None]] = {}

    def run(self, function: Any, calls: Sequence[tuple]) -> None:
        if len(self.workspaces[0]) < function.room:
            self.workspaces = [jit.aligned(function.room) for _ in range(self.seats)]
        lead, serve = _loop("lead", job="whole 1"), _loop("serve", clock="whole", seat="whole")
        kinds = function.listing * len(calls)
        listed = (argument for arguments in calls for argument in arguments)
        job = struct.pack(
            f"{3 + self.seats}Q{kinds}",
            *(function.listed, len(calls), len(function.listing), *map(id, self.workspaces)),
            *[id(value) if kind == "Q" else value for kind, value in zip(kinds, listed, strict=True)],
        )
        give_way, clock = _system_calls()
        try:
            for seat in range(1, min(self.seats, len(calls))):
                if seat not in self.helpers or self.helpers[seat].done():
                    self.helpers[seat] = self.pool.submit(
                        serve, self.board, self.seats, give_way, clock, seat
                    )
        except RuntimeError:  # the main thread has ended, or the system has no more threads
            self.key = None
        lead(self.board, self.seats, give_way, np.frombuffer(job, np.int64))


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as threads do not survive a fork."""
    return ThreadPoolExecutor(max(1, cores() - 1), "symplateau")


@functools.cache
def _loop(name: str, **last: str) -> Callable[..., None]:
    signature = {"board": "whole 1", "seats": "whole", "give_way": "whole", **last}
    return jit.compiled_from(f"symplateau.simd.board:{name}", signature)


@functools.cache
def _system_calls() -> list[int | None]:
    """The addresses of the call that lets another thread have this processor, and of C's `time`."""
    if sys.platform == "win32":
        calls = ctypes.windll.kernel32.SwitchToThread, ctypes.cdll.msvcrt._time64
    else:
        calls = ctypes.CDLL(None).sched_yield, ctypes.CDLL(None).time
    return [ctypes.cast(call, ctypes.c_void_p).value for call in calls]
