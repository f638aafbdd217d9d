"""Run the shares of one compiled job side by side."""

import collections
import functools
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor


def cores() -> int:
    """The processors that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def run_all(function: Callable[..., None], calls: Iterable[tuple], threads: int | None = None) -> None:
    """Call the function with each tuple of arguments. This thread works too, so no call waits for a pool."""
    waiting = collections.deque(calls)

    def drain() -> None:
        while True:
            try:
                arguments = waiting.popleft()
            except IndexError:
                return
            function(*arguments)

    helpers = [_pool(os.getpid()).submit(drain) for _ in range(min(threads or cores(), len(waiting)) - 1)]
    try:
        drain()
    finally:
        waiting.clear()
        for helper in helpers:
            if not helper.cancel():
                helper.result()


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool for each process, as threads do not survive a fork."""
    return ThreadPoolExecutor(cores(), "symplateau")
