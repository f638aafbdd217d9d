"""Gradient descent (1.4), minibatches and online learning (5.1), for an ensemble of starts."""

import logging
import threading
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from symplateau import validation
from symplateau.dynamics.batches import Sampler
from symplateau.dynamics.compiled import compiled_stepper
from symplateau.dynamics.objectives import descend
from symplateau.dynamics.runs import Descent, empty_records, ensemble, mark_diverged
from symplateau.dynamics.schedule import Schedule
from symplateau.dynamics.stepper import Stepper, is_summed
from symplateau.errors import InputError, MissingExtraError
from symplateau.model import Problem
from symplateau.model.fused.plan import account
from symplateau.model.protocols import Objective
from symplateau.progress import progress_bar
from symplateau.simd.jit import UncompilableError
from symplateau.simd.threads import cores
from symplateau.validation import Array

MAX_BATCH_NUMBERS = 100_000_000

_STEP_WORK = 20_000  # the fixed cost of a step in NumPy, in parameters × samples
_WORTH_COMPILING = 1e7  # in the same unit: some tens of milliseconds


def simulate(
    problem: Objective,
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

    Parameters
    ----------
    problem : Problem or imported model
        Its frozen parameters stay where they start.
    starts : array (starts, parameters) or (parameters,)
    steps : int
    learning_rate : float
    batch_size : int, optional
        By default a step uses all the data. Otherwise it draws this many samples, independently and by
        their weights, and fresh ones from a distribution; 1 is online learning.
    seed : int
    record_every : int
    common_inputs : bool
        Whether all starts see the same samples.
    backend : {"auto", "numba", "numpy"}
        "numba" is the compiled loop of the extra `fast`, which "auto" takes unless the job is tiny.
    threads : int, optional
        By default one for each core. The result does not depend on it.
    progress : bool
        Whether a long run shows a bar.

    Returns
    -------
    Descent
    """
    if not isinstance(problem, Problem | Objective):
        raise InputError(f"`problem` must be a Problem, not a {type(problem).__name__}.")
    starts = ensemble(starts, problem.size)
    steps = validation.integer(steps, "steps", least=0, most=2**53)
    learning_rate = validation.positive(learning_rate, "learning_rate")
    every = min(validation.integer(record_every, "record_every"), max(steps, 1))
    backend = validation.choice(backend, ("auto", "numba", "numpy"), "backend")
    threads = cores() if threads is None else validation.integer(threads, "threads")
    batch_size = None if batch_size is None else validation.integer(batch_size, "batch_size")
    seed = validation.integer(seed, "seed", least=0)
    common = validation.choice(common_inputs, (False, True), "common_inputs")
    records = empty_records(starts, -(-steps // every) + 1, "Raise `record_every`.")
    recorded = np.minimum(every * np.arange(records.shape[1]), steps)

    with progress_bar(len(starts) * steps, "simulate", progress) as bar:
        if isinstance(problem, Problem) and (batch_size or is_summed(problem)):
            sampler = _sampler(problem, batch_size, seed, common) if batch_size else None
            job = (learning_rate, batch_size or len(problem.data), len(starts), steps, bool(sampler))
            stepper = _fastest(Stepper(problem, *job), backend, threads)
            with ThreadPoolExecutor(threads, "simulate") as pool:
                _run(stepper, sampler, every, starts, records, pool, bar)
            backend = stepper.name
        elif backend == "numba":
            raise InputError('The compiled loop needs samples of a Network. Use backend="auto".')
        else:
            records[:, 0] = starts
            for index, path in enumerate(records):
                rng = np.random.default_rng([seed, 0 if common else index])
                descend(problem, path, recorded, learning_rate, batch_size and (batch_size, rng), bar)
            mark_diverged(records)
            backend = "numpy"
    run = Descent(records, learning_rate * recorded, problem, recorded, backend)
    if count := run.diverged.sum():
        logging.getLogger("symplateau").warning(
            "%d of %d runs diverged; see `run.diverged`. Try a lower `learning_rate`.", count, len(starts)
        )
    return run


def _fastest(plain: Stepper, backend: str, threads: int) -> Stepper:
    """A large job is compiled at once, and small ones when enough of them have run in NumPy."""
    network = plain.problem.network
    spent = account("simulate", network.sizes, *network.activations, plain.problem.loss_function)
    work = plain.steps * (plain.starts * plain.samples * plain.problem.size + _STEP_WORK)
    is_small = backend == "auto" and work < _WORTH_COMPILING
    if backend == "numpy" or (is_small and not spent.pays(plain.starts * plain.samples, passes=plain.steps)):
        return plain
    try:
        return compiled_stepper(plain, threads)
    except (MissingExtraError, UncompilableError):
        if backend == "numba":
            raise
        return plain


def _sampler(problem: Problem, batch_size: int, seed: int, common: bool) -> Sampler:
    numbers = batch_size * max(problem.network.sizes)
    validation.within_limit(numbers, MAX_BATCH_NUMBERS, "numbers in a layer", "Lower `batch_size`.")
    return Sampler(problem.data, batch_size, seed, common)


def _run(
    stepper: Stepper,
    sampler: Sampler | None,
    every: int,
    starts: Array,
    records: Array,
    pool: Executor,
    bar: Any,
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
        own = records[group.start : group.stop]
        own[:, 0] = starts[group.start : group.stop]
        schedule.run(group, own)
        mark_diverged(own)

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
