"""Descent and the flow on objectives that are no sum over a network's samples."""

import numpy as np
import pytest

import symplateau as spl


def committee(inputs, noise=0.0, **options):
    teacher, student = (spl.Network([inputs, units, 1], "erf", bias=False) for units in (2, 3))
    data = spl.Data.teacher(teacher, teacher.initialize(1), noise=noise)
    return spl.Problem(student, data, **options), student.initialize(2)


def test_the_reduced_flow_is_the_full_one(monkeypatch):
    problem, start = committee(9, penalty=0.01, frozen=np.arange(30) == 28)
    by_unit, by_weight = np.repeat([1, 2, 0.5, 3], [9, 9, 9, 3]), np.linspace(0.5, 2, 30)

    def runs():
        def moved(_, theta):
            return np.linalg.norm(theta - start) - 0.2

        flows = [
            spl.flow(problem, start, 5, 3, [moved, lambda *_: 1], metric=metric)
            for metric in (None, by_unit, by_weight)
        ]
        descent = spl.simulate(problem, start, 7, 0.3, record_every=3)
        return [*(run.theta for run in (*flows, descent)), flows[0].event_states[0][0], descent.loss()]

    assert problem.reduced(start).problem.size < problem.size
    quick = runs()
    monkeypatch.setattr(spl.Problem, "reduced", lambda *_: None)
    for ours, expected in zip(quick, runs(), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-8)
    assert np.all(quick[0][..., 28] == start[28]) and np.all(quick[3][..., 28] == start[28])


def test_a_flow_in_2000_inputs_never_takes_their_gradient(monkeypatch):
    monkeypatch.delenv("SYMPLATEAU_COMPILE_AFTER", raising=False)
    problem, start = committee(2000)
    monkeypatch.setattr(problem, "loss_and_gradient", None)
    for metric, time in ((None, 300), ("natural", 3)):
        losses = spl.flow(problem, start, time, 2, metric=metric).loss()[0]
        assert losses[1] < 0.1 * losses[0]


@pytest.mark.parametrize("backend", ["numpy", "auto"])
def test_online_steps_draw_fresh_samples_with_label_noise(backend):
    problem, start = committee(3, noise=0.5)
    steps = start - spl.simulate(problem, np.tile(start, (20_000, 1)), 1, 1.0, 1, backend=backend).theta[:, 1]
    errors = steps.std(axis=0) / np.sqrt(len(steps))
    assert np.all(abs(steps.mean(axis=0) - problem.gradient(start)) < 4 * errors)
    teacher = spl.Network([3, 2, 1], "erf", bias=False)
    theta = teacher.initialize(1)
    noisy = spl.simulate(
        spl.Problem(teacher, problem.data), np.tile(theta, (20_000, 1)), 1, 1.0, 1, backend=backend
    )
    squares = 2 / np.pi * np.arcsin(1 - 1 / (1 + 2 * (teacher.unpack(theta)[0] ** 2).sum(axis=1)))  # E erf²
    np.testing.assert_allclose(noisy.theta[:, 1, -2:].var(axis=0), 0.25 * squares, rtol=0.05)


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
