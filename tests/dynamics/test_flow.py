from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp

import symplateau as spl
from symplateau import examples, kernels


@pytest.fixture(autouse=True)
def compiled_as_by_default(monkeypatch):
    monkeypatch.delenv("SYMPLATEAU_COMPILE_AFTER", raising=False)


def apart(_, theta):
    return abs(theta[0] - theta[1]) - 0.1


apart.terminal = True


def split(lam, distance):
    return examples.example1().theta(lam) + distance * np.array([1 - lam, -lam, 0, 0])


@pytest.mark.parametrize("size", [1e-6, 1, 1e6])
def test_a_linear_model_relaxes_exponentially(size):
    inputs = np.array([[1.0, 0], [0, 1000]])
    problem = spl.Problem(spl.Network([2, 1], bias=False), spl.Data(inputs, size * inputs @ [1, 2]))
    times = np.array([0, 1e-6, 1, 10, 1e8])
    run = spl.flow(problem, [[0, 0], [3 * size, size]], times)
    decay = np.exp(-np.outer(times, [0.5, 5e5]))
    np.testing.assert_allclose(
        run.theta / size, [1, 2] + (run.theta[:, :1] / size - [1, 2]) * decay, atol=1e-8
    )
    assert np.all(np.diff(run.loss()) <= 1e-12 * size**2)


def test_a_terminal_event_stops_one_start_and_not_the_other():
    run = spl.flow(examples.example1().problem, [split(2, 1e-4), split(0.5, 1e-2)], 1000, 11, apart)
    assert run.event_time == pytest.approx([302.1, np.inf], abs=0.05)
    assert run.end_time == pytest.approx([run.event_time[0], 1000])
    assert np.all(run.theta[0, 4:] == run.event_states[0][0]) and abs(apart(0, run.theta[0, -1])) < 1e-12


@pytest.mark.parametrize("settling", [0, 1e-2])
def test_an_escape_from_below_the_tolerance_keeps_its_exponential_law(settling, caplog):
    plateau = examples.example2()

    def escape(distance):
        start = plateau.theta(0.5) + settling + distance * np.array([0, 1, 0, -1, 0, 0])
        return spl.flow(plateau.problem, start, 1e5, 2, lambda _, x: abs(x[1] - x[3]) - 0.1).event_time[0]

    times = [escape(distance) for distance in (1e-6, 1e-8, 1e-10, 1e-12)]
    np.testing.assert_allclose(np.diff(times), times[1] - times[0], rtol=0.01)
    assert not caplog.text
    assert escape(0) > times[-1] and "undetermined" in caplog.text


def test_a_plateau_of_length_1e8_takes_few_evaluations():
    problem = examples.example1().problem
    times = [
        spl.flow(problem, split(1 + size, size), 1e9, events=apart, max_evaluations=5000).event_time[0]
        for size in (3e-6, 3e-7)
    ]
    assert times[1] > 1e8 and times[1] / times[0] == pytest.approx(10, rel=0.01)  # (3.9) is quadratic


def test_descent_approaches_the_flow_with_a_kink_too():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(30, 2))
    for activation in ("relu", "gelu"):
        problem = spl.Problem(
            spl.Network([2, 3, 1], activation), spl.Data(inputs, np.sin(inputs[:, 0])), penalty=0.01
        )
        start = problem.network.initialize()
        descent = spl.simulate(problem, start, 2000, 1e-3, record_every=500, backend="numpy")
        np.testing.assert_allclose(spl.flow(problem, start, descent.time).theta, descent.theta, atol=2e-3)


def test_charts_and_the_reduced_system():
    plateau = examples.example1()
    manifold = plateau.center_manifold(order=4)
    slow = [0.03, plateau.v - 0.05]
    full = spl.flow(plateau.problem, plateau.to_theta(manifold.lift(slow)), 500, 6)
    np.testing.assert_allclose(
        spl.flow(manifold, slow, 500, 6).theta, full.to_chart(plateau)[..., 2:], atol=1e-5
    )
    np.testing.assert_allclose(plateau.to_theta(full.to_chart(plateau, "wei"), "wei"), full.theta, atol=1e-14)


