import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau import examples
from symplateau.claims import cases
from symplateau.claims.predictions import full_escape_time, measured_drift


def with_other_parameters():
    """Two inputs and a bias in each layer, so that τ is not empty."""
    rng = np.random.default_rng(0)
    inputs, network, theta = rng.normal(size=(300, 2)), spl.Network([2, 1, 1]), [0.2, 1.5, -1.0, 0.3, -1.5]
    noise = 0.3 * (1 + inputs[:, 0]) * rng.normal(size=300)
    return spl.find_plateau(
        spl.Problem(network, spl.Data(inputs, network.predict(theta, inputs)[:, 0] + noise)), theta
    )


@pytest.mark.parametrize(
    ("plateau", "rate", "batch"), [(cases.few_samples, 0.01, 2), (with_other_parameters, 0.05, 32)]
)
def test_drift_matches_monte_carlo_for_any_p_and_batch(plateau, rate, batch):
    plateau = plateau()
    mean, error = measured_drift(plateau, rate, batch, runs=1000)
    derived = np.hstack(plateau.drift(rate, batch))
    for part in (slice(-1), slice(-1, None)):
        assert np.linalg.norm((mean - derived)[part]) < 0.1 * np.linalg.norm(derived[part])
    assert (np.abs(mean - derived) < np.hstack(plateau.drift(rate, batch).error) + 3 * error).all()
    assert np.linalg.norm(error) < 0.05 * np.linalg.norm(derived)


def test_drift_at_the_other_end_and_past_its_range():
    plateau = examples.example1()
    assert_allclose(np.hstack(plateau.drift(end=0)), -np.hstack(plateau.drift()))
    with pytest.raises(spl.AssumptionError, match="first order in the learning rate"):
        plateau.drift(learning_rate=2)
    # Full-batch descent is stable at this rate, but single samples are far stiffer than their mean.
    with pytest.raises(spl.AssumptionError, match="feeds on"):
        examples.example2().drift(learning_rate=0.12)
    assert examples.example2().drift(learning_rate=0.12, batch_size=4)[1] < 0
    assert_allclose(np.hstack(examples.realizable().drift()), 0, atol=1e-25)
    with pytest.raises(spl.InputError, match="batch_size"):
        plateau.drift(batch_size=0)


def deep():
    rng, network = np.random.default_rng(0), spl.Network([2, 2, 1, 1], bias=False)
    theta, inputs = np.array([2.0, 0.5, -0.5, 2.0, 1.5, -1.0, 2.0]), rng.normal(size=(200, 2))
    return spl.prescribe_H(network, theta, inputs, 5e-3 * np.eye(2)).plateau


@pytest.mark.parametrize("plateau", [examples.example1, cases.few_samples, with_other_parameters, deep])
def test_escape_time_from_random_starts_off_the_manifold(plateau):
    plateau, rng, finite = plateau(), np.random.default_rng(0), 0
    for lam in (-0.5, -0.01, 0.02, 0.6, 0.99, 1.02, 1.5):
        theta = plateau.theta(lam) + 10 ** rng.uniform(-4, -2) * rng.normal(size=plateau.problem.size)
        ours = plateau.escape_time(theta)
        assert_allclose(ours, full_escape_time(plateau, theta, 0.1, 1e7), rtol=0.1)
        finite += np.isfinite(ours)
    assert finite >= 2


def test_escape_time_at_the_end_itself_follows_the_closed_form_of_3_9():
    plateau, u = examples.example1(), 1e-8
    # With c = 0 at the start, |u|² - c² = u0², and u grows as u0 sec(u0 H t / 2v*).
    theta = plateau.to_theta([*plateau.w, plateau.v, u, plateau.v])
    assert_allclose(plateau.escape_time(theta), np.pi * plateau.v / (u * plateau.H.item()), rtol=1e-3)


def test_escape_time_in_the_plain_cases():
    plateau, realizable = examples.example1(), examples.realizable()
    assert plateau.escape_time(plateau.theta(2)) == np.inf
    assert plateau.escape_time(plateau.theta(2) + np.array([0.06, -0.06, 0, 0])) == 0
    assert realizable.escape_time(realizable.theta(2) + np.array([0.01, 0, 0, 0])) == np.inf


