"""Gradient descent (1.4), minibatches and online learning (5.1), for an ensemble of starts."""

import logging
import os
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.batches import Sampler
from symplateau.dynamics.runs import Descent, empty_records, ensemble
from symplateau.dynamics.schedule import Schedule
from symplateau.dynamics.stepper import Stepper
from symplateau.model import Problem
from symplateau.progress import progress_bar

MAX_BATCH_NUMBERS = 100_000_000


def simulate(
    problem: Problem,
    starts: Any,
    steps: int = 20_000,
    learning_rate: float = 0.05,
    batch_size: int | None = None,
    seed: int = 0,
    record_every: int = 1,
    common_inputs: bool = False,
    *,
    backend: str = "auto",
    threads: int | None = None,
    progress: bool = True,
) -> Descent:
    """Descend from each row of `starts`, and record step 0, every `record_every`-th step and the last.

    With no `batch_size` a step uses all the data. Otherwise it draws that many samples, independently
    and by their weights, and fresh ones from Gaussian data; 1 is online learning. With `common_inputs`
    all starts see the same samples. The result does not depend on `threads`.

    `backend` is "numba", "numpy" or "auto", which compiles if Numba is installed and the job is not tiny.
    """
    problem = validation.instance(problem, Problem, "problem")
    starts = ensemble(starts, problem.size)
    steps = validation.integer(steps, "steps", least=0, most=2**53)
    learning_rate = validation.positive(learning_rate, "learning_rate")
    every = min(validation.integer(record_every, "record_every"), max(steps, 1))
    backend = validation.choice(backend, ("auto", "numba", "numpy"), "backend")
    threads = _cores() if threads is None else validation.integer(threads, "threads")
    sampler = _sampler(problem, batch_size, seed, common_inputs)
    records = empty_records(starts, -(-steps // every) + 1, "Raise `record_every`.")
    records[:, 0] = starts

    stepper = Stepper(problem, learning_rate, sampler.batch_size if sampler else len(problem.data))
    with progress_bar(len(starts) * steps, "simulate", progress) as bar:
        _run(stepper, sampler, steps, every, records, threads, bar)
    recorded = np.minimum(every * np.arange(records.shape[1]), steps)
    run = Descent(records, learning_rate * recorded, problem, recorded, "numpy")
    if count := run.diverged.sum():
        logging.getLogger("symplateau").warning(
            "%d of %d runs diverged; see `run.diverged`. Try a lower `learning_rate`.", count, len(starts)
        )
    return run


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _sampler(problem: Problem, batch_size: int | None, seed: int, common: bool) -> Sampler | None:
    seed = validation.integer(seed, "seed", least=0)
    common = validation.choice(common, (False, True), "common_inputs")
    if batch_size is None:
        return None
    batch_size = validation.integer(batch_size, "batch_size")
    numbers = batch_size * max(problem.network.sizes)
    validation.within_limit(numbers, MAX_BATCH_NUMBERS, "numbers in a layer", "Lower `batch_size`.")
    return Sampler(problem.data, batch_size, seed, common)


def _run(
    stepper: Stepper, sampler: Sampler | None, steps: int, every: int, records: Any, threads: int, bar: Any
) -> None:
    """Share the groups out. A plain pool, unlike Numba's own, survives a fork and can be stopped."""
    stop, lock = threading.Event(), threading.Lock()

    def report(done: int) -> None:
        if stop.is_set():
            raise CancelledError
        with lock:
            bar.update(done)

    schedule = Schedule(stepper, sampler, steps, every, report)
    sharing = sampler.sharing if sampler else 1
    size = -(-stepper.group_size // sharing) * sharing
    groups = [range(first, min(first + size, len(records))) for first in range(0, len(records), size)]

    def run(group: range) -> None:
        schedule.run(group, records[group.start : group.stop])

    if not stepper.threaded or min(threads, len(groups)) == 1:
        for group in groups:
            run(group)
        return
    with ThreadPoolExecutor(threads) as pool:
        try:
            list(pool.map(run, groups))
        finally:
            stop.set()
