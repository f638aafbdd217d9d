"""Every compiled job against NumPy, which runs on the generated kernels; and the cache of machine code."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import sympy as sp

import symplateau as spl
from symplateau.dynamics.compiled import QuickGenerator
from symplateau.model.fused import calls, plan
from symplateau.model.pairs.compiled import CompiledPairs
from symplateau.simd import jit

pytest.importorskip("llvmlite")
a, y, t = sp.symbols("a y t")

CASES = {
    "tiny": ([1, 2, 1], "tanh", "squared", False, 600),
    "three samples": ([25, 3, 2], "softplus", "poisson", True, 3),
    "deep softmax": ([3, 9, 5, 6], ["gelu", "silu"], "softmax_cross_entropy", [True, False, True], 70),
    "long rows": ([32, 70, 26, 2], "logistic", "binary_cross_entropy", [False, True, True], 1003),
    "deeper": ([2, 3, 2, 3, 2, 2], "tanh", "squared", [True, False, True, False, True], 9),
    "own": ([2, 5, 1], sp.sin(a), sp.Lambda((y, t), sp.log(sp.cosh(y - t))), "hidden", 13),
}


def case(sizes, activation, loss, bias, samples):
    rng = np.random.default_rng(1)
    targets = rng.dirichlet(np.ones(max(2, sizes[-1])), samples)[:, : sizes[-1]]
    data = spl.Data(rng.normal(size=(samples, sizes[0])), targets, rng.random(samples))
    problem = spl.Problem(spl.Network(sizes, activation, bias), data, loss, scale=0.7)
    return problem, problem.network.initialize()


def everything(name, patience, monkeypatch):
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", patience)
    problem, theta = case(*CASES[name])
    directions = np.random.default_rng(2).normal(size=(problem.size, 2))
    loss, gradient, product, diagonal = problem.expansion(theta)
    results = [problem.loss(theta), loss, gradient, product(directions), diagonal()]
    results.append(problem.hessian_diagonal(theta).value)
    assert bool(problem.sums.compiled_sum(problem.data, 1)) == bool(product.machine) == (patience == "0")
    outputs = calls.predict(problem.network, theta, problem.data.inputs)
    results.append(outputs if patience == "0" else problem.network.predict(theta, problem.data.inputs))
    return [*results, problem.sums.multiplier(theta, 1, True)(directions[:, 0])]


@pytest.mark.parametrize("name", CASES)
def test_compiled_jobs_equal_numpy(name, monkeypatch):
    for ours, expected in zip(*(everything(name, p, monkeypatch) for p in ("0", "inf")), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-13 * np.abs(expected).max())


@pytest.mark.skipif(
    "+avx2" not in jit.processor()[1], reason="needs a processor that can run the others' code"
)
@pytest.mark.parametrize("processor", [("x86-64", ""), ("x86-64", "+avx,+avx2,+fma")])
def test_processors_with_shorter_registers_share_a_cache(processor, monkeypatch):
    problem, theta = case([30, 25, 2], "tanh", "squared", True, 150)
    expected = problem.hessian_operator(theta, compiled=False) @ theta
    steps = spl.simulate(problem, theta, 2, batch_size=37, backend="numpy").theta
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "0")
    problem.hessian_operator(theta)
    monkeypatch.setattr(jit, "processor", lambda: processor)
    np.testing.assert_allclose(problem.hessian_operator(theta) @ theta, expected, atol=1e-13)
    np.testing.assert_allclose(spl.simulate(problem, theta, 2, batch_size=37, backend="numba").theta, steps)


@pytest.mark.parametrize(("sizes", "cov"), [([21, 5, 2], np.eye(21) + 0.3), ([3, 9, 1], 1)])
def test_the_compiled_committee_equals_the_pair_integrals(sizes, cov, monkeypatch):
    teacher = spl.Network([sizes[0], 6, sizes[-1]], "erf", bias=False)
    data = spl.Data.teacher(teacher, teacher.initialize(1), cov=cov, noise=0.2)
    student = spl.Network(sizes, 3 * sp.erf(a / sp.sqrt(2)), bias=False)
    problem, theta = spl.Problem(student, data, scale=0.7), student.initialize(2)
    expected = problem.evaluate(theta, 1)
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "0")
    pairs = CompiledPairs(problem.sums.layout, 0.7)
    assert pairs.ready()
    *gradient, loss = pairs(theta)
    assert loss + 0.7 * sizes[-1] * 0.2**2 / 2 == pytest.approx(expected.loss, rel=1e-13)
    np.testing.assert_allclose(gradient, expected.gradient, rtol=0, atol=1e-13)
    for activation, bias in [("erf", True), ("erf", [False, True]), (sp.erf(a - 1), False), ("relu", False)]:
        assert not CompiledPairs(
            spl.Problem(spl.Network(sizes, activation, bias), data).sums.layout, 1
        ).ready()


def test_a_job_is_compiled_once_it_pays(monkeypatch):
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "0.01")
    plan.account.cache_clear()
    problem, theta = case(*CASES["tiny"])
    multiply = problem.sums.multiplier(theta, 2, True)
    first = multiply(theta)
    assert not multiply.machine
    last = [multiply(theta) for _ in range(200)][-1]
    assert multiply.machine and np.allclose(first, last, rtol=1e-13)
    gradient = [problem.gradient(theta) for _ in range(200)][-1]
    assert np.array_equal(pickle.loads(pickle.dumps(problem)).gradient(theta), gradient)


def test_compiled_calls_refuse_what_numpy_refuses(monkeypatch):
    monkeypatch.setenv("SYMPLATEAU_COMPILE_AFTER", "0")
    problem, theta = case(*CASES["three samples"])
    for call in (problem.loss, problem.gradient, problem.hessian_operator):
        with pytest.raises(spl.NonFiniteError):
            call(1e200 * theta)
    for bad in (np.nan, np.inf):
        inputs = np.ones((3, 25))
        inputs[2, 24] = -bad
        with pytest.raises(spl.NonFiniteError, match=r"`inputs`.*\[2, 24\]"):
            problem.network.predict(theta, inputs)
    problem, theta = case([1, 2, 1], "relu", "squared", False, 5)
    with pytest.raises(spl.AssumptionError):
        problem.hessian(theta)


def test_a_damaged_or_unwritable_cache_only_costs_a_compilation(tmp_path, monkeypatch):
    traces = []

    def body(given):
        traces.append(1)
        given.out.memory[0] = given.x * 2

    def double():
        jit.compiled("double", {"x": "real", "out": "real 1"}, body)(3.5, out := np.zeros(1))
        return out[0]

    monkeypatch.setenv("SYMPLATEAU_CACHE", str(tmp_path))
    assert double() == double() == 7 and len(traces) == 1
    (file,) = tmp_path.iterdir()
    whole = file.read_bytes()
    for count, damaged in enumerate([b"", whole[:20], whole[:-9], whole[:99] + b"!" + whole[100:]], start=2):
        file.write_bytes(damaged)
        assert double() == double() == 7 and len(traces) == count
    monkeypatch.setenv("SYMPLATEAU_CACHE", str(file / "not a folder"))
    assert double() == 7


def test_cached_code_needs_neither_sympy_nor_numba():
    code = (
        "import sys, symplateau as s; p = s.Problem(s.Network([1, 1, 1]), s.Data([1, 2], [3, 4])); "
        "s.simulate(p, [1, 2, 3, 4], 1, backend='numba'); print({'sympy', 'numba'} & set(sys.modules))"
    )
    spl.simulate(
        spl.Problem(spl.Network([1, 1, 1]), spl.Data([1, 2], [3, 4])), [1, 2, 3, 4], 1, backend="numba"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"


def test_compiled_normal_numbers_are_numpy_s():
    ours, numpy = QuickGenerator(np.random.PCG64(3)), np.random.default_rng(3)
    for shape in [(7, 3), 500_000, 1]:
        np.testing.assert_allclose(ours.standard_normal(shape), numpy.standard_normal(shape), rtol=1e-13)