def test_a_plain_field_keeps_its_first_integral():
    plateau = examples.example1()
    run = spl.flow(
        lambda s: np.append(*kernels.leading_at_1(s[:1], s[1], plateau.v, plateau.H)), [0.1, -0.2], 300
    )
    assert run.theta[0, -1, 0] < 0.05
    np.testing.assert_allclose(
        kernels.first_integral(run.theta[..., :1], run.theta[..., 1]), -0.03, atol=1e-9
    )


def test_events_that_do_not_stop():
    run = spl.flow(lambda s: [s[1], -s[0]], [1, 0], 7, events=[lambda t, s: s[0], lambda t, s: s[0] - 2])
    assert run.event_times[0][0] == pytest.approx([np.pi / 2, 3 * np.pi / 2]) and run.end_time[0] == 7
    assert run.event_states[0][1].shape == (0, 2)


@pytest.mark.parametrize("power", [2, 3, 9])
def test_a_blow_up_spoils_no_other_start(power):
    run = spl.flow(lambda s: s**power, [[1], [0]], [0.1, 2])
    assert list(run.diverged) == [True, False] and run.end_time[0] == pytest.approx(1 / (power - 1), rel=1e-4)
    assert run.theta[0, 0, 0] == pytest.approx((1 - 0.1 * (power - 1)) ** (1 / (1 - power)))


def test_refusals():
    problem, start = examples.example1().problem, [1, 2, 3, 4]
    x, y = sp.symbols("x y")
    a_map = spl.center_manifold([x + x * y, y / 2 + x**2], [x, y], order=2, discrete=True)
    for arguments, text in [
        ((problem, start, -1), "time"),
        ((problem, start, [2, 1]), "increasing"),
        ((problem, start[:3], 1), "starts"),
        ((problem, start, 1, 5, 0.1), "events"),
        (("tanh", start, 1), "Problem"),
        ((a_map, [0.1], 1), "map"),
        ((lambda s: s[:1], start, 1), "rate"),
    ]:
        with pytest.raises(spl.InputError, match=text):
            spl.flow(*arguments)
    with pytest.raises(spl.LimitError):
        spl.flow(problem, start, 1, records=10**10)
    with pytest.raises(spl.ConvergenceError, match="evaluations"):
        spl.flow(problem, start, 1e4, max_evaluations=10)


def test_events_are_located_on_any_time_scale():
    def halved(time, state):
        return state[0] - 0.5

    run = spl.flow(lambda state: -1e20 * state, [1.0], 1e-19, events=halved)
    assert abs(run.event_time[0] * 1e20 / np.log(2) - 1) < 1e-8


@pytest.mark.parametrize("start", [[0.3, 1.0], [1 / 3, -0.7], [-2.1, 0.1]])
def test_an_event_that_is_zero_at_the_start_counts_once(start):
    def returned(_, state):
        return state[0] - start[0]

    def rotation(state):
        return [state[1], -state[0]]

    zeros = spl.flow(rotation, start, 7, events=returned).event_times[0][0]
    assert zeros[0] == 0 and zeros[2] == pytest.approx(2 * np.pi) and len(set(zeros)) == len(zeros)
    returned.terminal = True
    assert np.all(spl.flow(rotation, start, 7, events=returned).theta == start)
    returned.terminal, returned.direction = 2, start[1]
    assert spl.flow(rotation, start, 20, events=returned).end_time[0] == pytest.approx(2 * np.pi)


def test_a_plain_field_of_50_000_variables():
    rates = np.linspace(0, 1, 50_000)
    run = spl.flow(lambda state: -rates * state, np.ones(50_000), 1, 2)
    np.testing.assert_allclose(run.theta[0, -1], np.exp(-rates), rtol=1e-8)


