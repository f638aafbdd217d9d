"""Gradient descent (1.4), minibatches and online learning (5.1), for an ensemble of starts."""

import logging
import threading
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.batches import Sampler
from symplateau.dynamics.compiled import compiled_stepper
from symplateau.dynamics.runs import Descent, empty_records, ensemble
from symplateau.dynamics.schedule import Schedule
from symplateau.dynamics.stepper import Stepper
from symplateau.errors import MissingExtraError
from symplateau.model import Problem
from symplateau.progress import progress_bar
from symplateau.simd.jit import UncompilableError
from symplateau.simd.threads import cores

MAX_BATCH_NUMBERS = 100_000_000

_STEP_WORK = 20_000  # the fixed cost of a step in NumPy, in parameters × samples
_WORTH_COMPILING = 1e7  # in the same unit: some tens of milliseconds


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
    threads = cores() if threads is None else validation.integer(threads, "threads")
    sampler = _sampler(problem, batch_size, seed, common_inputs)
    records = empty_records(starts, -(-steps // every) + 1, "Raise `record_every`.")
    records[:, 0] = starts

    samples = sampler.batch_size if sampler else len(problem.data)
    plain = Stepper(problem, learning_rate, samples, len(starts), steps, bool(sampler))
    with (
        ThreadPoolExecutor(threads, "simulate") as pool,
        progress_bar(len(starts) * steps, "simulate", progress) as bar,
    ):
        stepper = _fastest(plain, backend, threads)
        _run(stepper, sampler, every, records, pool, bar)
    recorded = np.minimum(every * np.arange(records.shape[1]), steps)
    run = Descent(records, learning_rate * recorded, problem, recorded, stepper.name)
    if count := run.diverged.sum():
        logging.getLogger("symplateau").warning(
            "%d of %d runs diverged; see `run.diverged`. Try a lower `learning_rate`.", count, len(starts)
        )
    return run


def _fastest(plain: Stepper, backend: str, threads: int) -> Stepper:
    """The choice rests on the arguments alone, so that a call gives the same digits every time."""
    work = plain.steps * (plain.starts * plain.samples * plain.problem.size + _STEP_WORK)
    if backend == "numpy" or (backend == "auto" and work < _WORTH_COMPILING):
        return plain
    try:
        return compiled_stepper(plain, threads)
    except (MissingExtraError, UncompilableError):
        if backend == "numba":
            raise
        return plain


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
    stepper: Stepper, sampler: Sampler | None, every: int, records: Any, pool: Executor, bar: Any
) -> None:
    """Share out groups of starts. After Ctrl-C or an error, each stops at the end of its chunk."""
    stop, lock = threading.Event(), threading.Lock()

    def report(done: int) -> None:
        if stop.is_set():
            raise CancelledError
        with lock:
            bar.update(done)

    schedule = Schedule(stepper, sampler, every, report)
    sharing = sampler.sharing if sampler else 1
    size = -(-stepper.group_size // sharing) * sharing
    groups = [range(first, min(first + size, len(records))) for first in range(0, len(records), size)]

    def run(group: range) -> None:
        report(0)
        schedule.run(group, records[group.start : group.stop])

    try:
        if stepper.threaded and len(groups) > 1:
            _finish({pool.submit(run, group) for group in groups})
        else:
            for group in groups:
                run(group)
    finally:
        stop.set()


def _finish(pending: set[Future[None]]) -> None:
    while pending:  # a wait without end does not hear Ctrl-C on every system
        done, pending = wait(pending, timeout=0.1, return_when=FIRST_EXCEPTION)
        for future in done:
            future.result()
