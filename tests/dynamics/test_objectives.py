"""Descent and the flow on objectives that are no sum over a network's samples."""

import numpy as np
import pytest

import symplateau as spl


def test_an_imported_model_descends_and_flows():
    jax = pytest.importorskip("jax")
    with jax.enable_x64():
        problem, start = spl.from_jax(lambda p: (p[0] ** 2 + 3 * p[1] ** 2) / 2, np.array([1.0, 2.0]))
        run = spl.simulate(problem, start, 5, 0.1, record_every=2)
        np.testing.assert_allclose(run.theta[0], start * np.array([0.9, 0.7]) ** run.steps[:, None])
        end = spl.flow(problem, start, 1, 2, rtol=1e-8)
        np.testing.assert_allclose(end.theta[0, -1], start * np.exp([-1, -3]), rtol=1e-6)
        assert end.loss()[0, 0] == pytest.approx(6.5)
        assert spl.simulate(problem, start, 30, 1e20).diverged[0]
        with pytest.raises(spl.InputError, match="compiled"):
            spl.simulate(problem, start, 1, backend="numba")
