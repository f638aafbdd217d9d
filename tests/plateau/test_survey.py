from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import symplateau as spl

SMALL = {"teachers": 4, "activations": ["tanh"], "input_sizes": [1, 2], "samples": 100}
INPUTS = np.random.default_rng(0).normal(size=(300, 2))
THETA = [0.3, 1.0, -0.7, 0.1, 1.2]


def test_a_prescribed_H_is_met_or_scaled_down():
    H = np.array([[2, 1, 0], [1, -1, 0], [0, 0, 3]])
    for size in (1e-4, 1e3):
        targets, plateau, scale = spl.prescribe_H(spl.Network([2, 1, 1]), THETA, INPUTS, size * H)
        assert (scale == 1) == (size < 1)
        assert_allclose(plateau.H, scale * size * H, atol=1e-12)
        assert_allclose(
            spl.Problem(spl.Network([2, 1, 1]), spl.Data(INPUTS, targets)).gradient(THETA), 0, atol=1e-13
        )


@pytest.mark.parametrize(
    ("inputs", "H", "message"),
    [(INPUTS[:5], np.eye(3), "independent"), (INPUTS, np.eye(2), "shape"), (INPUTS, np.tri(3), "symmetric")],
)
def test_impossible_prescriptions_are_refused(inputs, H, message):
    with pytest.raises(spl.SymplateauError, match=message):
        spl.prescribe_H(spl.Network([2, 1, 1]), THETA, inputs, H)


def test_a_dask_cluster_gives_the_results_of_a_serial_run():
    distributed = pytest.importorskip("distributed")
    serial = spl.survey(**SMALL)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert spl.survey(**SMALL, executor=client.get_executor()).cases == serial.cases
    share = serial.share()
    assert 0 <= share.low <= share.definite / share.plateaus <= share.high <= 1
    assert "n = 2" in str(serial)


def test_one_failed_case_does_not_lose_the_others():
    class LosesOne(ThreadPoolExecutor):
        def submit(self, function, network, samples, seed):
            lost = seed[1] == 0 and network.sizes[0] == 1
            return super().submit(function, None if lost else network, samples, seed)

    with LosesOne(1) as executor:
        first, *others = spl.survey(**SMALL, executor=executor).cases
    assert first.outcome == "failed"
    assert "AttributeError" in first.detail
    assert tuple(others) == spl.survey(**SMALL).cases[1:]


def test_one_input_without_a_bias_is_always_definite():
    share = spl.survey(6, ["tanh"], [1], bias=False, samples=100).share("tanh", 1)
    assert share.definite == share.plateaus > 0