@pytest.mark.parametrize(
    ("offset", "separation"),
    [([1, -1, 0, 0], 0.1), ([1, 1, 0, 0], 0.1), ([0, 0, 2, 0], 0.1), ([1e-3, 0, 0, 0], 2)],
)
def test_escape_time_refuses_what_is_too_far(offset, separation):
    plateau = examples.example1()
    with pytest.raises(spl.AssumptionError, match="too far"):
        plateau.escape_time(plateau.theta(1.2) + offset, separation)


def test_escape_time_gains_precision_before_it_refuses():
    # Beside so faint an H the fourth order makes a narrow valley, in which long steps get lost.
    inputs, H = np.random.default_rng(1).normal(size=(200, 2)), 1e-7 * np.diag([1, 2, 3])
    plateau = spl.prescribe_H(spl.Network([2, 1, 1]), [0.3, 1, -0.7, 0.1, 1.2], inputs, H).plateau
    for offset in 0.01 * np.random.default_rng(0).normal(size=(4, 9))[1::2]:
        assert plateau.escape_time(plateau.theta(2) + offset) == np.inf


def test_escape_time_for_a_singular_H():
    network, inputs = (
        spl.Network([2, 1, 1], sp.tanh(sp.Symbol("a")), False),
        np.random.default_rng(0).normal(size=(99, 2)),
    )
    plateau = spl.prescribe_H(network, [1, -0.6, 1.5], inputs, np.diag([1e-3, 0])).plateau
    # Along H's unstable direction, and where only the third order gives a way down.
    for lam, offset, apart in ((2, [1e-3, 0], 0.1), (0.2, [0, 1e-3], 2e-3)):
        theta = plateau.theta(lam) + np.r_[offset, np.zeros(4)]
        assert_allclose(
            plateau.escape_time(theta, apart), full_escape_time(plateau, theta, apart, 1e9), rtol=0.02
        )
    with pytest.raises(spl.AssumptionError, match="neither leaves"):
        plateau.escape_time(plateau.theta(0.2) - np.r_[0, 0.01, np.zeros(4)])


def random_teacher(seed, activation):
    rng, teacher = np.random.default_rng(seed), spl.Network([1, 3, 1], activation, bias=False)
    inputs, student = 2 * rng.normal(size=(60, 1)), teacher.resized(0, 1)
    targets = teacher.predict(2 * teacher.initialize(seed), inputs)[:, 0] + 0.05 * rng.normal(size=60)
    return spl.find_plateau(spl.Problem(student, spl.Data(inputs, targets)), student.initialize(0))


def statuses(plateau, only):
    return {result.status for result in spl.verify(plateau, only=only)}


def test_the_next_order_in_the_rate_does_not_refute_the_drift():
    assert "fails" not in statuses(random_teacher(12, "softplus"), "Drift")


def test_a_wrong_drift_is_still_refuted(monkeypatch):
    drift = spl.Plateau.drift
    monkeypatch.setattr(spl.Plateau, "drift", lambda self, rate: tuple(-C for C in drift(self, rate)))
    assert statuses(examples.example1(), "Drift") == {"fails"}


def test_rounding_does_not_refute_the_first_integral():
    assert statuses(random_teacher(18, "gelu"), "(3.10)") == {"not applicable"}


@pytest.mark.filterwarnings("error")
def test_a_path_that_slides_along_the_line_for_ever_is_refused():
    data = examples.example1(samples=100).narrow.data
    problem = spl.Problem(spl.Network([1, 1, 1], bias=False), spl.Data(1e-6 * data.inputs, data.targets))
    plateau = spl.find_plateau(problem, [0.5e6, 1.1])
    with pytest.raises(spl.AssumptionError, match="too far"):
        plateau.escape_time(plateau.theta(1.3) + np.array([-30, -130, 0, 0]), 1e5)


def test_a_solver_that_gives_up_refutes_nothing_on_a_users_plateau(monkeypatch):
    def give_up(*_):
        raise spl.ConvergenceError("Too stiff.")

    monkeypatch.setattr(spl.Plateau, "escape_time", give_up)
    assert statuses(examples.example1(), "Escape:") == {"not applicable"}
    assert statuses(None, "Escape:") == {"fails"}


def test_a_sharp_activation_refutes_no_formula():
    inputs, network = np.linspace(-3, 4, 40), spl.Network([1, 1, 1], sp.sin(50 * sp.Symbol("a")), bias=False)
    data = spl.Data(inputs, np.sin(inputs) + 0.3 * np.tanh(inputs))
    assert statuses(spl.find_plateau(spl.Problem(network, data), [0.02, 1]), "formulas") == {"holds"}
