"""The limit on SciPy's threads ends with the last solver."""

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from symplateau.dynamics import blas
from symplateau.dynamics.integrator import integrate


def threads():
    return {pool["num_threads"] for pool in blas._scipy_pools().info()}


@pytest.fixture(autouse=True)
def two_threads():
    with threadpool_limits(2):
        if threads() != {2}:
            pytest.skip("SciPy has no threads of its own")
        yield


def test_solvers_may_leave_in_any_order():
    first, second = blas.serial_factorizations(200), blas.serial_factorizations(200)
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert threads() == {1}
    second.__exit__(None, None, None)
    assert threads() == {2}


def test_a_failing_rate_restores_the_threads():
    def rate(state):
        raise KeyError(threads())

    with pytest.raises(KeyError, match=r"\{1\}"):
        integrate(rate, np.ones(200), 1.0, rtol=1e-6, atol=1e-9)
    assert threads() == {2}
