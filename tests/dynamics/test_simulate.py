import _thread
import multiprocessing
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st

import symplateau as spl
from symplateau import examples
from symplateau.model.fused import plan

a, y, t = sp.symbols("a y t")
needs_llvm = pytest.mark.skipif(not find_spec("llvmlite"), reason="needs the extra fast")
BACKENDS = ["numpy", pytest.param("numba", marks=needs_llvm)]


def case(sizes, activation="tanh", loss="squared", bias=True, samples=70, starts=5, **options):
    rng = np.random.default_rng(1)
    targets = rng.dirichlet(np.ones(max(2, sizes[-1])), samples)[:, : sizes[-1]]
    data = spl.Data(rng.normal(size=(samples, sizes[0])), targets, rng.random(samples))
    network = spl.Network(sizes, activation, bias)
    return spl.Problem(network, data, loss, **options), np.array(
        [network.initialize(i) for i in range(starts)]
    )


def by_hand(problem, theta, steps, rate):
    for _ in range(steps):
        theta = theta - rate * problem.gradient(theta)
    return theta


CASES = {
    "paper": lambda: case([1, 2, 1], bias=False),
    "frozen": lambda: case([30, 9, 2], samples=150, penalty=0.1, frozen=np.arange(299) % 3 == 0),
    "frozen, few samples": lambda: case([1, 2, 1], bias=False, samples=3, frozen=[False, False, True, True]),
    "linear": lambda: case([3, 2]),
    "deep softmax": lambda: case(
        [3, 9, 5, 6], ["gelu", "relu"], "softmax_cross_entropy", [True, False, True]
    ),
    "penalized": lambda: case([2, 3, 2], "softplus", "poisson", scale=0.3, penalty=np.linspace(0, 1, 17)),
    "few samples": lambda: case([2, 3, 1], "sgm", "binary_cross_entropy", samples=4, starts=37, penalty=0.1),
    "own": lambda: case([2, 5, 1], sp.sin(a), sp.Lambda((y, t), sp.log(sp.cosh(y - t))), "hidden"),
    "long rows": lambda: case([45, 70, 26, 2], "silu", bias=[True, False, True], penalty=0.01),
    "one start": lambda: case(
        [7, 12, 3], "erf", "softmax_cross_entropy", starts=1, scale=2, frozen=np.arange(135) < 20
    ),
    "shared samples": lambda: case([90, 100, 1], samples=1001, starts=1, penalty=0.01),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", CASES)
def test_descent_follows_the_gradient(name, backend):
    problem, starts = CASES[name]()
    run = spl.simulate(problem, starts, 7, 0.02, record_every=3, backend=backend)
    assert list(run.steps) == [0, 3, 6, 7] and run.backend == backend
    assert np.array_equal(run.time, 0.02 * run.steps) and np.array_equal(run.theta[:, 0], starts)
    for index in (0, -1):
        expected = [by_hand(problem, starts[index], steps, 0.02) for steps in run.steps]
        np.testing.assert_allclose(run.theta[index], expected, rtol=0, atol=1e-13)
        np.testing.assert_allclose(run.loss()[index], [problem.loss(theta) for theta in expected])


@needs_llvm
@pytest.mark.parametrize(
    ("name", "batch"),
    [
        ("penalized", 1),
        ("long rows", 1),
        ("frozen", 140),
        ("one start", 1),
        ("deep softmax", 5),
        ("paper", 45),
        ("long rows", 3),
        ("shared samples", 1000),
    ],
)
def test_backends_and_threads_see_the_same_samples(name, batch):
    problem, starts = CASES[name]()
    for common in (False, True):
        one, three, plain = (
            spl.simulate(
                problem, starts, 6, 0.01, batch, 3, 1, common, backend=backend, threads=threads
            ).theta
            for backend, threads in (("numba", 1), ("numba", 3), ("numpy", 1))
        )
        assert np.array_equal(one, three)
        np.testing.assert_allclose(one, plain, rtol=0, atol=1e-13)


@needs_llvm
def test_online_learning_is_the_same_for_any_threads_records_and_backend():
    plateau = examples.example1()
    starts = examples.starts(plateau, 70)
    one = spl.simulate(plateau.problem, starts, 2500, batch_size=1, threads=1)
    three = spl.simulate(plateau.problem, starts, 2500, batch_size=1, threads=3, record_every=500)
    plain = spl.simulate(plateau.problem, starts, 1200, batch_size=1, backend="numpy")
    assert one.backend == "numba" and np.array_equal(one.theta[:, ::500], three.theta)
    np.testing.assert_allclose(one.theta[:, :1201], plain.theta, rtol=0, atol=1e-11)


@pytest.mark.parametrize("batch", [1, 4])
@pytest.mark.parametrize("gaussian", [False, True])
def test_a_random_step_has_the_mean_and_variance_of_its_samples(gaussian, batch):
    problem = examples.example1().problem if gaussian else case([1, 2, 1], bias=False, samples=9)[0]
    start, data, count = np.array([0.9, -0.3, 0.5, 0.4]), problem.data, 20_000
    each = [
        problem.with_data(spl.Data(x, target)).gradient(start)
        for x, target in zip(data.inputs, data.targets, strict=True)
    ]
    mean = problem.gradient(start)
    variance = data.weights @ (each - mean) ** 2 / batch
    steps = start - spl.simulate(problem, np.tile(start, (count, 1)), 1, 1.0, batch).theta[:, 1]
    assert np.all(abs(steps.mean(axis=0) - mean) < 4 * np.sqrt(variance / count))
    np.testing.assert_allclose(steps.var(axis=0), variance, rtol=0.06)
    assert not gaussian or len(np.unique(steps[:, 0])) == count  # fresh draws, not the nodes


def test_seeds_and_common_inputs():
    problem = examples.example1().problem
    starts = np.tile([0.5, 0.4, 1.0, 0.1], (40, 1))

    def ends(**options):
        return spl.simulate(problem, starts, 20, batch_size=1, **options).theta[:, -1, 0]

    assert len(set(ends())) == 40 and len(set(ends(common_inputs=True))) == 1
    assert np.array_equal(ends(seed=5), ends(seed=5)) and not set(ends(seed=5)) & set(ends(seed=6))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_quadrature_is_refined_as_the_network_steepens(backend):
    x = sp.Symbol("x")
    problem = spl.Problem(spl.Network([1, 2, 1], bias=False), spl.Data.gaussian(3 * sp.tanh(x / 3), [x]))
    starts = np.array([[0.2, 0.1, 0.3, 0.1], [1.0, 2.0, 9.0, -14.0], [30.0, 0.5, 0.2, 1.0]])
    run = spl.simulate(problem, starts, 100, 0.4, record_every=7, backend=backend)
    assert len(problem.samples(run.theta[1, -1])) > len(problem.samples(starts[1]))
    for start, path in zip(starts, run.theta, strict=True):
        np.testing.assert_allclose(
            path[[7, -1]], [by_hand(problem, start, k, 0.4) for k in (49, 100)], atol=1e-7
        )


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("exact", "batch"), [(False, None), (True, None), (True, 1)])
def test_a_diverged_run_spoils_no_other(backend, exact, batch, caplog):
    x = sp.Symbol("x")
    data = spl.Data.gaussian(sp.tanh(x), [x])
    problem = spl.Problem(spl.Network([1, 2, 1], "softplus", bias=False), data if exact else data.sample(50))
    healthy = np.array([[0.5, 0.4, 1.0, 0.1]] * 3)
    mixed = healthy * [[1], [30], [1]]
    run, reference = (spl.simulate(problem, s, 60, 0.05, batch, backend=backend) for s in (mixed, healthy))
    assert list(run.diverged) == [False, True, False] and "1 of 3 runs diverged" in caplog.text
    assert np.array_equal(run.theta[::2], reference.theta[::2]) and np.isnan(run.theta[1, -1]).all()
    assert np.array_equal(run.theta[1, 0], mixed[1]) and run.loss()[1, -1] == np.inf
    assert np.isnan(run.to_chart(examples.example1())[:, -1, 0]).tolist() == [False, True, False]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 70), st.integers(1, 80), st.sampled_from([None, 1, 30]))
