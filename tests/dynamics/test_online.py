import pickle

import numpy as np
import pytest
import sympy as sp
from numpy.testing import assert_allclose

import symplateau as spl
from symplateau.claims.teachers import committee
from symplateau.dynamics.online import OrderEquations, order_parameters
from symplateau.plots.overlaps import overlaps

a = sp.Symbol("a")
G = sp.erf(a / sp.sqrt(2))


def case(activation, bias, inputs, outputs=1, cov=1, **options):
    network = spl.Network([inputs, 2, outputs], activation, bias)
    data = spl.Data.teacher(network, network.initialize(1), cov, noise=0.4)
    return spl.Problem(network, data, **options), network.initialize(2)


@pytest.mark.parametrize(
    ("activation", "bias", "outputs"),
    [(G, False, 1), ((1 + sp.erf(a + 1)) / 2, True, 2), ("tanh", True, 1), ("relu", False, 2)],
)
def test_the_rates_are_the_mean_change_in_one_step(activation, bias, outputs):
    problem, theta = case(activation, bias, 6, outputs, cov=0.7, scale=1.5, penalty=0.1)
    cold, hot = (OrderEquations(problem, theta, rate) for rate in (0, 1 / 6))
    state, step = cold.state(theta), 1e-6 * problem.gradient(theta)
    assert_allclose(cold(state), (cold.state(theta - step) - cold.state(theta + step)) / 2e-6, atol=1e-8)
    assert_allclose(cold.loss(state), problem.loss(theta), rtol=1e-13)
    drawn = problem.with_data(problem.data.sample(200_000))
    products = sum((p.deltas[0] / p.weights) @ p.deltas[0].T for p in drawn.passes(theta, 1)) * 1.5
    heating = hot.unpack(hot(state))[1] - cold.unpack(cold(state))[1]
    assert_allclose(heating, 0.7**2 * products, atol=0.02 * np.abs(products).max())


def test_sobol_points_agree_with_the_closed_form_within_their_error():
    problem, theta = case(G, True, 6)
    exact, sampled = (OrderEquations(problem, theta, 1.0) for _ in range(2))
    sampled.overlaps.closed_form = False
    state = exact.state(theta)
    size = np.abs(exact(state) - OrderEquations(problem, theta, 0)(state)).max()
    assert (
        exact.error(state)
        == 0
        < np.abs(sampled(state) - exact(state)).max() / size
        < sampled.error(state)
        < 0.05
    )


@pytest.mark.parametrize(("activation", "frozen"), [(G, True), (G, False), ("tanh", False), ("relu", True)])
def test_they_follow_online_learning_where_the_flow_does_not(activation, frozen):
    inputs = 400
    problem, start = case(activation, False, inputs, frozen=frozen & (np.arange(802) >= 800))
    start[-2:] = 1, -0.8
    simulated = spl.simulate(
        problem, [start] * 12, 3 * inputs, 1 / inputs, 1, record_every=inputs, backend="numpy"
    )
    run, flow = (order_parameters(problem, start, simulated.time, rate) for rate in (1 / inputs, 0))
    measured = run.equations.state(simulated.theta).mean(axis=0)
    assert np.abs(measured - run.states).max() < 0.04 < np.abs(measured - flow.states).max() / 2
    assert_allclose(simulated.loss().mean(axis=0), run.loss, rtol=0.06)
    assert (run.R.shape, run.Q.shape, run.v.shape) == ((4, 2, 2), (4, 2, 2), (4, 2))
    assert (run.v == start[-2:]).all() == frozen
    assert_allclose(pickle.loads(pickle.dumps(run)).equations(run.states[1]), run.equations(run.states[1]))
    if activation == G:
        for show, lines in (("R", 4), ("v", 2), ("loss", 1)):
            ax = overlaps(
                run, simulated, pytest.importorskip("matplotlib.figure").Figure().add_subplot(), show=show
            )
            assert len(ax.lines) == 13 * lines
            assert_allclose(ax.lines[-1].get_ydata(), getattr(run, show).reshape(4, -1)[:, -1])


def test_the_symbolic_field_equals_the_numerical_one():
    problem, theta = case(2 * G, False, 5, 2, cov=0.5, scale=2, penalty=0.25, frozen=np.arange(14) == 11)
    equations = OrderEquations(problem, theta, 0.1)
    field, variables = equations.symbolic()
    values = dict(zip(variables, map(sp.Float, equations.state(theta)), strict=True))
    assert_allclose(
        [float(rate.xreplace(values)) for rate in field], equations(equations.state(theta)), atol=1e-12
    )


def test_the_manifold_engine_finds_the_critical_rate_of_one_unit():
    problem, teacher = committee(1, 1)
    eta = sp.Symbol("eta")
    field, variables = OrderEquations(problem, teacher, 0).symbolic(eta)
    jacobian = sp.Matrix(field).jacobian(variables).subs(dict.fromkeys(variables, 1))
    (critical,) = sp.solve(jacobian.det(), eta)
    assert sp.simplify(critical - sp.pi * sp.sqrt(sp.Rational(5, 3))) == 0  # Biehl and Schwarze (1995)
    manifold = spl.center_manifold(field, variables, 2, at=[1.0, 1.0, float(critical)], parameters=[eta])
    assert len(manifold.graph) == 1


def test_a_rate_that_diverges_and_problems_without_closed_equations():
    problem, start = case("identity", False, 10, frozen=np.arange(22) >= 20)
    assert order_parameters(problem, start, 500, 2.0, records=3).loss[-1] == np.inf
    for other in (case(G, False, 3, cov=[1, 2, 3])[0], problem.with_data(problem.data.sample(5))):
        with pytest.raises(spl.AssumptionError, match=r"Gaussian inputs|every direction"):
            order_parameters(other, other.network.initialize(), 1, 0.1)
    with pytest.raises(spl.AssumptionError, match="symbolic form"):
        OrderEquations(problem, start, 0).symbolic()


@pytest.mark.parametrize(("outputs", "frozen"), [(1, []), (2, [0, 1, 2, 3, 4, 16])])
def test_the_compiled_equations_equal_those_in_numpy(outputs, frozen, monkeypatch):
    pytest.importorskip("llvmlite")
    teacher, student = spl.Network([5, 2, outputs], "erf", False), spl.Network([5, 3, outputs], 3 * G, False)
    data = spl.Data.teacher(teacher, teacher.initialize(1), 0.7, noise=0.4)
    problem = spl.Problem(student, data, scale=1.5, penalty=0.1, frozen=np.isin(range(student.size), frozen))
    plain, compiled = (OrderEquations(problem, student.initialize(2), 0.2) for _ in range(2))
    state = plain.state(student.initialize(3))
    rate, loss = plain(state), plain.loss(state)
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "0")
    assert compiled.overlaps._compiled and not plain.overlaps._compiled
    for equations in (compiled, pickle.loads(pickle.dumps(compiled))):
        assert_allclose([*equations(list(state)), equations.loss(state)], [*rate, loss], atol=1e-13, rtol=0)
    unasked = compiled.overlaps.expectations(*compiled._small_problem(state), with_signals=False)
    assert unasked[:-9].all() and not unasked[-9:].any()  # a flow must not pay for E[δ_i δ_k]
    with pytest.raises(spl.InputError, match="A state must have shape"):
        compiled(state[1:])
