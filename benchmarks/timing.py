"""How every benchmark times a call and prints a table."""

import statistics
import time


def once(call):
    """Wall seconds of one call, and its result."""
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure(call, seconds=1.0, least=3):
    """Seconds of the first call, the median of later calls (`least`, or `seconds` worth), the result."""
    first, result = once(call)
    later = []
    while len(later) < least or sum(later) < seconds:
        later.append(once(call)[0])
    return first, statistics.median(later), result


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 1e-6:.3g} µs"


def header(*titles):
    print()
    row(*titles)
    row(*["---"] * len(titles))


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