def test_records_are_a_thinning_of_the_whole_run(steps, every, batch):
    problem = examples.example1().problem
    starts = [[0.5, 0.4, 1, 0], [2, -1, 1, 1]]
    whole = spl.simulate(problem, starts, steps, 0.05, batch, backend="numpy")
    run = spl.simulate(problem, starts, steps, 0.05, batch, record_every=every, backend="numpy")
    assert list(run.steps) == sorted({*range(0, steps, every), steps})
    assert np.array_equal(run.theta, whole.theta[:, run.steps])


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_interrupt_stops_a_run_of_years(backend):
    problem, starts = CASES["paper"]()
    spl.simulate(problem, starts, 1, backend=backend)
    timer = threading.Timer(0.2, _thread.interrupt_main)
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        spl.simulate(problem, starts, 10**15, record_every=10**15, backend=backend, threads=2)
    assert not any(thread.name.startswith("simulate") for thread in threading.enumerate())


def _last(_):
    return spl.simulate(*CASES["paper"](), 5, backend="numba", threads=2).theta[:, -1]


@needs_llvm
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_can_simulate():
    expected = _last(None)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert np.array_equal(pool.map_async(_last, [0]).get(60)[0], expected)


def test_numpy_takes_over_where_the_compiler_cannot(monkeypatch):
    problem, starts = case([1, 2, 1], sp.besselj(0, a))
    assert spl.simulate(problem, starts, 600).backend == "numpy"
    monkeypatch.setitem(sys.modules, "llvmlite.binding", None)
    plan._compile_job.cache_clear()
    problem, starts = CASES["paper"]()
    assert spl.simulate(problem, starts, 600).backend == "numpy"
    with pytest.raises(spl.MissingExtraError, match="fast"):
        spl.simulate(problem, starts, 1, backend="numba")


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"starts": [[1, 2, 3]]}, spl.InputError, "starts"),
        ({"starts": np.ones((2, 2, 4))}, spl.InputError, "starts"),
        ({"starts": [1, 2, 3, np.nan]}, spl.NonFiniteError, "starts"),
        ({"steps": 1.5}, spl.InputError, "steps"),
        ({"steps": 10**12}, spl.LimitError, "record_every"),
        ({"learning_rate": 0}, spl.InputError, "learning_rate"),
        ({"batch_size": 0}, spl.InputError, "batch_size"),
        ({"batch_size": 10**10}, spl.LimitError, "batch_size"),
        ({"seed": None}, spl.InputError, "seed"),
        ({"backend": "jax"}, spl.InputError, "backend"),
        ({"problem": "tanh"}, spl.InputError, "problem"),
    ],
)
def test_bad_arguments(options, error, text):
    with pytest.raises(error, match=text):
        spl.simulate(**{"problem": CASES["paper"]()[0], "starts": [1, 2, 3, 4], **options})


def test_tiny_jobs_are_compiled_once_that_pays(monkeypatch):
    problem, starts = CASES["paper"]()
    plan.account.cache_clear()
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "0.01")
    backends = [spl.simulate(problem, starts[0], 20).backend for _ in range(15)]
    assert (backends[0], backends[-1]) == ("numpy", "numba")
