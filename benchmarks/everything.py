"""Every public call beside a peer or a physical limit, at a small size, the usual one and ten times that.

Usage: python benchmarks/everything.py [--smallest] [WORD ...]. Words pick the rows whose name holds one.

A peer does the same job at the same precision, and the row fails if its result differs. Where it can be
written in several ways, the quickest counts. A limit is only the part of the job that no program could skip,
so a ratio near 1 is the best to hope for there. The rows are in calls/.

Each row has a process of its own with an empty cache, so the first call at the smallest size includes imports
and compilation. Later calls are in compiled code wherever a long run would get there. Peak memory is that of
the process, before any peer is loaded. The later calls of both sides are timed after all the first ones, as
the cost of a temporary array depends on what the process has allocated before.
"""

import importlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
from calls import MODULES, ROWS
from timing import duration, header, once, row

SECONDS = 0.1  # spent on the later calls of each side at each size
FEWEST = 3  # later calls, unless they are long
REST = 0.15  # seconds before them, in which the other side's idle threads stop spinning
LONG = 1.0  # a call of this many seconds is not repeated
COMMANDS = {  # each with its limit: a Python that only loads these libraries
    "import symplateau": "sys",
    "symplateau --help": "argparse",
    "symplateau verify": "sympy, scipy.integrate, scipy.optimize",
    "symplateau derive --out out": "sympy",
    "symplateau figures --out out": "sympy, scipy.integrate, matplotlib.pyplot",
}


def time_ours(job):
    """The seconds and the result of one call. Making its arguments is not timed."""
    arguments = job.fresh()
    return once(lambda: job.ours(*arguments))


def later_seconds(timed):
    """The median of repeated calls, leaving out any that wrote compiled code to the cache."""

    def cached():
        return sum(len(files) for _, _, files in os.walk(os.environ["SYMPLATEAU_CACHE"]))

    time.sleep(REST)
    times, end = [], time.perf_counter() + SECONDS
    before = cached()
    while time.perf_counter() < end or (len(times) < FEWEST and sum(times) < LONG):
        times.append(timed())
        if len(times) == 1 and cached() > before:
            times, end, before = [], time.perf_counter() + SECONDS, cached()
    return statistics.median(times)


def measure_ours(job):
    os.environ.pop("SYMPLATEAU_COMPILE_AFTER", None)
    first, result = time_ours(job)
    os.environ["SYMPLATEAU_COMPILE_AFTER"] = "0"
    if first < LONG:
        time_ours(job)  # which compiles
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return result, first, peak


def measure_peer(peer, ours, is_limit):
    """The seconds of the peer's quickest form. A form that returns None has failed at the job."""
    times = []
    for call in peer.calls if isinstance(peer.calls, list) else [peer.calls]:
        seconds, theirs = once(call)
        if not is_limit:
            if theirs is None:
                continue
            np.testing.assert_allclose(theirs, ours, rtol=0, atol=peer.tolerance * np.abs(ours).max())
        if seconds < LONG or "jax" in sys.modules:  # JAX's first call compiles
            seconds = later_seconds(lambda call=call: once(call)[0])
        times.append(seconds * peer.repeats)
    return min(times)


def measure_row(name, count):
    entry = ROWS[name]
    jobs, measured = [], []
    for size in entry.sizes[:count]:
        jobs.append(entry.prepare(size))
        measured.append(measure_ours(jobs[-1]))
    rows = []
    for job, (result, first, peak) in zip(jobs, measured, strict=True):
        later = later_seconds(lambda job=job: time_ours(job)[0])
        rows.append([first, later, peak, measure_peer(job.peer(result), result, entry.is_limit)])
    return rows


def run(arguments, folder):
    """The output of a fresh interpreter, or None if it failed, and its peak memory in MB."""
    with (
        tempfile.TemporaryFile("w+") as errors,
        subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            env=os.environ | {"SYMPLATEAU_CACHE": os.path.join(folder, "cache")},
            stdout=subprocess.PIPE,
            stderr=errors,
        ) as process,
    ):
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            print(errors.read()[-2_000:], file=sys.stderr)
    return None if status else output, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def ratio(theirs, ours):
    return f"{float(f'{theirs / ours:.2g}'):g}x"


def call_row(name, count):
    entry = ROWS[name]
    sizes = " / ".join(f"{size:,}" for size in entry.sizes[:count]) + f" {entry.unit}"
    with tempfile.TemporaryDirectory() as folder:
        output, _ = run([os.path.abspath(__file__), "--one", name, str(count)], folder)
    if output is None:
        return row(f"`{name}`", sizes, "failed")
    cells = [
        (duration(first), duration(later), duration(peer), ratio(peer, later), f"{peak:.0f}")
        for first, later, peak, peer in json.loads(output.splitlines()[-1])
    ]
    first, later, peer, ratios, peak = map(" / ".join, zip(*cells, strict=True))
    against = f"Limit: {entry.against}" if entry.is_limit else entry.against
    row(f"`{name}`", sizes, first, later, against, peer, ratios, peak)
    return True


def command_row(name):
    arguments = ["-c", name] if name.startswith("import") else ["-m", *name.split()]
    with tempfile.TemporaryDirectory() as folder:
        seconds, (output, peak) = once(lambda: run(arguments, folder))
        limit, _ = once(lambda: run(["-c", f"import {COMMANDS[name]}"], folder))
    if output is None:
        return row(f"`{name}`", "failed")
    against = f"`import {COMMANDS[name]}`"
    row(f"`{name}`", duration(seconds), against, duration(limit), ratio(limit, seconds), f"{peak:.0f}")
    return True


def main(arguments):
    words, count = [word for word in arguments if word != "--smallest"], 1 if "--smallest" in arguments else 3
    calls, commands = (
        [name for name in names if not words or any(word in name for word in words)]
        for names in (ROWS, COMMANDS)
    )
    if not calls + commands:
        raise SystemExit(f"No row matches. The rows: {'; '.join([*ROWS, *COMMANDS])}")
    passed = []
    if calls:
        header("Call", "Sizes", "First call", "Later calls", "Peer", "Its time", "Peer / ours", "Peak MB")
        passed += [call_row(name, count) for name in calls]
    if commands:
        header("Command", "From an empty cache", "Limit", "Its time", "Limit / ours", "Peak MB")
        passed += [command_row(name) for name in commands]
    if not all(passed):
        raise SystemExit("Some rows failed.")


if __name__ == "__main__":
    for module in MODULES:
        importlib.import_module(f"calls.{module}")
    if sys.argv[1:2] == ["--one"]:
        print(json.dumps(measure_row(sys.argv[2], int(sys.argv[3]))))
    else:
        main(sys.argv[1:])
