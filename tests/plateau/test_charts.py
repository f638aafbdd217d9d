import numpy as np
import pytest
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau.plateau.coordinates import Coordinates


@pytest.mark.parametrize(
    ("chart", "inputs", "others"), [("center", 3, 2), ("wei", 20, 30), ("theorem1", 1, 0)]
)
def test_compiled_charts_equal_those_of_numpy_and_refuse_the_same(chart, inputs, others, monkeypatch):
    pytest.importorskip("llvmlite")
    rng, size = np.random.default_rng(0), 2 * inputs + 2 + others
    pair = np.split(rng.permutation(size), [inputs, 2 * inputs, 2 * inputs + 1, 2 * inputs + 2])[:4]
    coordinates = Coordinates(size, tuple(pair), rng.normal(size=inputs), np.array([-1.3]))
    points = rng.uniform(1, 2, (2, 5_000, size))[:, ::-1]
    expected = {name: getattr(coordinates, name)(points, chart) for name in ("to_xi", "to_theta")}
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "0")
    for name, values in expected.items():
        assert_allclose(coordinates._in_compiled_code(points, chart, name), values, rtol=1e-13, atol=1e-14)
        for spoiled in np.where(np.eye(size), np.inf, 1.0):
            with pytest.raises(spl.NonFiniteError):
                getattr(coordinates, name)(spoiled, chart)
    if chart != "theorem1":
        with pytest.raises(spl.InputError, match="singular"):
            (coordinates.to_theta if chart == "center" else coordinates.to_xi)(np.zeros(size), chart)
