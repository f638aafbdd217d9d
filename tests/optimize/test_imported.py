"""The minimizers and the curvature tools on models of PyTorch and JAX."""

import numpy as np
import pytest

import symplateau as spl

RNG = np.random.default_rng(0)


def test_a_convolution_in_float32_with_a_frozen_bias():
    torch = pytest.importorskip("torch")
    nn = torch.nn
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(1, 3, 3), nn.Tanh(), nn.Flatten(), nn.Linear(18, 3))
    model[0].bias.requires_grad_(False)
    optimizer = torch.optim.SGD([p for p in model.parameters() if p.requires_grad], 0.1, weight_decay=0.03)
    inputs = torch.randn(60, 1, 8)
    labels = inputs[:, 0, :3].argmax(dim=1)
    problem, start = spl.from_torch(model, inputs, labels, nn.CrossEntropyLoss(), optimizer=optimizer)
    result = spl.minimize(problem, start, max_evaluations=1000)
    assert (result.x == start)[problem.frozen].all() and np.abs(result.jac).max() < 1e-6

    hessian = problem.hessian_operator(result.x).restricted(problem.free)
    values = np.linalg.eigvalsh(hessian.toarray())
    top = spl.extreme_eigenpairs(hessian, 3, which="highest")
    assert top.products < hessian.size and values[0] > 0
    np.testing.assert_allclose(top.highest, values[:-4:-1], atol=top.highest_margin, rtol=0)
    assert spl.power_method(hessian).value == pytest.approx(values[-1], rel=1e-5)
    trace = spl.girard(hessian, 30).trace
    assert trace.value == pytest.approx(values.sum(), abs=4 * trace.error)


def test_a_jax_regression_with_offsets_that_nothing_declares():
    jax = pytest.importorskip("jax")
    plain = RNG.normal(size=(100, 4))
    targets = plain @ [1, 2, 3, 4] + 0.1 * RNG.normal(size=100)
    least = np.linalg.lstsq(np.c_[np.ones(100), plain], targets)[1][0] / 100
    was_enabled = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    try:
        inputs, start = jax.numpy.asarray(plain + 1e4), {"w": np.zeros(4), "b": np.zeros(())}
        problem, theta = spl.from_jax(lambda p: ((inputs @ p["w"] + p["b"] - targets) ** 2).mean(), start)
        assert spl.minimize(problem, theta).fun == pytest.approx(least, rel=1e-8)
    finally:
        jax.config.update("jax_enable_x64", was_enabled)
