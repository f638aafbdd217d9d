"""Every share of a job runs exactly once, whoever calls, and helpers go back to sleep."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from symplateau.simd import jit, threads

pytest.importorskip("llvmlite")


@pytest.fixture(scope="module")
def add():
    from symplateau.simd.lanes import repeat
    from symplateau.simd.memory import Memory

    def body(given):
        """Add `times` × `step` to out[0], by way of a buffer that is too long for the stack."""
        buffer = Memory.allocate(50_000)
        for i in repeat(given.times):
            buffer[i] = given.step
        for i in repeat(given.times):
            given.out.memory[0] += buffer[i]

    return jit.compiled("add", {"out": "real 1", "step": "real", "times": "whole"}, body)


def run_jobs(add, seed, seats):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        times = rng.integers(1, 50_000, rng.integers(1, 12))
        out = np.zeros((len(times), 1))
        threads.run_all(add, [(out[k], k + 0.5, int(n)) for k, n in enumerate(times)], seats)
        np.testing.assert_array_equal(out[:, 0], times * (np.arange(len(times)) + 0.5))


@pytest.mark.parametrize("seats", [1, 2, 5, 100])
def test_each_share_runs_once(add, seats):
    run_jobs(add, 0, seats)


def test_callers_in_several_threads_keep_apart(add, monkeypatch):
    with ThreadPoolExecutor(6) as helpers, ThreadPoolExecutor(3) as callers:
        monkeypatch.setattr(threads, "_pool", lambda _: helpers)
        list(callers.map(lambda seed: run_jobs(add, seed, 3), range(3)))


def test_helpers_leave_when_no_job_comes(add):
    run_jobs(add, 1, 2)
    (helper,) = threads._this_thread.crew.helpers.values()
    assert helper.result(timeout=60) is None


def test_a_thread_works_on_alone_once_the_pool_has_shut_down(add, monkeypatch):
    """As it has when the main thread ends. The old crew must be given up for its helpers to leave."""
    run_jobs(add, 2, 2)
    with ThreadPoolExecutor(1) as closed:
        monkeypatch.setattr(threads, "_pool", lambda _: closed)
    monkeypatch.setattr(threads, "_CREW_SECONDS", 1e-9)
    run_jobs(add, 2, 2)
    assert not threads._this_thread.crew.helpers
