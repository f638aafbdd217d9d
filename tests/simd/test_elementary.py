"""The vectorized functions against mpmath, and expressions on lanes against the NumPy kernels."""

import secrets

import mpmath
import numpy as np
import pytest
import sympy as sp

pytest.importorskip("llvmlite")

from symplateau.model import Activation
from symplateau.simd import elementary, expressions, jit, lanes
from symplateau.symbolic import catalog
from symplateau.symbolic.catalog import a

REFERENCES = {
    **{name: getattr(mpmath, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sinh", "cosh")},
    **{name: getattr(mpmath, name) for name in ("erf", "erfc", "sin", "cos", "atan")},
    "sech2": lambda x: mpmath.sech(x) ** 2,
    "sigmoid_of_twice": lambda x: mpmath.sigmoid(2 * x),
    "softplus_of_twice": lambda x: mpmath.log1p(mpmath.exp(2 * x)),
}
OWN = [
    a / sp.sqrt(1 + a**2),
    a * sp.tanh(sp.log(1 + sp.exp(a))),
    sp.Piecewise((a, a > 0), (sp.exp(a) - 1, True)),
    sp.Max(a / 10, a),
    sp.Min(sp.Max(a, 0), 6),
    sp.Piecewise((a, (a > -1) & (a < 1)), (0, True)),
    sp.asinh(a) + (1 + a**2) ** sp.Rational(1, 3),
    sp.log(sp.cosh(a)) + sp.tanh(3 * a + 1) * sp.tanh(2),
    sp.exp(-(a**2)) * sp.cos(a),
    2 ** -sp.Abs(a),
]


def evaluate(function, points, count):
    """`function` of each point, which gives `count` values."""

    def body(given):
        for block in lanes.repeat(given.inputs.shape[0] // 4):
            for index, value in enumerate(function(given.inputs.at(0, width=4)[block])):
                given.outputs.at(index, width=4)[block] = value

    outputs = np.empty((count, len(points)))
    jit.compiled(secrets.token_hex(), {"inputs": "real 1", "outputs": "real 2"}, body)(points, outputs)
    return outputs


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    scattered = 10 ** rng.uniform(-300, 8, 100) * rng.choice([-1, 1], 100)
    wide = [rng.uniform(-size, size, 100) for size in (1, 5, 27, 340)]
    points = np.concatenate([[np.nan, np.inf, -np.inf, 0], scattered, *wide])
    values = evaluate(
        lambda x: [getattr(elementary, name)(x) for name in REFERENCES], points, len(REFERENCES)
    )
    return points, dict(zip(REFERENCES, values, strict=True))


@pytest.mark.parametrize("name", REFERENCES)
def test_within_a_few_ulp(table, name):
    points, values = table
    with mpmath.workdps(40):
        for point, value in zip(points[3:], values[name][3:], strict=True):
            exact = REFERENCES[name](mpmath.mpf(point))
            if isinstance(exact, mpmath.mpc):
                assert np.isnan(value)
            elif abs(exact) > 1e308:
                assert value == float(exact)
            else:
                assert abs(value - exact) <= 5 * np.spacing(abs(float(exact))) + 1e-305, point


def test_nan_passes_and_infinity_gives_the_limit(table):
    values = table[1]
    assert all(np.isnan(column[0]) for column in values.values())
    limits = {
        "exp": [np.inf, 0],
        "tanh": [1, -1],
        "sech2": [0, 0],
        "erfc": [0, 2],
        "sigmoid_of_twice": [1, 0],
    }
    assert {name: list(values[name][1:3]) for name in limits} == limits


def test_jets_equal_the_numpy_kernels():
    activations = [Activation.of(given) for given in [*catalog.ACTIVATIONS, *OWN]]
    forms = [form for activation in activations for form in catalog.jet(activation.expression, a, 1)]
    points = np.r_[np.linspace(-30, 30, 201), -1000, 1000, 1e-200]
    count = len(activations)
    jets = evaluate(lambda x: expressions.evaluate(forms, {a: x}), points, 2 * count)
    for activation, jet in zip(activations, jets.reshape(count, 2, -1), strict=True):
        with np.errstate(over="ignore"):
            expected = activation.jet(points, 1)
        np.testing.assert_allclose(jet, expected, rtol=1e-11, atol=1e-300, err_msg=activation.name)