def test_a_flow_inside_the_rate_of_another():
    def rate(state):
        return -spl.flow(lambda inner: -inner, state, np.log(2), 2, rtol=1e-6).theta[0, -1]

    assert spl.flow(rate, [1.0], 1, 2, rtol=1e-5).theta[0, -1, 0] == pytest.approx(np.exp(-0.5), rel=1e-4)


def test_threads_give_the_serial_times():
    def escape(distance):
        return spl.flow(examples.example1().problem, split(2, distance), 1000, 2, apart).event_time[0]

    distances = [1e-2, 1e-3, 1e-4, 1e-5]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(escape, distances)) == list(map(escape, distances))


def test_a_trial_step_outside_the_domain_is_no_divergence():
    run = spl.flow(lambda state: -state * np.sqrt(state), [1.0], 1e4, 2, rtol=1e-2)
    assert not run.diverged[0] and 0 <= run.theta[0, -1, 0] < 1e-4
    drained = spl.flow(lambda state: -1 + 0 * np.sqrt(state), [1.0], 5)
    assert drained.diverged[0] and drained.end_time[0] == pytest.approx(1)


def test_frozen_parameters_stay_and_the_rest_follow_descent():
    rng = np.random.default_rng(0)
    data, frozen = spl.Data(rng.normal(size=(40, 2)), rng.normal(size=40)), np.arange(13) % 4 == 1
    problem = spl.Problem(spl.Network([2, 3, 1]), data, penalty=0.01, frozen=frozen)
    start = problem.network.initialize()
    descent = spl.simulate(problem, start, 2000, 1e-3, record_every=500)
    np.testing.assert_allclose(spl.flow(problem, start, descent.time).theta, descent.theta, atol=1e-3)
    for options in ({}, {"metric": "natural"}, {"events": lambda time, _: time - 5}):
        run = spl.flow(problem, start, 1 if "metric" in options else 1e4, **options)
        assert np.all(run.theta[..., frozen] == start[frozen]) and run.loss()[0, -1] < run.loss()[0, 0]


def test_one_call_single_steps_and_numpy_agree(monkeypatch):
    problem, start = examples.example1().problem, split(2, 1e-2)
    whole, stepped = (spl.flow(problem, start, 3000, events=events) for events in (None, lambda *_: 1))
    np.testing.assert_allclose(whole.theta, stepped.theta, atol=1e-6)
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "inf")
    np.testing.assert_allclose(
        spl.flow(problem.with_data(problem.data), start, 3000).theta, whole.theta, atol=1e-6
    )


def test_a_metric_sets_the_rate_of_each_mode():
    inputs = np.array([[1.0, 0], [0, 1000]])
    problem = spl.Problem(spl.Network([2, 1], bias=False), spl.Data(inputs, [0, 0]))
    for metric, rates in [(3, [1.5, 1.5e6]), ([0, 4e-6], [0, 2]), ("natural", [1, 1])]:
        run = spl.flow(problem, [1, 2], 1, 2, metric=metric)
        np.testing.assert_allclose(run.theta[0, -1], [1, 2] * np.exp(-np.array(rates)), atol=1e-5)
    for metric in ([1, 2, 3], [-1, 1], "fisher"):
        with pytest.raises(spl.InputError, match="metric"):
            spl.flow(problem, [1, 2], 1, metric=metric)


def test_the_natural_gradient_moves_the_outputs_straight_to_their_targets():
    inputs, start = np.array([[-1.0], [0.3], [2.0]]), np.array([0.4, 1.5, 1.0, -0.5])
    network = spl.Network([1, 2, 1], bias=False)
    targets = network.predict(start + 0.1, inputs)
    end = spl.flow(spl.Problem(network, spl.Data(inputs, targets)), start, 1, metric="natural").theta[0, -1]
    errors = [network.predict(theta, inputs) - targets for theta in (start, end)]
    np.testing.assert_allclose(errors[1], errors[0] / np.e, rtol=1e-3)
